"""Writes pytorch.json, the values from PyTorch that the tests beside this file compare with."""

import json
from collections.abc import Callable
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.nn import functional
from torch.optim import lr_scheduler as schedules
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

Json = dict[str, Any]
PLATEAU_LOSSES = [5, 4, 4, 4.5, 3.9999, 3, 3, 3, 3, 3, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2]


def stored(x: Tensor) -> Json:
    values = [float(f"{value:.7g}") for value in x.detach().float().flatten().tolist()]
    return {"shape": list(x.shape), "values": values}


def stored_state(module: nn.Module) -> Json:
    state = module.state_dict()
    return {name: stored(x) for name, x in state.items() if x.is_floating_point()}


def layer_case(layer: nn.Module, inputs: list[Tensor], **masks: Tensor) -> Json:
    """The output, and the gradients of the sum of its sines, at random parameters."""
    for parameter in layer.parameters():
        nn.init.uniform_(parameter, -0.7, 0.7)
    floats = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    if isinstance(layer, nn.MultiheadAttention):
        output = layer(*(inputs * 3)[:3], **masks)[0]
    elif isinstance(layer, nn.RNNBase):
        # The outputs and the final states in a row.
        first = tuple(inputs[1:]) if isinstance(layer, nn.LSTM) else None
        output, last = layer(inputs[0], first)
        output = torch.cat([x.flatten() for x in [output, *last]])
    else:
        output = layer(*inputs)
    output.sin().sum().backward()
    return {
        "state": stored_state(layer),
        "inputs": [stored(x) for x in [*inputs, *masks.values()]],
        "output": stored(output),
        "input_gradients": [stored(x.grad) for x in floats if x.grad is not None],
        "gradients": {n: stored(x.grad) for n, x in layer.named_parameters() if x.grad is not None},
    }


def layers() -> Json:
    randn = torch.randn
    transposed = nn.ConvTranspose2d(4, 6, (3, 2), stride=2, padding=1, output_padding=1, groups=2)
    return {
        "conv1d": layer_case(
            nn.Conv1d(4, 6, 3, stride=2, padding=2, dilation=2, groups=2), [randn(2, 4, 7)]
        ),
        "conv_transpose2d": layer_case(transposed, [randn(2, 4, 2, 3)]),
        "layer_norm": layer_case(nn.LayerNorm([2, 3], eps=0.01), [randn(3, 2, 3)]),
        "layer_norm_without_bias": layer_case(nn.LayerNorm(5, bias=False), [randn(2, 5)]),
        "group_norm": layer_case(nn.GroupNorm(2, 4, eps=0.01), [randn(2, 4, 3)]),
        "embedding": layer_case(
            nn.Embedding(5, 3, padding_idx=1), [torch.tensor([[4, 1, 4], [0, 1, 2]])]
        ),
        "causal_attention": layer_case(
            nn.MultiheadAttention(6, 2, batch_first=True, bias=False),
            [randn(2, 3, 6)],
            attn_mask=torch.ones(3, 3, dtype=torch.bool).triu(1),
        ),
        "masked_attention": layer_case(
            nn.MultiheadAttention(6, 3),
            [randn(3, 2, 6), randn(4, 2, 6), randn(4, 2, 6)],
            attn_mask=randn(6, 3, 4),
            key_padding_mask=torch.tensor([[0, 0, 1, 1], [1, 0, 0, 0]]).bool(),
        ),
        "lstm": layer_case(
            nn.LSTM(3, 2, num_layers=2, bidirectional=True),
            [randn(5, 2, 3), randn(4, 2, 2), randn(4, 2, 2)],
        ),
        "gru": layer_case(nn.GRU(3, 4, batch_first=True), [randn(2, 5, 3)]),
        "rms_norm": layer_case(nn.RMSNorm([2, 3]), [randn(3, 2, 3)]),
    }


def functions() -> Json:
    """Each one's result on two matrices, and the gradient of the sum of its sines by the first."""
    index = torch.tensor([2, 0, 2])
    cases: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
        "tan": lambda a, _: (a / 3).tan(),
        "lgamma": lambda a, _: a.lgamma(),
        "max": lambda a, _: a.max(1).values + a.min(1).indices,
        "argmax": lambda a, _: a * a.argmax(1, keepdim=True) + a.argmin(),
        "std": lambda a, b: (a * (b[:, :1] > 0)).std(1),
        "repeat": lambda a, _: a.repeat(2, 1, 3),
        "repeat_interleave": lambda a, _: a.repeat_interleave(3, -2),
        "roll": lambda a, b: a.roll(-5, 1) * b + a.roll(1, 0),
        "chunk": lambda a, _: torch.mul(*a.chunk(2, 1)),
        "unbind": lambda a, _: torch.stack(a.unbind(1)[::-1]),
        "index_add": lambda a, b: b.index_add(1, index, a[:, 1:]),
        "normalize": lambda a, _: functional.normalize(a, dim=0),
        "cosine_similarity": lambda a, b: functional.cosine_similarity(a, b[:1], 1),
        "l1_loss": functional.l1_loss,
        "kl_div": lambda a, b: functional.kl_div(a, b.relu()),
    }
    a = torch.tensor([[0.3, -1.7, 2.2, -0.4], [1.1, 0.6, -2.6, 3.4], [-3.3, 0.9, 1.5, -1.2]])
    b = torch.tensor([[0.7, 0.5, -0.9, 1.3], [-0.8, 0.25, -1.1, 2.0], [1.4, -0.35, 0.4, 0.55]])
    results = {"inputs": {"a": stored(a), "b": stored(b)}}
    for name, function in cases.items():
        output = function(a.requires_grad_(), b)
        (gradient,) = torch.autograd.grad(output.sin().sum(), a)
        results[name] = {"output": stored(output), "gradient": stored(gradient)}
    return results


def rates(make: Callable[[optim.Optimizer], Any], set_at: int = -1) -> list[list[float]]:
    """For each of 20 steps, the rates of two groups and the momentum, under one or more schedules.

    Before step `set_at` the rates are set by hand.
    """
    groups = [{"params": [torch.zeros(1)], "lr": lr} for lr in [0.5, 0.125]]
    optimizer = optim.SGD(groups, momentum=0.5)
    made, (first, second), rows = make(optimizer), optimizer.param_groups, []
    for step, loss in enumerate(PLATEAU_LOSSES):
        if step == set_at:
            first["lr"], second["lr"] = 0.75, 0.1875
        rows.append([first["lr"], second["lr"], first["momentum"]])
        optimizer.step()
        for schedule in made if isinstance(made, list) else [made]:
            schedule.step(*([loss] if isinstance(schedule, schedules.ReduceLROnPlateau) else []))
    return rows


def all_rates() -> Json:
    def warm_cosine(o: optim.Optimizer) -> Any:
        parts = [schedules.LinearLR(o, 0.1, total_iters=5), schedules.CosineAnnealingLR(o, 15)]
        return schedules.SequentialLR(o, parts, [5])

    def linear_cycle(o: optim.Optimizer) -> Any:
        settings: Json = {"pct_start": 0.22, "div_factor": 10, "final_div_factor": 100}
        settings |= {"anneal_strategy": "linear", "base_momentum": 0.7, "max_momentum": 0.9}
        return schedules.OneCycleLR(o, [0.5, 0.125], 20, **settings)

    plateau: Json = {"factor": 0.25, "patience": 1, "cooldown": 2, "min_lr": 0.01}
    return {
        "step": rates(lambda o: schedules.StepLR(o, 6, 0.5)),
        "cosine": rates(lambda o: schedules.CosineAnnealingLR(o, 16, 0.01)),
        "linear": rates(lambda o: schedules.LinearLR(o, total_iters=7)),
        "warm_cosine": rates(warm_cosine),
        "one_cycle": rates(lambda o: schedules.OneCycleLR(o, [0.5, 0.125], 20)),
        "linear_cycle": rates(linear_cycle),
        "plateau": rates(lambda o: schedules.ReduceLROnPlateau(o, **plateau)),
    }


def composed_rates() -> Json:
    """Each schedule under a rate that is set by hand, and each pair of them as two schedulers."""

    def ramp_then(o: optim.Optimizer, make: Callable[[optim.Optimizer], Any]) -> Any:
        return schedules.SequentialLR(o, [schedules.LinearLR(o, 0.25, 0.5, 4), make(o)], [4])

    makers: dict[str, Callable[[optim.Optimizer], Any]] = {
        "step": lambda o: schedules.StepLR(o, 6, 0.5),
        "cosine": lambda o: schedules.CosineAnnealingLR(o, 12, 0.01),
        "linear": lambda o: schedules.LinearLR(o, total_iters=7),
        "lambda": lambda o: schedules.LambdaLR(o, lambda step: 1 / (2 + min(step, 9))),
        "plateau": lambda o: schedules.ReduceLROnPlateau(o, factor=0.25, patience=1, min_lr=0.001),
    }
    singles = dict(makers)
    for name in ["step", "cosine", "linear", "lambda"]:
        singles[f"ramp then {name}"] = partial(ramp_then, make=makers[name])
    cases = {name: rates(make, set_at=2) for name, make in singles.items()}
    for first, second in permutations(makers, 2):
        pair = [makers[first], makers[second]]
        cases[f"{first} and {second}"] = rates(partial(make_all, pair))
    return {name: [float(f"{row[1]:.8g}") for row in rows] for name, rows in cases.items()}


def make_all(makers: list[Callable[[optim.Optimizer], Any]], optimizer: optim.Optimizer) -> Any:
    return [make(optimizer) for make in makers]


def training() -> Json:
    """Four clipped steps of AdamW in two groups, followed by both kinds of moving average."""
    model, x = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 2)), torch.randn(5, 3)
    case: Json = {"state": stored_state(model), "input": stored(x), "norms": []}
    own = {"params": model[1].parameters(), "lr": 0.02, "weight_decay": 0.0}
    optimizer = optim.AdamW([{"params": model[0].parameters()}, own], 0.1, weight_decay=0.5)
    averages = {
        name: AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.7), use_buffers=buffers)
        for name, buffers in [("average", False), ("average_with_buffers", True)]
    }
    for _ in range(4):
        optimizer.zero_grad()
        model(x).sin().sum().backward()
        case["norms"].append(nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
        optimizer.step()
        for average in averages.values():
            average.update_parameters(model)
    case |= {name: stored_state(average.module) for name, average in averages.items()}
    return case | {"trained": stored_state(model)}


def rosenbrock(start: list[float], steps: int, **settings: Any) -> Json:
    x, losses = torch.tensor(start, requires_grad=True), []
    optimizer = optim.LBFGS([x], **settings)

    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = (100 * (x[1:] - x[:-1].square()).square() + (1 - x[:-1]).square()).sum()
        loss.backward()
        losses.append(loss.item())
        return loss

    for _ in range(steps):
        optimizer.step(closure)
    return {"start": start, "evaluations": len(losses), "losses": losses[:10], "end": stored(x)}


def main() -> None:
    torch.manual_seed(0)
    search: Json = {"max_iter": 200, "line_search_fn": "strong_wolfe"}
    fixture = {
        "torch": torch.__version__,
        "layers": layers(),
        "functions": functions(),
        "plateau_losses": PLATEAU_LOSSES,
        "rates": all_rates(),
        "composed_rates": composed_rates(),
        "training": training(),
        "rosenbrock": rosenbrock([-1.2, 1.0], 1, **search),
        "rosenbrock_10": rosenbrock(
            [-1.0] * 10, 1, history_size=5, tolerance_change=1e-12, **search
        ),
        "rosenbrock_fixed_steps": rosenbrock([-1.2, 1.0], 3, lr=0.5, max_iter=4),
    }
    lines = (f"{json.dumps(name)}: {json.dumps(part)}" for name, part in fixture.items())
    Path(__file__).with_name("pytorch.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()

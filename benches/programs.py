"""The examples cifar, wgan, pinn and transformer in eager PyTorch, to time beside them.

usage: programs.py [NAME...]
"""

import math
import sys
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def report(name: str, step: Callable[[], object], steps: int) -> None:
    step()
    start = time.perf_counter()
    for _ in range(steps):
        step()
    print(f"{name}: {(time.perf_counter() - start) / steps * 1e3:.3f} ms")


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def resnet9(width: int) -> nn.Module:
    def unit(inputs: int, outputs: int) -> nn.Module:
        conv = nn.Conv2d(inputs, outputs, 3, padding=1)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))

    def widen(inputs: int) -> nn.Module:
        return nn.Sequential(unit(inputs, 2 * inputs), nn.MaxPool2d(2))

    def residual(channels: int) -> nn.Module:
        return Residual(unit(channels, channels), unit(channels, channels))

    return nn.Sequential(
        *(unit(3, width), widen(width), residual(2 * width)),
        *(widen(2 * width), widen(4 * width), residual(8 * width)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8 * width, 10)),
    ).to(memory_format=torch.channels_last)


def crop_and_flip(x: Tensor) -> Tensor:
    places = torch.arange(32) + torch.randint(-4, 5, (2, len(x), 1))
    rows, columns = places.clamp(0, 31)
    columns = torch.where(torch.rand(len(x), 1) < 0.5, columns.flip(1), columns)
    each = torch.arange(len(x))[:, None, None]
    return x[each, rows[:, :, None], columns[:, None]].permute(0, 3, 1, 2)


def cifar() -> None:
    net = resnet9(32)
    groups = [
        {"params": [p for p in net.parameters() if p.ndim > 1], "weight_decay": 5e-4},
        {"params": [p for p in net.parameters() if p.ndim == 1]},
    ]
    sgd = torch.optim.SGD(groups, lr=0.1, momentum=0.9, nesterov=True, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(sgd, 0.1, total_steps=100)
    update = torch.optim.swa_utils.get_ema_multi_avg_fn(0.9)
    average = torch.optim.swa_utils.AveragedModel(net, multi_avg_fn=update, use_buffers=True)
    images, labels = torch.randn(128, 32, 32, 3), torch.randint(10, (128,))

    def step() -> None:
        sgd.zero_grad()
        for x, y in zip(images.split(64), labels.split(64), strict=True):
            (F.cross_entropy(net(crop_and_flip(x)), y) / 2).backward()
        sgd.step()
        schedule.step()
        average.update_parameters(net)

    report("cifar", step, 10)


def wgan() -> None:
    generator = nn.Sequential(
        *(nn.ConvTranspose2d(32, 64, 4), nn.BatchNorm2d(64), nn.ReLU()),
        *(nn.ConvTranspose2d(64, 32, 4, 2, 1), nn.ReLU(), nn.Conv2d(32, 1, 3, padding=1)),
    ).to(memory_format=torch.channels_last)
    critic = nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1), nn.LeakyReLU(0.2)),
        *(nn.Conv2d(32, 64, 4, 2, 1), nn.LeakyReLU(0.2), nn.Flatten(), nn.Linear(1024, 1)),
    ).to(memory_format=torch.channels_last)
    generator_adam, critic_adam = (
        torch.optim.Adam(net.parameters(), 5e-4, (0.5, 0.9), fused=True)
        for net in (generator, critic)
    )
    digits = torch.randn(1348, 1, 8, 8)

    def step() -> None:
        for _ in range(5):
            real = digits[torch.randint(len(digits), (64,))]
            with torch.no_grad():
                fake = generator(torch.randn(64, 32, 1, 1))
            between = real.lerp(fake, torch.rand(64, 1, 1, 1)).requires_grad_()
            (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
            penalty = (slope.flatten(1).norm(dim=1) - 1).square().mean()
            critic_adam.zero_grad()
            (10 * penalty - critic(real).mean() + critic(fake).mean()).backward()
            critic_adam.step()
        generator_adam.zero_grad()
        loss = -critic(generator(torch.randn(64, 32, 1, 1))).mean()
        loss.backward(inputs=list(generator.parameters()))
        generator_adam.step()

    report("wgan", step, 50)


def pinn() -> None:
    hidden = [layer for width in (2, 32, 32) for layer in (nn.Linear(width, 32), nn.Tanh())]
    net = nn.Sequential(*hidden, nn.Linear(32, 1), nn.Flatten(0))
    inside = torch.rand(1024, 2, requires_grad=True)
    edge = torch.stack([torch.rand(128), torch.rand(128).round()], 1)
    border = torch.cat([edge, edge.flip(1)])
    source = -2 * math.pi**2 * (inside.detach() * math.pi).sin().prod(1)
    lbfgs = torch.optim.LBFGS(
        net.parameters(), max_iter=500, history_size=50, line_search_fn="strong_wolfe"
    )

    def slopes(y: Tensor) -> Tensor:
        return torch.autograd.grad(y.sum(), inside, create_graph=True)[0]

    def closure() -> Tensor:
        lbfgs.zero_grad()
        first = slopes(net(inside))
        laplacian = slopes(first[:, 0])[:, 0] + slopes(first[:, 1])[:, 1]
        loss = F.mse_loss(laplacian, source) + 100 * net(border).square().mean()
        loss.backward(inputs=list(net.parameters()))
        return loss

    start = time.perf_counter()
    lbfgs.step(closure)
    evaluations = next(iter(lbfgs.state.values()))["func_evals"]
    print(f"pinn: {(time.perf_counter() - start) / evaluations * 1e3:.3f} ms")


def transformer() -> None:
    layer = nn.TransformerEncoderLayer(128, 4, 512, 0.0, "gelu", batch_first=True, norm_first=True)
    blocks = nn.TransformerEncoder(layer, 3, nn.LayerNorm(128), enable_nested_tensor=False)
    characters, positions, head = nn.Embedding(75, 128), nn.Embedding(64, 128), nn.Linear(128, 75)
    model = nn.ModuleList([blocks, characters, positions, head])
    adamw = torch.optim.AdamW(model.parameters(), 2e-3, fused=True)
    windows, mask = torch.randint(75, (10_000,)).unfold(0, 65, 1), torch.ones(64, 64).triu(1).bool()

    def forward(text: Tensor) -> Tensor:
        length = text.size(1)
        x = characters(text) + positions.weight[:length]
        return head(blocks(x, mask[:length, :length], is_causal=True))

    def step() -> None:
        batch = windows[torch.randint(len(windows), (16,))]
        adamw.zero_grad()
        F.cross_entropy(forward(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        adamw.step()

    codes = [0]

    @torch.no_grad()
    def sample() -> None:
        logits = forward(torch.tensor([codes[-64:]]))[0, -1]
        codes.append(int(torch.multinomial((logits / 0.7).softmax(0), 1)))

    report("transformer", step, 50)
    model.eval()
    report("sampling", sample, 400)


if __name__ == "__main__":
    programs = {program.__name__: program for program in (cifar, wgan, pinn, transformer)}
    for name in sys.argv[1:] or programs:
        programs[name]()

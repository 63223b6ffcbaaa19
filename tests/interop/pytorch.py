"""Checks that weights travel between PyTorch and wgrad, and that both train alike from them."""

import tempfile
from pathlib import Path

import torch
from rust_side import require_close, run_tests
from safetensors.torch import load_file, save_file, save_model
from torch import nn

STEPS = 20
DTYPES = {"float16": torch.float16, "bfloat16": torch.bfloat16, "float64": torch.float64}


def cnn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 16, 3, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, 10),
    )


def tied_layers() -> nn.Module:
    layers = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    layers[1].weight = layers[0].weight
    return layers


def train(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    sgd = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    losses = []
    for x, y in zip(images, labels, strict=True):
        loss = nn.functional.cross_entropy(model(x), y)
        sgd.zero_grad()
        loss.backward()
        sgd.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def gap(a: torch.Tensor, b: torch.Tensor) -> float:
    assert a.shape == b.shape
    return (a - b).abs().max().item()


def check(folder: Path) -> None:
    def file(name: str) -> str:
        return str(folder / f"{name}.safetensors")

    # Each class is a pattern under noise, so that the loss has somewhere to go.
    labels = torch.randint(10, (STEPS, 16))
    images = torch.randn(10, 3, 12, 12)[labels] + 2 * torch.randn(STEPS, 16, 3, 12, 12)
    save_file({"images": images, "labels": labels}, file("data"))
    model = cnn()
    save_file(model.state_dict(), file("start"))
    originals = {name: tied_layers().to(dtype) for name, dtype in DTYPES.items()}
    for name, layers in originals.items():
        # This keeps only one name of the tied weight.
        save_model(layers, file(name))

    run_tests("onnx::pytorch::both_ways", folder)

    losses = train(model, images, labels)
    print(f"PyTorch's loss goes from {losses[0]:.3f} to {losses[-1]:.3f}")
    for device in ["cpu", "gpu"]:
        results = load_file(file(f"results-{device}"))
        require_close(f"{device}: {STEPS} losses", gap(results["losses"], losses), 1e-3)
        trained = gap(results["logits"], model.eval()(images[0]))
        require_close(f"{device}: logits in evaluation, after training apart", trained, 1e-3)
        loaded = cnn().eval()
        loaded.load_state_dict(load_file(file(f"trained-{device}")), strict=True)
        same_weights = gap(results["logits"], loaded(images[0]))
        require_close(f"{device}: logits of its weights in PyTorch", same_weights, 1e-4)
    for name, layers in originals.items():
        back = tied_layers()
        back.load_state_dict(load_file(file(f"{name}-back")), strict=True)
        vectors = [nn.utils.parameters_to_vector(m.parameters()).float() for m in (layers, back)]
        require_close(f"tied {name} weights, there and back", gap(*vectors), 0)


if __name__ == "__main__":
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        check(Path(folder))

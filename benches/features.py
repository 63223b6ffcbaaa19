"""Times wgrad's other features on the CPU beside eager PyTorch, at the usual size and at ten times.

usage: features.py WGRAD_BINARY [NAME...]
(needs numpy, onnx, pandas, pillow, safetensors and torch)
"""

import gzip
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy
import torch
import torch.nn.functional as F
from PIL import Image
from programs import crop_and_flip, resnet9
from torch import Tensor, nn

Cases = Iterator[tuple[str, Callable[[], object]]]


def mlp(hidden: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(784, hidden), nn.Tanh(), nn.Linear(hidden, 10))


def stepping(parameters: list[Tensor], loss: Callable[[], Tensor]) -> Callable[[], None]:
    sgd = torch.optim.SGD(parameters, 1e-4, fused=True)

    def step() -> None:
        sgd.zero_grad()
        loss().backward(inputs=parameters)
        sgd.step()

    return step


def inference(scale: int) -> Cases:
    for name, net, example in ("mlp", mlp(256), [784]), ("resnet9", resnet9(8), [3, 16, 16]):
        for count in 1, 1000:
            predict = partial(
                torch.inference_mode()(net.eval()), torch.rand(count * scale, *example)
            )
            yield f"inference, {name}, batch {count}", predict


def methods(scale: int) -> Cases:
    net, images = mlp(256), torch.rand(64 * scale, 1, 28, 28)

    def tangent_loss() -> Tensor:
        p = F.pad(images, [1] * 4, "replicate") / 2
        right, down = p[..., 1:-1, :-2] - p[..., 1:-1, 2:], p[..., :-2, 1:-1] - p[..., 2:, 1:-1]
        x = images.detach().requires_grad_()
        y = net(x)
        probe = torch.zeros_like(y, requires_grad=True)
        (pulled,) = torch.autograd.grad(y, x, probe, create_graph=True)
        slopes = (
            torch.autograd.grad(pulled, probe, t, create_graph=True)[0] for t in (right, down)
        )
        return y.square().mean() + sum(slope.square().sum() for slope in slopes)

    yield "tangent propagation", stepping(list(net.parameters()), tangent_loss)

    rbm, visible_bias, x = nn.Linear(784, 256), torch.zeros(784).requires_grad_(), images.flatten(1)

    def divergence() -> Tensor:
        start = rbm(x)
        with torch.no_grad():
            hidden = (torch.rand_like(start) < start.sigmoid()).float()
            end = (torch.rand_like(x) < (hidden @ rbm.weight + visible_bias).sigmoid()).float()
        gap = (F.softplus(rbm(end)) - F.softplus(start)).sum(1) + (end - x) @ visible_bias
        return gap.mean()

    yield "rbm", stepping([*rbm.parameters(), visible_bias], divergence)

    weight, bias = (torch.rand(196, 8, taps).requires_grad_() for taps in (72, 1))
    maps = torch.rand(64 * scale, 8, 16, 16)

    def local_loss() -> Tensor:
        windows = maps.unfold(2, 3, 1).unfold(3, 3, 1).permute(2, 3, 1, 4, 5, 0)
        return torch.baddbmm(bias, weight, windows.reshape(196, 72, -1)).square().mean()

    yield "locally connected", stepping([weight, bias], local_loss)

    series = torch.rand(32 * scale, 50, 64)

    def series_loss(layer: nn.Module) -> Tensor:
        return layer(series)[0].square().mean()

    for name, kind in ("lstm", nn.LSTM), ("gru", nn.GRU):
        layer = kind(64, 128, batch_first=True)
        yield name, stepping(list(layer.parameters()), partial(series_loss, layer))

    photos = torch.rand(128 * scale, 32, 32, 3)
    yield "augment crop,flip", partial(crop_and_flip, photos)

    def warp() -> Tensor:
        angle, factor, right, down = torch.rand(4, len(photos)) * 0.2 - 0.1
        sin, cos = angle.sin() / (1 + factor), angle.cos() / (1 + factor)
        affine = torch.stack([cos, sin, right, -sin, cos, down], 1).view(-1, 2, 3)
        x = photos.view(-1, 3, 32, 32)
        return F.grid_sample(x, F.affine_grid(affine, x.shape, False), "bilinear", "border", False)

    yield "augment shift,scale,rotation", warp


def write_data(scale: int, folder: Path) -> None:
    random = np.random.default_rng(0)
    x, y = random.random((20_000 * scale, 20), np.float32), np.arange(20_000 * scale) % 10
    pd.DataFrame(x).add_prefix("x").assign(y=y).to_csv(folder / "table.csv", index=False)
    inputs, labels = random.random((5000 * scale, 784), np.float32), y[: 5000 * scale]
    np.savez(folder / "data.npz", x=inputs, y=labels)
    safetensors.numpy.save_file({"x": inputs, "y": labels}, folder / "data.safetensors")
    records = random.integers(0, 10, (5000 * scale, 3073), np.uint8)
    records.tofile(folder / "cifar.bin")
    (folder / "idx").mkdir()
    for name, array in ("images", records[:, :784].reshape(-1, 28, 28)), ("labels", records[:, 0]):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">i4").tobytes()
        (folder / f"idx/train-{name}.gz").write_bytes(gzip.compress(header + array.tobytes(), 1))
    for kind in "png", "jpeg":
        for number in range(200 * scale):
            path = folder / kind / str(number % 2) / f"{number}.{kind}"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8)).resize((64, 64)).save(
                path
            )


def prepared(array: np.ndarray, axes: tuple[int, ...]) -> object:
    """What `load` does after reading: three random parts, and the training part's statistics."""
    x = torch.from_numpy(array)
    parts = [x[rows] for rows in torch.randperm(len(x)).tensor_split([len(x) // 5, len(x) // 4])]
    return parts, torch.std_mean(parts[2].float(), axes)


def files(scale: int, folder: Path) -> Cases:
    def images(kind: str) -> object:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            decoded = pool.map(lambda p: np.array(Image.open(p)), (folder / kind).glob("*/*"))
            return prepared(np.stack(list(decoded)), (0, 1, 2))

    def idx() -> object:
        pixels = bytearray(gzip.decompress((folder / "idx/train-images.gz").read_bytes()))
        return prepared(np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 784), (0, 1))

    def cifar() -> object:
        records = np.fromfile(folder / "cifar.bin", np.uint8).reshape(-1, 3073)
        return prepared(records[:, 1:].reshape(-1, 3, 1024), (0, 2))

    tensors = partial(safetensors.numpy.load_file, folder / "data.safetensors")
    yield "read table.csv", lambda: prepared(pd.read_csv(folder / "table.csv").to_numpy("f"), (0,))
    yield "read data.npz", lambda: prepared(np.load(folder / "data.npz")["x"], (0,))
    yield "read data.safetensors", lambda: prepared(tensors()["x"], (0,))
    yield from {"read idx": idx, "read cifar.bin": cifar}.items()
    yield from ((f"read {kind}", partial(images, kind)) for kind in ("png", "jpeg"))

    net = mlp(1024 * scale)
    adam = torch.optim.Adam(net.parameters())
    net(torch.rand(2, 784)).sum().backward()
    adam.step()

    def save() -> None:
        with open(folder / "new.pt", "wb") as file:
            torch.save([net.state_dict(), adam.state_dict()], file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(folder / "new.pt", folder / "checkpoint.pt")

    def restore() -> None:
        for part, state in zip((net, adam), torch.load(folder / "checkpoint.pt"), strict=True):
            part.load_state_dict(state)

    yield from {"save checkpoint": save, "load checkpoint": restore}.items()
    resnet, example = resnet9(24 * math.isqrt(scale)).eval(), torch.zeros(1, 3, 32, 32)
    yield "export", partial(torch.onnx.export, resnet, example, folder / "torch.onnx", dynamo=False)

    hidden = (nn.Linear(20, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU())
    classifier = nn.Sequential(*hidden, nn.Linear(128, 10), nn.Softmax(1))

    @torch.inference_mode()
    def predict() -> None:
        x = torch.from_numpy(pd.read_csv(folder / "table.csv").to_numpy("f")[:, :20])
        best = torch.cat([classifier(rows) for rows in x.split(4096)]).max(1)
        pd.DataFrame({"y": best.indices, "p": best.values}).to_csv(os.devnull, index=False)

    yield "predict", predict


def median_ms(call: Callable[[], object]) -> float:
    call()
    times: list[float] = []
    while sum(times) < 0.5:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median_high(times) * 1e3


def own_times(scale: int, folder: Path) -> dict[str, float]:
    run, table = (
        partial(subprocess.run, check=True, capture_output=True, text=True),
        folder / "table.csv",
    )
    bench = run(["cargo", "bench", "--bench", "features", "--", str(scale), folder, *sys.argv[2:]])
    rows = (line.split(": ") for line in bench.stdout.splitlines())
    wgrad = [sys.argv[1], "--device", "cpu"]
    run([*wgrad, "train", "--data", table, "--epochs", "1", "--out", folder / "run"])
    predict = median_ms(partial(run, [*wgrad, "predict", folder / "run", table]))
    return {name: float(ms) for name, ms in rows} | {"predict": predict}


def compare(scale: int, folder: Path) -> dict[str, str]:
    write_data(scale, folder)
    ours = own_times(scale, folder)
    cases = (
        case for group in (inference(scale), methods(scale), files(scale, folder)) for case in group
    )
    return {
        name: f"{ours[name]:.3g} | {median_ms(call) / ours[name]:.2f}"
        for name, call in cases
        if name in ours
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as usual, tempfile.TemporaryDirectory() as large:
        first, second = compare(1, Path(usual)), compare(10, Path(large))
    print("| Case | ms | × PyTorch | Ten times, ms | × PyTorch |\n|---|---|---|---|---|")
    for case in first:
        print(f"| {case} | {first[case]} | {second[case]} |")

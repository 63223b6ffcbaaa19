"""A run of the command, read by TensorBoard and by ONNX Runtime."""

import csv
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from rust_side import require_close
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def wgrad(*arguments: str | Path) -> str:
    command = ["cargo", "run", "-q", "--", *map(str, arguments), "--device", "cpu"]
    root = Path(__file__).parents[2]
    return subprocess.run(command, cwd=root, check=True, stdout=subprocess.PIPE, text=True).stdout


def check_events(run: Path) -> None:
    """An old checkpoint is put back, so the resumed run must replace epochs 3 and 4."""
    wgrad("train", "--epochs", "2", "--out", run)
    checkpoint = (run / "checkpoint.safetensors").read_bytes()
    wgrad("train", "--epochs", "4", "--out", run, "--resume")
    (run / "checkpoint.safetensors").write_bytes(checkpoint)
    wgrad("train", "--epochs", "5", "--out", run, "--resume")
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()][:-1]
    events = EventAccumulator(str(run)).Reload()
    for name in ["train_loss", "valid_loss", "valid_accuracy"]:
        scalars = events.Scalars(name)
        if [scalar.step for scalar in scalars] != [1, 2, 3, 4, 5]:
            raise SystemExit(f"TensorBoard has {name} at {scalars}")
        pairs = zip(scalars, rows, strict=True)
        require_close(f"{name} in TensorBoard", max(abs(s.value - r[name]) for s, r in pairs), 1e-6)


def exported(run: Path, inputs: np.ndarray) -> np.ndarray:
    wgrad("export", run, run / "model.onnx")
    session = onnxruntime.InferenceSession(run / "model.onnx")
    return np.asarray(session.run(None, {"input": inputs.astype(np.float32)})[0])


def predicted(run: Path, path: Path) -> np.ndarray:
    _, *rows = csv.reader(wgrad("predict", run, path, "--probabilities").splitlines())
    return np.array(rows, dtype=float)


def check_export(run: Path, folder: Path) -> None:
    """The exported models take and give the data's own units, as `predict` does."""
    rng = np.random.default_rng(0)
    images = rng.integers(0, 17, (7, 1, 8, 8), dtype=np.uint8)
    np.save(folder / "images.npy", images)
    weights = np.exp(exported(run, images))
    probabilities = predicted(run, folder / "images.npy")[:, 2:]
    difference = np.abs(weights / weights.sum(1, keepdims=True) - probabilities).max()
    require_close("exported classifier", difference, 1e-4)

    x, table = rng.normal(50, 9, (90, 3)), folder / "table.csv"
    np.savetxt(table, np.c_[x, x.sum(1)], delimiter=",", header="a,b,c,sum", comments="")
    wgrad("train", "--data", table, "--epochs", "3", "--out", folder / "table")
    ratios = exported(folder / "table", x) / predicted(folder / "table", table)
    require_close("exported regression", np.abs(ratios - 1).max(), 1e-4)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        check_events(folder / "digits")
        check_export(folder / "digits", folder)


if __name__ == "__main__":
    main()

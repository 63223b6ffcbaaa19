"""write.py WGRAD: how release 0.1.0 wrote these runs of format 1. They are never written again.

Each folder holds made-up data that later releases prepare differently, a run on it, and what that
release predicted for the data.
"""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

HERE = Path(__file__).parent
KEPT = ["model.json", "checkpoint.safetensors", "weights.safetensors", "metrics.jsonl"]


def table(folder: Path) -> tuple[str, str]:
    """300 categories, dates, and Unix times as an input and as the target."""
    rows = [
        f"s{i % 300},2011-01-{i % 28 + 1:02},{1_700_000_000 + i},{1_700_000_000 + 3 * i}.5\n"
        for i in range(900)
    ]
    header = "store,day,time,end\n"
    (folder / "data.csv.gz").write_bytes(gzip.compress("".join([header, *rows]).encode(), mtime=0))
    (folder / "new.csv").write_text("".join([header, *rows[::97]]))
    return "data.csv.gz", "new.csv"


def income(folder: Path) -> tuple[str, str]:
    """Test labels that end in a period."""
    (folder / "data").mkdir()
    for part, count, end in [("train", 20, ""), ("test", 4, ".")]:
        rows = [f"{i % 2}.{i},{['<=50K', '>50K'][i % 2]}{end}\n" for i in range(count)]
        (folder / "data" / f"{part}.csv").write_text("".join(["a,income\n", *rows]))
    return "data", "data/test.csv"


def images(folder: Path) -> tuple[str, str]:
    """Transparent and 16-bit images, in two parts that were taken for classes."""
    for part in ["training_set", "test_set"]:
        for kind in ["ink", "sensor"]:
            (folder / "data" / part / kind).mkdir(parents=True)
            for i in range(2):
                levels = np.arange(16).reshape(2, 2, 4) * (7 + i + len(part) // 2)
                pixels = levels.astype("u1") if kind == "ink" else levels[..., 0].astype("u2") * 99
                Image.fromarray(pixels).save(folder / "data" / part / kind / f"{i}.png")
    return "data", "data"


def arrays(folder: Path) -> tuple[str, str]:
    """Unix times as f64 inputs and as integer targets."""
    steps = np.arange(20)
    x = np.stack([1.7e9 + 50.5 * steps, steps % 3], axis=1)
    np.savez_compressed(folder / "data.npz", x=x, y=1_700_000_000 + 71 * steps)
    return "data.npz", "data.npz"


def main() -> None:
    for write, outputs in [(table, 1), (income, 4), (images, 2), (arrays, 1)]:
        folder = HERE / write.__name__
        folder.mkdir()
        data, new = write(folder)
        (folder / "linear.json").write_text(json.dumps([{"op": "linear", "out": outputs}]))
        wgrad = [sys.argv[1], "--device", "cpu"]
        train = ["train", "--data", data, "--model", "linear.json", "--epochs", "2", "--out", "run"]
        subprocess.run([*wgrad, *train], cwd=folder, check=True)
        with (folder / "predictions.jsonl").open("w") as out:
            predict = [*wgrad, "predict", "run", new, "--json"]
            subprocess.run(predict, cwd=folder, check=True, stdout=out)
        (folder / "linear.json").unlink()
        for file in (folder / "run").iterdir():
            if file.name not in KEPT:
                file.unlink()
        description = folder / "run" / "model.json"
        description.write_text(description.read_text().replace(f"{folder.resolve()}/", ""))


if __name__ == "__main__":
    main()

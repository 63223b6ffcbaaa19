"""Prints the table of a `gpu.sh` run, and the GPU's copy bandwidth to judge the kernels by."""

import json
import sys
from pathlib import Path
from typing import Any

import torch

COLUMNS = ["untuned", "tuned", "mixed", "torch-graph", "torch-eager"]


def rows(path: Path) -> dict[str, dict[str, Any]]:
    parsed = [json.loads(line) for line in path.read_text().splitlines()]
    return {row["workload"]: row for row in parsed if "median_ms" in row}


def copy_gb_per_s() -> float:
    """Bytes read plus bytes written, on an array far larger than any cache."""
    source, copies = torch.randn(1 << 27, device="cuda"), 20
    target = source.clone()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(copies):
        target.copy_(source)
    end.record()
    end.synchronize()
    return 2 * source.nbytes * copies / start.elapsed_time(end) / 1e6


def main() -> None:
    results = {name: rows(Path(sys.argv[1]) / f"{name}.jsonl") for name in COLUMNS}
    header = ["workload", *COLUMNS, "× graph", "× eager", "dispatches", "GB/s"]
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for workload, own in results["tuned"].items():
        times = [results[name].get(workload, {}).get("median_ms") for name in COLUMNS]
        cells = [f"{ms:.3g}" if ms else "" for ms in times]
        cells += [f"{ms / own['median_ms']:.2f}" if ms else "" for ms in times[-2:]]
        cells += [str(own["dispatches"]), f"{own['bytes_moved'] / own['median_ms'] / 1e6:.0f}"]
        print(f"| {workload} | {' | '.join(cells)} |")
    print(f"\nMilliseconds a step. {torch.cuda.get_device_name()}, PyTorch {torch.__version__}.")
    print(f"A copy moves {copy_gb_per_s():.0f} GB/s.")


if __name__ == "__main__":
    main()

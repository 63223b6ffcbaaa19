"""Writes conformance cases with PyTorch's float64 results as the expected values."""

import argparse
import random
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import edges
import exact
import extras
import graphs
import sweeps
import torch
from case import Case, write


def fair_cases(graph_count: int) -> Iterator[Case]:
    """A random case that float32 cannot meet is dropped; a fixed one is a fault of this script."""
    for case in chain(edges.all_cases(), exact.all_cases()):
        assert case.is_fair(), f"{case.name} asks more than float32 can give"
        yield case
    for case in chain(sweeps.all_cases(), graphs.all_cases(graph_count), extras.all_cases()):
        if case.is_fair():
            yield case
        else:
            print(f"dropped as ill-conditioned: {case.name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--graphs", type=int, default=60, help="number of random programs")
    args = parser.parse_args()
    random.seed(args.seed)
    torch.manual_seed(args.seed)
    print(f"{write(fair_cases(args.graphs), args.folder)} cases, PyTorch {torch.__version__}")


if __name__ == "__main__":
    main()

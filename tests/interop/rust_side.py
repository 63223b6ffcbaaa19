"""Runs the Rust half of a check: tests in `tests/wgrad/onnx` that share a folder with a script."""

import os
import subprocess
from pathlib import Path


def run_tests(name: str, folder: Path) -> None:
    """Runs the tests whose names contain `name`, ignored ones too."""
    subprocess.run(
        ["cargo", "test", "-q", "--test", "wgrad", "--", "--include-ignored", name],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "WGRAD_INTEROP_DIR": str(folder)},
        check=True,
    )


def require_close(what: str, difference: float, tolerance: float) -> None:
    """Prints a largest difference, and fails if it is above the tolerance or NaN."""
    print(f"{what}: {difference:.1e}")
    if not difference <= tolerance:
        raise SystemExit(f"that is more than {tolerance}")

"""Checks that ONNX Runtime gives wgrad's outputs for exported models, at other batch sizes."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from rust_side import run_tests
from safetensors.numpy import load_file

TOLERANCE = 1e-4

# Layers must arrive as the operators that runtimes tune, with nothing around them.
OPERATORS = {
    "models.mlp-dropout": {"Gemm", "Relu"},
    "models.lenet": {"Conv", "Tanh", "AveragePool", "Reshape", "Gemm"},
    "models.resnet9": {
        "Conv",
        "BatchNormalization",
        "Relu",
        "MaxPool",
        "Add",
        "ReduceMean",
        "Gemm",
    },
    "images.grouped_transposed": {"ConvTranspose"},
    "images.avg_pool": {"AveragePool"},
    "integers.embedding": {"Gather", "Reshape"},
    "layers.layer_norm": {"LayerNormalization", "Expand", "Cos", "Mul", "Add"},
}


def check(path: Path) -> float:
    """Returns the largest difference, relative to the value where that is above 1."""
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    operators = {node.op_type for node in model.graph.node}
    assert operators == OPERATORS.get(path.stem, operators), operators

    session = onnxruntime.InferenceSession(path)
    samples = load_file(path.with_suffix(".safetensors"))
    differences = []
    for name in [name for name in samples if name.startswith("input")]:
        (actual,) = session.run(["output"], {"input": samples[name]})
        expected = samples[name.replace("input", "output")]
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        differences.append((abs(actual - expected) / np.maximum(abs(expected), 1)).max(initial=0))
    worst = float(np.max(differences))
    assert worst <= TOLERANCE, f"the outputs differ by {worst}"
    return worst


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        run_tests("onnx::cases", Path(folder))
        paths = sorted(Path(folder).glob("*.onnx"))
        assert OPERATORS.keys() <= {path.stem for path in paths}
        differences = {}
        for path in paths:
            try:
                differences[path.stem] = check(path)
            except Exception as error:
                print(f"FAILED {path.stem}: {error!r}")
    for family in sorted({name.split(".")[0] for name in differences}):
        found = [worst for name, worst in differences.items() if name.startswith(family)]
        print(f"{family}: {len(found)} files within {max(found):.1e}")
    failed = len(paths) - len(differences)
    print(f"{len(differences)} passed, {failed} failed")
    raise SystemExit(failed > 0)


if __name__ == "__main__":
    main()

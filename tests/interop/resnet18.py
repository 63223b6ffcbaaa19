"""Checks that timm's pretrained ResNet-18 gives timm's logits in wgrad, and again as ONNX."""

import shutil
import tempfile
from pathlib import Path

import onnxruntime
import timm
import torch
from huggingface_hub import hf_hub_download
from rust_side import require_close, run_tests
from safetensors.torch import load_file, save_file

NAME = "resnet18.a1_in1k"
TOLERANCE = 1e-4


def check(folder: Path) -> None:
    weights = hf_hub_download(f"timm/{NAME}", "model.safetensors")
    shutil.copyfile(weights, folder / "resnet18.safetensors")
    # Blotches under noise: large shapes reach the late layers, as those of a photograph do.
    blotches = torch.nn.functional.interpolate(torch.randn(2, 3, 12, 12), 224, mode="bicubic")
    images = blotches + 0.3 * torch.randn(2, 3, 224, 224)
    save_file({"images": images}, folder / "data.safetensors")

    run_tests("onnx::pytorch::pretrained_resnet18", folder)

    model = timm.create_model(NAME).eval()
    model.load_state_dict(load_file(weights))
    expected = model(images)
    print(f"timm's logits span {expected.min():.1f} to {expected.max():.1f}")
    for device in ["cpu", "gpu"]:
        logits = load_file(folder / f"results-{device}.safetensors")["logits"]
        require_close(device, (logits - expected).abs().max().item(), TOLERANCE)
    session = onnxruntime.InferenceSession(folder / "resnet18.onnx")
    logits = torch.from_numpy(session.run(None, {"input": images[:1].numpy()})[0])
    require_close("ONNX Runtime", (logits - expected[:1]).abs().max().item(), TOLERANCE)


if __name__ == "__main__":
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        check(Path(folder))

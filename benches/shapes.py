"""The models and batches of shapes.rs in eager PyTorch, on the CPU.

usage: shapes.py transformer|lstm
"""

import resource
import sys
import time

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WORDS = 1000
WIDTH = 128
BATCH = 16


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                WIDTH, 4, 4 * WIDTH, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(2)
        )

    def forward(self, x: Tensor) -> Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(x.size(1))
        for block in self.blocks:
            x = block(x, mask, is_causal=True)
        return x


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        outputs: Tensor = self.lstm(x)[0]
        return outputs


def peak_memory() -> int:
    """In MB, on Linux."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def main() -> None:
    body = Recurrent() if "lstm" in sys.argv else Transformer()
    model = nn.Sequential(nn.Embedding(WORDS, WIDTH), body, nn.Linear(WIDTH, WORDS))
    adamw = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
    memory_before = peak_memory()
    for name in ["first", "second", "third"]:
        start = time.perf_counter()
        for batch in range(120):
            length = 16 + batch * 149 % 241
            x = (torch.arange(BATCH * length) * 7 % WORDS).view(BATCH, length)
            adamw.zero_grad()
            torch.autograd.backward(F.cross_entropy(model(x).view(-1, WORDS), x.flatten()))
            adamw.step()
        print(f"{name} pass: {time.perf_counter() - start:.2f} s")
    peak = peak_memory()
    print(f"peak memory: {peak} MB, {peak - memory_before} MB of it for training")


if __name__ == "__main__":
    main()

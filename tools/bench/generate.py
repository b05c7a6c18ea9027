"""Runs in the PyTorch environment: `python -m tools.bench.generate deep|large SIZE FILE` writes a synthetic model."""

import sys

import torch
from torch import Tensor, nn

_OPS_PER_BLOCK = 10
_WIDTH = 8192  # a square float32 weight of this width is 256 MiB


class Block(nn.Module):
    """Ten ATen ops, with work for the rewrites: a norm and a scale to fold, an activation to fuse, a branch."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(4, 4, 3, padding=1)
        self.norm = nn.BatchNorm2d(4)
        self.second = nn.Conv2d(4, 4, 1)
        nn.init.uniform_(self.norm.weight, 0.5, 1.5)

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(self.norm(self.first(x)).relu()) * 0.05
        return x + (y * y.sigmoid()).transpose(2, 3).tanh()


def _save_deep(nodes: int, path: str) -> None:
    """Traced, since torch.export takes many minutes over a graph this deep."""
    model = nn.Sequential(*(Block() for _ in range(nodes // _OPS_PER_BLOCK))).eval()
    torch.jit.trace(model, torch.randn(1, 4, 6, 6), check_trace=False).save(path)


def _save_large(gib: int, path: str) -> None:
    model = nn.Sequential(*(layer for _ in range(4 * gib) for layer in (nn.Linear(_WIDTH, _WIDTH), nn.ReLU()))).eval()
    torch.export.save(torch.export.export(model, (torch.randn(1, 32, _WIDTH),)), path)


def main() -> None:
    kind, size, path = sys.argv[1:]
    torch.manual_seed(0)
    with torch.no_grad():
        {"deep": _save_deep, "large": _save_large}[kind](int(size), path)


if __name__ == "__main__":
    main()

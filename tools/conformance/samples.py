"""Saved models with their inputs and eager outputs, in files that load without PyTorch."""

import os
import pickle
import re
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache" / "conformance"
SUFFIX = ".samples"
LAYER_PREFIX = "module."


@dataclass
class Sample:
    """One model and what eager PyTorch made of its inputs, or why it cannot be judged."""

    description: str
    model: bytes = b""
    format: str = "pt2"
    inputs: list[np.ndarray] = field(default_factory=list)
    outputs: list[np.ndarray] = field(default_factory=list)
    schemas: list[str] = field(default_factory=list)
    left_out: str = ""

    @property
    def is_degenerate(self) -> bool:
        """Whether an input or output is empty or 0-d, which an ncnn blob cannot be."""
        return any(array.size == 0 or array.ndim == 0 for array in (*self.inputs, *self.outputs))

    def extract(self, folder: Path) -> Path:
        """Write the model, in0.npy ... and out0.npy ...; return the model's path."""
        folder.mkdir(parents=True, exist_ok=True)
        for prefix, arrays in (("in", self.inputs), ("out", self.outputs)):
            for index, array in enumerate(arrays):
                np.save(folder / f"{prefix}{index}.npy", array)
        return self.write_model(folder)

    def write_model(self, folder: Path) -> Path:
        path = folder / f"model.{self.format}"
        path.write_bytes(self.model)
        return path


def write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    partial.write_bytes(data)
    partial.replace(path)


def save(path: Path, samples: list[Sample]) -> None:
    write_atomically(path, zlib.compress(pickle.dumps([vars(sample) for sample in samples]), 3))


def load(path: Path) -> list[Sample]:
    # Only save() writes these files, into the checkout's own cache.
    return [Sample(**fields) for fields in pickle.loads(zlib.decompress(path.read_bytes()))]


def entry_path(name: str) -> Path:
    return CACHE / "entries" / f"{name}{SUFFIX}"


def cached_entries(only: str = "") -> list[str]:
    return sorted(path.stem for path in (CACHE / "entries").glob(f"*{SUFFIX}") if re.search(only, path.stem))

"""Inputs and framework outputs of a zoo model, and the measure of difference used throughout."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from tools.zoo.catalog import Model, Shape

Arrays = Sequence[np.ndarray]

# Another input must move every output by this many tolerances, or a broken conversion could pass.
_MIN_SENSITIVITY = 20


def relative_error(actual: Arrays, expected: Arrays) -> float:
    """The worst output's largest difference over its largest magnitude; infinite if anything is not finite."""
    if [a.shape for a in actual] != [e.shape for e in expected]:
        raise ValueError(f"output shapes are {[a.shape for a in actual]}, expected {[e.shape for e in expected]}")
    errors = [
        np.abs(a.astype(np.float64) - e).max() / max(float(np.abs(e).max()), 1e-30) for a, e in zip(actual, expected)
    ]
    return float(max(errors)) if np.isfinite(errors).all() else float("inf")


def image(shape: Shape, seed: int) -> np.ndarray:
    """Blocks of colour at several scales. White noise would look the same to any model that pools."""
    rng = np.random.default_rng(seed)
    *leading, height, width = shape
    pixels = 0.4 * rng.standard_normal(shape)
    for cells in (1, 3, 8, 24):
        coarse = 0.45 * rng.standard_normal((*leading, cells, cells))
        pixels += coarse[..., np.arange(height) * cells // height, :][..., np.arange(width) * cells // width]
    return pixels.astype(np.float32)


def save_arrays(folder: Path, stem: str, arrays: Arrays) -> None:
    # Last to first, so that `<stem>0.npy` exists only once all do.
    for index, array in reversed(list(enumerate(arrays))):
        np.save(folder / f"{stem}{index}.npy", array)


def load_arrays(paths: Sequence[Path]) -> list[np.ndarray]:
    return [np.load(path) for path in paths]


def save_examples(model: Model, make_inputs: Callable[[Shape, int], Arrays], run: Callable[[Arrays], Arrays]) -> None:
    """Cache each example with the framework's outputs, after checking that those depend on the input."""
    inputs = {prefix: make_inputs(shape, seed) for seed, (prefix, shape) in enumerate(model.examples.items())}
    other = run(make_inputs(model.shape, 99))
    outputs = {prefix: run(arrays) for prefix, arrays in inputs.items()}
    sensitivity = min(relative_error([a], [b]) for a, b in zip(other, outputs[""]))
    if not _MIN_SENSITIVITY * model.tolerance <= sensitivity < float("inf"):
        raise ValueError(f"another input moves an output by {sensitivity:.1e} of its magnitude")
    print(f"{model.name}: another input moves each output by at least {sensitivity:.2g} of its magnitude")
    for prefix in reversed(inputs):
        save_arrays(model.folder, f"{prefix}in", inputs[prefix])
        save_arrays(model.folder, f"{prefix}out", outputs[prefix])

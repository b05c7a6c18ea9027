"""Judging the parts of an output apart, where their scales differ as a detector's boxes and scores do.

A part may be small only because a ReLU or a softmax made it so, and then it carries the error of far larger numbers. So
it is also allowed what an error within the limit, in the last layers that sum, does to it.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from netferry.errors import InputError, UnsupportedError
from netferry.ir import Graph, Value, sizes
from netferry.ops import evaluate
from netferry.runtimes.runtime import Arrays
from netferry.verify.comparison import FILLER, error_of
from netferry.verify.divergence import operands, upstream
from netferry.verify.examples import Example
from netferry.verify.late_sizes import late_sizes_in

# Slices within this factor of the largest one share its scale.
_SPAN = 16
# Shorter slices are small by chance, so they count only behind a gap of the whole span.
_SLICE = 8
# Activations err by an amount, not by a share, and fp16 flushes to zero: no scale is below this share of 1.
_FLOOR = 1e-2
_FEW, _MANY_RUNS, _FEW_RUNS = 256, 8, 2


class Parts:
    """The parts of one example's expected outputs."""

    def __init__(self, graph: Graph, example: Example, expected: Arrays) -> None:
        self._graph, self._example, self._expected = graph, example, expected
        self._shares = [_shares(x) for x in expected]
        self._allowed: dict[float, list[np.ndarray | None]] = {}

    def shares(self, actual: Arrays, tolerance: float) -> list[np.ndarray | None]:
        """For each output, each element's scale as a share of the output's; None where that would change nothing."""
        if not any(_exceeds(*each, tolerance) for each in zip(actual, self._expected, self._shares)):
            return [None] * len(self._expected)
        if tolerance not in self._allowed:
            self._allowed[tolerance] = [None] * len(self._expected)
            with suppress(InputError, UnsupportedError):
                self._allowed[tolerance] = self._allowing(tolerance)
        outputs = zip(actual, self._expected, self._allowed[tolerance])
        return [shares if _exceeds(got, wanted, shares, tolerance) else None for got, wanted, shares in outputs]

    def _allowing(self, tolerance: float) -> list[np.ndarray | None]:
        parts = [[] if x is None else [x == share for share in np.unique(x) if share < 1] for x in self._shares]
        smallest = min(mask.mean() * x.size for masks, x in zip(parts, self._expected) for mask in masks)
        plain, *runs = _disturbed(self._graph, self._example, tolerance, _MANY_RUNS if smallest < _FEW else _FEW_RUNS)
        found: list[np.ndarray | None] = []
        for index, (wanted, shares) in enumerate(zip(self._expected, self._shares)):
            if shares is None or any(run[index].shape != wanted.shape for run in (plain, *runs)):
                found.append(None)
                continue
            moved = np.max([_magnitudes(_difference(run[index], plain[index])) for run in runs], axis=0)
            shares, limit = shares.copy(), tolerance * _magnitudes(wanted).max()
            for mask in parts[index]:
                shares[mask] = np.clip(moved.max(where=mask, initial=0) / limit, shares[mask], 1)
            found.append(shares)
        return found


def moved_by_limit(graph: Graph, example: Example, tolerance: float) -> list[float]:
    """Each output's error when the last layers that sum are off by the limit."""
    plain, *runs = _disturbed(graph, example, tolerance, _FEW_RUNS)
    return [max(error_of(run[index], x) for run in runs) for index, x in enumerate(plain)]


def weighed(outputs: Arrays, shares: Sequence[np.ndarray | None], like: Arrays) -> list[np.ndarray]:
    """The outputs with every part brought to the scale of the largest."""
    with np.errstate(all="ignore"):
        return [
            x if share is None or x.shape != wanted.shape else np.where(np.abs(x) < FILLER, x / share, x)
            for x, share, wanted in zip(outputs, shares, like)
        ]


def masks(expected: np.ndarray) -> list[np.ndarray]:
    """One for each part."""
    shares = _shares(expected)
    chosen = [np.True_] if shares is None else [shares == share for share in np.unique(shares)]
    return [np.broadcast_to(mask, expected.shape) for mask in chosen]


def _difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return first - second


def _magnitudes(array: np.ndarray) -> np.ndarray:
    """0 for NaN, infinity and mask fillers, which the comparison of the whole output deals with."""
    with np.errstate(all="ignore"):
        magnitudes = np.abs(array.astype(np.float32, copy=False))
    return np.where(magnitudes < FILLER, magnitudes, np.float32(0))


def _exceeds(actual: np.ndarray, expected: np.ndarray, shares: np.ndarray | None, tolerance: float) -> bool:
    if shares is None or not tolerance or actual.shape != expected.shape or actual.dtype.kind != "f":
        return False
    limits = tolerance * _magnitudes(expected).max() * shares
    return bool(np.any((_magnitudes(_difference(actual, expected)) > limits) & (shares < 1)))


def _shares(expected: np.ndarray) -> np.ndarray | None:
    """Broadcast against the output; None if it is all of one scale."""
    if expected.dtype.kind != "f" or expected.size < 2 or np.any((np.abs(expected) >= FILLER) & (expected > 0)):
        return None
    magnitudes = _magnitudes(expected)
    largest, scales = float(magnitudes.max()), None
    for axis, size in enumerate(expected.shape if largest else ()):
        if size > 1:
            peaks = magnitudes.max(tuple(other for other in range(expected.ndim) if other != axis), keepdims=True)
            bands = _bands(np.maximum(peaks, _FLOOR * min(largest, 1)), by_gaps=expected.size < _SLICE * size)
            if bands.min() < largest:
                scales = bands if scales is None else np.minimum(scales, bands)
    return None if scales is None else scales / np.float32(largest)


def _bands(peaks: np.ndarray, by_gaps: bool) -> np.ndarray:
    """Each peak raised to the top of its band."""
    ordered = np.unique(peaks)
    if by_gaps:
        tops = [*ordered[:-1][ordered[1:] > _SPAN * ordered[:-1]], ordered[-1]]
    else:
        tops = [ordered[-1]]
        while below := np.searchsorted(ordered, tops[0] / _SPAN):
            tops.insert(0, ordered[below - 1])
    return np.array(tops)[np.searchsorted(tops, peaks)]


def after_last_sums(outputs: Sequence[Value]) -> set[Value]:
    """The values between the last layers that sum and these outputs. Parts are scaled and joined there."""
    return upstream(outputs, operands, _is_sum)


def _is_sum(value: Value) -> bool:
    if (node := value.producer) is None:
        return False
    bodies = any(isinstance(item, Graph) for item in node.attrs.values())
    return node.op.weighted or bodies or node.op.name in ("matmul", "attention")


def _disturbed(graph: Graph, example: Example, tolerance: float, count: int) -> list[Arrays]:
    """The outputs; then again with the last sums off by the limit, and what follows rounded to a tenth of it.

    Only the first run goes through the whole graph.
    """
    tail = graph.copy()
    ending = after_last_sums(tail.outputs)
    after = {value.producer for value in ending}
    sums = {x for x in (*tail.outputs, *(x for value in ending for x in operands(value))) if _is_sum(x)}
    held: dict[Value, np.ndarray] = {}
    late: dict[sizes.Symbol, int] = {}

    def watch(value: Value, array: np.ndarray) -> None:
        held.update({value: array} if value in sums else {})
        late.update(late_sizes_in(value, array))

    runs = [evaluate(tail, example.inputs, watch)]
    errors = {value: tolerance * _channel_scales(value, x) for value, x in held.items() if value.dtype.kind == "f"}
    for value in held:
        value.replace_with(tail.add_input(value.name, value.dtype, value.shape))
    for node in reversed(list(tail)):
        if node not in after:
            tail.remove(node)
    generator = np.random.default_rng(0)

    def signs(array: np.ndarray) -> np.ndarray:
        return generator.integers(0, 2, array.shape, np.int8) * np.float32(2) - 1

    def rounded(value: Value, array: np.ndarray) -> np.ndarray:
        if array.dtype.kind != "f" or (value.producer is not None and value.producer.op.moves_only):
            return array
        return array * (1 + tolerance / 10 * signs(array))

    for _ in range(count):
        moved = [x + errors[value] * signs(x) if value in errors else x for value, x in held.items()]
        runs.append(evaluate(tail, [*example.inputs, *moved], outer=late, adjust=rounded))
    return list(runs)


def _channel_scales(value: Value, array: np.ndarray) -> np.ndarray:
    """The layer's scale, but less in a channel whose weights are far smaller than another's."""
    node, magnitudes = value.producer, _magnitudes(array)
    assert node is not None
    largest, name = np.asarray(magnitudes.max(initial=0)), node.op.name
    weight = node.inputs[1].const if name in ("conv", "linear", "matmul") else None
    if weight is None or not array.size or not weight.size or (name != "conv" and len(weight.shape) != 2):
        return largest
    rows = weight.array().T if name == "matmul" else weight.array().reshape(weight.shape[0], -1)
    reach, axis = np.maximum(rows.max(1), -rows.min(1)).astype(np.float32), 1 if name == "conv" else array.ndim - 1
    peaks = magnitudes.max(tuple(other for other in range(array.ndim) if other != axis), keepdims=True)
    # The channels of a grouped convolution read different inputs, so their weights do not compare.
    if node.attrs.get("groups", 1) > 1 or not 0 < reach.max() < np.inf:
        return largest
    shares = _bands(np.maximum(reach / reach.max(), 1e-6), by_gaps=True).reshape(peaks.shape)
    return np.maximum(peaks, largest * shares)

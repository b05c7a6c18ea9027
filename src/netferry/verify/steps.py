"""Judging a quantised model in quantisation steps.

A last-bit difference flips a rounding by a whole step, and that flips others, so two correct runtimes drift apart. The
limit is measured on each example: it is a multiple of how far the source moves when its roundings fall otherwise.
"""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

import numpy as np

from netferry.ir import Attrs, Graph, Node, Quantized, Value
from netferry.ir.graph import all_nodes
from netferry.ops import evaluate
from netferry.ops.quantization import dynamic_rounding_of, keeps_levels, landmarks, rounding_of
from netferry.runtimes.runtime import Arrays
from netferry.verify import comparison, divergence, parts, probing
from netferry.verify.examples import Example
from netferry.verify.results import LayerError, Run
from netferry.writers import Probe

# A result may differ by this many times what the nudges do, as a root mean square. Its worst element may do more.
LIMIT, _PEAK_LIMIT = 2.0, 4.0
# In steps: how far a value is nudged before it is rounded. Within one layer, no earlier flips have piled up.
_NUDGE, _LAYER_NUDGE = 1 / 4, 1 / 16
# A few roundings may decide a small result, so one run can be lucky.
_MOST_RUNS, _MOST_RUNS_FOR_FEW, _FEW = 8, 32, 256
# An integer kernel rounds its bias too. This is a quarter of a step, at most, for a tensor of 8 bits.
_BIAS_ROUNDING = 1e-3
# A layer's result may be larger or smaller than it should be by this share, beyond what the nudges do.
_LEAST_GAIN = 0.01
# Outputs that may differ by more than this say little.
TELLING_ERROR = 0.5
_NOISE_BLOCK = 65521


def _has_levels(node: Node) -> bool:
    """Whether a target may multiply in integers here, and so round the input in its own way."""
    multiplies = node.op.name in ("linear", "matmul", "recurrent")
    if not multiplies or not isinstance(weight := node.inputs[1].const, Quantized):
        return False
    rounding = rounding_of(node.inputs[0])
    return node.op.name == "recurrent" or not (rounding and rounding.output.dtype.itemsize == 1 and weight.bits == 8)


def applies(graph: Graph) -> bool:
    return any(node.op.name in ("quantize", "dynamic_quantize") or _has_levels(node) for node in all_nodes(graph))


class _Nudged:
    """A copy of the graph whose roundings fall otherwise. Runs come in pairs with opposite nudges."""

    def __init__(self, source: Graph, amount: float) -> None:
        self._graph, self._amount = source.copy(), amount
        self._originals = {x: y for mine, its in zip(self._graph, source) for x, y in zip(mine.outputs, its.outputs)}
        for node in list(all_nodes(self._graph)):
            rounding = dynamic_rounding_of(node.inputs[0]) if node.op.weighted or node.op.name == "matmul" else None
            if rounding is not None:
                node.set_input(0, rounding.inputs[0])
            if rounding is not None or _has_levels(node):
                self._override(node, self._rounding_its_input(node))
            elif node.op.name in ("quantize", "dynamic_quantize"):
                self._override(node, self._nudging(node.op.reference))

    @staticmethod
    def _override(node: Node, reference: Callable[..., object]) -> None:
        node.op = copy.copy(node.op)
        node.op.reference = reference

    def _noise(self, like: np.ndarray) -> np.ndarray:
        """From -1 to 1. Drawing it for every element would take longer than running the model."""
        start = self._generator.integers(_NOISE_BLOCK)
        block = self._block[start : start + min(like.size, _NOISE_BLOCK)]
        return np.resize(block, like.shape).astype(like.dtype, copy=False)

    def _nudging(self, reference: Callable[..., Arrays]) -> Callable[..., object]:
        def nudged(a: Attrs, x: np.ndarray, *settings: np.ndarray) -> object:
            scale = settings[0] if settings else reference(a, x)[1]
            return reference(a, x + self._noise(x) * (self._amount * scale), *settings)

        return nudged

    def _in_bytes(self, x: np.ndarray, axis: int = -1) -> np.ndarray:
        """With the error of rounding each row to 8 bits. Zeros are exact."""
        return x + self._noise(x) * (x != 0) * (np.abs(x).max(axis, keepdims=True, initial=0) / 254)

    def _in_seven_bits(self, x: np.ndarray) -> np.ndarray:
        """The graph does not show what a recurrent layer rounds, so this stands for both the source and the target.

        PyTorch is the coarsest, with one range for all.
        """
        return x + self._noise(x) * (x != 0) * ((x.max(initial=0) - x.min(initial=0)) * math.sqrt(2) / 254)

    def _rounding_its_input(self, node: Node) -> Callable[..., object]:
        name, reference, weight = node.op.name, node.op.reference, node.inputs[1].const
        axis = -2 if name == "matmul" else -1
        # ncnn rounds a matrix again if it has zero points or small blocks.
        unfit = isinstance(weight, Quantized) and (weight.zero or weight.scale.shape[axis] > 1) and "conv" not in name

        def rounding(a: Attrs, x: np.ndarray, w: np.ndarray, *rest: np.ndarray | None) -> object:
            w = self._in_bytes(w, axis) if unfit else w
            if name == "recurrent":
                return reference(a, self._in_seven_bits(x), w, *rest, rounded=self._in_seven_bits)
            return reference(a, self._in_bytes(x), w, *rest)

        return rounding

    def run(
        self, example: Example, number: int, adjust: Callable[[Value, np.ndarray], np.ndarray] | None = None
    ) -> Arrays:
        """`adjust` is given the source's values."""
        self._generator = np.random.default_rng(number // 2)
        self._block = np.tile(self._generator.uniform(-1, 1, _NOISE_BLOCK).astype(np.float32), 2) * (-1) ** number
        own = adjust and (lambda value, array: adjust(self._originals.get(value, value), array))
        return evaluate(self._graph, example.inputs, adjust=own)


class _Distance(NamedTuple):
    rms: float = 0
    peak: float = 0

    @staticmethod
    def of(gaps: np.ndarray) -> _Distance:
        return _Distance(math.sqrt(np.square(gaps, dtype=np.float64).sum() / max(gaps.size, 1)), gaps.max(initial=0))

    def widest(self, other: _Distance) -> _Distance:
        return _Distance(*map(max, self, other))

    def over(self, moved: _Distance) -> float:
        """As a multiple, of which LIMIT passes."""
        pairs = (self.rms, moved.rms), (self.peak * LIMIT / _PEAK_LIMIT, moved.peak)
        return float(max(0 if not mine else mine / its if mine < math.inf and its else math.inf for mine, its in pairs))


def _gaps(value: Value, got: np.ndarray, wanted: np.ndarray, slack: float | np.ndarray = 0) -> np.ndarray:
    """Each element's error beyond the slack. Integers other than levels are only right or wrong."""
    if wanted.dtype.kind == "f":
        return np.asarray(np.maximum(comparison.element_errors(got, wanted) - slack, 0))
    if wanted.dtype.kind in "iu" and wanted.dtype.itemsize < 4 and not value.made_by("cast"):
        return np.asarray(np.abs(got.astype(np.float32) - wanted))
    return np.asarray(got != wanted, np.float32)


def _step(value: Value, array: np.ndarray) -> float:
    """Of a rounded value, in the unit of its gaps; else 0. An integer kernel, as for softmax, may miss by one."""
    while value.producer is not None and keeps_levels(value.producer):
        value = value.producer.inputs[0]
    if (rounding := rounding_of(value)) is not None:
        step = rounding.inputs[1].scalar()
        return step / (float(np.abs(array).max(initial=0)) or 1)
    return float(value.made_by("quantize") is not None)


def _most_runs(elements: int) -> int:
    return _MOST_RUNS_FOR_FEW if elements < _FEW else _MOST_RUNS


class Spread:
    """How far other roundings move one example's outputs. Runs are made as they are needed."""

    def __init__(self, graph: Graph, example: Example, expected: Arrays) -> None:
        self._graph, self._example, self._expected = graph, example, expected
        self._nudged, self._plain = _Nudged(graph, _NUDGE), evaluate(graph, example.inputs)
        self._runs: list[Arrays] = []

    def ratios(self, actual: Arrays, tolerance: float, shares: Sequence[np.ndarray | None]) -> list[float]:
        """For each output, its error beyond the tolerance, as a multiple of what the nudges do."""
        slacks = [tolerance if share is None else tolerance * share for share in shares]
        most = _most_runs(min(int(part.sum()) for x in self._expected for part in parts.masks(x)))
        while True:
            found = [self._ratio(index, *pair) for index, pair in enumerate(zip(actual, slacks))]
            if (max(found) <= LIMIT and len(self._runs) != 1) or len(self._runs) >= most:
                return found
            self._runs.append(self._nudged.run(self._example, len(self._runs)))

    def _ratio(self, index: int, got: np.ndarray, slack: float | np.ndarray) -> float:
        value, wanted, plain = self._graph.outputs[index], self._expected[index], self._plain[index]
        runs = [run[index] for run in self._runs]
        if got.dtype != wanted.dtype and not got.dtype.kind == wanted.dtype.kind == "f":
            return math.inf
        if not got.shape == wanted.shape == plain.shape:
            # The roundings decide how many there are, as of a detector's boxes.
            counts = [abs(x.size - plain.size) for x in runs]
            return _Distance(abs(got.size - wanted.size) or math.inf).over(_Distance(max(counts, default=0)))
        errors, moves = (
            _gaps(value, got, wanted, slack),
            [_gaps(value, x, plain) for x in runs if x.shape == plain.shape],
        )
        ratios, step = [], _step(value, wanted)
        for part in parts.masks(wanted):
            one_flip = _Distance(step / math.sqrt(max(part.sum(), 1)), step)
            moved = functools.reduce(_Distance.widest, (_Distance.of(gaps[part]) for gaps in moves), one_flip)
            ratios.append(_Distance.of(errors[part]).over(moved))
        return max(ratios)


class Layers(NamedTuple):
    """How many were compared, and the first that differs with its error as a multiple of what the nudges do."""

    compared: int
    first: LayerError | None = None
    ratio: float = 0


def _gain(got: np.ndarray, wanted: np.ndarray) -> tuple[float, float]:
    """By what share `got` is a multiple of `wanted`, and what chance alone makes of that.

    A wrong scale shows here even where rounding errs by more, since that error does not follow the signal.
    """
    ordinary = np.abs(wanted) < comparison.FILLER
    signal, error = wanted[ordinary].astype(np.float64), np.nan_to_num(got - wanted)[ordinary].astype(np.float64)
    energy = float(signal @ signal) or math.inf
    return abs(float(signal @ error)) / energy, float(np.linalg.norm(signal * error)) / energy


def _since(value: Value, earlier: Container[Value]) -> set[Value]:
    """It, and what it is computed from since those."""
    return {value} | divergence.upstream(divergence.operands(value), divergence.operands, earlier.__contains__)


def _jumps(value: Value) -> bool:
    node = value.producer
    if node is None or "quantize" in node.op.name or not node.op.jumps_with(node.attrs):
        return False
    return any(x and x.producer and x.dtype.kind == "f" for x in node.inputs)


def layer_by_layer(
    graph: Graph, example: Example, probes: Sequence[Probe], read: probing.Reader, tolerance: float
) -> Layers:
    """Compare the runtime at each rounding with the source, continued from the runtime's own values at the ones before.

    So nothing piles up, and a fault of one step shows.
    """
    marks = set(landmarks(graph))
    pairs = {
        value: named
        for value, found in probing.counterparts(graph, probes).items()
        if value in marks and (named := [probe for probe in found if probe.value.name == value.name][-1:])
    }
    taken = probing.take_readings(pairs, read, example) if pairs else {}
    readings = {value: found[0] for value, found in taken.items() if found}
    # Another op that jumps may pick otherwise among the many equal values.
    judged = {value for value in readings if not any(map(_jumps, _since(value, readings)))}
    slack = max(tolerance, _BIAS_ROUNDING)
    plain: dict[Value, np.ndarray] = {}
    errors, moved = dict[Value, _Distance](), dict.fromkeys(readings, _Distance())
    gains, moved_gains = dict[Value, float](), dict.fromkeys(readings, 0.0)

    def compared(value: Value, array: np.ndarray) -> np.ndarray:
        if value not in readings or readings[value].array.size != array.size:
            return array
        theirs = readings[value].array.reshape(array.shape)
        if value not in plain:
            plain[value], errors[value] = array, _Distance.of(_gaps(value, theirs, array, slack))
            # Between two levels, every tie may fall outwards.
            gains[value] = 0 if value.made_by("dequantize") else _gain(theirs, array)[0]
        else:
            moved[value] = moved[value].widest(_Distance.of(_gaps(value, array, plain[value])))
            gain, chance = _gain(array, plain[value])
            moved_gains[value] = max(moved_gains[value], _PEAK_LIMIT * (gain + chance))
        return theirs

    def ratio(value: Value) -> float:
        return max(errors[value].over(moved[value]), LIMIT * gains[value] / (_LEAST_GAIN + moved_gains[value]))

    if not readings:
        return Layers(0)
    evaluate(graph, example.inputs, adjust=compared)
    nudged = _Nudged(graph, _LAYER_NUDGE)
    for number in itertools.count():
        wrong = next((value for value in errors if value in judged and ratio(value) > LIMIT), None)
        if wrong is None:
            return Layers(len(judged & errors.keys()))
        if number >= _most_runs(plain[wrong].size):
            break
        nudged.run(example, number, compared)
    assert wrong is not None
    layer, lowered, array = readings[wrong]
    first = divergence.describe(layer, lowered, comparison.error_of(array, plain[wrong]))
    first = first._replace(covers=divergence.origins(graph, _since(wrong, errors)))
    return Layers(len(errors), first, ratio(wrong))


def excess(ratio: float) -> str:
    if ratio == math.inf:
        return "Other roundings cannot explain that"
    return f"That is {ratio:.1f} times what other roundings do, above the limit of {LIMIT:g}"


def summary(runs: Sequence[Run]) -> str:
    """The line that tells how a model passed."""
    ratio = max((output.steps or 0 for run in runs if not run.excused for output in run.outputs or ()), default=0)
    count = max((run.layers_compared or 0 for run in runs), default=0)
    if not any(output.steps for run in runs for output in run.outputs or ()):
        return "It is quantised, and was judged in quantisation steps: no rounding that matters fell the other way."
    return (
        f"It is quantised, and was judged in quantisation steps: that error is {ratio:.1f} times what other roundings "
        f"do to the source (limit {LIMIT:g})" + (f", and {count} inner tensors agree one by one." if count else ".")
    )

"""Telling a difference that rounding explains from a fault.

Two correct runtimes round differently. An op that jumps, such as argmax or floor, turns a last-bit difference into a
large one, and some models amplify rounding. Each excuse here is demonstrated on the failing example, never assumed.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from netferry.errors import InputError
from netferry.ir import Graph, Node, Value
from netferry.ir.graph import substituted
from netferry.ops import evaluate
from netferry.runtimes.runtime import Arrays
from netferry.verify import comparison, phases, probing, work
from netferry.verify.examples import Example
from netferry.writers import Probe

Weigh = Callable[[Arrays], Arrays]

_NOISE_BLOCK = 1 << 16
_FLOAT32_ROUNDING = 2.0**-22
# Each addition of a sum rounds the partial sum, and those errors add up as a random walk.
_ROUNDING_PER_TERM = 2.0**-25
# Runtimes sum a plain 3x3 convolution by Winograd's transforms. In ncnn that was measured to add 1.3e-6 on average.
_WINOGRAD_ROUNDING = 2.0**-19
_POSITION_ROUNDING = 2.0**-23
MOST_AMPLIFIED_ERROR = 1e-3
AMPLIFIED = "the model amplifies rounding: float32 noise in the source moves its outputs as far"
_MOST_FLIPPED_SHARE = 0.02
# From here on, every float32 is a whole number of sixteenths.
_ALL_ROUND = 2.0**19
_NOISY_PAIRS, _HOPELESS = 3, 5
# How much further than the noise a runtime may be. Far outside its range a network is chaotic, and few draws of noise
# give only the order of magnitude.
_MARGIN, _SWEEP_MARGIN, _CHAOS_MARGIN = 2, 5, 100


def decisive_values(graph: Graph) -> set[Value]:
    """The computed floats that an op with a jump reads."""
    operands = [value for node in graph if node.op.jumps_with(node.attrs) for value in node.inputs if value is not None]
    return {value for value in operands if value.producer is not None and value.dtype.kind == "f"}


def excuse(
    graph: Graph,
    example: Example,
    actual: Arrays,
    expected: Arrays,
    tolerance: float,
    probes: Sequence[Probe],
    read: probing.Reader | None,
    strict: bool = False,
    weigh: Weigh = list,
) -> str:
    """How rounding explains that `actual` is not `expected`; empty if it does not.

    A `strict` tolerance is the user's own, which amplified rounding may not pass. `weigh` scales outputs for
    comparing.
    """
    if len(actual) != len(expected):
        return ""
    decisive, actual, expected = decisive_values(graph), weigh(actual), weigh(expected)
    if not strict and is_amplified(graph, example, actual, expected, tolerance, weigh):
        return AMPLIFIED
    if not decisive:
        return ""
    near_ties = _NearTies(graph, example, decisive, tolerance, weigh)
    if read is not None:
        replayed = weigh(replayed_from(graph, example, decisive, tolerance, probes, read)[0])
        if comparison.all_agree(actual, replayed, tolerance) and near_ties.cover(expected, near_ties.plain, loose=True):
            return "near-ties fell the other way: given the runtime's values just before them, the source agrees"
    if near_ties.cover(actual, expected):
        return "near-ties fell the other way: rounding noise makes the source give the same values in those elements"
    return ""


class _Noise(NamedTuple):
    """The most that is added: to any element, as a share of each, and to all of a channel alike."""

    amount: float = 0
    share: float = 0
    offset: float = 0


def _noisy_pair(
    graph: Graph, example: Example, size: Callable[[Node, Value, np.ndarray], _Noise | None], seed: int
) -> list[Arrays]:
    """The outputs of two runs with opposite noise, so that one of them breaks each near-tie."""

    def run(sign: int) -> Arrays:
        generator = np.random.default_rng(seed)
        # Drawing noise for every element would take longer than running the model, so one block is reused.
        block = sign * generator.uniform(-1, 1, _NOISE_BLOCK).astype(np.float32)

        def adjust(value: Value, array: np.ndarray) -> np.ndarray:
            if value in example.held:
                return example.held[value]
            node = value.producer
            if node is None or array.dtype.kind != "f" or (noise := size(node, value, array)) is None:
                return array
            result = np.array(array, order="C")
            flat, step = result.reshape(-1), _NOISE_BLOCK // 2
            for start in range(0, flat.size, step):
                part = flat[start : start + step]
                # Round numbers are exact in every runtime, so a tie between them excuses nothing.
                sixteenths, magnitudes = part * 16, np.abs(part)
                inexact = sixteenths != np.rint(sixteenths)
                if example.kind == "larger values":
                    inexact |= (magnitudes >= _ALL_ROUND) & (magnitudes < np.inf)
                added = block[generator.integers(step) :][: part.size] * (magnitudes * noise.share + noise.amount)
                np.add(part, added, out=part, where=inexact, casting="same_kind")
            if noise.offset and array.ndim:
                channels = (array.shape[1], *[1] * (array.ndim - 2)) if "conv" in node.op.name else array.shape[-1:]
                result += (sign * noise.offset * generator.uniform(-1, 1, channels)).astype(array.dtype)
            return result

        return evaluate(graph, example.inputs, adjust=adjust)

    return [run(1), run(-1)]


def is_amplified(
    graph: Graph, example: Example, actual: Arrays, expected: Arrays, tolerance: float, weigh: Weigh
) -> bool:
    # Nobody asked for the sweep's inputs, so however unstable the source is on them, that is no fault.
    if not comparison.all_agree(actual, expected, sys.float_info.max if example.extra else MOST_AMPLIFIED_ERROR):
        return False
    errors, moved = np.array(list(map(comparison.error_of, actual, expected))), np.zeros(len(actual))
    margin = _CHAOS_MARGIN if example.kind == "larger values" else _SWEEP_MARGIN if example.extra else _MARGIN
    # A few inner values may decide how far the outputs move, so one draw of noise can be lucky.
    for seed in range(_NOISY_PAIRS):
        moved = np.maximum(moved, _moved_by_rounding(graph, example, weigh, seed))
        if np.all(errors <= tolerance + margin * moved):
            return True
        if np.any(errors > tolerance + _HOPELESS * margin * moved):
            break
    return False


def _moved_by_rounding(graph: Graph, example: Example, weigh: Weigh = list, seed: int = 0) -> list[float]:
    def rounding(node: Node, value: Value, array: np.ndarray) -> _Noise | None:
        if node.op.moves_only:
            return None
        if node.op.name == "resize" and node.attrs.mode != "nearest":
            return _Noise(_moved_by_positions(node, array, example), _FLOAT32_ROUNDING)
        if (terms := work.terms(node, example.sizes)) == 1:
            return _Noise(share=_FLOAT32_ROUNDING)
        # Partial sums are as large as a typical result, even where they cancel in the end.
        sample = array.reshape(-1)[:: array.size // _NOISE_BLOCK | 1].astype(np.float64)
        sample = sample[np.abs(sample) < comparison.FILLER]
        typical = math.sqrt(float(sample @ sample) / max(sample.size, 1))
        amount = math.hypot(_ROUNDING_PER_TERM * math.sqrt(terms), _WINOGRAD_ROUNDING * _suits_winograd(node))
        # A folded weight is rounded once for all positions, so no later mean averages that away.
        return _Noise(amount * typical, _FLOAT32_ROUNDING, _FLOAT32_ROUNDING * typical * node.op.weighted)

    up, down = map(weigh, _noisy_pair(graph, example, rounding, seed))
    return [comparison.error_of(first, second) for first, second in zip(up, down)]


def _moved_by_positions(node: Node, result: np.ndarray, example: Example) -> float:
    """A resize rounds each position that it reads, by an amount that grows with it, unless its step is exact."""
    moved = 0.0
    for axis, before in enumerate(substituted(node.inputs[0].shape, example.sizes)[2:], 2):
        ends = node.attrs.coordinates == "align_corners"
        step = Fraction(before - ends, max(result.shape[axis] - ends, 1)) if isinstance(before, int) else Fraction(1)
        if step.denominator.bit_count() > 1 and result.size:
            slopes = np.abs(np.diff(result, axis=axis))
            slope = float(slopes.sum(where=slopes < comparison.FILLER)) / slopes.size
            moved += _POSITION_ROUNDING * result.shape[axis] * slope
    return moved


def _suits_winograd(node: Node) -> bool:
    if node.op.name != "conv" or node.inputs[1].shape[2:] != (3, 3):
        return False
    return {node.attrs.groups, *node.attrs.strides, *node.attrs.dilations} == {1}


def sensitivity(graph: Graph, example: Example) -> float:
    """How far float32 rounding moves the outputs of a model without jumps; 0 for other models."""
    return 0 if decisive_values(graph) else max(_moved_by_rounding(graph, example))


def replayed_from(
    graph: Graph,
    example: Example,
    decisive: set[Value],
    tolerance: float,
    probes: Sequence[Probe],
    read: probing.Reader,
) -> tuple[Arrays, Example]:
    """The source's outputs when each decisive value is the runtime's own, wherever that is within the tolerance."""
    readings = probing.readings_of(decisive, graph, probes, read, example)
    shown = {value: [reading.array for reading in found] for value, found in readings.items()}
    return phases.continued(graph, example, shown, tolerance)


class _NearTies:
    """What the source gives when its decisive values move by a tenth of the tolerance."""

    def __init__(self, graph: Graph, example: Example, decisive: set[Value], tolerance: float, weigh: Weigh) -> None:
        self._graph, self._example, self._decisive, self._tolerance = graph, example, decisive, tolerance
        self._weigh, self.plain = weigh, weigh(evaluate(graph, example.inputs))
        self._runs: list[Arrays] | None = None

    def cover(self, actual: Arrays, expected: Arrays, loose: bool = False) -> bool:
        """Whether few elements differ, and such a run gives each of them."""
        for index, (got, wanted) in enumerate(zip(actual, expected)):
            if got.shape != wanted.shape or got.dtype.kind != wanted.dtype.kind:
                return False
            wrong = np.asarray(comparison.wrong_elements(got, wanted, self._tolerance))
            if not loose and wrong.sum() > max(1, _MOST_FLIPPED_SHARE * wrong.size):
                return False
            if not wrong.any():
                continue
            runs = [run[index] for run in (self.plain, *self._noisy()) if run[index].shape == got.shape]
            moves = np.any([comparison.wrong_elements(run, runs[0], self._tolerance) for run in runs], axis=0)
            reached = np.any([~comparison.wrong_elements(got, run, self._tolerance) for run in runs], axis=0)
            # Among many near-ties no run repeats another's order, so a loose cover asks only that the element moves.
            if np.any(wrong & ~(moves if loose else moves & reached)):
                return False
        return True

    def _noisy(self) -> list[Arrays]:
        def size(node: Node, value: Value, array: np.ndarray) -> _Noise | None:
            if value not in self._decisive:
                return None
            return _Noise(self._tolerance / 10 * np.abs(array[np.abs(array) < comparison.FILLER]).max(initial=0))

        if self._runs is None:
            try:
                pairs = [_noisy_pair(self._graph, self._example, size, seed) for seed in range(_NOISY_PAIRS)]
                self._runs = [self._weigh(run) for pair in pairs for run in pair]
            except InputError:  # The noise pushed an index out of range.
                self._runs = []
        return self._runs

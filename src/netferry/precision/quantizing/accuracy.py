"""What quantising costs, as one number for a set of examples."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import count

import numpy as np

from netferry.errors import InputError
from netferry.ir import Graph, Node, Value
from netferry.ir.graph import substituted
from netferry.ir.sizes import Symbol
from netferry.rewrite import prune
from netferry.runtimes.runtime import Arrays
from netferry.verify.comparison import FILLER
from netferry.verify.examples import shape_at, sizes_of

Shapes = tuple[tuple[int, ...], ...]
# The user's own measure: one example's float outputs and its quantised outputs -> a cost.
Metric = Callable[[list[np.ndarray], list[np.ndarray]], float]
DEFAULT_BUDGET = 0.1
# A part that does not vary is judged against this share of its size.
_LEAST_VARIATION = 1e-3
_SHORTEST_CENTRED_ROW = 8


class Accuracy:
    """The error as a share of how much the float outputs vary, in the worst part of any output.

    For integers it is the share of elements that change.
    `expected` has the float outputs for each example, and `shapes` its input shapes.
    """

    def __init__(
        self, graph: Graph, shapes: Sequence[Shapes], expected: Sequence[Arrays], metric: Metric | None
    ) -> None:
        self.expected, self._metric = expected, metric
        self._parts, self._variations = [], []
        for index, value in enumerate(() if metric else graph.outputs):
            arrays = [outputs[index] for outputs in expected]
            known = {own: _parts(value, sizes_of(graph, own)) for own in set(shapes)}
            self._parts.append([known[own] for own in shapes])
            self._variations.append(_variation(arrays, self._parts[-1]))

    def __call__(self, actual: Sequence[Arrays]) -> float:
        """Infinite for another shape, or a new NaN."""
        pairs = list(zip(actual, self.expected, strict=True))
        if any([x.shape for x in got] != [x.shape for x in wanted] for got, wanted in pairs) and not self._metric:
            return math.inf
        errors = [_by_user(self._metric, pairs)] if self._metric else []
        for index, (parts, variation) in enumerate(zip(self._parts, self._variations)):
            if self.expected[0][index].dtype.kind != "f":
                changed = np.concatenate([np.ravel(got[index] != wanted[index]) for got, wanted in pairs])
                errors.append(changed.sum() / max(changed.size, 1))
                continue
            squares = _sums([_difference(got[index], wanted[index]) for got, wanted in pairs], parts)
            errors += list(np.sqrt(squares / variation))
        return math.inf if np.isnan(errors).any() else float(max(errors, default=0))


def _by_user(metric: Metric, pairs: Sequence[tuple[Arrays, Arrays]]) -> float:
    costs = []
    for got, wanted in pairs:
        try:
            cost = metric(list(wanted), list(got))
        except Exception as error:
            raise InputError(
                f"metric= raised {type(error).__name__}: {error}. It gets two lists of arrays: one example's float "
                "outputs, and its quantised ones."
            ) from error
        try:
            costs.append(float(cost))
        except (TypeError, ValueError):
            kind = type(cost).__name__
            raise InputError(f"metric= returned a {kind}. Return one number: the cost, 0 for none.") from None
    return float(np.mean(costs))


def _usable(array: np.ndarray) -> np.ndarray:
    """Masks fill with huge numbers, which would drown the rest."""
    numbers = array.astype(np.float64)
    return np.where(np.abs(numbers) < FILLER, numbers, 0)


def _difference(got: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    lost = np.isfinite(wanted) & ~np.isfinite(got)
    return np.where(lost, np.nan, np.where(np.abs(wanted.astype(np.float64)) < FILLER, _usable(got) - wanted, 0))


def _sums(arrays: Arrays, parts: Sequence[np.ndarray | None]) -> np.ndarray:
    """The sum of squares in each part."""
    totals = np.zeros(max(1 if own is None else int(own.max(initial=0)) + 1 for own in parts))
    for array, own in zip(arrays, parts):
        squares = np.square(array).reshape(-1)
        totals += squares.sum() if own is None else np.bincount(own.reshape(-1), squares, len(totals))
    return totals


def _variation(arrays: Arrays, parts: Sequence[np.ndarray | None]) -> np.ndarray:
    """About what the examples have in common; and in an output of one part, about the mean of each row."""
    numbers = list(map(_usable, arrays))
    if len(numbers) > 1 and len({x.shape for x in numbers}) == 1:
        mean = sum(numbers) / len(numbers)
        centred = [(x - mean) * math.sqrt(len(numbers) / (len(numbers) - 1)) for x in numbers]
    else:
        centred = list(map(_about_own_mean, numbers, parts))
    if all(own is None for own in parts):
        centred = [x - x.mean(-1, keepdims=True) if x.shape[-1:] >= (_SHORTEST_CENTRED_ROW,) else x for x in centred]
    return np.maximum(_sums(centred, parts), _LEAST_VARIATION**2 * _sums(numbers, parts) + 1e-30)


def _about_own_mean(array: np.ndarray, parts: np.ndarray | None) -> np.ndarray:
    """For examples that cannot be compared element by element."""
    if array.size < _SHORTEST_CENTRED_ROW:
        return array
    if parts is None:
        return array - array.mean()
    flat = parts.reshape(-1)
    return array - (np.bincount(flat, array.reshape(-1)) / np.maximum(np.bincount(flat), 1))[parts]


def _parts(output: Value, sizes: Mapping[Symbol, int]) -> np.ndarray | None:
    """For an output that was joined, as boxes and scores are: the number of the piece that each element comes from."""
    numbers = count()

    def joins(value: Value) -> bool:
        node = value.producer
        moves = node is not None and node.op.name in ("reshape", "transpose") and joins(node.inputs[0])
        return moves or value.made_by("concat") is not None

    def numbered(value: Value) -> np.ndarray:
        node = value.producer
        if node is None or not joins(value):
            return np.full(shape_at(value.shape, sizes), next(numbers), np.int32)
        return node.op.reference(substituted(node.attrs, sizes), *map(numbered, node.inputs))

    return numbered(output) if joins(output) else None


def after_selection(graph: Graph) -> set[Node]:
    """The nodes from a top-k, an argmax or the like onwards. There a small error may change everything."""
    found = set[Node]()
    for node in graph:
        selects = (node.op.jumps and not node.op.elementwise) or node.op.sized_by_values
        judged = any(value.dtype.kind != "f" for value in node.outputs) and node.op.elementwise and node.op.jumps
        floats = [x for x in node.inputs if x is not None and x.const is None and x.dtype.kind == "f"]
        is_verdict = judged and any(user is graph.end for user in node.output.users)
        if (floats and (selects or is_verdict)) or any(x is not None and x.producer in found for x in node.inputs):
            found.add(node)
    return found


def before_selection(graph: Graph) -> Graph:
    """The graph, changed to end in the numbers from which it selects."""
    later = after_selection(graph)
    readers = [node for node in graph if node in later] + [graph.end]
    ends = [x for node in readers for x in node.inputs if x is not None and x.producer and x.producer not in later]
    ends = [x for x in dict.fromkeys(ends) if x.dtype.kind == "f"]
    if later and ends:
        graph.clear_outputs()
        for value in ends:
            graph.add_output(value)
        prune(graph)
    return graph

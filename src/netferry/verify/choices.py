"""Answers that differ because an op has several valid ones.

A ranking may take equal elements in any order, one that is not sorted may come in any order, and on the negative axis
an angle is pi as well as -pi.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from netferry.errors import InputError
from netferry.ir import Attrs, Graph, Node, Value
from netferry.ops import evaluate
from netferry.runtimes.runtime import Arrays
from netferry.verify import comparison, probing
from netferry.verify.examples import Example
from netferry.writers import Probe

# (a node, its operands, its results) -> other results
Chooser = Callable[[Node, Arrays, Arrays], Arrays]
_SHUFFLES = 4


def excuse(
    graph: Graph,
    example: Example,
    actual: Arrays,
    expected: Arrays,
    tolerance: float,
    probes: Sequence[Probe],
    read: probing.Reader,
    weigh: Callable[[Arrays], Arrays] = list,
) -> str:
    """Why both answers are valid; empty if that cannot be shown. `weigh` scales outputs for comparing."""
    nodes = [node for node in graph if node.op.name in ("topk", "atan2")]
    if not nodes or [(x.shape, x.dtype.kind) for x in actual] != [(x.shape, x.dtype.kind) for x in expected]:
        return ""
    source = _Source(graph, example, nodes, tolerance, weigh)
    ours, theirs = (source.agree(answer, source.plain) for answer in (actual, expected))
    if ours and theirs:
        return ""
    if not ours:
        results = {value for node in nodes for value in node.outputs}
        readings = probing.readings_of(results, graph, probes, read, example)
        shown = {value: found[-1].array for value, found in readings.items() if found} | source.shown_in(actual)
        ours = source.follows(actual, shown, trusted=False) or source.has_other_angles(actual)
    if ours and not theirs:
        shown = source.shown_in(expected)
        theirs = source.follows(expected, shown, trusted=True) or source.has_other_angles(expected)
        # A framework shows no inner choice. Then all that depends on none must agree.
        theirs = theirs or source.differs_only_by_hidden_choices(expected, shown)
    kinds = {"topk": "a ranking with ties or with no order", "atan2": "an angle of pi or -pi"}
    what = " or ".join(dict.fromkeys(kinds[node.op.name] for node in nodes))
    return f"{what} has several valid answers, and this is one" if ours and theirs else ""


class _Source:
    """The graph as read, run with other choices than the reference's."""

    def __init__(
        self, graph: Graph, example: Example, nodes: Sequence[Node], tolerance: float, weigh: Callable[[Arrays], Arrays]
    ) -> None:
        self._graph, self._example, self._nodes, self._tolerance, self._weigh = graph, example, nodes, tolerance, weigh
        self.plain = evaluate(graph, example.inputs)

    def agree(self, answer: Arrays, run: Arrays) -> bool:
        return comparison.all_agree(self._weigh(answer), self._weigh(run), self._tolerance)

    def shown_in(self, answer: Arrays) -> dict[Value, np.ndarray]:
        """The values that the outputs are but for a dtype or a shape."""
        shown = {}
        for value, array in zip(self._graph.outputs, answer):
            while node := value.made_by("cast") or value.made_by("reshape"):
                value = node.inputs[0]
            shown[value] = array
        return shown

    def follows(self, answer: Arrays, shown: Mapping[Value, np.ndarray], trusted: bool) -> bool:
        """Whether the source gives this answer once it takes each shown choice that is valid."""
        return self.agree(answer, self._run(self._taking(shown, trusted)))

    def has_other_angles(self, answer: Arrays) -> bool:
        """Whether each element is what the source gives with pi or with -pi."""
        if not any(node.op.name == "atan2" for node in self._nodes):
            return False
        runs = [self.plain, self._run(self._turning(lambda _: 1)), self._run(self._turning(lambda _: -1))]
        return not any(np.all(wrong, axis=0).any() for wrong in self._wrong(runs, answer))

    def differs_only_by_hidden_choices(self, answer: Arrays, shown: Mapping[Value, np.ndarray]) -> bool:
        generator, taking = np.random.default_rng(0), self._taking(shown, trusted=True)

        def chooser(rotate: bool) -> Chooser:
            turning = self._turning(lambda x: -np.sign(x) if rotate else generator.choice([-1, 1], x.shape))

            def choose(node: Node, operands: Arrays, results: Arrays) -> Arrays:
                if node.outputs[-1] in shown or (node.outputs[0] in shown and not node.outputs[-1].uses):
                    return taking(node, operands, results)
                if node.op.name == "atan2":
                    return turning(node, operands, results)
                return _shuffled(node, operands[0], results[0].shape[node.attrs.axis], generator, rotate)

            return choose

        base = self._run(taking)
        runs = [self._run(chooser(rotate=not number)) for number in range(_SHUFFLES)]
        # A few shuffles do not bring every element to every place, so an output that an order moves is all open.
        axis = None if any(is_unordered(node) for node in self._nodes) else 0
        pairs = zip(self._wrong([answer], base), self._wrong(runs, base))
        return not any(np.any(wrong[0] & ~np.any(moved, axis=axis)) for wrong, moved in pairs)

    def _wrong(self, runs: Sequence[Arrays], answer: Arrays) -> Iterator[list[np.ndarray]]:
        """For each output, where each run differs from the answer."""
        for wanted, *others in zip(self._weigh(answer), *map(self._weigh, runs)):
            yield [
                np.asarray(comparison.wrong_elements(x, wanted, self._tolerance))
                if x.shape == wanted.shape
                else np.ones(wanted.shape, bool)
                for x in others
            ]

    def _slack(self, array: np.ndarray) -> float:
        """How far rounding may have moved an operand. Integers are exact."""
        if array.dtype.kind != "f":
            return 0
        return self._tolerance / 10 * float(np.abs(array[np.abs(array) < comparison.FILLER]).max(initial=0))

    def _turning(self, signs: Callable[[np.ndarray], np.ndarray | int]) -> Chooser:
        def choose(node: Node, operands: Arrays, results: Arrays) -> Arrays:
            if node.op.name != "atan2":
                return results
            (y, x), (angles,) = operands, results
            on_cut = (x < 0) & (np.abs(y) <= max(map(self._slack, operands)))
            return [np.where(on_cut & (signs(angles) * angles < 0), angles - np.copysign(2 * np.pi, angles), angles)]

        return choose

    def _taking(self, shown: Mapping[Value, np.ndarray], trusted: bool) -> Chooser:
        def choose(node: Node, operands: Arrays, results: Arrays) -> Arrays:
            given = [
                shown[value].reshape(result.shape) if value in shown and shown[value].size == result.size else None
                for value, result in zip(node.outputs, results)
            ]
            if node.op.name == "atan2":
                angles = given[0]
                return results if angles is None else self._turning(lambda _: np.sign(angles))(node, operands, results)
            if _is_stable(node, trusted):
                return results
            slack, unordered = self._slack(operands[0]), is_unordered(node, trusted)
            return _valid_ranking(node, operands[0], results, given, slack, unordered) or results

        return choose

    def _run(self, choose: Chooser) -> Arrays:
        operands = {value for node in self._nodes for value in node.inputs}
        arrays: dict[Value, np.ndarray] = {}
        chosen: dict[Value, np.ndarray] = {}

        def adjust(value: Value, array: np.ndarray) -> np.ndarray:
            node = value.producer
            if node is not None and node in self._nodes and value is node.outputs[0]:
                given = [arrays[x] if x.const is None else x.const.array() for x in node.inputs]
                results = [array] if node.op.name == "atan2" else _ranked(node, given[0], array.shape[node.attrs.axis])
                chosen.update(zip(node.outputs, choose(node, given, results)))
            array = chosen.pop(value, array)
            if value in operands:
                arrays[value] = array
            return array

        with suppress(InputError):  # A choice led to an index out of range.
            return evaluate(self._graph, self._example.inputs, adjust=adjust)
        return self.plain


def is_unordered(node: Node, trusted: bool = False) -> bool:
    """TorchScript's calls come without their settings. There a framework's answer has to show it."""
    origin = node.origin
    return not origin.settings.get("sorted", True) or (trusted and not origin.settings and origin.op == "aten::topk")


def _is_stable(node: Node, trusted: bool) -> bool:
    """A stable sort has one answer. A framework that gives another shows that it was not asked for that."""
    return not (trusted or is_unordered(node) or "topk" in node.origin.op)


def is_exact(node: Node, x: np.ndarray, indices: np.ndarray, trusted: bool) -> bool:
    """Whether the indices are a right answer for exactly these scores."""
    results = _ranked(node, x, indices.shape[node.attrs.axis])
    if _is_stable(node, trusted):
        return np.array_equal(indices, results[1])
    return _valid_ranking(node, x, results, [None, indices], 0, is_unordered(node, trusted)) is not None


def _ranked(node: Node, x: np.ndarray, count: int) -> Arrays:
    return node.op.reference(Attrs(node.attrs, k=count), x)


def _valid_ranking(
    node: Node, x: np.ndarray, results: Arrays, given: Sequence[np.ndarray | None], slack: float, unordered: bool
) -> Arrays | None:
    """The given ranking, if it names each element once and those are the best. Values alone give only its order."""
    axis, (values, indices) = node.attrs.axis, given
    if indices is None:
        if values is None or not unordered:
            return None
        rising = np.take_along_axis(results[1], np.argsort(results[0], axis, kind="stable"), axis)
        indices = np.take_along_axis(rising, np.argsort(np.argsort(values, axis, kind="stable"), axis), axis)
    if not np.all((indices >= 0) & (indices < x.shape[axis])):
        return None
    indices = indices.astype(np.int64)
    taken = np.take_along_axis(x, indices, axis)
    got, wanted = (np.sort(taken, axis), np.sort(results[0], axis)) if unordered else (taken, results[0])
    close = (
        np.isclose(got, wanted, 0, slack, equal_nan=True)
        if slack
        else (got == wanted) | ((got != got) & (wanted != wanted))
    )
    return [taken, indices] if close.all() and np.diff(np.sort(indices, axis), axis=axis).all() else None


def _shuffled(node: Node, x: np.ndarray, count: int, generator: np.random.Generator, rotate: bool) -> Arrays:
    """Another valid ranking. With `rotate`, every element that can move does."""
    axis, size = node.attrs.axis, x.shape[node.attrs.axis]
    values, indices = (np.moveaxis(part, axis, -1) for part in _ranked(node, x, size))
    starts = np.ones(values.shape, bool)
    starts[..., 1:] = values[..., 1:] != values[..., :-1]
    order = np.lexsort((starts if rotate else generator.random(values.shape), starts.cumsum(-1)))
    indices = np.take_along_axis(indices, order, -1)[..., :count]
    if is_unordered(node):
        indices = np.roll(indices, 1, -1) if rotate else generator.permuted(indices, axis=-1)
    indices = np.moveaxis(indices, -1, axis)
    return [np.take_along_axis(x, indices, axis), indices]

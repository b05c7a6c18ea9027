"""Judging a model whose outputs follow a ranking, as a detector's best 300 boxes do.

Near-equal scores come out in another order in each runtime, and whole rows move with them. So each side, the runtime
and the framework, is held to three things: its scores are the source's within the limit, its ranking is exactly right
for its own scores, and its outputs are what the source gives with that ranking.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from netferry.ir import Graph, Node, Value, sizes
from netferry.ops import Builder, evaluate
from netferry.runtimes.runtime import Arrays
from netferry.verify import choices, comparison, parts, probing, rounding
from netferry.verify.examples import Example, shape_at
from netferry.writers import Probe

EXCUSE = "equal or near-equal scores are ranked in another order, and with that order the source agrees"


class Choice(NamedTuple):
    scores: np.ndarray
    indices: np.ndarray


class Ranked(NamedTuple):
    """A run's outputs, and each ranking that could be seen in it."""

    outputs: Arrays
    seen: Mapping[Node, Choice]


class Outcome(NamedTuple):
    """A difference for each of the model's outputs and then each ranking's scores, and why those too large may pass."""

    differences: Sequence[comparison.Difference]
    excuse: str = ""

    @property
    def passes(self) -> bool:
        return bool(self.excuse) or not any(difference.problem for difference in self.differences)


def nodes_of(graph: Graph) -> list[Node]:
    """The rankings whose order can show, unlike that of sorted values, and whose sizes follow from the inputs'."""
    nodes = [node for node in graph if node.op.name == "topk" and (node.outputs[1].uses or choices.is_unordered(node))]
    return [node for node in nodes if all(sizes.example(n) is not None for x in ends(node) for n in x.shape)]


def ends(node: Node) -> tuple[Value, Value]:
    """A ranking's scores and its indices."""
    return node.inputs[0], node.outputs[1]


def seen_in(graph: Graph, example: Example, arrays: Mapping[Value, np.ndarray]) -> dict[Node, Choice]:
    """From a run's inner values, which may have any shape."""
    known, seen = {**dict(zip(graph.inputs, example.inputs)), **arrays}, {}
    for node in nodes_of(graph):
        shapes = {x: shape_at(x.shape, example.sizes) for x in ends(node)}
        if all(x in known and known[x].size == math.prod(shape) for x, shape in shapes.items()):
            seen[node] = Choice(*(known[x].reshape(shape) for x, shape in shapes.items()))
    return seen


def in_runtime(
    graph: Graph, example: Example, outputs: Arrays, probes: Sequence[Probe], read: probing.Reader
) -> Ranked:
    wanted = {x for node in nodes_of(graph) for x in ends(node)}
    pairs = {value: found[-1:] for value, found in probing.counterparts(graph, probes).items() if value in wanted}
    readings = probing.take_readings(pairs, read, example) if pairs else {}
    return Ranked(outputs, seen_in(graph, example, {x: found[0].array for x, found in readings.items() if found}))


def in_calls(graph: Graph, example: Example, outputs: Arrays, calls: Sequence[tuple[np.ndarray, np.ndarray]]) -> Ranked:
    """From the scores and indices of a framework's calls, in order. The graph lacks those that nothing uses."""
    seen, pending = {}, list(calls)
    for node in (node for node in graph if node.op.name == "topk"):
        shapes = [tuple(sizes.substitute(size, example.sizes) for size in x.shape) for x in ends(node)]
        at = next((at for at, call in enumerate(pending) if [x.shape for x in call] == shapes), None)
        if at is not None:
            seen[node], pending = Choice(*pending[at]), pending[at + 1 :]
    return Ranked(outputs, seen)


def decide_alone(graph: Graph) -> bool:
    """Whether no other op turns a near-tie into a large difference."""
    return rounding.decisive_values(graph) <= {node.inputs[0] for node in nodes_of(graph)}


def judged(
    graph: Graph, example: Example, run: Ranked, tolerance: float, strict: bool, lenient: bool, trusted: bool = False
) -> Outcome | None:
    """None unless every ranking was seen, and is right for its own scores.

    A `strict` tolerance is the user's own. If `lenient`, rounding may excuse a difference. A `trusted` run is a
    framework's, which shows by its ties whether it was asked for a stable sort.
    """
    nodes = nodes_of(graph)
    if any(node not in run.seen or not choices.is_exact(node, *run.seen[node], trusted) for node in nodes):
        return None
    held = _held(graph, nodes)
    example = example._replace(inputs=[*example.inputs, *(run.seen[node].indices.astype(np.int64) for node in nodes)])
    expected, count = evaluate(held, example.inputs), len(graph.outputs)
    actual = [*run.outputs, *(run.seen[node].scores.astype(x.dtype) for node, x in zip(nodes, expected[count:]))]
    if [x.shape for x in actual] != [x.shape for x in expected]:
        return None
    if not comparison.all_agree(actual[count:], expected[count:], tolerance):
        # Like a small part of an output, small scores carry the error of the larger numbers that they are made from.
        allowed = parts.moved_by_limit(held, example, tolerance)
        for index in range(count, len(actual)):
            if comparison.error_of(actual[index], expected[index]) <= allowed[index]:
                actual[index] = expected[index]
    shares = parts.Parts(held, example, expected).shares(actual, tolerance)
    outcome = Outcome([comparison.compare_parts(*each, tolerance) for each in zip(actual, expected, shares)])
    if outcome.passes or not lenient:
        return outcome
    weigh = partial(parts.weighed, shares=shares, like=expected)
    return outcome._replace(excuse=rounding.excuse(held, example, actual, expected, tolerance, [], None, strict, weigh))


def _held(graph: Graph, nodes: Sequence[Node]) -> Graph:
    """A copy in which each ranking's indices are a further input, and its scores a further output."""
    held = graph.copy()
    for node in [twin for node, twin in zip(graph, held) if node in nodes]:
        (scores,), (values, indices) = node.inputs, node.outputs
        given = held.add_input("ranking", indices.dtype, indices.shape)
        values.replace_with(Builder(held, node.origin, node).gather_elements(scores, given, node.attrs.axis))
        indices.replace_with(given)
        held.add_output(scores)
        held.remove(node)
    return held

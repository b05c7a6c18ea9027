"""Branches whose paths cannot be merged where they end, since they leave different ranks, lengths or kinds of value.

The program is read once for each path, and all that follows the branch goes into the bodies of one `if`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from netferry.errors import Decline
from netferry.ir import Graph, Node, Origin, Size, Value, facts, sizes
from netferry.ir.sizes import Symbol
from netferry.ops import Builder
from netferry.readers.common import loops
from netferry.records import NamedTuple

_MOST_READINGS = 16


class Fork(NamedTuple):
    """`earlier` has the nodes before it."""

    condition: Value
    earlier: list[Node]
    origin: Origin


class Route:
    """The way to go at each fork. Past those given, the first path is taken. With `refusal`, a fork is a gap."""

    def __init__(self, choices: Sequence[bool] = (), refusal: str = "") -> None:
        self.choices, self.refusal, self.forks = choices, refusal, list[Fork]()

    def choose(self, b: Builder, condition: Value) -> bool:
        self.forks.append(Fork(condition, list(b.graph), b.origin))
        return len(self.forks) > len(self.choices) or self.choices[len(self.forks) - 1]


class Rejected(Exception):
    """The program raises an error on this route. If there is another, valid inputs take that."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def all_paths(read: Callable[[Route], Graph], symbols: Sequence[Symbol]) -> Graph:
    """`read` gives the graph of one route. `symbols` are the inputs' dynamic sizes."""
    readings, assumed = 0, list[facts.Assumption]()

    def joined(choices: list[bool]) -> tuple[Graph | Rejected, Route]:
        nonlocal readings
        if (readings := readings + 1) > _MOST_READINGS:
            raise Decline("the model has too many such branches")
        route = Route(choices)
        found: Graph | Rejected
        # Each reading must start from the same knowledge, to make the same nodes up to a fork.
        with facts.Checkpoint(symbols) as before:
            try:
                found = read(route)
            except Rejected as rejected:
                found = rejected
            assumed.extend(before.since())
        if route.forks and isinstance(found, Graph) and any(node.op.name == "opaque" for node in found):
            raise Decline("the code after it has a gap")
        for depth in reversed(range(len(choices), len(route.forks))):
            other, its_route = joined([*choices, *[True] * (depth - len(choices)), False])
            if isinstance(found, Rejected):
                found, route = (found, route) if isinstance(other, Rejected) else (other, its_route)
            elif isinstance(other, Graph):
                _join(found, route.forks[depth], other, its_route.forks[depth])
        return found, route

    try:
        found = joined([])[0]
    except Decline as reason:
        return read(Route(refusal=str(reason)))
    if isinstance(found, Rejected):
        raise found.error
    for assumption in assumed:
        facts.assume(assumption)
    return found


def _join(graph: Graph, fork: Fork, other: Graph, its_fork: Fork) -> None:
    """Up to the fork the graphs are twins. The first takes both tails."""
    if len(graph.outputs) != len(other.outputs):
        raise Decline("the number of the model's results depends on the path")
    twins = list(zip(other.inputs, graph.inputs))
    symbols: dict[Symbol, Size] = {}
    for theirs, mine in zip(its_fork.earlier, fork.earlier, strict=True):
        twins += zip(theirs.outputs, mine.outputs)
        if mine.op.name == "item":
            symbols |= _matched([theirs.attrs.size], [mine.attrs.size])
    for theirs_value, mine_value in twins:
        symbols |= _matched(theirs_value.shape, mine_value.shape)
    names, then_body, else_body = graph.output_names, _tail(graph, fork), _tail(other, its_fork)
    captures, own = else_body.capture(), dict(twins)
    b = loops.inside(Builder(graph, fork.origin))
    for value in b.inline(else_body.copy(symbols), [own[value] for value in captures]):
        b.graph.add_output(value)
    for value, name in zip(loops.branch(Builder(graph, fork.origin), fork.condition, then_body, b.graph), names):
        graph.add_output(value, name)
    graph.notes += [note for note in other.notes if note not in graph.notes]
    graph.warnings += [warning for warning in other.warnings if warning not in graph.warnings]


def _matched(theirs: Sequence[Size], mine: Sequence[Size]) -> dict[Symbol, Size]:
    return {symbol: size for own, size in zip(theirs, mine) if (symbol := sizes.as_symbol(own)) is not None}


def _tail(graph: Graph, fork: Fork) -> Graph:
    """Move the nodes after the fork, and the outputs, to a body."""
    body, earlier, outputs = Graph(), set(fork.earlier), list(graph.outputs)
    for node in [node for node in graph if node not in earlier]:
        inputs = list(node.inputs)
        graph.remove(node)
        body.insert(node)
        for index, value in enumerate(inputs):
            node.set_input(index, value)
    graph.clear_outputs()
    for value in outputs:
        body.add_output(value)
    return body

"""The ops of an exported program that take graphs as arguments."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from netferry import limits
from netferry.errors import Decline
from netferry.ir import Graph, Value, facts
from netferry.ops import Builder
from netferry.readers.pytorch import python_ops
from netferry.readers.pytorch.aliasing import Handle, parts_of
from netferry.readers.pytorch.dispatch import Dispatcher, ResultTypes, leaves
from netferry.readers.pytorch.exported_types import Json

if TYPE_CHECKING:
    from netferry.readers.pytorch.exported_graph import GraphReader


def call(reader: GraphReader, name: str, args: list[Any], kwargs: dict[str, Any], types: ResultTypes) -> Any:
    d, function = reader.dispatcher, _TABLE.get(name.partition("::")[2])
    origin = d.b.origin
    try:
        if function is None:
            raise Decline("netferry does not know this op")
        return function(reader, *args, **kwargs)
    except Decline as reason:
        d.b.origin, stored = origin, types()
        handles = [item for item in leaves([args, kwargs]) if isinstance(item, Handle)]
        operands = [part for handle in handles for part in parts_of(d.read(handle.cell))]
        if not stored or None in stored:
            return d.gap(str(reason), operands)
        return [d.new(value) for value in d.b.opaque(operands, stored, str(reason))]


def _with_grad_mode(reader: GraphReader, enabled: bool, graph: Json, *operands: Any) -> Any:
    return reader.run(graph, operands)


def _with_autocast(
    reader: GraphReader, device: str, dtype: Any, enabled: bool, cached: Any, graph: Json, *operands: Any
) -> Any:
    if enabled and device == "cpu":
        raise Decline("it computes in mixed precision; export the model without torch.autocast")
    return reader.run(graph, operands)


def _cond(reader: GraphReader, condition: Any, then_graph: Json, else_graph: Json, operands: Sequence[Any]) -> Any:
    d = reader.dispatcher
    test = _real(d, condition) if isinstance(condition, Handle) else None
    if test is None or test.const is not None:
        taken = python_ops.truth(condition if test is None else test.scalar())
        return reader.run(then_graph if taken else else_graph, operands)
    bodies, captures = [], []
    for graph in (then_graph, else_graph):
        copies = _copies(d, operands)
        with _inside(reader) as body:
            for result in reader.run(graph, copies):
                body.add_output(_real(d, result))
        bodies.append(body)
        captures += body.capture()
    return [d.new(value) for value in d.b.if_(_flag(d, test), captures, *bodies)]


def _while_loop(reader: GraphReader, test: Json, step: Json, carried: Sequence[Any], others: Sequence[Any]) -> Any:
    d = reader.dispatcher
    initial, copies = [_real(d, item) for item in carried], _copies(d, others)
    first = _flag(d, _real(d, reader.run(test, [*map(d.new, initial), *copies])[0]))
    with _inside(reader) as body:
        body.add_input("iteration", np.int64, ())
        state = [d.new(body.add_input("", value.dtype, value.shape)) for value in initial]
        results = [_real(d, item) for item in reader.run(step, [*state, *copies])]
        if [value.type for value in results] != [value.type for value in initial]:
            raise Decline("the values that it carries change type from one iteration to the next")
        again = reader.run(test, [*map(d.new, results), *copies])[0]
        for value in [_flag(d, _real(d, again)), *results]:
            body.add_output(value)
    return [d.new(value) for value in d.b.loop(None, first, [*initial, *body.capture()], body, len(initial))]


def _scan(reader: GraphReader, step: Json, carried: Sequence[Any], rows: Sequence[Any], others: Sequence[Any]) -> Any:
    """Unrolled, since the number of steps is a size."""
    d, count = reader.dispatcher, len(carried)
    steps = facts.fixed(_real(d, rows[0]).shape[0], "the number of steps")
    limits.check("the number of steps of a scan", steps, limits.UNROLLED_STEPS)
    if not steps:
        raise Decline("it has no steps")
    collected = []
    for row in zip(*(d.b.unstack(_real(d, item), 0) for item in rows)):
        results = reader.run(step, [*carried, *map(d.new, row), *others])
        carried = results[:count]
        collected.append([_real(d, item) for item in results[count:]])
    return [*carried, *(d.new(d.b.stack(column, 0)) for column in zip(*collected))]


@contextlib.contextmanager
def _inside(reader: GraphReader) -> Iterator[Graph]:
    """Send new nodes to a body. The data-dependent symbols that it defines mean nothing outside it."""
    d, outer, types = reader.dispatcher, reader.dispatcher.b, reader.types
    d.b, reader.types = Builder(Graph(), outer.origin), types.nested()
    origin = outer.origin
    try:
        yield d.b.graph
        d.drop_unused_gaps()
    finally:
        d.b, reader.types, outer.origin = outer, types, origin


def _copies(d: Dispatcher, operands: Sequence[Any]) -> list[Any]:
    """Handles of their own for a body, so that no node made inside it is remembered outside."""
    return [d.new(d.read(item.cell), item.cell.ordered) if isinstance(item, Handle) else item for item in operands]


def _real(d: Dispatcher, item: Any) -> Value:
    value = d.tensor(item)
    if not isinstance(value, Value):
        raise Decline("one of its values is complex, or of an unknown type")
    return value


def _flag(d: Dispatcher, value: Value) -> Value:
    return d.b.cast(d.b.reshape(value, ()), bool)


_TABLE: dict[str, Callable[..., Any]] = {
    "wrap_with_set_grad_enabled": _with_grad_mode,
    "wrap_with_autocast": _with_autocast,
    "invoke_subgraph": lambda reader, graph, label, *operands: reader.run(graph, operands),
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "map_impl": lambda reader, step, rows, others: _scan(reader, step, [], rows, others),
}

"""Taking a program's values into a body and out of it, where only tensors can pass."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

from netferry.errors import Decline
from netferry.ir import Sym, Value, sizes
from netferry.readers.pytorch import python_ops
from netferry.readers.pytorch.aliasing import Cell, Handle, Unknown, is_doubted
from netferry.readers.pytorch.dispatch import NUMBERS, Dispatcher
from netferry.readers.pytorch.script.journal import Place, Trial, decline_for
from netferry.readers.pytorch.script.objects import UNINITIALIZED, Object
from netferry.records import NamedTuple

_CONTAINERS = (list, tuple, dict, python_ops.Record)
_NO_TENSOR = "a value that is neither a real tensor nor a number depends on it"


class Parts(NamedTuple):
    """A value's containers, and what they hold, in order."""

    outline: Any
    items: list[object]

    @staticmethod
    def of(item: object, whole: Container[int] = (), opened: list[object] | None = None) -> Parts:
        """`whole` has the ids of lists and dicts to leave closed. The others are added to `opened`."""
        items: list[object] = []

        def outline(part: Any) -> object:
            if type(part) not in _CONTAINERS or id(part) in whole:
                items.append(part)
                return None
            if opened is not None and not isinstance(part, tuple):
                opened.append(part)
            names = tuple(part if isinstance(part, dict) else getattr(part, "fields", ()))
            return type(part), names, tuple(map(outline, part.values() if isinstance(part, dict) else part))

        return Parts(outline(item), items)

    def holding(self, items: Iterable[object]) -> object:
        return _built(self.outline, iter(items))


def _built(outline: Any, items: Iterator[object]) -> object:
    if outline is None:
        return next(items)
    kind, names, inner = outline
    parts = [_built(part, items) for part in inner]
    result = dict(zip(names, parts)) if kind is dict else kind(parts)
    if kind is python_ops.Record:
        result.fields = names  # type: ignore[union-attr]
    return result


def is_same(x: object, y: object) -> bool:
    return x is y or (type(x) is type(y) and isinstance(x, (int, float, str, Sym)) and x == y)


def is_size(item: object) -> bool:
    return type(item) in (int, Sym)


def lowest(item: object) -> float:
    return sizes.bounds(item)[0] if isinstance(item, (int, Sym)) else -math.inf


def as_value(d: Dispatcher, item: object) -> Value:
    if isinstance(item, Handle) and item.cell.quantized:
        raise Decline("a quantised tensor depends on it")
    value = d.tensor(item) if isinstance(item, (Handle, *NUMBERS)) else item
    if isinstance(value, Unknown):
        decline_for(value.token)
    if not isinstance(value, Value):
        raise Decline(_NO_TENSOR)
    return value


def like(d: Dispatcher, models: Sequence[object], value: Value, low: float) -> object:
    """`value` as the kind of thing that the `models` are. A size is at least `low`."""
    if all(map(is_size, models)):
        size = sizes.symbol("item", low=low)
        d.b.item(value, size)
        return size
    return value if isinstance(models[0], Value) else one_of(d, models, value)


def one_of(d: Dispatcher, models: Sequence[object], value: Value) -> Handle:
    """A tensor that may share memory with any of the `models`."""
    handle = d.new(value, all(model.cell.ordered for model in models if isinstance(model, Handle)))
    for model in models:
        if isinstance(model, Handle):
            d.entangle(handle.cell, model.cell)
    return handle


def stand_in(d: Dispatcher, other: object) -> object:
    """For a variable that this path leaves unset and never reads: zeros, like what it holds on another path."""

    def zeros(item: object) -> object:
        if item is None or item is UNINITIALIZED or isinstance(item, (bool, str)):
            return item
        if isinstance(item, NUMBERS):
            return 0 if is_size(item) else 0.0
        value = item.cell.value if isinstance(item, Handle) else None
        if not isinstance(value, Value):
            raise Decline(_NO_TENSOR)
        return d.new(d.b.full([0 if sizes.example(size) is None else size for size in value.shape], 0, value.dtype))

    parts = Parts.of(other)
    return parts.holding(map(zeros, parts.items))


def reachable(roots: Iterable[object]) -> set[int]:
    """The ids of the lists and dicts that code can get at, those that hold objects' attributes included."""
    found, pending = set[int](), list(roots)
    while pending:
        item = pending.pop()
        item = item.attributes if isinstance(item, Object) else item
        if isinstance(item, tuple):
            pending += item
        elif isinstance(item, (list, dict)) and id(item) not in found:
            found.add(id(item))
            pending += item.values() if isinstance(item, dict) else item
    return found


def lasting_changes(trial: Trial, outside: Container[int]) -> tuple[list[Place], list[Cell]]:
    """The changed places that are seen after a trial; and, apart, the cells that it may or may not have written."""
    places, doubted = [], []
    for place, item in trial.after.items():
        if isinstance(place.owner, Handle):
            if place.owner.cell not in trial.born and item is not place.owner.cell:
                raise Decline("it changes a tensor's shape in place")
        elif not isinstance(place.owner, Cell):
            places += [place] * (id(place.owner) in outside)
        elif place.owner not in trial.born:
            if is_doubted(item):
                doubted.append(place.owner)
            else:
                places.append(place)
    return places, doubted

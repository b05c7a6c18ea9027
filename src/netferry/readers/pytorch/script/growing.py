"""Lists whose length only running the model can tell: those that a loop appends to, and the rows of a dynamic axis.

Such a list holds one unknown tensor in place of all those items, so any use that is not known here is a gap.
"""

from __future__ import annotations

from collections.abc import Sequence

from netferry.errors import Decline
from netferry.ir import Size
from netferry.readers.pytorch.aliasing import Handle
from netferry.readers.pytorch.dispatch import Dispatcher
from netferry.readers.pytorch.faults import expected
from netferry.readers.pytorch.script import objects
from netferry.records import NamedTuple

_REASON = "it uses a list whose length is known only at run time; stack or concatenate that list"
_JOINS = ("aten::cat", "aten::concat", "aten::concatenate")
# These treat each item alike, and count none.
_BLIND = ("aten::append", "aten::extend", "aten::add", "aten::add_", "aten::list", "aten::copy", "aten::clear")


class Run(NamedTuple):
    """The items as one tensor: stacked, or joined along `axis` if their sizes on it may differ."""

    items: Handle
    length: Size
    axis: int | None


class GrowingLists:
    def __init__(self, d: Dispatcher) -> None:
        self._d = d
        self._runs: dict[Handle, Run | None] = {}

    def marker(self, run: Run | None) -> Handle:
        """With no run, it stands for the items of earlier iterations, inside the loop."""
        handle = self._d.gap(_REASON, [])
        self._runs[handle] = run
        return handle

    def rows_of(self, x: Handle, axis: int, length: Size) -> list[object]:
        rows = expected(self._d.call("aten::movedim", [x, axis, 0], {}), Handle, "a tensor")
        return [self.marker(Run(rows, length, None))]

    def concern(self, name: str, items: object) -> bool:
        return bool(self._runs) and type(items) is list and name not in _BLIND and any(map(self._is_marker, items))

    def _is_marker(self, item: object) -> bool:
        return isinstance(item, Handle) and item in self._runs

    def operate(self, name: str, items: list[object], args: Sequence[object], kwargs: dict[str, object]) -> object:
        d, parts = self._d, [self._runs[x] if isinstance(x, Handle) and x in self._runs else x for x in items]
        if name in ("aten::__is__", "aten::__isnot__"):
            return d.call(name, [items, *args], kwargs)
        if any(part is None for part in parts):
            raise Decline("it reads a list that grows in each iteration; keep what it needs in a variable")
        if name == "aten::len":
            return sum(part.length if isinstance(part, Run) else 1 for part in parts)
        if name == "aten::__getitem__":
            item = expected(d.call("aten::select", [self._stacked(parts), 0, *args], {}), Handle, "a tensor")
            for part in parts:
                if isinstance(source := part.items if isinstance(part, Run) else part, Handle):
                    d.entangle(item.cell, source.cell)
            return item
        if name in ("aten::tensor", "aten::as_tensor"):
            return objects.tensor_from(d, d.call("aten::clone", [self._stacked(parts)], {}), kwargs.get("dtype"))
        if (name == "aten::stack" or name in _JOINS) and "out" not in kwargs:
            axis = expected(args[0] if args else kwargs.get("dim", 0), int, "an axis")
            if name == "aten::stack":
                return d.call("aten::movedim", [self._stacked(parts), 0, axis], {})
            return d.call(name, [[self._joined(x, axis) if isinstance(x, Run) else x for x in parts], axis], {})
        raise Decline(_REASON)

    def _stacked(self, parts: Sequence[object]) -> object:
        d = self._d
        rows = [self._rows(x) if isinstance(x, Run) else d.call("aten::unsqueeze", [x, 0], {}) for x in parts]
        return d.call("aten::cat", [rows, 0], {})

    def _rows(self, run: Run) -> object:
        if run.axis is None:
            return run.items
        raise Decline("it stacks tensors whose sizes may differ between the iterations of a loop")

    def _joined(self, run: Run, axis: int) -> object:
        d = self._d
        axis = d.b.axis(axis, expected(d.call("aten::dim", [run.items], {}), int, "a rank") - (run.axis is None))
        if run.axis is None:
            return d.call("aten::flatten", [d.call("aten::movedim", [run.items, 0, axis], {}), axis, axis + 1], {})
        if axis != run.axis:
            raise Decline("it joins tensors whose sizes on another axis may differ between the iterations of a loop")
        return run.items

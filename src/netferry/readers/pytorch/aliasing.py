"""PyTorch's mutable tensors on top of pure values.

A view remembers how it was made from its parent. A write goes up that chain to the base, and views that are read later
are made again from the new base. Whether a `reshape` or a `contiguous` shares memory depends on strides, which are
worked out only when something is written. Where they are unknown, reading the other side afterwards is a gap. Where
they depend on a dynamic size, reading it afterwards assumes that the size is like the example's.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from netferry.errors import Decline
from netferry.ir import Type, Value, facts
from netferry.ops import Builder
from netferry.readers import aten
from netferry.readers.pytorch import views
from netferry.readers.pytorch.views import Layout, View
from netferry.records import NamedTuple

_DOUBT = "it writes to a tensor that may or may not share memory with one that is read later; clone one of them"


class Unknown:
    """A result whose type is unknown too. `token` is a stand-in value that depends on the ops to blame."""

    def __init__(self, token: Value) -> None:
        self.token = token


Content: TypeAlias = Value | aten.Complex | Unknown


class Cell:
    """The elements that a tensor sees: a base, or the `view` of a `parent`."""

    __slots__ = (
        "links",
        "maybe",
        "ordered",
        "parent",
        "quantized",
        "source",
        "stamp",
        "stored_layout",
        "value",
        "view",
    )

    def __init__(self, value: Content, ordered: bool, stamp: int) -> None:
        self.value = value
        # True if the strides are known to fall from the first axis to the last.
        self.ordered = ordered
        # The number of writes so far when `value` was computed.
        self.stamp = stamp
        # True for one of PyTorch's quantised tensors, whose value is the floats that it means.
        self.quantized = False
        self.parent: Cell | None = None
        self.view = views.SAME
        # The cell that it is, or might have been, a view of.
        self.source: Cell | None = None
        # For a base that may turn out to be a view: its would-be parent, and the test that tells.
        self.maybe: tuple[Cell, Sharing] | None = None
        # For a base: the bases whose `maybe` points into it.
        self.links: list[Cell] = []
        self.stored_layout: Callable[[], Layout | None] | None = None

    def path(self) -> list[Cell]:
        """The cells from the base to this one."""
        cells = [self]
        while (parent := cells[-1].parent) is not None:
            cells.append(parent)
        return cells[::-1]

    def lineage(self) -> list[Cell]:
        """This cell and its sources, the oldest last."""
        cells = [self]
        while (source := cells[-1].source) is not None:
            cells.append(source)
        return cells


class _Proviso(NamedTuple):
    """Whether `cell` shares memory with its source was settled under these assumptions.

    They count only once one side is read after the other was written. `written` has True for the cell's own side.
    """

    cell: Cell
    assumptions: list[facts.Assumption]
    written: set[bool]


class Handle:
    """A PyTorch tensor object. `number` is set where a trace stored a Python number as a tensor."""

    __slots__ = ("cell", "number")

    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self.number: int | float | None = None


# (the operand's layout, the result's layout if it were contiguous) -> whether they share memory, or None if unknown
Sharing = Callable[[Layout | None, Layout | None], bool | None]


def if_viewable(operand: Layout | None, result: Layout | None) -> bool | None:
    return None if operand is None or result is None else operand.viewed_as(result.shape) is not None


def if_contiguous(operand: Layout | None, result: Layout | None) -> bool | None:
    return None if operand is None else operand.is_contiguous


def undecidable(operand: Layout | None, result: Layout | None) -> None:
    return None


def is_unknown(item: object) -> bool:
    return type(item) is Handle and type(item.cell.value) is Unknown


def parts_of(value: Content) -> list[Value]:
    """The graph values behind a real, complex or unknown tensor."""
    if isinstance(value, Unknown):
        return [value.token]
    return [value.real, value.imag] if isinstance(value, aten.Complex) else [value]


def blocked(b: Builder, value: Content, reason: str) -> Content:
    """A tensor of the same type that cannot be converted, for this reason."""
    parts = parts_of(value)
    results = b.opaque(parts, [Type(part.dtype, part.shape) for part in parts], reason)
    if isinstance(value, Unknown):
        return Unknown(results[0])
    return aten.Complex(*results) if isinstance(value, aten.Complex) else results[0]


def is_doubted(value: object) -> bool:
    node = parts_of(value)[0].made_by("opaque") if isinstance(value, (Value, aten.Complex, Unknown)) else None
    return node is not None and node.attrs.reason == _DOUBT


class Witness:
    """Hears of all that changes, so that it can be undone."""

    def note(self, owner: object, name: str = "") -> None:
        """A cell, a handle or a container is about to change."""

    def made(self, cell: Cell) -> None:
        """There is a new cell."""

    def is_gone(self, cell: Cell) -> bool:
        """Whether it was made in a body that the program has left."""
        return False

    def remade(self, view: Cell) -> None:
        """A view was made again from its changed base."""


class Memory:
    def __init__(self, b: Builder) -> None:
        self.b, self.witness = b, Witness()
        self.writes = 0
        # By the oldest cell of their lineage.
        self._provisos: dict[Cell, list[_Proviso]] = {}

    def new(self, value: Content, ordered: bool = True) -> Handle:
        self.witness.made(cell := Cell(value, ordered, self.writes))
        return Handle(cell)

    def view(self, parent: Cell, view: View, value: Content, ordered: bool) -> Handle:
        handle = self.new(value, ordered)
        handle.cell.parent, handle.cell.source, handle.cell.view = parent, parent, view
        return handle

    def maybe_view(self, parent: Cell, view: View, value: Content, ordered: bool, sharing: Sharing) -> Handle:
        handle = self.new(value, ordered)
        handle.cell.maybe, handle.cell.source, handle.cell.view = (parent, sharing), parent, view
        parent.path()[0].links.append(handle.cell)
        return handle

    def entangle(self, cell: Cell, other: Cell) -> None:
        """Only running the model can tell whether these share memory."""
        if (top := self._top(other)) is not self._top(cell):
            top.maybe = cell, undecidable
            cell.path()[0].links.append(top)

    def doubt(self, base: Cell) -> None:
        """It may or may not have been written."""
        self.witness.note(base)
        self.writes += 1
        base.value, base.stamp = blocked(self.b, base.value, _DOUBT), self.writes

    def read(self, cell: Cell) -> Content:
        for proviso, side in self._provisos_around(cell):
            if proviso.written - {side}:
                for assumption in proviso.assumptions:
                    facts.assume(assumption)
        if cell.parent is not None and cell.stamp != self.writes:
            base, *steps = cell.path()
            value = base.value
            for step in steps:
                if step.stamp < base.stamp:
                    self.witness.remade(step)
                    step.value = value if isinstance(value, Unknown) else step.view.of(self.b, value)
                step.stamp, value = self.writes, step.value
        return cell.value

    def write(self, cell: Cell, value: Content) -> Cell:
        """Give the cell new elements, and return the base that changed."""
        doubtful = self._settle(cell) if cell.parent or cell.maybe or cell.links else []
        for proviso, side in self._provisos_around(cell):
            proviso.written.add(side)
        base, *steps = cell.path()
        self.witness.note(base)
        if not steps or isinstance(value, Unknown):
            base.value = value
        elif not isinstance(base.value, Unknown):
            try:
                base.value = views.written(self.b, base.value, [step.view for step in steps], value)
            except Decline as reason:
                base.value = value = blocked(self.b, base.value, str(reason))
                cell = base
        self.writes += 1
        base.stamp = cell.stamp = self.writes
        cell.value = value
        for other in doubtful:
            if other is not base and not self.witness.is_gone(other):
                self.doubt(other)
        return base

    def _provisos_around(self, cell: Cell) -> list[tuple[_Proviso, bool]]:
        """Each with whether the cell is on its own side."""
        if not self._provisos:
            return []
        lineage = cell.lineage()
        return [(proviso, proviso.cell in lineage) for proviso in self._provisos.get(lineage[-1], ())]

    def layout(self, cell: Cell) -> Layout | None:
        self._settle(cell)
        return self._layout(cell)

    def _layout(self, cell: Cell) -> Layout | None:
        if cell.stored_layout is not None:
            return cell.stored_layout()
        base, *steps = cell.path()
        if isinstance(base.value, Unknown):
            return None
        value = parts_of(base.value)[0]
        if base.stored_layout is not None:
            layout = base.stored_layout()
        elif base.ordered and (base.maybe is None or base.maybe[1] is if_contiguous):
            layout = Layout.dense(value.shape)
        else:
            return None
        return views.layout_after(value, layout, [step.view for step in steps])

    def _settle(self, cell: Cell) -> list[Cell]:
        """Decide every open question of sharing around the cell. Return the bases that may still share its memory."""
        for base in self.family(cell):
            if base.maybe is not None and not isinstance(base.value, Unknown):
                parent, sharing = base.maybe
                with facts.Checkpoint(self.b.graph.symbols()) as before:
                    shares = sharing(self._layout(parent), Layout.dense(parts_of(base.value)[0].shape))
                    assumed = before.since()
                if shares is not None:
                    if assumed:
                        self._provisos.setdefault(base.lineage()[-1], []).append(_Proviso(base, assumed, set()))
                    base.maybe = None
                    owner = parent.path()[0]
                    owner.links.remove(base)
                    if shares:
                        base.parent = parent
                        owner.links += base.links
                        base.links = []
                    else:
                        base.ordered = True
        return self.family(cell)

    def _top(self, cell: Cell) -> Cell:
        top = cell.path()[0]
        while top.maybe is not None:
            top = top.maybe[0].path()[0]
        return top

    def family(self, cell: Cell) -> list[Cell]:
        """The bases joined to the cell by open questions, each after the one that it came from."""
        family = [self._top(cell)]
        for base in family:
            family += base.links
        return family

"""Stored tensors, as both file formats describe them, and their handles."""

from __future__ import annotations

import numpy as np

from netferry.formats.archive import Archive
from netferry.ir import Quantized, Tensor, facts
from netferry.readers import aten
from netferry.readers.aten.grids import LEVEL_DTYPES
from netferry.readers.pytorch import aliasing, views
from netferry.readers.pytorch.aliasing import Cell, Handle
from netferry.readers.pytorch.dispatch import Dispatcher
from netferry.readers.pytorch.views import Layout
from netferry.records import NamedTuple

# A complex ScalarType -> that of its parts
COMPLEX_PARTS = {8: 5, 9: 6, 10: 7}


class Stored(NamedTuple):
    """A tensor in an archive's entry. `scalar_type` is None for a kind that cannot be read, such as a sparse one."""

    archive: Archive
    entry: str
    scalar_type: int | None
    layout: Layout
    # For a quantised tensor: its scales, its zero points, and the axis along which they vary.
    quantizer: tuple[Stored | float, Stored | int, int] | None = None


class Weights:
    """Gives each stored tensor one handle, so that tied weights stay tied."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._handles: dict[Stored, Handle] = {}
        self._first_in_entry: dict[tuple[Archive, str], Cell] = {}

    def handle(self, stored: Stored, name: str) -> Handle:
        if stored not in self._handles:
            self._handles[stored] = self._load(stored, name)
        return self._handles[stored]

    def _load(self, stored: Stored, name: str) -> Handle:
        d, layout = self._dispatcher, stored.layout
        if stored.scalar_type in COMPLEX_PARTS:
            doubled, kind = tuple(2 * stride for stride in layout.strides), COMPLEX_PARTS[stored.scalar_type]
            halves = [Layout(layout.shape, doubled, 2 * layout.offset + part) for part in (0, 1)]
            value: aliasing.Content = aten.Complex(*(d.b.const(_tensor(stored, kind, half)) for half in halves))
        elif stored.scalar_type in LEVEL_DTYPES and stored.quantizer:
            value = d.b.const(_quantized(stored, *stored.quantizer), name=name)
        elif stored.scalar_type in aten.DTYPES:
            value = d.b.const(_tensor(stored, stored.scalar_type, layout), name=name)
            if stored.scalar_type == aten.BFLOAT16 and aten.BFLOAT16_NOTE not in d.b.graph.notes:
                d.b.graph.notes.append(aten.BFLOAT16_NOTE)
        else:
            return d.gap(
                f"the tensor {name!r} is sparse, has under 8 bits or is of an unusual dtype; export the float model", []
            )
        ordered = len(layout.shape) < 2 or layout.is_contiguous
        first = self._first_in_entry.get((stored.archive, stored.entry))
        if first is None:
            handle = d.new(value, ordered)
            self._first_in_entry[stored.archive, stored.entry] = handle.cell
        else:
            handle = d.maybe_view(first, views.SAME, value, ordered, aliasing.undecidable)
        handle.cell.stored_layout = lambda: layout
        handle.cell.quantized = bool(stored.quantizer and not isinstance(stored.quantizer[0], Stored))
        return handle


def _quantized(stored: Stored, scales: Stored | float, zeros: Stored | int, axis: int) -> Quantized:
    def setting(item: Stored | float) -> np.ndarray:
        shape = [1] * len(levels.shape)
        if not isinstance(item, Stored):
            return np.full(shape, item)
        if (
            item.scalar_type not in aten.DTYPES
            or axis < 0
            or item.layout.shape != levels.shape[axis : axis + 1]
            or not shape[axis:]
        ):
            raise stored.archive.damaged("a quantised tensor's scales do not fit its shape")
        shape[axis] = -1
        return _tensor(item, item.scalar_type, item.layout).array().reshape(shape)

    assert stored.scalar_type is not None
    levels = _tensor(stored, stored.scalar_type, stored.layout)
    zero = setting(zeros)
    # An embedding's zero points are floats.
    held = Tensor.of(zero) if zero.dtype.kind == "f" else Tensor.of(zero.astype(levels.dtype)) if zero.any() else None
    return Quantized(levels, Tensor.of(setting(scales), np.float32), held)


def _tensor(stored: Stored, scalar_type: int, layout: Layout) -> Tensor:
    dtype = "bfloat16" if scalar_type == aten.BFLOAT16 else (aten.DTYPES | LEVEL_DTYPES)[scalar_type]
    data = b"" if 0 in layout.shape else stored.archive.view(stored.entry)
    shape, strides = map(facts.fixed_shape, (layout.shape, layout.strides))
    return Tensor.over(data, dtype, shape, stored.archive.file, facts.fixed(layout.offset), strides)

"""Indices that spell a slice. PyTorch exports `x[..., 1:3] = y` as a scatter to a grid of ranges."""

from __future__ import annotations

import numpy as np

from netferry.ir import Shape, Size, Value, facts
from netferry.ops import Builder
from netferry.ops.declaration import with_size
from netferry.records import NamedTuple


class Span(NamedTuple):
    start: Size
    length: Size
    step: int = 1

    @property
    def stop(self) -> Size:
        return self.start + (self.length - 1) * self.step + 1


def constant_span(indices: Value, size: Size) -> Span | None:
    """If the indices are constant, rise evenly and stay below `size`."""
    if indices.const is None or not indices.const.size:
        return None
    places = indices.const.array().reshape(-1).astype(np.int64)
    start, step = int(places[0]), int(places[1] - places[0]) if len(places) > 1 else 1
    even = start >= 0 and step > 0 and (np.diff(places) == step).all()
    return Span(start, len(places), step) if even and facts.holds(int(places[-1]), "<", size) else None


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def _line(indices: Value, size: Size) -> tuple[Span, int | None] | None:
    """The span that the indices run through, and the one axis along which they change, if any."""
    moves = []
    while node := indices.made_by("reshape", "expand"):
        moves.append(node)
        indices = node.inputs[0]
    span, axes = constant_span(indices, size), _long_axes(indices.shape)
    if (place := indices.scalar()) is not None and place < 0 and facts.holds(-place, "<=", size):
        span = Span(size + place, 1)
    cut = indices.made_by("slice")
    if (whole := cut.inputs[0] if cut else indices).made_by("iota") and facts.holds(whole.shape[0], "<=", size):
        span = Span(cut.attrs.start, indices.shape[0], cut.attrs.step) if cut else Span(0, indices.shape[0])
    if span is None or len(axes) > 1:
        return None
    if not axes:
        return span, None
    axis = axes[0]
    for node in reversed(moves):
        old, new = node.inputs[0].shape, node.output.shape
        if node.op.name == "expand":
            axis += len(new) - len(old)
        elif [size for size in old if size != 1] == [size for size in new if size != 1]:
            axis = _long_axes(new)[_long_axes(old).index(axis)]
        else:
            return None
    return span, axis


def spans_of(indices: Value, shape: Shape) -> list[Span] | None:
    """For the indices of a ScatterND into this shape: the span on each leading axis, if they list a block in order."""
    joined = indices.made_by("concat")
    columns = joined.inputs if joined and joined.attrs.axis == indices.rank - 1 else [indices]
    if len(columns) > len(shape) or any(column.shape[-1] != 1 for column in columns):
        return None
    lines = [line for column, size in zip(columns, shape) if (line := _line(column, size))]
    changing = [(axis, span.length) for span, axis in lines if axis is not None]
    grid = [(axis, indices.shape[axis]) for axis in _long_axes(indices.shape[:-1])]
    return [span for span, _ in lines] if len(lines) == len(columns) and changing == grid else None


def with_block(b: Builder, x: Value, spans: list[Span], updates: Value) -> Value:
    """`x` with the block replaced."""
    block = b.reshape(updates, (*(span.length for span in spans), *x.shape[len(spans) :]))
    cuts = [(axis, span) for axis, span in enumerate(spans) if span != Span(0, x.shape[axis])]
    around = [x]
    for axis, span in cuts[:-1]:
        around.append(b.slice(around[-1], axis, span.start, span.stop, span.step))
    for (axis, span), outer in reversed(list(zip(cuts, around))):
        block = b.reshape(block, with_size(outer.shape, axis, span.length))
        block = b.slice_update(outer, block, axis, span.start, span.stop, span.step)
    return block

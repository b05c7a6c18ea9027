"""Slices, gathers and advanced indexing, and the pure forms of assigning to them."""

from __future__ import annotations

import numpy as np

from netferry.ir import Size, Value, sizes
from netferry.ops import Builder
from netferry.ops.attributes import expect
from netferry.ops.builder import slice_bounds
from netferry.ops.declaration import with_size
from netferry.ops.indexing import wrapped
from netferry.readers.aten.importers.arithmetic import binary
from netferry.readers.aten.operands import BOOL, LONG, Indices, at_least
from netferry.readers.aten.table import imports
from netferry.readers.common import selections
from netferry.readers.common.operands import one_size


@imports("slice slice_copy")
def sliced(
    b: Builder, self: Value, dim: int = 0, start: Size | None = None, end: Size | None = None, step: int = 1
) -> Value:
    return b.slice(self, dim, *slice_bounds(self.shape[b.axis(dim, self.rank)], start, end), step)


@imports("select select_copy")
def select(b: Builder, self: Value, dim: int, index: Size) -> Value:
    if sizes.example(index) is not None:
        return b.select(self, dim, index)
    # Indexing with a 0-d tensor goes through a Python number. The tensor itself suits targets that have no such sizes.
    tensors = (node.inputs[0] for node in b.graph if node.op.name == "item" and node.attrs.size == index)
    return b.take(self, next(tensors, None) or b.const(index), dim)


@imports("narrow narrow_copy")
def narrow(b: Builder, self: Value, dim: int, start: Size | Value, length: Size) -> Value:
    first = one_size(b, start)
    return b.narrow(self, dim, slice_bounds(self.shape[b.axis(dim, self.rank)], first, None)[0], length)


@imports("slice_scatter")
def slice_scatter(
    b: Builder, self: Value, src: Value, dim: int = 0, start: Size | None = None, end: Size | None = None, step: int = 1
) -> Value:
    axis = b.axis(dim, self.rank)
    first, last = slice_bounds(self.shape[axis], start, end)
    update = b.expand(b.cast(src, self.dtype), with_size(self.shape, axis, sizes.ceil_div(last - first, step)))
    return update if update.shape == self.shape else b.slice_update(self, update, axis, first, last, step)


@imports("select_scatter")
def select_scatter(b: Builder, self: Value, src: Value, dim: int, index: Size) -> Value:
    first = slice_bounds(self.shape[b.axis(dim, self.rank)], index, None)[0]
    return slice_scatter(b, self, b.unsqueeze(src, dim), dim, first, first + 1)


@imports("embedding")
def embedding(
    b: Builder,
    weight: Value,
    indices: Value,
    padding_idx: Size = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Value:
    return b.take(weight, indices, 0)


@imports("index_select", lifts=True)
def index_select(b: Builder, self: Value, dim: int, index: Value) -> Value:
    return b.take(self, b.flatten(index), dim)


@imports("gather")
def gather(b: Builder, self: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    if 0 in index.shape:
        return b.full(index.shape, 0, self.dtype)
    return b.reshape(b.gather_elements(at_least(b, self, 1), at_least(b, index, 1), dim), index.shape)


def _is_mask(index: Value) -> bool:
    return index.dtype in (BOOL, np.uint8)


def true_places(b: Builder, mask: Value) -> Value:
    return selections.true_places(b, at_least(b, mask, 1))


def _lone_mask(x: Value, indices: Indices) -> tuple[Value, list[int]] | None:
    """The only index, if it is a mask; and the order of axes that puts those which it covers first."""
    (axis, mask), *others = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if others or not _is_mask(mask) or not 0 < mask.rank <= x.rank - axis:
        return None
    return mask, [*range(axis, axis + mask.rank), *range(axis), *range(axis + mask.rank, x.rank)]


class _Selection:
    """An advanced index: `x` with the indexed axes side by side from `axis` on, and an integer index for each."""

    def __init__(self, b: Builder, x: Value, indices: Indices) -> None:
        by_axis: dict[int, Value] = {}
        axis = 0
        for index in indices:
            if index is not None and _is_mask(index):
                x = x if index.rank else b.unsqueeze(x, axis)
                found = b.unstack(true_places(b, index), 1)
                by_axis.update(enumerate(found, axis))
                axis += len(found)
                continue
            if index is not None:
                by_axis[b.axis(axis, x.rank)] = b.cast(index, LONG)
            axis += 1
        axes, self.indices = list(by_axis), list(by_axis.values())
        adjacent = axes[-1] - axes[0] == len(axes) - 1
        self.perm = list(range(x.rank)) if adjacent else axes + [n for n in range(x.rank) if n not in axes]
        self.x, self.axis = b.transpose(x, self.perm), axes[0] if adjacent else 0

    def merged(self, b: Builder) -> tuple[Value, Value]:
        """The indexed axes as one, and one index into it."""
        stop, flat = self.axis + len(self.indices), self.indices[0]
        if len(self.indices) > 1:
            flat = wrapped(b, flat, self.x.shape[self.axis])
            for size, index in zip(self.x.shape[self.axis + 1 :], self.indices[1:]):
                flat = b.add(b.mul(flat, size), wrapped(b, index, size))
        return b.flatten(self.x, self.axis, stop), flat


@imports("index _unsafe_index")
def indexed(b: Builder, self: Value, indices: Indices) -> Value:
    if all(index is None for index in indices):
        return self
    if lone := _lone_mask(self, indices):
        mask, order = lone
        return b.move(b.gather_nd(b.transpose(self, order), true_places(b, mask)), 0, order[0])
    selection = _Selection(b, self, indices)
    return b.take(*selection.merged(b), selection.axis)


def _put_by_mask(b: Builder, x: Value, indices: Indices, values: Value, accumulate: bool) -> Value | None:
    """Assignment through one mask, of values that are the same for each hit, needs no data-dependent size."""
    present = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    expect(present, "the number of indices", 0, "one or more")
    axis, mask = present[0]
    if len(present) > 1 or not _is_mask(mask):
        return None
    values = at_least(b, values, x.rank - mask.rank + 1)
    if values.shape[axis] != 1:
        return None
    values = b.unflatten(values, axis, [1] * mask.rank)
    return b.where(b.align(b.cast(mask, BOOL), axis, x.rank), binary(b, "add", x, values) if accumulate else values, x)


@imports("index_put _unsafe_index_put")
def index_put(b: Builder, self: Value, indices: Indices, values: Value, accumulate: bool = False) -> Value:
    values = b.cast(values, self.dtype)
    if (result := _put_by_mask(b, self, indices, values, accumulate)) is not None:
        return b.reshape(result, self.shape)
    if lone := _lone_mask(self, indices):
        (mask, order), places = lone, true_places(b, lone[0])
        shape = (*self.shape[: order[0]], places.shape[0], *self.shape[order[0] + mask.rank :])
        rows = b.move(b.reshape(b.expand(values, shape), shape), order[0], 0)
        y = b.scatter_nd(b.transpose(self, order), places, rows, "add" if accumulate else "replace")
        return b.transpose(y, np.argsort(order).tolist())
    selection = _Selection(b, self, indices)
    (x, flat), axis = selection.merged(b), selection.axis
    shape = x.shape[:axis] + flat.shape + x.shape[axis + 1 :]
    updates = b.reshape(b.expand(values, shape), with_size(x.shape, axis, sizes.product(flat.shape)))
    y = b.reshape(put_along(b, x, axis, flat, updates, "add" if accumulate else "replace"), selection.x.shape)
    return b.reshape(b.transpose(y, np.argsort(selection.perm).tolist()), self.shape)


def put_along(b: Builder, x: Value, axis: int, index: Value, updates: Value, combine: str) -> Value:
    """Write whole slices of `updates` to the positions of one axis that `index` lists."""
    places = b.unsqueeze(b.flatten(b.cast(index, LONG)), 1)
    return b.move(b.scatter_nd(b.move(x, axis, 0), places, b.move(updates, axis, 0), combine), 0, axis)

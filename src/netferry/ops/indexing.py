"""Gathers and scatters. Indices are integers, and negative ones count from the end."""

from __future__ import annotations

import numpy as np

from netferry.errors import Decline
from netferry.ir import Attrs, Size, Type, Value, facts, sizes
from netferry.ops.attributes import Axis, Choice, Dim, expect
from netferry.ops.builder import Builder
from netferry.ops.declaration import Op, expect_dtypes, expect_shape, register
from netferry.ops.intervals import Intervals
from netferry.ops.reduction import INDEX, highest, lowest

# A scatter composed from comparisons holds (rows x updates) elements at once.
_MOST_COMPARISONS = 1 << 26
_COMBINE = Choice("replace", "add", "mul", "max", "min", default="replace")
_UFUNCS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def wrapped(b: Builder, indices: Value, size: Size) -> Value:
    """The indices as int64, counted from the front."""
    indices = b.cast(indices, INDEX)
    if Intervals()[indices].low >= 0:
        return indices
    return b.add(indices, b.mul(b.cast(b.lt(indices, 0), INDEX), size))


def _element_offsets(b: Builder, x: Value, indices: Value, axis: int) -> Value:
    """Where in the flattened `x` each index of an element-wise gather or scatter points."""
    offsets = b.mul(wrapped(b, indices, x.shape[axis]), sizes.product(x.shape[axis + 1 :]))
    for other in range(x.rank):
        if other != axis and indices.shape[other] != 1:
            offsets = b.add(offsets, b.mul(b.positions(indices.shape, other), sizes.product(x.shape[other + 1 :])))
    return offsets


def row_offsets(b: Builder, x: Value, indices: Value) -> Value:
    """Each tuple of indices as one index into the merged leading axes of `x`."""
    first, *others = b.unstack(indices, -1)
    offsets = wrapped(b, first, x.shape[0])
    for size, index in zip(x.shape[1:], others):
        offsets = b.add(b.mul(offsets, size), wrapped(b, index, size))
    return offsets


def _element_index(indices: np.ndarray, axis: int) -> tuple[np.ndarray, ...]:
    grid = np.indices(indices.shape, sparse=True)
    return (*grid[:axis], indices, *grid[axis + 1 :])


def _scattered(x: np.ndarray, index: tuple[np.ndarray, ...], updates: np.ndarray, combine: str) -> np.ndarray:
    result = x.copy()
    if combine == "replace":
        result[index] = updates
    else:
        _UFUNCS[combine].at(result, index, updates)
    return result


@register
class Take(Op):
    """`x[indices]` along one axis, which the axes of `indices` replace. An embedding is this on axis 0."""

    name = "take"
    inputs = ("x", "indices")
    attrs = {"axis": Axis(0)}
    typed_from = 1
    moves_only = True
    looks_up = True

    def infer(self, a: Attrs, x: Value, indices: Value) -> Type:
        expect_dtypes("iu", indices)
        return Type(x.dtype, x.shape[: a.axis] + indices.shape + x.shape[a.axis + 1 :])

    def reference(self, a: Attrs, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return np.take(x, indices.astype(np.int64, copy=False), a.axis)

    def fold_sizes(self, a: Attrs, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        if not sizes.is_static(indices.flat):
            raise Decline("the index is dynamic")
        return self.reference(a, x, indices)


@register
class GatherElements(Op):
    """The result has the shape of `indices`, which may be smaller than `x` on the other axes."""

    name = "gather_elements"
    inputs = ("x", "indices")
    attrs = {"axis": Axis(0)}
    moves_only = True
    looks_up = True

    def infer(self, a: Attrs, x: Value, indices: Value) -> Type:
        expect_dtypes("iu", indices)
        pairs = [pair for axis, pair in enumerate(zip(indices.shape, x.shape)) if axis != a.axis]
        fits = indices.rank == x.rank and all(facts.require(mine, "<=", theirs) for mine, theirs in pairs)
        expect(fits, "the shape of indices", list(indices.shape), f"it within {list(x.shape)} but for axis {a.axis}")
        return Type(x.dtype, indices.shape)

    def reference(self, a: Attrs, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return x[_element_index(indices, a.axis)]

    def decompose(self, b: Builder, a: Attrs, x: Value, indices: Value) -> Value:
        return b.take(b.flatten(x), _element_offsets(b, x, indices, a.axis))


@register
class GatherNd(Op):
    """The last axis of `indices` holds one index for each leading axis of `x`."""

    name = "gather_nd"
    inputs = ("x", "indices")
    moves_only = True
    looks_up = True

    def infer(self, a: Attrs, x: Value, indices: Value) -> Type:
        expect_dtypes("iu", indices)
        depth = facts.fixed(indices.shape[-1]) if indices.rank else 0
        expect(1 <= depth <= x.rank, "the shape of indices", list(indices.shape), f"a last size from 1 to {x.rank}")
        return Type(x.dtype, indices.shape[:-1] + x.shape[depth:])

    def reference(self, a: Attrs, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return x[tuple(np.moveaxis(indices, -1, 0))]

    def decompose(self, b: Builder, a: Attrs, x: Value, indices: Value) -> Value:
        return b.take(b.flatten(x, 0, facts.fixed(indices.shape[-1])), row_offsets(b, x, indices))


@register
class ScatterElements(Op):
    """The inverse of gather_elements. With "replace", the last of several writes to one place wins."""

    name = "scatter_elements"
    inputs = ("x", "indices", "updates")
    attrs = {"axis": Axis(0), "combine": _COMBINE}
    looks_up = True

    def infer(self, a: Attrs, x: Value, indices: Value, updates: Value) -> Type:
        expect_dtypes("biuf", x, updates)
        expect_shape("updates", updates, GatherElements().infer(a, x, indices).shape)
        return x.type

    def is_identity(self, a: Attrs, x: Value, indices: Value, updates: Value) -> bool:
        return 0 in updates.shape

    def reference(self, a: Attrs, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
        return _scattered(x, _element_index(indices, a.axis), updates, a.combine)

    def decompose(self, b: Builder, a: Attrs, x: Value, indices: Value, updates: Value) -> Value:
        # Each line along the axis is scattered alone, which keeps the number of comparisons low.
        places = wrapped(b, indices, x.shape[a.axis])
        missing = [0 if axis == a.axis else x.shape[axis] - size for axis, size in enumerate(indices.shape)]
        places, updates = b.pad(places, 0, missing, value=-1), b.pad(updates, 0, missing)
        lines = [b.flatten(b.move(value, a.axis, -1), 0, -1) for value in (x, places, updates)]
        result = _scatter_rows(b, b.unsqueeze(lines[0], -1), lines[1], b.unsqueeze(lines[2], -1), a.combine)
        return b.move(b.reshape(result, (*x.shape[: a.axis], *x.shape[a.axis + 1 :], x.shape[a.axis])), -1, a.axis)


@register
class ScatterNd(Op):
    """The inverse of gather_nd. With "replace", the last of several writes to one place wins."""

    name = "scatter_nd"
    inputs = ("x", "indices", "updates")
    attrs = {"combine": _COMBINE}
    looks_up = True

    def infer(self, a: Attrs, x: Value, indices: Value, updates: Value) -> Type:
        expect_dtypes("biuf", x, updates)
        expect_shape("updates", updates, GatherNd().infer(a, x, indices).shape)
        return x.type

    is_identity = ScatterElements.is_identity

    def reference(self, a: Attrs, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
        return _scattered(x, tuple(np.moveaxis(indices, -1, 0)), updates, a.combine)

    def decompose(self, b: Builder, a: Attrs, x: Value, indices: Value, updates: Value) -> Value:
        depth = facts.fixed(indices.shape[-1])
        width, count = sizes.product(x.shape[depth:]), sizes.product(indices.shape[:-1])
        rows = b.reshape(x, (1, sizes.product(x.shape[:depth]), width))
        places = b.reshape(row_offsets(b, x, indices), (1, count))
        return b.reshape(_scatter_rows(b, rows, places, b.reshape(updates, (1, count, width)), a.combine), x.shape)


def _scatter_rows(b: Builder, x: Value, places: Value, updates: Value, combine: str) -> Value:
    """Write `updates` (lines, count, width) to the rows `places` (lines, count) of `x` (lines, rows, width)."""
    (lines, rows, width), count = x.shape, places.shape[1]
    if x.dtype.kind == "b" and combine != "replace":
        return b.cast(_scatter_rows(b, b.cast(x, INDEX), places, b.cast(updates, INDEX), combine), bool)
    if combine == "replace" and places.const is not None and isinstance(rows, int):
        last = np.full((facts.fixed(lines), rows + 1), -1)
        stored = places.const.array()
        if ((stored < -1) | (stored >= rows)).any():
            raise Decline("a stored index lies outside the tensor")
        np.put_along_axis(last, stored, np.arange(facts.fixed(count)), 1)
        return _replace_rows(b, x, updates, b.const(last[:, :rows]))
    work = sizes.example(lines * rows * count * (1 if combine in ("replace", "add") else width)) or 0
    if work > _MOST_COMPARISONS:
        raise Decline(f"this scatter needs {work:,} comparisons, and the limit is {_MOST_COMPARISONS:,}")
    hits = b.eq(b.unsqueeze(b.iota(rows), -1), b.unsqueeze(places, 1))
    if combine == "replace":
        writer = b.reduce_max(b.mul(b.cast(hits, INDEX), b.add(b.iota(count), 1)), [-1])
        return _replace_rows(b, x, updates, b.sub(writer, 1))
    if combine == "add":
        return b.add(x, b.matmul(b.cast(hits, x.dtype), updates))
    neutral, reduce, merge = {
        "mul": (1, b.reduce_prod, b.mul),
        "max": (lowest(x.dtype), b.reduce_max, b.maximum),
        "min": (highest(x.dtype), b.reduce_min, b.minimum),
    }[combine]
    return merge(x, reduce(b.where(b.unsqueeze(hits, -1), b.unsqueeze(updates, 1), neutral), [2]))


def _replace_rows(b: Builder, x: Value, updates: Value, writer: Value) -> Value:
    """Gather each row from its update, or from `x` where `writer` is -1."""
    (lines, rows, _), count = x.shape, updates.shape[1]
    kept = b.mul(b.cast(b.lt(writer, 0), INDEX), b.add(b.iota(rows), count + 1))
    source = b.add(b.add(writer, kept), b.mul(b.unsqueeze(b.iota(lines), -1), count + rows))
    return b.take(b.flatten(b.concat([updates, x], 1), 0, 2), source)


@register
class NonZero(Op):
    """The indices of the true elements, as (count, rank). `count` is the data-dependent symbol that it defines."""

    name = "nonzero"
    attrs = {"count": Dim(None)}
    sized_by_values = True

    def infer(self, a: Attrs, x: Value) -> Type:
        expect_dtypes("b", x)
        if x.const is not None:
            a.count = int(np.count_nonzero(x.const.array()))
        elif a.count is None:
            a.count = sizes.symbol("nonzero", low=0)
        return Type(INDEX, (a.count, x.rank))

    def reference(self, a: Attrs, x: np.ndarray) -> np.ndarray:
        return np.argwhere(x)

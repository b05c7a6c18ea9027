"""Slices, gathers and scatters."""

from __future__ import annotations

from typing import Any

import numpy as np

from netferry.errors import Decline
from netferry.ir import Value, facts, sizes
from netferry.ops.compose import matrices
from netferry.readers.mindspore.importing import IMPORTERS, Reading, choice, imports, ints, number

_COMBINE = {0: "replace", "none": "replace", 1: "add", "add": "add", 2: "mul"}

IMPORTERS.update(
    GatherD=lambda b, x, dim, index: b.gather_elements(x, index, number(dim)),
    GatherNd=lambda b, x, indices: b.gather_nd(x, indices),
    IndexSelect=lambda b, x, dim, index: b.take(x, b.flatten(index), number(dim)),
    NonZero=lambda b, x: b.nonzero(b.cast(x, bool)),
    ScatterNd=lambda b, indices, updates, shape: b.scatter_nd(
        b.full(b.dims(shape), 0, b.dtype), indices, updates, "add"
    ),
    SelectExtView=lambda b, x, dim, index: _select(b, x, b.axis(number(dim), x.rank), index),
    TensorScatterAdd=lambda b, x, indices, updates: b.scatter_nd(x, indices, updates, "add"),
    TensorScatterUpdate=lambda b, x, indices, updates: b.scatter_nd(x, indices, updates),
)


def _select(b: Reading, x: Value, axis: int, index: Any) -> Value:
    if isinstance(index, Value) and index.const is None:
        return b.take(x, b.reshape(index, ()), axis)
    return b.select(x, axis, b.dim(index))


@imports("StridedSlice")
def _strided_slice(
    b: Reading,
    x: Value,
    begin: Any,
    end: Any,
    strides: Any,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    """As in TensorFlow: bit n of each mask says how to read entry n of the three lists."""
    if ellipsis_mask or new_axis_mask:
        # MindSpore's CPU kernel and its documentation disagree on these. Indexing with [] never exports them.
        raise Decline("it has an ellipsis_mask or a new_axis_mask; write it as x[..., None] instead")
    steps = ints(strides)
    starts, stops = (items if isinstance(items, tuple) else b.dims(items) for items in (begin, end))
    axis = 0
    for at, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        if shrink_axis_mask >> at & 1:
            x = _select(b, x, axis, start)
        else:
            start = None if begin_mask >> at & 1 else b.dim(start)
            x = b.python_slice(x, axis, start, None if end_mask >> at & 1 else b.dim(stop), step)
            axis += 1
    return x


@imports("Slice")
def _slice(b: Reading, x: Value, begin: Any, size: Any) -> Value:
    for axis, (start, length) in enumerate(zip(b.dims(begin), b.dims(size), strict=True)):
        x = b.slice(x, axis, start, x.shape[axis] if length == -1 else start + length)
    return x


@imports("NarrowView")
def _narrow(b: Reading, x: Value, dim: int, start: Any, length: Any) -> Value:
    first = b.dim(start)
    return b.narrow(x, dim, first + x.shape[dim] if facts.decide(first, "<", 0) else first, b.dim(length))


@imports("Gather")
def _gather(b: Reading, x: Value, indices: Any, axis: Any, batch_dims: int = 0) -> Value:
    axis, indices = b.axis(number(axis), x.rank), indices if isinstance(indices, Value) else b.const(indices)
    if batch_dims == 0:
        return b.take(x, indices, axis)
    batch_dims += indices.rank * (batch_dims < 0)
    batch, between, rest = (
        sizes.product(part) for part in (x.shape[:batch_dims], x.shape[batch_dims:axis], x.shape[axis + 1 :])
    )
    count = sizes.product(indices.shape[batch_dims:])
    places = b.expand(b.reshape(indices, (batch, 1, count, 1)), (batch, between, count, rest))
    picked = b.gather_elements(b.reshape(x, (batch, between, x.shape[axis], rest)), places, 2)
    return b.reshape(picked, x.shape[:axis] + indices.shape[batch_dims:] + x.shape[axis + 1 :])


@imports("Embedding")
def _embedding(
    b: Reading,
    indices: Value,
    weight: Value,
    padding_idx: Any = None,
    max_norm: Any = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
) -> Value:
    if max_norm is not None:
        raise Decline("max_norm changes its weight as the model runs")
    return b.take(weight, indices)


@imports("MaskedSelect")
def _masked_select(b: Reading, x: Value, mask: Value) -> Value:
    x, mask = b.broadcast_all(x, mask)
    return b.take(b.flatten(x), b.squeeze(b.nonzero(b.flatten(mask)), 1))


@imports("OneHot OneHotExt")
def _one_hot(b: Reading, indices: Value, depth: Any, on_value: Value, off_value: Value, axis: int = -1) -> Value:
    if b.dim(depth) == -1:
        raise Decline("its number of classes depends on the data; pass num_classes")
    if (on_value.scalar(), off_value.scalar()) == (1, 0):
        return b.move(matrices.one_hot(b, indices, b.dim(depth), b.dtype), -1, axis)
    return b.move(b.where(matrices.one_hot(b, indices, b.dim(depth), np.bool_), on_value, off_value), -1, axis)


@imports("Scatter ScatterValue")
def _scatter(b: Reading, x: Value, dim: Any, index: Value, src: Any, reduce: Any = 0) -> Value:
    updates = b.typed(src)
    for axis, size in enumerate(index.shape[: updates.rank]):
        updates = b.slice(updates, axis, 0, size)
    return b.scatter_elements(x, index, b.expand(updates, index.shape), number(dim), choice(reduce, _COMBINE, "reduce"))


@imports("TensorScatterElements")
def _scatter_elements(b: Reading, x: Value, indices: Value, updates: Value, axis: int = 0, reduction: Any = 0) -> Value:
    return _scatter(b, x, axis, indices, updates, reduction)


@imports("ScatterAddExt")
def _scatter_add(b: Reading, x: Value, dim: Any, index: Value, src: Value) -> Value:
    return _scatter(b, x, dim, index, src, "add")

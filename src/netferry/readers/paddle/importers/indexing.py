"""Slices, gathers and scatters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from netferry.errors import Decline
from netferry.ir import Size, Value, sizes
from netferry.ops.attributes import expect
from netferry.ops.builder import slice_bounds
from netferry.ops.declaration import with_size
from netferry.readers.common import selections
from netferry.readers.common.checks import expect_length
from netferry.readers.common.constraints import Count, Values, Vectors
from netferry.readers.common.operands import Setting, choice, ints, one_int, one_size, size_list
from netferry.readers.common.table import Lambdas
from netferry.readers.paddle.importers.arrays import array_read
from netferry.readers.paddle.scope import TensorArray
from netferry.readers.paddle.table import Context, imports, one_liners

# An axis, a start, an end and a step.
_Range = tuple[int, Size, Size, int]
# Paddle's ways to combine what is scattered, and PyTorch's names for them.
_COMBINE = {"assign": None, "mul": "prod"} | {same: same for same in ("add", "mean", "multiply", "amax", "amin")}

imports("masked_select")(selections.masked_select)

_SIMPLE: Lambdas = {
    "index_sample": lambda b, x, index: b.gather_elements(x, index, 1),
    "index_select": lambda b, x, index, *, axis=0: b.take(x, b.flatten(index), axis),
    "nonzero": lambda b, condition: selections.true_places(b, condition),
    "scatter_nd_add": lambda b, x, index, updates: b.scatter_nd(x, index, updates, "add"),
    "take_along_axis": lambda b, x, indices, *, axis: b.gather_elements(x, indices, axis),
}
one_liners(_SIMPLE, "Value", int="axis")


@imports("slice", unused="infer_flags")
def slice_(
    b: Context,
    x: Value | TensorArray,
    starts: Setting,
    ends: Setting,
    *,
    axes: list[int],
    decrease_axis: Sequence[int] = (),
) -> Value:
    if isinstance(x, TensorArray):
        if not decrease_axis:
            raise Decline("it takes a part of a list; only single items can be read")
        return array_read(b, x, b.const(one_size(b, starts)))
    return strided_slice(b, x, starts, ends, [1] * len(axes), axes=axes, decrease_axis=decrease_axis)


@imports("strided_slice", unused="infer_flags")
def strided_slice(
    b: Context,
    x: Value,
    starts: Setting,
    ends: Setting,
    strides: Setting,
    *,
    axes: list[int],
    decrease_axis: Sequence[int] = (),
) -> Value:
    for axis, start, end, step in _ranges(b, axes, starts, ends, strides):
        if step < 0 and not b.pir_version and isinstance(end, int) and end < -1:
            end = sizes.maximum(x.shape[axis] + end, 0)
        end = _stop(b, end, step)
        x = _one_element(b, x, axis, start) if axis in decrease_axis else b.python_slice(x, axis, start, end, step)
    return b.squeeze(x, *decrease_axis)


def _ranges(b: Context, axes: list[int], starts: Setting, ends: Setting, steps: Setting) -> Iterator[_Range]:
    firsts, lasts, strides = size_list(b, starts), size_list(b, ends), ints(steps, "step")
    expect_length(len(axes), starts=firsts, ends=lasts, steps=strides)
    expect(all(strides), "its steps", strides, "none to be 0")
    return zip(axes, firsts, lasts, strides)


def _stop(b: Context, end: Size, step: int) -> Size:
    """In the legacy format a backward slice that ends at -1 runs through the first element."""
    return -(1 << 31) if step < 0 and end == -1 and not b.pir_version else end


def _one_element(b: Context, x: Value, axis: int, index: Size) -> Value:
    if sizes.example(index) is None:
        return b.take(x, b.const([index], np.int64), axis)
    return b.unsqueeze(b.select(x, axis, index), b.axis(axis, x.rank))


@imports("set_value set_value_with_tensor", unused="dtype")
def set_value(
    b: Context,
    x: Value,
    values: Value | list[float],
    starts: Setting,
    ends: Setting,
    steps: Setting,
    *,
    axes: list[int],
    decrease_axes: Sequence[int] = (),
    none_axes: Sequence[int] = (),
    shape: Sequence[int] = (),
) -> Value:
    update = (
        b.cast(values, x.dtype)
        if isinstance(values, Value)
        else b.reshape(b.const(np.array(values), x.dtype), shape or [-1])
    )
    parts, target, reversed_axes = [], x.shape, []
    for axis, start, end, step in _ranges(b, axes, starts, ends, steps):
        size = x.shape[axis]
        if axis in decrease_axes:
            first = slice_bounds(size, start, None)[0]
            last, step = first + 1, 1
        elif step > 0:
            first, last = slice_bounds(size, start, end)
        else:
            near, far = slice_bounds(size, -1 - start, -1 - _stop(b, end, step))
            step = -step
            first, last = size - 1 - near - (sizes.ceil_div(far - near, step) - 1) * step, size - near
            reversed_axes.append(axis)
        parts.append((axis, first, last, step))
        target = with_size(target, axis, sizes.ceil_div(last - first, step))
    if 0 in target:
        return x
    # The value broadcasts against what the index expression would read.
    seen: list[Size | None] = [None if axis in decrease_axes else size for axis, size in enumerate(target)]
    for axis in none_axes:
        seen.insert(axis, 1)
    update = b.flip(b.reshape(_spread(b, update, [size for size in seen if size is not None]), target), reversed_axes)
    return _updated(b, x, update, parts)


def _spread(b: Context, update: Value, shape: Sequence[Size]) -> Value:
    """Broadcast to a shape that may have fewer axes."""
    return b.expand(b.squeeze(update, *range(update.rank - len(shape))), shape)


def _updated(b: Context, x: Value, update: Value, parts: list[_Range]) -> Value:
    if not parts:
        return update
    return b.slice_update(x, _updated(b, b.slice(x, *parts[0]), update, parts[1:]), *parts[0])


@imports("gather", unused="overwrite")
def gather(b: Context, x: Value, index: Value, axis: Setting = 0) -> Value:
    return b.take(x, b.squeeze(index, 1) if index.rank == 2 else index, one_int(axis))


@imports("gather_nd")
def gather_nd(b: Context, x: Value, index: Vectors) -> Value:
    return b.expand(x, index.shape[:-1] + x.shape) if index.shape[-1] == 0 else b.gather_nd(x, index)


_TRAINING_ONLY = "sparse is_sparse is_distributed remote_prefetch is_test entry table_class grad_inplace"


@imports("embedding", unused=_TRAINING_ONLY)
def embedding(b: Context, x: Value, weight: Value, *, padding_idx: int = -1) -> Value:
    if padding_idx >= 0 and weight.const is not None and not weight.const.rows(padding_idx, padding_idx + 1).any():
        padding_idx = -1
    y = b.take(weight, x)
    return y if padding_idx < 0 else b.mul(y, b.unsqueeze(b.cast(b.ne(x, padding_idx), y.dtype), -1))


@imports("lookup_table", unused=f"{_TRAINING_ONLY} entry_config")
def lookup_table(b: Context, weight: Value, ids: Value, *, padding_idx: int = -1) -> Value:
    return embedding(b, b.squeeze(ids, -1), weight, padding_idx=padding_idx)


@imports("multiplex")
def multiplex(b: Context, inputs: list[Value], index: Value) -> Value:
    chosen = b.cast(b.flatten(index), np.int64)
    return b.gather_nd(b.stack(inputs, 0), b.stack([chosen, b.iota(chosen.shape[0])], 1))


@imports("scatter")
def scatter(b: Context, x: Value, index: Value, updates: Value, *, overwrite: bool = True) -> Value:
    places = b.reshape(index, (sizes.product(index.shape), 1))
    updates = b.narrow(updates, 0, 0, places.shape[0]) if index.rank else b.reshape(updates, (1, *x.shape[1:]))
    if overwrite:
        return b.scatter_nd(x, places, updates)
    return b.scatter_nd(b.scatter_nd(x, places, b.full_like(updates, 0)), places, updates, "add")


@imports("index_put")
def index_put(b: Context, x: Value, indices: Values, value: Value, *, accumulate: bool = False) -> Value:
    if len(indices) == 1 and indices[0].dtype.kind == "b" and sizes.product(value.shape) == 1:
        fill = b.reshape(value, ())
        return b.where(b.align(indices[0], 0, x.rank), b.add(x, fill) if accumulate else fill, x)
    columns: list[Value] = []
    for index in indices:
        is_mask = index.dtype.kind == "b"
        columns += b.unstack(selections.true_places(b, index), 1) if is_mask else [b.cast(index, np.int64)]
    places = b.stack(b.broadcast_all(*columns), -1)
    updates = _spread(b, value, places.shape[:-1] + x.shape[len(columns) :])
    return b.scatter_nd(x, places, updates, "add" if accumulate else "replace")


@imports("put_along_axis")
def put_along_axis(
    b: Context, x: Value, indices: Value, values: Value, *, axis: int, reduce: str, include_self: bool = True
) -> Value:
    combine = choice(reduce, _COMBINE, "reduce")
    return b.aten("scatter_reduce", x, axis, indices, values, combine, include_self or combine is None)


@imports("searchsorted")
def searchsorted(b: Context, sequence: Value, values: Value, *, out_int32: bool = False, right: bool = False) -> Value:
    sequence = sequence if sequence.rank == 1 else b.unsqueeze(sequence, -2)
    passed = (b.le if right else b.lt)(sequence, b.unsqueeze(b.cast(values, sequence.dtype), -1))
    return b.reduce_sum(b.cast(passed, np.int32 if out_int32 else np.int64), [-1])


@imports("shard_index")
def shard_index(b: Context, x: Value, *, index_num: int, nshards: Count, shard_id: int, ignore_value: int) -> Value:
    length = sizes.ceil_div(index_num, nshards)
    return b.where(b.eq(b.floor_div(x, length), shard_id), b.mod(x, length), ignore_value)

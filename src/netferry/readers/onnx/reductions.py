"""Reductions and running totals."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from netferry.ir import Value, facts
from netferry.ops import Builder
from netferry.ops.compose.statistics import finite, logaddexp
from netferry.readers.onnx import live
from netferry.readers.onnx.elementwise import floating, widened
from netferry.readers.onnx.importer import Call, constant, imports

_PLAIN = {"Sum": "reduce_sum", "Prod": "reduce_prod", "Mean": "reduce_mean", "Max": "reduce_max", "Min": "reduce_min"}
_KINDS = (*_PLAIN, "L1", "L2", "SumSquare", "LogSum", "LogSumExp")


@imports(*(f"Reduce{kind}" for kind in _KINDS))
def _reduce(b: Builder, n: Call, x: Value, axes: Value | None = None) -> Value:
    kind, axes, keep = n.op.removeprefix("Reduce"), n.setting("axes", axes), n.get("keepdims", 1)
    nothing = n.get("noop_with_empty_axes", 0)
    if axes is None or axes.shape == (0,):
        axes = b.const(range(0 if nothing else x.rank), live.INDEX)

    def reduce(name: str, value: Value, keepdims: bool = keep) -> Value:
        if axes.const is not None:
            return getattr(b, name)(value, sorted({b.axis(i, x.rank) for i in constant(axes, "axes")}), keepdims)
        return _over_live_axes(b, n, getattr(b, name), value, axes, keepdims)

    if x.dtype == bool:
        return b.gt(reduce(_PLAIN[kind], b.cast(x, np.int32)), 0)
    if kind in _PLAIN and (kind != "Mean" or x.dtype.kind == "f"):
        return reduce(_PLAIN[kind], x)
    if kind in ("L1", "SumSquare"):
        return reduce("reduce_sum", b.abs(x) if kind == "L1" else b.mul(x, x))
    real = floating(b, x)
    if kind == "Mean":
        y = reduce("reduce_mean", real)
    elif kind == "L2":
        y = b.sqrt(reduce("reduce_sum", b.mul(real, real)))
    elif kind == "LogSum":
        y = b.log(reduce("reduce_sum", real))
    else:
        peak = finite(b, reduce("reduce_max", real, True))
        y = b.log(reduce("reduce_sum", b.exp(b.sub(real, peak))))
        y = b.add(y, b.reshape(peak, y.shape))
    return b.cast(y, x.dtype)


def _over_live_axes(b: Builder, n: Call, reduce: Callable[..., Value], x: Value, axes: Value, keep: bool) -> Value:
    """On each axis, put the reduction before the elements, and cut out the one or the others."""
    chosen, shape = live.listed(b, axes, x.rank), live.shape_tensor(b, x)
    kept = b.where(b.cast(chosen, bool), 1, shape)
    for axis, (start, length) in enumerate(zip(n.sizes(b.sub(1, chosen)), n.sizes(kept))):
        x = b.narrow(b.concat([reduce(x, [axis], True), x], axis), axis, start, length)
    return x if keep else b.reshape(x, n.sizes(live.without(b, shape, axes)))


@imports("ArgMax", "ArgMin")
def _arg_extreme(b: Builder, n: Call, x: Value) -> Value:
    find, axis, keep = b.argmax if n.op == "ArgMax" else b.argmin, n.get("axis", 0), n.get("keepdims", 1)
    if n.get("select_last_index", 0):
        return b.sub(x.shape[axis] - 1, find(b.flip(x, [axis]), axis, keep))
    return find(x, axis, keep)


def _running(b: Builder, combine: Callable[..., Value], x: Value, axis: int, neutral: float) -> Value:
    """An inclusive scan, by doubling the distance that is combined."""
    size, shift = facts.fixed(x.shape[axis], "the length of a running total"), 1
    while shift < size:
        x, shift = combine(x, b.pad_axis(b.slice(x, axis, 0, size - shift), axis, shift, 0, value=neutral)), 2 * shift
    return x


@imports("CumSum", "CumProd")
def _cumulative(b: Builder, n: Call, x: Value, axis: Value) -> Value:
    backwards, exclusive, neutral = n.get("reverse", 0), n.get("exclusive", 0), int(n.op == "CumProd")

    def along(own: int) -> Value:
        y = b.flip(x, [own]) if backwards else x
        y = b.slice(b.pad_axis(y, own, 1, 0, value=neutral), own, 0, x.shape[own]) if exclusive else y
        y = _running(b, b.mul, y, own, 1) if neutral else b.cumsum(y, own)
        return b.flip(y, [own]) if backwards else y

    if axis.const is not None:
        return along(axis.scalar())
    result = along(0)
    for other in range(1, x.rank):
        result = b.where(b.eq(b.mod(b.reshape(axis, ()), x.rank), other), along(other), result)
    return result


@imports("LogCumSumExp")
def _log_cumsum_exp(b: Builder, n: Call, x: Value) -> Value:
    combine = functools.partial(logaddexp, b)
    return b.cast(_running(b, combine, widened(b, x), n.get("axis", 0), -math.inf), x.dtype)

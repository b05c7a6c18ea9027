"""Reductions and running totals."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from netferry.ir import Value
from netferry.ops import Builder
from netferry.ops.compose.statistics import finite, logaddexp
from netferry.ops.declaration import expect_dtypes
from netferry.readers.common.compositions import running
from netferry.readers.common.operands import ints, one_int
from netferry.readers.onnx import live
from netferry.readers.onnx.importers.elementwise import floating, widened
from netferry.readers.onnx.table import Call, imports

_PLAIN = {"Sum": "reduce_sum", "Prod": "reduce_prod", "Mean": "reduce_mean", "Max": "reduce_max", "Min": "reduce_min"}
_KINDS = (*_PLAIN, "L1", "L2", "SumSquare", "LogSum", "LogSumExp")


@imports(" ".join(f"Reduce{kind}" for kind in _KINDS))
def _reduce(b: Builder, n: Call, x: Value, axes: Value | None = None) -> Value:
    kind, axes, keep = n.op.removeprefix("Reduce"), n.optional_setting("axes", axes), n.flag("keepdims", True)
    nothing = n.get("noop_with_empty_axes", 0)
    if axes is None:
        axes = b.const(range(0 if nothing else x.rank), live.INDEX)

    def reduce(name: str, value: Value, keepdims: bool = keep) -> Value:
        if axes.const is not None:
            return getattr(b, name)(value, sorted({b.axis(i, x.rank) for i in ints(axes, "axes")}), keepdims)
        return _over_live_axes(b, n, getattr(b, name), value, axes, keepdims)

    if x.dtype == bool and kind in _PLAIN:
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
    elif axes.const is None:
        # The peaks keep the input's shape, since ncnn cannot broadcast a size that comes from data.
        peak, chosen = real, b.cast(live.listed(b, axes, x.rank), bool)
        for axis in range(x.rank):
            peak = b.where(b.select(chosen, 0, axis), b.reduce_max(peak, [axis], True), peak)
        peak = finite(b, peak)
        y = b.add(b.log(reduce("reduce_sum", b.exp(b.sub(real, peak)))), reduce("reduce_max", peak))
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


@imports("ArgMax ArgMin")
def _arg_extreme(b: Builder, n: Call, x: Value) -> Value:
    find, axis, keep = (
        b.argmax if n.op == "ArgMax" else b.argmin,
        b.axis(n.get("axis", 0), x.rank),
        n.flag("keepdims", True),
    )
    if n.get("select_last_index", 0):
        return b.sub(x.shape[axis] - 1, find(b.flip(x, [axis]), axis, keep))
    return find(x, axis, keep)


@imports("CumSum CumProd")
def _cumulative(b: Builder, n: Call, x: Value, axis: Value) -> Value:
    backwards, exclusive, neutral = n.get("reverse", 0), n.get("exclusive", 0), int(n.op == "CumProd")

    def along(own: int) -> Value:
        y = b.flip(x, [own]) if backwards else x
        y = b.slice(b.pad_axis(y, own, 1, 0, value=neutral), own, 0, x.shape[own]) if exclusive else y
        y = running(b, y, own, b.mul) if neutral else b.cumsum(y, own)
        return b.flip(y, [own]) if backwards else y

    if axis.const is not None:
        return along(b.axis(one_int(axis), x.rank))
    result = along(b.axis(0, x.rank))
    for other in range(1, x.rank):
        result = b.where(b.eq(b.mod(b.reshape(axis, ()), x.rank), other), along(other), result)
    return result


@imports("LogCumSumExp")
def _log_cumsum_exp(b: Builder, n: Call, x: Value) -> Value:
    expect_dtypes("f", x)
    combine = functools.partial(logaddexp, b)
    return b.cast(running(b, widened(b, x), b.axis(n.get("axis", 0), x.rank), combine), x.dtype)

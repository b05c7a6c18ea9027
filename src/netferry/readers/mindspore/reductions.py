"""Reductions, running sums and sorting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from netferry.errors import Decline
from netferry.ir import Value
from netferry.ops.compose import statistics
from netferry.readers.mindspore.importing import IMPORTERS, Reading, imports, number


def _reduction(function: Callable[..., Value]) -> Callable[..., Value]:
    def reduce(b: Reading, x: Value, axis: Any = None, keep_dims: bool = False, dtype: Any = None) -> Value:
        return function(b, b.typed(x), b.axes(axis, x), keep_dims)

    return reduce


def _plain(op: str) -> Callable[..., Value]:
    def reduce(b: Reading, x: Value, axes: list[int], keep: bool) -> Value:
        if x.dtype.kind == "b":
            return b.cast(getattr(b, op)(b.cast(x, "int32"), axes, keep), bool)
        if op == "reduce_mean" and x.dtype.kind != "f":
            return b.trunc_div(b.reduce_sum(x, axes, keep), statistics.count(x, axes))
        return getattr(b, op)(x, axes, keep)

    return _reduction(reduce)


imports("SumExt")(_plain("reduce_sum"))
imports("ReduceMean MeanExt")(_plain("reduce_mean"))
imports("ReduceProd ProdExt")(_plain("reduce_prod"))
imports("ReduceMax Max")(_plain("reduce_max"))
imports("ReduceMin Min")(_plain("reduce_min"))
imports("ReduceAll")(_reduction(statistics.all_true))
imports("ReduceAny")(_reduction(statistics.any_true))
imports("LogSumExp")(_reduction(statistics.logsumexp))


@imports("ReduceSum")
def _sum(b: Reading, x: Value, axis: Any = (), keep_dims: bool = False, skip_mode: bool = False) -> Value:
    return x if skip_mode and not b.dims(axis) else IMPORTERS["SumExt"](b, x, axis, keep_dims)


@imports("Var")
def _variance(b: Reading, x: Value, dim: Any = None, correction: float = 1, keepdim: bool = False) -> Value:
    return statistics.variance(b, x, b.axes(dim, x), keepdim, number(correction))


@imports("Std")
def _deviation(b: Reading, x: Value, dim: Any = None, correction: float = 1, keepdim: bool = False) -> Value:
    return b.sqrt(_variance(b, x, dim, correction, keepdim))


@imports("ReduceStd")
def _deviation_and_mean(b: Reading, x: Value, axis: Any = (), unbiased: bool = True, keep_dims: bool = False) -> Any:
    return _deviation(b, x, axis, int(unbiased), keep_dims), b.reduce_mean(x, b.axes(axis, x), keep_dims)


@imports("LinalgVectorNorm")
def _vector_norm(b: Reading, x: Value, ord: float, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Value:
    return statistics.vector_norm(b, b.typed(x), number(ord), b.axes(dim, x), keepdim)


@imports("LpNorm")
def _lp_norm(b: Reading, x: Value, axis: Any, p: int = 2, keep_dims: bool = False, epsilon: float = 1e-12) -> Value:
    return b.maximum(_vector_norm(b, x, p, axis, keep_dims), epsilon)


def _extremes(op: str, suffix: str) -> None:
    def index(b: Reading, x: Value, axis: Any = None, keep_dims: bool = False) -> Value:
        source = b.cast(x, "int32") if x.dtype.kind == "b" else x
        if axis is None:
            return b.reshape(getattr(b, f"arg{op}")(b.flatten(source), 0), (1,) * (x.rank * keep_dims))
        return getattr(b, f"arg{op}")(source, number(axis), keep_dims)

    def value_and_index(b: Reading, x: Value, axis: Any = 0, keep_dims: bool = False) -> list[Value]:
        return [getattr(b, f"reduce_{op}")(x, [number(axis)], keep_dims), index(b, x, axis, keep_dims)]

    IMPORTERS[f"Arg{op}"] = lambda b, x, axis=-1, output_type=None: index(b, x, axis)
    IMPORTERS[f"Arg{suffix}Ext"] = index
    IMPORTERS[f"{suffix}Dim"] = value_and_index
    IMPORTERS[f"Arg{suffix}WithValue"] = lambda b, x, axis=0, keep_dims=False: value_and_index(b, x, axis, keep_dims)[
        ::-1
    ]


_extremes("max", "Max")
_extremes("min", "Min")


@imports("CumSum")
def _cumsum(b: Reading, x: Value, axis: Any, exclusive: bool = False, reverse: bool = False) -> Value:
    axis = b.axis(number(axis), x.rank)
    y = b.flip(x, [axis]) if reverse else x
    y = b.cumsum(b.slice(b.pad_axis(y, axis, 1, 0), axis, 0, x.shape[axis]) if exclusive else y, axis)
    return b.flip(y, [axis]) if reverse else y


@imports("CumsumExt")
def _typed_cumsum(b: Reading, x: Value, dim: Any, dtype: Any = None) -> Value:
    return b.cumsum(b.typed(x), number(dim))


@imports("TopkExt")
def _top(b: Reading, x: Value, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[Value]:
    if not sorted:
        raise Decline("with sorted=False the order of its results depends on the device")
    return b.topk(x, b.dim(k), dim, largest)


@imports("TopK")
def _top_of_last_axis(b: Reading, x: Value, k: Any, sorted: bool = True) -> list[Value]:
    return _top(b, x, k, sorted=sorted)


@imports("Sort SortExt")
def _sort(b: Reading, x: Value, axis: int = -1, descending: bool = False, stable: bool = True) -> list[Value]:
    return b.topk(x, x.shape[axis], axis, descending)

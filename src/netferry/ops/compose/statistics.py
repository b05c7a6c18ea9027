"""Reductions composed from sums and extremes. Axes may be negative."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from netferry.ir import Size, Value, sizes
from netferry.ops.builder import Builder


def count(x: Value, axes: Sequence[int]) -> Size:
    return sizes.product(x.shape[axis] for axis in axes)


def variance(b: Builder, x: Value, axes: Sequence[int], keepdims: bool = False, correction: float = 0) -> Value:
    """The sum of squared deviations over (count - correction)."""
    centred = b.sub(x, b.reduce_mean(x, axes, True))
    squares = b.mul(centred, centred)
    if correction == 0:
        return b.reduce_mean(squares, axes, keepdims)
    freedom = b.maximum(b.sub(b.const(count(x, axes), x.dtype), correction), 0)
    return b.div(b.reduce_sum(squares, axes, keepdims), freedom)


def finite(b: Builder, x: Value) -> Value:
    """`x` with each infinity replaced by the largest finite number of its sign."""
    largest = float(np.finfo(x.dtype).max)
    return b.clip(x, -largest, largest)


def logsumexp(b: Builder, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    if count(x, axes) == 0:
        return b.log(b.reduce_sum(x, axes, keepdims))
    peak = b.reduce_max(x, axes, True)
    total = b.log(b.reduce_sum(b.exp(b.sub(x, finite(b, peak))), axes, keepdims))
    return b.add(total, b.reshape(peak, total.shape))


def logaddexp(b: Builder, x: Value, y: Value) -> Value:
    gap = b.abs(b.sub(finite(b, x), finite(b, y)))
    return b.add(b.maximum(x, y), b.log1p(b.exp(b.neg(gap))))


def vector_norm(b: Builder, x: Value, order: float, axes: Sequence[int], keepdims: bool = False) -> Value:
    """Order 0 counts what is not zero; the infinite orders take the extreme magnitudes."""
    if order == 2:
        return b.sqrt(b.reduce_sum(b.mul(x, x), axes, keepdims))
    if order == 0:
        return b.reduce_sum(b.cast(b.ne(x, 0), x.dtype), axes, keepdims)
    if order == 1 or count(x, axes) == 0:
        return b.reduce_sum(b.abs(x), axes, keepdims)
    if math.isinf(order):
        return (b.reduce_max if order > 0 else b.reduce_min)(b.abs(x), axes, keepdims)
    return b.pow(b.reduce_sum(b.pow(b.abs(x), order), axes, keepdims), 1 / order)


def any_true(b: Builder, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    if not axes:
        return b.cast(x, bool)
    return b.gt(b.reduce_sum(b.cast(b.cast(x, bool), np.float32), axes, keepdims), 0)


def all_true(b: Builder, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    return b.logical_not(any_true(b, b.logical_not(b.cast(x, bool)), axes, keepdims))

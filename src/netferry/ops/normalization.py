"""Normalisation layers, in their inference form."""

from __future__ import annotations

import math

import numpy as np

from netferry.ir import Attrs, Type, Value, facts, sizes
from netferry.ops.attributes import Axis, Float, Int, expect
from netferry.ops.builder import Builder
from netferry.ops.declaration import Op, expect_dtypes, expect_shape, register

_EPS = Float(1e-5)


def _standardized(x: np.ndarray, first_axis: int, eps: float, center: bool = True) -> np.ndarray:
    rows = x.reshape(*x.shape[:first_axis], math.prod(x.shape[first_axis:]))
    rows = rows.astype(np.promote_types(x.dtype, np.float32), copy=False)
    rows = rows - rows.sum(-1, keepdims=True) / rows.shape[-1] if center else rows
    return (rows / np.sqrt((rows * rows).sum(-1, keepdims=True) / rows.shape[-1] + eps)).reshape(x.shape)


def _scaled(x: np.ndarray, weight: np.ndarray | None, bias: np.ndarray | None, trailing: int = 0) -> np.ndarray:
    x = x if weight is None else x * weight.reshape(weight.shape + (1,) * trailing)
    return x if bias is None else x + bias.reshape(bias.shape + (1,) * trailing)


def _affine(b: Builder, x: Value, weight: Value | None, bias: Value | None, axis: int) -> Value:
    x = x if weight is None else b.mul(x, b.align(weight, axis, x.rank))
    return x if bias is None else b.add(x, b.align(bias, axis, x.rank))


def _check_channels(x: Value, **vectors: Value | None) -> Type:
    expect_dtypes("f", x, *vectors.values())
    expect(x.rank >= 2, "the rank of the input", x.rank, "at least 2")
    for name, vector in vectors.items():
        expect_shape(name, vector, x.shape[1:2])
    return x.type


@register
class BatchNorm(Op):
    name = "batch_norm"
    inputs = ("x", "mean", "var", "weight?", "bias?")
    attrs = {"eps": _EPS}

    def infer(self, a: Attrs, x: Value, mean: Value, var: Value, weight: Value | None, bias: Value | None) -> Type:
        return _check_channels(x, mean=mean, var=var, weight=weight, bias=bias)

    def reference(self, a: Attrs, x: np.ndarray, mean: np.ndarray, var: np.ndarray, *affine: np.ndarray) -> np.ndarray:
        scale = _scaled(1 / np.sqrt(var + a.eps), affine[0], None)
        return _scaled(_scaled(x, None, -mean, x.ndim - 2), scale, affine[1], x.ndim - 2)

    def decompose(self, b: Builder, a: Attrs, x: Value, mean: Value, var: Value, *affine: Value | None) -> Value:
        scale = _affine(b, b.rsqrt(b.add(var, a.eps)), affine[0], None, 0)
        return _affine(b, x, scale, _affine(b, b.neg(mean), scale, affine[1], 0), 1)


@register
class LayerNorm(Op):
    """Over the axes from `axis` on, whose shape the weight and the bias have."""

    name = "layer_norm"
    inputs = ("x", "weight?", "bias?")
    attrs = {"axis": Axis(-1), "eps": _EPS}
    center = True

    def infer(self, a: Attrs, x: Value, weight: Value | None, bias: Value | None = None) -> Type:
        expect_dtypes("f", x, weight, bias)
        expect_shape("weight", weight, x.shape[a.axis :])
        expect_shape("bias", bias, x.shape[a.axis :])
        return x.type

    def reference(
        self, a: Attrs, x: np.ndarray, weight: np.ndarray | None, bias: np.ndarray | None = None
    ) -> np.ndarray:
        return _scaled(_standardized(x, a.axis, a.eps, self.center), weight, bias)

    def decompose(self, b: Builder, a: Attrs, x: Value, weight: Value | None, bias: Value | None = None) -> Value:
        axes, dtype = range(a.axis, x.rank), x.dtype
        x = b.cast(x, np.promote_types(dtype, np.float32))
        x = b.sub(x, b.reduce_mean(x, axes, True)) if self.center else x
        x = b.div(x, b.sqrt(b.add(b.reduce_mean(b.mul(x, x), axes, True), a.eps)))
        return _affine(b, b.cast(x, dtype), weight, bias, a.axis)


@register
class RmsNorm(LayerNorm):
    name = "rms_norm"
    inputs = ("x", "weight?")  # type: ignore[assignment]
    center = False


@register
class GroupNorm(Op):
    """Instance norm is this with one group for each channel."""

    name = "group_norm"
    inputs = ("x", "weight?", "bias?")
    attrs = {"groups": Int(min=1), "eps": _EPS}

    def infer(self, a: Attrs, x: Value, weight: Value | None, bias: Value | None) -> Type:
        result = _check_channels(x, weight=weight, bias=bias)
        expect(facts.same(x.shape[1] % a.groups, 0), "attribute groups", a.groups, f"a divisor of {x.shape[1]}")
        return result

    def reference(self, a: Attrs, x: np.ndarray, weight: np.ndarray | None, bias: np.ndarray | None) -> np.ndarray:
        groups = x.reshape(len(x), a.groups, math.prod(x.shape[1:]) // a.groups)
        return _scaled(_standardized(groups, 2, a.eps).reshape(x.shape), weight, bias, x.ndim - 2)

    def decompose(self, b: Builder, a: Attrs, x: Value, weight: Value | None, bias: Value | None) -> Value:
        groups = b.reshape(x, (x.shape[0], a.groups, sizes.product(x.shape[1:]) // a.groups))
        return _affine(b, b.reshape(b.layer_norm(groups, eps=a.eps), x.shape), weight, bias, 1)


@register
class LocalResponseNorm(Op):
    """x / (bias + alpha * mean of squares) ** beta, over `size` channels of which `before` precede each one."""

    name = "lrn"
    attrs = {"size": Int(min=1), "before": Int(min=0), "alpha": Float(), "beta": Float(), "bias": Float(1.0)}

    def decompose(self, b: Builder, a: Attrs, x: Value) -> Value:
        _check_channels(x)
        squares = b.reshape(b.mul(x, x), (x.shape[0], 1, x.shape[1], sizes.product(x.shape[2:])))
        mean = b.pool(b.pad_axis(squares, 2, a.before, a.size - 1 - a.before), "avg", (a.size, 1))
        return b.div(x, b.pow(b.add(b.mul(b.reshape(mean, x.shape), a.alpha), a.bias), a.beta))

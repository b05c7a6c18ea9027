"""Special functions."""

from __future__ import annotations

from netferry.ir import Value
from netferry.ops.compose import special
from netferry.readers.paddle.importers.table import Context, imports


@imports("erfinv")
def erfinv(b: Context, x: Value) -> Value:
    return special.erfinv(b, b.floating(x))


@imports("lgamma gammaln")
def lgamma(b: Context, x: Value) -> Value:
    return special.lgamma(b, b.floating(x))


@imports("digamma")
def digamma(b: Context, x: Value) -> Value:
    return special.digamma(b, b.floating(x))


@imports("polygamma")
def polygamma(b: Context, x: Value, *, n: int) -> Value:
    return special.polygamma(b, b.floating(x), n)


@imports("i0")
def i0(b: Context, x: Value) -> Value:
    return special.bessel_i0(b, b.floating(x))


@imports("i1")
def i1(b: Context, x: Value) -> Value:
    return special.bessel_i1(b, b.floating(x))


@imports("i0e")
def i0e(b: Context, x: Value) -> Value:
    return special.scaled_bessel_i(b, b.floating(x), 0)


@imports("i1e")
def i1e(b: Context, x: Value) -> Value:
    return special.scaled_bessel_i(b, b.floating(x), 1)

"""Special functions of floats, by published approximations that are good to about float32's precision."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from netferry import limits
from netferry.errors import Decline
from netferry.ir import Value
from netferry.ops.builder import Builder

_SHIFT = 8
# B(2), B(4), ...
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66)
# Numerical Recipes' Chebyshev fit of log(erfcx(x) / t), in t = 1 / (1 + x / 2).
_ERFC = (
    -1.26551223,
    1.00002368,
    0.37409196,
    0.09678418,
    -0.18628806,
    0.27886807,
    -1.13520398,
    1.48851587,
    -0.82215223,
    0.17087277,
)
# Giles, "Approximating the erfinv function": the centre and the tails.
_ERFINV = (
    (
        1.50140941,
        0.246640727,
        -0.00417768164,
        -0.00125372503,
        0.00021858087,
        -4.39150654e-6,
        -3.5233877e-6,
        3.43273939e-7,
        2.81022636e-8,
    ),
    (
        2.83297682,
        1.00167406,
        0.00943887047,
        -0.0076224613,
        0.00573950773,
        -0.00367342844,
        0.00134934322,
        0.000100950558,
        -0.000200214257,
    ),
)
# Abramowitz and Stegun 9.8.1 to 9.8.4, for orders 0 and 1: below 3.75 and above.
_BESSEL_I = (
    (
        (1, 3.5156229, 3.0899424, 1.2067492, 0.2659732, 0.0360768, 0.0045813),
        (0.39894228, 0.01328592, 0.00225319, -0.00157565, 0.00916281, -0.02057706, 0.02635537, -0.01647633, 0.00392377),
    ),
    (
        (0.5, 0.87890594, 0.51498869, 0.15084934, 0.02658733, 0.00301532, 0.00032411),
        (
            0.39894228,
            -0.03988024,
            -0.00362018,
            0.00163801,
            -0.01031555,
            0.02282967,
            -0.02895312,
            0.01787654,
            -0.00420059,
        ),
    ),
)


def _polynomial(b: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    y = b.const(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        y = b.add(b.mul(y, x), coefficient)
    return y


def _log_erfcx(b: Builder, magnitude: Value) -> Value:
    t = b.reciprocal(b.add(b.mul(magnitude, 0.5), 1))
    return b.add(b.log(t), _polynomial(b, t, _ERFC))


def erfc(b: Builder, x: Value) -> Value:
    tail = b.exp(b.sub(_log_erfcx(b, b.abs(x)), b.mul(x, x)))
    return b.where(b.lt(x, 0), b.sub(2, tail), tail)


def erfcx(b: Builder, x: Value) -> Value:
    tail, negative = b.exp(_log_erfcx(b, b.abs(x))), b.minimum(x, 0)
    return b.where(b.lt(x, 0), b.sub(b.mul(b.exp(b.mul(negative, negative)), 2), tail), tail)


def ndtr(b: Builder, x: Value) -> Value:
    return b.mul(b.add(b.erf(b.mul(x, math.sqrt(0.5))), 1), 0.5)


def log_ndtr(b: Builder, x: Value) -> Value:
    x = b.mul(x, math.sqrt(0.5))
    log_tail = b.sub(b.sub(_log_erfcx(b, b.abs(x)), b.mul(x, x)), math.log(2))
    return b.where(b.lt(x, 0), log_tail, b.log1p(b.neg(b.exp(log_tail))))


def _inverse_erf(b: Builder, x: Value, one_minus_square: Value) -> Value:
    w = b.neg(b.log(one_minus_square))
    centre = _polynomial(b, b.sub(b.minimum(w, 5), 2.5), _ERFINV[0])
    # The fit ends at 16, which is as near to 1 as float32 gets; the asymptote continues it.
    root = b.sqrt(b.maximum(w, 5))
    tails = b.add(_polynomial(b, b.sub(b.minimum(root, 4), 3), _ERFINV[1]), b.mul(b.relu(b.sub(root, 4)), 1.01))
    return b.mul(b.where(b.lt(w, 5), centre, tails), x)


def erfinv(b: Builder, x: Value) -> Value:
    return _inverse_erf(b, x, b.mul(b.sub(1, x), b.add(1, x)))


def ndtri(b: Builder, p: Value) -> Value:
    return b.mul(_inverse_erf(b, b.sub(b.mul(p, 2), 1), b.mul(b.mul(p, 4), b.sub(1, p))), math.sqrt(2))


def scaled_bessel_i(b: Builder, x: Value, order: int) -> Value:
    small, large = b.clip(b.abs(x), max=3.75), b.clip(b.abs(x), 3.75)
    near = b.mul(_polynomial(b, b.div(b.mul(small, small), 3.75**2), _BESSEL_I[order][0]), b.exp(b.neg(small)))
    far = b.mul(_polynomial(b, b.div(3.75, large), _BESSEL_I[order][1]), b.rsqrt(large))
    return b.where(b.lt(small, 3.75), *((b.mul(near, x), b.mul(far, b.sign(x))) if order else (near, far)))


def bessel_i0(b: Builder, x: Value) -> Value:
    return b.mul(scaled_bessel_i(b, x, 0), b.exp(b.abs(x)))


def bessel_i1(b: Builder, x: Value) -> Value:
    return b.mul(scaled_bessel_i(b, x, 1), b.exp(b.abs(x)))


def _reflection(b: Builder, x: Value) -> tuple[Value, Value, Value]:
    """Where x is negative; x, or there 1 - x; and there pi x, reduced to within pi / 2 of zero."""
    negative = b.lt(x, 0)
    return negative, b.where(negative, b.sub(1, x), x), b.mul(b.where(negative, b.sub(x, b.round(x)), 0.5), math.pi)


def lgamma(b: Builder, x: Value) -> Value:
    """Stirling's series, a few steps up the recurrence. Few steps keep the cancellation small."""
    negative, x, angle = _reflection(b, x)
    z = b.add(x, 3)
    terms = [number / ((2 * k + 2) * (2 * k + 1)) for k, number in enumerate(_BERNOULLI)]
    series = b.add(b.div(_polynomial(b, b.reciprocal(b.mul(z, z)), terms), z), math.log(2 * math.pi) / 2)
    y = b.add(b.sub(b.mul(b.sub(z, 0.5), b.log(z)), z), series)
    y = functools.reduce(b.sub, (b.log(b.add(x, step)) for step in range(3)), y)
    y = b.where(b.logical_or(b.eq(x, 1), b.eq(x, 2)), 0, y)
    return b.where(negative, b.sub(b.log(b.div(math.pi, b.abs(b.sin(angle)))), y), y)


def mvlgamma(b: Builder, x: Value, p: int) -> Value:
    limits.check("the dimension of a multivariate gamma function", p, limits.NODES)
    shifted = b.sub(b.unsqueeze(x, -1), b.cast(b.const(np.arange(p) / 2), x.dtype))
    return b.add(b.reduce_sum(lgamma(b, shifted), [-1]), p * (p - 1) / 4 * math.log(math.pi))


def digamma(b: Builder, x: Value) -> Value:
    negative, x, angle = _reflection(b, x)
    z = b.add(x, _SHIFT)
    series = _polynomial(b, b.reciprocal(b.mul(z, z)), [0, *(n / (2 * k + 2) for k, n in enumerate(_BERNOULLI))])
    y = b.sub(b.sub(b.log(z), b.div(0.5, z)), series)
    y = functools.reduce(b.sub, (b.reciprocal(b.add(x, step)) for step in range(_SHIFT)), y)
    mirrored = b.sub(y, b.div(b.mul(b.cos(angle), math.pi), b.sin(angle)))
    return b.where(negative, b.where(b.eq(angle, 0), math.nan, mirrored), y)


def polygamma(b: Builder, x: Value, n: int) -> Value:
    """A Hurwitz zeta function by Euler-Maclaurin summation, reflected for negative arguments."""
    if n == 0:
        return digamma(b, x)
    if not 0 < n <= _SHIFT:
        raise Decline(f"its order must be from 0 to {_SHIFT}")
    negative, x, angle = _reflection(b, x)
    inverse = b.reciprocal(b.add(x, _SHIFT))
    terms = [number * math.perm(2 * k + n + 1, n - 1) for k, number in enumerate(_BERNOULLI)]
    series = _polynomial(b, b.mul(inverse, inverse), [math.factorial(n - 1), *terms])
    y = b.mul(b.add(series, b.mul(inverse, math.factorial(n) / 2)), b.pow(inverse, n))
    y = functools.reduce(b.add, (b.div(math.factorial(n), b.pow(b.add(x, step), n + 1)) for step in range(_SHIFT)), y)
    # Each derivative of the cotangent is a polynomial in the cotangent.
    derivative = np.polynomial.Polynomial([0, 1])
    for _ in range(n):
        derivative = derivative.deriv() * np.polynomial.Polynomial([-math.pi, 0, -math.pi])
    poles = _polynomial(b, b.div(b.cos(angle), b.sin(angle)), [math.pi * float(n) for n in derivative.coef])
    poles = b.where(b.eq(angle, 0), (-1) ** n * math.inf, poles)
    return b.where(negative, b.neg(b.add(y, poles)), y if n % 2 else b.neg(y))

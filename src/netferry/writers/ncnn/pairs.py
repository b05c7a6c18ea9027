"""Numbers held as the sum of two float32 values, which gives `log` and `exp` about 30 bits from + and * alone."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from netferry.ir import Value
from netferry.records import NamedTuple
from netferry.writers.ncnn.arithmetic import quotient, unary_code
from netferry.writers.ncnn.target import Ncnn

# Its 15 bits times an exponent's 7 are exact.
_LN2_HIGH = 0.693145751953125
_LN2_LOW = math.log(2) - _LN2_HIGH


class Pair(NamedTuple):
    high: Value
    low: Value


def constant(t: Ncnn, number: float | np.ndarray) -> Pair:
    high = np.asarray(number, np.float32)
    return Pair(t.const(high), t.const(np.asarray(number, np.float64) - high, np.float32))


def _leading_bits(t: Ncnn, x: Value, count: int) -> Value:
    """Veltkamp's splitting."""
    scaled = t.mul(x, (1 << 24 - count) + 1)
    return t.sub(scaled, t.sub(scaled, x))


def product(t: Ncnn, x: Value, y: Value) -> Pair:
    """Dekker's: each product of two halves is exact."""
    (a, b), (c, d) = ((top := _leading_bits(t, value, 12), t.sub(value, top)) for value in (x, y))
    rounded = t.mul(x, y)
    low = t.sub(t.mul(a, c), rounded)
    for left, right in ((a, d), (b, c), (b, d)):
        low = low if 0 in (left.scalar(), right.scalar()) else t.add(low, t.mul(left, right))
    return Pair(rounded, low)


def times(t: Ncnn, x: Pair, y: Pair) -> Pair:
    high, low = product(t, x.high, y.high)
    return Pair(high, t.add(low, t.add(t.mul(x.low, y.high), t.mul(x.high, y.low))))


def remainder(t: Ncnn, whole: Value, x: Value, y: Value) -> Value:
    """whole - x * y, for a product that is close to it."""
    high, low = product(t, x, y)
    return t.sub(t.sub(whole, high), low)


def _sum(t: Ncnn, larger: Value, smaller: Value) -> Pair:
    rounded = t.add(larger, smaller)
    return Pair(rounded, t.sub(smaller, t.sub(rounded, larger)))


def _polynomial(t: Ncnn, x: Value, coefficients: Sequence[float]) -> Value:
    """The coefficients are those of x, x^2 and so on."""
    result = t.mul(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = t.mul(t.add(result, coefficient), x)
    return result


def power_of_two(t: Ncnn, exponent: Value) -> Value:
    """For whole exponents from -100 to 100."""
    return _leading_bits(t, t.held(unary_code(t, t.mul(exponent, math.log(2)), "exp")), 8)


def log(t: Ncnn, x: Value) -> Pair:
    """From 1e-30 to 1e30. With x = 2^e * (1 + f), it is e * ln 2 + 2 * atanh(f / (2 + f))."""
    if x.const is not None:
        return constant(t, np.log(x.const.array(), dtype=np.float64))
    e = t.round(t.mul(t.held(unary_code(t, x, "log")), 1 / math.log(2)))
    f = t.sub(t.mul(x, power_of_two(t, t.neg(e))), 1)
    divisor = _sum(t, t.const(2, np.float32), f)
    s = quotient(t, f, divisor.high)
    missed = quotient(t, t.sub(remainder(t, f, s, divisor.high), t.mul(s, divisor.low)), divisor.high)
    square = t.mul(s, s)
    tail = t.mul(s, _polynomial(t, square, [2 / n for n in (3, 5, 7, 9, 11)]))
    high, low = _sum(t, t.mul(e, _LN2_HIGH), t.mul(s, 2))
    small = t.add(t.add(low, t.mul(e, _LN2_LOW)), t.mul(missed, t.mul(t.add(square, 1), 2)))
    return _sum(t, high, t.add(tail, small))


def exp(t: Ncnn, x: Pair) -> Value:
    """From -69 to 69, rounded once. With x = k * ln 2 + r, it is 2^k times the series of r."""
    k = t.round(t.mul(x.high, 1 / math.log(2)))
    r, missed = _sum(t, t.sub(x.high, t.mul(k, _LN2_HIGH)), t.sub(x.low, t.mul(k, _LN2_LOW)))
    square = product(t, r, r)
    linear = _sum(t, t.const(1, np.float32), r)
    high, low = _sum(t, linear.high, t.mul(square.high, 0.5))
    tail = t.mul(square.high, _polynomial(t, r, [1 / math.factorial(n) for n in range(3, 10)]))
    small = t.add(t.add(low, linear.low), t.add(t.mul(square.low, 0.5), t.mul(missed, high)))
    return t.mul(t.add(high, t.add(tail, small)), power_of_two(t, k))

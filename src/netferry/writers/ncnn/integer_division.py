"""Quotients and remainders of integers, exact up to 2^24 although ncnn's division is not."""

from __future__ import annotations

from netferry.ir import Attrs, Value
from netferry.records import NamedTuple
from netferry.writers.lowering import NoShortcut
from netferry.writers.ncnn.arithmetic import quotient, require_exact
from netferry.writers.ncnn.target import Ncnn, lowers

# Below this, ncnn's error in a quotient is less than half a unit of the dividend.
_SMALL = 1 << 20
# Takes more off a quotient than ncnn's error can add.
_JUST_BELOW = 1 - 2.0**-20


class _Division(NamedTuple):
    whole: Value
    rest: Value


def _less(t: Ncnn, x: Value, y: Value, count: Value) -> _Division:
    return _Division(count, t.sub(x, t.mul(count, y)))


def _of_magnitudes(t: Ncnn, x: Value, y: Value, small: bool) -> _Division:
    if small:
        return _less(t, x, y, t.floor(quotient(t, t.add(x, 0.5), y)))
    # No estimate is too large, so no product passes x. The first is short by up to 32, and the second by one.
    inverse = t.div(_JUST_BELOW, y) if y.const else quotient(t, t.const(_JUST_BELOW), y)
    first = _less(t, x, y, t.floor(t.mul(x, inverse)))
    second = _less(t, first.rest, y, t.floor(t.mul(first.rest, inverse)))
    third = _less(t, second.rest, y, t.as_float(t.gt(second.rest, t.sub(y, 1))))
    return _Division(t.add(t.add(first.whole, second.whole), third.whole), third.rest)


def _divided(t: Ncnn, x: Value, y: Value, floors: bool) -> _Division:
    (low, high), (least, _) = t.intervals[x], t.intervals[y]
    number, x, y = y.scalar(), t.as_float(x), t.as_float(y)
    if number and number > 0 and number.bit_count() == 1:
        return _less(t, x, y, (t.floor if floors else t.trunc)(t.mul(x, 1 / number)))
    # The source fails on a divisor of 0, so it can only be in a branch that is not taken, and must not give NaN.
    divisor = y if least > 0 else t.maximum(t.abs(y), 1)
    count, rest = _of_magnitudes(t, x if low >= 0 else t.abs(x), divisor, max(-low, high) < _SMALL)
    if low >= 0 and least >= 0:
        return _Division(count, rest)
    sign, other = (t.sub(t.mul(t.as_float(t.gt(value, -0.5)), 2), 1) for value in (x, y))
    count, rest = t.mul(count, sign if least >= 0 else t.mul(sign, other)), t.mul(rest, sign)
    if not floors:
        return _Division(count, rest)
    crosses = t.as_float(t.lt(rest if least >= 0 else t.mul(rest, other), 0))
    return _Division(t.sub(count, crosses), t.add(rest, t.mul(crosses, y)))


@lowers("floor_div", "trunc_div", "mod", "fmod")
def divide(t: Ncnn, a: Attrs, x: Value, y: Value) -> Value:
    if x.dtype.kind == "f":
        raise NoShortcut("the operands are not integers")
    require_exact(x, y)
    name = t.node.op.name
    count, rest = _divided(t, x, y, name in ("floor_div", "mod"))
    return t.held(t.view(t.expand(count if name.endswith("div") else rest, t.node.output.shape)), x.dtype)

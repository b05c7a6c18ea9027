"""The least and the greatest number that each value can hold, as far as the graph shows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping

import numpy as np

from netferry.ir import Node, Size, Sym, Value, sizes
from netferry.records import NamedTuple

_LARGEST_INSPECTED = 1 << 22


class Interval(NamedTuple):
    low: float
    high: float

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)


_ANY = Interval(-math.inf, math.inf)
_AS_OPERANDS = {"reduce_max", "reduce_min", "reduce_mean", "cast"}


def _around(magnitude: float) -> Interval:
    return Interval(-magnitude, magnitude)


def _hull(*parts: Interval) -> Interval:
    return Interval(min(part.low for part in parts), max(part.high for part in parts))


def _corners(function: Callable[[float, float], float], x: Interval, y: Interval) -> Interval:
    results = list(itertools.starmap(function, itertools.product(x, y)))
    return _ANY if any(map(math.isnan, results)) else Interval(min(results), max(results))


def _product(x: Interval, y: Interval) -> Interval:
    return _corners(lambda a, b: a * b if a and b else 0, x, y)


def _power(base: Interval, exponent: float) -> Interval:
    largest = max(base.magnitude, 1)
    top = largest ** max(exponent, 0) if largest == 1 or math.log2(largest) * exponent < 1000 else math.inf
    return Interval(0, top) if base.low >= 0 else _around(top)


def _quotient(x: Interval, y: Interval) -> Interval:
    top = x.magnitude / max(y.low, -y.high, 1)
    return Interval(0, top) if min(x.low, y.low) >= 0 else _around(top + 1)


def _bits(x: Interval, y: Interval) -> Interval:
    largest = max(x.magnitude, y.magnitude)
    top = 2.0 ** math.frexp(largest)[1] if largest < 1e300 else math.inf
    return Interval(0, top - 1) if min(x.low, y.low) >= 0 else _around(top)


def _masked(x: Interval, y: Interval) -> Interval:
    masks = [side.high for side in (x, y) if side.low >= 0]
    return Interval(0, min(masks)) if masks else _bits(x, y)


_RULES: dict[str, Callable[..., Interval]] = {
    "add": lambda x, y: _corners(lambda a, b: a + b, x, y),
    "sub": lambda x, y: _corners(lambda a, b: a - b, x, y),
    "mul": _product,
    "neg": lambda x: Interval(-x.high, -x.low),
    "abs": lambda x: Interval(max(x.low, -x.high, 0), x.magnitude),
    "relu": lambda x: Interval(max(x.low, 0), max(x.high, 0)),
    "maximum": lambda x, y: _corners(max, x, y),
    "minimum": lambda x, y: _corners(min, x, y),
    **dict.fromkeys(("sign", "sin", "cos", "tanh", "erf"), lambda x: _around(1)),
    **dict.fromkeys(("sigmoid", "hardsigmoid", "softmax"), lambda x: Interval(0, 1)),
    **dict.fromkeys(("log", "log2", "log10", "log1p"), lambda x: _around(150)),
    **dict.fromkeys(
        ("floor", "ceil", "round", "trunc"), lambda x: Interval(float(np.floor(x.low)), float(np.ceil(x.high)))
    ),
}
_INTEGER_RULES: dict[str, Callable[..., Interval]] = {
    "floor_div": _quotient,
    "trunc_div": _quotient,
    "mod": lambda x, y: Interval(min(y.low + 1, 0), max(y.high - 1, 0)),
    "fmod": lambda x, y: Interval(max(min(x.low, 0), -y.magnitude), min(max(x.high, 0), y.magnitude)),
    "pow": lambda x, y: _power(x, y.high),
    "shift_left": lambda x, y: _product(x, _power(Interval(2, 2), y.high)),
    "shift_right": lambda x, y: _hull(x, Interval(0, 0)),
    "bitwise_not": lambda x: Interval(-1 - x.high, -1 - x.low),
    "bitwise_and": _masked,
    "bitwise_or": _bits,
    "bitwise_xor": _bits,
}


class Intervals:
    """`unknown` bounds inputs and what no rule covers, and `longest` each dynamic size. `given` overrides both."""

    def __init__(
        self, unknown: float = math.inf, longest: float = math.inf, given: Mapping[Value, Interval] | None = None
    ) -> None:
        self._unknown, self._longest, self._known = _around(unknown), longest, dict(given or {})

    def __getitem__(self, value: Value) -> Interval:
        pending = [value]
        while pending:
            top = pending[-1]
            node = _telling_producer(top)
            if top in self._known:
                pending.pop()
            elif node and (missing := [x for x in node.inputs if x is not None and x not in self._known]):
                pending += missing
            else:
                self._known[top] = _held_by(top.dtype, self._of_result(node, top) if node else self._of_leaf(top))
        return self._known[value]

    def _of_leaf(self, value: Value) -> Interval:
        if value.const is None or not 0 < value.const.size <= _LARGEST_INSPECTED:
            return self._unknown
        array = value.const.array()
        return _ANY if np.isnan(array.min()) else Interval(float(array.min()), float(array.max()))

    def _of_size(self, size: Size) -> Interval:
        low, high = sizes.bounds(size)
        if not isinstance(size, Sym) or self._longest == math.inf:
            return Interval(low, high)
        terms = sizes.terms_of(size).items()
        top = sum(abs(factor) * math.prod(min(atom.high, self._longest) for atom in atoms) for atoms, factor in terms)
        return Interval(max(low, -top), min(high, top))

    def _of_result(self, node: Node, value: Value) -> Interval:
        name, a, whole = node.op.name, node.attrs, node.output.dtype.kind != "f"
        operands = [self._known[x] for x in node.inputs if x is not None]
        if rule := _RULES.get(name) or (_INTEGER_RULES.get(name) if whole else None):
            return rule(*operands)
        if name == "iota":
            return Interval(0, self._of_size(a.length).high)
        if name == "sizes" and whole and a.elements:
            return _hull(*map(self._of_size, a.elements))
        if name == "clip":
            return Interval(*(min(max(end, a.min), a.max) for end in operands[0]))
        if name == "div" and (operands[1].low > 0 or operands[1].high < 0):
            return _corners(lambda x, y: x / y, *operands)
        if name == "topk" and value is node.outputs[0]:
            return operands[0]
        if name in ("argmax", "argmin", "topk"):
            return Interval(0, self._of_size(node.inputs[0].shape[a.axis]).high)
        if name in ("reduce_sum", "cumsum", "reduce_prod"):
            axes = [a.axis] if name == "cumsum" else a.axes
            count = self._of_size(sizes.product(node.inputs[0].shape[axis] for axis in axes)).high
            return _power(operands[0], count) if name == "reduce_prod" else _product(operands[0], Interval(0, count))
        if whole and (name == "matmul" or node.op.weighted):
            shape = node.inputs[0].shape[-1:] if name == "matmul" else node.inputs[1].shape
            total = _product(_product(*operands[:2]), Interval(0, self._of_size(sizes.product(shape)).high))
            return _around(total.magnitude + sum(bias.magnitude for bias in operands[2:]))
        if node.op.moves_only or name in _AS_OPERANDS:
            moved = operands[:1] if node.op.looks_up else operands[node.op.typed_from :]
            fill = [Interval(a.value, a.value)] if name == "pad" and not math.isnan(a.value) else []
            result = _hull(*moved, *fill)
            return Interval(*np.trunc(np.array(result, float)).tolist()) if whole else result
        return self._unknown


def _telling_producer(value: Value) -> Node | None:
    """Nothing is learnt from behind a comparison or a trained layer."""
    node, kind = value.producer, value.dtype.kind
    return None if node is None or kind == "b" or (kind == "f" and node.op.weighted) else node


def _held_by(dtype: np.dtype, interval: Interval) -> Interval:
    """What does not fit an integer dtype wraps, to anywhere in it."""
    if dtype.kind == "b":
        return Interval(0, 1)
    if dtype.kind == "f" or (dtype.kind == "i" and dtype.itemsize > 2):
        return interval
    ends = np.iinfo(dtype)
    if dtype.itemsize > 2:
        return Interval(max(interval.low, 0), interval.high)
    return interval if ends.min <= interval.low and interval.high <= ends.max else Interval(ends.min, ends.max)

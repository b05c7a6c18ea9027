"""Which values may be infinite or NaN. ncnn has no select, and the cheap ways to compose one let those leak."""

from __future__ import annotations

import enum
import math

import numpy as np

from netferry.ir import Graph, Node, Sym, Value
from netferry.ir.sizes import bounds


class Range(enum.IntEnum):
    FINITE = 0
    INFINITE = 1
    NAN = 2


_PARTIAL = {"sqrt", "rsqrt", "log", "log2", "log10", "log1p", "asin", "acos", "acosh", "atanh", "fmod", "mod", "pow"}
_PARTIAL |= {"div", "floor_div", "trunc_div"}
_KEEPS_INFINITY = {"cast", "maximum", "minimum", "neg", "abs", "relu", "clip", "reduce_max", "reduce_min"}
_NEVER_NEGATIVE = {"abs", "relu", "exp", "sigmoid", "hardsigmoid", "softplus", "softmax", "iota", "argmax", "argmin"}
_KEEPS_SIGN = {"add", "mul", "div", "maximum", "minimum", "sqrt", "cast", "reshape", "transpose", "expand", "slice"}
_KEEPS_SIGN |= {"reduce_sum", "reduce_mean", "reduce_max", "reduce_min", "reciprocal", "rsqrt", "cumsum"}
_KEEPS_SIGN |= {"concat", "split", "tile", "flip", "adaptive_pool"}
# These mix in zeros, or underflow to them. A convolution is not among them, since Winograd's subtracts.
_SUMS_OF_PRODUCTS = {"matmul", "linear", "pool"}
_BOUNDS = dict.fromkeys(("sigmoid", "hardsigmoid"), (0, 1)) | dict.fromkeys(("tanh", "sin", "cos"), (-1, 1))
# A larger matrix is a trained one, and not worth reading.
_LARGEST_FILTER_BANK = 1 << 17
_SELECTIONS = {"where", "eq", "ne", "reduce_max", "reduce_min"}


class Ranges:
    """Inputs count as finite unless the model itself tests for other values. Overflow is not counted on here."""

    def __init__(self, graph: Graph) -> None:
        tests = any(
            node.op.name in ("isnan", "isinf") or (node.op.name in ("eq", "ne") and node.inputs[0] is node.inputs[1])
            for node in graph
        )
        self._start = Range.NAN if tests else Range.FINITE
        self._known: dict[Value, Range] = dict.fromkeys((x for x in graph.inputs if x.dtype.kind == "f"), self._start)
        # An input that is masked or searched as it arrives may well mark missing data with NaN.
        self._known |= {x: Range.NAN for x in self._known if _is_selected_from(x)}

    def __getitem__(self, value: Value) -> Range:
        pending = [value]
        while pending:
            top = pending[-1]
            if top in self._known:
                pending.pop()
            elif top.dtype.kind != "f" or top.producer is None or top.producer.op.weighted:
                # A model whose layers see NaN gives NaN everywhere; nothing selects it away afterwards.
                self._known[top] = self._of_leaf(top)
            elif missing := [x for x in top.producer.inputs if x is not None and x not in self._known]:
                pending += missing
            else:
                self._known[top] = self._of_node(top.producer)
        return self._known[value]

    def _of_leaf(self, value: Value) -> Range:
        if value.dtype.kind != "f" or value.const is None:
            return self._start if value.dtype.kind == "f" and value.producer is not None else Range.FINITE
        array = value.const.array()
        return Range.FINITE if np.isfinite(array).all() else Range.NAN if np.isnan(array).any() else Range.INFINITE

    def _of_node(self, node: Node) -> Range:
        name, inputs = node.op.name, [x for x in node.inputs if x is not None]
        worst = max((self._known[x] for x in inputs), default=Range.FINITE)
        if name == "pad" and not np.isfinite(node.attrs.value):
            return max(worst, Range.NAN if np.isnan(node.attrs.value) else Range.INFINITE)
        if name in _PARTIAL and not _is_total(node):
            return Range.NAN
        if name == "reduce_prod" or (name == "reciprocal" and not is_nonzero(inputs[0])):
            return max(worst, Range.INFINITE)
        lone_term = name in ("add", "sub") and sum(self._known[x] > 0 for x in inputs) == 1
        scales = name == "mul" and any(is_nonzero(x) and self._known[x] == Range.FINITE and x.const for x in inputs)
        keeps = node.op.moves_only or name in _KEEPS_INFINITY or lone_term or scales
        return worst if keeps or worst == Range.FINITE else Range.NAN


def _is_selected_from(value: Value) -> bool:
    names = [(node.op.name, node) for node in value.users]
    return any(name in _SELECTIONS or (name == "abs" and _is_selected_from(node.output)) for name, node in names)


def _is_total(node: Node) -> bool:
    """Whether the operands rule out a pole, and a root or a logarithm of a negative number."""
    name, x = node.op.name, node.inputs[0]
    if name == "pow":
        exponents = _numbers(node.inputs[1])
        if exponents is None or not (exponents >= 0).all():
            return is_positive(x)
        return is_never_negative(x) or bool((exponents % 1 == 0).all())
    if len(node.inputs) == 2:
        return is_nonzero(node.inputs[1])
    return _sign(x) >= 0 if name in ("sqrt", "log1p") else name in ("rsqrt", "log", "log2", "log10") and is_positive(x)


def is_positive(value: Value) -> bool:
    return _sign(value) > 0


def is_never_negative(value: Value) -> bool:
    return _sign(value) >= 0


def is_nonzero(value: Value) -> bool:
    numbers = _numbers(value)
    return is_positive(value) if numbers is None else bool(numbers.all())


def _numbers(value: Value) -> np.ndarray | None:
    return None if value.const is None else value.const.array()


def _least_beside_a_constant(node: Node) -> float:
    """A lower bound of a sum or difference of constants and bounded functions, such as `elu(x) + 1`."""

    def ends(x: Value) -> tuple[float, float]:
        if (number := x.scalar()) is not None:
            return number, number
        if elu := x.made_by("elu", "celu"):
            return (-elu.attrs.alpha, math.inf) if elu.attrs.alpha > 0 else (-math.inf, math.inf)
        if clip := x.made_by("clip"):
            return min(clip.attrs.min, clip.attrs.max), clip.attrs.max
        return _BOUNDS.get(x.producer.op.name if x.producer else "", (-math.inf, math.inf))

    (least, _), (low, high) = map(ends, node.inputs)
    # The runtime has these numbers in float32.
    with np.errstate(all="ignore"):
        return float(np.float32(least) + np.float32(low if node.op.name == "add" else -high))


def _holds_a_one(total: Node) -> bool:
    """As a softmax's sum of `exp(x - max(x))` does."""
    exp = total.inputs[0].made_by("exp")
    shifted = exp and exp.inputs[0].made_by("sub")
    peak = shifted and shifted.inputs[1].made_by("reduce_max")
    if not shifted or not peak or peak.inputs[0] is not shifted.inputs[0]:
        return False
    return peak.output.rank == shifted.output.rank and set(peak.attrs.axes) <= set(total.attrs.axes)


def _sign(value: Value, depth: int = 8) -> int:
    """1 if provably positive, 0 if provably not negative, else -1."""
    if value.const is not None:
        return int(np.sign(np.nan_to_num(value.const.array().astype(np.float32), nan=-1).min(initial=1)))
    node = value.producer
    if value.dtype.kind in "bu" or node is None or not depth:
        return 0 if value.dtype.kind in "bu" else -1
    name = node.op.name
    if name == "sizes":
        return int(
            np.sign(min(bounds(size)[0] if isinstance(size, (int, Sym)) else -1 for size in node.attrs.elements))
        )
    if name in _NEVER_NEGATIVE or (name == "mul" and node.inputs[0] is node.inputs[1]):
        return 0
    if name == "pow" and (node.inputs[1].scalar() or 1) % 2 == 0:
        return 0
    if name == "clip":
        return int(np.sign(min(node.attrs.min, node.attrs.max)))
    if name in ("add", "sub") and value.dtype.kind == "f" and (least := _least_beside_a_constant(node)) >= 0:
        return int(least > 0)
    if name == "reduce_sum" and _holds_a_one(node):
        return 1
    if name == "pow" and _sign(node.inputs[0], depth - 1) >= 0:
        # A root comes no nearer to 0 than its operand or 1.
        return _sign(node.inputs[0], depth - 1) if 0 < (node.inputs[1].scalar() or 0) <= 1 else 0
    if name == "take":
        return _sign(node.inputs[0], depth - 1) if node.inputs[0].const is None else -1
    if name in _SUMS_OF_PRODUCTS:
        operands = [x for x in node.inputs if x is not None]
        small = all(x.const is None or x.const.size <= _LARGEST_FILTER_BANK for x in operands)
        if not small or any(_sign(x, depth - 1) < 0 for x in operands):
            return -1
        return _sign(operands[2], depth - 1) if operands[2:] else 0
    if name not in _KEEPS_SIGN or (name == "cast" and value.dtype.kind != "f"):
        return -1
    signs = [_sign(x, depth - 1) for x in node.inputs]
    if name == "sqrt":
        return max(signs[0], 0)
    return max(signs) if name == "maximum" or (name == "add" and min(signs) >= 0) else min(signs)

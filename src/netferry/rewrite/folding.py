"""Rules that fold scales, shifts and frozen norms into weights. The new weights are computed as they are written."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from netferry.ir import Attrs, Node, Quantized, Value, facts
from netferry.ir.sizes import product
from netferry.ops import Builder
from netferry.ops.jumps import can_tie
from netferry.ops.quantization import scaled_weight
from netferry.rewrite.centring import is_far_shift
from netferry.rewrite.cleanup import along, channel_axis
from netferry.rewrite.engine import Rule, Rules
from netferry.rewrite.patterns import const, p

rules = Rules()
_NORMS = ("batch_norm", "group_norm", "layer_norm", "rms_norm")
_MOVES = ("reshape", "transpose")
_LONGEST_DETOUR = 4
# Copies of a weight with no more elements than this cost less than the layers that folding saves.
SMALL_WEIGHT = 1 << 12


def _is_constant(*values: Value | None) -> bool:
    return all(value is None or value.const is not None for value in values)


def sparing_shared_weights(rule: Rule) -> Rule:
    """The rule, except where the layer that it would fold into has a large weight that others use too."""

    def replace(b: Builder, m: Attrs) -> Value | Sequence[Value] | None:
        node = m.root if m.root.op.weighted else m.x.producer
        while node is not None and node.op.name in _MOVES:
            node = node.inputs[0].producer
        weights = [x for x in node.inputs[1:] if x and x.const] if node is not None and node.op.weighted else []
        return None if any(x.const.size > SMALL_WEIGHT and len(x.uses) > 1 for x in weights) else rule.replace(b, m)

    return Rule(rule.pattern, replace, rule.name)


def _rescaled(b: Builder, node: Node, scale: Value | None, shift: Value | None) -> Value | None:
    """The layer's result times `scale` plus `shift`, both with one number for each channel, as one layer."""
    *others, weight, bias = node.inputs + [None] * (node.op.name == "rms_norm")
    if not _is_constant(weight, bias) or node.output.dtype.kind != "f" or (shift and node.op.name == "rms_norm"):
        return None
    if scale is not None:
        bias = bias and b.mul(bias, scale)
        if node.op.name in _NORMS:
            weight = scale if weight is None else b.mul(weight, scale)
        elif node.op.name == "conv_transpose" and node.attrs.groups == 1:
            weight = scaled_weight(b, weight, b.align(scale, 1, weight.rank))
        elif node.op.name == "conv_transpose":
            if isinstance(weight.const, Quantized):
                return None
            grouped = b.unflatten(weight, 0, [node.attrs.groups, -1])
            factors = b.align(b.reshape(scale, (node.attrs.groups, 1, -1)), 0, grouped.rank)
            weight = b.reshape(b.mul(grouped, factors), weight.shape)
        else:
            weight = scaled_weight(b, weight, b.align(scale, 0, weight.rank))
    if shift is not None:
        bias = shift if bias is None else b.add(bias, shift)
    outer, b.origin = b.origin, node.origin
    result = b.emit(node.op, [*others, weight, bias][: len(node.inputs)], node.attrs)[0]
    b.origin = outer
    return result


def _channel_axis(node: Node) -> int | None:
    if node.op.name in ("layer_norm", "rms_norm"):
        return node.attrs.axis if node.attrs.axis == node.output.rank - 1 else None
    return channel_axis(node.output)


def _fold(b: Builder, x: Value, scale: Value | None, shift: Value | None) -> Value | None:
    """Fold constants that broadcast to `x` into the layer that made it, even through reshapes and transposes."""
    detour: list[Node] = []
    source = x
    while len(source.uses) == 1 and (move := source.made_by(*_MOVES)) and len(detour) < _LONGEST_DETOUR:
        detour.append(move)
        source = move.inputs[0]
    node = source.made_by("conv", "conv_transpose", "linear", *_NORMS)
    axis = None if node is None or len(source.uses) != 1 else _channel_axis(node)
    if node is None or axis is None or not isinstance(source.shape[axis], int):
        return None
    vectors = []
    for constant in (scale, shift):
        before = constant and _before_moves(b, constant, x, detour)
        vectors.append(before and along(b, before, source, axis))
        if constant is not None and vectors[-1] is None:
            return None
    result = _rescaled(b, node, *vectors)
    for move in reversed(detour):
        result = result and b.emit(move.op, [result], move.attrs)[0]
    return result


def _before_moves(b: Builder, constant: Value, x: Value, detour: list[Node]) -> Value | None:
    """The constant as it would have to be applied before the moves."""
    if constant.rank > x.rank or constant.scalar() is not None:
        return b.reshape(constant, ()) if constant.rank <= x.rank else None
    constant = b.align(constant, x.rank - constant.rank, x.rank)
    if any(mine not in (1, theirs) for mine, theirs in zip(constant.shape, x.shape)):
        return None
    for move in detour:
        source = move.inputs[0]
        if move.op.name == "transpose":
            constant = b.transpose(constant, [move.attrs.perm.index(axis) for axis in range(source.rank)])
            continue
        varying = [axis for axis, size in enumerate(constant.shape) if size != 1]
        place = _axis_before_reshape(move, varying[0]) if len(varying) == 1 else None
        if place is None:
            return None
        constant = b.align(b.flatten(constant), place, source.rank)
    return constant


def _axis_before_reshape(move: Node, axis: int) -> int | None:
    after, before = move.output.shape, move.inputs[0].shape
    inner = product(after[axis + 1 :])
    return next((i for i, size in enumerate(before) if size == after[axis] and product(before[i + 1 :]) == inner), None)


def _norm_as_map(node: Node) -> tuple[np.ndarray, np.ndarray]:
    # In NumPy, since the builder's checks on these few vectors would take a fifth of a CNN's conversion.
    mean, var, weight, bias = (x and x.const.array() for x in node.inputs[1:])
    with np.errstate(all="ignore"):
        factors = 1 / np.sqrt(var + var.dtype.type(node.attrs.eps)) * (1 if weight is None else weight)
        return factors, (0 if bias is None else bias) - mean * factors


def channel_map(b: Builder, y: Value, x: Value) -> tuple[np.ndarray, np.ndarray] | None:
    """A finite scale and shift for each channel, if `y` is `x` or comes from it by one such step."""
    node, ones = y.producer, np.ones(facts.fixed(x.shape[1]), x.dtype)
    if y is x:
        return ones, 0 * ones
    if node is None or y.shape != x.shape or not _is_constant(*(v for v in node.inputs if v is not x)):
        return None
    found, others = None, [v for v in node.inputs if v is not x]
    if node.op.name == "batch_norm" and len(others) == 4 and node.inputs[0] is x:
        found = _norm_as_map(node)
    elif node.op.name in ("mul", "add", "sub") and len(others) == 1 and (vector := along(b, others[0], x, 1)):
        assert vector.const is not None
        c, sign = vector.const.array(), -1 if node.op.name == "sub" else 1
        found = (
            (c, 0 * ones) if node.op.name == "mul" else (ones, sign * c) if node.inputs[0] is x else (sign * ones, c)
        )
    return found if found is not None and np.isfinite(found).all() else None


@rules(p.batch_norm("x", const("mean"), const("var"), "weight?", "bias?"))
def fold_batch_norm(b: Builder, m: Attrs) -> Value | None:
    if not _is_constant(m.weight, m.bias) or not m.x.made_by("conv", "conv_transpose", "linear", *_NORMS, *_MOVES):
        return None
    scale, shift = map(b.const, _norm_as_map(m.root))
    if (layer := m.x.made_by("conv", "conv_transpose")) and len(m.x.uses) == 1:
        return _rescaled(b, layer, scale, shift)
    return _fold(b, m.x, b.align(scale, 1, m.x.rank), b.align(shift, 1, m.x.rank))


def _is_finite(value: Value) -> bool:
    return value.const is not None and value.const.size <= 1 << 16 and bool(np.isfinite(value.const.array()).all())


@rules(p.mul("x", const("c")))
def fold_scale(b: Builder, m: Attrs) -> Value | None:
    return _fold(b, m.x, m.c, None) if _is_finite(m.c) else None


@rules(p("add", "sub")("x", const("c")))
def fold_shift(b: Builder, m: Attrs) -> Value | None:
    return _fold(b, m.x, None, m.c if m.root.op.name == "add" else b.neg(m.c)) if _is_finite(m.c) else None


@rules(p("conv", "linear")(p("mul", "add")("x", const("c")).once().named("applied"), const("w"), "bias?"))
def fold_into_next_layer(b: Builder, m: Attrs) -> list[Value] | None:
    """A scale or shift of the input channels. A shift would also move the zeros of any padding.

    A far one stays: the weights may be rounded to fp16, and the mean that it removes would multiply their errors.
    """
    a, is_scale = m.root.attrs, m.applied.producer.op.name == "mul"
    if m.x.shape != m.applied.shape or m.x.dtype.kind != "f" or not _is_constant(m.bias) or not _is_finite(m.c):
        return None
    vector, groups = along(b, m.c, m.x, channel_axis(m.root.output)), a.get("groups", 1)
    if vector is None or not (is_scale or all(amount == 0 for amount in a.get("before", ()) + a.get("after", ()))):
        return None
    if is_scale and isinstance(m.w.const, Quantized):
        # A scale for each input channel is none that an integer layer could take.
        return (
            b.emit(m.root.op, [m.x, scaled_weight(b, m.w, b.reshape(m.c, ())), m.bias], a)
            if m.c.const.size == 1
            else None
        )
    spread = b.expand(b.reshape(vector, (groups, 1, -1)), (groups, m.w.shape[0] // groups if groups > 1 else 1, 1))
    scaled = b.mul(m.w, b.align(b.flatten(spread, 0, 2), 0, m.w.rank))
    if is_scale:
        return b.emit(m.root.op, [m.x, scaled, m.bias], a)
    if m.w.const.size > 1 << 22 or is_far_shift(m.applied.producer):
        return None
    shift = b.reduce_sum(scaled, range(1, m.w.rank))
    return b.emit(m.root.op, [m.x, m.w, shift if m.bias is None else b.add(m.bias, shift)], a)


@rules(p.mul(p.mul("x", const("first")).once(), const("second")))
def merge_scales(b: Builder, m: Attrs) -> Value | None:
    """Only moderate factors: a product of extreme ones could overflow where the two steps did not."""
    numbers = [m.first.scalar(), m.second.scalar()]
    moderate = m.x.dtype.itemsize > 2 and all(number is not None and 1e-12 < abs(number) < 1e12 for number in numbers)
    return b.mul(m.x, b.mul(m.first, m.second)) if moderate and not can_tie(m.root.output) else None

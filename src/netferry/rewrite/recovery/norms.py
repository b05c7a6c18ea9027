"""Layer, RMS, group and instance norms, and the weights and biases that follow them."""

from __future__ import annotations

import functools

from netferry.ir import Attrs, Node, Value, sizes
from netferry.ops import Builder
from netferry.rewrite.engine import Rules
from netferry.rewrite.patterns import const, p
from netferry.rewrite.recovery.terms import affine_step, factors, is_close, is_private, reduction, times, without

rules = Rules()
Axes = tuple[int, ...]
_NORMS = p("layer_norm", "rms_norm", "group_norm")


def _base(value: Value, exponent: float) -> Value | None:
    """x, if the value is x to this power: 2, 0.5 or -0.5."""
    node = value.producer
    if node is None:
        return None
    name, inputs = node.op.name, node.inputs
    if {"sqrt": 0.5, "rsqrt": -0.5}.get(name) == exponent or (name == "pow" and inputs[1].scalar() == exponent):
        return inputs[0] if inputs[0].shape == value.shape else None
    if name == "mul" and exponent == 2 and inputs[0] is inputs[1]:
        return inputs[0]
    is_inverse = name == "reciprocal" or (name == "div" and inputs[0].scalar() == 1)
    return _base(inputs[-1], 0.5) if is_inverse and exponent == -0.5 else None


def _mean(value: Value) -> tuple[Value, Axes] | None:
    """(x, axes), if the value is the mean of x, also as a sum over a count."""
    step = affine_step(value)
    if step is None:
        return reduction(value, "reduce_mean")
    summed = reduction(step[0], "reduce_sum")
    count = summed and sizes.product(summed[0].shape[axis] for axis in summed[1])
    return summed if isinstance(count, int) and not step[2] and is_close(step[1] * count, 1, value.dtype) else None


def _uncentered(value: Value, axes: Axes) -> Value | None:
    """x, if the value is x less its mean."""
    node = value.made_by("sub")
    return node.inputs[0] if node and _mean(node.inputs[1]) == (node.inputs[0], axes) else None


def _mean_square(value: Value) -> tuple[Value, Axes] | None:
    mean = _mean(value)
    x = _base(mean[0], 2) if mean else None
    return (x, mean[1]) if mean and x else None


def _statistic(radicand: Value) -> tuple[Value, Axes, float, bool] | None:
    """(x, axes, eps, centered), if the value is eps plus the variance of x, or else its mean square."""
    step = affine_step(radicand)
    spread, eps = (step[0], step[2]) if step and step[1] == 1 and step[2] >= 0 else (radicand, 0.0)
    if found := _mean_square(spread):
        x = _uncentered(*found)
        return x or found[0], found[1], eps, x is not None
    clamp = spread.made_by("relu")
    difference = (clamp.inputs[0] if clamp else spread).made_by("sub")
    if difference and (found := _mean_square(difference.inputs[0])) and (mean := _base(difference.inputs[1], 2)):
        return (*found, eps, True) if _mean(mean) == found else None
    return None


def _normalized(b: Builder, x: Value, axes: Axes, eps: float, centered: bool) -> Value:
    perm = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    y = (b.layer_norm if centered else b.rms_norm)(b.transpose(x, perm), axis=x.rank - len(axes), eps=eps)
    return b.transpose(y, [perm.index(axis) for axis in range(x.rank)])


def _from_product(b: Builder, number: float, parts: list[Value], radicand: Value | None) -> Value | None:
    statistic = radicand and _statistic(radicand)
    if not statistic or number != 1:
        return None
    x, axes, _, centered = statistic
    for part in parts:
        if (_uncentered(part, axes) if centered else part) is x:
            return times(b, _normalized(b, *statistic), without(parts, part))
    return None


@rules(p.mul())
def norm_by_product(b: Builder, m: Attrs) -> Value | None:
    number, parts = factors(m.root.output)
    for part in parts:
        if result := _from_product(b, number, without(parts, part), _base(part, -0.5)):
            return result
    return None


@rules(p.div("top", p("sqrt", "pow")().named("bottom")))
def norm_by_quotient(b: Builder, m: Attrs) -> Value | None:
    number, parts = factors(m.top) if is_private(m.top) else (1, [m.top])
    return _from_product(b, number, parts, _base(m.bottom, 0.5))


@rules(p.add(p.mul("x", "gain").once(), p.sub("bias", p.mul("mean", "gain").once()).once()))
def norm_as_affine_map(b: Builder, m: Attrs) -> Value | None:
    """TensorFlow's spelling: x * gain + (bias - mean * gain), where the gain holds the inverse deviation."""
    number, parts = factors(m.gain)
    for part in parts if number == 1 else ():
        statistic = (radicand := _base(part, -0.5)) and _statistic(radicand)
        if statistic and statistic[3] and _mean(m.mean) == statistic[:2] and statistic[0] is m.x:
            return b.add(times(b, _normalized(b, *statistic), without(parts, part)), m.bias)
    return None


def _fitted(b: Builder, vector: Value, x: Value, start: int, stop: int) -> Value | None:
    """A constant of x's rank in the shape of x's axes start:stop, if it varies along those and no others."""
    inside, outside = vector.shape[start:stop], vector.shape[:start] + vector.shape[stop:]
    fits = inside == x.shape[start:stop] and all(size == 1 for size in outside)
    return b.reshape(vector, inside) if fits else None


_NORM = _NORMS("x").once().named("norm")


@rules(p("mul", "add")(_NORM | p.transpose(_NORM).once().named("moved"), const("c")))
def absorb_affine(b: Builder, m: Attrs) -> Value | None:
    node: Node = m.norm.producer
    op, attrs, inputs, slot = node.op.name, dict(node.attrs), list(node.inputs), 1 + (m.root.op.name == "add")
    if slot >= len(inputs) or any(inputs[slot:]) or m.c.rank > m.x.rank:
        return None
    perm = m.moved.producer.attrs.perm if "moved" in m else range(m.x.rank)
    c = b.transpose(b.align(m.c, m.x.rank - m.c.rank, m.x.rank), [perm.index(axis) for axis in range(m.x.rank)])
    vector = _fitted(b, c, m.x, *((1, 2) if op == "group_norm" else (attrs["axis"], m.x.rank)))
    if vector is None and op == "layer_norm" and attrs["axis"] == 2 and not any(inputs[1:]):
        # Each channel is normalised alone and has its own weight: an instance norm.
        vector, op, attrs = _fitted(b, c, m.x, 1, 2), "group_norm", {"groups": m.x.shape[1], "eps": attrs["eps"]}
    if vector is None:
        return None
    inputs[slot] = vector
    return b.transpose(getattr(b, op)(*inputs, **attrs), perm)


@rules(
    p.reshape(p("layer_norm", "group_norm")(p.reshape("x").named("grouped"), "weight?", "bias?").once().named("norm"))
)
def group_norm(b: Builder, m: Attrs) -> Value | None:
    a, shape = m.norm.producer.attrs, m.root.output.shape
    if min(len(shape), m.grouped.rank) < 2 or shape[0] != m.grouped.shape[0]:
        return None
    groups, channels = m.grouped.shape[1], shape[1]
    if not isinstance(groups, int) or not isinstance(channels, int) or not groups or channels % groups:
        return None
    if a.get("groups") != groups and (a.get("axis") != 2 or m.weight or m.bias or shape != m.x.shape):
        return None
    per_channel = functools.partial(_per_channel, b, channels // groups)
    return b.group_norm(b.reshape(m.x, shape), per_channel(m.weight, 1), per_channel(m.bias, 0), groups, a.eps)


def _per_channel(b: Builder, count: int, per_group: Value | None, neutral: int) -> Value | None:
    if per_group is None or (per_group.const is not None and (per_group.const.array() == neutral).all()):
        return None
    return b.flatten(b.expand(b.unsqueeze(per_group, 1), [count]))

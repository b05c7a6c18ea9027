"""Rules that remove needless work and give each computation one spelling, so that later rules need one pattern."""

from __future__ import annotations

import math

import numpy as np

from netferry.ir import Attrs, Value, sizes
from netferry.ops import Builder
from netferry.ops.declaration import broadcast
from netferry.ops.jumps import feeds_discontinuity
from netferry.rewrite.engine import Rules
from netferry.rewrite.patterns import const, p, scalar

rules = Rules()
_LARGEST_INSPECTED = 1 << 20


def filled_with(value: Value) -> float | None:
    """The one number that a constant repeats, else None. Trained weights are never treated as literals."""
    if value.const is None or not 0 < value.const.size <= _LARGEST_INSPECTED or (value.name and value.const.size > 1):
        return None
    array = value.const.array()
    first = array.flat[0]
    return first.item() if array.flat[-1] == first and (array.size <= 2 or (array == first).all()) else None


@rules(p.reshape(p.reshape("x")))
def merge_reshapes(b: Builder, m: Attrs) -> Value:
    return b.reshape(m.x, m.root.attrs.shape)


@rules(p.transpose(p.transpose("x").named("inner")))
def merge_transposes(b: Builder, m: Attrs) -> Value:
    return b.transpose(m.x, [m.inner.producer.attrs.perm[axis] for axis in m.root.attrs.perm])


@rules(p.sizes(elements=lambda elements: len(elements) == 1))
def item_as_its_tensor(b: Builder, m: Attrs) -> Value | None:
    """A number that was taken from a tensor and only goes back into one needs no target that can make it a size."""
    a = m.root.attrs
    if (symbol := sizes.as_symbol(a.elements[0])) is None or symbol.example is not None:
        return None
    # It is seldom far back, so a model with many of these is not searched whole for each.
    item = m.root.before
    while item is not b.graph.end and not (item.op.name == "item" and item.attrs.size == a.elements[0]):
        item = item.before
    return None if item is b.graph.end else b.cast(b.reshape(item.inputs[0], a.shape), a.dtype)


@rules(p.expand(p.expand("x")))
def merge_expands(b: Builder, m: Attrs) -> Value:
    return b.expand(m.x, m.root.attrs.shape)


@rules(p.expand("x"))
def expand_as_reshape(b: Builder, m: Attrs) -> Value | None:
    shape = m.root.attrs.shape
    return b.reshape(m.x, shape) if sizes.product(shape) == sizes.product(m.x.shape) != 0 else None


@rules(p.cast(p.cast("x").named("middle")))
def merge_casts(b: Builder, m: Attrs) -> Value | None:
    source, middle = m.x.dtype, m.middle.dtype
    rounds = source.kind in "iu" and middle.kind == "f" and middle.itemsize <= source.itemsize
    return b.cast(m.x, m.root.attrs.dtype) if np.can_cast(source, middle) and not rounds else None


@rules(p.slice(p.slice("x").named("inner")))
def merge_slices(b: Builder, m: Attrs) -> Value | None:
    first, second, count = m.inner.producer.attrs, m.root.attrs, m.root.output.shape[m.root.attrs.axis]
    if first.axis != second.axis or count == 0:
        return None
    start, step = first.start + second.start * first.step, first.step * second.step
    return b.slice(m.x, first.axis, start, start + count if step == 1 else start + (count - 1) * step + 1, step)


@rules(p.slice(p.slice_update("x", "update").named("updated")))
def read_back_update(b: Builder, m: Attrs) -> Value | None:
    return m["update"] if m.updated.producer.attrs == m.root.attrs else None


@rules(p.slice_update("x", "new"))
def update_everything(b: Builder, m: Attrs) -> Value | None:
    unchanged = m.new.made_by("slice") and m.new.producer.inputs[0] is m.x and m.new.producer.attrs == m.root.attrs
    return m.new if m.new.shape == m.x.shape else m.x if unchanged else None


@rules(p.concat())
def tidy_concat(b: Builder, m: Attrs) -> Value | None:
    axis, parts = m.root.attrs.axis, m.root.inputs
    source = parts[0].made_by("split")
    if source is not None and source.attrs.axis == axis and source.outputs == parts:
        return source.inputs[0]
    kept = [part for part in parts if part.shape[axis] != 0]
    return b.concat(kept, axis) if 0 < len(kept) < len(parts) else None


@rules(p.take("x", scalar("index")))
def take_one(b: Builder, m: Attrs) -> Value:
    return b.reshape(b.select(m.x, m.root.attrs.axis, m.index.scalar()), m.root.output.shape)


@rules(p("add", "sub", "mul", "div", "pow", "logical_and", "logical_or")("x", const("c")))
def drop_neutral_operand(b: Builder, m: Attrs) -> Value | None:
    neutral = 0 if m.root.op.name in ("add", "sub", "logical_or") else 1
    return b.expand(m.x, m.root.output.shape) if not m.c.name and filled_with(m.c) == neutral else None


@rules(p.where(const("condition"), "x", "y"))
def choose_statically(b: Builder, m: Attrs) -> Value | None:
    choice = filled_with(m.condition)
    return None if choice is None else b.expand(m.x if choice else m.y, m.root.output.shape)


@rules(p.logical_not(p.logical_not("x")) | p.neg(p.neg("x")))
def cancel_negations(b: Builder, m: Attrs) -> Value:
    return m.x


@rules(p("add", "sub", "mul", "div", "maximum", "minimum", "eq", "ne", "gt", "ge", "lt", "le", "where")())
def broadcast_implicitly(b: Builder, m: Attrs) -> list[Value] | None:
    """An operand need not be expanded to a shape that the others give anyway."""
    operands = list(m.root.inputs)
    for index, operand in enumerate(operands):
        if operand.made_by("expand"):
            smaller = operand.producer.inputs[0]
        elif operand.const is not None and operand.const.size > 1 and filled_with(operand) is not None:
            smaller = b.const(filled_with(operand), operand.dtype)
        else:
            continue
        trial = [*operands[:index], smaller, *operands[index + 1 :]]
        if broadcast(*(value.shape for value in trial)) == m.root.output.shape:
            return b.emit(m.root.op, trial, {})
    return None


@rules(p.div("x", const("divisor")))
def multiply_by_reciprocal(b: Builder, m: Attrs) -> Value | None:
    if (
        m.x.dtype == np.float16
        or (m.divisor.name and m.divisor.const.size > 1)
        or m.divisor.const.size > _LARGEST_INSPECTED
    ):
        return None
    magnitudes = np.abs(m.divisor.const.array())
    if feeds_discontinuity(m.root.output) or not ((magnitudes > 1e-30) & (magnitudes < 1e30)).all():
        return None
    return b.mul(m.x, b.reciprocal(m.divisor))


@rules(p.mul("x", "x"))
def square(b: Builder, m: Attrs) -> Value | None:
    return b.pow(m.x, 2) if m.x.dtype.kind == "f" else None


@rules(p("maximum", "minimum")("x", scalar("bound")))
def bound_as_clip(b: Builder, m: Attrs) -> Value | None:
    if m.x.dtype.kind != "f" or math.isnan(m.bound.scalar()) or m.bound.name:
        return None
    return b.clip(m.x, **{"min" if m.root.op.name == "maximum" else "max": m.bound.scalar()})


@rules(p.clip("x", min=0, max=math.inf))
def clip_as_relu(b: Builder, m: Attrs) -> Value:
    return b.relu(m.x)


@rules(p("clip", "relu")(p("clip", "relu")("x").once().named("inner")))
def merge_clips(b: Builder, m: Attrs) -> Value | None:
    (low, high), (outer_low, outer_high) = (
        (node.attrs.get("min", 0), node.attrs.get("max", math.inf)) for node in (m.inner.producer, m.root)
    )
    low, high = max(low, outer_low), min(high, outer_high)
    return b.clip(m.x, low, high) if low <= high and m.x.dtype.kind == "f" else None


@rules(p.matmul("x", const("w")))
def matmul_as_linear(b: Builder, m: Attrs) -> Value | None:
    if any(size != 1 for size in m.w.shape[:-2]):
        return None
    return b.reshape(b.linear(m.x, b.swap(b.reshape(m.w, m.w.shape[-2:]))), m.root.output.shape)


def along(b: Builder, vector: Value, result: Value, axis: int) -> Value | None:
    """A constant as one number for each position on one axis of `result`, if it varies along no other."""
    shape = (1,) * (result.rank - vector.rank) + vector.shape
    if len(shape) > result.rank or any(size != 1 for other, size in enumerate(shape) if other != axis):
        return None
    return b.expand(b.flatten(vector), [result.shape[axis]]) if shape[axis] in (1, result.shape[axis]) else None


def channel_axis(layer: Value) -> int:
    return layer.rank - 1 if layer.made_by("linear") else 1


@rules(p.add(p("linear", "conv", "conv_transpose")("x", "w", None).once().named("layer"), const("c")))
def add_as_bias(b: Builder, m: Attrs) -> list[Value] | None:
    node, bias = m.layer.producer, along(b, m.c, m.layer, channel_axis(m.layer))
    if bias is None or m.c.const.size != m.layer.shape[channel_axis(m.layer)]:
        return None
    b.origin = node.origin
    return b.emit(node.op, [m.x, m.w, bias], node.attrs)


@rules(p.conv(p.pad("x").named("padded"), "w", "bias?"))
def pad_into_conv(b: Builder, m: Attrs) -> Value | None:
    pad, a = m.padded.producer.attrs, m.root.attrs
    own = any(amount != 0 for amount in a.before + a.after)
    if any(amount != 0 for amount in pad.before[:2] + pad.after[:2]) or (pad.mode == "constant" and pad.value != 0):
        return None
    if own and not pad.mode == a.pad_mode == "constant":
        return None
    before, after = ([n + k for n, k in zip(pad[side][2:], a[side])] for side in ("before", "after"))
    return b.conv(m.x, m.w, m.bias, **Attrs(a, before=before, after=after, pad_mode=pad.mode))

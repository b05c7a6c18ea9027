"""Attention: two matrix products around a softmax, with scales, masks and reshapes anywhere between them."""

from __future__ import annotations

import math

import numpy as np

from netferry.ir import Attrs, Node, Shape, Value, facts, sizes
from netferry.ops import Builder
from netferry.rewrite.engine import Rules
from netferry.rewrite.patterns import const, p
from netferry.rewrite.recovery.masks import ABSORBING, Step, combined_mask, is_causal, may_hide_rows
from netferry.rewrite.recovery.terms import LONGEST, affine_step, is_private

rules = Rules()


def _regrouped(value: Value) -> Value | None:
    """The operand of a reshape that changes only the axes before the last two."""
    node = value.made_by("reshape")
    fits = node and min(value.rank, node.inputs[0].rank) >= 2 and node.inputs[0].shape[-2:] == value.shape[-2:]
    return node.inputs[0] if node and fits else None


def _scaled(value: Value) -> tuple[Value, float] | None:
    step = affine_step(value) if is_private(value) else None
    return step[:2] if step and step[1] > 0 and not step[2] else None


def _softmax(weights: Value) -> tuple[Node, bool] | None:
    """The softmax that gives these weights and nothing else, and whether its NaNs become zeros."""
    guarded, uses = False, 1
    for _ in range(LONGEST):
        node = weights.producer
        if node is None or len(weights.uses) != uses:
            return None
        if node.op.name == "softmax":
            return (node, guarded) if node.attrs.axis == weights.rank - 1 else None
        test = node.inputs[0].made_by("isnan") if node.op.name == "where" else None
        if test and test.inputs[0] is node.inputs[2] and node.inputs[1].scalar() == 0 and is_private(test.output):
            weights, guarded, uses = node.inputs[2], True, 2
        elif inner := _regrouped(weights):
            weights, uses = inner, 1
        else:
            return None
    return None


def _scores(value: Value, depth: int = LONGEST) -> tuple[Node, list[Step]] | None:
    """The product of queries and keys behind a value, and what is done to it on the way."""
    node = value.producer
    if node is None or not depth or not is_private(value):
        return None
    if node.op.name == "matmul":
        return node, []
    choices: list[tuple[Value, Step]] = []
    if inner := _regrouped(value):
        choices = [(inner, Step("reshape", value.shape))]
    elif scaled := _scaled(value):
        choices = [(scaled[0], Step("scale", value.shape, number=scaled[1]))]
    elif node.op.name == "add":
        choices = [(x, Step("add", value.shape, term)) for x, term in (node.inputs, node.inputs[::-1])]
    elif node.op.name == "sub":
        choices = [(node.inputs[0], Step("sub", value.shape, node.inputs[1]))]
    elif node.op.name == "where":
        condition, first, second = node.inputs
        for kind, x, fill in (("keep", first, second), ("hide", second, first)):
            choices += [] if fill.scalar() is None else [(x, Step(kind, value.shape, condition, fill.scalar()))]
    for x, step in choices:
        if (step.kind == "reshape" or x.shape == value.shape) and (found := _scores(x, depth - 1)):
            return found[0], [*found[1], step]
    return None


def _in_batch(b: Builder, x: Value, own: Shape, batch: Shape, shares_heads: bool = False) -> Value:
    """An operand of a product whose leading axes are `own`, with the leading axes `batch`."""
    if shares_heads and own == batch and (x.rank < 3 or x.shape[-3] == 1):
        own = batch = (*batch[:-1], 1)
    return b.reshape(b.expand(x, own + x.shape[-2:]), batch + x.shape[-2:])


def _keys(b: Builder, columns: Value) -> tuple[Value, float]:
    """The keys as rows, and the scale that they carried."""
    batch, scale = columns.shape[:-2], 1.0
    for _ in range(LONGEST):
        if columns.dtype != np.float16 and (scaled := _scaled(columns)):
            columns, scale = scaled[0], scale * scaled[1]
        else:
            columns = _regrouped(columns) or columns
    keys = b.swap(columns)
    return b.reshape(keys, batch + keys.shape[-2:]), scale


def _attention(b: Builder, weights: Value, values: Value, result_batch: Shape) -> Value | None:
    softmax = _softmax(weights)
    scores = softmax and _scores(softmax[0].inputs[0])
    if not softmax or not scores or weights.shape[:-2] != result_batch:
        return None
    product, steps = scores
    batches = [product.output.shape[:-2], result_batch, *(step.shape[:-2] for step in steps)]
    batch = next((shape for shape in batches if len(shape) == 2), batches[0] or (1,))
    q, (k, scale) = _in_batch(b, product.inputs[0], batches[0], batch), _keys(b, product.inputs[1])
    k, v = _in_batch(b, k, batches[0], batch, True), _in_batch(b, values, result_batch, batch, True)
    if k.shape[-3] != v.shape[-3]:
        k, v = (b.expand(x, batch + x.shape[-2:]) for x in (k, v))
    mask, alive = combined_mask(b, steps, batch, q.dtype)
    scale *= math.prod(step.number for step in steps if step.kind == "scale")
    zero_rows = softmax[1] and mask is not None and may_hide_rows(mask)
    y = b.attention(q if alive is None else b.mul(q, alive), k, v, mask, scale, False, zero_rows)
    return b.reshape(y, result_batch + y.shape[-2:])


_WEIGHTS = p("softmax", "where", "reshape")().named("weights")
_SWAPPED_WEIGHTS = p.transpose(_WEIGHTS, perm=lambda perm: perm[:-2] == tuple(range(len(perm) - 2))).once()


@rules(p.matmul(_WEIGHTS, "values"))
def attention(b: Builder, m: Attrs) -> Value | None:
    return _attention(b, m.weights, m["values"], m.root.output.shape[:-2])


@rules(p.matmul("columns", _SWAPPED_WEIGHTS))
def transposed_attention(b: Builder, m: Attrs) -> Value | None:
    """Convolutional models keep the features first, and multiply the other way round."""
    y = _softmax(m.weights) and _attention(b, m.weights, b.swap(m.columns), m.root.output.shape[:-2])
    return b.swap(y) if y else None


@rules(p.attention())
def absorb_scale(b: Builder, m: Attrs) -> Value | None:
    """Not in float16, where scaling first keeps the scores from overflowing."""
    inputs, a = list(m.root.inputs), m.root.attrs
    for index in (0, 1) if inputs[0].dtype != np.float16 else ():
        if scaled := _scaled(inputs[index]):
            inputs[index] = scaled[0]
            return b.attention(*inputs, **Attrs(a, scale=a.scale * scaled[1]))
    return None


@rules(p.attention("q", "k", "v", const("mask")))
def drop_plain_mask(b: Builder, m: Attrs) -> Value | None:
    mask, a = m.mask.const.array(), m.root.attrs
    visible, hidden = (mask, ~mask) if mask.dtype == bool else (mask == 0, mask <= np.float32(-ABSORBING))
    causal = is_causal(visible, hidden, m.q.shape[-2], m.k.shape[-2])
    if not causal and not visible.all():
        return None
    return b.attention(m.q, m.k, m.v, None, a.scale, a.causal or not visible.all())


def _unrepeated(b: Builder, x: Value) -> Value | None:
    """The heads of which `x` repeats each several times in a row."""
    batch, heads, matrix = x.shape[:-3], x.shape[-3], x.shape[-2:]
    take = x.made_by("take")
    if take and take.attrs.axis == x.rank - 3 and take.inputs[1].rank == 1 and take.inputs[1].const is not None:
        count, places = take.inputs[0].shape[-3], take.inputs[1].const.array()
        fits = isinstance(count, int) and np.array_equal(places, np.arange(count).repeat(len(places) // max(count, 1)))
        return take.inputs[0] if fits else None
    node = (_regrouped(x) or x).made_by("expand", "tile")
    if node is None or node.output.rank < 3:
        return None
    source, shape = node.inputs[0], node.output.shape
    count = sizes.exact_quotient(heads, shape[-3])
    if count is None or (1,) * (len(shape) - source.rank) + source.shape != (*shape[:-3], 1, *matrix):
        return None
    return b.reshape(source, (*batch, count, *matrix))


@rules(p.attention("q", "k", "v", "mask?"))
def group_heads(b: Builder, m: Attrs) -> Value | None:
    k, v = _unrepeated(b, m.k), _unrepeated(b, m.v)
    if k is None or v is None or not facts.holds(k.shape[-3], "==", v.shape[-3]):
        return None
    return b.attention(m.q, k, v, m.mask, **m.root.attrs)

"""Rules that give convolutions less to do on any runtime. `python -m tools.bench.convolutions` measures each."""

from __future__ import annotations

import functools
import itertools
import math
from typing import TypeGuard

import numpy as np

from netferry.ir import Attrs, Node, Quantized, Size, Value, sizes, tensor
from netferry.ops import Builder
from netferry.rewrite.engine import Rules
from netferry.rewrite.folding import SMALL_WEIGHT, channel_map
from netferry.rewrite.patterns import p

rules = Rules()
_MOST_BRANCHES = 8
_LONGEST_DETOUR = 4
# From so many input channels on, the products that a smaller image saves outweigh resizing more channels than before.
_MANY_INPUTS = 32


def is_rewritable(node: Node | None) -> TypeGuard[Node]:
    """Whether it is a convolution in full floats, whose weights are not too large to copy where others use them too."""
    if node is None or node.op.name != "conv" or node.output.dtype.kind != "f" or node.output.dtype.itemsize < 4:
        return False
    weights = [x for x in node.inputs[1:] if x is not None]
    plain = all(x.const is not None and not isinstance(x.const, Quantized) for x in weights)
    a = node.attrs
    if not plain or a.pad_mode != "constant" or not sizes.is_static(a.before + a.after):
        return False
    return all(x.const.size and (len(x.uses) == 1 or x.const.size <= SMALL_WEIGHT) for x in weights)


@rules(p.add())
def merge_branches(b: Builder, m: Attrs) -> Value | None:
    """Of a sum over one input, a convolution takes in each smaller one, and the input itself, as in RepVGG."""
    terms = _terms(m.root)
    for (first, host), (second, guest) in itertools.permutations(enumerate(terms), 2):
        layer = host.producer
        if len(host.uses) == 1 and is_rewritable(layer) and host.shape == guest.shape == m.root.output.shape:
            found = _as_weights_of(b, layer, guest)
            if found is not None:
                (x, w, bias), (extra, shift) = layer.inputs, found
                rest = [term for index, term in enumerate(terms) if index not in (first, second)]
                # A layer that bears the host's name must give the host's result or the whole sum.
                b.origin = b.origin if rest else layer.origin
                bias = b.add(bias, shift) if bias and shift else bias or shift
                result = b.conv(x, b.add(w, extra), bias, **layer.attrs)
                b.origin = m.root.origin
                return functools.reduce(b.add, rest, result)
    return None


def _terms(root: Node) -> list[Value]:
    terms, pending = list[Value](), root.inputs[::-1]
    while pending:
        term = pending.pop()
        if term.made_by("add") and len(term.uses) == 1 and len(terms) + len(pending) + 2 <= _MOST_BRANCHES:
            pending += term.producer.inputs[::-1]
        else:
            terms.append(term)
    return terms


def _as_weights_of(b: Builder, host: Node, guest: Value) -> tuple[Value, Value | None] | None:
    """The weight and the bias with which the host would compute the guest."""
    (x, w, _), a, node = host.inputs, host.attrs, guest.producer
    if guest is not x and (node is None or x not in node.inputs or len(guest.uses) > 1):
        return None
    if guest is not x and is_rewritable(node) and (node.attrs.strides, node.attrs.groups) == (a.strides, a.groups):
        weight, bias = node.inputs[1:]
        reaches = list(map(_reach, weight.shape[2:], node.attrs.dilations, node.attrs.before))
    elif max(a.strides) == 1 and guest.shape == x.shape and (found := channel_map(b, guest, x)) is not None:
        scale, bias, reaches = b.const(found[0], w.dtype), b.const(found[1], w.dtype), [(0,)] * (x.rank - 2)
        own_input = b.eq(b.const(np.arange(w.shape[0])[:, None] % w.shape[1]), b.const(np.arange(w.shape[1])))
        weight = b.align(b.mul(b.cast(own_input, w.dtype), b.unsqueeze(scale, 1)), 0, w.rank)
    else:
        return None
    own = list(map(_reach, w.shape[2:], a.dilations, a.before))
    if not all(set(theirs) <= set(mine) for theirs, mine in zip(reaches, own)):
        return None
    places = tuple(tuple(map(mine.index, theirs)) for theirs, mine in zip(reaches, own))
    return b.graph.constant(tensor.rowwise(_placed, [weight.const], w.shape, w.dtype, w.shape[2:], places)), bias


def _reach(taps: int, dilation: int, before: int) -> tuple[int, ...]:
    """Where the first window reads along one axis."""
    return tuple(tap * dilation - before for tap in range(taps))


def _placed(rows: np.ndarray, kernel: tuple[int, ...], places: tuple[tuple[int, ...], ...]) -> np.ndarray:
    result = np.zeros((*rows.shape[:2], *kernel), rows.dtype)
    result[np.ix_(range(len(rows)), range(rows.shape[1]), *places)] = rows
    return result


@rules(p.conv("x", "w", "bias?", before=lambda before: any(amount != 0 for amount in before)))
def drop_idle_taps(b: Builder, m: Attrs) -> Value | None:
    """Taps that only ever see padding, as those of a wide dilation do on a small image."""
    a, counts = m.root.attrs, m.root.output.shape[2:]
    if not sizes.is_static(m.w.shape + a.before + a.after):
        return None
    idle = list(map(_idle_taps, m.x.shape[2:], counts, m.w.shape[2:], a.strides, a.dilations, a.before, a.after))
    kernel = [taps - sum(ends) for taps, ends in zip(m.w.shape[2:], idle)]
    # Depthwise kernels are written for the usual squares, so it takes more to pay there.
    if math.prod(kernel) > math.prod(m.w.shape[2:]) * (2 / 3 if a.groups == 1 else 1 / 3) or not is_rewritable(m.root):
        return None
    weight = m.w
    for axis, ((first, _), taps) in enumerate(zip(idle, kernel), 2):
        weight = b.narrow(weight, axis, first, taps)
    before, after = (
        [amount - ends[side] * step for amount, ends, step in zip(amounts, idle, a.dilations)]
        for side, amounts in enumerate((a.before, a.after))
    )
    dilations = [step if taps > 1 else 1 for step, taps in zip(a.dilations, kernel)]
    return b.conv(m.x, weight, m.bias, **Attrs(a, before=before, after=after, dilations=dilations))


def _idle_taps(size: Size, count: Size, taps: int, stride: int, step: int, before: int, after: int) -> tuple[int, int]:
    """How many there are at each end of one axis, as far as the padding can shrink by them."""
    if not isinstance(size, int) or not isinstance(count, int):
        return 0, 0
    reach = _reach(taps, step, before)
    first = min(sum(at + (count - 1) * stride < 0 for at in reach), before // step, taps - 1)
    return first, min(sum(at >= size for at in reach), after // step, taps - 1 - first)


@rules(p.conv((p.resize().once() | p.concat(axis=1).once()).named("x"), "w", "bias?", groups=1))
def convolve_before_enlarging(b: Builder, m: Attrs) -> Value | None:
    """A 1x1 convolution and a resize commute. A resized part of a concatenation gets its share of the weight."""
    a = m.root.attrs
    if not is_rewritable(m.root) or set(m.w.shape[2:] + a.strides) != {1} or any(a.before + a.after):
        return None
    parts = m.x.producer.inputs if m.x.made_by("concat") else [m.x]
    at = next((index for index, part in enumerate(parts) if _gains_from_order(part, m.w.shape[0])), None)
    if at is None or not sizes.is_static(part.shape[1] for part in parts):
        return None
    shares, resize = b.split(m.w, 1, [part.shape[1] for part in parts]), parts[at].producer
    enlarged = b.resize(b.conv(resize.inputs[0], shares[at], m.bias), **resize.attrs)
    if len(parts) == 1:
        return enlarged
    others = [row[:at] + row[at + 1 :] for row in (parts, shares)]
    rest, weight = (b.concat(row, 1) if len(row) > 1 else row[0] for row in others)
    return b.add(b.conv(rest, weight), enlarged)


def _gains_from_order(part: Value, outputs: int) -> bool:
    if (resize := part.made_by("resize")) is None or len(part.uses) > 1 or not isinstance(part.shape[1], int):
        return False
    before, after = (sizes.example(sizes.product(x.shape[2:])) for x in (resize.inputs[0], part))
    return bool(before and after and after >= 2 * before) and part.shape[1] >= min(outputs, _MANY_INPUTS)


@rules(p.conv("x", "w", "bias?", groups=1))
def fold_channel_order(b: Builder, m: Attrs) -> Value | None:
    """A shuffle, or a swap from BGR to RGB, goes into the weight, even past a normalisation or an activation."""
    detour, x = list[Node](), m.x
    while (order := _channel_order(x.producer)) is None:
        node = x.producer
        if node is None or not node.op.elementwise or len(x.uses) > 1 or len(detour) == _LONGEST_DETOUR:
            return None
        varying = [operand for operand in node.inputs if operand is not None and operand.const is None]
        if len(varying) != 1 or varying[0].shape != x.shape:
            return None
        detour.append(node)
        x = varying[0]
    if not is_rewritable(m.root):
        return None
    back, result = np.argsort(order), x.producer.inputs[0]
    for node in reversed(detour):
        operands = [v and (_reordered(b, v, back, x) if v.const else result) for v in node.inputs]
        result = b.emit(node.op, operands, node.attrs)[0]
    weight = tensor.rowwise(np.take, [m.w.const], m.w.shape, m.w.dtype, tuple(back.tolist()), 1)
    return b.conv(result, b.graph.constant(weight), m.bias, **m.root.attrs)


def _reordered(b: Builder, constant: Value, order: np.ndarray, x: Value) -> Value:
    axis = constant.rank - x.rank + 1
    return constant if axis < 0 or constant.shape[axis] == 1 else b.take(constant, order, axis)


def _channel_order(node: Node | None) -> np.ndarray | None:
    """Which of its operand's channels each channel of the result is, if the node only reorders those."""
    if node is None or node.op.name not in ("channel_shuffle", "flip", "take"):
        return None
    a, x = node.attrs, node.inputs[0]
    if x.shape != node.output.shape or not isinstance(x.shape[1], int):
        return None
    channels = np.arange(x.shape[1])
    if node.op.name == "channel_shuffle":
        return channels.reshape(a.groups, -1).T.ravel()
    if node.op.name == "flip":
        return channels[::-1] if a.axes == (1,) else None
    if a.axis != 1 or node.inputs[1].const is None:
        return None
    order = node.inputs[1].const.array().astype(np.int64)
    order = np.where(order < 0, order + len(channels), order)
    return order if np.array_equal(np.sort(order), channels) else None

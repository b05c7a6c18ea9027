"""Changes to the graph that give ncnn's convolutions the channel counts at which they are fast."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from netferry.ir import Attrs, Graph, Node, Tensor, Value, facts
from netferry.ops import Builder
from netferry.ops.declaration import with_size
from netferry.rewrite.convolutions import is_rewritable
from netferry.writers.ncnn.kernels import PACK, WIDE_PACK
from netferry.writers.ncnn.ranges import Range, Ranges
from netferry.writers.plan import Plan

# Preparing the input is a large share of a convolution with up to so many outputs, and so many inputs for each.
_FEW_OUTPUTS, _INPUTS_EACH = 64, 4


def merge_siblings(graph: Graph, plan: Plan) -> None:
    """Narrow convolutions over the same windows of one input, as in a detector's head, become one and a Slice."""
    families: dict[Hashable, list[Node]] = {}
    for node in graph:
        shares_input = node.op.name == "conv" and len(node.inputs[0].uses) > 1
        if shares_input and _is_narrow(node) and not plan.keeping(node.origin.path, node.origin):
            families.setdefault((node.inputs[0], node.inputs[1].shape[2:], *node.attrs.values()), []).append(node)
    for siblings in (family for family in families.values() if len(family) > 1):
        first, weights = siblings[0], [node.inputs[1] for node in siblings]
        b, counts = Builder(graph, first.origin, first), [w.shape[0] for w in weights]
        biases = [node.inputs[2] or b.full([count], 0, node.output.dtype) for node, count in zip(siblings, counts)]
        merged = b.conv(first.inputs[0], b.concat(weights, 0), b.concat(biases, 0), **first.attrs)
        for node, part in zip(siblings, b.split(merged, 1, counts)):
            part.name = node.output.name
            node.output.replace_with(part)
            graph.remove(node)


def _is_narrow(node: Node) -> bool:
    if not is_rewritable(node) or node.attrs.groups > 1 or node.output.rank != 4 or node.output.shape[2:] == (1, 1):
        return False
    outputs, inputs = node.inputs[1].shape[:2]
    return bool(outputs <= _FEW_OUTPUTS and inputs >= _INPUTS_EACH * outputs)


def fill_packs(graph: Graph) -> None:
    """A depthwise layer has vector kernels only for whole packs. Where its channels come from plain convolutions and go
    only to such, it gets more: the first give zeros there, and the last weigh them with zeros.
    """
    ranges, seen = None, set[Value]()
    for node in graph:
        count = node.attrs.groups if node.op.name == "conv" else 0
        if count > PACK and count % PACK and _is_depthwise(node) and node.output not in seen:
            ranges = ranges or Ranges(graph)
            if values := _closed_region(node.output, ranges, seen):
                wide = count + -count % WIDE_PACK
                _widen(graph, values, wide if wide - count <= count // WIDE_PACK else count + -count % PACK)


def _is_depthwise(node: Node) -> bool:
    return is_rewritable(node) and node.inputs[1].shape[:2] == (node.attrs.groups, 1) and node.attrs.groups > 1


def _is_dense(node: Node) -> bool:
    return is_rewritable(node) and node.attrs.groups == 1


def _keeps_channels_apart(node: Node) -> bool:
    if node.op.name == "reduce_mean":
        return bool(node.attrs.keepdims and min(node.attrs.axes, default=0) > 1)
    if getattr(node.op, "elementwise", False):
        y = node.output
        return all(x.scalar() is not None or (x.rank, x.shape[1:2]) == (y.rank, y.shape[1:2]) for x in node.inputs)
    return node.op.name in ("pool", "adaptive_pool") or _is_depthwise(node)


def _closed_region(start: Value, ranges: Ranges, seen: set[Value]) -> list[Value]:
    """The values that share these channels. Nothing, unless plain convolutions bound them on every side."""
    found, pending = dict[Value, None](), [start]
    while pending:
        value = pending.pop()
        if value in found:
            continue
        # A zero weight does not hide an infinity.
        if value in seen or value.producer is None or value.dtype.kind != "f" or ranges[value] != Range.FINITE:
            return []
        found[value] = None
        seen.add(value)
        for node in (node for node in (value.producer, *value.users) if not _is_dense(node)):
            if not _keeps_channels_apart(node):
                return []
            operands = node.inputs[:1] if node.op.weighted else [x for x in node.inputs if x.scalar() is None]
            pending += [*operands, node.output]
    return list(found)


def _widen(graph: Graph, values: list[Value], count: int) -> None:
    b = Builder(graph)

    def extend(node: Node, index: int, axis: int) -> None:
        if (weight := node.inputs[index]) is not None:
            more = facts.fixed_shape(with_size(weight.shape, axis, count - weight.shape[axis]))
            zeros = graph.constant(Tensor.of(np.broadcast_to(weight.dtype.type(0), more)))
            node.set_input(index, b.concat([weight, zeros], axis))

    for value in values:
        value.shape = with_size(value.shape, 1, count)
        if maker := value.made_by("conv"):
            maker.attrs = Attrs(maker.attrs, groups=count if maker.attrs.groups > 1 else 1)
            extend(maker, 1, 0)
            extend(maker, 2, 0)
        for user in value.users:
            if user.op.name == "conv" and user.attrs.groups == 1:
                extend(user, 1, 1)

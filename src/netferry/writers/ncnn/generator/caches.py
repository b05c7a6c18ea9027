"""A decoder's caches in the forms that ncnn can start from nothing, although no blob may be empty."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from netferry.errors import Decline
from netferry.ir import Attrs, Graph, Node, Sym, Type, Value, sizes
from netferry.ops import Builder
from netferry.ops.attributes import Float
from netferry.ops.declaration import Op, with_size
from netferry.ops.linear import attention_bias
from netferry.rewrite import prune
from netferry.writers.generating import PAST
from netferry.writers.ncnn import releases
from netferry.writers.ncnn.matrices import mask_blob
from netferry.writers.ncnn.target import Ncnn
from netferry.writers.ncnn.views import View

# An input whose length is one more than the count of earlier tokens. Its values are not read.
POSITION = "position"


class Cached(NamedTuple):
    """`opaque` names the caches that SDPA keeps in a layout of its own. Each other one leads with a row of padding."""

    graph: Graph
    position: Sym
    opaque: list[str]


def _lowered(t: Ncnn, a: Attrs, q: Value, k: Value, v: Value, mask: Value, *past: Value) -> list[View]:
    bias, _ = attention_bias(t, Attrs(causal=False, zero_masked_rows=False), q, k, mask)
    assert bias is not None
    blobs = [t.get(x, x.shape[1:]) for x in (q, k, v)]
    blobs += [mask_blob(t, bias, q, mask.shape[-1]), *(t.view(x).blob for x in past)]
    shapes = [value.shape for value in t.node.outputs]
    results = t.layer_with_outputs("SDPA", blobs, [x[1:] for x in shapes], attn_mask=True, scale=a.scale, kv_cache=True)
    return list(map(View.of, results, shapes))


class _CachedAttention(Op):
    """Not in the op set: the caches mean something only to the layer that made them."""

    name = "cached_attention"
    inputs = ("q", "k", "v", "mask", "past_k", "past_v")
    outputs = ("y", "present_k", "present_v")
    attrs = {"scale": Float()}
    lowerings = {"ncnn": _lowered}

    def infer(self, a: Attrs, q: Value, k: Value, v: Value, mask: Value, *past: Value) -> list[Type]:
        return [Type(q.dtype, (*q.shape[:-1], v.shape[-1])), *(x.type for x in past)]


def with_caches(decoder: Graph, past: Sym, release: int) -> Cached:
    position = sizes.symbol(POSITION, (sizes.example(past) or 0) + 1)
    (symbol,) = sizes.symbols_in([past])
    graph, opaque = decoder.copy({symbol: position - 1}), list[str]()
    joins = {x: _join_of(x) for x in graph.inputs if x.name.startswith(PAST)}
    if releases.need("SDPA", {"kv_cache": True}, [3]).release <= release:
        unknown = sizes.symbol("cached", 1)
        for node in [node for node in graph if _can_cache(node, joins)]:
            keys, values = (x.producer for x in node.inputs[1:3])
            for x in keys.inputs[0], values.inputs[0]:
                x.shape = with_size(x.shape, 2, unknown)
                opaque.append(x.name)
            given = [node.inputs[0], keys.inputs[1], values.inputs[1], node.inputs[3], keys.inputs[0], values.inputs[0]]
            results = Builder(graph, node.origin, node).emit(_CachedAttention(), given, {"scale": node.attrs.scale})
            for old, new in zip((node.output, keys.output, values.output), results):
                old.replace_with(new)
    for x, join in joins.items():
        if x.name not in opaque:
            _pad(graph, x, join)
    prune(graph)
    graph.inputs.insert(1, Value(np.float32, [position], POSITION))
    return Cached(graph, position, opaque)


def _join_of(past: Value) -> Node:
    join, *others = past.users
    if others or join.op.name != "concat" or join.inputs[0] is not past or join.attrs.axis != past.rank - 2:
        raise Decline(f"it uses {past.name} for more than adding to it")
    return join


def _can_cache(node: Node, joins: dict[Value, Node]) -> bool:
    if node.op.name != "attention" or node.attrs.causal or node.attrs.zero_masked_rows or not node.attrs.scale:
        return False
    q, k, v, mask = node.inputs
    is_own = [x.producer in joins.values() and len(x.producer.inputs) == 2 and len(x.uses) == 2 for x in (k, v)]
    has_mask = mask is not None and mask.const is None and mask.shape[-1:] == k.shape[-2:-1]
    return all(is_own) and has_mask and q.rank == 4 and q.shape[0] == 1


def _pad(graph: Graph, past: Value, join: Node) -> None:
    axis, joined = join.attrs.axis, join.output
    readers, length = [use for use in joined.uses if use[0] is not graph.end], joined.shape[axis]
    for x in past, joined:
        x.shape = with_size(x.shape, axis, x.shape[axis] + 1)
    unpadded = Builder(graph, join.origin, join.after).narrow(joined, axis, 1, length)
    for node, index in readers:
        node.set_input(index, unpadded)

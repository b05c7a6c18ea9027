"""Attention and rotary embeddings."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from netferry.formats.onnx import BFLOAT16
from netferry.ir import Size, Value, facts
from netferry.ops import Builder
from netferry.readers.onnx.elementwise import widened
from netferry.readers.onnx.importer import Call, imports
from netferry.readers.onnx.tensors import dtype_of


def split_heads(b: Builder, x: Value, heads: Size) -> Value:
    return b.swap(b.unflatten(x, 2, [heads, x.shape[2] // heads]), 1, 2)


def merge_heads(b: Builder, x: Value) -> Value:
    return b.flatten(b.swap(x, 1, 2), 2)


def default_scale(q: Value) -> float:
    return 1 / math.sqrt(facts.fixed(q.shape[-1], "the size of a head"))


@imports("Attention")
def _attention(b: Builder, n: Call, q: Value, k: Value, v: Value, *optional: Any) -> tuple[Value, ...]:
    mask, past_k, past_v, lengths = (*optional, *[None] * 4)[:4]
    is_packed, heads, shared = q.rank == 3, n.get("q_num_heads"), n.get("kv_num_heads")
    if is_packed:
        q, k, v = split_heads(b, q, heads), split_heads(b, k, shared), split_heads(b, v, shared)
    if past_k is not None:
        k, v = b.concat([past_k, k], 2), b.concat([past_v, v], 2)
    scale, cap, stage = n.get("scale") or default_scale(q), n.get("softcap", 0.0), n.get("qk_matmul_output_mode", 0)
    mask, causal = _mask(b, n, q, k, mask, 0 if past_k is None else past_k.shape[2], lengths)
    precision = n.get("softmax_precision")
    working = q.dtype if precision in (None, BFLOAT16) else dtype_of(precision)
    if cap or n.wants(3):
        y, stages = _spelled_out(b, q, k, v, _with_causal(b, q, k, mask) if causal else mask, scale, cap, working)
        extra = [b.cast(stages[stage], q.dtype)]
    else:
        keys = k
        if q.dtype == np.float16 and scale > 0:
            # As the specification says, so that the scores do not overflow.
            q, keys, scale = b.mul(q, math.sqrt(scale)), b.mul(k, math.sqrt(scale)), 1
        y, extra = b.attention(q, keys, b.cast(v, q.dtype), mask, scale, causal, mask is not None), []
    return (merge_heads(b, y) if is_packed else y, k, v, *extra)


def _mask(b: Builder, n: Call, q: Value, k: Value, mask: Any, past: Size, lengths: Any) -> tuple[Any, bool]:
    """Every restriction as one mask, but for plain causality, which is returned as a flag."""
    causal, left, right = n.get("is_causal", 0), n.get("left_window_size", -1), n.get("right_window_size", -1)
    if mask is not None:
        mask = mask if mask.dtype == bool else b.cast(mask, q.dtype)
        mask = b.pad_axis(mask, -1, 0, k.shape[2] - mask.shape[-1], value=0 if mask.dtype == bool else -math.inf)
    if past == 0 and lengths is None and left < 0 and right < 0:
        return mask, bool(causal)
    keys, lengths = b.iota(k.shape[2]), lengths and b.align(lengths, 0, 4)
    queries = b.add(b.unsqueeze(b.iota(q.shape[2]), 1), past if lengths is None else b.sub(lengths, q.shape[2]))
    visible = [] if lengths is None else [b.lt(keys, lengths)]
    visible += [b.le(keys, b.add(queries, 0 if causal else right))] if causal or right >= 0 else []
    visible += [b.ge(keys, b.sub(queries, left))] if left >= 0 else []
    return functools.reduce(functools.partial(restricted, b), visible, mask), False


def restricted(b: Builder, mask: Value | None, visible: Value) -> Value:
    if mask is None:
        return visible
    return b.logical_and(mask, visible) if mask.dtype == bool else b.where(visible, mask, -math.inf)


def _with_causal(b: Builder, q: Value, k: Value, mask: Value | None) -> Value:
    return restricted(b, mask, b.le(b.iota(k.shape[2]), b.unsqueeze(b.iota(q.shape[2]), 1)))


def _spelled_out(
    b: Builder, q: Value, k: Value, v: Value, mask: Any, scale: float, cap: float, working: np.dtype
) -> tuple[Value, list[Value]]:
    """The result, and the scores after each stage."""
    group = (q.shape[1] // k.shape[1], 1, 1)
    k, v = (b.flatten(b.expand(b.unsqueeze(x, 2), group), 1, 3) for x in (k, v))
    raw = b.mul(b.matmul(widened(b, q), b.swap(widened(b, k))), scale)
    capped = biased = b.mul(b.tanh(b.div(raw, cap)), cap) if cap else raw
    if mask is not None:
        mask = b.where(mask, b.const(0, raw.dtype), -math.inf) if mask.dtype == bool else b.cast(mask, raw.dtype)
        biased = b.add(capped, mask)
    weights = b.cast(b.softmax(b.cast(biased, np.promote_types(working, raw.dtype)), -1), raw.dtype)
    if mask is not None:
        weights = b.where(b.eq(b.reduce_max(mask, [-1], True), -math.inf), 0, weights)
    return b.cast(b.matmul(weights, b.cast(v, raw.dtype)), q.dtype), [raw, capped, biased, weights]


@imports("RotaryEmbedding")
def rotary_embedding(b: Builder, n: Call, x: Value, cos: Value, sin: Value, positions: Value | None = None) -> Value:
    count, width = n.get("num_heads"), n.get("rotary_embedding_dim", 0)
    heads = x if x.rank == 4 else b.unflatten(x, 2, [count, x.shape[2] // count] if count else [-1, 2 * cos.shape[-1]])
    half = (width or heads.shape[3]) // 2
    cos, sin = (table if positions is None else b.take(table, positions) for table in (cos, sin))
    cos, sin = (b.unsqueeze(b.slice(table, -1, 0, half), 1 if x.rank == 4 else 2) for table in (cos, sin))
    interleaved = n.get("interleaved", 0)
    if interleaved:
        real, imaginary = (b.slice(heads, 3, start, 2 * half, 2) for start in (0, 1))
    else:
        real, imaginary = (b.narrow(heads, 3, start, half) for start in (0, half))
    parts = [b.sub(b.mul(cos, real), b.mul(sin, imaginary)), b.add(b.mul(sin, real), b.mul(cos, imaginary))]
    parts = [b.flatten(b.stack(parts, -1), 3)] if interleaved else parts
    rest = [] if heads.shape[3] == 2 * half else [b.slice(heads, 3, 2 * half, heads.shape[3])]
    return b.reshape(b.concat(parts + rest, 3), x.shape)

"""Linear layers, matrix products and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from netferry.errors import Decline
from netferry.formats.ncnn_layers import GemmBias, Param, Params
from netferry.ir import Attrs, Node, Quantized, Size, Tensor, Value, sizes
from netferry.ir.tensor import rowwise
from netferry.ops.linear import attention_bias
from netferry.writers.lowering import Way
from netferry.writers.ncnn import int8, views
from netferry.writers.ncnn.net import Blob, Weight
from netferry.writers.ncnn.reductions import rows_layout
from netferry.writers.ncnn.target import Ncnn, lowers, lowers_in_integers
from netferry.writers.ncnn.views import Layout, View

# `python -m tools.bench.products` measures these. A matrix of this many weights stays in the cache, and up to this many
# rows InnerProduct is then as fast as Gemm. It also takes an activation, and every release has it.
_SMALL_MATRIX, _FEW_ROWS = 1 << 14, 16
# Gemm's kernels for AVX and NEON take its first operand's rows in these blocks, and its second operand's in those.
_FIRST_BLOCKS, _SECOND_BLOCKS = (8, 4, 2, 1), (12, 8, 4, 2, 1)
# Past this many rows, a block more or less does not show.
_SOME_ROWS = 36


@lowers("linear")
def linear(t: Ncnn, a: Attrs, x: Value, w: Value, bias: Value | None) -> View | Value:
    if w.const and bias and not bias.const:
        return t.add(t.linear(x, w), bias)
    x, matrix = _with_features_as_stored(t, x, t.weight(w))
    features, rows = (x.rank - 1,), sizes.product(t.node.output.shape[:-1])
    biases = [t.weight(bias)] if bias else []
    layout = None if x.const else views.current_layout(t.view(x))
    groups = layout.groups[layout.batched :] if layout else ()

    def plain(layout: Layout, type: str, **params: Param) -> View:
        params.update(num_output=matrix.shape[0], bias_term=bool(bias), weight_data_size=matrix.size)
        return t.layer_in(layout, type, x, [Weight(matrix, True), *map(Weight, biases)], **params)

    small, count = matrix.size <= _SMALL_MATRIX, rows if isinstance(rows, int) else math.inf
    if rows == 1:
        return plain(Layout((features,)), "InnerProduct")
    if layout and layout.batched and groups == (features,) and matrix.size <= 4 * _SMALL_MATRIX:
        # Leaving `n` and coming back would cost more than one call for each sample.
        return plain(layout, "InnerProduct")
    if layout and len(groups) == 3 and groups[0] == features:
        return plain(layout, "Convolution", kernel_w=1)
    cached = small and count <= _FEW_ROWS
    fewer_blocks = not small and count <= _SOME_ROWS and _blocks(count, _SECOND_BLOCKS) < _blocks(count, _FIRST_BLOCKS)
    return t.choose(
        Way("InnerProduct", lambda: plain(_matrix_layout(t, x), "InnerProduct"), 0 if cached else 3),
        Way("Gemm", lambda: _gemm(t, x, matrix, biases, False), 1 + fewer_blocks),
        Way("Gemm with the weights first", lambda: _gemm(t, x, matrix, biases, True), 2 - fewer_blocks),
    )


def _with_features_as_stored(t: Ncnn, x: Value, matrix: Tensor) -> tuple[Value, Tensor]:
    """Features that were flattened after a transpose stay as they lie, and the weights are permuted instead."""
    split = None if x.const or isinstance(matrix, Quantized) else t.view(x).split_by_axes()
    if split is None or (run := split[1][-1]) == sorted(run):
        return x, matrix
    pieces, order = [split[0][factor] for factor in run], views.inverted(run)
    if not sizes.is_static(pieces):
        return x, matrix
    parted = t.view(x).reshaped((sizes.product(x.shape[:-1]), *pieces))
    perm = [0, *(1 + axis for axis in order)]
    permuted = rowwise(_permuted_rows, [matrix], matrix.shape, matrix.dtype, tuple(pieces), tuple(perm))
    return t.held(t.transposed(parted, perm).reshaped(x.shape)), permuted


def _permuted_rows(rows: np.ndarray, pieces: Sequence[int], perm: Sequence[int]) -> np.ndarray:
    return rows.reshape(len(rows), *pieces).transpose(perm).reshape(rows.shape)


def _gemm(t: Ncnn, x: Value, matrix: Tensor, biases: list[Tensor], weights_first: bool) -> View:
    """It reads and writes either way round, so the result lies as the operand does, or as its readers will want it."""
    params, shape = Params(), t.node.output.shape
    given = gemm_layout(t, x, params)
    by_rows, width = not params, matrix.shape[0]
    turned = by_rows and _is_wanted_features_first(t.node.output)
    result, gives_rows = Layout((given.groups[1], (), given.groups[0])) if turned else given, by_rows and not turned
    if weights_first:
        params = Params(constantA=True, constantM=width, transB=by_rows, output_transpose=gives_rows)
    else:
        params = Params(constantB=True, constantN=width, transB=True, transA=not by_rows)
        params.update(output_transpose=not gives_rows)
    params = {name: value for name, value in (params | {"output_N1M": turned}).items() if value}
    kind = GemmBias.NONE if not biases else GemmBias.M if weights_first else GemmBias.N
    params.update(constantC=True, constantK=matrix.shape[1], constant_broadcast_type_C=kind)
    weights = [Weight(tensor, True) for tensor in (matrix, *biases)]
    return result.view(t.layer("Gemm", [t.fetch(x, given)], result.stored_shape(shape), weights, **params), shape)


def _is_wanted_features_first(y: Value) -> bool:
    """As between a channels-last block and a convolution."""

    def brings_them_out(node: Node) -> bool:
        return node.op.name == "transpose" and [i for i in node.attrs.perm if y.shape[i] != 1][:1] == [y.rank - 1]

    return bool(y.users) and all(map(brings_them_out, y.users))


def _blocks(rows: float, lengths: Sequence[int]) -> float:
    """Each block is one pass over the weights."""
    return rows // lengths[0] + _blocks(rows % lengths[0], lengths[1:]) if lengths else 0


def gemm_layout(t: Ncnn, x: Value, params: Params, may_transpose: bool = True) -> Layout:
    """Features that lie outermost stay there, and `params` is changed to match."""
    layout = None if x.const else views.current_layout(t.view(x))
    groups = layout.groups[layout.batched :] if layout else ()
    if may_transpose and layout and len(groups) == 2 and groups[0] == (x.rank - 1,):
        params.update(transA=True, output_transpose=True)
        return layout
    order = None if x.const or t.view(x).blob.batched else t.view(x).storage_order()
    if may_transpose and order and len(order) > 1 and order[0] == x.rank - 1:
        params.update(transA=True, output_transpose=True)
        return Layout(((x.rank - 1,), tuple(order[1:])))
    return _matrix_layout(t, x)


@lowers_in_integers("linear")
def int8_linear(t: Ncnn, a: Attrs, x: Value, w: Value, bias: Value | None) -> View:
    matrix = t.weight(w)
    params = Params(num_output=matrix.shape[0], bias_term=bool(bias), weight_data_size=matrix.size)
    weights = int8.in_integers([Weight(t.weight(v)) for v in (w, bias) if v], params, t.input_steps[t.node])
    layout = Layout(((x.rank - 1,),)) if sizes.product(x.shape[:-1]) == 1 else _matrix_layout(t, x)
    return t.layer_in(layout, "InnerProduct", x, weights, **params)


def _matrix_layout(t: Ncnn, x: Value) -> Layout:
    """(rows, features), with the rows in the order that they have."""
    outer = rows_layout(t, x, x.rank - 1).groups[:-1]
    return Layout((tuple(axis for group in outer for axis in group), (x.rank - 1,)))


@lowers("matmul")
def matmul(t: Ncnn, a: Attrs, x: Value, y: Value) -> View:
    shape = t.node.output.shape
    rank = len(shape)
    x, y = (t.align(value, rank - value.rank, rank) for value in (x, y))
    sides = [(mine != 1, theirs != 1) for mine, theirs in zip(x.shape[:-2], y.shape[:-2])]
    if len(set(sides) - {(False, False)}) > 1:
        x, y = (t.expand(value, shape[:-2] + value.shape[-2:]) for value in (x, y))
    batch = (tuple(range(rank - 2)),) if any(size != 1 for size in shape[:-2]) else ()
    plain, swapped = Layout((*batch, (rank - 2,), (rank - 1,))), Layout((*batch, (rank - 1,), (rank - 2,)))
    order = None if y.const else t.view(y).storage_order()
    transposed = y.const is not None or bool(order and order[-1] == rank - 2)
    blobs = [t.fetch(x, plain), t.fetch(y, swapped if transposed else plain)]
    return View.of(t.layer("MatMul", blobs, plain.stored_shape(shape), transB=transposed), shape)


@lowers("attention")
def attention(t: Ncnn, a: Attrs, *operands: Value) -> View | Value:
    parts = t.node.op.decompose
    assert parts is not None
    return t.choose(Way("SDPA", lambda: _sdpa(t, a, *operands)), Way("its parts", lambda: parts(t, a, *operands), 1))


def _sdpa(t: Ncnn, a: Attrs, q: Value, k: Value, v: Value, mask: Value | None) -> View | Value:
    if a.scale == 0:
        raise Decline("ncnn's SDPA takes a scale of 0 for its default")
    shape, (bias, alive) = t.node.output.shape, attention_bias(t, a, q, k, mask)
    layout = Layout((_heads_order(t, q, k, bias), (q.rank - 2,), (q.rank - 1,)))
    blobs, scale = [t.fetch(x, layout) for x in (q, k, v)], a.scale
    if bias is not None:
        # Up to 20260526 a mask overflows unless the layer's scale is 1, so the queries are scaled before it.
        blobs[0], scale = t.get(t.mul(t.held(View.of(blobs[0])), scale), blobs[0].shape), 1.0
        blobs.append(mask_blob(t, bias, q, k.shape[-2], layout.order(q.rank)))
    blob = t.layer("SDPA", blobs, (*blobs[0].shape[:2], shape[-1]), attn_mask=bias is not None, scale=scale)
    view = layout.view(blob, shape)
    return view if alive is None else t.mul(t.held(view, q.dtype), alive)


def _heads_order(t: Ncnn, q: Value, k: Value, bias: Value | None) -> tuple[int, ...]:
    """Heads that lie within the rows go before the batch, so that one swap of two blocks brings them out."""
    leading, stored = tuple(range(q.rank - 2)), None if q.const else t.view(q).storage_order()
    if not stored or q.rank - 2 not in stored or q.shape[-3] != k.shape[-3]:
        return leading
    if bias and not bias.const and sum(size != 1 for size in bias.shape[:-2]) > 1:
        # The mask would have to move instead.
        return leading
    place = stored.index(q.rank - 2)
    moved = [axis for axis in stored[place:] + stored[:place] if axis in leading]
    return (*moved, *(axis for axis in leading if axis not in moved))


def mask_blob(t: Ncnn, bias: Value, q: Value, keys: Size, order: Sequence[int] = ()) -> Blob:
    """The attention layers broadcast a mask over heads only, and only over all of them."""
    scores = (q.shape[-2], keys)
    if all(size == 1 for size in bias.shape[:-2]):
        return t.get(t.expand(bias, scores), scores)
    order = order or range(q.rank)
    bias, heads = t.transpose(t.align(bias, q.rank - bias.rank, q.rank), order), [q.shape[axis] for axis in order[:-2]]
    return t.get(t.expand(bias, (*heads, *scores)), (sizes.product(heads), *scores))

"""Lowerings for a quantised matrix that meets floats: Gemm with block weights, and Embed."""

from __future__ import annotations

from collections.abc import Collection
from typing import cast

import numpy as np

from netferry.formats.ncnn_layers import GEMM_BLOCKS, INT8_BY_ROW, GemmBias, Params
from netferry.ir import Attrs, Quantized, Tensor, Value, facts
from netferry.ir.tensor import elementwise, rowwise
from netferry.writers.blocks import (
    block_length,
    in_bytes,
    looked_up,
    packed,
    quantized_matrix,
    take_by_column,
)
from netferry.writers.lowering import NoShortcut
from netferry.writers.ncnn import releases
from netferry.writers.ncnn.levels import ROUNDED_AGAIN, SMALLEST_SCALE, by_row, centred, reciprocal
from netferry.writers.ncnn.matrices import gemm_layout
from netferry.writers.ncnn.movement import embedding, token_source
from netferry.writers.ncnn.net import Layer, Weight
from netferry.writers.ncnn.target import Ncnn, lowers
from netferry.writers.ncnn.views import View

_LENGTHS = (128, 64, 32)
# A tile of weights that fits a phone's second-level cache.
_TILE_BYTES = 1 << 17
_ONLY_SPACE = "On ncnn, 4-bit weights save only space: they run far slower than 8-bit or float ones."


@lowers.first("linear")
def quantized_gemm(t: Ncnn, a: Attrs, x: Value, w: Value, bias: Value | None) -> View | Value:
    matrix = quantized_matrix(w)
    if t.before in t.rounded_in_floats:
        raise NoShortcut("Gemm would round the input a second time")
    if t.node in t.input_steps or (bias and not bias.const) or t.release < releases.INT8_MATRICES:
        raise NoShortcut("another layer serves")
    return (_in_blocks if t.release >= releases.BLOCK_WEIGHTS else _in_rows)(t, x, matrix, bias)


def _in_blocks(t: Ncnn, x: Value, given: Quantized, bias: Value | None) -> View:
    block = block_length(given, _LENGTHS) or _LENGTHS[-1]
    matrix, exact = centred(given, block)
    (width, depth), levels = matrix.shape, matrix.levels
    if matrix.bits == 4:
        levels = rowwise(in_bytes, [levels], (width, -(-depth // 2)), np.int8, 2, 4)
    weights = [
        Weight(levels, holds_levels=True),
        *([Weight(t.weight(bias), True)] if bias else []),
        Weight(reciprocal(matrix.scale)),
    ]
    params = Params(quantize_term=matrix.bits * 100 + GEMM_BLOCKS.index(block))
    params.update(constant_broadcast_type_C=GemmBias.N if bias else GemmBias.NONE)
    if matrix.bits == 8:
        # These weights lie in whole rows, so ncnn's own tiles would jump about in them. Few rows wait on memory.
        params.update(constant_TILE_K=depth, constant_TILE_N=max(8, _TILE_BYTES // depth // 8 * 8))
    result = _gemm(t, x, weights, params, may_transpose=matrix.bits == 8)
    if not exact:
        t.rounded_again[result.blob.layer] = ROUNDED_AGAIN
    return result


def _in_rows(t: Ncnn, x: Value, given: Quantized, bias: Value | None) -> Value:
    """The older int8 Gemm has one scale for its weight, so each row's own share of that follows as a factor."""
    matrix, exact = by_row(given, t.release)
    scales = matrix.scale.array().reshape(-1).astype(np.float32)
    largest = np.abs(scales).max(keepdims=True).clip(SMALLEST_SCALE)
    weights = [Weight(matrix.levels, True, holds_levels=True), Weight(Tensor.of(1 / largest))]
    # Vulkan in 20250503 misreads a result that the CPU has packed in sixteens.
    result = _gemm(t, x, weights, Params(quantize_term=INT8_BY_ROW, output_elempack=1))
    if not exact:
        t.rounded_again[result.blob.layer] = (
            f"Block weights need ncnn {releases.BLOCK_WEIGHTS}. For {t.release}, quantised matrices were rounded "
            "again, to 8 bits with a scale for each row, which is less accurate."
        )
    y = t.held(result) if (scales == largest).all() else t.mul(t.held(result), scales / largest)
    return t.add(y, t.cast(bias, np.float32)) if bias else y


def _gemm(t: Ncnn, x: Value, weights: list[Weight], own: Params, may_transpose: bool = True) -> View:
    params = Params(transB=True, constantB=True, constantC=True, constant_broadcast_type_C=GemmBias.NONE) | own
    params.update(constantN=weights[0].tensor.shape[0], constantK=facts.fixed(x.shape[-1]))
    layout = gemm_layout(t, x, params, may_transpose)
    return t.layer_in(layout, "Gemm", x, weights, **params)


lowers.first("take")(take_by_column)


@lowers.first("take")
def embed_levels(t: Ncnn, a: Attrs, x: Value, indices: Value) -> Value:
    """Embed has one scale for a whole table. So one gives the levels as they are, and another their scales."""
    table, ids = quantized_matrix(x), token_source(indices)
    if (
        a.axis
        or ids not in t.token_ids
        or t.release < releases.INT8_MATRICES
        or (1 in table.axes and table.runs[1] < 4)
    ):
        raise NoShortcut("ncnn's Embed needs rows made of blocks, which an input indexes")

    def rows_of(part: Tensor) -> Value:
        is_bytes = part.dtype == np.uint8
        stored = elementwise(lambda unsigned: (unsigned ^ 128).view(np.int8), [part], np.int8) if is_bytes else part
        view = embedding(t, ids, stored, holds_levels=is_bytes)
        rows = t.held(view.reshaped((view.shape[0], *part.shape[1:])))
        return t.add(rows, 128) if is_bytes else rows

    block = min(table.runs[1], table.shape[1])
    return looked_up(t, packed(table, block), table.shape[1], rows_of)


def notes(t: Ncnn, layers: Collection[Layer]) -> list[str]:
    found = [t.rounded_again[layer] for layer in layers if layer in t.rounded_again]
    if any(400 <= cast(int, layer.params.get("quantize_term", 0)) < 500 for layer in layers):
        found.append(_ONLY_SPACE)
    matrices = [x for x in layers if any(node.op.name in ("linear", "recurrent", "take") for node in x.askers)]
    widened = any(isinstance(weight.tensor, Quantized) for layer in matrices for weight in layer.weights)
    if widened and t.release < releases.INT8_MATRICES:
        found.append(
            f"For ncnn {t.release}, quantised matrices are held as floats: 8-bit ones need "
            f"{releases.INT8_MATRICES}, and blocks {releases.BLOCK_WEIGHTS}."
        )
    return list(dict.fromkeys(found))

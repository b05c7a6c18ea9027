"""Gemm's matrices with their rows as channels.

Reshape copies a blob twice to go between two axes and more, but between three and four not at all if the channels stay.
Gemm reads and writes (rows, 1, columns) as fast as (rows, columns).
"""

from __future__ import annotations

from collections.abc import Sequence

from netferry.ir import Shape
from netferry.writers.ncnn.net import Layer
from netferry.writers.ncnn.reshapes import plain_params


def spare_copies(layers: Sequence[Layer]) -> list[Layer]:
    """Each blob must have one reader, as it does once the Splits are in place."""
    needless = set()
    for layer in layers:
        maker = layer.inputs[0].layer if len(layer.inputs) == 1 else None
        if maker is None or len(maker.inputs) != 1 or layer.inputs[0].rank != 2:
            continue
        between = layer.inputs[0]
        if _is_float_gemm(maker) and _keeps_rows(layer):
            shape = _as_channels(between.shape)
            if (params := plain_params(shape, layer.outputs[0].shape)) is not None:
                between.shape, layer.params, maker.params["output_N1M"] = shape, params, True
        elif _is_float_gemm(layer) and _keeps_rows(maker):
            shape = _as_channels(between.shape)
            if shape == maker.inputs[0].shape:
                layer.inputs = maker.inputs
                needless.add(maker)
            elif (params := plain_params(maker.inputs[0].shape, shape)) is not None:
                between.shape, maker.params = shape, params
    return [layer for layer in layers if layer not in needless]


def _is_float_gemm(layer: Layer) -> bool:
    return layer.type == "Gemm" and "quantize_term" not in layer.params


def _keeps_rows(layer: Layer) -> bool:
    if layer.type != "Reshape" or any(blob.batched for blob in (*layer.inputs, *layer.outputs)):
        return False
    fewer, more = sorted((layer.inputs[0].shape, layer.outputs[0].shape), key=len)
    return len(fewer) == 2 < len(more) and fewer[0] == more[0]


def _as_channels(matrix: Shape) -> Shape:
    return (matrix[0], 1, matrix[1])

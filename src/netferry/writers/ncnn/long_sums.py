"""Layers whose fp16 kernels are too coarse at their size, whatever the values are.

A sum in fp16 stops growing once a term is under 1/2048 of it. Each limit is where ARM's or Vulkan's kernel was measured
to be off by about 1%.
"""

from __future__ import annotations

import math
from typing import cast

import numpy as np

from netferry.formats.ncnn_layers import Params, Pool, Reduce, Resize
from netferry.ir import Shape, Size, sizes
from netferry.writers.ncnn.net import Layer
from netferry.writers.ncnn.releases import steps_by_fraction
from netferry.writers.plan import Precision

_SOFTMAX_ROW, _SOFTMAX_VECTOR, _KEYS, _PRODUCTS, _WINDOW, _SUMMED = 256, 1024, 1024, 2048, 1024, 8192
# A score's rounding becomes a relative error of its weight: for a key like its query, 1.5e-4 for each feature.
_FEATURES = 80
# Vulkan's mean is a sum in fp16 first. Up to this many terms, that overflows only if they average over 1,000.
# A product adds up the rounding of all its factors.
_AVERAGED = 64
# A share of a pixel. A position that is further off can move a result by over 2e-2 of the largest.
_MOST_DRIFT = 1 / 64
# A dynamic size counts as this many times its example.
_GROWTH = 4


def precision_for(layer: Layer) -> Precision:
    if layer.type == "Softmax":
        shape = layer.inputs[0].shape[layer.inputs[0].batched :]
        longest = _SOFTMAX_VECTOR if len(shape) == 1 else _SOFTMAX_ROW
        # ARM's kernel sums in fp16 whenever its input is stored so.
        return Precision.FP32 if _reach(shape[cast(int, layer.params["axis"])]) > longest else Precision.FP16
    return Precision.FP32_ARITHMETIC if _is_too_long(layer) else Precision.FP16


def _is_too_long(layer: Layer) -> bool:
    shapes, params = [blob.shape for blob in layer.inputs], layer.params
    if layer.type == "SDPA":
        return _reach(shapes[1][-2]) > _KEYS or _reach(shapes[1][-1]) > _FEATURES
    if layer.type == "MatMul":
        return _reach(shapes[0][-1]) > _PRODUCTS
    if layer.type == "Reduction":
        most = _AVERAGED if params["operation"] in (Reduce.MEAN, Reduce.PROD) else _SUMMED
        return _count(shapes[0]) > most * _count(layer.outputs[0].shape)
    if layer.type.startswith("Pooling") and params["pooling_type"] == Pool.AVG:
        return math.prod(cast(int, params.get(f"kernel_{axis}", 1)) for axis in "whd") > _WINDOW
    if layer.type == "Interp":
        if steps_by_fraction(params, "width") or steps_by_fraction(params, "height"):
            return True
        return any(_drifts(params, old, new) for old, new in zip(shapes[0][-2:], layer.outputs[0].shape[-2:]))
    return False


def _drifts(params: Params, old: Size, new: Size) -> bool:
    """Vulkan's Interp works out in fp16 where to sample. Between dynamic sizes, only a power of two steps exactly."""
    corners = params.get("align_corner")
    if old in (1, new):
        return False
    if not (isinstance(old, int) and isinstance(new, int)):
        ratio = sizes.exact_quotient(new, old) or sizes.exact_quotient(old, new)
        if corners or not isinstance(ratio, int) or ratio.bit_count() != 1:
            return True
    before, after = _reach(old), _reach(new)

    def positions(dtype: type[np.floating]) -> np.ndarray:
        steps, half, step = np.arange(after).astype(dtype), dtype(0.5), dtype(before / after)
        if params["resize_type"] == Resize.NEAREST:
            return np.minimum(np.floor(steps * step), before - 1)
        return steps * dtype((before - 1) / max(after - 1, 1)) if corners else (steps + half) * step - half

    with np.errstate(all="ignore"):
        return not np.abs(positions(np.float16) - positions(np.float32)).max() <= _MOST_DRIFT


def _reach(size: Size) -> int:
    return size if isinstance(size, int) else _GROWTH * sizes.typical(size)


def _count(shape: Shape) -> int:
    return math.prod(map(_reach, shape))

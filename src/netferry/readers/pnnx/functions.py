"""The functions of torch.nn.functional that are more than one ATen operator, or take other arguments than it."""

from __future__ import annotations

import math
from typing import Any

from netferry.errors import Decline
from netferry.ir import Value
from netferry.ops import Builder
from netferry.readers.pnnx.table import imports, listed, torch_op

_SMOOTH_MODES = {("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)}


@imports("F.dropout F.dropout{}d F.alpha_dropout F.feature_alpha_dropout")
def _dropout(b: Builder, *args: Any, p: float = 0.5, training: bool = False) -> Value:
    if training and p:
        raise Decline("it is random in training mode")
    return next(item for item in args if isinstance(item, Value))


@imports("F.identity")
def _identity(b: Builder, input: Value) -> Value:
    return input


@imports("F.softmin")
def _softmin(b: Builder, input: Value, dim: int) -> Value:
    return b.softmax(b.neg(input), dim)


@imports("F.softsign")
def _softsign(b: Builder, input: Value) -> Value:
    return b.div(input, b.add(b.abs(input), 1))


@imports("F.tanhshrink")
def _tanhshrink(b: Builder, input: Value) -> Value:
    return b.sub(input, b.tanh(input))


@imports("F.normalize")
def _normalize(b: Builder, input: Value, p: float = 2.0, dim: Any = 1, eps: float = 1e-12) -> Value:
    return b.div(input, b.clip(torch_op(b, "linalg_vector_norm", input, p, listed(dim, 1), True), min=eps))


@imports("F.embedding")
def _embedding(b: Builder, input: Value, weight: Value, **training: Any) -> Value:
    return torch_op(b, "embedding", weight, input, **training)


@imports("F.batch_norm")
def _batch_norm(
    b: Builder,
    input: Value,
    running_mean: Value,
    running_var: Value,
    weight: Value | None = None,
    bias: Value | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    return torch_op(b, "batch_norm", input, weight, bias, running_mean, running_var, training, momentum, eps)


@imports("F.instance_norm")
def _instance_norm(
    b: Builder,
    input: Value,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    weight: Value | None = None,
    bias: Value | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    return torch_op(b, "instance_norm", input, weight, bias, running_mean, running_var, use_input_stats, momentum, eps)


@imports("F.local_response_norm")
def _lrn(b: Builder, input: Value, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Value:
    return b.lrn(input, size, size // 2, alpha, beta, k)


@imports("F.max_pool{}d")
def _max_pool(b: Builder, rank: int, *args: Any, return_indices: bool = False, **window: Any) -> Any:
    return torch_op(b, f"max_pool{rank}d{'_with_indices' * return_indices}", *args, **window)


@imports("F.lp_pool{}d")
def _lp_pool(
    b: Builder, rank: int, input: Value, norm_type: float, kernel_size: Any, stride: Any = (), ceil_mode: bool = False
) -> Value:
    mean = torch_op(b, f"avg_pool{rank}d", b.pow(input, norm_type), kernel_size, stride, 0, ceil_mode)
    return b.pow(b.mul(mean, math.prod(listed(kernel_size, rank))), 1 / norm_type)


@imports("F.adaptive_avg_pool{}d", "avg")
@imports("F.adaptive_max_pool{}d", "max")
def _adaptive_pool(
    b: Builder, kind: str, rank: int, input: Value, output_size: Any, return_indices: bool = False
) -> Any:
    """pnnx writes 0 for a size that stays."""
    size = [
        old if new in (0, None) else new
        for old, new in zip(input.shape[-rank:], listed(output_size, rank), strict=True)
    ]
    result = torch_op(b, f"adaptive_{kind}_pool{rank}d", input, size)
    return result[0] if kind == "max" and not return_indices else result


@imports("F.unfold")
def _unfold(b: Builder, input: Value, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Value:
    return torch_op(b, "im2col", input, *(listed(item, 2) for item in (kernel_size, dilation, padding, stride)))


@imports("F.fold")
def _fold(
    b: Builder, input: Value, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Value:
    window = (output_size, kernel_size, dilation, padding, stride)
    return torch_op(b, "col2im", input, *(listed(item, 2) for item in window))


@imports("F.interpolate F.upsample")
def interpolate(
    b: Builder,
    input: Value,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    recompute_scale_factor: bool = False,
    antialias: bool = False,
) -> Value:
    rank = input.rank - 2
    if size is not None:
        size, scale_factor = listed(size, rank), None
    else:
        scale_factor = [float(scale) for scale in listed(scale_factor, rank)]
    if size is None and (recompute_scale_factor or mode == "area"):
        size, scale_factor = torch_op(b, f"upsample_nearest{rank}d", input, None, scale_factor).shape[2:], None
    if mode == "area":
        return torch_op(b, f"adaptive_avg_pool{rank}d", input, size)
    if mode in ("nearest", "nearest-exact") and not antialias:
        name = f"upsample_nearest{rank}d" if mode == "nearest" else f"_upsample_nearest_exact{rank}d"
        return torch_op(b, name, input, size, scale_factor)
    if (mode, rank) not in _SMOOTH_MODES:
        raise Decline(f"the mode {mode} does not fit an input of rank {input.rank}")
    name = f"_upsample_{mode}{rank}d_aa" if antialias else f"upsample_{mode}{rank}d"
    return torch_op(b, name, input, size, bool(align_corners), scale_factor)


@imports("F.upsample_nearest", "nearest")
@imports("F.upsample_bilinear", "bilinear")
def _upsample(b: Builder, mode: str, input: Value, size: Any = None, scale_factor: Any = None) -> Value:
    return interpolate(b, input, size, scale_factor, mode, align_corners=mode == "bilinear")


@imports("F.grid_sample")
def _grid_sample(
    b: Builder,
    input: Value,
    grid: Value,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Value:
    return b.grid_sample(input, grid, str(mode).removeprefix("bi"), padding_mode, align_corners)


@imports("F.affine_grid")
def _affine_grid(b: Builder, theta: Value, size: Any, align_corners: bool = False) -> Value:
    return torch_op(b, "affine_grid_generator", theta, size, align_corners)


@imports("netferry.roi_align")
def _roi_align(b: Builder, input: Value, boxes: Value, images: Value, output_size: Any, **options: Any) -> Value:
    return b.roi_align(input, boxes, images, output_size, **options)


@imports("torchvision.ops.RoIAlign torchvision.ops.roi_align")
def _torchvision_roi_align(b: Builder, input: Value, rois: Value, output_size: Any, **options: Any) -> Value:
    options["sampling_ratio"] = max(options.get("sampling_ratio", 0), 0)
    return b.roi_align(input, b.slice(rois, 1, 1, 5), b.cast(b.select(rois, 1, 0), "int64"), output_size, **options)


@imports("netferry.nms")
def _nms(b: Builder, boxes: Value, scores: Value, **limits: Any) -> Value:
    return b.nms(boxes, scores, **limits)

"""ncnn's layers and their parameters. A param file holds numbers; the names are those in ncnn's own source."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from enum import IntEnum, IntFlag
from typing import TypeAlias, TypeVar

Param: TypeAlias = float | str | Sequence[float]
Params: TypeAlias = dict[str, Param]
Setting = TypeVar("Setting")

# ncnn's mark for "work it out": as padding it means SAME, and as a slice or a bound, all that is left.
AUTOMATIC = -233
# Added to `int8_scale_term` where a convolution gives int8 too.
REQUANTIZES = 100
# Gemm's `quantize_term`: one scale for its weight; or 100 times the bits, plus the place of a block length here.
INT8_BY_ROW, GEMM_BLOCKS = 2, (32, 64, 128)
NO_BATCH_AXIS = 233
# A parameter that holds an array is written under this less its number.
ARRAY_KEYS = -23300
SPATIAL_SUFFIXES = {1: "1D", 2: "", 3: "3D"}
# The parameters of Input, MemoryData and Reshape for each rank, outermost axis first.
AXES = {1: "w", 2: "hw", 3: "chw", 4: "cdhw"}

Activation = IntEnum("Activation", "NONE RELU LEAKY_RELU CLIP SIGMOID MISH HARD_SWISH", start=0)
Binary = IntEnum("Binary", "ADD SUB MUL DIV MAX MIN POW RSUB RDIV RPOW ATAN2 RATAN2 FMOD RFMOD", start=0)
Unary = IntEnum(
    "Unary",
    "ABS NEG FLOOR CEIL SQUARE SQRT RSQRT EXP LOG SIN COS TAN ASIN ACOS ATAN RECIPROCAL TANH LOG10 ROUND TRUNC",
    start=0,
)
Reduce = IntEnum("Reduce", "SUM ASUM SUMSQ MEAN MAX MIN PROD", start=0)
Pool = IntEnum("Pool", "MAX AVG", start=0)
PoolPadding = IntEnum("PoolPadding", "FULL VALID SAME_UPPER SAME_LOWER", start=0)
Pad = IntEnum("Pad", "CONSTANT REPLICATE REFLECT", start=0)
Direction = IntEnum("Direction", "FORWARD REVERSE BOTH", start=0)
GemmBias = IntEnum("GemmBias", "NONE SCALAR M MX1 MXN N", start=-1)
Resize = IntEnum("Resize", "NEAREST LINEAR CUBIC")
Sample = IntEnum("Sample", "LINEAR NEAREST CUBIC")
SamplePadding = IntEnum("SamplePadding", "ZEROS BORDER REFLECTION")
# Each bit of `featmask` turns a feature off for one layer.
Feature = IntFlag("Feature", "FP16_ARITHMETIC FP16_STORAGE BF16_STORAGE INT8 VULKAN SGEMM WINOGRAD THREADS")
# Layers that compute nothing: each element of a result is an element of an input, or a constant.
MOVERS = {"Concat", "Crop", "ExpandDims", "Flatten", "Flip", "MemoryData", "Noop", "Padding", "Permute", "PixelShuffle"}
MOVERS |= {"Reorg", "Reshape", "ShuffleChannel", "Slice", "Split", "Squeeze", "Tile", "Unfold"}

_SHAPE = "w=0 h=1 c=2 d=11"
_WEIGHTS = "num_output=0 bias_term=5 weight_data_size=6 activation_type=9 activation_params=10"
_RECURRENT = "num_output=0 weight_data_size=1 direction=2 int8_scale_term=8"
# What each spatial axis adds, innermost first.
_WINDOW = (
    "kernel_w=1 dilation_w=2 stride_w=3 pad_left=4 pad_right=15",
    "kernel_h=11 dilation_h=12 stride_h=13 pad_top=14 pad_bottom=16",
    "kernel_d=21 dilation_d=22 stride_d=23 pad_front=24 pad_behind=17",
)
_OUTPUT_PADS = ("output_pad_right=18", "output_pad_bottom=19", "output_pad_behind=20")
_POOL_WINDOW = (
    "kernel_w=1 stride_w=2 pad_left=3 pad_right=14 out_w=8",
    "kernel_h=11 stride_h=12 pad_top=13 pad_bottom=15 out_h=18",
    "kernel_d=21 stride_d=22 pad_front=23 pad_behind=16 out_d=28",
)


def _spatial(type: str, shared: str, *by_axis: Sequence[str]) -> dict[str, str]:
    return {
        type + suffix: " ".join([shared, *(part for parts in by_axis for part in parts[:rank])])
        for rank, suffix in SPATIAL_SUFFIXES.items()
    }


LAYERS = {
    **dict.fromkeys(("Erf", "Flatten", "Mish", "Sigmoid", "Softplus", "Split", "Swish", "TanH"), ""),
    **_spatial("Convolution", f"{_WEIGHTS} int8_scale_term=8", _WINDOW),
    **_spatial("ConvolutionDepthWise", f"{_WEIGHTS} group=7 int8_scale_term=8", _WINDOW),
    **_spatial("Deconvolution", _WEIGHTS, _WINDOW, _OUTPUT_PADS),
    **_spatial("DeconvolutionDepthWise", f"{_WEIGHTS} group=7", _WINDOW, _OUTPUT_PADS),
    **_spatial(
        "Pooling",
        "pooling_type=0 global_pooling=4 pad_mode=5 avgpool_count_include_pad=6 adaptive_pooling=7",
        _POOL_WINDOW,
    ),
    "BatchNorm": "channels=0 eps=1",
    "BinaryOp": "op_type=0 with_scalar=1 b=2",
    "CELU": "alpha=0",
    "Clip": "min=0 max=1",
    "Concat": "axis=0",
    "Crop": "woffset=0 hoffset=1 starts=9 ends=10 axes=11 starts_expr=19 ends_expr=20 axes_expr=21",
    "CumulativeSum": "axis=0",
    "DeformableConv2D": f"{_WEIGHTS} {_WINDOW[0]} {_WINDOW[1]}",
    "ELU": "alpha=0",
    "Embed": "num_output=0 input_dim=1 bias_term=2 weight_data_size=3 int8_scale_term=18",
    "Flip": "axes=0",
    "Fold": f"{_WINDOW[0]} {_WINDOW[1]} output_w=20 output_h=21",
    "GELU": "fast_gelu=0",
    "GRU": _RECURRENT,
    "Gemm": "alpha=0 beta=1 transA=2 transB=3 constantA=4 constantB=5 constantC=6 constantM=7 constantN=8 constantK=9 "
    "constant_broadcast_type_C=10 output_N1M=11 output_elempack=12 output_transpose=14 quantize_term=18 "
    "constant_TILE_M=20 constant_TILE_N=21 constant_TILE_K=22",
    "GridSample": "sample_type=0 padding_mode=1 align_corner=2 permute_fusion=3",
    "GroupNorm": "group=0 channels=1 eps=2 affine=3",
    "HardSigmoid": "alpha=0 beta=1",
    "HardSwish": "alpha=0 beta=1",
    "InnerProduct": "num_output=0 bias_term=1 weight_data_size=2 int8_scale_term=8 activation_type=9 "
    "activation_params=10",
    "Input": _SHAPE,
    "Interp": "resize_type=0 height_scale=1 width_scale=2 output_height=3 output_width=4 dynamic_target_size=5 "
    "align_corner=6 size_expr=9",
    "LSTM": f"{_RECURRENT} hidden_size=3",
    "LayerNorm": "affine_size=0 eps=1 affine=2",
    "MatMul": "transB=0",
    "MemoryData": _SHAPE,
    "PReLU": "num_slope=0",
    "Padding": "top=0 bottom=1 left=2 right=3 type=4 value=5 per_channel_pad_data_size=6 front=7 behind=8",
    "Permute": "order_type=0",
    "PixelShuffle": "upscale_factor=0 mode=1",
    "RMSNorm": "affine_size=0 eps=1 affine=2",
    "RNN": _RECURRENT,
    "ROIAlign": "pooled_width=0 pooled_height=1 spatial_scale=2 sampling_ratio=3 aligned=4 version=5",
    "ReLU": "slope=0",
    "Reduction": "operation=0 reduce_all=1 coeff=2 axes=3 keepdims=4 fixbug0=5",
    "Reorg": "stride=0 mode=1",
    "Reshape": f"{_SHAPE} shape_expr=6 input_batch_axis=12 output_batch_axis=13",
    "RotaryEmbed": "interleaved=0",
    "SDPA": "attn_mask=5 scale=6 kv_cache=7",
    "SELU": "alpha=0 lambda=1",
    "ShuffleChannel": "group=0 reverse=1",
    "Slice": "slices=0 axis=1",
    "Softmax": "axis=0 fixbug0=1",
    "Squeeze": "squeeze_w=0 squeeze_h=1 squeeze_c=2 axes=3 squeeze_d=11",
    "Threshold": "threshold=0",
    "Tile": "axis=0 tiles=1 repeats=2",
    "UnaryOp": "op_type=0",
    "Unfold": f"{_WINDOW[0]} {_WINDOW[1]}",
}
# Only other converters write these.
_UNWRITTEN = """AbsVal ArgMax BNLL Bias Cast CopyTo DeepCopy Dequantize DetectionOutput Diag Dropout Einsum Eltwise Exp
ExpandDims GLU InstanceNorm InverseSpectrogram LRN Log MVN MultiHeadAttention Noop Normalize PSROIPooling Packing Power
PriorBox Proposal Quantize ROIPooling Requantize SPP Scale Shrink Spectrogram StatisticsPooling
YoloDetectionOutput Yolov3DetectionOutput"""
STOCK_LAYERS = {*LAYERS, *_UNWRITTEN.split()}


@functools.lru_cache(256)
def param_ids(type: str) -> Mapping[str, int]:
    """A layer that is not listed, such as a custom one, has only what every layer has."""
    pairs = (word.split("=") for word in f"{LAYERS.get(type, '')} shape_hints=30 featmask=31".split())
    return {name: int(number) for name, number in pairs}


def named(type: str, params: Mapping[int, Setting]) -> dict[str, Setting]:
    """Numbered parameters under their names. One that is not listed goes by its number, as text."""
    names = {number: name for name, number in param_ids(type).items()}
    return {names.get(number, str(number)): value for number, value in params.items()}


def numbered(type: str, params: Mapping[str, Setting]) -> dict[int, Setting]:
    """The inverse of `named`."""
    ids = param_ids(type)
    return {ids[name] if name in ids else int(name): value for name, value in params.items()}

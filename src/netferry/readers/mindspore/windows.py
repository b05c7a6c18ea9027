"""Convolutions and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from netferry.errors import Decline
from netferry.ir import Size, Value, sizes
from netferry.ops.windows import extents, same_padding
from netferry.readers.mindspore.importing import IMPORTERS, Reading, channels_first, imports, ints, pad_kind, spatial

Pads = tuple[Sequence[Size], Sequence[Size]]


def _pads(x: Value, pad_mode: Any, pad: Any, kernel: Sequence[Size], strides: Any, dilations: Any = 1) -> Pads:
    """`pad` is one number, or (before, after) for each axis. The stored pad_list is no use when sizes are dynamic."""
    mode, count = pad_kind(pad_mode), x.rank - 2
    if mode == "same":
        return same_padding(x.shape[2:], kernel, spatial(strides, x), spatial(dilations, x))
    amounts = [0] if mode == "valid" else ints(pad)
    amounts = amounts * 2 * count if len(amounts) == 1 else amounts
    return amounts[::2], amounts[1::2]


@imports("Conv2D Conv3D")
def _conv(
    b: Reading, x: Value, w: Value, pad_mode: Any, pad: Any = 0, stride: Any = 1, dilation: Any = 1, group: int = 1
) -> Value:
    before, after = _pads(x, pad_mode, pad, w.shape[2:], stride, dilation)
    return b.conv(b.typed(x), b.typed(w), None, spatial(stride, x), before, after, spatial(dilation, x), group)


def _spread(x: Value, w: Value, strides: Any, dilations: Any) -> list[Size]:
    """The sizes that a transposed convolution gives before anything is cut."""
    reaches = extents(w.shape[2:], spatial(dilations, x))
    return [(size - 1) * stride + reach for size, stride, reach in zip(x.shape[2:], spatial(strides, x), reaches)]


@imports("Conv2DTranspose Conv2DBackpropInput")
def _conv_transpose(
    b: Reading,
    x: Value,
    w: Value,
    size: Any,
    pad_mode: Any,
    pad: Any = 0,
    stride: Any = 1,
    dilation: Any = 1,
    group: int = 1,
) -> Value:
    excess = [full - wanted for full, wanted in zip(_spread(x, w, stride, dilation), b.dims(size)[2:])]
    if pad_kind(pad_mode) == "same":
        before: Sequence[Size] = [sizes.maximum(total, 0) // 2 for total in excess]
    else:
        before = _pads(x, pad_mode, pad, (), 1)[0]
    after = [sizes.maximum(total - lead, 0) for total, lead in zip(excess, before)]
    extra = [sizes.maximum(lead - total, 0) for total, lead in zip(excess, before)]
    return b.conv_transpose(x, w, None, spatial(stride, x), before, after, spatial(dilation, x), group, extra)


@imports("Conv3DTranspose")
def _conv3d_transpose(
    b: Reading, x: Value, w: Value, pad_mode: Any, pad: Any, stride: Any, dilation: Any, group: int, output_padding: Any
) -> Value:
    if pad_kind(pad_mode) == "same":
        wanted = [size * step for size, step in zip(x.shape[2:], spatial(stride, x))]
    else:
        cuts = zip(_spread(x, w, stride, dilation), *_pads(x, pad_mode, pad, (), 1), spatial(output_padding, x))
        wanted = [full - lead - trail + extra for full, lead, trail, extra in cuts]
    return _conv_transpose(b, x, w, (0, 0, *wanted), pad_mode, pad, stride, dilation, group)


@imports("Convolution")
def _convolution(
    b: Reading,
    x: Value,
    w: Value,
    bias: Value | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Value:
    batch = b.unsqueeze(x, 0) if x.rank < w.rank else x
    window = [spatial(setting, w) for setting in (stride, padding, padding, dilation)]
    if transposed:
        y = b.conv_transpose(batch, w, bias, *window, groups, spatial(output_padding, w))
    else:
        y = b.conv(batch, w, bias, *window, groups)
    return y if batch is x else b.squeeze(y, 0)


imports("Conv1DExt Conv2DExt Conv3DExt")(
    lambda b, x, w, bias, stride, padding, dilation, groups: _convolution(
        b, x, w, bias, stride, padding, dilation, False, 0, groups
    )
)
IMPORTERS["ConvTranspose2D"] = lambda b, x, w, bias, stride, padding, output_padding, groups, dilation: _convolution(
    b, x, w, bias, stride, padding, dilation, True, output_padding, groups
)


@imports("Im2ColExt")
def _unfold(b: Reading, x: Value, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> Value:
    return b.unfold(x, *(spatial(setting, x) for setting in (kernel_size, stride, padding, padding, dilation)))


@imports("Im2Col")
def _unfold_by_channel(b: Reading, x: Value, ksizes: Any, strides: Any, dilations: Any, pads: Any) -> Value:
    if len(ints(pads)) > 2:
        raise Decline("it has four pads")
    return b.unflatten(_unfold(b, x, ksizes, dilations, pads, strides), 1, (x.shape[1], math.prod(spatial(ksizes, x))))


@imports("Col2Im Col2ImExt")
def _fold(b: Reading, x: Value, size: Any, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> Value:
    window = [(ints(setting) * 2)[:2] for setting in (kernel_size, stride, padding, padding, dilation)]
    return b.fold(b.flatten(x, 1, -1), b.dims(size), *window)


@imports("MaxPool MaxPool3D")
def _max_pool(
    b: Reading, x: Value, kernel_size: Any, strides: Any, pad_mode: Any, pad_list: Any = 0, ceil_mode: Any = False
) -> Value:
    kernel = spatial(kernel_size, x)
    before, after = _pads(x, pad_mode, pad_list, kernel, strides)
    return b.pool(
        x, "max", kernel, spatial(strides, x), before, after, 1, bool(ceil_mode) and pad_kind(pad_mode) == "pad"
    )


@imports("MaxPoolWithArgmaxV2 MaxPoolWithIndices")
def _max_pool_with_indices(
    b: Reading, x: Value, kernel_size: Any, strides: Any, pads: Any, dilation: Any, ceil_mode: bool, argmax_type: Any
) -> list[Value]:
    window = [spatial(setting, x) for setting in (kernel_size, strides or kernel_size, pads, pads, dilation)]
    return [b.pool(x, "max", *window, ceil_mode), b.max_pool_indices(x, *window, ceil_mode)]


IMPORTERS["MaxPool3DWithArgmax"] = lambda b, x, ksize, strides, pads, dilation, ceil_mode: _max_pool_with_indices(
    b, x, ksize, strides, pads, dilation, ceil_mode, None
)
IMPORTERS["MaxPoolWithMask"] = lambda b, x, kernel_size, strides, pads, dilation, ceil_mode, argmax_type: (
    _max_pool_with_indices(b, x, kernel_size, strides, pads, dilation, ceil_mode, None)[0]
)


def _average(
    b: Reading, x: Value, kernel: Any, strides: Any, pads: Pads, ceil_mode: bool, count_pads: bool, divisor: Any
) -> Value:
    kernel, strides = spatial(kernel, x), spatial(strides or kernel, x)
    if not divisor:
        return b.pool(x, "avg", kernel, strides, *pads, 1, ceil_mode, count_pads)
    if ceil_mode:
        raise Decline("it has both divisor_override and ceil_mode")
    return b.mul(b.pool(x, "avg", kernel, strides, *pads, count_pads=True), math.prod(kernel) / divisor)


@imports("AvgPool")
def _avg_pool(b: Reading, x: Value, kernel_size: Any, strides: Any, pad_mode: Any, format: Any = 0) -> Value:
    channels_first(format)
    return _avg_pool3d(b, x, kernel_size, strides, pad_mode)


@imports("AvgPool3D")
def _avg_pool3d(
    b: Reading,
    x: Value,
    kernel_size: Any,
    strides: Any,
    pad_mode: Any,
    pad_list: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    divisor_override: int = 0,
) -> Value:
    pads = _pads(x, pad_mode, pad_list, spatial(kernel_size, x), strides)
    ceil_mode = ceil_mode and pad_kind(pad_mode) == "pad"
    return _average(b, x, kernel_size, strides, pads, ceil_mode, count_include_pad, divisor_override)


def _batched(b: Reading, x: Value, count: int) -> Value:
    """The mint layers also take an input without its batch axis."""
    return b.unsqueeze(x, 0) if x.rank == count + 1 else x


def _mint_avg_pool(count: int) -> Any:
    def pool(
        b: Reading, x: Value, kernel: Any, stride: Any, padding: Any, ceil: bool, count_pads: bool, divisor: Any = None
    ) -> Value:
        batch = _batched(b, x, count)
        y = _average(b, batch, kernel, stride, (spatial(padding, batch),) * 2, ceil, count_pads, divisor)
        return y if batch is x else b.squeeze(y, 0)

    return pool


def _adaptive_pool(kind: str, count: int) -> Any:
    def pool(b: Reading, x: Value, output_size: Any) -> Any:
        batch, given = _batched(b, x, count), b.dims(output_size)
        given = given * count if len(given) == 1 else given
        size = [own if wanted in (-1, None) else wanted for own, wanted in zip(batch.shape[2:], given, strict=True)]
        results = [b.adaptive_pool(batch, kind, size)]
        if kind == "max":
            results.append(b.adaptive_max_pool_indices(batch, size))
        results = [y if batch is x else b.squeeze(y, 0) for y in results]
        return results if kind == "max" else results[0]

    return pool


IMPORTERS.update(AvgPool1D=_mint_avg_pool(1), AvgPool2D=_mint_avg_pool(2), AvgPool3DExt=_mint_avg_pool(3))
IMPORTERS.update(AdaptiveMaxPool2D=_adaptive_pool("max", 2), AdaptiveMaxPool3D=_adaptive_pool("max", 3))
imports("AdaptiveAvgPool1D")(_adaptive_pool("avg", 1))
imports("AdaptiveAvgPool2D AdaptiveAvgPool2DExt")(_adaptive_pool("avg", 2))
imports("AdaptiveAvgPool3D AdaptiveAvgPool3DExt")(_adaptive_pool("avg", 3))

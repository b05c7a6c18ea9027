"""Convolutions: plain, grouped, in integers, transposed and deformable."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from netferry.errors import Decline
from netferry.formats import ncnn_layers
from netferry.formats.ncnn_layers import Params
from netferry.ir import Attrs, Quantized, Value, facts
from netferry.ops.convolution import swap_group_channels
from netferry.writers.lowering import Way
from netferry.writers.ncnn import int8, kernels
from netferry.writers.ncnn.net import Weight
from netferry.writers.ncnn.ranges import Range
from netferry.writers.ncnn.target import Ncnn, lowers, lowers_in_integers
from netferry.writers.ncnn.views import View
from netferry.writers.ncnn.windows import (
    ENDS,
    ONE_ROW,
    by_axis,
    is_same_padding,
    lies_as_row,
    per_row,
    per_sample,
    samples,
    suffix,
    window_params,
)


def _convolution_weights(t: Ncnn, w: Value, bias: Value | None, params: Params) -> list[Weight]:
    weights = [Weight(t.weight(w), True), *([Weight(t.weight(bias))] if bias else [])]
    params.update(num_output=weights[0].tensor.shape[0], bias_term=bool(bias), weight_data_size=weights[0].tensor.size)
    return weights


def _grouped(family: str, a: Attrs, params: Params) -> str:
    """The type of the layer for images. `params` is changed to match."""
    if a.groups > 1:
        params["group"] = a.groups
    return family + "DepthWise" * (a.groups > 1)


def _as_image(t: Ncnn, type: str, x: Value, weights: list[Weight], params: Params) -> View:
    if x.rank == 4:
        return per_sample(t, type, [samples(t, x)], weights, **params)
    # ncnn works padding out only if it is asked to on every side.
    pad = ncnn_layers.AUTOMATIC if params["pad_left"] == ncnn_layers.AUTOMATIC else 0
    return per_row(t, type, x, weights, **params, **ONE_ROW, dilation_h=1, pad_top=pad, pad_bottom=pad)


@lowers("conv")
def convolution(t: Ncnn, a: Attrs, x: Value, w: Value, bias: Value | None) -> View | Value:
    if a.pad_mode != "constant":
        raise Decline("ncnn's Convolution pads only with a constant")
    if w.const and bias and not bias.const:
        return t.add(t.conv(x, w, **a), t.align(bias, 1, x.rank))
    pointwise = all(n == 1 for n in (*w.shape[2:], *a.strides, a.groups)) and all(n == 0 for n in a.before + a.after)
    if (
        pointwise
        and w.const
        and (x.rank != 4 or x.shape[2:] == (1, 1) or (x.shape[0] != 1 and not t.view(x).blob.batched))
    ):
        return t.move(t.linear(t.move(x, 1, -1), t.flatten(w, 1), bias), -1, 1)
    same = is_same_padding(a, x, w.shape[2:])
    pads = (ncnn_layers.AUTOMATIC,) * (x.rank - 2)
    params = window_params(Attrs(a, before=pads, after=pads) if same else a, w.shape[2:])
    weights, type = _convolution_weights(t, w, bias, params), _grouped("Convolution", a, params)

    def own_layer() -> View:
        return per_sample(t, type + suffix(x), [samples(t, x)], weights, **params)

    work = kernels.Work.of(a, facts.fixed_shape(w.shape), t.node.output.shape)
    ways: list[Way[View | Value]] = []
    if (more := work.channels_to_add()) and not isinstance(w.const, Quantized):
        ways.append(Way("whole packs", partial(_with_channels_added, t, a, x, w, bias, more), -2))
    if x.rank > 4:
        ways.append(Way("3-D layer", own_layer))
        return t.choose(*ways)
    switches = {"featmask": off} if (off := work.switched_off()) else {}
    ways.append(Way("2-D layer", partial(_as_image, t, type, x, weights, params | switches)))
    if x.rank == 3:
        ways.append(Way("1-D layer", own_layer, 1 if work.gains_as_image() or lies_as_row(t, x) else -1))
    # The zeros between the groups would carry an infinity from one to the next, and are no quantised weight's levels.
    if (joined := work.groups_to_join()) > 1 and t.ranges[x] == Range.FINITE and not isinstance(w.const, Quantized):
        ways.append(Way("wider groups", partial(_with_groups_joined, t, a, x, w, bias, joined), -2))
    return t.choose(*ways)


def _with_channels_added(t: Ncnn, a: Attrs, x: Value, w: Value, bias: Value | None, count: int) -> Value:
    """The first channels run twice, which unlike zeros takes no blob of a computed size."""

    def extended(value: Value, axis: int) -> Value:
        return t.concat([value, t.narrow(value, axis, 0, count)], axis)

    wider = t.conv(extended(x, 1), extended(w, 0), bias and extended(bias, 0), **Attrs(a, groups=a.groups + count))
    return t.narrow(wider, 1, 0, a.groups)


def _with_groups_joined(t: Ncnn, a: Attrs, x: Value, w: Value, bias: Value | None, count: int) -> Value:
    """So many groups become one, whose weight has theirs on its diagonal."""
    taps = math.prod(facts.fixed_shape(w.shape[1:]))
    blocks = t.reshape(w, (a.groups // count, count, w.shape[0] // a.groups, 1, taps))
    diagonal = t.mul(blocks, t.const(np.eye(count).reshape(count, 1, count, 1), w.dtype))
    wider = t.reshape(diagonal, (w.shape[0], count * w.shape[1], *w.shape[2:]))
    return t.conv(x, wider, bias, **Attrs(a, groups=a.groups // count))


@lowers_in_integers("conv")
def int8_convolution(t: Ncnn, a: Attrs, x: Value, w: Value, bias: Value | None) -> View:
    """Only the layers for images have an int8 form."""
    params = window_params(a, w.shape[2:])
    type = _grouped("Convolution", a, params)
    weights = int8.in_integers(_convolution_weights(t, w, bias, params), params, t.input_steps[t.node])
    return _as_image(t, type, x, weights, params)


@lowers("conv_transpose")
def deconvolution(t: Ncnn, a: Attrs, x: Value, w: Value, bias: Value | None) -> View:
    """Only the layer for images has vector kernels, so a sequence always takes that."""
    params = window_params(a, w.shape[2:]) | by_axis(ENDS, output_pad=a.output_padding)
    t.weight(w)
    weights = _convolution_weights(t, swap_group_channels(t, w, a.groups), bias, params)
    type = _grouped("Deconvolution", a, params)
    if x.rank > 4:
        return per_sample(t, type + suffix(x), [samples(t, x)], weights, **params)
    # Left out, it would be that of the other axis.
    params.setdefault("output_pad_bottom", 0)
    return _as_image(t, type, x, weights, params)


@lowers("deform_conv")
def deformable(t: Ncnn, a: Attrs, x: Value, offset: Value, w: Value, bias: Value | None, mask: Value | None) -> View:
    if a.groups != 1 or a.offset_groups != 1:
        raise Decline("ncnn's DeformableConv2D has no groups")
    params = window_params(a, w.shape[2:])
    weights = _convolution_weights(t, w, bias, params)
    return per_sample(t, "DeformableConv2D", [samples(t, v) for v in (x, offset, mask) if v], weights, **params)

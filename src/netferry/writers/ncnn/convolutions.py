"""Convolutions: plain, grouped, in integers, transposed and deformable."""

from __future__ import annotations

from netferry.errors import Decline
from netferry.formats import ncnn_layers
from netferry.formats.ncnn_layers import Params
from netferry.ir import Attrs, Value
from netferry.ops.convolution import swap_group_channels
from netferry.writers.ncnn import int8
from netferry.writers.ncnn.net import Weight
from netferry.writers.ncnn.target import Ncnn, lowers, lowers_in_integers
from netferry.writers.ncnn.views import View
from netferry.writers.ncnn.windows import (
    ENDS,
    by_axis,
    is_same_padding,
    per_sample,
    samples,
    suffix,
    window_params,
)


def _convolution_weights(t: Ncnn, w: Value, bias: Value | None, params: Params) -> list[Weight]:
    weights = [Weight(t.weight(w), True), *([Weight(t.weight(bias))] if bias else [])]
    params.update(num_output=weights[0].tensor.shape[0], bias_term=bool(bias), weight_data_size=weights[0].tensor.size)
    return weights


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
    weights = _convolution_weights(t, w, bias, params)
    if a.groups > 1:
        params["group"] = a.groups
    return per_sample(t, f"Convolution{'DepthWise' * (a.groups > 1)}{suffix(x)}", [samples(t, x)], weights, **params)


@lowers_in_integers("conv")
def int8_convolution(t: Ncnn, a: Attrs, x: Value, w: Value, bias: Value | None) -> View:
    """Only the layers for images have an int8 form, so a sequence becomes an image of one row."""
    one, none, shape = (1,) * (4 - x.rank), (0,) * (4 - x.rank), t.node.output.shape
    window = Attrs(strides=one + a.strides, dilations=one + a.dilations, before=none + a.before, after=none + a.after)
    params = window_params(window, one + w.shape[2:]) | ({"group": a.groups} if a.groups > 1 else {})
    weights = int8.in_integers(_convolution_weights(t, w, bias, params), params, t.input_steps[t.node])
    blob = t.get(x, x.shape[:2] + one + x.shape[2:], batched=True)
    stored = (shape[:2] + one + shape[2:])[not blob.batched :]
    return View.of(t.layer(f"Convolution{'DepthWise' * (a.groups > 1)}", [blob], stored, weights, **params), shape)


@lowers("conv_transpose")
def deconvolution(t: Ncnn, a: Attrs, x: Value, w: Value, bias: Value | None) -> View:
    params = window_params(a, w.shape[2:]) | by_axis(ENDS, output_pad=a.output_padding)
    t.weight(w)
    weights = _convolution_weights(t, swap_group_channels(t, w, a.groups), bias, params)
    if a.groups > 1:
        params["group"] = a.groups
    return per_sample(t, f"Deconvolution{'DepthWise' * (a.groups > 1)}{suffix(x)}", [samples(t, x)], weights, **params)


@lowers("deform_conv")
def deformable(t: Ncnn, a: Attrs, x: Value, offset: Value, w: Value, bias: Value | None, mask: Value | None) -> View:
    if a.groups != 1 or a.offset_groups != 1:
        raise Decline("ncnn's DeformableConv2D has no groups")
    params = window_params(a, w.shape[2:])
    weights = _convolution_weights(t, w, bias, params)
    return per_sample(t, "DeformableConv2D", [samples(t, v) for v in (x, offset, mask) if v], weights, **params)

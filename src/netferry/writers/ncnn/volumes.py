"""Convolutions over three axes. ncnn's own layers for them have no vector kernel, and none for Vulkan."""

from __future__ import annotations

import functools

from netferry.ir import Attrs, Quantized, Value, facts, sizes
from netferry.writers.lowering import NoShortcut, Way
from netferry.writers.ncnn import convolutions
from netferry.writers.ncnn.batches import over_one_image
from netferry.writers.ncnn.kernels import PACK
from netferry.writers.ncnn.target import Ncnn, lowers
from netferry.writers.ncnn.views import View


@lowers.first("conv")
def volume(t: Ncnn, a: Attrs, x: Value, w: Value, bias: Value | None) -> View | Value:
    if x.rank != 5 or not w.const or set(w.shape[2:] + a.strides) == {1}:
        raise NoShortcut("it has no window over three axes")
    if a.pad_mode != "constant" or not sizes.is_static(a.before + a.after) or isinstance(w.const, Quantized):
        raise NoShortcut("its padding is not plain, or its weight must keep its levels")
    # Images have no vector kernel either for so few channels. The other way fills a depthwise layer's packs first.
    outputs, inputs = w.const.shape[:2]
    unpacked = max(outputs, inputs) < PACK or (outputs == a.groups and inputs == 1 and outputs % PACK != 0)
    ways: list[Way[View | Value]] = [
        Way("frames", lambda: _over_frames(t, a, x, w, bias), unpacked),
        Way("whole", lambda: convolutions.convolution(t, a, x, w, bias), 1 / 2),
    ]
    return t.choose(*ways)


def _over_frames(t: Ncnn, a: Attrs, x: Value, w: Value, bias: Value | None) -> Value:
    """The frames that each tap along the depth reads become more channels; or with groups, terms of a sum."""
    shape, stride = t.node.output.shape, a.strides[0]
    if set(w.shape[3:] + a.strides[1:]) == {1} and not any(a.before[1:] + a.after[1:]):
        window = {name: a[name][:2] for name in ("strides", "before", "after", "dilations")}
        return t.reshape(t.conv(t.flatten(x, 3), t.flatten(w, 3), bias, groups=a.groups, **window), shape)
    x = t.pad_axis(x, 2, a.before[0], a.after[0])
    starts = [tap * a.dilations[0] for tap in range(facts.fixed(w.shape[2]))]
    frames = [t.slice(x, 2, start, start + (shape[2] - 1) * stride + 1, stride) for start in starts]
    kernels = t.unstack(w, 2)
    if a.groups == 1:
        frames, kernels = [t.concat(frames, 1)], [t.concat(kernels, 1)]
    window = Attrs(a, **{name: a[name][1:] for name in ("strides", "before", "after", "dilations")})
    terms = [
        over_one_image(t, window, t.flatten(t.move(part, 2, 1), 0, 2), kernel, None if index else bias, shape[3])
        for index, (part, kernel) in enumerate(zip(frames, kernels))
    ]
    return t.move(t.unflatten(functools.reduce(t.add, terms), 0, (shape[0], shape[2])), 1, 2)

"""A scale and shift before a padded convolution. The shift would move the zeros of the border, so folding left it."""

from __future__ import annotations

import numpy as np

from netferry.ir import Attrs, Tensor, Value
from netferry.rewrite.centring import is_far_shift
from netferry.rewrite.convolutions import is_rewritable
from netferry.rewrite.folding import channel_map
from netferry.writers.lowering import NoShortcut
from netferry.writers.ncnn.net import Weight
from netferry.writers.ncnn.target import Ncnn, lowers
from netferry.writers.ncnn.views import View

# No mean of pixels is larger.
_LARGEST_BORDER = 255


@lowers.first("conv")
def with_shifted_border(t: Ncnn, a: Attrs, x: Value, w: Value, bias: Value | None) -> Value:
    """Both go into the weights, and the border gets the number that they turn into 0. That costs nothing: Convolution
    would run the same Padding layer itself.
    """
    unpadded = all(pad == 0 for pad in a.before + a.after)
    if x.rank != 4 or x.shape[0] != 1 or unpadded or not x.made_by("add", "sub", "batch_norm"):
        raise NoShortcut("no shift comes before padding")
    if not is_rewritable(t.node):
        raise NoShortcut("its weights must stay as they are")
    if a.groups > 1 and (w.shape[2:], a.strides) == ((3, 3), (2, 2)):
        raise NoShortcut("`arm_faults` may pad this layer further, and a second copy costs what the shift did")
    source, scale, shift = _before_maps(t, x)
    with np.errstate(all="ignore"):
        border = (-shift / scale).astype(np.float32)
    if source is x or not (np.abs(border) <= _LARGEST_BORDER).all():
        raise NoShortcut("no moderate number turns into 0")
    spatial = [size + lead + trail for size, lead, trail in zip(x.shape[2:], a.before, a.after)]
    sides = dict(zip(("top", "left", "bottom", "right"), a.before + a.after))
    blob, weights = t.get(source, x.shape[1:]), [Weight(Tensor.of(border))]
    padded = t.layer("Padding", [blob], (x.shape[1], *spatial), weights, per_channel_pad_data_size=len(border), **sides)

    def weight_times(vector: np.ndarray) -> Value:
        spread = np.repeat(vector.reshape(a.groups, -1), w.shape[0] // a.groups if a.groups > 1 else 1, 0)
        return t.mul(w, t.align(t.const(spread, w.dtype), 0, w.rank))

    moved = t.reduce_sum(weight_times(shift), range(1, w.rank))
    image = t.held(View.of(padded, (1, *padded.shape)), x.dtype)
    return t.conv(image, weight_times(scale), t.add(bias, moved) if bias else moved, **Attrs(a, before=0, after=0))


def _before_maps(t: Ncnn, x: Value) -> tuple[Value, np.ndarray, np.ndarray]:
    """The earliest value that only scales and shifts lead from, and all of them as one. A far shift must stay."""
    scale, shift = np.array(1.0), np.array(0.0)
    while len(x.uses) == 1 and (node := x.producer) is not None and not is_far_shift(node):
        source = next((operand for operand in node.inputs if operand is not None and operand.const is None), None)
        step = source and source.shape == x.shape and channel_map(t, x, source)
        if not source or not step:
            break
        x, scale, shift = source, scale * step[0], scale * step[1] + shift
    return x, scale, shift

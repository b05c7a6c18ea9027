"""Convolution, pooling, resizing and sampling: the layers that see channels and spatial axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from netferry.errors import Decline
from netferry.ir import Attrs, Graph, Shape, Size, Value, facts, sizes
from netferry.ops import Builder, windows
from netferry.ops.convolution import swap_group_channels
from netferry.ops.resize import nearest_indices
from netferry.ops.sampling import reflected
from netferry.writers.ncnn.net import Blob, Weight
from netferry.writers.ncnn.target import Ncnn, lowers
from netferry.writers.ncnn.views import View

_SUFFIXES = {1: "1D", 2: "", 3: "3D"}
_SAME_PADDING = -233
_MOST_BOXES = 1024


def _by_axis(*rows: tuple[Sequence[int], Sequence[Size]]) -> dict[int, Any]:
    """Parameters from (the keys for w, h and d; one value for each spatial axis, outermost first)."""
    return {key: value for keys, values in rows for key, value in zip(keys, reversed(values))}


def _window_params(a: Attrs, kernel: Sequence[Size]) -> dict[int, Any]:
    facts.fixed_shape((*kernel, *a.before, *a.after), "a kernel or its padding")
    keys = ((1, 11, 21), (2, 12, 22), (3, 13, 23), (4, 14, 24), (15, 16, 17))
    return _by_axis(*zip(keys, (kernel, a.dilations, a.strides, a.before, a.after)))


def _suffix(x: Value) -> str:
    if x.rank - 2 not in _SUFFIXES:
        raise Decline("ncnn's layers have at most three spatial axes")
    return _SUFFIXES[x.rank - 2]


def samples(t: Ncnn, x: Value) -> Blob:
    """The value with its batch in `n`, or without the batch if that is 1."""
    return t.get(x, x.shape, batched=True)


def _per_sample(t: Ncnn, type: str, blobs: list[Blob], params: dict[int, Any], weights: Sequence[Weight] = ()) -> View:
    shape = t.node.output.shape
    return View.of(t.layer(type, blobs, shape[not blobs[0].batched :], params, weights), shape)


def _planes(t: Ncnn, x: Value) -> Blob:
    """For layers that treat channels alike: a batch that is not yet in `n` joins the channels."""
    if not x.const and t.view(x).blob.batched:
        return samples(t, x)
    return t.get(x, (x.shape[0] * x.shape[1], *x.shape[2:]))


def _per_plane(t: Ncnn, type: str, blobs: list[Blob], params: dict[int, Any]) -> View:
    shape = t.node.output.shape
    return View.of(t.layer(type, blobs, blobs[0].shape[: 2 - len(shape)] + shape[2:], params), shape)


def _is_same_padding(a: Attrs, x: Value, kernel: Shape) -> bool:
    if sizes.is_static(a.before + a.after):
        return False
    return (a.before, a.after) == windows.same_padding(x.shape[2:], kernel, a.strides, a.dilations)


def _convolution_weights(t: Ncnn, w: Value, bias: Value | None, params: dict[int, Any]) -> list[Weight]:
    weights = [Weight(t.weight(w), True), *([Weight(t.weight(bias))] if bias else [])]
    params.update({0: w.shape[0], 5: int(bias is not None), 6: weights[0].tensor.size})
    return weights


@lowers("conv")
def convolution(t: Ncnn, a: Attrs, x: Value, w: Value, bias: Value | None) -> View | Value:
    if a.pad_mode != "constant":
        raise Decline("")
    if w.const and bias and not bias.const:
        return t.add(t.conv(x, w, **a), t.align(bias, 1, x.rank))
    pointwise = all(n == 1 for n in (*w.shape[2:], *a.strides, a.groups)) and all(n == 0 for n in a.before + a.after)
    if (
        pointwise
        and w.const
        and (x.rank != 4 or x.shape[2:] == (1, 1) or (x.shape[0] != 1 and not t.view(x).blob.batched))
    ):
        return t.move(t.linear(t.move(x, 1, -1), t.flatten(w, 1), bias), -1, 1)
    same = _is_same_padding(a, x, w.shape[2:])
    pads = (_SAME_PADDING,) * (x.rank - 2)
    params = _window_params(Attrs(a, before=pads, after=pads) if same else a, w.shape[2:])
    weights = _convolution_weights(t, w, bias, params)
    if a.groups > 1:
        params[7] = a.groups
    return _per_sample(t, f"Convolution{'DepthWise' * (a.groups > 1)}{_suffix(x)}", [samples(t, x)], params, weights)


@lowers("conv_transpose")
def deconvolution(t: Ncnn, a: Attrs, x: Value, w: Value, bias: Value | None) -> View:
    params = _window_params(a, w.shape[2:]) | _by_axis(((18, 19, 20), facts.fixed_shape(a.output_padding)))
    t.weight(w)
    weights = _convolution_weights(t, swap_group_channels(t, w, a.groups), bias, params)
    if a.groups > 1:
        params[7] = a.groups
    return _per_sample(t, f"Deconvolution{'DepthWise' * (a.groups > 1)}{_suffix(x)}", [samples(t, x)], params, weights)


@lowers("deform_conv")
def deformable(t: Ncnn, a: Attrs, x: Value, offset: Value, w: Value, bias: Value | None, mask: Value | None) -> View:
    if a.groups != 1 or a.offset_groups != 1:
        raise Decline("")
    params = _window_params(a, w.shape[2:])
    weights = _convolution_weights(t, w, bias, params)
    return _per_sample(t, "DeformableConv2D", [samples(t, v) for v in (x, offset, mask) if v], params, weights)


@lowers("unfold")
def unfold(t: Ncnn, a: Attrs, x: Value) -> View:
    shape, blob = t.node.output.shape, t.get(x, (x.shape[0] * x.shape[1], *x.shape[2:]))
    return View.of(t.layer("Unfold", [blob], (shape[0] * shape[1], shape[2]), _window_params(a, a.kernel)), shape)


@lowers("fold")
def fold(t: Ncnn, a: Attrs, x: Value) -> View:
    shape, blob = t.node.output.shape, t.get(x, (x.shape[0] * x.shape[1], x.shape[2]))
    params = _window_params(a, a.kernel) | _by_axis(((20, 21), facts.fixed_shape(a.size)))
    return View.of(t.layer("Fold", [blob], (shape[0] * shape[1], *shape[2:]), params), shape)


@lowers("pool")
def pool(t: Ncnn, a: Attrs, x: Value) -> View:
    """ncnn's own ceil mode keeps windows that the frameworks drop, so the overhang is written as padding."""
    if any(dilation != 1 and size != 1 for dilation, size in zip(a.dilations, a.kernel)):
        raise Decline("")
    before, after, counted = a.before, a.after, a.kind == "avg" and a.count_pads
    counted = counted and any(amount != 0 for amount in before + after)
    params: dict[int, Any] = {0: int(a.kind == "avg"), 5: 1, 6: int(counted)}
    if a.kind == "max" and not a.ceil_mode and _is_same_padding(a, x, a.kernel):
        before, after, params[5] = (), (), 2
    elif a.ceil_mode:
        extra = windows.overhang(a, x.shape[2:], a.kernel)
        if counted and any(amount != 0 for amount in extra):
            raise Decline("")
        if not sizes.is_static(extra):
            # A pad of stride - 1 completes the last window whatever the size, and never adds another.
            extra = tuple(stride - 1 for stride in a.strides)
        after = tuple(amount + more for amount, more in zip(after, extra))
        if (
            windows.window_counts(Attrs(a, after=after, ceil_mode=False), x.shape[2:], a.kernel)
            != t.node.output.shape[2:]
        ):
            raise Decline("")
    facts.fixed_shape(before + after, "the padding of a pooling")
    params |= _by_axis(((1, 11, 21), a.kernel), ((2, 12, 22), a.strides), ((3, 13, 23), before), ((14, 15, 16), after))
    return _per_plane(t, f"Pooling{_suffix(x)}", [_planes(t, x)], params)


@lowers("adaptive_pool")
def adaptive_pool(t: Ncnn, a: Attrs, x: Value) -> View:
    if all(size == 1 for size in a.size) or not sizes.is_static(a.size):
        raise Decline("")
    params = {0: int(a.kind == "avg"), 7: 1} | _by_axis(((8, 18, 28), a.size))
    return _per_plane(t, f"Pooling{_suffix(x)}", [_planes(t, x)], params)


@lowers("resize")
def resize(t: Ncnn, a: Attrs, x: Value) -> View:
    if x.rank not in (3, 4) or not _interp_is_exact(a, x.shape[2:]):
        raise Decline("")
    expressions = t.expressions(_planes(t, x))
    params: dict[int, Any] = {0: ("nearest", "linear", "cubic").index(a.mode) + 1}
    params[6] = int(a.coordinates == "align_corners" and a.mode != "nearest")
    if sizes.is_static(a.size):
        params.update({3: a.size[0] if x.rank == 4 else 1, 4: a.size[-1]})
    else:
        params[9] = expressions.text(a.size[::-1])
    return _per_plane(t, "Interp", expressions.blobs, params)


def _interp_is_exact(a: Attrs, spatial: Shape) -> bool:
    """Interp always steps by input size / output size, and reads outside an input that is smaller than its filter."""
    if a.mode == "nearest":
        if sizes.is_static(spatial + a.size):
            b, plain = Builder(Graph()), Attrs(a, coordinates="asymmetric", rounding="floor")
            pairs = [
                (nearest_indices(b, a, n, m, scale), nearest_indices(b, plain, n, m, None))
                for n, m, scale in zip(spatial, a.size, a.scales or [None] * len(spatial))
            ]
            return all(x.const and y.const and np.array_equal(x.const.array(), y.const.array()) for x, y in pairs)
        return a.scales is None and (a.coordinates, a.rounding) == ("asymmetric", "floor")
    if a.scales or a.antialias or a.exclude_outside or a.coordinates == "asymmetric":
        return False
    if a.mode == "cubic" and a.cubic_a != -0.75:
        return False
    smallest = 2 if a.mode == "linear" else 4
    wide = all(facts.decide(size, ">=", smallest) for size in spatial)
    return wide and (a.coordinates != "align_corners" or all(facts.decide(size, ">", 1) for size in a.size))


@lowers("grid_sample")
def grid_sample(t: Ncnn, a: Attrs, x: Value, grid: Value) -> View | Value:
    if x.rank not in (4, 5) or (a.mode == "cubic" and (x.rank == 5 or a.padding == "reflection")):
        raise Decline("")
    if a.mode == "cubic" and facts.decide(x.shape[1] % 4, "==", 0):
        # The x86 kernel for channels packed in fours is wrong; one more channel keeps them unpacked.
        return t.slice(t.grid_sample(t.pad_axis(x, 1, 0, 1), grid, **a), 1, 0, x.shape[1])
    shape, padding = t.node.output.shape, a.padding
    if padding == "reflection":
        # ncnn mirrors a position only once, so the grid is brought into range first.
        grid, padding = t.sub(reflected(t, t.add(grid, 1), 3, True), 1), "border"
    if a.mode == "nearest":
        # ncnn rounds halves away from zero, the frameworks to even; so each position is moved to its pixel's centre.
        lengths = t.const(list(x.shape[:1:-1]), grid.dtype)
        span = t.sub(lengths, 1) if a.align_corners else lengths
        pixels = t.round(t.mul(t.sub(t.mul(t.add(grid, 1), span), 0 if a.align_corners else 1), 0.5))
        grid = t.sub(t.div(t.add(t.mul(pixels, 2), 1), lengths), 1)
    params = {
        0: ("linear", "nearest", "cubic").index(a.mode) + 1,
        1: ("zeros", "border").index(padding) + 1,
        2: int(a.align_corners and a.mode != "nearest"),
    }
    blobs = [samples(t, x), samples(t, grid)]
    return View.of(t.layer("GridSample", blobs, shape[not blobs[0].batched :], params), shape)


@lowers("roi_align")
def roi_align(t: Ncnn, a: Attrs, x: Value, boxes: Value, images: Value) -> Value:
    """ROIAlign takes one box, so it serves only where the decomposition cannot."""
    if a.sampling_ratio or facts.fixed(boxes.shape[0], "the number of boxes") > _MOST_BOXES:
        raise Decline("")
    params = {0: a.size[1], 1: a.size[0], 2: a.spatial_scale, 3: 0, 4: int(a.aligned), 5: 1}
    regions = []
    for index, box in enumerate(t.unstack(boxes, 0)):
        image = x if x.shape[0] == 1 else t.take(x, t.select(images, 0, index))
        blob = t.layer("ROIAlign", [t.get(image, x.shape[1:]), t.get(box, (4,))], (x.shape[1], *a.size), params)
        regions.append(t.held(View.of(blob)))
    if not regions:
        raise Decline("ncnn cannot hold an empty tensor")
    return t.stack(regions, 0)

"""Pooling, unfolding and sampling."""

from __future__ import annotations

from netferry.errors import Decline
from netferry.formats.ncnn_layers import Param, Params, Pool, PoolPadding, Sample, SamplePadding
from netferry.ir import Attrs, Value, facts, sizes
from netferry.ops import windows
from netferry.ops.sampling import reflected
from netferry.writers.ncnn.target import Ncnn, lowers
from netferry.writers.ncnn.views import View
from netferry.writers.ncnn.windows import (
    AXES,
    ENDS,
    ONE_ROW,
    STARTS,
    by_axis,
    is_same_padding,
    lies_as_row,
    per_plane,
    per_row,
    per_sample,
    planes,
    samples,
    suffix,
    window_params,
)

_MOST_BOXES = 1024


@lowers("unfold")
def unfold(t: Ncnn, a: Attrs, x: Value) -> View:
    shape, blob = t.node.output.shape, t.get(x, (x.shape[0] * x.shape[1], *x.shape[2:]))
    return View.of(t.layer("Unfold", [blob], (shape[0] * shape[1], shape[2]), **window_params(a, a.kernel)), shape)


@lowers("fold")
def fold(t: Ncnn, a: Attrs, x: Value) -> View:
    shape, blob = t.node.output.shape, t.get(x, (x.shape[0] * x.shape[1], x.shape[2]))
    params = window_params(a, a.kernel) | by_axis(AXES, output=a.size)
    return View.of(t.layer("Fold", [blob], (shape[0] * shape[1], *shape[2:]), **params), shape)


@lowers("pool")
def pool(t: Ncnn, a: Attrs, x: Value) -> View:
    """ncnn's own ceil mode keeps windows that the frameworks drop, so the overhang is written as padding."""
    if any(dilation != 1 and size != 1 for dilation, size in zip(a.dilations, a.kernel)):
        raise Decline("ncnn's Pooling has no dilation")
    before, after, counted = a.before, a.after, a.kind == "avg" and a.count_pads
    counted = counted and any(amount != 0 for amount in before + after)
    params = Params(pad_mode=PoolPadding.VALID, avgpool_count_include_pad=counted)
    if a.kind == "max" and not a.ceil_mode and is_same_padding(a, x, a.kernel):
        before, after, params["pad_mode"] = (), (), PoolPadding.SAME_UPPER
    elif a.ceil_mode:
        extra = windows.overhang(a, x.shape[2:], a.kernel)
        if counted and any(amount != 0 for amount in extra):
            raise Decline("ncnn's Pooling would count the overhang of ceil mode")
        if not sizes.is_static(extra):
            # A pad of stride - 1 completes the last window whatever the size, and never adds another.
            extra = tuple(stride - 1 for stride in a.strides)
        after = tuple(amount + more for amount, more in zip(after, extra))
        if (
            windows.window_counts(Attrs(a, after=after, ceil_mode=False), x.shape[2:], a.kernel)
            != t.node.output.shape[2:]
        ):
            raise Decline("no fixed padding gives ceil mode's windows at every size")
    facts.fixed_shape(before + after, "the padding of a pooling")
    params |= by_axis(AXES, kernel=a.kernel, stride=a.strides)
    params |= by_axis(STARTS, pad=before) | by_axis(ENDS, pad=after)
    if x.rank == 3 and lies_as_row(t, x):
        # Pooling1D has no vector kernel, and would take a Reshape on each side.
        params.update(ONE_ROW, pad_top=0, pad_bottom=0)
        return per_row(t, "Pooling", x, pooling_type=Pool[a.kind.upper()], **params)
    return _pooling(t, a, x, **params)


def _pooling(t: Ncnn, a: Attrs, x: Value, **params: Param) -> View:
    return per_plane(t, f"Pooling{suffix(x)}", [planes(t, x)], pooling_type=Pool[a.kind.upper()], **params)


@lowers("adaptive_pool")
def adaptive_pool(t: Ncnn, a: Attrs, x: Value) -> View:
    if all(size == 1 for size in a.size) or not sizes.is_static(a.size):
        raise Decline("ncnn's adaptive Pooling is for a fixed size above 1")
    return _pooling(t, a, x, adaptive_pooling=True, **by_axis(AXES, out=a.size))


@lowers("grid_sample")
def grid_sample(t: Ncnn, a: Attrs, x: Value, grid: Value) -> View | Value:
    if x.rank not in (4, 5) or (a.mode == "cubic" and (x.rank == 5 or a.padding == "reflection")):
        raise Decline("ncnn's GridSample lacks this mode")
    if a.mode == "cubic" and facts.decide(x.shape[1] % 4, "==", 0):
        # The x86 kernel for channels packed in fours is wrong; one more channel keeps them unpacked.
        return t.slice(t.grid_sample(t.pad_axis(x, 1, 0, 1), grid, **a), 1, 0, x.shape[1])
    padding = a.padding
    if padding == "reflection":
        # ncnn mirrors a position only once, so the grid is brought into range first.
        grid, padding = t.sub(reflected(t, t.add(grid, 1), 3, True), 1), "border"
    if a.mode == "nearest":
        # ncnn rounds halves away from zero, the frameworks to even; so each position is moved to its pixel's centre.
        lengths = t.const(list(x.shape[:1:-1]), grid.dtype)
        span = t.sub(lengths, 1) if a.align_corners else lengths
        pixels = t.round(t.mul(t.sub(t.mul(t.add(grid, 1), span), 0 if a.align_corners else 1), 0.5))
        grid = t.sub(t.div(t.add(t.mul(pixels, 2), 1), lengths), 1)
    modes = Params(sample_type=Sample[a.mode.upper()], padding_mode=SamplePadding[padding.upper()])
    if not facts.holds(grid.shape[1], ">=", grid.shape[-1]):
        # The kernel that ARM uses keeps one coordinate in each of as many buffers as the grid's outermost axis is
        # long, and writes past them if those are too few. So the coordinates become that axis.
        grid, modes["permute_fusion"] = t.move(grid, -1, 1), True
    blobs = [samples(t, x), samples(t, grid)]
    return per_sample(t, "GridSample", blobs, align_corner=a.align_corners and a.mode != "nearest", **modes)


@lowers("roi_align")
def roi_align(t: Ncnn, a: Attrs, x: Value, boxes: Value, images: Value) -> Value:
    """ROIAlign takes one box, so it serves only where the decomposition cannot."""
    if a.sampling_ratio or facts.fixed(boxes.shape[0], "the number of boxes") > _MOST_BOXES:
        raise Decline(f"ncnn's ROIAlign is for adaptive sampling of up to {_MOST_BOXES:,} boxes")
    params = Params(pooled_width=a.size[1], pooled_height=a.size[0], spatial_scale=a.spatial_scale)
    params.update(sampling_ratio=0, aligned=a.aligned, version=1)
    regions = []
    for index, box in enumerate(t.unstack(boxes, 0)):
        image = x if x.shape[0] == 1 else t.take(x, t.select(images, 0, index))
        blob = t.layer("ROIAlign", [t.get(image, x.shape[1:]), t.get(box, (4,))], (x.shape[1], *a.size), **params)
        regions.append(t.held(View.of(blob)))
    if not regions:
        raise Decline("ncnn cannot hold an empty tensor")
    return t.stack(regions, 0)

"""Resize and Upsample: one `resize` node where that is exact, else a gather or a matrix for each axis."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from netferry.errors import Decline
from netferry.ir import Attrs, Size, Value, facts, sizes
from netferry.ops import Builder
from netferry.ops.attributes import expect
from netferry.ops.declaration import expect_shape
from netferry.ops.resize import nearest_indices, weight_matrix
from netferry.readers.common.checks import padded, present
from netferry.readers.onnx.importers.elementwise import floating
from netferry.readers.onnx.live import INDEX
from netferry.readers.onnx.table import Call, imports
from netferry.records import NamedTuple

_SINGLE = np.float32
_LARGEST_TRIED = 1 << 14
_NATIVE = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
_COORDINATES = (*_NATIVE, "half_pixel_symmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize")
_ROUNDINGS = {"round_prefer_floor": "half_down", "round_prefer_ceil": "half_up", "floor": "floor", "ceil": "ceil"}


class _Axis(NamedTuple):
    """`scale` is None where it is just `length` over the input's size."""

    length: Size
    scale: Value | None = None
    region: tuple[Value, Value] | None = None


@imports("Upsample Resize")
def _resize(b: Builder, n: Call, x: Value, *operands: Value | None) -> Value:
    mode = n.choice("mode", {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic"})
    a = Attrs(mode=mode, coordinates="asymmetric", rounding="floor", cubic_a=-0.75, antialias=0, exclude_outside=0)
    if n.version < 11:
        factors = padded(operands, 1)[0] or b.const(n.each("scales", float), _SINGLE)
        plan = _by_scales(b, n, x, range(x.rank), factors)
        shrinks = {own.scale.scalar() < 1 for own in plan.values() if own.scale and own.scale.const}
        if mode == "nearest" and n.op == "Resize" and (len(shrinks) > 1 or factors.const is None):
            raise Decline(
                "opset 10 does not define how nearest rounds with these scales; export with opset 11 or later"
            )
        # This is how onnxruntime rounds; the specification is silent.
        a.rounding = "ceil" if shrinks == {True} else "floor"
        return _resized(b, a, x, plan, 0)
    a.coordinates = n.choice("coordinate_transformation_mode", {name: name for name in _COORDINATES})
    a.rounding, a.cubic_a = n.choice("nearest_mode", _ROUNDINGS), n.get("cubic_coeff_a", -0.75)
    a.antialias, a.exclude_outside = n.get("antialias", 0), n.get("exclude_outside", 0)
    region, scales, counts = (None if v is None or v.shape == (0,) else v for v in padded(operands, 3))
    axes = [b.axis(axis, x.rank) for axis in n.each("axes", int, range(x.rank))]
    expect_shape("sizes", counts, [len(axes)])
    pick = n.choice(
        "keep_aspect_ratio_policy", {"stretch": None, "not_larger": b.reduce_min, "not_smaller": b.reduce_max}
    )
    if counts is None:
        plan = _by_scales(b, n, x, axes, present(scales, "scales or sizes"))
    elif pick is None:
        plan = {axis: _Axis(count) for axis, count in zip(axes, n.sizes(counts, 1))}
    else:
        own = b.const([x.shape[axis] for axis in axes], _SINGLE)
        scale = pick(b.div(b.cast(counts, _SINGLE), own), [0])
        plan = {axis: _Axis(count, scale) for axis, count in zip(axes, n.sizes(b.add(b.mul(own, scale), 0.5), 1))}
    if a.coordinates == "tf_crop_and_resize":
        expect_shape("roi", region, [2 * len(axes)])
        ends = b.unstack(b.cast(present(region, "roi"), _SINGLE), 0)
        for axis, start, stop in zip(axes, ends, ends[len(axes) :]):
            plan[axis] = plan.get(axis, _Axis(x.shape[axis]))._replace(region=(start, stop))
    plan = {axis: own for axis, own in plan.items() if own != _Axis(x.shape[axis])}
    return _resized(b, a, x, plan, n.get("extrapolation_value", 0.0))


def _by_scales(b: Builder, n: Call, x: Value, axes: Sequence[int], scales: Value) -> dict[int, _Axis]:
    expect_shape("scales", scales, [len(axes)])
    joined = scales.made_by("concat")
    factors = [factor for part in (joined.inputs if joined else [scales]) for factor in b.unstack(part, 0)]
    return {
        axis: _Axis(_scaled_size(b, n, x.shape[axis], scale), scale)
        for axis, scale in zip(axes, factors)
        if scale.scalar() != 1
    }


def _scaled_size(b: Builder, n: Call, size: Size, scale: Value) -> Size:
    """floor(size * scale) in float32. For a dynamic size, a simple fraction stands in if it gives the same."""
    expect(scale.const is None or 0 < scale.scalar() < np.inf, "a scale", scale.scalar(), "a positive number")
    if scale.const is not None and not isinstance(size, int) and sizes.example(size) is not None:
        from fractions import Fraction

        top, bottom = Fraction(scale.scalar()).limit_denominator(1000).as_integer_ratio()
        trials = np.arange(_LARGEST_TRIED)
        differs = np.floor(trials.astype(_SINGLE) * _SINGLE(scale.scalar())) != trials * top // bottom
        if top / bottom == scale.scalar() or (not differs.any() and facts.decide(size, "<", _LARGEST_TRIED)):
            return size * top // bottom
    return n.size(b.floor(b.mul(scale, size)), 1)


def _resized(b: Builder, a: Attrs, x: Value, plan: dict[int, _Axis], outside: float) -> Value:
    if a.mode != "nearest" and x.dtype.kind != "f":
        raise Decline("interpolating integers is not supported, since runtimes round the result differently")
    if not plan:
        return x
    native = Attrs(a, coordinates=a.coordinates.removeprefix("pytorch_"))
    if all(_is_native(b, a, native, x.shape[axis], own) for axis, own in plan.items()):
        if min(plan) >= 2:
            return _whole(b, native, x, plan)
        if x.rank == 4 and set(plan) <= {1, 2}:
            return b.move(_whole(b, native, b.move(x, 3, 1), {axis + 1: own for axis, own in plan.items()}), 1, 3)
    y, inside = x if a.mode == "nearest" else floating(b, x), []
    for axis, own in plan.items():
        size = x.shape[axis]
        positions, scale = _positions(b, a, size, own)
        if a.mode == "nearest":
            y = b.take(y, _nearest(b, a, positions, size), axis)
        else:
            weights = weight_matrix(b, a, b.unsqueeze(positions, 1), b.reciprocal(scale), size)
            y = b.move(b.linear(b.move(y, axis, -1), b.cast(weights, y.dtype)), -1, axis)
        if own.region:
            inside.append(b.align(b.logical_and(b.ge(positions, 0), b.le(positions, size - 1)), axis, x.rank))
    for mask in inside:
        y = b.where(mask, y, outside)
    return b.cast(y, x.dtype)


def _is_native(b: Builder, a: Attrs, native: Attrs, size: Size, own: _Axis) -> bool:
    scale = None if own.scale is None else own.scale.scalar()
    expect(scale != 0, "a scale", scale, "a positive number")
    if a.coordinates not in _NATIVE or (own.scale is not None and scale is None):
        return False
    if a.coordinates == "pytorch_half_pixel":
        if sizes.example(own.length) is None:
            return False
        if facts.decide(own.length, "==", 1):
            return False
    if a.mode != "nearest" or not sizes.is_static((size, own.length)):
        return True
    # Dividing by the scale, as ONNX does, can fall on the other side of a tie than multiplying by the step.
    ours, theirs = (
        nearest_indices(b, native, size, own.length, scale),
        _nearest(b, a, _positions(b, a, size, own)[0], size),
    )
    return (
        ours.const is not None and theirs.const is not None and np.array_equal(ours.const.array(), theirs.const.array())
    )


def _whole(b: Builder, a: Attrs, x: Value, plan: dict[int, _Axis]) -> Value:
    spatial = [plan.get(axis, _Axis(x.shape[axis])) for axis in range(2, x.rank)]
    scales = [own.scale.scalar() if own.scale else 1.0 for own in spatial]
    return b.resize(x, [own.length for own in spatial], scales=scales if any(o.scale for o in spatial) else None, **a)


def _positions(b: Builder, a: Attrs, size: Size, own: _Axis) -> tuple[Value, Value]:
    """Where in the input each output element lies, and the scale."""
    index, length, count = b.iota(own.length, _SINGLE), b.const(size, _SINGLE), b.const(own.length, _SINGLE)
    scale = own.scale or b.div(count, length)
    gaps = b.maximum(b.sub(count, 1), 1)
    if a.coordinates == "asymmetric":
        return b.div(index, scale), scale
    if a.coordinates == "align_corners":
        return b.div(b.mul(index, size - 1), gaps), scale
    if own.region:
        start, stop = (b.mul(end, size - 1) for end in own.region)
        spread = b.add(b.div(b.mul(index, b.sub(stop, start)), gaps), start)
        return b.where(b.gt(count, 1), spread, b.mul(b.add(start, stop), 0.5)), scale
    if a.coordinates == "half_pixel_symmetric":
        # onnxruntime computes this one in float64, which decides ties.
        offset = b.mul(b.mul(length, 0.5), b.sub(1, b.div(count, b.mul(scale, length))))
        index, offset, divisor = (b.cast(value, np.float64) for value in (index, offset, scale))
        return b.cast(b.sub(b.add(b.div(b.add(index, 0.5), divisor), offset), 0.5), _SINGLE), scale
    centers = b.div(b.add(index, 0.5), scale)
    positions = centers if a.coordinates == "tf_half_pixel_for_nn" else b.sub(centers, 0.5)
    return b.where(b.gt(count, 1), positions, 0) if a.coordinates == "pytorch_half_pixel" else positions, scale


def _nearest(b: Builder, a: Attrs, positions: Value, size: Size) -> Value:
    nudged = b.add(positions, {"half_up": 0.5, "half_down": -0.5}.get(a.rounding, 0))
    rounded = b.floor(nudged) if a.rounding in ("floor", "half_up") else b.ceil(nudged)
    return b.cast(b.minimum(b.relu(rounded), size - 1), INDEX)

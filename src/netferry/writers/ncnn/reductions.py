"""Reductions, softmax and the normalisation layers."""

from __future__ import annotations

import numpy as np

from netferry.errors import Decline
from netferry.formats.ncnn_layers import Pool, Reduce
from netferry.ir import Attrs, Tensor, Value, facts, sizes
from netferry.writers.ncnn import views
from netferry.writers.ncnn.net import Weight
from netferry.writers.ncnn.ranges import Range
from netferry.writers.ncnn.releases import ROUGH_NORMS
from netferry.writers.ncnn.target import Ncnn, lowers
from netferry.writers.ncnn.views import Layout, View

_REDUCTIONS = {f"reduce_{name}": Reduce[name.upper()] for name in ("sum", "mean", "max", "min", "prod")}
# Permuting this many elements costs less than needing a newer release.
_CHEAP_TO_MOVE = 1 << 12


@lowers(*_REDUCTIONS)
def reduction(t: Ncnn, a: Attrs, x: Value) -> View | Value:
    name, shape = t.node.op.name, t.node.output.shape
    roles = [None if size == 1 else "reduced" if axis in a.axes else "" for axis, size in enumerate(x.shape)]
    if "reduced" not in roles:
        return t.reshape(x, shape)
    layout = t.layout(x, roles)
    blob, kept = t.fetch(x, layout), tuple(1 if axis in a.axes else size for axis, size in enumerate(x.shape))
    axes = sorted({layout.position(axis) for axis in a.axes if roles[axis]})
    if name == "reduce_mean" and axes == [1, 2] and len(blob.shape) - blob.batched == 3:
        pooled = t.layer("Pooling", [blob], blob.shape[:-2], pooling_type=Pool.AVG, global_pooling=True)
        return layout.view(pooled, kept).reshaped(shape)
    code, stored = _REDUCTIONS[name], layout.stored_shape(kept)
    blob = t.layer(
        "Reduction", [blob], stored, operation=code, reduce_all=False, axes=axes, keepdims=True, fixbug0=True
    )
    view = layout.view(blob, kept).reshaped(shape)
    if name not in ("reduce_max", "reduce_min") or t.ranges[x] == Range.FINITE:
        return view
    # ncnn starts from the largest finite float and skips NaN; a sum of what is not finite brings both back.
    sign = 1 if name == "reduce_max" else -1
    beyond = t.cast(t.gt(t.mul(x, sign), -np.inf), x.dtype)
    result = t.where(t.gt(t.reduce_sum(beyond, **a), 0), t.held(view, x.dtype), -sign * np.inf)
    if t.ranges[x] == Range.NAN:
        result = t.add(result, t.sqrt(t.neg(t.reduce_sum(t.cast(t.isnan(x), x.dtype), **a))))
    return result


@lowers("softmax")
def softmax(t: Ncnn, a: Attrs, x: Value) -> View:
    layout = t.fewer_axes(t.layout_along(x, a.axis), x.shape, [a.axis], "Softmax", axis=-1)
    if layout.position(a.axis) == 0 and not layout.batched:
        count = sizes.product(x.shape)
        small = count == x.shape[a.axis] or facts.holds(count, "<=", _CHEAP_TO_MOVE)
        if small or not t.runs("Softmax", len(layout.groups), axis=0):
            layout = Layout(layout.groups[1:] + layout.groups[:1])
    return t.layer_in(layout, "Softmax", x, axis=layout.position(a.axis), fixbug0=True)


@lowers("cumsum")
def cumsum(t: Ncnn, a: Attrs, x: Value) -> View:
    layout = t.layout_along(x, a.axis)
    if len(layout.groups) - layout.batched > 3:
        layout = Layout((tuple(range(a.axis)), (a.axis,), tuple(range(a.axis + 1, x.rank))))
    return t.layer_in(layout, "CumulativeSum", x, axis=layout.position(a.axis))


def _affine(t: Ncnn, count: int, weight: Value | None, *bias: Value | None) -> list[Weight]:
    defaults = (Tensor.of(np.full(count, fill, np.float32)) for fill in (1, 0))
    return [Weight(t.weight(value, default)) for value, default in zip((weight, *bias), defaults)]


def _channel_layout(t: Ncnn, x: Value) -> Layout:
    """Channels outermost; a batch lies in `n` if it does already, and among the other axes if not."""
    layout = t.layout_along(x, 1)
    if layout.position(1) == 0:
        return layout
    return Layout(((1,), tuple(axis for axis in range(x.rank) if axis != 1)))


@lowers("batch_norm")
def batch_norm(t: Ncnn, a: Attrs, x: Value, mean: Value, var: Value, weight: Value | None, bias: Value | None) -> View:
    layout, count = t.layout_along(x, 1), facts.fixed(x.shape[1])
    if layout.position(1) != 0:
        raise Decline("ncnn's BatchNorm needs the channels outermost")
    scale, shift = _affine(t, count, weight, bias)
    weights = [scale, Weight(t.weight(mean)), Weight(t.weight(var)), shift]
    return t.layer_in(layout, "BatchNorm", x, weights, channels=count, eps=a.eps)


@lowers("group_norm")
def group_norm(t: Ncnn, a: Attrs, x: Value, weight: Value | None, bias: Value | None) -> View:
    count, layout = facts.fixed(x.shape[1]), _channel_layout(t, x)
    if x.shape[0] != 1 and not (layout.batched and layout.groups[0] == (0,)):
        raise Decline("ncnn's GroupNorm takes one sample at a time")
    weights = _affine(t, count, weight, bias) if weight or bias else []
    return t.layer_in(layout, "GroupNorm", x, weights, group=a.groups, channels=count, eps=a.eps, affine=bool(weights))


@lowers("layer_norm", "rms_norm")
def layer_norm(t: Ncnn, a: Attrs, x: Value, weight: Value | None, *bias: Value | None) -> View | Value:
    # A weight's shape is fixed even where the input's is only assumed to equal it.
    affine = [value for value in (weight, *bias) if value is not None]
    name, count = t.node.op.name, sizes.product(affine[0].shape if affine else x.shape[a.axis :])
    if facts.holds(count, "==", 1):
        # ncnn scales before it subtracts the mean, which leaves rounding noise where the result is exactly 0.
        raise Decline("ncnn's layer is inexact over one element")
    if any(value.const is None for value in affine):
        y = getattr(t, name)(x, **a)
        y = y if weight is None else t.mul(y, weight)
        return t.add(y, bias[0]) if bias and bias[0] else y
    type = "LayerNorm" if bias else "RMSNorm"
    if isinstance(count, int):
        layout = t.fewer_axes(rows_layout(t, x, a.axis), x.shape, range(a.axis, x.rank), type)
    else:
        layout, count = Layout((tuple(range(a.axis)), tuple(range(a.axis, x.rank)))), 0
    *outer, width = layout.stored_shape(x.shape)
    if t.release in ROUGH_NORMS and outer and not facts.holds(outer[0] % 4, "!=", 0):
        if not count:
            raise Decline("without a fixed length, ncnn's layer would take a channel's rows as one")
        # No number of channels here is packed; more than one lets threads share the rows.
        rows = sizes.product(outer)
        channels = next(n for n in (7, 6, 5, 3, 2, 1) if sizes.exact_quotient(rows, n) is not None)
        blob = t.get(x, (channels, rows // channels, width), layout.order(x.rank))
    else:
        blob = t.fetch(x, layout)
    weights = _affine(t, count, weight, *bias) if weight or any(bias) else []
    blob = t.layer(type, [blob], blob.shape, weights, affine_size=count, eps=a.eps, affine=bool(weights))
    return layout.view(blob, x.shape)


def rows_layout(t: Ncnn, x: Value, first: int) -> Layout:
    """A layout whose last blob axis holds the axes from `first` on, with the others in the order that they have."""
    inner = tuple(axis for axis in range(first, x.rank) if x.shape[axis] != 1)
    view = None if x.const else t.view(x)
    layout = view and views.current_layout(view)
    if layout and layout.groups[-1] == inner:
        return layout
    order = (view and view.storage_order()) or range(x.rank)
    outer = tuple(axis for axis in order if axis < first)
    # Channels become rows by way of (channels, 1, rest), which copies nothing.
    through_channels = layout and len(layout.groups) > 2 and layout.groups[0] == inner and not layout.batched
    return Layout((outer, (), inner) if through_channels else (outer, inner))

"""What the layers with channels and spatial axes share: their parameters, and how a batch reaches them."""

from __future__ import annotations

from collections.abc import Sequence

from netferry.errors import Decline
from netferry.formats import ncnn_layers
from netferry.formats.ncnn_layers import Param, Params
from netferry.ir import Attrs, Shape, Size, Value, facts, sizes
from netferry.ops import windows
from netferry.writers.ncnn.net import Blob, Weights
from netferry.writers.ncnn.target import Ncnn
from netferry.writers.ncnn.views import View

# How parameters name the spatial axes and their two ends, innermost axis first.
AXES, STARTS, ENDS = "whd", ("left", "top", "front"), ("right", "bottom", "behind")
# Left out, these would be what they are along the row.
ONE_ROW = {"kernel_h": 1, "stride_h": 1}


def by_axis(endings: Sequence[str], **rows: Sequence[Size]) -> Params:
    """`stride=(1, 2)` becomes stride_w=2 and stride_h=1."""
    return {
        f"{name}_{ending}": value
        for name, row in rows.items()
        for ending, value in zip(endings, facts.fixed_shape(row)[::-1])
    }


def window_params(a: Attrs, kernel: Sequence[Size]) -> Params:
    facts.fixed_shape((*kernel, *a.before, *a.after), "a kernel or its padding")
    pads = by_axis(STARTS, pad=a.before) | by_axis(ENDS, pad=a.after)
    return by_axis(AXES, kernel=kernel, dilation=a.dilations, stride=a.strides) | pads


def suffix(x: Value) -> str:
    if x.rank - 2 not in ncnn_layers.SPATIAL_SUFFIXES:
        raise Decline("ncnn's layers have at most three spatial axes")
    return ncnn_layers.SPATIAL_SUFFIXES[x.rank - 2]


def samples(t: Ncnn, x: Value) -> Blob:
    """The value with its batch in `n`, or without the batch if that is 1."""
    return t.get(x, x.shape, batched=True)


def per_sample(t: Ncnn, type: str, blobs: list[Blob], weights: Weights = (), /, **params: Param) -> View:
    shape = t.node.output.shape
    return View.of(t.layer(type, blobs, shape[not blobs[0].batched :], weights, **params), shape)


def per_row(t: Ncnn, type: str, x: Value, weights: Weights = (), /, **params: Param) -> View:
    """A layer for images, on a sequence as an image of one row. Most layers that follow keep the blob in that shape."""
    shape, blob = t.node.output.shape, t.get(x, (*x.shape[:2], 1, x.shape[2]), batched=True)
    return View.of(t.layer(type, [blob], (*shape[:2], 1, shape[2])[not blob.batched :], weights, **params), shape)


def lies_as_row(t: Ncnn, x: Value) -> bool:
    return not x.const and not t.view(x).perm and t.view(x).blob.shape[-3:] == (x.shape[1], 1, x.shape[2])


def planes(t: Ncnn, x: Value) -> Blob:
    """For layers that treat channels alike: a batch that is not yet in `n` joins the channels."""
    if not x.const and t.view(x).blob.batched:
        return samples(t, x)
    return t.get(x, (x.shape[0] * x.shape[1], *x.shape[2:]))


def per_plane(t: Ncnn, type: str, blobs: list[Blob], **params: Param) -> View:
    shape = t.node.output.shape
    return View.of(t.layer(type, blobs, blobs[0].shape[: 2 - len(shape)] + shape[2:], **params), shape)


def is_same_padding(a: Attrs, x: Value, kernel: Shape) -> bool:
    if sizes.is_static(a.before + a.after):
        return False
    return (a.before, a.after) == windows.same_padding(x.shape[2:], kernel, a.strides, a.dilations)

"""Gathers, scatters and selections."""

from __future__ import annotations

from netferry.errors import InputError
from netferry.ir import Value, sizes
from netferry.ops import Builder, known
from netferry.ops.indexing import wrapped
from netferry.readers.common.checks import expect_rank, padded
from netferry.readers.common.operands import number, one_int
from netferry.readers.common.selections import true_places
from netferry.readers.onnx import grids
from netferry.readers.onnx.importers.control import decided
from netferry.readers.onnx.live import INDEX
from netferry.readers.onnx.table import Call, imports

_COMBINE = {"none": "replace", "add": "add", "mul": "mul", "max": "max", "min": "min"}


def _flag(index: Value) -> bool | None:
    """The truth of an index that is a condition on the inputs' sizes."""
    while node := index.made_by("reshape", "cast") if index.dtype != bool else None:
        index = node.inputs[0]
    return decided(index) if index.dtype == bool else None


@imports("Gather")
def _gather(b: Builder, n: Call, x: Value, indices: Value) -> Value:
    axis = b.axis(n.get("axis", 0), x.rank)
    if x.shape[axis] == 1 and (broken := _flag(indices)) is not None:
        # ONNX has no assertion, so one is written as an index that is out of range. netferry's own files have these.
        if broken:
            raise InputError(f"the model rejects these input sizes at {b.origin}. Give others with --input.")
        indices = b.full(indices.shape, 0, INDEX)
    items = known(indices) if sizes.product(indices.shape) == 1 else None
    if items is not None and sizes.example(items.item()) is not None:
        return b.unsqueeze(b.select(x, axis, items.item()), *range(axis, axis + indices.rank))
    if span := grids.constant_span(indices, x.shape[axis]):
        return b.unflatten(b.slice(x, axis, span.start, span.stop, span.step), axis, indices.shape)
    return b.take(x, indices, axis)


@imports("GatherElements")
def _gather_elements(b: Builder, n: Call, x: Value, indices: Value) -> Value:
    return b.gather_elements(x, indices, n.get("axis", 0))


@imports("GatherND")
def _gather_nd(b: Builder, n: Call, x: Value, indices: Value) -> Value:
    expect_rank(max(n.get("batch_dims", 0), 0) + 1, indices, or_more=True)
    column = (*indices.shape[:-1], 1)
    batch = [b.expand(b.positions(column, axis), column) for axis in range(n.get("batch_dims", 0))]
    return b.gather_nd(x, b.concat([*batch, b.cast(indices, INDEX)], -1))


@imports("Scatter ScatterElements")
def _scatter_elements(b: Builder, n: Call, x: Value, indices: Value, updates: Value) -> Value:
    return b.scatter_elements(x, indices, updates, n.get("axis", 0), n.choice("reduction", _COMBINE))


@imports("ScatterND")
def _scatter_nd(b: Builder, n: Call, x: Value, indices: Value, updates: Value) -> Value:
    combine = n.choice("reduction", _COMBINE)
    expect_rank(1, indices, or_more=True)
    if indices.shape[-1] == 0:
        rows = b.scatter_nd(b.unsqueeze(x, 0), b.full((*indices.shape[:-1], 1), 0, INDEX), updates, combine)
        return b.squeeze(rows, 0)
    if combine == "replace" and x.rank:
        span = grids.constant_span(indices, x.shape[0]) if indices.shape[-1] == 1 else None
        if spans := [span] if span else grids.spans_of(indices, x.shape):
            return grids.with_block(b, x, spans, updates)
    return b.scatter_nd(x, indices, updates, combine)


@imports("TensorScatter")
def _tensor_scatter(b: Builder, n: Call, cache: Value, update: Value, starts: Value | None = None) -> Value:
    axis, circular = b.axis(n.get("axis", -2), cache.rank), n.choice("mode", {"linear": False, "circular": True})
    expect_rank(cache.rank, update)
    places = b.positions(update.shape, axis)
    places = places if starts is None else b.add(places, b.align(starts, 0, cache.rank))
    places = b.mod(places, cache.shape[axis]) if circular else places
    return b.scatter_elements(cache, b.expand(places, update.shape), update, axis)


@imports("NonZero")
def _nonzero(b: Builder, n: Call, x: Value) -> Value:
    filled = x
    while node := filled.made_by("expand", "cast"):
        filled = node.inputs[0]
    if x.rank == 1 and filled.scalar() == 1:  # how opsets without Range spell it
        return b.unsqueeze(b.iota(x.shape[0]), 0)
    return b.swap(true_places(b, x))


@imports("Compress")
def _compress(b: Builder, n: Call, x: Value, condition: Value) -> Value:
    places, axis = b.flatten(true_places(b, condition)), n.optional("axis", int)
    return b.take(b.flatten(x), places) if axis is None else b.take(x, places, axis)


@imports("OneHot")
def _one_hot(b: Builder, n: Call, indices: Value, depth: Value, values: Value) -> Value:
    axis, count = b.axis(n.get("axis", -1), indices.rank + 1), n.size(depth, 1)
    hot = b.eq(b.unsqueeze(wrapped(b, indices, count), axis), b.align(b.iota(count), axis, indices.rank + 1))
    off, on = b.unstack(b.reshape(values, [2]), 0)
    return b.where(hot, on, off)


@imports("ReverseSequence")
def _reverse_sequence(b: Builder, n: Call, x: Value, lengths: Value) -> Value:
    time = b.axis(n.get("time_axis", 0), x.rank)
    lengths = b.align(lengths, b.axis(n.get("batch_axis", 1), x.rank), x.rank)
    steps = b.positions(x.shape, time)
    places = b.where(b.lt(steps, lengths), b.sub(b.sub(lengths, 1), steps), steps)
    return b.gather_elements(x, b.expand(places, x.shape), time)


@imports("TopK")
def _topk(b: Builder, n: Call, x: Value, k: Value | None = None) -> tuple[Value, ...]:
    n.ignore("sorted")  # Unsorted means any order, so sorted will do.
    return tuple(
        b.topk(x, n.required("k", int) if k is None else n.size(k), n.get("axis", -1), n.flag("largest", True))
    )


@imports("NonMaxSuppression")
def _nms(b: Builder, n: Call, boxes: Value, scores: Value, *settings: Value | None) -> Value:
    names = ("max_output_boxes_per_class", "iou_threshold", "score_threshold")
    most, overlap, score = (
        None if value is None else number(value, name) for name, value in zip(names, padded(settings, 3))
    )
    if n.choice("center_point_box", {0: False, 1: True}):
        center, extent = b.split(boxes, -1, [2, 2])
        half = b.mul(extent, 0.5)
        boxes = b.concat([b.sub(center, half), b.add(center, half)], -1)
    return b.nms(boxes, scores, overlap or 0.0, score, max(one_int(most or 0), 0))


@imports("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _loss(b: Builder, n: Call, x: Value, labels: Value, weights: Value | None = None) -> tuple[Value, Value]:
    x = b.log_softmax(x, 1) if n.op == "SoftmaxCrossEntropyLoss" else x
    ignored, reduction = n.optional("ignore_index", int), n.choice("reduction", {r: r for r in ("mean", "sum", "none")})
    counted = b.full(labels.shape, True, bool) if ignored is None else b.ne(b.cast(labels, INDEX), ignored)
    labels = b.where(counted, labels, 0)
    weight = b.cast(counted, x.dtype) if weights is None else b.where(counted, b.take(weights, labels), 0)
    picked = b.squeeze(b.gather_elements(x, b.unsqueeze(labels, 1), 1), 1)
    loss, everything = b.mul(b.where(counted, b.neg(picked), 0), weight), range(labels.rank)
    loss = loss if reduction == "none" else b.reduce_sum(loss, everything)
    return b.div(loss, b.reduce_sum(weight, everything)) if reduction == "mean" else loss, x

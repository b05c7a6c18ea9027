"""Reshapes that involve the batch axis or several dynamic sizes: right, and never by ncnn's element-wise copy."""

import itertools
import math
import re

import numpy as np
import pytest

from netferry.formats.ncnn_layers import NO_BATCH_AXIS
from netferry.ir import sizes
from tests.ncnn_writer.test_writer import check, graph_of, layer_types, weights
from tests.support.runtime import lowered

B, H, W = (sizes.symbol(name, example) for name, example in (("B", 2), ("H", 3), ("W", 5)))
SIZES = [{"B": 1, "H": 4, "W": 3}, {"B": 4, "H": 2, "W": 8}, {"B": 3, "H": 16, "W": 1}, {"B": 16, "H": 5, "W": 7}]


def sized(shape, values):
    return tuple(eval(str(size), {}, values) for size in shape)


def copies_by_element(layer, values, lanes):
    """Follows the branches of ncnn's `Reshape::forward_batch`, on a CPU with vectors of this many lanes."""
    axes = [layer.params.get(f"{side}_batch_axis", NO_BATCH_AXIS) for side in ("input", "output")]
    if axes == [NO_BATCH_AXIS] * 2 and not re.search(r"[1-9][whdc]|\dn", layer.params.get("shape_expr", "")):
        return False
    blobs = layer.inputs[0], layer.outputs[0]
    shapes = [sized(blob.shape, values) for blob in blobs]
    counts = [shape[0] if blob.batched else 1 for blob, shape in zip(blobs, shapes)]
    before, after = (shape[blob.batched :] for blob, shape in zip(blobs, shapes))
    packs = [next((n for n in (16, 8, 4) if n <= lanes and shape[0] % n == 0), 1) for shape in (before, after)]
    if packs[0] != packs[1]:
        return True
    if counts[0] == counts[1] and (packs[0] == 1 or before[0] == after[0]):
        return False
    whole, sample = (after, before) if blobs[0].batched else (before, after)
    joined = {0: (max(counts) * sample[0], *sample[1:]), 1: (sample[0], max(counts), *sample[1:])}
    return max(axes) != NO_BATCH_AXIS or whole != joined.get(min(axes))


def convolved(b, x):
    kernel = (1,) * (x.rank - 3) + (2,)
    return b.conv(x, weights(x.shape[1], x.shape[1], *kernel), before=(0,) * (x.rank - 3) + (1,))


def twice_convolved(b, x):
    count, channels, height, width = x.shape
    return convolved(b, b.reshape(convolved(b, x), (count * height, channels // 2, 2, width)))


def tokens_and_back(b, x):
    tokens = b.linear(b.move(b.flatten(x, 2), 1, 2), weights(x.shape[1], x.shape[1]))
    return b.reshape(b.move(b.softmax(tokens, 1), 2, 1), x.shape)


def heads(b, x):
    q = b.move(b.reshape(b.linear(x, weights(24, 8)), (*x.shape[:2], 4, 6)), 1, 2)
    return b.linear(b.flatten(b.move(b.attention(q, q, q, scale=0.1), 2, 1), 2), weights(5, 24))


CASES = [
    *((convolved, (count, channels, 3, 5)) for count in (2, 4, B) for channels in (1, 3, 4, 8, 16)),
    *((convolved, shape) for channels in (3, 16) for shape in [(B, channels, W), (B, channels, H, W)]),
    *((convolved, (B, channels, 2, H, W)) for channels in (1, 16)),
    *((twice_convolved, (count, channels, H, W)) for count in (1, B) for channels in (2, 24, 32)),
    *((tokens_and_back, (count, channels, H, W)) for count in (1, 4, B) for channels in (3, 8)),
    (heads, (B, W, 8)),
]


@pytest.mark.parametrize(("build", "shape"), CASES, ids=lambda item: getattr(item, "__name__", str(item)))
def test_no_reshape_copies_element_by_element(build, shape):
    graph = graph_of(build, shape)
    layers = [layer for layer in lowered(graph, "ncnn").layers if layer.type == "Reshape"]
    assert layers
    for layer, values, lanes in itertools.product(layers, SIZES, (4, 8, 16)):
        assert not copies_by_element(layer, values, lanes), (layer.params, values, lanes)
    for own in dict.fromkeys(sized(shape, values) for values in SIZES):
        x = np.sin(np.arange(math.prod(own), dtype=np.float32)).reshape(own)
        check(graph, x)


@pytest.mark.parametrize("op", ["channel_shuffle", "pixel_shuffle", "pixel_unshuffle"])
def test_shuffles_leave_a_batch_where_it_is(op):
    def build(b, x):
        shuffled = getattr(b, op)(convolved(b, x), 2)
        # Without groups, the weight would take over a channel shuffle.
        return b.conv(shuffled, weights(shuffled.shape[1], 1, 1, 2), groups=shuffled.shape[1])

    graph = graph_of(build, (B, 16, 4, 6))
    kinds = layer_types(graph)
    assert kinds[kinds.index("Convolution") + 2] == "ConvolutionDepthWise"
    for batch in (1, 4, 3):
        check(graph, weights(batch, 16, 4, 6))


def batch_notes(build, shape):
    return [note for note in lowered(graph_of(build, shape), "ncnn").notes if "dynamic batch" in note]


def test_the_summary_says_what_a_batch_of_one_would_save():
    def saving(channels):
        (note,) = batch_notes(lambda b, x: b.conv(x, weights(channels, 3, 7, 7)), (B, 3, 64, 48))
        assert "dynamic batch B runs in ncnn's batch axis" in note and "--input" in note
        return int(re.search(r"(\d+)% of the time", note)[1])

    assert saving(2) > 2 * saving(64) > 0
    assert "batch axis" not in batch_notes(heads, (B, W, 8))[0]
    assert not batch_notes(heads, (1, W, 8))
    assert not batch_notes(lambda b, x: b.relu(b.linear(x, weights(4, 8))), (B, 8))

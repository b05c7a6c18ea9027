"""The rules that give convolutions less to do: what is left, and that the numbers stay."""

import numpy as np
import pytest

from netferry import rewrite
from netferry.ir import sizes
from netferry.ops import evaluate
from tests.ncnn_writer.test_writer import graph_of, weights
from tests.support.runtime import assert_close


def fused(build, channels=8):
    """The nodes that are left, with each convolution as its weight's shape."""
    graph = graph_of(build, (2, channels, sizes.symbol("h", 6), sizes.symbol("w", 7)))
    inputs = [weights(2, channels, 9, 4)]
    expected = evaluate(graph, inputs)
    rewrite.simplify(graph)
    rewrite.fuse(graph)
    assert_close(evaluate(graph, inputs), expected, 1e-5)
    return [node.inputs[1].shape if node.op.name == "conv" else node.op.name for node in graph]


def conv(b, x, *kernel, outputs=8, groups=1, dilation=1, stride=1):
    pads = [size // 2 * dilation for size in kernel]
    w = weights(outputs, x.shape[1] // groups, *kernel)
    return b.conv(x, w, weights(outputs), stride, pads, pads, dilation, groups)


def norm(b, x):
    count = x.shape[1]
    return b.batch_norm(x, weights(count), np.abs(weights(count)) + 0.1, weights(count), weights(count))


@pytest.mark.parametrize("groups", [1, 2, 8])
def test_a_repvgg_block_is_one_convolution(groups):
    def build(b, x):
        return b.add(b.add(norm(b, x), norm(b, conv(b, x, 1, 1, groups=groups))), conv(b, x, 3, 3, groups=groups))

    assert fused(build) == [(8, 8 // groups, 3, 3)]


def test_strided_and_dilated_branches_merge_past_other_terms():
    def build(b, x):
        other = b.pool(x, "max", [1, 1], 2)
        return b.add(b.add(conv(b, x, 3, 1, dilation=2, stride=2), other), conv(b, x, 5, 3, stride=2))

    assert fused(build) == ["pool", (8, 8, 5, 3), "add"]


@pytest.mark.parametrize(
    "build",
    [
        lambda b, x: b.add(conv(b, x, 1, 3), conv(b, x, 3, 1)),
        lambda b, x: b.add(conv(b, x, 3, 3), conv(b, x, 3, 3, dilation=2)),
        lambda b, x: b.add(conv(b, x, 3, 3, groups=8), conv(b, x, 1, 1)),
        lambda b, x: b.add(conv(b, x, 3, 3), conv(b, b.relu(x), 1, 1)),
        lambda b, x: [y := conv(b, x, 3, 3), b.add(y, conv(b, x, 1, 1))],
    ],
)
def test_branches_stay_apart_if_one_layer_would_do_more_or_otherwise(build):
    assert sum(isinstance(item, tuple) for item in fused(build)) == 2


@pytest.mark.parametrize(
    ("kernel", "dilation", "stride", "left"),
    [(3, 5, 1, (1, 1)), (3, 4, 1, (1, 3)), (3, 3, 1, (3, 3)), (7, 2, 1, (3, 5)), (3, 3, 4, (2, 3))],
)
def test_taps_that_see_only_padding_are_dropped(kernel, dilation, stride, left):
    def build(b, x):
        return conv(b, b.adaptive_pool(x, "avg", [4, 5]), kernel, kernel, dilation=dilation, stride=stride)

    assert fused(build) == ["adaptive_pool", (8, 8, *left)]


def test_not_along_an_axis_that_may_grow():
    assert fused(lambda b, x: conv(b, x, 3, 3, dilation=8)) == [(8, 8, 3, 3)]


def enlarged(b, x, mode="linear"):
    return b.resize(x, [2 * size for size in x.shape[2:]], mode)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_pointwise_convolution_goes_before_an_enlargement(mode):
    assert fused(lambda b, x: conv(b, enlarged(b, x, mode), 1, 1, outputs=5)) == [(5, 8, 1, 1), "resize"]


def test_not_if_it_has_a_window_or_many_more_channels_to_enlarge():
    assert fused(lambda b, x: conv(b, enlarged(b, x), 3, 3))[0] == "resize"
    assert fused(lambda b, x: conv(b, enlarged(b, x), 1, 1, outputs=24))[0] == "resize"


def test_an_enlarged_part_of_a_concatenation_gets_its_share():
    def build(b, x):
        small = b.resize(b.pool(x, "max", [3, 3], 3), x.shape[2:], "linear")
        return conv(b, b.concat([x, small, b.tanh(x)], 1), 1, 1, outputs=5)

    assert fused(build) == ["pool", "tanh", (5, 8, 1, 1), "resize", "concat", (5, 16, 1, 1), "add"]


@pytest.mark.parametrize(
    "reorder",
    [
        lambda b, x: b.flip(x, [1]),
        lambda b, x: b.channel_shuffle(x, 2),
        lambda b, x: b.take(x, np.array([2, 0, -1, 1, 4, 3]), 1),
    ],
)
def test_a_channel_order_goes_into_the_weight(reorder):
    def build(b, x):
        return conv(b, b.relu(b.sub(reorder(b, x), weights(6, 1, 1))), 3, 3)

    assert fused(build, 6) == ["sub", "relu", (8, 6, 3, 3)]


def test_channels_that_repeat_are_no_order():
    assert fused(lambda b, x: conv(b, b.take(x, np.array([0, 0, 2]), 1), 3, 3), 3)[0] == "take"

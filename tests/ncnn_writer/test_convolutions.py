"""The layers and kernels that convolutions get, and that every other way gives the same numbers."""

import numpy as np
import pytest

from netferry.formats.ncnn_layers import Feature
from netferry.ir import Origin, sizes
from netferry.writers import Plan
from tests.ncnn_writer.test_writer import check, graph_of, layer_types, weights
from tests.support.runtime import assert_close, lowered, run_ncnn, run_reference
from tools.cases import convolution_cases, layer_cases

DIRECT = Feature.WINOGRAD | Feature.SGEMM


def convolution(shape, outputs, kernel, groups=1, **window):
    w, pad = weights(outputs, shape[1] // groups, *kernel), [size // 2 for size in kernel]
    return graph_of(lambda b, x: b.conv(x, w, weights(outputs), before=pad, after=pad, groups=groups, **window), shape)


def working_layers(graph):
    return [layer for layer in lowered(graph, "ncnn").layers if "num_output" in layer.params]


def check_every_way(graph, *inputs):
    """Returns the names of the ways."""
    found = [(fork, way) for fork in lowered(graph, "ncnn", ways={}).taken for way in fork.ways]
    for fork, way in found:
        assert_close(run_ncnn(graph, inputs, ways={fork: way}), run_reference(graph, inputs))
    return {way for _, way in found}


def test_a_chain_over_a_sequence_is_reshaped_only_at_its_ends():
    def build(b, x):
        x = b.relu(b.conv(x, weights(24, 3, 5), strides=2))
        x = b.add(x, b.conv(b.gelu(x), weights(24, 1, 3), before=2, after=2, dilations=2, groups=24))
        x = b.pool(b.conv(x, weights(8, 24, 1)), "max", [2], 2)
        return b.conv(b.conv_transpose(x, weights(8, 4, 8), None, 4, 2, 2, output_padding=1), weights(2, 4, 3))

    graph = graph_of(build, (1, 3, sizes.symbol("length", 40)))
    types = layer_types(graph)
    assert [at for at, type in enumerate(types) if type == "Reshape"] == [1, len(types) - 1]
    assert not [type for type in types if type.endswith("1D")]
    for length in (9, 40, 61):
        check(graph, weights(1, 3, length))


@pytest.mark.parametrize(
    ("shape", "outputs", "groups", "type"),
    [
        ((1, 24, 30), 20, 1, "Convolution"),
        ((1, 24, 30), 24, 24, "ConvolutionDepthWise"),
        ((1, 24, 30), 24, 2, "ConvolutionDepthWise"),
        ((1, 24, 3), 20, 1, "Convolution1D"),
        ((1, 24, 30), 1, 1, "Convolution1D"),
        ((1, 8, 30), 16, 1, "Convolution1D"),
        ((1, 3, 30), 3, 3, "ConvolutionDepthWise1D"),
    ],
)
def test_a_sequence_becomes_an_image_where_that_has_a_better_kernel(shape, outputs, groups, type):
    graph = convolution(shape, outputs, [3], groups)
    assert [layer.type for layer in working_layers(graph)] == [type]
    assert "1-D layer" in check_every_way(graph, weights(*shape))


@pytest.mark.parametrize(
    ("shape", "outputs", "kernel", "stride", "off"),
    [
        ((1, 24, 9, 12), 20, 3, 1, 0),
        ((1, 24, 7, 7), 20, 3, 1, 0),
        ((1, 24, 4, 4), 20, 3, 1, Feature.WINOGRAD),
        ((1, 24, 2, 20), 20, 3, 1, Feature.WINOGRAD),
        ((1, 3, 9, 12), 32, 3, 1, Feature.WINOGRAD),
        ((1, 3, 9, 12), 32, 3, 2, 0),
        ((1, 3, 9, 12), 24, 3, 2, Feature.SGEMM),
        ((1, 24, 9, 12), 2, 3, 1, DIRECT),
        ((1, 24, 9, 12), 3, 7, 1, Feature.SGEMM),
    ],
)
def test_kernels_are_switched_off_where_they_waste_work(shape, outputs, kernel, stride, off):
    graph = convolution(shape, outputs, [kernel] * 2, strides=stride)
    assert [layer.params.get("featmask", 0) for layer in working_layers(graph)] == [off]
    check(graph, weights(*shape))


@pytest.mark.parametrize(("groups", "written"), [(24, 24), (12, 3), (6, 3), (8, 8), (3, 3)])
def test_narrow_groups_are_joined_to_fill_a_pack(groups, written):
    graph = convolution((1, 24, 6, 9), 24, [3, 2], groups)
    assert [layer.params["group"] for layer in working_layers(graph)] == [written]
    check(graph, weights(1, 24, 6, 9))


@pytest.mark.parametrize(("kernel", "written"), [((5, 5), [12]), ((3, 3), [10]), ((4,), [12]), ((2, 3, 3), [12, 12])])
def test_a_depthwise_layer_on_its_own_repeats_channels_to_fill_a_pack(kernel, written):
    shape = (1, 10, *(7, 6, 5)[: len(kernel)])
    graph = convolution(shape, 10, kernel, 10)
    assert [layer.params["group"] for layer in working_layers(graph)] == written
    check(graph, weights(*shape))


@pytest.mark.parametrize(("kernel", "stride"), [((3, 3, 3), 2), ((1, 3, 3), 1), ((3, 1, 1), 1)])
def test_a_volume_is_convolved_as_images(kernel, stride):
    graph = convolution((1, 8, 5, 6, 7), 16, kernel, strides=stride)
    assert [layer.type for layer in working_layers(graph)] == ["Convolution"]
    assert "whole" in check_every_way(graph, weights(1, 8, 5, 6, 7))


def normalised(mean, spread):
    def build(b, x):
        x = b.div(b.sub(x, np.float32(mean).reshape(3, 1, 1)), np.float32(spread).reshape(3, 1, 1))
        return b.conv(x, weights(8, 3, 3, 3) / 5, None, 2, (1, 0), (2, 1))

    return graph_of(build, (1, 3, sizes.symbol("h", 8), sizes.symbol("w", 9)))


def test_a_normalisation_goes_into_the_weights_and_the_border():
    graph = normalised([124, 116, 104], [58, -57, 57.5])
    assert layer_types(graph) == ["Input", "Padding", "Convolution"]
    for size in ((8, 9), (1, 2), (5, 12)):
        check(graph, 120 + 50 * weights(1, 3, *size))


def test_a_far_shift_stays_before_the_weights():
    assert layer_types(normalised([2000, 2010, 1990], [5, 6, 7])) == ["Input", "MemoryData", "BinaryOp", "Convolution"]


def test_a_scale_of_zero_has_no_border_to_match():
    def build(b, x):
        return b.conv(b.add(b.mul(x, np.float32([1, 0, 2]).reshape(3, 1, 1)), 0.5), weights(8, 3, 3, 3), None, 1, 1, 1)

    check(graph_of(build, (1, 3, 5, 6)), weights(1, 3, 5, 6))


def bottleneck(width, inner=lambda b, x: b.sigmoid(x), also_output=False):
    def build(b, x):
        wide = b.relu(b.conv(x, weights(width, 3, 1, 1), weights(width)))
        y = inner(b, b.conv(wide, weights(width, 1, 3, 3), weights(width), 1, 1, 1, groups=width))
        return [b.conv(b.add(y, wide), weights(7, width, 1, 1)), *[wide] * also_output]

    return graph_of(build, (1, 3, 5, 6))


@pytest.mark.parametrize(
    ("graph", "widths"),
    [
        (bottleneck(58), [64, 64, 7]),
        (bottleneck(18), [20, 20, 7]),
        (bottleneck(20), [20, 20, 7]),
        (bottleneck(18, also_output=True), [18, 18, 7]),
        (bottleneck(18, lambda b, x: b.softmax(x, 1)), [18, 18, 7]),
        (bottleneck(18, lambda b, x: b.log(b.abs(x))), [18, 18, 7]),
        (bottleneck(18, lambda b, x: b.reciprocal(b.sigmoid(x))), [18, 18, 7]),
    ],
)
def test_depthwise_channels_fill_packs_where_nothing_else_sees_them(graph, widths):
    assert [layer.params["num_output"] for layer in working_layers(graph)] == widths
    check(graph, weights(1, 3, 5, 6))


def test_narrow_siblings_become_one_layer_unless_one_is_kept_in_fp32():
    def build(b, x):
        results = []
        for name, outputs, kernel in (("box", 6, 1), ("wide", 16, 1), ("score", 3, 1), ("other", 4, 3)):
            b.origin = Origin("conv", [(name, "Conv2d")])
            results.append(b.conv(x, weights(outputs, 32, kernel, kernel), weights(outputs) if outputs > 3 else None))
        return results

    graph = graph_of(build, (1, 32, 5, 6))
    assert [layer.params["num_output"] for layer in working_layers(graph)] == [9, 16, 4]
    assert [layer.type for layer in lowered(graph, "ncnn", plan=Plan(("score",))).layers].count("Convolution") == 4
    check(graph, weights(1, 32, 5, 6))


@pytest.mark.parametrize("family", convolution_cases.FAMILIES)
def test_random_cases_match(family):
    """`python -m tools.devices` runs more of them."""
    for seed in range(16):
        graph, inputs = layer_cases.build(family, seed, seed % 3 == 0, convolution_cases.FAMILIES)
        assert_close(run_ncnn(graph, inputs), run_reference(graph, inputs))

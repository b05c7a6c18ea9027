"""The layers and kernels that convolutions get, and that every other way gives the same numbers."""

import pytest

from netferry.formats.ncnn_layers import Feature
from netferry.ir import sizes
from tests.ncnn_writer.test_writer import check, graph_of, layer_types, weights
from tests.support.runtime import assert_close, lowered, run_ncnn, run_reference

DIRECT = Feature.WINOGRAD | Feature.SGEMM


def convolution(shape, outputs, kernel, groups=1, **window):
    w, pad = weights(outputs, shape[1] // groups, *kernel), [size // 2 for size in kernel]
    return graph_of(lambda b, x: b.conv(x, w, weights(outputs), before=pad, after=pad, groups=groups, **window), shape)


def working_layers(graph):
    return [layer for layer in lowered(graph, "ncnn").layers if layer.weights]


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
        ((1, 6, 30), 6, 6, "ConvolutionDepthWise1D"),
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
    assert "direct" in check_every_way(graph, weights(*shape))


@pytest.mark.parametrize(("groups", "written"), [(24, 24), (12, 3), (6, 3), (8, 8), (3, 3)])
def test_narrow_groups_are_joined_to_fill_a_pack(groups, written):
    graph = convolution((1, 24, 6, 9), 24, [3, 2], groups)
    assert [layer.params["group"] for layer in working_layers(graph)] == [written]
    check(graph, weights(1, 24, 6, 9))

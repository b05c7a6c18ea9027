"""Which layers a linear or an attention becomes, and that each way gives the reference's numbers."""

import pytest

from netferry.ir import sizes
from tests.ncnn_writer.test_writer import check, graph_of, layer_types, weights
from tests.support.runtime import assert_close, lowered, run_ncnn, run_reference

B, L = sizes.symbol("B", 2), sizes.symbol("L", 5)


def form(layer):
    return "weights first" if layer.params.get("constantA") else layer.type


@pytest.mark.parametrize(
    ("rows", "width", "expected"),
    [
        *((rows, 8, "InnerProduct") for rows in (1, 7, 16)),
        (17, 8, "Gemm"),
        (1, 300, "InnerProduct"),
        *((rows, 300, "Gemm") for rows in (2, 8, 16, 17, 49, 60, L)),
        *((rows, 300, "weights first") for rows in (12, 14, 20, 36)),
    ],
)
def test_the_rows_and_the_size_of_the_matrix_choose_the_layer(rows, width, expected):
    graph = graph_of(lambda b, x: b.linear(x, weights(width, 60), weights(width)), (1, rows, 60))
    assert [form(layer) for layer in lowered(graph, "ncnn").layers if layer.weights] == [expected]
    check(graph, weights(1, 1 if rows is L else rows, 60))


@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize("features_first", [False, True])
@pytest.mark.parametrize("rows", [12, 7, L])
def test_every_way_gives_the_same_numbers(rows, features_first, biased):
    def build(b, x):
        return b.linear(b.move(x, 0, 1) if features_first else x, weights(20, 24), weights(20) if biased else None)

    step = -1 if features_first else 1
    graph, x = graph_of(build, (rows, 24)[::step]), weights(*(16 if rows is L else rows, 24)[::step])
    (fork,) = (fork for fork in lowered(graph, "ncnn", ways={}).taken if fork.op == "linear")
    forms = set()
    for way in fork.ways:
        forms.update(form(layer) for layer in lowered(graph, "ncnn", ways={fork: way}).layers if layer.weights)
        assert_close(run_ncnn(graph, [x], ways={fork: way}), run_reference(graph, [x]))
    assert forms == {"InnerProduct", "Gemm", "weights first"}


def test_a_small_matrix_runs_in_the_batch_axis():
    def build(b, x):
        y = b.conv(x, weights(16, 3, 2, 2))
        squeezed = b.relu(b.conv(b.reduce_mean(y, (2, 3), True), weights(4, 16, 1, 1), weights(4)))
        return b.mul(y, b.sigmoid(b.conv(squeezed, weights(16, 4, 1, 1))))

    graph = graph_of(build, (B, 3, 5, 7))
    assert "Pooling InnerProduct InnerProduct" in " ".join(layer_types(graph))
    for batch in (1, 4, 3):
        check(graph, weights(batch, 3, 5, 7))


def changes_of_rank(graph):
    """The Reshapes between two axes and more, which copy their blob twice."""
    reshapes = [layer for layer in lowered(graph, "ncnn").layers if layer.type == "Reshape"]
    return sum((layer.inputs[0].rank > 2) != (layer.outputs[0].rank > 2) for layer in reshapes)


def self_attention(b, x, mask=None, key_heads=4):
    def heads(count):
        return b.move(b.reshape(b.linear(x, weights(count * 50, 120) / 10), (*x.shape[:2], count, 50)), 1, 2)

    y = b.attention(heads(4), heads(key_heads), heads(key_heads), mask, scale=0.1)
    return b.linear(b.flatten(b.move(y, 2, 1), 2), weights(90, 200))


@pytest.mark.parametrize("length", [8, 12, 7, L])
def test_heads_are_parted_and_joined_without_a_copy(length):
    graph = graph_of(self_attention, (1, length, 120))
    assert changes_of_rank(graph) == 0
    check(graph, weights(1, 16 if length is L else length, 120))


@pytest.mark.parametrize("key_heads", [4, 2])
@pytest.mark.parametrize("mask_shape", [(3, 1, 1, 6), (1, 4, 6, 6), (3, 4, 6, 6), (6, 6)])
def test_a_batch_of_heads_meets_its_own_mask(mask_shape, key_heads):
    graph = graph_of(lambda b, x, mask: self_attention(b, x, mask, key_heads), (3, 6, 120), mask_shape)
    ranks = {layer.inputs[0].rank for layer in lowered(graph, "ncnn").layers if layer.type == "Permute"}
    assert ranks == ({3} if key_heads == 4 and mask_shape[:2] != (3, 4) else {4})
    check(graph, weights(3, 6, 120), weights(*mask_shape))


def channels_last_block(b, x):
    y = b.layer_norm(b.move(b.conv(x, weights(104, 104, 1, 2) / 14, before=(0, 1)), 1, -1), weights(104), weights(104))
    y = b.linear(b.gelu(b.linear(y, weights(200, 104) / 10, weights(200))), weights(104, 200) / 14, weights(104))
    return b.add(b.move(y, -1, 1), x)


@pytest.mark.parametrize("plane", [(5, 9), (3, 4), (8, 6), (B, L)])
def test_gemm_gives_channels_back_to_a_convolution(plane):
    graph = graph_of(channels_last_block, (1, 104, *plane))
    assert (layer_types(graph).count("Permute"), changes_of_rank(graph)) == (1, 0)
    check(graph, weights(1, 104, *((4, 7) if L in plane else plane)))


@pytest.mark.parametrize(
    ("shape", "perm"), [((1, 6, 5, 7), (0, 2, 3, 1)), ((20, 6, 5, 7), (0, 3, 1, 2)), ((6, 5, 19), (2, 1, 0))]
)
def test_a_transpose_of_the_features_goes_into_the_weights(shape, perm):
    def build(b, x):
        flat = b.flatten(b.transpose(b.relu(x), perm), 1)
        return b.linear(flat, weights(9, flat.shape[-1]), weights(9))

    graph = graph_of(build, shape)
    kinds = layer_types(graph)
    assert "Permute" not in kinds[: kinds.index("Gemm" if "Gemm" in kinds else "InnerProduct")]
    check(graph, weights(*shape))

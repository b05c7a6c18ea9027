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
    (fork,) = lowered(graph, "ncnn", ways={}).taken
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

"""What the ncnn writer promises besides the numbers: few layers, valid files, and refusals past its limits."""

import runpy

import ncnn
import numpy as np
import pytest

from netferry.errors import UnsupportedError
from netferry.ir import Graph, Origin, sizes
from netferry.ops import Builder
from netferry.writers import Plan
from tests.support.runtime import assert_close, lowered, run_ncnn, run_reference

RANDOM = np.random.default_rng(0)


def weights(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def graph_of(build, *shapes, dtype=np.float32):
    graph = Graph()
    results = build(Builder(graph), *(graph.add_input(f"x{i}", dtype, shape) for i, shape in enumerate(shapes)))
    for result in results if isinstance(results, list) else [results]:
        graph.add_output(result)
    return graph


def layer_types(graph):
    return [layer.type for layer in lowered(graph, "ncnn").layers]


def check(graph, *inputs):
    assert_close(run_ncnn(graph, inputs), run_reference(graph, inputs))


def test_conv_norm_and_activation_become_one_layer():
    def build(b, x):
        y = b.conv(b.pad_spatial(x, (1, 0), (2, 1)), weights(4, 3, 3, 2))
        return b.clip(b.batch_norm(y, weights(4), np.abs(weights(4)), weights(4), weights(4)), 0, 6)

    graph = graph_of(build, (1, 3, 5, 7))
    assert layer_types(graph) == ["Input", "Convolution"]
    check(graph, weights(1, 3, 5, 7))


def test_an_activation_is_not_fused_into_a_result_that_is_also_used_raw():
    graph = graph_of(lambda b, x: [y := b.conv(x, weights(4, 3, 1, 2)), b.relu(y)], (1, 3, 5, 7))
    assert layer_types(graph) == ["Input", "Convolution", "Split", "ReLU"]
    check(graph, weights(1, 3, 5, 7))


def test_transposes_around_a_linear_cost_no_layer():
    def build(b, x):
        return b.move(b.gelu(b.linear(b.move(x, 1, -1), weights(6, 3), weights(6))), -1, 1)

    graph = graph_of(build, (1, 3, 5, 7))
    assert layer_types(graph) == ["Input", "Convolution", "GELU"]
    check(graph, weights(1, 3, 5, 7))


def test_an_input_may_be_an_output_twice_and_another_unused():
    check(graph_of(lambda b, x, _: [x, x, b.const(weights(2))], (2, 3), (4,)), weights(2, 3), weights(4))


def test_a_batch_of_one_does_not_use_the_batch_axis():
    for batch, uses in ((1, False), (2, True)):
        model = lowered(graph_of(lambda b, x: b.conv(x, weights(4, 3, 2, 2)), (batch, 3, 5, 7)), "ncnn")
        assert any("output_batch_axis" in layer.params for layer in model.layers if layer.type == "Reshape") == uses
        assert any("batch axis" in note for note in model.notes) == uses


def test_poles_and_exact_quotients():
    def build(b, x, y):
        return [b.div(x, y), b.log(y), b.rsqrt(y), b.floor(b.div(b.mul(x, 41), 41)), b.where(b.gt(x, 0), b.sqrt(x), y)]

    x = np.arange(-32, 32, dtype=np.float32)
    check(graph_of(build, (64,), (64,)), x, np.abs(x) % 3)


def test_fp16_halves_the_weights_except_where_kept(tmp_path):
    def build(b, x):
        for name in "ab":
            b.origin = Origin("linear", [(name, "Linear")])
            x = b.tanh(b.linear(x, weights(33, 33) / 6))
        return x

    graph, x = graph_of(build, (1, 33)), weights(1, 33)
    options = [{}, {"precision": "fp16"}, {"precision": "fp16", "plan": Plan(("b",))}]
    found = [lowered(graph, "ncnn", **given).save(tmp_path, "m")[1].stat().st_size for given in options]
    full, half = 4 + 33 * 33 * 4, 4 + 33 * 33 * 2 + 2
    assert found == [2 * full, 2 * half, full + half]
    assert_close(run_ncnn(graph, [x], precision="fp16"), run_reference(graph, [x]), 2e-3)


def test_the_script_rejects_what_the_model_was_not_converted_for(tmp_path):
    length = sizes.symbol("class", 8)
    graph = graph_of(lambda b, ids: b.reshape(b.take(weights(10, 3), ids), (-1, 6)), (1, length), dtype=np.int64)
    run = runpy.run_path(str(lowered(graph, "ncnn").save(tmp_path, "it's")[2]))["run"]
    ids = np.arange(6)[None]
    assert_close(run(ids), run_reference(graph, [ids]))
    for bad, message in ((ids[:, :5], "converted for sizes"), (ids[0], "shape"), (ids + 9, "indices from 0 to 9")):
        with pytest.raises(ValueError, match=message):
            run(bad)


def test_hostile_module_names_give_a_loadable_file():
    def build(b, x):
        for name in ('a "b"\nc', "a 'b' c", "in0", "层" * 300):
            b.origin = Origin("tanh", [(name, "Tanh")])
            x = b.tanh(x)
        return x

    check(graph_of(build, (2, 3)), weights(2, 3))


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda b, x: b.concat([b.nonzero(b.gt(x, 0)), b.nonzero(b.lt(x, 1))], 0), "--output"),
        (lambda b, x: b.add(b.cast(x, np.int64), 2**24 + 1), "exact up to 16,777,216"),
        (lambda b, x: b.bitwise_and(b.cast(x, np.int32), 2**31 - 1), "exact up to 16,777,216"),
        (lambda b, x: b.cast(b.cast(x, np.int32), np.uint32), "wraps"),
        (lambda b, x: b.slice(x, 0, 1, 1), "empty tensor"),
        (lambda b, x: b.topk(b.tile(x, [10_000]), 20_000), "comparisons"),
    ],
)
def test_what_ncnn_cannot_do_is_refused(build, reason):
    with pytest.raises(UnsupportedError, match=reason):
        lowered(graph_of(build, (3,)), "ncnn")


def test_the_root_of_infinity_is_infinite():
    graph = Graph()
    b, x = Builder(graph), graph.add_input("x", np.float32, (3, 19))
    graph.add_output(b.sqrt(b.where(b.isnan(x), 2.0, x)))
    inputs = [np.resize(np.float32([np.inf, 4, 0, -np.inf, np.nan, -1, 0.3]), (3, 19))]
    np.testing.assert_allclose(run_ncnn(graph, inputs)[0], run_reference(graph, inputs)[0], rtol=1e-5)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("used", [(0,), (1,), (0, 2)])
def test_ncnn_lists_only_the_models_outputs(tmp_path, axis, used):
    """Ultralytics' predictor, for one, extracts all that `output_names` gives."""
    graph = Graph()
    parts = Builder(graph).split(graph.add_input("x", np.float32, (16, 16, 16)), axis, [4, 9, 3])
    for index in used:
        graph.add_output(parts[index])
    net, inputs = ncnn.Net(), [np.arange(16**3, dtype=np.float32).reshape(16, 16, 16)]
    net.load_param(str(lowered(graph, "ncnn").save(tmp_path, "model")[0]))
    assert sorted(net.output_names()) == [f"out{index}" for index in range(len(used))]
    assert_close(run_ncnn(graph, inputs), run_reference(graph, inputs), 0)

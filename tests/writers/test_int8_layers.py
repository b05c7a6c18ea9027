"""Rounded inputs and weights in levels become the runtimes' integer layers."""

import numpy as np
import onnx
import pytest

from netferry.ops import evaluate
from tests.support.runtime import assert_close, lowered, run_ncnn, run_onnx
from tools.cases import int8_cases
from tools.cases.case_builder import built
from tools.cases.int8_cases import CASES


@pytest.mark.parametrize("run", [run_ncnn, run_onnx])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_they_give_the_numbers_of_the_graph(name, dynamic, run):
    graph, inputs = built(CASES[name], name, dynamic)
    assert_close(run(graph, inputs), evaluate(graph, inputs))


@pytest.mark.parametrize("name", CASES)
def test_ncnn_rounds_inside_its_layers(name):
    layers = lowered(built(CASES[name], name)[0], "ncnn").layers
    computing = [x for x in layers if x.type not in ("Input", "Reshape", "Swish")]
    terms = {"chain": [101, 1], "chain_capped": [101, 1], "chain_swish": [1, 1]}.get(name, [1])
    assert [layer.params.get("int8_scale_term") for layer in computing] == terms


def test_onnx_stores_the_levels(tmp_path):
    model = onnx.load(lowered(built(CASES["plain"])[0], "onnx").save(tmp_path, "model")[0])
    largest = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    assert (largest.data_type, len(largest.raw_data)) == (onnx.TensorProto.UINT8, 24 * 32 * 9)


def test_a_zero_point_keeps_the_layer_in_float_on_ncnn():
    def build(b):
        x = b.dequantize(b.quantize(b.x(1, 8, 5, 6), 0.03, np.uint8(90)), np.float32(0.03), np.uint8(90))
        return b.conv(x, int8_cases.levels(b, 8, 8, 3, 3), b.w(8))

    graph, inputs = built(build)
    assert_close(run_ncnn(graph, inputs), evaluate(graph, inputs))


def test_a_release_without_the_batch_axis_still_rounds():
    graph, inputs = built(CASES["batch"])
    assert_close(run_ncnn(graph, inputs, ncnn_version=20240102), evaluate(graph, inputs))

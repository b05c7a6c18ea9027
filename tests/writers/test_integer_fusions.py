"""onnxruntime's integer kernels give the graph's numbers on any CPU.

A CPU with VNNI would not show a saturating product, so the kernels that onnxruntime chooses are looked at too.
"""

import numpy as np
import onnx
import onnxruntime
import pytest

from netferry.ops import evaluate
from tests.support.runtime import assert_close, lowered, run_onnx
from tools.cases.case_builder import built
from tools.cases.int8_cases import STEP, levels

# Where each integer kernel has its weight.
PRODUCTS = {"QLinearConv": 3, "QLinearMatMul": 3, "QGemm": 3}
PRODUCTS |= {"MatMulInteger": 1, "MatMulIntegerToFloat": 1, "DynamicQuantizeMatMul": 1}
ZEROS = [np.int8(-5), np.uint8(120)]


def rounded(b, x, zero, step=STEP):
    return b.dequantize(b.quantize(x, np.float32(step), zero), np.float32(step), zero)


def between(layer, *shape):
    return lambda b, zero: rounded(b, layer(b, rounded(b, b.x(*shape, low=-4, high=4), zero)), zero, 0.25)


def image(layer):
    return between(layer, 1, 16, "H=6", "W=9")


def _in_a_branch(b, zero):
    x, weight = b.x(1, 5, 48), levels(b, 24, 48)
    first, captures = b.body(lambda inner: inner.linear(rounded(inner, x, zero), weight))
    second, more = b.body(lambda inner: inner.narrow(x, 2, 0, 24))
    return b.if_(b.given(True, "bool"), [*captures, *more], first, second)[0]


def _given_levels(b, zero):
    x = b.dequantize(b.x(1, 16, 6, 9, dtype=zero.dtype, low=-128, high=128), STEP, zero)
    return rounded(b, b.conv(x, levels(b, 12, 16, 1, 1)), zero, 0.25)


FULL_RANGE = {
    "conv": image(lambda b, x: b.conv(x, levels(b, 24, 16, 3, 3), b.w(24))),
    "widening_depthwise": image(lambda b, x: b.conv(x, levels(b, 32, 1, 3, 3), groups=16)),
    "after_moves": image(lambda b, x: b.conv(b.swap(x), levels(b, 12, 16, 1, 1))),
    "gemm": between(lambda b, x: b.linear(x, levels(b, 24, 48), b.w(24)), 5, 48),
    "float_result": lambda b, zero: b.linear(rounded(b, b.x(1, 5, 48), zero), levels(b, 24, 48)),
    "two_inputs": between(lambda b, x: b.matmul(x, rounded(b, b.x(1, 8, 7), np.int8(0))), 1, 5, 8),
    "dynamic": lambda b, zero: b.linear(b.dequantize(*b.dynamic_quantize(b.x(1, 5, 48))), levels(b, 24, 48)),
    "given_levels": _given_levels,
    "branch": _in_a_branch,
}
FLOAT_WEIGHTS = {
    "conv": image(lambda b, x: b.conv(x, b.w(8, 16, 3, 3), b.w(8))),
    "relu": image(lambda b, x: b.relu(b.conv(x, b.w(8, 16, 3, 3), b.w(8)))),
    "transposed": image(lambda b, x: b.conv_transpose(x, b.w(16, 8, 2, 2), b.w(8))),
    "gemm": between(lambda b, x: b.linear(x, b.w(24, 48), b.w(24)), 5, 48),
    "rows": between(lambda b, x: b.linear(x, b.w(24, 48), b.w(24)), 1, 5, 48),
}


def graphs_in(graph):
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        yield from graphs_in(attribute.g)


def as_run(graph, folder):
    """The nodes that onnxruntime runs with its default fusions, and the dtypes of their stored operands."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "fused.onnx"), 3
    onnxruntime.InferenceSession(lowered(graph, "onnx").save(folder, "model")[0], options)
    graphs = list(graphs_in(onnx.load(folder / "fused.onnx").graph))
    dtypes = {x.name: onnx.numpy_helper.to_array(x).dtype.name for part in graphs for x in part.initializer}
    return [node for part in graphs for node in part.node], dtypes


def weight_dtypes(graph, folder):
    """Of each integer product. A weight that is computed has the dtype of its zero point."""
    nodes, dtypes = as_run(graph, folder)
    places = [(node.input, PRODUCTS[node.op_type]) for node in nodes if node.op_type in PRODUCTS]
    return [dtypes.get(names[place]) or dtypes[names[place + 2]] for names, place in places]


def assert_within_a_step(graph, inputs):
    (actual,), (expected,) = run_onnx(graph, inputs), evaluate(graph, inputs)
    gaps = np.abs(actual - expected)
    assert gaps.max() <= 0.25 and np.mean(gaps > 1e-4) < 0.01


@pytest.mark.parametrize("zero", ZEROS, ids=lambda zero: zero.dtype.name)
@pytest.mark.parametrize("name", FULL_RANGE)
def test_weights_of_all_8_bits_are_multiplied_as_unsigned(name, zero, tmp_path):
    graph, inputs = built(lambda b: FULL_RANGE[name](b, zero), name)
    assert weight_dtypes(graph, tmp_path) == ["uint8"]
    assert_within_a_step(graph, inputs)
    assert any("without VNNI" in note for note in lowered(graph, "onnx").notes)


def _up_to(b, highest):
    return b.dequantize(np.full((24, 48), highest, np.int8), np.float32(0.01), np.int8(0))


def _largest_input(b, high):
    return b.dequantize(*b.dynamic_quantize(b.given(np.ones((1, 5, 48))), np.uint8, 0, high))


@pytest.mark.parametrize(
    ("high", "weight", "dtype"),
    [(255, 64, "int8"), (255, -64, "int8"), (255, 65, "uint8"), (255, -65, "uint8"), (127, -128, "int8")],
)
def test_only_what_can_saturate_leaves_the_faster_signed_kernel(high, weight, dtype, tmp_path):
    graph, inputs = built(lambda b: b.linear(_largest_input(b, high), _up_to(b, weight)))
    assert weight_dtypes(graph, tmp_path) == [dtype]
    assert_close(run_onnx(graph, inputs), evaluate(graph, inputs))


def test_a_depthwise_layer_stays_signed(tmp_path):
    graph, inputs = built(lambda b: image(lambda b, x: b.conv(x, levels(b, 16, 1, 3, 3), groups=16))(b, ZEROS[1]))
    assert weight_dtypes(graph, tmp_path) == ["int8"]
    assert_within_a_step(graph, inputs)


@pytest.mark.parametrize("name", FLOAT_WEIGHTS)
def test_a_float_layer_between_roundings_keeps_its_weight(name, tmp_path):
    """At the zero point 0, onnxruntime drops a ReLU before the rounding."""
    graph, inputs = built(lambda b: FLOAT_WEIGHTS[name](b, np.uint8(0 if name == "relu" else 120)), name)
    assert not weight_dtypes(graph, tmp_path)
    assert_within_a_step(graph, inputs)

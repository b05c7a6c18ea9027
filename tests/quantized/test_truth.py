"""A source's framework gives the numbers that its ops define, even on a CPU where its usual kernels saturate."""

import warnings
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torch.ao.quantization as tq
from torch import nn

import netferry
from netferry.ops import evaluate
from netferry.readers.source import Source
from netferry.runtimes.child import engines
from netferry.runtimes.sources import framework_for
from tests.quantized import onnx_models, torch_models
from tests.support.onnx_text import one_node
from tests.support.runtime import assert_close

ALL_8_BITS = {"weights": "QInt8", "per_channel": True, "reduce_range": False}
SOURCES = {
    "static": (onnx_models.image, onnx_models.static("QOperator", **ALL_8_BITS)),
    "dynamic": (onnx_models.text, onnx_models.dynamic(**ALL_8_BITS)),
    "lstm": (onnx_models.sequence, onnx_models.dynamic(**ALL_8_BITS)),
    "attention": (onnx_models.fused, onnx_models.dynamic(**ALL_8_BITS, DefaultTensorType=onnx.TensorProto.FLOAT)),
}


def signed_weights(path):
    """The stored int8 tensors that a product reads as they are."""
    graph = onnx.load_from_string(path.read_bytes()).graph
    signed = {x.name for x in graph.initializer if x.data_type == onnx.TensorProto.INT8}
    products = [node for node in graph.node if node.op_type not in ("Cast", "Gather", "DequantizeLinear")]
    return signed.intersection(name for node in products for name in node.input)


@pytest.mark.parametrize("name", SOURCES)
def test_onnxruntime_runs_a_source_with_unsigned_weights(name, tmp_path):
    (model, x), path = SOURCES[name][0](), tmp_path / "model.onnx"
    SOURCES[name][1](model, x, path)
    with closing(framework_for("onnx", path, False)) as framework:
        assert signed_weights(path) and not signed_weights(Path(framework._runtime.twin()))
        assert_close(framework.run([x]), evaluate(Source(path, [x]).read(), [x]), 2e-2)


def test_a_zero_point_that_is_left_out_is_raised_too(tmp_path):
    x, weight, scales = np.ones((3, 8), np.float32), np.full((8, 5), 127, np.int8), np.arange(1, 6, dtype=np.float32)
    onnx.save(one_node("com.microsoft.DynamicQuantizeMatMul(x, w, s)", x=x, w=weight, s=scales), tmp_path / "m.onnx")
    with closing(framework_for("onnx", tmp_path / "m.onnx", False)) as framework:
        assert_close(framework.run([x]), [x @ weight * scales])


def _of_all_8_bits():
    torch.manual_seed(0)
    body = nn.Sequential(nn.Conv2d(8, 16, 3), nn.Flatten(), nn.Linear(16 * 12, 20))
    qconfig = tq.QConfig(activation=tq.MinMaxObserver, weight=tq.default_per_channel_weight_observer)
    for weight in (body[0].weight, body[2].weight):
        weight.data = weight.data.sign() / 10
    return torch_models.eager(body, 1, 8, 5, 6, qconfig=qconfig)


@pytest.mark.parametrize("is_file", [False, True])
def test_pytorch_judges_activations_of_all_8_bits(is_file, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        net, x = _of_all_8_bits()
        torch.jit.save(torch.jit.trace(net, x), tmp_path / "net.pt")
        source = tmp_path / "net.pt" if is_file else net
        assert netferry.convert(source, "onnx", [x.numpy()], tmp_path / "out", against="framework").verified


def test_the_other_engine_of_pytorch_is_exact(monkeypatch):
    monkeypatch.setattr(engines, "_saturates", lambda: True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        net, x = _of_all_8_bits()
    before = torch.backends.quantized.engine
    with engines.exact_in_torch():
        actual = net(x).numpy()
    assert torch.backends.quantized.engine == before
    assert_close([actual], evaluate(Source(net, [x]).read(), [x.numpy()]), 2e-2)

"""Each kind of quantised source gives its framework's numbers, on both targets, and its weights stay in levels."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from netferry import rewrite
from netferry.ir import Quantized
from netferry.ops import evaluate
from netferry.readers.source import Source
from netferry.runtimes.child.engines import exact_in_torch
from netferry.verify import steps
from netferry.verify.examples import Example
from tests.quantized import onnx_models, torch_models
from tests.support.runtime import assert_close, lowered, run_ncnn, run_onnx


def fused(graph):
    graph = graph.copy()
    rewrite.simplify(graph)
    rewrite.fuse(graph)
    return graph


def float_weights(graph):
    return [node for node in fused(graph) if node.op.weighted and not isinstance(node.inputs[1].const, Quantized)]


def assert_agrees(graph, x, expected):
    """Both by a fixed limit, and by the one that the check measures."""
    spread = steps.Spread(
        graph, Example("given", [x], {symbol: symbol.example for symbol in graph.symbols()}), expected
    )
    for run in (evaluate, run_ncnn, run_onnx):
        results = run(graph, [x])
        assert_close(results, expected, 6e-2)
        assert max(spread.ratios(results, 1e-4, [None] * len(expected))) <= steps.LIMIT


def torch_outputs(net, x):
    with torch.no_grad(), exact_in_torch():
        results = net(x)
    return [y.numpy() for y in (results if isinstance(results, tuple) else [results])]


@pytest.mark.parametrize("name", torch_models.MODELS)
def test_pytorch(name):
    net, x = torch_models.MODELS[name]()
    graph = Source(net, [x]).read()
    assert_agrees(graph, x.numpy(), torch_outputs(net, x))
    # One has no levels, and one leaves its convolutions in float.
    assert len(float_weights(graph)) == {"dynamic_fp16": 10, "pt2_dynamic": 2}.get(name, 0)


@pytest.mark.parametrize("freezes", [False, True])
@pytest.mark.parametrize("name", ["fx", "dynamic"])
def test_torchscript_files(name, freezes, tmp_path):
    """Freezing turns the packed weights into constants, which are stored in another form."""
    net, x = torch_models.MODELS[name]()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        script = torch.jit.script(net) if name == "fx" else torch.jit.trace(net, x)
        torch.jit.save(torch.jit.freeze(script) if freezes else script, tmp_path / "model.pt")
    graph = Source(tmp_path / "model.pt", [x.numpy()]).read()
    assert_close(evaluate(graph, [x.numpy()]), torch_outputs(net, x), 3e-2)
    assert not float_weights(graph)


@pytest.mark.parametrize("name", onnx_models.MODELS)
def test_onnx(name, tmp_path):
    path, x = onnx_models.saved(name, tmp_path)
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    graph = Source(path, [x]).read()
    assert_agrees(graph, x, onnxruntime.InferenceSession(path, settings).run(None, {"x": x}))
    assert not float_weights(graph)


def test_paddle(tmp_path):
    command = [sys.executable, "-m", "tests.quantized.paddle_models", str(tmp_path)]
    environment = os.environ | {"FLAGS_enable_pir_api": "0"}
    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for name in ("trained", "pairs", "scaled_sums", "one_scale"):
        example, graph = np.load(tmp_path / name / "example.npz"), Source(tmp_path / name / "model.pdmodel").read()
        assert_agrees(graph, example["x"], [example["y"]])
        assert not float_weights(graph)
        # Paddle's levels are symmetric, so ncnn's own int8 layers can take them.
        assert lowered(graph, "ncnn").details["quantized_layers"] >= 2, name


def test_what_ncnn_cannot_hold_is_said_and_stays_small(tmp_path):
    path, _ = onnx_models.saved("qdq", tmp_path)
    model = lowered(Source(path).read(), "ncnn")
    assert any("4 quantised layer(s)" in note and "no zero point" in note for note in model.notes)
    assert model.details["pinned_layers"] == 0
    assert model.save(tmp_path, "model")[1].stat().st_size < path.stat().st_size
    symmetric = lowered(Source(onnx_models.saved("qdq_symmetric", tmp_path)[0]).read(), "ncnn")
    assert not any("zero point" in note for note in symmetric.notes) and symmetric.details["quantized_layers"] == 4

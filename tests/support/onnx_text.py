"""ONNX models written in ONNX's text syntax, read by netferry and compared with onnxruntime."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from netferry.ops import evaluate
from netferry.readers import Request, reader
from tests.support.runtime import assert_close


def normal(*shape):
    return np.random.default_rng([len(shape), *shape]).standard_normal(shape).astype(np.float32)


def parsed(text, opset=18, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "my": 1]>\n'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def one_node(call, opset=18, outputs="y", **arrays):
    """A model whose input is the float `x`, of the given array's shape. The other arrays are weights."""
    shape = ",".join(map(str, arrays.pop("x").shape))
    results = ", ".join(f"float[?] {name}" for name in outputs.split(", "))
    model = parsed(f"g (float[{shape}] x) => ({results}) {{ {outputs} = {call} }}", opset, **arrays)
    for output in model.graph.output:
        output.ClearField("type")
    return model


def read(model, folder, request=None):
    path = folder / f"model{len(list(folder.iterdir()))}.onnx"
    path.write_bytes(model.SerializeToString())
    return reader("onnx").read(path, request or Request())


def check(model, folder, *input_sets, runners=(evaluate,)):
    """Compare with onnxruntime on each set of inputs, and return the graph."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    session, graph = onnxruntime.InferenceSession(model.SerializeToString(), settings), read(model, folder)
    for inputs in input_sets:
        arrays = [np.asarray(x) for x in inputs]
        expected = session.run(None, {item.name: x for item, x in zip(session.get_inputs(), arrays)})
        for run in runners:
            assert_close(run(graph, arrays), expected)
    return graph


def op_names(graph):
    return [node.op.name for node in graph]

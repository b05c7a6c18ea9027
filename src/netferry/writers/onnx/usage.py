"""A few lines of Python and C++ that call an ONNX model in onnxruntime."""

from __future__ import annotations

from netferry.writers import Written
from netferry.writers.usage import cpp_string, script_usage, zeros

_C_TYPES = {"float32": "float", "float64": "double", "float16": "Ort::Float16_t", "bool": "bool"}


def usage(model: Written) -> dict[str, str]:
    by_script = script_usage(model) if model.files[-1].endswith("_onnx.py") else {}
    # The file has pairs where the source is complex.
    model = model._replace(arrays=model.inputs)
    feeds = ", ".join(f"{port.name!a}: {array}" for port, array in zip(model.inputs, zeros(model)))
    call = f"session = onnxruntime.InferenceSession({model.files[0]!a})\noutputs = session.run(None, {{{feeds}}})"
    return {"Python": f"import numpy as np\nimport onnxruntime\n\n{call}\n", "C++": _cpp(model)} | by_script


def _cpp(model: Written) -> str:
    lines = ["#include <onnxruntime_cxx_api.h>", "", "Ort::Env env;", "Ort::AllocatorWithDefaultOptions allocator;"]
    lines += [f"Ort::Session session(env, ORT_TSTR({cpp_string(model.files[0])}), Ort::SessionOptions());"]
    lines += ["", "std::vector<Ort::Value> inputs;  // fill each through GetTensorMutableData"]
    for index, port in enumerate(model.arrays):
        kind, shape = _C_TYPES.get(port.dtype, f"{port.dtype}_t"), port.sized(model.examples)
        lines += [f"std::vector<int64_t> shape{index}{{{', '.join(map(str, shape))}}};"]
        lines += [f"inputs.push_back(Ort::Value::CreateTensor<{kind}>(allocator, shape{index}.data(), {len(shape)}));"]
    for role, ports in (("input", model.inputs), ("output", model.outputs)):
        lines += [f"const char* {role}_names[] = {{{', '.join(cpp_string(port.name) for port in ports)}}};"]
    counts = len(model.inputs), len(model.outputs)
    lines += ["auto outputs = session.Run({{}}, input_names, inputs.data(), {}, output_names, {});".format(*counts)]
    return "\n".join(lines) + "\n"

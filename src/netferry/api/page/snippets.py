"""A few lines of Python and C++ that call a converted model, with zeros for inputs."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

_C_TYPES = {"float32": "float", "float64": "double", "float16": "Ort::Float16_t", "bool": "bool"}


def snippets(target: str, entry: dict[str, Any], examples: Mapping[str, int]) -> dict[str, str]:
    def sized(shape: Sequence[Any]) -> list[int]:
        # A size of an input is a number, a symbol or, where ncnn merges axes, a product of those.
        factors = [re.findall(r"\w+", str(size)) for size in shape]
        return [math.prod(int(examples.get(factor, factor)) for factor in size) for size in factors]

    files, inputs, outputs = entry["files"], entry["inputs"], entry["outputs"]
    arrays = [f"np.zeros({tuple(sized(item['shape']))}, {json.dumps(item['dtype'])})" for item in inputs]
    if target == "onnx":
        feeds = ", ".join(f"{item['runtime_name']!a}: {array}" for item, array in zip(inputs, arrays))
        call = f"session = onnxruntime.InferenceSession({files[0]!a})\noutputs = session.run(None, {{{feeds}}})"
        shapes = [sized(item["shape"]) for item in inputs]
        return {"Python": f"import numpy as np\nimport onnxruntime\n\n{call}\n", "C++": _onnx_cpp(entry, shapes)}
    call = f'run = runpy.run_path({files[-1]!a})["run"]\noutputs = run({", ".join(arrays)})'
    found = {"Python": f"import runpy\n\nimport numpy as np\n\n{call}\n"}
    if target == "ncnn":
        lines = ["#include <net.h>", "", "ncnn::Net net;"]
        lines += [f"net.opt.use_{option} = false;" for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic")]
        lines += [f"net.load_param({_literal(files[0])});", f"net.load_model({_literal(files[1])});"]
        lines += ["", "ncnn::Extractor ex = net.create_extractor();"]
        for item in inputs:
            name, zero = item["runtime_name"], "0" if item["runtime_dtype"] == "int32" else "0.f"
            dimensions = ", ".join(map(str, sized(item["runtime_shape"])[::-1]))
            lines += [f"ncnn::Mat {name}({dimensions});  // {item['runtime_dtype']}, innermost axis first"]
            lines += [f"{name}.fill({zero});", f'ex.input("{name}", {name});']
        for name in (item["runtime_name"] for item in outputs):
            lines += [f"ncnn::Mat {name};", f'ex.extract("{name}", {name});']
        found["C++"] = "\n".join(lines) + "\n"
    return found


def _onnx_cpp(entry: dict[str, Any], shapes: Sequence[Sequence[int]]) -> str:
    lines = ["#include <onnxruntime_cxx_api.h>", "", "Ort::Env env;", "Ort::AllocatorWithDefaultOptions allocator;"]
    lines += [f"Ort::Session session(env, ORT_TSTR({_literal(entry['files'][0])}), Ort::SessionOptions());"]
    lines += ["", "std::vector<Ort::Value> inputs;  // fill each through GetTensorMutableData"]
    for index, (item, shape) in enumerate(zip(entry["inputs"], shapes)):
        kind = _C_TYPES.get(item["dtype"], f"{item['dtype']}_t")
        lines += [f"std::vector<int64_t> shape{index}{{{', '.join(map(str, shape))}}};"]
        lines += [f"inputs.push_back(Ort::Value::CreateTensor<{kind}>(allocator, shape{index}.data(), {len(shape)}));"]
    for role in ("input", "output"):
        names = ", ".join(_literal(item["runtime_name"]) for item in entry[f"{role}s"])
        lines += [f"const char* {role}_names[] = {{{names}}};"]
    counts = len(entry["inputs"]), len(entry["outputs"])
    lines += ["auto outputs = session.Run({{}}, input_names, inputs.data(), {}, output_names, {});".format(*counts)]
    return "\n".join(lines) + "\n"


def _literal(text: str) -> str:
    """A C++ string literal."""
    plain = re.compile(rb"[ !#->@-\[\]-~]")
    pieces = (bytes([byte]) for byte in text.encode(errors="replace"))
    return '"' + "".join(piece.decode() if plain.match(piece) else f"\\{piece[0]:03o}" for piece in pieces) + '"'

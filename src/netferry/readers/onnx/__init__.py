"""The ONNX reader. It parses the file itself, without the onnx package."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from netferry.errors import Decline, Gap, UnsupportedError
from netferry.formats.onnx import declared_shapes
from netferry.ir import Graph, Value
from netferry.ops import Builder
from netferry.readers.onnx.container import Model
from netferry.readers.onnx.scope import Scope
from netferry.readers.onnx.table import IMPORTERS
from netferry.readers.onnx.tensors import NARROW_TYPES, dtype_of, text
from netferry.readers.request import Declared, Request
from netferry.rewrite import prune, rewrite


def source_ops() -> list[str]:
    return IMPORTERS.names()


def read(path: Path, request: Request) -> Graph:
    model = Model(path, request.outputs)
    graph, source = Graph(), model.graph
    graph.metadata = model.metadata
    stored = {item.name for item in source.initializer} | {item.values.name for item in source.sparse_initializer}
    items, has_sizes = (
        [x for x in source.input if x.name not in stored],
        not all(x.follows_model for x in request.inputs),
    )
    declared = list(map(_declared, items, declared_shapes(items, has_sizes)))
    inputs = request.add_inputs(graph, declared)
    for item, value in zip(declared, inputs):
        model.named_sizes.update({n: size for n, size in zip(item.shape or (), value.shape) if isinstance(n, str)})
    for output, result in zip(source.output, Scope(model, Builder(graph)).graph(source, inputs)):
        if not isinstance(result, Value):
            raise _not_a_tensor("output", output.name, "it is not a tensor")
        if output.type.tensor_type.elem_type in NARROW_TYPES:
            raise _not_a_tensor("output", output.name, "its elements have under 8 bits")
        graph.add_output(result, text(output.name))
    for item, value in zip(declared, inputs):
        value.name = value.name if item.name in request.fixed else item.name
    if not request.outputs:
        prune(graph)
        if any(node.origin.op in ("MatMulInteger", "ConvInteger") for node in graph):
            from netferry.readers.onnx.importers import quantization

            rewrite(graph, quantization.rules)
    return graph


def _declared(item: Any, shape: list[int | str | None] | None) -> Declared:
    if not item.type.HasField("tensor_type"):
        raise _not_a_tensor("input", item.name, "it is not a tensor")
    tensor = item.type.tensor_type
    try:
        dtype = dtype_of(tensor.elem_type)
    except Decline as reason:
        raise _not_a_tensor("input", item.name, str(reason)) from None
    return Declared(text(item.name), dtype, shape)


def _not_a_tensor(role: str, name: str, reason: str) -> UnsupportedError:
    remedy = "Export the model with float, integer or bool tensors as its inputs and outputs."
    return UnsupportedError.listing("The model cannot be read:", [Gap(role, repr(text(name)), reason, remedy)])

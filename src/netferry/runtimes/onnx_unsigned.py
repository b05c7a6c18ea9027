"""A twin of a quantised ONNX source that onnxruntime computes exactly on every CPU. It is run, and never published.

Without VNNI, x86 saturates on products of unsigned levels with signed ones. Adding 128 to the signed levels and to
their zero point means the same numbers, and takes a kernel that cannot saturate.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from netferry.formats.onnx import proto

_UINT8, _INT8, _INT32 = 2, 3, 6
_INT, _TENSOR = 2, 4
# Where an op has the levels and the zero point of its input, and of each weight. An op that rounds its input itself
# has none for that, and makes it unsigned.
_PRODUCTS = {
    "QLinearConv": ((0, 2), [(3, 5)]),
    "QLinearMatMul": ((0, 2), [(3, 5)]),
    "QGemm": ((0, 2), [(3, 5)]),
    "MatMulInteger": ((0, 2), [(1, 3)]),
    "MatMulIntegerToFloat": ((0, 4), [(1, 5)]),
    "QAttention": ((0, 6), [(1, 7)]),
    "DynamicQuantizeMatMul": ((), [(1, 3)]),
    "DynamicQuantizeLSTM": ((), [(1, 9), (2, 11)]),
}
_MOVES = {"Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose"}
_MOVES |= {"MaxPool", "Pad", "Unsqueeze"}


def make_unsigned(model: Any) -> bool:
    """Change the model, and tell whether it needed that."""
    changed = [_rewrite(model.graph, {}), *(_rewrite(function, {}) for function in model.functions)]
    return any(changed)


def _rewrite(body: Any, outer: dict[str, int]) -> bool:
    dtypes, changed = outer | _declared(body), False
    additions = []
    for index, node in enumerate(body.node):
        for attribute in node.attribute:
            for inner in [attribute.g] * attribute.HasField("g") + list(attribute.graphs):
                changed |= _rewrite(inner, dtypes)
        dtypes |= {name: code for name, code in _results(node, dtypes).items() if name and code}
        data, weights = _PRODUCTS.get(node.op_type, ((), []))
        if node.output and (not data or _dtype(node, data, dtypes) == _UINT8):
            for places in weights:
                if _dtype(node, places, dtypes) == _INT8:
                    additions += [(index, added) for place in places for added in _raising(node, place)]
    for index, added in reversed(additions):
        body.node.insert(index, added)
    return changed or bool(additions)


def _declared(body: Any) -> dict[str, int]:
    """A function declares neither its inputs' dtypes nor initializers."""
    is_graph = hasattr(body, "initializer")
    items = [*body.value_info, *(body.input if is_graph else ())]
    stored = {item.name: item.data_type for item in body.initializer} if is_graph else {}
    return {item.name: item.type.tensor_type.elem_type for item in items} | stored


def _dtype(node: Any, places: tuple[int, ...], dtypes: dict[str, int]) -> int:
    """That which the inputs at these places share, or 0 if it is unknown."""
    return max((dtypes.get(node.input[place], 0) for place in places if place < len(node.input)), default=0)


def _results(node: Any, dtypes: dict[str, int]) -> dict[str, int]:
    """The dtypes of those results that may be levels or a zero point."""
    given = {item.name: item for item in node.attribute}
    if node.op_type == "DynamicQuantizeLinear":
        return dict.fromkeys(node.output[::2], _UINT8)
    if node.op_type == "QuantizeLinear":
        code = _dtype(node, (2,), dtypes) if any(node.input[2:]) else _stated(given, "output_dtype") or _UINT8
    elif node.op_type == "Constant":
        code = given["value"].t.data_type if "value" in given else 0
    elif node.op_type == "Cast":
        code = _stated(given, "to")
    else:
        code = _dtype(node, (0,), dtypes) if node.op_type in _MOVES else 0
    return dict.fromkeys(node.output, code)


def _stated(attributes: dict[str, Any], name: str) -> int:
    return attributes[name].i if name in attributes else 0


def _raising(node: Any, place: int) -> Iterator[Any]:
    """The nodes that add 128 to this input, whose result the node then reads. A zero point that is left out is 0."""
    node.input.extend([""] * (place + 1 - len(node.input)))
    signed, name = node.input[place], f"{node.output[0] or node.output[-1]}/netferry/{place}"

    def cast(source: str, result: str, code: int) -> Any:
        made = proto.Node(op_type="Cast", input=[source], output=[result])
        made.attribute.add(name="to", type=_INT, i=code)
        return made

    middle = proto.Node(op_type="Constant", output=[f"{name}/middle"])
    middle.attribute.add(name="value", type=_TENSOR, t=proto.Tensor(data_type=_INT32, raw_data=np.int32(128).tobytes()))
    yield middle
    if signed:
        yield cast(signed, f"{name}/wide", _INT32)
        yield proto.Node(op_type="Add", input=[f"{name}/wide", f"{name}/middle"], output=[f"{name}/raised"])
    yield cast(f"{name}/raised" if signed else f"{name}/middle", name, _UINT8)
    node.input[place] = name

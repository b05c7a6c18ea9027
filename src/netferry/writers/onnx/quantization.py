"""Lowerings of rounding to levels and back, in the QDQ form that onnxruntime fuses into integer kernels."""

from __future__ import annotations

import numpy as np

from netferry.errors import Decline
from netferry.ir import Attrs, Node, Quantized, Tensor, Value
from netferry.writers.blocks import by_block, quantized_matrix
from netferry.writers.lowering import NoShortcut
from netferry.writers.onnx.fusions import HIGHEST_INPUT, HIGHEST_WEIGHT
from netferry.writers.onnx.kernels import LAST_WITH_LEVELS
from netferry.writers.onnx.lowerer import OnnxLowerer, Results, lowers
from netferry.writers.plan import Integers, is_light


def _obstacle(node: Node) -> str:
    return "it is too light to gain from int8" * is_light(node, 1)


def _joins(node: Node) -> bool:
    return node.op.name in ("add", "concat") or (node.op.name == "pool" and node.attrs.kind == "max")


# Larger weights would have to be unsigned, which is slower.
INTEGERS = Integers(_obstacle, highest_weight=HIGHEST_WEIGHT, rounds_results=True, joins=_joins)


def _linear(t: OnnxLowerer, op_type: str, data: Value, scale: Value, zero: Value) -> Results:
    if scale.dtype != np.float32 or zero.dtype.itemsize != 1:
        raise Decline(f"{op_type} is for float32 and bytes")
    scale, zero = t.broadcast_all(scale, zero)
    axes = [axis - scale.rank + data.rank for axis, size in enumerate(scale.shape) if size != 1]
    if len(axes) > 1:
        raise Decline(f"{op_type} has scales along one axis")
    if t.opset > LAST_WITH_LEVELS:
        raise Decline(f"onnxruntime has no {op_type} in opset {t.opset}")
    t.need(13 if axes else 10, op_type)
    settings = (t.flatten(x) if axes else t.reshape(x, ()) for x in (scale, zero))
    return t.onnx(op_type, data, *settings, axis=axes[0] if axes else None, outputs=[t.node.output.dtype])


@lowers("quantize")
def quantize(t: OnnxLowerer, a: Attrs, x: Value, scale: Value, zero: Value) -> Results:
    ends = np.iinfo(zero.dtype)
    if (a.low, a.high) == (ends.min, ends.max):
        return _linear(t, "QuantizeLinear", x, scale, zero)
    low, high = (t.mul(t.sub(float(end), t.cast(zero, x.dtype)), scale) for end in (a.low, a.high))
    levels = t.quantize(t.minimum(t.maximum(x, low), high), scale, zero)
    if zero.dtype == np.uint8 and a.high <= HIGHEST_INPUT:
        t.shared.small_levels.add(t.wire(levels))
    return levels


@lowers("dynamic_quantize")
def dynamic_quantize(t: OnnxLowerer, a: Attrs, x: Value) -> Results:
    if (x.dtype, a.dtype, a.low, a.high, a.least, a.by_row) != (np.float32, np.uint8, 0, 255, 0, False):
        raise NoShortcut("DynamicQuantizeLinear spans one range with all of a byte")
    t.need(11, "DynamicQuantizeLinear")
    return t.onnx("DynamicQuantizeLinear", x, outputs=[np.uint8, np.float32, np.uint8])


# The dtypes of an input's and a weight's levels for which onnxruntime has a kernel.
_MULTIPLIED = [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)]


@lowers.first("linear")
def dynamic_linear(t: OnnxLowerer, a: Attrs, x: Value, w: Value, bias: Value | None) -> Results:
    """onnxruntime fuses these nodes into one kernel."""
    matrix = quantized_matrix(w)
    if t.node not in t.dynamic_inputs or x.dtype != np.float32 or matrix.axes not in ([], [0]):
        raise NoShortcut("MatMulInteger takes one scale for its input, and one for each column")
    levels, scale, x_zero = t.dynamic_inputs[t.node][1].inputs
    if scale.shape or (levels.dtype, matrix.levels.dtype) not in _MULTIPLIED:
        raise NoShortcut("onnxruntime has no such MatMulInteger")
    t.need(10, "MatMulInteger")
    steps, zeros = (by_block(matrix, part, matrix.shape[1]) if matrix.axes else part for part in _settings(matrix))
    shape = matrix.shape[:1] if matrix.axes else ()
    weight, zero = t.const(matrix.levels, name=w.name), t.const(zeros.reshape(shape))
    sums = t.onnx("MatMulInteger", levels, t.swap(weight), x_zero, zero, outputs=[np.int32])[0]
    t.shared.in_levels.add(sums.step)
    y = t.mul(t.cast(t.value(sums, t.node.output.shape), np.float32), t.mul(scale, t.const(steps.reshape(shape))))
    return t.add(y, bias) if bias else y


def _settings(matrix: Quantized) -> tuple[Tensor, Tensor]:
    return matrix.scale, matrix.zero or Tensor.of(np.zeros(matrix.scale.shape, matrix.levels.dtype))


@lowers("dequantize")
def dequantize(t: OnnxLowerer, a: Attrs, levels: Value, scale: Value, zero: Value) -> Results:
    return _linear(t, "DequantizeLinear", levels, scale, zero)

"""Adding ONNX nodes, in the dtypes for which the opset and onnxruntime have them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from netferry.errors import Decline
from netferry.ir import Graph, Quantized, Size, Tensor, Value
from netferry.rewrite.centring import centres_input
from netferry.writers import Options
from netferry.writers.lowering import Lowerer
from netferry.writers.onnx.draft import Step, Wire
from netferry.writers.onnx.kernels import KERNELS, LAST_WITH_LEVELS, Kernel

Input: TypeAlias = Wire | Value | ArrayLike | None
Dtypes: TypeAlias = Sequence[DTypeLike | None]

# Decomposing these would be no more exact than a narrower kernel, or far slower.
_RATHER_NARROWED = {"erf", "gt", "conv", "conv_transpose", "roi_align", "recurrent"}
# These compute positions, or sums of squares, which fp16 cannot hold.
_PRECISE = {"grid_sample", "deform_conv", "roi_align", "nms", "cumsum", "sizes", "iota"}
_PRECISE_IN_PARTS = {"layer_norm", "rms_norm", "lrn"}


class Shared:
    """What a model's graph and all its bodies share."""

    def __init__(self, opset: int, options: Options) -> None:
        self.opset, self.options = opset, options
        # The later opsets in which something that was declined is possible.
        self.helpful_opsets: set[int] = set()
        self.constants: dict[Hashable, Wire] = {}
        self.notes: dict[str, None] = {}
        # What to tell the user of a step, if it is written: that it computes in a narrower dtype, for one.
        self.remarks: dict[Step, str] = {}
        # The steps that read a weight's levels themselves.
        self.in_levels: set[Step | None] = set()
        # The computed levels that are unsigned and leave their top bit clear.
        self.small_levels: set[Wire] = set()

    def note(self, text: str) -> None:
        self.notes[text] = None


class StepBuilder(Lowerer[Wire]):
    def __init__(self, graph: Graph, shared: Shared, outer: StepBuilder | None) -> None:
        super().__init__(graph, outer)
        self.shared, self.opset = shared, shared.opset
        self.steps: list[Step] = []
        self._wires: dict[Value, Wire] = {}

    @overload
    def onnx(self, op_type: str, /, *inputs: Input, outputs: None = None, **attrs: Any) -> Wire: ...
    @overload
    def onnx(self, op_type: str, /, *inputs: Input, outputs: Dtypes, **attrs: Any) -> list[Wire]: ...
    def onnx(
        self, op_type: str, /, *inputs: Input, domain: str = "", outputs: Dtypes | None = None, **attrs: Any
    ) -> Wire | list[Wire]:
        """Add an ONNX node, and return its result.

        An input is a value, an earlier result, an array or None. `outputs` lists the results' dtypes, None standing
        for that of the operands, and makes this return a list. Attributes that are None are left out. A standard op
        is cast around if it lacks the operands' dtype, and declines if the opset lacks it.
        """
        wires = [None if item is None else self.wire(item) for item in inputs]
        while wires and wires[-1] is None:
            wires.pop()
        kernel = None if domain else KERNELS.get(op_type)
        typed = {i: w for i, w in enumerate(wires) if w and (not kernel or kernel.typed is None or i in kernel.typed)}
        dtype = carrier = typed[min(typed)].dtype if typed else self.node.output.dtype
        loss = ""
        if kernel:
            carrier, loss = self._carrier(op_type, kernel, dtype)
            if carrier != dtype:
                wires = [self.converted(typed[i], carrier) if i in typed else wire for i, wire in enumerate(wires)]
        wanted = [None] if outputs is None else outputs
        results = [Wire(carrier if item is None else item) for item in wanted]
        step = self.append(op_type, wires, results, attrs, domain)
        if loss:
            self.shared.remarks[step] = loss
        results = [self.converted(wire, dtype) if item is None else wire for wire, item in zip(results, wanted)]
        return results[0] if outputs is None else results

    def need(self, opset: int, what: str) -> None:
        """Decline below this opset."""
        if self.opset < opset:
            self.shared.helpful_opsets.add(opset)
            raise Decline(f"{what} needs opset {opset}")

    def append(
        self,
        op_type: str,
        inputs: Sequence[Wire | None],
        outputs: list[Wire],
        attrs: Mapping[str, object],
        domain: str = "",
    ) -> Step:
        """Add a node exactly as given."""
        step = Step(op_type, inputs, outputs, {k: v for k, v in attrs.items() if v is not None}, self.origin)
        name = self.before.op.name if self.before else ""
        step.domain = domain
        step.precise = name in _PRECISE or (name in _PRECISE_IN_PARTS and not op_type.endswith("Normalization"))
        if self.shared.options.precision == "fp16" and self.before is not None:
            step.precise |= centres_input(self.before)
        self.steps.append(step)
        return step

    def converted(self, item: Input, dtype: DTypeLike) -> Wire:
        wire = self.wire(item)
        if wire.dtype == dtype:
            return wire
        if wire.const is not None:
            return self.wire(self.const(wire.const, dtype, wire.name))
        result = Wire(dtype, wire.shape)
        self.append("Cast", [wire], [result], {"to": np.dtype(dtype)})
        return result

    def wire(self, item: Input) -> Wire:
        if type(item) is Wire:
            return item
        value = item if type(item) is Value else self.const(item)
        if value not in self._wires:
            assert value.const is not None, f"{value} is used before it is computed"
            self._wires[value] = self._from_levels(value.const, value.name) or self._constant(value.const, value.name)
        return self._wires[value]

    def _from_levels(self, tensor: Tensor, name: str) -> Wire | None:
        """A quantised weight is stored as its levels, unless it has blocks."""
        if not isinstance(tensor, Quantized) or tensor.dtype != np.float32 or not tensor.size:
            return None
        axes, kind = tensor.axes, tensor.levels.dtype
        if any(tensor.runs[axis] > 1 for axis in axes) or (kind.itemsize != 1 and (kind != np.int32 or tensor.zero)):
            return None
        if len(axes) > 1 or not (13 if axes else 10) <= self.opset <= LAST_WITH_LEVELS:
            return self._spelled_out(tensor, name) if kind.itemsize == 1 else None
        shape = [tensor.scale.size] if axes else []
        zero = tensor.zero.reshape(shape) if tensor.zero else Tensor.of(np.zeros(shape, kind))
        parts = [
            self._constant(tensor.levels, name),
            *(self._constant(x, "") for x in (tensor.scale.reshape(shape), zero)),
        ]
        result = Wire(np.float32, tensor.shape)
        self.append("DequantizeLinear", parts, [result], {"axis": axes[0] if axes else None})
        return result

    def _spelled_out(self, tensor: Quantized, name: str) -> Wire:
        """onnxruntime computes this as it loads the model."""
        result = Wire(np.float32, tensor.shape)
        self.append("Cast", [self._constant(tensor.levels, name)], [result], {"to": result.dtype})
        for op_type, part in (("Sub", tensor.zero), ("Mul", tensor.scale)):
            if part is not None:
                operands, result = [result, self._constant(part.astype(np.float32), "")], Wire(np.float32, tensor.shape)
                self.append(op_type, operands, [result], {})
        return result

    def value(self, wire: Wire, shape: Sequence[Size]) -> Value:
        """A result of `onnx` as a value, which ops take."""
        value = Value(wire.dtype, shape)
        self.bind(value, wire)
        return value

    def _constant(self, tensor: Tensor, name: str) -> Wire:
        key = tensor.key if name or tensor.size > 16 else (tensor.dtype, tensor.shape, tensor.array().tobytes())
        return self.shared.constants.setdefault(key, Wire(tensor.dtype, tensor.shape, name, tensor))

    def _carrier(self, op_type: str, kernel: Kernel, dtype: np.dtype) -> tuple[np.dtype, str]:
        carrier = kernel.carrier(dtype, self.opset)
        if carrier is not None:
            return carrier, ""
        may_lose = not self.node.op.decompose or self.node.op.name in _RATHER_NARROWED
        carrier = kernel.carrier(dtype, self.opset, lossy=True) if may_lose else None
        if carrier is not None:
            effect = "which is less precise" if dtype.kind == "f" else "which is exact only up to 2**53"
            return carrier, f"ONNX {op_type} has no {dtype} kernel here, so it runs in {carrier}, {effect}."
        for opset in kernel.dtypes:
            if kernel.carrier(dtype, opset) is not None or (
                may_lose and kernel.carrier(dtype, opset, True) is not None
            ):
                self.need(opset, op_type if opset == min(kernel.dtypes) else f"{op_type} on {dtype}")
        raise Decline(f"onnxruntime has no {op_type} for {dtype} in opset {self.opset}")

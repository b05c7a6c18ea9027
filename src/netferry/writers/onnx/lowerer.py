"""The object that ONNX lowerings work with."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from netferry.errors import Decline
from netferry.ir import Attrs, Graph, Node, Size, Tensor, Value, sizes
from netferry.ops import Op
from netferry.writers import Options
from netferry.writers.lowering import Lowerer, Table
from netferry.writers.onnx.draft import Draft, Step, Wire
from netferry.writers.onnx.kernels import KERNELS, Kernel
from netferry.writers.onnx.run_time_sizes import RunTimeSizes

lowers = Table()

# Decomposing these would be no more exact than a narrower kernel, or far slower.
_RATHER_NARROWED = {"erf", "gt", "conv", "conv_transpose", "roi_align", "recurrent"}
# These compute positions, or sums of squares, which fp16 cannot hold.
_PRECISE = {"grid_sample", "deform_conv", "roi_align", "nms", "cumsum", "sizes", "iota"}
_LAYERS = {"conv", "conv_transpose", "linear", "attention", "recurrent"}
_PRECISE_IN_PARTS = {"layer_norm", "rms_norm", "lrn"}


class Target:
    """What a model's graph and all its bodies share."""

    def __init__(self, opset: int, options: Options) -> None:
        self.opset, self.options = opset, options
        # The later opsets in which something that was declined is possible.
        self.helpful_opsets: set[int] = set()
        self.constants: dict[Hashable, Wire] = {}
        self.notes: dict[str, None] = {}
        # For each step that computes in a narrower dtype than the model asks for, what to tell the user.
        self.losses: dict[Step, str] = {}

    def note(self, text: str) -> None:
        self.notes[text] = None


class OnnxLowerer(Lowerer):
    """Lowers a copy of one graph. `outer` is the lowerer of the graph around a body."""

    target = "onnx"
    table = lowers

    def __init__(self, graph: Graph, target: Target, outer: OnnxLowerer | None = None) -> None:
        super().__init__(graph.copy())
        self.shared, self.opset = target, target.opset
        self.steps: list[Step] = []
        self.run_time: RunTimeSizes = RunTimeSizes(self, outer.run_time if outer else None)
        self._wires: dict[Value, Wire] = {}
        self._twins = list(zip(graph, self.graph))
        self._inputs: list[Wire] = []
        self._emitted: dict[Hashable, list[Value]] = {}

    def onnx(
        self, op_type: str, /, *inputs: Any, domain: str = "", outputs: Sequence[Any] | None = None, **attrs: Any
    ) -> Any:
        """Add an ONNX node, and return its result.

        An input is a value, an earlier result, an array or None. `outputs` lists the results' dtypes, None standing
        for that of the operands, and makes this return a list. Attributes that are None are left out. A standard op
        is cast around if it lacks the operands' dtype, and declines if the opset lacks it.
        """
        wires = [None if item is None else self.wire(item) for item in inputs]
        while wires and wires[-1] is None:
            wires.pop()
        kernel = None if domain else KERNELS.get(op_type)
        typed = [i for i, w in enumerate(wires) if w and (not kernel or kernel.typed is None or i in kernel.typed)]
        dtype = carrier = wires[typed[0]].dtype if typed else self.node.output.dtype  # type: ignore[union-attr]
        loss = ""
        if kernel:
            carrier, loss = self._carrier(op_type, kernel, dtype)
            if carrier != dtype:
                wires = [self.converted(wire, carrier) if i in typed else wire for i, wire in enumerate(wires)]
        wanted = [None] if outputs is None else outputs
        results = [Wire(carrier if item is None else item) for item in wanted]
        step = self.append(op_type, wires, results, attrs, domain)
        if loss:
            self.shared.losses[step] = loss
        results = [self.converted(wire, dtype) if item is None else wire for wire, item in zip(results, wanted)]
        return results[0] if outputs is None else results

    def emit(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Value]:
        """Decompositions repeat work, such as the mask of each attention layer, which is then done once."""
        parts = [tuple(item) if type(item) is list else (type(item), item) for item in (*inputs, *attrs.values())]
        try:
            results = self._emitted.get(key := (op, *attrs, *parts))
        except TypeError:  # an array
            return super().emit(op, inputs, attrs)
        if results is None:
            results = self._emitted[key] = super().emit(op, inputs, attrs)
        return list(results)

    def need(self, opset: int, what: str) -> None:
        """Decline below this opset."""
        if self.opset < opset:
            self.shared.helpful_opsets.add(opset)
            raise Decline(f"{what} needs opset {opset}")

    def append(
        self, op_type: str, inputs: Sequence[Wire | None], outputs: list[Wire], attrs: dict[str, Any], domain: str = ""
    ) -> Step:
        """Add a node exactly as given."""
        step = Step(op_type, inputs, outputs, {k: v for k, v in attrs.items() if v is not None}, self.origin)
        name = self.before.op.name if self.before else ""
        step.domain = domain
        step.precise = name in _PRECISE or (name in _PRECISE_IN_PARTS and not op_type.endswith("Normalization"))
        self.steps.append(step)
        return step

    def converted(self, item: Any, dtype: Any) -> Wire:
        wire = self.wire(item)
        if wire.dtype == dtype:
            return wire
        if wire.const is not None:
            return self.wire(self.const(wire.const, dtype, wire.name))
        result = Wire(dtype, wire.shape)
        self.append("Cast", [wire], [result], {"to": np.dtype(dtype)})
        return result

    def wire(self, item: Any) -> Wire:
        if type(item) is Wire:
            return item
        value = item if type(item) is Value else self.const(item)
        if value not in self._wires:
            assert value.const is not None, f"{value} is used before it is computed"
            self._wires[value] = self._constant(value.const, value.name)
        return self._wires[value]

    def value(self, wire: Wire, shape: Sequence[Size]) -> Value:
        """A result of `onnx` as a value, which ops take."""
        value = Value(wire.dtype, shape)
        self.bind(value, wire)
        return value

    def ints(self, items: Sequence[Size]) -> Wire:
        """Sizes as a 1-D int64 tensor."""
        return self.run_time.vector(items)

    def bind(self, value: Value, handle: Wire) -> None:
        if handle.step is not None and handle.step.domain:
            handle.dtype = value.dtype
        if handle.shape is None:
            handle.shape = value.shape
        self._wires[value] = handle
        self.run_time.observe(handle, value.shape)

    def placeholder(self, value: Value) -> Wire:
        return Wire(value.dtype, value.shape, value.name)

    def candidates(self, node: Node) -> Sequence[Callable[..., Any]]:
        found = super().candidates(node)
        has_empty = any(value is not None and 0 in value.shape for value in (*node.inputs, *node.outputs))
        return [_without_elements, *found] if has_empty else found

    def run_on(self, inputs: Sequence[Wire]) -> None:
        self._inputs = list(inputs)
        for value, wire in zip(self.graph.inputs, inputs, strict=True):
            self.bind(value, wire)
        self.run()

    def draft(self, inputs: Sequence[Wire] | None = None) -> Draft:
        draft = Draft(self._inputs if inputs is None else inputs, self.steps, [*map(self.wire, self.graph.outputs)])
        for wire, value in zip(draft.outputs, self.graph.outputs):
            wire.shape = value.shape
        return draft

    def results(self) -> list[tuple[Value, Wire]]:
        """Each value of the graph that was given, in order, with the wire that holds it."""
        pairs = [pair for node, twin in self._twins for pair in zip(node.outputs, twin.outputs)]
        return [(value, self._wires[twin]) for value, twin in pairs if twin in self._wires]

    def follows_a_layer(self) -> bool:
        """Whether the node being lowered is a part of another, or takes data that a learned layer has mixed."""
        return self.node is not self.before or self.node in self._after_layers

    @functools.cached_property
    def _after_layers(self) -> set[Node]:
        found: dict[Node | None, Node] = {}
        for node, twin in self._twins:
            if node.op.name in _LAYERS or any(x is not None and x.producer in found for x in node.inputs):
                found[node] = twin
        return set(found.values())

    def _settled(self, value: Value, result: Any) -> Value:
        if isinstance(result, Value) and result.const is None:
            self.bind(value, self.wire(result))
        return super()._settled(value, result)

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


def _without_elements(t: OnnxLowerer, a: Attrs, *inputs: Value | None) -> list[Value]:
    """Runtimes disagree on empty tensors, so what follows from emptiness alone is computed here."""
    types = [value.type for value in t.node.outputs]
    if all(0 in shape and sizes.is_static(shape) for _, shape in types):
        return [t.const(np.zeros(shape, dtype)) for dtype, shape in types]
    operands = [
        t.const(np.zeros(x.shape, x.dtype)) if x and 0 in x.shape and sizes.is_static(x.shape) else x for x in inputs
    ]
    results = t.folded(t.node.op, a, operands, types)
    if results is None:
        raise Decline("")
    return results

"""A lowered ONNX model, and writing it with its weights streamed."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from netferry.errors import InputError
from netferry.formats.protobuf import field_header
from netferry.ir import Graph, Tensor
from netferry.ir.mapping import reserved
from netferry.records import NamedTuple
from netferry.writers import Port, Probe, Progress, repeats
from netferry.writers.onnx.draft import Draft, Step, Wire
from netferry.writers.onnx.fusions import keep_exact
from netferry.writers.onnx.lowerer import OnnxLowerer
from netferry.writers.onnx.messages import Messages, name_steps, tensor_header
from netferry.writers.plan import Plan

# Protobuf reads no message of 2 GiB.
LARGEST_FILE = (1 << 31) - (1 << 20)
# Shape inference reads small constants, and cannot follow them into another file.
_SMALLEST_EXTERNAL = 1024
# Large tensors start where every system can map them.
_ALIGNMENT, _SMALLEST_ALIGNED = 1 << 16, 1 << 20
# The domains whose kernels onnxruntime brings.
_RUNNABLE = ("", "com.microsoft")
_GRAPH_FIELD, _INITIALIZER_FIELD, _RAW_DATA_FIELD, _EXTERNAL = 7, 5, 9, 1


class DataFile(NamedTuple):
    """External data, and where each tensor that is in it already starts. Several models may add to one."""

    name: str
    offsets: dict[Hashable, int]


class Model:
    warnings: Sequence[str] = ()

    def __init__(self, graph: Graph, t: OnnxLowerer) -> None:
        options, draft, self._graph = t.shared.options, t.draft(), graph
        self._external_name = options.external_data
        if self._external_name in (".", "..") or set(self._external_name) & set("/\\\0"):
            raise InputError(f"the external data file is {self._external_name!r}. Give a name without a folder.")
        self.notes, self.assumptions = list(t.shared.notes), t.assumptions
        self.notes += keep_exact(draft, t.shared.small_levels)
        self._layers = name_steps(draft.all_steps())
        self.notes += dict.fromkeys(text for step, text in t.shared.remarks.items() if step in self._layers)
        if options.precision == "fp16":
            self._halve(draft, options.plan)
        self._messages = Messages(draft, graph.output_names, t.opset, self._layers)
        for key, text in graph.metadata.items():
            self._messages.model.metadata_props.add(key=key, value=text)
        self._weights = [(self._messages.wires.of[wire], wire.const) for wire in draft.constants() if wire.const]
        grown, names = repeats.repeated((name, tensor, tensor.dtype.itemsize) for name, tensor in self._weights)
        self.notes += [repeats.note(grown, names, "Its layers need them in different forms.")] if grown else []
        self._results = t.results()
        self.inputs = [self._described(wire) for wire in draft.inputs]
        self.outputs = [self._described(wire) for wire in draft.outputs]
        self.details: dict[str, object] = {"opset": t.opset, "layers": len(draft.steps)}
        self.details["quantized_layers"] = sum(x in t.shared.in_levels or _dequantizes_weight(x) for x in self._layers)
        bare = {f"{s.domain}::{s.op_type}" for s in self._layers if s.domain not in _RUNNABLE and not s.function}
        self.unverifiable = f"onnxruntime has no kernel for {', '.join(sorted(bare))}" if bare else ""

    def _halve(self, draft: Draft, plan: Plan) -> None:
        from netferry.ops.sizing import kept_exact
        from netferry.writers.onnx.precision import Halver
        from netferry.writers.state import accumulating

        used, exact = set[str](), {*accumulating(self._graph), *(node.origin for node in kept_exact(self._graph))}

        def keep(step: Step) -> bool:
            found = plan.keeping(self._layers[step], step.origin)
            used.update(found)
            return bool(found) or step.origin in exact

        halver = Halver(keep)
        halver.halve(draft)
        unused = [name for name in plan.kept if name not in used]
        self.notes += [f"No ONNX layer that fp16 would change is named {name!r}." for name in unused]
        if halver.overflowing:
            layers = ", ".join(self._layers[step] for step in halver.overflowing)
            self.notes.append(f"These layers stay in fp32, because their weights overflow fp16: {layers}.")
        # The new casts are named last, so that every other layer has the name that it has in fp32.
        self._layers = name_steps([*self._layers, *draft.all_steps()])

    def _described(self, wire: Wire) -> Port:
        shape = [self._messages.size_name(size) for size in wire.shape or ()]
        return Port(self._messages.wires.of[wire], wire.dtype.name, shape)

    def probes(self) -> list[Probe]:
        names = self._messages.wires.of
        return [
            Probe(value, self._layers[wire.step], names[wire])
            for value, wire in self._results
            if wire.step in self._layers and wire.step is not None
        ]

    def save(
        self, folder: Path, stem: str, progress: Progress | None = None, data: DataFile | None = None
    ) -> list[Path]:
        graph, total = self._messages.graph.SerializeToString(), sum(tensor.nbytes for _, tensor in self._weights)
        paths, written = [folder / f"{stem}.onnx"], 0
        if self._external_name == paths[0].name:
            raise InputError(f"the external data file would overwrite {paths[0].name}. Give it another name.")

        def stream(file: BinaryIO, tensor: Tensor) -> None:
            nonlocal written
            for chunk in tensor.chunks():
                written += file.write(chunk.data)
                if progress:
                    progress(written, total)

        headers = [tensor_header(name, tensor) for name, tensor in self._weights]
        structure = len(graph) + self._messages.model.ByteSize() + sum(h.ByteSize() + 16 for h in headers)
        if data or self._external_name or total + structure > LARGEST_FILE:
            name, offsets = data or DataFile(self._external_name or f"{stem}.onnx.data", {})
            paths.append(folder / name)
            with paths[1].open("ab" if offsets else "wb") as file:
                for header, (_, tensor) in zip(headers, self._weights):
                    if tensor.nbytes < _SMALLEST_EXTERNAL:
                        continue
                    if tensor.key not in offsets:
                        file.write(bytes(-file.tell() % _ALIGNMENT if tensor.nbytes >= _SMALLEST_ALIGNED else 0))
                        offsets[tensor.key] = file.tell()
                        stream(file, tensor)
                    _point_outside(header, name, offsets[tensor.key], tensor.nbytes)
        pieces = [_initializer(header, tensor) for header, (_, tensor) in zip(headers, self._weights)]
        length = len(graph) + sum(len(head) + (tensor.nbytes if tensor else 0) for head, tensor in pieces)
        with reserved(paths[0], length) as main:
            main.write(self._messages.model.SerializeToString() + field_header(_GRAPH_FIELD, length) + graph)
            for head, inline in pieces:
                main.write(head)
                if inline:
                    stream(main, inline)
        if self._graph.state:
            from netferry.writers.onnx.script import script

            paths.append(folder / f"{stem}_onnx.py")
            paths[-1].write_text(script(self._graph, paths[0].name), encoding="utf-8")
        return paths


def _dequantizes_weight(step: Step) -> bool:
    """Whether it takes a weight, of more than one axis, that is stored as levels."""
    stored = [x.step.inputs[0] for x in step.inputs if x and x.step and x.step.op_type == "DequantizeLinear"]
    return any(wire and wire.const and len(wire.const.shape) > 1 for wire in stored)


def _point_outside(header: Any, location: str, offset: int, length: int) -> None:
    header.data_location = _EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        header.external_data.add(key=key, value=str(value))


def _initializer(header: Any, tensor: Tensor) -> tuple[bytes, Tensor | None]:
    """The bytes that start an initializer field, and the data that must follow them."""
    if header.data_location == _EXTERNAL:
        return field_header(_INITIALIZER_FIELD, header.ByteSize()) + header.SerializeToString(), None
    head = header.SerializeToString() + field_header(_RAW_DATA_FIELD, tensor.nbytes)
    return field_header(_INITIALIZER_FIELD, len(head) + tensor.nbytes) + head, tensor

"""onnxruntime, on files from netferry or from another converter."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from netferry import readers
from netferry.errors import InputError
from netferry.formats import protobuf
from netferry.formats.ncnn import Step
from netferry.formats.onnx import DTYPES, declared_shapes, proto
from netferry.ir import Graph
from netferry.ir.mapping import MappedFile
from netferry.readers.request import Declared
from netferry.runtimes.device import Device
from netferry.runtimes.onnx_unsigned import make_unsigned
from netferry.runtimes.runtime import Arrays, Contents, Runtime, Streamed, Timings
from netferry.runtimes.worker import RuntimeFailure
from netferry.writers import Port

# The oldest onnx and onnxruntime that netferry can be installed with run this opset.
_OPSET_RUN_EVERYWHERE = 21


class OnnxRuntime(Runtime):
    name, modules, packages = "onnxruntime", ("timing", "scripts", "onnx_jobs", "generation"), ("onnxruntime",)
    is_source = False

    def __init__(self, device: Device, own: bool) -> None:
        super().__init__(device, own)
        self._scratch = ExitStack()

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return readers.detect(path)[0] == "onnx"

    @classmethod
    def contents(cls, path: Path) -> Contents:
        graph = _graph(path)
        steps = [Step(n.op_type, n.name or n.op_type, list(n.input), list(n.output), {}) for n in graph.node]
        halved = any(DTYPES.get(item.data_type) == np.float16 for item in graph.initializer)
        return Contents([path], steps, [output.name for output in graph.output], "fp16" if halved else "fp32")

    def load(self, files: Sequence[Path], ports: Sequence[tuple[Port, Port]] = ()) -> None:
        super().load(files, ports)
        self._twin = ""

    def twin(self) -> str:
        """The file to run in its place, if any: for one, where it draws random numbers."""
        if not self._twin and (data := self._twin_data()):
            import tempfile

            path = Path(self._scratch.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)), "twin")
            path.write_bytes(data)
            self._twin = str(path)
        return self._twin

    def _twin_data(self) -> bytes:
        if not self.noisy:
            return b""
        from netferry.runtimes import onnx_noise

        return onnx_noise.twin(self.files[0])

    def close(self) -> None:
        with self._scratch:
            super().close()

    def start(self, inputs: Arrays, queued: bool = False) -> None:
        if self.own and isinstance(inputs, Streamed):
            job = str(self.files[-1]), str(self.files[0]), self.for_script(inputs), self.edition, self.twin()
            self.worker.submit("onnx_jobs.run_script", *job, queued=queued)
        else:
            self.worker.submit("onnx_jobs.run", str(self.files[0]), inputs, False, self.twin(), queued=queued)

    def finish(self, expected: Arrays, work_seconds: float = 0) -> list[np.ndarray]:
        try:
            return super().finish(expected, work_seconds)
        except RuntimeFailure:
            self._require_known_opset()
            raise

    def _require_known_opset(self) -> None:
        """A file that is newer than the installed packages is not thereby wrong."""
        imports = _model(self.files[0]).opset_import
        opset = max((item.version for item in imports if item.domain in ("", "ai.onnx")), default=0)
        if opset > _OPSET_RUN_EVERYWHERE:
            newest, packages = self.worker.call(self.patience(), "onnx_jobs.newest_opset")
            if opset > newest:
                raise InputError(
                    f"the model has opset {opset}, and {packages} can check only up to {newest}. "
                    f"Run pip install -U onnx onnxruntime, or convert with --opset {newest} or --no-verify."
                )

    def read(self, inputs: Arrays, tensors: Sequence[str]) -> dict[str, np.ndarray]:
        graph, more = _graph(self.files[0]), proto.Model()
        made, listed = {name for node in graph.node for name in node.output}, {item.name for item in graph.output}
        wanted = [name for name in dict.fromkeys(tensors) if name and name in made]
        more.graph.output.extend(proto.ValueInfo(name=name) for name in wanted if name not in listed)
        suffix = np.frombuffer(more.SerializeToString(), np.uint8)
        job = str(self.files[0]), inputs, wanted, suffix, self.twin(), self.is_source
        return self.worker.call(self.patience(), "onnx_jobs.read", *job)

    def input_specs(self, given: Sequence[readers.InputSpec]) -> Sequence[readers.InputSpec]:
        graph = _graph(self.files[0])
        stored = {item.name for item in graph.initializer}
        items = [item for item in graph.input if item.name not in stored]
        shapes = declared_shapes(items, bool(given))
        declared = [
            Declared(x.name, DTYPES.get(x.type.tensor_type.elem_type), shape) for x, shape in zip(items, shapes)
        ]
        values = readers.Request([spec._replace(is_paired=False) for spec in given]).add_inputs(Graph(), declared)
        arrays = [spec.array for spec in given] or [None] * len(values)
        return [readers.InputSpec(value.shape, value.dtype, value.name, array) for value, array in zip(values, arrays)]

    def time(self, inputs: Arrays, runs: int, threads: int, profiled: bool = True) -> Timings:
        job = str(self.files[0]), inputs, runs, threads, profiled
        return self.worker.call(self.patience(runs), "onnx_jobs.time", *job)


class SourceRuntime(OnnxRuntime):
    """For a source, which must give the numbers that its ops define, on any CPU."""

    is_source = True

    @functools.cached_property
    def _may_saturate(self) -> bool:
        return make_unsigned(_model(self.files[0]))

    def _twin_data(self) -> bytes:
        data = super()._twin_data()
        if not self._may_saturate:
            return data
        model = protobuf.parse(proto.Model, data or self.files[0].read_bytes(), str(self.files[0]))
        make_unsigned(model)
        return model.SerializeToString()


def _graph(path: Path) -> Any:
    return _model(path).graph


def _model(path: Path) -> Any:
    return protobuf.parse(proto.Model, MappedFile(path).data, str(path), "raw_data")


RUNTIME = OnnxRuntime

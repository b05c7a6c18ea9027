"""Converted models that already lie on disk, from netferry or from another converter."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from netferry import readers
from netferry.api.report import FORMAT_VERSION
from netferry.api.subjects import Arrays, OnnxFile, PnnxReadBack, Subject
from netferry.errors import InputError
from netferry.ir.tensor import MappedFile
from netferry.readers.detection import is_ncnn
from netferry.verify import ncnn_files
from netferry.verify.ncnn_files import NO_BATCH_AXIS, Feed, Step

_HALF_TAG = 0x01306B47
_ONNX_HALF = 10


class Existing:
    """`target` is the file's format, `report` netferry's report on it if there is one, and `steps` its layers."""

    def __init__(self, path: Path) -> None:
        for ending, main in ((".bin", ".param"), ("_ncnn.py", ".ncnn.param"), ("_pnnx.py", ".pnnx.param")):
            if path.name.endswith(ending):
                path = path.with_name(path.name.removesuffix(ending) + main)
        self.path, self.stem = path, re.sub(r"(?i)(\.ncnn|\.pnnx)?\.(param|onnx)$", "", path.name)
        self.target = "ncnn" if is_ncnn(path) else readers.detect(path)[0]
        if self.target not in ("ncnn", "onnx", "pnnx"):
            raise InputError(
                f"{path} is a {self.target} model. Name a converted one: .ncnn.param, .onnx or .pnnx.param."
            )
        self.files, self.report = [path], self._own_report()
        self.steps: list[Step] = []
        self.outputs: list[str] = []
        self.precision = "fp32"
        if self.target == "ncnn":
            self._read_ncnn()
        elif self.target == "onnx":
            self._read_onnx()

    def subject(self) -> Subject:
        subject = NcnnFiles(self) if self.target == "ncnn" else OnnxFile() if self.target == "onnx" else PnnxReadBack()
        subject.load(self.files)
        return subject

    def reported_specs(self) -> list[str]:
        """The inputs that netferry converted the model for, as --input would give them."""
        examples = self.report.get("dynamic_sizes", {})
        return [
            f"[{','.join(f'{n}={examples[n]}' if n in examples else str(n) for n in item['shape'])}]:{item['dtype']}"
            for item in self.report.get("inputs", ())
        ]

    def _own_report(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, KeyError, TypeError):
            file = self.path.with_name(f"{self.stem}.report.json")
            report = json.loads(file.read_bytes())
            if report["format_version"] > FORMAT_VERSION:
                raise InputError(f"{file} comes from a newer netferry. Upgrade netferry, or move that file away.")
            if self.path.name in report["targets"][self.target]["files"]:
                return report
        return {}

    def _read_ncnn(self) -> None:
        weights = self.path.with_suffix(".bin")
        if not weights.is_file():
            raise InputError(f"{weights} is missing. Put the weights beside {self.path.name}, under that name.")
        self.files.append(weights)
        self.steps = ncnn_files.read_steps(self.path)
        self.outputs = ncnn_files.output_blobs(self.steps)
        data = MappedFile(weights).data
        # The tag of fp16 weights comes early in the file. Looking further would only invite a chance match.
        words = np.frombuffer(data[: min(len(data) // 4 * 4, 1 << 22)], "<u4")
        self.precision = "fp16" if (words == _HALF_TAG).any() else "fp32"

    def _read_onnx(self) -> None:
        from netferry.formats import protobuf
        from netferry.formats.onnx import proto

        self.onnx_graph = graph = protobuf.parse(
            proto.Model, MappedFile(self.path).data, str(self.path), "raw_data"
        ).graph
        self.steps = [Step(n.op_type, n.name or n.op_type, list(n.input), list(n.output), {}) for n in graph.node]
        self.outputs = [output.name for output in graph.output]
        self.precision = "fp16" if any(item.data_type == _ONNX_HALF for item in graph.initializer) else "fp32"


class NcnnFiles(Subject):
    """ncnn files do not say how a source's axes map to a blob's. netferry's report and pnnx's script do; the script
    is read as text, never run. Failing both, the Input layer's shape serves, or else a batch of 1 is dropped.
    """

    runtime, preload, prober = "ncnn", ("ncnn",), "ncnn_files.probe"

    def __init__(self, model: Existing) -> None:
        super().__init__()
        self._model, self._entries = model, [step for step in model.steps if step.kind == "Input" and step.outputs]
        if all(re.fullmatch(r"in\d{1,9}", step.outputs[0]) for step in self._entries):
            self._entries.sort(key=lambda step: int(step.outputs[0][2:]))
        script = model.path.with_name(f"{model.stem}_ncnn.py")
        text = script.read_text("utf-8", "replace") if script.is_file() else ""
        self._batch_axes = {blob: int(n) for blob, n in re.findall(r"(\w+)\.numpy\((?:\), )?batch_index=(\d+)", text)}
        self._reported = model.report["targets"]["ncnn"]["inputs"] if model.report and not self._batch_axes else []

    def feeds(self, inputs: Arrays) -> list[Feed]:
        if len(inputs) != len(self._entries):
            raise InputError(
                f"{self.path} takes {len(self._entries)} input(s), not {len(inputs)}. Check that it is the right model."
            )
        return [self._feed(index, array) for index, array in enumerate(inputs)]

    def _feed(self, index: int, array: np.ndarray) -> Feed:
        step = self._entries[index]
        blob, declared = step.outputs[0], ncnn_files.declared_shape(step)
        integers = array.dtype.kind in "iu" and ncnn_files.feeds_embedding(self._model.steps, blob)
        array = array.astype(np.int32 if integers else np.float32)
        if blob in self._batch_axes:
            return Feed(blob, array, self._batch_axes[blob])
        if self._reported:
            item = self._reported[index]
            known = dict(zip(item["shape"], array.shape))
            shape = [size if isinstance(size, int) else known.get(size, -1) for size in item["runtime_shape"]]
            with suppress(ValueError):
                return Feed(blob, array.reshape(shape))
        if declared and math.prod(declared) == array.size:
            return Feed(blob, array.reshape(declared))
        if array.ndim > 1 and array.shape[0] == 1:
            return Feed(blob, array[0])
        return Feed(blob, np.atleast_1d(array), 0 if array.ndim > 4 else NO_BATCH_AXIS)

    def start(self, inputs: Arrays, queued: bool = False) -> None:
        arguments = str(self.path), self.feeds(inputs), self._model.outputs, self._batch_axes
        self.worker.submit("ncnn_files.run", *arguments, queued=queued)

    def finish(self, expected: Arrays, work_seconds: float = 0) -> list[np.ndarray]:
        outputs = super().finish(expected, work_seconds)
        return [self._like(got, wanted) for got, wanted in zip(outputs, expected)] + outputs[len(expected) :]

    def _like(self, got: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """A blob has no dtype but float32, and no axes of size 1 to speak of."""
        if got.squeeze().shape == wanted.squeeze().shape or (self._reported and got.size == wanted.size):
            got = got.reshape(wanted.shape)
        with np.errstate(all="ignore"):
            return got.astype(wanted.dtype) if np.array_equal(got.astype(wanted.dtype), got) else got

    def read(self, inputs: Arrays, tensors: Sequence[str]) -> dict[str, np.ndarray]:
        return self.worker.call(self.patience(), self.prober, str(self.path), self.feeds(inputs), list(tensors))

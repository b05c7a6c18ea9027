"""Runs converted files directly, so that no converter's script or options are timed."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from netferry.formats import ncnn as param_file
from netferry.formats.ncnn_layers import NO_BATCH_AXIS
from netferry.report.stored import recorded_bindings
from tools.zoo.examples import Arrays


class Feed(NamedTuple):
    blob: str
    array: np.ndarray
    # The arguments that name the axis which goes in the Mat's `n`, if any.
    batch: dict[str, int]


def _feeds(param: Path, steps: Sequence[param_file.Step], inputs: Arrays) -> list[Feed]:
    """netferry's report says how an input is stored, and pnnx's script does."""
    stem = param.name.removesuffix(".param").removesuffix(".ncnn")
    bindings, script = recorded_bindings(param, stem, "ncnn"), param.with_name(f"{stem}_ncnn.py")
    text = script.read_text() if script.exists() and not bindings else ""
    axes = {blob: int(axis) for blob, axis in re.findall(r"(\w+)\.numpy\((?:\), )?batch_index=(\d+)", text)}
    feeds = []
    for index, (step, array) in enumerate(zip(param_file.input_steps(steps), inputs, strict=True)):
        blob, batch = step.outputs[0], {}
        integers = array.dtype.kind in "iu" and param_file.feeds_embedding(steps, blob)
        array = np.ascontiguousarray(array, np.int32 if integers else np.float32)
        if bindings:
            source, stored = bindings[index].ports()
            array = array.reshape(stored.sized(dict(zip(map(str, source.shape), array.shape))))
        elif blob in axes:
            batch = {} if axes[blob] == NO_BATCH_AXIS else {"batch_index": axes[blob]}
        elif array.ndim > 1 and len(array) == 1:
            array = array[0]
        feeds.append(Feed(blob, array, batch))
    return feeds


class NcnnFiles:
    """A .param file and its .bin in fp32, with the inputs as the source has them. Calling it runs one inference."""

    def __init__(self, param: Path, inputs: Arrays, threads: int = 1) -> None:
        import ncnn

        self.steps = param_file.read_steps(param)
        self._feeds, self._outputs = _feeds(param, self.steps, inputs), param_file.output_blobs(self.steps)
        self._mat, self._net = ncnn.Mat, ncnn.Net()
        self._net.opt.num_threads = threads
        for option in ("vulkan_compute", "fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
            setattr(self._net.opt, f"use_{option}", False)
        if self._net.load_param(str(param)) or self._net.load_model(str(param.with_suffix(".bin"))):
            raise RuntimeError("ncnn cannot load it")

    def extractor(self) -> Any:
        extractor = self._net.create_extractor()
        for blob, array, batch in self._feeds:
            extractor.input(blob, self._mat(array, **batch).clone())
        return extractor

    def infer(self) -> list[Any]:
        """The outputs as ncnn gives them."""
        with self.extractor() as extractor:
            results = [extractor.extract(name) for name in self._outputs]
        if any(status or mat.empty() for status, mat in results):
            raise RuntimeError("ncnn cannot run it")
        return [mat for _, mat in results]

    def __call__(self) -> Arrays:
        return [np.array(mat.numpy(batch_index=0) if mat.n > 1 else mat.numpy()) for mat in self.infer()]


class OnnxFile:
    """The same for onnxruntime."""

    def __init__(self, path: Path, inputs: Arrays, threads: int = 1) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        self._session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        self._feeds = {value.name: array for value, array in zip(self._session.get_inputs(), inputs, strict=True)}

    def infer(self) -> Arrays:
        return self._session.run(None, self._feeds)

    __call__ = infer


def driver(path: Path, inputs: Arrays, threads: int = 1) -> NcnnFiles | OnnxFile:
    return (OnnxFile if path.suffix == ".onnx" else NcnnFiles)(path, inputs, threads)

"""Converted models as the check sees them: something that can be run, and perhaps looked into."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from netferry import readers
from netferry.errors import NetferryError
from netferry.ops import evaluate
from netferry.ops.evaluation import Watcher
from netferry.verify.process import RuntimeFailure, Worker, patience

Arrays = Sequence[np.ndarray]


class Subject:
    """A model in a child process. `start` returns at once and `finish` waits; both `finish` and `read` may raise
    RuntimeFailure. `load` names the files, main one first, and may come long after the process has started.
    """

    runtime: str
    preload: tuple[str, ...]
    runner = "runtimes.run_script"
    prober: str

    def __init__(self) -> None:
        self.worker = Worker(*self.preload)

    def load(self, files: Sequence[Path]) -> None:
        self.main, self.path = files[0], next((file for file in files if file.suffix == ".py"), files[0])
        self._bytes, self._seconds = sum(file.stat().st_size for file in files), 0.0

    def start(self, inputs: Arrays, queued: bool = False) -> None:
        self.worker.submit(self.runner, str(self.path), list(inputs), queued=queued)

    def finish(self, expected: Arrays, work_seconds: float = 0) -> list[np.ndarray]:
        self._seconds = max(self._seconds, work_seconds)
        return self.worker.result(self.patience())

    def read(self, inputs: Arrays, tensors: Sequence[str]) -> dict[str, np.ndarray]:
        return self.worker.call(self.patience(), self.prober, str(self.path), list(inputs), list(tensors))

    def patience(self, work_seconds: float = 0) -> float:
        return patience(max(self._seconds, work_seconds), self._bytes)

    def close(self) -> None:
        self.worker.close()


class NcnnScript(Subject):
    runtime, preload, prober = "ncnn", ("ncnn",), "runtimes.probe_ncnn_script"


class OnnxFile(Subject):
    runtime, preload = "onnxruntime", ("onnxruntime",)
    runner, prober = "runtimes.run_onnx", "runtimes.probe_onnx"


class PnnxScript(Subject):
    runtime, preload = "PyTorch", ("torch",)

    def read(self, inputs: Arrays, tensors: Sequence[str]) -> dict[str, np.ndarray]:
        """The script shows no operands, so these come from the .param file that was written with it."""
        wanted, found = set(tensors), dict[str, np.ndarray]()
        _run_pnnx(
            self.main, inputs, lambda value, array: found.update({value.name: array} if value.name in wanted else {})
        )
        return found


class PnnxReadBack(PnnxScript):
    """PNNX has no runtime but PyTorch. Without that, the files are read again and run by the reference."""

    runtime = "netferry's PNNX reader (read back)"

    def __init__(self) -> None:
        self._queue: list[Arrays] = []

    def start(self, inputs: Arrays, queued: bool = False) -> None:
        self._queue = [*self._queue, inputs] if queued else [inputs]

    def finish(self, expected: Arrays, work_seconds: float = 0) -> list[np.ndarray]:
        return _run_pnnx(self.main, self._queue.pop(0))

    def close(self) -> None:
        pass


def _run_pnnx(param: Path, inputs: Arrays, watch: Watcher | None = None) -> list[np.ndarray]:
    request = readers.Request([readers.InputSpec(array.shape, array.dtype) for array in inputs])
    try:
        return evaluate(readers.read(param, request), inputs, watch)
    except NetferryError as error:
        raise RuntimeFailure(f"does not run: {error}") from error


def subject_for(target: str) -> Subject:
    if target == "pnnx":
        return PnnxScript() if importlib.util.find_spec("torch") else PnnxReadBack()
    return NcnnScript() if target == "ncnn" else OnnxFile()

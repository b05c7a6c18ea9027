"""A source model's file, run by the framework that wrote it."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from netferry.errors import InputError, UnsupportedError
from netferry.ops.noise import fixed_noise
from netferry.runtimes.device import here
from netferry.runtimes.runtime import Arrays
from netferry.runtimes.worker import RuntimeFailure, Worker, patience

_PACKAGES = {"pytorch": "torch", "paddle": "paddle", "mindspore": "mindspore"}
_LOADING_SECONDS = 10
_NOT_FED = "draws random numbers that cannot be replaced by the check's noise."


class Framework:
    """Loading a file this way may run code from it, so it is done only on request, and in a child process."""

    def __init__(self, framework: str, path: Path) -> None:
        if framework not in _PACKAGES:
            raise InputError("PNNX has no framework that loads it. Use --expect FILE.npy instead of --against.")
        self.name, self._framework, self._path = _PACKAGES[framework], framework, path
        if importlib.util.find_spec(self.name) is None:
            raise InputError(f"--against framework needs {self.name}, which is not installed. Install it, or drop it.")
        self._worker = Worker(here(), ["engines", "frameworks"], [self.name])

    def run(self, inputs: Arrays, noisy: bool = False, call: object = None) -> list[np.ndarray]:
        """A `noisy` model gets the check's noise. `call` is a TorchScript model's method, with its arguments."""
        if noisy and self._framework != "pytorch":
            raise RuntimeFailure(_NOT_FED)
        seconds = patience(_LOADING_SECONDS, self._path.stat().st_size)
        more = [fixed_noise() if noisy else None, call] if self._framework == "pytorch" else []
        return self._worker.call(seconds, f"frameworks.{self._framework}", str(self._path), inputs, *more)

    def stream(
        self, calls: Sequence[Arrays], state: Sequence[str], noisy: bool, call: object
    ) -> list[list[np.ndarray]]:
        """After each call, the outputs and the state. Only PyTorch's models have any."""
        seconds = patience(_LOADING_SECONDS, self._path.stat().st_size)
        job = str(self._path), calls, state, fixed_noise() if noisy else None, call
        return self._worker.call(seconds, "frameworks.pytorch_stream", *job)

    def read(self, inputs: Arrays, tensors: Sequence[str]) -> dict[str, np.ndarray]:
        """Those of the inner tensors that it can show."""
        return {}

    def close(self) -> None:
        self._worker.close()


class _Onnx(Framework):
    def __init__(self, path: Path) -> None:
        from netferry.runtimes.onnx import SourceRuntime

        self._runtime = SourceRuntime(here(), own=False)
        self._runtime.load([path])
        self.name, self._path, self._worker = self._runtime.name, path, self._runtime.worker

    def run(self, inputs: Arrays, noisy: bool = False, call: object = None) -> list[np.ndarray]:
        seconds, self._runtime.noisy = self._runtime.patience(_LOADING_SECONDS), noisy
        try:
            twin = self._runtime.twin()
        except UnsupportedError:
            raise RuntimeFailure(_NOT_FED) from None
        return self._worker.call(seconds, "onnx_jobs.run", str(self._path), inputs, True, twin)

    def close(self) -> None:
        self._runtime.close()

    def read(self, inputs: Arrays, tensors: Sequence[str]) -> dict[str, np.ndarray]:
        return self._runtime.read(inputs, tensors)


def framework_for(framework: str, path: Path, requested: bool) -> Framework | None:
    """An ONNX file holds no code, so its runtime is used unasked."""
    return _Onnx(path) if framework == "onnx" else Framework(framework, path) if requested else None

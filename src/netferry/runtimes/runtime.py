"""What the check and the benchmark ask of any runtime."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from netferry import readers
from netferry.errors import InputError
from netferry.formats.ncnn import Step
from netferry.ir import Graph, pairs
from netferry.ops.noise import fixed_noise
from netferry.runtimes.device import Device
from netferry.runtimes.worker import RuntimeFailure, Worker, patience
from netferry.writers import Port, source_ports

Arrays = Sequence[np.ndarray]
# Each run's milliseconds, and each profiled call of a layer: its name, its type and its milliseconds.
Timings = tuple[list[float], list[tuple[str, str, float]]]
# How much longer to wait for an emulator or a small board.
_SLOWNESS = 5
_TIDYING_SECONDS = 10


class Streamed(list[np.ndarray]):
    """The files' inputs in a call of a model with state. `calls` has the model's own, from a reset up to this one."""

    def __init__(self, inputs: Arrays, calls: Sequence[Arrays]) -> None:
        super().__init__(inputs)
        self.calls = calls


class Contents(NamedTuple):
    """What converted files say about themselves. The main file is first."""

    files: Sequence[Path]
    steps: Sequence[Step] = ()
    outputs: Sequence[str] = ()
    precision: str = "fp32"


class Entrant(NamedTuple):
    """A model and its inputs as a race takes them, and the name and type of each layer that is timed."""

    job: tuple[object, ...]
    layers: Sequence[tuple[str, str]]


class Race(NamedTuple):
    """At least `rounds` runs of each form, and more while `seconds` last."""

    rounds: int
    seconds: float
    threads: int = 1
    by_layer: bool = False
    afresh: bool = False
    # Whether to run with fp16 off where the device has it on, and the reverse.
    other_precision: bool = False


def paired(graph: Graph, stored: Sequence[Port]) -> list[tuple[Port, Port]]:
    """Each input as the source and the files have it. One that takes noise stands for itself."""
    own = source_ports(graph)[0]
    return list(zip([*own, *stored[len(own) :]], stored))


class Runtime:
    """A model in a child process on a device. `start` returns at once; the methods that wait may raise RuntimeFailure.

    Only files that netferry has just written are `own`: their script is run. Any other script is at most read as text.
    """

    name: str
    # The modules of `child/` that it uses, and the packages that those import.
    modules: tuple[str, ...]
    packages: tuple[str, ...]
    # Whether netferry's own reader stands in for the runtime.
    reads_back = False
    # Whether to hand memory back as soon as it is free, at some cost in speed.
    frugal = False
    # Whether the model draws random numbers. It then gets the check's noise in place of its own.
    noisy = False

    def __init__(self, device: Device, own: bool) -> None:
        self.device, self.own, self.edition = device, own, 0
        self.worker = Worker(device, ("storage",) * device.remote + self.modules, self.packages)
        self._remote_folder = f"netferry-{os.urandom(8).hex()}"

    @classmethod
    def recognises(cls, path: Path) -> bool:
        """Whether this is the main file of a model that it runs."""
        raise NotImplementedError

    @classmethod
    def contents(cls, path: Path) -> Contents:
        return Contents([path])

    @classmethod
    def imitation(cls, device: Device) -> Imitation:
        """For the runtime of a Target that has devices."""
        raise NotImplementedError

    def load(self, files: Sequence[Path], ports: Sequence[tuple[Port, Port]] = ()) -> None:
        """This may come long after the process has started. `ports` is from `paired`."""
        self.files, self.ports = files, ports
        self._bytes, self._seconds = sum(file.stat().st_size for file in files), 0.0
        self.edition += 1
        if self.device.remote:
            data = {file.name: np.fromfile(file, np.uint8) for file in files}
            self.worker.preparation = "storage.store", self._remote_folder, data
            try:
                self.worker.call(self.patience(), *self.worker.preparation)
            except RuntimeFailure as failure:
                raise InputError(
                    f"copying the model to {self.device.description} {failure}\nCheck its free space."
                ) from None

    @property
    def noise(self) -> Mapping[str, np.ndarray] | None:
        return fixed_noise() if self.noisy else None

    @property
    def script_options(self) -> dict[str, object]:
        """What makes a script's `load` suit the device."""
        return {}

    def for_script(self, inputs: Arrays) -> Any:
        """The check holds a complex input as pairs, where a script takes it as it is."""
        if isinstance(inputs, Streamed):
            return {"calls": list(map(self.for_script, inputs.calls))}
        whole = {index for index, (own, _) in enumerate(self.ports) if own.dtype.startswith("complex")}
        return [pairs.as_complex(x) if index in whole else x for index, x in enumerate(inputs)]

    def path(self, file: Path) -> str:
        """How the device names one of the files."""
        return file.name if self.device.remote else str(file)

    def start(self, inputs: Arrays, queued: bool = False) -> None:
        raise NotImplementedError

    def finish(self, expected: Arrays, work_seconds: float = 0) -> list[np.ndarray]:
        self._seconds = max(self._seconds, work_seconds)
        return list(map(pairs.as_pairs, self.worker.result(self.patience())))

    def read(self, inputs: Arrays, tensors: Sequence[str]) -> dict[str, np.ndarray]:
        """Those of the inner tensors that it can show."""
        raise NotImplementedError

    def input_specs(self, given: Sequence[readers.InputSpec]) -> Sequence[readers.InputSpec]:
        """What to time the model on: the user's inputs, completed from the files."""
        raise InputError(f"{self.files[0]} has no runtime of its own to time. Name an .ncnn.param or .onnx file.")

    def describe(self) -> str:
        """The device's hardware and its release of the runtime, as it tells them."""
        raise NotImplementedError

    def time(self, inputs: Arrays, runs: int, threads: int, profiled: bool = True) -> Timings:
        raise NotImplementedError

    def emulator(self) -> str:
        """The emulator that the device runs under, where that can be told. This and the next three serve --tune."""
        raise NotImplementedError

    def default_threads(self) -> int:
        raise NotImplementedError

    def entrant(self, inputs: Arrays) -> Entrant:
        """The files that are loaded. It stays valid until files of the same names are."""
        raise NotImplementedError

    def race(self, entrants: Sequence[Entrant], race: Race) -> list[list[list[float]]]:
        """Run them in turns. Returns milliseconds by entrant, round and layer."""
        raise NotImplementedError

    def patience(self, work_seconds: float = 0) -> float:
        slowness = _SLOWNESS if self.device.emulated or self.device.remote else 1
        return patience(max(self._seconds, work_seconds), self._bytes, slowness)

    def close(self) -> None:
        if self.worker.preparation:
            self.worker.preparation = ()
            with suppress(RuntimeFailure):
                self.worker.call(_TIDYING_SECONDS, "storage.remove", self._remote_folder)
        self.worker.close()


class Hazard(NamedTuple):
    """Values that fp16 cannot hold, and the layers that make or read them, the maker first.

    An overflow is `certain` to do harm, as is what breaks inside a kernel. Values that vanish often do none.
    """

    certain: bool
    largest: float
    layers: Sequence[str]


class Imitation(Runtime):
    """Runs in fp32 on any machine, and does to each tensor what a device that computes in fp16 would."""

    # Of the runs since `load`.
    hazards: list[Hazard]
    # By layer, the largest magnitude in its weights, where that is known.
    weight_scales: Mapping[str, float] = {}

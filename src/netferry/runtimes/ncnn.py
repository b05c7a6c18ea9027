"""ncnn, on files from netferry or from another converter."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from netferry.errors import InputError
from netferry.formats import ncnn as param_file
from netferry.formats.ncnn_layers import NO_BATCH_AXIS
from netferry.formats.ncnn_shapes import implied_shape
from netferry.ir.mapping import MappedFile
from netferry.ops.noise import fixed_noise
from netferry.readers import InputSpec
from netferry.readers.detection import is_ncnn
from netferry.runtimes.child import formulas
from netferry.runtimes.device import Device
from netferry.runtimes.ncnn_rounding import Rounding
from netferry.runtimes.runtime import Arrays, Contents, Entrant, Hazard, Imitation, Race, Runtime, Timings
from netferry.runtimes.worker import patience
from netferry.writers import Port

_HALF_TAG = 0x01306B47


class Feed(NamedTuple):
    """An array as ncnn takes it. `batch_axis` is the axis that goes in the Mat's `n`."""

    blob: str
    array: np.ndarray
    batch_axis: int | None = None


class Filling(NamedTuple):
    """An input of noise or of ones. `shape` holds formulas, and `numbers` are repeated to fill it.

    `before` is the result of the next layer that computes.
    """

    blob: str
    before: str
    shape: list[str]
    numbers: np.ndarray


class Ncnn(Runtime):
    """ncnn files do not say how a source's axes map to a blob's. netferry's ports do, and so does the text of pnnx's
    script. Failing both, the Input layer's shape serves, or else a batch of 1 is dropped.
    """

    name, packages = "ncnn", ("ncnn",)
    modules = ("timing", "scripts", "hardware", "formulas", "ncnn_jobs", "races", "generation")

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return is_ncnn(path)

    @classmethod
    def contents(cls, path: Path) -> Contents:
        weights = path.with_suffix(".bin")
        if not weights.is_file():
            raise InputError(f"{weights} is missing. Put the weights beside {path.name}, under that name.")
        steps, data = param_file.read_steps(path), MappedFile(weights).data
        # The tag of fp16 weights comes early in the file. Looking further would only invite a chance match.
        words = np.frombuffer(data[: min(len(data) // 4 * 4, 1 << 22)], "<u4")
        precision = "fp16" if (words == _HALF_TAG).any() else "fp32"
        return Contents([path, weights], steps, param_file.output_blobs(steps), precision)

    @classmethod
    def imitation(cls, device: Device) -> Imitation:
        return ImitatingNcnn(device._replace(name="imitation", description="fp16 imitated on the CPU"), own=False)

    def load(self, files: Sequence[Path], ports: Sequence[tuple[Port, Port]] = ()) -> None:
        script = files[0].with_name(re.sub(r"(?i)(\.ncnn)?\.param$", "", files[0].name) + "_ncnn.py")
        text = script.read_text("utf-8", "replace") if not self.own and script.is_file() else ""
        axes = re.findall(r"\b((?:in|out)\d+)\.numpy\((?:\), )?batch_index=(\d+)", text)
        self._batch_axes = {blob: None if int(axis) == NO_BATCH_AXIS else int(axis) for blob, axis in axes}
        super().load(files, () if axes else ports)
        vars(self).pop("_steps", None)

    @cached_property
    def _steps(self) -> list[param_file.Step]:
        return param_file.read_steps(self.files[0])

    def _feeds(self, inputs: Arrays) -> tuple[list[Feed], dict[str, int], list[Filling]]:
        """The source's inputs, their dynamic sizes, and the inputs that the child fills."""
        if len(inputs) != len(entries := param_file.input_steps(self._steps)):
            raise InputError(
                f"{self.files[0]} takes {len(entries)} input(s), not {len(inputs)}. Check that it is the right model."
            )
        feeds = [self._feed(index, step, array) for index, (step, array) in enumerate(zip(entries, inputs))]
        known = {str(n): size for (own, _), x in zip(self.ports, inputs) for n, size in zip(own.shape, x.shape)}
        return feeds, known, [self._filling(*entry, known) for entry in param_file.filled_steps(self._steps)]

    def _filling(self, step: param_file.Step, kind: str, known: Mapping[str, int]) -> Filling:
        blob, shape = step.outputs[0], list(map(str, param_file.declared_shape(step)))
        late = [name for own in self._steps for name in own.outputs if param_file.is_size_blob(name)]
        for port in (port for _, port in self.ports if port.name == blob):
            with suppress(*formulas.ERRORS):
                for size in port.shape:
                    with suppress(ZeroDivisionError):
                        formulas.value(str(size), {**known, **dict.fromkeys(late, 1)})
                shape = list(map(str, port.shape))
        if not shape:
            raise InputError(f"{self.files[0]} does not store the shape of {blob}. Put its .report.json beside it.")
        later = (x.outputs[0] for x in self._steps[self._steps.index(step) :] if _is_working(x))
        return Filling(
            blob, next(later, blob), shape, np.ones(1, np.float32) if kind == "ones" else fixed_noise()[kind]
        )

    @property
    def _order(self) -> list[str]:
        return [blob for step in self._steps for blob in step.outputs]

    def _feed(self, index: int, step: param_file.Step, array: np.ndarray) -> Feed:
        blob, declared = step.outputs[0], param_file.declared_shape(step)
        integers = array.dtype.kind in "iu" and param_file.feeds_embedding(self._steps, blob)
        array = array.astype(np.int32 if integers else np.float32)
        if blob in self._batch_axes:
            return Feed(blob, array, self._batch_axes[blob])
        if self.ports:
            source, stored = self.ports[index]
            with suppress(ValueError):
                return Feed(blob, array.reshape(stored.sized(dict(zip(map(str, source.shape), array.shape)))))
        if declared and math.prod(declared) == array.size:
            return Feed(blob, array.reshape(declared))
        if array.ndim > 1 and array.shape[0] == 1:
            return Feed(blob, array[0])
        return Feed(blob, np.atleast_1d(array), 0 if array.ndim > 4 else None)

    @property
    def _model(self) -> tuple[str, int, bool, bool, bool]:
        return self.path(self.files[0]), self.edition, self.device.fp16, self.device.vulkan, self.frugal

    @property
    def script_options(self) -> dict[str, object]:
        return {"fp16": self.device.fp16, "vulkan": self.device.vulkan}

    def start(self, inputs: Arrays, queued: bool = False) -> None:
        inputs = self.for_script(inputs) if self.own else inputs
        if self.own and self.frugal:
            paths = map(self.path, (self.files[-1], self.files[0]))
            self.worker.submit("ncnn_jobs.run_script_frugally", *paths, inputs, self.edition, self.noise, queued=queued)
        elif self.own:
            job = self.path(self.files[-1]), inputs, self.edition, self.script_options, self.noise
            self.worker.submit("scripts.run", *job, queued=queued)
        else:
            wanted = param_file.output_blobs(self._steps), self._order, self._batch_axes, self._rounded()
            self.worker.submit("ncnn_jobs.run", self._model, self._feeds(inputs), *wanted, queued=queued)

    def _rounded(self) -> dict[str, float]:
        return {}

    def _note(self, seen: Mapping[str, tuple[float, float]]) -> None:
        """Take in what the child saw of the blobs that it rounded."""

    def finish(self, expected: Arrays, work_seconds: float = 0) -> list[np.ndarray]:
        if self.own:
            return super().finish(expected, work_seconds)
        outputs, seen = self.worker.result(self.patience(work_seconds))
        self._note(seen)
        return [*map(self._like, outputs, expected), *outputs[len(expected) :]]

    def _like(self, got: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """A blob has no dtype but float32, and no axes of size 1 to speak of."""
        if got.squeeze().shape == wanted.squeeze().shape or (self.ports and got.size == wanted.size):
            got = got.reshape(wanted.shape)
        with np.errstate(all="ignore"):
            return got.astype(wanted.dtype) if np.array_equal(got.astype(wanted.dtype), got) else got

    def read(self, inputs: Arrays, tensors: Sequence[str]) -> dict[str, np.ndarray]:
        job = self._model, self._feeds(inputs), tensors, self._order, self._rounded()
        return self.worker.call(self.patience(), "ncnn_jobs.read", *job)

    def input_specs(self, given: Sequence[InputSpec]) -> Sequence[InputSpec]:
        specs = []
        for step in () if given else param_file.input_steps(self._steps):
            if not (shape := param_file.declared_shape(step)):
                implied = ",".join(map(str, implied_shape(self._steps, step.outputs[0]))) or "DIMS"
                dtype = ":i32" * param_file.feeds_embedding(self._steps, step.outputs[0])
                raise InputError(
                    f"the file does not store the shape of {step.name}. "
                    f"Give it as --input {implied}{dtype}, with your sizes in place of any letters."
                )
            integers = param_file.feeds_embedding(self._steps, step.outputs[0])
            specs.append(InputSpec(shape, np.dtype(np.int32 if integers else np.float32)))
        return given or specs

    def describe(self) -> str:
        return self.worker.call(patience(), "hardware.described")

    @property
    def _working(self) -> list[param_file.Step]:
        return list(filter(_is_working, self._steps))

    def time(self, inputs: Arrays, runs: int, threads: int, profiled: bool = True) -> Timings:
        layers = [(step.name, step.kind, step.outputs[0]) for step in self._working]
        job = self._model, self._feeds(inputs), param_file.output_blobs(self._steps), layers * profiled, runs, threads
        return self.worker.call(self.patience(runs), "ncnn_jobs.time", *job)

    def emulator(self) -> str:
        return self.worker.call(patience(), "hardware.emulator")

    def default_threads(self) -> int:
        return self.worker.call(patience(), "hardware.threads")

    def entrant(self, inputs: Arrays) -> Entrant:
        outputs, blobs = param_file.output_blobs(self._steps), [step.outputs[0] for step in self._working]
        return Entrant((self._model, self._feeds(inputs), outputs, blobs), [(x.name, x.kind) for x in self._working])

    def race(self, entrants: Sequence[Entrant], race: Race) -> list[list[list[float]]]:
        return self.worker.call(self.patience(race.rounds), "races.race", [entrant.job for entrant in entrants], *race)


def _is_working(step: param_file.Step) -> bool:
    return step.kind not in ("Input", "Split") and bool(step.outputs)


class ImitatingNcnn(Ncnn, Imitation):
    def load(self, files: Sequence[Path], ports: Sequence[tuple[Port, Port]] = ()) -> None:
        super().load(files, ports)
        self._rounding = Rounding(self._steps, self.weight_scales)
        self.hazards: list[Hazard] = self._rounding.faint_weights()

    def _rounded(self) -> dict[str, float]:
        return self._rounding.noises

    def _note(self, seen: Mapping[str, tuple[float, float]]) -> None:
        self.hazards += self._rounding.hazards(seen)


RUNTIME = Ncnn

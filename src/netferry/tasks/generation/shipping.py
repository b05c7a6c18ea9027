"""Pinning a generator's layers until it is right with the runtime's default options, in the imitation and on devices.

One wrong token changes all that follow. So where an ordinary model gets a warning, a generator gets fp32 sums.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

from netferry.formats.ncnn import read_steps
from netferry.runtimes.ncnn_rounding import Rounding
from netferry.runtimes.runtime import Runtime
from netferry.tasks.generation.checking import Judge, Outcome
from netferry.tasks.generation.trials import Trial
from netferry.verify.comparison import limit_text
from netferry.verify.results import DeviceVerdict
from netferry.verify.shipping import Fleet
from netferry.writers import Replannable
from netferry.writers.generating import LoweredGenerator
from netferry.writers.plan import Precision

_ROUNDS = 4
# Real text has been seen to give over three times the error of these prompts.
_MARGIN = 0.25
# A device may be an emulator, which takes seconds for each token.
_DEVICE_STEPS = 4


class Shipper:
    """`save` writes the files again. `truth` names where the trials' logits come from."""

    def __init__(
        self,
        lowered: LoweredGenerator,
        stem: str,
        save: Callable[[], Sequence[Path]],
        trials: Sequence[Trial],
        truth: str,
    ) -> None:
        self._lowered, self._stem, self._save, self._trials = lowered, stem, save, trials
        self._nets = {name: cast(Replannable, part.lowered) for name, part in lowered.parts.items()}
        self._pins: dict[str, dict[str, Precision]] = {name: {} for name in self._nets}
        self._truth, self.warnings = truth, list[str]()

    @property
    def has_pinned(self) -> bool:
        return any(self._pins.values())

    def run(self, fleet: Fleet, files: Sequence[Path], tolerance: float) -> list[DeviceVerdict]:
        assert fleet.imitation is not None
        self.files, self._tolerance = files, tolerance
        imitated = self._imitated(fleet.imitation)
        if imitated.error > _MARGIN * tolerance and self._raise_all(Precision.FP32_ARITHMETIC):
            imitated = self._imitated(fleet.imitation)
        outcomes = {device: self._on(device) for device in fleet.devices}
        for level in Precision.FP32_ARITHMETIC, Precision.FP32:
            if any(outcome.problem for outcome in outcomes.values()) and self._raise_all(level):
                outcomes = {device: self._on(device) for device in fleet.devices}
        if imitated.problem and not outcomes:
            self.warnings.append(
                f"With ncnn's default options, which mean fp16 on ARM and GPUs, an imitation {imitated.problem}.\n"
                "Converting with --device arm or --device vulkan measures this, and pins the layers that need it."
            )
        return [
            self._verdict(runtime, outcome) for runtime, outcome in (outcomes or {fleet.imitation: imitated}).items()
        ]

    def _imitated(self, imitation: Runtime) -> Outcome:
        """This takes rounds, because a layer that is pinned changes what the next ones are given."""
        for remaining in reversed(range(_ROUNDS)):
            params = {name: self.files[0].with_name(self._lowered.main_file(self._stem, name)) for name in self._nets}
            roundings = {
                name: Rounding(read_steps(params[name]), net.weight_scales) for name, net in self._nets.items()
            }
            noises = {name: rounding.noises for name, rounding in roundings.items()}
            outcome = Judge(imitation, self.files, self._tolerance, self._truth).outcome(
                self._trials[:2], rounded=noises
            )
            unsafe = [
                (name, layer)
                for name, seen in outcome.seen
                for hazard in roundings[name].hazards(seen)
                for layer in hazard.layers
                if hazard.certain
            ]
            if not remaining or not self._raise(unsafe, Precision.FP32):
                break
        return outcome

    def _on(self, device: Runtime) -> Outcome:
        trial = self._trials[0]
        short = trial._replace(fed=trial.fed[: _DEVICE_STEPS - 1], logits=trial.logits[:_DEVICE_STEPS])
        return Judge(device, self.files, self._tolerance, self._truth).outcome([short])

    def _raise_all(self, level: Precision) -> bool:
        layers = [(name, x) for name, net in self._nets.items() for x in net.planned() if x.precision < level]
        return self._raise([(name, x.name) for name, x in layers if x.arithmetic or level == Precision.FP32], level)

    def _raise(self, layers: Sequence[tuple[str, str]], level: Precision) -> bool:
        """Whether that changed the files."""
        raised = [(name, layer) for name, layer in layers if self._pins[name].get(layer, Precision.FP16) < level]
        for name, layer in raised:
            self._pins[name][layer] = level
        if raised:
            for name, net in self._nets.items():
                net.replan(self._lowered.parts[name].options.plan._replace(layers=dict(self._pins[name])))
            self.files = self._save()
        return bool(raised)

    def _verdict(self, runtime: Runtime, outcome: Outcome) -> DeviceVerdict:
        device, imitates = runtime.device, runtime.device.name == "imitation"
        where = f"With {runtime.name}'s default options (fp16, imitated)" if imitates else f"On {device}"
        message = f"{where}: error {outcome.error:.1e} (limit {limit_text(self._tolerance)})."
        if outcome.problem and not imitates:
            message = f"{where}, with every layer in fp32 too, the model {outcome.problem}."
        status = ("warned" if imitates else "failed") if outcome.problem else "passed"
        emulated = imitates or device.emulated
        return DeviceVerdict(
            device.name, device.description, emulated, status, message, self._tolerance, outcome.error, outcome.runs
        )

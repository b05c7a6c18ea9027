"""Checking a model where it is shipped: with its runtime's default options, on devices and in an imitation of them."""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

import numpy as np

from netferry import runtimes
from netferry.errors import InputError
from netferry.runtimes import devices
from netferry.runtimes.device import Device, here
from netferry.runtimes.runtime import Imitation, Runtime
from netferry.runtimes.worker import RuntimeFailure
from netferry.verify.examples import with_pictures
from netferry.verify.results import DeviceVerdict
from netferry.verify.truth import Trial
from netferry.verify.verdict import Check
from netferry.writers import Target


class Shipping(NamedTuple):
    """Where the user runs the model: --device, --device-command and --ncnn-version."""

    kinds: Sequence[str] = ()
    command: str | Sequence[str] | None = None
    release: int | None = None


class Fleet(ExitStack):
    """A target's runtime in fp32, in imitated fp16 and on each device. Leaving the block ends their processes."""

    def __init__(self, target: Target, shipping: Shipping, own: bool) -> None:
        super().__init__()
        runtime, desktop, self.warnings = runtimes.runtime(target.runtime), here(), list[str]()
        self.imitation: Imitation | None = None
        self.devices: list[Runtime] = []
        if target.has_devices and shipping.release is not None:
            if devices.is_set_up("cpu", shipping.release):
                desktop = devices.find("cpu", shipping.release)._replace(fp16=False)
            else:
                self.warnings.append(
                    f"The check ran on the installed ncnn, not on {shipping.release}. "
                    f"`{devices.setup_command('cpu', shipping.release)}` fetches that release."
                )
        with ExitStack() as starting:
            self.plain = starting.enter_context(closing(runtime(desktop, own)))
            if target.has_devices:
                self.imitation = starting.enter_context(closing(runtime.imitation(desktop)))
                found = [devices.find(kind, shipping.release) for kind in shipping.kinds]
                for device in found + ([] if shipping.command is None else [behind(shipping.command)]):
                    self.devices.append(starting.enter_context(closing(runtime(device, own))))
                    introduce(self.devices[-1])
            self.push(starting.pop_all())


def behind(command: str | Sequence[str]) -> Device:
    example = "Give one that starts a Python with ncnn and NumPy, such as 'ssh board python3'."
    try:
        words = shlex.split(command) if isinstance(command, str) else list(map(str, command))
    except ValueError as error:
        raise InputError(f"--device-command cannot be split into words: {error}. {example}") from None
    if not words or shutil.which(words[0]) is None:
        raise InputError(f"--device-command names no program that can be run: {shlex.join(words)!r}. {example}")
    # With -i, Python runs its input line by line. Unlike code after -c, that passes through a remote shell unchanged.
    return Device("command", (*words, "-i"), description=shlex.join(words), remote=True, fp16=True)


def introduce(runtime: Runtime) -> None:
    """Only a device behind a command has not been tried yet."""
    device = runtime.device
    if device.remote:
        try:
            runtime.device = device._replace(description=f"{device.description}: {runtime.describe()}")
        except RuntimeFailure as failure:
            raise InputError(
                f"--device-command {device.description!r} {failure}\n"
                "It must start a Python that has ncnn and NumPy, and pass its standard streams through."
            ) from None


def trials_for_devices(plain: Runtime, trials: Sequence[Trial]) -> list[Trial]:
    """The check's trials without its sweep, led by a picture if they have only noise.

    The files have passed, so they are the picture's truth, and the truth wherever they gave another valid answer.
    """
    trials = [
        Trial(trial.example, trial.excused[plain], "fp32") if plain in trial.excused else trial
        for trial in trials
        if not trial.example.extra
    ]
    picture = with_pictures(trials[0].example) if trials[0].example.kind == "generated" else None
    if picture is not None:
        plain.start(picture.inputs)
        with suppress(RuntimeFailure):
            outputs = plain.finish(trials[0].expected)
            if all(np.isfinite(output).all() for output in outputs):
                return [Trial(picture, outputs, "fp32"), *trials]
    return list(trials)


def device_verdict(check: Check) -> DeviceVerdict:
    device, limit = check.runtime.device, check.limit_text(check.error)
    passed = f"On {device}: error {check.error:.1e} ({limit})."
    status, message = ("failed", "\n".join(check.lines)) if check.failed else ("passed", passed)
    verdict = DeviceVerdict(
        device.name, device.description, device.emulated, status, message, check.tolerance, check.error, check.runs
    )
    return verdict._replace(layers=check.findings.layers, first_difference=check.findings.first_difference)


def imitation_verdict(check: Check, imitation: Imitation) -> tuple[DeviceVerdict, str]:
    """The verdict, and what to warn of, if anything."""
    options = f"With {imitation.name}'s default options"
    hazard = max((found for found in imitation.hazards if found.certain), key=lambda x: x.largest, default=None)
    outcome, problem = f"error {check.error:.1e} ({check.limit_text(check.error)})", ""
    if check.actual is None:
        outcome = "not checked"
        problem = f"fp16 could not be imitated. {check.lines[0]}\n--device arm runs it for real."
    elif hazard:
        outcome = f"{hazard.layers[0]} is unsafe"
        problem = (
            f"{options}, which mean fp16 on ARM and GPUs, the layer {hazard.layers[0]} is unsafe: its values reach "
            f"{hazard.largest:.3g}. Turn the fp16 options off in the app, or let `netferry convert` pin it to fp32."
        )
    elif check.failed:
        problem = (
            f"{options}, which mean fp16 on ARM and GPUs, rounding may move the outputs too far. In an imitation,"
            f"{check.lines[1][1:]}.\nConverting with --device arm or --device vulkan measures this, "
            "and pins the layers that need it. Or set net.opt.use_fp16_arithmetic = false in the app."
        )
    status, message = "warned" if problem else "passed", f"{options} (fp16, imitated): {outcome}."
    return device_verdict(check)._replace(status=status, message=message, emulated=True), problem

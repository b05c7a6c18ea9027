"""The device that is timed, and running forms of a model on it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from netferry import runtimes
from netferry.errors import InputError
from netferry.runtimes import devices
from netferry.runtimes.device import Device
from netferry.runtimes.runtime import Arrays, Entrant, Race, paired
from netferry.verify.shipping import Shipping, behind, introduce
from netferry.writers import Converted, Target

_REMEDY = "Give --device-command that reaches the real hardware, such as 'ssh board python3', or drop --tune."


class Stopwatch:
    """Raises InputError at once if the device's times would mean nothing."""

    def __init__(self, target: Target, shipping: Shipping) -> None:
        self._runtime = runtime = runtimes.runtime(target.runtime)(_timed_device(shipping), own=False)
        try:
            introduce(runtime)
            if emulator := runtime.emulator():
                raise InputError(_emulated(f"{runtime.device.description} runs under {emulator}"))
            self.threads = runtime.default_threads()
        except BaseException:
            runtime.close()
            raise
        self.description, self.fp16 = runtime.device.description, runtime.device.fp16

    def close(self) -> None:
        self._runtime.close()

    def enter(self, result: Converted, folder: Path, stem: str, inputs: Arrays) -> Entrant:
        """Write the files and take them to the device, in place of the last with this stem."""
        self._runtime.load(result.lowered.save(folder, stem), paired(result.graph, result.lowered.inputs))
        return self._runtime.entrant(inputs)

    def times(self, entrants: Sequence[Entrant], race: Race) -> list[list[list[float]]]:
        """Milliseconds by entrant, round and layer. Raises RuntimeFailure."""
        return self._runtime.race(entrants, race)


def _timed_device(shipping: Shipping) -> Device:
    """The CPU that the model ships on. A board gets ncnn's default, fp16, and a desktop gets the script's, fp32."""
    if shipping.command is not None:
        return behind(shipping.command)
    if "arm" in shipping.kinds and not devices.is_arm():
        raise InputError(_emulated("--device arm is emulated on this machine"))
    if "vulkan" in shipping.kinds:
        raise InputError("--tune times a CPU, never a GPU or its emulator. Drop --device vulkan, or --tune.")
    release = shipping.release if devices.is_set_up("cpu", shipping.release) else None
    return devices.find("cpu", release)._replace(fp16=devices.is_arm())


def _emulated(finding: str) -> str:
    return f"--tune cannot time an emulator, whose speed says nothing of the hardware's: {finding}. {_REMEDY}"

"""The arguments of a conversion as one object, and the checks on them that need no model."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING

from netferry import writers
from netferry.errors import InputError
from netferry.readers.pictures import Numbers, Pictures
from netferry.readers.specs import as_sequence
from netferry.records import NamedTuple

if TYPE_CHECKING:
    from netferry.precision.quantizing.accuracy import Metric

PRECISIONS = ("fp32", "fp16", "int8", "w8", "w4")
PathLike = str | os.PathLike[str]
# Options that are an error if no chosen target reads them.
_OF_SOME_TARGETS = {
    ("opset", "external_data"): "--opset and --external-data apply to ONNX only. Add onnx to --to, or drop them.",
    ("ncnn_version",): "--ncnn-version applies to ncnn only. Add ncnn to --to, or drop it.",
    ("ways",): "--tune applies to ncnn only. Add ncnn to --to, or drop it.",
    ("cpp",): "--cpp applies to ncnn only. Add ncnn to --to, or drop it.",
    ("custom_ops",): "--custom-op does not apply to ncnn. Add onnx to --to, or write a custom layer in a --plugin.",
}
_FLAGS = {"inputs2": "input2", "outputs": "output", "custom_ops": "custom-op", "module_ops": "module-op"}
_OF_GENERATION = (
    *("model", "task", "trust", "to", "inputs", "out", "name", "precision", "keep_fp32", "opset", "external_data"),
    *("ncnn_version", "cpp", "plugins", "verify", "tolerance", "device", "device_command", "keep", "progress"),
)


class Options(NamedTuple):
    """As `netferry.convert` takes them."""

    model: object
    to: str | Sequence[str] = "ncnn"
    inputs: object = None
    out: PathLike | None = None
    inputs2: object = None
    weights: PathLike | None = None
    name: str | None = None
    outputs: str | Sequence[str] = ()
    precision: str = "fp32"
    keep_fp32: str | Sequence[str] = ()
    opset: int | str | None = None
    external_data: str = ""
    plugins: object = ()
    custom_ops: Mapping[str, str] | None = None
    module_ops: str | Sequence[str] = ()
    verify: bool = True
    against: str | None = None
    expect: object = None
    keep: bool = False
    layer_errors: bool = False
    html: bool = False
    progress: writers.Progress | None = None
    ncnn_version: int | str | None = None
    device: str | Sequence[str] = ()
    device_command: str | Sequence[str] | None = None
    tolerance: float | None = None
    mean: Numbers = None
    std: Numbers = None
    bgr: bool = False
    cpp: bool = False
    trust: bool = False
    fix: Mapping[str, object] | Sequence[str] | None = None
    method: str | None = None
    stateful: bool = False
    calibrate: object = None
    budget: float | None = None
    metric: Metric | None = None
    tune: bool = False
    task: str | None = None

    @property
    def targets(self) -> list[writers.Target]:
        names = [name.strip().lower() for item in as_sequence(self.to) for name in str(item).split(",")]
        for name in names or [""]:
            if name not in writers.TARGETS:
                known = ", ".join(writers.TARGETS)
                raise InputError(f"the target {name!r} is unknown. Give --to one or more of {known}.")
        return list(map(writers.target, dict.fromkeys(names)))

    @property
    def quantizes(self) -> bool:
        return self.precision in PRECISIONS[2:]

    @property
    def writing(self) -> writers.Options:
        """Of the float model, which a quantised one starts from."""
        plan = writers.Plan(tuple(as_sequence(self.keep_fp32)))
        return writers.Options(
            "fp32" if self.quantizes else self.precision,
            plan,
            self.opset,
            self.custom_ops or {},
            self.external_data,
            self.release,
            cpp=self.cpp,
            ways={} if self.tune else None,
        )

    @property
    def pictures(self) -> Pictures:
        return Pictures.of(self.mean, self.std, self.bgr)

    @property
    def release(self) -> int | None:
        return release_date(self.ncnn_version)

    def check(self) -> None:
        read, writing = {option for target in self.targets for option in target.options}, self.writing
        if self.precision not in PRECISIONS:
            raise InputError(f"the precision {self.precision!r} is unknown. Use one of {', '.join(PRECISIONS)}.")
        self._check_task()
        self._check_quantizing()
        if writing.plan.kept and self.precision == "fp32" and not any(target.has_devices for target in self.targets):
            raise InputError("--keep-fp32 has no effect at fp32. Add --precision fp16, or drop it.")
        if self.opset not in (None, "min") and type(self.opset) is not int:
            raise InputError(f"the opset {self.opset!r} is unknown. Give a number, or min.")
        given = {name for name, value in writing._asdict().items() if value != writing._field_defaults[name]}
        for options, message in _OF_SOME_TARGETS.items():
            if given.intersection(options) - read:
                raise InputError(message)
        if (as_sequence(self.device) or (self.device_command is not None and not self.tune)) and not self.verify:
            raise InputError("--device and --device-command need the check. Drop them, or --no-verify.")
        check_devices(self.targets, self.device, self.device_command)
        if checked_tolerance(self.tolerance) is not None and not self.verify:
            raise InputError("--tolerance needs the check. Drop it, or --no-verify.")
        if self.external_data:
            plain_name(self.external_data)
        if not self.verify and (self.against is not None or as_sequence(self.expect) or self.keep or self.layer_errors):
            raise InputError(
                "--against, --expect, --keep and --layer-errors need the check. Drop them, or --no-verify."
            )

    def _check_task(self) -> None:
        if self.task is None:
            return
        if self.task != "generate":
            raise InputError(f"the task {self.task!r} is unknown. Use --task generate, or drop it.")
        if others := [target.name for target in self.targets if not target.generates]:
            raise InputError(f"--task generate writes ncnn and ONNX only. Take {others[0]} out of --to.")
        if self.precision == "int8":
            raise InputError("--task generate has no --precision int8. Use w8, which needs no examples.")
        for name, value in self._asdict().items():
            is_unset = value is None or value is False or (isinstance(value, (Sequence, Mapping)) and not value)
            if name not in _OF_GENERATION and not is_unset:
                flag = _FLAGS.get(name, name.replace("_", "-"))
                raise InputError(f"--{flag} does not apply to --task generate. Drop it.")

    def _check_quantizing(self) -> None:
        if not self.quantizes:
            if any(given is not None for given in (self.calibrate, self.budget, self.metric)):
                raise InputError(
                    "--calibrate, --budget and metric= are for quantising. Add --precision int8, w8 or w4."
                )
            return
        if not any(target.integers for target in self.targets):
            raise InputError(
                f"--precision {self.precision} applies to ncnn and ONNX only. Add one to --to, or drop it."
            )
        if self.calibrate is None and self.precision == "int8":
            raise InputError(
                "--precision int8 needs real examples. Give --calibrate a folder of pictures, .npy or .npz files; "
                "or, for a transformer, use --precision w8, which needs none."
            )
        check_budget(self.budget, self.calibrate)
        if self.metric is not None and not callable(self.metric):
            raise InputError("metric= is no function. Give one that takes the float outputs and the quantised ones.")


def device_kinds(given: str | Sequence[str]) -> list[str]:
    return list(dict.fromkeys(kind.strip().lower() for item in as_sequence(given) for kind in str(item).split(",")))


def check_devices(targets: Sequence[writers.Target], kinds: str | Sequence[str], command: object) -> None:
    if (as_sequence(kinds) or command is not None) and not any(target.has_devices for target in targets):
        raise InputError("--device and --device-command apply to ncnn only. Drop them.")


def checked_tolerance(given: object) -> float | None:
    return _checked_limit(given, "--tolerance", "1e-3")


def check_budget(budget: object, calibrate: object) -> None:
    if _checked_limit(budget, "--budget", "0.1") is not None and calibrate is None:
        raise InputError("--budget is measured on real examples. Give those with --calibrate, or drop it.")


def _checked_limit(given: object, flag: str, example: str) -> float | None:
    if given is None:
        return None
    if isinstance(given, bool) or not isinstance(given, Real) or not 0 <= float(given) < math.inf:
        raise InputError(f"{flag} is {given!r}. Give a number from 0 up, such as {example}.")
    return float(given)


def release_date(given: int | str | None) -> int | None:
    """From a date, or from a wheel's version such as 1.0.20240102."""
    if given is None:
        return None
    found = re.fullmatch(r"(?:v?1\.0\.)?(20\d\d)-?(0[1-9]|1[0-2])-?([0-2]\d|3[01])", str(given).strip(), re.ASCII)
    if found is None:
        raise InputError(f"--ncnn-version is {given!r}. Give the release's date as YYYYMMDD, such as 20240102.")
    return int("".join(found.groups()))


def plain_name(name: str) -> str:
    if Path(name).name != name or "\0" in name:
        raise InputError(f"{name!r} is not a plain file name. Give the folder with -o.")
    return name

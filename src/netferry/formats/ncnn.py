"""Reading an ncnn .param file, whichever converter wrote it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from netferry import limits
from netferry.errors import InputError
from netferry.formats.ncnn_layers import ARRAY_KEYS, AXES, Param, named, numbered
from netferry.records import NamedTuple

# An array's key is this minus its number, and its length comes first.


class Step(NamedTuple):
    """A layer of a converted model, with the names of the tensors that it reads and writes."""

    kind: str
    name: str
    inputs: list[str]
    outputs: list[str]
    settings: dict[str, str]

    def whole(self, setting: str) -> int:
        """A setting that is a whole number, or 0."""
        text = self.settings.get(setting, "")
        return int(text) if text.isdecimal() else 0

    def number(self, key: int, default: int = 0) -> int:
        """A whole setting, by the number that it has in the file."""
        value = _parsed(numbered(self.kind, self.settings).get(key, ""))
        return value if isinstance(value, int) else default

    def params(self) -> dict[str, Param]:
        """The settings as numbers, lists and strings."""
        found: dict[int, Param] = {}
        for key, text in numbered(self.kind, self.settings).items():
            value = _parsed(text)
            if key <= ARRAY_KEYS:
                key, value = ARRAY_KEYS - key, value[1:] if isinstance(value, list) else []
            found[key] = value
        return named(self.kind, found)

    def has_plain_array(self) -> bool:
        """Whether an array is written the newer way, under its own number and without its length."""
        own = [text for key, text in numbered(self.kind, self.settings).items() if key >= 0]
        return any(isinstance(_parsed(text), list) for text in own)


def _parsed(text: str) -> Param:
    """ncnn takes a value's type from its spelling."""
    try:
        parts = [part for part in text.split(",") if part]
        numbers = [int(part) if re.fullmatch(r"[-+]?\d{1,10}", part) else float(part) for part in parts]
    except ValueError:
        return text.strip('"')
    return numbers if "," in text else numbers[0] if numbers else ""


def read_steps(param: Path) -> list[Step]:
    limits.check("the size of the param file in bytes", param.stat().st_size, limits.TEXT_BYTES)
    rows = [line.split() for line in param.read_text("utf-8-sig", "replace").splitlines() if line.strip()]
    steps = []
    try:
        for kind, name, reads, writes, *rest in rows[2:]:
            middle, end = int(reads), int(reads) + int(writes)
            settings = {int(word.partition("=")[0]): word.partition("=")[2] for word in rest[end:] if "=" in word}
            steps.append(Step(kind, name, rest[:middle], rest[middle:end], named(kind, settings)))
            if len(steps[-1].outputs) != int(writes):
                raise ValueError
        if len(steps) != int(rows[1][0]):
            raise ValueError
    except (ValueError, IndexError):
        raise InputError(
            f"{param} is truncated or damaged: its layers do not match its header. Convert it again."
        ) from None
    return steps


def noise_blob(distribution: str, index: int) -> str:
    return f"{distribution}_noise{index}"


def size_blob(index: int) -> str:
    """A size that the net computes, for the caller to read."""
    return f"late_size{index}"


def ones_blob(index: int) -> str:
    """An input that gives such a size back as its length."""
    return f"late_ones{index}"


def is_size_blob(blob: str) -> bool:
    return re.fullmatch(r"late_size\d+", blob) is not None


def filled_steps(steps: Sequence[Step]) -> list[tuple[Step, str]]:
    """The inputs that are not the source's, each with what fills it: "normal" or "uniform" noise, or "ones"."""
    entries = [step for step in steps if step.kind == "Input" and step.outputs]
    matches = (re.fullmatch(r"(?:(normal|uniform)_noise|late_ones)\d+", step.outputs[0]) for step in entries)
    return [(step, found[1] or "ones") for step, found in zip(entries, matches) if found]


def input_steps(steps: Sequence[Step]) -> list[Step]:
    """In the order in0, in1, ... where the model has those. Noise and late sizes are not among them."""
    filled = {step.outputs[0] for step, _ in filled_steps(steps)}
    entries = [step for step in steps if step.kind == "Input" and step.outputs and step.outputs[0] not in filled]
    if all(re.fullmatch(r"in\d{1,9}", step.outputs[0]) for step in entries):
        entries.sort(key=lambda step: int(step.outputs[0][2:]))
    return entries


def output_blobs(steps: Sequence[Step]) -> list[str]:
    """out0, out1, ... where the model has those; else the blobs that no layer reads."""
    blobs = [blob for step in steps for blob in step.outputs]
    numbered = sorted((blob for blob in blobs if re.fullmatch(r"out\d{1,9}", blob)), key=lambda blob: int(blob[3:]))
    read = {blob for step in steps for blob in step.inputs}
    return numbered or [blob for blob in blobs if blob not in read]


def declared_shape(step: Step) -> tuple[int, ...]:
    """The shape that an Input layer states, which is optional."""
    return tuple(filter(None, map(step.whole, AXES[4])))


def feeds_embedding(steps: Sequence[Step], blob: str) -> bool:
    """Embed alone reads int32."""
    carriers = {blob}
    for step in steps:
        if not carriers.isdisjoint(step.inputs):
            if step.kind == "Embed":
                return True
            carriers.update(step.outputs if step.kind in ("Split", "Reshape", "Crop", "Flatten", "Squeeze") else ())
    return False

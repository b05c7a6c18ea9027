"""Reports as JSON, and what is read back from a stored one."""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from netferry.errors import InputError
from netferry.readers.fixing import parse_fixed
from netferry.readers.pictures import Pictures, is_picture
from netferry.records import NamedTuple
from netferry.report import FORMAT_VERSION, Binding, Model, Report
from netferry.writers import Port, Survey

if TYPE_CHECKING:
    from netferry.verify.existing import Existing

_BLOCK, _BLOCKS = 4096, 64
_IDENTITY = ("format_version", "source", "inputs", "outputs", "dynamic_sizes", "fixed", "method", "state")


def as_data(item: object) -> Any:
    """Plain dicts and lists. JSON has no infinity, so that becomes null."""
    if isinstance(item, tuple) and hasattr(item, "_asdict"):
        found: dict[str, object] = {}
        for name, part in item._asdict().items():
            if part is not None:
                found.update(as_data(part) if isinstance(part, (Model, Survey)) else {name.rstrip("_"): as_data(part)})
        return found
    if isinstance(item, Mapping):
        return {key: as_data(part) for key, part in item.items()}
    if isinstance(item, (list, tuple)):
        return list(map(as_data, item))
    return None if isinstance(item, float) and not math.isfinite(item) else item


def as_json(report: object) -> str:
    return json.dumps(as_data(report), indent=2, default=str) + "\n"


def fingerprint(sources: Sequence[Path]) -> str | None:
    """Of the lengths and of blocks spread over the files, since reading all would cost as much as converting."""
    checksum = 0
    for path in sources:
        size = path.stat().st_size
        with path.open("rb", buffering=0) as file:
            for start in range(0, size, max(_BLOCK, size // _BLOCKS)):
                file.seek(start)
                checksum = zlib.crc32(file.read(_BLOCK), checksum ^ size & 0xFFFFFFFF)
    return f"{checksum:08x}" if sources else None


def with_earlier_targets(report: Report, path: Path, sources: Sequence[Path]) -> object:
    """The report to store at `path`. It keeps the other targets of the one there, while those still hold.

    They do if it is about the same source, inputs and outputs, and no file of theirs or of the source is newer than it.
    """
    new = as_data(report)
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        old, written = json.loads(path.read_bytes()), path.stat().st_mtime_ns

        def unchanged(files: Sequence[Path]) -> bool:
            return all(file.is_file() and file.stat().st_mtime_ns <= written for file in files)

        if sources and unchanged(sources) and all(old.get(key) == new.get(key) for key in _IDENTITY):
            others = {name: entry for name, entry in old["targets"].items() if name not in new["targets"]}
            kept = {name: x for name, x in others.items() if unchanged([path.parent / file for file in x["files"]])}
            verified = new["verified"] and all(entry["check"]["status"] == "passed" for entry in kept.values())
            assumptions = list(dict.fromkeys([*new["assumptions"], *(old["assumptions"] if kept else ())]))
            new |= {"assumptions": assumptions, "verified": verified, "targets": kept | new["targets"]}
            if conditions := [*new.get("conditions", ()), *(old.get("conditions", ()) if kept else ())]:
                new["conditions"] = list(dict.fromkeys(conditions))
    return new


class Recorded(NamedTuple):
    """The inputs that netferry converted a model for: as --input would give them, and as a runtime loads them."""

    specs: list[str]
    ports: list[tuple[Port, Port]]
    pictures: Pictures = Pictures()
    fixed: Mapping[str, object] = {}
    # The precision, if netferry quantised the files; and the budget, if that is of the default measure.
    quantized: str = ""
    budget: float | None = None
    method: str | None = None
    names: Sequence[str] = ()
    # As --input would give it.
    state: Sequence[str] = ()

    def with_fixed(self, given: object) -> dict[str, object]:
        """The user's --fix, and the recorded numbers for the rest. The report holds no array."""
        fixed: dict[str, object] = {**self.fixed, **parse_fixed(given)}
        for name, value in fixed.items():
            if isinstance(value, str) and "[" in value:
                raise InputError(f"the model was converted with {name} fixed to {value}. Give --fix {name}=FILE.npy.")
        return fixed

    def completed(self, given: Sequence[object]) -> Sequence[object]:
        """The user's inputs, each picture with its recorded shape; or else the recorded ones."""
        if len(given) != len(self.specs):
            # The names tell which input is which key of a dict.
            return given or [f"{name}:" * name.isidentifier() + spec for name, spec in zip(self.names, self.specs)]
        return [f"{x}:{spec}" if isinstance(x, str) and is_picture(x) else x for x, spec in zip(given, self.specs)]


def _pictures(recorded: Sequence[Mapping[str, Any]]) -> Pictures:
    if not recorded:
        return Pictures()
    mean, std = (recorded[0][key] if recorded[0]["scale"] != 1 else None for key in ("mean", "std"))
    return Pictures.of(mean, std, recorded[0]["channels"] == "bgr")


def _bindings(items: Sequence[Mapping[str, Any]]) -> list[Binding]:
    return [Binding(**{key: item[key] for key in Binding._fields if key in item}) for item in items]


def recorded_bindings(path: Path, stem: str, target: str) -> list[Binding]:
    """The inputs and outputs in the report beside this file; none if that is about other files."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        file = path.with_name(f"{stem}.report.json")
        entry = json.loads(file.read_bytes())["targets"][target]
        if path.name in entry["files"]:
            items = [x for side in ("inputs", "outputs") for x in (*entry[side], *entry.get(f"state_{side}", ()))]
            return [x for x in _bindings(items) if isinstance(x.runtime_shape, list)]
    return []


def recorded_inputs(model: Existing) -> Recorded:
    """From the report beside the files; empty if there is none, or it is about other files."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        file = model.path.with_name(f"{model.stem}.report.json")
        report = json.loads(file.read_bytes())
        if report["format_version"] > FORMAT_VERSION:
            raise InputError(f"{file} comes from a newer netferry. Upgrade netferry, or move that file away.")
        entry, examples = report["targets"][model.target.name], report["dynamic_sizes"]
        if model.path.name in entry["files"]:
            inputs = _bindings(entry["inputs"])
            shapes = [",".join(f"{n}={examples[n]}" if n in examples else str(n) for n in x.shape) for x in inputs]
            specs = [f"[{shape}]:{x.dtype}" for shape, x in zip(shapes, inputs)]
            listed = [*entry.get("noise", ()), *entry.get("late_inputs", ())]
            further = [Port(x["name"], x["dtype"], x["shape"]) for x in listed]
            state = _bindings(entry.get("state_inputs", ()))
            ports = [*(x.ports() for x in (*inputs, *state)), *zip(further, further)]
            pictures, fixed = _pictures(report.get("pictures", ())), report.get("fixed", {})
            found = Recorded(specs, ports, pictures, {name: fixed[name] for name in fixed})
            found = found._replace(method=str(report.get("method", "")) or None, names=[str(x.name) for x in inputs])
            found = found._replace(state=[f"[{','.join(map(str, x.shape))}]:{x.dtype}" for x in state])
            done = entry.get("quantization", {})
            budget = done.get("budget") if done.get("measure") != "metric" else None
            return found._replace(quantized=str(entry["precision"]) * bool(done), budget=budget and float(budget))
    return Recorded([], [])

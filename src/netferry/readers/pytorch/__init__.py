"""PyTorch: TorchScript (.pt), exported programs (.pt2) and live modules. Only the last needs PyTorch installed."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from netferry.errors import InputError, listed
from netferry.formats.archive import Archive
from netferry.ir import Graph, sizes
from netferry.progress import stage
from netferry.readers.detection import EXPORT_LINES
from netferry.readers.pytorch import carrier
from netferry.readers.pytorch.faults import ProgramError
from netferry.readers.request import NO_METHODS, Request

if TYPE_CHECKING:
    import torch

_ATTRIBUTES_SHOWN = 5
# The folder of the extra files that torch.jit.save and torch.export.save take.
_EXTRA = "extra/"


def read(path: Path, request: Request) -> Graph:
    with path.open("rb") as file:
        is_bare_pickle = file.read(1) == b"\x80"
    if is_bare_pickle:
        raise _not_exported(path)
    archive = Archive(path)
    graph = _read_archive(archive, request)
    for name in (name for name in archive if name.startswith(_EXTRA)):
        graph.metadata[name.removeprefix(_EXTRA)] = archive.read(name).decode(errors="backslashreplace")
    # Finding each entry touched the pages around its header.
    assert archive.file is not None
    archive.file.release()
    return graph


def read_module(module: torch.nn.Module, request: Request) -> Graph:
    """Read a live `torch.nn.Module`. Each of the request's inputs holds an example array."""
    from netferry.readers.pytorch import branches, live

    with stage(f"Capturing {type(module).__name__} with torch.export"):
        capture = live.captured(module, request)
    with stage("Reading the captured program"):
        graph = _read_archive(Archive(capture.data, "the exported module"), request, capture.state)
    if len(capture.output_names) == len(graph.outputs):
        graph.output_names = list(capture.output_names)
    graph.warnings += dict.fromkeys(branches.assume(capture.branches, graph.inputs))
    if capture.assigned and not request.stateful:
        shown = listed(capture.assigned, _ATTRIBUTES_SHOWN)
        graph.notes.append(f"The module changes its attributes as it runs: {shown}. The files hold its first call.")
        if updated := live.updated_by_each_call(module, request):
            graph.warnings = [x for x in graph.warnings if carrier.FIRST_CALL not in x] + [carrier.warning(updated)]
    return graph


def source_ops() -> list[str]:
    from netferry.readers import aten

    return sorted(aten.names())


def _read_archive(archive: Archive, request: Request, names: Mapping[str, str] = {}) -> Graph:
    findings = carrier.Findings(request.stateful, names)
    symbols = sizes.symbols_in(size for spec in request.inputs for size in spec.shape)
    try:
        if _enter(archive, "archive_format") or _enter(archive, "serialized_exported_program.json"):
            _check_byte_order(archive)
            if request.method is not None:
                raise InputError(NO_METHODS)
            from netferry.readers.pytorch.exported import read_exported

            return findings.settled(lambda: read_exported(archive, request, findings), symbols)
        if _enter(archive, "constants.pkl"):
            _check_byte_order(archive)
            from netferry.readers.pytorch.script import read_script

            return findings.settled(lambda: read_script(archive, request, findings), symbols)
    except ProgramError as error:
        raise archive.damaged(f"its program is malformed ({str(error)[:200]})") from error
    except RecursionError as error:
        raise archive.damaged("its program is nested too deeply") from error
    if _enter(archive, "data.pkl"):
        raise _not_exported(Path(archive.label))
    raise InputError(f"{archive.label} is a zip archive, but holds no PyTorch model. {EXPORT_LINES}")


def _enter(archive: Archive, marker: str) -> bool:
    """Make the outermost folder that holds this file the archive's root."""
    found = [name for name in archive if name.endswith(marker) and name.rpartition("/")[2] == marker]
    if found:
        archive.enter(min(found, key=len).removesuffix(marker))
    return bool(found)


def _check_byte_order(archive: Archive) -> None:
    if "byteorder" in archive and archive.read("byteorder") == b"big":
        raise InputError(f"{archive.label} is big-endian. Load and save it again on a little-endian machine.")


def _not_exported(path: Path) -> InputError:
    from netferry.readers.pytorch.checkpoints import pickled_module

    if pickled := pickled_module(path):
        return pickled.refusal()
    return InputError(
        f"{path} was written by torch.save: it holds a state_dict or other data, but not the model's computation. "
        f"{EXPORT_LINES}"
    )

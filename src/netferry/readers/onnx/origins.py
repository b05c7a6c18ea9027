"""Where a node came from, as far as its name and torch's metadata tell."""

from __future__ import annotations

import re
from typing import Any

from netferry.readers.onnx.tensors import text

Modules = tuple[tuple[str, str], ...]


def source_of(node: Any, known: dict[str, Modules]) -> tuple[Modules, str]:
    """The enclosing modules, and "file:line" if it is recorded. `known` caches the parsing."""
    entries = {entry.key: entry.value for entry in node.metadata_props}
    if "namespace" not in entries:
        return _from_name(text(node.name)), ""
    scopes = text(entries["namespace"]).rpartition("/")[0]
    if scopes not in known:
        pairs = (scope.partition(": ") for scope in scopes.split("/"))
        known[scopes] = tuple((path, kind.rpartition(".")[2]) for path, _, kind in pairs if path)
    frames = re.findall(r'File "([^"\n]*)", line (\d+)', text(entries.get("pkg.torch.onnx.stack_trace", "")))
    own = [frame for frame in frames if "/torch/" not in frame[0].replace("\\", "/")] or frames
    return known[scopes], ":".join(own[-1]) if own else ""


def _from_name(name: str) -> Modules:
    """torch's TorchScript exporter writes /layer1/layer1.0/conv1/Conv; other names serve as they are."""
    if not name.startswith("/"):
        return ((name, ""),) if name else ()
    paths: list[str] = []
    previous = ""
    for scope in name.split("/")[1:-1][:64]:
        # A child of a container repeats the container's name.
        own = scope.removeprefix(previous + ".") if previous else scope
        paths.append(f"{paths[-1]}.{own}" if paths else own)
        previous = scope
    return tuple((path, "") for path in paths)

"""Each writer is a package with `lower(graph, options) -> Lowered`, which may change the graph, and `native_ops()`."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Protocol

TARGETS = ("ncnn", "onnx", "pnnx")


class Options(NamedTuple):
    precision: str = "fp32"
    # With fp16, the module paths or layer names that stay in fp32.
    keep_fp32: tuple[str, ...] = ()
    # A number, "min", or None for the default.
    opset: int | str | None = None
    # Source op -> "DOMAIN::Name".
    custom_ops: Mapping[str, str] = {}
    # The name of the ONNX external data file, which forces weights into it.
    external_data: str = ""


class Probe(NamedTuple):
    """Where a value of the lowered graph can be read in the runtime, for locating a divergence.

    Reshape what `tensor` holds to `factors`, transpose by `perm`, and reshape to the value's shape.
    """

    value: Any
    layer: str
    tensor: str
    factors: tuple[Any, ...] | None = None
    perm: tuple[int, ...] | None = None


class Lowered(Protocol):
    # For the report: one JSON-ready dict for each input and output, with its "runtime_name", "runtime_dtype" and
    # "runtime_shape"; and other facts, such as "layers" or "opset".
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    details: dict[str, Any]
    notes: list[str]
    # Why the runtime cannot run the result, such as a custom layer; empty if it can.
    unverifiable: str

    def probes(self) -> list[Probe]: ...

    def save(self, folder: Path, stem: str, progress: Callable[[int, int], None] | None = None) -> list[Path]:
        """Write the files, the main one first. `progress` gets the weight bytes written so far, and their total."""


def writer(target: str) -> ModuleType:
    return importlib.import_module(f"netferry.writers.{target}")

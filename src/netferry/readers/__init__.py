"""Readers turn a model file into a graph. Each is a package with `read(path, request)` and `source_ops()`."""

from __future__ import annotations

import importlib
from pathlib import Path
from types import ModuleType
from typing import Any

from netferry.errors import InputError
from netferry.ir import Graph
from netferry.readers.detection import detect
from netferry.readers.request import InputSpec, Request

FRAMEWORKS = ("pytorch", "paddle", "onnx", "mindspore", "pnnx")

__all__ = ["FRAMEWORKS", "InputSpec", "Request", "detect", "read", "read_as", "reader"]


def reader(framework: str) -> ModuleType:
    return importlib.import_module(f"netferry.readers.{framework}")


def read(path: Path, request: Request | None = None) -> Graph:
    framework, file = detect(path)
    return read_as(framework, file, request or Request())


def read_as(framework: str, file: Path, request: Request, **options: Any) -> Graph:
    """Readers name the damage that they foresee. What a structure that none foresaw raises ends here."""
    module = reader(framework)
    try:
        return module.read(file, request, **options)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, StopIteration) as error:
        raise InputError(
            f"{file} is damaged: its program is malformed ({type(error).__name__}: {str(error)[:200]}). "
            "Copy or export it again."
        ) from error

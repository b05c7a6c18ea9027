"""MindSpore's MindIR files, read without MindSpore."""

from __future__ import annotations

from pathlib import Path

from netferry.ir import Graph
from netferry.readers.mindspore import (  # noqa: F401  (importing a family fills the table)
    arithmetic,
    indexing,
    layers,
    reductions,
    scalars,
    shapes,
    windows,
)
from netferry.readers.mindspore.control import PLUMBING, Program
from netferry.readers.mindspore.importing import IMPORTERS, IN_PLACE
from netferry.readers.mindspore.model_file import ModelFile
from netferry.readers.request import Request


def read(path: Path, request: Request) -> Graph:
    return Program(ModelFile(path)).read(request)


def source_ops() -> list[str]:
    return sorted({*IMPORTERS, *IN_PLACE, *PLUMBING})

"""Paddle inference models, PIR (.json) and legacy (.pdmodel), read without Paddle."""

from __future__ import annotations

from pathlib import Path

from netferry import limits
from netferry.errors import InputError
from netferry.ir import Graph
from netferry.readers.paddle import weights
from netferry.readers.paddle.program import Program
from netferry.readers.paddle.table import IMPORTERS
from netferry.readers.paddle.translation import STRUCTURAL, translate
from netferry.readers.request import Request

__all__ = ["read", "source_ops"]


def read(path: Path, request: Request, params: Path | None = None) -> Graph:
    """`params` names the weights file, where it is not the one beside the model."""
    program = parse(path)
    return translate(program, weights.load(path, program, params), request)


def source_ops() -> list[str]:
    from netferry.readers.paddle.legacy_names import SPELLINGS

    return sorted({*IMPORTERS.names(), *STRUCTURAL, *SPELLINGS, "conditional_block"})


def parse(path: Path) -> Program:
    limits.check("the size of the program in bytes", path.stat().st_size, limits.TEXT_BYTES)
    data = path.read_bytes()
    if not data:
        raise InputError(f"{path} is empty. Copy or export it again.")
    # A protobuf program starts with a line feed and a length, which may read as "{". It goes on with "\b".
    if data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") and b"\x08\x00" not in data[:8]:
        from netferry.readers.paddle import pir

        return pir.parse(data, path)
    from netferry.readers.paddle import legacy

    return legacy.parse(data, path)

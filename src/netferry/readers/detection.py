"""Recognising a model's format from its content."""

from __future__ import annotations

from pathlib import Path

from netferry.errors import InputError


def detect(path: Path) -> tuple[str, Path]:
    """The framework, and the file to read."""
    with path.open("rb") as file:
        head = file.read(64)
    if head.startswith(b"PK"):
        return "pytorch", path
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"7767517"):
        return "pnnx", path
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        return "paddle", path
    if head.startswith(b"\x08"):
        return "onnx", path
    if head.startswith(b"\x0a"):
        return "mindspore" if head[1] < 8 else "paddle", path
    raise InputError(f"{path} is not a model that netferry reads.")

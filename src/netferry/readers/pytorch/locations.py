"""Finding the line of the user's own code in the stack traces that PyTorch stores."""

from __future__ import annotations

import re
from collections.abc import Sequence

_FRAME = re.compile(r'File "([^"\n]*)", line (\d+)')
_TRACED_FRAME = re.compile(r"^(.*)\((\d+)\): ", re.MULTILINE)


def in_stack_trace(text: str) -> str:
    """For Python's format, in which the innermost frame comes last."""
    return _innermost(_FRAME.findall(text)[::-1])


def in_traced_stack(text: str) -> str:
    """For the tracer's format, in which the innermost frame comes first."""
    return _innermost(_TRACED_FRAME.findall(text))


def place(file: str, line: int | str) -> str:
    """Only the file's own name: its folders belong to the machine that exported the model."""
    return f"{_portable(file).rpartition('/')[2]}:{line}"


def _innermost(frames: Sequence[tuple[str, str]]) -> str:
    own = [frame for frame in frames if not re.search(r"(^|-packages/)torch/", _portable(frame[0]))]
    return place(*(own or frames)[0]) if frames else ""


def _portable(file: str) -> str:
    return file.replace("\\", "/")

"""The sizes that files were converted for, as the report beside them states those."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from netferry.ir.sizes import Symbol
from netferry.runtimes.child import formulas
from netferry.verify.sweep import Condition


def stem_of(path: Path) -> str:
    return re.sub(r"(?i)(\.ncnn|\.pnnx)?\.(param|onnx)$", "", path.name)


def conditions(path: Path) -> list[Condition]:
    """A lowering may assume what the source does not. Empty if there is no report about this file."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        report = json.loads(path.with_name(f"{stem_of(path)}.report.json").read_bytes())
        if any(path.name in entry["files"] for entry in report["targets"].values()):
            return [partial(_holds, text) for text in report["assumptions"]]
    return []


def _holds(condition: str, values: Mapping[Symbol, int]) -> bool:
    try:
        return bool(formulas.value(condition, {symbol.name: size for symbol, size in values.items()}))
    except ZeroDivisionError:
        return False
    except (*formulas.ERRORS, TypeError):  # It is about sizes under other names, or is no condition.
        return True

"""Parsing the JSON that Paddle 3 writes."""

from __future__ import annotations

import functools
import json
from pathlib import Path
from typing import Any

from netferry import limits
from netferry.errors import InputError
from netferry.readers.paddle.program import INERT_ATTRIBUTES, Block, Operation, Program, Stored

NEWEST_VERSION = 4
_ELEMENTS = {
    "bool": "bool",
    "i8": "int8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "ui8": "uint8",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "c64": "complex64",
    "c128": "complex128",
}
# An op whose name ends in "_" overwrites its first operand with its first result, except for these.
_OVERWRITTEN = {"assign_out_": 1, "where_": 1, "batch_norm_": None, "sync_batch_norm_": None, "rnn_": None}


def parse(data: bytes, path: Path) -> Program:
    try:
        document = json.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        raise InputError(f"{path} is truncated or damaged: it is not valid JSON. Copy or export it again.") from None
    header = document.get("base_code")
    if not isinstance(header, dict) or header.get("magic") != "pir":
        raise InputError(f"{path} is JSON, but not a Paddle program. Give the .json file that paddle.jit.save wrote.")
    try:
        version = int(header["version"])
        if version > NEWEST_VERSION:
            raise InputError(
                f"{path} has PIR version {version}, which is too new: netferry reads up to {NEWEST_VERSION}. "
                "Upgrade netferry, or export the model with Paddle 3.3."
            )
        parser = _Parser()
        main = parser.block(document["program"]["regions"][0], 0)
        inputs, outputs = ([item[1:] for item in sorted(ends)] for ends in (parser.inputs, parser.outputs))
        return Program(main, inputs, outputs, parser.parameters, parser.types, max(version, 1))
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is damaged: its program is malformed ({error!r}). Export it again.") from None


class _Parser:
    def __init__(self) -> None:
        self.inputs: list[tuple[int, str, str]] = []
        self.outputs: list[tuple[int, str, str]] = []
        self.parameters: list[tuple[str, str]] = []
        self.types: dict[str, Stored | list[Stored]] = {}
        # An in-place op's result shares a variable with its operand.
        self._variables: dict[int, str] = {}

    def block(self, region: dict[str, Any], depth: int) -> Block:
        limits.check("the nesting of blocks", depth, limits.NESTING)
        source = region["blocks"][0] if region["blocks"] else {"ops": []}
        arguments = [self._define(argument["#"], argument, "argument") for argument in source.get("args", ())]
        operations, yields = [], list[Any]()
        for entry in source["ops"]:
            if entry["#"] == "p":
                self.parameters.append((str(entry["A"][3]), self._define(entry["O"]["%"], entry["O"], "parameter")))
                continue
            operation = self._operation(entry, depth)
            attrs = operation.attrs
            if operation.name in ("data", "feed"):
                column = int(attrs.get("col", len(self.inputs)))
                self.inputs.append((column, str(attrs["name"]), str(operation.results[0])))
            elif operation.name == "fetch":
                self.outputs.append((int(attrs["col"]), str(attrs["name"]), str(operation.operands[0])))
            elif operation.name == "yield":
                yields = list(operation.operands)
            elif operation.name != "shadow_output":
                operations.append(operation)
        return Block(operations, arguments, yields)

    def _operation(self, entry: dict[str, Any], depth: int) -> Operation:
        dialect, name = entry["#"].split(".", 1)
        operands = [self._variables[item["%"]] if item["%"] else None for item in entry.get("I", ())]
        attrs = {str(item["N"]): _attribute(item["AT"]) for item in entry.get("A", ())}
        bodies = [self.block(region, depth + 1) for region in entry.get("regions", ())]
        results = [self._define(item["%"], item, name) if item["%"] else None for item in entry.get("O", ())]
        target = _OVERWRITTEN.get(name, 0) if name.endswith("_") else None
        written = operands[target] if target is not None and operands and results else None
        if written and _rank_and_dtype(self.types.get(written)) == _rank_and_dtype(self.types.get(str(results[0]))):
            self._variables[entry["O"][0]["%"]] = results[0] = written
        # Dialect 3 holds the user's own ops, which may share a name with Paddle's.
        kind = {"0": f"builtin.{name}", "1": name.removesuffix("_"), "2": name}.get(dialect, "")
        modules = _modules(attrs.get("struct_name", ""))
        attrs = {key: value for key, value in attrs.items() if key not in INERT_ATTRIBUTES}
        return Operation(name.removesuffix("_"), kind, operands, attrs, results, bodies, modules)

    def _define(self, number: int, item: dict[str, Any], stem: str) -> str:
        name = self._variables[number] = f"{stem.rstrip('_')}_{abs(number)}"
        stored = _type(item.get("TT"))
        if stored is not None:
            self.types[name] = stored
        return name


def _rank_and_dtype(stored: Stored | list[Stored] | None) -> tuple[int, str] | None:
    return (len(stored.shape), stored.dtype) if isinstance(stored, Stored) else None


def _type(entry: dict[str, Any] | None) -> Any:
    kind = entry["#"] if entry else "NULL"
    if entry and kind == "0.t_vec":
        items = [_type(item) for item in entry["D"]]
        return items if all(isinstance(item, Stored) for item in items) else None
    if entry and kind == "0.t_dtensor":
        element = entry["D"][0]["#"].removeprefix("0.t_")
        return Stored(_ELEMENTS.get(element, element), tuple(map(int, entry["D"][1])))
    return None


def _attribute(entry: dict[str, Any]) -> Any:
    kind = entry["#"]
    if "VD" in entry:
        return float(entry["VD"])
    if kind == "0.a_array":
        return [_attribute(item) for item in entry["D"]]
    if kind == "1.a_scalar":
        # A dtype's name, then the value.
        return entry["D"][1]
    return entry.get("D")


@functools.lru_cache(1024)
def _modules(struct_name: str) -> tuple[tuple[str, str], ...]:
    """From a path of class names, numbered where they repeat, such as "/ResNet/Sequential_1/Conv2D/"."""
    parts = [part for part in struct_name.split("/") if part][: limits.NESTING]
    classes = [part.rpartition("_")[0] if part.rpartition("_")[2].isdigit() else part for part in parts]
    return tuple((".".join(parts[: index + 1]), name) for index, name in enumerate(classes))

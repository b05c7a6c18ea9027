"""What both file formats are parsed into: blocks of ops that read and write named variables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from netferry.errors import Decline, InputError
from netferry.ops.attributes import Invalid
from netferry.records import NamedTuple

DTYPE_NAMES = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    20: "uint8",
    21: "int8",
    22: "bfloat16",
    23: "complex64",
    24: "complex128",
}
READABLE = {name for name in DTYPE_NAMES.values() if not name.startswith("complex")}

# Bookkeeping, and hints for one device or another. They do not change what an op computes on the CPU.
INERT_ATTRIBUTES = frozenset(
    """struct_name place place_type force_cpu stop_gradient persistable chunk_id origin_id sym_shape_str
    op_callstack op_device op_namescope op_role op_role_var with_quant_attr out_threshold skip_quant
    use_cudnn use_mkldnn use_onednn mkldnn_data_type onednn_data_type use_quantizer force_fp32_output use_addto
    exhaustive_search workspace_size_MB fuse_alpha fuse_beta fuse_brelu_threshold
    Scale_in Scale_in_eltwise Scale_out Scale_weights
    Scale_x Scale_y scale_x scale_y scale_out x_data_format y_data_format""".split()  # noqa: SIM905
)

# A variable, a list of them, or nothing.
Slot: TypeAlias = str | tuple[str, ...] | None
# PIR's name for a dtype, or the legacy number.
DTypeName: TypeAlias = str | int | None


class Stored(NamedTuple):
    """A tensor's type as the file states it. -1 is a dynamic size."""

    dtype: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


class Operation(NamedTuple):
    """`name` is the op's name in the file, and `kind` its key in the table of importers.

    A `problem` is the reason why the op cannot be read. `variable_attrs` are attributes that name variables.
    """

    name: str
    kind: str
    operands: Sequence[Slot]
    attrs: dict[str, object]
    results: Sequence[Slot]
    bodies: Sequence[Block] = ()
    modules: Sequence[tuple[str, str]] = ()
    location: str | Callable[[], str] = ""
    variable_attrs: dict[str, Slot] = {}
    problem: str = ""


class Block(NamedTuple):
    operations: list[Operation]
    arguments: Sequence[str] = ()
    yields: Sequence[str] = ()

    def walk(self) -> Iterator[Operation]:
        for operation in self.operations:
            yield operation
            for body in operation.bodies:
                yield from body.walk()


class Program(NamedTuple):
    """`inputs`, `outputs` and `parameters` pair the user's name with the variable's."""

    main: Block
    inputs: list[tuple[str, str]]
    outputs: list[tuple[str, str]]
    parameters: list[tuple[str, str]]
    types: dict[str, Stored | list[Stored]]
    # 0 for the legacy format, whose stored types are not reliable.
    pir_version: int


def malformed(path: Path, problem: str) -> InputError:
    return InputError(f"{path} is damaged: its program is malformed ({problem}). Export it again.")


def names_in(slots: Sequence[Slot]) -> list[str]:
    return [name for slot in slots if slot is not None for name in ((slot,) if isinstance(slot, str) else slot)]


def spelled_number(text: str) -> float:
    """The legacy format stores some numbers as text."""
    try:
        return int(text) if text.lstrip("-").isdigit() and len(text) < 19 else float(text)
    except ValueError:
        raise Invalid(f"{text[:40]!r} is not a number") from None


def dtype_of(spelling: DTypeName, default: DTypeLike | None = None) -> np.dtype:
    """bfloat16 is computed in float32."""
    unset = spelling is None or spelling == -1 or str(spelling).lower().startswith("undefined")
    if unset and default is not None:
        return np.dtype(default)
    name = DTYPE_NAMES.get(spelling, spelling) if isinstance(spelling, int) else spelling
    if name not in READABLE:
        raise Decline(f"the dtype {name} is not supported")
    return np.dtype("float32" if name == "bfloat16" else name)

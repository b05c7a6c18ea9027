"""What importers take, and PyTorch's rules for dtypes and dims."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from netferry.errors import Decline
from netferry.ir import Size, Sym, Value
from netferry.ir.ratio import Ratio
from netferry.ops import Builder
from netferry.ops.attributes import expect
from netferry.readers.common.operands import Complex as Complex
from netferry.readers.common.operands import Scalar

BOOL, LONG, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float32)
BFLOAT16 = 15
BFLOAT16_NOTE = "The model has bfloat16 weights. They were widened, and the converted model computes in float32."
# By ScalarType. NumPy has no bfloat16, so it is widened.
DTYPES: dict[int, np.dtype] = {
    code: np.dtype(name)
    for code, name in {
        **dict(enumerate(("u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8"))),
        **{9: "c8", 10: "c16", 11: "?", BFLOAT16: "f4", 27: "u2", 28: "u4", 29: "u8"},
    }.items()
}


# The table checks arguments against these names, as they are spelled in an importer's annotations.
Operand: TypeAlias = Value | Scalar
Ints: TypeAlias = Sequence[int]
Sizes: TypeAlias = Sequence[Size]
Floats: TypeAlias = Sequence[float]
Values: TypeAlias = Sequence[Value]
Indices: TypeAlias = Sequence[Value | None]


def dtype_of(code: int | None, default: np.dtype = FLOAT) -> np.dtype:
    if code is None:
        return default
    if code not in DTYPES or DTYPES[code].kind == "c":
        raise Decline(f"the dtype with ScalarType {code} is not supported here")
    return DTYPES[code]


def scalar_dtype(number: object) -> np.dtype:
    return BOOL if isinstance(number, bool) else LONG if isinstance(number, (int, Sym)) else FLOAT


def _promoted(first: np.dtype | None, second: np.dtype) -> np.dtype:
    if first is None or first == second:
        return second
    if (first.kind == "f") != (second.kind == "f"):
        return first if first.kind == "f" else second
    return np.promote_types(first, second)


def result_dtype(*operands: Operand) -> np.dtype:
    """Tensors with axes outrank 0-d ones, and those outrank numbers, unless the lower rank has a higher category."""
    tiers: list[np.dtype | None] = [None, None, None]
    for operand in operands:
        tier = 2 if type(operand) is not Value else 0 if operand.shape else 1
        tiers[tier] = _promoted(tiers[tier], operand.dtype if type(operand) is Value else scalar_dtype(operand))
    expect(operands, "the number of operands", 0, "one or more")
    result, *lower = [dtype for dtype in tiers if dtype is not None]
    for dtype in lower:
        if result.kind == "b" or (dtype.kind == "f" and result.kind != "f"):
            result = dtype
    return result


def converted(b: Builder, operand: Operand, dtype: np.dtype) -> Value:
    if isinstance(operand, Value):
        return operand if operand.dtype == dtype else b.cast(operand, dtype)
    if isinstance(operand, (Sym, Ratio)) and (dtype.kind == "b" or (isinstance(operand, Ratio) and dtype.kind != "f")):
        return b.cast(b.const(operand), dtype)
    return b.const(operand, dtype)


def promote(b: Builder, *operands: Operand) -> list[Value]:
    dtype = result_dtype(*operands)
    return [converted(b, operand, dtype) for operand in operands]


def promote_float(b: Builder, *operands: Operand) -> list[Value]:
    """As `promote`, for ops whose integer operands become floats."""
    dtype = result_dtype(*operands)
    return [converted(b, operand, dtype if dtype.kind == "f" else FLOAT) for operand in operands]


def countable(b: Builder, x: Value) -> Value:
    """Bools as integers, for ops that take only numbers."""
    return b.cast(x, LONG) if x.dtype.kind == "b" else x


def cast_to(b: Builder, x: Value, dtype: int | None) -> Value:
    return b.cast(x, dtype_of(dtype, x.dtype))


def scaled(b: Builder, x: Value, factor: Operand) -> Value:
    return x if factor == 1 else b.mul(x, converted(b, factor, x.dtype))


def at_least(b: Builder, x: Value, rank: int) -> Value:
    return x if x.rank >= rank else b.align(x, rank - x.rank, rank)


def batched(b: Builder, x: Value, spatial: int) -> Value:
    """Layers take their input with or without a batch axis."""
    if x.rank not in (spatial + 1, spatial + 2):
        raise Decline(f"its input has rank {x.rank}, expected {spatial + 1} or {spatial + 2}")
    return at_least(b, x, spatial + 2)


def batched_like(b: Builder, y: Value, x: Value) -> Value:
    return b.squeeze(y, 0) if y.rank > x.rank else y


def inference_only(training: object) -> None:
    if training:
        raise Decline("it is random in training mode; call model.eval() before exporting")

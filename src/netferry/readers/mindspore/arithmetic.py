"""Primitives that treat each element alone, activations included."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from netferry.errors import Decline
from netferry.ir import Value
from netferry.readers.mindspore.importing import IMPORTERS, Reading, choice, imports, ints, number
from netferry.readers.mindspore.scalars import as_tensor

_UNARY = {
    "acos": "ACos AcosExt",
    "acosh": "Acosh AcoshExt",
    "asin": "Asin AsinExt",
    "asinh": "Asinh AsinhExt",
    "atan": "Atan AtanExt",
    "hardsigmoid": "HSigmoid",
    "hardswish": "HSwish",
    "logical_not": "LogicalNot",
    "mish": "Mish MishExt",
    "reciprocal": "Reciprocal Inv",
    "relu": "ReLU",
    "selu": "SeLU SeLUExt",
    "silu": "SiLU",
}
_SAME_NAME = (
    "Abs Atanh Cos Cosh Erf Exp Expm1 Log Log10 Log1p Log2 Neg Rsqrt Sigmoid Sign Sin Sinh Softplus Sqrt Tan Tanh"
)
_BINARY = {
    "add": "Add",
    "atan2": "Atan2 Atan2Ext",
    "bitwise_and": "BitwiseAnd",
    "bitwise_or": "BitwiseOr",
    "bitwise_xor": "BitwiseXor",
    "div": "Div RealDiv Divs",
    "floor_div": "FloorDiv",
    "fmod": "Mod TruncateMod FmodScalar FmodTensor",
    "logical_and": "LogicalAnd",
    "logical_or": "LogicalOr",
    "logical_xor": "LogicalXor",
    "maximum": "Maximum",
    "minimum": "Minimum",
    "mod": "FloorMod RemainderTensorScalar RemainderTensorTensor",
    "mul": "Mul Muls",
    "pow": "Pow PowScalarTensor PowTensorScalar",
    "sub": "Sub",
    "trunc_div": "TruncateDiv",
}
_COMPARISONS = {
    "eq": "Equal EqScalar",
    "ne": "NotEqual",
    "gt": "Greater",
    "ge": "GreaterEqual GreaterEqualScalar",
    "lt": "Less LessScalar",
    "le": "LessEqual",
}
_ON_BOOLS = dict.fromkeys(("add", "maximum", "bitwise_or"), "logical_or") | {"bitwise_xor": "logical_xor"}
_ON_BOOLS |= dict.fromkeys(("mul", "minimum", "bitwise_and"), "logical_and")


def _binary(b: Reading, op: str, x: Any, y: Any) -> Value:
    if b.dtype.kind == "b":
        op = _ON_BOOLS.get(op, op)
    elif op == "div" and b.dtype.kind != "f":
        op = "trunc_div"
    return getattr(b, op)(b.typed(x), b.typed(y))


def _compare(b: Reading, op: str, x: Any, y: Any) -> Value:
    """Floats outrank integers, and a number takes the width of a tensor of its kind."""
    operands = [as_tensor(b, x), as_tensor(b, y)]
    floats = [n for n, value in enumerate(operands) if value.dtype.kind == "f"] or [0, 1]
    leading = [n for n in floats if isinstance((x, y)[n], Value) and operands[n].dtype.kind != "b"] or floats
    dtype = np.result_type(*(operands[n].dtype for n in leading))
    return getattr(b, op)(b.typed(x, dtype), b.typed(y, dtype))


def _fill(table: dict[str, str], make: Callable[[str], Callable[..., Value]]) -> None:
    for op, names in table.items():
        imports(names)(make(op))


_fill(_UNARY | {name.lower(): name for name in _SAME_NAME.split()}, lambda op: lambda b, x: getattr(b, op)(b.typed(x)))
_fill(_BINARY, lambda op: lambda b, x, y: _binary(b, op, x, y))
_fill(_COMPARISONS, lambda op: lambda b, x, y: _compare(b, op, x, y))
_fill(
    {"floor": "Floor", "ceil": "Ceil", "trunc": "Trunc", "round": "Rint"},
    lambda op: lambda b, x: getattr(b, op)(x) if x.dtype.kind == "f" else x,
)
_fill(
    {"isnan": "IsNan", "isinf": "IsInf"},
    lambda op: lambda b, x: getattr(b, op)(x if x.dtype.kind == "f" else b.cast(x, np.float32)),
)
_fill(
    {"add": "AddExt AddScalar", "sub": "SubExt SubScalar"},
    lambda op: lambda b, x, y, alpha=1: _binary(b, op, x, y if alpha == 1 else _binary(b, "mul", y, alpha)),
)


@imports("ClampScalar ClampTensor")
def _clamp(b: Reading, x: Value, min: Any = None, max: Any = None) -> Value:
    x = b.typed(x)
    if x.dtype.kind == "f" and all(bound is None or isinstance(bound, (int, float)) for bound in (min, max)):
        return b.clip(x, -math.inf if min is None else min, math.inf if max is None else max)
    x = x if min is None else b.maximum(x, b.typed(min))
    return x if max is None else b.minimum(x, b.typed(max))


IMPORTERS.update(
    AddN=lambda b, parts: functools.reduce(b.add, parts),
    CeLU=lambda b, x, alpha=1.0: b.celu(x, number(alpha)),
    Elu=lambda b, x, alpha=1.0: b.elu(x, number(alpha)),
    EluExt=lambda b, x, alpha=1.0: b.elu(x, number(alpha)),
    Erfc=lambda b, x: b.sub(1, b.erf(b.typed(x))),
    Exp2=lambda b, x: b.exp(b.mul(b.typed(x), math.log(2))),
    FastGeLU=lambda b, x: b.mul(x, b.sigmoid(b.mul(x, 1.702))),
    GeLU=lambda b, x: b.gelu(x, True),
    GeluExt=lambda b, x, approximate=0: b.gelu(x, choice(approximate, {0: False, 1: True}, "approximation")),
    Hardtanh=lambda b, x, min_val=-1, max_val=1: _clamp(b, x, min_val, max_val),
    HShrink=lambda b, x, lambd=0.5: b.where(b.le(b.abs(x), lambd), 0, x),
    IsFinite=lambda b, x: b.logical_not(b.logical_or(IMPORTERS["IsNan"](b, x), IMPORTERS["IsInf"](b, x))),
    LeakyReLUExt=lambda b, x, negative_slope=0.01: b.leaky_relu(x, number(negative_slope)),
    Lerp=lambda b, x, end, weight: b.add(x, b.mul(b.sub(end, x), b.typed(weight))),
    LogSigmoid=lambda b, x: b.neg(b.softplus(b.neg(x))),
    PReLU=lambda b, x, slope: b.prelu(x, b.align(slope, min(1, x.rank - 1), x.rank)),
    ReLU6=lambda b, x: _clamp(b, x, 0, 6),
    Select=lambda b, condition, x, y: b.where(b.typed(condition, bool), b.typed(x), b.typed(y)),
    SoftShrink=lambda b, x, lambd=0.5: b.sub(x, _clamp(b, x, -lambd, lambd)),
    Softsign=lambda b, x: b.div(x, b.add(b.abs(x), 1)),
    Square=lambda b, x: _binary(b, "mul", x, x),
    SquaredDifference=lambda b, x, y: IMPORTERS["Square"](b, _binary(b, "sub", x, y)),
    Threshold=lambda b, x, threshold, value: b.where(b.le(x, threshold), value, x),
)


@imports("Cast")
def _cast(b: Reading, x: Any, dtype: Any = None) -> Value:
    return b.typed(x)


@imports("Identity Clone Contiguous TensorMove")
def _identity(b: Reading, x: Any) -> Any:
    return x


@imports("Round")
def _round(b: Reading, x: Value, decimals: int = 0) -> Value:
    if decimals != 0:
        raise Decline(f"it rounds to {decimals} decimals")
    return b.round(x) if x.dtype.kind == "f" else x


@imports("DivMod DivMods")
def _rounded_division(b: Reading, x: Any, y: Any, rounding_mode: Any = None) -> Value:
    return _binary(b, choice(rounding_mode, {None: "div", 1: "trunc_div", 2: "floor_div"}, "rounding mode"), x, y)


@imports("DivNoNan")
def _division_or_zero(b: Reading, x: Any, y: Any) -> Value:
    by_zero = b.eq(b.typed(y), 0)
    return b.where(by_zero, 0, _binary(b, "div", x, b.where(by_zero, 1, b.typed(y))))


@imports("MaskedFill MaskedFillScalar")
def _masked_fill(b: Reading, x: Value, mask: Value, value: Any) -> Value:
    return b.where(b.cast(mask, bool), b.typed(value), x)


@imports("SoftplusExt")
def _softplus(b: Reading, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    scaled = x if beta == 1 else b.mul(x, beta)
    smooth = b.softplus(scaled) if beta == 1 else b.div(b.softplus(scaled), beta)
    # From 20 on, the two sides of the threshold agree in float32.
    return smooth if number(threshold) >= 20 else b.where(b.gt(scaled, threshold), x, smooth)


@imports("GLU")
def _glu(b: Reading, x: Value, axis: int = -1) -> Value:
    signal, gate = b.split(x, axis, [x.shape[axis] // 2] * 2)
    return b.mul(signal, b.sigmoid(gate))


@imports("Softmax")
def _softmax(b: Reading, x: Value, axis: Any = -1) -> Value:
    if len(ints(axis)) != 1:
        raise Decline("it runs over several axes")
    return b.softmax(x, ints(axis)[0])


@imports("LogSoftmax LogSoftmaxExt")
def _log_softmax(b: Reading, x: Value, axis: Any = -1, dtype: Any = None) -> Value:
    return b.log_softmax(b.typed(x), number(axis))

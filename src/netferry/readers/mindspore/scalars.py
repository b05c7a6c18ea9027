"""Python numbers and tuples in a graph, which mostly compute shapes. A number that needs running is a 0-d tensor."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from netferry.errors import Decline
from netferry.ir import Sym, Value, facts, sizes
from netferry.ir.ratio import Ratio
from netferry.ops import known
from netferry.readers.mindspore.importing import IMPORTERS, Reading, imports

_RELATIONS = {"eq": "==", "ne": "!=", "gt": ">", "lt": "<", "ge": ">=", "le": "<="}


def as_tensor(b: Reading, item: Any) -> Value:
    if not isinstance(item, (Value, int, float, Sym, Ratio)):
        raise Decline("it gives something other than tensors and numbers")
    return item if isinstance(item, Value) else b.const(item)


def as_in_example(condition: Value) -> bool | None:
    """How a test of sizes comes out for the example inputs, which is then assumed. None if it tests data."""
    node = condition.producer
    if node is None:
        return condition.scalar()
    if node.op.name in _RELATIONS:
        left, right = (known(x) for x in node.inputs)
        if left is None or right is None or left.size != 1 or right.size != 1:
            return None
        return facts.decide((Ratio.of(left.item()) - Ratio.of(right.item())).numerator, _RELATIONS[node.op.name], 0)
    if node.op.name not in ("logical_not", "logical_and", "logical_or"):
        return None
    parts = [as_in_example(x) for x in node.inputs]
    if None in parts:
        return None
    return not parts[0] if node.op.name == "logical_not" else (all if node.op.name == "logical_and" else any)(parts)


def _as_number(x: Value) -> Any:
    elements = known(x)
    return x if elements is None else elements.item()


def _arithmetic(op: str) -> Any:
    return lambda b, x, y: _as_number(getattr(b, op)(b.typed(x), b.typed(y)))


def _comparison(op: str) -> Any:
    def compare(b: Reading, x: Any, y: Any) -> Any:
        left, right = as_tensor(b, x), as_tensor(b, y)
        dtype = np.float32 if "f" in (left.dtype.kind, right.dtype.kind) else np.int64
        return _as_number(getattr(b, op)(b.cast(left, dtype), b.cast(right, dtype)))

    return compare


for _name in ("Add", "Sub", "Mul", "Div", "Mod", "Pow"):
    IMPORTERS[f"Scalar{_name}"] = _arithmetic(_name.lower())
IMPORTERS["ScalarFloorDiv"] = _arithmetic("floor_div")
for _name in ("Eq", "Gt", "Lt", "Ge", "Le"):
    IMPORTERS[f"Scalar{_name}"] = _comparison(_name.lower())


@imports("ScalarUsub")
def _negated(b: Reading, x: Any) -> Any:
    return _as_number(b.neg(b.typed(x)))


@imports("BoolNot")
def _bool_not(b: Reading, x: Any) -> Any:
    return _as_number(b.logical_not(b.typed(x)))


@imports("ScalarCast TensorToScalar")
def _to_scalar(b: Reading, x: Any, dtype: Any = None) -> Any:
    return _as_number(b.reshape(b.typed(as_tensor(b, x)), ()))


@imports("ScalarToTensor")
def _to_tensor(b: Reading, x: Any, dtype: Any = None) -> Value:
    return b.typed(x)


@imports("TupleToTensor")
def _tuple_to_tensor(b: Reading, items: tuple[Any, ...], dtype: Any = None) -> Value:
    return b.stack([b.typed(item) for item in items], 0) if items else b.const([], b.dtype)


@imports("TensorToTuple")
def _tensor_to_tuple(b: Reading, x: Value) -> list[Any]:
    return [_as_number(item) for item in b.unstack(x, 0)]


@imports("Shape")
def _shape(b: Reading, x: Value) -> tuple[Any, ...]:
    return x.shape


@imports("TensorShape")
def _tensor_shape(b: Reading, x: Value) -> Value:
    return b.const(list(x.shape), b.dtype)


@imports("Size")
def _size(b: Reading, x: Value) -> Any:
    return sizes.product(x.shape)


@imports("array_len")
def _length(b: Reading, x: Value) -> Any:
    return x.shape[0]


@imports("tuple_equal")
def _tuple_equal(b: Reading, left: tuple[Any, ...], right: tuple[Any, ...]) -> Any:
    tests = [as_tensor(b, IMPORTERS["ScalarEq"](b, x, y)) for x, y in zip(left, right)]
    return _as_number(functools.reduce(b.logical_and, tests, b.const(len(left) == len(right))))

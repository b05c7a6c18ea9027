"""Sizes and conditions as a report spells them, at given sizes. The text is never run."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Mapping

# What `value` raises if the text has other names than those given, or is no formula.
ERRORS = (KeyError, SyntaxError, ValueError, RecursionError, ZeroDivisionError)
_OPERATORS: dict[type, Callable[..., int]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv},
    **{ast.Mod: operator.mod, ast.Eq: operator.eq, ast.NotEq: operator.ne},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
}


def value(text: str, names: Mapping[str, int]) -> int:
    # A size may be named like one of Python's keywords.
    numbers = re.sub(r"\b[A-Za-z_]\w*\b(?!\()", lambda found: str(names[found[0]]), text)
    return _value(ast.parse(numbers, mode="eval").body)


def _value(node: ast.expr) -> int:
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand)
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_value(left), _value(right))
        case ast.Compare(left, [relation], [right]):
            return _OPERATORS[type(relation)](_value(left), _value(right))
        case ast.Call(ast.Name("min" | "max" as name), [left, right]):
            return (min if name == "min" else max)(_value(left), _value(right))
    raise KeyError(node)

"""The table of importers, and what they share.

An importer's signature is its schema. Its positional parameters are PIR's operands in order; a file that gives one
as an attribute of the same name is read too. Its keyword parameters are the attributes that it honours.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from netferry import limits
from netferry.errors import Decline
from netferry.ir import Size, Sym, Value, facts, sizes
from netferry.ops import Builder

_LONGEST_LIST = 1 << 14
# Numbers that arrive as an attribute, as a tensor, or as a list of tensors.
Setting: TypeAlias = Any
Function = TypeVar("Function", bound=Callable[..., Any])


class Context(Builder):
    # 0 for the legacy format.
    pir_version = 0
    # False after an op for which Paddle stores another type than it computes.
    stored_types_hold = True
    # For each result of the current op, whether anything reads it.
    wanted: Sequence[bool] = ()

    def wants(self, index: int) -> bool:
        return index < len(self.wanted) and self.wanted[index]

    def size_list(self, setting: Setting) -> list[Size]:
        if isinstance(setting, Value):
            limits.check(
                "the length of a list of sizes", sizes.example(sizes.product(setting.shape)) or 0, _LONGEST_LIST
            )
            return self.as_sizes(setting if setting.const or setting.dtype.kind != "f" else self.cast(setting, "int64"))
        if isinstance(setting, (list, tuple)):
            return [size for item in setting for size in self.size_list(item)]
        return [] if setting is None else [int(setting)]

    def size(self, setting: Setting) -> Size:
        [size] = self.size_list(setting)
        return size

    def ints(self, setting: Setting, what: str = "an axis") -> list[int]:
        found = self.size_list(setting)
        if any(isinstance(size, Sym) for size in found):
            raise Decline(f"{what} must be a constant, but it is computed when the model runs")
        return list(facts.fixed_shape(found))

    def one_int(self, setting: Setting, what: str = "an axis") -> int:
        [number] = self.ints(setting, what)
        return number

    def number(self, setting: Setting, what: str) -> Any:
        setting = setting[0] if isinstance(setting, list) else setting
        if isinstance(setting, Value) and (setting := setting.scalar()) is None:
            raise Decline(f"{what} must be a constant, but it is computed when the model runs")
        return setting

    def scalar(self, setting: Setting, dtype: Any) -> Value:
        """A setting of one element as a tensor of rank 0."""
        setting = setting[0] if isinstance(setting, list) else setting
        return self.cast(self.reshape(setting, ()), dtype) if isinstance(setting, Value) else self.const(setting, dtype)

    def floating(self, x: Value) -> Value:
        return x if x.dtype.kind == "f" else self.cast(x, "float32")

    def channels_first(self, x: Value, data_format: str) -> Value:
        return self.move(x, -1, 1) if is_channels_last(data_format) else x

    def in_format(self, y: Value, data_format: str) -> Value:
        return self.move(y, 1, -1) if is_channels_last(data_format) else y


def is_channels_last(data_format: str) -> bool:
    return data_format in ("NLC", "NHWC", "NDHWC")


class Importer:
    def __init__(self, function: Callable[..., Any], unused: str = "", **implied: Any) -> None:
        code = function.__code__
        self._function, self._unused, self._implied = function, unused.split(), implied
        self.operands = code.co_varnames[1 : code.co_argcount]
        self._parameters = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]

    @property
    def settings(self) -> list[str]:
        """The operands that stand for attributes."""
        return [name for name, kind in self._function.__annotations__.items() if kind == "Setting"]

    def __call__(self, b: Context, operands: Sequence[Any], attrs: dict[str, Any]) -> tuple[Any, ...]:
        """The op's results. A list is one result; a tuple is several."""
        arguments = dict(self._implied)
        for name, value in attrs.items():
            if (parameter := "lambda_" if name == "lambda" else name) in self._parameters:
                arguments[parameter] = value
            # The legacy format stores every option of every device, and those that are off change nothing.
            elif name not in self._unused and (b.pir_version or value):
                raise Decline(f"its attribute {name}={value!r} is not supported")
        if any(operand is not None for operand in operands[len(self.operands) :]):
            raise Decline(f"it has {len(operands)} operands, and netferry knows {len(self.operands)}")
        arguments.update({name: operand for name, operand in zip(self.operands, operands) if operand is not None})
        results = self._function(b, **arguments)
        return results if isinstance(results, tuple) else (results,)


IMPORTERS: dict[str, Importer] = {}


def imports(names: str, unused: str = "") -> Callable[[Function], Function]:
    """Add an importer for these ops. `unused` lists the attributes that cannot change the result of inference."""

    def add(function: Function) -> Function:
        IMPORTERS.update(dict.fromkeys(names.split(), Importer(function, unused)))
        return function

    return add

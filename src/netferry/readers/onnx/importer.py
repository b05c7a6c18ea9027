"""The table of importers, and what each is told about its node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from netferry.errors import Decline
from netferry.ir import Size, Value
from netferry.ops.attributes import Invalid
from netferry.readers.onnx.live import element_size, elements

if TYPE_CHECKING:
    from netferry.readers.onnx.scope import Scope

Function = TypeVar("Function", bound=Callable[..., Any])
# "OpType", or "domain::OpType" outside the default domain -> function(b, n, *inputs)
IMPORTERS: dict[str, Callable[..., Any]] = {}


def imports(*names: str) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        IMPORTERS.update(dict.fromkeys(names, function))
        return function

    return add


class Call:
    """One node. An attribute that its importer never asks for makes the node a gap, so none is ignored by mistake."""

    __slots__ = ("attrs", "op", "outputs", "scope", "unread", "version")

    def __init__(self, scope: Scope, op: str, version: int, attrs: dict[str, Any], outputs: Sequence[str]) -> None:
        self.scope, self.op, self.version, self.attrs, self.outputs = scope, op, version, attrs, outputs
        self.unread = set(attrs)

    def get(self, name: str, default: Any = None) -> Any:
        self.unread.discard(name)
        return self.attrs.get(name, default)

    def __getitem__(self, name: str) -> Any:
        if name not in self.attrs:
            raise Invalid(f"attribute {name} is missing")
        return self.get(name)

    def ignore(self, *names: str) -> None:
        """For attributes that cannot change an inference result."""
        self.unread.difference_update(names)

    def choice(self, name: str, meanings: dict[Any, Any]) -> Any:
        """What the attribute's value means. The first key is the default."""
        value = self.get(name, next(iter(meanings)))
        if value not in meanings:
            raise Decline(f"{name}={value!r} is not supported")
        return meanings[value]

    def only(self, name: str, value: Any) -> None:
        self.choice(name, {value: None})

    def wants(self, index: int) -> bool:
        return index < len(self.outputs) and bool(self.outputs[index])

    def setting(self, name: str, given: Value | None) -> Value | None:
        """A list of ints that older opsets store as an attribute, and newer ones as an input."""
        return self.scope.b.const(self.get(name), "int64") if name in self.attrs else given

    def sizes(self, value: Value, low: float = 0) -> list[Size]:
        """The elements as sizes. Those that need running become symbols, which valid models keep from `low` up."""
        return [self.size(item, low) for item in elements(self.scope.b, value, self.scope.elements)]

    def size(self, item: Size | Value, low: float = 0) -> Size:
        return element_size(self.scope.b, item, low, self.scope.symbols)


def constant(value: Value, what: str) -> list[Any]:
    if value.const is None:
        raise Decline(f"its {what} must be constant, but the model computes it or takes it as an input")
    return value.const.array().reshape(-1).tolist()

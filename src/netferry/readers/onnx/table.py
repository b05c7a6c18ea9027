"""The table of importers, and what each is told about its node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

from netferry.ir import Size, Tensor, Value
from netferry.ops import Builder
from netferry.ops.attributes import Invalid
from netferry.readers.common import operands
from netferry.readers.common.checks import present
from netferry.readers.common.table import Lambdas, Table
from netferry.readers.onnx.container import Model
from netferry.readers.onnx.live import Elements

Kind = TypeVar("Kind")
Meaning = TypeVar("Meaning")
# What a name stands for: a tensor, a sequence, or an absent optional.
Held: TypeAlias = Value | list[Value] | None

# "OpType", or "domain::OpType" outside the default domain -> function(b, n, *inputs)
# The modules of importers/, the most needed first.
_FAMILIES = """elementwise windows shapes layers reductions indexing resize control attention recurrent contrib
    contrib_attention contrib_quantized noise quantization signals"""
IMPORTERS = Table(f"{__package__}.importers", _FAMILIES.split())
imports = IMPORTERS.imports


def one_liners(importers: Lambdas) -> None:
    IMPORTERS.one_liners(importers, "Value", object="n")


class Surroundings(Protocol):
    """The graph, body or function that a node lies in."""

    b: Builder
    model: Model
    elements: Elements

    def body(self, graph: Any, inputs: Sequence[Held], b: Builder | None = None) -> list[Held]: ...

    def constant(self, tensor: Tensor, name: str) -> Value: ...


class Call:
    """One node. An attribute that its importer never asks for makes the node a gap, so none is ignored by mistake."""

    __slots__ = ("attrs", "op", "outputs", "scope", "unread", "version")

    def __init__(self, scope: Surroundings, op: str, version: int, attrs: Mapping[str, object], outputs: Sequence[str]):
        self.scope, self.op, self.version, self.attrs, self.outputs = scope, op, version, attrs, outputs
        self.unread = set(attrs)

    def required(self, name: str, kind: type[Kind]) -> Kind:
        if name not in self.attrs:
            raise Invalid(f"attribute {name} is missing")
        self.unread.discard(name)
        return _checked(name, self.attrs[name], kind)

    def optional(self, name: str, kind: type[Kind]) -> Kind | None:
        return self.required(name, kind) if name in self.attrs else None

    def get(self, name: str, default: Kind) -> Kind:
        """An attribute of the default's type."""
        return self.required(name, type(default)) if name in self.attrs else default

    def each(self, name: str, kind: type[Kind], default: Sequence[Kind] = ()) -> Sequence[Kind]:
        """An attribute that is a list."""
        return tuple([_checked(name, x, kind) for x in self.required(name, tuple)]) if name in self.attrs else default

    def choice(self, name: str, meanings: Mapping[Kind, Meaning]) -> Meaning:
        """What the attribute's value means. The first key is the default."""
        self.unread.discard(name)
        return operands.choice(self.attrs.get(name, next(iter(meanings))), meanings, name)

    def flag(self, name: str, default: bool = False) -> bool:
        return self.choice(name, {default: default, not default: not default})

    def only(self, name: str, value: object) -> None:
        self.choice(name, {value: None})

    def ignore(self, *names: str) -> None:
        """For attributes that cannot change an inference result."""
        self.unread.difference_update(names)

    def wants(self, index: int) -> bool:
        return index < len(self.outputs) and bool(self.outputs[index])

    def setting(self, name: str, given: Value | None) -> Value:
        """A list of ints that older opsets store as an attribute, and newer ones as an input."""
        if name in self.attrs:
            return self.scope.b.const(self.each(name, int), "int64")
        return present(given, name)

    def optional_setting(self, name: str, given: Value | None) -> Value | None:
        """An empty list counts as none."""
        found = self.setting(name, given) if given or name in self.attrs else None
        return None if found is None or found.shape == (0,) else found

    def sizes(self, value: Value, low: float = 0) -> list[Size]:
        """The elements as sizes. Those that need running become symbols, which valid models keep from `low` up."""
        return [self.scope.elements.size(item, low) for item in self.scope.elements.of(value)]

    def size(self, value: Value, low: float = 0) -> Size:
        return operands.only(self.sizes(value, low), "size")


def _checked(name: str, value: object, kind: type[Kind]) -> Kind:
    number = float(value) if kind is float and type(value) is int else value
    if not isinstance(number, kind):
        raise Invalid(f"attribute {name} is of the type {type(value).__name__}, expected {kind.__name__}")
    return number

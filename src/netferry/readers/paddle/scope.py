"""The variables that a block can see, and what they hold."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Sequence
from typing import TypeAlias, TypeVar, overload

from netferry.errors import Decline
from netferry.ir import Size, Value
from netferry.ops import Builder
from netferry.ops.attributes import Invalid
from netferry.readers.common.operands import Complex
from netferry.readers.paddle.program import Block, Slot, names_in
from netferry.records import NamedTuple

Item = TypeVar("Item")


class Unavailable(NamedTuple):
    """What a variable holds if netferry cannot compute it. That is a gap only if something reads it."""

    reason: str


class TensorArray:
    """What a Python list becomes around loops: its items, or their `stack` once it has passed through a body."""

    def __init__(self, items: Sequence[Value] = (), stack: Value | None = None) -> None:
        self.items, self.stack = list(items), stack

    @property
    def length(self) -> Size:
        return len(self.items) if self.stack is None else self.stack.shape[0]

    def stacked(self, b: Builder) -> Value | None:
        if len({item.type for item in self.items}) > 1:
            raise Decline("a list whose length is not fixed holds tensors of different shapes")
        return b.stack(self.items, 0) if self.items else self.stack


Held: TypeAlias = "Value | TensorArray | Complex | Unavailable | list[Held] | None"


class Scope(NamedTuple):
    variables: ChainMap[str, Held]

    def get(self, slot: Slot) -> Held:
        if not isinstance(slot, str):
            return None if slot is None else [self.get(name) for name in slot]
        if slot not in self.variables:
            raise Decline(f"it reads {slot!r}, which no op that netferry knows has written")
        if isinstance(found := self.variables[slot], Unavailable):
            raise Decline(found.reason)
        return found

    def condition(self, slots: Sequence[Slot]) -> Value:
        """The tensor in the first of these slots."""
        if not slots or not isinstance(found := self.get(slots[0]), Value):
            raise Invalid("its condition is not a tensor")
        return found

    def child(self) -> Scope:
        return Scope(self.variables.new_child())

    def written_by(self, body: Block) -> list[str]:
        """The variables of this scope that the body assigns to."""
        names = dict.fromkeys(name for op in body.walk() for name in names_in(op.results))
        return [name for name in names if name in self.variables]


@overload
def flattened(items: Iterable[Held]) -> list[Held]: ...
@overload
def flattened(items: Iterable[Item | list[Item]]) -> list[Item]: ...
def flattened(items: Iterable[Item | list[Item]]) -> list[Item]:
    return [part for item in items for part in (item if isinstance(item, list) else [item])]

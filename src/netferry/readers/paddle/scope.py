"""The variables that a block can see, and what they hold."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable
from typing import Any, NamedTuple

from netferry.errors import Decline
from netferry.readers.paddle.program import Block, Slot, names_in


class Unavailable(NamedTuple):
    """What a variable holds if netferry cannot compute it. That is a gap only if something reads it."""

    reason: str


class Scope(NamedTuple):
    """A variable holds a Value, a list of them, a TensorArray or Unavailable."""

    variables: ChainMap[str, Any]

    def get(self, slot: Slot) -> Any:
        if not isinstance(slot, str):
            return None if slot is None else [self.get(name) for name in slot]
        if slot not in self.variables:
            raise Decline(f"it reads {slot!r}, which no op that netferry knows has written")
        if isinstance(found := self.variables[slot], Unavailable):
            raise Decline(found.reason)
        return found

    def child(self) -> Scope:
        return Scope(self.variables.new_child())

    def written_by(self, body: Block) -> list[str]:
        """The variables of this scope that the body assigns to."""
        names = dict.fromkeys(name for op in body.walk() for name in names_in(op.results))
        return [name for name in names if name in self.variables]


def flattened(items: Iterable[Any]) -> list[Any]:
    return [part for item in items for part in (item if isinstance(item, list) else [item])]

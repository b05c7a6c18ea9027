"""Patterns, spelled like the builder calls that make the graph: `p.mul("x", p.sigmoid("x"))`.

An operand is a pattern; a name, which captures any value (the same one each time; with "?" also an absent one);
`const(name)`; a number, which matches a constant scalar close to it; or None for an absent input. Operands left out
match anything. Commutative ops match in either order. A keyword is an attribute's value, or a test of it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from netferry.ir import Attrs, Value

Captures = dict[str, Value | None]
Part: TypeAlias = "Pattern | str | float | None"
Complain = Callable[[int, str], None] | None


class Pattern:
    def matches(self, value: Value | None, found: Captures, depth: int, complain: Complain) -> Iterator[Captures]:
        """Every way to match. `complain` hears of each mismatch, and how deep in the pattern it lies."""
        raise NotImplementedError

    def named(self, name: str) -> Pattern:
        """Also capture the matched value."""
        return _All(self, _Capture(name))

    def __or__(self, other: Part) -> Pattern:
        return _Either(self, as_pattern(other))

    def roots(self) -> list[str]:
        return []

    def makers(self) -> list[frozenset[str]]:
        """For a quick refusal: each set names ops, one of which must make an input of the root."""
        return []


class _Capture(Pattern):
    def __init__(self, name: str, test: Callable[[Value], bool] | None = None, wanted: str = "") -> None:
        self.name, self.optional, self.test, self.wanted = name.rstrip("?"), name.endswith("?"), test, wanted

    def matches(self, value: Value | None, found: Captures, depth: int, complain: Complain) -> Iterator[Captures]:
        if not (self.optional if value is None else self.test is None or self.test(value)):
            if complain:
                complain(depth, f"{value} is not {self.wanted or 'present'}")
        elif found.get(self.name, value) is value:
            yield {**found, self.name: value} if self.name else found
        elif complain:
            complain(depth, f"{self.name} is {found[self.name]} in one place and {value} in another")


class _Either(Pattern):
    def __init__(self, *choices: Pattern) -> None:
        self.choices = choices

    def matches(self, value: Value | None, found: Captures, depth: int, complain: Complain) -> Iterator[Captures]:
        for choice in self.choices:
            yield from choice.matches(value, found, depth, complain)

    def roots(self) -> list[str]:
        return list(dict.fromkeys(root for choice in self.choices for root in choice.roots()))


class _All(_Either):
    def matches(self, value: Value | None, found: Captures, depth: int, complain: Complain) -> Iterator[Captures]:
        for partial in self.choices[0].matches(value, found, depth, complain):
            yield from self.choices[1].matches(value, partial, depth, complain)


class OpPattern(Pattern):
    def __init__(self, names: Sequence[str], operands: Sequence[Part], attrs: dict[str, object]) -> None:
        self.names, self.operands, self.attrs = names, [as_pattern(operand) for operand in operands], attrs
        self.exclusive = False

    def once(self) -> OpPattern:
        """Match only if nothing else uses the result, so that the rewrite removes the node."""
        self.exclusive = True
        return self

    def roots(self) -> list[str]:
        return list(self.names)

    def makers(self) -> list[frozenset[str]]:
        return [frozenset(x.names) for x in map(_unnamed, self.operands) if isinstance(x, OpPattern)]

    def matches(self, value: Value | None, found: Captures, depth: int, complain: Complain) -> Iterator[Captures]:
        node = None if value is None else value.producer
        if value is None or node is None or node.op.name not in self.names:
            if complain:
                complain(depth, f"{value} is not made by {' or '.join(self.names)}")
        elif problem := self._problem(value, node.attrs, len(node.inputs)):
            if complain:
                complain(depth, f"{node.op.name} at {node.origin}: {problem}")
        else:
            yield from self._operands(node.inputs, 0, found, depth + 1, complain)
            if node.op.commutative:
                yield from self._operands(node.inputs[::-1], 0, found, depth + 1, complain)

    def _problem(self, value: Value, attrs: Attrs, inputs: int) -> str:
        if self.exclusive and len(value.uses) != 1:
            return "its result has other uses"
        for name, wanted in self.attrs.items():
            if not (wanted(attrs[name]) if callable(wanted) else attrs[name] == wanted):
                return f"attribute {name} is {attrs[name]!r}"
        return f"it has only {inputs} inputs" if inputs < len(self.operands) else ""

    def _operands(
        self, values: Sequence[Value | None], index: int, found: Captures, depth: int, complain: Complain
    ) -> Iterator[Captures]:
        if index == len(self.operands):
            yield found
            return
        for partial in self.operands[index].matches(values[index], found, depth + index, complain):
            yield from self._operands(values, index + 1, partial, depth, complain)


def _unnamed(pattern: Pattern) -> Pattern:
    return _unnamed(pattern.choices[0]) if isinstance(pattern, _All) else pattern


class _Maker:
    """`p.conv(...)` matches one op; `p("conv", "linear")(...)` any of several."""

    def __call__(self, *names: str) -> Callable[..., OpPattern]:
        return lambda *operands, **attrs: OpPattern(names, operands, attrs)

    def __getattr__(self, name: str) -> Callable[..., OpPattern]:
        return self(name)


p = _Maker()


def const(name: str) -> Pattern:
    return _Capture(name, lambda value: value.const is not None, "a constant")


def scalar(name: str) -> Pattern:
    return _Capture(name, lambda value: value.scalar() is not None, "a constant scalar")


def as_pattern(operand: Part) -> Pattern:
    if isinstance(operand, Pattern):
        return operand
    if isinstance(operand, str):
        return _Capture(operand)
    if operand is None:
        return _Capture("?", lambda value: False, "absent")

    def is_close(value: Value) -> bool:
        # Whole numbers are exact in every dtype; others were rounded to float32 by the source.
        return value.scalar() is not None and math.isclose(value.scalar(), operand, rel_tol=2e-6 if operand % 1 else 0)

    return _Capture("", is_close, f"the constant {operand}")

"""Questions about sizes. `holds` answers yes, no or unknown; `decide` settles the unknown by the example inputs.

What `decide` settles becomes an assumption, kept on the symbols it concerns, and is reported to the user.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from netferry.errors import Decline
from netferry.ir import sizes
from netferry.ir.sizes import Atom, Call, Size, Sym, Symbol
from netferry.records import NamedTuple

_TESTS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_CALLS = {"floordiv": np.floor_divide, "min": np.minimum, "max": np.maximum}
_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


class Assumption(NamedTuple):
    left: Size
    relation: str
    right: Size

    def __str__(self) -> str:
        """A Python expression over the symbols' names."""
        return f"{self.left} {self.relation} {self.right}"

    def met_by(self, values: Mapping[Symbol, int]) -> bool:
        try:
            return _TESTS[self.relation](sizes.substitute(self.left - self.right, values), 0)
        except ZeroDivisionError:
            return False

    def met_at(self, columns: Mapping[Symbol, np.ndarray]) -> np.ndarray:
        """`met_by` for many values at once. The other symbols have their examples."""
        with np.errstate(all="ignore"):
            difference = _evaluated(self.left - self.right, {x: column.astype(float) for x, column in columns.items()})
        return np.isfinite(difference) & _TESTS[self.relation](difference, 0)

    def opposite(self) -> Assumption:
        return self._replace(relation=_OPPOSITE[self.relation])


def _evaluated(size: Size, known: dict[Atom, np.ndarray]) -> np.ndarray:
    total = np.zeros(len(next(iter(known.values()))))
    for monomial, factor in sizes.terms_of(size).items():
        for atom in (atom for atom in monomial if atom not in known):
            if isinstance(atom, Call):
                known[atom] = _CALLS[atom.kind](_evaluated(atom.left, known), _evaluated(atom.right, known))
            elif isinstance(atom, Symbol):
                known[atom] = np.full(len(total), atom.example, float)
        total = total + math.prod((known[atom] for atom in monomial), start=float(factor))
    return total


class Question(NamedTuple):
    """One that the example sizes answered. If the fact is required, no valid model has the answer no."""

    fact: Assumption
    answer: bool
    is_required: bool

    @property
    def outcome(self) -> Assumption:
        return self.fact if self.answer else self.fact.opposite()


_questions: ContextVar[list[Question] | None] = ContextVar("questions", default=None)


@contextmanager
def overheard() -> Iterator[list[Question]]:
    """The questions that are put to the example sizes meanwhile, in order."""
    token = _questions.set(questions := list[Question]())
    try:
        yield questions
    finally:
        _questions.reset(token)


_deferred: ContextVar[list[Assumption] | None] = ContextVar("deferred", default=None)


@contextmanager
def deferred() -> Iterator[list[Assumption]]:
    """What is required meanwhile of sizes that depend on a tensor's values, and that only a run can tell."""
    token = _deferred.set(required := list[Assumption]())
    try:
        yield required
    finally:
        _deferred.reset(token)


def defer(left: Size, relation: str, right: Size) -> None:
    if (required := _deferred.get()) is not None:
        required.append(Assumption(left, relation, right))


def _overhear(fact: Assumption, answer: bool, is_required: bool) -> None:
    if (questions := _questions.get()) is not None and isinstance(fact.left - fact.right, Sym):
        questions.append(Question(fact, answer, is_required))


def missed(left: Size, relation: str, right: Size) -> None:
    """For a check that fails on the example sizes without `require`: say what it needed."""
    _overhear(Assumption(left, relation, right), False, True)


def holds(left: Size, relation: str, right: Size) -> bool | None:
    """Whether the relation is true for all sizes, false for all, or (None) neither is provable."""
    difference = left - right
    if not isinstance(difference, Sym):
        return _TESTS[relation](difference, 0)
    symbols = sizes.symbols_in([difference])
    narrowed = {symbol: _narrowed(symbol, tuple(symbol.assumptions)) for symbol in symbols if symbol.assumptions}
    low, high = sizes.bounds(difference)
    if narrowed and low <= 0 <= high:
        tighter = sizes.bounds(_substituted(difference, *narrowed.items()))
        low, high = max(low, tighter[0]), min(high, tighter[1])
    for index in (symbol for symbol in symbols if symbol.below is not None and low <= 0 <= high):
        assert index.below is not None
        tighter = sizes.bounds(sizes.substitute(difference, {index: index.below - sizes.symbol("left")}))
        low, high = max(low, tighter[0]), min(high, tighter[1])
    for first, known, second in symbols[0].assumptions:
        sign = 1 if first - second == difference else -1 if second - first == difference else 0
        if sign and known == "!=" and relation in ("==", "!="):
            return relation == "!="
        if sign and known != "!=":
            possible = [d for d in (-1, 0, 1) if _TESTS[known](d * sign, 0)]
            low = low if possible[0] < 0 else max(low, possible[0])
            high = high if possible[-1] > 0 else min(high, possible[-1])
    answers = {_TESTS[relation](d, 0) for d in (low, high, min(max(0, low), high))}
    return answers.pop() if len(answers) == 1 else None


@functools.lru_cache(1024)
def _substituted(size: Sym, *pairs: tuple[Symbol, Sym]) -> Size:
    return sizes.substitute(size, dict(pairs))


@functools.lru_cache(256)
def _narrowed(symbol: Symbol, assumptions: tuple[tuple[Size, str, Size], ...]) -> Sym:
    """A stand-in whose range is what the assumptions leave of the symbol's."""
    limits = [bound[1:] for known in assumptions if (bound := _as_bound(Assumption(*known)))]
    low = max([symbol.low, *(limit for relation, limit in limits if relation == ">=")])
    high = min([symbol.high, *(limit for relation, limit in limits if relation == "<=")])
    return sizes.symbol(symbol.name, symbol.example, low, high)


def decide(left: Size, relation: str, right: Size) -> bool:
    """Answer as the example inputs do, and record that as an assumption unless it is provable."""
    answer = holds(left, relation, right)
    if answer is None:
        difference = sizes.example(left - right)
        if difference is None:
            raise Decline(f"whether {left} {relation} {right} depends on the values in a tensor")
        answer = _TESTS[relation](difference, 0)
        _assume_plainly(Assumption(left, relation if answer else _OPPOSITE[relation], right))
        _overhear(Assumption(left, relation, right), answer, False)
    return answer


def _assume_plainly(assumption: Assumption) -> None:
    """`min(n, 32) == n` is kept as `n <= 32`, and `min(n, 32) >= 4` as `n >= 4`: more follows from those."""
    left, relation, right = assumption
    extremes = sizes.extremes_in([left - right])
    for call in extremes:
        for side, other in ((call.left, call.right), (call.right, call.left)):
            if not holds(sizes.substitute(left - right, {call: side}), relation, 0):
                continue
            if relation == "==":
                rest = Assumption(side, "<=" if call.kind == "min" else ">=", other)
            else:
                rest = Assumption(
                    sizes.substitute(left, {call: other}), relation, sizes.substitute(right, {call: other})
                )
            if _at_example(*rest):
                decide(*rest)
                return
    is_size_of_a_crop = extremes and relation == "==" and not (isinstance(left, Sym) and isinstance(right, Sym))
    if not is_size_of_a_crop or _number_past_the_caps(left - right) is None:
        assume(assumption)


def minimum(left: Size, right: Size) -> Size:
    """`sizes.minimum`, helped by what is assumed already."""
    return left if holds(left, "<=", right) else right if holds(left, ">=", right) else sizes.minimum(left, right)


def picks(extremes: Iterable[Call], ask: Callable[[Size, str, Size], bool | None] = holds) -> dict[Call, Size]:
    """The side that each minimum or maximum takes, where `ask` knows. A tie goes to a number."""
    found: dict[Call, Size] = {}
    for call in extremes:
        sides = [sizes.substitute(side, found) for side in (call.left, call.right)]
        sides.sort(key=lambda side: isinstance(side, Sym))
        for side, other in (sides, sides[::-1]):
            if ask(side, "<=" if call.kind == "min" else ">=", other):
                found[call] = side
                break
    return found


def as_in_the_example(size: Size) -> Size:
    """The size without minima and maxima, assuming that each goes as it does in the example."""

    def ask(left: Size, relation: str, right: Size) -> bool:
        return _at_example(left, relation, right) and decide(left, relation, right)

    return sizes.substitute(size, picks(sizes.extremes_in([size]), ask))


def _at_example(left: Size, relation: str, right: Size) -> bool:
    difference = sizes.example(left - right)
    return difference is not None and _TESTS[relation](difference, 0)


def _number_past_the_caps(size: Size) -> int | None:
    """If the example makes a number of a size such as min(n, 32), assume so.

    A maximum is left open: that is how padding depends on a size, and what declines it has a general form to fall to.
    """
    if any(call.kind == "max" for call in sizes.extremes_in([size])):
        return None
    number = sizes.substitute(size, picks(sizes.extremes_in([size]), _at_example))
    if isinstance(number, Sym):
        return None
    as_in_the_example(size)
    return number


def assume(assumption: Assumption) -> None:
    known = sizes.symbols_in([assumption.left - assumption.right])[0].assumptions
    if assumption not in known:
        known.append(assumption)


class Checkpoint:
    """What is assumed about these symbols now. A `with` block returns to that as it ends."""

    def __init__(self, symbols: Iterable[Symbol]) -> None:
        self._counts = [(symbol.assumptions, len(symbol.assumptions)) for symbol in symbols]

    def since(self) -> list[Assumption]:
        return [Assumption(*added) for known, count in self._counts for added in known[count:]]

    def restore(self) -> bool:
        """Retract what was assumed since, and say whether there was any."""
        grown = [(known, count) for known, count in self._counts if len(known) > count]
        for known, count in grown:
            del known[count:]
        return bool(grown)

    def __enter__(self) -> Checkpoint:
        return self

    def __exit__(self, *failure: object) -> None:
        self.restore()


def require(left: Size, relation: str, right: Size) -> bool:
    """Check what any valid model satisfies. Data-dependent sizes pass: only the runtime can judge them."""
    if not isinstance(left, Sym) and not isinstance(right, Sym):
        return _TESTS[relation](left, right)
    if sizes.example(left - right) is None:
        if (known := holds(left, relation, right)) is None:
            defer(left, relation, right)
        return known is not False
    with overheard():
        answer = decide(left, relation, right)
    _overhear(Assumption(left, relation, right), answer, True)
    return answer


def same(left: Size, right: Size) -> bool:
    """Require two sizes to be equal."""
    return left == right or require(left, "==", right)


def same_shape(left: sizes.Shape, right: sizes.Shape) -> bool:
    return left == right or (len(left) == len(right) and all(map(same, left, right)))


def fixed(size: Size, what: str = "a size") -> int:
    """The size as an int, for code that cannot work with a dynamic one."""
    if not isinstance(size, Sym):
        return size
    if (number := _number_past_the_caps(size)) is None:
        if sizes.example(size) is None:
            raise Decline(f"{what} must be fixed, but it depends on the values in a tensor")
        raise Decline(f"{what} must be fixed, but it is {size}; give that axis a fixed size with --input")
    return number


def fixed_shape(shape: Iterable[Size], what: str = "a size") -> tuple[int, ...]:
    return tuple(fixed(size, what) for size in shape)


def assumptions_about(symbols: Iterable[Symbol]) -> list[Assumption]:
    """What was assumed, with the bounds on each single symbol solved for it, and only the tightest of those kept."""
    tightest: dict[tuple[Size, str], int] = {}
    others = []
    for assumption in (Assumption(*known) for symbol in symbols for known in symbol.assumptions):
        bound = _as_bound(assumption)
        if bound is None:
            others.append(assumption)
        else:
            key, limit = bound[:2], bound[2]
            tightest[key] = (max if bound[1] == ">=" else min)(limit, tightest.get(key, limit))
    return [Assumption(*key, limit) for key, limit in tightest.items()] + others


def _as_bound(assumption: Assumption) -> tuple[Size, str, int] | None:
    """An inequality as `symbol >= n` or `symbol <= n`, where it is one."""
    left, relation, right = assumption
    if relation in ("==", "!="):
        return None
    # Undo one step at a time, keeping `slack >= 0` equivalent to the assumption.
    slack = (left - right if ">" in relation else right - left) - ("=" not in relation)
    while isinstance(slack, Sym):
        offset = slack.terms.get((), 0)
        (monomial, factor), *more = sizes.terms_of(slack - offset).items()
        if more or len(monomial) > 1:
            break
        atom, limit = monomial[0], -(offset // factor) if factor > 0 else offset // -factor
        if isinstance(atom, Symbol):
            return Sym({monomial: 1}), ">=" if factor > 0 else "<=", limit
        if not isinstance(atom, Call) or atom.kind != "floordiv" or not isinstance(atom.right, int):
            break
        slack = atom.left - limit * atom.right if factor > 0 else (limit + 1) * atom.right - 1 - atom.left
    return None

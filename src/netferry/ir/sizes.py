"""Sizes: plain ints, or polynomials over symbols, floor quotients, minima and maxima.

Expressions are kept in one canonical form, so `==` is structural. `facts` answers the other questions.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

Bound: TypeAlias = "int | float"
_serials = itertools.count()
# Each minimum or maximum that a bound looks into doubles the work.
_MOST_CASES = 4
# What estimates of cost take a size to be that depends on the values in a tensor.
TYPICAL = 100
# A model's layers ask about the same few sizes again and again.
_remembered = functools.lru_cache(1024)


class Atom:
    """A factor that polynomial arithmetic does not look into."""

    low: Bound
    high: Bound

    def __init__(self) -> None:
        self.serial = next(_serials)


class Symbol(Atom):
    """A size known only at run time. It has no example if it depends on the values in a tensor."""

    def __init__(self, name: str, example: int | None, low: Bound, high: Bound) -> None:
        super().__init__()
        self.name, self.example, self.low, self.high = name, example, low, high
        # For a loop's index: the size that it stays below.
        self.below: Size | None = None
        # As (left, relation, right). `facts` keeps them.
        self.assumptions: list[tuple[Size, str, Size]] = []

    def narrow(self, low: Bound, high: Bound) -> None:
        self.low, self.high = max(self.low, low), min(self.high, high)
        _bounds.cache_clear()

    def __str__(self) -> str:
        return self.name


class Call(Atom):
    """`kind` ("floordiv", "min" or "max") applied to two sizes."""

    def __init__(self, kind: str, left: Size, right: Size) -> None:
        super().__init__()
        self.kind, self.left, self.right = kind, left, right
        # Kept, since finding them anew takes time exponential in the nesting.
        self.low, self.high = _call_bounds(self)

    def __str__(self) -> str:
        if self.kind == "floordiv":
            return f"({_grouped(self.left)} // {_grouped(self.right)})"
        return f"{self.kind}({self.left}, {self.right})"


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = dict[Monomial, int]
_calls: weakref.WeakValueDictionary[tuple[str, Size, Size], Call] = weakref.WeakValueDictionary()


class Sym:
    """A size that is not a constant. Ordering and truth are undefined on purpose: ask `facts`."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sym) and self.terms == other.terms

    def __bool__(self) -> bool:
        raise TypeError(f"the truth of the dynamic size {self} is unknown")

    def __add__(self, other: Size) -> Size:
        if type(other) is int and not other:
            return self
        if not _is_size(other):
            return NotImplemented
        total = dict(self.terms)
        for monomial, factor in terms_of(other).items():
            total[monomial] = total.get(monomial, 0) + factor
        return from_terms(total)

    def __mul__(self, other: Size) -> Size:
        if type(other) is int and other == 1:
            return self
        if type(other) is int:
            return Sym({monomial: factor * other for monomial, factor in self.terms.items()}) if other else 0
        if not _is_size(other):
            return NotImplemented
        total: Terms = {}
        for (first, a), (second, b) in itertools.product(self.terms.items(), terms_of(other).items()):
            monomial = tuple(sorted(first + second, key=_serial))
            total[monomial] = total.get(monomial, 0) + a * b
        return from_terms(total)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floordiv(self, other) if _is_size(other) else NotImplemented

    def __rfloordiv__(self, other: Size) -> Size:
        return _floordiv(other, self) if _is_size(other) else NotImplemented

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def __repr__(self) -> str:
        """A Python expression over the symbols' names."""
        parts = []
        for monomial, factor in sorted(self.terms.items(), key=lambda term: _order(term[0]), reverse=True):
            factors = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
            parts.append(("- " if factor < 0 else "+ ") + "*".join(factors + [str(atom) for atom in monomial]))
        text = " ".join(parts)
        return text[2:] if text[0] == "+" else "-" + text[2:]


Size: TypeAlias = int | Sym
Shape: TypeAlias = tuple[Size, ...]
Replacements: TypeAlias = Mapping[Symbol, Size] | Mapping[Call, Size]


def symbol(name: str, example: int | None = None, low: Bound = 1, high: Bound = math.inf) -> Sym:
    """A new dynamic size. The name is made an identifier, because it ends up in generated code."""
    safe = "".join(c if c.isascii() and c.isalnum() else "_" for c in name)
    return _of_atom(Symbol(safe if safe[:1].isalpha() else "n" + safe, example, low, high))


def terms_of(size: Size) -> Terms:
    return size.terms if isinstance(size, Sym) else {(): operator.index(size)}


def from_terms(terms: Terms) -> Size:
    kept = {monomial: factor for monomial, factor in terms.items() if factor}
    return Sym(kept) if any(kept) else kept.get((), 0)


def as_atom(size: Size) -> Atom | None:
    """The atom that the size consists of, if it is nothing more."""
    if isinstance(size, Sym) and len(size.terms) == 1:
        ((monomial, factor),) = size.terms.items()
        if factor == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def as_symbol(size: Size) -> Symbol | None:
    atom = as_atom(size)
    return atom if isinstance(atom, Symbol) else None


def symbols_in(sizes: Iterable[Size]) -> list[Symbol]:
    found: set[Symbol] = set()
    atoms = {atom for size in sizes if isinstance(size, Sym) for monomial in size.terms for atom in monomial}
    if not atoms:
        return []
    for atom in atoms:
        found.update(symbols_in((atom.left, atom.right)) if isinstance(atom, Call) else [atom])  # type: ignore[list-item]
    return sorted(found, key=_serial)


def extremes_in(sizes: Iterable[Size]) -> list[Call]:
    """The minima and maxima at any depth, inner ones first."""
    found: set[Call] = set()
    pending = list(sizes)
    while pending:
        calls = {atom for monomial in terms_of(pending.pop()) for atom in monomial if isinstance(atom, Call)} - found
        found |= calls
        pending += [side for call in calls for side in (call.left, call.right)]
    return sorted((call for call in found if call.kind != "floordiv"), key=_serial)


def is_static(sizes: Iterable[Size]) -> bool:
    return Sym not in map(type, sizes)


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def ceil_div(size: Size, divisor: Size) -> Size:
    return (size + divisor - 1) // divisor


def minimum(left: Size, right: Size) -> Size:
    low, high = bounds(left - right)
    return left if high <= 0 else right if low >= 0 else _extreme("min", left, right)


def maximum(left: Size, right: Size) -> Size:
    low, high = bounds(left - right)
    return right if high <= 0 else left if low >= 0 else _extreme("max", left, right)


_FUNCTIONS: dict[str, Callable[[Size, Size], Size]] = {"floordiv": operator.floordiv, "min": minimum, "max": maximum}


def substitute(size: Size, values: Replacements) -> Size:
    """Replace the atoms that `values` names, and simplify."""
    if not isinstance(size, Sym):
        return size

    def value_of(atom: Atom) -> Size:
        if atom in values:
            return values[atom]  # type: ignore[index]
        if isinstance(atom, Call):
            return _FUNCTIONS[atom.kind](substitute(atom.left, values), substitute(atom.right, values))
        return _of_atom(atom)

    return sum(factor * product(map(value_of, monomial)) for monomial, factor in size.terms.items())


def example(size: Size) -> int | None:
    """The size at the example inputs; None if it depends on the values in a tensor."""
    return _example(size) if isinstance(size, Sym) else size


@_remembered
def _example(size: Sym) -> int | None:
    result = substitute(size, {s: s.example for s in symbols_in([size]) if s.example is not None})
    return None if isinstance(result, Sym) else result


def typical(size: Size, values: Mapping[Symbol, int] | None = None) -> int:
    """The size at these values or else at the example, for estimates."""
    if not isinstance(size, Sym):
        return size
    chosen = {s: TYPICAL if s.example is None else s.example for s in symbols_in([size])}
    return terms_of(substitute(size, {**chosen, **(values or {})})).get((), 0)


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """The quotient if polynomial long division leaves nothing over."""
    if divisor == 0:
        return None
    if not isinstance(dividend, Sym) and not isinstance(divisor, Sym):
        return None if dividend % divisor else dividend // divisor
    lead, lead_factor = max(terms_of(divisor).items(), key=lambda term: _order(term[0]))
    quotient: Size = 0
    while dividend != 0:
        monomial, factor = max(terms_of(dividend).items(), key=lambda term: _order(term[0]))
        rest = list(monomial)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % lead_factor:
            return None
        step = from_terms({tuple(rest): factor // lead_factor})
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient


def bounds(size: Size) -> tuple[Bound, Bound]:
    """An interval that holds the size for every value of its symbols."""
    return _bounds(size) if isinstance(size, Sym) else (size, size)


@_remembered
def _bounds(size: Sym) -> tuple[Bound, Bound]:
    return _lower_bound(size), -_lower_bound(-size)


def _lower_bound(size: Size, cases: int = _MOST_CASES) -> Bound:
    terms = terms_of(size)
    plain = sum(min(_times((factor, factor), _monomial_bounds(monomial))) for monomial, factor in terms.items())
    # Intervals forget that n and n // 2 move together; d * (n // d) lies in [n - d + 1, n], which remembers it.
    for monomial, factor in terms.items():
        atom = monomial[0] if len(monomial) == 1 else None
        if isinstance(atom, Call) and atom.kind == "floordiv" and isinstance(atom.right, int):
            rest = size - factor * _of_atom(atom)
            scaled = rest * atom.right + factor * (atom.left - (atom.right - 1 if factor > 0 else 0))
            relaxed = _lower_bound(scaled, cases)
            return plain if math.isinf(relaxed) else max(plain, -(-relaxed // atom.right))
    # They also forget that min(n, 32) is at most n. A term that is the lower of its two cases is split first.
    extremes = [
        (atom, factor, (atom.kind == "min") == (factor > 0))
        for monomial, factor in terms.items()
        if len(monomial) == 1 and isinstance(atom := monomial[0], Call) and atom.kind != "floordiv"
    ]
    if not extremes or not cases or len(terms.keys() - {()}) == 1:
        return plain
    call, factor, is_lower = max(extremes, key=lambda item: (item[2], item[0].serial))
    both = [_lower_bound(size + factor * (side - _of_atom(call)), cases - 1) for side in (call.left, call.right)]
    return max(plain, min(both) if is_lower else max(both))


def _monomial_bounds(monomial: Monomial) -> tuple[Bound, Bound]:
    result: tuple[Bound, Bound] = (1, 1)
    for atom in monomial:
        result = _times(result, (atom.low, atom.high))
    return result


def _call_bounds(atom: Call) -> tuple[Bound, Bound]:
    (low, high), (other_low, other_high) = bounds(atom.left), bounds(atom.right)
    if atom.kind != "floordiv":
        pick = min if atom.kind == "min" else max
        return pick(low, other_low), pick(high, other_high)
    if isinstance(atom.right, int):
        return low if math.isinf(low) else low // atom.right, high if math.isinf(high) else high // atom.right
    return (0, high) if low >= 0 and other_low >= 0 else (-math.inf, math.inf)


def _times(left: tuple[Bound, Bound], right: tuple[Bound, Bound]) -> tuple[Bound, Bound]:
    corners = [a * b if a and b else 0 for a in left for b in right]
    return min(corners), max(corners)


def _floordiv(dividend: Size, divisor: Size) -> Size:
    if isinstance(divisor, Sym):
        exact = exact_quotient(dividend, divisor)
        if exact is not None:
            return exact
        dividend, divisor = _cancelled(dividend, divisor)
        return _call("floordiv", dividend, divisor) if isinstance(divisor, Sym) else dividend // divisor
    divisor = operator.index(divisor)
    if divisor < 0:
        return -dividend // -divisor
    # Whole multiples of the divisor leave the quotient, so equal sizes reached by different routes compare equal.
    terms = terms_of(dividend)
    whole = from_terms({m: f // divisor for m, f in terms.items() if not m or f % divisor == 0})
    rest = dividend - whole * divisor
    if not isinstance(rest, Sym):
        return whole
    common = math.gcd(divisor, *(factor for monomial, factor in rest.terms.items() if monomial))
    rest, divisor = from_terms({m: f // common for m, f in rest.terms.items()}), divisor // common
    offset = terms_of(rest).get((), 0)
    inner = as_atom(rest - offset)
    if isinstance(inner, Call) and inner.kind == "floordiv" and isinstance(inner.right, int):
        return whole + (inner.left + offset * inner.right) // (inner.right * divisor)
    return whole + _call("floordiv", rest, divisor)


def _call(kind: str, left: Size, right: Size) -> Sym:
    return _of_atom(_calls.get((kind, left, right)) or _calls.setdefault((kind, left, right), Call(kind, left, right)))


def _extreme(kind: str, left: Size, right: Size) -> Size:
    """max(max(a, b), a) is max(a, b): without this, each broadcast of data-dependent sizes doubles the expression."""
    mine, theirs = _candidates(kind, left), _candidates(kind, right)
    return left if mine >= theirs else right if theirs >= mine else _call(kind, *sorted((left, right), key=str))


def _candidates(kind: str, size: Size) -> set[Size]:
    atom = as_atom(size)
    is_nested = isinstance(atom, Call) and atom.kind == kind
    return _candidates(kind, atom.left) | _candidates(kind, atom.right) if is_nested else {size}  # type: ignore[union-attr]


def _cancelled(dividend: Size, divisor: Size) -> tuple[Size, Size]:
    """Both sizes without the factors that all their terms share."""
    terms = [*terms_of(dividend).items(), *terms_of(divisor).items()]
    shared = functools.reduce(operator.and_, (Counter(monomial) for monomial, _ in terms))
    common = from_terms({tuple(sorted(shared.elements(), key=_serial)): math.gcd(*(factor for _, factor in terms))})
    return exact_quotient(dividend, common), exact_quotient(divisor, common)  # type: ignore[return-value]


def _of_atom(atom: Atom) -> Sym:
    return Sym({(atom,): 1})


def _is_size(value: object) -> bool:
    return isinstance(value, Sym) or (hasattr(value, "__index__") and not getattr(value, "shape", ()))


def _serial(atom: Atom) -> int:
    return atom.serial


def _order(monomial: Monomial) -> tuple[int, list[int]]:
    return len(monomial), [-atom.serial for atom in monomial]


def _grouped(size: Size) -> str:
    return f"({size})" if isinstance(size, Sym) and as_atom(size) is None else str(size)

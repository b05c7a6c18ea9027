"""Assumptions about sizes as people say them: "H must be a multiple of 32"."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from netferry.ir import sizes
from netferry.ir.facts import Assumption
from netferry.ir.sizes import Call, Size, Symbol

# The sizes that are tried. The pattern is read from their upper half, past the caps and floors of a model.
_TRIED, _LONGEST_PERIOD = 8192, 1024
_LONGEST_FORMULA = 120
_MUST = "must be"


def in_words(assumptions: Iterable[Assumption], verb: str = _MUST) -> dict[Assumption, str]:
    """A sentence for each assumption that has one. The equations in one size share theirs."""
    words: dict[Assumption, str] = {}
    equations: dict[Symbol, list[Assumption]] = {}
    for fact in (fact for fact in assumptions if fact.relation == "=="):
        symbols = sizes.symbols_in([fact.left - fact.right])
        if len(symbols) == 1:
            equations.setdefault(symbols[0], []).append(fact)
        elif sentence := _divisibility(fact.left - fact.right, verb):
            words[fact] = sentence
    for symbol, own in equations.items():
        if pattern := _pattern(symbol, symbol.low, *own):
            words |= dict.fromkeys(own, f"{symbol} {verb} {pattern}")
    return words


def conditions(assumptions: Sequence[Assumption]) -> list[str]:
    """Each once: the sentences, then the formulas that have none."""
    words = in_words(assumptions)
    formulas = [str(fact) for fact in assumptions if fact not in words]
    shortened = [text[:_LONGEST_FORMULA] + " ..." * (len(text) > _LONGEST_FORMULA) for text in formulas]
    return list(dict.fromkeys([*words.values(), *shortened]))


def is_formula(condition: str) -> bool:
    """Of one of `conditions`."""
    return f" {_MUST} " not in condition


def complaints(assumptions: Sequence[Assumption]) -> dict[Assumption, str]:
    """What generated code says when each is broken."""
    words = in_words(assumptions)
    lead = "the model was converted for sizes with"
    return {fact: f"{lead} a rule: {words[fact]}" if fact in words else f"{lead} {fact}" for fact in assumptions}


def _divisibility(difference: Size, verb: str) -> str:
    """For an equation that says no more than that a remainder is 0."""
    for call in (atom for monomial in sizes.terms_of(difference) for atom in monomial if isinstance(atom, Call)):
        if call.kind == "floordiv" and isinstance(call.right, int) and len(str(call.left)) < _LONGEST_FORMULA:
            rest = call.left % call.right
            if rest != 0 and isinstance(sizes.exact_quotient(difference, rest), int):
                return f"{call.left} {verb} a multiple of {call.right}"
    return ""


@functools.lru_cache(64)
def _pattern(symbol: Symbol, low: float, *equations: Assumption) -> str:
    tried = np.arange(_TRIED)
    met = np.all([fact.met_at({symbol: tried}) for fact in equations], axis=0)
    upper = met[_TRIED // 2 :]
    period = next((n for n in range(1, _LONGEST_PERIOD + 1) if np.array_equal(upper[n:], upper[:-n])), 1)
    if period == 1:
        fits = np.flatnonzero(met & (tried >= max(low, 1)))
        is_range = len(fits) > 1 and fits[-1] - fits[0] == len(fits) - 1 and not upper.any()
        return f"{fits[0]} to {fits[-1]}" if is_range else ""
    start = -(_TRIED // 2) % period
    remainders = np.flatnonzero(upper[start : start + period]).tolist()
    misses = np.flatnonzero(np.isin(tried % period, remainders) & ~met & (tried >= max(low, 1)))
    return _said(remainders, period) + (f", and above {misses[-1]}" if misses.size else "")


def _said(remainders: list[int], period: int) -> str:
    multiple, first, others = f"a multiple of {period}", remainders[0], len(remainders) - 1
    if remainders == list(range(first, first + others + 1)):
        if not first:
            return multiple + f", or up to {others} more" * bool(others)
        return f"{first}{f' to {first + others}' * bool(others)} more than {multiple}"
    if remainders == [0, *range(period - others, period)]:
        return f"{multiple}, or up to {others} less"
    return f"{first} more than " * bool(first) + f"{multiple}, or one of a few sizes between those"

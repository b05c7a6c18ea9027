"""Symbolic sizes, and the facts about them, against plain ints."""

import itertools
import operator
import random
from fractions import Fraction

import pytest

from netferry.errors import Decline
from netferry.ir import facts, sizes
from netferry.ir.graph import substituted
from netferry.ir.ratio import Ratio
from netferry.ops.builder import slice_bounds

ROUNDS = 300
POINTS = list(itertools.product((1, 2, 3, 8, 13, 64), (1, 2, 5, 12)))
RELATIONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def expression(draw, depth):
    """A function of two sizes that works on ints and on symbols alike."""
    if depth == 0 or draw.random() < 0.15:
        constant = draw.randint(-6, 9)
        return draw.choice([lambda h, w: h, lambda h, w: w, lambda h, w: constant])
    left, right = expression(draw, depth - 1), expression(draw, depth - 1)
    if draw.random() < 0.4:
        number, divide = draw.choice([-3, 1, 2, 2, 3, 4, 6, None]), draw.choice([operator.floordiv, operator.mod])
        return lambda h, w: divide(left(h, w), number or w)
    combine = draw.choice([operator.add, operator.add, operator.sub, operator.mul, sizes.minimum, sizes.maximum])
    return lambda h, w: combine(left(h, w), right(h, w))


def symbols():
    """Two sizes, and a function that gives the substitution for a point."""
    pair = sizes.symbol("h", 8), sizes.symbol("w", 5)
    return pair, lambda point: dict(zip(map(sizes.as_symbol, pair), point))


def test_simplifying_printing_and_bounding_agree_with_ints():
    for seed in range(ROUNDS):
        function, (pair, at) = expression(random.Random(seed), 4), symbols()
        size = function(*pair)
        low, high = sizes.bounds(size)
        assert sizes.example(size) == function(8, 5)
        for h, w in POINTS:
            assert sizes.substitute(size, at((h, w))) == eval(str(size), {"h": h, "w": w}) == function(h, w), seed
            assert low <= function(h, w) <= high, seed


def test_an_exact_quotient_multiplies_back():
    for seed in range(ROUNDS):
        draw, (pair, _) = random.Random(seed), symbols()
        first, second = (expression(draw, 2)(*pair) for _ in range(2))
        assert second == 0 or sizes.exact_quotient(first * second, second) == first, seed
        quotient = sizes.exact_quotient(first, second)
        assert quotient is None or quotient * second == first, seed


def test_what_is_decided_is_true_wherever_the_assumptions_are_met():
    for seed in range(ROUNDS):
        draw, (pair, at) = random.Random(seed), symbols()
        left, right, answers = expression(draw, 2), expression(draw, 2), []
        for relation in draw.sample(list(RELATIONS), 3):
            first, second = draw.sample([left, right], 2)
            answers.append((first, relation, second, facts.decide(first(*pair), relation, second(*pair))))
        assumptions = facts.assumptions_about(sizes.symbols_in(pair))
        met = [point for point in POINTS if all(assumption.met_by(at(point)) for assumption in assumptions)]
        assert (8, 5) in met, seed
        for point, (first, relation, second, answer) in itertools.product(met, answers):
            assert RELATIONS[relation](first(*point), second(*point)) == answer, seed


def test_equal_sizes_reached_by_different_routes_compare_equal():
    (h, w), _ = symbols()
    assert (h // 2) // 2 == h // 4
    assert ((h + 2 - 3) // 2 + 1) == (h + 1) // 2
    assert (4 * h * w) // (2 * w) == 2 * h
    assert facts.holds(h // 2, "<=", h) is True
    assert facts.holds(h, "<", w) is None


def test_a_data_dependent_size_is_never_guessed():
    count = sizes.symbol("count", low=0)
    assert facts.require(count, "==", 3)
    with pytest.raises(Decline, match="depends on the values"):
        facts.decide(count, ">", 3)
    with pytest.raises(TypeError):
        bool(count)


def test_ratios_round_like_fractions():
    (h, w), at = symbols()
    ratio = (Ratio(h) * 0.75 - 2.5) / w
    for point in POINTS:
        exact = (Fraction(3, 4) * point[0] - Fraction(5, 2)) / point[1]
        assert substituted((ratio.floor(), ratio.ceil()), at(point)) == (exact // 1, -(-exact // 1))


def test_slice_bounds_are_pythons():
    ends = [None, -20, -3, -1, 0, 2, 20]
    for start, stop in itertools.product(ends, ends):
        length = sizes.symbol("length", low=0)
        bounds = slice_bounds(length, start, stop)
        for n in range(6):
            first, last = substituted(bounds, {sizes.as_symbol(length): n})
            assert 0 <= first <= last <= n
            assert list(range(first, last)) == list(range(n))[start:stop]


def test_reported_bounds_are_solved_for_their_symbol_and_stay_equivalent():
    for divisor, offset, factor, relation in itertools.product(
        (1, 2, 7), (-9, 0, 4), (-3, 1, 2), ("<", "<=", ">", ">=")
    ):
        height = sizes.symbol("H", 40)
        for limit in (-50, 5, 30, 200):
            facts.decide(factor * ((height + offset) // divisor), relation, limit)
        (symbol,) = sizes.symbols_in([height])
        reported = facts.assumptions_about([symbol])
        assert len(reported) <= 2 and all(assumption.left == height for assumption in reported)
        for values in ({symbol: n} for n in range(1, 120)):
            assert all(a.met_by(values) for a in reported) == all(a.met_by(values) for a in symbol.assumptions)

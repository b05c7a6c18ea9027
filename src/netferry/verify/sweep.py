"""The sizes that a dynamic model is checked at beyond its examples, and how many of those it can afford."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import zip_longest

from netferry.ir import Graph, Node, Size, Sym, Value, sizes
from netferry.ir.graph import sizes_in
from netferry.ir.sizes import Symbol
from netferry.verify import work

Sizes = dict[Symbol, int]
Condition = Callable[[Mapping[Symbol, int]], bool]
# In multiplications, since a budget of time would make the verdict depend on the machine's load.
_BUDGET, _CHEAP = 1.2e10, 1.5e9
_MOST_RUNS, _MOST_EDGES, _LATE_GROWTH = 24, 8, 2
# How far to look for a size that is allowed, how far for a constant, and the least that counts as long.
_REACH, _FURTHEST, _LONG = 128, 1 << 13, 259
_COMPARING = ("eq", "ne", "lt", "le", "gt", "ge", "minimum", "maximum", "clip")


class Sweep:
    """`seen` has the sizes that were checked, the example's first. `conditions` narrow the graph's assumptions."""

    def __init__(self, graph: Graph, seen: Sequence[Sizes], conditions: Sequence[Condition] = ()) -> None:
        self._graph, self._seen, self._example = graph, list(seen), seen[0]
        self._conditions = [*(fact.met_by for fact in graph.assumptions()), *conditions]
        self._work = Counter((value.shape, _inner(node)) for node in graph for value in node.outputs)
        self._sizes = dict.fromkeys(size for pair in self._work for size in sizes_in(pair))
        self._late = [symbol for symbol in sizes.symbols_in(self._sizes) if symbol.example is None]
        self._known: dict[tuple[int, ...], float] = {}
        # While one size moves, the others stay here.
        self.base = self._example
        for symbol in graph.symbols() if self.cost(self._example) > _CHEAP else ():
            if self._example[symbol] > 8:
                self.base = self._nearest(symbol, max(self._example[symbol] // 4, 5), 1, self.base) or self.base

    def cost(self, values: Sizes) -> float:
        """Infinite where a tensor would be empty: no runtime is asked to hold one."""
        key = tuple(values.values())
        if key not in self._known:
            try:
                at = {size: n for size in self._sizes if isinstance(n := sizes.substitute(size, values), int)}
                # A size from data, such as a sentence's frames, mostly grows with the inputs.
                late = dict.fromkeys(self._late, _LATE_GROWTH * max(values.values(), default=1))
                every = {n: at[n] if n in at else max(sizes.typical(n, late | values), 1) for n in self._sizes}
            except ZeroDivisionError:
                return math.inf

            def product(shape: Sequence[Size]) -> int:
                return math.prod(every[size] if isinstance(size, Sym) else size for size in shape)

            costs = (
                count * (product(shape) * (product(inner) + work.ELEMENT) + work.CALL)
                for (shape, inner), count in self._work.items()
            )
            emptied = any(n < 1 and sizes.substitute(size, self._example) != 0 for size, n in at.items())
            self._known[key] = math.inf if emptied else sum(costs)
        return self._known[key]

    @property
    def affords_larger_values(self) -> bool:
        return self.cost(self.base) <= 2 * _CHEAP

    def sizes(self) -> list[Sizes]:
        """The most telling first, each symbol in turn, as far as the budget goes."""
        symbols, chosen, left = self._graph.symbols(), list[Sizes](), _BUDGET
        differences = list(dict.fromkeys(_compared(self._graph))) if symbols else []
        rounds = zip_longest(*(self._of_symbol(symbol, differences) for symbol in symbols))
        for values in (values for candidates in rounds for values in candidates if values):
            # However large the model, its smallest size is tried.
            if values not in self._seen and values not in chosen and (not chosen or self.cost(values) <= left):
                chosen.append(values)
                left -= self.cost(values)
            if left <= 0 or len(chosen) == _MOST_RUNS:
                break
        return chosen

    def _of_symbol(self, symbol: Symbol, differences: Sequence[Sym]) -> Iterator[Sizes | None]:
        example = self._example[symbol]
        yield self._find(symbol, 1, 1)
        found = {_edge(size, symbol, self._example) for size in differences if symbol in sizes.symbols_in([size])}
        edges = sorted(n for n in {*found, symbol.high} if n is not None and n <= _FURTHEST)
        # A constant that the graph bounds the size with says more than the many that a stride leaves near 1.
        edges = [*edges[-_MOST_EDGES // 2 :][::-1], *edges[: _MOST_EDGES // 2]]
        for index, edge in enumerate(map(int, edges or [0])):
            if edge:
                yield from (self._find(symbol, *way) for way in ((edge + 1, 1), (edge, -1), (edge - 1, -1)))
            if index == 0:
                yield self._long(symbol)
                odd = self.base[symbol] + 1 | 1
                yield self._find(symbol, odd, 2) or self._find(symbol, odd - 2, -2)
        yield self._find(symbol, 2, 1) if example != 2 else None

    def _long(self, symbol: Symbol) -> Sizes | None:
        size = int(min(max(4 * self._example[symbol] + 3, _LONG), symbol.high))
        while size > self._example[symbol]:
            values = self._find(symbol, size, -1)
            if values and self.cost(values) <= _BUDGET / 3:
                return values
            size = size * 2 // 3
        return None

    def _find(self, symbol: Symbol, size: int, step: int) -> Sizes | None:
        found = self._nearest(symbol, size, step, self.base)
        if found is None and len(self._example) > 1:
            # Sizes that are tied to each other move only together.
            return self._nearest(symbol, size, step, self._example, together=True)
        return found

    def _nearest(self, symbol: Symbol, size: int, step: int, others: Sizes, together: bool = False) -> Sizes | None:
        for n in range(size, size + step * _REACH, step):
            values = {s: old + n - others[symbol] if together or s is symbol else old for s, old in others.items()}
            if self.allows(values):
                return values
        return None

    def allows(self, values: Sizes) -> bool:
        return (
            all(max(symbol.low, 1) <= size <= symbol.high for symbol, size in values.items())
            and all(condition(values) for condition in self._conditions)
            and self.cost(values) < math.inf
        )


def _inner(node: Node) -> tuple[Size, ...]:
    """A target may sort by comparing every pair."""
    return (node.inputs[0].shape[node.attrs.axis], work.ELEMENT) if node.op.name == "topk" else tuple(work.summed(node))


def _compared(graph: Graph) -> Iterator[Sym]:
    """Sizes whose sign decides what the graph computes."""
    differences = [fact.left - fact.right for fact in graph.assumptions()]
    pending: set[Sym] = set()
    for node in graph:
        pending.update(sizes_in((node.attrs, tuple(value.shape for value in node.outputs))))
        if node.op.name in _COMPARING:
            operands = [x for x in node.inputs if x is not None]
            numbers = [*node.attrs.values(), *(x.scalar() for x in operands)]
            constants = [int(n) for n in numbers if isinstance(n, (int, float)) and abs(n) <= _FURTHEST]
            differences += [size - n for x in operands if constants for size in _counts(x) for n in constants]
        for body in node.attrs.values():
            if isinstance(body, Graph):
                yield from _compared(body)
    calls = set[sizes.Call]()
    while pending:
        for atom in (atom for monomial in pending.pop().terms for atom in monomial):
            if isinstance(atom, sizes.Call) and atom not in calls:
                calls.add(atom)
                pending.update(sizes_in((atom.left, atom.right)))
    differences += [call.left - call.right for call in calls if call.kind != "floordiv"]
    yield from sizes_in(tuple(differences))


def _counts(value: Value, depth: int = 6) -> Iterator[Sym]:
    """The sizes that a value holds, or that it counts up to, as positions and distances do."""
    node = value.producer
    if node is None or not depth:
        return
    if not node.inputs:
        yield from sizes_in(node.attrs)
    elif node.op.moves_only or node.op.name in ("cast", "sub", "abs", "neg"):
        yield from (size for x in node.inputs if x is not None for size in _counts(x, depth - 1))


def _edge(difference: Sym, symbol: Symbol, others: Sizes) -> int | None:
    """The first size at which the difference loses the sign that it has at 1."""

    def sign(size: int) -> int:
        try:
            value = sizes.substitute(difference, {**others, symbol: size})
        except ZeroDivisionError:
            return 0
        return (value > 0) - (value < 0) if isinstance(value, int) else 0

    low, high, first = 1, _FURTHEST, sign(1)
    if not first or sign(high) != -first:
        return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if sign(middle) == first else (low, middle)
    return high

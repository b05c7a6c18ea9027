"""Applying rules until none fits, with constant folding, common subexpressions and dead code handled on the way."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence

from netferry.errors import Decline, InputError, WorkingOn
from netferry.ir import Attrs, Graph, Node, Sym, Value, facts, sizes
from netferry.ir.graph import sizes_in
from netferry.ops import Builder
from netferry.ops.declaration import as_list
from netferry.rewrite.patterns import Complain, Pattern

Replace = Callable[[Builder, Attrs], Value | Sequence[Value] | None]
_REWRITES_PER_NODE = 200


class Rule:
    """`replace(b, m)` builds what replaces the matched root. `m` holds the captures, and `m.root` the root node.

    It returns None or raises Decline to leave the graph as it is.
    """

    def __init__(self, pattern: Pattern, replace: Replace, name: str = "") -> None:
        self.pattern, self.replace, self.name = pattern, replace, name or replace.__name__
        self.makers = pattern.makers()

    def attempt(self, b: Builder, node: Node, complain: Complain = None) -> list[Value] | None:
        for found in self.pattern.matches(node.output, {}, 0, complain):
            try:
                with WorkingOn(f"{node.op.name} in the rewrite rule {self.name}", node.origin):
                    result = self.replace(b, Attrs(found, root=node))
            except Decline as reason:
                result = None
                if complain:
                    complain(1 << 30, f"the pattern matched, but {reason}")
            if result is not None and _same_types(as_list(result), node.outputs):
                return as_list(result)
            if complain:
                problem = "the rule declined" if result is None else "the replacement has another shape or dtype"
                complain(1 << 29, f"the pattern matched, but {problem}")
        return None

    def explain(self, graph: Graph) -> list[str]:
        """For each node that could be the root, whether the rule applies, or the nearest miss. Changes nothing."""
        twin, lines = graph.copy(), []
        for node in [node for node in twin if node.op.name in self.pattern.roots()]:
            misses: list[tuple[int, str]] = []
            applies = self.attempt(Builder(twin, node.origin, node), node, lambda *miss, to=misses: to.append(miss))
            lines.append(
                f"{node.op.name} at {node.origin}: {'applies' if applies else max(misses, key=lambda m: m[0])[1]}"
            )
        return lines


class Rules(list[Rule]):
    """`@rules(pattern)` adds the function below it as a rule."""

    def __call__(self, pattern: Pattern) -> Callable[[Replace], Rule]:
        def add(replace: Replace) -> Rule:
            self.append(Rule(pattern, replace))
            return self[-1]

        return add


def _same_types(results: Sequence[Value], outputs: Sequence[Value]) -> bool:
    return len(results) == len(outputs) and all(
        new.dtype == old.dtype
        and new.rank == old.rank
        and all(n == m or (sizes.example(n - m) == 0 and facts.same(n, m)) for n, m in zip(new.shape, old.shape))
        for new, old in zip(results, outputs)
    )


class _Rewriter(Builder):
    def __init__(self, graph: Graph, rules: Iterable[Rule]) -> None:
        super().__init__(graph)
        self.by_root: dict[str, list[Rule]] = {}
        for rule in rules:
            for root in rule.pattern.roots():
                self.by_root.setdefault(root, []).append(rule)
        self.pending, self.created = deque(graph), list[Node]()
        self.seen: dict[Hashable, Node] = {}
        self.visited: set[Node] = set()
        # Nodes are compared by these ranks; a new node shares the rank of the one it replaces.
        self.rank = {node: index for index, node in enumerate(graph)}
        self.budget = _REWRITES_PER_NODE * (len(graph) + 10)

    def place(self, node: Node) -> list[Value]:
        self.created.append(node)
        self.rank[node] = self.rank[self.before]  # type: ignore[index]
        return super().place(node)

    def run(self) -> None:
        while self.pending:
            node = self.pending.popleft()
            if node.graph is not None:
                self.visited.add(node)
                self.before, self.origin, self.created = node, node.origin, []
                with WorkingOn(node.op.name, node.origin):
                    results = self._improved(node)
                if results is not None:
                    self._replace(node, results)
                for new in reversed(self.created):
                    self._remove_if_dead(new)

    def _improved(self, node: Node) -> list[Value] | None:
        op, attrs, inputs = node.op, node.attrs, node.inputs
        if op.is_identity and op.is_identity(attrs, *inputs):
            return [inputs[0]]
        makers = {x.producer.op.name for x in inputs if x is not None and x.producer is not None}
        if makers <= {"sizes"}:
            results = self.folded(op, attrs, inputs, [value.type for value in node.outputs])
            if results is not None and op.name != "sizes":
                return results
        for rule in self.by_root.get(op.name, ()):
            if any(map(makers.isdisjoint, rule.makers)):
                continue
            results = rule.attempt(self, node)
            if results is not None and results != node.outputs:
                self.budget -= 1
                if self.budget < 0:
                    raise InputError(f"the rewrite rule {rule.name} applies without end. Make its result not match it.")
                return results
        return self._twin_results(node)

    def _twin_results(self, node: Node) -> list[Value] | None:
        if node.op.name == "opaque" or node.op.is_random:
            return None
        try:
            twin = self.seen.setdefault(key := (node.op, *node.inputs, *node.attrs.values()), node)
        except TypeError:  # a plugin's attribute that cannot be hashed
            return None
        if twin is not node and twin.graph is not None and twin.inputs == node.inputs:
            if self._precedes(twin, node):
                return twin.outputs
            self.pending.appendleft(twin)
        self.seen[key] = node
        return None

    def _precedes(self, first: Node, second: Node) -> bool:
        rank = self.rank[first]
        while first is not second and self.rank.get(first) == rank == self.rank[second]:
            first = first.after
        return first is second or rank < self.rank[second]

    def _replace(self, node: Node, results: list[Value]) -> None:
        again = list(self.created)
        for old, new in zip(node.outputs, results):
            users = [user for user in old.users if user in self.visited]
            again += users + [
                more for user in users for value in user.outputs for more in value.users if more in self.visited
            ]
            if new.producer in self.created:
                new.name = old.name
            old.replace_with(new)
        removed = self._remove_if_dead(node)
        heir = results[0].producer if results else None
        if heir in self.created and heir is not None:
            origins = (origin for gone in reversed(removed) for origin in (gone.origin, *gone.fused))
            heir.fused = tuple(origin for origin in dict.fromkeys(origins) if origin is not heir.origin)[-16:]
        self.pending.extendleft(reversed(again))

    def _remove_if_dead(self, node: Node) -> list[Node]:
        removed, candidates = [], [node]
        while candidates:
            node = candidates.pop()
            if node.graph is not None and not any(value.uses for value in node.outputs) and not _defined_symbols(node):
                candidates += [value.producer for value in node.inputs if value is not None and value.producer]
                self.graph.remove(node)
                removed.append(node)
        return removed


def _defined_symbols(node: Node) -> set[sizes.Symbol]:
    """The data-dependent symbols that get their value here."""
    if node.op.name == "item":
        return set(sizes.symbols_in([node.attrs.size]))
    found = [size for value in node.outputs for size in value.shape if isinstance(size, Sym)]
    fresh = {symbol for symbol in map(sizes.as_symbol, found) if symbol is not None and symbol.example is None}
    return fresh and fresh.difference(sizes.symbols_in(n for x in node.inputs if x is not None for n in x.shape))


def prune(graph: Graph) -> None:
    """Remove the nodes that no output needs. Mentioning a data-dependent size needs the node that defines it."""
    nodes, definers, needed = list(graph), dict[sizes.Symbol, Node](), set[Node]()
    for node in nodes:
        for symbol in _defined_symbols(node):
            definers.setdefault(symbol, node)
    for node in reversed(nodes):
        if node not in needed and not any(value.uses for value in node.outputs):
            graph.remove(node)
        elif definers:
            shapes = tuple(value.shape for value in node.outputs)
            needed.update(definers[s] for s in sizes.symbols_in(sizes_in((node.attrs, shapes))) if s in definers)


def rewrite(graph: Graph, rules: Sequence[Rule]) -> None:
    prune(graph)
    for node in graph:
        for body in node.attrs.values():
            if isinstance(body, Graph):
                rewrite(body, rules)
    _Rewriter(graph, rules).run()
    prune(graph)

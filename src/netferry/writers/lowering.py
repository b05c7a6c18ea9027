"""The walk that all writers share: lower each node, decompose what is declined, and report what is left at once."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from netferry.errors import Decline, Gap, UnsupportedError, WorkingOn
from netferry.ir import Graph, Node, Origin, Shape, Value, sizes
from netferry.ir.graph import sizes_in, sole_source
from netferry.ops import Builder
from netferry.ops.attributes import Invalid
from netferry.ops.declaration import as_list
from netferry.writers.transaction import Transactions

Lowering = Callable[..., object]
Function = TypeVar("Function", bound=Lowering)
# Where a target holds a value.
Handle = TypeVar("Handle")
Result = TypeVar("Result")
_DEEPEST_DECOMPOSITION = 40


class NoShortcut(Decline):
    """Only a special case does not apply, so a refusal gives the general lowering's reason and not this one."""


class Table(dict[str, list[Lowering]]):
    """Op name -> lowerings, tried in order. `@table("conv")` adds one."""

    def __init__(self) -> None:
        super().__init__()
        self.late: dict[str, str] = {}

    def leave_to(self, module: str, names: str) -> None:
        """The module has the last lowerings of just these ops, and is imported when one of them is met."""
        self.late.update(dict.fromkeys(names.split(), module))

    def of(self, name: str) -> Sequence[Lowering]:
        if name in self.late:
            importlib.import_module(self.late[name])
        return self.get(name, ())

    def __call__(self, *names: str) -> Callable[[Function], Function]:
        def add(function: Function) -> Function:
            for name in names:
                self.setdefault(name, []).append(function)
            return function

        return add

    def first(self, name: str) -> Callable[[Function], Function]:
        """Add a special case, before the lowerings that are there."""

        def add(function: Function) -> Function:
            self.setdefault(name, []).insert(0, function)
            return function

        return add


class Way(NamedTuple, Generic[Result]):
    """One of several ways to lower a node, each right wherever it does not decline. A rule's cost may be a bool."""

    name: str
    lower: Callable[[], Result]
    cost: float = 0


class Fork(NamedTuple):
    """Nodes that are alike in all that a rule can see, and the names of their ways."""

    op: str
    operands: str
    attributes: str
    ways: tuple[str, ...]

    @staticmethod
    def of(op: str, shapes: Iterable[Shape], attributes: Mapping[str, object], ways: Iterable[str]) -> Fork:
        operands = " ".join(f"[{', '.join(map(str, shape))}]" for shape in shapes)
        return Fork(op, operands, ", ".join(f"{name}={x}" for name, x in attributes.items()), tuple(sorted(ways)))


# At each fork: the source's call behind each node, and the way that the node took.
Taken = dict[Fork, list[tuple[Origin, str]]]


class Lowerer(Builder, Generic[Handle]):
    """A lowering is `function(t, a, *inputs)`, where `t` is this object and `t.node` the node.

    For each output it returns either the target's own handle, or a Value built from other ops: `t` is a builder whose
    nodes are lowered as they are added. It may raise Decline at any point, so targets drop what no output needs.
    """

    target: str
    table: Table

    def __init__(self, graph: Graph, outer: Lowerer[Handle] | None = None) -> None:
        """`outer` is the lowerer of the graph around a body."""
        super().__init__(graph)
        self.transactions: Transactions = outer.transactions if outer else Transactions(graph.symbols())
        self.node: Node = graph.end
        self.gaps: list[Gap] = []
        self.failed: list[Origin] = []
        # For --tune: the ways to try first. With None, nothing is recorded as taken.
        self.preferred: Mapping[Fork, str] | None = None
        self.taken: Taken = {}
        self._depth = 0

    def bind(self, value: Value, handle: Handle) -> None:
        """Remember where the target holds a value."""
        raise NotImplementedError

    def placeholder(self, value: Value) -> Handle:
        """A handle for the result of a node that failed, so that the walk can find the other gaps."""
        raise NotImplementedError

    def candidates(self, node: Node) -> Sequence[Lowering]:
        own = node.op.lowerings.get(self.target)
        return [own] if own else self.table.of(node.op.name)

    def choose(self, *ways: Way[Result]) -> Result:
        """The result of the cheapest way that does not decline, as one does if the release lacks its layers.

        Of equal costs, the first wins. --tune puts the way that it measured to be fastest before them all.
        """
        node, fork, first, reasons = self.node, None, None, []
        if self.preferred is not None and len(ways) > 1:
            shapes = [x.shape for x in node.inputs if x is not None]
            fork = Fork.of(node.op.name, shapes, node.attrs, (way.name for way in ways))
            first = self.preferred.get(fork)
        for way in sorted(ways, key=lambda way: (way.name != first, way.cost)):
            try:
                result = self.transactions.attempt(way.lower)
            except (Decline, Invalid) as reason:
                reasons += [] if isinstance(reason, NoShortcut) else [str(reason)]
                continue
            if fork:
                self.taken.setdefault(fork, []).append((self.origin, way.name))
            return result
        raise Decline("; ".join(reasons)) if reasons else NoShortcut("")

    def run(self) -> None:
        consequences = _Consequences()
        for node in list(self.graph):
            self.before, self.origin = node, node.origin
            try:
                with WorkingOn(node.origin.op or node.op.name, node.origin):
                    results = self._lower(node)
            except Decline as reason:
                self.failed.append(node.origin)
                if not consequences.include(node):
                    self.gaps.append(self.gap(node, str(reason)))
                for value in node.outputs:
                    self.bind(value, self.placeholder(value))
                continue
            for value, result in zip(node.outputs, results):
                if result is not value:
                    value.replace_with(result)
        self.before, self.node = None, self.graph.end

    def gap(self, node: Node, reason: str) -> Gap:
        remedy = node.attrs["remedy"] if node.op.name == "opaque" else ""
        return Gap(node.origin.op or node.op.name, str(node.origin), reason, remedy)

    def raise_gaps(self, remedy: str = "") -> None:
        if self.gaps:
            gaps = [gap._replace(remedy=gap.remedy or remedy) for gap in self.gaps]
            refusal = UnsupportedError.listing(f"The model cannot be converted to {self.target}:", gaps)
            refusal.failed = self.failed
            raise refusal

    def place(self, node: Node) -> list[Value]:
        super().place(node)
        self.transactions.placed(node)
        try:
            return self._lower(node)
        except Decline:
            self.graph.remove(node)
            raise

    def _lower(self, node: Node) -> list[Value]:
        if node.op.name == "opaque":
            raise Decline(node.attrs.reason)
        if self._depth > _DEEPEST_DECOMPOSITION:
            raise Decline(f"the decomposition of {node.op.name} does not end")
        # An earlier lowering may have turned this node's inputs into constants.
        if node is self.before and not self._depth:
            folded = self.folded(node.op, node.attrs, node.inputs, [value.type for value in node.outputs])
            if folded is not None:
                return folded
        outer, self.node, self._depth = self.node, node, self._depth + 1
        reasons: list[str] = []
        try:
            for lowering in [*self.candidates(node), *([node.op.decompose] if node.op.decompose else [])]:
                try:
                    results = as_list(self.transactions.attempt(lowering, self, node.attrs, *node.inputs))
                except NoShortcut:
                    continue
                except (Decline, Invalid) as reason:
                    reasons += str(reason).split("; ")
                    continue
                except OverflowError:
                    reasons.append(f"one of its settings is too large for {self.target}")
                    continue
                return [self._settled(value, result) for value, result in zip(node.outputs, results, strict=True)]
        finally:
            self.node, self._depth = outer, self._depth - 1
        raise Decline(
            "; ".join(dict.fromkeys(filter(None, reasons))) or f"{self.target} has nothing for {node.op.name}"
        )

    def _settled(self, value: Value, result: Handle | Value) -> Value:
        if isinstance(result, Value):
            return result
        self.bind(value, result)
        return value


class _Consequences:
    """A node that fails for want of a size that only an earlier gap could tell is not a gap of its own."""

    def __init__(self) -> None:
        self._unknown: set[sizes.Symbol] = set()
        # Numbers that were computed from those sizes, and the calls that branch on them.
        self._numbers: set[Value] = set()
        self._branches: set[Origin] = set()

    def include(self, node: Node) -> bool:
        """Ask this of each node that fails, in order."""
        operands = [x for x in node.inputs if x is not None and x.const is None]
        read = _unsized([x.shape for x in operands])
        mentioned = read | _unsized([node.attrs, *(x.shape for x in node.outputs)])
        follows = not self._unknown.isdisjoint(mentioned)
        if node.op.sized_by_values or node.op.name in ("opaque", "item"):
            self._unknown |= mentioned - read
        deciding = operands[:1] if node.op.name == "if_" else operands
        counted = bool(deciding) and self._numbers.issuperset(map(sole_source, deciding))
        if node.op.name == "opaque":
            self._branches.update([node.origin] * counted)
            return node.origin in self._branches
        if follows and node.op.name == "sizes":
            self._numbers.update(node.outputs)
        return counted or (follows and not node.op.sized_by_values)


def _unsized(items: Sequence[object]) -> set[sizes.Symbol]:
    return {symbol for symbol in sizes.symbols_in(sizes_in(tuple(items))) if symbol.example is None}

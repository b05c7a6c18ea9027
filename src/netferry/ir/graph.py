"""Values, nodes and graphs. A graph is a list of pure nodes in execution order, which can be edited while walked."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netferry import limits
from netferry.ir import facts, sizes
from netferry.ir.ratio import Ratio
from netferry.ir.sizes import Replacements, Shape, Size, Sym, Symbol
from netferry.ir.tensor import Tensor
from netferry.records import NamedTuple

_SHARED_BY_CONTENT_BYTES = 512


class Type(NamedTuple):
    dtype: np.dtype
    shape: Shape

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


class Origin:
    """One call of an op in the source model. The nodes read from that call share the object.

    `modules` lists the enclosing modules as (path, class name), outermost first. `location` is "file:line", or a
    function that finds it, since that can be slow. `settings` holds the call's attributes under the source's names.
    """

    __slots__ = ("_location", "modules", "op", "settings")

    def __init__(
        self,
        op: str = "",
        modules: Sequence[tuple[str, str]] = (),
        location: str | Callable[[], str] = "",
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.op, self.modules, self._location, self.settings = op, modules, location, settings or {}

    @property
    def path(self) -> str:
        return self.modules[-1][0] if self.modules else ""

    @property
    def module_class(self) -> str:
        return self.modules[-1][1] if self.modules else ""

    @property
    def location(self) -> str:
        if callable(self._location):
            self._location = self._location()
        return self._location

    def __str__(self) -> str:
        details = ", ".join(filter(None, (self.module_class, self.location)))
        return (self.path or "the top level") + (f" ({details})" if details else "")


class Attrs(dict[str, Any]):
    """A node's attributes, also readable and writable with a dot."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)

        def read(attrs: Attrs) -> Any:
            try:
                return attrs[name]
            except KeyError:
                raise AttributeError(name) from None

        # Python comes here only after a failed search, which costs ten times what a property does.
        setattr(Attrs, name, property(read))
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


class Value:
    """A tensor in a graph: an input, a node's result, or a constant (`const` is set)."""

    __slots__ = ("const", "dtype", "name", "producer", "shape", "uses")

    def __init__(self, dtype: DTypeLike, shape: Sequence[Size], name: str = "", const: Tensor | None = None) -> None:
        self.dtype: np.dtype = np.dtype(dtype)
        self.shape: Shape = tuple(shape)
        self.name, self.const = name, const
        self.producer: Node | None = None
        self.uses: dict[tuple[Node, int], None] = {}

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> Type:
        return Type(self.dtype, self.shape)

    @property
    def users(self) -> list[Node]:
        return [node for node, _ in self.uses]

    def made_by(self, *op_names: str) -> Node | None:
        """The producer, if it is one of these ops."""
        return self.producer if self.producer is not None and self.producer.op.name in op_names else None

    def scalar(self) -> Any:
        """The Python number that a one-element constant holds, else None."""
        return self.const.array().item() if self.const is not None and self.const.size == 1 else None

    def replace_with(self, other: Value) -> None:
        for node, index in list(self.uses):
            node.set_input(index, other)

    def __repr__(self) -> str:
        return f"<{self.name or ('constant' if self.const else 'value')} {self.type}>"


class Traits:
    """What an op declares about itself, so that no pass keeps a list of names."""

    commutative = False
    # The last bit of an operand can change the result by a whole unit, or change which element is picked.
    jumps = False
    # Each element of the result is an element of an operand, or a constant: nothing is computed or rounded.
    moves_only = False
    # The second input holds indices into the first: along `axis` if the op has one, else into the leading axes.
    looks_up = False
    # Runtimes compute it as a difference of numbers near 1, so a small result is off by an amount, not by a share.
    cancels = False
    # It is its operand times such a function.
    gates = False
    # It stretches an operand's axes of size 1, as every elementwise op does.
    broadcasts = False
    # It sums products with trained weights.
    weighted = False
    # The operands' values, and not only their shapes, may decide a size of the result.
    sized_by_values = False
    # Each node gives other numbers each time, so none is folded, merged with its twin, or computed twice.
    is_random = False

    def jumps_with(self, a: Attrs) -> bool:
        """Passes ask this. An op overrides it if its attributes decide."""
        return self.jumps


class _Boundary(Traits):
    name = "return"


class Node:
    """One application of an op. An absent optional input is None. `fused` names what rewrites merged into it."""

    __slots__ = ("after", "attrs", "before", "fused", "graph", "inputs", "op", "origin", "outputs")

    def __init__(self, op: Any, inputs: Sequence[Value | None], attrs: Attrs, types: Sequence[Type], origin: Origin):
        self.op, self.attrs, self.origin = op, attrs, origin
        self.fused: tuple[Origin, ...] = ()
        self.graph: Graph | None = None
        self.before = self.after = self
        self.inputs: list[Any] = list(inputs)
        self.outputs = [Value(dtype, shape) for dtype, shape in types]
        for output in self.outputs:
            output.producer = self
        for index, value in enumerate(inputs):
            if value is not None:
                value.uses[self, index] = None

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def set_input(self, index: int, value: Value | None) -> None:
        if self.inputs[index] is not None:
            del self.inputs[index].uses[self, index]
        self.inputs[index] = value
        if value is not None:
            value.uses[self, index] = None

    def __repr__(self) -> str:
        return f"{self.op.name}({', '.join(map(repr, self.inputs))}, {dict(self.attrs)}) -> {self.outputs}"


class Graph:
    """A model, or the body of a branch, loop or call. Each size of a model's input is an int or a bare symbol.

    A body uses only its own inputs and constants (see `capture`), though it may mention outer symbols.
    """

    def __init__(self) -> None:
        self.inputs: list[Value] = []
        self.output_names: list[str] = []
        # The positions of those that are complex in the source. See `pairs`.
        self.complex_inputs: set[int] = set()
        self.complex_outputs: set[int] = set()
        # By name, the initial values of what one call leaves for the next: the last inputs, and the last outputs.
        self.state: Mapping[str, np.ndarray] = {}
        self.notes: list[str] = []
        # What a reader suspects may make the result wrong.
        self.warnings: list[str] = []
        # Texts that the source's file carries beside the model, such as an alphabet.
        self.metadata: dict[str, str] = {}
        # The source's calls that have no node, since they follow one that could not be read.
        self.unread: list[Origin] = []
        # The dynamic sizes of axes that the source squeezes away where they are 1.
        self.squeezed: set[Size] = set()
        # The list is a ring through this node, whose inputs are the graph's outputs; so outputs count as uses.
        self.end = Node(_Boundary(), [], Attrs(), [], Origin())
        self._constants: dict[Hashable, Value] = {}
        self._length = 0

    @property
    def outputs(self) -> list[Value]:
        return self.end.inputs

    @property
    def own_inputs(self) -> list[Value]:
        """Without the state."""
        return self.inputs[: len(self.inputs) - len(self.state)]

    @property
    def own_outputs(self) -> list[Value]:
        return self.outputs[: len(self.outputs) - len(self.state)]

    def add_input(self, name: str, dtype: DTypeLike, shape: Sequence[Size]) -> Value:
        self.inputs.append(Value(dtype, shape, name))
        return self.inputs[-1]

    def add_output(self, value: Value, name: str = "") -> None:
        self.output_names.append(name or f"out{len(self.outputs)}")
        self.outputs.append(None)  # type: ignore[arg-type]
        self.end.set_input(len(self.outputs) - 1, value)

    def clear_outputs(self) -> None:
        for index in range(len(self.outputs)):
            self.end.set_input(index, None)
        self.end.inputs, self.output_names, self.complex_outputs = [], [], set()

    def constant(self, tensor: Tensor, name: str = "") -> Value:
        """The one value that stands for this data: tied weights stay tied, and equal literals are shared."""
        by_content = not name and tensor.nbytes <= _SHARED_BY_CONTENT_BYTES
        key = (tensor.dtype, tensor.shape, tensor.array().tobytes()) if by_content else tensor.key
        if key not in self._constants:
            self._constants[key] = Value(tensor.dtype, tensor.shape, name, tensor)
        return self._constants[key]

    def insert(self, node: Node, before: Node | None = None) -> None:
        self._length += 1
        limits.check("the number of nodes", self._length, limits.NODES)
        after = before or self.end
        node.graph, node.before, node.after = self, after.before, after
        node.before.after = after.before = node

    def remove(self, node: Node) -> None:
        self._length -= 1
        for index in range(len(node.inputs)):
            node.set_input(index, None)
        node.graph, node.before.after, node.after.before = None, node.after, node.before

    def __len__(self) -> int:
        return self._length

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Node]:
        node = self.end.after
        while node is not self.end:
            if node.graph is self:
                yield node
            node = node.after

    def symbols(self) -> list[Symbol]:
        return sizes.symbols_in(size for value in self.inputs for size in value.shape)

    def assumptions(self) -> list[facts.Assumption]:
        return facts.assumptions_about(self.symbols())

    def capture(self) -> list[Value]:
        """Turn the outer values that this body uses into trailing inputs, and return those outer values."""
        own = set(self.inputs)
        inner: dict[Value, Value] = {}
        for node in [*self, self.end]:
            for index, value in enumerate(node.inputs):
                if value is not None and value.const is None and value not in own:
                    if value not in inner:
                        inner[value] = self.add_input(value.name, value.dtype, value.shape)
                    node.set_input(index, inner[value])
            own.update(node.outputs)
        return list(inner)

    def copy(self, substitutions: Replacements | None = None) -> Graph:
        """An independent graph over the same weights, with some symbols replaced if asked."""
        values: Replacements = substitutions or {}
        twin, twins = Graph(), dict[Value, Value]()

        def twin_of(value: Value) -> Value:
            return twins[value] if value in twins else twin.constant(value.const, value.name)  # type: ignore[arg-type]

        def shape_of(value: Value) -> Shape:
            return substituted(value.shape, values) if values else value.shape

        for value in self.inputs:
            twins[value] = twin.add_input(value.name, value.dtype, shape_of(value))
        for node in self:
            attrs = Attrs(substituted(node.attrs, values) if values else node.attrs)
            attrs.update({name: body.copy(values) for name, body in attrs.items() if isinstance(body, Graph)})
            types = [Type(value.dtype, shape_of(value)) for value in node.outputs]
            new = Node(node.op, [value and twin_of(value) for value in node.inputs], attrs, types, node.origin)
            new.fused = node.fused
            twin.insert(new)
            for value, other in zip(node.outputs, new.outputs):
                twins[value], other.name = other, value.name
        for value, name in zip(self.outputs, self.output_names):
            twin.add_output(twin_of(value), name)
        twin.notes, twin.warnings, twin.unread = list(self.notes), list(self.warnings), self.unread
        twin.metadata, twin.squeezed, twin.state = self.metadata, self.squeezed, self.state
        twin.complex_inputs, twin.complex_outputs = set(self.complex_inputs), set(self.complex_outputs)
        return twin


def substituted(item: Any, values: Replacements) -> Any:
    """A shape, a type or attributes with symbols replaced. Bodies are left as they are."""
    if isinstance(item, Sym):
        return sizes.substitute(item, values)
    if isinstance(item, Ratio):
        return Ratio(substituted(item.numerator, values), substituted(item.denominator, values)).simplest()
    if isinstance(item, Type):
        return Type(item.dtype, substituted(item.shape, values))
    if isinstance(item, tuple):
        return tuple([substituted(part, values) for part in item])
    if isinstance(item, Attrs):
        return Attrs({name: substituted(part, values) for name, part in item.items()})
    return item


def sizes_in(item: object) -> Iterator[Sym]:
    """Every dynamic size in a shape, a type or attributes, bodies included."""
    if isinstance(item, Sym):
        yield item
    elif isinstance(item, Ratio):
        yield from sizes_in((item.numerator, item.denominator))
    elif isinstance(item, (tuple, Attrs)):
        for part in item.values() if isinstance(item, Attrs) else item:
            yield from sizes_in(part)
    elif isinstance(item, Graph):
        for node in item:
            yield from sizes_in(node.attrs)


def all_nodes(graph: Graph) -> Iterator[Node]:
    """With those inside branches and loops."""
    for node in graph:
        yield node
        for body in node.attrs.values():
            if isinstance(body, Graph):
                yield from all_nodes(body)


def sole_source(value: Value) -> Value:
    """Back through each op whose only operand that varies is this one's."""
    while value.producer is not None:
        varying = [x for x in value.producer.inputs if x is not None and x.const is None]
        if len(varying) != 1:
            break
        value = varying[0]
    return value

"""Walking a MindIR program. It is functional: branches are closures picked by a Switch, and loops are recursion."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Iterator, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from netferry import limits
from netferry.errors import Decline, Gap, InputError, UnsupportedError
from netferry.ir import Graph, Tensor, Value
from netferry.readers.mindspore.importing import Reading
from netferry.readers.mindspore.model_file import (
    ORDER,
    ModelFile,
    Stored,
    Unreadable,
    damaged,
    input_type,
    stored_type,
    text,
)
from netferry.readers.mindspore.primitives import (
    Cell,
    contents,
    in_cells,
    index_of,
    leaves,
    origin_of,
    read_primitive,
)
from netferry.readers.mindspore.scalars import as_in_example, as_tensor
from netferry.readers.request import Declared, Request
from netferry.rewrite import prune

_PACKS = ("MakeTuple", "make_list", "MakeList")
_PICKS = ("TupleGetItem", "RealTupleGetItem", "list_getitem", "ListGetItem")
_SILENT = ("Print", "JoinedStr")
PLUMBING = (*_PACKS, *_PICKS, *_SILENT, "Load", "Depend", "UpdateState", "Partial", "Switch", "raise")
Scope = MutableMapping[str, Any]


class _Closure(NamedTuple):
    function: Any
    scope: Scope
    bound: tuple[Any, ...] = ()


class _Switch(NamedTuple):
    condition: Any
    if_true: Any
    if_false: Any


class _Again(NamedTuple):
    """The result of a loop's body: the call that starts the next turn."""

    function: str
    arguments: tuple[Any, ...]


class _Raises(Exception):
    """The path being read ends in the model's own `raise`."""


class _Recurs(Exception):
    """A function that is being read is called again, so it is the head of a loop."""


class _Reached(Exception):
    """Carries the Switch at which a loop's head decides whether to go on."""


class Program:
    def __init__(self, file: ModelFile) -> None:
        self.file, self.b = file, Reading(Graph())
        self.gaps: list[Gap] = []
        self._calls: list[str] = []
        self._loop_heads: set[str] = set()
        self._open_loops: list[str] = []
        self._steps = 0
        self._first_uses: dict[str, Any] = {}
        # A constant is stored once, in whichever graph came first.
        self._constants = {
            node.output[0]: node.attribute[0]
            for graph in file.functions.values()
            for node in graph.node
            if node.op_type == "Constant" and node.output and node.attribute
        }

    def read(self, request: Request) -> Graph:
        graph, main = self.b.graph, self.file.main
        scope: Scope = {}
        for function in self.file.functions.values():
            for message in function.parameter:
                name, tensor = text(message.ref_key or message.name).split(":")[-1], self.file.tensor(message)
                scope[message.name] = Cell(graph.constant(tensor, name) if isinstance(tensor, Tensor) else tensor, None)
        inputs = iter(
            request.add_inputs(graph, [_declared(info) for info in main.input if input_type(info) is not ORDER])
        )
        arguments = [ORDER if input_type(info) is ORDER else Cell(next(inputs), graph) for info in main.input]
        try:
            for result in leaves(contents(self._call(_Closure(main, scope), arguments))):
                if result is not None and result is not ORDER:
                    graph.add_output(as_tensor(self.b, result))
        except _Raises:
            raise InputError("the model raises an error for inputs of these sizes. Give others with --input.") from None
        except Decline as reason:
            self.gaps.append(
                Gap("the code after " + (self.b.origin.op or "the inputs"), str(self.b.origin), str(reason))
            )
        except InputError:
            # A stand-in's type is partly a guess, which later ops may reject.
            if not any(node.op.name == "opaque" for node in graph):
                raise
            raise self._refusal() from None
        if self.gaps:
            raise self._refusal()
        if not graph.outputs:
            raise InputError("the model returns no tensor. Export a network that returns its results.")
        if self.file.has_bfloat16:
            graph.notes.append("bfloat16 tensors were widened to float32")
        prune(graph)
        return graph

    def _refusal(self) -> UnsupportedError:
        unread = [node for node in self.b.graph if node.op.name == "opaque"]
        gaps = [Gap(node.origin.op, str(node.origin), node.attrs.reason, node.attrs.remedy) for node in unread]
        return UnsupportedError.listing("The MindSpore model cannot be read:", [*dict.fromkeys(gaps + self.gaps)])

    def _lookup(self, name: str, scope: Scope) -> Any:
        if name in scope:
            return scope[name]
        if name in self._constants:
            if name not in self._first_uses:
                self._first_uses[name] = self._constant(self.file.value(self._constants[name]))
            # Equal constants may share one name, so after a write in place it is unknown what the name stands for.
            first = self._first_uses[name]
            return Cell(first.value, self.b.graph, first.group) if isinstance(first, Cell) else first
        if name in self.file.functions:
            return _Closure(self.file.functions[name], scope)
        raise damaged(f"the value {text(name)!r} is used but never defined")

    def _constant(self, item: Any) -> Any:
        if type(item) is tuple:
            return tuple([self._constant(part) for part in item])
        return Cell(self.b.const(item), self.b.graph) if isinstance(item, Tensor) else item

    def _run(self, closure: _Closure, arguments: Sequence[Any], to_switch: bool = False) -> Any:
        function = closure.function
        if len(arguments) != len(function.input):
            raise damaged(f"a graph takes {len(function.input)} inputs, and is called with {len(arguments)}")
        own = {info.name: item for info, item in zip(function.input, arguments)}
        scope = ChainMap(own, closure.scope) if self._calls else {**closure.scope, **own}
        self._steps += len(function.node) + 1
        limits.check("the number of nodes, with calls expanded", self._steps, limits.NODES)
        limits.check("the nesting of calls", len(self._calls), limits.NESTING)
        self._calls.append(function.name)
        try:
            for node in function.node:
                if node.op_type == "Constant":
                    continue
                if len(node.output) != 1:
                    raise damaged("a node does not have exactly one result")
                inputs = [self._lookup(name, scope) for name in node.input]
                target = text(node.op_type).removeprefix("REF::")
                if target in self.file.primitives or target == node.op_type:
                    scope[node.output[0]] = self._primitive(node, target, inputs)
                    continue
                callee = self._lookup(target, scope)
                if to_switch and isinstance(callee, _Switch):
                    if not _is_tail_call(function, node):
                        raise Decline("the model calls itself in a way that is not a plain while loop")
                    raise _Reached(callee, inputs)
                scope[node.output[0]] = self._call(callee, inputs)
            return self._lookup(function.output[0].name, scope)
        finally:
            self._calls.pop()

    def _primitive(self, node: Any, target: str, inputs: list[Any]) -> Any:
        name, settings = self.file.primitives.get(target) or (target, None)
        if settings is None:
            settings = self.file.settings(item for item in node.attribute if item.name != "shape")
        if name in PLUMBING:
            try:
                return self._plumbing(name, inputs)
            except (TypeError, IndexError, AttributeError):
                raise damaged(f"{name} has inputs that it cannot take") from None
        if name == "Custom":
            name = str(settings.get("func_name", name))
        b = self.b
        b.origin = origin_of(name, text(node.scope), settings)
        b.stored = next((stored_type(item) for item in node.attribute if item.name == "shape"), None)
        result = read_primitive(b, name, inputs, settings, self.gaps)
        if isinstance(result, Cell) and isinstance(value := result.value, Value) and value.producer and not value.name:
            value.name = text(node.scope).removeprefix("Default/")
        return result

    def _plumbing(self, name: str, inputs: list[Any]) -> Any:
        if name in _PACKS:
            return tuple(inputs)
        if name in _PICKS:
            return inputs[0] if isinstance(inputs[0], Unreadable) else inputs[0][index_of(inputs[1])]
        if name == "Load":
            # What was loaded stays as it is when the tensor is later written to.
            return Cell(inputs[0].value, None) if isinstance(inputs[0], Cell) else inputs[0]
        if name == "Partial":
            return inputs[0]._replace(bound=(*inputs[0].bound, *inputs[1:]))
        if name == "Switch":
            return _Switch(*inputs)
        if name == "raise":
            raise _Raises
        return inputs[0] if name == "Depend" else ORDER

    def _call(self, callee: Any, arguments: Sequence[Any]) -> Any:
        if isinstance(callee, _Switch):
            return self._branch(callee, arguments)
        if not isinstance(callee, _Closure):
            raise Decline("it calls a function that is chosen as the model runs, such as a cell indexed by a tensor")
        name, arguments = callee.function.name, (*callee.bound, *arguments)
        if name in self._open_loops:
            return _Again(name, arguments)
        if name not in self._loop_heads:
            if name in self._calls:
                self._loop_heads.add(name)
                raise _Recurs(name)
            try:
                return self._run(callee, arguments)
            except _Recurs as recursion:
                if recursion.args[0] != name:
                    raise
        return self._loop(callee, arguments)

    @contextlib.contextmanager
    def _body(self) -> Iterator[Reading]:
        outer, self.b = self.b, Reading(Graph(), self.b.origin)
        try:
            yield self.b
        finally:
            self.b = outer

    def _condition(self, switch: _Switch) -> Value:
        return self.b.reshape(self.b.cast(as_tensor(self.b, contents(switch.condition)), bool), ())

    def _branch(self, switch: _Switch, arguments: Sequence[Any]) -> Any:
        condition = self._condition(switch)
        taken = condition.scalar()
        if taken is None:
            try:
                return self._both_ways(condition, switch, arguments)
            except (Decline, InputError):
                # A test of sizes can still go the way of the example inputs, as a recorded assumption.
                if (taken := as_in_example(condition)) is None:
                    raise
        return self._call(switch.if_true if taken else switch.if_false, arguments)

    def _both_ways(self, condition: Value, switch: _Switch, arguments: Sequence[Any]) -> Any:
        bodies, results = [], []
        for callee, other in ((switch.if_true, switch.if_false), (switch.if_false, switch.if_true)):
            try:
                with self._body() as body:
                    results.append(self._call(callee, arguments))
            except _Raises:
                if as_in_example(condition) is (callee is switch.if_true):
                    raise
                return self._call(other, arguments)
            bodies.append(body)
        self.b.origin = origin_of("Switch", "", {})
        fresh: list[Cell] = []
        merged = self._merged(bodies, results[0], results[1], fresh)
        for body in bodies:
            prune(body.graph)
        captures = [value for body in bodies for value in body.graph.capture()]
        if fresh:
            pairs = zip(bodies[0].graph.outputs, bodies[1].graph.outputs)
            if any((x.dtype, x.rank) != (y.dtype, y.rank) for x, y in pairs):
                raise Decline("its branches give results of different dtypes or ranks")
            for cell, value in zip(fresh, self.b.if_(condition, captures, bodies[0].graph, bodies[1].graph)):
                cell.value = value
        return merged

    def _merged(self, bodies: list[Reading], first: Any, second: Any, fresh: list[Cell]) -> Any:
        """One result for both branches. Each part that differs becomes an output of the bodies, and a cell to fill."""
        if isinstance(first, _Again) or isinstance(second, _Again):
            if type(first) is not type(second) or first.function != second.function:
                raise Decline("a loop is left by break or return; put that test in the loop's condition")
            return _Again(first.function, self._merged(bodies, first.arguments, second.arguments, fresh))
        if type(first) is type(second) is tuple and len(first) == len(second):
            return tuple([self._merged(bodies, x, y, fresh) for x, y in zip(first, second)])
        if _unchanged(first, second):
            return first
        for body, item in zip(bodies, (first, second)):
            body.graph.add_output(as_tensor(body, contents(item)))
        fresh.append(Cell(None, self.b.graph))
        return fresh[-1]

    def _head(self, head: _Closure, arguments: Sequence[Any]) -> tuple[_Switch, list[Any]]:
        """Read a loop's head up to its test."""
        try:
            self._run(head, arguments, to_switch=True)
        except _Reached as reached:
            return reached.args[0], reached.args[1]
        raise Decline("the model calls itself in a way that is not a plain while loop")

    def _turn(self, head: _Closure, switch: _Switch, inputs: Sequence[Any]) -> tuple[Any, ...]:
        """Read a loop's body once, and return the arguments of the next turn."""
        self._open_loops.append(head.function.name)
        try:
            result = self._call(switch.if_true, inputs)
        finally:
            self._open_loops.pop()
        if not isinstance(result, _Again) or result.function != head.function.name:
            raise Decline("a loop is left by break or return; put that test in the loop's condition")
        return result.arguments

    def _loop(self, head: _Closure, arguments: tuple[Any, ...]) -> Any:
        """Unroll while the test is known, and make a loop op of the rest."""
        for turns in range(limits.UNROLLED_STEPS + 1):
            switch, inputs = self._head(head, arguments)
            condition = self._condition(switch)
            if not condition.scalar():
                break
            limits.check("the number of turns of a loop", turns + 1, limits.UNROLLED_STEPS)
            before = _deciding(arguments)
            arguments = self._turn(head, switch, inputs)
            if _deciding(arguments) == before:
                raise damaged("a loop never ends")
        if condition.scalar() is None:
            switch, inputs = self._head(head, self._loop_op(head, arguments, condition))
        return self._call(switch.if_false, inputs)

    def _loop_op(self, head: _Closure, arguments: tuple[Any, ...], condition: Value) -> tuple[Any, ...]:
        # Weights and settings are arguments too, so carry only what a turn is seen to change.
        initial, carried = leaves(arguments), dict[int, Value]()
        while True:
            with self._body() as body:
                body.graph.add_input("turn", np.int64, ())
                own = {n: body.graph.add_input("", x.dtype, x.shape) for n, x in carried.items()}
                current = _replaced(arguments, own, body.graph)
                following = self._turn(head, *self._head(head, current))
                again = self._condition(self._head(head, following)[0])
            before, after = leaves(current), leaves(following)
            self.b.origin = origin_of("while", "", {})
            if len(before) != len(after):
                raise Decline("a list grows or shrinks in the loop")
            changed = [n for n in range(len(before)) if n not in carried and not _unchanged(before[n], after[n])]
            if not changed:
                break
            carried |= {n: as_tensor(self.b, contents(initial[n])) for n in changed}
        body.graph.add_output(again)
        for index, start in carried.items():
            body.graph.add_output(result := as_tensor(body, contents(after[index])))
            if result.type != start.type:
                raise Decline(f"a variable changes from {start.type} to {result.type} in the loop")
        prune(body.graph)
        results = self.b.loop(None, condition, [*carried.values(), *body.graph.capture()], body.graph, len(carried))
        return _replaced(arguments, dict(zip(carried, results)), self.b.graph)


def _declared(info: Any) -> Declared:
    name, stored = text(info.name).split(":")[-1], input_type(info)
    if not isinstance(stored, Stored):
        raise UnsupportedError(f"input {name!r} is not a bool, integer or float tensor. Export with such inputs only.")
    return Declared(name, stored.dtype, stored.shape)


def _is_tail_call(function: Any, call: Any) -> bool:
    """Whether the function returns this call's result, with nothing but ordering after it."""
    kept = {node.output[0]: node.input[0] for node in function.node if "Depend" in text(node.op_type) and node.input}
    name = function.output[0].name
    while name in kept:
        name = kept.pop(name)
    return bool(name == call.output[0])


def _deciding(arguments: tuple[Any, ...]) -> list[Any]:
    """All that a test can depend on if it is known before the model runs. Of a computed float, that is its type."""
    items = [item.value if isinstance(item, Cell) else item for item in leaves(arguments)]
    return [x.type if isinstance(x, Value) and x.const is None and x.dtype.kind == "f" else x for x in items]


def _unchanged(first: Any, second: Any) -> bool:
    if isinstance(first, Cell) and isinstance(second, Cell):
        return first.value is second.value
    return first is second or (type(first) is type(second) and not isinstance(first, tuple) and first == second)


def _replaced(item: Any, values: dict[int, Value], body: Graph) -> Any:
    """A nested tuple with some of its leaves, counted in order, replaced."""
    numbers = iter(range(len(leaves(item))))

    def walk(part: Any) -> Any:
        if type(part) is tuple:
            return tuple([walk(inner) for inner in part])
        return in_cells(values.get(next(numbers), part), body)

    return walk(item)

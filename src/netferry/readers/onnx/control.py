"""If, Loop and Scan; and sequences and optionals, which exist only while the model is read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from netferry import limits
from netferry.errors import Decline
from netferry.ir import Graph, Size, Value, facts, sizes
from netferry.ir.ratio import Ratio
from netferry.ops import Builder, known
from netferry.readers.onnx.importer import Call, constant, imports
from netferry.readers.onnx.live import INDEX

# (builder, iteration, carried values) -> (next condition, ...carried values, ...values to stack)
Step = Callable[[Builder, Value, Sequence[Any]], Sequence[Any]]
# Longer loops stay loops, for the targets that have them.
_SHORT_LOOP = 64
_RELATIONS = {"eq": "==", "ne": "!=", "gt": ">", "lt": "<", "ge": ">=", "le": "<="}


def _decided(condition: Value, depth: int = 0) -> bool | None:
    """The value of a condition on constants and input sizes. What the example's sizes settle becomes an assumption."""
    node = condition.producer
    if node is None or depth > limits.NESTING or sizes.product(condition.shape) != 1:
        return None if condition.scalar() is None else bool(condition.scalar())
    name = node.op.name
    operands: list[Any] = [known(x) for x in node.inputs] if name in (*_RELATIONS, "cast") else [None]
    if all(items is not None for items in operands):
        difference = (Ratio.of(operands[0].item()) - (0 if name == "cast" else operands[1].item())).numerator
        return None if sizes.example(difference) is None else facts.decide(difference, _RELATIONS.get(name, "!="), 0)
    if name in ("reshape", "cast", "logical_not", "logical_and", "logical_or") and node.inputs[0].dtype == bool:
        parts = [_decided(x, depth + 1) for x in node.inputs]
        if None not in parts:
            return not parts[0] if name == "logical_not" else any(parts) if name == "logical_or" else all(parts)
    return None


def _finished(n: Call, body: Graph, results: Sequence[Any]) -> None:
    for result in results:
        if not isinstance(result, Value):
            raise Decline("a sequence passes through it, and its condition is not known before the model runs")
        body.add_output(result)
    if gap := next((node for node in body if node.op.name == "opaque"), None):
        raise Decline(f"{gap.origin.op} in its body cannot be read: {gap.attrs.reason}")
    if n.scope.model.untyped.intersection(x for node in [*body, body.end] for x in node.inputs):
        raise Decline("its body uses the result of an op that cannot be read")


@imports("If")
def _if(b: Builder, n: Call, condition: Value) -> tuple[Any, ...]:
    branches, taken = (n["then_branch"], n["else_branch"]), _decided(condition)
    if taken is not None:
        return tuple(n.scope.body(branches[not taken], []))
    bodies = Graph(), Graph()
    for body, branch in zip(bodies, branches):
        _finished(n, body, n.scope.body(branch, [], Builder(body, b.origin)))
    if any(x.rank != y.rank for x, y in zip(bodies[0].outputs, bodies[1].outputs)):
        raise Decline("its branches give results of different ranks")
    return tuple(b.if_(b.reshape(condition, ()), bodies[0].capture() + bodies[1].capture(), *bodies))


def repeat(
    b: Builder, n: Call, step: Step, trips: Value | None, condition: Value | None, carried: Sequence[Any]
) -> list[Any]:
    """The final carried values, then the stacks. A short loop that constants decide is unrolled."""
    most = None if trips is None else trips.scalar()
    needs_unrolling = not all(isinstance(value, Value) for value in carried)
    if most is not None and (most <= _SHORT_LOOP or needs_unrolling):
        going, state, rows = condition is None or condition.scalar(), list(carried), list[Sequence[Value]]()
        while going and len(rows) < most:
            n.scope.model.unrolled_steps += 1
            limits.check("the number of unrolled loop steps", n.scope.model.unrolled_steps, limits.UNROLLED_STEPS)
            again, *results = step(b, b.const(len(rows)), state)
            going, state = again.scalar(), results[: len(state)]
            rows.append(results[len(state) :])
        if rows and (going is not None or len(rows) == most):
            return state + [b.stack(column, 0) for column in zip(*rows)]
    if needs_unrolling:
        raise Decline("it carries a sequence, and its number of iterations is not constant")
    return _loop(b, n, step, trips, condition, carried)


def _loop(
    b: Builder, n: Call, step: Step, trips: Value | None, condition: Value | None, carried: Sequence[Value]
) -> list[Value]:
    """The body is read again until it is known which sizes of the carried values vary."""
    shapes, varying = [list(value.shape) for value in carried], set[Size]()
    while True:
        body = Graph()
        iteration = body.add_input("iteration", INDEX, ())
        state = [body.add_input("", value.dtype, shape) for value, shape in zip(carried, shapes)]
        inner = Builder(body, b.origin)
        again, *results = step(inner, iteration, state)
        _finished(n, body, [inner.reshape(again, ()), *results])
        if any(x.rank != y.rank for x, y in zip(state, results)):
            raise Decline("the rank of a carried value changes between iterations")
        changed = [
            (shape, axis)
            for shape, result in zip(shapes, results)
            for axis, size in enumerate(shape)
            if size != result.shape[axis] and size not in varying
        ]
        if not changed:
            return b.loop(trips, condition, [*carried, *body.capture()], body, len(carried))
        for shape, axis in changed:
            shape[axis] = sizes.symbol("size", low=0)
            varying.add(shape[axis])


@imports("Loop")
def _source_loop(b: Builder, n: Call, trips: Any = None, condition: Any = None, *carried: Any) -> tuple[Any, ...]:
    def step(inner: Builder, iteration: Value, state: Sequence[Any]) -> list[Any]:
        # The body runs only while the condition is true. onnxruntime heeds it even if the node has none to start with.
        return n.scope.body(n["body"], [iteration, inner.const(True), *state], inner)

    trips, condition = (None if value is None else b.reshape(value, ()) for value in (trips, condition))
    return tuple(repeat(b, n, step, trips, condition, carried))


@imports("Scan")
def _scan(b: Builder, n: Call, *operands: Value) -> tuple[Any, ...]:
    if n.version < 9:
        raise Decline("the batched Scan of opset 8 is not supported; export with opset 9 or later")

    def each(name: str) -> Sequence[int]:
        return n.get(name) or [0] * (len(operands) + len(n.outputs))

    count = len(operands) - n["num_scan_inputs"]
    scanned = [b.move(x, axis, 0) for x, axis in zip(operands[count:], each("scan_input_axes"))]
    scanned = [b.flip(x, [0]) if back else x for x, back in zip(scanned, each("scan_input_directions"))]

    def step(inner: Builder, iteration: Value, state: Sequence[Any]) -> list[Any]:
        rows = [row_at(inner, x, iteration) for x in scanned]
        return [inner.const(True), *n.scope.body(n["body"], [*state, *rows], inner)]

    results = repeat(b, n, step, b.const(scanned[0].shape[0], INDEX), None, operands[:count])
    stacks = [with_length(b, x, scanned[0].shape[0]) for x in results[count:]]
    stacks = [b.flip(x, [0]) if back else x for x, back in zip(stacks, each("scan_output_directions"))]
    return (*results[:count], *(b.move(x, 0, axis) for x, axis in zip(stacks, each("scan_output_axes"))))


def row_at(b: Builder, x: Value, index: Value) -> Value:
    return b.take(x, index) if index.const is None else b.select(x, 0, index.scalar())


def with_length(b: Builder, stack: Value, length: Size) -> Value:
    """A loop's stack, whose length the caller knows better than the loop does."""
    return b.reshape(stack, (length, *stack.shape[1:]))


def _position(position: Value | None, default: int) -> int:
    return default if position is None else constant(position, "position in the sequence")[0]


@imports("SequenceConstruct", "SequenceEmpty")
def _sequence(b: Builder, n: Call, *items: Value) -> list[Value]:
    n.ignore("dtype")
    return list(items)


@imports("SequenceAt")
def _sequence_at(b: Builder, n: Call, items: list[Value], position: Value) -> Value:
    return items[_position(position, 0)]


@imports("SequenceInsert")
def _sequence_insert(b: Builder, n: Call, items: list[Value], x: Value, position: Value | None = None) -> list[Value]:
    at = _position(position, len(items))
    return [*items[:at], x, *items[at:]]


@imports("SequenceErase")
def _sequence_erase(b: Builder, n: Call, items: list[Value], position: Value | None = None) -> list[Value]:
    rest = list(items)
    del rest[_position(position, -1)]
    return rest


@imports("SequenceLength")
def _sequence_length(b: Builder, n: Call, items: list[Value]) -> Value:
    return b.const(len(items))


@imports("ConcatFromSequence")
def _concat_from_sequence(b: Builder, n: Call, items: list[Value]) -> Value:
    return (b.stack if n.get("new_axis", 0) else b.concat)(items, n["axis"])


@imports("SplitToSequence")
def _split_to_sequence(b: Builder, n: Call, x: Value, split: Value | None = None) -> list[Value]:
    axis, keep = n.get("axis", 0), n.get("keepdims", 1)
    if split is not None and split.rank:
        return b.split(x, axis, n.sizes(split))
    length, each = x.shape[axis], 1 if split is None else n.sizes(split, 1)[0]
    count = facts.fixed(sizes.ceil_div(length, each), "the number of parts")
    limits.check("the number of parts", count, limits.UNROLLED_STEPS)
    if split is None and not keep:
        return b.unstack(x, axis)
    return b.split(x, axis, [each] * (count - 1) + [length - each * (count - 1)])


@imports("Identity", "Optional", "OptionalGetElement")
def _identity(b: Builder, n: Call, x: Any = None) -> Any:
    n.ignore("type")
    return x


@imports("OptionalHasElement")
def _has_element(b: Builder, n: Call, x: Any = None) -> Value:
    return b.const(x is not None)

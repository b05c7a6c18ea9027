"""If, Loop and Scan; and sequences and optionals, which exist only while the model is read."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from netferry import limits
from netferry.errors import Decline, InputError
from netferry.formats.onnx import proto
from netferry.ir import Graph, Size, Value, facts, sizes
from netferry.ir.graph import sole_source
from netferry.ir.ratio import Ratio
from netferry.ops import Builder, known
from netferry.ops.attributes import expect
from netferry.readers.common import loops
from netferry.readers.common.operands import one_int
from netferry.readers.onnx.live import INDEX
from netferry.readers.onnx.table import Call, Held, imports

# (builder, iteration, carried values) -> (next condition, ...carried values, ...values to stack)
Step = Callable[[Builder, Value, Sequence[Held]], Sequence[Held]]
# Longer loops stay loops, for the targets that have them.
_SHORT_LOOP = 64
_RELATIONS = {"eq": "==", "ne": "!=", "gt": ">", "lt": "<", "ge": ">=", "le": "<="}


def decided(condition: Value, depth: int = 0) -> bool | None:
    """The value of a condition on constants and input sizes. What the example's sizes settle becomes an assumption."""
    node = condition.producer
    if node is None or depth > limits.NESTING or sizes.product(condition.shape) != 1:
        return None if condition.scalar() is None else bool(condition.scalar())
    name = node.op.name
    operands = [known(x) for x in node.inputs] if name in (*_RELATIONS, "cast") else []
    numbers = [items.item() for items in operands if items is not None]
    if numbers and len(numbers) == len(operands):
        difference = (Ratio.of(numbers[0]) - (0 if name == "cast" else numbers[1])).numerator
        return None if sizes.example(difference) is None else facts.decide(difference, _RELATIONS.get(name, "!="), 0)
    if name in ("reshape", "cast", "logical_not", "logical_and", "logical_or") and node.inputs[0].dtype == bool:
        parts = [decided(x, depth + 1) for x in node.inputs]
        if None not in parts:
            return not parts[0] if name == "logical_not" else any(parts) if name == "logical_or" else all(parts)
    return None


def _outputs(n: Call, body: Graph, results: Sequence[Held]) -> list[Value]:
    """The results of a body that stays one, if they can be its outputs."""
    found = tensors(results)
    if gap := next((node for node in body if node.op.name == "opaque"), None):
        raise Decline(f"{gap.origin.op} in its body cannot be read: {gap.attrs.reason}")
    if n.scope.model.untyped.intersection([*found, *(x for node in body for x in node.inputs)]):
        raise Decline("its body uses the result of an op that cannot be read")
    return found


def tensors(items: Sequence[Held]) -> list[Value]:
    found = [item for item in items if isinstance(item, Value)]
    if len(found) < len(items):
        raise Decline("a sequence passes through it, and its condition is not known before the model runs")
    return found


@imports("If")
def _if(b: Builder, n: Call, condition: Value) -> tuple[Held, ...]:
    branches, taken = [n.required(name, proto.Graph) for name in ("then_branch", "else_branch")], decided(condition)
    if taken is not None:
        return tuple(n.scope.body(branches[not taken], []))
    builders, switch, needs = (loops.inside(b), loops.inside(b)), _switch(b, condition), []
    remedy = f"Input {switch!r} picks a branch, and the sizes must suit both. --fix {switch}=VALUE keeps only one."
    for inner, branch in zip(builders, branches):
        try:
            results = n.scope.body(branch, [], inner)
        except InputError as error:
            if not switch:
                raise
            raise InputError(f"{remedy} In one of them, {error}") from error
        for value in _outputs(n, inner.graph, results):
            inner.graph.add_output(value)
        needs.append({fact for fact in b.graph.assumptions() if fact.relation == "=="})
    if switch and needs[0] != needs[1]:
        b.graph.warnings.append(remedy)
    return tuple(loops.branch(b, condition, builders[0].graph, builders[1].graph))


def _switch(b: Builder, condition: Value) -> str:
    """The name of the one-element input that alone decides the condition, if there is one."""
    condition = sole_source(condition)
    return condition.name if condition in b.graph.inputs and sizes.product(condition.shape) == 1 else ""


def repeat(
    b: Builder, n: Call, step: Step, trips: Value | None, condition: Value | None, carried: Sequence[Held]
) -> Sequence[Held]:
    """The final carried values, then the stacks. A short loop that constants decide is unrolled."""
    most = None if trips is None else trips.scalar()
    needs_unrolling = not all(isinstance(value, Value) for value in carried)
    if most is not None and (most <= _SHORT_LOOP or needs_unrolling):
        going, state, rows = condition is None or condition.scalar(), list(carried), list[Sequence[Value]]()
        while going and len(rows) < most:
            n.scope.model.unrolled_steps.spend()
            again, *results = step(b, b.const(len(rows)), state)
            going, state = tensors([again])[0].scalar(), results[: len(state)]
            rows.append(tensors(results[len(state) :]))
        if rows and (going is not None or len(rows) == most):
            return [*state, *loops.stacked(b, rows)]
    if needs_unrolling:
        raise Decline("it carries a sequence, and its number of iterations is not constant")
    return loops.settled_loop(
        b, trips, condition, tensors(carried), lambda inner, *state: _outputs(n, inner.graph, step(inner, *state))
    )


def _body(n: Call, inner: Builder, inputs: Sequence[Held], fewest_outputs: int) -> list[Held]:
    results = n.scope.body(n.required("body", proto.Graph), inputs, inner)
    expect(
        len(results) >= fewest_outputs, "the number of its body's outputs", len(results), f"{fewest_outputs} or more"
    )
    return results


@imports("Loop")
def _loop(
    b: Builder, n: Call, trips: Value | None = None, condition: Value | None = None, *carried: Held
) -> tuple[Held, ...]:
    def step(inner: Builder, iteration: Value, state: Sequence[Held]) -> list[Held]:
        # The body runs only while the condition is true. onnxruntime heeds it even if the node has none to start with.
        return _body(n, inner, [iteration, inner.const(True), *state], 1 + len(state))

    trips, condition = (None if value is None else b.reshape(value, ()) for value in (trips, condition))
    return tuple(repeat(b, n, step, trips, condition, carried))


@imports("Scan")
def _scan(b: Builder, n: Call, *operands: Value) -> tuple[Held, ...]:
    if n.version < 9:
        raise Decline("the batched Scan of opset 8 is not supported; export with opset 9 or later")

    def each(name: str) -> Sequence[int]:
        return [*n.each(name, int), *[0] * (len(operands) + len(n.outputs))]

    count = len(operands) - n.required("num_scan_inputs", int)
    expect(0 <= count < len(operands), "num_scan_inputs", len(operands) - count, f"1 to {len(operands)}")
    scanned = [b.move(x, axis, 0) for x, axis in zip(operands[count:], each("scan_input_axes"))]
    scanned = [b.flip(x, [0]) if back else x for x, back in zip(scanned, each("scan_input_directions"))]

    def step(inner: Builder, iteration: Value, state: Sequence[Held]) -> list[Held]:
        rows = [row_at(inner, x, iteration) for x in scanned]
        return [inner.const(True), *_body(n, inner, [*state, *rows], count)]

    results = repeat(b, n, step, b.const(scanned[0].shape[0], INDEX), None, operands[:count])
    stacks = [with_length(b, x, scanned[0].shape[0]) for x in tensors(results[count:])]
    stacks = [b.flip(x, [0]) if back else x for x, back in zip(stacks, each("scan_output_directions"))]
    return (*results[:count], *(b.move(x, 0, axis) for x, axis in zip(stacks, each("scan_output_axes"))))


def row_at(b: Builder, x: Value, index: Value) -> Value:
    return b.take(x, index) if index.const is None else b.select(x, 0, index.scalar())


def with_length(b: Builder, stack: Value, length: Size) -> Value:
    """A loop's stack, whose length the caller knows better than the loop does."""
    return b.reshape(stack, (length, *stack.shape[1:]))


def _position(position: Value | None, default: int, count: int) -> int:
    at = default if position is None else one_int(position, "position in the sequence")
    expect(-count <= at < count, "its position", at, f"one of the sequence's {count}")
    return at


@imports("SequenceConstruct SequenceEmpty")
def _sequence(b: Builder, n: Call, *items: Value) -> list[Value]:
    n.ignore("dtype")
    return list(items)


@imports("SequenceAt")
def _sequence_at(b: Builder, n: Call, items: list[Value], position: Value) -> Value:
    return items[_position(position, 0, len(items))]


@imports("SequenceInsert")
def _sequence_insert(b: Builder, n: Call, items: list[Value], x: Value, position: Value | None = None) -> list[Value]:
    at = _position(position, len(items), len(items) + 1)
    return [*items[:at], x, *items[at:]]


@imports("SequenceErase")
def _sequence_erase(b: Builder, n: Call, items: list[Value], position: Value | None = None) -> list[Value]:
    rest = list(items)
    del rest[_position(position, -1, len(items))]
    return rest


@imports("SequenceLength")
def _sequence_length(b: Builder, n: Call, items: list[Value]) -> Value:
    return b.const(len(items))


@imports("ConcatFromSequence")
def _concat_from_sequence(b: Builder, n: Call, items: list[Value]) -> Value:
    return (b.stack if n.get("new_axis", 0) else b.concat)(items, n.required("axis", int))


@imports("SplitToSequence")
def _split_to_sequence(b: Builder, n: Call, x: Value, split: Value | None = None) -> list[Value]:
    axis, keep = b.axis(n.get("axis", 0), x.rank), n.flag("keepdims", True)
    if split is not None and split.rank:
        return b.split(x, axis, n.sizes(split))
    length, each = x.shape[axis], 1 if split is None else n.size(split, 1)
    expect(facts.holds(each, "<", 1) is not True, "its split", each, "at least 1")
    count = facts.fixed(sizes.ceil_div(length, each), "the number of parts")
    limits.check("the number of parts", count, limits.UNROLLED_STEPS)
    if split is None and not keep:
        return b.unstack(x, axis)
    return b.split(x, axis, [each] * (count - 1) + [length - each * (count - 1)])


@imports("Identity Optional OptionalGetElement")
def _identity(b: Builder, n: Call, x: Held = None) -> Held:
    n.ignore("type")
    return x


@imports("OptionalHasElement")
def _has_element(b: Builder, n: Call, x: Held = None) -> Value:
    return b.const(x is not None)

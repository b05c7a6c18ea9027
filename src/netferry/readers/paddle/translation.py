"""The walk over a program, which hands each op to its importer."""

from __future__ import annotations

import functools
from collections import ChainMap, Counter
from collections.abc import Sequence

import numpy as np

from netferry import limits
from netferry.errors import Decline, InputError
from netferry.ir import Graph, Origin, Tensor, Type, Value, sizes
from netferry.ops import bindings
from netferry.ops.attributes import Invalid
from netferry.readers.common import guard, loops
from netferry.readers.common.operands import Complex, add_output, taken_inputs
from netferry.readers.common.stand_ins import guessed_type
from netferry.readers.paddle import control
from netferry.readers.paddle.importers.fourier import COMPLEX, on_complex
from netferry.readers.paddle.program import READABLE, Block, Operation, Program, Slot, Stored, dtype_of, names_in
from netferry.readers.paddle.scope import Held, Scope, Unavailable, flattened
from netferry.readers.paddle.table import IMPORTERS, Context, apply
from netferry.readers.request import Declared, Request

STRUCTURAL = {"if": control.read_if, "while": control.read_while}
_FILLS = ("full", "full_with_tensor", "assign_value")
_LITERALS = ("full", "full_int_array")


def translate(program: Program, weights: dict[str, Tensor], request: Request) -> Graph:
    if not program.outputs:
        raise InputError(
            "the Paddle program has no outputs: it is truncated, or not an inference model. "
            "Export it again with paddle.jit.save or paddle.static.save_inference_model."
        )
    graph, scope = Graph(), Scope(ChainMap())
    values = request.add_inputs(graph, [_declared(program, *pair) for pair in program.inputs])
    b = Context(graph, Origin("feed"))
    scope.variables.update({variable: x for (_, variable), x in zip(program.inputs, taken_inputs(b, values))})
    for name, variable in program.parameters:
        if weights[name].dtype.kind == "c":
            array = weights[name].array()
            scope.variables[variable] = Complex(b.const(array.real.copy()), b.const(array.imag.copy()))
        else:
            scope.variables[variable] = graph.constant(weights[name], name)
    if any(isinstance(stored, Stored) and stored.dtype == "bfloat16" for stored in program.types.values()):
        graph.notes.append("The model's bfloat16 tensors are computed in float32.")
    translator = Translator(program)
    translator.run(program.main, graph, scope)
    b.origin = Origin("fetch")
    for name, variable in program.outputs:
        try:
            value = scope.get(variable)
            if not isinstance(value, (Value, Complex)):
                raise Decline(f"output {name!r} is a list; make it one tensor in the model")
        except Decline as reason:
            [value] = b.opaque([], [_type(program.types.get(variable))], str(reason))
        add_output(b, value, name)
    return graph


def _declared(program: Program, name: str, variable: str) -> Declared:
    stored = program.types.get(variable)
    if not isinstance(stored, Stored):
        raise InputError(f"input {name!r} is not a dense tensor. Export the model with tensors as its inputs.")
    if stored.dtype not in READABLE and stored.dtype not in COMPLEX:
        raise InputError(f"input {name!r} has dtype {stored.dtype}. Export the model with float32 inputs.")
    dtype = np.dtype(stored.dtype) if stored.dtype in COMPLEX else dtype_of(stored.dtype)
    return Declared(name, dtype, [None if size < 0 else size for size in stored.shape])


class Translator:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.used = {variable for _, variable in program.outputs}
        self._literals, self._writes = set(), Counter[Slot]()
        for op in program.main.walk():
            self.used.update(names_in([*op.operands, *op.variable_attrs.values()]))
            self.used.update(name for body in op.bodies for name in body.yields)
            self._writes.update(op.results)
            if op.kind in _LITERALS:
                self._literals.update(names_in(op.results))
        self._steps, self.types_hold, self._has_gaps = loops.Budget("the number of ops read", limits.NODES), True, False

    def run(self, block: Block, graph: Graph, scope: Scope) -> None:
        b = Context(graph)
        b.pir_version = self.program.pir_version
        for op in block.operations:
            self._steps.spend()
            b.origin = Origin(op.name, op.modules, op.location, dict(op.attrs))
            b.wanted = [not self.used.isdisjoint(names_in([slot])) for slot in op.results]
            gap = functools.partial(self._gap, b, op, scope)
            try:
                results = guard.attempt(b, functools.partial(self._results, b, op, scope), gap)
            except InputError as error:
                # The types that stand in for a gap's results may be wrong, so this need not be the file's fault.
                if not self._has_gaps:
                    raise
                results = gap(f"it cannot be read after an earlier gap ({error})")
            _store(b, op, results, scope)

    def _results(self, b: Context, op: Operation, scope: Scope) -> Sequence[Held]:
        bound = bindings.bound_op("paddle", op.name)
        if op.problem and bound is None:
            raise Decline(op.problem)
        if op.kind in STRUCTURAL:
            return STRUCTURAL[op.kind](self, b, op, scope)
        operands = [scope.get(slot) for slot in op.operands]
        if op.kind in ("builtin.combine", "builtin.split", "builtin.slice"):
            return _repacked(op, operands)
        if bound is not None:
            count = len(operands) if any(name.startswith("*") for name in bound.inputs) else len(bound.inputs)
            while operands and operands[-1] is None:
                operands.pop()
            arguments = [*operands[:count], *map(_plain, operands[count:])]
            values: list[Held] = [*bindings.import_bound(b, bound, arguments, op.attrs)]
            results: Sequence[Held] = [values] if self._gives_one_list(op) else values
        elif op.kind in IMPORTERS:
            importer = IMPORTERS[op.kind]
            for name, slot, operand in zip(importer.positional, op.operands, operands):
                if slot in self._literals and importer.parameters[name].startswith("Setting"):
                    b.origin.settings = {**b.origin.settings, name: _plain(operand)}
            attrs = {**op.attrs, **{name: scope.get(slot) for name, slot in op.variable_attrs.items()}}
            is_complex = any(isinstance(operand, Complex) for operand in flattened(operands))
            is_complex |= op.kind == "cast" and attrs.get("dtype") in tuple(COMPLEX)
            results = (on_complex if is_complex else apply)(b, op.kind, operands, attrs)
        else:
            raise Decline("netferry does not know this op")
        return [self._checked(b, op, slot, result) for slot, result in zip(op.results, results)]

    def _gives_one_list(self, op: Operation) -> bool:
        first = op.results[0] if len(op.results) == 1 else None
        return isinstance(first, tuple) or isinstance(self.program.types.get(first or ""), list)

    def _checked(self, b: Context, op: Operation, slot: Slot, result: Held) -> Held:
        """Compare a result with the type that the file states for it."""
        stored = self.program.types.get(slot) if isinstance(slot, str) else None
        self.types_hold &= b.stored_types_hold
        is_fill = op.kind in _FILLS and (self.program.pir_version or self._writes[slot] > 1)
        if is_fill and isinstance(stored, Stored) and isinstance(result, Value):
            return _retyped(b, result, stored)
        if stored is None or not isinstance(result, (Value, list)) or slot not in self.used or not self.types_hold:
            return result
        if not self.program.pir_version:
            # Paddle before 2.5 had no tensors of rank 0.
            one = isinstance(stored, Stored) and stored.shape == (1,)
            return b.reshape(result, [1]) if one and isinstance(result, Value) and not result.rank else result
        values, types = [x for x in flattened([result]) if isinstance(x, Value)], flattened([stored])
        if len(values) != len(types):
            raise Decline(f"netferry finds {len(values)} results, but the file says {len(types)}")
        for value, wanted in zip(values, types):
            pairs = enumerate(zip(value.shape, wanted.shape))
            differing = {axis for axis, (mine, size) in pairs if size >= 0 and sizes.example(mine) not in (size, None)}
            agree = value.dtype == dtype_of(wanted.dtype) and value.rank == len(wanted.shape)
            if not agree or (differing and not differing <= self._dynamic_axes(op)):
                raise Decline(f"netferry finds the result {value.type}, but the file says {wanted}")
            # Some ops, such as conv2d_transpose, compute with the -1 of a dynamic size and store the outcome.
            self.types_hold &= not differing
        return result

    def _dynamic_axes(self, op: Operation) -> set[int]:
        types = flattened(self.program.types.get(name, []) for name in names_in(op.operands))
        return {axis for stored in types for axis, size in enumerate(stored.shape) if size < 0}

    def _gap(self, b: Context, op: Operation, scope: Scope, reason: str) -> Sequence[Held]:
        """Stand in for the op, with the result types that the file states."""
        self._has_gaps = True
        operands = [x for x in flattened(map(scope.variables.get, names_in(op.operands))) if isinstance(x, Value)]

        def types_of(slot: Slot) -> Type | list[Type]:
            if not isinstance(slot, str):
                return [_type(self.program.types.get(name)) for name in slot or ()]
            stored = self.program.types.get(slot)
            return list(map(_type, stored)) if isinstance(stored, list) else _type(stored)

        # What a branch or a loop assigns to outer variables depends on it too.
        outer = [name for body in op.bodies for name in scope.written_by(body)]
        types = [types_of(slot) for slot in [*op.results, *outer]]
        flat: list[Type] = flattened(types)
        known = op.kind in IMPORTERS or op.kind in STRUCTURAL
        remedy = "" if known else bindings.plugin_skeleton("paddle", op.name, len(operands), len(flat), op.attrs)
        values = iter(b.opaque(operands, flat, reason, remedy))
        results: list[Held] = [[next(values) for _ in t] if isinstance(t, list) else next(values) for t in types]
        scope.variables.update(zip(outer, results[len(op.results) :]))
        return results


def _repacked(op: Operation, operands: list[Held]) -> Sequence[Held]:
    """PIR's ops that make a list of tensors, take one apart, or pick from one."""
    match op.kind, operands, op.attrs.get("index"):
        case "builtin.combine", _, _:
            return [operands]
        case "builtin.split", [list(items)], _:
            return items
        case "builtin.slice", [list(items)], int(index) if 0 <= index < len(items):
            return [items[index]]
    raise Invalid("its operand is not a list of that many tensors")


def _store(b: Context, op: Operation, results: Sequence[Held], scope: Scope) -> None:
    for index, slot in enumerate(op.results):
        names, result = names_in([slot]), results[index] if index < len(results) else None
        parts = result if isinstance(slot, tuple) else [result] * len(names)
        if result is None:
            parts = [Unavailable(f"it uses result {index} of {op.name}, which netferry does not compute")] * len(names)
        if not isinstance(parts, list) or len(parts) != len(names):
            raise guard.malformed(b.origin, f"its result {index} is not a list of {len(names)} tensors")
        for name, part in zip(names, parts):
            scope.variables[name] = part
            if isinstance(part, Value) and not part.name and part.const is None:
                part.name = name


def _retyped(b: Context, fill: Value, stored: Stored) -> Value:
    """Paddle starts a loop's variable with one number, and then stores the type that the loop gives it."""
    if fill.scalar() is None or (fill.dtype, fill.rank) == (dtype_of(stored.dtype), len(stored.shape)):
        return fill
    return b.expand(b.scalar(fill, dtype_of(stored.dtype)), [abs(size) for size in stored.shape])


def _type(stored: Stored | list[Stored] | None) -> Type:
    if not isinstance(stored, Stored):
        return guessed_type()
    dtype = dtype_of(stored.dtype) if stored.dtype in READABLE else None
    return guessed_type(dtype, [None if size < 0 else size for size in stored.shape])


def _plain(operand: Held) -> object:
    """A constant operand as Python numbers."""
    if not isinstance(operand, Value) or operand.const is None:
        return operand
    return operand.scalar() if operand.const.size == 1 else operand.const.array().tolist()

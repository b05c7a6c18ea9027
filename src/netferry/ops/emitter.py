"""Adding checked nodes to a graph. Whatever is already known, constants and shape arithmetic, folds on the way."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netferry import limits
from netferry.errors import Decline, InputError
from netferry.ir import Attrs, Graph, Node, Origin, Shape, Sym, Tensor, Type, Value, facts, sizes
from netferry.ir.graph import sizes_in
from netferry.ir.ratio import Ratio
from netferry.ops.attributes import Invalid
from netferry.ops.calls import OpCalls, Operand
from netferry.ops.declaration import OPS, Op, as_list

# A constant may outgrow its operands only up to this many elements; past it, the runtime computes it.
FOLD_LIMIT = 1 << 20
_LONGEST_SIZE_LIST = 256


class Emitter(OpCalls):
    """`b.conv(x, w, bias, strides=2)` adds a node and returns its value, or a list if the op has several outputs.

    Positional arguments after the inputs fill the attributes in order. An op with any number of inputs takes them as
    one list. Numbers, sizes and arrays among the inputs become constants. Nodes go before `self.before`, or last.
    """

    def __init__(self, graph: Graph, origin: Origin | None = None, before: Node | None = None) -> None:
        self.graph, self.origin, self.before = graph, origin or Origin(), before

    def _call(self, op: Op, /, *arguments: Any, **attrs: object) -> Value | list[Value]:
        count = len(op.inputs)
        if len(arguments) > count + len(op.attrs):
            raise TypeError(f"{op.name} takes ({', '.join([*op.inputs, *op.attrs])}), not {len(arguments)} arguments")
        inputs = list(arguments[:count])
        if count and op.inputs[-1][0] == "*":
            inputs += inputs.pop()
        attrs.update(zip(op.attrs, arguments[count:]))
        if attrs and (unknown := attrs.keys() - op.attrs.keys()):
            raise TypeError(f"{op.name} has no attribute {min(unknown)}: it has ({', '.join(op.attrs)})")
        results = self.emit(op, inputs, attrs)
        return results[0] if op.gives_one else results

    def emit(self, op: Op, inputs: Sequence[Operand | None], attrs: Mapping[str, object]) -> list[Value]:
        """Add a node given as data. Attributes that the op does not declare, such as derived ones, are dropped."""
        try:
            values = self._operands(op, inputs)
            checked = op.checked_attrs(attrs, values[0].rank if values and values[0] is not None else 0)
            types = as_list(op.infer(checked, *values)) if op.infer else self._traced_types(op, checked, values)
        except Invalid as error:
            raise self._error(op, str(error)) from None
        if op.broadcasts or (op.elementwise and len(values) > 1):
            values = [value and self._with_plain_ones(value, types[0].shape) for value in values]
        for dtype, shape in types:
            limits.check_tensor(shape, np.dtype(dtype).itemsize)
        if op.is_identity and op.is_identity(checked, *values):
            return [values[0]]
        folded = self.folded(op, checked, values, types)
        return self.place(Node(op, values, checked, types, self.origin)) if folded is None else folded

    def _with_plain_ones(self, operand: Value, result: Shape) -> Value:
        """A dynamic size may be stretched because it is assumed to be 1. Passes and writers look for the number."""
        if sizes.is_static(operand.shape):
            return operand
        aligned = ((1,) * operand.rank + result)[len(result) :]
        shape = tuple(1 if n != m and facts.holds(n, "==", 1) else n for n, m in zip(operand.shape, aligned))
        return operand if shape == operand.shape else self.emit(OPS["reshape"], [operand], {"shape": shape})[0]

    def unfolded(self, name: str, inputs: Sequence[Value], **attrs: object) -> Value:
        """Add a node even if its result is known."""
        op, checked = OPS[name], OPS[name].checked_attrs(attrs, inputs[0].rank)
        return self.place(Node(op, inputs, checked, [op.infer(checked, *inputs)], self.origin))[0]

    def place(self, node: Node) -> list[Value]:
        self.graph.insert(node, self.before)
        return list(node.outputs)

    def const(self, data: object, dtype: DTypeLike | None = None, name: str = "") -> Value:
        """A constant from a Tensor, an array, numbers or sizes. Python floats give float32, and ints int64."""
        if isinstance(data, Tensor):
            return self.graph.constant(data if dtype is None else data.astype(dtype), name)
        array = np.asarray(data)
        if array.dtype.kind in "SU":
            raise TypeError(f"{data!r} is text, not a number")
        if array.dtype == object:
            items = [item.simplest() if isinstance(item, Ratio) else item for item in array.flat]
            if any(isinstance(item, (Sym, Ratio)) for item in items):
                whole = not any(isinstance(item, (float, Ratio)) for item in items)
                return self.sizes(items, array.shape, dtype or (np.int64 if whole else np.float32))
            array, data = np.array(items).reshape(array.shape), None
        if dtype is None and array.dtype == np.float64 and not isinstance(data, (np.ndarray, np.generic)):
            dtype = np.float32
        with np.errstate(all="ignore"):
            return self.graph.constant(Tensor.of(array if dtype is None else array.astype(dtype, copy=False)), name)

    def folded(self, op: Op, attrs: Attrs, values: Sequence[Value | None], types: Sequence[Type]) -> list[Value] | None:
        """The op's results, if they can be had without running the model."""
        if op.is_random:
            return None
        dynamic = False
        for value in values:
            if value is not None and value.const is None:
                if not (op.fold_sizes and value.made_by("sizes")):
                    return None
                dynamic = True
        if not all(sizes.is_static(shape) for _, shape in types) or any(True for _ in sizes_in(attrs)):
            return None
        produced = sum(sizes.product(shape) for _, shape in types)
        consumed = sum(sizes.product(value.shape) for value in values if value is not None)
        assert isinstance(produced, int) and isinstance(consumed, int)
        try:
            if not dynamic:
                return self._computed(op, attrs, values, types) if produced <= max(FOLD_LIMIT, consumed) else None
            if max(produced, consumed) > _LONGEST_SIZE_LIST:
                return None
            results = as_list(op.fold_sizes(attrs, *map(known, values)))
            return [
                self.const(np.array(r, object).reshape(facts.fixed_shape(t.shape)), t.dtype)
                for r, t in zip(results, types)
            ]
        except Decline:
            return None
        except (Invalid, IndexError, ZeroDivisionError) as error:
            raise self._error(op, str(error)) from None

    def _computed(
        self, op: Op, attrs: Attrs, values: Sequence[Value | None], types: Sequence[Type]
    ) -> list[Value] | None:
        tensors = [None if value is None else value.const for value in values]
        if op.fold:
            # A weight keeps its name through a transpose or a cast, so that it is still recognised as a parameter.
            name = values[0].name if len(values) == len(types) == 1 and values[0] else ""
            return [self.graph.constant(tensor, name) for tensor in as_list(op.fold(attrs, *tensors))]
        if not op.reference:
            if not op.decompose or hasattr(op, "run_in_scope"):
                return None
            results = [value.const for value in self.traced(op, attrs, values).outputs]
            return None if None in results else [self.graph.constant(tensor) for tensor in results if tensor]
        with np.errstate(all="ignore"):
            arrays = as_list(op.reference(attrs, *[None if t is None else t.array() for t in tensors]))
            return [self.graph.constant(Tensor.of(array, t.dtype)) for array, t in zip(arrays, types)]

    def _operands(self, op: Op, inputs: Sequence[Operand | None]) -> list[Any]:
        values = list(inputs)
        for index, value in enumerate(values):
            if value is not None and type(value) is not Value:
                like = next((v for v in values[op.typed_from :] if type(v) is Value), None)
                is_number = isinstance(value, (int, float, Sym, Ratio)) and index >= op.typed_from
                values[index] = self.const(value, like.dtype if like is not None and is_number else None)
        names = op.inputs
        if names and names[-1][0] == "*":
            names = names[:-1]
        elif len(values) > len(names):
            raise Invalid(f"it has {len(values)} inputs, expected {len(names)} ({', '.join(names)})")
        values += [None] * (len(names) - len(values))
        for name, value in zip(names, values):
            if value is None and name[-1] != "?":
                raise Invalid(f"input {name} is missing")
        return values

    def _traced_types(self, op: Op, attrs: Attrs, values: Sequence[Value | None]) -> list[Type]:
        return [value.type for value in self.traced(op, attrs, values).outputs]

    def traced(self, op: Op, attrs: Attrs, values: Sequence[Value | None]) -> Graph:
        """Builder has this, since a decomposition uses its shorthands."""
        raise NotImplementedError

    def _error(self, op: Op, problem: str) -> InputError:
        source = f" (read from {self.origin.op})" if self.origin.op and self.origin.op != op.name else ""
        return InputError(
            f"{op.name}{source} at {self.origin}: {problem}. Check the model, and the shapes and dtypes of its inputs."
        )


def known(value: Value | None) -> np.ndarray | None:
    """The elements of a constant or of folded shape arithmetic, as an object array; None if they need running."""
    if value is None:
        return None
    if value.const is not None:
        return value.const.array().astype(object)
    node = value.made_by("sizes")
    return None if node is None else np.array(node.attrs.elements, object).reshape(node.attrs.shape)

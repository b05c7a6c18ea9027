"""Running one PyTorch call on handles: through a plugin, Python's own operators or the importers, or else as a gap."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from netferry.errors import Decline, InputError
from netferry.ir import Graph, Node, Origin, Size, Sym, Type, Value, sizes
from netferry.ir.ratio import Ratio
from netferry.ops import Builder
from netferry.ops.bindings import bound_op, import_bound, plugin_skeleton
from netferry.readers import aten
from netferry.readers.aten import grids
from netferry.readers.common.guard import attempt
from netferry.readers.common.operands import add_output, taken_inputs
from netferry.readers.common.table import Importer
from netferry.readers.pytorch import aliasing, effects, python_ops, views
from netferry.readers.pytorch.aliasing import Cell, Content, Handle, Memory, Unknown, is_unknown, parts_of
from netferry.readers.pytorch.faults import ProgramError, expected
from netferry.readers.pytorch.views import View

_TOKEN = Type(np.dtype(np.float32), ())
NUMBERS = (int, float, Sym, Ratio)
_UNKNOWN_OP = "netferry does not know this op"
# What Python's ops become when a number is known only at run time, and so is held in a 0-d tensor.
_ON_TENSORS = {
    "aten::__not__": "aten::logical_not",
    "aten::floordiv": "aten::floor_divide",
    "prim::min": "aten::minimum",
    "prim::max": "aten::maximum",
}
_CONTAINERS = (list, tuple, dict, python_ops.Record)
_CONTIGUOUS_FORMAT, _PRESERVE_FORMAT = 0, 1
# The types that a file stores for a call's results; None for a result that is not a real tensor.
ResultTypes = Callable[[], Sequence[Type | None]]


def leaves(item: object) -> Iterator[object]:
    """What nested tuples, lists and dicts hold, in order."""
    if isinstance(item, _CONTAINERS) and type(item) in _CONTAINERS:
        for part in item.values() if isinstance(item, dict) else item:
            yield from leaves(part)
    else:
        yield item


class Dispatcher(Memory):
    """Set `b.origin`, then `call`. Tensors go in and come out as handles, and everything else as Python values."""

    def __init__(self) -> None:
        super().__init__(Builder(Graph()))
        # Set once the program's path is unknown: from then on calls are only checked for being known.
        self.lost: Unknown | None = None
        # The inputs, by their bases, with the words that describe each.
        self.external: dict[Cell, str] = {}
        # Nodes of unknown ops that may have side effects, so that they count even when their results are unused.
        self._suspects: list[Node] = []
        # What the program reads once its path is lost. A cut before that must keep these.
        self._read_later: dict[Value, None] = {}
        # Shown each call on tensors, with its operands unwrapped.
        self.onlooker: Callable[[str, Sequence[object], Origin], None] | None = None

    def call(
        self, name: str, args: Sequence[object], kwargs: dict[str, object], types: ResultTypes | None = None
    ) -> object:
        if name in effects.WITHOUT_EFFECT:
            return None
        self.note_reading(args)
        if python_ops.applies(name, args):
            if name in python_ops.CHANGING and args and isinstance(args[0], (list, dict)):
                self.witness.note(args[0])
            try:
                return python_ops.apply(name, *args, **kwargs)
            except Decline as reason:
                # Arithmetic that sizes cannot express can still be done on tensors.
                if not (aten.knows(_ON_TENSORS.get(name, name)) and all(isinstance(x, NUMBERS) for x in args)):
                    # A container that should have changed is now wrong, so nothing after it can be trusted.
                    cause = next((item for item in leaves(args) if is_unknown(item)), None)
                    return (
                        self.lose(cause, str(reason))
                        if args and isinstance(args[0], (list, dict))
                        else self.gap(str(reason), [])
                    )
                args = [self.new(self.b.const(args[0])), *args[1:]]
        name = _ON_TENSORS.get(name, name)
        pure = effects.pure_name(name)
        target = kwargs.pop("out", None) if pure == name else next(iter(args), None)
        if name == "aten::bernoulli_" and not args[1:]:  # Unlike `bernoulli`, it takes no chances from its tensor.
            kwargs.setdefault("p", 0.5)
        cells: list[Cell] = []
        if pure in effects.ARITHMETIC:
            args = _with_numbers(args, in_place=pure != name)
        values = self._all_unwrapped(args, cells)
        settings = {key: self._unwrapped(item, cells) for key, item in kwargs.items()}
        if self.onlooker:
            self.onlooker(pure, values, self.b.origin)
        result = self._imported(name, pure, values, settings, cells, types)
        if pure != name and pure in effects.VIEWS:
            view = self._wrapped(pure, args, values, settings, cells, result)
            self.witness.note(expected(target, Handle, "a tensor to change"))
            expected(target, Handle, "a tensor to change").cell = expected(view, Handle, "one view").cell
        elif target is not None:
            self._assign(target, result, resizes=pure == name)
        else:
            target = self._wrapped(pure, args, values, settings, cells, result)
        if cells and grids.gives_levels(pure, cells[0].quantized):
            for cell in (item.cell for item in leaves(target) if type(item) is Handle):
                cell.quantized = parts_of(cell.value)[0].dtype.kind == "f"
        if pure in grids.MAY_WORK_IN_PLACE and any(item is True for item in (*args, *kwargs.values())):
            self._assign(args[0], result, resizes=False)
        return target

    def note_reading(self, operands: Sequence[object]) -> None:
        for item in leaves(operands) if self.lost is not None else ():
            if isinstance(item, Handle) and isinstance(value := item.cell.value, Value) and value.producer is not None:
                self._read_later[value] = None

    def gap(self, reason: str, operands: Sequence[Value], remedy: str = "") -> Handle:
        """The result of something that cannot be read, and whose type is unknown."""
        return self.new(Unknown(self.b.opaque(operands, [_TOKEN], reason, remedy)[0]))

    def lose(self, cause: object, reason: str, remedy: str = "") -> Handle:
        """Give up following the program. A gap is added unless an earlier one is the `cause`."""
        value = self.read(cause.cell) if isinstance(cause, Handle) else None
        if not isinstance(value, Unknown):
            value = Unknown(self.b.opaque([] if value is None else parts_of(value), [_TOKEN], reason, remedy)[0])
        self.lost = value if self.lost is None else self.merged([self.lost, value])
        return self.new(self.lost)

    def give_up(self) -> bool:
        """Make the model's result depend on every gap so far; false if there is none."""
        tokens = [node.output for node in self.b.graph if node.op.name == "opaque"]
        unknowns = [Unknown(token) for token in tokens if token.type == _TOKEN]
        self.lost = self.merged(unknowns) if unknowns else None
        return bool(unknowns)

    def merged(self, unknowns: Sequence[Unknown], operands: Sequence[Value] = ()) -> Unknown:
        """One unknown that depends on all of these. Its node repeats the first one's gap, so no new gap is listed."""
        tokens = list(dict.fromkeys(unknown.token for unknown in unknowns))
        inputs = [*tokens, *(value for value in operands if value.producer is not None and value not in tokens)]
        if len(inputs) == 1:
            return unknowns[0]
        blamed = tokens[0].producer
        assert blamed is not None
        return Unknown(Builder(self.b.graph, blamed.origin).emit(blamed.op, inputs, blamed.attrs)[0])

    def tensor(self, item: object) -> Content:
        """The current value of a handle, or a number as a 0-d tensor."""
        return self.read(item.cell) if isinstance(item, Handle) else self.b.const(expected(item, NUMBERS, "a number"))

    def add_inputs(self, values: Sequence[Value]) -> list[Handle]:
        handles = [self.new(value) for value in taken_inputs(self.b, values)]
        self.external.update({handle.cell: f"input {value.name!r}" for handle, value in zip(handles, values)})
        return handles

    def note_write(self, target: str) -> None:
        note = (
            f"The model writes to its {target}. The converted model gives the outputs of the first call, and does not "
            "keep or hand back that change."
        )
        if note not in self.b.graph.notes:
            self.b.graph.notes.append(note)

    def finish(self, results: object, state: Mapping[str, Content] = {}) -> Graph:
        """Make the tensors and numbers among the results the graph's outputs, and then the next state."""
        graph = self.b.graph
        if self.lost is not None:
            self.lost = self.merged(
                [self.lost], [x for x in self._read_later if x.producer and x.producer.graph is graph]
            )
        outputs = [self.tensor(x) for x in leaves(results) if isinstance(x, (Handle, *NUMBERS))]
        outputs = outputs or ([] if self.lost is None else [self.lost])
        if not outputs:
            raise InputError("the model returns no tensor. Export a model whose forward returns its results.")
        for name, value in [*(("", value) for value in outputs), *state.items()]:
            if self.lost is not None:
                value = self.merged([self.lost, value] if isinstance(value, Unknown) else [self.lost])
            self.b.origin = Origin("return")
            add_output(self.b, value.token if isinstance(value, Unknown) else value, name)
        self.drop_unused_gaps()
        for node in self._suspects:
            if node.graph is graph and not any(value.uses for value in node.outputs):
                self.b.origin, first = node.origin, graph.outputs[0]
                tied = self.b.opaque([first, node.output], [first.type], node.attrs.reason, node.attrs.remedy)
                graph.end.set_input(0, tied[0])
        return graph

    def drop_unused_gaps(self) -> None:
        tainted: dict[Node, None] = {}
        for node in self.b.graph:
            if node.op.name == "opaque" or (tainted and any(x and x.producer in tainted for x in node.inputs)):
                tainted[node] = None
        suspects = set(self._suspects)
        for node in reversed(tainted):
            if node not in suspects and not any(value.uses for value in node.outputs):
                self.b.graph.remove(node)

    def _unwrapped(self, item: object, cells: list[Cell]) -> object:
        if type(item) is Handle:
            cells.append(item.cell)
            return self.read(item.cell)
        return self._all_unwrapped(item, cells) if isinstance(item, (list, tuple)) else item

    def _all_unwrapped(self, items: Sequence[object], cells: list[Cell]) -> list[object]:
        return [x if type(x) is int else self._unwrapped(x, cells) for x in items]

    def _imported(
        self,
        name: str,
        pure: str,
        args: list[object],
        kwargs: dict[str, object],
        cells: list[Cell],
        types: ResultTypes | None,
    ) -> object:
        plugin = bound_op("pytorch", name) or bound_op("pytorch", pure)
        is_known = plugin is not None or aten.knows(pure) or name in python_ops.TABLE or pure in effects.PASS_THROUGH
        unknowns = [cell.value for cell in cells if type(cell.value) is Unknown]
        if self.lost is not None:
            unknowns.append(self.lost)
        if is_known and unknowns:
            self.b.graph.unread.append(self.b.origin)
            return self.merged(unknowns, [part for cell in cells for part in parts_of(cell.value)])

        def read() -> object:
            if plugin is not None:
                results = import_bound(self.b, plugin, args, kwargs)
                return results[0] if len(results) == 1 else results
            if pure == "aten::as_strided" and aten.knows(pure) and cells:
                return Importer(Dispatcher._strided)(self, cells[0], *args[1:], **kwargs)
            if aten.knows(pure):
                result = aten.call(self.b, pure, args, kwargs)
                if cells and cells[0].quantized and grids.gives_levels(pure, True):
                    return grids.requantized(self.b, pure, parts_of(cells[0].value)[0], result)
                return result
            if pure in ("aten::data", "aten::requires_grad", "aten::pin_memory") and args:
                return args[0]
            raise Decline(_UNKNOWN_OP)

        def gap(reason: str) -> object:
            operands = [part for value in [*(cell.value for cell in cells), *unknowns] for part in parts_of(value)]
            return self._opaque(
                name, reason, operands, dict([*enumerate(args), *kwargs.items()]), types() if types else ()
            )

        return attempt(self.b, read, gap)

    def _opaque(
        self,
        name: str,
        reason: str,
        operands: list[Value],
        arguments: dict[int | str, object],
        types: Sequence[Type | None],
    ) -> object:
        remedy = ""
        if reason == _UNKNOWN_OP:
            plain = {k: v for k, v in arguments.items() if not any(isinstance(x, (Value, Unknown)) for x in leaves(v))}
            settings = self.b.origin.settings or {k if isinstance(k, str) else f"arg{k}": v for k, v in plain.items()}
            remedy = plugin_skeleton("pytorch", name, len(operands), len(types) or 1, settings)
        typed = bool(types) and None not in types
        results = self.b.opaque(operands, types if typed else [_TOKEN], reason, remedy)
        if not name.startswith(("aten::", "prim::", "torchvision::")):
            self._suspects += filter(None, [results[0].producer])
        if self.lost is not None and not typed:
            self.lost = Unknown(results[0])
        return Unknown(results[0]) if not typed else results[0] if len(results) == 1 else results

    def _strided(
        self, cell: Cell, size: Sequence[Size], stride: Sequence[Size], storage_offset: object = None
    ) -> object:
        """`as_strided` addresses the memory under a tensor, not the tensor."""
        own, base = self.layout(cell), cell.path()[0]
        whole = self.layout(base)
        if own is None or whole is None or not whole.is_contiguous or whole.offset != 0 or base.maybe:
            raise Decline("it addresses memory whose layout is not known to be contiguous")
        if storage_offset is None and own.offset != 0 and not sizes.is_static(parts_of(base.value)[0].shape):
            raise Decline("it starts at an offset that depends on dynamic sizes")
        offset = own.offset if storage_offset is None else storage_offset
        return aten.call(self.b, "aten::as_strided", [base.value, size, stride, offset], {})

    def _wrapped(
        self,
        name: str,
        args: Sequence[object],
        values: list[object],
        kwargs: dict[str, object],
        cells: list[Cell],
        result: object,
    ) -> object:
        """Handles for an op's results, which share memory with its operands as they would in PyTorch."""
        if isinstance(result, (list, tuple)):
            if (
                name in effects.VIEWS_OF_EACH
                and len(result) == len(cells)
                and cells
                and isinstance(args[0], (list, tuple))
            ):
                link = self.maybe_view
                return [link(cell, views.SAME, x, False, aliasing.undecidable) for cell, x in zip(cells, result)]
            if name in effects.VIEWS and cells:
                ordered = cells[0].ordered and name in effects.ORDERED_VIEWS
                made = [View(name, values[1:], kwargs, part) for part in range(len(result))]
                return [self.view(cells[0], view, x, ordered) for view, x in zip(made, result)]
            return [self._wrapped(name, args, values, kwargs, cells, x) for x in result]
        if not isinstance(result, (Value, aten.Complex, Unknown)):
            return result
        if not cells or isinstance(result, Unknown):
            return self.new(result, name not in effects.ODDLY_STRIDED)
        return self._aliased(name, values, kwargs, cells, result)

    def _aliased(
        self, name: str, values: list[object], kwargs: dict[str, object], cells: list[Cell], result: Content
    ) -> Handle:
        first, memory_format = cells[0], kwargs.get("memory_format")
        if name == "aten::to" and len(values) > 4 and type(values[-1]) is int:
            memory_format = values[-1]
        if name in effects.VIEWS and parts_of(result)[0].dtype == parts_of(first.value)[0].dtype:
            if name != "aten::as_strided" or (first.parent is None and first.maybe is None):
                ordered = first.ordered and name in effects.ORDERED_VIEWS
                return self.view(first, View(name, values[1:], kwargs), result, ordered)
        elif name in effects.RESHAPES:
            view = View("aten::reshape", [list(parts_of(result)[0].shape)])
            sharing = aliasing.if_contiguous if name == "aten::ravel" else aliasing.if_viewable
            return self.maybe_view(first, view, result, first.ordered or name == "aten::ravel", sharing)
        elif name == "aten::contiguous":
            plain = memory_format in (None, _CONTIGUOUS_FORMAT)
            sharing = aliasing.if_contiguous if plain else aliasing.undecidable
            return self.maybe_view(first, views.SAME, result, plain, sharing)
        elif name in effects.PASS_THROUGH and result is first.value and not _asks_for_copy(name, values, kwargs):
            if memory_format in (None, _PRESERVE_FORMAT):
                return self.view(first, views.SAME, result, first.ordered)
            return self.maybe_view(first, views.SAME, result, False, aliasing.undecidable)
        if name in effects.VIEWS or name in effects.REINTERPRETING or (name in effects.UNPREDICTABLE and not cells[1:]):
            return self.maybe_view(first, views.SAME, result, False, aliasing.undecidable)
        if memory_format not in (None, _PRESERVE_FORMAT):
            return self.new(result, memory_format == _CONTIGUOUS_FORMAT)
        if (
            name in effects.ODDLY_STRIDED
            or name in effects.UNPREDICTABLE
            or name.startswith(("aten::linalg", "aten::fft"))
        ):
            return self.new(result, False)
        return self.new(result, name in effects.ALWAYS_CONTIGUOUS or all(cell.ordered for cell in cells))

    def _assign(self, target: object, result: object, resizes: bool) -> None:
        if isinstance(target, list):
            results = [result] * len(target) if isinstance(result, Unknown) else expected(result, list, "tensors")
            for handle, part in zip(target, results):
                self._assign(handle, part, resizes)
            return
        if not isinstance(target, Handle) or not isinstance(result, (Value, aten.Complex, Unknown)):
            raise ProgramError("only a tensor can be written in place")
        old = self.read(target.cell)
        if result is old:
            return
        if isinstance(old, Value) and isinstance(result, Value):
            result = self.b.cast(result, old.dtype)
        if not isinstance(old, Unknown) and not isinstance(result, Unknown):
            before, after = (views.at_example(parts_of(value)[0].shape) for value in (old, result))
            if before is not None and after is not None and before != after:
                if resizes and 0 in before:
                    self.witness.note(target)
                    target.cell = self.new(result).cell
                    return
                result = aliasing.blocked(self.b, old, "it resizes a tensor in place")
        target.number = None
        base = self.write(target.cell, result)
        if base in self.external:
            self.note_write(self.external.pop(base))


def _with_numbers(args: Sequence[object], in_place: bool) -> Sequence[object]:
    """Turn one operand that stands for a Python number back into it, since numbers promote less than tensors."""
    for index in (1,) if in_place else (1, 0):
        item = args[index] if len(args) > 1 and type(args[1 - index]) is Handle else None
        if type(item) is Handle and item.number is not None:
            return [*args[:index], item.number, *args[index + 1 :]]
    return args


def _asks_for_copy(name: str, args: Sequence[object], kwargs: dict[str, object]) -> bool:
    """In every overload of `to`, the flags `non_blocking` and `copy` come last of the booleans."""
    flags = [item for item in args if isinstance(item, bool)]
    return name == "aten::to" and bool(kwargs.get("copy") or (len(flags) > 1 and flags[-1]))

"""The state of one lowering to ncnn: it adds layers, and moves values into the layouts that layers ask for."""

from __future__ import annotations

import itertools
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeGuard

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from netferry.errors import Decline, InputError
from netferry.formats.ncnn_layers import AXES, LAYERS, Param, Params, named, param_ids
from netferry.ir import Attrs, Graph, Node, Origin, Shape, Size, Sym, Tensor, Value, facts, sizes
from netferry.ops.intervals import Intervals
from netferry.ops.jumps import can_tie, is_plain
from netferry.writers.lowering import Lowerer, Lowering, Table
from netferry.writers.ncnn import detours, int8, releases, reshapes, roundings, views
from netferry.writers.ncnn.expressions import Expressions
from netferry.writers.ncnn.net import Blob, Layer, Weight, Weights
from netferry.writers.ncnn.overflows import Overflows, tame_branches
from netferry.writers.ncnn.ranges import Ranges
from netferry.writers.ncnn.views import MOST_AXES, Layout, View

lowers = Table()
# Tried first where the last bit of a result counts.
lowers_exactly = Table()
lowers_exactly.leave_to(f"{__package__}.last_bit", "div trunc_div reciprocal sqrt reduce_mean log log2 log10 exp pow")
# For the nodes that round their own input.
lowers_in_integers = Table()
EXACT_INTEGERS = 1 << 24
LARGEST = float(np.finfo(np.float32).max)
_MOST_ELEMENTS = (1 << 31) - 1
_EMPTY = "ncnn cannot hold an empty tensor"


def shape_params(shape: Sequence[Size]) -> Params:
    """The w, h, d and c parameters of Input, MemoryData and Reshape."""
    return dict(zip(AXES[len(shape)], facts.fixed_shape(shape)))


def is_writable(number: float | None) -> TypeGuard[float]:
    """Whether a param file can hold the number."""
    return number is not None and abs(number) <= LARGEST


def holds_integers(node: Node) -> bool:
    """Whether it computes with integers. Merely moving or widening bytes is exact in fp16 too."""
    held = [x.dtype for x in (*node.inputs, *node.outputs) if x is not None and not x.const and x.dtype.kind in "iu"]
    carries = node.op.moves_only or (node.op.name == "cast" and node.output.dtype.kind == "f")
    return any(dtype.itemsize > 1 or not carries for dtype in held)


def _needs_last_bit(node: Node) -> bool:
    if node.op.name == "resize":
        return node.attrs.mode == "nearest"
    if node.op.name in ("trunc_div", "quantize", "dynamic_quantize"):
        return is_plain(node.inputs)
    return node.op.name in (*lowers_exactly.late, "rsqrt", "log1p", "sizes") and can_tie(node.output)


def boundary_shape(shape: Shape) -> Shape:
    """How an input or output is stored: without a leading batch of 1, and with leading axes merged down to four."""
    shape = shape[1:] if len(shape) > 1 and shape[0] == 1 else shape
    while len(shape) > MOST_AXES:
        # A product of two dynamic sizes would lose both.
        at = next((i for i in range(len(shape) - 1) if any(isinstance(n, int) for n in shape[i : i + 2])), 0)
        shape = (*shape[:at], shape[at] * shape[at + 1], *shape[at + 2 :])
    return shape or (1,)


class Ncnn(Lowerer[View]):
    """Every value is held as float32: bools as 0 and 1, and integers exactly up to 2^24."""

    target = "ncnn"
    table = lowers

    def __init__(self, graph: Graph, version: int | None = None) -> None:
        super().__init__(graph)
        self.release = releases.chosen(version)
        self.layers: list[Layer] = []
        self.input_blobs: list[Blob] = []
        # The inputs that take random numbers, each with its distribution.
        self.draws: dict[Blob, str] = {}
        # The sizes that come from a tensor's values, with the blob that holds each; and the inputs that give them back.
        self.late_sizes: dict[sizes.Symbol, tuple[Blob, Origin]] = self.transactions.cache()
        self.carriers: dict[Size, Blob] = {}
        # Inputs that arrive as int32 because Embed reads them.
        self.token_ids: dict[Value, Blob] = {}
        self.custom_types: list[str] = []
        roundings.thin_out(graph)
        # The nodes that become int8 layers, and the step to which each rounds its input.
        self.input_steps = int8.absorb_roundings(graph)
        # The layers that cannot hold their quantised weights exactly, with what to tell the user.
        self.rounded_again: dict[Layer | None, str] = {}
        # The quantised layers whose input is rounded in a way that no int8 layer can.
        self.rounded_in_floats = roundings.in_floats(graph, self.input_steps)
        harmless = tame_branches(graph)
        self.ranges = Ranges(graph)
        self.overflows = Overflows(graph, self.ranges, harmless)
        self.intervals = Intervals()
        self.views: dict[Value, View] = self.transactions.cache()
        # For a dynamic size: a vector of that many ones, and the size as a value.
        self.ones: dict[Size, View] = self.transactions.cache()
        self.counts: dict[Size, View] = self.transactions.cache()
        self._repeats: dict[Hashable, list[Blob]] = self.transactions.cache()
        self._made: dict[Hashable, Blob] = self.transactions.cache()
        # A later transpose of a value starts from the blob in which it was last laid out in order.
        self._ordered: dict[Hashable, Blob] = self.transactions.cache()
        # The model's own nodes, those of branches and loops among them, and the inner value that gives a body's result.
        self.sources: list[Node] = []
        self.passed_out: dict[Value, Value] = {}
        self._asker: Node | None = None
        self._counting = self._exacting = False

    def _lower(self, node: Node) -> list[Value]:
        outer = self._asker, self._counting, self._exacting
        if self._asker is None and not any(isinstance(item, Graph) for item in node.attrs.values()):
            self._asker, self._exacting = node, _needs_last_bit(node)
        self._exacting &= not node.op.looks_up
        self._counting |= self._asker is not None and holds_integers(node)
        try:
            results = super()._lower(node)
            self.sources += [node] if self._asker is node else []
            return results
        except InputError as error:
            # The source's shapes were valid until its late sizes were taken to be at least 1.
            if self.late_sizes.keys() & sizes.symbols_in(n for value in node.outputs for n in value.shape):
                raise Decline("one of its results is empty on every input, which ncnn cannot hold") from error
            raise
        finally:
            self._asker, self._counting, self._exacting = outer

    def candidates(self, node: Node) -> Sequence[Lowering]:
        if node.outputs and all(0 in value.shape for value in node.outputs):
            return [_nothing]
        if node in self.input_steps:
            return [*lowers_in_integers[node.op.name], _rounded_apart]
        exact = self._exacting or (node.op.name == "pow" and node.output.dtype.kind != "f")
        return [*(lowers_exactly.of(node.op.name) if exact else ()), *super().candidates(node)]

    @contextmanager
    def roughly(self) -> Iterator[None]:
        """Ops added meanwhile get ncnn's own kernels."""
        outer, self._exacting = self._exacting, False
        try:
            yield
        finally:
            self._exacting = outer

    def bind(self, value: Value, handle: View) -> None:
        if 0 not in value.shape:
            self.views[value] = handle

    def _settled(self, value: Value, result: View | Value) -> Value:
        # The value keeps its own producer, from which `ranges` learns more than from a composition.
        if isinstance(result, Value) and result.const is None:
            if self._asker is None:
                self.passed_out[value] = result
            result = self.view(result).reshaped(value.shape)
        return super()._settled(value, self.cast(result, value.dtype) if isinstance(result, Value) else result)

    def placeholder(self, value: Value) -> View:
        return View.of(Blob(boundary_shape(value.shape), None), value.shape)

    def layer(self, type: str, inputs: Sequence[Blob], shape: Shape, weights: Weights = (), /, **params: Param) -> Blob:
        """Add a layer with one result. `formats.ncnn_layers` has the names of its parameters."""
        return self.layer_with_outputs(type, inputs, [shape], weights, **params)[0]

    def layer_in(self, layout: Layout, type: str, x: Value, weights: Weights = (), /, **params: Param) -> View:
        """Add a layer that takes `x` and gives the node's result, both in this layout."""
        shape = self.node.output.shape
        blob = self.layer(type, [self.fetch(x, layout)], layout.stored_shape(shape), weights, **params)
        return layout.view(blob, shape)

    def layer_with_outputs(
        self, type: str, inputs: Sequence[Blob], shapes: Sequence[Shape], weights: Weights = (), /, **params: Param
    ) -> list[Blob]:
        if type not in LAYERS or not params.keys() <= param_ids(type).keys():
            raise TypeError(f"ncnn has no layer {type}({', '.join(params)})")
        self.require(releases.need(type, params, [blob.rank for blob in inputs]))
        return self._add_layer(type, inputs, shapes, weights, params)

    def require(self, need: releases.Need) -> None:
        if need.release > self.release:
            raise Decline(f"{need.what} needs ncnn {need.release}")

    def runs(self, type: str, rank: int, /, **params: Param) -> bool:
        """Whether the chosen release runs this layer correctly on a blob of this rank."""
        return releases.need(type, params, [rank]).release <= self.release

    def fewer_axes(self, layout: Layout, shape: Shape, axes: Sequence[int], type: str, /, **params: Param) -> Layout:
        """Three blob axes in place of four, for a layer that older releases get wrong on four. `axes` stay apart.

        Where the chosen release can do with four, they are merged only if that copies nothing.
        """
        stored = layout.stored_shape(shape)
        if layout.batched or len(stored) < 4 or releases.need(type, params, [4]) == releases.need(type, params, [3]):
            return layout
        free = [at for at in (1, 2, 0) if set(axes).isdisjoint(layout.groups[at] + layout.groups[at + 1])]
        # Without expressions, Reshape cannot part two dynamic sizes again.
        undoable = [at for at in free if any(isinstance(size, int) for size in stored[at : at + 2])]
        places = [at for at in undoable if at] if self.runs(type, 4, **params) else undoable or free
        return layout.merged(places[0]) if places else layout

    def _add_layer(
        self, type: str, inputs: Sequence[Blob], shapes: Sequence[Shape], weights: Weights, params: Params
    ) -> list[Blob]:
        # Compositions repeat themselves, as when every attention layer converts the same mask.
        key = (type, *inputs, *shapes, repr(params)) if inputs and not weights else None
        if key in self._repeats:
            return self._asked_for(self._repeats[key])
        layer, batched = Layer(type, inputs, params, self.origin), any(blob.batched for blob in inputs)
        for shape in shapes:
            check_storable(shape)
            if any(x.example is None and x not in self.late_sizes for x in sizes.symbols_in(shape)):
                raise Decline("its size depends on the values in a tensor, which ncnn cannot express")
            layer.outputs.append(Blob(shape, layer, batched))
        if not all(is_writable(value) for value in layer.params.values() if isinstance(value, float)):
            raise Decline("a param file cannot hold infinity or NaN")
        layer.weights = weights
        self.layers.append(layer)
        if key is not None:
            self._repeats[key] = layer.outputs
        return self._asked_for(layer.outputs)

    def _asked_for(self, blobs: list[Blob]) -> list[Blob]:
        if self._asker is not None and (layer := blobs[0].layer) is not None:
            layer.askers.append(self._asker)
            layer.counts |= self._counting
        return blobs

    def custom_layer(
        self,
        type: str,
        inputs: Sequence[Value],
        params: Mapping[int, Param] | None = None,
        weights: Sequence[Value | ArrayLike] = (),
    ) -> list[View]:
        """For plugins: one layer of any type, whose blobs are laid out as a model's inputs and outputs are.

        Each weight is a constant Value or an array, written as bare float32.
        """
        texts = [value for value in (params or {}).values() if isinstance(value, str)]
        if not re.fullmatch(r"\w{1,255}", type, re.ASCII) or not all(re.fullmatch(r"[ !#-~]{1,255}", s) for s in texts):
            raise Decline(f"the layer type {type!r} or one of its strings cannot be written to a param file")
        tensors = [self.weight(weight) if isinstance(weight, Value) else Tensor.of(weight) for weight in weights]
        blobs = [self.get(value, boundary_shape(value.shape)) for value in inputs]
        shapes = [value.shape for value in self.node.outputs]
        results = self._add_layer(
            type, blobs, list(map(boundary_shape, shapes)), list(map(Weight, tensors)), named(type, params or {})
        )
        self.custom_types.append(type)
        return list(map(View.of, results, shapes))

    def weight(self, value: Value | None, default: Tensor | None = None) -> Tensor:
        if value is None and default is not None:
            return default
        if value is None or value.const is None:
            raise Decline("ncnn's layer needs constant weights")
        if not value.const.size:
            raise Decline(_EMPTY)
        return value.const

    def view(self, value: Value) -> View:
        if 0 in value.shape:
            raise Decline(_EMPTY)
        if value not in self.views:
            self.views[value] = View.of(self.get(value, boundary_shape(value.shape)), value.shape)
        return self.views[value]

    def transposed(self, view: View, perm: Sequence[int]) -> View:
        result = view.transposed(perm)
        if result is None:
            ordered = self._ordered.get(view[:3]) or self.materialize(view.reshaped(boundary_shape(view.shape)))
            result = View.of(ordered, view.shape).transposed(perm)
        assert result is not None
        return result

    def layout(self, value: Value, roles: Sequence[Hashable], batch_role: Sequence[Hashable] = ("",)) -> Layout:
        layout = views.choose_layout(None if value.const else self.view(value), roles, batch_role)
        if layout is None:
            raise Decline("it works on more than four axes at once")
        return layout

    def layout_along(self, value: Value, *axes: int) -> Layout:
        """A layout in which each of these axes has a blob axis to itself."""
        return self.layout(value, [(i,) if i in axes else None if n == 1 else "" for i, n in enumerate(value.shape)])

    def fetch(self, value: Value, layout: Layout) -> Blob:
        return self.get(value, layout.stored_shape(value.shape), layout.order(value.rank), layout.batched)

    def get(
        self, value: Value, shape: Sequence[Size], order: Sequence[int] | None = None, batched: bool = False
    ) -> Blob:
        """A blob of this shape that holds the value, transposed by `order` first.

        With `batched`, the first axis is `n`. If that has size 1 it is dropped, and the blob serves every sample.
        """
        if batched and shape[0] == 1:
            shape, batched = shape[1:], False
        if batched:
            self.require(releases.Need(releases.BATCH_AXIS, "a batch above 1, or a dynamic one,"))
        if value.const is None:
            view = self.view(value) if order is None else self.transposed(self.view(value), order)
            return self.materialize(view.reshaped(shape), batched)
        key = (value, tuple(shape), None if order is None else tuple(order), batched)
        if key not in self._made:
            tensor = value.const if order is None else value.const.transpose(order)
            stored = (tensor.size,) if batched else facts.fixed_shape(shape)
            self._made[key] = self.reshape_blob(self.memory(tensor, stored), tuple(shape), batched)
        return self._made[key]

    def memory(self, tensor: Tensor, shape: tuple[int, ...]) -> Blob:
        if tensor.dtype.kind in "iu" and tensor.dtype.itemsize > 2:
            check_exact(tensor.array())
        return self.layer("MemoryData", [], shape, [Weight(tensor)], **shape_params(shape))

    def materialize(self, view: View, batched: bool = False) -> Blob:
        """A blob that holds the view's value in order, in the view's shape."""
        if not view.perm:
            return self.reshape_blob(view.blob, view.shape, batched)
        key = view[:3]
        if key not in self._ordered or (self._ordered[key].shape != view.shape and _direct_order(view, view.shape)):
            self._ordered[key] = self._permuted(view)
        return self.reshape_blob(self._ordered[key], view.shape, batched)

    def _permuted(self, view: View) -> Blob:
        """One Permute if possible, with a Reshape on neither side, or on only one."""
        stored = view.storage_order() if len(view.shape) <= MOST_AXES else None
        # Between three axes and four, a Reshape that keeps the channels copies nothing.
        free = stored and min(view.blob.rank, len(view.shape)) > 2 and view.shape[stored[0]] == view.blob.shape[0]
        free = free and not view.blob.batched
        if order := _direct_order(view, view.shape) or (None if free else _direct_order(view, None)):
            return self._permute_blob(view.blob, order)
        if stored is not None:
            stored[bool(free) : bool(free)] = [axis for axis in range(len(view.shape)) if axis not in stored]
            blob = self.reshape_blob(view.blob, tuple(view.shape[axis] for axis in stored))
            return self._permute_blob(blob, views.inverted(stored))
        if len(view.perm) <= MOST_AXES:
            return self._permute_blob(self.reshape_blob(view.blob, view.factors), view.perm)
        # Too many axes: swap two neighbouring blocks so that one more factor is in place, and go on from there.
        start = next(place for place, axis in enumerate(view.perm) if axis != place)
        pick = view.perm[start]
        blocks = [range(start), range(start, pick), range(pick, pick + 1), range(pick + 1, len(view.perm))]
        shape = tuple(sizes.product(view.factors[axis] for axis in block) for block in blocks)
        swapped = self.materialize(View.permuted(view.blob, shape, (0, 2, 1, 3), tuple(shape[i] for i in (0, 2, 1, 3))))
        now = [*blocks[0], *blocks[2], *blocks[1], *blocks[3]]
        rest = View.permuted(swapped, [view.factors[axis] for axis in now], list(map(now.index, view.perm)), view.shape)
        return self._permuted(rest) if rest.perm else swapped

    def _permute_blob(self, blob: Blob, order: Sequence[int]) -> Blob:
        own = tuple(axis - blob.batched for axis in order[blob.batched :])
        # ncnn numbers the orders of a blob's axes as they sort.
        number = list(itertools.permutations(range(len(own)))).index(own)
        return self.layer("Permute", [blob], tuple(blob.shape[axis] for axis in order), order_type=number)

    def reshape_blob(self, blob: Blob, shape: Shape, batched: bool = False) -> Blob:
        while (
            blob.layer is not None and blob.layer.type == "Reshape" and (blob.shape, blob.batched) != (shape, batched)
        ):
            source = blob.layer.inputs[0]
            if source.batched != blob.batched and blob.batched == batched:
                break
            blob = source
        if (blob.shape, blob.batched) == (shape, batched):
            return blob
        key = (blob, shape, batched)
        if key not in self._made:
            check_storable(shape)
            if self.release < releases.EXPRESSIONS:
                blob = self._reshape_plainly(blob, shape)
            else:
                for step in detours.steps(blob.shape, blob.batched, shape, batched):
                    blob = self._reshape_once(blob, step)
            self._made[key] = blob
        return self._made[key]

    def _reshape_plainly(self, blob: Blob, shape: Shape) -> Blob:
        stops = reshapes.route(blob.shape, shape)
        if stops is None:
            blob = self._parted(blob, shape)
            stops = reshapes.route(blob.shape, shape)
        if stops is None:
            raise Decline(f"Reshape to so many new dynamic sizes needs ncnn {releases.EXPRESSIONS}")
        for stop in stops:
            if stop != blob.shape:
                blob = self.layer("Reshape", [blob], stop, **reshapes.plain_params(blob.shape, stop) or {})
        return blob

    def _parted(self, blob: Blob, shape: Shape) -> Blob:
        """The elements in order, with the last two dynamic sizes on axes of their own. A gather takes any shape."""
        first, last = [axis for axis, size in enumerate(shape) if isinstance(size, Sym)][-2:]
        outer, rows, columns = (sizes.product(part) for part in (shape[:first], shape[first:last], shape[last:]))
        places = self.add(self.unsqueeze(self.mul(self.iota(rows), columns), 1), self.iota(columns))
        flat = self.held(View.of(self.reshape_blob(blob, (outer, rows * columns))))
        return self.view(self.take(flat, places, 1)).blob

    def _reshape_once(self, blob: Blob, step: detours.Step) -> Blob:
        expressions, params = self.expressions(blob), step.params
        if params is None:
            text = expressions.text(reshapes.with_one_inferred(blob.shape, step.shape[step.batched :])[0])
            whole_batch = Params(shape_expr=f"{text},0n", input_batch_axis=0, output_batch_axis=0)
            params = whole_batch if step.batched else Params(shape_expr=text)
        result = self.layer("Reshape", expressions.blobs, step.shape, **params)
        result.batched = step.batched
        return result

    def expressions(self, operand: Blob) -> Expressions:
        return Expressions(operand, self.input_blobs, self.carrier)

    def carrier(self, length: Size) -> Blob:
        """An input that the caller fills with this many ones, once the net has told it the sizes in `length`."""
        if length not in self.carriers:
            self.carriers[length] = self.layer("Input", [], (length,))
        return self.carriers[length]

    def held(self, view: View, dtype: DTypeLike = np.float32) -> Value:
        """A value for what layers have computed, so that ops can be built on it."""
        value = Value(dtype, view.shape)
        self.views[value] = view
        return value

    def as_float(self, value: Value) -> Value:
        """The same numbers as float32, which takes no layer."""
        return self.cast(value, np.float32)


def _nothing(t: Ncnn, a: Attrs, *operands: Value) -> list[View]:
    """An empty tensor is a gap only if something reads it. Appending to a list that starts empty does not."""
    return [t.placeholder(value) for value in t.node.outputs]


def _rounded_apart(t: Ncnn, a: Attrs, x: Value, *others: Value | None) -> list[Value]:
    """Where the int8 layer will not do, as for a batch on an old release, its rounding gets layers of its own."""
    step, zero = t.const(t.input_steps[t.node], x.dtype), np.int8(0)
    return t.emit(t.node.op, [t.dequantize(t.quantize(x, step, zero, -int8.HIGHEST), step, zero), *others], a)


def _direct_order(view: View, target: Shape | None) -> list[int] | None:
    """The order of the blob's own axes that puts the value in order, and gives the target shape if there is one."""
    blob = view.blob
    moved = view.inverse().storage_order()
    if moved is None or (blob.batched and moved[0] != 0):
        return None
    units = [axis for axis in range(len(blob.shape)) if axis not in moved]
    if target is None:
        # An axis that will be the outermost stays so, which keeps its packs.
        kept = blob.batched or (bool(moved) and blob.shape[moved[0]] == view.shape[0])
        return moved[:kept] + units + moved[kept:]
    if len(target) != len(blob.shape) or [size for size in target if size != 1] != [blob.shape[axis] for axis in moved]:
        return None
    order = [units.pop(0) if size == 1 else moved.pop(0) for size in target]
    return None if blob.batched and order[0] != 0 else order


def check_storable(shape: Sequence[Size]) -> None:
    count = 1
    for size in shape:
        if (example := sizes.example(size)) is None:
            continue  # The caller checks a late size.
        if size != 1 and not facts.require(size, ">=", 1):
            raise Decline("ncnn cannot hold an empty tensor")
        count *= example
    if count > _MOST_ELEMENTS:
        raise Decline(f"it needs a tensor of {count:,} elements, and ncnn counts them in 32 bits")


def check_exact(integers: np.ndarray, as_bounds: bool = True) -> None:
    """With `as_bounds`, a dtype's largest and smallest values pass: they stand for "no bound", as floats too."""
    ends = np.iinfo(integers.dtype)
    inexact = np.abs(integers.astype(np.float64)) > EXACT_INTEGERS
    if as_bounds:
        inexact &= (integers != ends.min) & (integers != ends.max)
    if inexact.any():
        raise Decline(
            f"ncnn holds integers as floats, exact up to {EXACT_INTEGERS:,}, but {integers[inexact][0]} occurs"
        )

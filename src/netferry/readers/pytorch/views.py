"""What a chain of views does to its base: where a write through it lands, and the strides that it has.

Both come from replaying the chain on a placeholder and reading the nodes that the importers emit. So no view's
arguments are interpreted a second time here.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import TypeVar

import numpy as np

from netferry.errors import Decline
from netferry.ir import Graph, Node, Shape, Size, Sym, Value, facts, sizes
from netferry.ops import Builder
from netferry.readers import aten
from netferry.readers.pytorch.faults import expected
from netferry.records import NamedTuple

Elements = TypeVar("Elements", bound=Value | aten.Complex)
_INVERTIBLE = ("reshape", "transpose", "slice", "split")


class View(NamedTuple):
    """An ATen call without its first argument. `part` picks one result of an op that gives several."""

    name: str
    args: Sequence[object] = ()
    kwargs: Mapping[str, object] = {}
    part: int | None = None

    def of(self, b: Builder, x: Elements) -> Elements:
        if not self.name:
            return x
        result = aten.call(b, self.name, [x, *self.args], dict(self.kwargs))
        return result if self.part is None else result[self.part]


SAME = View("")


class Layout(NamedTuple):
    """Where a tensor's elements lie in memory. What depends on a dynamic size is decided, and so assumed."""

    shape: Shape
    strides: Shape
    offset: Size = 0

    @staticmethod
    def dense(shape: Shape) -> Layout | None:
        return None if at_example(shape) is None else Layout(shape, _dense_strides(shape))

    @property
    def is_contiguous(self) -> bool:
        axes = zip(self.shape, self.strides, _dense_strides(self.shape))
        misfits = [(size, stride, dense) for size, stride, dense in axes if size != 1 and stride != dense]
        # One misfit settles it, and a fixed size does so with the least assumed.
        misfits.sort(key=lambda misfit: isinstance(misfit[0], Sym))
        return 0 in self.shape or all(facts.same(size, 1) or facts.same(*strides) for size, *strides in misfits)

    def viewed_as(self, shape: Shape) -> Layout | None:
        """The same memory under another shape; None where PyTorch has to copy."""
        if 0 in shape:
            return Layout.dense(shape)
        # The axes that stay as they are, at either end, have no say.
        first = _common_start(self.shape, shape)
        last = _common_start(self.shape[first:][::-1], shape[first:][::-1])
        old, new = (slice(first, len(axes) - last) for axes in (self.shape, shape))
        regrouped = self.shape[old], self.strides[old], shape[new]
        strides = _regrouped(*regrouped, operator.eq)
        strides = _regrouped(*regrouped, facts.same) if strides is None else strides
        if strides is None:
            return None
        return Layout(shape, (*self.strides[:first], *strides, *self.strides[old.stop :]), self.offset)


def _dense_strides(shape: Shape) -> Shape:
    return tuple(sizes.product(shape[axis + 1 :]) for axis in range(len(shape)))


def _common_start(left: Shape, right: Shape) -> int:
    return len(list(takewhile(bool, map(operator.eq, left, right))))


def _regrouped(old: Shape, steps: Shape, new: Shape, same: Callable[[Size, Size], bool]) -> list[Size] | None:
    """The new axes' strides, if each lies within one run of old axes that follow each other in memory."""
    runs: list[tuple[Size, Size]] = []
    for size, step in zip(old, steps):
        if not same(size, 1):
            joins = runs and same(runs[-1][1], size * step)
            runs.append((runs.pop()[0] * size if joins else size, step))
    strides: list[Size] = []
    left: Size = 1
    stride: Size = 1
    for size in reversed(new):
        if runs and same(left, 1) and not same(size, 1):
            left, stride = runs.pop()
        if runs and not same(left % size, 0):
            return None
        strides.append(stride)
        left, stride = left // size, stride * size
    return None if runs else strides[::-1]


def written(
    b: Builder, base: Value | aten.Complex, chain: Sequence[View], update: Value | aten.Complex
) -> Value | aten.Complex:
    """`base` after the elements that the chain selects are set to `update`."""
    if isinstance(base, aten.Complex):
        new = expected(update, aten.Complex, "a complex tensor to write")
        return aten.Complex(_written(b, base.real, chain, new.real), _written(b, base.imag, chain, new.imag))
    return _written(b, base, chain, expected(update, Value, "a real tensor to write"))


def _written(b: Builder, base: Value, chain: Sequence[View], update: Value) -> Value:
    steps = _steps(base, chain)
    if steps is None or any(node.op.name not in _INVERTIBLE for node, _ in steps):
        return _scattered(b, base, chain, update)
    operands = [base]
    for node, part in steps[:-1]:
        operands.append(b.emit(node.op, [operands[-1]], node.attrs)[part])
    for (node, part), x in reversed(list(zip(steps, operands))):
        if node.op.name == "reshape":
            update = b.reshape(update, x.shape)
        elif node.op.name == "transpose":
            update = b.transpose(update, np.argsort(node.attrs.perm).tolist())
        else:
            update = b.slice_update(x, update, node.attrs.axis, *_range(node, part))
    return update


def layout_after(base: Value, layout: Layout | None, chain: Sequence[View]) -> Layout | None:
    steps = _steps(base, chain)
    if steps is None:
        return None
    for node, part in steps:
        shape = node.outputs[part].shape
        if layout is None or at_example(shape) is None:
            return None
        layout = _layout_of(node, part, layout, shape)
    return layout


def _layout_of(node: Node, part: int, layout: Layout, shape: Shape) -> Layout | None:
    strides, offset = list(layout.strides), layout.offset
    if node.op.name == "reshape":
        return layout.viewed_as(shape)
    if node.op.name == "transpose":
        strides = [strides[axis] for axis in node.attrs.perm]
    elif node.op.name == "expand":
        kept = [0 if size == 1 else stride for size, stride in zip(layout.shape, strides)]
        strides = [0] * (len(shape) - len(kept)) + kept
    else:
        start, _, step = _range(node, part)
        if sizes.example(start) is None:
            return None
        offset += start * strides[node.attrs.axis]
        strides[node.attrs.axis] *= step
    return Layout(shape, tuple(strides), offset)


def _steps(base: Value, chain: Sequence[View]) -> list[tuple[Node, int]] | None:
    """The chain as nodes, each with the index of the result taken; None unless they only change strides."""
    b = Builder(Graph())
    x = b.graph.add_input("base", base.dtype, base.shape)
    for view in chain:
        # These are strided in PyTorch in ways that their compositions do not show.
        if view.name in ("aten::unfold", "aten::diagonal", "aten::linalg_diagonal", "aten::as_strided"):
            return None
        x = view.of(b, x)
    steps = []
    while x is not b.graph.inputs[0]:
        node = x.made_by(*_INVERTIBLE, "expand")
        if node is None:
            return None
        steps.append((node, node.outputs.index(x)))
        x = node.inputs[0]
    return steps[::-1]


def _range(node: Node, part: int) -> tuple[Size, Size, int]:
    a = node.attrs
    if node.op.name == "slice":
        return a.start, a.stop, a.step
    return sum(a.sizes[:part]), sum(a.sizes[: part + 1]), 1


def _scattered(b: Builder, base: Value, chain: Sequence[View], update: Value) -> Value:
    """Any view, applied to the positions of its base, tells where each of its elements lives."""
    places = b.reshape(b.iota(sizes.product(base.shape)), base.shape)
    for view in chain:
        places = view.of(b, places)
    if places.const is None or np.unique(places.const.array()).size != places.const.size:
        overlapping = ("expand", "broadcast", "unfold", "as_strided")
        if any(word in view.name for view in chain for word in overlapping):
            raise Decline("it writes to a view whose elements may share memory; clone the tensor first")
    flat = b.scatter_nd(b.flatten(base), b.reshape(places, (sizes.product(places.shape), 1)), b.flatten(update))
    return b.reshape(flat, base.shape)


def at_example(shape: Shape) -> tuple[int, ...] | None:
    example = tuple([size for size in map(sizes.example, shape) if size is not None])
    return example if len(example) == len(shape) else None

"""Masks that pick rows only to put them back, as in `y[mask] = f(x[mask])`.

For a target that cannot hold an empty tensor, `f` runs on every row and the mask chooses afterwards. No size then
depends on the mask, which may pick nothing.
"""

from __future__ import annotations

from netferry.ir import Graph, Node, Shape, Size, Value, facts, sizes
from netferry.ir.graph import sizes_in, substituted
from netferry.ir.sizes import Symbol
from netferry.ops import Builder
from netferry.rewrite import prune, simplify

# These treat each index of the other axes alone.
_ALONG_AXES = {"softmax", "log_softmax", "cumsum", "argmax", "argmin", "topk", "gather_elements", "concat", "split"}
_ALONG_AXES |= {"slice", "slice_update", "flip", "reduce_sum", "reduce_prod", "reduce_mean", "reduce_max", "reduce_min"}
_BY_SAMPLE = {"conv", "conv_transpose", "pool", "adaptive_pool", "resize", "batch_norm", "group_norm"}


def choosing_afterwards(graph: Graph) -> Graph:
    graph = _with_one_count_for_each_mask(graph)
    for node in graph:
        if node.op.name == "nonzero" and node.inputs[0].rank and (count := sizes.as_symbol(node.attrs.count)):
            region = [other for other in graph if other is not node and _mentions(_sizes_of(other), count)]
            picked = _Picked(node, count)
            is_closed = not _mentions(_sizes_of(graph.end), count)
            if is_closed and all(picked.ends_in(other) or picked.keeps_rows_apart(other) for other in region):
                picked.widen(graph, region)
                prune(graph)
    return graph


def _with_one_count_for_each_mask(graph: Graph) -> Graph:
    """A model may spell one mask twice, as in `y[~mask] = x[~mask]`."""
    firsts: dict[Value, Size] = {}
    repeats: dict[Symbol, Size] = {}
    for node in graph:
        count = sizes.as_symbol(node.attrs.count) if node.op.name == "nonzero" else None
        if count and (first := firsts.setdefault(node.inputs[0], node.attrs.count)) != node.attrs.count:
            repeats[count] = first
    if not repeats:
        return graph
    simplify(graph := graph.copy(repeats))
    return _with_one_count_for_each_mask(graph)


def _sizes_of(node: Node) -> object:
    return node.attrs, *(value.shape for value in (*node.inputs, *node.outputs) if value is not None)


def _mentions(item: object, symbol: Symbol) -> bool:
    return symbol in sizes.symbols_in(sizes_in(item))


class _Picked:
    """The rows that one `nonzero` picks."""

    def __init__(self, node: Node, count: Symbol) -> None:
        self._node, self._count, self._mask = node, count, node.inputs[0]

    def _axis(self, shape: Shape) -> int | None:
        """Where the rows lie, if on one axis of their own."""
        axes = [axis for axis, size in enumerate(shape) if _mentions(size, self._count)]
        return axes[0] if len(axes) == 1 and shape[axes[0]] == self._node.attrs.count else None

    def _indexes_like_the_mask(self, node: Node) -> bool:
        whole = node.inputs[0].shape
        pairs = zip(whole, self._mask.shape)
        alike = all(facts.holds(n, "==", m) for n, m in pairs) and not _mentions(whole, self._count)
        return alike and node.inputs[1] is self._node.output

    def ends_in(self, node: Node) -> bool:
        """Whether it puts the rows back, or adds them up."""
        if node.op.name == "scatter_nd":
            has_rows = self._axis(node.inputs[2].shape) == 0
            return has_rows and node.attrs.combine in ("replace", "add") and self._indexes_like_the_mask(node)
        return node.op.name == "reduce_sum" and self._axis(node.inputs[0].shape) in node.attrs.axes

    def keeps_rows_apart(self, node: Node) -> bool:
        name, a = node.op.name, node.attrs
        axes = {i: self._axis(x.shape) for i, x in enumerate(node.inputs) if x and _mentions(x.shape, self._count)}
        results = [self._axis(value.shape) for value in node.outputs]
        if None in (*axes.values(), *results) or any(_mentions(a[key], self._count) for key in a if key != "shape"):
            return False
        if name == "cast":
            # A row that was not picked may hold NaN, which must not become an index.
            return node.inputs[0].dtype.kind != "f" or a.dtype.kind in "fb"
        if node.op.elementwise or name in ("expand", "transpose"):
            return True
        if name in ("take", "gather_nd") and list(axes) == [1]:
            return True
        if (axis := axes.get(0)) is None:
            return False
        x = node.inputs[0]
        if name in _ALONG_AXES:
            return axis not in a.get("axes", [a.get("axis")]) and [*axes.values()] == [axis] * len(node.inputs)
        if len(axes) > 1:
            return False
        if name == "reshape":
            return sizes.product(x.shape[:axis]) == sizes.product(a.shape[: results[0]])
        if name == "pad":
            return a.before[axis] == a.after[axis] == 0
        if name in ("linear", "matmul"):
            return axis < x.rank - 1
        if name in ("layer_norm", "rms_norm"):
            return axis < a.axis
        return axis != a.axis if name == "take" else name in _BY_SAMPLE and axis == 0

    def widen(self, graph: Graph, region: list[Node]) -> None:
        shape, b = self._mask.shape, Builder(graph, self._node.origin, self._node)
        total: Size = sizes.product(shape)
        places = [b.expand(b.positions(shape, axis), shape) for axis in range(len(shape))]
        wide = {self._node.output: b.reshape(b.stack(places, -1), (total, len(shape)))}
        # Writers take what a trained layer gives to be finite, so after one the choice must only copy.
        copies = any(node.op.weighted for node in region)
        for node in region:
            b.origin, b.before, inputs = node.origin, node, [wide.get(x, x) for x in node.inputs]
            if self.ends_in(node):
                result = self._ended(b, node, inputs, copies)
                result.name = node.output.name
                node.output.replace_with(result)
            elif node.op.name == "gather_nd" and self._indexes_like_the_mask(node):
                wide[node.output] = b.flatten(inputs[0], 0, len(shape))
            else:
                wide.update(zip(node.outputs, b.emit(node.op, inputs, substituted(node.attrs, {self._count: total}))))

    def _ended(self, b: Builder, node: Node, inputs: list[Value], copies: bool) -> Value:
        def chosen(new: Value, old: Value, axis: int) -> Value:
            mask, total = b.flatten(self._mask), new.shape[axis]
            if not copies:
                return b.where(b.align(mask, axis, new.rank), new, old)
            rows = b.add(b.iota(total), b.mul(b.cast(mask, "int64"), total))
            return b.take(b.concat([b.expand(old, new.shape), new], axis), rows, axis)

        if node.op.name == "reduce_sum":
            terms = chosen(inputs[0], b.const(0, inputs[0].dtype), node.inputs[0].shape.index(self._node.attrs.count))
            return b.emit(node.op, [terms], node.attrs)[0]
        old = b.flatten(inputs[0], 0, self._mask.rank)
        new = b.add(old, inputs[2]) if node.attrs.combine == "add" else inputs[2]
        return b.reshape(chosen(new, old, 0), node.output.shape)

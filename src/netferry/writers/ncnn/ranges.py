"""Which values may be infinite or NaN. ncnn has no select, and the cheap ways to compose one let those leak."""

from __future__ import annotations

import enum

import numpy as np

from netferry.ir import Graph, Node, Value


class Range(enum.IntEnum):
    FINITE = 0
    INFINITE = 1
    NAN = 2


_PARTIAL = {"sqrt", "rsqrt", "log", "log2", "log10", "log1p", "asin", "acos", "acosh", "atanh", "fmod", "mod", "pow"}
_PARTIAL |= {"div", "floor_div", "trunc_div"}
_OVERFLOWING = {"exp", "expm1", "sinh", "cosh", "reciprocal", "reduce_prod"}
_KEEPS_INFINITY = {"reshape", "transpose", "expand", "tile", "concat", "split", "slice", "slice_update", "flip", "pad"}
_KEEPS_INFINITY |= {"take", "gather_elements", "where", "cast", "maximum", "minimum", "neg", "abs", "relu", "clip"}
_KEEPS_INFINITY |= {"reduce_max", "reduce_min"}
# A model whose layers see NaN gives NaN everywhere; nothing selects it away afterwards.
_LAYERS = {"conv", "conv_transpose", "linear", "recurrent"}


class Ranges:
    """Inputs count as finite unless the model itself tests for other values."""

    def __init__(self, graph: Graph) -> None:
        tests = any(
            node.op.name in ("isnan", "isinf") or (node.op.name in ("eq", "ne") and node.inputs[0] is node.inputs[1])
            for node in graph
        )
        self._start = Range.NAN if tests else Range.FINITE
        self._known: dict[Value, Range] = dict.fromkeys((x for x in graph.inputs if x.dtype.kind == "f"), self._start)

    def __getitem__(self, value: Value) -> Range:
        pending = [value]
        while pending:
            top = pending[-1]
            if top in self._known:
                pending.pop()
            elif top.dtype.kind != "f" or top.producer is None or top.producer.op.name in _LAYERS:
                self._known[top] = self._of_leaf(top)
            elif missing := [x for x in top.producer.inputs if x is not None and x not in self._known]:
                pending += missing
            else:
                self._known[top] = self._of_node(top.producer)
        return self._known[value]

    def _of_leaf(self, value: Value) -> Range:
        if value.dtype.kind != "f" or value.const is None:
            return self._start if value.dtype.kind == "f" and value.producer is not None else Range.FINITE
        array = value.const.array()
        return Range.FINITE if np.isfinite(array).all() else Range.NAN if np.isnan(array).any() else Range.INFINITE

    def _of_node(self, node: Node) -> Range:
        name, inputs = node.op.name, [x for x in node.inputs if x is not None]
        worst = max((self._known[x] for x in inputs), default=Range.FINITE)
        if name == "pad" and not np.isfinite(node.attrs.value):
            return max(worst, Range.NAN if np.isnan(node.attrs.value) else Range.INFINITE)
        if name in _PARTIAL and not _is_total(node):
            return Range.NAN
        if name in _OVERFLOWING:
            return max(worst, Range.INFINITE)
        keeps = name in _KEEPS_INFINITY or (name in ("add", "sub") and sum(self._known[x] > 0 for x in inputs) == 1)
        return worst if keeps or worst == Range.FINITE else Range.NAN


def _is_total(node: Node) -> bool:
    """Whether a constant second operand rules out a pole or a root of a negative number."""
    if len(node.inputs) < 2 or node.inputs[1].const is None:
        return False
    second = node.inputs[1].const.array()
    return bool(((second >= 0) & (second % 1 == 0)).all() if node.op.name == "pow" else second.all())

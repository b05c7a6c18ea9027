"""Rotary position embeddings, as one layer in place of the six that spell them out."""

from __future__ import annotations

import itertools

import numpy as np

from netferry.ir import Attrs, Value, sizes
from netferry.writers.lowering import NoShortcut
from netferry.writers.ncnn.target import Ncnn, lowers
from netferry.writers.ncnn.views import View


@lowers.first("add")
def rotary_embed(t: Ncnn, a: Attrs, left: Value, right: Value) -> View:
    """x * cos + concat(-x2, x1) * sin, where x1 and x2 are the halves of x."""
    products = left.made_by("mul"), right.made_by("mul")
    if products[0] and products[1] and left.rank >= 3 and left.dtype == np.float32:
        for straight, crossed in itertools.permutations((products[0].inputs, products[1].inputs)):
            for (x, cos), (turned, sin) in itertools.product((straight, straight[::-1]), (crossed, crossed[::-1])):
                if x.shape == t.node.output.shape and _is_turned(turned, x) and _is_table(cos, x) and _is_table(sin, x):
                    rows, width = x.shape[-2:]
                    blob = t.get(x, (sizes.product(x.shape[:-2]), rows, width))
                    halves = [t.narrow(table, table.rank - 1, 0, width // 2) for table in (cos, sin)]
                    tables = [t.get(half, (rows, width // 2)) for half in halves]
                    return View.of(t.layer("RotaryEmbed", [blob, *tables], blob.shape), x.shape)
    raise NoShortcut("it is no rotary embedding")


def _is_turned(turned: Value, x: Value) -> bool:
    joined = turned.made_by("concat")
    if joined is None or joined.attrs.axis != x.rank - 1 or len(joined.inputs) != 2:
        return False
    negated = joined.inputs[0].made_by("neg")
    halves = negated and joined.inputs[1].made_by("split")
    return bool(
        negated
        and halves
        and halves.inputs[0] is x
        and halves.outputs == [joined.inputs[1], negated.inputs[0]]
        and halves.outputs[0].shape == halves.outputs[1].shape == (*x.shape[:-1], x.shape[-1] // 2)
    )


def _is_table(table: Value, x: Value) -> bool:
    """The layer has one row for each position, which serves every head and both halves."""
    return table.shape[-2:] == x.shape[-2:] and sizes.product(table.shape[:-2]) == 1 and _has_equal_halves(table)


def _has_equal_halves(table: Value) -> bool:
    if table.const is not None:
        first, second = np.split(table.const.array(), 2, -1)
        return np.array_equal(first, second)
    if (node := table.producer) is None:
        return False
    if node.op.name == "concat" and node.attrs.axis == table.rank - 1:
        return len(node.inputs) == 2 and node.inputs[0] is node.inputs[1]
    by_rows = node.op.name in ("slice", "take") and node.attrs.axis < node.inputs[0].rank - 1
    if by_rows or node.op.name == "reshape":
        return node.inputs[0].shape[-1:] == table.shape[-1:] and _has_equal_halves(node.inputs[0])
    wide = [x for x in node.inputs if x is not None and x.shape[-1:] not in ((), (1,))]
    return node.op.elementwise and len(wide) == 1 and _has_equal_halves(wide[0])

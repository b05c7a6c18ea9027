"""Rotary position embeddings, as one layer in place of the many that spell them out."""

from __future__ import annotations

import itertools

import numpy as np

from netferry.ir import Attrs, Value
from netferry.writers.lowering import NoShortcut
from netferry.writers.ncnn.target import Ncnn, lowers
from netferry.writers.ncnn.views import Layout, View


@lowers.first("add")
def rotary_embed(t: Ncnn, a: Attrs, left: Value, right: Value) -> View:
    """x * cos + turned * sin, which turns each pair (x1, x2) to (-x2, x1). Pairs lie in x's halves or side by side."""
    products = left.made_by("mul"), right.made_by("mul")
    if products[0] and products[1] and left.rank >= 3 and left.dtype == np.float32:
        for straight, crossed in itertools.permutations((products[0].inputs, products[1].inputs)):
            for (x, cos), (turned, sin) in itertools.product((straight, straight[::-1]), (crossed, crossed[::-1])):
                interleaved = _turns_neighbours(turned, x)
                if (interleaved or _turns_halves(turned, x)) and x.shape == t.node.output.shape:
                    return _rotated(t, x, cos, sin, interleaved)
    raise NoShortcut("it is no rotary embedding")


def _rotated(t: Ncnn, x: Value, cos: Value, sin: Value, interleaved: bool) -> View:
    """The layer has one angle for each position and pair, which serves every head."""
    last, shape = x.rank - 1, (1,) * (x.rank - cos.rank) + cos.shape
    positions = [axis for axis in range(last) if shape[axis] != 1]
    fits = cos.shape == sin.shape and shape[last] == x.shape[last] and len(positions) == 1
    if not fits or shape[positions[0]] != x.shape[positions[0]]:
        raise NoShortcut("its angles are not by position alone")
    if not _is_paired(cos, interleaved) or not _is_paired(sin, interleaved):
        raise NoShortcut("the two of a pair may have different angles")
    rows, pairs = shape[positions[0]], shape[last] // 2
    layout = Layout((tuple(axis for axis in range(last) if axis not in positions), tuple(positions), (last,)))
    blobs = [t.fetch(x, layout)]
    for table in cos, sin:
        parted = t.reshape(table, (rows, pairs, 2) if interleaved else (rows, 2 * pairs))
        blobs.append(t.get(t.narrow(parted, parted.rank - 1, 0, parted.shape[-1] // 2), (rows, pairs)))
    return layout.view(t.layer("RotaryEmbed", blobs, blobs[0].shape, interleaved=interleaved), x.shape)


def _pair_in(joined: Value) -> list[Value]:
    """x1 and x2, if this is concat(-x2, x1) along the last axis."""
    node = joined.made_by("concat")
    if node is None or node.attrs.axis != joined.rank - 1 or len(node.inputs) != 2:
        return []
    negated = _unshaped(node.inputs[0]).made_by("neg")
    is_even = node.inputs[0].shape == node.inputs[1].shape
    return [_unshaped(node.inputs[1]), _unshaped(negated.inputs[0])] if negated and is_even else []


def _unshaped(value: Value) -> Value:
    node = value.made_by("reshape")
    return node.inputs[0] if node else value


def _turns_halves(turned: Value, x: Value) -> bool:
    pair = _pair_in(turned) if turned.shape == x.shape else []
    halves = pair[0].made_by("split") if pair else None
    return bool(halves and halves.inputs[0] is x and halves.outputs == pair and halves.attrs.axis == x.rank - 1)


def _turns_neighbours(turned: Value, x: Value) -> bool:
    stacked = _unshaped(turned)
    pair = _pair_in(stacked) if turned.shape == x.shape and stacked.shape[-1:] == (2,) else []
    slices = [node for part in pair if (node := part.made_by("slice")) and node.inputs[0] is x]
    return [(node.attrs.axis, node.attrs.start, node.attrs.step) for node in slices] == [
        (x.rank - 1, n, 2) for n in (0, 1)
    ]


def _is_paired(table: Value, interleaved: bool) -> bool:
    """Whether the last axis is known to hold each number twice, in the places of a pair."""
    if table.const is not None:
        array = table.const.array()
        first, second = (array[..., ::2], array[..., 1::2]) if interleaved else np.split(array, 2, -1)
        return np.array_equal(first, second)
    if (node := table.producer) is None:
        return False
    if node.op.name == "concat" and node.attrs.axis == table.rank - 1:
        return not interleaved and len(node.inputs) == 2 and node.inputs[0] is node.inputs[1]
    if node.op.name == "expand" and node.inputs[0].shape[-1:] == (1,):
        return True
    by_rows = node.op.name in ("slice", "take") and node.attrs.axis < node.inputs[0].rank - 1
    if by_rows or node.op.name == "reshape":
        widths = [table.shape[-1:], *[(2,)] * interleaved]
        return node.inputs[0].shape[-1:] in widths and _is_paired(node.inputs[0], interleaved)
    wide = [x for x in node.inputs if x is not None and x.shape[-1:] not in ((), (1,))]
    return node.op.elementwise and len(wide) == 1 and _is_paired(wide[0], interleaved)

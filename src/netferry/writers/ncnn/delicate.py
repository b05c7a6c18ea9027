"""Which nodes fp16 would break, as far as that follows from the graph, whatever the inputs are."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from netferry.ir import Node, Value
from netferry.rewrite.centring import centres_input
from netferry.writers.ncnn.net import LARGEST_HALF, SMALLEST_NORMAL_HALF
from netferry.writers.ncnn.target import holds_integers


class Need:
    """Why a value must stay in fp32, as bits. An enum's operators would take most of this module's time."""

    # Made of integers and constants alone, as positions and counts are. fp16 is exact only up to 2,048.
    COUNTED = 1
    # Holds a constant that is infinite in fp16, as a mask's fill is.
    HUGE = 2
    # Kept from 0 by a constant that vanishes in fp16, as a divisor is by its epsilon.
    TINY = 4


_NONE = 0
_KEEPS_TINY = {"add", "maximum", "clip", "sqrt", "cast"}
_KEEPS_HUGE = {
    "add",
    "sub",
    "mul",
    "neg",
    "abs",
    "maximum",
    "minimum",
    "cast",
    "reduce_max",
    "reduce_min",
    "reduce_sum",
}
# From here on, a position is a number of ordinary size and exactness.
_ENDS_COUNTING = {"sin", "cos", "tanh", "sigmoid", "softmax"}


def delicate(nodes: Sequence[Node], passed_out: Mapping[Value, Value], heavy: Collection[Node]) -> set[Node]:
    """`heavy` nodes multiply matrices. They are costly in fp32, so only a huge operand is reason enough."""
    needs: dict[Value, int] = {}
    found = set[Node]()

    def operands(node: Node) -> list[Value]:
        values = [x for x in node.inputs if x is not None]
        while any(x in passed_out for x in values):
            values = [passed_out.get(x, x) for x in values]
        return values

    for node in nodes:
        values = operands(node)
        computed = [Need.COUNTED if is_wide_integer(x) else needs.get(x, _NONE) for x in values if x.const is None]
        constant = [] if node in heavy else [_of_constant(x) for x in values if x.const is not None]
        need = _NONE
        for each in (*computed, *constant, _of_settings(node)):
            need |= each
        if need & (Need.HUGE if node in heavy else ~_NONE) or holds_integers(node) or node.op.jumps_with(node.attrs):
            found.add(node)
        if need and node not in heavy:
            kept = _kept_by(node, all(Need.COUNTED & each for each in computed))
            needs.update({value: need & kept for value in node.outputs if value.dtype.kind == "f"})
    # A coordinate in fp16 misses its pixel, so a grid is computed in fp32 from the last heavy node on.
    pending, seen = [operands(node)[1] for node in nodes if node.op.name == "grid_sample"], set[Node]()
    while pending:
        maker = pending.pop().producer
        if maker is not None and maker not in heavy and maker not in seen:
            seen.add(maker)
            pending += operands(maker)
    return found | seen | set(filter(centres_input, nodes))


def is_wide_integer(value: Value) -> bool:
    return value.dtype.kind in "iu" and value.dtype.itemsize > 1


def _kept_by(node: Node, only_counts: bool) -> int:
    name, moves = node.op.name, node.op.moves_only
    kept = (Need.TINY if moves or name in _KEEPS_TINY else _NONE) | (
        Need.HUGE if moves or name in _KEEPS_HUGE else _NONE
    )
    # The rows of a table are ordinary numbers, whatever picks them.
    counts = only_counts and name not in _ENDS_COUNTING and not (node.op.looks_up and node.inputs[0].const)
    return kept | Need.COUNTED if counts else kept


def _of_constant(value: Value) -> int:
    assert value.const is not None
    if value.dtype.kind != "f" or any(user.op.looks_up for user in value.users[:1]):
        return _NONE
    magnitudes = np.abs(value.const.array())
    return _of_magnitude(float(magnitudes.max(initial=0, where=np.isfinite(magnitudes))))


def _of_settings(node: Node) -> int:
    if node.op.name == "clip":
        return _of_magnitude(node.attrs.min) & Need.TINY
    return _of_magnitude(abs(node.attrs.value)) if node.op.name == "pad" else _NONE


def _of_magnitude(largest: float) -> int:
    return Need.HUGE if LARGEST_HALF < largest < np.inf else Need.TINY if 0 < largest < SMALLEST_NORMAL_HALF else _NONE

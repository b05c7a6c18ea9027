"""Shifts that take a large mean off values of small spread, such as years or latitudes. fp16 must not come first."""

from __future__ import annotations

import numpy as np

from netferry.ir import Node, Value
from netferry.ops.jumps import is_light, is_plain

# A mean of this many spreads costs three of fp16's eleven bits.
_FAR = 8
# No mean of pixels is larger. Beyond it a shift is far, whatever scale follows it.
_LARGEST_PIXEL = 255
_LARGEST_INSPECTED = 1 << 22
_MOST_MOVES = 3


def centres_input(node: Node, steps: int = _MOST_MOVES) -> bool:
    """Whether it takes a far mean off an input, or leads up to that, and so must see the input in fp32."""
    shifts = node.op.name in ("add", "sub", "batch_norm") and any(x and x.const for x in node.inputs)
    if shifts and is_plain(filter(None, node.inputs)) and is_far_shift(node):
        return True
    if not steps or not is_light(node):
        return False
    users = (user for x in node.outputs if x.dtype.kind == "f" for user in x.users if user.outputs)
    return any(centres_input(user, steps - 1) for user in users)


def is_far_shift(node: Node) -> bool:
    """The spread is unknown, but what follows the shift was made to bring it to about 1."""
    if node.op.name == "batch_norm":
        mean, variance = map(_magnitudes, node.inputs[1:3])
        return (
            mean is not None and variance is not None and bool((mean > _FAR * np.sqrt(variance + node.attrs.eps)).any())
        )
    if node.op.name not in ("add", "sub") or node.output.dtype.kind != "f":
        return False
    for operand in node.inputs[node.op.name == "sub" :]:
        if (shift := _magnitudes(operand)) is not None:
            return _is_far(shift, node.output)
    return False


def _magnitudes(value: Value) -> np.ndarray | None:
    if value.const is None or not 0 < value.const.size <= _LARGEST_INSPECTED:
        return None
    return np.abs(value.const.array(), dtype=np.float64)


def _is_far(shift: np.ndarray, shifted: Value, moves: int = _MOST_MOVES) -> bool:
    for user in shifted.users:
        if user.op.name in ("mul", "div", "linear", "conv"):
            if shift.max() > _LARGEST_PIXEL or _scaled(shift, user) > _FAR:
                return True
        elif user.op.moves_only and moves and any(_is_far(np.array(shift.max()), x, moves - 1) for x in user.outputs):
            return True
    return False


def _scaled(shift: np.ndarray, user: Node) -> float:
    """How large the shift is in the units of the user's result."""
    name = user.op.name
    factor = next((found for x in user.inputs[name != "mul" : 2] if (found := _magnitudes(x)) is not None), None)
    if factor is None:
        return shift.max()
    with np.errstate(all="ignore"):
        if name in ("mul", "div"):
            return (shift * factor if name == "mul" else shift / factor).max()
        each = shift.reshape(-1, *[1] * (factor.ndim - 2)) if shift.size == factor.shape[1] else shift.max()
        return np.linalg.norm((factor * each).reshape(len(factor), -1), axis=1).max()

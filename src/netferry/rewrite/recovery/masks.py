"""Turning what a model does to its attention scores into the one mask that the `attention` op takes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from netferry.errors import Decline
from netferry.ir import Shape, Size, Value, sizes
from netferry.ops import Builder
from netferry.records import NamedTuple

# Adding any score to a number this large leaves it unchanged, so adding it is the same as filling with it.
ABSORBING = 1e20
# A score this far down has no weight, as long as its row holds an ordinary one.
_NEGLIGIBLE = 1e4


class Step(NamedTuple):
    """One op on the scores, which gives `shape`.

    "scale" multiplies by `number`; "add" and "sub" take `operand`; "keep" and "hide" put `number` where `operand` is
    false and true; "reshape" regroups the leading axes.
    """

    kind: str
    shape: Shape
    operand: Value | None = None
    number: float = 0


def combined_mask(
    b: Builder, steps: Sequence[Step], batch: Shape, dtype: np.dtype
) -> tuple[Value | None, Value | None]:
    """The mask; and a factor for the queries, if rows that are filled completely must lose their scores."""
    mask = alive = None
    count = sum(step.operand is not None for step in steps)
    for index, step in enumerate(steps):
        if step.operand is None:
            continue
        operand = _rebatched(b, step.operand, step.shape, batch)
        later = math.prod(other.number for other in steps[index:] if other.kind == "scale")
        if step.kind in ("add", "sub"):
            term = (
                b.mul(operand, later if step.kind == "add" else -later) if later != 1 or step.kind == "sub" else operand
            )
            mask = term if mask is None else b.add(mask, term)
            continue
        visible, fill = operand if step.kind == "keep" else b.logical_not(operand), step.number * later
        if not fill <= -ABSORBING:
            if not fill <= -_NEGLIGIBLE or count > 1:
                raise Decline("the masked scores are not low enough to be sure that they have no weight")
            if may_hide_rows(visible):
                alive = b.reduce_max(b.cast(visible, dtype), [-1], True)
        mask = b.where(visible, mask or b.const(0, dtype), fill)
    choice = mask.made_by("where") if mask else None
    if (
        choice
        and [x.scalar() for x in choice.inputs[1:]] == [0, -math.inf]
        and choice.inputs[0].shape == choice.output.shape
    ):
        return choice.inputs[0], alive
    return mask, alive


def _rebatched(b: Builder, x: Value, scores: Shape, batch: Shape) -> Value:
    """What broadcasts against `scores`, for scores with other leading axes. It grows no more than it must."""
    x, old, new = b.align(x, len(scores) - x.rank, len(scores)), scores[:-2], list[Size]()
    if old == batch:
        return x
    spread: list[Size] = []
    while len(spread) < len(old) or len(new) < len(batch):
        mine, theirs = _next_groups(old[len(spread) :], batch[len(new) :])
        is_shared = all(size == 1 for size in x.shape[len(spread) : len(spread) + len(mine)])
        spread += [1] * len(mine) if is_shared else mine
        new += [1] * len(theirs) if is_shared else theirs
    return b.reshape(b.expand(x, (*spread, *x.shape[-2:])), (*new, *x.shape[-2:]))


def _next_groups(old: Shape, new: Shape) -> tuple[Shape, Shape]:
    """The shortest beginnings of two shapes that hold equally many elements."""
    for first in range(len(old) + 1):
        for second in range(len(new) + 1):
            if first + second and sizes.product(old[:first]) == sizes.product(new[:second]):
                return old[:first], new[:second]
    return old, new


def may_hide_rows(mask: Value) -> bool:
    """Whether some query might see no key at all."""
    if mask.const is not None:
        array = np.atleast_1d(mask.const.array())
        return not (array if array.dtype == bool else array > -np.inf).any(-1).all()
    choice = mask.made_by("where") if mask.dtype != bool else None
    return choice is None or not all(x.scalar() is not None and math.isfinite(x.scalar()) for x in choice.inputs[1:])


def is_causal(visible: np.ndarray, hidden: np.ndarray, queries: Size, keys: Size) -> bool:
    if visible.shape[-2:] != (queries, keys):
        return False
    return bool(np.where(np.tri(visible.shape[-2], visible.shape[-1], dtype=np.bool_), visible, hidden).all())

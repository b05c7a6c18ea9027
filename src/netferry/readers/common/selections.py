"""Source ops that repeat, pick or accumulate elements, and that several frameworks define alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from netferry.ir import Size, Value
from netferry.ops import Builder
from netferry.readers.common.checks import expect_length


def flatten(b: Builder, x: Value, first: int, last: int) -> Value:
    """Merge the axes from `first` to `last`, both included."""
    return b.flatten(x, b.axis(first, x.rank), b.axis(last, x.rank) + 1) if x.rank else b.reshape(x, [1])


def tile(b: Builder, x: Value, repeats: Sequence[Size]) -> Value:
    """The shorter of the shape and the repeats gets leading ones."""
    rank = max(x.rank, len(repeats))
    return b.tile(b.align(x, rank - x.rank, rank), [*[1] * (rank - len(repeats)), *repeats])


def repeat_each(b: Builder, x: Value, repeats: Size, axis: int) -> Value:
    axis = b.axis(axis, x.rank)
    return b.flatten(b.expand(b.unsqueeze(x, axis + 1), (repeats, *[1] * (x.rank - axis - 1))), axis, axis + 2)


def block(b: Builder, x: Value, starts: Sequence[Size], lengths: Sequence[Size]) -> Value:
    """A length of -1 runs to the end of its axis."""
    expect_length(x.rank, starts=starts, lengths=lengths)
    for axis, (start, length) in enumerate(zip(starts, lengths)):
        x = b.slice(x, axis, start, x.shape[axis] if length == -1 else start + length)
    return x


def true_places(b: Builder, mask: Value) -> Value:
    """Found once for each mask, so that all which it selects is known to be equally long."""
    casts = [node.output for node in mask.users if node.op.name == "cast" and node.output.dtype == bool]
    found = (node for flags in (mask, *casts) for node in flags.users if node.op.name == "nonzero")
    return next((node.output for node in found if node.graph is b.graph), None) or b.nonzero(b.cast(mask, bool))


def masked_select(b: Builder, x: Value, mask: Value) -> Value:
    x, mask = b.broadcast_all(x, mask)
    return b.take(b.flatten(x), b.squeeze(b.nonzero(b.flatten(mask)), 1))


def position(b: Builder, op: str, x: Value, axis: int | None, keepdims: bool) -> Value:
    """`argmax` or `argmin`. Without an axis, it counts through all the elements."""
    if axis is None:
        return b.reshape(getattr(b, op)(b.flatten(x), 0), [1] * (x.rank if keepdims else 0))
    return getattr(b, op)(x, axis, keepdims)


def directed(
    b: Builder, x: Value, axis: int, total: Callable[[Value], Value], start: float, exclusive: bool, reverse: bool
) -> Value:
    """A running `total`, from the far end if asked. An exclusive one leaves each element out, and begins at `start`."""
    y = total(b.flip(x, [axis]) if reverse else x)
    if exclusive:
        y = b.pad_axis(b.slice(y, axis, 0, x.shape[b.axis(axis, x.rank)] - 1), axis, 1, 0, value=start)
    return b.flip(y, [axis]) if reverse else y

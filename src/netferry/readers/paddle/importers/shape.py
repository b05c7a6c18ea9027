"""Ops that move elements: reshapes, transposes, joins, splits and pads."""

from __future__ import annotations

import math

import numpy as np

from netferry import limits
from netferry.ir import Size, Value, facts, sizes
from netferry.ops.compose import matrices
from netferry.readers.paddle.importers.arithmetic import promoted
from netferry.readers.paddle.importers.arrays import TensorArray, array_to_tensor
from netferry.readers.paddle.importers.table import Context, Setting, imports


@imports("reshape")
def reshape(b: Context, x: Value, shape: Setting) -> Value:
    wanted = b.size_list(shape)
    if 0 in x.shape and 0 in wanted:
        return b.reshape(x, wanted)
    return b.reshape(x, [x.shape[axis] if size == 0 else size for axis, size in enumerate(wanted)])


@imports("flatten")
def flatten(b: Context, x: Value, *, start_axis: int, stop_axis: int) -> Value:
    return b.flatten(x, b.axis(start_axis, x.rank), b.axis(stop_axis, x.rank) + 1) if x.rank else b.reshape(x, [1])


@imports("flatten2")
def flatten2(b: Context, x: Value, *, axis: int = 1) -> Value:
    return b.reshape(x, (sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:])))


@imports("squeeze")
def squeeze(b: Context, x: Value, axis: Setting = ()) -> Value:
    """Paddle drops the axes that are 1 when it runs, but the file's types suppose that each named one is."""
    named = [b.axis(a, x.rank) for a in b.ints(axis)] if x.rank else []
    dropped = []
    for a in named or range(x.rank):
        size = x.shape[a]
        supposed = size == 1 or (bool(named) and not isinstance(size, int))
        is_one = supposed if sizes.example(size) is None else facts.decide(size, "==", 1)
        b.stored_types_hold &= is_one == supposed
        dropped += [a] * is_one
    return b.squeeze(x, *dropped)


@imports("unsqueeze")
def unsqueeze(b: Context, x: Value, axis: Setting) -> Value:
    for position in b.ints(axis):
        x = b.unsqueeze(x, position)
    return x


@imports("transpose", unused="data_format")
def transpose(b: Context, x: Value, *, perm: list[int]) -> Value:
    return b.transpose(x, perm)


@imports("concat")
def concat(b: Context, x: list[Value] | TensorArray, axis: Setting = 0) -> Value:
    if isinstance(x, TensorArray):
        return array_to_tensor(b, x, axis=b.one_int(axis))
    return b.concat(promoted(b, *([part for part in x if 0 not in part.shape] or x)), b.one_int(axis))


@imports("stack")
def stack(b: Context, x: list[Value], *, axis: int = 0) -> Value:
    # Sizes come as a mix of ranks 0 and 1 in old programs.
    if {part.shape for part in x} == {(), (1,)}:
        x = [b.reshape(part, [1]) for part in x]
    return b.stack(promoted(b, *x), axis)


@imports("split")
def split(b: Context, x: Value, sections: Setting = (), axis: Setting = 0, *, num: int = 0) -> list[Value]:
    lengths = b.size_list(sections)
    if not lengths:
        return split_with_num(b, x, axis, num=num)
    along = b.one_int(axis)
    rest = x.shape[along] - sum(length for length in lengths if length != -1)
    return b.split(x, along, [rest if length == -1 else length for length in lengths])


@imports("split_with_num")
def split_with_num(b: Context, x: Value, axis: Setting, *, num: int) -> list[Value]:
    limits.check("the number of parts of a split", num, limits.UNROLLED_STEPS)
    along = b.one_int(axis)
    return b.split(x, along, [x.shape[along] // num] * num)


@imports("unstack unbind")
def unstack(b: Context, x: Value, *, axis: int = 0, num: int = 0) -> list[Value]:
    limits.check("the number of parts of a split", max(num, sizes.example(x.shape[axis]) or 0), limits.UNROLLED_STEPS)
    if num > 0 and not isinstance(x.shape[axis], int):
        return [b.squeeze(part, axis) for part in b.split(x, axis, [1] * num)]
    return b.unstack(x, axis)


def _expanded(b: Context, x: Value, shape: list[Size]) -> Value:
    own = (1,) * (len(shape) - x.rank) + x.shape
    return b.expand(x, [mine if wanted == -1 else wanted for mine, wanted in zip(own, shape, strict=True)])


@imports("expand")
def expand(b: Context, x: Value, shape: Setting) -> Value:
    return _expanded(b, x, b.size_list(shape))


@imports("expand_as")
def expand_as(b: Context, x: Value, y: Value | None = None, *, target_shape: list[int]) -> Value:
    return _expanded(b, x, list(target_shape if y is None else y.shape))


@imports("broadcast_tensors")
def broadcast_tensors(b: Context, inputs: list[Value]) -> list[Value]:
    return b.broadcast_all(*inputs)


@imports("tile")
def tile(b: Context, x: Value, repeat_times: Setting) -> Value:
    repeats = b.size_list(repeat_times)
    rank = max(x.rank, len(repeats))
    return b.tile(b.align(x, rank - x.rank, rank), [1] * (rank - len(repeats)) + repeats)


@imports("repeat_interleave", unused="output_size")
def repeat_interleave(b: Context, x: Value, repeats: Setting, *, axis: int) -> Value:
    axis = b.axis(axis, x.rank)
    if isinstance(repeats, Value):
        return repeat_by_counts(b, x, repeats, axis=axis)
    spread = b.expand(b.unsqueeze(x, axis + 1), (repeats, *[1] * (x.rank - axis - 1)))
    return b.flatten(spread, axis, axis + 2)


@imports("repeat_interleave_with_tensor_index", unused="output_size")
def repeat_by_counts(b: Context, x: Value, repeats: Value, *, axis: int) -> Value:
    ends = b.cumsum(b.cast(repeats, np.int64), 0)
    passed = b.ge(b.unsqueeze(b.iota(b.size(b.select(ends, 0, -1))), 1), ends)
    return b.take(x, b.reduce_sum(b.cast(passed, np.int64), [1]), axis)


@imports("flip")
def flip(b: Context, x: Value, axis: Setting) -> Value:
    return b.flip(x, b.ints(axis))


@imports("roll")
def roll(b: Context, x: Value, shifts: Setting, *, axis: list[int]) -> Value:
    y = x if axis else b.flatten(x)
    for shift, along in zip(b.size_list(shifts), axis or [0]):
        y = matrices.roll(b, y, shift, b.axis(along, y.rank))
    return b.reshape(y, x.shape)


def _padded(b: Context, x: Value, before: list[Size], after: list[Size], mode: str, value: float) -> Value:
    """A negative amount cuts."""
    for axis, ends in enumerate(zip(before, after)):
        lead, trail = (-amount if isinstance(amount, int) and amount < 0 else 0 for amount in ends)
        x = b.slice(x, axis, lead, x.shape[axis] - trail)
    before, after = ([max(n, 0) if isinstance(n, int) else n for n in side] for side in (before, after))
    return b.pad(x, before, after, mode, value if mode == "constant" else 0)


@imports("pad")
def pad(b: Context, x: Value, pad_value: Setting = 0.0, *, paddings: list[int]) -> Value:
    amounts = b.size_list(paddings)
    return _padded(b, x, amounts[::2], amounts[1::2], "constant", b.number(pad_value, "the value to pad with"))


@imports("pad3d")
def pad3d(b: Context, x: Value, paddings: Setting, *, mode: str, pad_value: float = 0.0, data_format: str) -> Value:
    amounts, x = b.size_list(paddings), b.channels_first(x, data_format)
    before, after = [0, 0, *amounts[4::-2]], [0, 0, *amounts[5::-2]]
    # Paddle pads images by making them volumes; targets do better with the image.
    flat = [axis for axis in (2, 3, 4) if (x.shape[axis], before[axis], after[axis]) == (1, 0, 0)][:2]
    before, after = ([n for axis, n in enumerate(side) if axis not in flat] for side in (before, after))
    return b.in_format(b.unsqueeze(_padded(b, b.squeeze(x, *flat), before, after, mode, pad_value), *flat), data_format)


@imports("crop")
def crop(b: Context, x: Value, shape: Setting = (), offsets: Setting = ()) -> Value:
    lengths, starts = b.size_list(shape) or x.shape, b.size_list(offsets) or [0] * x.rank
    for axis, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        x = b.slice(x, axis, start, x.shape[axis] if length == -1 else start + length)
    return x


@imports("pixel_shuffle")
def pixel_shuffle(b: Context, x: Value, *, upscale_factor: int, data_format: str = "NCHW") -> Value:
    return b.in_format(b.pixel_shuffle(b.channels_first(x, data_format), upscale_factor), data_format)


@imports("pixel_unshuffle")
def pixel_unshuffle(b: Context, x: Value, *, downscale_factor: int, data_format: str = "NCHW") -> Value:
    return b.in_format(b.pixel_unshuffle(b.channels_first(x, data_format), downscale_factor), data_format)


@imports("channel_shuffle")
def channel_shuffle(b: Context, x: Value, *, groups: int, data_format: str = "NCHW") -> Value:
    return b.in_format(b.channel_shuffle(b.channels_first(x, data_format), groups), data_format)


@imports("temporal_shift")
def temporal_shift(b: Context, x: Value, *, seg_num: int, shift_ratio: float, data_format: str = "NCHW") -> Value:
    x = b.channels_first(x, data_format)
    channels = facts.fixed(x.shape[1], "the number of channels")
    first, second = (math.floor(np.float32(channels * parts) * np.float32(shift_ratio)) for parts in (1, 2))
    clips = b.reshape(x, (x.shape[0] // seg_num, seg_num, channels, x.shape[2] * x.shape[3]))
    earlier, later, still = b.split(clips, 2, [first, second - first, channels - second])
    earlier = b.pad_axis(b.slice(earlier, 1, 0, seg_num - 1), 1, 1, 0)
    later = b.pad_axis(b.slice(later, 1, 1, seg_num), 1, 0, 1)
    return b.in_format(b.reshape(b.concat([earlier, later, still], 2), x.shape), data_format)


@imports("frame")
def frame(b: Context, x: Value, *, frame_length: int, hop_length: int, axis: int) -> Value:
    starts = b.mul(b.iota((x.shape[axis] - frame_length) // hop_length + 1), hop_length)
    first, second = (starts, b.iota(frame_length)) if axis == 0 else (b.iota(frame_length), starts)
    return b.take(x, b.add(b.unsqueeze(first, 1), second), axis)

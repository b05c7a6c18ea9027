"""Primitives that make, reshape, join and pad tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from netferry.errors import Decline
from netferry.ir import Size, Value, facts, sizes
from netferry.ops.compose import matrices
from netferry.readers.mindspore.importing import IMPORTERS, Reading, choice, imports, ints, number

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "circular": "circular"}

IMPORTERS.update(
    Eye=lambda b, n, m, dtype=None: matrices.eye(b, b.dim(n), b.dim(m), b.dtype),
    Flatten=lambda b, x: b.flatten(x, 1),
    NewOnes=lambda b, x, size, dtype=None: b.full(b.dims(size), 1, b.dtype),
    NewZeros=lambda b, x, size, dtype=None: b.full(b.dims(size), 0, b.dtype),
    Ones=lambda b, shape, dtype=None: b.full(b.dims(shape), 1, b.dtype),
    Zeros=lambda b, shape, dtype=None: b.full(b.dims(shape), 0, b.dtype),
    FullLike=lambda b, x, value, dtype=None: b.expand(b.typed(value), x.shape),
    ViewAs=lambda b, x, other: b.reshape(x, other.shape),
    ReverseV2=lambda b, x, axis: b.flip(x, ints(axis)),
    TransposeExtView=lambda b, x, dim0, dim1: b.swap(x, number(dim0), number(dim1)),
    Triu=lambda b, x, diagonal=0: matrices.triu(b, x, diagonal),
)
imports("Tril TrilExt")(lambda b, x, diagonal=0: matrices.tril(b, x, diagonal))
imports("OnesLike OnesLikeExt")(lambda b, x, dtype=None: b.full(x.shape, 1, b.dtype))
imports("ZerosLike ZerosLikeExt")(lambda b, x, dtype=None: b.full(x.shape, 0, b.dtype))
imports("FillV2 FillScalar")(lambda b, shape, value, dtype=None: b.expand(b.typed(value), b.dims(shape)))
imports("Reshape")(lambda b, x, shape: b.reshape(x, b.dims(shape)))
imports("ExpandDims ExpandDimsView")(lambda b, x, axis: b.unsqueeze(x, number(axis)))
imports("Transpose TransposeView")(lambda b, x, perm: b.transpose(x, ints(perm)))
imports("Concat")(lambda b, parts, axis=0: b.concat([b.typed(part) for part in parts], number(axis)))
imports("Stack StackExt")(lambda b, parts, axis=0: b.stack([b.typed(part) for part in parts], number(axis)))
imports("Unstack UnstackExtView")(lambda b, x, axis=0: b.unstack(x, number(axis)))
imports("SplitWithSizeView")(lambda b, x, split_size, dim=0: b.split(x, number(dim), b.dims(split_size)))


@imports("Range Arange")
def _range(b: Reading, start: Any, end: Any, step: Any, limit_or_dtype: Any = None) -> Value:
    stride = number(step)
    if any(isinstance(n, float) or (isinstance(n, Value) and n.dtype.kind == "f") for n in (start, end, step)):
        count: Size = int(np.ceil((number(end) - number(start)) / stride))
    else:
        span = b.dim(end) - b.dim(start)
        count = sizes.ceil_div(span if stride > 0 else -span, abs(stride))
    places = b.iota(sizes.maximum(count, 0), b.dtype)
    return b.add(b.mul(places, stride), b.typed(start))


@imports("LinSpace")
def _linspace(b: Reading, start: Any, stop: Any, num: Any) -> Value:
    count = b.dim(num)
    step = b.div(b.sub(b.typed(stop), b.typed(start)), sizes.maximum(count - 1, 1))
    if step.rank:
        raise Decline("its ends are not single numbers")
    return b.add(b.mul(b.iota(count, b.dtype), step), b.typed(start))


@imports("FlattenExt")
def _flatten(b: Reading, x: Value, start_dim: int = 0, end_dim: int = -1) -> Value:
    return b.flatten(x, b.axis(start_dim, x.rank), b.axis(end_dim, x.rank) + 1) if x.rank else b.reshape(x, [1])


@imports("Squeeze")
def _squeeze(b: Reading, x: Value, axis: Any = ()) -> Value:
    return b.squeeze(x, *(n for n in b.axes(axis, x) if facts.decide(x.shape[n], "==", 1)))


@imports("BroadcastTo BroadcastToView")
def _broadcast(b: Reading, x: Value, shape: Any) -> Value:
    return b.expand(x, [1 if size == -1 else size for size in b.dims(shape)])


@imports("Tile")
def _tile(b: Reading, x: Value, dims: Any) -> Value:
    repeats = b.dims(dims)
    rank = max(x.rank, len(repeats))
    return b.tile(b.align(x, rank - x.rank, rank), [1] * (rank - len(repeats)) + repeats)


@imports("RepeatInterleaveInt")
def _repeat(b: Reading, x: Value, repeats: Any, dim: Any = None, output_size: Any = None) -> Value:
    x, axis = (b.flatten(x), 0) if dim is None else (x, b.axis(dim, x.rank))
    copies = b.expand(b.unsqueeze(x, axis + 1), (b.dim(repeats),) + (1,) * (x.rank - axis - 1))
    return b.flatten(copies, axis, axis + 2)


@imports("Meshgrid")
def _meshgrid(b: Reading, vectors: Sequence[Value], indexing: Any) -> list[Value]:
    axes = list(range(len(vectors)))
    if choice(indexing, {0: False, "ij": False, 1: True, "xy": True}, "indexing"):
        axes[:2] = axes[:2][::-1]
    return b.broadcast_all(*(b.align(b.flatten(x), axis, len(axes)) for x, axis in zip(vectors, axes)))


@imports("Split")
def _split_evenly(b: Reading, x: Value, axis: int = 0, output_num: int = 1) -> list[Value]:
    return _split_by_size(b, x, x.shape[axis] // output_num, axis, output_num)


@imports("SplitTensorView")
def _split(b: Reading, x: Value, split_size: Any, dim: int = 0) -> list[Value]:
    return _split_by_size(b, x, b.dim(split_size), dim)


@imports("ChunkView")
def _chunk(b: Reading, x: Value, chunks: int, dim: int = 0) -> list[Value]:
    return _split_by_size(b, x, sizes.ceil_div(x.shape[dim], chunks), dim)


def _split_by_size(b: Reading, x: Value, size: Size, axis: int, count: int | None = None) -> list[Value]:
    pieces = sizes.ceil_div(x.shape[axis], size) if count is None else count
    count = sizes.example(pieces)
    if count is None or count != len(b.stored) or not facts.same(pieces, count):
        raise Decline("the number of its results is not fixed")
    return b.split(x, axis, [size] * (count - 1) + [x.shape[axis] - size * (count - 1)])


@imports("Roll")
def _roll(b: Reading, x: Value, shifts: Any, dims: Any = None) -> Value:
    if dims is None or not ints(dims):
        return b.reshape(matrices.roll(b, b.flatten(x), b.dim(shifts), 0), x.shape)
    for shift, axis in zip(b.dims(shifts), ints(dims), strict=True):
        x = matrices.roll(b, x, shift, b.axis(axis, x.rank))
    return x


@imports("DepthToSpace")
def _depth_to_space(b: Reading, x: Value, block_size: int, mode: str = "DCR") -> Value:
    interleaved = choice(mode, {"dcr": True, "crd": False}, "mode")
    return b.pixel_shuffle(b.channel_shuffle(x, block_size**2) if interleaved else x, block_size)


@imports("SpaceToDepth")
def _space_to_depth(b: Reading, x: Value, block_size: int) -> Value:
    return b.channel_shuffle(b.pixel_unshuffle(x, block_size), facts.fixed(x.shape[1], "the number of channels"))


def _two_blocks(x: Value, block_shape: Any) -> list[int]:
    if x.rank != 4 or len(ints(block_shape)) != 2:
        raise Decline("only its form for 4-D tensors and two block sizes is known")
    return ints(block_shape)


@imports("SpaceToBatchND")
def _space_to_batch(b: Reading, x: Value, block_shape: Any, paddings: Any) -> Value:
    (rows, columns), amounts = _two_blocks(x, block_shape), b.dims(paddings)
    x = b.pad_spatial(x, amounts[::2], amounts[1::2])
    n, c, h, w = x.shape
    blocks = b.transpose(b.reshape(x, (n, c, h // rows, rows, w // columns, columns)), (3, 5, 0, 1, 2, 4))
    return b.flatten(blocks, 0, 3)


@imports("BatchToSpaceND")
def _batch_to_space(b: Reading, x: Value, block_shape: Any, crops: Any) -> Value:
    (rows, columns), (n, c, h, w) = _two_blocks(x, block_shape), x.shape
    blocks = b.transpose(b.unflatten(x, 0, (rows, columns, n // (rows * columns))), (2, 3, 4, 0, 5, 1))
    image = b.reshape(blocks, (blocks.shape[0], c, h * rows, w * columns))
    return _padded(b, image, [0] * 4 + [-amount for amount in b.dims(crops)])


def _padded(b: Reading, x: Value, amounts: Sequence[Size], mode: str = "constant", value: Any = 0) -> Value:
    """`amounts` holds (before, after) for each axis from the first. A negative amount cuts."""
    grown = [amount if facts.decide(amount, ">=", 0) else 0 for amount in amounts]
    x = b.pad(x, grown[::2], grown[1::2], mode, value)
    for axis in range(x.rank):
        lead, trail = (grown[n] - amounts[n] for n in (2 * axis, 2 * axis + 1))
        x = b.slice(x, axis, lead, x.shape[axis] - trail)
    return x


@imports("Pad")
def _zero_pad(b: Reading, x: Value, paddings: Any) -> Value:
    return _padded(b, x, b.dims(paddings))


@imports("MirrorPad")
def _mirror_pad(b: Reading, x: Value, paddings: Any, mode: str = "REFLECT") -> Value:
    amounts = b.dims(paddings)
    if not choice(mode, {"reflect": False, "symmetric": True}, "mode"):
        return _padded(b, x, amounts, "reflect")
    for axis, (before, after) in enumerate(zip(amounts[::2], amounts[1::2])):
        left = [] if before == 0 else [b.flip(b.narrow(x, axis, 0, before), [axis])]
        right = [] if after == 0 else [b.flip(b.narrow(x, axis, x.shape[axis] - after, after), [axis])]
        x = b.concat([*left, x, *right], axis)
    return x


@imports("ConstantPadND PadV3")
def _pad_from_last(
    b: Reading, x: Value, paddings: Any, value: Any = None, mode: str = "constant", paddings_contiguous: bool = True
) -> Value:
    if not paddings_contiguous:
        raise Decline("its paddings_contiguous is false")
    given = b.dims(paddings)
    pairs = [amount for at in range(len(given) - 2, -1, -2) for amount in given[at : at + 2]]
    amounts = [0] * (2 * x.rank - len(pairs)) + pairs
    return _padded(b, x, amounts, choice(mode, _PAD_MODES, "mode"), 0 if value is None else number(value))


imports("ReflectionPad1D ReflectionPad2D")(lambda b, x, padding: _pad_from_last(b, x, padding, mode="reflect"))
imports("ReplicationPad1D ReplicationPad2D")(lambda b, x, padding: _pad_from_last(b, x, padding, mode="edge"))

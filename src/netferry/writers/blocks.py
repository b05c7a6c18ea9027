"""A quantised matrix in the blocks that the runtimes take: its own levels, with each scale repeated as needed."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from netferry.ir import Attrs, Quantized, Tensor, Value
from netferry.ir.blocks import block_counts, cut
from netferry.ir.tensor import deferred, rowwise
from netferry.ops import Builder
from netferry.records import NamedTuple
from netferry.writers.lowering import NoShortcut


def quantized_matrix(value: Value) -> Quantized:
    """Declines any other value."""
    matrix = value.const
    if not isinstance(matrix, Quantized) or len(matrix.shape) != 2 or not matrix.size or matrix.bits > 8:
        raise NoShortcut("it is not a matrix of levels")
    return matrix


def block_length(matrix: Quantized, lengths: Sequence[int]) -> int | None:
    """The first of these that keeps each block within one scale. For whole rows, one that fills them, or the last."""
    run = matrix.runs[1] if 1 in matrix.axes else matrix.shape[1]
    return next((length for length in lengths if run % length == 0), None if 1 in matrix.axes else lengths[-1])


def by_block(matrix: Quantized, part: Tensor, block: int) -> Tensor:
    """The matrix's scales or zero points, with one for each block of each row."""
    counts = block_counts(matrix, block)
    if part.shape == counts and (matrix.runs[1] == block or counts[1] == 1):
        return part
    places = np.ix_(np.arange(counts[0]) // matrix.runs[0], np.arange(counts[1]) * block // matrix.runs[1])
    return deferred(lambda given: given[places], [part], counts, part.dtype)


class Packed(NamedTuple):
    """Unsigned levels as (rows, blocks, bytes), low bits first. `zero` is None if all are mid-range."""

    levels: Tensor
    scale: Tensor
    zero: Tensor | None
    bits: int
    block: int


def packed(matrix: Quantized, block: int) -> Packed:
    bits = 4 if matrix.bits <= 4 and block % 2 == 0 else 8
    middle, counts = 1 << (bits - 1), block_counts(matrix, block)
    shift = middle * (matrix.levels.dtype.kind == "i")
    zeros = (matrix.zero.array() if matrix.zero else np.zeros(matrix.scale.shape, np.uint8)) + np.float32(shift)
    if not np.array_equal(zeros, np.clip(np.rint(zeros), 0, 2 * middle - 1)):
        raise NoShortcut("a zero point is not one of the levels")
    zero = None if (zeros == middle).all() else by_block(matrix, Tensor.of(zeros, np.uint8), block)
    levels = rowwise(in_bytes, [matrix.levels], (*counts, block * bits // 8), np.uint8, block, bits, shift)
    return Packed(levels, by_block(matrix, matrix.scale, block).astype(np.float32), zero, bits, block)


def in_bytes(levels: np.ndarray, block: int, bits: int, shift: int = 0) -> np.ndarray:
    """The low bits of each level plus `shift`, in whole blocks."""
    blocks = cut(levels, block).astype(np.uint8) + np.uint8(shift)
    return blocks if bits == 8 else (blocks[..., ::2] & 15) | (blocks[..., 1::2] << 4)


def looked_up(b: Builder, table: Packed, width: int, rows_of: Callable[[Tensor], Value]) -> Value:
    """Only the rows that are wanted become floats. `rows_of` gathers those of one part, as float32."""
    levels = rows_of(table.levels)
    if table.bits == 4:
        high = b.floor(b.mul(levels, 1 / 16))
        levels = b.flatten(b.stack([b.sub(levels, b.mul(high, 16)), high], levels.rank), levels.rank - 1)
    last = levels.rank - 1
    steps = b.sub(levels, b.unsqueeze(rows_of(table.zero), last) if table.zero else 1 << (table.bits - 1))
    return b.narrow(b.flatten(b.mul(steps, b.unsqueeze(rows_of(table.scale), last)), last - 1), last - 1, 0, width)


def take_by_column(b: Builder, a: Attrs, x: Value, indices: Value) -> Value:
    """Where each column of a table has its own scale, those apply after the rows are gathered."""
    table = quantized_matrix(x)
    if a.axis or table.axes != [1] or table.runs[1] > 1:
        raise NoShortcut("the scales are not by column")
    levels = Quantized(table.levels, Tensor.of([[1]], table.dtype), bits=table.bits)
    rows = b.take(b.const(levels, name=x.name), indices)
    steps = b.sub(rows, b.flatten(b.const(table.zero, x.dtype))) if table.zero else rows
    return b.mul(steps, b.flatten(b.const(table.scale)))

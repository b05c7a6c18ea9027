"""Pooling as Paddle computes it on the CPU. It differs from the op set's pooling in three ways:

- The number of windows is rounded towards zero, so a kernel somewhat larger than the input still gives one.
- A window that lies wholly in the padding is kept. Its maximum is -FLT_MAX, and its average 0 over its signed size.
- An average that counts the padding cuts each window at the input's end plus the leading pad.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from netferry.errors import Decline
from netferry.ir import Shape, Size, Value, facts, sizes
from netferry.ops.attributes import expect
from netferry.readers.common.checks import expect_length
from netferry.readers.common.constraints import Floats
from netferry.readers.common.operands import Setting, ints, size_list
from netferry.readers.paddle.importers.layers import pads_of
from netferry.readers.paddle.table import Context, imports
from netferry.records import NamedTuple

_NO_MAXIMUM = float(np.finfo(np.float32).min)


class _Axis(NamedTuple):
    size: Size
    kernel: int
    stride: int
    before: Size
    after: Size
    ceil_mode: bool
    # Whether the pads are those of "SAME", with which every window fits and meets the input.
    snug: bool

    @property
    def room(self) -> Size:
        return self.size + self.before + self.after - self.kernel + (self.stride - 1 if self.ceil_mode else 0)

    @property
    def fits(self) -> bool:
        """Whether the padded input holds the kernel. If the example's does, every input is taken to."""
        if self.snug or self.stride == 1 or facts.holds(self.room, ">=", 0):
            return True
        example = sizes.example(self.room)
        return example is not None and example >= 0 and facts.decide(self.room, ">=", 0)

    @property
    def windows(self) -> Size:
        return (self.room if self.fits else sizes.maximum(self.room, 0)) // self.stride + 1

    @property
    def far(self) -> Size:
        """The trailing pad that the last window needs."""
        return sizes.maximum((self.windows - 1) * self.stride + self.kernel - self.size - self.before, 0)

    @property
    def has_no_empty_window(self) -> bool:
        if self.snug:
            return True
        last_start = (self.windows - 1) * self.stride - self.before
        reach = self.after + (self.stride - 1 if self.ceil_mode else 0)
        ends_inside = facts.holds(reach, "<", self.kernel) or facts.holds(last_start, "<", self.size)
        return bool(ends_inside and facts.holds(self.before, "<", self.kernel))

    def is_plain(self, counts_pads: bool) -> bool:
        """Whether the op set's pooling does the same."""
        same_divisor = self.before == self.after or (
            facts.holds(self.far, "<=", self.before) and facts.holds(self.far, "<=", self.after)
        )
        return self.fits and self.has_no_empty_window and bool(same_divisor or not counts_pads)

    def lengths(self, b: Context, count: Size, exclusive: bool) -> Value:
        """Each window's signed length, which divides an average."""
        starts = b.sub(b.mul(b.iota(count), self.stride), self.before)
        ends = b.minimum(b.add(starts, self.kernel), self.size if exclusive else self.size + self.before)
        return b.sub(ends, b.relu(starts) if exclusive else starts)


class _Windows:
    def __init__(
        self, x: Value, kernel: list[int], strides: list[int], paddings: list[int], algorithm: str, ceil_mode: bool
    ) -> None:
        expect_length(x.rank - 2, kernel=kernel, strides=strides)
        if min([*kernel, *strides], default=0) < 1:
            raise Decline(f"its kernel {kernel} and strides {strides} must be positive")
        spatial, self.kernel, self.strides = x.shape[2:], kernel, strides
        self.before, self.after = pads_of(spatial, kernel, strides, paddings, algorithm)
        expect_length(x.rank - 2, paddings=self.before)
        # "SAME" leaves no remainder to round up, unless the windows have gaps between them.
        self.ceil_mode = ceil_mode and not (algorithm == "SAME" and all(k >= s for k, s in zip(kernel, strides)))
        snug = algorithm == "SAME" and not self.ceil_mode
        parts = zip(spatial, kernel, strides, self.before, self.after, strict=True)
        self.axes = [_Axis(*part, self.ceil_mode, snug) for part in parts]
        if not all(
            facts.require(axis.room, ">", -axis.stride) for axis in self.axes if axis.stride == 1 or not axis.fits
        ):
            raise Decline(
                f"its kernel {kernel} is so much larger than the input {list(spatial)} that the result is empty"
            )

    def pooled(self, b: Context, x: Value, kind: str, exclusive: bool = True) -> Value:
        counts_pads = kind == "avg" and not exclusive
        if all(axis.is_plain(counts_pads) for axis in self.axes):
            return b.pool(x, kind, self.kernel, self.strides, self.before, self.after, 1, self.ceil_mode, counts_pads)
        far = [axis.far for axis in self.axes]
        if not counts_pads and all(axis.has_no_empty_window for axis in self.axes) and sizes.is_static(far):
            return b.pool(x, kind, self.kernel, self.strides, self.before, far)
        fill = max(_NO_MAXIMUM, float(np.finfo(x.dtype).min)) if kind == "max" else 0
        y = b.pool(b.pad_spatial(x, self.before, far, value=fill), kind, self.kernel, self.strides)
        if kind == "max":
            return y
        factors = [b.div(k, b.cast(n, x.dtype)) for k, n in zip(self.kernel, self._lengths(b, y.shape[2:], exclusive))]
        return b.mul(y, functools.reduce(b.mul, factors))

    def mask(self, b: Context, x: Value) -> Value:
        """Where each maximum lies in its flattened channel; -1 for an empty window."""
        if all(axis.is_plain(False) for axis in self.axes):
            return b.max_pool_indices(x, self.kernel, self.strides, self.before, self.after, 1, self.ceil_mode)
        places = b.max_pool_indices(x, self.kernel, self.strides, self.before, [axis.far for axis in self.axes])
        filled = [b.gt(length, 0) for length in self._lengths(b, places.shape[2:], True)]
        return b.where(functools.reduce(b.logical_and, filled), places, -1)

    def _lengths(self, b: Context, counts: Shape, exclusive: bool) -> list[Value]:
        pairs = enumerate(zip(self.axes, counts))
        return [b.align(axis.lengths(b, count, exclusive), index, len(counts)) for index, (axis, count) in pairs]


def _adaptive(b: Context, x: Value, kind: str, size: list[Size]) -> Value:
    b.origin.settings = {**b.origin.settings, "pooling_type": kind, "output_size": size}
    if all(count == 1 for count in size):
        return _global(b, x, kind)
    return b.adaptive_pool(x, kind, size)


def _global(b: Context, x: Value, kind: str) -> Value:
    return (b.reduce_max if kind == "max" else b.reduce_mean)(x, range(2, x.rank), True)


def _covers(x: Value, kernel: list[Size], paddings: list[int], algorithm: str) -> bool:
    """Whether the one window is the input itself, as when a model passes its own shape as the kernel."""
    unpadded = algorithm == "VALID" or (algorithm != "SAME" and not any(paddings))
    return unpadded and tuple(kernel) == x.shape[2:]


@imports("pool2d pool3d", unused="is_test")
def pool(
    b: Context,
    x: Floats,
    kernel_size: Setting,
    *,
    pooling_type: str,
    strides: list[int],
    paddings: list[int],
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: str = "NCHW",
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: str = "EXPLICIT",
) -> Value:
    x = b.channels_first(x, data_format)
    if pooling_type not in ("max", "avg"):
        raise Decline(f"its pooling_type {pooling_type!r} is not supported")
    if adaptive and (global_pooling or pooling_type == "max"):
        raise Decline("Paddle's CPU kernel does not pool adaptively with these attributes; use adaptive_max_pool2d")
    if adaptive:
        y = _adaptive(b, x, pooling_type, size_list(b, kernel_size))
    elif global_pooling or _covers(x, kernel := size_list(b, kernel_size), paddings, padding_algorithm):
        y = _global(b, x, pooling_type)
    else:
        fixed = list(facts.fixed_shape(kernel, "the size of a pooling kernel"))
        y = _Windows(x, fixed, strides, paddings, padding_algorithm, ceil_mode).pooled(b, x, pooling_type, exclusive)
    return b.in_format(y, data_format)


@imports("max_pool2d_with_index max_pool3d_with_index")
def max_pool_with_index(
    b: Context,
    x: Floats,
    *,
    kernel_size: list[int],
    strides: list[int],
    paddings: list[int],
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> tuple[Value, Value | None]:
    if adaptive and global_pooling:
        raise Decline("it is both adaptive and global")
    if adaptive or global_pooling:
        size = size_list(b, kernel_size if adaptive else [1] * (x.rank - 2))
        y, mask = _adaptive(b, x, "max", size), b.adaptive_max_pool_indices(x, size) if b.wants(1) else None
    else:
        windows = _Windows(x, kernel_size, strides, paddings[: x.rank - 2], "EXPLICIT", ceil_mode)
        y, mask = windows.pooled(b, x, "max"), windows.mask(b, x) if b.wants(1) else None
    return y, mask and b.cast(mask, np.int32)


@imports("lp_pool2d", unused="exclusive pooling_type")
def lp_pool(
    b: Context,
    x: Value,
    kernel_size: Setting,
    *,
    strides: list[int],
    paddings: list[int],
    norm_type: float,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: str = "EXPLICIT",
) -> Value:
    if global_pooling or adaptive:
        raise Decline("only fixed windows are supported")
    x, kernel = b.channels_first(x, data_format), ints(kernel_size, "size of a pooling kernel")
    windows = _Windows(x, kernel, strides, paddings, padding_algorithm, ceil_mode)
    if norm_type == math.inf:
        return b.in_format(windows.pooled(b, x, "max"), data_format)
    expect(norm_type, "norm_type", norm_type, "not 0")
    powers = b.pad_spatial(b.pow(x, norm_type), windows.before, [axis.far for axis in windows.axes])
    total = b.mul(b.pool(powers, "avg", kernel, strides), math.prod(kernel))
    return b.in_format(b.pow(total, 1 / norm_type), data_format)


@imports("unpool unpool3d", unused="unpooling_type")
def unpool(
    b: Context,
    x: Value,
    indices: Value,
    output_size: Setting,
    *,
    ksize: list[int],
    strides: list[int],
    data_format: str,
    padding: Sequence[int] = (),
    paddings: Sequence[int] = (),
) -> Value:
    if not data_format.startswith("NC"):
        raise Decline(f"its data_format {data_format} is not supported")
    implied = [(n - 1) * s - 2 * p + k for n, s, p, k in zip(x.shape[2:], strides, padding or paddings, ksize)]
    size = size_list(b, output_size)[2 - x.rank :] or implied
    blank = b.full((*x.shape[:2], sizes.product(size)), 0, x.dtype)
    return b.unflatten(b.scatter_elements(blank, b.flatten(indices, 2), b.flatten(x, 2), 2), 2, size)


def _fractional_places(size: int, count: int, kernel: int, u: float) -> np.ndarray:
    """The (windows, taps) positions on one axis, in which a short window repeats its last. Paddle works in float32."""
    alpha, shift = np.float32(size - kernel) / np.float32(count - (kernel > 0)), np.float32(u)
    if not kernel:
        base = size // count
        shift *= min(np.float32(base + 2) / alpha - 1, np.float32(size + 1 - base) / alpha - np.float32(count - 1))
    edges = ((np.arange(count + 1, dtype=np.float32) + shift) * alpha).astype(int) - int(shift * alpha)
    starts, ends = np.maximum(edges[:-1], 0), np.minimum(edges[:-1] + kernel if kernel else edges[1:], size)
    return np.minimum(starts[:, None] + np.arange((ends - starts).max()), ends[:, None] - 1)


@imports("fractional_max_pool2d fractional_max_pool3d", unused="return_mask")
def fractional_max_pool(
    b: Context, x: Value, *, output_size: list[int], kernel_size: list[int], random_u: float
) -> Value:
    if not random_u:
        raise Decline("its windows are random; give it a random_u")
    spatial = facts.fixed_shape(x.shape[2:], "the size of its input")
    for axis, (size, count, kernel) in enumerate(zip(spatial, output_size, kernel_size or [0] * x.rank), 2):
        fits = 0 < random_u < 1 and 0 <= kernel <= size and (kernel > 0) < count <= size
        expect(fits, "its output size, kernel and random_u", (count, kernel, random_u), f"windows within {size}")
        x = b.reduce_max(b.take(x, _fractional_places(size, count, kernel, random_u), axis), [axis + 1])
    return x

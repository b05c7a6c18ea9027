"""Immutable, lazy tensors. Weights stay mapped; what is computed from them runs in chunks as a file is written."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np
from numpy.typing import DTypeLike

from netferry import limits
from netferry.errors import InputError
from netferry.ir.mapping import MappedFile

_CHUNK_ELEMENTS = 1 << 18
# Smaller results are computed at once: laziness would cost more than it saves.
_EAGER_ELEMENTS = 1 << 12
_DEEPEST_CHAIN = 40
# Once glibc has freed a block this large, it reuses the memory of chunks, and no longer maps each one anew.
np.empty(_CHUNK_ELEMENTS * 16, np.uint8)


class Tensor:
    """Constant data. Tensors with one `key` hold the same values."""

    def __init__(self, shape: Sequence[int], dtype: DTypeLike, sources: Sequence[Tensor] = ()) -> None:
        self.shape, self.dtype, self.sources = tuple(shape), np.dtype(dtype), tuple(sources)
        self.size = math.prod(self.shape)
        self.depth: int = 1 + max((source.depth for source in sources), default=0)

    @staticmethod
    def of(array: object, dtype: DTypeLike | None = None) -> Tensor:
        return _Stored(np.asarray(array, dtype), None)

    @staticmethod
    def over(
        data: memoryview | bytes,
        dtype: DTypeLike,
        shape: Sequence[int],
        file: MappedFile | None = None,
        offset: int = 0,
        strides: Sequence[int] | None = None,
    ) -> Tensor:
        """View little-endian bytes, which lie in `file` if one is given. `offset` and `strides` count elements.

        The dtype "bfloat16" gives a float32 tensor.
        """
        if isinstance(dtype, str) and dtype == "bfloat16":
            bits = Tensor.over(data, np.uint16, shape, file, offset, strides)
            return elementwise(lambda x: (x.astype(np.uint32) << 16).view(np.float32), [bits], np.float32)
        item = np.dtype(dtype).itemsize
        limits.check_tensor(shape, item)
        try:
            if min(shape, default=0) < 0 or min(strides or [0]) < 0:
                raise ValueError("negative size")
            if 0 in shape:
                return Tensor.of(np.zeros(shape, dtype))
            steps = None if strides is None else [stride * item for stride in strides]
            return _Stored(np.ndarray(shape, dtype, data, offset * item, steps), file)
        except (TypeError, ValueError, OverflowError):
            raise InputError(
                f"a {np.dtype(dtype)} tensor of shape {list(shape)} does not fit its {len(data):,} bytes of data. "
                "The file is truncated or damaged: copy or export it again."
            ) from None

    @property
    def key(self) -> Hashable:
        return self

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def file(self) -> MappedFile | None:
        """The file that the data lies in, unless it is computed or in memory."""
        return None

    def array(self) -> np.ndarray:
        """All the values. The result may be a view, so never write to it."""
        return self.rows(0, self.shape[0])

    def rows(self, start: int, stop: int) -> np.ndarray:
        return self.array()[start:stop]

    def release(self) -> None:
        """Give back mapped pages; they return when next read."""
        for source in self.sources:
            source.release()

    def chunks(self) -> Iterator[np.ndarray]:
        """The values in C order, as flat contiguous pieces of bounded size."""
        if self.size <= _EAGER_ELEMENTS:
            yield np.ascontiguousarray(self.array()).reshape(-1)
            return
        for piece in self._pieces():
            yield np.ascontiguousarray(piece).reshape(-1)
            self.release()
        self._forget()

    def _pieces(self) -> Iterator[np.ndarray]:
        step = _CHUNK_ELEMENTS * self.shape[0] // self.size
        if not step and isinstance(self, (_Stored, _Elementwise)):
            # One row is too large, so cut along later axes too; slicing these kinds computes nothing.
            axis = next(axis for axis, size in enumerate(self.shape) if size > 1)
            step = max(1, _CHUNK_ELEMENTS * self.shape[axis] // self.size)
            for start in range(0, self.shape[axis], step):
                yield from self.slice(axis, start, min(start + step, self.shape[axis]))._pieces()
            return
        for start in range(0, self.shape[0], step or 1):
            yield self.rows(start, min(start + (step or 1), self.shape[0]))

    def _forget(self) -> None:
        for source in self.sources:
            source._forget()

    def astype(self, dtype: DTypeLike) -> Tensor:
        return self if self.dtype == dtype else elementwise(lambda x: x.astype(dtype), [self], dtype)

    def reshape(self, shape: Sequence[int]) -> Tensor:
        return self if tuple(shape) == self.shape else _settled(_Reshaped(shape, self.dtype, [self]))

    def transpose(self, perm: Sequence[int]) -> Tensor:
        return deferred(lambda x: x.transpose(perm), [self], [self.shape[axis] for axis in perm], self.dtype)

    def slice(self, axis: int, start: int, stop: int, step: int = 1) -> Tensor:
        shape = (*self.shape[:axis], len(range(start, stop, step)), *self.shape[axis + 1 :])
        return deferred(lambda x: x[(slice(None),) * axis + (slice(start, stop, step),)], [self], shape, self.dtype)


class _Stored(Tensor):
    def __init__(self, array: np.ndarray, file: MappedFile | None) -> None:
        super().__init__(array.shape, array.dtype)
        self._array, self._file = array, file

    @property
    def key(self) -> Hashable:
        return self._array.__array_interface__["data"][0], self.dtype, self.shape, self._array.strides

    @property
    def file(self) -> MappedFile | None:
        return self._file

    def array(self) -> np.ndarray:
        if self._file is not None:
            self._file.require_unchanged()
            self._file.count_read()
        return self._array

    def release(self) -> None:
        if self._file is not None:
            self._file.release()

    def chunks(self) -> Iterator[np.ndarray]:
        flatten = self._array.flags.c_contiguous and len(self.shape) > 1
        return self.reshape([self.size]).chunks() if flatten else super().chunks()

    def reshape(self, shape: Sequence[int]) -> Tensor:
        if self._array.flags.c_contiguous or [n for n in shape if n != 1] == [n for n in self.shape if n != 1]:
            return _Stored(self._array.reshape(shape), self._file)
        return super().reshape(shape)

    def transpose(self, perm: Sequence[int]) -> Tensor:
        return _Stored(self._array.transpose(perm), self._file)

    def slice(self, axis: int, start: int, stop: int, step: int = 1) -> Tensor:
        return _Stored(self._array[(slice(None),) * axis + (slice(start, stop, step),)], self._file)


class _Elementwise(Tensor):
    """Operands all have the result's rank, so a transpose or a slice passes through to them."""

    def __init__(self, function: Callable[..., np.ndarray], operands: Sequence[Tensor], dtype: DTypeLike) -> None:
        shapes = {operand.shape for operand in operands}
        super().__init__(shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes), dtype, operands)
        self._function = function

    def array(self) -> np.ndarray:
        return self._apply([operand.array() for operand in self.sources])

    def rows(self, start: int, stop: int) -> np.ndarray:
        return self._apply([x.array() if x.shape[0] == 1 else x.rows(start, stop) for x in self.sources])

    def _apply(self, arrays: list[np.ndarray]) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(self._function(*arrays), self.dtype)

    def transpose(self, perm: Sequence[int]) -> Tensor:
        return _Elementwise(self._function, [operand.transpose(perm) for operand in self.sources], self.dtype)

    def slice(self, axis: int, start: int, stop: int, step: int = 1) -> Tensor:
        operands = [x.slice(axis, start, stop, step) if x.shape[axis] == self.shape[axis] else x for x in self.sources]
        return elementwise(self._function, operands, self.dtype)


class _Reshaped(Tensor):
    def array(self) -> np.ndarray:
        return self.sources[0].array().reshape(self.shape)

    def rows(self, start: int, stop: int) -> np.ndarray:
        source = self.sources[0]
        mine, theirs = self.size // self.shape[0], self.size // source.shape[0]
        first = start * mine // theirs
        flat = source.rows(first, -(-stop * mine // theirs)).reshape(-1)
        return flat[start * mine - first * theirs : stop * mine - first * theirs].reshape(-1, *self.shape[1:])

    def chunks(self) -> Iterator[np.ndarray]:
        return self.sources[0].chunks()

    def reshape(self, shape: Sequence[int]) -> Tensor:
        return self.sources[0].reshape(shape)


class _Stacked(Tensor):
    def rows(self, start: int, stop: int) -> np.ndarray:
        pieces = [np.empty((0, *self.shape[1:]), self.dtype)]
        for source in self.sources:
            if max(start, 0) < min(stop, source.shape[0]):
                pieces.append(source.rows(max(start, 0), min(stop, source.shape[0])))
            start, stop = start - source.shape[0], stop - source.shape[0]
        return np.concatenate(pieces)


class _Rowwise(Tensor):
    def __init__(
        self,
        function: Callable[..., np.ndarray],
        sources: Sequence[Tensor],
        shape: Sequence[int],
        dtype: DTypeLike,
        settings: tuple[Hashable, ...],
    ) -> None:
        super().__init__(shape, dtype, sources)
        self._function, self._settings = function, settings

    @property
    def key(self) -> Hashable:
        return self._function, self._settings, self.shape, self.dtype, *(source.key for source in self.sources)

    def rows(self, start: int, stop: int) -> np.ndarray:
        """The sources may be far larger than the result, so they set the size of a chunk."""
        step = max(1, _CHUNK_ELEMENTS * self.shape[0] // max(1, *(source.size for source in self.sources)))
        result = np.empty((stop - start, *self.shape[1:]), self.dtype)
        for at in range(start, stop, step):
            if at > start:
                self.release()
            parts = [source.rows(at, min(at + step, stop)) for source in self.sources]
            with np.errstate(all="ignore"):
                result[at - start :][:step] = self._function(*parts, *self._settings).reshape(-1, *self.shape[1:])
        return result


class _Deferred(Tensor):
    """Computed whole when first read, and kept until it has been written."""

    def __init__(
        self, function: Callable[..., np.ndarray], sources: Sequence[Tensor], shape: Sequence[int], dtype: DTypeLike
    ):
        super().__init__(shape, dtype, sources)
        self._function = function
        self._result: np.ndarray | None = None

    def array(self) -> np.ndarray:
        result = self._result
        if result is None:
            with np.errstate(all="ignore"):
                result = self._result = np.asarray(self._function(*(x.array() for x in self.sources)), self.dtype)
            self.release()
        return result

    def _forget(self) -> None:
        self._result = None
        super()._forget()


def elementwise(function: Callable[..., np.ndarray], operands: Sequence[Tensor], dtype: DTypeLike) -> Tensor:
    """Apply a NumPy function that broadcasts and treats each element alone."""
    rank = max(len(operand.shape) for operand in operands)
    aligned = [operand.reshape((1,) * (rank - len(operand.shape)) + operand.shape) for operand in operands]
    return _settled(_Elementwise(function, aligned, dtype))


def rowwise(
    function: Callable[..., np.ndarray],
    sources: Sequence[Tensor],
    shape: Sequence[int],
    dtype: DTypeLike,
    *settings: Hashable,
) -> Tensor:
    """Apply `function(*rows, *settings)`, which makes each row of the result from that row of each source."""
    return _Rowwise(function, sources, shape, dtype, settings)


def deferred(
    function: Callable[..., np.ndarray], sources: Sequence[Tensor], shape: Sequence[int], dtype: DTypeLike
) -> Tensor:
    """Apply any NumPy function, when the result is first needed."""
    return _settled(_Deferred(function, sources, shape, dtype))


def concatenate(tensors: Sequence[Tensor], axis: int) -> Tensor:
    shape = list(tensors[0].shape)
    shape[axis] = sum(tensor.shape[axis] for tensor in tensors)
    if axis == 0:
        return _settled(_Stacked(shape, tensors[0].dtype, tensors))
    return deferred(lambda *arrays: np.concatenate(arrays, axis), tensors, shape, tensors[0].dtype)


def _settled(tensor: Tensor) -> Tensor:
    if tensor.size > _EAGER_ELEMENTS and tensor.depth <= _DEEPEST_CHAIN:
        return tensor
    return _Stored(tensor.array(), None)

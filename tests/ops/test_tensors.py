"""Lazy tensors against NumPy."""

import random

import numpy as np
import pytest

from netferry.errors import InputError
from netferry.ir import Tensor, tensor


def transformed(draw, lazy, array):
    """One random step, applied to both."""
    axis = draw.randrange(array.ndim)
    kind = draw.choice(["transpose", "reshape", "slice", "scale", "cast", "concatenate", "deferred"])
    if kind == "transpose":
        perm = draw.sample(range(array.ndim), array.ndim)
        return lazy.transpose(perm), array.transpose(perm)
    if kind == "reshape":
        shape = draw.choice([(array.size,), (1, *array.shape)[:5][: array.ndim + 1], array.shape[::-1]])
        shape = shape if np.prod(shape) == array.size else (array.size,)
        return lazy.reshape(shape), array.reshape(shape)
    if kind == "slice":
        start, step = draw.randrange((array.shape[axis] + 1) // 2), draw.randint(1, 2)
        taken = np.take(array, range(start, array.shape[axis], step), axis)
        return lazy.slice(axis, start, array.shape[axis], step), taken
    if kind == "scale":
        factors = (np.arange(array.shape[axis]) % 3 - 1).astype(array.dtype).reshape(-1, *[1] * (array.ndim - axis - 1))
        return tensor.elementwise(np.multiply, [lazy, Tensor.of(factors)], array.dtype), array * factors
    if kind == "cast":
        dtype = draw.choice(["float16", "float32", "int32"])
        return lazy.astype(dtype), array.astype(dtype)
    if kind == "concatenate":
        return tensor.concatenate([lazy, lazy.slice(axis, 0, 1)], axis), np.concatenate(
            [array, array.take([0], axis)], axis
        )
    return tensor.deferred(np.flip, [lazy], array.shape, array.dtype), np.flip(array)


def test_any_chain_of_steps_gives_numpys_values(monkeypatch):
    monkeypatch.setattr(tensor, "_EAGER_ELEMENTS", 4)
    monkeypatch.setattr(tensor, "_CHUNK_ELEMENTS", 16)
    for seed in range(500):
        draw = random.Random(seed)
        shape = [draw.randint(1, 6) for _ in range(draw.randint(1, 4))]
        array = np.random.default_rng(seed).uniform(-9, 9, shape).astype(np.float32)
        lazy = Tensor.of(array)
        for _ in range(draw.randint(1, 6)):
            lazy, array = transformed(draw, lazy, array)
        assert (lazy.shape, lazy.dtype) == (array.shape, array.dtype), seed
        np.testing.assert_array_equal(np.concatenate(list(lazy.chunks())), array.reshape(-1), str(seed))
        np.testing.assert_array_equal(lazy.array(), array, str(seed), strict=True)


def test_chunks_of_a_mapped_weight_stay_small(tmp_path):
    array = np.arange(1 << 21, dtype=np.float32).reshape(1, 2048, 1024)
    array.tofile(tmp_path / "weights")
    file = tensor.MappedFile(tmp_path / "weights")
    lazy = Tensor.over(file.data, np.float32, array.shape, file).transpose((0, 2, 1)).astype(np.float64)
    chunks = list(lazy.chunks())
    assert max(chunk.size for chunk in chunks) <= array.size // 4
    np.testing.assert_array_equal(np.concatenate(chunks), array.transpose(0, 2, 1).reshape(-1))


def test_views_of_bytes():
    data = np.arange(12, dtype=np.float32).tobytes()
    assert Tensor.over(data, np.float32, (2, 2), offset=1, strides=(1, 4)).array().tolist() == [[1, 5], [2, 6]]
    assert Tensor.over(b"\x80\x3f\x20\xc0", "bfloat16", (2,)).array().tolist() == [1, -2.5]
    assert Tensor.over(data, np.float32, (3, 4)).key == Tensor.over(data, np.float32, (3, 4)).key
    with pytest.raises(InputError, match="truncated or damaged"):
        Tensor.over(data, np.float32, (4, 4))

"""Running an ncnn .param and .bin pair without its script, whichever converter wrote it.

A model is its param file, a number that changes when the files do, whether to use fp16 and Vulkan, and whether
to spare memory.
A feed is a blob's name, its array, and the axis that goes in the Mat's `n`, if any. A filling is a blob's name, that
of the next one computed, the formulas of its shape, and the numbers to repeat in it. A name in a formula is one of the
inputs' sizes, or else a blob.
"""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING

import numpy as np

from . import formulas, scripts, timing

if TYPE_CHECKING:
    import ncnn

    from .noise import Tables

    Filling = tuple[str, str, list[str], np.ndarray]
    # The feeds, their dynamic sizes, and the fillings.
    Feeds = tuple[list[tuple[str, np.ndarray, int | None]], dict[str, int], list[Filling]]
    Model = tuple[str, int, bool, bool, bool]

_LARGEST_HALF, _SMALLEST_NORMAL_HALF = 65504, 2.0**-14
_BLOCK = 1 << 15


@functools.lru_cache(1)
def _load(
    param: str, edition: int, fp16: bool, vulkan: bool, frugal: bool, threads: int = 0, direct: bool = False
) -> ncnn.Net:
    import ncnn

    net = ncnn.Net()
    net.opt.use_vulkan_compute, net.opt.use_bf16_storage = vulkan, False
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = fp16
    if threads:
        net.opt.num_threads = threads
    if direct:
        net.opt.use_winograd_convolution = net.opt.use_sgemm_convolution = False
    _read_files(net, param, pooled=not frugal)
    return net


def _read_files(net: ncnn.Net, param: str, pooled: bool) -> None:
    """A net's pools keep every buffer that it ever used. It makes none if it is loaded with allocators."""
    if not pooled:
        net.opt.blob_allocator = net.opt.workspace_allocator = _loading_allocator()
    if net.load_param(param) != 0 or net.load_model(os.path.splitext(param)[0] + ".bin") != 0:
        raise RuntimeError("ncnn cannot load it")
    if not pooled:
        net.opt.blob_allocator = net.opt.workspace_allocator = None


@functools.cache
def _loading_allocator() -> ncnn.PoolAllocator:
    """It must outlive the weights that layers may take from it."""
    import ncnn

    return ncnn.PoolAllocator()


@functools.lru_cache(1)
def _drop_pools(script: str, param: str, edition: int) -> None:
    net = scripts.loaded(script, edition)["load"]()
    net.clear()
    _read_files(net, param, pooled=False)


def run_script_frugally(
    script: str, param: str, inputs: list[np.ndarray], edition: int, tables: Tables | None
) -> list[np.ndarray]:
    """With the script's own options, and so the same kernels."""
    _drop_pools(script, param, edition)
    return scripts.run(script, inputs, edition, None, tables)


def _batched(axis: int | None) -> dict[str, int]:
    """Older releases know no batch axis, so it is named only where there is one."""
    return {} if axis is None else {"batch_index": axis}


def _fed(net: ncnn.Net, feeds: Feeds, keep_blobs: bool = False) -> ncnn.Extractor:
    import ncnn

    extractor = net.create_extractor()
    extractor.set_light_mode(not keep_blobs)
    for blob, array, batch_axis in feeds[0]:
        extractor.input(blob, ncnn.Mat(array, **_batched(batch_axis)).clone())
    return extractor


class Filler(dict[str, int]):
    """Fills inputs as their turns come. It holds the sizes that are known, and reads the others from the net."""

    def __init__(self, extractor: ncnn.Extractor, feeds: Feeds) -> None:
        super().__init__(feeds[1])
        self._extractor, self._waiting = extractor, list(feeds[2])

    def __missing__(self, blob: str) -> int:
        found = _extract(self._extractor, [blob], {})
        if not found or not abs(found[blob].item()) < 2**24:
            raise RuntimeError(f"ncnn cannot compute {blob}")
        return self.setdefault(blob, int(found[blob].item()))

    def reach(self, blob: str | None = None) -> None:
        """Fill what is due before this blob is computed, or else all."""
        import ncnn

        while self._waiting and blob in (None, *self._waiting[0][:2]):
            name, _, texts, numbers = self._waiting.pop(0)
            if min(shape := [formulas.value(text, self) for text in texts]) < 1:
                raise RuntimeError(f"{name} has shape {shape} on these inputs, and ncnn cannot hold an empty tensor")
            array = np.resize(numbers, shape)
            self._extractor.input(name, ncnn.Mat(array).clone())


def _extract(extractor: ncnn.Extractor, blobs: list[str], batch_axes: dict[str, int | None]) -> dict[str, np.ndarray]:
    """Those of the blobs that ncnn can compute."""
    found = {}
    for blob in blobs:
        status, mat = extractor.extract(blob)
        if status == 0 and not mat.empty():
            found[blob] = np.array(mat.numpy(**_batched(batch_axes.get(blob, 0 if getattr(mat, "n", 1) > 1 else None))))
    return found


def _round(extractor: ncnn.Extractor, blob: str, noise: float, generator: np.random.Generator) -> tuple[float, float]:
    """Replace a blob with what fp16 would hold, after `noise` of its size. One that overflows is left as it is.

    Returns its largest finite magnitude, and the share of its elements that are subnormal in fp16.
    """
    status, mat = extractor.extract(blob)
    if status != 0:
        raise RuntimeError(f"ncnn cannot compute {blob}")
    view = mat.numpy(**_batched(0 if getattr(mat, "n", 1) > 1 else None))
    flat = view.reshape(-1)
    largest = max(float(flat.max()), -float(flat.min()))
    if not np.isfinite(largest):
        largest = float(np.abs(flat[np.isfinite(flat)]).max(initial=0))
    sample = np.abs(flat[:: 1 + 2 * (flat.size // _BLOCK)])
    faint = float(np.mean(sample[sample > 0] < _SMALLEST_NORMAL_HALF)) if (sample > 0).any() else 0.0
    if largest <= _LARGEST_HALF:
        factors = 1 + noise * _gaussian()
        for start in range(0, flat.size, _BLOCK):
            part = flat[start : start + _BLOCK]
            if noise:
                part *= factors[generator.integers(_BLOCK) :][: part.size]
            # Rounding the bits is several times faster than a cast. ncnn and many GPUs flush subnormals to 0.
            bits = part.view(np.uint32)
            bits += 0x1000
            bits &= 0xFFFFE000
            if faint:
                part[np.abs(part) < _SMALLEST_NORMAL_HALF] = 0
        view[...] = flat.reshape(view.shape)
        # With a batch, `numpy` gave a copy.
        extractor.input(blob, type(mat)(view, batch_index=0).clone() if getattr(mat, "n", 1) > 1 else mat)
    return largest, faint


def round_all(
    extractor: ncnn.Extractor, rounded: dict[str, float], generator: np.random.Generator
) -> dict[str, tuple[float, float]]:
    return {blob: _round(extractor, blob, noise, generator) for blob, noise in rounded.items()}


@functools.lru_cache(1)
def _gaussian() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(2 * _BLOCK, np.float32)


def run(
    model: Model,
    feeds: Feeds,
    blobs: list[str],
    order: list[str],
    batch_axes: dict[str, int | None],
    rounded: dict[str, float],
) -> tuple[list[np.ndarray], dict[str, tuple[float, float]]]:
    """`rounded` has the blobs to imitate fp16 on, with their noise. An extractor goes on from an input."""
    generator, seen = np.random.default_rng(0), {}
    with _fed(_net_for(model, rounded), feeds) as extractor:
        filler = Filler(extractor, feeds)
        for blob in order:
            filler.reach(blob)
            if blob in rounded:
                seen[blob] = _round(extractor, blob, rounded[blob], generator)
        found = _extract(extractor, blobs, batch_axes)
    if len(found) != len(blobs):
        raise RuntimeError(f"ncnn cannot compute {', '.join(blob for blob in blobs if blob not in found)}")
    return list(found.values()), seen


def read(
    model: Model, feeds: Feeds, blobs: list[str], order: list[str], rounded: dict[str, float]
) -> dict[str, np.ndarray]:
    """The blobs as `run` has them. Taken in the `order` of their layers, none has to be kept."""
    generator, wanted, found = np.random.default_rng(0), set(blobs), {}
    with _fed(_net_for(model, rounded), feeds) as extractor:
        filler = Filler(extractor, feeds)
        for blob in order:
            filler.reach(blob)
            if blob in rounded:
                _round(extractor, blob, rounded[blob], generator)
            if blob in wanted:
                found.update(_extract(extractor, [blob], {}))
    return found


def _net_for(model: Model, rounded: dict[str, float]) -> ncnn.Net:
    """The fast convolutions take several times a blob as workspace, and an imitation adds their rounding by itself."""
    return _load(*model, direct=True) if model[-1] and rounded else _load(*model)


def time(
    model: Model, feeds: Feeds, outputs: list[str], layers: list[tuple[str, str, str]], runs: int, threads: int
) -> tuple[list[float], list[tuple[str, str, float]]]:
    """`layers` has the name, type and a blob of each layer to profile."""
    net, samples = _load(*model, threads), []

    def infer() -> None:
        with _fed(net, feeds) as extractor:
            Filler(extractor, feeds).reach()
            if any(extractor.extract(blob)[0] for blob in outputs):
                raise RuntimeError("ncnn cannot compute its outputs from these inputs")

    latencies = timing.latencies(infer, runs)
    # The wheel has no profiler. Asking for the blobs in order runs one layer each time; asking again only copies.
    for _ in range(min(runs, timing.PROFILED_RUNS) if layers else 0):
        with _fed(net, feeds, keep_blobs=True) as extractor:
            filler = Filler(extractor, feeds)
            for name, kind, blob in layers:
                filler.reach(blob)
                first, again = (timing.milliseconds(extractor.extract, blob, 1) for _ in range(2))
                samples.append((name, kind, first - again))
    return latencies, samples

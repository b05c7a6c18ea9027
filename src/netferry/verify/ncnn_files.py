"""Running an ncnn .param and .bin pair without its script, whichever converter wrote it."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from netferry import limits
from netferry.errors import InputError

NO_BATCH_AXIS = 233


class Step(NamedTuple):
    """A layer of a converted model, with the names of the tensors that it reads and writes."""

    kind: str
    name: str
    inputs: list[str]
    outputs: list[str]
    settings: dict[str, str]


class Feed(NamedTuple):
    """An array as ncnn takes it. `batch_axis` is the axis that goes in the Mat's `n`."""

    blob: str
    array: np.ndarray
    batch_axis: int = NO_BATCH_AXIS


def read_steps(param: Path) -> list[Step]:
    limits.check("the size of the param file in bytes", param.stat().st_size, limits.TEXT_BYTES)
    rows = [line.split() for line in param.read_text("utf-8-sig", "replace").splitlines() if line.strip()]
    steps = []
    try:
        for kind, name, reads, writes, *rest in rows[2:]:
            middle, end = int(reads), int(reads) + int(writes)
            settings = {word.partition("=")[0]: word.partition("=")[2] for word in rest[end:]}
            steps.append(Step(kind, name, rest[:middle], rest[middle:end], settings))
            if len(steps[-1].outputs) != int(writes):
                raise ValueError
        if len(steps) != int(rows[1][0]):
            raise ValueError
    except (ValueError, IndexError):
        raise InputError(
            f"{param} is truncated or damaged: its layers do not match its header. Convert it again."
        ) from None
    return steps


def output_blobs(steps: Sequence[Step]) -> list[str]:
    """out0, out1, ... where the model has those; else the blobs that no layer reads."""
    blobs = [blob for step in steps for blob in step.outputs]
    numbered = sorted((blob for blob in blobs if re.fullmatch(r"out\d{1,9}", blob)), key=lambda blob: int(blob[3:]))
    read = {blob for step in steps for blob in step.inputs}
    return numbered or [blob for blob in blobs if blob not in read]


def declared_shape(step: Step) -> tuple[int, ...]:
    """The shape that an Input layer states, which is optional."""
    sizes = [step.settings.get(key, "") for key in ("2", "11", "1", "0")]
    return tuple(int(size) for size in sizes if size.isdecimal() and int(size))


def feeds_embedding(steps: Sequence[Step], blob: str) -> bool:
    """Embed alone reads int32."""
    carriers = {blob}
    for step in steps:
        if not carriers.isdisjoint(step.inputs):
            if step.kind == "Embed":
                return True
            carriers.update(step.outputs if step.kind in ("Split", "Reshape", "Crop", "Flatten", "Squeeze") else ())
    return False


@functools.lru_cache(1)
def load(param: str, threads: int = 0) -> Any:
    import ncnn

    net = ncnn.Net()
    net.opt.use_vulkan_compute = net.opt.use_bf16_storage = False
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    if threads:
        net.opt.num_threads = threads
    if net.load_param(param) != 0 or net.load_model(str(Path(param).with_suffix(".bin"))) != 0:
        raise RuntimeError("ncnn cannot load it")
    return net


def fed_extractor(net: Any, feeds: Sequence[Feed], keep_blobs: bool = False) -> Any:
    import ncnn

    extractor = net.create_extractor()
    extractor.set_light_mode(not keep_blobs)
    for blob, array, batch_axis in feeds:
        contiguous = np.array(array, order="C")
        extractor.input(blob, ncnn.Mat(contiguous, batch_index=batch_axis).clone())
    return extractor


def extract(extractor: Any, blobs: Sequence[str], batch_axes: dict[str, int] | None = None) -> dict[str, np.ndarray]:
    """Those of the blobs that ncnn can compute."""
    found = {}
    for blob in blobs:
        status, mat = extractor.extract(blob)
        if status == 0 and not mat.empty():
            axis = (batch_axes or {}).get(blob, 0 if mat.n > 1 else NO_BATCH_AXIS)
            found[blob] = np.array(mat.numpy(batch_index=axis))
    return found


def run(param: str, feeds: Sequence[Feed], blobs: Sequence[str], batch_axes: dict[str, int]) -> list[np.ndarray]:
    with fed_extractor(load(param), feeds) as extractor:
        found = extract(extractor, blobs, batch_axes)
    if len(found) != len(blobs):
        raise RuntimeError(f"ncnn cannot compute {', '.join(blob for blob in blobs if blob not in found)}")
    return list(found.values())


def probe(param: str, feeds: Sequence[Feed], blobs: Sequence[str]) -> dict[str, np.ndarray]:
    with fed_extractor(load(param), feeds, keep_blobs=True) as extractor:
        return extract(extractor, blobs)

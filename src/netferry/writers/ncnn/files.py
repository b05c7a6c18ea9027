"""The .param and .bin files."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from netferry.formats.ncnn_layers import ARRAY_KEYS, Param, numbered
from netferry.ir import Quantized, Tensor
from netferry.ir.mapping import reserved
from netferry.writers import Progress
from netferry.writers.ncnn.net import LARGEST_HALF, Layer, Weight

_MAGIC = 7767517
_TAGS: dict[type[np.number], int] = {np.float32: 0, np.float16: 0x01306B47, np.int8: 0x000D4B38}
# Any tag that is not one of those.
_TABLE_TAG = 1
# The largest float32, rounded down: ncnn rejects a literal above it.
_LARGEST_LITERAL = 3.4028234e38


def write_param(path: Path, layers: Sequence[Layer]) -> None:
    lines = [str(_MAGIC), f"{len(layers)} {sum(len(layer.outputs) for layer in layers)}"]
    for layer in layers:
        words = [blob.name for blob in (*layer.inputs, *layer.outputs)]
        words += [_parameter(key, value) for key, value in sorted(numbered(layer.type, layer.params).items())]
        lines.append(f"{layer.type:<24} {layer.name:<24} {len(layer.inputs)} {len(layer.outputs)} {' '.join(words)}")
    path.write_bytes(("\n".join(lines) + "\n").encode("ascii"))


def _parameter(key: int, value: Param) -> str:
    if isinstance(value, int):
        return f"{key}={int(value)}"
    if isinstance(value, str):
        return f'{key}="{value}"'
    if isinstance(value, Sequence):
        return f"{ARRAY_KEYS - key}={','.join(map(_number, [len(value), *value]))}"
    return f"{key}={_number(value)}"


def _number(value: float) -> str:
    """ncnn takes a number's type from its spelling, and reads at most 15 characters."""
    if not isinstance(value, (float, np.floating)):
        return str(int(value))
    mantissa, exponent = f"{math.copysign(min(abs(float(value)), _LARGEST_LITERAL), value):.8e}".split("e")
    return f"{mantissa.rstrip('0').rstrip('.')}e{int(exponent)}"


def write_weights(
    path: Path, layers: Sequence[Layer], halved: Callable[[Layer], bool], progress: Progress | None
) -> dict[Layer, list[float]]:
    """Returns the largest finite magnitude in each weight. One that overflows fp16 is never halved."""
    total, done = sum(weight.tensor.size for layer in layers for weight in layer.weights) * 4, 0
    scales: dict[Layer, list[float]] = {}

    def write(weight: Weight, dtype: type[np.number]) -> float:
        largest, written = 0.0, done
        file.write(_TAGS[dtype].to_bytes(4, "little") if weight.tagged else b"")
        for chunk in weight.tensor.chunks():
            file.write(chunk.astype(dtype, copy=False).data)
            largest, written = max(largest, _largest_finite(chunk)), written + chunk.size * 4
            if progress:
                progress(written, total)
        file.write(bytes(-file.tell() % 4))
        return largest

    least = sum(_least_bytes(weight, halved(layer)) for layer in layers for weight in layer.weights)
    with reserved(path, least) as file, np.errstate(all="ignore"):
        for layer in layers:
            for weight in layer.weights:
                if weight.tagged and (table := _table(weight.tensor)) is not None:
                    file.write(_TABLE_TAG.to_bytes(4, "little") + table.tobytes())
                    write(Weight(weight.tensor.sources[0]), np.uint8)
                    scales.setdefault(layer, []).append(_largest_finite(table))
                    done += weight.tensor.size * 4
                    continue
                start, halves = file.tell(), weight.tagged and weight.tensor.dtype.kind == "f" and halved(layer)
                largest = write(weight, np.int8 if weight.holds_levels else np.float16 if halves else np.float32)
                if halves and largest > LARGEST_HALF:
                    file.seek(start)
                    write(weight, np.float32)
                # An int8 layer keeps its scales and its bias in fp32.
                scales.setdefault(layer, []).append(1.0 if layer.weights[0].holds_levels else largest)
                done += weight.tensor.size * 4
    return scales


def _least_bytes(weight: Weight, halved: bool) -> int:
    is_small = weight.holds_levels or isinstance(weight.tensor, Quantized)
    return weight.tensor.size * (1 if is_small else 2 if halved else 4)


def _table(tensor: Tensor) -> np.ndarray | None:
    """What each byte means, for levels with one scale. ncnn looks them up as it loads a float layer."""
    if not isinstance(tensor, Quantized) or tensor.axes or tensor.levels.dtype.itemsize > 1 or tensor.size < 1024:
        return None
    levels = np.arange(256, dtype=np.uint8).view(tensor.levels.dtype)
    table = Quantized(Tensor.of(levels), tensor.scale.reshape([1]), tensor.zero and tensor.zero.reshape([1]))
    return table.array().astype(np.float32)


def _largest_finite(chunk: np.ndarray) -> float:
    largest = max(float(chunk.max(initial=0)), -float(chunk.min(initial=0)))
    return largest if math.isfinite(largest) else float(np.abs(chunk).max(initial=0, where=np.isfinite(chunk)))

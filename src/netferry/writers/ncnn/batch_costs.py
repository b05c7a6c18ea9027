"""What a dynamic batch costs a caller who only ever runs one sample."""

from __future__ import annotations

import math
from collections.abc import Sequence

from netferry.ir import Shape, Value, sizes
from netferry.writers.ncnn.net import Layer
from netferry.writers.ncnn.pins import arithmetic
from netferry.writers.ncnn.releases import BATCH_AXIS

# In the time of one multiplication of a Gemm: calling a layer, and writing one element.
_CALL, _ELEMENT = 40_000, 10
_WORTH_TELLING = 0.01


def notes(inputs: Sequence[Value], layers: Sequence[Layer]) -> list[str]:
    in_n = any(blob.batched for layer in layers for blob in layer.outputs)
    batches = {sizes.as_symbol(x.shape[0]) for x in inputs if x.rank > 1} - {None}
    batch = batches.pop() if len(batches) == 1 else None
    added = [layer for layer in layers if batch and _serves_the_batch(layer, batch)]
    if batch is None or not added:
        return ["A batch above 1, or a dynamic one, runs in ncnn's batch axis `n`."] * in_n
    share = sum(_time(layer, batch) for layer in added) / sum(_time(layer, batch) for layer in layers)
    if share < _WORTH_TELLING and not in_n:
        return []
    gain = f"about {share:.0%}" if share >= _WORTH_TELLING else "under 1%"
    where = f" runs in ncnn's batch axis `n`, which needs {BATCH_AXIS}, and" * in_n
    cost = f"The dynamic batch {batch.name}{where} takes {len(added)} Reshape layer{'s' * (len(added) > 1)}."
    return [f"{cost} If it is always 1, say so with --input: by estimate that saves {gain} of the time."]


def _for_one(shape: Shape, batch: sizes.Symbol) -> list[int]:
    """Without the axes of size 1."""
    lengths = (sizes.example(sizes.substitute(size, {batch: 1})) or 1 for size in shape)
    return [length for length in lengths if length != 1]


def _serves_the_batch(layer: Layer, batch: sizes.Symbol) -> bool:
    """Whether it is a Reshape that one sample would not need, or that goes on from another."""
    if layer.type != "Reshape" or batch not in sizes.symbols_in(layer.outputs[0].shape):
        return False
    source, result = layer.inputs[0], layer.outputs[0]
    follows = source.layer is not None and source.layer.type == "Reshape"
    return follows or source.batched or _for_one(source.shape, batch) == _for_one(result.shape, batch)


def _time(layer: Layer, batch: sizes.Symbol) -> float:
    before, after = (_for_one(blob.shape, batch) for blob in ((layer.inputs or layer.outputs)[0], layer.outputs[0]))
    copies = 2 * (before[:1] != after[:1]) if layer.type == "Reshape" else layer.type not in ("Input", "Split")
    return _CALL + copies * _ELEMENT * math.prod(after) + arithmetic(layer) / (batch.example or 1)

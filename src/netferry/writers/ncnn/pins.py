"""Pinning layers to fp32 in an app that leaves ncnn's fp16 options on."""

from __future__ import annotations

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from typing import cast

from netferry.formats.ncnn_layers import MOVERS, Feature
from netferry.ir import Node, Origin, sizes
from netferry.writers.ncnn.delicate import delicate
from netferry.writers.ncnn.gpu_faults import wrong_on_gpu
from netferry.writers.ncnn.net import LARGEST_HALF, Blob, Layer
from netferry.writers.ncnn.target import Ncnn
from netferry.writers.plan import Precision

_MASKS = {
    Precision.FP16: Feature(0),
    Precision.FP32_ARITHMETIC: Feature.FP16_ARITHMETIC,
    # On Vulkan a layer reads and writes what the whole net stores, so only the CPU can give it fp32.
    Precision.FP32: Feature.FP16_ARITHMETIC | Feature.FP16_STORAGE | Feature.BF16_STORAGE | Feature.VULKAN,
}
# ncnn widens a blob only for a layer that has no fp16 form, and a pinned layer reads fp16 bytes as fp32. Squeeze has no
# such form on any device, and with no axis named it passes its input on without a copy.
_BARRIER = "Squeeze"


def is_heavy(layer: Layer) -> bool:
    multiplies = layer.type != "Embed" and any(weight.tagged for weight in layer.weights)
    return multiplies or layer.type in ("Gemm", "MatMul", "SDPA")


def arithmetic(layer: Layer) -> int:
    """Multiplications at the example's sizes, or for a light layer, the elements that it gives."""
    if layer.type in MOVERS or layer.type in ("Input", "Embed"):
        return 0
    count, shapes = _elements(layer.outputs[0]), [blob.shape for blob in layer.inputs]
    if layer.type == "Gemm":
        return count * cast(int, layer.params["constantK"])
    if layer.type == "MatMul":
        return count * sizes.typical(shapes[0][-1])
    if layer.type == "SDPA":
        return (count + _elements(layer.inputs[0])) * sizes.typical(shapes[1][-2])
    width = layer.params.get("num_output")
    weights = sum(weight.tensor.size for weight in layer.weights if weight.tagged)
    return count * weights // width if weights and isinstance(width, int) else count


def _elements(blob: Blob) -> int:
    return math.prod(map(sizes.typical, blob.shape))


def needing_fp32(t: Ncnn, layers: Sequence[Layer], overflowing: Collection[Layer]) -> set[Layer]:
    """The layers that compute and that fp16 would break. `overflowing` are those whose weights it cannot hold."""
    made: dict[Node, list[Layer]] = {}
    for layer in layers:
        for node in layer.askers:
            made.setdefault(node, []).append(layer)
    nodes = delicate(t.sources, t.passed_out, {node for node, own in made.items() if any(map(is_heavy, own))})
    nodes.update(node for node, own in made.items() if _is_intricate(own))
    if t.graph.state:
        from netferry.writers.state import accumulating

        summing = accumulating(t.graph)
        nodes.update(node for node in made if node.origin in summing)
    found, loud = set[Layer](), set[Blob]()
    for layer in layers:
        beyond = layer in overflowing or any(abs(number) > LARGEST_HALF for number in layer.numbers())
        # A cache stays as its layer made it, and only the CPU can add to one in place.
        if beyond or layer.params.get("kv_cache") or not loud.isdisjoint(layer.inputs):
            found.add(layer)
            if layer.type in MOVERS:
                loud.update(layer.outputs)
            else:
                nodes.update(layer.askers)
    return found | {layer for node in nodes for layer in made.get(node, ())}


def _is_intricate(layers: Sequence[Layer]) -> bool:
    """Whether one op became a composition whose inner values, such as squares and exponentials, count on fp32."""
    if any(layer.counts or layer.type == "GridSample" for layer in layers):
        return True
    computing = [layer.type for layer in layers if layer.type not in MOVERS]
    return len(computing) > 1 and not {"UnaryOp", "Threshold"}.isdisjoint(computing)


def bridged(layers: Sequence[Layer], pinned: Collection[Layer], whole: Collection[str]) -> set[Layer]:
    """`pinned`, with the light layers between fp32 values and it. `whole` names the outputs that hold integers."""
    # What could still be in fp32, and of that, what comes from a pinned layer.
    exact, precious = set[Layer | None](), set[Layer | None]()
    for layer in layers:
        makers = [blob.layer for blob in layer.inputs]
        fed = not makers or (any if layer.type in MOVERS else all)(maker in exact for maker in makers)
        if layer in pinned or (fed and not is_heavy(layer)):
            exact.add(layer)
        if layer in pinned or (layer.type in MOVERS and not precious.isdisjoint(makers)):
            precious.add(layer)
    result, read, wanted = set(pinned), {blob for layer in layers for blob in layer.inputs}, set[Blob]()
    for layer in reversed(layers):
        asked = [blob in wanted if blob in read else blob.name in whole or layer in precious for blob in layer.outputs]
        # A Split whose readers are all pinned needs one barrier in place of theirs.
        if layer.type != "Input" and ((layer in exact and any(asked)) or (layer.type == "Split" and all(asked))):
            result.add(layer)
        if layer in result:
            wanted.update(layer.inputs)
    return result


def with_pins(layers: Sequence[Layer], precisions: Mapping[Layer, Precision]) -> list[Layer]:
    """The layers as they are written: marked, and with a barrier wherever fp16 could enter fp32."""
    result, names = [], {layer.name for layer in layers}
    for layer in layers:
        mask = _MASKS[precisions[layer]]
        mask = mask | Feature.VULKAN if wrong_on_gpu(layer) else mask
        if not mask:
            result.append(layer)
            continue
        marked = copy.copy(layer)
        marked.params, marked.inputs = (
            {**layer.params, "featmask": int(mask) | cast(int, layer.params.get("featmask", 0))},
            list(layer.inputs),
        )
        for position, blob in enumerate(layer.inputs if precisions[layer] == Precision.FP32 else ()):
            if blob.layer is not None and blob.layer.type != "Input" and precisions[blob.layer] != Precision.FP32:
                result.append(_barrier(blob, names))
                marked.inputs[position] = result[-1].outputs[0]
        result.append(marked)
    return result


def _barrier(blob: Blob, taken: Collection[str]) -> Layer:
    layer = Layer(_BARRIER, [blob], {}, Origin())
    layer.outputs, layer.name = [Blob(blob.shape, layer, blob.batched)], f"to_fp32_{blob.name}"
    while layer.name in taken:
        layer.name += "_"
    layer.outputs[0].name = f"{blob.name}_fp32"
    return layer

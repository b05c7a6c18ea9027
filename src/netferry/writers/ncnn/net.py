"""An ncnn network: layers and blobs, and the passes that make a list of layers loadable."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from netferry.ir import Origin, Shape, Tensor

_TAKES_ACTIVATION = re.compile(r"(Convolution|Deconvolution)(DepthWise)?([13]D)?|InnerProduct")
_LONGEST_NAME = 200


class Blob:
    """Its shape is outermost axis first. If `batched`, the first axis is ncnn's `n`, and up to four more follow."""

    __slots__ = ("batched", "layer", "name", "shape")

    def __init__(self, shape: Shape, layer: Layer | None, batched: bool = False) -> None:
        self.shape, self.layer, self.batched, self.name = shape, layer, batched, ""


class Weight(NamedTuple):
    """ncnn reads some weights with a tag that says fp32 or fp16, and the others as bare fp32."""

    tensor: Tensor
    tagged: bool = False


class Layer:
    __slots__ = ("inputs", "name", "origin", "outputs", "params", "type", "weights")

    def __init__(self, type: str, inputs: Sequence[Blob], params: dict[int, Any], origin: Origin) -> None:
        self.type, self.inputs, self.params, self.origin = type, list(inputs), params, origin
        self.outputs: list[Blob] = []
        self.weights: Sequence[Weight] = ()
        self.name = ""


def finished(layers: list[Layer], inputs: Sequence[Blob], outputs: Sequence[Blob]) -> list[Layer]:
    """The layers that the outputs need, fused, with a Split wherever a blob is used twice, and named."""
    layers = _live(layers, outputs)
    readers = _readers(layers)
    for blob in outputs:
        readers.setdefault(blob, []).append(None)
    layers = [layer for layer in layers if not _fuse_activation(layer, readers)]
    for index, blob in enumerate(inputs):
        blob.name = f"in{index}"
    layers = _with_splits(layers, outputs)
    _name(layers)
    return layers


def _live(layers: list[Layer], outputs: Sequence[Blob]) -> list[Layer]:
    needed = {blob.layer for blob in outputs}
    for layer in reversed(layers):
        if layer in needed:
            needed.update(blob.layer for blob in layer.inputs)
    return [layer for layer in layers if layer in needed or layer.type == "Input"]


def _readers(layers: list[Layer]) -> dict[Blob, list[Any]]:
    readers: dict[Blob, list[Any]] = {}
    for layer in layers:
        for position, blob in enumerate(layer.inputs):
            readers.setdefault(blob, []).append((layer, position))
    return readers


def _fuse_activation(layer: Layer, readers: dict[Blob, list[Any]]) -> bool:
    """Move an activation into the layer before it, and say whether that happened."""
    params = layer.params
    if layer.type == "ReLU":
        kind, arguments = (2, [params[0]]) if params else (1, [])
    elif layer.type in ("Clip", "HardSwish"):
        kind, arguments = 3 if layer.type == "Clip" else 6, [params[0], params[1]]
    elif layer.type in ("Sigmoid", "Mish"):
        kind, arguments = 4 if layer.type == "Sigmoid" else 5, []
    else:
        return False
    host = layer.inputs[0].layer
    if host is None or 9 in host.params or len(readers[layer.inputs[0]]) > 1:
        return False
    if not _TAKES_ACTIVATION.fullmatch(host.type):
        return False
    host.params.update({9: kind, 10: arguments} if arguments else {9: kind})
    host.outputs, layer.outputs[0].layer = layer.outputs, host
    return True


def _with_splits(layers: list[Layer], outputs: Sequence[Blob]) -> list[Layer]:
    """ncnn frees or overwrites a blob once a layer has read it, so each reader needs a blob of its own."""
    readers, result = _readers(layers), []
    for index, blob in enumerate(outputs):
        readers.setdefault(blob, []).append(f"out{index}")
    for layer in layers:
        result.append(layer)
        for blob in layer.outputs:
            uses = readers.get(blob, [])
            copies = [blob]
            if len(uses) > 1 or (blob.name and uses and isinstance(uses[0], str)):
                split = Layer("Split", [blob], {}, Origin())
                copies = split.outputs = [Blob(blob.shape, split, blob.batched) for _ in uses]
                result.append(split)
            for use, copy in zip(uses, copies):
                if isinstance(use, str):
                    copy.name = use
                else:
                    use[0].inputs[use[1]] = copy
    return result


def _name(layers: list[Layer]) -> None:
    taken: set[str] = set()
    count = 0
    for index, layer in enumerate(layers):
        if layer.type == "Input":
            name = layer.outputs[0].name
        else:
            path = re.sub(r"[^\w.\-]", "_", layer.origin.path, flags=re.ASCII)[-_LONGEST_NAME:]
            # The module's own name goes to the layer that does its work, not to the ones that move data for it.
            moves = layer.type in ("Reshape", "Permute", "Padding", "MemoryData", "Crop", "Concat")
            name = (
                path if path and not moves and path not in taken else f"{path}.{layer.type.lower()}_{index}".lstrip(".")
            )
        while name in taken:
            name += "_"
        taken.add(name)
        layer.name = name
        for blob in layer.outputs:
            if not blob.name:
                blob.name, count = str(count), count + 1

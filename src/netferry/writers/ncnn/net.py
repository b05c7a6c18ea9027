"""An ncnn network: layers and blobs, and the passes that make a list of layers loadable."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, cast

from netferry.formats.ncnn_layers import Activation, Params
from netferry.ir import Node, Origin, Shape, Tensor
from netferry.records import NamedTuple

_TAKES_ACTIVATION = re.compile(r"(Convolution|Deconvolution)(DepthWise)?([13]D)?|InnerProduct")
_FUSABLE = {
    "ReLU": (Activation.LEAKY_RELU, ("slope",)),
    "Clip": (Activation.CLIP, ("min", "max")),
    "HardSwish": (Activation.HARD_SWISH, ("alpha", "beta")),
    "Sigmoid": (Activation.SIGMOID, ()),
    "Mish": (Activation.MISH, ()),
}
_LONGEST_NAME = 200
LARGEST_HALF, SMALLEST_NORMAL_HALF = 65504.0, 2.0**-14


def fits_half(number: float) -> bool:
    return number == 0 or SMALLEST_NORMAL_HALF <= abs(number) <= LARGEST_HALF


class Blob:
    """Its shape is outermost axis first. If `batched`, the first axis is ncnn's `n`, and up to four more follow."""

    __slots__ = ("batched", "layer", "name", "shape")

    def __init__(self, shape: Shape, layer: Layer | None, batched: bool = False) -> None:
        self.shape, self.layer, self.batched, self.name = shape, layer, batched, ""

    @property
    def rank(self) -> int:
        """As a layer sees it: without `n`."""
        return len(self.shape) - self.batched


class Weight(NamedTuple):
    """ncnn reads some weights with a tag that says fp32, fp16 or int8, and the others bare.

    Levels are written as the bytes that they are; all else as floats.
    """

    tensor: Tensor
    tagged: bool = False
    holds_levels: bool = False


Weights: TypeAlias = Sequence[Weight]


class Layer:
    """`askers` are the model's nodes whose lowering made it; `counts` is set if it did so for an op on integers."""

    __slots__ = ("askers", "counts", "inputs", "name", "origin", "outputs", "params", "type", "weights")

    def __init__(self, type: str, inputs: Sequence[Blob], params: Params, origin: Origin) -> None:
        self.type, self.inputs, self.params, self.origin = type, list(inputs), params, origin
        self.outputs: list[Blob] = []
        self.weights: Weights = ()
        self.askers: list[Node] = []
        self.name, self.counts = "", False

    def numbers(self) -> list[float]:
        """The floats among its parameters."""
        listed = [x for value in self.params.values() for x in (value if isinstance(value, list) else [value])]
        return [number for number in listed if isinstance(number, float)]


# A layer and the position among its inputs, or the name of one of the model's outputs.
_Reader: TypeAlias = tuple[Layer, int] | str


def finished(
    layers: list[Layer], inputs: Sequence[Blob], outputs: Mapping[str, Blob], amended: Callable[[Layer], list[Layer]]
) -> list[Layer]:
    """The layers that the outputs need, fused, amended, with a Split wherever a blob is used twice, and named."""
    layers = live(layers, [*inputs, *outputs.values()])
    readers = _readers(layers, outputs)
    layers = [layer for layer in layers if not _fuse_activation(layer, readers)]
    layers = [part for layer in layers for own in _without_loose_ends(layer, readers) for part in amended(own)]
    for index, blob in enumerate(inputs):
        blob.name = f"in{index}"
    layers = _with_splits(layers, outputs)
    _name(layers)
    return layers


def live(layers: list[Layer], outputs: Sequence[Blob]) -> list[Layer]:
    needed = {blob.layer for blob in outputs}
    for layer in reversed(layers):
        if layer in needed:
            needed.update(blob.layer for blob in layer.inputs)
    return [layer for layer in layers if layer in needed]


def _readers(layers: list[Layer], outputs: Mapping[str, Blob]) -> dict[Blob, list[_Reader]]:
    readers: dict[Blob, list[_Reader]] = {}
    for layer in layers:
        for position, blob in enumerate(layer.inputs):
            readers.setdefault(blob, []).append((layer, position))
    for name, blob in outputs.items():
        readers.setdefault(blob, []).append(name)
    return readers


def _without_loose_ends(layer: Layer, readers: dict[Blob, list[_Reader]]) -> list[Layer]:
    """ncnn lists every unread blob among a net's outputs, and apps go by that list. So such a Slice becomes Crops."""
    if layer.type != "Slice" or all(blob in readers for blob in layer.outputs):
        return [layer]
    # An end of 0 is that of the axis.
    cuts, crops = [0, *itertools.accumulate(cast(list[int], layer.params["slices"])[:-1]), 0], []
    for blob, (start, end) in zip(layer.outputs, itertools.pairwise(cuts)):
        if blob in readers:
            params = Params(starts=[start], ends=[end], axes=[cast(int, layer.params["axis"])])
            crop = blob.layer = Layer("Crop", layer.inputs, params, layer.origin)
            crop.outputs, crop.askers, crop.counts = [blob], layer.askers, layer.counts
            crops.append(crop)
    return crops


def _fuse_activation(layer: Layer, readers: dict[Blob, list[_Reader]]) -> bool:
    """Move an activation into the layer before it, and say whether that happened."""
    # An activation that needs fp32 must not drag a convolution with it.
    if layer.type not in _FUSABLE or not all(map(fits_half, layer.numbers())):
        return False
    kind, names = (Activation.RELU, ()) if layer.type == "ReLU" and not layer.params else _FUSABLE[layer.type]
    host = layer.inputs[0].layer
    if host is None or "activation_type" in host.params or len(readers[layer.inputs[0]]) > 1:
        return False
    if not _TAKES_ACTIVATION.fullmatch(host.type):
        return False
    host.params["activation_type"] = kind
    if names:
        host.params["activation_params"] = [cast(float, layer.params[name]) for name in names]
    host.outputs, layer.outputs[0].layer = layer.outputs, host
    return True


def _with_splits(layers: list[Layer], outputs: Mapping[str, Blob]) -> list[Layer]:
    """ncnn frees or overwrites a blob once a layer has read it, so each reader needs a blob of its own."""
    readers, result = _readers(layers, outputs), []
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

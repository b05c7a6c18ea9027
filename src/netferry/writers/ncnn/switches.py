"""ncnn's switches for a convolution's kernel, as ways between which --tune may choose."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import cast

from netferry.formats.ncnn_layers import Feature
from netferry.writers.lowering import Fork, Taken
from netferry.writers.ncnn.net import Layer

_BOTH = Feature.WINOGRAD | Feature.SGEMM
_WINOGRAD = {"kernel_w": 3, "kernel_h": 3, "stride_w": 1, "stride_h": 1, "dilation_w": 1, "dilation_h": 1}


def _masks(layer: Layer) -> dict[str, Feature]:
    """A switch only forbids. So a way is named for the most elaborate kernel that it leaves ncnn free to pick."""
    # A group of several channels runs as a plain layer, with the same switches.
    family = layer.type.removesuffix("DepthWise")
    if family not in ("Convolution", "Deconvolution", "DeformableConv2D") or _is_depthwise(layer):
        return {}
    window = {name: layer.params.get(name, 1) for name in _WINOGRAD}
    if family != "Convolution" or window != _WINOGRAD:
        pointwise = family == "Convolution" and window["kernel_w"] == window["kernel_h"] == 1
        return {} if pointwise else {"sgemm": Feature(0), "direct": Feature.SGEMM}
    # Winograd overflows with weights of a full 8 bits, so an int8 layer that has it off keeps it off.
    needs_it_off = "int8_scale_term" in layer.params and _own_mask(layer) & Feature.WINOGRAD
    return ({} if needs_it_off else {"winograd": Feature(0)}) | {"sgemm": Feature.WINOGRAD, "direct": _BOTH}


def _is_depthwise(layer: Layer) -> bool:
    return layer.params.get("group") == layer.params["num_output"]


def _own_mask(layer: Layer) -> int:
    return cast(int, layer.params.get("featmask", 0))


def choose_kernels(layers: Sequence[Layer], preferred: Mapping[Fork, str], taken: Taken) -> None:
    for layer in layers:
        if not (masks := _masks(layer)):
            continue
        shapes = ", ".join("x".join(map(str, blob.shape)) for blob in (layer.inputs[0], layer.outputs[0]))
        settings = {
            name: layer.params[name] for name in (*_WINOGRAD, "group", "int8_scale_term") if name in layer.params
        }
        fork = Fork(layer.type, shapes, ", ".join(f"{name}={x}" for name, x in settings.items()), tuple(masks))
        own = _own_mask(layer)
        if fork in preferred and masks[preferred[fork]] != own & _BOTH:
            layer.params["featmask"] = own = own & ~int(_BOTH) | masks[preferred[fork]]
        name = next(name for name, mask in reversed(masks.items()) if own & mask == mask)
        taken.setdefault(fork, []).append((layer.origin, name))

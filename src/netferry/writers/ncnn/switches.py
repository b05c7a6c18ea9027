"""Parameters that change only how ncnn computes a layer, as ways between which --tune may choose."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

from netferry.formats.ncnn_layers import Feature, Param
from netferry.ir import facts, sizes
from netferry.writers.lowering import Fork, Taken
from netferry.writers.ncnn.net import Layer

_BOTH = Feature.WINOGRAD | Feature.SGEMM
_WINOGRAD = {"kernel_w": 3, "kernel_h": 3, "stride_w": 1, "stride_h": 1, "dilation_w": 1, "dilation_h": 1}
_TELLING = (*_WINOGRAD, "group", "int8_scale_term", "constantA", "transA", "transB", "output_transpose")


class Setting(NamedTuple):
    """The kernels that are forbidden, and further parameters."""

    off: int = 0
    params: Mapping[str, Param] = {}


def _settings(layer: Layer) -> dict[str, Setting]:
    if layer.type == "Gemm" and not layer.params.get("quantize_term"):
        # ncnn sizes its tiles by the second-level cache alone.
        tiles = {"short tiles": {"constant_TILE_M": 64}, "shallow tiles": {"constant_TILE_K": 96}}
        return {"ncnn's tiles": Setting()} | {name: Setting(params=params) for name, params in tiles.items()}
    # A group of several channels runs as a plain layer, with the same switches.
    family = layer.type.removesuffix("DepthWise")
    is_depthwise = layer.params.get("group") == layer.params.get("num_output")
    return _kernels(layer, family) if family in ("Convolution", "Deconvolution") and not is_depthwise else {}


def _kernels(layer: Layer, family: str) -> dict[str, Setting]:
    """A switch only forbids. So a way is named for the most elaborate kernel that it leaves ncnn free to pick."""
    window = {name: layer.params.get(name, 1) for name in _WINOGRAD}
    if family != "Convolution" or window != _WINOGRAD:
        pointwise = family == "Convolution" and window["kernel_w"] == window["kernel_h"] == 1
        return {} if pointwise else {"sgemm": Setting(), "direct": Setting(Feature.SGEMM)}
    found, result = {"winograd": Setting()}, layer.outputs[0]
    if "int8_scale_term" in layer.params:
        # Winograd overflows with weights of a full 8 bits, so an int8 layer that has it off keeps it off.
        found = {} if _mask(layer) & Feature.WINOGRAD else found
    elif layer.type == family and not result.batched and sizes.is_static(result.shape):
        # On x86, ncnn picks the transform's tile by the size if it is told that, and else by the channels.
        found["sized winograd"] = Setting(params={"shape_hints": [3, *facts.fixed_shape(result.shape)[::-1]]})
    return found | {"sgemm": Setting(Feature.WINOGRAD), "direct": Setting(_BOTH)}


def _mask(layer: Layer) -> int:
    return cast(int, layer.params.get("featmask", 0))


def _has(layer: Layer, setting: Setting) -> bool:
    return _mask(layer) & setting.off == setting.off and setting.params.items() <= layer.params.items()


def choose_settings(layers: Sequence[Layer], preferred: Mapping[Fork, str], taken: Taken) -> None:
    for layer in layers:
        if not (settings := _settings(layer)):
            continue
        telling = {name: layer.params[name] for name in _TELLING if name in layer.params}
        fork = Fork.of(layer.type, [layer.inputs[0].shape, layer.outputs[0].shape], telling, settings)
        if fork in preferred:
            off, params = settings[preferred[fork]]
            mask = _mask(layer) & ~int(_BOTH) | off
            layer.params.pop("featmask", None)
            layer.params.update({**params, "featmask": mask} if mask else params)
        name = next(name for name, setting in reversed(settings.items()) if _has(layer, setting))
        taken.setdefault(fork, []).append((layer.origin, name))

"""Which of ncnn's convolution kernels suits a layer. `python -m tools.bench.convolutions` measures each rule.

ncnn picks by the channels alone: Winograd's transform for 3x3 and a matrix product (sgemm) for the rest, except with
few channels on both sides. A rule here overrides that only where a count of the work shows it wrong on any CPU.
"""

from __future__ import annotations

import math

from netferry.formats.ncnn_layers import Feature
from netferry.ir import Attrs, Shape, Size
from netferry.records import NamedTuple

# Channels are packed in fours at least; in eights with AVX, or in fp16 on ARM; and in sixteens with AVX-512.
PACK, WIDE_PACK, _WIDEST_PACK = 4, 8, 16
# With no more channels than this on either side, ncnn does not use sgemm.
_FEW_CHANNELS = 16
# Up to this many positions, a sequence is too short to fill the tiles of a matrix product.
_FEW_POSITIONS = 4
# Winograd's transform computes this many results along an axis from this many products, in place of 3 for each.
_TILE, _TILE_PRODUCTS = 4, 6


class Work(NamedTuple):
    """A convolution in any number of axes. The channels are those of one group, and `places` is the result's size."""

    inputs: int
    outputs: int
    groups: int
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilated: bool
    places: Shape

    @staticmethod
    def of(a: Attrs, weight: tuple[int, ...], result: Shape) -> Work:
        return Work(weight[1], weight[0] // a.groups, a.groups, weight[2:], a.strides, max(a.dilations) > 1, result[2:])

    def _is_3x3(self, stride: int) -> bool:
        return self.kernel == (3, 3) and self.strides == (stride, stride) and not self.dilated

    def _takes_winograd(self) -> bool:
        return self._is_3x3(1) and max(self.inputs, self.outputs) > WIDE_PACK

    def _takes_sgemm(self) -> bool:
        return max(self.inputs, self.outputs) > _FEW_CHANNELS

    def switched_off(self) -> Feature:
        # Both kernels first copy the input several times over, which so few outputs do not repay.
        few_outputs = self.outputs < PACK
        # A picture's first layer has a kernel of its own, except for AVX-512's packs. ARM takes that one by itself.
        first = self.inputs < PACK and self.outputs % PACK == 0 and self.outputs % _WIDEST_PACK != 0
        direct = few_outputs or (first and (self._is_3x3(1) or self._is_3x3(2)))
        off = Feature.SGEMM if direct and self._takes_sgemm() and math.prod(self.kernel) > 1 else Feature(0)
        return off | Feature.WINOGRAD if self._takes_winograd() and (direct or self._wastes_winograd()) else off

    def _wastes_winograd(self) -> bool:
        """Its transforms cost more than they save on few inputs, and its weights, four times as many, on few tiles."""
        one_tile = all(isinstance(size, int) and size <= _TILE for size in self.places)
        saves_little = math.prod(map(_winograd_share, self.places)) >= 1 / 2
        return self.inputs < PACK or (self._takes_sgemm() and (one_tile or saves_little))

    def gains_as_image(self) -> bool:
        """The 1-D layers have only a direct kernel, and with groups not even a vector one."""
        if self.groups > 1:
            return self.inputs > 1 or (self.outputs == 1 and self.groups % PACK == 0)
        short = isinstance(self.places[0], int) and self.places[0] <= _FEW_POSITIONS
        return self._takes_sgemm() and self.outputs >= PACK and not short

    def channels_to_add(self) -> int:
        """How many fill a depthwise layer's last pack. Without packs, only 3x3 has a kernel that is worth keeping."""
        depthwise = self.inputs == self.outputs == 1 and self.groups > PACK
        return -self.groups % PACK if depthwise and not (self._is_3x3(1) or self._is_3x3(2)) else 0

    def groups_to_join(self) -> int:
        """How many narrow groups fill a pack. Each group runs as a layer of its own, on vectors as wide as it is."""
        if self.inputs != self.outputs or self.inputs == 1 or WIDE_PACK % self.inputs or math.prod(self.kernel) == 1:
            return 1
        return 1 if self.groups % (WIDE_PACK // self.inputs) else WIDE_PACK // self.inputs


def _winograd_share(size: Size) -> float:
    """Its products along one axis, over those of the plain sum."""
    tiles_each = math.ceil(size / _TILE) / size if isinstance(size, int) else 1 / _TILE
    return _TILE_PRODUCTS * tiles_each / 3

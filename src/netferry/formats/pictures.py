"""How a picture becomes an input, as the report records it and the C++ header repeats it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from netferry.records import NamedTuple

if TYPE_CHECKING:
    from PIL.Image import Image


class PictureInput(NamedTuple):
    """The picture is stretched to `size`, and each channel becomes `(pixel * scale - mean) / std`.

    `size` is the height and width of the example, and `layout` is NCHW, NHWC, CHW or HWC.
    """

    input: str
    layout: str
    size: Sequence[int]
    resize: str
    channels: str
    scale: float
    mean: Sequence[float]
    std: Sequence[float]

    def array(self, image: Image) -> np.ndarray:
        """In float32, with a batch of one if the layout has a batch."""
        from PIL.Image import Resampling

        image = image.convert("L" if self.channels == "grey" else "RGB")
        pixels = np.atleast_3d(np.asarray(image.resize((self.size[1], self.size[0]), Resampling.BILINEAR)))
        values = ((pixels[..., ::-1] if self.channels == "bgr" else pixels) * self.scale - self.mean) / self.std
        values = values if self.layout.endswith("C") else values.transpose(2, 0, 1)
        return np.ascontiguousarray(values[None] if "N" in self.layout else values, np.float32)

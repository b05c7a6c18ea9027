"""Pictures as a model's input. Pillow is imported only when one is opened."""

from __future__ import annotations

import math
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from netferry.errors import InputError
from netferry.formats.pictures import PictureInput
from netferry.ir import Value, sizes
from netferry.records import NamedTuple

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow reads more, but hands some formats to other programs.
_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "WEBP": (".webp",),
    "TIFF": (".tif", ".tiff"),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
}
SUFFIXES = tuple(suffix for suffixes in _FORMATS.values() for suffix in suffixes)
# A mean or a deviation beyond this was meant for pixels of 0 to 255.
_LARGEST_STATISTIC = 10
# A picture's own size becomes the model's only up to here: a camera's is never meant.
_LONGEST_OWN_SIDE = 1280

Numbers = str | float | Sequence[float] | None


class Pictures(NamedTuple):
    """--mean, --std and --bgr. The numbers are in the order of the model's channels."""

    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    bgr: bool = False

    @staticmethod
    def of(mean: Numbers = None, std: Numbers = None, bgr: bool = False) -> Pictures:
        pictures = Pictures(_numbers("--mean", mean), _numbers("--std", std), bool(bgr))
        if min(pictures.std, default=1) <= 0:
            raise InputError(f"--std is {std}, but pixels are divided by it. Give numbers above 0.")
        return pictures

    def for_input(self, value: Value, shape: Sequence[int] | None = None) -> PictureInput:
        """At `shape`, or else at the input's example."""
        layout = layout_of(value.shape) if takes_pixels(value.dtype) else None
        if layout is None:
            raise InputError(
                f"a picture cannot be input {value.name!r}, which is {value.type}. That takes floats or uint8 "
                "with 1 or 3 channels, as NCHW or NHWC. Give a .npy file instead."
            )
        extent = dict(zip(layout, shape or [sizes.example(size) or 1 for size in value.shape]))
        count, is_float = extent["C"], value.dtype.kind == "f"
        if not is_float and (self.mean or self.std):
            raise InputError(f"input {value.name!r} takes pixels as they are, in {value.dtype}. Drop --mean and --std.")
        if max(len(set(self.mean)), len(set(self.std))) > count:
            raise InputError(f"input {value.name!r} has one channel. Give --mean and --std one number each.")
        mean, std = (((self.mean or (0.0,)) * 3)[:count], ((self.std or (1.0,)) * 3)[:count])
        channels = "grey" if count == 1 else "bgr" if self.bgr else "rgb"
        size = extent["H"], extent["W"]
        return PictureInput(value.name, layout, size, "bilinear", channels, 1 / 255 if is_float else 1.0, mean, std)


class Picture(NamedTuple):
    """A picture given as an example. One that is not `sized` takes the shape that the model stores."""

    name: str
    image: Image
    sized: bool = False

    def own_shape(self) -> tuple[int, ...]:
        """For a model that stores none."""
        width, height = self.image.size
        if max(width, height) > _LONGEST_OWN_SIDE:
            raise InputError(
                f"the model does not store its input's shape, and {self.name} is {width} by {height} pixels. "
                f"Give the shape to resize it to, as --input {self.name}:1,3,224,224."
            )
        return 1, 3, height, width

    @property
    def own_shape_note(self) -> str:
        return f"The model stores no shape, so {self.name} gave its own. For another, add it: {self.name}:1,3,224,224."

    def example(self, how: PictureInput, batch: int) -> np.ndarray:
        """Further copies in a batch are shifted, since equal ones would hide a fault that mixes them up."""
        array, axis = how.array(self.image), how.layout.index("W")
        return np.concatenate([np.roll(array, copy * -(-how.size[1] // batch), axis) for copy in range(batch)])


def layout_of(shape: Sequence[object]) -> str | None:
    """Found from the axis that has 1 or 3 channels. A dynamic one counts only if no fixed one does."""
    layouts = {3: ("CHW", "HWC"), 4: ("NCHW", "NHWC")}.get(len(shape), ())
    examples = [sizes.example(size) if isinstance(size, sizes.Sym) else size for size in shape]
    found = [layout for known in (shape, examples) for layout in layouts if known[layout.index("C")] in (1, 3)]
    return found[0] if found else None


def takes_pixels(dtype: np.dtype) -> bool:
    return dtype.kind == "f" or dtype == np.uint8


def is_picture(item: object) -> bool:
    if isinstance(item, (str, os.PathLike)):
        return os.fspath(item).lower().endswith(SUFFIXES)
    return any(kind.__module__ == "PIL.Image" for kind in type(item).__mro__)


def opened(given: str | os.PathLike[str] | Image, name: str) -> Image:
    """Upright, in 8-bit RGB. Alpha is dropped, as torchvision and ncnn drop it."""
    from PIL import Image, ImageOps

    if not isinstance(given, Image.Image) and not Path(given).is_file():
        raise InputError(f"{name} does not exist. Check the path.")
    try:
        with warnings.catch_warnings(action="ignore"):
            if isinstance(given, Image.Image):
                return _in_rgb(ImageOps.exif_transpose(given), name)
            with Image.open(given, formats=list(_FORMATS)) as image:
                return _in_rgb(ImageOps.exif_transpose(image), name)
    except (InputError, PermissionError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders let several kinds of error through.
        cause = "its format is unknown" if isinstance(error, Image.UnidentifiedImageError) else str(error)[:200]
        raise InputError(f"{name} is not a readable picture ({cause}). Save it again as JPEG or PNG.") from None


def _in_rgb(image: Image, name: str) -> Image:
    from PIL.Image import fromarray

    if image.mode[0] in "IF":
        levels = np.asarray(image)
        if image.mode == "F" or levels.min() < 0 or levels.max() > 65535:
            raise InputError(f"{name} has 32-bit pixels, whose white is unknown. Give the input as a .npy file.")
        # Pillow would clip 16 bits at 255.
        image = fromarray(np.rint(levels / 257).astype(np.uint8))
    return image.convert("RGB")


def _numbers(option: str, given: Numbers) -> tuple[float, ...]:
    if given is None:
        return ()
    try:
        items = re.split(r"\s*[,;]\s*|\s+", given.strip("[](), ")) if isinstance(given, str) else np.ravel(given)
        quotients = [str(item).partition("/") for item in items]
        numbers = tuple(float(top) / float(bottom or 1) for top, _, bottom in quotients)
    except (ValueError, ZeroDivisionError):
        numbers = ()
    if len(numbers) not in (1, 3) or not all(map(math.isfinite, numbers)):
        raise InputError(f"{option} is {given!r}. Give one number, or one for each channel, as 0.485,0.456,0.406.")
    if max(map(abs, numbers)) > _LARGEST_STATISTIC:
        divided = ",".join(f"{number:g}/255" for number in numbers)
        raise InputError(f"{option} applies to pixels of 0 to 1, not 0 to 255. Write it as {option} {divided}.")
    return numbers

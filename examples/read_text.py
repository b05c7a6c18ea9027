"""Convert the PP-OCR text recogniser to ncnn, and read a line of rendered text with it. Needs Pillow, not Paddle.

python examples/read_text.py ch_PP-OCRv4_rec_infer/ ppocr_keys_v1.txt "Ferry 42 sails at noon"

The model and its list of characters come from PaddleOCR.
"""

import argparse
import itertools
import runpy
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import netferry

HEIGHT = 48


def rendered(text: str) -> np.ndarray:
    """Black text on white, as wide as it needs, in the model's layout and its range of -1 to 1."""
    font = ImageFont.load_default(32)
    image = Image.new("RGB", (int(font.getlength(text)) + 32, HEIGHT), "white")
    ImageDraw.Draw(image).text((12, 4), text, "black", font)
    return np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 127.5 - 1


def decoded(chances: np.ndarray, characters: list[str]) -> str:
    """Take the likeliest class at each step and merge repeats. The first class is a blank, and the last a space."""
    classes = ["", *characters, " "]
    return "".join(classes[index] for index, _ in itertools.groupby(chances.argmax(-1)))


def read_text(model: Path, characters: list[str], text: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        # W stays dynamic, so one conversion reads lines of any length.
        netferry.convert(model, to="ncnn", inputs=[f"1,3,{HEIGHT},W=320"], out=folder, name="recogniser")
        run = runpy.run_path(f"{folder}/recogniser_ncnn.py")["run"]
        return decoded(run(rendered(text))[0][0], characters)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="the recogniser's folder or program file")
    parser.add_argument("characters", type=Path, help="its characters, one on each line")
    parser.add_argument("text", nargs="?", default="Ferry 42 sails at noon")
    arguments = parser.parse_args()
    print(read_text(arguments.model, arguments.characters.read_text("utf-8").splitlines(), arguments.text))

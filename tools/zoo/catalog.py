"""What the zoo holds and where it is cached. Standard library only: every environment imports this."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from tools.tolerances import PROMISED, WRONG_ABOVE

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache"

Shape = tuple[int, ...]

# The file that each source keeps in a model's folder. A Paddle model is `model.json` or `model.pdmodel`.
SOURCE_FILES = {"pt": "model.pt", "pt2": "model.pt2", "onnx": "model.onnx", "pnnx": "pnnx/model.pnnx.param"}


@dataclass(frozen=True)
class Model:
    """One zoo entry. All of a model's inputs have the same shape."""

    name: str
    shape: Shape
    sources: tuple[str, ...] = ("pt", "pt2", "onnx", "live")
    tolerance: float = WRONG_ABOVE
    alt_shape: Shape | None = None  # a dynamic model's second example, which the converter may see
    new_shape: Shape | None = None  # a size that the converter never sees
    paddle_file: str | None = None

    @property
    def folder(self) -> Path:
        return CACHE / "zoo" / self.name

    @property
    def network(self) -> str:
        """The name of the model of which this is a dynamic form, or else its own."""
        return self.name.removesuffix("_dynamic").removesuffix("_batch")

    @property
    def examples(self) -> dict[str, Shape]:
        """The shape of each example, by the prefix of its files."""
        shapes = {"": self.shape, "alt_": self.alt_shape, "new_": self.new_shape}
        return {prefix: shape for prefix, shape in shapes.items() if shape}

    @property
    def dynamic_axes(self) -> list[int]:
        return [axis for axis, (a, b) in enumerate(zip(self.shape, self.alt_shape or self.shape)) if a != b]

    def file(self, source: str) -> Path:
        return self.folder / (self.paddle_file or SOURCE_FILES[source])

    def arrays(self, stem: str) -> list[Path]:
        """The cached `<stem>0.npy`, `<stem>1.npy`, ... in order."""
        return numbered_arrays(self.folder, stem)


def numbered_arrays(folder: Path, stem: str) -> list[Path]:
    return list(itertools.takewhile(Path.exists, (folder / f"{stem}{i}.npy" for i in itertools.count())))


_IMAGE = (1, 3, 224, 224)
_WITH_PNNX = ("pt", "pt2", "onnx", "pnnx", "live")


def _core(name: str, shape: Shape = _IMAGE) -> Model:
    return Model(name, shape, _WITH_PNNX, tolerance=PROMISED)


def _dynamic(name: str, shape: Shape, alt: Shape, new: Shape) -> Model:
    return Model(f"{name}_dynamic", shape, ("pt", "pt2"), alt_shape=alt, new_shape=new)


def _paddle(name: str, file: str, shape: Shape, alt: Shape | None = None, new: Shape | None = None) -> Model:
    return Model(name, shape, ("paddle",), alt_shape=alt, new_shape=new, paddle_file=file)


_VISION_SHAPES = (_IMAGE, (1, 3, 256, 192), (1, 3, 171, 301))

MODELS = {
    model.name: model
    for model in (
        _core("resnet18"),
        _core("mobilenet_v3_small"),
        _core("efficientnet_b0"),
        _core("shufflenet_v2_x1_0"),
        _core("convnext_tiny"),
        _core("yolo11n", (1, 3, 640, 640)),
        Model("whisper_encoder", (1, 80, 3000), _WITH_PNNX),
        Model("vit_base", _IMAGE, _WITH_PNNX),
        Model("dinov2_small", _IMAGE, _WITH_PNNX),
        Model("minilm", (1, 16)),
        Model("distilgpt2", (1, 12)),
        Model("tiny_llama", (1, 12)),
        Model("crnn", (1, 1, 32, 100)),
        Model("spatial_transformer", (1, 1, 28, 36)),
        Model("swin_t", _IMAGE),
        Model("lraspp", (1, 3, 224, 288)),
        Model("mobilevit_xxs", (1, 3, 256, 256)),
        Model("efficientvit_b0", _IMAGE),
        Model("raft_small", (1, 3, 128, 160)),
        Model("detr_resnet50", (1, 3, 256, 320)),
        Model("wav2vec2_base", (1, 16000)),
        _dynamic("yolo11n", (1, 3, 320, 384), (1, 3, 416, 256), (1, 3, 224, 480)),
        _dynamic("minilm", (1, 16), (1, 24), (1, 37)),
        Model("minilm_batch", (1, 16), ("pt2", "onnx"), alt_shape=(3, 16), new_shape=(2, 16)),
        _dynamic("dinov2_small", (1, 3, 224, 252), (1, 3, 280, 196), (1, 3, 168, 322)),
        _dynamic("lraspp", (1, 3, 224, 288), (1, 3, 256, 192), (1, 3, 171, 301)),
        _dynamic("crnn", (1, 1, 32, 100), (1, 1, 32, 160), (1, 1, 32, 237)),
        _paddle("ppocr_det", "model.pdmodel", (1, 3, 160, 320), (1, 3, 224, 256), (1, 3, 192, 416)),
        _paddle("ppocr_rec", "model.pdmodel", (1, 3, 48, 320), (1, 3, 48, 256), (1, 3, 48, 408)),
        _paddle("ppocr_cls", "model.pdmodel", (1, 3, 48, 192)),
        _paddle("paddle_resnet18", "model.json", *_VISION_SHAPES),
        _paddle("paddle_mobilenet_v3_small", "model.json", *_VISION_SHAPES),
        _paddle("paddle_squeezenet1_1", "model.json", *_VISION_SHAPES),
    )
}

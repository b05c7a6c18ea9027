"""The PyTorch zoo: each model as its library ships it, and inputs for it. Building twice gives the same weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tools.zoo.catalog import Model, Shape
from tools.zoo.examples import image


class Pick(nn.Module):
    """Returns the chosen items of a model's output."""

    def __init__(self, model: nn.Module, *keys: str | int) -> None:
        super().__init__()
        self.model = model
        self.keys = keys

    def pick(self, output: Any) -> Tensor | tuple[Tensor, ...]:
        picked = tuple(output[key] for key in self.keys)
        return picked if len(picked) > 1 else picked[0]

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, ...]:
        return self.pick(self.model(x))


class PickFromPair(Pick):
    def forward(self, x: Tensor, y: Tensor) -> Tensor | tuple[Tensor, ...]:  # type: ignore[override]
        return self.pick(self.model(x, y))


class Crnn(nn.Module):
    """A text recogniser: convolutions down to one row, then a two-layer BiLSTM along the width."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before, after, pool in ((1, 32, (2, 2)), (32, 64, (2, 2)), (64, 128, (2, 1)), (128, 128, (2, 1))):
            layers += [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(pool)]
        self.features = nn.Sequential(*layers, nn.Conv2d(128, 128, 2), nn.ReLU())
        self.lstm = nn.LSTM(128, 96, num_layers=2, bidirectional=True)
        self.classifier = nn.Linear(192, 37, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        columns = self.features(x).squeeze(2).permute(2, 0, 1)
        return self.classifier(self.lstm(columns)[0])


class SpatialTransformer(nn.Module):
    """A classifier that first predicts an affine warp of its own input."""

    def __init__(self) -> None:
        super().__init__()
        self.locate = self._convnet(6)
        self.classify = self._convnet(10)
        self.identity = nn.Buffer(torch.eye(2, 3))

    @staticmethod
    def _convnet(outputs: int) -> nn.Module:
        return nn.Sequential(
            *(nn.Conv2d(1, 8, 5), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(8, 16, 5), nn.BatchNorm2d(16), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(16 * 4 * 6, 32), nn.ReLU(), nn.Linear(32, outputs)),
        )

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        theta = self.identity + self.locate(x).view(-1, 2, 3)
        grid = nn.functional.affine_grid(theta, list(x.size()), align_corners=False)
        warped = nn.functional.grid_sample(x, grid, align_corners=False)
        return self.classify(warped), warped


def _torchvision(name: str, **options: Any) -> nn.Module:
    import torchvision

    return torchvision.models.get_model(name, weights=None, **options)


def _timm(name: str, pretrained: bool = False) -> nn.Module:
    import timm

    return timm.create_model(name, pretrained=pretrained)


def _hugging_face(auto_class: str, repository: str, **options: Any) -> Any:
    import transformers

    return getattr(transformers, auto_class).from_pretrained(repository, dtype=torch.float32, **options)


def _yolo11n(dynamic: bool) -> nn.Module:
    from ultralytics.nn.tasks import DetectionModel

    model = DetectionModel("yolo11n.yaml", verbose=False)
    model.model[-1].dynamic = dynamic
    for branch in model.model[-1].cv3:
        nn.init.zeros_(branch[-1].bias)  # the initial bias makes every class score nearly zero
    return Pick(model, 0)


def _tiny_llama() -> nn.Module:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=2000,
        hidden_size=96,
        intermediate_size=160,
        num_hidden_layers=2,
        num_attention_heads=6,
        num_key_value_heads=2,
        tie_word_embeddings=True,
        initializer_range=0.1,
        use_cache=False,
    )
    return Pick(LlamaForCausalLM(config), "logits")


_SEEDED: dict[str, Callable[[], nn.Module]] = {
    **{
        name: partial(_torchvision, name)
        for name in ("mobilenet_v3_small", "efficientnet_b0", "shufflenet_v2_x1_0", "convnext_tiny", "swin_t")
    },
    **{name: partial(_timm, name) for name in ("mobilevit_xxs", "efficientvit_b0")},
    "yolo11n": partial(_yolo11n, dynamic=False),
    "yolo11n_dynamic": partial(_yolo11n, dynamic=True),
    "lraspp": lambda: Pick(_torchvision("lraspp_mobilenet_v3_large", weights_backbone=None), "out"),
    "raft_small": lambda: PickFromPair(_torchvision("raft_small"), -1),
    "crnn": Crnn,
    "spatial_transformer": SpatialTransformer,
    "tiny_llama": _tiny_llama,
}

_HIDDEN = "last_hidden_state"
_PRETRAINED: dict[str, Callable[[], nn.Module]] = {
    "resnet18": partial(_timm, "resnet18.a1_in1k", pretrained=True),
    "whisper_encoder": lambda: Pick(_hugging_face("AutoModel", "openai/whisper-tiny").encoder, _HIDDEN),
    "vit_base": lambda: Pick(_hugging_face("AutoModelForImageClassification", "google/vit-base-patch16-224"), "logits"),
    "dinov2_small": lambda: Pick(_hugging_face("AutoModel", "facebook/dinov2-small"), _HIDDEN),
    "minilm": lambda: PickFromPair(_hugging_face("AutoModel", "sentence-transformers/all-MiniLM-L6-v2"), _HIDDEN),
    "distilgpt2": lambda: Pick(
        _hugging_face("AutoModelForCausalLM", "distilbert/distilgpt2", use_cache=False), "logits"
    ),
    "detr_resnet50": lambda: Pick(
        _hugging_face("AutoModelForObjectDetection", "facebook/detr-resnet-50"), "logits", "pred_boxes"
    ),
    "wav2vec2_base": lambda: Pick(_hugging_face("AutoModelForCTC", "facebook/wav2vec2-base-960h"), "logits"),
}


def make_inputs(model: Model, shape: Shape, seed: int) -> list[np.ndarray]:
    rng = np.random.default_rng(seed)
    match model.network:
        case "minilm":
            mask = np.ones(shape, np.int64)
            mask[:, -(3 + seed % 4) :] = 0
            return [rng.integers(1000, 30000, shape) * mask, mask]
        case "distilgpt2" | "tiny_llama":
            return [rng.integers(0, 2000, shape)]
        case "wav2vec2_base":
            return [image(shape, seed)]
        case "raft_small":
            frame = np.tanh(image(shape, seed))
            return [frame, np.roll(frame, (2, -3), (2, 3))]
    return [image(shape, seed)]


@torch.no_grad()
def _make_lifelike(module: nn.Module, model: Model) -> None:
    """Give a fresh model what training would: no constant parameters, and batch norms that fit their inputs."""
    for name, parameter in module.named_parameters():
        if parameter.min() != parameter.max():
            continue
        if name.endswith("layer_scale"):
            parameter.uniform_(0.1, 0.5)
        elif parameter.ndim == 1 and name.endswith("weight"):
            # Gains below one keep a deep random network from amplifying rounding errors.
            parameter.uniform_(0.4, 0.9)
        else:
            parameter.add_(0.1 * torch.randn_like(parameter))
    norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)]
    if norms:
        for norm in norms:
            norm.train().reset_running_stats()
            norm.momentum = 1.0
        module(*map(torch.from_numpy, make_inputs(model, (4, *model.shape[1:]), seed=50)))
        module.eval()


def build(model: Model) -> nn.Module:
    torch.manual_seed(0)
    base = model.network
    if base in _PRETRAINED:
        return _PRETRAINED[base]().eval()
    module = _SEEDED.get(model.name, _SEEDED[base])().eval()
    _make_lifelike(module, model)
    return module

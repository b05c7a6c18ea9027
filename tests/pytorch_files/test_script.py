"""TorchScript files: traced, scripted and frozen."""

import enum
import math
from typing import NamedTuple

import pytest
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from netferry.errors import InputError
from netferry.ir import sizes
from tests.support.torch_files import assert_matches, check, gaps, randn, read, save


class Pair(NamedTuple):
    low: Tensor
    high: Tensor


class Mode(enum.Enum):
    SUM = 1
    MEAN = 2


@torch.jit.script
class Accumulator:
    def __init__(self, first: Tensor):
        self.total = first

    def add(self, x: Tensor, weight: float = 0.5):
        self.total = self.total + x * weight


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(4, 4) for _ in range(3)])
        self.heads = nn.ModuleDict({"a": nn.Tanh(), "b": nn.Softplus()})
        self.scales, self.mode, self.label = [0.5, -2.0, 3.0], Mode.MEAN, "Net"

    def forward(self, x: Tensor, bias: Tensor | None = None, power: int = 2):
        assert x.dim() == 3, f"expected 3 axes, got {x.dim()}"
        found: dict[str, Tensor] = {}
        parts: list[Tensor] = []
        for index, layer in enumerate(self.layers):
            x = layer(x) * self.scales[index]
            if index % 2 == 0 and bias is not None:
                x += bias
            parts.append(x)
        for name, head in self.heads.items():
            found[name + self.label.lower()] = head(x)
        total, steps = Accumulator(x[0]), 0
        while True:
            steps += 1
            if steps > x.size(1):
                break
            if steps == 2:
                continue
            total.add(x[1, steps - 1])
        for row in x:
            total.add(row, weight=math.sqrt(x.shape[-1]))
        with torch.no_grad():
            pair = Pair(x.clamp(max=0.0), x.masked_fill(x < 0, float("-inf")).exp())
        pooled = x.mean(1) if self.mode == Mode.MEAN else x.sum(1)
        shape = [n * 2 for n in x.shape[:-1]] + [-1]
        return torch.cat(parts[::2], -1), found, total.total, pair.high**power, pooled, x.reshape(shape).to(x.dtype)


@pytest.mark.parametrize("kind", ["scripted", "frozen"])
@pytest.mark.parametrize("count", [1, 2])
def test_language(kind, count, tmp_path):
    check(Language(), [randn(2, 3, 4), randn(4)][:count], kind, tmp_path)


class Attends(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x):
        return self.attention(x, x, x)


LAYERS = {
    "convolution": lambda: (
        nn.Sequential(
            nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"),
            nn.BatchNorm2d(4),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(2),
            nn.ConvTranspose2d(4, 4, 2, 2),
            nn.GroupNorm(2, 4),
            nn.InstanceNorm2d(4),
            nn.Upsample(scale_factor=1.5, mode="bilinear"),
            nn.Dropout(),
            nn.AdaptiveAvgPool2d((2, 3)),
            nn.Flatten(),
        ),
        (2, 3, 8, 6),
    ),
    "attention": lambda: (Attends(), (2, 5, 8)),
    "encoder": lambda: (nn.TransformerEncoderLayer(8, 2, 12, batch_first=True), (2, 5, 8)),
    "lstm": lambda: (nn.LSTM(4, 3, 2, bidirectional=True), (5, 2, 4)),
    "gru_cell": lambda: (nn.GRUCell(4, 3), (2, 4)),
}


@pytest.mark.parametrize("kind", ["traced", "scripted", "frozen"])
@pytest.mark.parametrize("name", LAYERS)
def test_layers(name, kind, tmp_path):
    torch.manual_seed(0)
    model, shape = LAYERS[name]()
    if name == "lstm":
        model = Holds(model)
    check(model, [randn(*shape)], kind, tmp_path)


class Holds(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


def by_width(x: Tensor):
    if x.size(1) > 4:
        return F.interpolate(x[None], size=[int(x.size(1) * 1.5)])[0]
    return -x


def test_a_branch_on_a_dynamic_size_is_an_assumption(tmp_path):
    path = save(by_width, [], "scripted", tmp_path)
    graph = read(path, (2, sizes.symbol("w", 6)))
    assert "w >= 5" in map(str, graph.assumptions())
    assert_matches(graph, by_width, [randn(2, 12)])
    assert_matches(read(path, (2, 3)), by_width, [randn(2, 3)])


def test_traced_size_arithmetic_stays_symbolic(tmp_path):
    def halves(x):
        height, width = x.shape
        return x.reshape(height * 2, width // 2)[: height + 1] / width**0.5

    graph = read(save(halves, [randn(3, 4)], "traced", tmp_path), (sizes.symbol("h", 3), sizes.symbol("w", 4)))
    assert_matches(graph, halves, [randn(5, 10)])


def test_python_numbers_promote_as_in_eager(tmp_path):
    def numbers(x, whole):
        return whole * 0.5, x.sum() * 0.1, whole.sum() + 1, 2 - whole, whole / 2, x.half().sum() + 1.5

    check(numbers, [randn(3), torch.tensor([3, -4], dtype=torch.int32)], "traced", tmp_path)


def test_nested_inputs_and_outputs_flatten_in_order(tmp_path):
    def nested(pair, named):
        return {"z": (pair[0] - pair[1], named["k"] * 2), "a": (pair[1], named["k"])}

    check(nested, [(randn(2, 3), randn(3)), {"k": randn(4)}], "traced", tmp_path)


@pytest.mark.parametrize("kind", ["traced", "scripted"])
def test_origins(kind, tmp_path):
    graph = check(Holds(nn.Sequential(nn.ReLU(), nn.Linear(3, 2))), [randn(2, 3)], kind, tmp_path)
    node = list(graph)[-1]
    assert list(node.origin.modules) == [("", "Holds"), ("inner", "Sequential"), ("inner.1", "Linear")]
    assert node.inputs[1].name == "inner.1.weight"
    assert node.origin.location.startswith("test_script.py:" if kind == "traced" else "linear.py:")


def test_hooks_of_the_outermost_module_run(tmp_path):
    def before(module, inputs: tuple[Tensor]) -> tuple[Tensor]:
        return (inputs[0] * 2,)

    def after(module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return output - inputs[0]

    model = Holds(nn.Tanh())
    model.register_forward_pre_hook(before)
    model.register_forward_hook(after)
    check(model, [randn(2, 3)], "scripted", tmp_path)


def by_values(x: Tensor):
    y = x.clone()
    if x.sum() > 0:
        y.add_(1)
    return y


def counts_values(x: Tensor):
    for _ in range(int(x.argmax())):
        x = x * 2
    return x


def never_ends(x: Tensor):
    while x.dim() > 0:
        pass
    return x


@pytest.mark.parametrize(("function", "op"), [(by_values, "If"), (counts_values, "Loop"), (never_ends, "Loop")])
def test_unresolved_control_flow_is_a_gap(function, op, tmp_path):
    assert list(gaps(read(save(function, [], "scripted", tmp_path), (3,)))) == [(f"prim::{op}", "")]


def uses_items(x: Tensor):
    assert bool(x.isfinite().all())
    lengths: list[int] = (x[:2] > 0).long().tolist()
    head = x[: int(x.argmax()) + 1] * float(x.max()) + x.min().item()
    head = head * torch.tensor([[0.5, x.size(0) / 2], [float(x[0]), 1.0]]).sum() + torch.as_tensor(3, dtype=x.dtype)
    return head, x.narrow(0, x.argmin(), 1), torch.ones(lengths[0] + lengths[1] + 1)


def test_numbers_taken_from_tensors(tmp_path):
    check(uses_items, [randn(7)], "scripted", tmp_path)


def forks(x: Tensor):
    future = torch.jit.fork(by_width, x)
    return torch.jit.wait(future) + x


def test_forks_run_at_once(tmp_path):
    check(forks, [randn(2, 3)], "scripted", tmp_path)


def test_the_models_own_checks_are_reported(tmp_path):
    path = save(Language(), [], "scripted", tmp_path)
    with pytest.raises(InputError, match="expected 3 axes, got 2"):
        read(path, (3, 4))
    with pytest.raises(InputError, match="--input"):
        read(path)

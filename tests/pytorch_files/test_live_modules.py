"""What converting a live module must notice in its Python, and must leave as it was."""

import copy
import runpy
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional

import netferry
from netferry.errors import UnsupportedError
from tests.support.runtime import assert_close
from tests.support.torch_files import Calls, randn, save


def run_onnx(folder, x):
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return session.run(None, {session.get_inputs()[0].name: x.numpy()})


def assert_right(folder, model, x):
    with torch.no_grad():
        assert_close(run_onnx(folder, x), [model(x).numpy()], 1e-4)


@pytest.mark.parametrize(
    ("test", "outside"),
    [(lambda n: n == 1, 1), (lambda n: n > 1, 1), (lambda n: n - 1, 1), (lambda n: n // 4 == 1, 5)],
)
def test_a_branch_on_a_size_confines_it(test, outside, tmp_path):
    model = Calls(lambda x: x * 2 if test(x.shape[1]) else x - 1).eval()
    netferry.convert(model, ["ncnn", "onnx"], "2,L=12", tmp_path, verify=False)
    assert_right(tmp_path, model, randn(2, 2))
    with pytest.raises(Exception, match="requires"):
        run_onnx(tmp_path, randn(2, outside))
    with pytest.raises(ValueError, match="L"):
        runpy.run_path(str(tmp_path / "model_ncnn.py"))["run"](randn(2, outside).numpy())


def test_an_example_on_the_lost_branch_is_refused(tmp_path):
    model = Calls(lambda x: x * 2 if x.shape[1] == 1 else x - 1).eval()
    with pytest.raises(UnsupportedError, match=r"where L is 1 \(test_live_modules.py:"):
        netferry.convert(model, "onnx", "2,L=1", tmp_path, verify=False)


def test_a_shortcut_for_one_element_confines_nothing(tmp_path):
    model = Calls(lambda x: functional.scaled_dot_product_attention(x, x, x, is_causal=bool(x.shape[2] > 1))).eval()
    assert netferry.convert(model, "onnx", "N=1,2,L=5,4", tmp_path, verify=False).report["assumptions"] == []
    assert_right(tmp_path, model, randn(3, 2, 1, 4))


def test_a_branch_on_two_sizes_of_one(tmp_path):
    model = Calls(lambda x: x * 2 if x.shape[0] == 1 and x.shape[1] == 1 else x - 1).eval()
    assert netferry.convert(model, "onnx", "N=2,L=5", tmp_path, verify=False).report["assumptions"] == ["N != 1"]


@pytest.mark.parametrize("example", [5, 8, 20])
@pytest.mark.parametrize("cap", [slice(8), slice(-8, None), slice(2)], ids=str)
def test_a_cap_and_its_length_are_kept(cap, example, tmp_path):
    model = Calls(lambda x: x[:, cap].cumsum(1) / x[:, cap].shape[1]).eval()
    netferry.convert(model, "onnx", f"2,L={example}", tmp_path, verify=False)
    for length in (1, 7, 8, 9, 30):
        assert_right(tmp_path, model, randn(2, length))


def centre(x):
    top, left = ((size - 8) // 2 for size in x.shape[2:])
    return x[..., top : top + 8, left : left + 8]


@pytest.mark.parametrize("kind", ["live", "file"])
@pytest.mark.parametrize(
    ("crop", "sizes"),
    [
        (centre, [(8, 8), (8, 13), (11, 8)]),
        (lambda x: x[..., : x.shape[2] // 4 * 4, : x.shape[3] // 4 * 4], [(16, 20), (4, 7), (9, 4)]),
        (lambda x: x[..., :8, -8:], [(8, 8), (9, 8), (8, 30)]),
        (lambda x: x[..., 2:-2, 1:-1], [(5, 3), (5, 9), (8, 3)]),
    ],
)
def test_stride_guards_refuse_no_crop(crop, sizes, kind, tmp_path):
    source = model = nn.Sequential(Calls(crop), nn.Conv2d(2, 3, 3, padding=1), Calls(lambda x: x.reshape(1, -1))).eval()
    if kind == "file":
        dynamic = [dict.fromkeys((2, 3), torch.export.Dim.AUTO)]
        source = tmp_path / "model.pt2"
        torch.export.save(torch.export.export(model, (randn(1, 2, 18, 22),), dynamic_shapes=dynamic), source)
    netferry.convert(source, "onnx", "1,2,H=18,W=22", tmp_path, verify=False)
    for size in sizes:
        assert_right(tmp_path, model, randn(1, 2, *size))


@pytest.mark.parametrize(
    ("function", "frozen"),
    [
        (lambda x: x.sum(1) / int(x.shape[1]), True),
        (lambda x: x[:, : len(x[0])], True),
        (lambda x: sum(x[:, step] for step in range(x.shape[1])), True),
        (lambda x: x.sum() * torch.arange(int(x.shape[1])), True),
        (lambda x: x.sum(1) / x.shape[1], False),
        (lambda x: x[:, :5].reshape(2, -1, 1, 6) / 6, False),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_length_that_tracing_froze_is_warned_of(function, frozen, tmp_path):
    path = save(function, [randn(2, 7, 6)], "traced", tmp_path)
    warnings = netferry.convert(path, "onnx", "2,L=9,6", tmp_path, verify=False).warnings
    assert ["L was 7 in the trace" in warning for warning in warnings] == [True] * frozen


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", randn(3))
        self.calls, self.last = 0, torch.ones(3)

    def forward(self, x):
        self.calls += 1
        self.total += x.mean(0)
        y = x * self.calls + self.total + self.last
        self.last = y.sum(0)
        return y


@pytest.mark.parametrize("kind", ["eager", "scripted"])
def test_a_module_is_left_as_it_was(kind, tmp_path):
    model = Counting().eval()
    first, model = copy.deepcopy(model), torch.jit.script(model) if kind == "scripted" else model
    with pytest.warns(UserWarning, match="--stateful") as caught:
        result = netferry.convert(model, "onnx", randn(2, 3), tmp_path, inputs2=randn(4, 3))
    assert result.verified
    assert (model.calls, model.total.tolist(), model.last.tolist()) == (0, first.total.tolist(), [1, 1, 1])
    assert_right(tmp_path, first, randn(5, 3))
    assert all(name in str(caught[-1].message) for name in ("total", "calls", "last"))


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.history, self.memory = deque(maxlen=2), SimpleNamespace(steps=1)
        self.register_buffer("mean", torch.zeros(3))

    def forward(self, x):
        self.history.append(x)
        self.memory.steps += 1
        self.mean = self.mean + x.mean(0)
        return sum(self.history) * self.memory.steps + self.mean


def test_state_in_containers_is_named_and_restored(tmp_path):
    model = nn.Sequential(nn.Linear(3, 3), Remembering())
    with pytest.warns(UserWarning, match="training mode"):
        result = netferry.convert(model, "onnx", randn(2, 3), tmp_path, inputs2=randn(4, 3))
    assert (result.verified, model[1].training) == (True, True)
    assert (list(model[1].history), model[1].memory.steps, model[1].mean.tolist()) == ([], 1, [0, 0, 0])
    notes = " ".join(result.report["notes"])
    assert all(name in notes for name in ("self.1.history", "self.1.memory.steps", "1.mean")), notes


class Recurrent(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer(3, 4, batch_first=True)

    def forward(self, x):
        return self.layer(x)[0]


class Caching(nn.Module):
    ramp = None

    def forward(self, x):
        if self.ramp is None:
            self.ramp = torch.arange(x.shape[1])[:, None]
        return x * self.ramp


class Choosing(nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))


@pytest.mark.parametrize("make", [lambda: Recurrent(nn.LSTM), lambda: Recurrent(nn.GRU), Caching, Choosing])
def test_dynamic_after_static(make, tmp_path):
    model = make().eval()
    for shape in ("2,5,3", "2,L=5,3", "2,4,3", "2,L=6,3", "N=2,L=6,3"):
        result = netferry.convert(model, "onnx", shape, tmp_path, verify=False)
    assert result.report["assumptions"] == []
    assert isinstance(model, Caching) == any("changes its attributes" in note for note in result.report["notes"])
    assert_right(tmp_path, model, randn(2, 9, 3))


def test_threads(tmp_path):
    shared = nn.Sequential(nn.Linear(3, 4), nn.Tanh()).eval()
    models = [shared, shared, nn.Linear(3, 2).eval(), Counting().eval()]

    def convert(index):
        return netferry.convert(models[index], "onnx", "N=2,3", tmp_path / str(index)).verified

    with ThreadPoolExecutor(len(models)) as pool:
        assert all(pool.map(convert, range(len(models))))
    for index, model in enumerate(models):
        assert_right(tmp_path / str(index), model, randn(5, 3))

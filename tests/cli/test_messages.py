"""Messages are for people: short, in words, and about their own model."""

import re
import runpy
import shlex

import numpy as np
import pytest
import torch
from torch import nn

from netferry.errors import InputError
from netferry.ir import sizes, wording
from netferry.ir.facts import Assumption
from tests.support.commands import netferry
from tools.cases.small_models import noise, onnx_model
from tools.torch_models import Holds, save

H, W = sizes.symbol("H", 64), sizes.symbol("W", 96)


def halved(size, times):
    return sizes.ceil_div(size, 2**times)


@pytest.mark.parametrize(
    ("equations", "said"),
    [
        ([(H // 32 * 32, H)], "H must be a multiple of 32"),
        ([(H // 2**n * 2, H // 2 ** (n - 1)) for n in (1, 2, 3)], "H must be a multiple of 8"),
        ([(H // 32 * 2, H // 16), (H // 16 * 2, H // 8)], "H must be a multiple of 32, or up to 7 more"),
        ([(halved(H, n) * 2, halved(H, n - 1)) for n in (4, 5)], "H must be a multiple of 32, or up to 7 less"),
        ([((H - 1) // 8 * 8 + 1, H)], "H must be 1 more than a multiple of 8"),
        ([(H // 6 * 6, H), (H // 4 * 4, H)], "H must be a multiple of 12"),
        ([(sizes.maximum(H, 20) // 4 * 4, H)], "H must be a multiple of 4, and above 16"),
        ([(H * W // 4 * 4, H * W)], "H*W must be a multiple of 4"),
        ([(H // 2, W // 3)], "(H // 2) == (W // 3)"),
        ([(H // 32, 2)], "H must be 64 to 95"),
        ([(H * H, 49)], "H*H == 49"),
    ],
)
def test_equations_in_sizes_are_said_in_words(equations, said):
    assert wording.conditions([Assumption(left, "==", right) for left, right in equations]) == [said]


class UpAndDown(nn.Module):
    def forward(self, x):
        half = nn.functional.avg_pool2d(x, 2)
        quarter = nn.functional.avg_pool2d(half, 2)
        return x - nn.functional.interpolate(half + nn.functional.interpolate(quarter, scale_factor=2), scale_factor=2)


def test_the_summary_and_the_files_say_it_so(tmp_path):
    import onnxruntime

    path = save(UpAndDown(), [torch.zeros(1, 2, 8, 12)], "traced", tmp_path)
    code, out, _ = netferry("convert", path, "--input", "1,2,H=8,12", "--to", "ncnn,onnx", "--no-verify")
    assert (code, "H must be a multiple of 4\n" in out, "//" in out.partition("H must")[2]) == (0, True, False)
    with pytest.raises(ValueError, match=r"H must be a multiple of 4$"):
        runpy.run_path(str(tmp_path / "model_ncnn.py"))["run"](noise(1, 2, 10, 12))
    code, _, err = netferry("convert", path, "--input", "1,2,8,12", "--input2", "1,2,10,12")
    assert (code, "only where in0_2 is a multiple of 4" in err) == (3, True)
    assert b"requires H to be a multiple of 4" in (tmp_path / "model.onnx").read_bytes()
    assert onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": noise(1, 2, 12, 12)})


@pytest.mark.parametrize(
    "middle", ["x" * 200_000, "\n".join(["a line of a graph"] * 2400), "\n".join(["y" * 400] * 30)]
)
def test_a_long_error_keeps_its_cause_and_its_remedy(monkeypatch, middle):
    error = InputError(f"the cause: {middle} The remedy.")
    text = str(error)
    assert (len(text) <= 3200, len(text.splitlines()) <= 36) == (True, True)
    assert (text.startswith("the cause"), "The remedy." in text, "NETFERRY_DEBUG" in text) == (True, True, True)
    monkeypatch.setenv("NETFERRY_DEBUG", "1")
    assert middle in str(error)


def test_many_unknown_ops_fit_a_screen_and_are_all_named(tmp_path):
    calls = " ".join(f"v{n + 1} = own.Op{n}(v{n})" for n in range(15))
    path = onnx_model(tmp_path / "model.onnx", f"g (float[3] v0) => (float[3] v15) {{{calls}}}")
    code, out, err = netferry("convert", path, "--to", "ncnn,onnx,pnnx", "--name", "out", "--json")
    assert (code, len(err.splitlines()) <= 36, err.count("@plugin.register")) == (3, True, 1)
    assert ("to ncnn, nor to onnx, nor to pnnx:" in err, err.count("own::Op1 at")) == (True, 1)
    assert all(f"own::Op{n}" in err and f"own::Op{n}" in out for n in range(15))


def test_no_clause_is_repeated(tmp_path):
    text = """g (int64[4] x) => (int64[?] y) {
        n = NonZero(x) f = Squeeze(n, zero) m = Mod(f, three) y = Concat<axis=0>(m, f) }"""
    path = onnx_model(tmp_path / "model.onnx", text, zero=np.array([0]), three=np.array(3))
    assert netferry("convert", path).err.count("depends on the values") == 1


class Listens(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(1, 4, 10, 5)

    def forward(self, waveform):
        return self.conv(waveform[:, None])


@pytest.mark.parametrize(
    ("model", "hint"),
    [
        (Listens(), "1,16000"),
        (Holds(nn.Conv1d(80, 4, 3)), "1,80,100"),
        (Holds(nn.Conv2d(1, 2, 3, 8)), "1,1,224,224"),
        (Holds(nn.Embedding(9, 4)), "1,16:int64"),
        (Holds(nn.Linear(7, 4)), "1,7"),
    ],
)
def test_a_hint_for_a_missing_shape_fits_the_model(tmp_path, model, hint):
    path = save(model, [], "scripted", tmp_path)
    code, _, err = netferry("convert", path)
    options = shlex.split(re.search(r"Give (--input \S+), ", err)[1])
    assert (code, options) == (2, ["--input", hint])
    assert netferry("convert", path, *options, "--no-verify").code == 0


def test_with_nothing_to_go_by_a_hint_has_the_names_and_dtypes(tmp_path):
    path = onnx_model(tmp_path / "model.onnx", "g (int64[] ids, int64[2] more) => (int64[] y) {y = Add(ids, more)}")
    assert "--input ids:DIMS:int64 --input more:2:int64" in netferry("convert", path).err

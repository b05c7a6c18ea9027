"""Sizes that come from a tensor's values, on ncnn: the script reads each from the net and feeds it back."""

import runpy

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import netferry
from netferry.formats import ncnn as param_file
from netferry.formats.ncnn_layers import Feature
from netferry.ops.noise import fixed_noise
from netferry.runtimes.child.noise import drawing, fed_to_torch
from tests.support import commands, speech
from tests.support.runtime import assert_close
from tools.cases.small_models import noise, onnx_model
from tools.torch_models import save

pytestmark = pytest.mark.filterwarnings("ignore")
ONE, FIRST = np.int64(1), np.array([0])
CONSTANTS = {"zero": np.int64(0), "one": ONE, "first": FIRST, "second": FIRST + 1, "three": FIRST + 3}
# Each gets x of shape (3, W) and n of shape (2,). The numbers are the values of n to try.
ONNX_CASES = {
    "range": ("a = Gather(n, zero) b = Gather(n, one) y = Range(a, b, one)", [(2, 9), (-3, -2)]),
    "filled": ("z = ConstantOfShape <value=float[1] {2.5}> (n) m = ReduceMax(x) y = Mul(z, m)", [(1, 1), (4, 7)]),
    "expand": (
        "a = Gather(n, first) s = Concat <axis=0> (a, second, second) y = Expand(x, s)",
        [(1, 5), (6, 1)],
    ),
    "slice": (
        "a = Gather(n, first) b = Gather(n, second) y = Slice(x, a, b, second)",
        [(0, 1), (2, 99), (-4, -1), (-99, 3)],
    ),
    "tile": ("y = Tile(x, n)", [(1, 1), (2, 3)]),
    "pad": ("p = Concat <axis=0> (n, n) y = Pad(x, p)", [(0, 0), (2, 0), (1, 5)]),
    "edge": ('p = Concat <axis=0> (n, n) y = Pad <mode="edge"> (x, p)', [(0, 0), (2, 0), (1, 5)]),
    "reflect": ('p = Concat <axis=0> (n, n) y = Pad <mode="reflect"> (x, p)', [(0, 4), (2, 0)]),
    "top": ("k = Gather(n, first) y, i = TopK(x, k)", [(1, 1), (4, 1)]),
    "reshape": ("y = Reshape(x, n)", [(-1, 1), (1, -1), (0, -1)]),
    "in_sequence": (
        """a = Gather(n, zero) r = Range(zero, a, one) b = ReduceSum <keepdims=0> (r) c = Add(b, one)
        s = Range(zero, c, one) t = Unsqueeze(r, second) y = Mul(t, s)""",
        [(1, 0), (5, 0)],
    ),
}


def script_of(result):
    return runpy.run_path(next(x for x in result.files if x.suffix == ".py"))


def onnx_case(folder, body):
    constants = {name: x for name, x in CONSTANTS.items() if name in body}
    dtype, rank = (
        "int64" if "x" not in body.replace("Max", "") else "float",
        2 - ("y = Range" in body) + ("Expand" in body),
    )
    text = f"g (float[3,W] x, int64[2] n) => ({dtype}[{','.join('?' * rank)}] y) {{ {body} }}"
    return onnx_model(folder / "m.onnx", text, **constants)


@pytest.mark.parametrize("release", [None, 20240102])
@pytest.mark.parametrize("name", ONNX_CASES)
def test_computed_sizes(tmp_path, name, release):
    body, settings = ONNX_CASES[name]
    path = onnx_case(tmp_path, body)
    run = script_of(netferry.convert(path, verify=False, ncnn_version=release))["run"]
    session = onnxruntime.InferenceSession(path)
    for n, width in zip(map(np.array, settings), (5, 8, 4, 13)):
        assert_close(run(x := noise(3, width), n), session.run(None, {"x": x, "n": n}))


def test_log_sum_exp_over_computed_axes(tmp_path):
    text = "g (float[3,5] x, int64[1] n) => (float[?,?] y) {y = ReduceLogSumExp(x, n)}"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> {text}'), tmp_path / "m.onnx")
    run, x = script_of(netferry.convert(tmp_path / "m.onnx", verify=False))["run"], 200 * noise(3, 5)
    for axis in (0, 1, -1):
        assert_close(run(x, np.array([axis])), [torch.from_numpy(x).logsumexp(axis, True).numpy()])


def put_back(x):
    y, inside = torch.zeros_like(x), x > 0.3
    y[~inside] = x[~inside] * 2
    y[inside] = x[inside].log()
    return y


def rows_put_back(x):
    y, chosen = x.clone(), x[0] > 0
    y[:, chosen] = torch.nn.functional.linear(x[0, chosen].sqrt()[:, None], torch.tensor([[2.0], [-3.0], [0.5]])).T
    return y


def shifted(x):
    y, chosen = x.clone(), x > 0
    y[chosen] = x[chosen].cumsum(0)
    return y


def reversed_(x):
    y, chosen = x.clone(), x[0] > -1
    y[:, chosen] = x[:, chosen].flip(1)
    return y


def counted(x):
    n = (x[0] > -1).sum().item()
    torch._check(n >= 1)
    return torch.ones(n, 3) @ x, x[:, :n]


TORCH_CASES = {
    "repeat": (lambda x: x.repeat_interleave((x[0].abs() * 3).long() + 1, 1), 1),
    "arange": (lambda x: torch.arange((x > -1).sum()) * x[0, 0], 1),
    "item": (counted, 1),
    "nonzero": (lambda x: (x > -1).nonzero(), 1),
    "mask": (lambda x: x[:, x[1] > -1].softmax(1), 1),
    "two_masks": (lambda x: (y := x[x > -1])[y < 1].cumsum(0), 2),
    "rows_depend_on_each_other": (shifted, 1),
    "rows_change_places": (reversed_, 1),
    "put_back": (put_back, 0),
    "rows_put_back": (rows_put_back, 0),
    "masked_sum": (lambda x: x[x > 0].log().sum(), 0),
}


class Regulator(torch.nn.Module):
    """As FastSpeech stretches its phonemes."""

    def forward(self, x):
        counts = x[0].abs().ceil().long()
        return x.repeat_interleave(counts, 1) + torch.arange(counts.sum())


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.mark.parametrize("name", TORCH_CASES)
def test_pytorch_models(tmp_path, name):
    function, reads = TORCH_CASES[name]
    result = netferry.convert(Function(function).eval(), inputs="3,W=9", out=tmp_path, verify=False)
    steps = param_file.read_steps(result.files[0])
    assert sum(param_file.is_size_blob(blob) for step in steps for blob in step.outputs) == reads
    # With no size to read, a mask may also pick all or nothing.
    for x in [noise(3, 9), noise(3, 50), noise(3, 1500)] + [np.abs(noise(3, 4)) + 1, -np.abs(noise(3, 4))] * (
        not reads
    ):
        expected = function(torch.from_numpy(x))
        expected = expected if isinstance(expected, tuple) else [expected]
        assert_close(script_of(result)["run"](x), [y.numpy() for y in expected])


@pytest.mark.parametrize("kind", ["traced", "scripted", "exported"])
def test_pytorch_files(tmp_path, kind):
    x = torch.from_numpy(noise(3, 9))
    result = netferry.convert(save(Regulator(), [x], kind, tmp_path), inputs="3,9")
    assert result.verified
    assert_close(script_of(result)["run"](3 * x.numpy()), [Regulator()(3 * x).numpy()])


def test_integers_are_watched_before_and_after_a_size(tmp_path):
    body = """a = Gather(n, zero) b = Gather(n, one) c = Mul(b, b) d = Mod(c, a) r = Range(zero, d, one)
        s = Mul(r, c) t = Mod(s, a) y = Unsqueeze(t, first)"""
    run = script_of(netferry.convert(onnx_case(tmp_path, body), verify=False))["run"]
    assert_close(run(noise(3, 1), np.array([11, 4])), [np.arange(5)[None] * 16 % 11])
    for n in ([11, 5000], [11, 4000]):
        with pytest.raises(OverflowError):
            run(noise(3, 1), np.array(n))


def test_bad_sizes_stop_the_script(tmp_path):
    body = "a = Gather(n, zero) r = Range(zero, a, one) f = Cast <to=1> (r) y = Add(x, f)"
    script = script_of(netferry.convert(onnx_case(tmp_path, body), verify=False))
    x = noise(3, 5)
    assert_close(script["run"](x, np.array([5, 0])), [x + np.arange(5, dtype=np.float32)])
    with pytest.raises(script["EmptyTensor"], match="Range at the top level leaves a tensor of size 0"):
        script["run"](x, np.array([0, 0]))
    with pytest.raises(ValueError, match="does not fit on these inputs"):
        script["run"](x, np.array([7, 0]))
    with pytest.raises(OverflowError):
        script["run"](x, np.array([2**24, 0]))


def test_parts_of_which_one_must_be_empty_are_refused(tmp_path):
    with pytest.raises(netferry.UnsupportedError, match="empty on every input"):
        netferry.convert(onnx_case(tmp_path, "row = Gather(x, first) y, z = Split(row, n)"), verify=False)


def test_a_size_outside_its_declared_range_stops_the_script(tmp_path):
    script = script_of(netferry.convert(Function(counted).eval(), inputs="3,9", out=tmp_path, verify=False))
    with pytest.raises(script["EmptyTensor"]):
        script["run"](np.full((3, 9), -2, np.float32))
    run = script_of(netferry.convert(onnx_case(tmp_path, "y = Tile(x, n)"), verify=False))["run"]
    with pytest.raises(ValueError, match="Tile at the top level"):
        run(noise(3, 2), np.array([-2, -2]))


def test_the_check_passes_over_its_own_inputs_that_leave_nothing_but_not_the_users(tmp_path):
    path = onnx_model(
        tmp_path / "m.onnx", "g (float[W] x) => (int64[1,?] y) {m = Greater(x, t) y = NonZero(m)}", t=np.float32(1.3)
    )
    report = netferry.convert(path, inputs="W=64").report
    assert report["verified"] and [[1]] not in [run["shapes"] for run in report["targets"]["ncnn"]["check"]["runs"]]
    with pytest.raises(netferry.VerificationError, match="empty in the source too"):
        netferry.convert(path, inputs=np.zeros(5, np.float32))


@pytest.fixture(scope="module")
def synthesiser(tmp_path_factory):
    path = speech.exported(tmp_path_factory.mktemp("speech") / "voice.onnx")
    return path, netferry.convert(path, "ncnn,onnx", out=path.parent / "out")


def test_a_synthesiser_converts_with_no_options(synthesiser):
    _, result = synthesiser
    entry = result.report["targets"]["ncnn"]
    assert result.verified and entry["check"]["devices"][0]["status"] == "passed"
    assert entry["late_inputs"] == [{"name": "late_ones0", "dtype": "float32", "shape": ["late_size0"]}]
    assert entry["noise"][1]["shape"] == ["batch", 6, "late_size0"]


@pytest.mark.parametrize("scale", [0.0, 0.8, 30.0])
def test_a_synthesiser_gives_its_sources_waveform(synthesiser, scale):
    """The scale of the noise decides whether all, some or none of it is inside the flow's mask."""
    run, scales = script_of(synthesiser[1])["run"], np.array([0.5, 1.3, scale], np.float32)
    source = speech.Synthesiser()
    for shape in ((1, 3), (2, 17), (1, 900)):
        ids = np.random.default_rng(0).integers(0, 11, shape)
        with torch.no_grad(), fed_to_torch(fixed_noise()):
            expected = source(torch.from_numpy(ids), torch.from_numpy(scales))
        assert_close(run(ids, scales, noise=drawing(fixed_noise())), [expected.numpy()])


def test_all_that_leads_to_a_size_is_pinned_and_the_decoder_is_not(synthesiser):
    steps = param_file.read_steps(synthesiser[1].files[0])
    pinned = [bool(x.whole("featmask") & Feature.FP16_STORAGE) for x in steps if "onvolution" in x.kind]
    assert pinned == [True, False, False]


def test_stored_files_are_verified_and_timed(synthesiser):
    path, result = synthesiser
    assert commands.netferry("verify", path, result.files[0]).code == 0
    assert commands.netferry("bench", result.files[0], "--runs", "2").code == 0
    assert "late_ones0" in commands.netferry("inspect", result.files[0]).out


def test_halving_the_weights_changes_no_duration(synthesiser, tmp_path):
    result = netferry.convert(synthesiser[0], "ncnn,onnx", out=tmp_path, precision="fp16", verify=False)
    dtypes = {x.name: x.data_type for x in onnx.load(tmp_path / "voice.onnx").graph.initializer}
    assert (dtypes["encoder.weight"], dtypes["decoder.0.weight"]) == (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
    ids, scales = np.random.default_rng(0).integers(0, 11, (1, 200)), np.array([0.5, 20, 1], np.float32)
    halved, whole = (script_of(x)["run"](ids, scales) for x in (result, synthesiser[1]))
    assert_close(halved, whole, 2e-2)

"""--stateful, held against modules that run call after call."""

import copy
import runpy

import numpy as np
import pytest
import torch
from torch import nn

import netferry
from netferry.errors import InputError, UnsupportedError, VerificationError
from netferry.readers.pytorch.carrier import Carrier
from netferry.writers import state as script_state
from tests.support import commands, stateful
from tests.support.stateful import (
    Delay,
    Filter,
    Lazy,
    Listed,
    Policy,
    Ring,
    Rotating,
    Streaming,
    Window,
    chunks,
    seeded,
)

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
(X,) = chunks(5)


def saved(module, how, folder):
    if how in ("exported", "functional"):
        program = torch.export.export(module, (X,))
        torch.export.save(program.run_decompositions({}) if how == "functional" else program, folder / "model.pt2")
        return folder / "model.pt2"
    if how == "live":
        return module
    initial = copy.deepcopy(module.state_dict())
    program = torch.jit.script(module) if how == "scripted" else torch.jit.trace(module, X, check_trace=False)
    program.load_state_dict(initial, strict=False)
    program.save(folder / "model.pt")
    return folder / "model.pt"


def scripts(result):
    return [runpy.run_path(file) for file in result.files if file.suffix == ".py"]


def assert_streams(result, make, lengths=(5,) * 11):
    stream = chunks(*lengths)
    expected = stateful.outputs(make, stream)
    assert len(scripts(result)) == len(result.report["targets"])
    for script in scripts(result):
        for count in (3, len(stream)):
            for x, wanted in zip(stream[:count], expected):
                for found, y in zip(script["run"](x.numpy()), wanted, strict=True):
                    np.testing.assert_allclose(found, y, atol=1e-5, strict=True)
                    found[...] = 7
            script["reset"]()


@pytest.mark.parametrize(
    ("make", "how", "names"),
    [
        (stateful.stack, "live", "0.past 1.past"),
        (stateful.stack, "scripted", "0.past 1.past"),
        (Streaming, "exported", "past"),
        (Filter, "functional", "count mean peak"),
        (Filter, "traced", "count mean peak"),
        (Window, "exported", "frames"),
        (Ring, "exported", "at slots"),
        (Policy, "scripted", "c h"),
        (Delay, "scripted", "newer older"),
        (Listed, "live", "calls gain taps.0 taps.1"),
        (Listed, "scripted", "calls gain taps.0 taps.1"),
        (Lazy, "live", "hidden.0 hidden.1 level recent.1 total"),
        (Rotating, "scripted", "z"),
        (stateful.Detector, "scripted", "calls context level"),
        (stateful.Unexportable, "live", "at mean slots"),
    ],
)
def test_run_carries_the_state_and_reset_restores_it(tmp_path, make, how, names):
    result = netferry.convert(saved(seeded(make), how, tmp_path), "ncnn,onnx", [X], tmp_path, stateful=True)
    assert result.verified and not result.warnings
    assert sorted(part["name"] for part in result.report["state"]) == names.split()
    assert_streams(result, make)


def test_chunks_may_differ_in_length_and_pnnx_keeps_the_state(tmp_path):
    result = netferry.convert(seeded(stateful.stack), "ncnn,onnx,pnnx", "1,3,T=5", tmp_path, stateful=True)
    assert result.verified
    runs = result.report["targets"]["ncnn"]["check"]["runs"]
    assert len({str(run["shapes"]) for run in runs if run["call"] > 1}) > 1
    assert_streams(result, stateful.stack, (1, 9, 2, 30, 1))


def test_the_script_switches_streams_and_survives_a_bad_call(tmp_path):
    result = netferry.convert(seeded(Streaming), "ncnn,onnx", [X], tmp_path, stateful=True, verify=False)
    first, second = chunks(5, 5)
    for script in scripts(result):
        script["run"](first)
        kept = dict(script["state"])
        script["run"](second * 3)
        script["state"].update(kept)
        with pytest.raises(ValueError, match=r"takes 1 input\(s\), not 2"):
            script["run"](first, second)
        with pytest.raises(Exception, match=r"shape|dimensions"):
            script["run"](first[:, :2])
        np.testing.assert_allclose(script["run"](second), stateful.outputs(Streaming, [first, second])[1], atol=1e-5)


@pytest.mark.parametrize("make", [Listed, Lazy, stateful.stack, lambda: torch.jit.script(Filter())])
@torch.no_grad()
def test_a_live_module_is_left_as_it_was(tmp_path, make):
    module = seeded(make)
    twin, buffers = copy.deepcopy(module), dict(module.named_buffers())
    assert netferry.convert(module, "onnx", [X], tmp_path, stateful=True).verified
    assert all(x is buffers.pop(name) for name, x in module.named_buffers()) and not buffers
    assert vars(module).keys() - {"forward"} == vars(twin).keys() and not module._forward_hooks
    for x in chunks(5, 5, 5):
        torch.testing.assert_close(module(x), twin(x), rtol=0, atol=0)


@pytest.mark.parametrize("how", ["live", "exported", "scripted"])
def test_without_the_option_the_first_call_is_converted_with_a_warning(tmp_path, how):
    with pytest.warns(UserWarning, match="updates 'past'.*--stateful"):
        result = netferry.convert(saved(seeded(Streaming), how, tmp_path), "ncnn,onnx", [X], tmp_path)
    (script,) = scripts(result)
    assert "reset" not in script and "state" not in result.report and len(result.warnings) == 1
    for _ in range(2):
        np.testing.assert_allclose(script["run"](X), stateful.outputs(Streaming, [X])[0], atol=1e-5)


class Caching(nn.Module):
    def forward(self, x):
        self.ramp = torch.arange(x.shape[2])
        return x + self.ramp


def test_a_table_that_each_call_makes_again_is_no_state(tmp_path):
    assert not netferry.convert(seeded(Caching), "onnx", [X], tmp_path, verify=False).warnings
    with pytest.raises(InputError, match="found no state"):
        netferry.convert(seeded(Caching), "onnx", [X], tmp_path, stateful=True)


def test_the_commands_know_the_state(tmp_path):
    source, files = (
        saved(seeded(Filter), "exported", tmp_path),
        [tmp_path / "model.ncnn.param", tmp_path / "model.onnx"],
    )
    done = commands.netferry("convert", source, "--stateful", "--to", "ncnn,onnx", "--html")
    assert done.code == 0 and "a stream of 8 calls" in done.out
    assert "state count int64[] initially 2" in " ".join(done.out.split())
    assert "initially -inf" in commands.netferry("inspect", source, "--stateful").out
    for file in files:
        assert "a stream of 8 calls" in commands.netferry("verify", source, file).out
        assert commands.netferry("bench", file, "--runs", 1).code == 0


def test_the_framework_runs_the_stream_of_a_file(tmp_path):
    source = saved(seeded(Listed), "scripted", tmp_path)
    result = netferry.convert(source, "onnx", [X], stateful=True, against="framework")
    assert [run["compared_with"] for run in result.report["targets"]["onnx"]["check"]["runs"][-7:]] == ["pytorch"] * 7


@pytest.mark.parametrize("target", ["ncnn", "onnx"])
def test_the_check_catches_a_script_that_forgets(tmp_path, monkeypatch, target):
    forgetful = script_state._CARRYING.replace("    results = step", "    reset()\n    results = step")
    monkeypatch.setattr(script_state, "_CARRYING", forgetful)
    with pytest.raises(VerificationError, match="call 2 of a stream"):
        netferry.convert(seeded(Streaming), target, [X], tmp_path, stateful=True)


def test_the_check_catches_a_misread_update_before_an_output_shows_it(tmp_path, monkeypatch):
    monkeypatch.setattr(Carrier, "_final", lambda self, name, end: self._inputs[name])
    with pytest.raises(VerificationError, match=r"generated inputs[^$]*'past.next' differs"):
        netferry.convert(seeded(Streaming), "onnx", "1,3,5", tmp_path, stateful=True)


def test_a_cut_keeps_only_the_state_before_it(tmp_path):
    result = netferry.convert(seeded(stateful.stack), "ncnn", [X], tmp_path, stateful=True, outputs="0")
    assert [part["name"] for part in result.report["state"]] == ["0.past"]
    assert_streams(result, lambda: stateful.stack()[0])


class Summing(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(3, 3, 1)
        self.register_buffer("total", torch.full((1, 3, 5), 4096.0))

    def forward(self, x):
        self.total += self.conv(x).sigmoid()
        return self.total / 4096


def test_fp16_leaves_a_running_sum_in_fp32(tmp_path):
    result = netferry.convert(seeded(Summing), "ncnn,onnx", [X], tmp_path, stateful=True, precision="fp16")
    layers = (tmp_path / "model.ncnn.param").read_text().splitlines()
    assert " 31=" in next(line for line in layers if line.startswith("BinaryOp"))
    for script in scripts(result):
        script["run"](X)
        assert 0 < (script["state"]["total"] - 4096).min() <= (script["state"]["total"] - 4096).max() < 1


def test_int8_is_calibrated_on_one_stream(tmp_path):
    def make():
        return nn.Sequential(Streaming(3, 32), nn.Unflatten(2, (1, 5)), nn.Conv2d(32, 32, 3, padding=1))

    stream = chunks(*[5] * 40)
    result = netferry.convert(seeded(make), "ncnn", [X], tmp_path, stateful=True, precision="int8", calibrate=stream)
    assert result.report["targets"]["ncnn"]["quantization"]["layers"], result.report["targets"]["ncnn"]["quantization"]
    (script,) = scripts(result)
    np.testing.assert_allclose([script["run"](x) for x in stream], stateful.outputs(make, stream), atol=0.03)


class Growing(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(1, 3, 1))

    def forward(self, x):
        self.seen = torch.cat([self.seen, x], 2)
        return self.seen.mean(2)


class Appending(nn.Module):
    seen: list[torch.Tensor]

    def __init__(self):
        super().__init__()
        self.seen = [torch.zeros(1, 3, 5)]

    def forward(self, x):
        self.seen.append(x)
        return torch.stack(self.seen).sum(0)


class Sharing(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("a", torch.zeros(1, 3))
        self.register_buffer("b", torch.ones(1, 3))

    def forward(self, x):
        self.a.add_(x.mean(2))
        y = self.b * 2
        self.b = self.a
        return y


class Priming(nn.Module):
    level: torch.Tensor | None

    def __init__(self):
        super().__init__()
        self.level = None

    def forward(self, x):
        level = self.level
        self.level = x if level is None else (level + x) / 2
        return x if level is None else x + level


@pytest.mark.parametrize(
    ("make", "how", "message"),
    [
        (Growing, "live", r"'seen': it is float32\[1, 3, 6\] after one call, and float32\[1, 3, 11\] after the next"),
        (Growing, "scripted", r"'seen': it is float32\[1, 3, 6\] before a call, and float32\[1, 3, 11\] after"),
        (Appending, "live", "'seen.2': it is nothing after one call"),
        (Appending, "scripted", "'seen': a call changes how many items it holds"),
        (Sharing, "live", "share its memory"),
        (Sharing, "scripted", "'a': it is written in place, and may share memory with 'b'"),
        (Priming, "live", "'level': the module acts otherwise"),
        (Priming, "scripted", "'level': the first call creates it, and acts otherwise"),
    ],
)
def test_state_that_cannot_be_carried_is_refused_unchecked_too(tmp_path, make, how, message):
    with pytest.raises(UnsupportedError, match=message):
        netferry.convert(saved(seeded(make), how, tmp_path), "onnx", [X], tmp_path, stateful=True, verify=False)


def test_a_file_that_has_lost_an_assignment_is_not_taken_in_silence(tmp_path):
    with pytest.raises(InputError, match=r"found no state.*a trace has lost that"):
        netferry.convert(saved(seeded(Streaming), "traced", tmp_path), "onnx", [X], stateful=True)
    source = saved(seeded(lambda: nn.Sequential(Streaming(3, 3), Window())), "exported", tmp_path)
    with pytest.warns(UserWarning, match="records no update of '0.past'"):
        netferry.convert(source, "onnx", stateful=True, verify=False)
    with pytest.raises(InputError, match="--stateful is for PyTorch models"):
        netferry.convert(tmp_path / "model.onnx", stateful=True)

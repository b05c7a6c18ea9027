"""--tune. Where a test needs a certain winner, the files still run in ncnn, but the clock's readings are replaced."""

import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from netferry import convert
from netferry.formats.ncnn import read_steps
from netferry.formats.ncnn_layers import Feature
from netferry.runtimes import devices
from netferry.runtimes.child import races
from netferry.runtimes.runtime import Race
from netferry.tuning.stopwatch import Stopwatch
from tests.devices.conftest import device  # noqa: F401
from tests.support.commands import cnn_file, netferry

BOTH = Feature.WINOGRAD | Feature.SGEMM


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 32, 3, 2, 1), nn.ReLU(), nn.Conv2d(32, 32, 3, 1, 1), nn.ReLU(), nn.Conv2d(32, 24, 3, 1, 1)
    path = tmp_path_factory.mktemp("tuning") / "m.pt2"
    torch.export.save(torch.export.export(nn.Sequential(*layers).eval(), (torch.zeros(1, 3, 20, 28),)), path)
    return path


def masks(param):
    return {step.name: step.whole("featmask") for step in read_steps(Path(param)) if step.kind == "Convolution"}


def rig(monkeypatch, layer_ms, model_ms=lambda ms, race: ms):
    """`layer_ms(name, mask)` is what a convolution takes; `model_ms` gets the sum."""
    real = Stopwatch.times

    def times(self, entrants, race):
        real(self, entrants, race._replace(rounds=1, seconds=0))
        found = []
        for entrant in entrants:
            own = masks(entrant.job[0][0])
            layers = [layer_ms(name, own[name] & BOTH) if name in own else 0.0 for name, _ in entrant.layers]
            found.append([layers if race.by_layer else [model_ms(sum(layers), race)]] * race.rounds)
        return found

    monkeypatch.setattr(Stopwatch, "times", times)


def direct_wins_but_for_the_last(name, mask):
    return 1 + 0.1 * mask.bit_count() * (1 if name == "4" else -1)


def files(result):
    return [path.read_bytes() for path in result.files[:-1]]


def tuning(result):
    return result.report["targets"]["ncnn"]["tuning"]


def test_every_way_is_timed_and_recorded_and_the_result_is_checked(model, tmp_path):
    outcome = netferry("convert", model, "-o", tmp_path, "--tune", "--json")
    done = outcome.json["targets"]["ncnn"]["tuning"]
    assert (outcome.code, outcome.json["verified"], done["shapes"]) == (0, True, [[1, 3, 20, 28]])
    kernels = {choice["modules"][0]: set(choice["ms"]) for choice in done["choices"] if choice["op"] == "Convolution"}
    assert kernels["0"] == {"sgemm", "direct"} and kernels["2"] == {"winograd", "sized winograd", *kernels["0"]}
    assert (done["status"] == "faster") == any(choice["chosen"] != choice["untuned"] for choice in done["choices"])
    assert not list(tmp_path.glob(".*"))
    assert netferry("verify", model, tmp_path / "m.ncnn.param").code == 0


def test_only_the_layers_that_gain_change_and_they_keep_their_pins(model, tmp_path, monkeypatch):
    rig(monkeypatch, direct_wins_but_for_the_last)
    result = convert(model, out=tmp_path, tune=True, precision="fp16", keep_fp32="2")
    pinned = masks(convert(model, out=tmp_path / "plain", keep_fp32="2", verify=False).files[0])["2"]
    assert result.verified and pinned & Feature.FP16_STORAGE
    assert masks(result.files[0]) == {"0": Feature.SGEMM, "2": pinned | BOTH, "4": 0}
    assert [choice["chosen"] for choice in tuning(result)["choices"]] == ["direct", "direct", "winograd"]
    first, second, *_ = tuning(result)["timings"]
    assert first == {"threads": 1, "fp16": devices.is_arm(), "runs": 12, "untuned_ms": 3, "tuned_ms": 2.7}
    assert second["fp16"] != first["fp16"]


def test_the_summary_names_what_changed(model, tmp_path, monkeypatch):
    rig(monkeypatch, direct_wins_but_for_the_last)
    out = netferry("convert", model, "-o", tmp_path, "--tune", "--no-verify").out
    assert "2 of 3 choices changed: 2.7 ms on one thread, from 3." in out
    assert "Convolution as direct, not winograd: 2\n" in out


@pytest.mark.parametrize(
    "model_ms",
    [
        lambda ms, race: 3.0,
        lambda ms, race: ms if race.threads == 1 else 1 / ms,
        lambda ms, race: 1 / ms if race.other_precision else ms,
    ],
    ids=["no gain in the whole", "a loss on more threads", "a loss in the other precision"],
)
def test_a_gain_that_is_not_confirmed_leaves_the_untuned_files(model, tmp_path, monkeypatch, model_ms):
    rig(monkeypatch, direct_wins_but_for_the_last, model_ms)
    monkeypatch.setattr("netferry.runtimes.ncnn.Ncnn.default_threads", lambda self: 2)
    tuned, plain = (convert(model, out=tmp_path / str(tune), tune=tune, verify=False) for tune in (True, False))
    assert (tuning(tuned)["status"], files(tuned)) == ("unchanged", files(plain))
    assert all(choice["chosen"] == choice["untuned"] for choice in tuning(tuned)["choices"])
    assert "tuning" not in plain.report["targets"]["ncnn"]


def test_a_race_loads_the_nets_in_the_precision_that_it_asks_for(model, tmp_path):
    param = convert(model, out=tmp_path, verify=False).files[0]
    feeds = [("in0", np.ones((3, 20, 28), np.float32), None)], {}, []
    entrant = (str(param), 0, False, False, False), feeds, ["out0"], []
    for other in (False, True):
        races.race([entrant], *Race(1, 0, other_precision=other))
        assert [net.opt.use_fp16_storage for net in races._nets.values()] == [other]


def test_the_int8_model_is_tuned_and_never_gets_winograd_back(model, tmp_path, monkeypatch):
    def winograd_would_win(name, mask):
        return {0: 0.1, Feature.WINOGRAD: 1.0}.get(mask, 0.5) if name != "0" else 1.0

    rig(monkeypatch, winograd_would_win)
    examples = list(np.random.default_rng(0).standard_normal((8, 1, 3, 20, 28), np.float32))
    result = convert(model, out=tmp_path, tune=True, precision="int8", calibrate=examples)
    assert result.verified and result.report["targets"]["ncnn"]["quantization"]["layers"] >= 2
    assert [masks(result.files[0])[name] & BOTH for name in "24"] == [BOTH, BOTH]


def test_a_trial_that_does_not_run_loses_and_is_reported(model, tmp_path, monkeypatch):
    rig(monkeypatch, direct_wins_but_for_the_last)
    real, broken = Stopwatch.enter, []

    def enter(self, result, folder, stem, inputs):
        entrant = real(self, result, folder, stem, inputs)
        if stem == "trial" and not broken:
            broken.append((folder / "trial.ncnn.bin").write_bytes(b""))
        return entrant

    monkeypatch.setattr(Stopwatch, "enter", enter)
    result = convert(model, out=tmp_path, tune=True)
    assert result.verified and "1 trial(s) could not be timed. The first: does not run" in tuning(result)["message"]
    assert masks(result.files[0])["2"] == Feature.WINOGRAD


def test_a_board_is_timed_through_its_command_and_left_clean(model, tmp_path):
    (board := tmp_path / "board").mkdir()
    command = shlex.join(["env", f"TMPDIR={board}", sys.executable])
    result = convert(model, out=tmp_path, tune=True, verify=False, device_command=command)
    assert tuning(result)["device"].startswith(command) and tuning(result)["choices"]
    assert not list(board.iterdir())


def test_a_model_with_nothing_to_choose_says_so(tmp_path):
    result = convert(nn.Tanh(), inputs=torch.randn(1, 3, 5), out=tmp_path, tune=True)
    assert result.verified and "no layer that could be written another way" in tuning(result)["message"]


@pytest.mark.skipif(devices.is_arm(), reason="ARM is not emulated here")
def test_an_emulator_is_refused_also_behind_a_command(tmp_path, device):  # noqa: F811
    arm = device("arm")
    command = shlex.join(["env", f"PYTHONPATH={arm.environment['PYTHONPATH']}", *arm.command[:-2]])
    for flags in (["--device", "arm"], ["--device-command", command]):
        code, _, err = netferry("convert", cnn_file(tmp_path), "-o", tmp_path / "out", "--tune", *flags)
        assert (code, "cannot time an emulator" in err, (tmp_path / "out").exists()) == (2, True, False), err


@pytest.mark.parametrize(
    ("flags", "phrase"), [(["--to", "onnx"], "ncnn only"), (["--device", "vulkan"], "never a GPU")]
)
def test_what_cannot_be_tuned_is_exit_2(tmp_path, flags, phrase):
    code, _, err = netferry("convert", cnn_file(tmp_path), "--tune", *flags)
    assert (code, phrase in err) == (2, True), err

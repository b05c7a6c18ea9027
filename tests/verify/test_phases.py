"""An oscillator's phase grows until its last bits decide the waveform."""

import numpy as np
import pytest
import torch

import netferry
from netferry.readers.onnx.table import IMPORTERS
from netferry.verify import phases
from tools.cases.small_models import noise, onnx_model

pytestmark = pytest.mark.filterwarnings("ignore")
OSCILLATOR = """g (float[1,4,2000] x) => (float[1,2,2000] y) {
    h = Conv(x, w) s = Mul(h, third) pitch = Add(s, base) turns = CumSum(pitch, last) phase = Mul(turns, tau)
    wave = Sin(phase) g = Conv(wave, v) y = Softsign(g)
}"""


@pytest.fixture
def oscillator(tmp_path):
    numbers = {"third": np.float32(1 / 3), "base": np.float32(2.3), "tau": np.float32(2 * np.pi), "last": np.int64(2)}
    return onnx_model(tmp_path / "m.onnx", OSCILLATOR, w=noise(3, 4, 1), v=noise(2, 3, 1), **numbers)


def test_each_side_is_judged_from_its_own_phases(oscillator):
    for entry in netferry.convert(oscillator, "ncnn,onnx", name="out").report["targets"].values():
        run = entry["check"]["runs"][0]
        assert run["excused"] == phases.EXCUSE and run["outputs"][0]["error"] < 1e-5


class Oscillator(torch.nn.Module):
    def forward(self, x):
        return torch.sin((x / 3 + 2.3).cumsum(-1) * 2 * torch.pi)


def test_a_live_module_shows_its_phases(tmp_path):
    report = netferry.convert(Oscillator().eval(), "onnx", "1,2000", tmp_path).report
    assert report["targets"]["onnx"]["check"]["runs"][0]["excused"] == phases.EXCUSE


@pytest.mark.parametrize("op", ["CumSum", "Softsign"])
def test_a_misreading_before_or_after_the_phase_is_still_caught(oscillator, monkeypatch, op):
    right = IMPORTERS[op]
    monkeypatch.setitem(IMPORTERS, op, lambda b, *rest: b.mul(right(b, *rest), 1.001))
    with pytest.raises(netferry.VerificationError, match="does not match onnxruntime on the source"):
        netferry.convert(oscillator, "onnx", name="out")

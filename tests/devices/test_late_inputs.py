"""An extractor takes an input after a blob was extracted, on every device and release."""

import pytest

import netferry
from tests.support import speech


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("kinds", "release"), [(["arm", "vulkan"], None), (["arm"], 20240102)])
def test_a_synthesiser_runs_with_default_options(tmp_path, device, kinds, release):
    for kind in ("cpu", *kinds):
        device(kind, release)
    path, inputs = speech.exported(tmp_path / "voice.onnx"), ["1,L=40:i64", "3"]
    report = netferry.convert(path, inputs=inputs, device=kinds, ncnn_version=release).report
    verdicts = report["targets"]["ncnn"]["check"]["devices"]
    assert [(x["device"], x["status"], x.get("repaired")) for x in verdicts[1:]] == [(x, "passed", None) for x in kinds]

"""A short run of the sweep on each real device; `make devices` does the long one."""

from contextlib import closing

import pytest

from tools.devices.cases import cases
from tools.devices.converting import Converter
from tools.devices.judge import RIGHT, WRONG, Bench
from tools.devices.sweep import sweep

CASES = dict(cases(seeds=(), draws=0))
SAMPLE = ["op.div", "op.gelu", "op.conv_1d", "op.layer_norm", "op.attention_causal", "op.recurrent_lstm_both"]


@pytest.mark.parametrize("name", ["arm", "vulkan", "cpu@20250503"])
def test_a_sample_of_ops_is_right(device, tmp_path, name):
    kind, _, date = name.partition("@")
    device(kind, int(date) if date else None)
    with closing(Bench(name, fp32=False)) as bench:
        outcomes = {case: outcome for case, _, outcome in sweep([(x, CASES[x]) for x in SAMPLE], [bench], tmp_path)}
    assert outcomes == dict.fromkeys(SAMPLE, (RIGHT, ""))


@pytest.mark.parametrize("detour", [1, 2])
def test_the_ways_that_tuning_may_take_are_right_in_fp16_on_arm(device, tmp_path, detour):
    device("arm")
    drawn = dict(cases(seeds=(), draws=2))
    names = [name for name in drawn if name.startswith(("layer.wide_conv", "layer.linear", "layer.attention"))]
    with closing(Bench("arm", fp32=False)) as bench:
        outcomes = {x: outcome for x, _, outcome in sweep([(x, drawn[x]) for x in names], [bench], tmp_path, detour)}
    assert outcomes == dict.fromkeys(names, (RIGHT, ""))


def test_a_detour_writes_other_layers(tmp_path):
    case, params = dict(cases(seeds=(), draws=1))["layer.wide_conv.0"](tmp_path), set()
    for detour in (0, 1):
        with Converter(None, imitates=False, detour=detour) as converter:
            params.add(converter.convert(case, tmp_path).files[0].read_text())
    assert len(params) == 2


def test_a_wrong_result_is_counted_and_kept(tmp_path):
    def misjudged(folder):
        case = CASES["op.gelu"](folder)
        return case._replace(expected=[case.expected[0] * 1.01])

    with closing(Bench("cpu", fp32=True)) as bench:
        ((_, _, outcome),) = sweep([("op.gelu", misjudged)], [bench], tmp_path)
    assert outcome.status == WRONG
    assert {"model.ncnn.param", "in0.npy", "out0.npy"} <= {file.name for file in (tmp_path / "cpu/op.gelu").iterdir()}

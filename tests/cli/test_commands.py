import os
import re
import textwrap
from pathlib import Path

import click
import pytest

from netferry.cli.group import COMMANDS, group
from tests.support.commands import cnn_file, netferry, netferry_process, small_cnn
from tools.cases.small_models import noise, onnx_model


def test_inspect_counts_parameters_and_flops(tmp_path):
    report = netferry("inspect", cnn_file(tmp_path), "--json").json
    floats = [tensor for tensor in small_cnn().state_dict().values() if tensor.is_floating_point()]
    assert report["parameters"] == sum(tensor.numel() for tensor in floats)
    assert report["flops"] == 2 * (10 * 14 * 8 * 9 * (3 + 8 + 8) + 32 * 16 + 16 * 5)
    assert report["ops"]["aten::conv2d"] == 3
    assert all(fit["converts"] for fit in report["targets"].values())


def test_inspect_says_what_a_target_cannot_take(tmp_path):
    path = onnx_model(
        tmp_path / "m.onnx", "g (float[2,3] x) => (int64[2,N] y) {n = NonZero(x) y = Concat<axis=1>(n, n)}"
    )
    code, out, _ = netferry("inspect", path)
    assert code == 0
    assert "onnx: converts" in out
    assert re.search(r"cannot be converted to ncnn:\n  NonZero", out)


def test_names_cannot_send_control_codes_to_the_terminal(tmp_path):
    path = onnx_model(tmp_path / "m.onnx", "g (float[2] abcd) => (float[2] y) {y = Relu(abcd)}")
    path.write_bytes(path.read_bytes().replace(b"abcd", b"\x1b[2J"))
    assert r"\x1b[2J" in netferry("inspect", path).out


def test_ops_lists_what_the_code_has():
    support = netferry("ops", "--json").json
    assert support["ops"]["conv"] == {"ncnn": "direct", "onnx": "direct", "pnnx": "direct"}
    assert support["ops"]["nms"]["ncnn"] == "no"
    assert all(support["sources"].values())
    assert "ConvTranspose" in netferry("ops", "conv", "--from", "onnx").out.split()
    assert "Read from paddle" in netferry("ops").out


@pytest.mark.parametrize(
    ("target", "file", "kind"), [("ncnn", "model.ncnn.param", "Convolution"), ("onnx", "model.onnx", "Conv")]
)
def test_bench_profiles_every_layer(tmp_path, target, file, kind):
    assert netferry("convert", cnn_file(tmp_path), "--to", target, "--no-verify").code == 0
    (tmp_path / "model.report.json").unlink()
    report = netferry("bench", tmp_path / file, "--runs", "2", "--json").json
    assert report["ms"]["median"] > 0
    assert sum(item["count"] for item in report["types"] if kind in item["type"]) >= 3


def test_bench_takes_dynamic_sizes_from_the_report(tmp_path):
    path = onnx_model(tmp_path / "m.onnx", "g (int64[1,L] x) => (float[1,L,4] y) {y = Gather(w, x)}", w=noise(9, 4))
    assert netferry("convert", path, "--input", "1,L=6:i64", "--no-verify").code == 0
    assert "inputs [1, 6]" in netferry("bench", tmp_path / "m.ncnn.param", "--runs", "1").out


def test_shell_completion():
    assert "_NETFERRY_COMPLETE" in netferry("completion", "zsh").out
    words = {"_NETFERRY_COMPLETE": "bash_complete", "COMP_WORDS": "netferry convert --prec", "COMP_CWORD": "2"}
    assert netferry_process(env=os.environ | words).out.split() == ["plain,--precision"]


@pytest.mark.parametrize("name", ["convert", "inspect", "verify", "bench", "ops"])
def test_the_manual_names_every_option(name):
    manual = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text()
    assert name in COMMANDS
    options = [item for item in group.get_command(click.Context(group), name).params if isinstance(item, click.Option)]
    assert [item.opts for item in options if not any(flag in manual for flag in item.opts + item.secondary_opts)] == []


@pytest.mark.parametrize("command", [("inspect",), ("convert", "--to", "ncnn,onnx,pnnx", "--name", "result")])
def test_a_plugins_skeleton_is_shown_once_for_all_targets(tmp_path, command):
    path = onnx_model(tmp_path / "m.onnx", "g (float[2,3] x) => (float[2,3] y) {y = own.Snake(x)}")
    _, out, err = netferry(*command, path)
    assert (out + err).count("netferry does not know") == (3 if command[0] == "inspect" else 1)
    assert (out + err).count("@plugin.register") == 1


def test_options_that_do_not_apply_say_so(tmp_path):
    path = cnn_file(tmp_path)
    code, _, err = netferry("convert", path, "--custom-op", "gelu=my::Gelu")
    assert code == 2
    assert "does not apply to ncnn" in err
    out = netferry("convert", path, "--module-op", "GELU", "--input", "image:1,3,10,14", "--no-verify").out
    assert "holds the layers of each kept module" in out
    assert "--input image is the model's input" in out


def test_fp16_does_not_loosen_the_check_of_pnnx(tmp_path):
    path = onnx_model(tmp_path / "m.onnx", "g (float[2,3] x) => (float[2,4] y) {y = MatMul(x, w)}", w=noise(3, 4))
    targets = netferry("convert", path, "--to", "ncnn,pnnx", "--precision", "fp16", "--json").json["targets"]
    assert [entry["precision"] for entry in targets.values()] == ["fp16", "fp32"]
    assert [entry["check"]["tolerance"] for entry in targets.values()] == [2e-2, 1e-4]


def test_the_skeleton_for_a_pnnx_operator_takes_its_weights(tmp_path):
    assert netferry("convert", cnn_file(tmp_path), "--to", "pnnx", "--no-verify").code == 0
    path = tmp_path / "model.pnnx.param"
    path.write_text(path.read_text().replace("nn.Linear ", "my.Dense "))
    code, _, err = netferry("convert", path)
    assert code == 3
    skeleton = textwrap.dedent(err[err.index("    from netferry import plugin") :])
    (tmp_path / "dense.py").write_text(skeleton.replace("return ...", "return b.linear(x0, x2, x1)"))
    assert netferry("convert", path, "--plugin", tmp_path / "dense.py").code == 0

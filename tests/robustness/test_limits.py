"""Each limit that docs/safety.md states, met through each format that can reach it."""

import re
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest

import netferry
from netferry import UnsupportedError, limits
from tests.support.written_models import (
    MODULE,
    assert_refused,
    onnx_file,
    paddle_weights,
    pir_file,
    pir_op,
    pir_region,
    pir_value,
    pnnx_file,
    script_file,
)
from tools.fuzz import seeds

TOO_DEEP = limits.NESTING + 1


def test_the_page_states_each_limit():
    page = (Path(__file__).parents[2] / "docs" / "safety.md").read_text(encoding="utf-8")
    rows = re.findall(r"\| ([\d,]+)( MiB| GiB|) \| `([A-Z_]+)` \|", page)
    stated = {name: int(n.replace(",", "")) << {"": 0, " MiB": 20, " GiB": 30}[unit] for n, unit, name in rows}
    assert stated == {name: value for name, value in vars(limits).items() if name.isupper()}


def nested_blocks(folder):
    op = pir_op("relu", [1], [pir_value(2)])
    for _ in range(TOO_DEEP):
        op = pir_op("if", [1]) | {"regions": [pir_region([op])]}
    return pir_file(folder, op)


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: script_file(folder, "return (self).forward(x, )"),
        lambda folder: pnnx_file(folder, f"pnnx.Expression e 1 1 x y expr={'neg(' * TOO_DEEP}@0{')' * TOO_DEEP}"),
        nested_blocks,
    ],
)
def test_nesting(tmp_path, write):
    assert_refused(write(tmp_path), f"(nesting|depth) of .* above the limit of {limits.NESTING}")


@pytest.mark.parametrize("parser", ["pt2", "pdmodel", "mindir", "pnnx"])
def test_the_number_of_nodes(tmp_path, monkeypatch, parser):
    model = max(seeds.fixtures(parser), key=lambda model: len(model.files[model.main]))
    monkeypatch.setattr(limits, "NODES", 5)
    assert_refused(model.write(tmp_path), "number of .* above the limit of 5")


def test_nested_loops_count_against_the_number_of_nodes(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "NODES", 500)
    body = "for i in range(30):\n  for j in range(30):\n    x = torch.sin(x)\nreturn x"
    assert_refused(script_file(tmp_path, body), "number of nodes .* above the limit")


@pytest.mark.parametrize("header", ["for i in range(1000000000000):", "while True:", "n = 1\nwhile n:"])
def test_a_script_loop_without_end(tmp_path, header):
    path = script_file(tmp_path, f"{header}\n  n = 1\nreturn x")
    most = limits.WHILE_STEPS if "while" in header else limits.UNROLLED_STEPS
    assert_refused(path, f"more than {most:,} iterations", UnsupportedError)


def test_a_long_onnx_loop_stays_a_loop_or_is_refused(tmp_path):
    body = "b (int64 i, bool c, float[2,3] v) => (bool d, float[2,3] w) { d = Identity(c) w = Sin(v) }"
    path = onnx_file(tmp_path, f"y = Loop <body = {body}> (n, go, x)", n=10**12, go=True)
    assert_refused(path, "(?i)loop", UnsupportedError, to="ncnn")
    netferry.convert(path, "onnx", out=tmp_path / "out", verify=False)
    assert (tmp_path / "out" / "model.onnx").stat().st_size < 2000


def test_the_ratio_of_compression(tmp_path):
    path = script_file(tmp_path, method=zipfile.ZIP_DEFLATED)
    data = bytearray(path.read_bytes())
    # The first entry's inflated size, in the zip directory.
    struct.pack_into("<I", data, data.index(b"PK\1\2") + 24, limits.TEXT_BYTES)
    path.write_bytes(data)
    assert_refused(path, "inflated size .* above the limit")


def test_an_entry_that_inflates_past_its_declared_size(tmp_path):
    path = script_file(tmp_path, state=MODULE + bytes(100_000), method=zipfile.ZIP_DEFLATED)
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.index(b"PK\1\2") + 24, len(MODULE))
    path.write_bytes(data)
    assert_refused(path, "fails its checksum")


@pytest.mark.parametrize("write", [script_file, pir_file, pnnx_file])
def test_the_size_of_program_text(tmp_path, monkeypatch, write):
    monkeypatch.setattr(limits, "TEXT_BYTES", 50)
    assert_refused(write(tmp_path), "size of .* above the limit of 50")


def huge_stored_tensor(folder):
    """One stored number, repeated by strides of 0."""
    storage = b"(X\x07\0\0\0storagectorch\nFloatStorage\nX\1\0\0\x000X\3\0\0\0cpuK\1tQ"
    tensor = b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"K\0(J\0\0\0\x40J\0\0\0\x40t(K\0K\0t\x89}tR"
    state = MODULE.replace(b"}", b"}X\1\0\0\0w" + tensor + b"s")
    return script_file(folder, "return self.w", state, **{"data/0": bytes(4)})


@pytest.mark.parametrize(
    "write",
    [
        huge_stored_tensor,
        lambda folder: script_file(folder, "return torch.ones([1073741824, 1073741824])"),
        lambda folder: onnx_file(folder, "y = Relu(x)", inputs="float[1073741824,1073741824] x"),
        lambda folder: onnx_file(folder, "y = ConstantOfShape(s)", s=[1 << 30, 1 << 30]),
        lambda folder: pir_file(folder, pir_op("relu", [1], [pir_value(2)]), shape=(1 << 30, 1 << 30)),
        lambda folder: pnnx_file(folder, "Tensor.repeat r 1 1 x y sizes=(1073741824,1073741824)"),
    ],
)
def test_the_size_of_a_tensor(tmp_path, write):
    assert_refused(write(tmp_path), "size in bytes .* above the limit")


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: script_file(folder, "for i in range(50):\n  x = torch.unsqueeze(x, 0)\nreturn x"),
        lambda folder: onnx_file(folder, "y = Reshape(x, s)", s=[6] + [1] * limits.RANK),
        lambda folder: pir_file(folder, pir_op("relu", [1], [pir_value(2)]), shape=(1,) * (limits.RANK + 1)),
    ],
)
def test_rank(tmp_path, write):
    assert_refused(write(tmp_path), "rank .* above the limit")


def test_a_paddle_parameter_cannot_name_a_file_outside_the_folder(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for place in (tmp_path, folder):
        (place / "w").write_bytes(paddle_weights(np.ones((2, 3))))

    def reading(name):
        return pir_file(
            folder, {"#": "p", "A": [0, 1, 1, name], "O": pir_value(3)}, pir_op("add", [1, 3], [pir_value(2)])
        )

    assert netferry.convert(reading("w"), "onnx", verify=False).files
    for name in ("../w", str(tmp_path / "w")):
        assert_refused(reading(name), "is missing")
    (folder / "link").symlink_to(tmp_path / "w")
    assert_refused(reading("link"), "is missing")


@pytest.mark.parametrize(
    "call",
    ["open({0}, 'w')", "__import__('os').mkdir({0})", "torch.save(x, {0})", "ops.prim.PythonOp({0})", "eval({1})"],
)
def test_script_code_is_not_run(tmp_path, call):
    made = repr(str(tmp_path / "made"))
    path = script_file(tmp_path, "return " + call.format(made, repr(f"open({made}, 'w')")))
    assert_refused(path, None, (netferry.InputError, UnsupportedError))


@pytest.mark.parametrize("entry", ["data.pkl", "constants.pkl"])
@pytest.mark.parametrize("name", ["builtins.getattr", "torch.load", "torch.storage._load_from_bytes", "os.getcwd"])
def test_pickle_globals_outside_the_allow_list(tmp_path, entry, name):
    module, _, function = name.rpartition(".")
    content = f"c{module}\n{function}\n)R.".encode()
    assert_refused(script_file(tmp_path, "return CONSTANTS.c0", **{entry: content}), f"refers to {name}, which is not")


def test_a_script_format_that_is_too_new(tmp_path):
    assert_refused(script_file(tmp_path, version="11\n"), "version 11, which is too new.*Upgrade netferry")

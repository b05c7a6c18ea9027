"""Each case of cases.txt against what MindSpore gave."""

import re
import zipfile
from pathlib import Path

import pytest

from netferry.errors import UnsupportedError
from netferry.readers import Request, mindspore
from netferry.readers.mindspore.control import PLUMBING
from netferry.readers.mindspore.model_file import ModelFile
from tests.support import mindir, runtime, signatures

READABLE = [name for name in mindir.case_names() if not name.startswith(("refused_", "custom_"))]
# ncnn has no loops.
NOT_FOR_NCNN = {"loop_while", "loop_with_branch"}
REFUSALS = {
    "refused_channels_last": "BiasAdd .*NHWC; export it with NCHW",
    "refused_loop_break": "a loop is left by break",
    "refused_slice_masks": "StridedSlice .*ellipsis_mask or a new_axis_mask",
    "refused_state": r"AssignAdd at layer0 \(Counter\): it changes a tensor in place",
    "refused_training_batch_norm": r"BatchNorm .*set_train\(False\)",
    "refused_training_dropout": r"Dropout.*set_train\(False\)",
    "refused_unknown_primitives": "(?s)Lgamma .*Digamma ",
    "refused_write_to_view": "changed in place through a view",
}


@pytest.mark.parametrize("name", READABLE)
def test_matches_mindspore(name, tmp_path):
    path, runs = mindir.unpack(name, tmp_path)
    graph = mindspore.read(path, Request())
    for inputs, expected in runs:
        runtime.assert_close(runtime.run_reference(graph, inputs), expected)
        runtime.assert_close(runtime.run_onnx(graph, inputs), expected)
        if name not in NOT_FOR_NCNN:
            runtime.assert_close(runtime.run_ncnn(graph, inputs), expected)


@pytest.mark.parametrize("name", [name for name in mindir.case_names() if name.startswith("refused_")])
def test_refuses(name, tmp_path):
    with pytest.raises(UnsupportedError, match=REFUSALS[name]):
        runtime.lowered(mindspore.read(mindir.unpack(name, tmp_path)[0], Request()), "onnx")


def test_every_case_has_its_fixture():
    names = re.findall(r"(?m)^(\w+): ", (Path(__file__).parent / "cases.txt").read_text())
    assert sorted(names) == mindir.case_names()


def test_every_primitive_occurs_in_a_fixture(tmp_path):
    with zipfile.ZipFile(mindir.ARCHIVE) as archive:
        archive.extractall(tmp_path, [name for name in archive.namelist() if name.endswith(".mindir")])
    seen = {name for path in tmp_path.rglob("*.mindir") for name, _ in ModelFile(path).primitives.values()}
    assert set(mindspore.source_ops()) - seen <= set(PLUMBING)


def test_sound_files_fit_the_importers_signatures(tmp_path, monkeypatch):
    """Otherwise a fault in the importer would be blamed on the file."""
    problems = signatures.watch(monkeypatch)
    for name in READABLE:
        mindspore.read(mindir.unpack(name, tmp_path)[0], Request())
    assert set(problems) == {None}

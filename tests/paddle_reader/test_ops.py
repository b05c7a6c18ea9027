"""Every importer against Paddle's own output, in both formats, at two sets of sizes."""

import json
import shutil

import pytest

from netferry.readers import paddle as reader
from netferry.readers.paddle.legacy_names import SPELLINGS
from netferry.readers.paddle.schema import MESSAGES
from tests.paddle_reader import saved
from tests.paddle_reader.catalog import cases_for
from tests.support import signatures
from tests.support.runtime import assert_close, run_ncnn, run_onnx, run_reference

ALL = [f"{file_format}/{name}" for file_format in ("pir", "legacy") for name in cases_for(file_format)]
ON_NCNN = "activations conv2d conv_transpose normalisations pool_windows pool_adaptive LSTM encoder yolo_box network"
ON_NCNN += " saved_lstm wrapped_cell_unrolled python_decoder random selection"


@pytest.mark.parametrize("name", ALL)
def test_the_reference_and_onnxruntime_match_paddle(saved_cases, name):
    graph, runs = saved.load(saved_cases / name)
    for inputs, expected in runs:
        assert_close(run_reference(graph, inputs), expected)
        assert_close(run_onnx(graph, inputs), expected)


@pytest.mark.parametrize("name", ON_NCNN.split())
def test_ncnn_matches_paddle_at_an_unseen_size(saved_cases, name):
    graph, [_, (inputs, expected)] = saved.load(saved_cases / "pir" / name)
    assert_close(run_ncnn(graph, inputs), expected)


def test_the_cases_cover_both_tables(saved_cases):
    operations = {
        name: [
            op for folder in (saved_cases / name).iterdir() for op in reader.parse(saved.model_in(folder)).main.walk()
        ]
        for name in ("pir", "legacy")
    }
    kinds = {op.kind for found in operations.values() for op in found}
    # Paddle has no CPU kernel for this one; the next test covers it.
    assert {*reader.IMPORTERS.names(), *reader.STRUCTURAL} - kinds == {"sync_batch_norm"}
    assert set(SPELLINGS) - {op.name for op in operations["legacy"]} == {"sync_batch_norm"}
    assert len(reader.IMPORTERS) >= 250
    assert {"pool2d", "elementwise_add", "while"} <= set(reader.source_ops())


@pytest.mark.parametrize("file_format", ["pir", "legacy"])
def test_sync_batch_norm_is_batch_norm_at_inference(saved_cases, tmp_path, file_format):
    folder = shutil.copytree(saved_cases / file_format / "network", tmp_path / "network")
    model = saved.model_in(folder)
    if file_format == "pir":
        model.write_text(json.dumps(json.loads(model.read_text())).replace('"1.batch_norm_"', '"1.sync_batch_norm_"'))
    else:
        program = MESSAGES.Program.FromString(model.read_bytes())
        next(op for op in program.blocks[0].ops if op.type == "batch_norm").type = "sync_batch_norm"
        model.write_bytes(program.SerializeToString())
    graph, [(inputs, expected), _] = saved.load(folder)
    assert "sync_batch_norm" in {node.origin.op for node in graph}
    assert_close(run_reference(graph, inputs), expected)


def test_sound_files_fit_the_importers_signatures(saved_cases, monkeypatch):
    """Otherwise a fault in the importer would be blamed on the file."""
    problems = signatures.watch(monkeypatch)
    for name in ALL:
        saved.load(saved_cases / name)
    assert set(problems) == {None}

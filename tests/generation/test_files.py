"""What a generator's files hold, and that the check sees faults in them."""

import numpy as np
import onnx
import pytest

import netferry
from netferry.writers.generating import Generator
from netferry.writers.ncnn.model import NcnnModel
from tests.support.generators import converted, greedy, prompt_for, seeded

WIDE = {"vocab_size": 4001, "num_hidden_layers": 1}


def layer_types(result, part="decoder"):
    return result.report["targets"]["ncnn"]["details"]["graphs"][part]["layer_types"]


def stored_bytes(result, ending):
    return sum(file.stat().st_size for file in result.files if file.name.endswith(ending))


@pytest.mark.parametrize(
    ("family", "changes"),
    [("llama", WIDE), ("gemma2", WIDE), ("t5", {"vocab_size": 4001}), ("bart", {"vocab_size": 4001})],
)
def test_a_tied_table_is_stored_once(family, changes, tmp_path):
    model = seeded(family, **changes)
    result, *_ = converted(model, tmp_path, "ncnn,onnx", verify=False)
    weights, table = 4 * model.num_parameters(), 4 * model.get_input_embeddings().weight.numel()
    assert stored_bytes(result, ".bin") < weights + table / 20
    assert stored_bytes(result, (".onnx", ".data")) < weights + table / 5


def test_ncnn_keeps_the_cache_and_rotates_and_onnx_has_past_and_present(tmp_path):
    result, script, _ = converted(seeded("llama"), tmp_path, "ncnn,onnx", verify=False)
    assert layer_types(result)["RotaryEmbed"] == 4 and layer_types(result, "head")["InnerProduct"] == 1
    lines = (tmp_path / "model.ncnn.param").read_text().splitlines()
    assert [" 7=1" in line for line in lines if line.startswith("SDPA")] == [True, True]
    sequence = script["_Sequence"](None)
    places = set()
    for token in range(5, 10):
        sequence.step(np.array([[token]]))
        places.add(np.asarray(sequence.tensors["past_key_values.0.key"]).ctypes.data)
    assert len(places) == 1
    graph = onnx.load(tmp_path / "model.onnx").graph
    assert [x.name for x in graph.input[:3]] == ["input_ids", "past_key_values.0.key", "past_key_values.0.value"]
    assert [x.name for x in graph.output[:2]] == ["logits", "present.0.key"]
    assert [size.dim_value for size in graph.output[0].type.tensor_type.shape.dim] == [1, 101]


def test_cross_attention_is_computed_by_the_encoder(tmp_path):
    result, _ = converted(seeded("whisper"), tmp_path, verify=False)
    assert "encoder_attn.k_proj" in (tmp_path / "model.encoder.ncnn.param").read_text()
    assert "encoder_attn.k_proj" not in (tmp_path / "model.ncnn.param").read_text()
    assert [x["name"] for x in result.report["inputs"]] == ["source", "input_ids"]


@pytest.mark.parametrize("precision", ["fp16", "w8", "w4"])
def test_smaller_weights(precision, tmp_path):
    model = seeded("llama", hidden_size=128, intermediate_size=160, num_hidden_layers=1)
    result, *scripts = converted(model, tmp_path, "ncnn,onnx", precision=precision)
    assert result.verified
    assert stored_bytes(result, ".bin") < {"fp16": 0.51, "w8": 0.33, "w4": 0.24}[precision] * 4 * model.num_parameters()
    for entry in result.report["targets"].values():
        assert precision == "fp16" or 0 < entry["quantization"]["error"] < (0.05 if precision == "w8" else 0.5)
    inputs = prompt_for(model, 7)
    assert precision == "w4" or all(script["generate"](inputs, 1) == greedy(model, inputs, 1) for script in scripts)


def test_values_that_overflow_fp16_are_pinned(tmp_path):
    model = seeded("llama", num_hidden_layers=1)
    model.model.layers[0].mlp.up_proj.weight.data *= 300
    model.model.layers[0].mlp.down_proj.weight.data *= 300
    result, _ = converted(model, tmp_path)
    assert [x["status"] for x in result.report["targets"]["ncnn"]["check"]["devices"]] == ["passed"]
    lines = (tmp_path / "model.ncnn.param").read_text().splitlines()
    assert [line.endswith("31=23") for line in lines if line.startswith("Gemm") and "down_proj" in line] == [True]


def test_the_check_sees_a_position_that_does_not_advance(tmp_path, monkeypatch):
    """The prompt's logits are right, so only a later step shows this."""
    save = NcnnModel.save_net

    def without_offset(self, param, *others):
        save(self, param, *others)
        param.write_text(param.read_text().replace("0=0 1=0 -23303", "0=3 1=0 -23303"))

    monkeypatch.setattr(NcnnModel, "save_net", without_offset)
    with pytest.raises(netferry.VerificationError, match="gives other logits: at step 2 after a prompt of 5 token"):
        converted(seeded("gpt2", num_hidden_layers=1), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_check_sees_a_rule_that_the_script_lacks_and_can_keep_the_files(tmp_path, monkeypatch):
    model, lowered = seeded("llama", num_hidden_layers=1), Generator.lowered
    model.generation_config.suppress_tokens = list(range(3, 90))

    def forgetful(self, *arguments):
        return lowered(self._replace(decoding=self.decoding._replace(suppress_tokens=[])), *arguments)

    monkeypatch.setattr(Generator, "lowered", forgetful)
    with pytest.raises(netferry.VerificationError, match=r"generates \[.*and transformers \["):
        converted(model, tmp_path, "onnx", keep=True)
    assert {x.name for x in tmp_path.iterdir()} == {
        "model.failed.onnx",
        "model.failed_onnx.py",
        "model.failed.report.json",
    }

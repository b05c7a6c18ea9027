"""`netferry convert FOLDER --task generate`, and what it refuses."""

import json
import runpy
import shutil

import numpy as np
import pytest
import torch

import netferry
from tests.support import commands
from tests.support.generators import converted, greedy, prompt_for, seeded

OWN_CODE = """
from pathlib import Path
from transformers import LlamaConfig, LlamaForCausalLM
Path({mark!r}).touch()
class OwnConfig(LlamaConfig):
    model_type = "own"
class Own(LlamaForCausalLM):
    config_class = OwnConfig
"""


@pytest.fixture
def folder(tmp_path):
    seeded("llama", num_hidden_layers=1).bfloat16().save_pretrained(tmp_path / "my model")
    return tmp_path / "my model"


def changed(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def test_a_folder_converts_in_place_with_a_prompt_of_the_users(folder):
    model = seeded("llama", num_hidden_layers=1)
    model.load_state_dict({name: x.bfloat16().float() for name, x in model.state_dict().items()})
    np.save(folder / "prompt.npy", inputs := prompt_for(model, 11))
    done = commands.netferry("convert", f"{folder}/", "--task", "generate", "--input", folder / "prompt.npy")
    assert done.code == 0 and "Verified in ncnn against transformers" in done.out and not done.err, done.err
    runs = json.loads((folder / "model.report.json").read_text())["targets"]["ncnn"]["check"]["runs"]
    assert [run["shapes"] for run in runs if run["inputs"] == "given"] == [[[1, 11]]]
    assert runpy.run_path(folder / "model_ncnn.py")["generate"](inputs, 8) == greedy(model, inputs, 8)


def test_a_folders_code_runs_only_with_trust(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    (folder / "own.py").write_text(OWN_CODE.format(mark=str(tmp_path / "ran")))
    changed(folder, auto_map={"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.Own"})
    arguments = "convert", folder, "--task", "generate", "--no-verify"
    assert commands.netferry(*arguments).code == 0
    changed(folder, model_type="own")
    done = commands.netferry(*arguments)
    assert done.code == 2 and "--trust" in done.err and not (tmp_path / "ran").exists()
    assert commands.netferry(*arguments, "--trust").code == 0 and (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (shutil.rmtree, "does not exist"),
        (lambda folder: (folder / "config.json").unlink(), "has no config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "cannot load"),
        (lambda folder: (folder / "model.safetensors").unlink(), "cannot load"),
        (lambda folder: (folder / "model.safetensors").write_text("version https://git-lfs"), "download is whole"),
        (lambda folder: changed(folder, num_hidden_layers=2), "lacks 9 of the weights"),
        (lambda folder: changed(folder, model_type="vit"), "generates no tokens"),
    ],
)
def test_a_bad_folder(spoil, message, folder):
    spoil(folder)
    done = commands.netferry("convert", folder, "--task", "generate")
    assert done.code == 2 and message in done.err, done.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--task", "generate", "--to", "pnnx"], "ncnn and ONNX only"),
        (["--task", "generate", "--precision", "int8"], "Use w8"),
        (["--task", "generate", "--output", "x"], "--output does not apply"),
        (["--task", "generate", "--stateful"], "--stateful does not apply"),
        ([], "--task generate"),
    ],
)
def test_bad_flags(flags, message, folder):
    done = commands.netferry("convert", folder, *flags)
    assert done.code == 2 and message in done.err, done.err


def test_an_object_is_left_as_it_came(tmp_path):
    model = seeded("gpt2", num_hidden_layers=1).train()
    result, _ = converted(model, tmp_path, "onnx")
    assert result.verified and model.training and model.config._attn_implementation == "sdpa"
    assert model(torch.ones(1, 4, dtype=torch.int64)).logits.shape[1] == 4


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (lambda: torch.nn.Linear(2, 3), netferry.InputError, "has `generate`"),
        (lambda: seeded("llama").half(), netferry.InputError, "model.float"),
        (lambda: seeded("stablelm"), netferry.InputError, "does not run in transformers itself"),
        (lambda: seeded("mamba"), netferry.UnsupportedError, "only keys and values"),
    ],
)
def test_a_model_that_cannot_generate_here(model, error, message, tmp_path):
    with pytest.raises(error, match=message):
        converted(model(), tmp_path)

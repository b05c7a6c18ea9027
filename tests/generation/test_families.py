"""Each kind of attention gives transformers' tokens, on both targets."""

import numpy as np
import pytest
import torch

import netferry
from tests.support.generators import FAMILIES, converted, greedy, prompt_for, seeded


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_tokens(family, tmp_path):
    model = seeded(family)
    # A seeded model soon repeats one token, which would show little.
    model.generation_config.no_repeat_ngram_size = 1
    model.generation_config.min_new_tokens = 24
    result, *scripts = converted(model, tmp_path, "ncnn,onnx")
    assert result.verified and not result.warnings
    for length in (1, 200):
        inputs = prompt_for(model, length, seed=length)
        expected = greedy(model, inputs, 24)
        assert [script["generate"](inputs, 24) for script in scripts] == [expected, expected]
    if model.config.is_encoder_decoder:
        for given in ([7, 8, 9], [model.config.decoder_start_token_id, 7]):
            expected = greedy(model, inputs, 6, given)
            assert [script["generate"](inputs, 6, given) for script in scripts] == [expected, expected]


def test_a_long_rotary_embedding_holds_up_to_its_original_length(tmp_path):
    factors = {"short_factor": [1.0, 1.1, 1.2, 1.3, 1.4, 1.5], "long_factor": [2.0] * 6}
    rotary = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 70, **factors}
    model = seeded("phi3", rope_parameters=rotary, original_max_position_embeddings=70, num_hidden_layers=1)
    result, script = converted(model, tmp_path)
    assert result.verified and script["LIMIT"] == 70
    assert model.model.rotary_emb.rope_type == "longrope"


def test_a_table_of_positions_with_a_row_for_padding(tmp_path):
    model = seeded("roberta", is_decoder=True, pad_token_id=1, num_hidden_layers=1, max_position_embeddings=80)
    result, script = converted(model, tmp_path)
    assert result.verified and script["LIMIT"] == 78


def test_an_encoder_of_any_length_of_sound(tmp_path):
    sizes = {
        f"{side}_num_{what}": n
        for side in ("encoder", "decoder")
        for what, n in [("hidden_layers", 1), ("attention_heads", 4)]
    }
    model = seeded("moonshine", **sizes, partial_rotary_factor=0.5, max_position_embeddings=80)
    with pytest.raises(netferry.InputError, match="does not store the shape of input_values"):
        converted(model, tmp_path)
    _, script = converted(model, tmp_path, "onnx", inputs="1,S=4000", verify=False)
    sound = np.random.default_rng(0).standard_normal((1, 7001), np.float32)
    assert script["generate"](sound, 6) == greedy(model, sound, 6)
    with pytest.raises(ValueError, match=r"has shape \(1, 100\), but must have \(1, \d+ to"):
        script["generate"](sound[:, :100], 6)


def test_whisper_finds_its_language(tmp_path):
    model = seeded("whisper")
    languages = {f"<|l{token}|>": token for token in range(40, 90)}
    settings = {"lang_to_id": languages, "task_to_id": {"transcribe": 91}, "no_timestamps_token_id": 100}
    for name, value in (settings | {"is_multilingual": True, "_from_model_config": False}).items():
        setattr(model.generation_config, name, value)
    _, script = converted(model, tmp_path, verify=False)
    detected = set()
    for seed in range(6):
        features = 3 * prompt_for(model, 0, seed)
        language = int(model.detect_language(torch.from_numpy(features)))
        start = [language if len(place) > 1 else place[0] for place in script["START"]]
        assert script["generate"](features, 5) == greedy(model, features, 5, start)
        detected.add(language)
    assert len(detected) > 1

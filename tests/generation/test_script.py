"""How the script chooses tokens, and what it refuses."""

import collections
import itertools
import re

import numpy as np
import pytest
import torch
from transformers import LogitsProcessorList, TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from netferry.tasks.generation.settings import decoding_of
from tests.support.generators import LIMIT, VOCABULARY, converted, greedy, prompt_for, seeded

PROMPT = np.array([[5, 17, 40]])


@pytest.fixture(scope="module")
def model():
    return seeded("llama", num_hidden_layers=1)


@pytest.fixture(scope="module")
def scripts(model, tmp_path_factory):
    return converted(model, tmp_path_factory.mktemp("llama"), "ncnn,onnx", verify=False)[1:]


@pytest.fixture
def script(scripts):
    return scripts[0]


def rules_against(tokens):
    """Each would change these tokens."""
    return [
        {"eos_token_id": [99, tokens[3]]},
        {"eos_token_id": tokens[3], "min_new_tokens": 6},
        {"eos_token_id": tokens[3], "min_length": 7},
        {"suppress_tokens": [tokens[2], tokens[5]]},
        {"begin_suppress_tokens": [tokens[0]]},
        {"forced_bos_token_id": 9, "begin_suppress_tokens": [9, tokens[1]]},
        {"forced_eos_token_id": 2},
        {"bad_words_ids": [[tokens[7]], tokens[1:3], [2]]},
        {"no_repeat_ngram_size": 1},
        {"no_repeat_ngram_size": 2},
        {"repetition_penalty": 3.0},
    ]


@pytest.mark.parametrize("index", range(len(rules_against(range(9)))))
def test_a_rule_of_the_generation_config(index, model, script, monkeypatch):
    inputs = PROMPT[:, :1]
    plain = greedy(model, inputs, 40)
    for name, value in rules_against(plain)[index].items():
        monkeypatch.setattr(model.generation_config, name, value)
    for name, value in decoding_of(model, None)._asdict().items():
        monkeypatch.setitem(script["generate"].__globals__, name.upper(), value)
    assert script["generate"](inputs, 40) == greedy(model, inputs, 40) != plain


def test_streams_are_lazy_and_independent(model, scripts):
    other = prompt_for(model, 9)
    for script in scripts:
        pairs = list(zip(script["stream"](PROMPT, 8), script["stream"](other, 8)))
        assert pairs == list(zip(greedy(model, PROMPT, 8), greedy(model, other, 8)))
        assert list(itertools.islice(script["stream"](PROMPT, 10**9), 2)) == greedy(model, PROMPT, 2)
        assert script["generate"](PROMPT, 0) == []


def test_run_gives_the_next_logits(model, scripts):
    for script in scripts:
        assert script["load"](threads=1) is script["load"]()
        (logits,) = script["run"](PROMPT)
        np.testing.assert_allclose(logits, model(torch.from_numpy(PROMPT)).logits[:, -1].detach(), atol=1e-4)


@pytest.mark.parametrize("given", [[5, 17, 40], [[5, 17, 40]], torch.tensor([[5, 17, 40]]), PROMPT.astype(np.uint8)])
def test_ids_as_people_have_them(given, script):
    assert script["generate"](given, np.int64(4)) == script["generate"](PROMPT, 4)


@pytest.mark.parametrize("sampling", [{"temperature": 2.0, "top_k": 4}, {"top_p": 0.5}, {"temperature": 0.3}])
def test_sampling_has_transformers_distribution(sampling, script):
    warpers = {"temperature": TemperatureLogitsWarper, "top_k": TopKLogitsWarper, "top_p": TopPLogitsWarper}
    logits = torch.from_numpy(script["run"](PROMPT)[0])
    chances = LogitsProcessorList(warpers[name](x) for name, x in sampling.items())(None, logits).softmax(-1)[0].numpy()
    counts = collections.Counter(script["generate"](PROMPT, 1, seed=seed, **sampling)[0] for seed in range(1000))
    assert len(counts) > 1 and chances[list(counts)].all()
    np.testing.assert_allclose([counts[token] / 1000 for token in range(VOCABULARY)], chances, atol=0.05)


def test_a_seed_gives_the_same_tokens_on_both_targets(scripts):
    first, second = (script["generate"](PROMPT, 12, temperature=1, seed=7) for script in scripts)
    assert first == second != scripts[0]["generate"](PROMPT, 12, temperature=1, seed=8)
    assert scripts[0]["generate"](PROMPT, 12, temperature=0, top_k=3) == scripts[0]["generate"](PROMPT, 12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": np.ones((1, LIMIT + 1), int)}, f"has {LIMIT + 1} tokens, but the model's limit is {LIMIT}"),
        ({"inputs": []}, "is empty"),
        ({"inputs": [[1, 2], [3, 4]]}, "one row of ids"),
        ({"inputs": [[1.0]]}, "as integers"),
        ({"inputs": "Hello"}, "one row of ids"),
        ({"inputs": [[VOCABULARY]]}, f"from 0 to {VOCABULARY - 1}"),
        ({"inputs": [[-1]]}, f"from 0 to {VOCABULARY - 1}"),
        ({"max_new_tokens": -1}, "max_new_tokens"),
        ({"decoder_ids": [1]}, "for a model with an encoder"),
        ({"temperature": -1}, "temperature"),
        ({"top_p": 0}, "top_p"),
        ({"top_k": 0.5}, "top_k"),
    ],
)
def test_a_bad_argument_is_refused_before_the_first_token(arguments, message, script):
    with pytest.raises(ValueError, match=re.escape(message)):
        script["stream"](**{"inputs": PROMPT, "max_new_tokens": 3} | arguments)


def test_generation_stops_at_the_limit_and_says_so(model, script):
    inputs = prompt_for(model, LIMIT - 2)
    with pytest.warns(UserWarning, match=f"after 3 tokens, at the model's limit of {LIMIT}"):
        assert script["generate"](inputs, 10) == greedy(model, inputs, 3)

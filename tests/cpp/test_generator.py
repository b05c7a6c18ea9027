"""A generator's header against a real libncnn, with its script as the measure."""

import subprocess

import numpy as np
import pytest

from tests.support.cpp import SANITIZERS, compile_
from tests.support.generators import LIMIT, converted, prompt_for, seeded
from tools.cpp import library

pytestmark = pytest.mark.cpp
MAIN = """#include "model_ncnn.h"
#include <iostream>
using namespace model_ncnn;
template <typename T> void take(std::vector<T>& items) {
    size_t count;
    std::cin >> count;
    items.resize(count);
    for (T& item : items) std::cin >> item;
}
void take(Tensor<float>& tensor) { take(tensor.shape); take(tensor.data); }
int main() {
    Model model;
    Input inputs;
    Settings settings;
    Tokens tokens;
    int count;
    take(inputs);
    take(settings.decoder_ids);
    std::cin >> count >> settings.temperature >> settings.top_k >> settings.top_p >> settings.seed;
    Error error = model.load(".");
    if (!error) error = model.generate(inputs, count, tokens, settings);
    for (int token : tokens) std::cout << token << " ";
    std::cerr << error.message;
}
"""
RULES = {"repetition_penalty": 1.3, "no_repeat_ngram_size": 2, "suppress_tokens": [11], "bad_words_ids": [[5], [6, 7]]}
RULES |= {"forced_bos_token_id": 9, "forced_eos_token_id": 2, "min_length": 9, "begin_suppress_tokens": list(range(50))}


def program(model, folder, **options):
    _, script = converted(model, folder, cpp=True, verify=False, **options)
    (folder / "main.cpp").write_text(MAIN)
    compile_(folder, *SANITIZERS.split(), "main.cpp", library.built() / "lib" / "libncnn.a", "-pthread", "-o", "main")

    def generate(inputs, count, decoder_ids=None, temperature=0, top_k=0, top_p=1, seed=0):
        lists = [inputs.shape] * (inputs.dtype.kind == "f") + [inputs.ravel().tolist(), decoder_ids or []]
        words = [word for items in lists for word in (len(items), *items)] + [count, temperature, top_k, top_p, seed]
        sent = " ".join(map(str, words))
        done = subprocess.run(folder / "main", input=sent, cwd=folder, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return list(map(int, done.stdout.split())), done.stderr

    return generate, script["generate"]


@pytest.mark.parametrize(("family", "release"), [("llama", None), ("t5", 20240102), ("whisper", None)])
def test_the_header_gives_the_scripts_tokens(family, release, tmp_path):
    model = seeded(family)
    for name, value in RULES.items() if family != "whisper" else ():
        setattr(model.generation_config, name, value)
    header, script = program(model, tmp_path, ncnn_version=release)
    calls = [{}, {"temperature": 1.5, "seed": 3}, {"temperature": 2, "top_k": 20, "top_p": 0.8, "seed": 2**63}]
    calls += [{"decoder_ids": [7, 8]}] * model.config.is_encoder_decoder
    for inputs, settings in zip([prompt_for(model, length) for length in (1, 260, 7, 7)], calls):
        assert header(inputs, 20, **settings) == (script(inputs, 20, **settings), "")
    if family == "llama":
        assert header(prompt_for(model, LIMIT + 1), 1) == (
            [],
            f"inputs has 301 tokens, but the model's limit is {LIMIT}; shorten it",
        )
        assert header(np.array([[101]]), 1) == ([], "inputs must hold ids from 0 to 100")
        tokens, complaint = header(prompt_for(model, LIMIT - 1), 9)
        assert len(tokens) == 2 and "stopped after 2 tokens" in complaint
    if family == "whisper":
        assert "must have [1, 10, 30]" in header(np.zeros((1, 10, 31), np.float32), 1)[1]

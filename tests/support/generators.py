"""Small seeded transformers models, and their greedy tokens."""

import runpy
import warnings

import numpy as np
import torch
import transformers

import netferry

VOCABULARY, LIMIT = 101, 300
_TOKENS = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
_PLAIN = _TOKENS | {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
_PLAIN |= {"max_position_embeddings": LIMIT}
_GROUPED = _PLAIN | {"intermediate_size": 80, "num_key_value_heads": 2}
_CAPPED = {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}
_PAIR = _TOKENS | {"d_model": 48, "encoder_layers": 1, "decoder_layers": 1, "decoder_start_token_id": 3}
_PAIR |= {"encoder_attention_heads": 3, "decoder_attention_heads": 4, "encoder_ffn_dim": 64, "decoder_ffn_dim": 80}
_T5 = {"d_model": 48, "d_kv": 8, "d_ff": 64, "num_layers": 1, "num_heads": 4, "decoder_start_token_id": 0}
_WHISPER = {"num_mel_bins": 10, "max_source_positions": 15, "max_target_positions": 60, "begin_suppress_tokens": [2]}
FAMILIES = {
    "llama": _GROUPED | {"tie_word_embeddings": True},
    "gpt2": _PLAIN,
    "mistral": _GROUPED | {"sliding_window": 5},
    "gemma2": _GROUPED | {"head_dim": 16, "sliding_window": 5} | _CAPPED,
    "gpt_neox": _PLAIN | {"intermediate_size": 80, "rotary_pct": 0.5},
    "gptj": _PLAIN | {"rotary_dim": 8, "num_hidden_layers": 1},
    "bloom": _PLAIN | {"num_hidden_layers": 1},
    "mixtral": _GROUPED | {"num_local_experts": 3, "num_hidden_layers": 1},
    "t5": _TOKENS | _T5,
    "bart": _PAIR | {"max_position_embeddings": LIMIT},
    "whisper": _PAIR | _WHISPER,
}
_OTHERS = {"moonshine": _TOKENS | {"hidden_size": 48, "intermediate_size": 64}}


def seeded(family, **changes):
    """With weights large enough that the tokens vary, and that every position counts."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **(FAMILIES | _OTHERS).get(family, _GROUPED) | changes)
    kind = (
        "SpeechSeq2Seq"
        if family in ("whisper", "moonshine")
        else "Seq2SeqLM"
        if config.is_encoder_decoder
        else "CausalLM"
    )
    how = {"attn_implementation": "eager"} if family == "gemma2" else {}
    model = getattr(transformers, f"AutoModelFor{kind}").from_config(config, **how).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight += torch.randn_like(weight) * (0.2 if weight.ndim == 1 else 1.5 / weight.shape[-1] ** 0.5)
    return model


def prompt_for(model, length, seed=1):
    generator = np.random.default_rng(seed)
    if model.main_input_name == "input_features":
        return generator.standard_normal((1, 10, 30), np.float32)
    return generator.integers(4, VOCABULARY, (1, length))


def greedy(model, inputs, count, decoder_ids=None):
    start = [model.config.decoder_start_token_id] if model.config.is_encoder_decoder else inputs[0].tolist()
    given = {} if decoder_ids is None else {"decoder_input_ids": torch.tensor([decoder_ids])}
    with warnings.catch_warnings(action="ignore"):
        made = transformers.GenerationMixin.generate(
            model,
            torch.from_numpy(inputs),
            max_new_tokens=count,
            return_dict_in_generate=True,
            output_scores=True,
            **given,
        )
    assert decoder_ids is not None or made.sequences[0, : len(start)].tolist() == start
    return made.sequences[0, -len(made.scores) :].tolist()


def converted(model, folder, to="ncnn", **options):
    """The result, and each target's script."""
    result = netferry.convert(model, to, out=folder, task="generate", **options)
    scripts = [runpy.run_path(file) for file in result.files if file.suffix == ".py"]
    return result, *scripts

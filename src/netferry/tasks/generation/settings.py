"""What a transformers model takes, how far it reads, and the rules by which it chooses tokens."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from netferry.errors import InputError, UnsupportedError
from netferry.ir import Sym, sizes
from netferry.readers import InputSpec
from netferry.readers.specs import example_shape
from netferry.tasks.generation.pretrained import running
from netferry.writers.generating import LONGEST, Decoding

# Rules that change greedy tokens and that the script does not have, with the values that turn them off.
_OTHER_RULES = {
    "sequence_bias": None,
    "encoder_repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": 0,
    "exponential_decay_length_penalty": None,
    "guidance_scale": 1,
    "watermarking_config": None,
    "stop_strings": None,
}
_ID_LISTS = ("eos_token_id", "suppress_tokens", "begin_suppress_tokens", "forced_bos_token_id", "forced_eos_token_id")
_NUMBERS = ("min_length", "min_new_tokens", "no_repeat_ngram_size", "repetition_penalty")
GREEDY = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1}
_SOURCE_LENGTH = 7


def source_of(model: Any, given: Sequence[InputSpec]) -> InputSpec | None:
    """The encoder's input, with an example."""
    if len(given) > 1:
        raise InputError("--task generate takes at most one --input: a prompt, or the encoder's input. Drop the rest.")
    if not model.config.is_encoder_decoder:
        return None
    config, generator = getattr(model.config, "encoder", model.config), np.random.default_rng(0)
    if model.main_input_name == "input_ids":
        shape = (1, sizes.symbol("source_length", _SOURCE_LENGTH))
        return InputSpec(shape, np.dtype(np.int64), array=np.full((1, _SOURCE_LENGTH), 3))
    if given:
        spec = given[0]
    elif hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):
        # Its convolutions halve the frames.
        spec = InputSpec((1, config.num_mel_bins, 2 * config.max_source_positions))
    elif model.main_input_name == "pixel_values" and isinstance(size := getattr(config, "image_size", None), int):
        spec = InputSpec((1, getattr(config, "num_channels", 3), size, size))
    else:
        raise InputError(f"the model does not store the shape of {model.main_input_name}. Give it with --input.")
    if spec.picture or len(spec.shape) < 2 or spec.shape[0] != 1 or sum(isinstance(n, Sym) for n in spec.shape) > 1:
        raise InputError(
            f"give {model.main_input_name} as an array or a shape, for a batch of 1, with at most one dynamic size."
        )
    array = generator.uniform(-1, 1, example_shape(spec)) if spec.array is None else spec.array
    return spec._replace(dtype=np.dtype(np.float32), array=array.astype(np.float32))


def decoding_of(model: Any, source: InputSpec | None) -> Decoding:
    rules = model.generation_config
    for name, off in _OTHER_RULES.items():
        if getattr(rules, name, None) not in (None, off):
            raise UnsupportedError(
                f"The model's generation config sets {name}, which the script lacks. Remove that from the config."
            )
    own = model.get_decoder() if source else model
    vocabulary = _rows(own)
    found: dict[str, Any] = {name: _ids(getattr(rules, name, None), vocabulary) for name in _ID_LISTS}
    found |= {name: value for name in _NUMBERS if (value := getattr(rules, name, None))}
    if rules.min_new_tokens is not None:
        found["min_length"] = 0
    banned = [list(map(int, ids)) for ids in rules.bad_words_ids or ()]
    found["bad_words_ids"] = [ids for ids in banned if ids[1:] or ids[0] not in found["eos_token_id"]]
    decoder, encoder = (getattr(model.config, side, model.config) for side in ("decoder", "encoder"))
    decoding = Decoding(vocabulary, _limit(decoder.get_text_config(), own), **found)
    if source is None or source.array is None:
        return decoding
    takes_ids = source.array.dtype.kind == "i"
    start = start_of(model, source.array)
    languages = sorted(getattr(rules, "lang_to_id", {}).values())
    # Whisper detects its language unless one is set.
    chosen = [token for _, token in getattr(rules, "forced_decoder_ids", None) or ()]
    detects = getattr(rules, "language", None) is None and set(chosen).isdisjoint(languages)
    return decoding._replace(
        start=[languages if detects and token in languages else [token] for token in start],
        always_starts=len(start_of(model, source.array, [(start[0] + 1) % vocabulary])) > 1,
        source_shape=[0 if isinstance(size, Sym) else size for size in source.shape],
        source_vocabulary=_rows(model.get_encoder()) if takes_ids else 0,
        longest_source=_limit(encoder, model.get_encoder()) if takes_ids else LONGEST,
    )


def start_of(model: Any, source: np.ndarray, decoder_ids: Sequence[int] = ()) -> list[int]:
    """What an encoder-decoder's own `generate` feeds to its decoder first."""
    seen: list[list[int]] = []

    def overhear(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        seen.append(ids[0].tolist())
        return scores

    given = {"decoder_input_ids": torch.tensor([decoder_ids])} if decoder_ids else {}
    with running(model):
        model.generate(torch.from_numpy(source), max_new_tokens=1, logits_processor=[overhear], **given, **GREEDY)
    return seen[0]


def _rows(part: Any) -> int:
    return int(part.get_input_embeddings().weight.shape[0])


def _ids(given: object, vocabulary: int) -> list[int]:
    return [] if given is None else [int(token) for token in np.ravel(given) if 0 <= token < vocabulary]  # type: ignore[call-overload]


def _limit(config: Any, part: Any) -> int:
    """Past its original length, a long rotary embedding switches to other frequencies."""
    rotary = getattr(config, "rope_parameters", None) or {}
    limits = [
        getattr(config, name, None) for name in ("max_target_positions", "max_position_embeddings", "max_seq_len")
    ]
    limits += [rotary.get("original_max_position_embeddings")] * (rotary.get("rope_type") == "longrope")
    limit = min([LONGEST, *(limit for limit in limits if isinstance(limit, int) and limit > 0)])
    # A table of positions that has a row for padding counts from the row after it.
    tables = [x for x in part.modules() if isinstance(x, torch.nn.Embedding) and x is not part.get_input_embeddings()]
    return limit - max(
        (x.padding_idx + 1 for x in tables if len(x.weight) == limit and x.padding_idx is not None), default=0
    )

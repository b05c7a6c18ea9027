"""Prompts for the check, and what transformers makes of each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import GenerationMixin

from netferry.errors import InputError
from netferry.progress import stage
from netferry.readers import InputSpec
from netferry.readers.specs import example_shape
from netferry.tasks.generation.capture import cache_in, last_logits_only, step_of
from netferry.tasks.generation.pretrained import running
from netferry.tasks.generation.settings import GREEDY, start_of
from netferry.writers.generating import PIECE, Decoding

STEPS = 8
# Neither fills a vector. The long prompt takes two pieces, or reaches a limit that is at most `_REACHABLE`.
_SHORT, _LONG, _REACHABLE = 5, PIECE + 37, 1024


class Trial(NamedTuple):
    """`logits` are those after the `prompt` and after each of the `fed` tokens.

    `greedy` are transformers' own new tokens, with the `scores` that it chose them by. `fed` goes on past their end.
    """

    kind: str
    source: np.ndarray | None
    prompt: list[int]
    # Whether the prompt is the model's own start, which the script must find by itself.
    is_default: bool
    fed: list[int]
    logits: np.ndarray
    greedy: list[int]
    scores: np.ndarray

    @property
    def shapes(self) -> list[Sequence[int]]:
        return [*([] if self.source is None else [self.source.shape]), (1, len(self.prompt))]

    def __str__(self) -> str:
        source = "" if self.source is None else f" and an input of shape {list(self.source.shape)}"
        return f"a prompt of {len(self.prompt)} token(s){source}"


def trials_of(model: Any, decoding: Decoding, source: InputSpec | None, given: Sequence[InputSpec]) -> list[Trial]:
    """The shortest come first, since devices get only those."""
    generator, padding = np.random.default_rng(0), model.generation_config.pad_token_id

    def ids(count: int, vocabulary: int = decoding.vocabulary) -> list[int]:
        return generator.choice(np.setdiff1d(np.arange(vocabulary), padding or 0), count).tolist()

    def encoder_input(length: int) -> np.ndarray:
        length = min(max(length, decoding.shortest_source), decoding.longest_source)
        if decoding.source_vocabulary:
            return np.array([ids(length, decoding.source_vocabulary)])
        return generator.uniform(-1, 1, [size or length for size in decoding.source_shape]).astype(np.float32)

    longest = max(1, decoding.limit - STEPS + 1) if decoding.limit <= _REACHABLE else _LONG
    example = given[0].array if given else None
    cases: list[tuple[str, np.ndarray | None, list[int]]]
    if source is None:
        cases = [("generated", None, ids(min(count, longest))) for count in (_SHORT, 1, longest)]
        cases[2:2] = [] if example is None else [("given", None, _ids(example, decoding.vocabulary, decoding.limit))]
    elif decoding.source_vocabulary:
        cases = [("generated", encoder_input(length), []) for length in (_SHORT, 1, _LONG)]
        if example is not None:
            cases[2:2] = [("given", np.array([_ids(example, decoding.source_vocabulary, decoding.longest_source)]), [])]
    else:
        length = max((n for n, own in zip(example_shape(source), decoding.source_shape) if not own), default=1)
        cases = [("generated" if example is None else "given", source.array, [])]
        cases.append(("generated", encoder_input(length * 3 // 2 + 1), []))
    if source is not None:
        cases[-1] = (*cases[-1][:2], [decoding.start[0][0], *ids(longest - 1)])
    found = []
    with stage("Generating with transformers", len(cases)) as advance, running(model):
        for case in cases:
            found.append(_trial(model, decoding.limit, *case, ids(STEPS)))
            advance()
    return found


def _ids(array: np.ndarray, vocabulary: int, longest: int) -> list[int]:
    is_row = array.dtype.kind in "iu" and array.shape in ((array.size,), (1, array.size)) and 0 < array.size <= longest
    if not is_row or array.min() < 0 or array.max() >= vocabulary:
        raise InputError(f"--input must be one row of 1 to {longest} integer ids below {vocabulary}. Change it.")
    return array.reshape(-1).tolist()


def _trial(model: Any, limit: int, kind: str, source: np.ndarray | None, given: list[int], spare: list[int]) -> Trial:
    prompt = given if given or source is None else start_of(model, source)
    steps, ids = min(STEPS, limit - len(prompt) + 1), torch.tensor([prompt])
    inputs = ids if source is None else torch.from_numpy(source)
    options = {"attention_mask": torch.ones_like(inputs)} if not inputs.is_floating_point() else {}
    options |= {} if source is None else {"decoder_input_ids": ids}
    with last_logits_only(model):
        # Whisper's own `generate` wraps this one, and drops the end token.
        made = GenerationMixin.generate(
            model, inputs, max_new_tokens=steps, return_dict_in_generate=True, output_scores=True, **options, **GREEDY
        )
        greedy = made.sequences[0, len(prompt) :].tolist()
        fed = [*greedy, *spare][: steps - 1]
        encoded, cache, logits = None if source is None else model.get_encoder()(inputs, return_dict=True), None, []
        for new in (prompt, *([token] for token in fed)):
            result = step_of(model, torch.tensor([new]), encoded, cache)
            cache = cache_in(result)
            logits.append(result.logits[0, -1].numpy())
    return Trial(kind, source, prompt, not given, fed, np.stack(logits), greedy, torch.cat(made.scores).numpy())

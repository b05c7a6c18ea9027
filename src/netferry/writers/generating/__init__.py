"""A text generator, as a task hands it to a writer: its graphs, and how it chooses tokens."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from netferry.ir import Graph, Size, Sym, facts
from netferry.writers import Converted, Options, Progress, Target

IDS, SOURCE, LOGITS = "input_ids", "source", "logits"
PAST, PRESENT = "past_key_values.", "present."
# A prompt is fed in pieces of this many tokens, since attention takes memory by their square.
PIECE = 256
# The limit of a model that states none.
LONGEST = 1 << 20


class Decoding(NamedTuple):
    """How tokens are chosen. The names are the report's keys, and those of transformers where it has one."""

    vocabulary: int
    # The most tokens that the decoder can read.
    limit: int
    # The encoder's input, with 0 for a size that varies, and that size's range. It holds ids if it has a vocabulary.
    source_shape: Sequence[int] = []
    shortest_source: int = 1
    longest_source: int = LONGEST
    source_vocabulary: int = 0
    # What an encoder-decoder starts from. A place with several tokens takes the likeliest, as for Whisper's language.
    start: Sequence[Sequence[int]] = []
    # Whether the first of those goes before the caller's own decoder_ids, if they lack it.
    always_starts: bool = False
    eos_token_id: Sequence[int] = []
    suppress_tokens: Sequence[int] = []
    begin_suppress_tokens: Sequence[int] = []
    bad_words_ids: Sequence[Sequence[int]] = []
    forced_bos_token_id: Sequence[int] = []
    forced_eos_token_id: Sequence[int] = []
    min_length: int = 0
    min_new_tokens: int = 0
    no_repeat_ngram_size: int = 0
    repetition_penalty: float = 1.0


class Generator(NamedTuple):
    """Graphs that pass tensors by name, and share their weights.

    The encoder takes SOURCE. The decoder takes IDS, the encoder's results, and a PAST tensor for each cache, of length
    `past`. It gives the last position's LOGITS, and each cache with the new positions joined to it, as PRESENT.
    """

    decoder: Graph
    encoder: Graph | None
    past: Sym
    decoding: Decoding

    @property
    def graphs(self) -> dict[str, Graph]:
        return ({"encoder": self.encoder} if self.encoder else {}) | {"decoder": self.decoder}

    @property
    def length(self) -> Size:
        """Of the new tokens."""
        return self.decoder.inputs[0].shape[1]

    @property
    def empty_caches(self) -> dict[str, tuple[int, ...]]:
        """Their shapes, by name."""
        caches = [x for x in self.decoder.inputs if x.name.startswith(PAST)]
        return {x.name: facts.fixed_shape((*x.shape[:-2], 0, x.shape[-1])) for x in caches}

    def with_graphs(self, graphs: Mapping[str, Graph]) -> Generator:
        return self._replace(decoder=graphs["decoder"], encoder=graphs.get("encoder"))

    def copy(self) -> Generator:
        return self.with_graphs({name: graph.copy() for name, graph in self.graphs.items()})

    def lowered(self, target: Target, options: Options) -> LoweredGenerator:
        writer = importlib.import_module(f"netferry.writers.{target.name}.generator")
        return writer.GENERATOR(self.copy(), target, options)


class LoweredGenerator(Protocol):
    # The models that the script runs, by name.
    parts: dict[str, Converted]
    # With the lengths at which these files hold.
    decoding: Decoding

    @property
    def notes(self) -> list[str]: ...

    def save(self, folder: Path, stem: str, progress: Progress | None = None) -> list[Path]:
        """Write the files, the script last."""

    def main_file(self, stem: str, part: str) -> str: ...


def part_stem(stem: str, part: str) -> str:
    return stem if part == "decoder" else f"{stem}.{part}"

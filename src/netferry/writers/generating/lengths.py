"""The lengths at which a generator's files hold. The script checks those, and not each assumption."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from netferry.errors import Decline
from netferry.ir import Size, facts, sizes
from netferry.writers.generating import PIECE, Decoding, Generator

_PIECES = (1, 2, 3, 4, 7, PIECE - 1, PIECE)
# Files that hold only for fewer tokens than this are a refusal.
_USEFUL = 64


def covered(generator: Generator, assumptions: Sequence[facts.Assumption]) -> Decoding:
    """`assumptions` are those that a target adds to the graphs' own."""
    decoding = generator.decoding
    assumptions = [*assumptions, *(fact for graph in generator.graphs.values() for fact in graph.assumptions())]
    totals = np.arange(1, decoding.limit + 1)
    limit = decoding.limit
    for piece in _PIECES:
        columns = {generator.length: np.minimum(totals, piece), generator.past: np.maximum(totals - piece, 0)}
        for fact, met in _tested(assumptions, columns).items():
            limit = min(limit, int(totals[~met][0]) - 1)
            if limit < _USEFUL:
                raise Decline(f"it holds only where {fact}, and a generator must take every length")
    if generator.encoder is None or sizes.is_static(shape := generator.encoder.inputs[0].shape):
        return decoding._replace(limit=limit)
    size = next(size for size in shape if not isinstance(size, int))
    lengths = np.arange(1, decoding.longest_source + 1)
    encoded = {x.name: x.shape[-2] for x in generator.decoder.inputs}
    pairs = [(encoded[name], y.shape[-2]) for name, y in zip(generator.encoder.output_names, generator.encoder.outputs)]
    known = {symbol: length for own, length in pairs if (symbol := sizes.as_symbol(own))}
    own = [facts.Assumption(sizes.substitute(a, known), is_, sizes.substitute(b, known)) for a, is_, b in assumptions]
    misses = [int(n) for met in _tested(own, {size: lengths}).values() for n in lengths[~met]]
    example = sizes.example(size) or 1
    shortest = max((n for n in misses if n < example), default=0) + 1
    longest = min((n for n in misses if n > example), default=len(lengths) + 1) - 1
    return decoding._replace(limit=limit, shortest_source=shortest, longest_source=longest)


def _tested(
    assumptions: Sequence[facts.Assumption], columns: Mapping[Size, np.ndarray]
) -> dict[facts.Assumption, np.ndarray]:
    """Those that fail somewhere, and where each holds."""
    values = {sizes.symbols_in([size])[0]: column for size, column in columns.items()}
    return {fact: met for fact in assumptions if not (met := fact.met_at(values)).all()}

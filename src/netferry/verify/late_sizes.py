"""What the check needs to know of sizes that come from a tensor's values."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from netferry.errors import InputError, UnsupportedError
from netferry.ir import Graph, Value, sizes
from netferry.ir.sizes import Symbol
from netferry.ops import evaluate


def late_sizes_in(value: Value, array: np.ndarray) -> dict[Symbol, int]:
    """Those that this result of the reference tells."""
    node = value.made_by("item")
    pairs = [(node.attrs.size, int(array))] if node else zip(value.shape, array.shape)
    return {symbol: n for size, n in pairs if (symbol := sizes.as_symbol(size)) and symbol.example is None}


def leaves_empty(graph: Graph, inputs: list[np.ndarray]) -> bool:
    """Whether the values of these inputs leave a tensor of the source empty."""
    empty = list[Value]()
    with suppress(InputError, UnsupportedError):
        evaluate(graph, inputs, lambda value, array: empty.extend([value] * (not array.size)))
    return any(sizes.example(size) is None for value in empty for size in value.shape)

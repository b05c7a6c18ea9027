"""State that a file's first call creates or widens. It gets that shape from the start, if the results are the same."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from netferry.ir import Graph, Type, facts, sizes
from netferry.ops import evaluate

_ROUNDING = 1e-5


def widened(start: np.ndarray | None, like: Type) -> np.ndarray:
    """What was there, broadcast; or else zeros."""
    array = np.zeros(facts.fixed_shape(like.shape), like.dtype)
    with suppress(ValueError):
        array[...] = 0 if start is None else start
    return array


def repeats(first: Graph, names: Sequence[str], carrying: Graph) -> bool:
    """Whether `carrying` starts as `first` does, whose last outputs are what the first call leaves under `names`."""
    generator, inputs = np.random.default_rng(0), []
    for value in first.inputs:
        shape = [sizes.example(size) or 1 for size in value.shape]
        noise = generator.uniform(0.1, 1, shape) if value.dtype.kind == "f" else generator.integers(0, 2, shape)
        inputs.append(np.asarray(noise, value.dtype))
    results, count = evaluate(carrying, [*inputs, *carrying.state.values()]), len(carrying.own_outputs)
    state = dict(zip(carrying.state, results[count:]))
    pairs = zip([*results[:count], *(state[name] for name in names)], evaluate(first, inputs))
    return all(x.shape == y.shape and np.allclose(x, y, _ROUNDING, _ROUNDING, equal_nan=True) for x, y in pairs)

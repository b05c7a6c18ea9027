"""A squeeze over a dynamic batch. The source drops that axis where it is 1, but a graph has one rank for all sizes.

Reading keeps the axis and assumes that the batch is not 1. Here that is taken back, if the axis is all that differs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from netferry.errors import NetferryError
from netferry.ir import Graph, Size, sizes
from netferry.ops import evaluate
from netferry.readers import shaping
from netferry.readers.request import InputSpec

_ROUNDING = 1e-5


def accept_single_rows(graph: Graph, outputs: Sequence[str], read: Callable[[Sequence[InputSpec]], Graph]) -> None:
    """`read` reads the model again, for fixed sizes. A later op may count axes, so the two readings are compared."""
    batches = [x.shape[0] for x in graph.inputs if x.rank and x.shape[0] in graph.squeezed]
    batch, graph.squeezed = next(iter(batches), 1), set()
    if (symbol := sizes.as_symbol(batch)) is None:
        return
    values = {each: each.example or 1 for each in graph.symbols()} | {symbol: 1}
    for left, relation, right in graph.assumptions():
        if relation == "==" and batch in (left, right):
            values |= {other: 1 for other in map(sizes.as_symbol, (left, right)) if other is not None}
    unmet = [fact for fact in graph.assumptions() if not fact.met_by(values)]
    if unmet != [(batch, "!=", 1)]:
        return
    generator, inputs = np.random.default_rng(0), []
    for value in graph.inputs:
        shape = tuple(sizes.example(sizes.substitute(size, values)) or 0 for size in value.shape)
        noise = generator.uniform(0.1, 1, shape) if value.dtype.kind == "f" else generator.integers(0, 2, shape)
        inputs.append(np.asarray(noise, value.dtype))
    try:
        graphs = [graph.copy(), read([InputSpec(x.shape, x.dtype) for x in inputs[: len(graph.own_inputs)]])]
        for each in graphs if outputs else ():
            shaping.cut(each, outputs)
        kept, dropped = (evaluate(each, inputs) for each in graphs)
    except NetferryError:
        return
    if len(kept) == len(dropped) and all(map(_agree, kept, dropped)):
        symbol.assumptions.remove(unmet[0])
        graph.squeezed = {batch}
        if any(x.shape != y.shape for x, y in zip(kept, dropped)):
            graph.notes.append(f"Where {batch} is 1, the source squeezes that axis away. The converted model keeps it.")


def _agree(kept: np.ndarray, dropped: np.ndarray) -> bool:
    x, y = kept.squeeze(), dropped.squeeze()
    if x.shape != y.shape or x.dtype.kind != "f":
        return np.array_equal(x, y)
    slack = max(_ROUNDING, float(np.finfo(x.dtype).eps))
    return bool(np.all(np.isfinite(y)) and np.allclose(x, y, slack, slack * np.abs(y).mean()))


def with_kept_axes(graph: Graph, arrays: Sequence[np.ndarray], shapes: Sequence[Sequence[Size]]) -> list[np.ndarray]:
    """The outputs of a model that squeezed its batch, in the shapes that the graph gives them."""
    results = list(arrays)
    for index, (array, shape) in enumerate(zip(arrays, shapes)) if graph.squeezed else ():
        if list(array.squeeze().shape) == [size for size in shape if size != 1]:
            results[index] = array.reshape([sizes.example(size) or 0 for size in shape])
    return results

"""Making a model fail at run time on sizes that it was not converted for.

ONNX has no assertion. A guard is a Gather from a table of one row, whose index is 1 when the assumption is broken; the
runtime's error names that node. The rows are ones, and tile an output, so no optimiser can drop them. A Reshape would
not do: onnxruntime merges it with its neighbours wherever it can infer the result's shape.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from netferry.ir import Origin, Size, Sym, Value, sizes, wording
from netferry.writers.onnx.lowerer import OnnxLowerer
from netferry.writers.onnx.run_time_sizes import RunTimeSizes

# The op that is true where the relation is not.
_BREACHES = {"==": "ne", "!=": "eq", "<": "ge", "<=": "gt", ">": "le", ">=": "lt"}


def add_guards(t: OnnxLowerer) -> None:
    """Call this once the graph is lowered."""
    t.origin, first = Origin(), len(t.steps)
    breaches = list(_breaches(t))
    if not breaches:
        return
    # Tile copies its operand.
    position, output = min(enumerate(t.graph.outputs), key=lambda item: _cost(item[1]))
    carrier = t.wire(t.unsqueeze(output, 0) if output.rank == 0 else output)
    rank, rows = max(output.rank, 1), []
    for text, breach in breaches:
        index = t.squeeze(t.cast(breach, np.int64), 0)
        t.origin = Origin(modules=[(f"requires {text}", "")])
        rows.append(t.value(t.onnx("Gather", np.ones((1, rank), np.int64), index, axis=0), [rank]))
        t.origin = Origin()
    guarded = t.value(t.onnx("Tile", carrier, functools.reduce(t.mul, rows)), output.shape or [1])
    t.graph.end.set_input(position, t.reshape(guarded, output.shape))
    for step in t.steps[first:]:
        step.precise = True


def _cost(output: Value) -> float:
    count = sizes.example(sizes.product(output.shape))
    return np.inf if count is None else count


def _breaches(t: OnnxLowerer) -> Iterator[tuple[str, Value]]:
    """Each condition, with a bool of shape (1,) that is true if it is broken."""
    # Only the inputs' shapes count: an inner tensor has the size that is declared for it only under the assumptions.
    given, seen = RunTimeSizes(t, None, trusting=False), set[Size]()

    def value(size: Size) -> Value:
        return t.value(given.vector([size]), [1]) if isinstance(size, Sym) else t.const([size], np.int64)

    for x in t.graph.inputs:
        # Runtimes do not check that axes of one name are equal, so each later one gets a symbol of its own.
        shape = []
        for size in x.shape:
            shape.append(sizes.symbol("size") if isinstance(size, Sym) and size in seen else size)
            seen.add(size)
        given.observe(t.wire(x), tuple(shape))
        for axis, (own, size) in enumerate(zip(shape, x.shape)):
            if own != size:
                yield f"{x.name}.shape[{axis}] == {size}", t.ne(value(own), value(size))
    words = wording.in_words(t.assumptions, "to be")
    for assumption in t.assumptions:
        left, relation, right = assumption
        text = words.get(assumption, str(assumption))
        yield text, getattr(t, _BREACHES[relation])(value(left), value(right))

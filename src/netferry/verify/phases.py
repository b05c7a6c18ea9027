"""Models that take the sine of a running sum, as a vocoder's oscillator does.

Such a phase reaches many thousands, where its last bits move the sine by a hundredth. Two correct runs then give other
waveforms. So each side's phases are compared with the reference's, and the reference goes on from that side's own.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from netferry.ir import Graph, Value
from netferry.ops import evaluate
from netferry.verify import comparison
from netferry.verify.examples import Example

EXCUSE = "a phase is too large to round alike: each side's is within the limit, and given that one, the outputs agree"

# The ATen ops whose operands a live module is asked for.
WATCHED = ("sin", "cos", "floor", "ceil", "round", "gt", "lt", "ge", "le")


def accumulated(graph: Graph) -> set[Value]:
    """The operands of sines and cosines that come from a running sum, with no trained layer in between."""
    running, found = set[Value](), set[Value]()
    for node in graph:
        if node.op.name in ("sin", "cos"):
            found.update(running.intersection(node.inputs))
        elif not node.op.weighted and (node.op.name == "cumsum" or not running.isdisjoint(node.inputs)):
            running.update(value for value in node.outputs if value.dtype.kind == "f")
    return found


def continued(
    graph: Graph, example: Example, shown: Mapping[Value, Sequence[np.ndarray]], tolerance: float
) -> tuple[list[np.ndarray], Example]:
    """The source's outputs when it takes each shown value for its own, wherever that is within the tolerance.

    And the example, with those values held.
    """
    held: dict[Value, np.ndarray] = {}

    def adjust(value: Value, array: np.ndarray) -> np.ndarray:
        for own in shown.get(value, ()):
            if comparison.error_of(own, array) <= tolerance:
                return held.setdefault(value, own.reshape(array.shape))
        return array

    return evaluate(graph, example.inputs, adjust=adjust), example._replace(held=held)

"""Outputs so small that the accuracy of an activation's kernel decides their digits.

Runtimes compute some activations as a difference of numbers near 1, so those are off by an amount however small the
result is. No lowering avoids that without slowing every model that has the activation.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence

import numpy as np

from netferry.ir import Graph, Value
from netferry.ops import evaluate
from netferry.runtimes.runtime import Arrays
from netferry.verify import comparison, probing, rounding
from netferry.verify.examples import Example
from netferry.writers import Probe

# Two last places of 1. The worst measured are 1.35 in ncnn's tanh and 0.9 in onnxruntime's sigmoid.
KERNEL_ERROR = 2.0**-22
# A gate's error is multiplied by its operand. From here on, every kernel's gate is shut.
_SHUT = 20
_RUNS = 4


def excuse(
    graph: Graph,
    example: Example,
    actual: Arrays,
    expected: Arrays,
    tolerance: float,
    probes: Sequence[Probe] = (),
    read: probing.Reader | None = None,
    weigh: Callable[[Arrays], Arrays] = list,
) -> str:
    """How the kernels' accuracy explains that `actual` is not `expected`; empty if it does not."""
    wanted = {node.inputs[0] for node in graph if node.op.cancels or node.op.gates}
    if not wanted or not comparison.all_agree(actual, expected, sys.float_info.max):
        return ""
    # A model that magnifies such an error gives other numbers in this runtime, and its user must know.
    if not example.extra and not all(map(_is_slight, actual, expected)):
        return ""
    errors = np.array(list(map(comparison.error_of, weigh(actual), weigh(expected))))
    operands = {value: value.const.array() for value in wanted if value.const is not None}
    plain = evaluate(graph, example.inputs, lambda value, x: operands.update({value: x} if value in wanted else {}))
    undisturbed, moved = weigh(plain), np.zeros(len(errors))
    for seed in range(_RUNS):
        run = weigh(_disturbed(graph, example, operands, seed))
        moved = np.maximum(moved, list(map(comparison.error_of, run, undisturbed)))
    if np.any(errors > tolerance + np.nan_to_num(moved, posinf=0)):
        return ""
    if read is not None and not example.extra and not _agree(graph, example, operands, tolerance, probes, read):
        return ""
    return f"it comes from an activation's tail, where kernels are right only to {KERNEL_ERROR:.0e}"


def _is_slight(actual: np.ndarray, expected: np.ndarray) -> bool:
    return comparison.error_of(actual, expected) <= rounding.MOST_AMPLIFIED_ERROR or np.allclose(
        actual, expected, rtol=0, atol=_SHUT * KERNEL_ERROR
    )


def _disturbed(graph: Graph, example: Example, operands: dict[Value, np.ndarray], seed: int) -> Arrays:
    """A kernel often errs to one side, so the first run does too."""
    generator = np.random.default_rng(seed)

    def adjust(value: Value, array: np.ndarray) -> np.ndarray:
        node = value.producer
        if node is None or not (node.op.cancels or node.op.gates):
            return array
        signs = generator.integers(0, 2, array.shape, np.int8) * np.float32(2) - 1 if seed else 1
        factor = np.minimum(np.abs(operands[node.inputs[0]]), _SHUT) if node.op.gates else 1
        return array + signs * factor * KERNEL_ERROR

    return evaluate(graph, example.inputs, adjust=adjust)


def _agree(
    graph: Graph,
    example: Example,
    operands: dict[Value, np.ndarray],
    tolerance: float,
    probes: Sequence[Probe],
    read: probing.Reader,
) -> bool:
    """A tail hides a fault before it, so what goes into it is compared instead, where the runtime shows that."""
    readings = probing.readings_of(operands, graph, probes, read, example)
    return all(
        any(comparison.error_of(reading.array, operands[value]) <= tolerance for reading in found)
        for value, found in readings.items()
        if found
    )

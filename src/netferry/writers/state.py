"""What the targets share for a model with state: the script's `run` and `reset`, and what fp16 must leave alone.

The files take the state as their last inputs, and give the next state as their last outputs.
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable

import numpy as np

from netferry.ir import Graph, Node, Origin, Value

_CARRYING = '''

def _array(dtype, shape, digits):
    """Either every element is given, or one that fills the shape."""
    return np.resize(np.frombuffer(bytes.fromhex(digits), np.dtype(dtype).newbyteorder("<")), shape).astype(dtype)


_INITIAL = {{
{initial}
}}
# What the next call starts from, by name. To switch between streams, keep `dict(state)`, and later `state.update` it.
state = {{}}


def reset():
    """Forget all earlier calls."""
    state.update({{name: array.copy() for name, array in _INITIAL.items()}})


def run(*inputs, **options):
    """The outputs for the next inputs of a stream. A call that fails leaves the state as it was."""
    if len(inputs) != {inputs}:
        raise ValueError(f"the model takes {inputs} input(s), not {{len(inputs)}}")
    results = step(*inputs, *(state[name] for name in _INITIAL), **options)
    state.update(zip(_INITIAL, results[{outputs}:]))
    return results[:{outputs}]


reset()
'''
_DIGITS_IN_A_LINE = 104


def with_state(script: str, graph: Graph) -> str:
    """The script's own `run` becomes `step`."""
    lines, script = [], "\ndef step(".join(script.rsplit("\ndef run(", 1))
    for name, array in graph.state.items():
        digits = elements(array).astype(array.dtype.newbyteorder("<")).tobytes().hex()
        pieces = textwrap.wrap(digits, _DIGITS_IN_A_LINE) or [""]
        text = f' "{digits}"' if len(digits) <= 16 else "".join(f'\n        "{piece}"' for piece in pieces)
        lines.append(f'    {name!a}: _array("{array.dtype}", {array.shape},{text}),')
    counts = {"inputs": len(graph.own_inputs), "outputs": len(graph.own_outputs)}
    return script + _CARRYING.format(initial="\n".join(lines), **counts)


def elements(array: np.ndarray) -> np.ndarray:
    """All of them, or the one that fills the array."""
    flat = array.reshape(-1)
    return flat[:1] if (flat == flat[:1]).all() else flat


def accumulating(graph: Graph) -> set[Origin]:
    """The calls that update a part of the state from itself, through no weights.

    In fp16 a count stops at 2,048, and a slow average stops short of its goal. No check of a few calls would show that.
    """
    found = set[Origin]()
    for start, end in zip(graph.inputs[len(graph.own_inputs) :], graph.outputs[len(graph.own_outputs) :]):
        after = _reached(start.users, lambda node: (user for value in node.outputs for user in value.users))
        nodes = after & _reached(_makers([end]), lambda node: _makers(node.inputs))
        if any(not node.op.moves_only for node in nodes):
            found.update(origin for node in nodes for origin in (node.origin, *node.fused))
    return found


def _makers(values: Iterable[Value | None]) -> list[Node]:
    return [value.producer for value in values if value is not None and value.producer is not None]


def _reached(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found, pending = set[Node](), list(starts)
    while pending:
        if (node := pending.pop()) not in found and not node.op.weighted:
            found.add(node)
            pending += neighbours(node)
    return found

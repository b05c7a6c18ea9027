"""Taking a part out of a graph, as a graph of its own."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from netferry.ir import Graph, Value
from netferry.rewrite.engine import prune


def between(
    graph: Graph, inputs: Mapping[str, Value], outputs: Mapping[str, Value], kept: Collection[str] = ()
) -> Graph:
    """What computes `outputs` from `inputs`, under these names. An input that nothing reads stays only if `kept`."""
    part = graph.copy()
    twins = dict(zip(graph.inputs, part.inputs))
    twins.update(pair for old, new in zip(graph, part) for pair in zip(old.outputs, new.outputs))
    part.clear_outputs()
    for name, value in outputs.items():
        part.add_output(part.constant(value.const, value.name) if value.const else twins[value], name)
    part.inputs = []
    for name, value in inputs.items():
        twins[value].replace_with(part.add_input(name, *value.type))
    prune(part)
    part.inputs = [value for value in part.inputs if value.uses or value.name in kept]
    return part

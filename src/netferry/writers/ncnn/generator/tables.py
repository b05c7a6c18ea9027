"""A token table that several layers use, in nets of its own, which can then all load one file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from netferry.ir import Graph, Node, Value
from netferry.rewrite.parts import between
from netferry.writers.generating import IDS, LOGITS, SOURCE
from netferry.writers.ncnn.generator.caches import POSITION
from netferry.writers.ncnn.movement import token_source

EMBED, HEAD = "embed", "head"
_HIDDEN = "hidden"


class Call(NamedTuple):
    """One run of a part, and the names of the tensors that it takes and gives."""

    part: str
    inputs: list[str]
    outputs: list[str]

    @staticmethod
    def of(part: str, graph: Graph) -> Call:
        return Call(part, [x.name for x in graph.inputs], list(graph.output_names))


def split(graphs: Mapping[str, Graph]) -> tuple[dict[str, Graph], dict[str, list[Call]]]:
    """The parts, and the calls that stand for each of the graphs."""
    parts, decoder = dict(graphs), graphs["decoder"]
    lookups = {name: node for name, graph in graphs.items() if (node := _lookup(graph))}
    table = lookups["decoder"].inputs[0].const.key if "decoder" in lookups else None
    lookups = {name: node for name, node in lookups.items() if node.inputs[0].const.key == table}
    product = _output_layer(decoder, lookups["decoder"].inputs[0]) if lookups else None
    before: dict[str, list[Call]] = {name: [] for name in graphs}
    if product or len(lookups) > 1:
        for name, node in lookups.items():
            graph, ids = graphs[name], token_source(node.inputs[1])
            inputs = {x.name: x for x in graph.inputs} | {(embedded := f"{ids.name}.embedded"): node.output}
            outputs = dict(zip(graph.output_names, graph.outputs))
            if name == "decoder":
                parts[EMBED] = between(graph, {IDS: ids}, {embedded: node.output})
            if name == "decoder" and product:
                parts[HEAD] = between(graph, {_HIDDEN: product.inputs[0]}, {LOGITS: outputs.pop(LOGITS)})
                outputs = {_HIDDEN: product.inputs[0]} | outputs
            parts[name], before[name] = (
                between(graph, inputs, outputs, [POSITION]),
                [Call(EMBED, [ids.name], [embedded])],
            )
    return parts, before


def _lookup(graph: Graph) -> Node | None:
    """The first that reads a constant table by the graph's own tokens."""
    for node in graph:
        if node.op.name == "take" and node.attrs.axis == 0 and node.inputs[0].const and node.inputs[0].rank == 2:
            ids = token_source(node.inputs[1])
            if ids in graph.inputs and ids.name in (IDS, SOURCE):
                return node
    return None


def _output_layer(decoder: Graph, table: Value) -> Node | None:
    """The product with the table, if the logits follow from it alone."""
    value = decoder.outputs[0]
    while (node := value.producer) and len(varying := [x for x in node.inputs if x and not x.const]) == 1:
        if node.op.name == "linear" and node.inputs[1] is table:
            return node
        value = varying[0]
    return None

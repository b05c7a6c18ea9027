"""What leads to a number that becomes a size. Nothing bounds such a size, as a mask bounds its count."""

from __future__ import annotations

from netferry.ir import Graph, Node, Value


def sizing_values(graph: Graph) -> set[Value]:
    found = set[Value]()
    for node in reversed(list(graph)):
        if node.op.name == "item" or not found.isdisjoint(node.outputs):
            found.update(value for value in node.inputs if value is not None)
    return found


def kept_exact(graph: Graph) -> set[Node]:
    """The nodes to spare from fp16 and quantising, since a size that rounding changed would change all that follows.

    None in a detector, whose counts come last or from NMS: sparing those would leave little to convert.
    """
    values = sizing_values(graph)
    nodes = {value.producer for value in values if value.producer}
    has_rest = any(node.op.weighted and node not in nodes for node in graph)
    return nodes if has_rest and not any(node.op.name == "nms" for node in nodes) else set()

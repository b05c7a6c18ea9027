"""Finding the first layer that differs, and the error layer by layer."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from netferry.ir import Graph, Origin, Value
from netferry.ops import evaluate
from netferry.verify import comparison, probing
from netferry.verify.examples import Example

Item = TypeVar("Item")
Layer = dict[str, Any]
_LAYERS_SHOWN = 3


def layer_errors(source: Graph, probes: Sequence[Any], read: probing.Reader, example: Example) -> dict[Value, Layer]:
    """For each source value that the runtime also holds, in order: its layer, where that came from, and its error."""
    readings = probing.take_readings(probing.counterparts(source, probes), read, example)
    layers: dict[Value, Layer] = {}

    def watch(value: Value, array: np.ndarray) -> None:
        scored = [(comparison.error_of(reading.array, array), reading) for reading in readings.pop(value, ())]
        if scored:
            error, reading = min(scored, key=lambda pair: pair[0])
            layers[value] = describe(reading.layer, reading.value.producer, error)

    evaluate(source, example.inputs, watch)
    return layers


def reference_errors(source: Graph, theirs: dict[Value, np.ndarray], example: Example) -> dict[Value, Layer]:
    """The error of the graph as read, at each value that the source's own framework has given."""
    layers: dict[Value, Layer] = {}

    def watch(value: Value, array: np.ndarray) -> None:
        if value in theirs and value.producer is not None:
            name = value.producer.origin.path or value.name
            layers[value] = describe(name, value.producer, comparison.error_of(array, theirs[value]))

    if theirs:
        evaluate(source, example.inputs, watch)
    return layers


def describe(layer: str, node: Any, error: float) -> Layer:
    return {
        "layer": layer,
        **_describe_origin(node.origin, node.op.name),
        "fused": [_describe_origin(origin, "") for origin in node.fused],
        "error": finite_or_none(error),
    }


def _describe_origin(origin: Origin, op: str) -> dict[str, str]:
    return {"op": origin.op or op, "module": origin.path, "class": origin.module_class, "location": origin.location}


def finite_or_none(error: float) -> float | None:
    """JSON has no infinity."""
    return error if math.isfinite(error) else None


def error_in(layer: Layer) -> float:
    return math.inf if layer["error"] is None else layer["error"]


def upstream(
    ends: Iterable[Item], sources: Callable[[Item], Iterable[Item]], agrees: Callable[[Item], bool]
) -> set[Item]:
    """What reaches `ends` without passing through anything that agrees."""
    found, pending = set[Item](), list(ends)
    while pending:
        item = pending.pop()
        if item not in found and not agrees(item):
            found.add(item)
            pending += sources(item)
    return found


def operands(value: Value) -> list[Value]:
    return [x for x in value.producer.inputs if x is not None] if value.producer is not None else []


def first_diverging(
    source: Graph, layers: dict[Value, Layer], wrong: Sequence[Value], threshold: float
) -> Layer | None:
    """The earliest layer whose error lasts until a wrong output. An error that later layers erase is not the cause."""
    suspects = upstream(wrong, operands, lambda value: value in layers and error_in(layers[value]) <= threshold)
    first = next((value for value in layers if value in suspects), None)
    if first is None:
        return None
    # Source ops between the last values that agree and this one cannot be seen on their own.
    hidden = upstream(operands(first), operands, layers.__contains__)
    return layers[first] | {"covers": origins(source, {first, *hidden})}


def origins(source: Graph, values: set[Value]) -> list[dict[str, str]]:
    """The source ops that compute these values, in order."""
    nodes = [node for node in source if node.op.name != "sizes" and not values.isdisjoint(node.outputs)]
    return list({node.origin: _describe_origin(node.origin, node.op.name) for node in nodes}.values())


def place_text(origin: dict[str, Any]) -> str:
    details = ", ".join(filter(None, (origin["class"], origin["location"])))
    return f"{origin['op']} at {origin['module'] or 'the top level'}" + (f" ({details})" if details else "")


def error_text(layer: Layer) -> str:
    return "NaN, infinity or another size" if layer["error"] is None else f"{layer['error']:.1e}"


def explain(first: Layer, layers: Sequence[Layer]) -> list[str]:
    """Lines that name the layer and its source, and show the errors around it."""
    lines = [f"The first layer that differs is {first['layer']} (error: {error_text(first)}). It computes"]
    covers = first["covers"]
    lines += [f"  {len(covers) - 6} earlier ops, then"] if len(covers) > 6 else []
    lines += [f"  {place_text(origin)}" for origin in covers[-6:]]
    at = next((i for i, layer in enumerate(layers) if layer.items() <= first.items()), None)
    if at is not None and len(layers) > 1:
        lines.append("Errors around it (--json lists every layer):")
        for index in range(max(0, at - _LAYERS_SHOWN), min(len(layers), at + _LAYERS_SHOWN)):
            lines.append(f"  {'>' if index == at else ' '} {error_text(layers[index])}  {layers[index]['layer']}")
    return lines

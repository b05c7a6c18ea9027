"""Pairing the tensors inside a runtime with the values of the graph as it was read."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from netferry.ir import Graph, Origin, Value, sizes
from netferry.ir.sizes import Symbol
from netferry.verify.examples import Example
from netferry.writers import Probe

Reader = Callable[[Sequence[np.ndarray], Sequence[str]], dict[str, np.ndarray]]


class Reading(NamedTuple):
    """What a runtime's `layer` gave for `value` of the lowered graph, in that value's element order."""

    layer: str
    value: Value
    array: np.ndarray


def counterparts(source: Graph, probes: Sequence[Probe]) -> dict[Value, list[Probe]]:
    """The writer's probes that may hold each source value.

    A rewrite passes a value's name to its replacement. A decomposition does not, but it keeps the origin, so there the
    values that leave one source op are paired.
    """
    by_origin: dict[Origin, list[Value]] = {}
    by_name: dict[str, list[Value]] = {}
    for node in source:
        for value in node.outputs:
            by_origin.setdefault(node.origin, []).append(value)
            by_name.setdefault(value.name, []).append(value)
    rank = {origin: index for index, origin in enumerate(by_origin)}
    found: dict[Value, list[Probe]] = {}
    for probe in probes:
        own = probe.value
        if own.producer is None:
            continue
        named = [value for value in by_name.get(own.name, ()) if value.shape == own.shape] if own.name else []
        if len(named) != 1:
            # Of several ops fused into one, the last gives the result.
            origins = [origin for origin in (own.producer.origin, *own.producer.fused) if origin in rank]
            made = by_origin[max(origins, key=rank.__getitem__)] if origins and _leaves(own) else []
            named = [value for value in made if value.shape == own.shape and _leaves(value)]
        for value in named:
            if value.dtype.kind == own.dtype.kind:
                found.setdefault(value, []).append(probe)
    return found


def _leaves(value: Value) -> bool:
    assert value.producer is not None
    return any(user.origin is not value.producer.origin for user in value.users)


def take_readings(pairs: Mapping[Value, Sequence[Probe]], read: Reader, example: Example) -> dict[Value, list[Reading]]:
    tensors = read(example.inputs, list(dict.fromkeys(probe.tensor for probes in pairs.values() for probe in probes)))
    return {
        value: [
            Reading(probe.layer, probe.value, _in_order(tensors[probe.tensor], probe, example.sizes))
            for probe in probes
            if probe.tensor in tensors
        ]
        for value, probes in pairs.items()
    }


def readings_of(
    wanted: Container[Value], source: Graph, probes: Sequence[Probe], read: Reader, example: Example
) -> dict[Value, list[Reading]]:
    """The runtime does not run if it holds none of them."""
    pairs = {value: found for value, found in counterparts(source, probes).items() if value in wanted}
    return take_readings(pairs, read, example) if pairs else {}


def _in_order(array: np.ndarray, probe: Probe, values: Mapping[Symbol, int]) -> np.ndarray:
    if probe.factors is None or probe.perm is None:
        return array
    factors = [n if isinstance(n := sizes.substitute(size, values), int) else -1 for size in probe.factors]
    if factors.count(-1) == 1:  # It comes from data.
        factors[factors.index(-1)] = array.size // -math.prod(factors)
    return array.reshape(factors).transpose(probe.perm) if sizes.product(factors) == array.size else array

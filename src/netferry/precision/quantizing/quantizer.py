"""A float graph, and its forms in which any chosen layers are quantised."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from netferry.ir import Attrs, Graph, Node, Quantized, Tensor, Value, facts, sizes
from netferry.ops import Builder
from netferry.ops.sizing import kept_exact
from netferry.precision.blocks import in_blocks
from netferry.precision.quantizing.calibration import Spread, Windows, calibrate
from netferry.precision.quantizing.rounding import Grid, best_grid, by_input_channel, rounded_layer
from netferry.rewrite import Rules, const, p
from netferry.writers.plan import Integers, Plan

_MATRICES, _LEAST_SHARE = ("linear", "take"), 0.1
# With fewer weights, a layer's scales and its call cost more than its levels save.
_FEWEST_WEIGHTS, _SHORTEST_ROW = 4096, 32


class Layer(NamedTuple):
    """A node with weights. `arithmetic` counts its multiplications at the example's sizes."""

    node: Node
    name: str
    weights: int
    arithmetic: int


def shares(some: Collection[Layer], layers: Collection[Layer]) -> tuple[float, float]:
    """Of the arithmetic, and of the weights."""
    arithmetic, weights = sum(x.arithmetic for x in layers) or 1, sum(x.weights for x in layers) or 1
    return sum(x.arithmetic for x in some) / arithmetic, sum(x.weights for x in some) / weights


@Rules()(p.conv("x", const("w"), "bias?"))
def as_matrix(b: Builder, m: Attrs) -> Value | None:
    """A convolution of a single pixel is a linear layer, whose weights can go in blocks."""
    a = m.root.attrs
    if a.groups > 1 or any(n != 1 for n in m.x.shape[2:] + m.w.shape[2:]) or any(n != 0 for n in a.before + a.after):
        return None
    b.origin = m.root.origin
    return b.reshape(b.linear(b.flatten(m.x, 1), b.flatten(m.w, 1), m.bias), m.root.output.shape)


class Quantizer:
    """`graph` is fused, and is changed. `floats` has the reason for each layer that is not among the `candidates`."""

    def __init__(self, graph: Graph, precision: str, target: Integers, plan: Plan) -> None:
        self.graph, self._precision, self._target = graph, precision, target
        self.layers = [layer for number, node in enumerate(graph) if (layer := _layer(node, number))]
        self._sizing = kept_exact(graph)
        self.floats = {layer: why for layer in self.layers if (why := self._obstacle(layer, plan))}
        self._spreads: dict[Value, Spread] = {}
        self._windows: dict[Node, Windows] = {}
        self._grids: dict[Value, Grid] = {}
        self._weights: dict[tuple[Node, Grid], tuple[Quantized, Quantized]] = {}
        self._blocks: dict[Value, Quantized] = {}

    @property
    def candidates(self) -> list[Layer]:
        return [layer for layer in self.layers if layer not in self.floats]

    @property
    def needs_calibration(self) -> bool:
        return bool(_convolutions(self.candidates))

    @cached_property
    def _has_few_matrices(self) -> bool:
        """Block weights need a recent runtime, which the last layer of a CNN is not worth."""
        own = [layer for layer in self.layers if layer.node.op.name in _MATRICES]
        return max(shares(own, self.layers)) < _LEAST_SHARE

    def _obstacle(self, layer: Layer, plan: Plan) -> str:
        node, weight = layer.node, _weight_of(layer.node)
        if plan.keeping(layer.name, node.origin):
            return "--keep-fp32 names it"
        if node in self._sizing:
            return "a size depends on it"
        if weight.dtype != np.float32:
            return f"it computes in {weight.dtype}"
        if node.op.name in _MATRICES:
            is_small = layer.weights < _FEWEST_WEIGHTS or facts.fixed(weight.shape[1]) < _SHORTEST_ROW
            return "it is too small to gain" * (is_small or (self._precision == "int8" and self._has_few_matrices))
        if self._precision != "int8":
            return f"{self._precision} is for linear layers and embeddings"
        if node.op.name != "conv" or node.attrs.pad_mode != "constant" or (node.inputs[2] and not node.inputs[2].const):
            return "its kind has no int8 form"
        return self._target.obstacle(node)

    def calibrate(self, examples: Iterable[Sequence[np.ndarray]]) -> None:
        for node in self.graph:
            for position, value in enumerate(node.inputs):
                # A folded weight would be computed again for each example and each attempt.
                if value is not None and value.const and value.const.sources and not isinstance(value.const, Quantized):
                    node.set_input(position, self.graph.constant(Tensor.of(value.const.array()), value.name))
        nodes = _convolutions(self.candidates)
        values = {*(node.inputs[0] for node in nodes), *self._results(nodes)}
        self._spreads, self._windows = calibrate(self.graph, values, nodes, examples)
        is_finite = all(spread.is_finite for spread in self._spreads.values())
        for layer in (layer for layer in self.candidates if layer.node in nodes):
            if not is_finite:
                self.floats[layer] = "the examples give NaN or infinity inside the model"
            elif self._spreads[layer.node.inputs[0]].is_zero:
                self.floats[layer] = "the examples give it only zeros, which tell no scale"

    def quantized(self, layers: Collection[Layer]) -> Graph:
        """A copy of the graph, in which these layers are quantised."""
        twin = self.graph.copy()
        nodes = dict(zip(self.graph, twin))
        values = dict(zip(self.graph.inputs, twin.inputs))
        values.update(pair for old, new in nodes.items() for pair in zip(old.outputs, new.outputs))
        results = self._results(_convolutions(layers))
        for value, like in results.items():
            maker, uses = values[value].producer, list(values[value].uses)
            assert maker is not None
            rounded = _rounded(Builder(twin, maker.origin, maker.after), values[value], self._grid(like))
            for user, position in uses:
                user.set_input(position, rounded)
        for node, _, _, _ in layers:
            new, b = nodes[node], Builder(twin, node.origin, nodes[node])
            if node.op.name != "conv":
                weight = _weight_of(node)
                new.set_input(node.inputs.index(weight), b.const(self._in_blocks(weight), name=weight.name))
                continue
            x = node.inputs[0]
            if x not in results:
                new.set_input(0, _rounded(b, values[x], self._grid(x)))
            for position, tensor in enumerate(self._rounded_weights(node, self._grid(results.get(x, x))), 1):
                new.set_input(position, b.const(tensor, name=getattr(node.inputs[position], "name", "")))
        return twin

    def _results(self, convolutions: Collection[Node]) -> dict[Value, Value]:
        """The values that the target's integer kernels give as levels, each with the one whose grid it has."""
        found: dict[Value, Value] = {}
        chosen = set(convolutions) if self._target.rounds_results else set()
        for node in self.graph if chosen else ():
            data = [x for x in node.inputs if x is not None]
            if node in chosen or (self._target.joins(node) and all(x in found for x in data)):
                result = _activated(node.output)
                picks = node.op.name == "pool" and node.attrs.kind == "max"
                found[result] = found[data[0]] if picks and result is node.output else result
        return found

    def _grid(self, value: Value) -> Grid:
        if value not in self._grids:
            spread = self._spreads[value]
            readers = [node for node, position in value.uses if node.op.name == "conv" and node.inputs[1].const]
            rows = [by_input_channel(node.inputs[1].const.array(), node.attrs.groups) for node in readers]
            importance = sum(((x**2).sum(1) for x in rows), np.zeros(len(spread.low)))
            # Where the value goes on to other ops too, any channel may matter.
            if self._target.rounds_results and len(readers) < len(value.uses):
                importance = np.ones(len(spread.low))
            self._grids[value] = best_grid(spread, importance, self._target.rounds_results)
        return self._grids[value]

    def _rounded_weights(self, node: Node, grid: Grid) -> tuple[Quantized, Quantized]:
        if (node, grid) not in self._weights:
            x, weight, bias = node.inputs
            shifts = bias.const.array() if bias else np.zeros(weight.shape[0], np.float32)
            self._weights[node, grid] = rounded_layer(
                weight.const.array(),
                shifts,
                node.attrs.groups,
                self._spreads[x],
                self._windows.get(node),
                grid,
                self._target.highest_weight,
            )
        return self._weights[node, grid]

    def _in_blocks(self, weight: Value) -> Quantized:
        assert weight.const is not None
        if weight not in self._blocks:
            # 4 bits in a table, and in an output layer that is tied to it, cost far more accuracy than they save space.
            is_table = any(user.op.name == "take" for user in weight.users)
            self._blocks[weight] = in_blocks(weight.const, 4 if self._precision == "w4" and not is_table else 8)
        return self._blocks[weight]


def _layer(node: Node, number: int) -> Layer | None:
    is_table = node.op.name == "take" and node.attrs.axis == 0 and node.inputs[0].rank == 2
    weight = _weight_of(node).const if is_table or node.op.weighted else None
    if weight is None or weight.dtype.kind != "f" or isinstance(weight, Quantized) or not weight.size:
        return None
    results = math.prod(map(sizes.typical, node.output.shape))
    arithmetic = 0 if is_table else results * weight.size // weight.shape[0]
    return Layer(node, node.origin.path or f"{node.op.name}_{number}", weight.size, arithmetic)


def _weight_of(node: Node) -> Value:
    return node.inputs[node.op.name != "take"]


def _convolutions(layers: Iterable[Layer]) -> list[Node]:
    return [layer.node for layer in layers if layer.node.op.name == "conv"]


def _activated(value: Value) -> Value:
    """Rounding to levels clips too, so it can do the work of a ReLU."""
    users = value.users
    return users[0].output if len(users) == 1 and users[0].op.name in ("relu", "clip") else value


def _rounded(b: Builder, x: Value, grid: Grid) -> Value:
    step, zero = np.float32(grid.step), (np.int8 if grid.low < 0 else np.uint8)(grid.zero)
    return b.dequantize(b.quantize(x, step, zero, grid.low, grid.high), step, zero)

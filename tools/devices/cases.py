"""What the sweep runs."""

import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from netferry.ir import Graph
from netferry.ops import evaluate
from netferry.readers.source import Source
from netferry.verify.examples import Example, sizes_of
from tools import random_graphs
from tools.cases import block_cases, convolution_cases, int8_cases, layer_cases, op_cases, strain_cases
from tools.cases.case_builder import built

SUITES = ("op", "layer", "strain", "int8", "graph")


class Case(NamedTuple):
    graph: Graph
    inputs: list[np.ndarray]
    expected: list[np.ndarray]
    description: str = ""

    @property
    def example(self) -> Example:
        return Example("given", self.inputs, sizes_of(self.graph, [array.shape for array in self.inputs]))


# Gets a folder for the model's file.
Make = Callable[[Path], Case]


def _built(build: Callable[[], tuple[Graph, list[np.ndarray]]], folder: Path) -> Case:
    graph, inputs = build()
    return Case(graph, inputs, evaluate(graph, inputs))


def _random(seed: int, folder: Path) -> Case:
    sample = random_graphs.graph(seed)
    # A .pt2 stores its input shapes; a trace does not.
    source = Source(sample.write_model(folder), tuple(sample.inputs) if sample.format == "pt" else None, None, None)
    return Case(source.read(), sample.inputs, sample.outputs, sample.description)


def cases(seeds: Iterable[int], draws: int) -> Iterator[tuple[str, Make]]:
    """Each layer family has `draws` cases with fixed sizes, and half as many with dynamic ones."""
    for name, build in op_cases.CASES.items():
        yield f"op.{name}", functools.partial(_built, build)
    families = layer_cases.FAMILIES | convolution_cases.FAMILIES
    for family in families:
        for dynamic in (False, True):
            for seed in range(draws // (1 + dynamic)):
                build = functools.partial(layer_cases.build, family, seed, dynamic, families)
                yield f"layer.{family}{'_dynamic' * dynamic}.{seed}", functools.partial(_built, build)
    for name, build in strain_cases.CASES.items():
        yield f"strain.{name}", functools.partial(_built, build)
    for name, layers in (int8_cases.CASES | block_cases.CASES).items():
        for dynamic in (False, True):
            build = functools.partial(built, layers, name, dynamic)
            yield f"int8.{name}{'_dynamic' * dynamic}", functools.partial(_built, build)
    for seed in seeds:
        yield f"graph.{seed}", functools.partial(_random, seed)

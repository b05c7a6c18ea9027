"""Each writer is a package that exports one `TARGET`. Nothing else about it is known outside."""

from __future__ import annotations

import importlib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from netferry import rewrite
from netferry.formats.pictures import PictureInput
from netferry.ir import Graph, Origin, Shape, Value, facts, pairs
from netferry.records import NamedTuple
from netferry.writers.lowering import Fork, Taken
from netferry.writers.plan import Integers, Plan, Planned

TARGETS = ("ncnn", "onnx", "pnnx")
# Gets the weight bytes written so far, and their total.
Progress = Callable[[int, int], None]


class Options(NamedTuple):
    precision: str = "fp32"
    plan: Plan = Plan()
    # A number, "min", or None for the default.
    opset: int | str | None = None
    # Source op -> "DOMAIN::Name".
    custom_ops: Mapping[str, str] = {}
    # The name of the ONNX external data file, which forces weights into it.
    external_data: str = ""
    # The ncnn release, as YYYYMMDD, that must run the files; None for the newest.
    ncnn_version: int | None = None
    # Whether the C++ header is among the files.
    cpp: bool = False
    # For --tune: the way to take at each fork, in place of the rule's. None if nothing is tuned.
    ways: Mapping[Fork, str] | None = None


class Port(NamedTuple):
    """An input or output. A dynamic size is its formula as text. `rows` bounds the ids that a table is indexed with."""

    name: str
    dtype: str
    shape: Sequence[int | str]
    rows: int | None = None

    @staticmethod
    def of(name: str, dtype: object, shape: Shape, rows: int | None = None) -> Port:
        return Port(name, str(dtype), [int(size) if hasattr(size, "__index__") else str(size) for size in shape], rows)

    def sized(self, examples: Mapping[str, int | None]) -> tuple[int, ...]:
        """An input's shape. Each size is a number, a symbol or, where a runtime merges axes, a product of those."""
        factors = [re.findall(r"\w+", str(size)) for size in self.shape]
        return tuple(math.prod(int(examples.get(factor) or factor) for factor in size) for size in factors)


def source_ports(graph: Graph) -> tuple[list[Port], list[Port]]:
    """The inputs and the outputs as the source has them."""

    def port(name: str, value: Value, is_complex: bool) -> Port:
        return Port.of(name, *(pairs.complex_type(value.type) if is_complex else value.type))

    outputs = enumerate(zip(graph.output_names, graph.outputs))
    return (
        [port(x.name, x, index in graph.complex_inputs) for index, x in enumerate(graph.inputs)],
        [port(name, y, index in graph.complex_outputs) for index, (name, y) in outputs],
    )


class Probe(NamedTuple):
    """Where a value of the lowered graph can be read in the runtime, for locating a divergence.

    Reshape what `tensor` holds to `factors`, transpose by `perm`, and reshape to the value's shape.
    """

    value: Value
    layer: str
    tensor: str
    factors: Shape | None = None
    perm: tuple[int, ...] | None = None


class Lowered(Protocol):
    # As the runtime names and stores them. After the source's inputs come those that take noise, if any.
    inputs: list[Port]
    outputs: list[Port]
    # Facts for the report, such as "layers" or "opset".
    details: dict[str, object]
    notes: list[str]
    warnings: Sequence[str]
    # The sizes for which the files hold: the graph's assumptions, and those that this lowering added.
    assumptions: list[facts.Assumption]
    # Why the runtime cannot run the result, such as a custom layer; empty if it can.
    unverifiable: str

    def probes(self) -> list[Probe]: ...

    def save(self, folder: Path, stem: str, progress: Progress | None = None) -> list[Path]:
        """Write the files, the main one first."""


@runtime_checkable
class Replannable(Lowered, Protocol):
    """A model whose runtime computes in fp16 unless a layer says otherwise."""

    # After `save`: by layer, the largest magnitude in its main weights.
    weight_scales: Mapping[str, float]

    def planned(self) -> list[Planned]: ...

    def replan(self, plan: Plan) -> None:
        """Layers and tensors keep their names."""


class Tunable(Lowered, Protocol):
    """The model of a target that reads `Options.ways`."""

    taken: Taken

    def origins(self) -> Mapping[str, Origin]:
        """By layer, the source's call that it was made for."""


@runtime_checkable
class WithHeader(Protocol):
    def header(self, stem: str, pictures: Sequence[PictureInput]) -> str:
        """C++ that loads and runs the files of this stem."""


class Written(NamedTuple):
    """What calling a converted model takes. `arrays` are its inputs as the source has them."""

    files: Sequence[str]
    arrays: Sequence[Port]
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    examples: Mapping[str, int | None]


class Stored(NamedTuple):
    """The layers whose main weights are of one kind."""

    layers: int
    parameters: int
    bytes: int


class Survey(NamedTuple):
    """What converted files hold. An empty shape is not known, and neither is what is None."""

    inputs: Sequence[Port]
    outputs: Sequence[Port]
    layers: int
    layer_types: Mapping[str, int]
    precision: str | None
    weights: Mapping[str, Stored] | None
    pins: Mapping[str, int]
    oldest_release: int
    needs_it_for: Sequence[str]
    notes: Sequence[str]


class Target(NamedTuple):
    name: str
    # What follows the stem in the main file's name.
    ending: str
    # The fields of Options that it reads.
    options: tuple[str, ...]
    # The module of `netferry.runtimes` that runs its files.
    runtime: str
    # May change the graph.
    lower: Callable[[Graph, Options], Lowered]
    # The ops that have a lowering of their own. The others decompose.
    native_ops: Callable[[], list[str]]
    # By language, a few lines that call the model.
    usage: Callable[[Written], dict[str, str]]
    # False for a format that is read and trained again, and so keeps its weights as they were.
    fuses: bool = True
    # Whether a module that --module-op keeps can be one operator.
    keeps_modules: bool = True
    # Whether apps run its files in fp16, so that they are checked that way too. Its models are Replannable.
    has_devices: bool = False
    # None if its models are not quantised.
    integers: Integers | None = None
    # Whether a weight that several layers use is in the file once, so long as nothing is folded into it.
    shares_weights: bool = False
    # For a format that is not also a source: reads its main file, given the ranks of the inputs that are known.
    survey: Callable[[Path, Mapping[str, int]], Survey] | None = None
    # Whether it can generate text. Its package then has `generator.GENERATOR`.
    generates: bool = False


class Converted(NamedTuple):
    """One target's part of a conversion. `graph` is the graph as lowered."""

    target: Target
    options: Options
    graph: Graph
    lowered: Lowered

    @property
    def precision(self) -> str:
        """Where files keep the source's dtypes, fp16 must not loosen their check."""
        return self.options.precision if "precision" in self.target.options else "fp32"

    def header(self, stem: str, pictures: Sequence[PictureInput]) -> str:
        """Empty for a target that has none."""
        return self.lowered.header(stem, pictures) if isinstance(self.lowered, WithHeader) else ""


def target(name: str) -> Target:
    return importlib.import_module(f"netferry.writers.{name}").TARGET


def lower(simplified: Graph, target: Target, options: Options) -> Converted:
    """The symbols are left as they were, so that what one target assumes does not restrict another."""
    with facts.Checkpoint(simplified.symbols()):
        if target.fuses:
            rewrite.fuse(simplified, keep_shared=target.shares_weights)
        return Converted(target, options, simplified, target.lower(simplified, options))

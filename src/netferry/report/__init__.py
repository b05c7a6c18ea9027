"""What netferry reports, as typed objects. Their field names are the JSON's keys, and None leaves a key out."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from netferry._version import __version__
from netferry.formats.pictures import PictureInput
from netferry.ir import Graph, wording
from netferry.readers.fixing import described
from netferry.readers.source import Source
from netferry.records import NamedTuple
from netferry.verify.results import Verdict
from netferry.writers import Converted, Port, source_ports

if TYPE_CHECKING:
    from netferry.precision.quantizing.results import Quantization
    from netferry.tuning.results import Tuning

FORMAT_VERSION = 1


class SourceName(NamedTuple):
    name: str
    framework: str
    fingerprint: str | None = None


class Binding(NamedTuple):
    """An input or output, as the source has it and as the runtime does."""

    name: str
    dtype: str
    shape: Sequence[int | str]
    runtime_name: str
    runtime_dtype: str
    runtime_shape: Sequence[int | str]
    rows: int | None = None

    @staticmethod
    def of(own: Port, held: Port) -> "Binding":
        return Binding(own.name, own.dtype, own.shape, *held)

    def ports(self) -> tuple[Port, Port]:
        return Port(self.name, self.dtype, self.shape), Port(*self[3:])


class Carried(NamedTuple):
    """A part of the state. `initial` is the number that fills it at the start, or else says what does."""

    name: str
    dtype: str
    shape: Sequence[int]
    initial: float | str

    @staticmethod
    def of(name: str, array: np.ndarray) -> "Carried":
        low, high = (array.min().item(), array.max().item()) if array.size else (0, 0)
        initial = f"from {low:.4g} to {high:.4g}" if low < high else low if math.isfinite(low) else str(low)
        return Carried(name, str(array.dtype), list(array.shape), initial)


class Delivery(NamedTuple):
    """One target's files, and what came of checking them."""

    files: Sequence[str]
    precision: str
    inputs: Sequence[Binding] | None = None
    outputs: Sequence[Binding] | None = None
    details: Mapping[str, object] | None = None
    notes: Sequence[str] | None = None
    check: Verdict = Verdict("skipped")
    quantization: "Quantization | None" = None
    # The further inputs, which take random numbers.
    noise: Sequence[Port] | None = None
    tuning: "Tuning | None" = None
    # The inputs that take the state, and the outputs that give the next.
    state_inputs: Sequence[Binding] | None = None
    state_outputs: Sequence[Binding] | None = None
    # The inputs that take ones, as many as a size that the net has computed.
    late_inputs: Sequence[Port] | None = None


class Model(NamedTuple):
    """What every report on a model starts with."""

    format_version: int
    netferry: str
    source: SourceName
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    dynamic_sizes: Mapping[str, int | None]
    assumptions: Sequence[str]
    notes: Sequence[str]
    warnings: Sequence[str]
    pictures: Sequence[PictureInput] | None = None
    # The assumptions, in words where they have some.
    conditions: Sequence[str] | None = None
    metadata: Mapping[str, str] | None = None
    fixed: Mapping[str, object] | None = None
    method: str | None = None
    state: Sequence[Carried] | None = None
    task: str | None = None

    @staticmethod
    def of(source: Source, graph: Graph, fingerprint: str | None = None) -> "Model":
        name = type(source.module).__name__ if source.path is None else source.path.name
        inputs, outputs = source_ports(graph)
        return Model(
            FORMAT_VERSION,
            __version__,
            SourceName(name, source.framework, fingerprint),
            inputs[: len(graph.own_inputs)],
            outputs[: len(graph.own_outputs)],
            {symbol.name: symbol.example for symbol in graph.symbols()},
            list(dict.fromkeys(map(str, graph.assumptions()))),
            list(dict.fromkeys(graph.notes)),
            list(dict.fromkeys(source.warnings)),
            source.picture_inputs(graph) or None,
            wording.conditions(graph.assumptions()) or None,
            graph.metadata or None,
            {name: described(value) for name, value in source.fixed.items()} or None,
            source.method,
            [Carried.of(*part) for part in graph.state.items()] or None,
        )

    def delivery(
        self,
        result: Converted,
        files: Sequence[Path],
        check: Verdict,
        quantization: "Quantization | None" = None,
        tuning: "Tuning | None" = None,
    ) -> Delivery:
        lowered, state = result.lowered, [Port(*part[:3]) for part in self.state or ()]
        further = lowered.inputs[len(self.inputs) + len(state) :]
        return Delivery(
            [file.name for file in files],
            result.precision,
            list(map(Binding.of, self.inputs, lowered.inputs)),
            list(map(Binding.of, self.outputs, lowered.outputs)),
            lowered.details,
            list(dict.fromkeys(lowered.notes)),
            check,
            quantization,
            [port for port in further if "noise" in port.name] or None,
            tuning,
            list(map(Binding.of, state, lowered.inputs[len(self.inputs) :])) or None,
            list(map(Binding.of, state, lowered.outputs[len(self.outputs) :])) or None,
            [port for port in further if "noise" not in port.name] or None,
        )


class Report(NamedTuple):
    """Of `convert` or `verify`. In JSON, the model's fields stand at the top level."""

    model: Model
    verified: bool
    targets: Mapping[str, Delivery]

    @staticmethod
    def of(model: Model, targets: Mapping[str, Delivery]) -> "Report":
        return Report(model, all(entry.check.status == "passed" for entry in targets.values()), targets)

"""What the commands that convert nothing report: `inspect`, `bench` and `ops`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from netferry.errors import Gap
from netferry.report import Model, SourceName
from netferry.writers import Survey


class Fit(NamedTuple):
    """Whether a target could take the model."""

    converts: bool
    details: Mapping[str, object] | None = None
    notes: Sequence[str] | None = None
    message: str | None = None
    gaps: Sequence[Gap] | None = None


class Inspection(NamedTuple):
    model: Model
    ops: Mapping[str, int]
    modules: Sequence[str]
    parameters: int
    parameter_bytes: int
    flops: int
    targets: Mapping[str, Fit]


class Surveyed(NamedTuple):
    """Of `inspect` on converted files. In JSON, the survey's fields stand at the top level."""

    format_version: int
    netferry: str
    source: SourceName
    survey: Survey
    # What the source calls the inputs and outputs, if a report says so.
    source_names: Mapping[str, str]


class Latency(NamedTuple):
    median: float
    min: float
    max: float


class TypeTime(NamedTuple):
    type: str
    count_: int
    ms: float


class LayerTime(NamedTuple):
    layer: str
    type: str
    ms: float


class Benchmark(NamedTuple):
    runtime: str
    threads: int
    runs: int
    shapes: Sequence[Sequence[int]]
    ms: Latency
    types: Sequence[TypeTime]
    layers: Sequence[LayerTime]


class Support(NamedTuple):
    """Each framework's ops that can be read, and how each of netferry's own ops reaches each target."""

    sources: Mapping[str, Sequence[str]]
    ops: Mapping[str, Mapping[str, str]]

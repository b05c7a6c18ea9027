"""What tuning measured and chose, as the report holds it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Choice(NamedTuple):
    """For the nodes or layers at one fork. `ms` has each way's time for them all, with what it costs other layers."""

    op: str
    operands: str
    attributes: str
    modules: Sequence[str]
    untuned: str
    chosen: str
    ms: Mapping[str, float]


class Timing(NamedTuple):
    """Medians of the whole model, with and without the ways that won for their own layers."""

    threads: int
    fp16: bool
    runs: int
    untuned_ms: float
    tuned_ms: float


class Tuning(NamedTuple):
    """`status` is "faster", or "unchanged" if the files are those that the rules alone give."""

    status: str
    message: str
    device: str
    shapes: Sequence[Sequence[int]]
    timings: Sequence[Timing] = ()
    choices: Sequence[Choice] = ()

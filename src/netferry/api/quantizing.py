"""The step of a conversion that follows the float model's check: int8 or block weights, for each target."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import cast

from netferry import rewrite, writers
from netferry.api.lowering import Lower, Made
from netferry.api.options import Options
from netferry.errors import InputError
from netferry.ir import Graph, facts
from netferry.ops.quantization import landmarks
from netferry.precision.quantizing.accuracy import DEFAULT_BUDGET
from netferry.precision.quantizing.bench import Bench
from netferry.precision.quantizing.job import Aim, Job
from netferry.precision.quantizing.results import Quantization
from netferry.precision.quantizing.split import Split
from netferry.readers.example_sets import examples_for
from netferry.readers.source import Source
from netferry.verify.checking import Checker
from netferry.verify.shipping import Fleet, Shipping

_LITTLE = 0.5


class Quantizing:
    """Create this before the graph is lowered: it keeps a copy, and looks at the examples before any slow step."""

    def __init__(
        self, options: Options, source: Source, graph: Graph, rules: Sequence[rewrite.Rule], stack: ExitStack
    ) -> None:
        self._options, self._source, self._graph = options, source, graph.copy()
        rewrite.simplify(self._graph, rules)
        self._examples: Split | None = None
        if options.calibrate is not None:
            given = stack.enter_context(examples_for(options.calibrate, graph, source.pictures))
            source.warnings += given.warnings
            source.takes_pictures |= given.has_pictures
            self._examples = Split.of(given)
        budget = DEFAULT_BUDGET if options.budget is None and options.precision == "int8" else options.budget
        self._aim = Aim(budget, options.metric)

    def measures(self, floats: writers.Converted) -> bool:
        """Whether the float model is run, to compare with."""
        if floats.lowered.unverifiable and self._examples is not None:
            raise InputError(
                f"--calibrate must run the model, but {floats.lowered.unverifiable}. Cut it with --output."
            )
        return not floats.lowered.unverifiable and (self._options.verify or self._examples is not None)

    def quantized(
        self,
        floats: Made,
        checker: Checker | None,
        stem: str,
        write: Callable[[writers.Converted], Sequence[Path]],
        lower: Lower,
    ) -> Made:
        target, options = floats.result.target, floats.result.options._replace(precision=self._options.precision)
        job, verdict, measures = (
            Job(self._graph, target, options, self._aim),
            floats.verdict,
            self.measures(floats.result),
        )
        with ExitStack() as stack:
            if measures:
                shipping = Shipping(release=options.ncnn_version)
                fleet = checker.fleets[target] if checker else stack.enter_context(Fleet(target, shipping, own=True))
                examples = self._examples or Split.like(cast(Checker, checker).trials[0], self._graph)
                job.choose(Bench(fleet.plain, floats.result, floats.files[0].parent / "trials"), examples)
            result = lower(job.graph(), target, options)
            for assumption in result.lowered.assumptions:
                facts.assume(assumption)
            written = result, write(result)
            if measures:
                job.measure(written, floats[:2])
                verdict = job.check(checker, verdict, written, stem) if checker else verdict
        outcome = job.outcome()
        doubts = _doubts(outcome, f"{options.precision} {target.name}")
        if not outcome.layers and landmarks(self._graph):
            doubts = [f"The source is quantised already. Its {target.name} model keeps those scales; drop --precision."]
        self._source.warnings += [*result.lowered.warnings, *doubts]
        if outcome.budget is not None and outcome.error is not None and not outcome.error <= outcome.budget:
            message = f"The {target.name} model costs {outcome.error:.3g}, above the budget of {outcome.budget:g}"
            ending = "." if outcome.layers else ", with every layer in float. metric= must give 0 for no loss."
            verdict = verdict._replace(status="failed", message=message + ending)
        return Made(*written, verdict, outcome)


def _doubts(outcome: Quantization, what: str) -> list[str]:
    if max(outcome.arithmetic, outcome.weights) < _LITTLE:
        by_budget = outcome.budget is not None and any(layer.by_budget for layer in outcome.floats)
        return [
            f"Little of the {what} model could be quantised: {outcome.arithmetic:.0%} of its arithmetic."
            + " A higher --budget allows more." * by_budget
        ]
    if (figures := outcome.figures) and figures.ms >= figures.float_ms:
        return [f"The {what} model is not faster than fp32 on this machine. It saves only space here."]
    return []

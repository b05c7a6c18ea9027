"""One converted model's check: judging each run, and saying what came of it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np

from netferry.errors import InputError, UnsupportedError
from netferry.ir import Graph, Value
from netferry.ops import evaluate
from netferry.ops.noise import is_noisy
from netferry.progress import stage
from netferry.readers.squeezes import with_kept_axes
from netferry.runtimes.runtime import Arrays, Imitation, Runtime, Streamed
from netferry.runtimes.worker import RuntimeFailure
from netferry.verify import (
    choices,
    comparison,
    divergence,
    parts,
    phases,
    rankings,
    recorded,
    rounding,
    steps,
    streams,
    tails,
    work,
)
from netferry.verify.examples import STYLES, Example, generate
from netferry.verify.late_sizes import leaves_empty
from netferry.verify.results import LayerError, OutputError, Run, Verdict
from netferry.verify.truth import DESCRIPTIONS, Trial, Truth
from netferry.writers import Probe

_CONTRAST_SEED = 99
_EMPTY = "cannot hold an empty tensor"
_SAME = comparison.TOLERANCES["fp32"]
# (example, the errors of the wrong outputs, threshold) -> the first layer that differs
Search = Callable[[Example, dict[int, float], float], LayerError | None]


class Check:
    """`graph` is the source as read. `probes` gives the writer's probes, if netferry wrote the model.

    `limit` is the user's own tolerance.
    """

    def __init__(
        self,
        label: str,
        runtime: Runtime,
        graph: Graph,
        precision: str,
        probes: Callable[[], Sequence[Probe]] = list,
        limit: float | None = None,
    ) -> None:
        self.label, self.runtime, self.graph, self.probes = label, runtime, graph, probes
        usual, self.limit = comparison.tolerance_for(graph, precision), limit
        self.is_halved = usual > _SAME
        # A device runs the model just as an app would.
        runtime.frugal = not runtime.device.fp16 and work.has_large_tensors(graph)
        runtime.noisy = is_noisy(graph)
        # The imitation only estimates fp16, so a limit that was meant for fp32 must not make it warn.
        self.tolerance = usual if limit is None else max(limit, usual) if isinstance(runtime, Imitation) else limit
        self.in_steps = steps.applies(graph)
        self.runs: list[Run] = []
        self._extra_runs = 0
        self._refused: Trial | None = None
        self.warnings: list[str] = []
        # After a failure: its trial, what the runtime gave (None if it did not run), and the lines that explain it.
        self.failed: Trial | None = None
        self.actual: list[np.ndarray] | None = None
        self.lines: list[str] = []
        # The scales of the parts in the trial that was judged last.
        self._shares: Sequence[np.ndarray | None] = ()
        # What locating a failure adds to the verdict.
        self.findings = Verdict("")

    def repeat(self, trials: Sequence[Trial]) -> Check:
        """Run and judge trials whose outputs are known, until one fails."""
        for trial in trials:
            if not self.failed and self.takes(trial.example):
                self.runtime.start(trial.example.inputs)
                self.collect(trial)
                self.judge(trial)
        return self

    def takes(self, example: Example) -> bool:
        """Larger values would amplify the rounding of fp16 beyond any limit."""
        return example.kind != "larger values" or not self.is_halved

    @property
    def error(self) -> float:
        """The worst of any run and output."""
        errors = [output.error for run in self.runs for output in run.outputs or ()]
        return max(errors, default=math.nan) if self.actual is not None else math.inf

    def collect(self, trial: Trial, work_seconds: float = 0) -> None:
        """Wait for the run that the runtime has started."""
        inputs = trial.example.inputs
        shapes = [list(array.shape) for array in inputs[: len(self.graph.own_inputs)]]
        call = len(inputs.calls) if isinstance(inputs, Streamed) else None
        self.runs.append(Run(trial.example.kind, shapes, trial.judge, call=call))
        self._extra_runs += trial.example.extra
        try:
            results = self.runtime.finish(trial.expected, work_seconds)
            self.actual = with_kept_axes(self.graph, results, [array.shape for array in trial.expected])
        except RuntimeFailure as failure:
            is_empty = _EMPTY in str(failure) and leaves_empty(self.graph, trial.example.inputs)
            if is_empty and len(self.runs) > 1 and trial.example.kind != "given":
                # The files refuse such inputs, as they should, and nobody asked for these.
                self.runs.pop()
                self._extra_runs -= trial.example.extra
                self._refused = trial
                return
            self.failed, self.actual, self.lines = trial, None, [f"{self._where()} {failure}"]
            self.lines += ["It is empty in the source too. Give --input FILE.npy for which it is not."] * is_empty

    def _runtime_name(self) -> str:
        """With the device, if that is not simply this machine with its installed packages."""
        device = self.runtime.device
        return self.runtime.name + (f" ({device.description})" if device.description else "")

    def _device(self) -> str:
        return f" with its default options on {self.runtime.device}" if self.runtime.device.fp16 else ""

    def _where(self) -> str:
        return f"In {self.runtime.name}{self._device()}, on {self.runs[-1]}, the {self.label} model"

    def judge(self, trial: Trial) -> None:
        """Compare what `collect` got."""
        if self.actual is None or trial is self._refused:
            return
        names, where = self.graph.output_names, self._where()
        self._shares = trial.parts(self.graph).shares(self.actual, self.tolerance)
        differences = self._differences(self.actual, trial.expected)
        problems, excuse = self._problems(differences), ""
        if len(self.actual) != len(trial.expected):
            problems = [f"  it has {len(self.actual)} output(s), expected {len(trial.expected)}"]
        elif problems and self._judged_in_steps(trial, self.actual, differences):
            return
        elif problems and (own := self._with_own_phases(trial, self.actual)):
            differences, excuse = own
        elif problems and (outcome := self._in_own_order(trial, self.actual)):
            differences = list(outcome.differences)
            if outcome.passes:
                excuse = "; ".join(filter(None, [rankings.EXCUSE, outcome.excuse]))
            else:
                problems = [f"{line} (in the runtime's own order)" for line in self._problems(differences)]
                excuse = self._excuse(trial, self.actual)
        elif problems:
            excuse = self._excuse(trial, self.actual)
        errors = [OutputError(name, difference.error) for name, difference in zip(names, differences)]
        self.runs[-1] = self.runs[-1]._replace(outputs=errors)
        if excuse:
            self.runs[-1] = self.runs[-1]._replace(excused=excuse)
            trial.excused[self.runtime] = self.actual
            if not trial.example.extra and not any(warning.endswith(f"{excuse}.") for warning in self.warnings):
                where = f"In {self.runtime.name}{self._device()}"
                self.warnings.append(f"{where},{problems[0][1:]}. This passes because {excuse}.")
        elif problems:
            self.failed, self.lines = trial, [f"{where} does not match {DESCRIPTIONS[trial.judge]}:", *problems[:8]]

    def _problems(self, differences: Sequence[comparison.Difference]) -> list[str]:
        names = [f"output {name!r}" for name in self.graph.output_names]
        names += [f"the operand of {node.origin.op} at {node.origin}" for node in rankings.nodes_of(self.graph)]
        return [f"  {name} {problem}" for name, (_, problem) in zip(names, differences) if problem]

    def _is_strict(self, trial: Trial) -> bool:
        return self.limit is not None and not trial.example.extra

    def _winding(self) -> set[Value]:
        """The phases, if the model has any, and then all else whose last bits count."""
        found = phases.accumulated(self.graph)
        return found and found | rounding.decisive_values(self.graph)

    def _with_own_phases(self, trial: Trial, actual: Arrays) -> tuple[list[comparison.Difference], str] | None:
        """The comparison with the source when that takes the runtime's phases, and its excuse, if it passes."""
        if isinstance(self.runtime, Imitation) or not (decisive := self._winding()):
            return None
        with suppress(InputError, UnsupportedError, RuntimeFailure):
            case = self.graph, trial.example, decisive, self.tolerance, self.probes(), self.runtime.read
            replayed, held = rounding.replayed_from(*case)
            differences, excuse = self._differences(actual, replayed), phases.EXCUSE
            if self._problems(differences):
                excuse += f"; {rounding.AMPLIFIED}"
                if self._is_strict(trial) or not rounding.is_amplified(
                    self.graph, held, actual, replayed, self.tolerance, list
                ):
                    return None
            return (differences, excuse) if trial.continues(self.graph, decisive, self.tolerance) else None
        return None

    def _in_own_order(self, trial: Trial, actual: Arrays) -> rankings.Outcome | None:
        """The comparison with the source when that takes the runtime's rankings. None if that cannot be had."""
        imitates, strict = isinstance(self.runtime, Imitation), self._is_strict(trial)
        # In the imitation, indices that are an output merit a warning if they change.
        if not rankings.nodes_of(self.graph) or (imitates and any(x.dtype.kind != "f" for x in actual)):
            return None
        with suppress(InputError, UnsupportedError, RuntimeFailure):
            if trial.follows(self.graph, self.tolerance, strict):
                run = rankings.in_runtime(self.graph, trial.example, actual, self.probes(), self.runtime.read)
                return rankings.judged(self.graph, trial.example, run, self.tolerance, strict, lenient=not imitates)
        return None

    def _judged_in_steps(self, trial: Trial, actual: Arrays, differences: Sequence[comparison.Difference]) -> bool:
        """False if that does not apply, or cannot be done. The user's own limit replaces it."""
        imitates = isinstance(self.runtime, Imitation)
        if not self.in_steps or (self._is_strict(trial) and not imitates):
            return False
        layers = None
        try:
            ratios = trial.spread(self.graph).ratios(actual, self.tolerance, self._shares)
            judged = list(zip(self.graph.output_names, differences, ratios))
            problems = [
                f"  output {name!r} {difference.problem}. {steps.excess(ratio)}"
                for name, difference, ratio in judged
                if ratio > steps.LIMIT and difference.problem
            ]
            if not imitates and (problems or not (trial.example.extra or self.runtime.device.fp16)):
                case = self.graph, trial.example, self.probes(), self.runtime.read, self.tolerance
                layers = steps.layer_by_layer(*case)
        except (InputError, UnsupportedError, RuntimeFailure):
            return False
        if layers and layers.first:
            self.findings = self.findings._replace(first_difference=layers.first)
            inner = f"  inside, {layers.first.layer} differs by {layers.first.error:.1e} of its largest magnitude"
            problems = problems or [f"{inner}. {steps.excess(layers.ratio)}"]
        elif problems and (
            rankings.nodes_of(self.graph) or (trial.example.extra and self._excuse(trial, list(actual)))
        ):
            return False
        outputs = [OutputError(name, difference.error, ratio) for name, difference, ratio in judged]
        self.runs[-1] = self.runs[-1]._replace(outputs=outputs, layers_compared=layers.compared if layers else None)
        if problems:
            self.failed = trial
            self.lines = [f"{self._where()} does not match {DESCRIPTIONS[trial.judge]}:", *problems[:8]]
        elif layers and not layers.compared and not self.warnings and self.error > steps.TELLING_ERROR:
            self.warnings.append(
                f"On these inputs, other roundings alone move the source's outputs by {self.error:.1e}, so the check "
                "proves little. Give a real --input FILE.npy."
            )
        return True

    def _differences(self, actual: Arrays, expected: Arrays) -> list[comparison.Difference]:
        return [
            comparison.compare_parts(got, wanted, shares if wanted.shape == like.shape else None, self.tolerance)
            for got, wanted, shares, like in zip(actual, expected, self._shares, self.actual or ())
        ]

    def _excuse(self, trial: Trial, actual: list[np.ndarray]) -> str:
        # The imitation can only warn, and a near-tie that falls the other way merits that.
        if isinstance(self.runtime, Imitation):
            return ""
        weigh = partial(parts.weighed, shares=self._shares, like=trial.expected)
        strict = self._is_strict(trial)
        with suppress(InputError, UnsupportedError, RuntimeFailure):
            if (decisive := self._winding()) and trial.continues(self.graph, decisive, self.tolerance) is False:
                return ""  # Noise moves all of such a model's output, and so would excuse a misreading too.
            is_telling = rankings.nodes_of(self.graph) and rankings.decide_alone(self.graph) and not trial.example.extra
            if is_telling and trial.follows(self.graph, self.tolerance, strict) is False:
                return ""  # The source was misread, which no order explains.
            case = self.graph, trial.example, actual, trial.expected, self.tolerance, self.probes(), self.runtime.read
            found = choices.excuse(*case, weigh) or rounding.excuse(*case, strict, weigh)
            return found or ("" if strict else tails.excuse(*case, weigh))
        return ""

    def locate(self, truth: Truth, search: Search | None = None) -> None:
        """After a failure, add the first layer that differs. `search` finds it in a model that has no probes."""
        if self.failed is None or self.actual is None:
            return
        if self.runs[-1].layers_compared is not None:
            # Errors pile up from layer to layer by rounding alone, so only the comparison in steps can name one.
            first = self.findings.first_difference
            self.lines += divergence.explain(first, []) if first else []
            return
        example, expected, judge = self.failed.example, self.failed.expected, self.failed.judge
        with self.diagnosing(), stage("Looking for the first layer that differs"):
            reference = expected if judge == "reference" else evaluate(self.graph, example.inputs)
            first, layers = None, {}
            if (moved := rounding.sensitivity(self.graph, example)) > self.tolerance:
                self.lines.append(
                    f"On these inputs, float32 rounding alone moves the source's outputs by {moved:.1e}. "
                    "A real --input FILE.npy may be better conditioned."
                )
            if wrong := self._wrong(self.actual, reference):
                if search:
                    first = search(example, wrong, self.threshold(wrong))
                else:
                    layers = self.layer_errors(example)
            elif judge != "reference" and (wrong := self._wrong(reference, expected)):
                cause = "those files come from other inputs or weights, or " if judge == "expect" else ""
                cause = "those files come from other noise, or " if cause and self.runtime.noisy else cause
                self.lines.append(f"It does match the graph as read, so {cause}netferry misread the source.")
                layers = divergence.reference_errors(self.graph, truth.inner_values(self.graph, self.failed), example)
            if layers:
                ends = [self.graph.outputs[index] for index in wrong]
                first = divergence.first_diverging(self.graph, layers, ends, self.threshold(wrong), self.mixed)
                self.findings = self.findings._replace(layers=list(layers.values()))
                self.lines += (
                    [] if first else ["Every inner layer that can be read agrees, so the fault is at the end."]
                )
            if first:
                self.findings = self.findings._replace(first_difference=first)
                self.lines += divergence.explain(first, list(layers.values()))

    @property
    def mixed(self) -> set[Value]:
        """The values on the way to an output that is wrong in a small part, from where its parts are put together."""
        return parts.after_last_sums([x for x, shares in zip(self.graph.outputs, self._shares) if shares is not None])

    def _wrong(self, actual: Arrays, expected: Arrays) -> dict[int, float]:
        """The error of each output that differs."""
        differences = self._differences(actual, expected) if len(actual) == len(expected) else []
        return {index: error for index, (error, problem) in enumerate(differences) if problem}

    def threshold(self, wrong: dict[int, float]) -> float:
        """The error from which a layer counts as differing. Errors often grow, so it may be below the limit."""
        lowest = self.tolerance / (10 if self.tolerance < 1e-3 else 2)
        return max(lowest, min(self.tolerance, min(wrong.values()) / 10))

    def layer_errors(self, example: Example) -> dict[Value, LayerError]:
        layers = divergence.layer_errors(self.graph, self.probes(), self.runtime.read, example)
        self.findings = self.findings._replace(layers=list(layers.values()))
        return layers

    @contextmanager
    def diagnosing(self) -> Iterator[None]:
        """The verdict stands even if looking for its cause fails."""
        try:
            yield
        except (InputError, UnsupportedError, RuntimeFailure, MemoryError) as error:
            self.lines.append(f"The cause could not be traced: {error}")

    def verdict(self) -> Verdict:
        return self.findings._replace(
            status="failed" if self.failed else "not run" if self.runtime.reads_back else "passed",
            message="\n".join(self.lines) if self.failed else self._success_text(),
            runtime=self._runtime_name(),
            tolerance=self.tolerance,
            tolerance_given=self.limit is not None or None,
            runs=self.runs,
        )

    def limit_text(self, error: float) -> str:
        """What the error was held to."""
        if self.failed or not error > self.tolerance:
            return f"limit {comparison.limit_text(self.tolerance)}"
        return "excused below" if any(run.excused for run in self.runs) else "judged in quantisation steps"

    def _success_text(self) -> str:
        judges = dict.fromkeys(run.compared_with for run in self.runs)
        runs, later = ([run for run in self.runs if (run.inputs == "later call") == kind] for kind in (False, True))
        own = len(runs) - self._extra_runs
        # Where the source itself is unstable on the sweep's inputs, the error says nothing about the conversion.
        counted = [*runs[:own], *later, *(run for run in runs[own:] if not run.excused)]
        worst = max((output.error for run in counted for output in run.outputs or ()), default=math.nan)
        kinds = [run.inputs for run in runs[own:]]
        shapes = kinds.count("unseen shape")
        inputs = [*map(str, runs[:own]), *[f"{shapes} more shape{'s' * (shapes > 1)}"] * bool(shapes)]
        inputs += ["larger values"] * ("larger values" in kinds)
        inputs += [f"a stream of {len(later) + 1} calls"] * bool(later)
        lead = "Not run in PyTorch, its runtime. Checked by" if self.runtime.reads_back else "Verified in"
        text = (
            f"{lead} {self._runtime_name()} against {' and '.join(DESCRIPTIONS[judge] for judge in judges)}: "
            f"error {worst:.1e} ({self.limit_text(worst)}) on {', and '.join(inputs)}."
        )
        text += " Both sides were given the same noise." * (self.runtime.noisy and "expect" not in judges)
        text += f"\n{steps.summary(counted)}" if self.in_steps and self.limit is None else ""
        blind = "\nThat cannot catch a misread source; --against framework and --expect can."
        return text + (blind if list(judges) == ["reference"] else "")


def run_trials(checks: Sequence[Check], truth: Truth, graph: Graph) -> list[Trial]:
    """Run every model on every example, until it fails: side by side with the source, or in turns to spare memory."""

    def passing(example: Example | None = None) -> list[Check]:
        return [check for check in checks if check.failed is None and (example is None or check.takes(example))]

    def launch(check: Check, example: Example) -> None:
        check.runtime.start(example.inputs)
        if not trials and check is checks[0]:
            # The runtime is faster than the source, so it has time to show whether the inputs matter at all.
            check.runtime.start(generate(graph, example.sizes, STYLES[0], _CONTRAST_SEED), queued=True)

    def start(example: Example) -> None:
        for check in passing(example):
            if not check.runtime.frugal:
                launch(check, example)

    trials, began, responds = list[Trial](), time.monotonic(), True
    truth.tries_larger_values = not all(check.is_halved for check in checks)
    conditions = [condition for check in checks for condition in recorded.conditions(check.runtime.files[0])]
    with stage("Checking against the source") as advance:
        planned = partial(streams.trials, truth) if graph.state else truth.trials
        for trial in planned(graph, start, conditions) if checks else ():
            seconds = time.monotonic() - began
            for check in passing(trial.example):
                if check.runtime.frugal:
                    launch(check, trial.example)
                check.collect(trial, seconds)
                if not trials and check is checks[0] and graph.inputs and check.actual is not None:
                    with suppress(RuntimeFailure):
                        responds = not comparison.all_agree(check.runtime.finish(trial.expected), check.actual, _SAME)
            trials.append(trial)
            for check in passing(trial.example):
                check.judge(trial)
            advance()
            if not passing():
                break
    weaknesses = _weak_outputs(graph, [trial for trial in trials if not trial.example.extra]) or (
        [] if responds or not passing() else ["Other inputs give the same outputs"]
    )
    for weakness in weaknesses:
        warning = f"{weakness}, so the check proves little. Give a real --input FILE.npy, and use trained weights."
        truth.source.warnings.append(warning)
        for check in checks:
            check.lines += [warning] if check.failed else []
    return trials


def _weak_outputs(graph: Graph, trials: Sequence[Trial]) -> list[str]:
    found = []
    for index, name in enumerate(graph.output_names[: len(graph.own_outputs)]):
        reasons = [comparison.weakness(x, _SAME) for trial in trials for x in trial.expected[index : index + 1]]
        if reasons and all(reasons):
            found.append(f"Output {name!r} {reasons[0]} on these inputs")
    return found

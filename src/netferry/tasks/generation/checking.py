"""Checking a generator's files: the logits at each step, given the source's tokens, and the script's own tokens."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from netferry.progress import stage
from netferry.runtimes.runtime import Runtime
from netferry.runtimes.worker import RuntimeFailure
from netferry.tasks.generation.trials import Trial
from netferry.verify.comparison import compare, limit_text
from netferry.verify.results import OutputError, Run, Verdict

Seen = Sequence[tuple[str, Mapping[str, tuple[float, float]]]]
# What a step may take on a desktop, for each byte of the files.
_SECONDS_PER_BYTE = 2e-8


class Outcome(NamedTuple):
    """`problem` continues "The model ...", and is empty after a pass. `logits` has those of each trial that ran."""

    error: float
    problem: str
    runs: Sequence[Run]
    logits: Sequence[np.ndarray] = ()
    ms: float = math.inf
    seen: Seen = ()


class Judge:
    """Runs the files on one runtime. With `tokens`, the script also generates by itself."""

    def __init__(self, runtime: Runtime, files: Sequence[Path], tolerance: float, truth: str = "transformers") -> None:
        runtime.load(files)
        self.runtime, self.tolerance, self._truth = runtime, tolerance, truth
        self._model = runtime.path(files[-1]), runtime.edition, runtime.script_options | {"threads": 1}
        self._seconds = runtime.patience(_SECONDS_PER_BYTE * sum(file.stat().st_size for file in files))

    def outcome(
        self, trials: Sequence[Trial], tokens: bool = False, rounded: Mapping[str, Mapping[str, float]] = {}
    ) -> Outcome:
        found = Outcome(0, "", [])
        with stage(f"Generating on {self.runtime.device.description or self.runtime.name}", len(trials)) as advance:
            for trial in trials:
                run = Run(trial.kind, trial.shapes, self._truth)
                try:
                    job = self._model, trial.source, trial.prompt, trial.fed, rounded
                    logits, ms, seen = self.runtime.worker.call(self._seconds, "generation.follow", *job)
                    error, problem = self._difference(logits, trial)
                    problem = problem or (self._other_token(trial) if tokens else "")
                except RuntimeFailure as failure:
                    return found._replace(error=math.inf, problem=f"{failure}, for {trial}", runs=[*found.runs, run])
                found = Outcome(
                    max(found.error, error),
                    found.problem or problem,
                    [*found.runs, run._replace(outputs=[OutputError("logits", error)])],
                    [*found.logits, logits],
                    min(found.ms, ms),
                    [*found.seen, *seen],
                )
                advance()
        return found

    def _difference(self, logits: np.ndarray, trial: Trial) -> tuple[float, str]:
        """The trial's logits may be only the last."""
        steps = list(enumerate(logits))[-len(trial.logits) :]
        differences = {step: compare(got, wanted, self.tolerance) for (step, got), wanted in zip(steps, trial.logits)}
        wrong = [
            f"at step {step + 1} after {trial}, the output {x.problem}" for step, x in differences.items() if x.problem
        ]
        return max(x.error for x in differences.values()), f"gives other logits: {wrong[0]}" if wrong else ""

    def _other_token(self, trial: Trial) -> str:
        """Two tokens whose scores are within the tolerance tie, and what follows a tie cannot be compared."""
        prompt = None if trial.is_default or trial.source is None else trial.prompt
        inputs = np.array([trial.prompt]) if trial.source is None else trial.source
        job = self._model, inputs, len(trial.logits), prompt
        tokens = self.runtime.worker.call(self._seconds, "generation.generate", *job)
        for own, wanted, scores, logits in zip(tokens, trial.greedy, trial.scores, trial.logits):
            if own != wanted and scores[wanted] - scores[own] <= 2 * self.tolerance * np.abs(logits).max():
                return ""
            if own != wanted:
                break
        return "" if tokens == trial.greedy else f"generates {tokens} after {trial}, and transformers {trial.greedy}"

    def verdict(self, target: str, outcome: Outcome, tolerance_given: bool) -> Verdict:
        steps = sum(map(len, outcome.logits))
        message = (
            f"The {target} model {outcome.problem}."
            if outcome.problem
            else f"Verified in {self.runtime.name} against {self._truth}: error {outcome.error:.1e} "
            f"(limit {limit_text(self.tolerance)}), over {steps} steps from {len(outcome.runs)} prompts."
        )
        status = "failed" if outcome.problem else "passed"
        return Verdict(status, message, self.runtime.name, self.tolerance, tolerance_given or None, outcome.runs)

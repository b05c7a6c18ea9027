"""The search: try each fork's other ways, keep those that win for their own layers, and confirm the whole model."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple, cast

import numpy as np

from netferry.errors import UnsupportedError
from netferry.ir import Graph, Origin
from netferry.progress import stage
from netferry.runtimes.runtime import Arrays, Entrant, Race
from netferry.runtimes.worker import RuntimeFailure
from netferry.tuning import evidence
from netferry.tuning.results import Choice, Timing, Tuning
from netferry.tuning.stopwatch import Stopwatch
from netferry.writers import Converted, Options, Target, Tunable, lower
from netferry.writers.lowering import Fork

Ways = Mapping[Fork, str]
_GLANCE, _CLOSER_LOOK = Race(2, 0.05, by_layer=True), Race(3, 0.3, by_layer=True)
_CONFIRMING, _LOADS, _HOLDING = Race(4, 0.3, afresh=True), 3, Race(7, 0.6)


class Form(NamedTuple):
    """The model, lowered with these ways in place of the rules'."""

    ways: Ways
    result: Converted

    @property
    def model(self) -> Tunable:
        return cast(Tunable, self.result.lowered)

    def origins(self, fork: Fork) -> list[Origin]:
        return list(dict.fromkeys(origin for origin, _ in self.model.taken.get(fork, ())))

    def way(self, fork: Fork) -> str | None:
        """The one that most of the fork's nodes take."""
        names = Counter(name for _, name in self.model.taken.get(fork, ()))
        return max(names, key=names.__getitem__, default=None)


class Profile:
    """A form's times by the source's calls, a number for each round. What no call owns counts under None."""

    def __init__(self, form: Form, entrant: Entrant, samples: Sequence[Sequence[float]], calls: set[Origin]) -> None:
        origins, times = form.model.origins(), np.array(samples).T
        self.total = float(times.min(axis=1).sum())
        self._none = np.zeros(len(samples))
        self._times: dict[Origin | None, np.ndarray] = defaultdict(lambda: self._none)
        self.kinds: dict[Origin | None, list[str]] = defaultdict(list)
        for (name, kind), own in zip(entrant.layers, times):
            call = origins[name] if origins[name] in calls else None
            self._times[call] = self._times[call] + own
            self.kinds[call].append(kind)

    def of(self, calls: Collection[Origin | None]) -> np.ndarray:
        return sum((self._times[call] for call in calls), self._none)


class Search:
    """`graph` is simplified, and is left as it is. Trial files go in `folder`."""

    def __init__(
        self, stopwatch: Stopwatch, graph: Graph, target: Target, options: Options, inputs: Arrays, folder: Path
    ) -> None:
        self._stopwatch, self._graph, self._target, self._options = stopwatch, graph, target, options
        self._inputs, self._folder = inputs, folder
        self._untuned = self._form({})
        self._tried: dict[Fork, set[str | None]] = {}
        self._choices: dict[Fork, Choice] = {}
        self._failures: list[str] = []

    def run(self) -> tuple[Ways, Tuning]:
        if reason := self._untuned.result.lowered.unverifiable:
            return self._unchanged(f"It cannot be timed: {reason}.")
        if not self._untuned.model.taken:
            return self._unchanged("It has no layer that could be written another way.")
        try:
            untuned = self._enter(self._untuned, "untuned")
            best, entrant = self._best(untuned)
            if not best.ways:
                return self._unchanged("No other way was clearly faster.")
            with stage("Confirming the gain"):
                doubt, timings = self._confirm(untuned, entrant)
        except RuntimeFailure as failure:
            return self._unchanged(f"It cannot be timed: the model {failure}")
        if doubt:
            return self._unchanged(doubt, timings)
        choices = [choice._replace(chosen=best.way(fork) or choice.untuned) for fork, choice in self._choices.items()]
        changed, (*_, before, after) = sum(x.chosen != x.untuned for x in choices), timings[0]
        message = f"{changed} of {len(choices)} choices changed: {after:.3g} ms on one thread, from {before:.3g}."
        return best.ways, self._tuning("faster", message, timings, choices)

    def _unchanged(self, message: str, timings: Sequence[Timing] = ()) -> tuple[Ways, Tuning]:
        return {}, self._tuning("unchanged", f"Nothing changed. {message}", timings, list(self._choices.values()))

    def _tuning(self, status: str, message: str, timings: Sequence[Timing], choices: Sequence[Choice]) -> Tuning:
        shapes = [list(array.shape) for array in self._inputs]
        if self._failures:
            message += f" {len(self._failures)} trial(s) could not be timed. The first: {self._failures[0]}"
        return Tuning(status, message, self._stopwatch.description, shapes, timings, choices)

    def _form(self, ways: Ways) -> Form:
        return Form(ways, lower(self._graph.copy(), self._target, self._options._replace(ways=ways)))

    def _enter(self, form: Form, stem: str) -> Entrant:
        return self._stopwatch.enter(form.result, self._folder, stem, self._inputs)

    def _best(self, entrant: Entrant) -> tuple[Form, Entrant]:
        """A way can bring new forks with it, as a new layer has switches, so each trial starts from the best so far."""
        best = self._untuned
        (samples,) = self._stopwatch.times([entrant], _GLANCE)
        profile = Profile(best, entrant, samples, set(best.model.origins().values()))
        with stage("Timing other ways") as advance:
            while changes := self._next_changes(best, profile):
                try:
                    if wins := self._winners(best, entrant, changes):
                        better = self._form({**best.ways, **wins})
                        best, entrant = better, self._enter(better, "best")
                except (UnsupportedError, RuntimeFailure) as failure:
                    self._failures.append(str(failure).splitlines()[0])
                advance()
        return best, entrant

    def _next_changes(self, best: Form, profile: Profile) -> Ways:
        """An untried way for forks of one op that share no call, so that each one's time can be told apart."""
        changes, calls = dict[Fork, str](), set[Origin]()
        for fork, taken in best.model.taken.items():
            names, origins = {name for _, name in taken}, best.origins(fork)
            tried = self._tried.setdefault(fork, set(names) if len(names) == 1 else set())
            way = next((way for way in fork.ways if way not in tried), None)
            matters = profile.of(origins).min() > evidence.LEAST_SHARE * profile.total
            if way and matters and fork.op == next(iter(changes), fork).op and calls.isdisjoint(origins):
                changes[fork] = way
                tried.add(way)
                calls.update(origins)
        return changes

    def _winners(self, best: Form, entrant: Entrant, changes: Ways) -> Ways:
        trial = self._form({**best.ways, **changes})
        changes = {fork: way for fork, way in changes.items() if trial.way(fork) == way}
        if not changes or not _assumed(trial) <= _assumed(self._untuned):
            return {}
        entrants = [entrant, self._enter(trial, "trial")]
        samples = self._stopwatch.times(entrants, _GLANCE)
        total, times = _compared((best, trial), entrants, samples, changes)
        if any(evidence.may_win(*pair) for pair in times.values()):
            samples = [own + more for own, more in zip(samples, self._stopwatch.times(entrants, _CLOSER_LOOK))]
            total, times = _compared((best, trial), entrants, samples, changes)
        for fork, (old, new) in times.items():
            self._record(best, fork, changes[fork], min(old), min(new))
        return {fork: changes[fork] for fork, pair in times.items() if evidence.layers_win(*pair, total)}

    def _record(self, best: Form, fork: Fork, way: str, old: float, new: float) -> None:
        own, modules = best.way(fork) or "", [origin.path or origin.op for origin in best.origins(fork)]
        choice = self._choices.get(fork, Choice(*fork[:3], modules, own, own, {own: round(old, 4)}))
        # The machine's speed drifts between trials, so each is scaled to the first.
        drift = choice.ms.get(own, old) / old if old else 1
        self._choices[fork] = choice._replace(ms={**choice.ms, way: round(new * drift, 4)})

    def _confirm(self, untuned: Entrant, tuned: Entrant) -> tuple[str, list[Timing]]:
        """Why the tuned model is not to be kept, if it is not. An app may well run it with other options."""
        loads = [self._whole(untuned, tuned, _CONFIRMING, swapped=bool(load % 2)) for load in range(_LOADS)]
        timings = [self._timing(_CONFIRMING, *([ms for load in loads for ms in load[side]] for side in (0, 1)))]
        if not evidence.model_wins(loads):
            return "What some layers gained did not show clearly in the whole model.", timings
        others = {f"with fp16 {'off' if self._stopwatch.fp16 else 'on'}": _HOLDING._replace(other_precision=True)}
        if (threads := self._stopwatch.threads) > 1:
            others[f"on {threads} threads"] = _HOLDING._replace(threads=threads)
        for setting, race in others.items():
            old, new = self._whole(untuned, tuned, race)
            timings.append(self._timing(race, old, new))
            if not evidence.model_holds(old, new):
                return f"What it gained, it lost {setting}.", timings
        return "", timings

    def _timing(self, race: Race, old: Sequence[float], new: Sequence[float]) -> Timing:
        """The tuned time comes from the pairs' ratios, which a drift in the machine's speed does not move."""
        fp16, ms = self._stopwatch.fp16 != race.other_precision, median(old)
        return Timing(race.threads, fp16, len(old), round(ms, 4), round(ms * evidence.ratio(old, new), 4))

    def _whole(self, old: Entrant, new: Entrant, race: Race, swapped: bool = False) -> tuple[list[float], list[float]]:
        step = -1 if swapped else 1
        before, after = self._stopwatch.times([old, new][::step], race)[::step]
        return [ms for (ms,) in before], [ms for (ms,) in after]


def _assumed(form: Form) -> set[str]:
    """Tuned files must take every size that the untuned ones do."""
    return set(map(str, form.result.lowered.assumptions))


def _compared(
    forms: Sequence[Form], entrants: Sequence[Entrant], samples: Sequence[Sequence[Sequence[float]]], changes: Ways
) -> tuple[float, dict[Fork, tuple[list[float], list[float]]]]:
    """The model's time, and each fork's old and new times. They share what the change costs or saves elsewhere."""
    calls = {fork: forms[0].origins(fork) for fork in changes}
    own = {call for found in calls.values() for call in found}
    common = own | set(forms[0].model.origins().values()) & set(forms[1].model.origins().values())
    old, new = (Profile(*entry, common) for entry in zip(forms, entrants, samples))
    # Such as a Permute that a later layer now needs.
    others = [call for call in {*old.kinds, *new.kinds} - own if old.kinds[call] != new.kinds[call]]
    before, after = ({fork: side.of(found) for fork, found in calls.items()} for side in (old, new))
    shift = (new.of(others).min() - old.of(others).min()) / max(sum(map(np.min, before.values())), 1e-9)
    return old.total, {x: (before[x].tolist(), (after[x] + shift * before[x].min()).tolist()) for x in changes}

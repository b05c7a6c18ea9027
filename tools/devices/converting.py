"""Converting cases as a conversion with no flags does, but with one process for all their fp16 imitations."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple, cast

from netferry import rewrite, writers
from netferry.api.lowering import lower_all
from netferry.precision.repair import Repair
from netferry.verify.checking import Checker
from netferry.verify.shipping import Shipping
from netferry.verify.truth import Trial
from netferry.writers.lowering import Fork
from tools.devices.cases import Case


class Conversion(NamedTuple):
    """`warned` says that the imitation of fp16 missed the limit."""

    lowered: writers.Lowered
    files: Sequence[Path]
    warned: bool = False


class Converter(ExitStack):
    """Files that only run in fp32 need no imitation. With a `detour`, they are among those that --tune may write."""

    def __init__(self, release: int | None, imitates: bool, detour: int = 0) -> None:
        super().__init__()
        self._detour = detour
        self._target, self._options, self._checker = writers.target("ncnn"), writers.Options(ncnn_version=release), None
        if imitates:
            # A case is a graph with its outputs, so the checker has no source to ask.
            self._checker = self.enter_context(
                Checker(SimpleNamespace(path=None, module=None, warnings=[]), "reference", ())
            )
            self._checker.start(self._target, Shipping(release=release))

    def _ways(self, case: Case) -> dict[Fork, str]:
        """At each fork, the way that comes `detour` places after the rule's. A way may bring new forks."""
        ways, graph = dict[Fork, str](), case.graph.copy()
        rewrite.simplify(graph)
        while True:
            model = writers.lower(graph.copy(), self._target, self._options._replace(ways=dict(ways))).lowered
            new = {fork: taken[0][1] for fork, taken in cast(writers.Tunable, model).taken.items() if fork not in ways}
            if not new:
                return ways
            ways |= {x: x.ways[(x.ways.index(way) + self._detour) % len(x.ways)] for x, way in new.items()}

    def convert(self, case: Case, folder: Path) -> Conversion:
        options = self._options._replace(ways=self._ways(case)) if self._detour else self._options
        (result,) = lower_all(case.graph.copy(), [self._target], options)
        files = result.lowered.save(folder, "model")
        if self._checker is None:
            return Conversion(result.lowered, files)
        self._checker.graph, self._checker.trials = case.graph, [Trial(case.example, case.expected, "expect")]
        (verdict,) = Repair(self._checker, result, files, lambda: result.lowered.save(folder, "model")).run()
        return Conversion(result.lowered, files, verdict.status == "warned")

"""From a graph as read to each target's lowered form."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from netferry import rewrite, writers
from netferry.errors import UnsupportedError, remedies_of, without_remedies
from netferry.ir import Graph, facts
from netferry.progress import stage
from netferry.records import NamedTuple
from netferry.verify.results import Verdict

if TYPE_CHECKING:
    from netferry.precision.quantizing.results import Quantization

Lower = Callable[[Graph, writers.Target, writers.Options], writers.Converted]


class Made(NamedTuple):
    """One target's model, its files and what came of checking them."""

    result: writers.Converted
    files: Sequence[Path]
    verdict: Verdict
    quantization: Quantization | None = None


def lower_all(
    graph: Graph,
    targets: Sequence[writers.Target],
    options: writers.Options,
    user_rules: Sequence[rewrite.Rule] = (),
    lower: Lower = writers.lower,
) -> list[writers.Converted]:
    """Simplify `graph` and lower it for each target, or report the gaps of all targets together."""
    with stage("Simplifying"):
        rewrite.simplify(graph, user_rules)
    results, refusals = [], []
    for target in targets:
        # With other targets, the precision is meant for them and needs no note.
        own = options._replace(precision="fp32") if "precision" not in target.options and len(targets) > 1 else options
        try:
            with stage(f"Converting to {target.name}"):
                results.append(lower(graph if target is targets[-1] else graph.copy(), target, own))
        except UnsupportedError as refusal:
            refusals.append(refusal)
    if refusals:
        gaps = [gap for refusal in refusals for gap in refusal.gaps]
        joint = UnsupportedError("\n".join([*_each_list_once(refusals), *remedies_of(gaps)]), gaps)
        joint.failed = [origin for refusal in refusals for origin in refusal.failed]
        raise joint
    # The files are made; the report and the check are about the sizes that every target takes.
    for result in results:
        for assumption in result.lowered.assumptions:
            facts.assume(assumption)
    return results


def _each_list_once(refusals: Sequence[UnsupportedError]) -> list[str]:
    """Targets with the same gaps share a headline."""
    headlines: dict[str, list[str]] = {}
    for refusal in refusals:
        headline, _, gaps = without_remedies(refusal.args[0], remedies_of(refusal.gaps)).partition(":\n")
        headlines.setdefault(gaps, []).append(headline)
    return [
        ", nor to ".join([first, *(other.partition(" to ")[2] for other in others)]) + f":\n{gaps}"
        for gaps, (first, *others) in headlines.items()
    ]

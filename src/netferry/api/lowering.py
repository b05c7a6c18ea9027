"""From a graph as read to each target's lowered form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from netferry import rewrite, writers
from netferry.errors import UnsupportedError
from netferry.ir import Graph


class Converted(NamedTuple):
    """One target's part of a conversion. `graph` is the graph as lowered."""

    target: str
    options: writers.Options
    graph: Graph
    lowered: writers.Lowered


def lower_all(
    graph: Graph, targets: Sequence[str], options: writers.Options, user_rules: Sequence[rewrite.Rule] = ()
) -> list[Converted]:
    """Simplify `graph` and lower it for each target, or report the gaps of all targets together."""
    rewrite.simplify(graph, user_rules)
    results, refusals = [], []
    for target in targets:
        try:
            results.append(lower(graph if target == targets[-1] else graph.copy(), target, options))
        except UnsupportedError as refusal:
            refusals.append(refusal)
    if refusals:
        lines = dict.fromkeys(map(str, refusals))
        raise UnsupportedError("\n".join(lines), [gap for refusal in refusals for gap in refusal.gaps])
    return results


def lower(simplified: Graph, target: str, options: writers.Options) -> Converted:
    # PNNX is for reading and training again, so it keeps its weights as they were.
    if target != "pnnx":
        rewrite.fuse(simplified)
    return Converted(target, options, simplified, writers.writer(target).lower(simplified, options))

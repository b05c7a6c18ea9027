"""From a graph as read to each target's lowered form."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from netferry import rewrite, writers
from netferry.api.specs import as_sequence
from netferry.errors import UnsupportedError
from netferry.ir import Graph


class Converted(NamedTuple):
    """One target's part of a conversion. `graph` is the graph as lowered."""

    target: str
    options: writers.Options
    graph: Graph
    lowered: writers.Lowered


@contextmanager
def loaded_plugins(plugins: Any) -> Iterator[Sequence[rewrite.Rule]]:
    if not as_sequence(plugins):
        yield ()
        return
    from netferry import plugin_loading

    with plugin_loading.loaded([Path(plugin) for plugin in as_sequence(plugins)]) as rules:
        yield rules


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

"""The pattern engine, and the rules that simplify and fuse."""

from __future__ import annotations

from collections.abc import Sequence

from netferry.ir import Graph
from netferry.rewrite.engine import Rule, Rules, prune, rewrite
from netferry.rewrite.patterns import const, p, scalar

__all__ = ["Rule", "Rules", "const", "fuse", "p", "prune", "rewrite", "scalar", "simplify"]


def simplify(graph: Graph, user_rules: Sequence[Rule] = ()) -> None:
    """Drop needless work and recover whole layers. Weights are left as they were trained."""
    from netferry.rewrite import cleanup, quantization, recovery

    if user_rules:
        rewrite(graph, user_rules)
    rewrite(graph, [*user_rules, *cleanup.rules, *quantization.rules, *recovery.rules])


def fuse(graph: Graph, keep_shared: bool = False) -> None:
    """Fold what can be folded into weights, for targets that only infer.

    With `keep_shared`, a weight that several layers use is left alone, since each would get a copy of its own.
    """
    from netferry.rewrite import cleanup, convolutions, folding

    folds = map(folding.sparing_shared_weights, folding.rules) if keep_shared else folding.rules
    rewrite(graph, [*cleanup.rules, *folds, *convolutions.rules])

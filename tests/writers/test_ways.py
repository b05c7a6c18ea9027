"""Choosing between the ways to lower one op: by release, then by cost, unless one is preferred."""

import numpy as np
import pytest

from netferry import writers
from netferry.errors import Decline, UnsupportedError
from netferry.writers.lowering import NoShortcut, Way
from tests.writers.test_transactions import declining_late, with_op


def ways(t, a, x):
    return t.choose(
        Way("dear", lambda: t.tanh(x), 2),
        Way("cheap", lambda: t.layer_in(t.layout_along(x, 0), "RMSNorm", x), 1),
        Way("as dear", lambda: t.sigmoid(x), 2),
        Way("declines", lambda: declining_late(t, a, x)),
    )


def lowered(lowering=ways, decomposition=None, **options):
    graph = with_op("ncnn", lowering, decomposition)
    return writers.lower(graph, writers.target("ncnn"), writers.Options(**options)).lowered


def last_layer(**options):
    return lowered(**options).layers[-1].type


def test_the_cheapest_way_that_the_release_runs_is_taken():
    assert (last_layer(), last_layer(ncnn_version=20240102)) == ("RMSNorm", "TanH")


def test_a_way_that_declines_leaves_no_assumption():
    assert not lowered().assumptions


def test_a_preferred_way_goes_first_and_the_rule_takes_over_if_it_declines():
    ((fork, [(origin, name)]),) = lowered(ways={}).taken.items()
    assert (fork.op, fork.operands, origin.path, name) == ("odd", "[n]", "encoder.odd", "cheap")
    assert (last_layer(ways={fork: "as dear"}), last_layer(ways={fork: "declines"})) == ("Sigmoid", "RMSNorm")


def failing(error):
    def lower():
        raise error

    return lower


def test_if_every_way_declines_the_op_is_decomposed_or_refused_with_the_reasons():
    def none(t, a, x):
        reasons = Decline("too wide"), NoShortcut("no matter"), Decline("too old")
        return t.choose(*(Way(str(reason), failing(reason)) for reason in reasons))

    assert last_layer(lowering=none, decomposition=lambda b, a, x: b.mul(x, np.float32(2))) == "BinaryOp"
    with pytest.raises(UnsupportedError, match="too wide; too old"):
        lowered(none)

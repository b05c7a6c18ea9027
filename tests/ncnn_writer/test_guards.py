"""Guards and gathers are left out where the graph rules their case out, and only there."""

import numpy as np
import pytest

from netferry.ir import sizes
from tests.ncnn_writer.test_writer import check, graph_of, layer_types, weights

L = sizes.symbol("L", 5, high=12)
FILTERS = np.abs(weights(7, 6))
# Zeros, saturated activations and a row with nothing positive.
X = np.concatenate([weights(3, 6), np.zeros((1, 6)), np.full((1, 6), 40), np.full((1, 6), -40)]).astype(np.float32)


def total(b, x):
    return b.reduce_sum(x, [1], True)


def shifted(b, x, axis):
    return b.exp(b.sub(x, b.reduce_max(x, [axis], True)))


RULED_OUT = {
    "log_softmax": lambda b, x: b.log(total(b, shifted(b, b.mul(x, 9), 1))),
    "linear_attention": lambda b, x: b.div(x, b.add(b.matmul(b.relu(x), b.abs(x)), 1e-3)),
    "elu_features": lambda b, x: b.div(x, b.add(total(b, b.add(b.elu(x, alpha=1.0), 1)), 0.5)),
    "complement": lambda b, x: b.log(b.add(b.sub(1, b.sigmoid(x)), 0.01)),
    "above_tanh": lambda b, x: b.div(x, b.add(2, b.tanh(x))),
    "filter_bank": lambda b, x: b.log(b.add(b.linear(b.mul(x, x), FILTERS), 1e-6)),
    "response_norm": lambda b, x: b.div(x, b.pow(b.add(total(b, b.mul(x, x)), 1), 0.75)),
    "joined": lambda b, x: b.log(b.add(b.concat([b.relu(x), b.abs(x)], 1), 1e-3)),
}
POSSIBLE = {
    "another_axis": lambda b, x: b.log(total(b, shifted(b, b.mul(x, 9), 0))),
    "no_epsilon": lambda b, x: b.log(b.matmul(b.relu(x), b.abs(x))),
    "clipped_complement": lambda b, x: b.log(b.sub(1, b.clip(x, 0, 1))),
    "epsilon_lost": lambda b, x: b.log(b.sub(1 + 1e-9, b.clip(x, 0, 1))),
    "filter_bank": lambda b, x: b.log(b.linear(b.mul(x, x), FILTERS)),
    "signed_filters": lambda b, x: b.div(1, b.add(b.linear(b.relu(x), -np.eye(6, dtype=np.float32)), 40)),
    "power_of_zero": lambda b, x: b.pow(b.relu(x), 0.3),
    "negative_power_of_zero": lambda b, x: b.div(1, b.pow(b.relu(x), 0.3)),
    "joined": lambda b, x: b.div(1, b.add(b.concat([b.relu(x), x], 1), 40)),
}


@pytest.mark.parametrize(
    ("build", "guarded"),
    [*((f, False) for f in RULED_OUT.values()), *((f, True) for f in POSSIBLE.values())],
    ids=[*RULED_OUT, *POSSIBLE],
)
def test_a_pole_is_guarded_only_if_it_can_be_reached(build, guarded):
    graph = graph_of(build, X.shape)
    assert ("Threshold" in layer_types(graph)) == guarded
    check(graph, X)


# The indices, and whether they take a gather, and a test for negative ones.
LOOKUPS = {
    "positions": (lambda b: b.iota(L), False, False),
    "offset": (lambda b: b.unsqueeze(b.add(b.iota(L), 2), 0), False, False),
    "stored_positions": (lambda b: b.narrow(b.const(np.arange(1, 13)[None]), 1, 0, L), False, False),
    "one_type": (lambda b: b.narrow(b.const(np.full((2, 12), 3)), 1, 0, L), False, False),
    "two_runs": (lambda b: b.narrow(b.const(np.arange(14).reshape(2, 7)), 1, 0, sizes.minimum(L, 7)), True, False),
    "halves": (lambda b: b.floor_div(b.iota(L), 2), True, False),
    "from_the_end": (lambda b: b.add(b.iota(L), -3), True, True),
}


@pytest.mark.parametrize("name", LOOKUPS)
def test_indices_that_count_up_are_a_crop(name):
    indices, gathers, wraps = LOOKUPS[name]
    graph = graph_of(lambda b, x: [b.take(b.const(weights(14, 6)), indices(b), 0), b.relu(x)], (L, 6))
    kinds = layer_types(graph)
    assert ("GridSample" in kinds, "Threshold" in kinds) == (gathers, wraps)
    for length in (1, 5, 12):
        check(graph, weights(length, 6))

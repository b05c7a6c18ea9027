"""Spelled-out attention becomes one node with unchanged results, also for queries that may see no key."""

import numpy as np
import pytest

from netferry.ir import sizes
from tests.support.rewriting import ops_after, simplified

Q, K, V = (2, 6, 5, 4), (2, 6, 7, 4), (2, 6, 7, 3)
LOWEST = float(np.finfo(np.float32).min)
VISIBLE = np.random.default_rng(1).random((2, 1, 5, 7)) < 0.6
VISIBLE[0, 0, 2] = False


def attend(b, q, k, v, change=lambda s: s, finish=lambda w: w, axis=-1):
    return b.matmul(finish(b.softmax(change(b.matmul(q, b.swap(k))), axis)), v)


def guarded(b, weights, fill=0):
    return b.where(b.isnan(weights), fill, weights)


def only_attention(graph):
    (node,) = (node for node in graph if node.op.name in ("attention", "softmax", "matmul"))
    assert node.op.name == "attention"
    return node


def torch_export(b, q, k, v):
    columns = b.reshape(b.swap(b.flatten(k, 0, 2)), (*k.shape[:2], k.shape[3], k.shape[2]))
    return b.matmul(guarded(b, b.softmax(b.matmul(b.mul(q, 0.5), b.mul(columns, 0.5)), -1)), v)


@pytest.mark.parametrize(
    "spelling",
    [
        lambda b, q, k, v: attend(b, q, k, v, lambda s: b.div(s, 4)),
        lambda b, q, k, v: attend(b, b.mul(q, 0.25), k, v),
        lambda b, q, k, v: attend(b, q, b.mul(k, 0.25), v),
        torch_export,
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_the_scale_may_be_anywhere(spelling, dynamic):
    n, queries, keys = (sizes.symbol(*pair) if dynamic else pair[1] for pair in (("n", 2), ("q", 5), ("k", 7)))
    (node,) = simplified(spelling, (n, 6, queries, 4), (n, 6, keys, 4), (n, 6, keys, 3))
    assert (node.op.name, node.attrs.scale) == ("attention", 0.25)


@pytest.mark.parametrize(
    "shapes",
    [
        (Q[1:], K[1:], V[1:]),
        (Q[2:], K[2:], V[2:]),
        (Q, (2, 1, 7, 4), (2, 1, 7, 3)),
        (Q, K[2:], V),
        (Q[1:], K, V),
        ((2, 3, 2, 5, 4), (2, 3, 1, 7, 4), (2, 3, 1, 7, 3)),
    ],
)
def test_other_ranks_and_broadcasting(shapes):
    only_attention(simplified(attend, *shapes))


MASKINGS = [
    lambda b, s, m: b.add(b.where(m, b.const(0.0), LOWEST), s),
    lambda b, s, m: b.add(s, b.where(m, b.const(0.0), -np.inf)),
    lambda b, s, m: b.mul(b.sub(s, b.cast(m, np.float32)), 0.3),
    lambda b, s, m: b.where(m, s, -np.inf),
    lambda b, s, m: b.where(b.logical_not(m), LOWEST, b.add(s, np.arange(7, dtype="f"))),
    lambda b, s, m: b.add(b.where(m, s, LOWEST), np.arange(7, dtype="f")),
    lambda b, s, m: b.where(m, s, -1e4),
    lambda b, s, m: b.mul(b.where(m, s, -1e9), 0.5),
]


@pytest.mark.parametrize("masking", MASKINGS)
@pytest.mark.parametrize("guard", [False, True])
@pytest.mark.parametrize("live", [False, True])
def test_masks(masking, guard, live):
    def spelling(b, q, k, v, mask):
        mask = mask if live else b.const(VISIBLE)
        return attend(b, q, k, v, lambda s: masking(b, s, mask), lambda w: guarded(b, w) if guard else w)

    only_attention(simplified(spelling, Q, K, V, VISIBLE))


def test_a_mask_that_is_added_in_another_shape():
    def windows(b, q, k, v, bias, mask):
        def change(scores):
            return b.reshape(b.add(b.unflatten(b.add(scores, bias), 0, [2, 3]), mask), scores.shape)

        return attend(b, q, k, v, change)

    def merged_heads(b, q, k, v, mask):
        return attend(b, q, k, v, lambda s: b.reshape(b.add(b.unflatten(s, 0, [2, 3]), mask), s.shape))

    only_attention(simplified(windows, (6, 2, 5, 4), (6, 2, 7, 4), (6, 2, 7, 3), (2, 5, 7), (3, 1, 5, 7)))
    node = only_attention(simplified(merged_heads, Q[1:], K[1:], V[1:], (2, 1, 1, 7)))
    assert node.inputs[3].shape == (2, 1, 1, 7)


@pytest.mark.parametrize(("diagonal", "causal"), [(0, True), (2, False)])
def test_a_constant_triangle_is_causality(diagonal, causal):
    mask = np.where(np.tri(5, 7, diagonal), 0, LOWEST).astype("f")
    node = only_attention(simplified(lambda b, *x: attend(b, *x, lambda s: b.add(s, mask)), Q, K, V))
    assert (node.attrs.causal, node.inputs[3] is None) == (causal, causal)


@pytest.mark.parametrize(
    ("repeat", "heads"),
    [
        (lambda b, x: b.flatten(b.expand(b.unsqueeze(x, 2), (3, 1, 1)), 1, 3), 2),
        (lambda b, x: b.flatten(b.tile(b.unsqueeze(x, 2), (1, 1, 3, 1, 1)), 1, 3), 2),
        (lambda b, x: b.take(x, np.arange(2).repeat(3), 1), 2),
        (lambda b, x: b.take(x, np.arange(6) % 2, 1), 6),
        (lambda b, x: b.tile(x, (1, 3, 1, 1)), 6),
        (lambda b, x: b.flatten(b.expand(b.unsqueeze(x, 1), (3, 1, 1, 1)), 1, 3), 6),
    ],
)
def test_heads_that_repeat_in_runs_are_grouped(repeat, heads):
    graph = simplified(lambda b, q, k, v: torch_export(b, q, repeat(b, k), repeat(b, v)), Q, (2, 2, 7, 4), (2, 2, 7, 3))
    assert only_attention(graph).inputs[1].shape[1] == heads


def test_features_first():
    def spelling(b, q, k, v):
        return b.matmul(v, b.swap(b.softmax(b.matmul(b.swap(q), k), -1)))

    only_attention(simplified(spelling, (2, 6, 4, 5), (2, 6, 4, 7), (2, 6, 3, 7)))


def with_weights(b, q, k, v):
    weights = b.softmax(b.matmul(q, b.swap(k)), -1)
    return [b.matmul(weights, v), weights]


@pytest.mark.parametrize(
    "spelling",
    [
        lambda b, *x: attend(b, *x, axis=-2),
        lambda b, *x: attend(b, *x, b.tanh),
        lambda b, *x: attend(b, *x, lambda s: b.mul(s, np.arange(7, dtype="f"))),
        lambda b, *x: attend(b, *x, lambda s: b.where(VISIBLE, s, -3)),
        lambda b, *x: attend(b, *x, lambda s: b.add(b.where(VISIBLE, s, -1e4), np.arange(7, dtype="f") * -2e3)),
        lambda b, *x: attend(b, *x, lambda s: b.reshape(b.add(b.reshape(s, (2, 6, 7, 5)), np.ones(5, "f")), s.shape)),
        lambda b, *x: attend(b, *x, finish=lambda w: guarded(b, w, 1)),
        lambda b, *x: attend(b, *x, finish=lambda w: b.where(VISIBLE, w, 0)),
        with_weights,
    ],
)
def test_near_miss(spelling):
    assert "attention" not in ops_after(spelling, Q, K, V)

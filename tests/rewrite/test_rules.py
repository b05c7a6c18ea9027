"""The engine, and each cleanup and folding rule: it fires where it is exact, and only there."""

import numpy as np
import pytest

from netferry import rewrite
from netferry.errors import InputError
from netferry.ir import Graph, Origin
from netferry.ops import Builder
from netferry.rewrite import Rule, const, p
from tests.support.runtime import assert_close, run_reference

RANDOM = np.random.default_rng(0)
SHAPE = (2, 4, 5, 6)


def w(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def norm(b, x):
    count = x.shape[1]
    return b.batch_norm(x, w(count), np.abs(w(count)), w(count), w(count))


def graph_of(build):
    graph = Graph()
    graph.add_output(build(Builder(graph), graph.add_input("x", np.float32, SHAPE)))
    return graph


def ops(graph):
    return " ".join(node.op.name for node in graph)


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda b, x: [b.exp(x), b.tanh(x)][1], "tanh"),
        (lambda b, x: b.sub(b.tanh(x), b.neg(b.tanh(x))), "tanh neg sub"),
        (lambda b, x: b.tanh(b.add(b.mul(b.swap(b.swap(x)), 1), 0)), "tanh"),
        (lambda b, x: b.add(x, b.exp(b.const(w(6)))), "add"),
        (lambda b, x: b.flatten(b.flatten(x, 2), 1), "reshape"),
        (lambda b, x: b.slice(b.slice(x, 3, 1, 6, 2), 3, 1, 3), "slice"),
        (lambda b, x: b.tanh(b.concat(b.split(x, 1, [1, 3]), 1)), "tanh"),
        (lambda b, x: b.concat(b.split(x, 1, [1, 3])[::-1], 1), "split concat"),
        (lambda b, x: b.cast(b.cast(x, np.float64), np.float16), "cast"),
        (lambda b, x: b.cast(b.cast(x, np.int32), np.float32), "cast cast"),
        (lambda b, x: b.minimum(b.relu(x), 0.5), "clip"),
        (lambda b, x: b.floor(b.div(x, 3)), "div floor"),
        (lambda b, x: b.add(b.matmul(x, w(6, 3)), w(3)), "linear"),
        (lambda b, x: norm(b, b.conv(x, w(6, 2, 3, 2), groups=2)), "conv"),
        (lambda b, x: norm(b, b.conv_transpose(x, w(4, 3, 3, 2), w(6), groups=2)), "conv_transpose"),
        (lambda b, x: norm(b, b.linear(b.flatten(x, 1), w(7, 120))), "reshape linear"),
        (lambda b, x: norm(b, b.linear(x, w(4, 6))), "linear batch_norm"),
        (lambda b, x: b.add(y := b.conv(x, w(4, 4, 1, 1)), norm(b, y)), "conv batch_norm add"),
        (lambda b, x: b.sub(b.mul(b.conv(x, w(3, 4, 2, 2)), w(3, 1, 1)), w(3, 1, 1)), "conv"),
        (lambda b, x: b.mul(b.conv(x, w(5, 4, 2, 2)), w(5)), "conv mul"),
        (lambda b, x: b.mul(b.move(b.linear(x, w(3, 6)), -1, 1), w(3, 1, 1)), "linear transpose"),
        (lambda b, x: b.add(b.mul(b.layer_norm(x), w(6)), w(6)), "layer_norm"),
        (lambda b, x: b.conv(b.add(b.mul(x, w(4, 1, 1)), w(4, 1, 1)), w(6, 2, 2, 2), groups=2), "conv"),
        (lambda b, x: b.conv(b.add(x, w(4, 1, 1)), w(3, 4, 2, 2), None, 1, 1, 1), "add conv"),
        (lambda b, x: b.conv(b.pad_spatial(x, (1, 2), (0, 1)), w(3, 4, 2, 2), None, 1, 1, 0), "conv"),
        (lambda b, x: b.conv(b.pad_spatial(x, (1, 2), (0, 1), "circular"), w(3, 4, 2, 2)), "conv"),
        (lambda b, x: b.conv(b.pad_spatial(x, (1, 2), (0, 1), "reflect"), w(3, 4, 2, 2), None, 1, 1), "pad conv"),
        (lambda b, x: b.conv(b.pad_spatial(x, (1, 2), (0, 1), value=2), w(3, 4, 2, 2)), "pad conv"),
    ],
)
def test_rules_leave_these_ops_and_the_same_numbers(build, left):
    graph, x = graph_of(build), w(*SHAPE) * 3
    expected = run_reference(graph, [x])
    rewrite.simplify(graph)
    rewrite.fuse(graph)
    assert ops(graph) == left
    assert_close(run_reference(graph, [x]), expected, 1e-5)


def test_a_fused_layer_keeps_its_origin_and_lists_what_joined_it():
    def build(b, x):
        b.origin = Origin("conv2d", [("stem.conv", "Conv2d")])
        x = b.conv(x, w(3, 4, 2, 2))
        b.origin = Origin("batch_norm", [("stem.norm", "BatchNorm2d")])
        return norm(b, x)

    rewrite.fuse(graph := graph_of(build))
    (node,) = graph
    assert (node.origin.path, [origin.path for origin in node.fused]) == ("stem.conv", ["stem.norm"])


def test_folding_leaves_a_tied_weight_alone_for_its_other_user():
    shared = w(6, 6)
    graph, x = graph_of(lambda b, x: b.linear(b.tanh(b.mul(b.linear(x, shared), w(6))), shared)), w(*SHAPE)
    expected = run_reference(graph, [x])
    rewrite.fuse(graph)
    assert ops(graph) == "linear tanh linear"
    assert_close(run_reference(graph, [x]), expected, 1e-5)


def test_a_huge_constant_is_not_folded():
    assert ops(graph_of(lambda b, x: b.full((4096, 4096), 1.5, np.float32))) == "expand"


def test_a_rule_explains_its_nearest_miss():
    rule = Rule(p.add(p.tanh("x").once(), const("c")), lambda b, m: m.x)
    reasons = {
        "is not a constant": lambda b, x: b.add(b.tanh(x), x),
        "its result has other uses": lambda b, x: b.mul(y := b.tanh(x), b.add(y, 1)),
        "applies": lambda b, x: b.add(1, b.tanh(x)),
    }
    for reason, build in reasons.items():
        (line,) = rule.explain(graph_of(build))
        assert line.endswith(reason)


def test_a_rule_that_never_ends_is_named():
    with pytest.raises(InputError, match="again applies without end"):
        rewrite.rewrite(graph_of(lambda b, x: b.tanh(x)), [Rule(p.tanh("x"), lambda b, m: b.tanh(m.x), "again")])

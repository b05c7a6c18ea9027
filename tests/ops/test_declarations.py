"""Each op's inference, reference, decomposition and messages."""

import numpy as np
import pytest

from netferry.errors import Decline, InputError
from netferry.ir import Graph, sizes
from netferry.ops import OPS, Builder, evaluate
from netferry.ops.declaration import as_list
from tests.support.op_cases import CASES, built, image, other_inputs
from tests.support.runtime import assert_close


def nodes_of(graph):
    for node in graph:
        yield node
        for body in node.attrs.values():
            if isinstance(body, Graph):
                yield from nodes_of(body)


def decomposed(graph):
    """The graph with each node replaced by its decomposition, and the names of the ops that had one."""
    graph, done = graph.copy(), set()
    for node in list(graph):
        try:
            if node.op.decompose:
                results = as_list(node.op.decompose(Builder(graph, node.origin, node), node.attrs, *node.inputs))
                for value, result in zip(node.outputs, results, strict=True):
                    assert (result.dtype, result.rank) == (value.dtype, value.rank)
                    value.replace_with(result)
                graph.remove(node)
                done.add(node.op.name)
        except Decline:
            continue
    return graph, done


def test_the_table_covers_every_op_and_every_decomposition():
    graphs = [build()[0] for build in CASES.values()]
    assert {node.op.name for graph in graphs for node in nodes_of(graph)} == set(OPS) - {"opaque"}
    composites = {name for name, op in OPS.items() if op.decompose}
    assert set().union(*(decomposed(graph)[1] for graph in graphs)) == composites


@pytest.mark.parametrize("name", CASES)
def test_decompositions_match_the_reference_all_the_way_down(name):
    graph, inputs = CASES[name]()
    examples = [inputs, other_inputs(name)] if name.endswith("_dynamic") else [inputs]
    expected = [evaluate(graph, example) for example in examples]
    for _ in range(12):
        graph, done = decomposed(graph)
        if not done:
            return
        for example, wanted in zip(examples, expected):
            assert_close(evaluate(graph, example), wanted)
    pytest.fail(f"the decompositions of {done} do not end")


def test_folding_constants_gives_what_running_gives():
    for name in (name for name in CASES if not name.endswith("_dynamic")):
        graph, inputs = CASES[name]()
        b = Builder(Graph())
        for result in b.inline(graph, [b.const(x) for x in inputs]):
            b.graph.add_output(result)
        assert_close(evaluate(b.graph, []), evaluate(graph, inputs))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda b: b.pool(image(b), "max"), "attribute kernel is missing, expected an int >= 1, or a pair of them"),
        (lambda b: b.pool(image(b), "sum", 2), "attribute kind is 'sum', expected one of 'max', 'avg'"),
        (lambda b: b.pool(image(b), "max", (2, 2, 2)), r"attribute kernel is \(2, 2, 2\)"),
        (lambda b: b.pool(image(b), "max", 2, strides=0), "attribute strides is 0, expected an int >= 1"),
        (lambda b: b.pool(image(b), "max", 2, stride=1), "attribute stride is unknown, expected one of kind, kernel"),
        (lambda b: b.pool(image(b), "max", 8), "the padded size is 7, expected at least the window's 8"),
        (lambda b: b.softmax(image(b), 4), "attribute axis is 4, expected an axis of a tensor of rank 4"),
        (lambda b: b.reduce_sum(image(b), [1, -3]), r"attribute axes is \[1, -3\]"),
        (lambda b: b.cast(image(b), "complex64"), "expected a bool, integer or float dtype"),
        (lambda b: b.conv(image(b), b.w(2, 3, 1, 1)), "the number of input channels is 4, expected 3"),
        (lambda b: b.conv(image(b), None), "input w is missing"),
        (lambda b: b.linear(b.x(2, 3), b.w(4, 3), b.w(5)), r"the shape of bias is \[5\], expected \[4\]"),
        (lambda b: b.add(b.x(2, 3), b.x(4)), r"\[2, 3\] and \[4\], expected them to broadcast"),
        (lambda b: b.add(b.x(2), b.x(2, dtype="int64")), "the dtypes are float32, int64, expected one dtype"),
        (lambda b: b.sqrt(b.x(2, dtype="int64")), "the dtype is int64, expected float"),
        (lambda b: b.reshape(b.x(2, 3), (4, -1)), r"expected as many elements as in \[2, 3\]"),
        (lambda b: b.transpose(b.x(2, 3), (0, 0)), "expected each axis once"),
        (lambda b: b.matmul(b.x(2, 3), b.x(4, 5)), r"\[2, 3\] and \[4, 5\]"),
        (lambda b: b.topk(b.x(2, 3), 4), "attribute k is 4, expected at most 3"),
    ],
)
def test_a_mistake_names_the_place_the_value_and_what_was_expected(build, message):
    with pytest.raises(InputError, match=rf"at block\.layer \(Case\): .*{message}"):
        built(build, "block.layer")


def test_an_index_out_of_range_asks_for_a_real_input():
    graph, _ = CASES["take_embedding"]()
    with pytest.raises(InputError, match="Give a real example"):
        evaluate(graph, [np.full((1, 5), 99)])


def test_clamped_shape_arithmetic_folds_to_a_size():
    b, height = Builder(Graph()), sizes.symbol("H", 9)
    missing = b.sub(12.0, b.const(height, np.float32))
    for value, expected in (
        (b.clip(missing, 0, 2), [2, 1, 0]),
        (b.relu(missing), [3, 1, 0]),
        (b.abs(missing), [3, 1, 4]),
    ):
        (size,) = b.as_sizes(b.cast(value, np.int64))
        assert [sizes.substitute(size, {sizes.as_symbol(height): n}) for n in (9, 11, 16)] == expected

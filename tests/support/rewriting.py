"""Build a graph from a function, simplify it, and check that its results stay the same."""

import numpy as np

from netferry import rewrite
from netferry.ir import Graph, sizes
from netferry.ops import Builder, evaluate
from tests.support.runtime import assert_close


def simplified(function, *inputs):
    """Each input is an array, or the shape of a random float one. A dynamic size runs at one more than its example."""
    graph, arrays, rng = Graph(), [], np.random.default_rng(0)
    for index, item in enumerate(inputs):
        if isinstance(item, tuple):
            actual = [size if isinstance(size, int) else sizes.example(size) + 1 for size in item]
            arrays.append((2 * rng.standard_normal(actual) + 0.5).astype(np.float32))
        else:
            arrays.append(item)
        graph.add_input(f"in{index}", arrays[-1].dtype, item if isinstance(item, tuple) else item.shape)
    results = function(Builder(graph), *graph.inputs)
    for result in results if isinstance(results, list) else [results]:
        graph.add_output(result)
    expected = evaluate(graph, arrays)
    rewrite.simplify(graph)
    assert_close(evaluate(graph, arrays), expected, 1e-5)
    return graph


def ops_after(function, *inputs):
    return [node.op.name for node in simplified(function, *inputs)]

"""Unrolling a loop keeps each iteration's data-dependent sizes apart."""

import numpy as np

from netferry.ir import Graph
from netferry.ops import Builder, evaluate

_OPERANDS = [("total", ()), ("x", (5,))]


def test_each_iteration_has_its_own_sizes():
    body = Graph()
    b = Builder(body)
    step, total, x = body.add_input("i", np.int64, ()), *(body.add_input(n, np.int64, s) for n, s in _OPERANDS)
    found = b.nonzero(b.gt(x, step))
    for result in (b.const(True), b.add(total, found.shape[0])):
        body.add_output(result)
    graph = Graph()
    b = Builder(graph)
    operands = [graph.add_input(name, np.int64, shape) for name, shape in _OPERANDS]
    loop = b.loop(b.const(3), None, operands, body, 1)[0].producer
    graph.add_output(loop.op.decompose(b, loop.attrs, *loop.inputs)[0])
    assert len({node.output.shape[0] for node in graph if node.op.name == "nonzero"}) == 3
    assert evaluate(graph, [np.array(0), np.array([0, 1, 2, 3, 3])])[0] == 4 + 3 + 2

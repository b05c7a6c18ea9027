"""How much an op computes: the length of its sums, and what a run of the reference costs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from netferry.ir import Graph, Node, Shape, Size, sizes
from netferry.ir.sizes import Symbol

# In multiplications: giving one element, and calling one op.
ELEMENT, CALL = 50, 1e6
# Elements. A runtime holds about six such tensors at once, and the reference four.
_LARGE = 1 << 24


def summed(node: Node) -> Sequence[Size]:
    """The sizes whose product is the number of terms that go into one element of the result."""
    name, a = node.op.name, node.attrs
    shapes: list[Shape] = [() if x is None else x.shape for x in node.inputs]
    if name in ("conv", "deform_conv"):
        return shapes[1 if name == "conv" else 2][1:]
    if name == "conv_transpose":
        return [shapes[1][0] // a.groups, *map(sizes.ceil_div, shapes[1][2:], a.strides)]
    if name in ("linear", "matmul"):
        return shapes[0][-1:]
    if name == "attention":
        return shapes[1][-2:-1]
    if name == "recurrent":
        return [shapes[1][-1] + shapes[2][-1]]
    if name in ("reduce_sum", "reduce_mean"):
        return [shapes[0][axis] for axis in a.axes]
    if name == "cumsum":
        return [shapes[0][a.axis]]
    if name == "pool" and a.kind == "avg":
        return a.kernel
    if name == "adaptive_pool" and a.kind == "avg":
        return list(map(sizes.ceil_div, shapes[0][2:], a.size))
    return ()


def terms(node: Node, values: Mapping[Symbol, int]) -> int:
    return math.prod(max(sizes.typical(size, values), 1) for size in summed(node))


def has_large_tensors(graph: Graph) -> bool:
    """Whether, at the example, a check must spare memory rather than time."""
    shapes = {value.shape for node in graph for value in node.outputs}
    return any(math.prod(sizes.example(size) or 1 for size in shape) >= _LARGE for shape in shapes)

"""Einstein summation as transposes, sums and matrix products."""

from __future__ import annotations

from collections.abc import Sequence

from netferry.errors import Decline
from netferry.ir import Value, sizes
from netferry.ops.builder import Builder
from netferry.ops.compose.matrices import diagonal

# A label is a letter, or for an axis under the ellipsis its distance from the last such axis.
Labels = list[str]


def einsum(b: Builder, equation: str, operands: Sequence[Value]) -> Value:
    """Operands share one dtype, and are contracted from left to right."""
    terms, output = _parse(equation, operands)
    pairs = [_without_repeats(b, x, labels) for x, labels in zip(operands, terms)]
    x, labels = pairs[0]
    for index, (y, others) in enumerate(pairs[1:], 2):
        later = {*output, *(label for _, rest in pairs[index:] for label in rest)}
        x, labels = _contract(b, x, labels, y, others, later)
    x, labels = _summed(b, x, labels, set(output))
    return b.transpose(x, [labels.index(label) for label in output])


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[Labels], Labels]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")

    def spelled(text: str, hidden: int) -> Labels:
        head, dots, tail = text.partition("...")
        return [*head, *(f".{n}" for n in reversed(range(hidden if dots else 0))), *tail]

    terms = [spelled(text, x.rank - len(text) + 3) for text, x in zip(texts, operands)]
    every = [label for term in terms for label in term]
    implicit = "..." + "".join(sorted(label for label in every if len(label) == 1 and every.count(label) == 1))
    output = spelled(right if arrow else implicit, len({label for label in every if len(label) > 1}))
    fits = len(texts) == len(operands) and all(len(term) == x.rank for term, x in zip(terms, operands))
    if not fits or not set(output) <= set(every) or len(set(output)) != len(output):
        raise Decline(f"the equation {equation!r} does not fit operands of ranks {[x.rank for x in operands]}")
    return terms, output


def _without_repeats(b: Builder, x: Value, labels: Labels) -> tuple[Value, Labels]:
    while len(set(labels)) < len(labels):
        label = next(label for label in labels if labels.count(label) > 1)
        pair = [axis for axis, other in enumerate(labels) if other == label][:2]
        rest = [axis for axis in range(x.rank) if axis not in pair]
        x, labels = diagonal(b, b.transpose(x, rest + pair)), [*(labels[axis] for axis in rest), label]
    return x, labels


def _summed(b: Builder, x: Value, labels: Labels, kept: set[str]) -> tuple[Value, Labels]:
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return b.reduce_sum(x, axes), [label for label in labels if label in kept]


def _contract(b: Builder, x: Value, mine: Labels, y: Value, theirs: Labels, later: set[str]) -> tuple[Value, Labels]:
    # An axis of size 1 broadcasts, which is the same as not having it.
    stretched = {n for n in mine if n in theirs and x.shape[mine.index(n)] == 1 != y.shape[theirs.index(n)]}
    x, mine = _summed(b, x, mine, {*later, *theirs} - stretched)
    stretched = {n for n in mine if n in theirs and y.shape[theirs.index(n)] == 1 != x.shape[mine.index(n)]}
    y, theirs = _summed(b, y, theirs, {*later, *mine} - stretched)
    x, mine = _summed(b, x, mine, {*later, *theirs})
    size = dict(zip(theirs + mine, y.shape + x.shape))
    batch = [label for label in mine if label in theirs and label in later]
    inner = [label for label in mine if label in theirs and label not in later]
    rows, columns = [n for n in mine if n not in theirs], [n for n in theirs if n not in mine]

    def matrices(operand: Value, labels: Labels, first: Labels, second: Labels) -> Value:
        ordered = b.transpose(operand, [labels.index(label) for label in batch + first + second])
        merged = [sizes.product(size[label] for label in group) for group in (first, second)]
        return b.reshape(ordered, [*ordered.shape[: len(batch)], *merged])

    product = (b.matmul if inner else b.mul)(matrices(x, mine, rows, inner), matrices(y, theirs, inner, columns))
    return b.reshape(product, [size[label] for label in batch + rows + columns]), batch + rows + columns

"""Sizes that come from a tensor's values. No ncnn layer makes a shape of a value, so the caller does.

The net computes the size as a blob. The caller reads it, and feeds a vector of that many ones to the same extractor,
which goes on from there. Shapes then follow from that vector as they do from any input.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from netferry.errors import Decline
from netferry.formats.ncnn import ones_blob, size_blob
from netferry.ir import Attrs, Node, Origin, Size, Sym, Value, facts, sizes
from netferry.ir.facts import Assumption
from netferry.ir.graph import sizes_in
from netferry.ir.sizes import Symbol
from netferry.records import NamedTuple
from netferry.writers.ncnn import net
from netferry.writers.ncnn.movement import LONGEST_GATHER
from netferry.writers.ncnn.net import Blob, Layer
from netferry.writers.ncnn.target import EXACT_INTEGERS, Ncnn, lowers
from netferry.writers.ncnn.views import View

# Each round of the search narrows it to one of this many parts.
_FAN = 8
_INEXPRESSIBLE = "a size here depends on the values in a tensor, which ncnn cannot express"


class LateSize(NamedTuple):
    symbol: Symbol
    blob: str
    # The source op that needs it, for messages.
    maker: str

    def complaint(self, condition: str) -> str:
        return f"{self.maker} gives a size that does not fit on these inputs: it needs {condition}"


class Stage(NamedTuple):
    """What a caller does once it knows one more size. The first stage has only the inputs' sizes."""

    size: LateSize | None
    # The sizes of tensors that must not be empty, and what else must hold.
    lengths: Sequence[Size]
    conditions: Sequence[Assumption]
    ones: Sequence[Blob]
    # The inputs that take random numbers, each with its distribution.
    draws: Mapping[Blob, str]
    # The blobs of inner integers that may grow too large, each with its layer.
    watched: Mapping[str, str]


@lowers("nms")
def inexpressible(t: Ncnn, a: Attrs, *operands: Value) -> View:
    raise Decline(_INEXPRESSIBLE)


@lowers("item")
def item(t: Ncnn, a: Attrs, x: Value) -> View:
    _define(t, a.size, x)
    return t.view(x)


def _define(t: Ncnn, size: Sym, number: Value) -> None:
    (symbol,) = sizes.symbols_in([size])
    # Such a model has to be cut, and is better cut before a threshold, which may leave nothing.
    if symbol in t.late_sizes or any(node.op.name in ("nms", "opaque") for node in t.graph):
        raise Decline(_INEXPRESSIBLE)
    t.late_sizes[symbol], t.counts[size] = (t.get(number, (1,)), t.origin), t.view(number).reshaped((1,))
    # Lowerings know more if they know that no tensor is empty. The caller checks it.
    for length in dict.fromkeys(n for node in t.graph for value in node.outputs for n in value.shape):
        if sizes.symbols_in([length]) == [symbol] and facts.holds(length, ">=", 1) is None:
            facts.assume(Assumption(length, ">=", 1))


@lowers("nonzero")
def nonzero(t: Ncnn, a: Attrs, x: Value) -> Value:
    """The k-th true element is where the running count first passes k."""
    if not x.rank:
        raise Decline("ncnn cannot hold an empty tensor")
    if any(_joins(node, a.count) for node in t.graph):
        raise Decline(f"{_INEXPRESSIBLE} where the tensor may well be empty, as a part of a list may")
    total, flags = sizes.product(x.shape), t.cast(t.flatten(x), np.int64)
    _define(t, a.count, t.reduce_sum(flags, [0]))
    running, ranks = t.cumsum(flags, 0), t.unsqueeze(t.iota(a.count), 1)
    step, places = 1, t.const([[0]], np.int64)
    while step * _FAN < min(sizes.bounds(total)[1], LONGEST_GATHER):
        step *= _FAN
    if step > 1 and not facts.require(total, "<=", LONGEST_GATHER):
        raise Decline(f"a mask on ncnn may have up to {LONGEST_GATHER:,} elements, and this one has {total}")
    last = t.held(t.view(t.const([total - 1], np.int64)), np.int64)
    while step:
        # The last element of all is above every rank, so it can stand for those beyond it.
        ends = t.minimum(t.add(places, t.const(np.arange(step - 1, step * _FAN, step))), last)
        passed = t.reduce_sum(t.cast(t.le(t.take(running, ends), ranks), np.int64), [1], True)
        places, step = t.add(places, t.mul(passed, step)), step // _FAN
    columns: list[Value] = []
    for size in x.shape[:0:-1]:
        outer = t.floor_div(places, size)
        places, columns = outer, [t.sub(places, t.mul(outer, size)), *columns]
    return t.concat([places, *columns], 1)


def _joins(node: Node, count: Size) -> bool:
    return node.op.name == "concat" and any(x and x.shape[node.attrs.axis] == count for x in node.inputs)


@contextmanager
def judged_by_the_caller(t: Ncnn) -> Iterator[list[Assumption]]:
    """Collects what lowerings require of late sizes. What was assumed of those is not for other targets to see."""
    try:
        with facts.deferred() as required:
            yield required
    finally:
        for symbol in t.late_sizes:
            symbol.assumptions.clear()


def _late(items: Iterable[object]) -> set[Symbol]:
    return {symbol for symbol in sizes.symbols_in(sizes_in(tuple(items))) if symbol.example is None}


class LateSizes:
    """Those that the outputs need. `required` is what the lowerings asked of them."""

    def __init__(self, t: Ncnn, outputs: Sequence[Blob], required: Sequence[Assumption]) -> None:
        needed = _late(value.shape for value in t.graph.outputs)
        while True:
            read = {symbol: made for symbol, made in t.late_sizes.items() if symbol in needed}
            layers = net.live(t.layers, [*outputs, *(blob for blob, _ in read.values())]) if t.late_sizes else []
            shapes = dict.fromkeys(blob.shape for layer in layers for blob in layer.outputs)
            if (found := _late(shapes)) <= needed:
                break
            needed |= found
        self.sizes = [LateSize(s, size_blob(index), _maker(read[s][1])) for index, s in enumerate(read)]
        self.blobs = {size.blob: read[size.symbol][0] for size in self.sizes}
        self.ones = [blob for blob in t.carriers.values() if blob.layer in layers]
        for index, blob in enumerate(self.ones):
            blob.name = ones_blob(index)
        asked = dict.fromkeys([*_of_the_source(t.sources if read else []), *required])
        self._conditions = [x for x in asked if _late([x]) <= needed and not facts.holds(*x)]
        lengths = dict.fromkeys(size for shape in shapes for size in shape if _late([size]))
        self._lengths = [length for symbol in read for length, _, _ in symbol.assumptions]
        self._lengths += [size for size in lengths if sizes.as_symbol(size) or not facts.holds(size, ">=", 1)]
        # All of that took the range which the source declares for granted.
        for symbol in read:
            size = Sym({(symbol,): 1})
            if symbol.low > (1 if size in self._lengths else -np.inf):
                self._conditions.append(Assumption(size, ">=", int(symbol.low)))
            if symbol.high < EXACT_INTEGERS:
                self._conditions.append(Assumption(size, "<=", int(symbol.high)))

    def named(self, shape: Sequence[Size]) -> tuple[Size, ...]:
        """With each late size called as its blob is."""
        names = {size.symbol: sizes.symbol(size.blob, low=size.symbol.low) for size in self.sizes}
        return tuple(sizes.substitute(size, names) for size in shape)

    def deciding(self, layers: list[Layer]) -> set[Layer]:
        """The layers that lead to a size. One that rounding changed would change all that follows."""
        ends = [blob for layer in layers for blob in layer.outputs if blob.name in self.blobs]
        return {layer for layer in net.live(layers, ends) if layer.type != "Input"}

    def stages(self, layers: Sequence[Layer], draws: Mapping[Blob, str], watched: Mapping[str, str]) -> list[Stage]:
        """Everything comes as early as it can: ncnn has freed a blob by the time that a later one is read."""
        numbers = {size.symbol: number for number, size in enumerate(self.sizes, 1)}

        def stage(*items: object) -> int:
            return max((numbers[symbol] for symbol in _late(items)), default=0)

        ready: dict[str, int] = {}
        for layer in layers if watched else ():
            own = max((ready[blob.name] for blob in layer.inputs), default=stage(layer.outputs[0].shape))
            ready |= {blob.name: own for blob in layer.outputs}
        return [
            Stage(
                size,
                _least([length for length in self._lengths if stage(length) == number]),
                [fact for fact in self._conditions if stage(fact) == number],
                [blob for blob in self.ones if stage(blob.shape) == number],
                {blob: kind for blob, kind in draws.items() if stage(blob.shape) == number},
                {blob: layer for blob, layer in watched.items() if ready[blob] == number},
            )
            for number, size in enumerate([None, *self.sizes])
        ]


def _maker(origin: Origin) -> str:
    return f"{origin.op or 'an op'} at {origin}"


def _least(lengths: Sequence[Size]) -> list[Size]:
    """Without those that are positive if a shorter one is."""
    kept: list[Size] = []
    for length in sorted(lengths, key=lambda size: len(str(size))):
        quotients = (sizes.exact_quotient(length, other) for other in kept)
        multiplies = any(factor is not None and facts.holds(factor, ">=", 1) for factor in quotients)
        if not multiplies and not any(facts.holds(length, ">=", other) for other in kept):
            kept.append(length)
    return kept


def _of_the_source(nodes: Sequence[Node]) -> Iterator[Assumption]:
    """What the model's own ops need. The source stops if that fails; ncnn would read past the end of a blob."""
    for node in nodes:
        operands = [value.shape for value in node.inputs if value is not None]
        if node.op.infer and _late([node.attrs, *operands]):
            with facts.deferred() as required:
                node.op.infer(Attrs(node.attrs), *node.inputs)
            yield from required

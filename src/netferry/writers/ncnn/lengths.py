"""Vectors of ones whose length is dynamic. Broadcasts, ranges and sizes as values are all made of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from netferry.errors import Decline
from netferry.formats.ncnn_layers import Params, Pool, PoolPadding, Resize
from netferry.ir import Size, Sym, Tensor, Value, facts, sizes
from netferry.ir.sizes import Call
from netferry.writers.ncnn.net import Blob
from netferry.writers.ncnn.releases import EXPRESSIONS
from netferry.writers.ncnn.target import Ncnn, check_storable
from netferry.writers.ncnn.views import View


def ones(t: Ncnn, length: Size) -> Value:
    """Interp is the one layer that can grow a blob to a size that is not written in the file."""
    if not isinstance(length, Sym):
        return t.full([length], 1, np.float32)
    if length not in t.ones:
        check_storable([length])
        t.ones[length] = _ones(t, length)
    return t.held(t.ones[length])


def _ones(t: Ncnn, length: Sym) -> View:
    if sizes.example(length) is None:
        return View.of(t.carrier(length))
    sources = t.input_blobs if t.release >= EXPRESSIONS else [*t.input_blobs, *(v.blob for v in t.views.values())]
    axes = list(_dynamic_axes(sources))
    for size, blob, axis in axes:
        if size == length:
            return _as_long_as(t, blob, axis)
    if t.release < EXPRESSIONS:
        return t.view(_composed(t, length, list(dict.fromkeys(size for size, _, _ in axes)))).reshaped((length,))
    expressions = t.expressions(t.memory(Tensor.of([1.0]), (1, 1, 1)))
    text = expressions.text([length, 1])
    blob = t.layer("Interp", expressions.blobs, (1, 1, length), resize_type=Resize.NEAREST, size_expr=text)
    return View.of(blob, (length,))


def _dynamic_axes(blobs: Iterable[Blob]) -> Iterator[tuple[Sym, Blob, int]]:
    for blob in dict.fromkeys(blobs):
        yield from ((size, blob, axis) for axis, size in enumerate(blob.shape) if isinstance(size, Sym))


def _as_long_as(t: Ncnn, blob: Blob, axis: int) -> View:
    """Interp spreads a vector's one element over the height and width of a second blob."""
    length = blob.shape[axis]
    others = [other for other, size in enumerate(blob.shape) if other != axis and size != 1]
    if others:
        line = tuple(size if other == axis else 1 for other, size in enumerate(blob.shape))
        blob = t.layer("Crop", [blob], line, starts=[0] * len(others), ends=[1] * len(others), axes=others)
    # Interp reads those as they are stored, so the length must not be the outermost axis, which is packed.
    blobs = [t.memory(Tensor.of([1.0]), (1,)), t.reshape_blob(blob, (1, length))]
    grown = t.layer("Interp", blobs, (1, 1, length), resize_type=Resize.NEAREST, dynamic_target_size=True)
    return View.of(grown, (length,))


def _factors(size: Size) -> list[int]:
    return [factor for monomial, factor in sizes.terms_of(size).items() if monomial]


def _without_subtraction(length: Sym) -> Size:
    """The same size with each -(a // b) as (b - 1 - a) // b, as n - n // 2 is (n + 1) // 2."""
    result: Size = length
    for monomial, factor in length.terms.items():
        call = monomial[0] if len(monomial) == 1 else None
        if factor < 0 and isinstance(call, Call) and call.kind == "floordiv" and facts.holds(call.right, ">", 0):
            result -= factor * (Sym({monomial: 1}) + (call.right - 1 - call.left) // call.right)
    return result


def _composed(t: Ncnn, length: Sym, known: list[Sym]) -> Value:
    """Without expressions, Concat adds lengths, Crop subtracts, broadcasting multiplies and Pooling divides."""

    def offset_from(size: Size, offset: int) -> Value:
        return t.narrow(ones(t, size), 0, 0, length) if offset < 0 else t.concat([ones(t, size), ones(t, offset)], 0)

    def times(left: Size, right: Size) -> Value:
        return t.flatten(t.mul(t.unsqueeze(ones(t, left), 1), ones(t, right)))

    for size in known:
        if isinstance(offset := length - size, int):
            return offset_from(size, offset)
    for size in known:
        if (rest := sizes.exact_quotient(length, size)) is not None:
            return times(size, rest)
    if (added := _without_subtraction(length)) != length and min(_factors(added), default=0) > 0:
        return ones(t, added)
    constant = length.terms.get((), 0)
    calls = [atom for monomial in length.terms for atom in monomial if isinstance(atom, Call)]
    call = calls[0] if len(calls) == 1 and length.terms.get((calls[0],)) == 1 else None
    if call and call.kind == "floordiv" and isinstance(step := call.right, int) and step > 0:
        whole = ones(t, call.left + (length - Sym({(call,): 1})) * step)
        window = Params(kernel_w=step, stride_w=step, pad_mode=PoolPadding.VALID, pooling_type=Pool.MAX)
        return t.held(View.of(t.layer("Pooling1D", [t.get(whole, (1, *whole.shape))], (1, length), **window)))
    terms = [sizes.from_terms({monomial: factor}) for monomial, factor in length.terms.items() if monomial]
    if all(facts.holds(term, ">=", 1) for term in terms):
        if constant:
            return offset_from(length - constant, constant)
        if len(terms) > 1:
            return t.concat([ones(t, term) for term in terms], 0)
    if len(terms) == 1:
        monomial, factor = next(term for term in length.terms.items() if term[0])
        first = Sym({monomial[:1]: 1})
        if factor > 0 and facts.holds(first, ">=", 0) and (len(monomial) > 1 or factor > 1):
            if not constant:
                return times(first, sizes.from_terms({monomial[1:]: factor}))
            if len(monomial) == 1:
                # No blob can be empty, as one of the first size might be.
                longer = factor * (first + 1)
                return times(first + 1, factor) if longer == length else offset_from(longer, constant - factor)
    raise Decline(f"a tensor of the dynamic size {length} needs ncnn {EXPRESSIONS}")

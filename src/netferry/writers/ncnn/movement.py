"""Ops that move elements: slices, concatenation, padding, broadcasting and gathers."""

from __future__ import annotations

import itertools

import numpy as np

from netferry.errors import Decline
from netferry.formats.ncnn_layers import AUTOMATIC, Pad, Param, Params, Sample, SamplePadding
from netferry.ir import Attrs, Size, Sym, Tensor, Value, facts, sizes
from netferry.ir.sizes import Call
from netferry.ops.declaration import with_size
from netferry.writers.lowering import NoShortcut
from netferry.writers.ncnn.lengths import ones
from netferry.writers.ncnn.net import Weight
from netferry.writers.ncnn.releases import EXPRESSIONS
from netferry.writers.ncnn.target import Ncnn, is_writable, lowers
from netferry.writers.ncnn.views import Layout, View
from netferry.writers.ncnn.windows import per_sample, samples

_PAD_TYPES = {mode.name.lower(): mode for mode in Pad}
# A gather turns each index into a float32 coordinate in [-1, 1] and back, which is exact up to this length.
LONGEST_GATHER = 1 << 21
_MOST_CROPS = 4


@lowers("reshape")
def reshape(t: Ncnn, a: Attrs, x: Value) -> View:
    return t.view(x).reshaped(a.shape)


@lowers("transpose")
def transpose(t: Ncnn, a: Attrs, x: Value) -> View:
    return t.transposed(t.view(x), a.perm)


@lowers("slice")
def slice_(t: Ncnn, a: Attrs, x: Value) -> View:
    shape = t.node.output.shape
    if a.step != 1 and shape[a.axis] != 1:
        raise Decline("ncnn's Crop has no step")
    layout, stop = t.layout_along(x, a.axis), a.start + shape[a.axis]
    expressions, axis = t.expressions(t.fetch(x, layout)), layout.position(a.axis)
    # A bound that is a fixed distance from the end needs no expression. An end of 0 means the whole axis.
    first, last = (end - x.shape[a.axis] if isinstance(end, Sym) else end for end in (a.start, stop))
    if isinstance(first, int) and isinstance(last, int) and AUTOMATIC not in (first, last):
        params = Params(starts=[first], ends=[last], axes=[axis])
    else:
        params = Params(
            starts_expr=expressions.text([a.start]),
            ends_expr=expressions.text([stop]),
            axes_expr=expressions.text([axis]),
        )
    return layout.view(t.layer("Crop", expressions.blobs, layout.stored_shape(shape), **params), shape)


@lowers("slice")
def slice_without_expressions(t: Ncnn, a: Attrs, x: Value) -> View | Value:
    """Crop takes its size from a second blob, but only a fixed offset; from any other, the elements are gathered."""
    shape = t.node.output.shape
    if t.release >= EXPRESSIONS or (a.step != 1 and shape[a.axis] != 1):
        raise NoShortcut("expressions are not what is missing")
    length = shape[a.axis]
    if not isinstance(a.start, int) or a.start < 0:
        return t.take(x, t.add(t.iota(length), a.start), a.axis)
    # The second blob must match in height and width, so the other axes lie in the channels where they can.
    layout = t.layout_along(x, a.axis)
    if len(layout.groups) == 4 or layout.position(a.axis) < len(layout.groups) - 2:
        layout = Layout((tuple(range(a.axis)), (a.axis,), tuple(range(a.axis + 1, x.rank))))
    stored = layout.stored_shape(shape)
    plane = t.get(t.expand(t.const(1, np.float32), stored[-2:]), stored[-2:])
    offset = "woffset" if layout.position(a.axis) == len(stored) - 1 else "hoffset"
    return layout.view(t.layer("Crop", [t.fetch(x, layout), plane], stored, **{offset: a.start}), shape)


@lowers("split")
def split(t: Ncnn, a: Attrs, x: Value) -> list[View]:
    if not sizes.is_static(a.sizes[:-1]) or 0 in a.sizes:
        raise Decline("ncnn's Slice needs fixed sizes above 0")
    layout, shapes = t.layout_along(x, a.axis), [value.shape for value in t.node.outputs]
    stored, slices = list(map(layout.stored_shape, shapes)), [*a.sizes[:-1], AUTOMATIC]
    blobs = t.layer_with_outputs("Slice", [t.fetch(x, layout)], stored, slices=slices, axis=layout.position(a.axis))
    return list(map(layout.view, blobs, shapes))


@lowers("concat")
def concat(t: Ncnn, a: Attrs, *parts: Value) -> View | Value:
    shape, kept = t.node.output.shape, [part for part in parts if part.shape[a.axis] != 0]
    if 0 < len(kept) < len(parts):
        return t.concat(kept, a.axis)
    lead = max(parts, key=lambda part: (not part.const, sizes.example(part.shape[a.axis]) or 0))
    layout = t.layout_along(lead, a.axis)
    blobs = [t.fetch(part, layout) for part in parts]
    return layout.view(t.layer("Concat", blobs, layout.stored_shape(shape), axis=layout.position(a.axis)), shape)


@lowers("flip")
def flip(t: Ncnn, a: Attrs, x: Value) -> View | Value:
    if len(a.axes) == 1 and isinstance(length := x.shape[a.axes[0]], int) and length <= _MOST_CROPS:
        # As from RGB to BGR. Every release has these layers.
        return t.concat(t.split(x, a.axes[0], [1] * length)[::-1], a.axes[0])
    if len(a.axes) > 2:
        return t.flip(t.flip(x, a.axes[:2]), a.axes[2:])
    layout = t.layout_along(x, *a.axes)
    return t.layer_in(layout, "Flip", x, axes=sorted(map(layout.position, a.axes)))


@lowers("tile")
def tile(t: Ncnn, a: Attrs, x: Value) -> View | Value:
    shape, axes = t.node.output.shape, [axis for axis, count in enumerate(a.repeats) if count != 1]
    if len(axes) > 2:
        first = [count if axis in axes[:2] else 1 for axis, count in enumerate(a.repeats)]
        return t.tile(t.tile(x, first), [1 if axis in axes[:2] else count for axis, count in enumerate(a.repeats)])
    if not sizes.is_static(a.repeats):
        spread = t.reshape(x, [n for size in x.shape for n in (1, size)])
        return t.reshape(t.expand(spread, [n for pair in zip(a.repeats, x.shape) for n in pair]), shape)
    layout = t.layout_along(x, *axes)

    def repeats(layout: Layout) -> list[int]:
        return [a.repeats[group[0]] if group else 1 for group in layout.groups[layout.batched :]]

    if len(axes) == 2 and not t.runs("Tile", len(repeats(layout)), repeats=repeats(layout)):
        for axis in axes[::-1]:
            x = t.tile(x, with_size((1,) * x.rank, axis, a.repeats[axis]))
        return x
    layout = t.fewer_axes(layout, x.shape, axes, "Tile", repeats=repeats(layout))
    return t.layer_in(layout, "Tile", x, repeats=repeats(layout))


@lowers("expand")
def expand(t: Ncnn, a: Attrs, x: Value) -> View:
    """Tile takes only fixed counts; multiplying by ones broadcasts to the others."""
    result = t.as_float(t.align(x, len(a.shape) - x.rank, len(a.shape)))
    result = t.tile(result, [n if mine == 1 and isinstance(n, int) else 1 for mine, n in zip(result.shape, a.shape)])
    for axis, size in enumerate(a.shape):
        if result.shape[axis] == 1 and size != 1:
            result = t.mul(result, t.align(ones(t, size), axis, result.rank))
    return t.view(result)


@lowers("sizes")
def size_values(t: Ncnn, a: Attrs) -> View:
    """A size becomes a value by summing that many ones."""
    if a.dtype != np.int64:
        raise NoShortcut("only int64 sizes are counted directly")
    return t.view(t.concat([_value_of(t, size) for size in a.elements], 0)).reshaped(a.shape)


def _value_of(t: Ncnn, size: Size) -> Value:
    total = t.const([sizes.terms_of(size).get((), 0)], np.float32)
    for monomial, factor in sizes.terms_of(size).items():
        term = t.const([factor], np.float32)
        for atom in monomial:
            if (part := Sym({(atom,): 1})) not in t.counts:
                t.counts[part] = t.view(_counted(t, part))
            term = t.mul(term, t.held(t.counts[part]))
        total = t.add(total, term) if monomial else total
    return total


def _counted(t: Ncnn, size: Size) -> Value:
    if isinstance(call := sizes.as_atom(size), Call) and (t.release < EXPRESSIONS or sizes.example(size) is None):
        combine = {"floordiv": t.floor_div, "min": t.minimum, "max": t.maximum}[call.kind]
        return t.as_float(combine(*(t.cast(_value_of(t, side), np.int64) for side in (call.left, call.right))))
    if facts.holds(size, ">=", 1):
        return t.reduce_sum(ones(t, size), [0], True)
    above, below = (t.reduce_sum(ones(t, sizes.maximum(part, 0) + 1), [0], True) for part in (size, -size))
    return t.sub(above, below)


@lowers("pad")
def pad(t: Ncnn, a: Attrs, x: Value) -> View | Value:
    axes = [axis for axis in range(x.rank) if (a.before[axis], a.after[axis]) != (0, 0)]
    if not sizes.is_static(a.before + a.after):
        return _pad_dynamically(t, a, x, axes)
    if len(axes) > 2:
        for part in (axes[-2:], axes[:-2]):
            before, after = ([n if axis in part else 0 for axis, n in enumerate(side)] for side in (a.before, a.after))
            x = t.pad(x, before, after, a.mode, a.value)
        return x
    if a.mode not in _PAD_TYPES or 0 in x.shape or not is_writable(a.value):
        raise Decline("ncnn's Padding lacks this mode or value, or has nothing to pad")
    if a.mode == "reflect" and not all(facts.decide(max(a.before[i], a.after[i]), "<", x.shape[i]) for i in axes):
        raise Decline("ncnn's Padding reflects only once")
    layout = t.layout_along(x, *axes)
    rank = len(layout.groups) - layout.batched
    # Padding reaches w and h. It pads a third axis too, but its vector kernels get that wrong for some channel counts.
    if any(layout.position(axis) < rank - 2 or (layout.position(axis) == 0 and rank < 3) for axis in axes):
        others = tuple(axis for axis in range(x.rank) if axis not in axes)
        if len(axes) == 1 and a.mode == "constant":
            raise Decline("ncnn's Padding is wrong on this axis")
        layout, rank = Layout((others, *[()] * (2 - len(axes)), *[(axis,) for axis in axes])), 3
    amounts: Params = {}
    for axis in axes:
        sides = ("left", "right") if layout.position(axis) == rank - 1 else ("top", "bottom")
        amounts.update(zip(sides, (a.before[axis], a.after[axis])))
    return t.layer_in(layout, "Padding", x, type=_PAD_TYPES[a.mode], value=a.value, **amounts)


def _pad_dynamically(t: Ncnn, a: Attrs, x: Value, axes: list[int]) -> Value:
    """Pad by more than is needed, so that no piece is ever empty, and crop."""
    for axis in axes:
        amounts = (a.before[axis], a.after[axis])
        most = [sizes.bounds(amount)[1] for amount in amounts]
        length = x.shape[axis] + sum(amounts)
        if max(most) < 1 << 10:
            before = int(most[0])
            x = t.narrow(t.pad_axis(x, axis, before, int(most[1]), a.mode, a.value), axis, before - amounts[0], length)
        elif a.mode == "constant":
            borders = [t.full(with_size(x.shape, axis, amount + 1), a.value, x.dtype) for amount in amounts]
            x = t.narrow(t.concat([borders[0], x, borders[1]], axis), axis, 1, length)
        elif sizes.example(length) is None:
            x = t.take(x, _folded(t, t.sub(t.iota(length), amounts[0]), x.shape[axis], a.mode), axis)
        else:
            raise Decline(f"{a.mode} padding by a dynamic amount needs a small bound on ncnn")
    return x


def _folded(t: Ncnn, places: Value, size: Size, mode: str) -> Value:
    """The element that padding puts at each place."""
    if mode == "replicate":
        return t.minimum(t.maximum(places, 0), size - 1)
    if mode == "circular":
        return t.mod(places, size)
    places = t.mod(places, period := sizes.maximum(2 * size - 2, 1))
    return t.minimum(places, t.sub(period, places))


@lowers("pixel_shuffle")
def pixel_shuffle(t: Ncnn, a: Attrs, x: Value) -> View:
    return _per_image(t, x, "PixelShuffle", upscale_factor=a.factor)


@lowers("pixel_unshuffle")
def pixel_unshuffle(t: Ncnn, a: Attrs, x: Value) -> View:
    return _per_image(t, x, "Reorg", stride=a.factor)


def _per_image(t: Ncnn, x: Value, type: str, **params: Param) -> View:
    if not x.const and t.view(x).blob.batched:
        return per_sample(t, type, [samples(t, x)], **params)
    shape = t.node.output.shape
    blob = t.get(x, (x.shape[0] * x.shape[1], *x.shape[2:]))
    return View.of(t.layer(type, [blob], (shape[0] * shape[1], *shape[2:]), **params), shape)


@lowers("channel_shuffle")
def channel_shuffle(t: Ncnn, a: Attrs, x: Value) -> View:
    if x.rank != 4 or (x.shape[0] != 1 and (x.const or not t.view(x).blob.batched)):
        raise Decline("ncnn's ShuffleChannel takes one image, or a batch in `n`")
    return per_sample(t, "ShuffleChannel", [samples(t, x)], group=a.groups)


def token_source(indices: Value) -> Value:
    """What the indices are a mere reshape or integer cast of."""
    while (node := indices.made_by("reshape", "cast")) and node.inputs[0].dtype.kind in "iu":
        if node.output.dtype.itemsize < 4:
            break
        indices = node.inputs[0]
    return indices


def embedding(t: Ncnn, ids: Value, table: Tensor, holds_levels: bool = False) -> View:
    """Rows of a table, for an input that arrives as int32."""
    count, width = sizes.product(ids.shape), table.size // table.shape[0]
    params = Params(num_output=width, input_dim=table.shape[0], weight_data_size=table.size)
    words = t.reshape_blob(t.token_ids[ids], (count,))
    weights = [Weight(table, True, holds_levels)]
    if holds_levels:
        params["int8_scale_term"] = 2
        weights.append(Weight(Tensor.of([1], np.float32)))
    return View.of(t.layer("Embed", [words], (count, width), weights, **params))


@lowers("take")
def take_by_embedding(t: Ncnn, a: Attrs, x: Value, indices: Value) -> View:
    if a.axis or not x.const or x.dtype.kind != "f" or token_source(indices) not in t.token_ids:
        raise NoShortcut("ncnn's Embed needs a constant table that an input indexes")
    return embedding(t, token_source(indices), t.weight(x)).reshaped(t.node.output.shape)


@lowers("take")
def take_by_slicing(t: Ncnn, a: Attrs, x: Value, indices: Value) -> Value:
    if indices.const is None or not indices.const.size:
        raise NoShortcut("ncnn's Crop needs constant indices")
    places, size, shape = indices.const.array().reshape(-1).astype(np.int64), x.shape[a.axis], t.node.output.shape
    if isinstance(size, int):
        places = np.where(places < 0, places + size, places)
    steps = np.diff(places)
    if len(places) > 2 and places[0] >= 0 and steps[0] > 1 and (steps == steps[0]).all():
        return t.reshape(t.slice(x, a.axis, int(places[0]), int(places[-1]) + 1, int(steps[0])), shape)
    breaks = np.flatnonzero((steps != 1) | (places[1:] == 0)) + 1
    if len(breaks) >= _MOST_CROPS:
        raise NoShortcut("the indices would take too many Crop layers")
    runs = [(int(places[start]), int(stop - start)) for start, stop in itertools.pairwise([0, *breaks, len(places)])]
    parts = [t.narrow(x, a.axis, start + size if start < 0 else start, length) for start, length in runs]
    return t.reshape(t.concat(parts, a.axis), shape)


@lowers("take")
def take_a_run(t: Ncnn, a: Attrs, x: Value, indices: Value) -> Value:
    """As transformers look up their positions, or the one token type."""
    size, shape, (low, high) = x.shape[a.axis], t.node.output.shape, t.intervals[indices]
    if low == high and low >= 0 and facts.holds(int(low), "<", size):
        row = t.narrow(x, a.axis, int(low), 1)
        return t.expand(t.reshape(row, (*x.shape[: a.axis], *(1,) * indices.rank, *x.shape[a.axis + 1 :])), shape)
    start, count = _first_of_run(indices), sizes.product(indices.shape)
    if start is None or start < 0 or not facts.holds(start + count, "<=", size):
        raise NoShortcut("the indices are not known to count up within the axis")
    return t.reshape(t.narrow(x, a.axis, start, count), shape)


def _first_of_run(indices: Value) -> int | None:
    """The first of indices that count up by 1, if the graph shows that they do."""
    indices = token_source(indices)
    if indices.const is not None:
        places = indices.const.array().reshape(-1)
        return int(places[0]) if places.size and (np.diff(places) == 1).all() else None
    if indices.made_by("iota") and indices.dtype.itemsize > 2:
        return 0
    if (node := indices.made_by("add")) and indices.dtype.itemsize > 2:
        offset, rest = node.inputs[1].scalar(), node.inputs[0]
    elif (node := indices.made_by("slice")) and node.attrs.step == 1:
        rest = node.inputs[0]
        offset = node.attrs.start if sizes.product(rest.shape) == rest.shape[node.attrs.axis] else None
    else:
        return None
    first = _first_of_run(rest) if isinstance(offset, int) else None
    return None if first is None else first + offset


@lowers("take")
def take_by_sampling(t: Ncnn, a: Attrs, x: Value, indices: Value) -> View:
    """Nearest GridSample copies the elements, infinities and NaN included, at a cost that is linear in the result."""
    size, count, shape = x.shape[a.axis], sizes.product(indices.shape), t.node.output.shape
    if (sizes.example(size) or 0) > LONGEST_GATHER or not facts.require(size, "<=", LONGEST_GATHER):
        raise Decline(f"a gather on ncnn is exact for up to {LONGEST_GATHER:,} rows, and this one has {size}")
    # Without expressions, two dynamic sizes could not be parted again, so they become the grid's rows and columns.
    dynamic = [axis for axis, length in enumerate(indices.shape) if isinstance(length, Sym)]
    cut = dynamic[-1] if len(dynamic) > 1 and t.release < EXPRESSIONS else 0
    plane = (sizes.product(indices.shape[:cut]), sizes.product(indices.shape[cut:]))
    places = t.reshape(t.as_float(indices), (1, *plane))
    if t.intervals[indices].low < 0:
        places = t.add(places, t.mul(t.as_float(t.lt(places, 0)), size))
    columns = t.sub(t.mul(t.add(places, 0.5), t.div(2, t.const(size, np.float32))), 1)
    # The row coordinate does not matter, since the image is one row high and the border repeats.
    # The coordinates are outermost, because a grid of one row in the other form corrupts the heap on ARM.
    grid = t.get(t.expand(columns, (2, *plane)), (2, *plane))
    order = [axis for axis in range(x.rank) if axis != a.axis] + [a.axis]
    others = sizes.product(x.shape[axis] for axis in order[:-1])
    blobs = [t.get(x, (others, 1, size), order), grid]
    modes = Params(sample_type=Sample.NEAREST, padding_mode=SamplePadding.BORDER, permute_fusion=True)
    blob = t.layer("GridSample", blobs, (others, *plane), **modes)
    layout = Layout((tuple(order[:-1]), (), (a.axis,)))
    return layout.view(blob, with_size(x.shape, a.axis, count)).reshaped(shape)

"""Example inputs that a model can run on, at the shapes it was converted for and at others."""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from netferry.ir import Graph, Value, facts, sizes
from netferry.ir.sizes import Symbol
from netferry.ops.sizing import sizing_values
from netferry.verify.comparison import FILLER
from netferry.verify.sweep import Condition

# What to try, in order, until the source gives finite numbers.
STYLES = ("signed", "positive", "ones")
_STEPS = (1, 3, 5, -1, -3, 2, 4, -2, -4, 8, -8, 14, -14, 16, -16, 32, -32, 64, -64, 128)
_DRAWS = 400
# Enough for an exponential of noise to overflow, and for any activation to saturate.
_LARGER = 32
_FEW_SETTINGS = 4


class Example(NamedTuple):
    """`kind` is "given", "generated", "picture", "unseen shape", "larger values" or "later call".

    `sizes` holds the value of each dynamic size. An `extra` example is of the sweep, which devices are spared.
    """

    kind: str
    inputs: list[np.ndarray]
    sizes: dict[Symbol, int]
    extra: bool = False
    # Inner values that stay as they are when noise is added to the others.
    held: Mapping[Value, np.ndarray] = {}


def sizes_of(graph: Graph, shapes: Sequence[Sequence[int]]) -> dict[Symbol, int]:
    pairs = [
        pair for value, shape in zip(graph.inputs, shapes) for pair in zip(map(sizes.as_symbol, value.shape), shape)
    ]
    return {symbol: size for symbol, size in pairs if symbol is not None}


def shape_at(shape: Sequence[sizes.Size], values: Mapping[Symbol, int]) -> tuple[int, ...]:
    return facts.fixed_shape(sizes.substitute(size, values) for size in shape)


def generate(graph: Graph, values: Mapping[Symbol, int], style: str, seed: int = 0) -> list[np.ndarray]:
    generator = np.random.default_rng(seed)
    shapes = [shape_at(value.shape, values) for value in graph.inputs]
    image = next((shape[2:] for shape in shapes if len(shape) == 4), None)
    sizing = sizing_values(graph) if style != "ones" else set()
    return [
        np.asarray(_generate(value, shape, values, image, style, generator, value in sizing), value.dtype)
        for value, shape in zip(graph.inputs, shapes)
    ]


def resized(graph: Graph, position: int, real: np.ndarray, values: Mapping[Symbol, int]) -> np.ndarray | None:
    """A real input at other sizes: cropped, or continued by its mirror images. None if it cannot serve."""
    value = graph.inputs[position]
    shape, array = shape_at(value.shape, values), np.asarray(real, value.dtype)
    if not array.size or array.ndim != len(shape) or value.name.lower() == "im_shape":
        return None
    fades = is_signal(value, array)
    for axis, (old, new) in enumerate(zip(array.shape, shape)):
        copy, place = np.divmod(np.arange(new), old)
        array = array.take(np.where(copy % 2, old - 1 - place, place), axis)
        if fades and new > old:
            # Equal copies would fill the model with ties. Fading them to the mean keeps them in the example's range.
            faded = (1 - 1 / (1 + copy / 16)).astype(array.dtype).reshape(-1, *[1] * (array.ndim - axis - 1))
            array = array + faded * (real.mean(dtype=np.float64).astype(array.dtype) - array)
    limit = _index_limit(value, values) if value.dtype.kind in "iu" else None
    return np.asarray(np.minimum(array, limit - 1) if limit and limit <= array.max(initial=0) else array, value.dtype)


def with_larger_values(graph: Graph, inputs: Sequence[np.ndarray]) -> list[np.ndarray] | None:
    """None if no input has a magnitude to speak of."""
    # A size that grew with them could take any amount of memory.
    kept = sizing_values(graph) | {value for value in graph.inputs if value.dtype == np.float16}
    signals = [is_signal(value, x) and value not in kept for value, x in zip(graph.inputs, inputs)]
    return [x * x.dtype.type(_LARGER) if signal else x for x, signal in zip(inputs, signals)] if any(signals) else None


def is_signal(value: Value, array: np.ndarray) -> bool:
    """Not so are ids, sizes and masks, which have two values at most."""
    if array.dtype.kind != "f" or not array.size or value.name.lower() in ("im_shape", "scale_factor"):
        return False
    low, high = array.min(), array.max()
    return bool(low > -FILLER and high < FILLER and np.any((low < array) & (array < high)))


def with_pictures(example: Example, seed: int = 0) -> Example | None:
    """A generated example with patches of colour over each image's noise; None if it has no image.

    A network that pools sees all white noise alike, and rounding moves its outputs far less than on a photograph.
    """
    generator, inputs = np.random.default_rng(seed), list(example.inputs)
    images = [i for i, x in enumerate(inputs) if x.dtype.kind == "f" and x.ndim == 4 and x.shape[1] in (1, 3, 4)]
    for index in images:
        noise, (height, width) = inputs[index], inputs[index].shape[2:]
        layers = [noise]
        for cells in (1, 3, 8, 24):
            coarse = generator.choice(noise.reshape(-1), (*noise.shape[:2], cells, cells))
            layers.append(coarse[:, :, np.arange(height) * cells // height][..., np.arange(width) * cells // width])
        # The same mean and spread as the noise, which was chosen to suit the model.
        mixed = noise.mean() + (np.sum(layers, 0) - len(layers) * noise.mean()) / len(layers) ** 0.5
        inputs[index] = np.clip(mixed, noise.min(), noise.max()).astype(noise.dtype)
    return Example("picture", inputs, example.sizes) if images else None


def _generate(
    value: Value,
    shape: tuple[int, ...],
    values: Mapping[Symbol, int],
    image: tuple[int, ...] | None,
    style: str,
    generator: np.random.Generator,
    sets_size: bool,
) -> np.ndarray:
    name, kind = value.name.lower(), value.dtype.kind
    limit = _index_limit(value, values) if kind in "iu" else None
    if limit is not None:
        most = {"signed": min(limit, np.iinfo(value.dtype).max), "positive": min(limit, 2), "ones": 1}[style]
        return generator.integers(0, max(most, 1), shape)
    # Detectors take the image's size and scale as inputs.
    if name == "im_shape" and image and shape[-1:] == (2,):
        return np.broadcast_to(image, shape).copy()
    if style == "ones" or name == "scale_factor":
        return np.ones(shape)
    if kind == "b" or ("mask" in name and kind in "iu"):
        mask = generator.random(shape) < 0.7
        if shape and shape[-1] > 1:
            # Each row has both values, whichever of them means "attend".
            mask[..., 0], mask[..., -1] = True, False
        return mask if shape and shape[-1] > 1 else np.ones(shape)
    if kind == "f" and sets_size and np.prod(shape) <= _FEW_SETTINGS:
        return generator.uniform(0.6, 1.1, shape)  # A speed or a scale near 0 would make the size 0 or huge.
    if kind in "iu" and sets_size and (length := _masked_length(value, values)):
        # A batch is as long as its longest row.
        lengths = generator.integers((length + 1) // 2, length + 1, shape)
        lengths.reshape(-1)[:1] = length
        return lengths
    if kind == "f":
        noise = (
            generator.standard_normal(shape, np.float32) if style == "signed" else generator.uniform(0.1, 0.9, shape)
        )
        return np.asarray(noise)
    if style == "positive":
        return generator.integers(1, 3, shape)
    if _is_used_as_mask(value):
        return np.where(np.indices(shape)[-1] == 0, 1, generator.random(shape) < 0.7) if shape else np.ones(shape)
    return generator.integers(0, 256, shape) if value.dtype == np.uint8 else generator.integers(1, 8, shape)


def _carriers(value: Value) -> Iterator[Value]:
    """The value, and those that hold its elements rearranged."""
    seen, pending = {value}, [value]
    while pending:
        yield (value := pending.pop())
        for node, position in value.uses:
            if node.op.name == "cast" or (node.op.moves_only and not (node.op.looks_up and position == 1)):
                pending += [output for output in node.outputs if output not in seen]
                seen.update(node.outputs)


def _index_limit(value: Value, values: Mapping[Symbol, int]) -> int | None:
    """The size of the smallest axis that the value indexes."""
    found: list[sizes.Size] = []
    for carrier in _carriers(value):
        for node, position in carrier.uses if carrier.dtype.kind in "iu" else ():
            if position != 1 or not node.op.looks_up:
                continue
            if "axis" in node.attrs:
                found.append(node.inputs[0].shape[node.attrs.axis])
            elif isinstance(carrier.shape[-1], int):
                found += node.inputs[0].shape[: carrier.shape[-1]] if carrier.made_by("concat") is None else ()
    return min((n for size in found if isinstance(n := sizes.substitute(size, values), int)), default=None)


def _masked_length(value: Value, values: Mapping[Symbol, int]) -> int | None:
    """If the integers are lengths that a range is compared with, how long that is."""
    for node in (node for carrier in _carriers(value) for node in carrier.users):
        for other in node.inputs if node.op.name in ("lt", "le", "gt", "ge") else ():
            while source := other.made_by("reshape", "expand", "cast"):
                other = source.inputs[0]
            if other.made_by("iota") and isinstance(length := sizes.substitute(other.shape[0], values), int):
                return length
    return None


def _is_used_as_mask(value: Value) -> bool:
    """Whether the model reads the integers as truth values, or computes 1 - x."""
    return any(
        carrier.dtype == bool or any(node.op.name == "sub" and node.inputs[0].scalar() == 1 for node in carrier.users)
        for carrier in _carriers(value)
    )


def unseen_sizes(
    graph: Graph, seen: Sequence[Mapping[Symbol, int]], conditions: Sequence[Condition] = ()
) -> list[dict[Symbol, int]]:
    """Sizes that meet every assumption and that no example has, the most telling first."""
    symbols, draw = graph.symbols(), random.Random(0)
    tests = [*(fact.met_by for fact in graph.assumptions()), *conditions]
    first = dict(seen[0])

    def choices(symbol: Symbol) -> list[int]:
        size = first[symbol]
        near = [size + step for step in _STEPS if abs(step) <= 2 * size] + [size * 2, size // 2, size * 3]
        return [n for n in near if max(symbol.low, 1) <= n <= symbol.high and all(n != old[symbol] for old in seen)]

    options = {symbol: choices(symbol) for symbol in symbols}
    found: list[dict[Symbol, int]] = []
    for attempt in range(_DRAWS if symbols else 0):
        # Early draws take small steps. Later ones leave some sizes alone, or give related sizes the same step.
        values, shared = dict(first), draw.random()
        for symbol in symbols:
            pool = options[symbol][: 3 + attempt // 4]
            if pool and (attempt < _DRAWS // 2 or draw.random() < 0.7):
                values[symbol] = pool[int((shared if attempt % 4 == 3 else draw.random()) * len(pool))]
        if values not in seen and values not in found and all(test(values) for test in tests):
            found.append(values)
            if len(found) == 12:
                break
    found.sort(key=lambda values: (sum(values[s] == first[s] for s in symbols), -len(set(values.values()))))
    # A source may have an upper limit that nothing declares, so the smallest gets its turn too.
    return [*found[:2], *sorted(found[2:], key=lambda values: max(values[s] / first[s] for s in symbols))[:2]]

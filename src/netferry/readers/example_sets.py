"""Many examples of a model's inputs, checked at once and loaded one at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from netferry.errors import InputError
from netferry.ir import Graph, Value, facts, pairs, sizes
from netferry.ir.sizes import Symbol
from netferry.ops import evaluate
from netferry.readers.example_items import Finder, Item
from netferry.readers.pictures import Pictures, is_picture, layout_of, opened
from netferry.readers.specs import mapped_npy

_ENOUGH = 20
# A dynamic first axis with a longer example may be time, so it is never cut to single rows.
_LARGEST_BATCH = 8
# Examples are alike if the elements at this many places vary by less than this share of their range.
_PLACES, _ALIKE = 1024, 0.01

Shapes = tuple[tuple[int, ...], ...]


class _Piece(NamedTuple):
    """A part of an item: one of a stack, and of that one row of the batch. None is all."""

    item: Item
    layer: int | None = None
    row: int | None = None


class ExampleSet:
    """`given` is a folder, a file, or an iterable of paths or examples. Use it in a `with` block.

    `examples[i]` has an array for each of `inputs`, at sizes that meet their assumptions and the further `assumptions`.
    `skipped` counts the stray files, and `has_pictures` says whether any example is a picture file.
    """

    def __init__(
        self,
        given: object,
        inputs: Sequence[Value],
        pictures: Pictures | None = None,
        assumptions: Sequence[facts.Assumption] = (),
    ) -> None:
        if not inputs:
            raise InputError("the model has no inputs, so it takes no examples. Drop them.")
        self._inputs, self._pictures = list(inputs), pictures or Pictures()
        self._symbols = sizes.symbols_in(size for value in inputs for size in value.shape)
        self._assumptions = [*facts.assumptions_about(self._symbols), *assumptions]
        self._batched, self._batch = self._batching()
        self._finder = Finder(inputs, self._pictures)
        self._examples: list[Sequence[_Piece]] = []
        self._spreads, self._count = [_Spread() for _ in inputs], 0
        self.has_pictures = False
        try:
            self._index(given)
        except BaseException:
            self.close()
            raise
        self.skipped = self._finder.skipped
        self.warnings = list(self._doubts())

    def __enter__(self) -> ExampleSet:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def close(self) -> None:
        self._finder.close()

    def __len__(self) -> int:
        return len(self._examples)

    def __iter__(self) -> Iterator[list[np.ndarray]]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> list[np.ndarray]:
        pieces = [self._cut(piece, self._load(piece.item)) for piece in self._examples[index]]
        return [
            np.array(np.concatenate(arrays) if batched else arrays[0], value.dtype, order="C")
            for value, batched, arrays in zip(self._inputs, self._batched, zip(*pieces))
        ]

    def name(self, index: int) -> str:
        """The file, and the place in it."""
        item, *place = self._examples[index][0]
        return item.name + "".join(f"[{number}]" for number in place if number is not None)

    def _batching(self) -> tuple[list[bool], int]:
        """Which inputs have the batch as their first axis, and how many rows an example has."""
        leader = max(self._inputs, key=lambda value: value.rank)
        if leader.rank < 2 or (leader.shape[0] == 3 and layout_of(leader.shape) == "CHW"):
            return [False] * len(self._inputs), 1
        first, symbol = leader.shape[0], sizes.as_symbol(leader.shape[0])
        rows = sizes.example(first) or 1
        if symbol is not None and (rows <= _LARGEST_BATCH or leader.rank > 3):
            examples = {each: each.example or 1 for each in self._symbols}
            rows = next((n for n in range(1, rows) if not self._broken(examples | {symbol: n})), rows)
        return [value.shape[:1] == (first,) for value in self._inputs], rows

    def _index(self, given: object) -> None:
        """Rows of equal shapes fill a batch together, and the last batch of each shape is filled with its first."""
        waiting: dict[Shapes, list[_Piece]] = {}
        for item in self._finder.items(given):
            arrays = self._load(item)
            self.has_pictures |= any(map(is_picture, item.files))
            for piece in self._pieces(item, arrays):
                parts = self._cut(piece, arrays)
                shapes = tuple(part.shape for part in parts)
                is_row = piece.row is not None or bool(self._misfit(shapes))
                if is_row and shapes not in waiting:
                    self._require_fit(item, arrays, shapes)
                self._look_at(item, parts)
                if is_row:
                    waiting.setdefault(shapes, []).append(piece)
                if not is_row or len(waiting[shapes]) % self._batch == 0:
                    self._examples.append(waiting[shapes][-self._batch :] if is_row else [piece])
        for rows in waiting.values():
            if left := len(rows) % self._batch:
                self._examples.append([rows[(index - left) % len(rows)] for index in range(self._batch)])

    def _load(self, item: Item) -> list[np.ndarray]:
        return [self._array(file, value) for file, value in zip(item.files, self._inputs)]

    def _array(self, file: Path, value: Value) -> np.ndarray:
        if not is_picture(file):
            return pairs.as_pairs(mapped_npy(file))
        try:
            how = self._pictures.for_input(value)
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        return how.array(opened(file, str(file))).astype(value.dtype)

    def _pieces(self, item: Item, arrays: Sequence[np.ndarray]) -> Iterator[_Piece]:
        if not all(array.size for array in arrays):
            raise InputError(f"{item.name} holds an empty array. Remove it.")
        is_stack = all(x.ndim == value.rank + 1 and len(x) == len(arrays[0]) for x, value in zip(arrays, self._inputs))
        for layer in range(len(arrays[0])) if is_stack else [None]:
            parts = self._cut(_Piece(item, layer), arrays)
            counts = {len(part) if part.ndim else 1 for part, batched in zip(parts, self._batched) if batched}
            rows = counts.pop() if len(counts) == 1 else 1
            is_one = rows == self._batch or (self._batch > _LARGEST_BATCH and rows < 2 * self._batch)
            is_whole = rows == 1 or (is_one and not self._misfit(tuple(x.shape for x in parts)))
            yield from (_Piece(item, layer, row) for row in ([None] if is_whole else range(rows)))

    def _cut(self, piece: _Piece, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        parts = []
        for array, value, batched in zip(arrays, self._inputs, self._batched):
            array = array if piece.layer is None else array[piece.layer, ...]
            if batched and array.ndim == value.rank - 1:
                array = array[None]
            parts.append(array[piece.row : piece.row + 1] if batched and piece.row is not None else array)
        return parts

    def _require_fit(self, item: Item, arrays: Sequence[np.ndarray], shapes: Shapes) -> None:
        """Of a batch of such rows."""
        filled = [(self._batch, *x[1:]) if has and x[:1] == (1,) else x for x, has in zip(shapes, self._batched)]
        if problem := self._misfit(tuple(filled)):
            given = " and ".join(str(list(array.shape)) for array in arrays)
            raise InputError(f"{item.name} has shape {given}, but {problem}. Correct it or remove it.")

    def _misfit(self, shapes: Shapes) -> str:
        values: dict[Symbol, int] = {}
        for value, shape in zip(self._inputs, shapes):
            for size, given in zip(value.shape, shape):
                if (symbol := sizes.as_symbol(size)) is not None:
                    values.setdefault(symbol, given)
            if tuple(sizes.substitute(size, values) for size in value.shape) != shape:
                return "the model takes " + " and ".join(f"{x.name} as {list(x.shape)}" for x in self._inputs)
        broken = self._broken(values)
        return broken and f"the model takes only sizes with {broken}"

    def _broken(self, values: dict[Symbol, int]) -> str:
        broken = [f"{own} >= {own.low}" for own, size in values.items() if size < own.low]
        broken += [f"{own} <= {own.high}" for own, size in values.items() if size > own.high]
        return next(iter(broken + [str(fact) for fact in self._assumptions if not fact.met_by(values)]), "")

    def _look_at(self, item: Item, parts: Sequence[np.ndarray]) -> None:
        self._count += 1
        for value, part, spread in zip(self._inputs, parts, self._spreads):
            if problem := _unusable(value, part):
                raise InputError(f"{item.name} holds {problem}")
            spread.add(part)

    def _doubts(self) -> Iterator[str]:
        if self._count < _ENOUGH:
            yield f"Only {self._count} example(s) were given. Give at least {_ENOUGH}, and better a few hundred."
        if self._count > 1 and all(spread.is_narrow for spread in self._spreads):
            yield "The examples are all alike. Give ones that vary as the model's real inputs do."


def _unusable(value: Value, array: np.ndarray) -> str:
    wanted = f"input {value.name!r} is {value.dtype}"
    if array.dtype.kind not in "biuf":
        return f"{array.dtype}, but {wanted}. Give real numbers."
    if array.dtype == np.uint8 and value.dtype.kind == "f" and layout_of(value.shape):
        return f"uint8 pixels, but {wanted}. Give the pictures themselves, or arrays as the model takes them."
    with np.errstate(all="ignore"):
        cast = array.astype(value.dtype)
    if value.dtype.kind != "f":
        return "" if np.array_equal(cast, array) else f"numbers that do not fit: {wanted}. Correct it or remove it."
    is_usable = np.isfinite(cast) | (np.isneginf(cast) & ("mask" in value.name.lower()))
    return "" if is_usable.all() else f"NaN or infinity for input {value.name!r}. Correct it or remove it."


class StreamSet(ExampleSet):
    """For a model with state. The examples are the calls of one stream, and each ends with the state that it meets."""

    def __init__(self, given: object, graph: Graph, pictures: Pictures) -> None:
        super().__init__(given, graph.own_inputs, pictures)
        self._graph, self._states = graph.copy(), [list(graph.state.values())]

    def __getitem__(self, index: int) -> list[np.ndarray]:
        while len(self._states) <= index:
            self._states.append(evaluate(self._graph, self[len(self._states) - 1])[len(self._graph.own_outputs) :])
        return super().__getitem__(index) + self._states[index]


def examples_for(given: object, graph: Graph, pictures: Pictures) -> ExampleSet:
    return StreamSet(given, graph, pictures) if graph.state else ExampleSet(given, graph.inputs, pictures)


class _Spread:
    """The range that one input has had at each of a few places."""

    def __init__(self) -> None:
        self._low, self._high = np.full(_PLACES, np.inf), np.full(_PLACES, -np.inf)

    def add(self, array: np.ndarray) -> None:
        places = (np.random.default_rng(0).random(_PLACES) * array.size).astype(np.int64)
        sample = np.nan_to_num(array.flat[places].astype(np.float64), neginf=-1)
        self._low, self._high = np.minimum(self._low, sample), np.maximum(self._high, sample)

    @property
    def is_narrow(self) -> bool:
        return bool(np.mean(self._high - self._low) <= _ALIKE * (self._high.max() - self._low.min()))

"""Where a value's elements lie in a blob. Reshapes and transposes only change this record; they cost no layer."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TypeAlias

from netferry.ir import Shape, Size, sizes
from netferry.records import NamedTuple
from netferry.writers.ncnn.net import Blob

MOST_AXES = 4
Groups: TypeAlias = tuple[tuple[int, ...], ...]


class View(NamedTuple):
    """The value is the blob reshaped to `factors`, transposed by `perm`, and reshaped to `shape`.

    No factor is 1, and no two are neighbours both in the blob and in the value; so no transpose has at most one.
    """

    blob: Blob
    factors: Shape
    perm: tuple[int, ...]
    shape: Shape

    @staticmethod
    def of(blob: Blob, shape: Shape | None = None) -> View:
        return View(blob, (), (), blob.shape if shape is None else shape)

    @staticmethod
    def permuted(blob: Blob, factors: Sequence[Size], perm: Sequence[int], shape: Shape) -> View:
        kept = {old: new for new, old in enumerate(axis for axis, size in enumerate(factors) if size != 1)}
        runs: list[list[int]] = []
        for axis in perm:
            if axis in kept and runs and kept[runs[-1][-1]] + 1 == kept[axis]:
                runs[-1].append(axis)
            elif axis in kept:
                runs.append([axis])
        if len(runs) <= 1:
            return View(blob, (), (), shape)
        stored = sorted(runs)
        merged = tuple(sizes.product(factors[axis] for axis in run) for run in stored)
        return View(blob, merged, tuple(stored.index(run) for run in runs), shape)

    def reshaped(self, shape: Sequence[Size]) -> View:
        return View(self.blob, self.factors, self.perm, tuple(shape))

    def split_by_axes(self) -> tuple[list[Size], list[list[int]]] | None:
        """Finer factors, in blob order, and the ones that make up each axis. None if an axis cuts across a factor."""
        if not self.perm:
            return list(self.shape), [[] if size == 1 else [axis] for axis, size in enumerate(self.shape)]
        pieces = common_pieces([self.factors[axis] for axis in self.perm], self.shape)
        if pieces is None:
            return None
        stored = sorted(range(len(pieces)), key=lambda piece: self.perm[pieces[piece][1]])
        axes: list[list[int]] = [[] for _ in self.shape]
        for piece, (_, _, axis) in enumerate(pieces):
            axes[axis].append(stored.index(piece))
        return [pieces[piece][0] for piece in stored], axes

    def transposed(self, perm: Sequence[int]) -> View | None:
        """None if the elements have to be moved first."""
        shape = tuple(self.shape[axis] for axis in perm)
        moved = [axis for axis in perm if self.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshaped(shape)
        split = self.split_by_axes()
        if split is None:
            return None
        return View.permuted(self.blob, split[0], [factor for axis in perm for factor in split[1][axis]], shape)

    def storage_order(self) -> list[int] | None:
        """The axes that are not 1, outermost in the blob first. None unless each lies there in one piece."""
        split = self.split_by_axes()
        if split is None or any(run != list(range(run[0], run[0] + len(run))) for run in split[1] if run):
            return None
        return sorted((axis for axis, run in enumerate(split[1]) if run), key=lambda axis: split[1][axis][0])

    def inverse(self) -> View:
        """The blob as a view of the value: the same record, read the other way."""
        factors = tuple(self.factors[axis] for axis in self.perm)
        return View(self.blob, factors, tuple(inverted(self.perm)), self.blob.shape)


class Layout(NamedTuple):
    """Which of a value's axes make up each axis of a blob. Axes of size 1 may be left out."""

    groups: Groups
    batched: bool = False

    def order(self, rank: int) -> list[int]:
        listed = [axis for group in self.groups for axis in group]
        return listed + [axis for axis in range(rank) if axis not in listed]

    def stored_shape(self, shape: Shape) -> Shape:
        return tuple([sizes.product([shape[axis] for axis in group]) for group in self.groups])

    def position(self, axis: int) -> int:
        """The blob axis that holds this axis, as a layer counts: `n` is not among them."""
        return next(index for index, group in enumerate(self.groups) if axis in group) - self.batched

    def merged(self, place: int) -> Layout:
        """With this blob axis and the next as one."""
        groups = self.groups
        return self._replace(groups=(*groups[:place], groups[place] + groups[place + 1], *groups[place + 2 :]))

    def view(self, blob: Blob, shape: Shape) -> View:
        order = self.order(len(shape))
        return View.permuted(blob, [shape[axis] for axis in order], inverted(order), shape)


def inverted(perm: Sequence[int]) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)


def common_pieces(first: Sequence[Size], second: Sequence[Size]) -> list[tuple[Size, int, int]] | None:
    """Cut two shapes of one total into common pieces: (size, axis in the first, axis in the second)."""
    left = [[size, axis] for axis, size in enumerate(first) if size != 1][::-1]
    right = [[size, axis] for axis, size in enumerate(second) if size != 1][::-1]
    pieces: list[tuple[Size, int, int]] = []
    while left and right:
        for small, large in ((left, right), (right, left)):
            rest = sizes.exact_quotient(large[-1][0], small[-1][0])
            if rest is not None:
                pieces.append((small[-1][0], left[-1][1], right[-1][1]))  # type: ignore[arg-type]
                small.pop()
                large[-1][0] = rest
                if rest == 1:
                    large.pop()
                break
        else:
            return None
    return None if left or right else pieces


def current_layout(view: View) -> Layout | None:
    """The layout in which the blob holds the value, if each axis lies whole in one of the blob's."""
    order = view.storage_order()
    pieces = None if order is None else common_pieces([view.shape[axis] for axis in order], view.blob.shape)
    if order is None or pieces is None or len(pieces) != len(order):
        return None
    groups = [[order[mine] for _, mine, theirs in pieces if theirs == axis] for axis in range(len(view.blob.shape))]
    return Layout(tuple(map(tuple, groups)), view.blob.batched)


def _is_in_order(groups: Sequence[tuple[int, ...]]) -> bool:
    return (axes := [axis for group in groups for axis in group]) == sorted(axes)


def choose_layout(
    view: View | None, roles: Sequence[Hashable], batch_role: Sequence[Hashable] = ("",)
) -> Layout | None:
    """A layout in which only axes of one role are merged, as near as possible to the one that the value has.

    An axis whose role is None is left out; it must have size 1. `n` may hold only axes with a role in `batch_role`.
    None if the roles need more than four axes.
    """
    wanted = [axis for axis, role in enumerate(roles) if role is not None]
    layout = None if view is None else current_layout(view)
    if layout is not None and all(len({roles[axis] for axis in group}) <= 1 for group in layout.groups):
        groups = list(layout.groups)
        unstored = [axis for axis in wanted if not any(axis in group for group in groups)]
        free = [index for index, group in enumerate(groups) if not group]
        if len(unstored) <= len(free) and not (layout.batched and roles[groups[0][0]] not in batch_role):
            for axis, index in zip(unstored, free):
                groups[index] = (axis,)
            # An axis that grows in the wrong place would take a Permute of the larger result.
            if not unstored or layout.batched or not _is_in_order(layout.groups) or _is_in_order(groups):
                return Layout(tuple(groups), layout.batched)
    order = (None if view is None else view.storage_order()) or []
    for axis in wanted:
        if axis not in order:
            order.insert(next((place for place, other in enumerate(order) if other > axis), len(order)), axis)
    by_role = sorted(
        order, key=lambda axis: next(place for place, other in enumerate(order) if roles[other] == roles[axis])
    )
    for candidate in (order, by_role):
        runs: list[tuple[int, ...]] = [(axis,) for axis in candidate]
        # ncnn's layers are at their best with three axes, so merge down to that where the roles allow.
        for place in reversed(range(1, len(runs))):
            if len(runs) > 3 and roles[runs[place][0]] == roles[runs[place - 1][0]]:
                runs[place - 1 : place + 1] = [runs[place - 1] + runs[place]]
        if len(runs) <= MOST_AXES:
            return Layout(tuple(runs) or ((),))
    return None

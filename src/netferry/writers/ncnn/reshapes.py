"""Reshaping with no other blob. Reshape reads 0 as "what my input has on this axis", and one -1 as "the rest"."""

from __future__ import annotations

import contextlib
import itertools

from netferry.errors import Decline
from netferry.formats.ncnn_layers import AXES, Params
from netferry.ir import Shape, Sym, sizes
from netferry.writers.ncnn.expressions import Expressions
from netferry.writers.ncnn.net import Blob
from netferry.writers.ncnn.views import MOST_AXES, common_pieces


def plain_params(source: Shape, target: Shape) -> Params | None:
    """None if more than one dynamic size is new to its axis."""
    own, wanted = (dict(zip(AXES[len(shape)], shape)) for shape in (source, target))
    if (len(source), len(target)) == (4, 3):
        # Here every release keeps the number of packs, not of channels.
        del own["c"]
    dynamic = [axis for axis, size in wanted.items() if isinstance(size, Sym)]
    new = [axis for axis in dynamic if own.get(axis) != wanted[axis]] or dynamic[:1]
    if len(new) > 1:
        return None
    return {axis: size if isinstance(size, int) else -(axis in new) for axis, size in wanted.items()}


def own_params(source: Shape, target: Shape) -> Params | None:
    """With an expression if need be. None if more than one size cannot be told from the source's."""
    if (params := plain_params(source, target)) is not None:
        return params
    for wanted in with_one_inferred(source, target):
        with contextlib.suppress(Decline):
            return Params(shape_expr=Expressions(Blob(source, None), ()).text(wanted))
    return None


def with_one_inferred(source: Shape, target: Shape) -> list[Shape]:
    """The target as expressions list it, with -1 for each dynamic size in turn: first for the hardest to spell."""
    dynamic = [axis for axis, size in enumerate(target) if isinstance(size, Sym)]
    dynamic.sort(key=lambda axis: (target[axis] in source, -len(str(target[axis]))))
    return [(*target[:axis], -1, *target[axis + 1 :])[::-1] for axis in dynamic] or [target[::-1]]


def route(source: Shape, target: Shape) -> list[Shape] | None:
    """The fewest shapes, ending with the target, of which each is a plain Reshape of the one before."""
    if plain_params(source, target) is not None:
        return [target]
    pieces = [size for size, _, _ in common_pieces(source, target) or ()]
    stops = dict.fromkeys(
        tuple(sizes.product(pieces[start:end]) for start, end in itertools.pairwise([0, *cuts, len(pieces)]))
        for cuts in itertools.combinations_with_replacement(range(len(pieces) + 1), MOST_AXES - 1)
    )
    paths = [[source]]
    for path in paths if pieces else ():
        for stop in [stop for stop in stops if plain_params(path[-1], stop) is not None]:
            if plain_params(stop, target) is not None:
                return [*path[1:], stop, target]
            del stops[stop]
            paths.append([*path, stop])
    return None

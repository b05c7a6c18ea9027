"""Reshapes that change `n`, or read a size from another blob, as several that ncnn runs fast.

Such a layer works out each element's place on its own, about 100 times slower than a copy, unless the packed outermost
axis stays as it is. So ordinary reshapes bring the blob into a shape in which it does, whatever the CPU's vector width.
"""

from __future__ import annotations

from netferry.formats.ncnn_layers import AXES, Params
from netferry.ir import Shape, Size, sizes
from netferry.records import NamedTuple
from netferry.writers.ncnn.reshapes import own_params
from netferry.writers.ncnn.views import MOST_AXES

# The lanes of AVX-512, AVX and NEON. An outermost axis is packed by the first that the CPU has and that divides it.
_PACKS = (16, 8, 4)


class Step(NamedTuple):
    """One Reshape. Without `params` it copies next to nothing, and so may read other blobs and see the whole batch."""

    shape: Shape
    batched: bool
    params: Params | None


def steps(source: Shape, source_batched: bool, target: Shape, batched: bool) -> list[Step]:
    if source_batched and batched and source[0] == target[0]:
        return _in_each_sample(source, target[1:])
    leaving = _out_of_batch(source) if source_batched else []
    source = leaving[-1].shape if leaving else source
    return leaving + (_into_batch(source, target) if batched else _ordinary(source, target))


def _pack(size: Size) -> int | None:
    """The widest that fits, if that is known."""
    pack = next((pack for pack in _PACKS if sizes.exact_quotient(size, pack) is not None), 1)
    return pack if isinstance(size, int) or pack == _PACKS[0] else None


def _packed_alike(first: Size, second: Size) -> bool:
    return _pack(first) is not None and _pack(first) == _pack(second)


def _keeps_packs(source: Shape, target: Shape) -> bool:
    return source[0] == target[0] or _pack(source[0]) == _pack(target[0]) == 1


def _ordinary(source: Shape, target: Shape) -> list[Step]:
    if source == target:
        return []
    params = own_params(source, target)
    if params is not None or _keeps_packs(source, target):
        return [Step(target, False, params)]
    stop: Shape = (target[0], 1, sizes.product(target[1:]))
    if own_params(source, stop) is None:
        # The outermost size is among the new ones. Behind an axis of 1, which is never packed, any can be set.
        stop = (1, *target[:2], sizes.product(target[2:])) if len(target) == MOST_AXES else (1, *target)
        unpacked = source if _pack(source[0]) == 1 else (1, sizes.product(source))
        return [*_ordinary(source, unpacked), Step(stop, False, None), *_ordinary(stop, target)]
    return _ordinary(source, stop) + _ordinary(stop, target)


def _in_each_sample(source: Shape, sample: Shape) -> list[Step]:
    found, before = [], source[1:]
    for shape, _, params in _ordinary(before, sample):
        # An ordinary layer is called for each sample, and each result is copied.
        found.append(Step((source[0], *shape), True, None if _keeps_packs(before, shape) else params))
        before = shape
    return found


def _unpacked(sample: Shape) -> Shape:
    """A sample behind an axis of 1. With `n` next to that axis, it is copied in one piece."""
    inner = sample[1:] if sample[0] == 1 else sample
    return (1, *inner) if 0 < len(inner) < 3 else (1, sizes.product(inner))


def _inner_axes(shape: Shape) -> list[str]:
    """As an expression reads them from its operand, innermost first."""
    return [f"0{axis}" for axis in AXES[len(shape)][:0:-1]]


def _into_batch(source: Shape, target: Shape) -> list[Step]:
    count, sample = target[0], target[1:]
    if len(sample) < MOST_AXES and isinstance(sample[0], int) and _packed_alike(sample[0], count * sample[0]):
        params = Params(shape_expr=",".join([*_inner_axes(sample), str(sample[0]), "-1"]), output_batch_axis=0)
        return [*_ordinary(source, (count * sample[0], *sample[1:])), Step(target, True, params)]
    inner = _unpacked(sample)
    joined = (1, count, *inner[1:])
    entering = Step((count, *inner), True, Params(dict.fromkeys(AXES[len(joined)], 0), output_batch_axis=1))
    return [*_ordinary(source, joined), entering, *_in_each_sample(entering.shape, sample)]


def _out_of_batch(source: Shape) -> list[Step]:
    count, sample = source[0], source[1:]
    if _packed_alike(sample[0], count * sample[0]):
        params = Params(shape_expr=",".join([*_inner_axes(sample), "-1"])) if len(sample) > 1 else Params(w=-1)
        return [Step((count * sample[0], *sample[1:]), False, Params(params, input_batch_axis=0))]
    inner = _unpacked(sample)
    joined = (1, count, *inner[1:])
    leaving = Step(joined, False, Params(dict.fromkeys(AXES[len(joined)], 0), input_batch_axis=1))
    return [*_in_each_sample(source, inner), leaving]

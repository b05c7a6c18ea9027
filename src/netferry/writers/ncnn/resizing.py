"""Resizing: one Interp where it samples as the op does, and else one between a padding and a crop."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from netferry.errors import Decline
from netferry.formats.ncnn_layers import Params, Resize
from netferry.ir import Attrs, Graph, Shape, Size, Value, facts, sizes
from netferry.ops import Builder
from netferry.ops.resize import nearest_indices
from netferry.writers.lowering import NoShortcut
from netferry.writers.ncnn.releases import EXPRESSIONS
from netferry.writers.ncnn.target import Ncnn, lowers
from netferry.writers.ncnn.views import View
from netferry.writers.ncnn.windows import per_plane, planes

_PLAIN_NEAREST = Attrs(mode="nearest", coordinates="asymmetric", rounding="floor", scales=None, antialias=False)
_LONGEST_PERIOD = 100
# Float32's rounding is tried at every size and place up to this.
_TRIED = 1 << 16


@lowers("resize")
def resize(t: Ncnn, a: Attrs, x: Value) -> View:
    if _only_repeats(a, x.shape[2:]):
        a = Attrs(a, **_PLAIN_NEAREST)
    if x.rank not in (3, 4) or not _interp_is_exact(a, x.shape[2:]):
        raise Decline("ncnn's Interp does not sample this way")
    expressions = t.expressions(planes(t, x))
    params = Params(align_corner=a.coordinates == "align_corners" and a.mode != "nearest")
    if sizes.is_static(a.size):
        params.update(output_height=a.size[0] if x.rank == 4 else 1, output_width=a.size[-1])
    elif None not in (scales := list(map(_exact_scale, x.shape[2:], a.size))):
        params.update(zip(("width_scale", "height_scale"), filter(None, scales[::-1])))
    elif t.release >= EXPRESSIONS or a.mode == "nearest":
        params["size_expr"] = expressions.text(a.size[::-1])
    else:
        # Interp reads this blob's height as it is stored, so that must not be the outermost axis, which is packed.
        expressions.blobs.append(t.get(t.expand(t.const(1, np.float32), a.size), (1, *a.size)))
        params["dynamic_target_size"] = True
    return per_plane(t, "Interp", expressions.blobs, resize_type=Resize[a.mode.upper()], **params)


@lowers("resize")
def axes_apart(t: Ncnn, a: Attrs, x: Value) -> Value:
    """An axis of one element is only repeated, and Interp takes at most two others at a time."""

    def along(y: Value, axes: list[int]) -> Value:
        size, scales = ([row[axis - 2] for axis in axes] if row else None for row in (a.size, a.scales))
        return t.resize(y, **Attrs(a, size=size, scales=scales))

    longer = [axis for axis in range(2, x.rank) if x.shape[axis] != 1]
    if len(longer) < x.rank - 2:
        shape = [1 if old == 1 else new for old, new in zip(x.shape[2:], a.size)]
        y = along(t.reshape(x, [*x.shape[:2], *(x.shape[axis] for axis in longer)]), longer) if longer else x
        return t.expand(t.reshape(y, [*x.shape[:2], *shape]), t.node.output.shape)
    if x.rank != 5:
        raise NoShortcut("Interp takes all of these axes at once")
    images = t.reshape(along(t.flatten(x, 1, 3), [3, 4]), (*x.shape[:3], a.size[1] * a.size[2]))
    deeper = t.resize(images, **Attrs(a, size=(a.size[0], images.shape[3]), scales=a.scales and (a.scales[0], 1)))
    return t.reshape(deeper, t.node.output.shape)


@lowers("resize")
def halved(t: Ncnn, a: Attrs, x: Value) -> Value:
    """Each result lies midway between two elements on each axis."""
    if a.mode != "linear" or not _samples_as_interp(a) or _fractions(a, x) != [Fraction(1, 2)] * len(a.size):
        raise NoShortcut("it is no linear halving")
    return t.pool(x, "avg", [2] * len(a.size), 2)


@lowers("resize")
def by_factors(t: Ncnn, a: Attrs, x: Value) -> View:
    """Given factors and no size, Interp steps by them."""
    factors = _fractions(a, x)
    if not _samples_as_interp(a) or not _fills_filter(a, x.shape[2:]):
        raise NoShortcut("Interp does not sample this way")
    if not all(_keeps_to_factor(a, *axis) for axis in zip(x.shape[2:], factors, a.scales)):
        raise NoShortcut("Interp would round this factor otherwise")
    params = Params(zip(("width_scale", "height_scale"), np.array(a.scales[::-1], np.float32).tolist()))
    return per_plane(t, "Interp", [planes(t, x)], resize_type=Resize[a.mode.upper()], **params)


@lowers("resize")
def in_whole_periods(t: Ncnn, a: Attrs, x: Value) -> Value:
    """With its edge repeated up to a multiple of the factor's denominator, the input gives that step by itself."""
    factors = _fractions(a, x)
    if not _samples_as_interp(a):
        raise NoShortcut("Interp does not sample this way")
    if a.mode == "nearest":
        same_steps = all(np.float32(1 / factor) == np.float32(1 / scale) for factor, scale in zip(factors, a.scales))
        if not same_steps or (t.release < EXPRESSIONS and not sizes.is_static(a.size)):
            raise NoShortcut("no Interp would pick the same elements")
    periods = [sizes.ceil_div(size, factor.denominator) for size, factor in zip(x.shape[2:], factors)]
    lengths = [count * factor.denominator for count, factor in zip(periods, factors)]
    x = t.pad_spatial(x, [0] * len(lengths), [new - old for new, old in zip(lengths, x.shape[2:])], "replicate")
    size = [count * factor.numerator for count, factor in zip(periods, factors)]
    return _cropped(t, t.resize(t.reshape(x, (*x.shape[:2], *lengths)), **Attrs(a, size=size, scales=None)), a.size)


@lowers("resize")
def from_the_corner(t: Ncnn, a: Attrs, x: Value) -> Value:
    """Asymmetric coordinates are those of aligned corners, with one more element at the end of both sides."""
    if a.coordinates != "asymmetric" or a.mode == "nearest" or a.scales or not _has_interp_filter(a):
        raise NoShortcut("the coordinates are not asymmetric")
    x = t.pad_spatial(x, [0] * len(a.size), [1] * len(a.size), "replicate")
    return _cropped(t, t.resize(x, **Attrs(a, size=[n + 1 for n in a.size], coordinates="align_corners")), a.size)


def _cropped(t: Ncnn, x: Value, spatial: Shape) -> Value:
    for axis, size in enumerate(spatial, 2):
        x = t.slice(x, axis, 0, size)
    return x


def _exact_scale(size: Size, count: Size) -> float | None:
    """A whole factor. Releases differ in what they make of any other."""
    factor = sizes.exact_quotient(count, size)
    return float(factor) if isinstance(factor, int) else None


def _fractions(a: Attrs, x: Value) -> list[Fraction]:
    """The factors that the op steps by, if they are simple and its sizes follow from them."""
    factors = [Fraction(scale).limit_denominator(_LONGEST_PERIOD) for scale in a.scales or ()]
    fit = all(
        np.float32(factor) == np.float32(scale) and count == size * factor.numerator // factor.denominator
        for factor, scale, size, count in zip(factors, a.scales or (), x.shape[2:], a.size)
    )
    if not factors or not fit or x.rank > 4:
        raise NoShortcut("it does not step by simple factors")
    return factors


def _keeps_to_factor(a: Attrs, size: Size, factor: Fraction, scale: float) -> bool:
    """Interp works in float32, and copies an axis whose size stays."""
    if factor > 1 and not facts.decide(size * (factor.numerator - factor.denominator), ">=", factor.denominator):
        return False
    if a.mode == "nearest" and 1 / np.float32(scale) != np.float32(1 / scale):
        return False
    if factor.denominator.bit_count() == 1:
        return True
    tried = np.array([size]) if isinstance(size, int) else np.arange(_TRIED + 1)
    counts = np.floor(tried.astype(np.float32) * np.float32(scale))
    right = np.array_equal(counts, tried * factor.numerator // factor.denominator)
    return right and facts.decide(size, "<=", int(tried[-1]))


def _only_repeats(a: Attrs, spatial: Shape) -> bool:
    """Whether each axis has one element, stays as it is, or has each element a whole number of times."""

    def repeats(size: Size, count: Size, scale: float | None) -> bool:
        if size == 1 or (size == count and scale in (None, 1)):
            return True
        factor = _exact_scale(size, count)
        if a.mode != "nearest" or a.coordinates == "align_corners" or not factor or scale not in (None, factor):
            return False
        tried = size if isinstance(size, int) else _TRIED // int(factor) + 1
        return _is_plain_nearest(a, tried, tried * int(factor), scale)

    return all(map(repeats, spatial, a.size, a.scales or [None] * len(spatial)))


def _is_plain_nearest(a: Attrs, size: Size, count: Size, scale: float | None) -> bool:
    if scale is None and (a.coordinates, a.rounding) == ("asymmetric", "floor"):
        return True
    if not sizes.is_static((size, count)):
        return False
    b = Builder(Graph())
    own, plain = nearest_indices(b, a, size, count, scale), nearest_indices(b, _PLAIN_NEAREST, size, count, None)
    return bool(own.const and plain.const and np.array_equal(own.const.array(), plain.const.array()))


def _has_interp_filter(a: Attrs) -> bool:
    return not (a.antialias or a.exclude_outside or (a.mode == "cubic" and a.cubic_a != -0.75))


def _samples_as_interp(a: Attrs) -> bool:
    """Given its step, and without aligned corners."""
    if a.mode == "nearest":
        return (a.coordinates, a.rounding) == ("asymmetric", "floor")
    return a.coordinates == "half_pixel" and _has_interp_filter(a)


def _fills_filter(a: Attrs, spatial: Shape) -> bool:
    """Interp reads outside an input that is smaller than its filter."""
    return a.mode == "nearest" or all(facts.decide(size, ">=", 2 if a.mode == "linear" else 4) for size in spatial)


def _interp_is_exact(a: Attrs, spatial: Shape) -> bool:
    """Given a size, Interp steps by input size / output size."""
    if a.mode == "nearest":
        return all(_is_plain_nearest(a, *axis) for axis in zip(spatial, a.size, a.scales or [None] * len(spatial)))
    if a.scales or a.coordinates == "asymmetric" or not _has_interp_filter(a) or not _fills_filter(a, spatial):
        return False
    return a.coordinates != "align_corners" or all(facts.decide(size, ">", 1) for size in a.size)

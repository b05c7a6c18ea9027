"""Resizing, where Interp samples as the op does."""

from __future__ import annotations

import numpy as np

from netferry.errors import Decline
from netferry.formats.ncnn_layers import Params, Resize
from netferry.ir import Attrs, Graph, Shape, Size, Value, facts, sizes
from netferry.ops import Builder
from netferry.ops.resize import nearest_indices
from netferry.writers.ncnn.releases import EXPRESSIONS
from netferry.writers.ncnn.target import Ncnn, lowers
from netferry.writers.ncnn.views import View
from netferry.writers.ncnn.windows import (
    per_plane,
    planes,
)


@lowers("resize")
def resize(t: Ncnn, a: Attrs, x: Value) -> View:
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


def _exact_scale(size: Size, count: Size) -> float | None:
    """A whole factor. Releases differ in what they make of any other."""
    factor = sizes.exact_quotient(count, size)
    return float(factor) if isinstance(factor, int) else None


def _interp_is_exact(a: Attrs, spatial: Shape) -> bool:
    """Interp always steps by input size / output size, and reads outside an input that is smaller than its filter."""
    if a.mode == "nearest":
        if sizes.is_static(spatial + a.size):
            b, plain = Builder(Graph()), Attrs(a, coordinates="asymmetric", rounding="floor")
            pairs = [
                (nearest_indices(b, a, n, m, scale), nearest_indices(b, plain, n, m, None))
                for n, m, scale in zip(spatial, a.size, a.scales or [None] * len(spatial))
            ]
            return all(x.const and y.const and np.array_equal(x.const.array(), y.const.array()) for x, y in pairs)
        return a.scales is None and (a.coordinates, a.rounding) == ("asymmetric", "floor")
    if a.scales or a.antialias or a.exclude_outside or a.coordinates == "asymmetric":
        return False
    if a.mode == "cubic" and a.cubic_a != -0.75:
        return False
    smallest = 2 if a.mode == "linear" else 4
    wide = all(facts.decide(size, ">=", smallest) for size in spatial)
    return wide and (a.coordinates != "align_corners" or all(facts.decide(size, ">", 1) for size in a.size))

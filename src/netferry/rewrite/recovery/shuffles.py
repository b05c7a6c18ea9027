"""Pixel and channel shuffles, from a transpose between two reshapes; and splits, from slices."""

from __future__ import annotations

import itertools

from netferry.ir import Attrs, Size, Value, sizes
from netferry.ops import Builder
from netferry.rewrite.engine import Rules
from netferry.rewrite.patterns import Pattern, p

rules = Rules()
# Each slice looks at all the others.
_MOST_SLICES = 64


def _shuffle(perm: object) -> Pattern:
    return p.reshape(p.transpose(p.reshape("x").named("parts"), perm=perm).once())


@rules(_shuffle((0, 1, 4, 2, 5, 3)))
def pixel_shuffle(b: Builder, m: Attrs) -> Value | None:
    n, c, r, other, h, w = m.parts.shape
    if r != other or not isinstance(r, int) or r < 2 or m.root.output.shape != (n, c, h * r, w * r):
        return None
    return b.pixel_shuffle(b.reshape(m.x, (n, c * r * r, h, w)), r)


@rules(_shuffle((0, 1, 3, 5, 2, 4)))
def pixel_unshuffle(b: Builder, m: Attrs) -> Value | None:
    n, c, h, r, w, other = m.parts.shape
    if r != other or not isinstance(r, int) or r < 2 or m.root.output.shape != (n, c * r * r, h, w):
        return None
    return b.pixel_unshuffle(b.reshape(m.x, (n, c, h * r, w * r)), r)


@rules(_shuffle(lambda perm: perm == (0, 2, 1, *range(3, len(perm)))))
def channel_shuffle(b: Builder, m: Attrs) -> Value | None:
    (n, groups, each), shape = m.parts.shape[:3], m.x.shape
    fits = len(shape) >= 3 and shape[:2] == (n, groups * each) and m.root.output.shape == shape
    return b.channel_shuffle(m.x, groups) if fits and isinstance(groups, int) and groups > 1 else None


@rules(p.slice("x", step=1))
def split(b: Builder, m: Attrs) -> Value | None:
    """Slices that together cover an axis are one split. Each makes the same node, and the engine merges those."""
    a, stops = m.root.attrs, dict[Size, Size]()
    if len(m.x.uses) > _MOST_SLICES:
        return None
    for node in m.x.users:
        if node.op.name == "split" and node.attrs.axis == a.axis:
            stops.update(itertools.pairwise(itertools.accumulate(node.attrs.sizes, initial=0)))
        elif node.op.name == "slice" and (node.attrs.axis, node.attrs.step) == (a.axis, 1):
            stops.setdefault(node.attrs.start, node.attrs.stop)
    ends: list[Size] = [0]
    while ends[-1] in stops:
        ends.append(stops.pop(ends[-1]))
    spans = list(itertools.pairwise(ends))
    if ends[-1] != m.x.shape[a.axis] or (a.start, a.stop) not in spans or not sizes.is_static(ends):
        return None
    return b.split(m.x, a.axis, [stop - start for start, stop in spans])[spans.index((a.start, a.stop))]

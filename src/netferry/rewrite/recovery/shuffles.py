"""Pixel and channel shuffles, from a transpose between two reshapes."""

from __future__ import annotations

from netferry.ir import Attrs, Value
from netferry.ops import Builder
from netferry.rewrite.engine import Rules
from netferry.rewrite.patterns import Pattern, p

rules = Rules()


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

"""Pooling: chosen cases for both formats, and seeded draws over all the options."""

import functools
import random

import numpy as np

from tests.paddle_reader.case import F, case, floats, ops, positive

IMAGE = floats((2, 1), 2, (7, 10), (10, 5))

case(
    "pool_windows",
    lambda x: [
        *(F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 2, 2, 1, ceil_mode=True), F.max_pool2d(x, 3, 2, "SAME")),
        *(F.avg_pool2d(x, 3, 2, [0, 1, 2, 1], exclusive=exclusive) for exclusive in (False, True)),
        *(F.max_pool2d(x, 3, 2, 1, return_mask=True), F.avg_pool2d(x, 2, divisor_override=3)),
    ],
    IMAGE,
)
case(
    "pool_adaptive",
    lambda x: [F.adaptive_avg_pool2d(x, size) for size in (1, (4, 6))] + [F.adaptive_max_pool2d(x, (3, 4), True)],
    IMAGE,
)
case("pool_own_size", lambda x: F.avg_pool2d(x, x.shape[2:]), floats(2, 3, 4, 5))
case(
    "pool1d",
    lambda x: [F.max_pool1d(x, 3, 2, 1), F.avg_pool1d(x, 3, 2), F.adaptive_avg_pool1d(x, 4)],
    floats(2, 3, (9, 11)),
)
case(
    "pool3d",
    lambda x: [F.avg_pool3d(x, 2, 2, 1), F.max_pool3d(x, 2, return_mask=True), F.adaptive_avg_pool3d(x, (2, 3, 2))],
    floats(1, 2, 4, 5, 6),
)
case("pool_lp", lambda x: [F.lp_pool2d(x, p, 3, 2, 1, True) for p in (2, 3, np.inf)], positive(1, 2, 6, 7), only="pir")
case(
    "pool_fractional",
    lambda x: (
        [F.fractional_max_pool2d(x[0], (3, 4), k, 0.3) for k in (None, 2)] + [F.fractional_max_pool3d(x, 2, None, 0.8)]
    ),
    floats(1, 1, 3, 7, 11),
    only="pir",
)
case("unpool2d", lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2), floats(1, 2, 4, 6))
case("unpool3d", lambda x: F.max_unpool3d(*F.max_pool3d(x, 2, return_mask=True), 2), floats(1, 2, 4, 2, 6))


def _windows(rng, spatial):
    """Kernels, strides and pads that leave at least one window at each of the sizes, by Paddle's rule."""
    while True:
        kernel, strides = ([rng.randint(1, most) for _ in spatial] for most in (6, 4))
        pads = [rng.choice((0, 0, 1, 1, 2, 4)) for _ in range(len(spatial) * rng.choice((1, 2)))]
        algorithm = rng.choice(("EXPLICIT",) * 4 + ("SAME", "VALID"))
        totals = np.reshape(pads, (len(spatial), -1)).mean(1) * 2 * (algorithm == "EXPLICIT")
        if algorithm == "SAME" or all(np.min(n) + t - k > -s for n, t, k, s in zip(spatial, totals, kernel, strides)):
            return kernel, strides, pads, algorithm


def _drawn_pools(seed, spatial, x):
    rng, results = random.Random(seed), []
    pool, with_index = (getattr(ops, name.format(len(spatial))) for name in ("pool{}d", "max_pool{}d_with_index"))
    for _ in range(10):
        kernel, strides, pads, algorithm = _windows(rng, spatial)
        ceil_mode, exclusive, last = rng.random() < 0.5, rng.random() < 0.5, rng.random() < 0.2
        kind, scope = (
            rng.choice(("avg", "avg", "max")),
            rng.choice(("window",) * 7 + ("adaptive", "adaptive", "global")),
        )
        whole, adaptive = scope == "global", scope == "adaptive"
        if kind == "max" and (adaptive or (len(pads) == len(spatial) and algorithm == "EXPLICIT")):
            results += with_index(x, kernel, strides, pads[: len(spatial)], whole, adaptive, ceil_mode)
            continue
        layout = "N{}C" if last else "NC{}"
        source = x.transpose([0, *range(2, x.ndim), 1]) if last else x
        options = (ceil_mode, exclusive, layout.format("DHW"[-len(spatial) :]), kind, whole, adaptive, algorithm)
        results.append(pool(source, kernel, strides, pads, *options))
    return results


DRAWN = [f"drawn_pools{seed}" for seed in range(40)]
for seed, name in enumerate(DRAWN):
    rng = random.Random(seed)
    lengths = [rng.randint(2, 10) for _ in range(3 if seed % 5 == 0 else 2)]
    spatial = [(n, n + rng.randint(1, 5)) for n in lengths] if seed % 2 else lengths
    case(name, functools.partial(_drawn_pools, seed, spatial), floats(1, 2, *spatial, low=-3, high=1), only="pir")

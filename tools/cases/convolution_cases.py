"""More families like those of `layer_cases`: convolutions and resizes in the forms that rules look for."""

import functools
import math

import numpy as np

from netferry.ops import windows
from tools.cases.layer_cases import WIDTHS, draw_window


def wide_conv(d, b):
    """With enough channels for each of ncnn's kernels, and few enough on one side for the rules that switch them."""
    rank, groups = d.choice((1, 1, 2, 2, 3)), d.choice((1, 1, 1, 1, 4, 6, 8))
    inner, outer = d.sample([d.choice((1, 2, 3, 4, 8, 24)), d.choice((20, 24, 32))], 2)
    inner, outer = d.choice([(1, 1), (2, 2), (4, 4), (inner, outer)]) if groups > 1 else (inner, outer)
    kernel = d.choice([[3] * rank, [3] * rank, d.ints(rank, 1, 5)])
    window, least = draw_window(d, rank, kernel)
    window = d.choice([window, {"before": 1, "after": 1}, {"before": 1, "after": 1, "strides": 2}])
    x = d.input(d.image(rank, inner * groups, max(least, 2)))
    if rank == 1 and d.flag():
        before, after = windows.same_padding(x.shape[2:], kernel, [2], [1])
        window = {"strides": 2, "before": before, "after": after}
    weight = d.weights(outer * groups, inner, *kernel) / math.sqrt(inner * math.prod(kernel))
    y = b.leaky_relu(b.conv(x, weight, d.weights(outer * groups), **window, groups=groups))
    return b.pool(y, d.choice(["max", "avg"]), [3] * rank, 2, 1, 1) if d.flag() else y


def _layer(d, b, x, outputs, kernel=1, groups=1, dilation=1, stride=1):
    kernel = kernel if isinstance(kernel, list) else [kernel] * (x.rank - 2)
    weight = d.weights(outputs, x.shape[1] // groups, *kernel)
    pads, bias = [size // 2 * dilation for size in kernel], d.weights(outputs) if d.flag() else None
    return b.conv(x, weight / math.sqrt(weight[0].size), bias, stride, pads, pads, dilation, groups)


def _mapped(d, b, x):
    """Scaled or shifted, by channel or as a whole."""
    count = x.shape[1]
    vector = b.align(b.const(d.weights(d.choice((1, count)))), 1, x.rank)
    norm = d.weights(count), np.abs(d.weights(count)) + 0.1, d.weights(count), d.weights(count)
    steps = [lambda: b.batch_norm(x, *norm), lambda: b.mul(vector, x), lambda: b.sub(vector, x)]
    return d.choice([*steps, lambda: b.add(x, vector), lambda: b.sub(x, vector)])()


def branches(d, b):
    rank, channels = d.choice((1, 2, 2, 2)), d.choice((4, 8, 12, 32))
    x, stride, groups = d.input(d.image(rank, channels, 3)), d.choice((1, 1, 2)), d.choice((1, 1, 2, channels))
    if d.random() < 0.3:
        kernel = d.choice((1, 3))
        return [b.relu(_layer(d, b, x, d.randint(1, 8), kernel, stride=stride)) for _ in range(d.randint(2, 4))]
    terms = [
        _layer(d, b, x, channels, d.choices((1, 3, 3, 5), k=rank), d.choice((groups,) * 3 + (1,)), dilation, stride)
        for dilation in d.choices((1, 1, 1, 2, 5), k=d.randint(1, 4))
    ]
    terms += d.sample([x, _mapped(d, b, x), b.tanh(x)], d.randint(0, 3)) if stride == 1 else []
    return functools.reduce(b.add, d.sample(terms, len(terms)))


def before_conv(d, b):
    """What a convolution may take in from the ops before it."""
    channels = d.choice((3, 4, 6, 8, 24))
    x = d.input(d.image(2, channels, 4))
    for step in d.choices(("map", "map", "order", "enlarge"), k=d.randint(1, 3)):
        if step == "map":
            x = _mapped(d, b, x)
        elif step == "order":
            order = d.numbers.permutation(x.shape[1]) - d.choice((0, x.shape[1]))
            x = d.choice([b.flip(x, [1]), b.take(x, order, 1), b.channel_shuffle(x, 3 if x.shape[1] % 2 else 2)])
        else:
            size = [2 * n for n in x.shape[2:]]
            parts = [b.resize(y, size, d.choice(["nearest", "linear"])) for y in (x, b.tanh(x), b.relu(x))]
            x = b.concat(d.sample([*parts[1:], b.abs(parts[0])], d.randint(1, 3)), 1)
    groups = d.choice((1, 1, x.shape[1]))
    return _layer(d, b, x, d.choice((1, 3, 8)) if groups == 1 else groups, d.choice((1, 3)), groups, 1, d.randint(1, 2))


def inverted_residual(d, b):
    rank, width = d.choice((1, 2, 2, 2)), d.choice((5, 6, 18, 58))
    x = y = b.hardswish(_layer(d, b, d.input(d.image(rank, least=3)), width))
    y = b.silu(_layer(d, b, y, width, d.choice((3, 5)), width))
    if d.flag():
        y = b.mul(y, b.sigmoid(_layer(d, b, b.relu(_layer(d, b, b.reduce_mean(y, range(2, y.rank), True), 4)), width)))
    y = d.choice([y, b.add(x, y), b.add(_layer(d, b, y, width), x), b.softmax(y, 1), _mapped(d, b, y)])
    return [_layer(d, b, y, d.choice(WIDTHS), d.choice((1, 3))), *[x] * (d.random() < 0.2)]


def scaled_resize(d, b):
    """By factors that the sizes do not repeat, from axes of one element, and with the corner as the origin."""
    rank, mode = d.choice((1, 2, 2, 2, 3)), d.choice(["nearest", "linear", "linear", "cubic"])
    shape = d.image(rank, least=6)
    x = d.input([1 if axis > 1 and d.random() < 0.15 else size for axis, size in enumerate(shape)])
    fractions = [(1, 2), (1, 2), (1, 4), (1, 3), (3, 10), (3, 4), (3, 2), (11, 10), (7, 3), (1, 1), (2, 1), (3, 1)]
    factors = d.choice([[d.choice(fractions)] * rank, d.choices(fractions, k=rank)])
    size = [n * p // q for n, (p, q) in zip(x.shape[2:], factors)]
    scales = [p / q for p, q in factors] if 1 not in x.shape[2:] and d.random() < 0.8 else None
    size = [new if old != 1 else d.randint(1, 7) for old, new in zip(x.shape[2:], size)]
    coordinates = d.choice(["asymmetric" if mode == "nearest" else "half_pixel"] * 3 + ["half_pixel", "asymmetric"])
    return b.resize(x, size, mode, coordinates, scales, d.choice(["floor", "floor", "half_up", "half_down"]))


FAMILIES = {family.__name__: family for family in (wide_conv, branches, before_conv, inverted_residual, scaled_resize)}

"""Seeded graphs of one op between random reshapes and transposes, at sizes that do and do not fill ncnn's vectors."""

import math
import random

import numpy as np

from netferry.ir import Graph, sizes
from netferry.ops import Builder

FAMILIES = {}
WIDTHS = (1, 2, 3, 4, 5, 8, 12, 16, 20, 32)


def family(function):
    FAMILIES[function.__name__] = function
    return function


class Draw(random.Random):
    def __init__(self, seed, dynamic):
        super().__init__(seed)
        self.numbers, self.graph, self.arrays, self.dynamic = np.random.default_rng(seed), Graph(), [], dynamic
        self.b = Builder(self.graph)
        self.examples = {}

    def shape(self, low=1, high=6):
        shape = [self.choice(WIDTHS) for _ in range(self.randint(low, high))]
        while math.prod(shape) > 6000:
            shape[self.randrange(len(shape))] = self.randint(1, 3)
        return [self.free(size) for size in shape]

    def free(self, size):
        """Sometimes a dynamic size, whose example differs from the size that is run."""
        if not self.dynamic or size < 2 or self.random() < 0.5:
            return size
        symbol = sizes.symbol(f"s{len(self.examples)}", size + 1)
        self.examples[sizes.as_symbol(symbol)] = size
        return symbol

    def image(self, spatial, channels=None, least=1):
        batch = self.free(self.choice((1, 1, 1, 2, 4)))
        return [
            batch,
            channels or self.choice(WIDTHS),
            *(self.free(self.randint(least, least + 6)) for _ in range(spatial)),
        ]

    def weights(self, *shape):
        return self.numbers.normal(size=shape).astype(np.float32)

    def input(self, shape, dtype=np.float32, scale=1.0):
        """An input that reaches the op through a transpose, half of the time."""
        order = self.sample(range(len(shape)), len(shape)) if self.random() < 0.5 else list(range(len(shape)))
        if len(shape) > 4 and not sizes.is_static(shape):
            shape = [sizes.substitute(size, self.examples) for size in shape]
        stored = [shape[axis] for axis in order]
        self.arrays.append((self.weights(*(sizes.substitute(n, self.examples) for n in stored)) * scale).astype(dtype))
        x = self.graph.add_input(f"x{len(self.arrays)}", dtype, stored)
        return self.b.transpose(x, np.argsort(order).tolist())

    def operand(self, shape):
        return (
            self.b.const(self.weights(*shape)) if sizes.is_static(shape) and self.random() < 0.3 else self.input(shape)
        )

    def axes(self, x):
        return self.sample(range(x.rank), self.randint(1, x.rank))

    def ints(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def flag(self):
        return self.random() < 0.5


def build(name, seed, dynamic=False, families=FAMILIES):
    d = Draw(seed, dynamic and name not in ("rearrange", "fold"))
    results = families[name](d, d.b)
    for y in results if isinstance(results, list) else [results]:
        d.graph.add_output(d.b.transpose(y, d.sample(range(y.rank), y.rank)) if d.random() < 0.3 else y)
    return d.graph, d.arrays


def _shape(d):
    return d.shape(high=4 if d.dynamic else 6)


@family
def rearrange(d, b):
    x = d.input(d.shape())
    for _ in range(d.randint(1, 4)):
        rest, shape = sizes.product(x.shape), []
        while rest > 1 and len(shape) < 5:
            shape.append(d.choice([n for n in range(1, min(rest, 16) + 1) if rest % n == 0]))
            rest //= shape[-1]
        x = b.reshape(x, [*shape, rest])
        x = b.transpose(x, d.sample(range(x.rank), x.rank))
        x = b.tanh(x) if d.flag() else x
    return x


@family
def binary(d, b):
    shape = _shape(d)
    x, y = (d.operand([n if d.random() < 0.7 else 1 for n in shape][d.choice((0, 0, len(shape) // 2)) :]) for _ in "xy")
    name = d.choice(["add", "sub", "mul", "maximum", "minimum", "gt", "le", "eq", "atan2", "prelu", "fmod", "mod"])
    return getattr(b, name)(x, y)


@family
def unary(d, b):
    names = "neg abs sign floor ceil trunc round exp expm1 sin cos tan atan sinh cosh tanh asinh erf relu sigmoid silu"
    names += (
        " softplus mish leaky_relu hardsigmoid hardswish elu selu celu gelu log sqrt rsqrt log1p asin acos acosh atanh"
    )
    return getattr(b, d.choice(names.split()))(d.input(_shape(d), scale=d.choice((0.01, 1, 1, 8))))


@family
def select(d, b):
    shape = _shape(d)
    x = d.input(shape)
    other = d.choice(
        [lambda: b.sqrt(x), lambda: b.log(x), lambda: -math.inf, lambda: 0, lambda: d.operand(shape[-1:])]
    )()
    y = b.where(b.gt(x, 0), other, b.mul(x, 2))
    return [y, b.isnan(b.sqrt(x))] if d.flag() else y


@family
def integers(d, b):
    shape = _shape(d)
    dtype = d.choice((np.int64, np.int32, np.uint8, np.int8))
    x, y = d.input(shape, dtype, 50), d.input(shape[-1:], dtype, 5)
    name = d.choice(["add", "mul", "floor_div", "trunc_div", "mod", "fmod", "bitwise_and", "bitwise_or", "bitwise_xor"])
    return getattr(b, name)(x, b.where(b.eq(y, 0), 41, y))


@family
def power(d, b):
    x = d.input(_shape(d))
    return b.pow(x, d.choice([2, 3, 4, 0.5, 1.5, 0.3, 0, b.round(b.abs(x))]))


@family
def reduce(d, b):
    x = d.input(_shape(d))
    name = d.choice(["sum", "mean", "max", "min", "prod"])
    return getattr(b, f"reduce_{name}")(b.add(b.mul(x, 0.01), 1) if name == "prod" else x, d.axes(x), d.flag())


@family
def along_axis(d, b):
    x = d.input(_shape(d))
    axis, name = d.randrange(x.rank), d.choice(["softmax", "log_softmax", "cumsum", "argmax", "argmin", "topk"])
    if name == "topk":
        return b.topk(x, d.randint(1, sizes.substitute(x.shape[axis], d.examples)), axis, d.flag())
    return getattr(b, name)(x, axis)


@family
def cut(d, b):
    x = d.input(_shape(d))
    axis = d.randrange(x.rank)
    size = x.shape[axis]
    if size != 1 and d.flag():
        first = d.randint(1, sizes.substitute(size, d.examples) - 1)
        return b.split(x, axis, [first, size - first])
    start = d.randrange(sizes.substitute(size, d.examples))
    part = b.python_slice(x, axis, start, None, d.choice((1, 1, 2, 3)))
    return b.slice_update(x, b.neg(part), **part.producer.attrs) if part.made_by("slice") and d.flag() else part


@family
def join(d, b):
    shape = _shape(d)
    axis = d.randrange(len(shape))
    return b.concat(
        [d.operand([*shape[:axis], d.choice(WIDTHS), *shape[axis + 1 :]]) for _ in range(d.randint(2, 3))], axis
    )


@family
def spread(d, b):
    x = d.input(d.shape(high=4))
    if d.flag():
        return b.flip(x, d.axes(x))
    if d.flag():
        return b.tile(x, d.ints(x.rank, 1, 2))
    return b.expand(b.unsqueeze(x, 0), [x.shape[-1], *(4 if n == 1 else n for n in x.shape)])


@family
def pad(d, b):
    x = d.input(_shape(d))
    axes = d.axes(x)[:3]
    before, after = ([d.choice((0, 1, 2, 4)) if axis in axes else 0 for axis in range(x.rank)] for _ in "ba")
    return b.pad(
        x, before, after, d.choice(["constant", "replicate"] + ["reflect", "circular"] * (not d.dynamic)), -1.5
    )


@family
def gather(d, b):
    x = d.operand(d.shape(high=4))
    axis, shape = d.randrange(x.rank), d.ints(d.randint(0, 2), 1, 4)
    size = sizes.substitute(x.shape[axis], d.examples)
    indices = d.numbers.integers(0 if x.const else -size, size, shape)
    if d.flag() and not x.const:
        return b.take(x, indices, axis)
    d.arrays.append(np.asarray(indices))
    live = d.graph.add_input("indices", np.int64, shape)
    return [b.take(x, live, axis), b.add(live, 1)]


@family
def linear(d, b):
    depth, width = d.choice(WIDTHS), d.choice(WIDTHS)
    y = b.linear(d.input([*d.shape(0, 3), depth]), d.operand([width, depth]), d.operand([width]) if d.flag() else None)
    return b.relu(b.add(b.mul(y, d.weights(width)), d.weights(width))) if d.flag() else y


@family
def matmul(d, b):
    batch, (m, k, n) = d.shape(0, 2), d.shape(3, 3)
    return b.matmul(*(d.operand([s if d.flag() else 1 for s in batch] + tail) for tail in ([m, k], [k, n])))


@family
def attention(d, b):
    batch, groups, length, keys = (
        d.choice((1, 1, 2)),
        d.choice((1, 2, 4)),
        d.free(d.choice(WIDTHS)),
        d.free(d.choice(WIDTHS)),
    )
    heads, width = groups * d.choice((1, 2, 4)), d.choice(WIDTHS)
    q, k = d.input([batch, heads, length, width]), d.input([batch, groups, keys, width])
    mask = d.input([n if d.flag() else 1 for n in (batch, heads, length, keys)]) if d.flag() else None
    mask = b.gt(mask, -0.5) if mask and d.flag() else mask
    return b.attention(q, k, d.input([batch, groups, keys, d.choice(WIDTHS)]), mask, 0.3, d.flag(), True)


@family
def norm(d, b):
    groups = d.choice((1, 2, 4))
    count = groups * d.choice((1, 2, 4))
    name = d.choice(["batch", "group", "layer", "rms"])
    if name in ("layer", "rms"):
        inner = [d.choice(WIDTHS[2:]) for _ in range(d.randint(1, 2))]
        affine = [d.operand(inner) if d.flag() else None for _ in range(1 + (name == "layer"))]
        return getattr(b, f"{name}_norm")(d.input([*d.shape(0, 2), *inner]), *affine, -len(inner))
    x, affine = (
        d.input(d.image(d.randint(name == "group", 2), count, 3)),
        [d.weights(count) if d.flag() else None for _ in "wb"],
    )
    if name == "group":
        return b.group_norm(x, *affine, groups)
    return b.batch_norm(x, d.weights(count), np.abs(d.weights(count)) + 0.1, *affine)


def draw_window(d, rank, kernel):
    dilations = d.ints(rank, 1, 2) if d.flag() else [1] * rank
    window = {"strides": d.ints(rank, 1, 3), "before": d.ints(rank, 0, 2), "after": d.ints(rank, 0, 2)}
    return {**window, "dilations": dilations}, max((k - 1) * n + 1 for k, n in zip(kernel, dilations))


@family
def conv(d, b):
    rank, groups = d.choice((1, 2, 2, 2, 3)), d.choice((1, 1, 2, 4, 8))
    kernel = d.choice([[1] * rank, [3] * rank, d.ints(rank, 1, 4)])
    window, least = draw_window(d, rank, kernel)
    window = d.choice([window, window, {"before": 1, "after": 1}, {}])
    inner, outer = d.choice([(1, 1), (d.choice(WIDTHS[:7]), d.choice(WIDTHS[:7]))])
    x, bias = d.input(d.image(rank, inner * groups, max(least, 3))), d.weights(outer * groups) if d.flag() else None
    if d.random() < 0.3:
        x = b.add(b.mul(x, b.align(b.const(d.weights(inner * groups)), 1, x.rank)), 0.5)
    if d.random() < 0.3:
        w = d.weights(inner * groups, outer, *kernel)
        y = b.conv_transpose(x, w, bias, **{**window, "after": 0}, groups=groups, output_padding=d.ints(rank, 0, 1))
    else:
        mode = d.choice(["constant"] * 4 + ["reflect", "replicate", "circular"])
        y = b.conv(x, d.weights(outer * groups, inner, *kernel), bias, **window, groups=groups, pad_mode=mode)
    if d.flag():
        y = b.batch_norm(y, d.weights(outer * groups), np.abs(d.weights(outer * groups)) + 0.1)
    y = getattr(b, d.choice(["relu", "leaky_relu", "sigmoid", "mish", "hardswish", "silu"]))(y)
    return b.mul(y, b.reduce_mean(y, range(2, y.rank), True)) if d.random() < 0.3 else y


@family
def pool(d, b):
    rank, kind = d.choice((1, 2, 2, 3)), d.choice(["max", "avg"])
    if d.random() < 0.3:
        return b.adaptive_pool(d.input(d.image(rank)), kind, d.ints(rank, 1, 5))
    kernel = d.choice([[2] * rank, [3] * rank, d.ints(rank, 1, 4)])
    window, least = draw_window(d, rank, kernel)
    window.update({side: [min(n, k // 2) for n, k in zip(window[side], kernel)] for side in ("before", "after")})
    window["strides"] = d.choice([window["strides"], 2])
    return b.pool(
        d.input(d.image(rank, least=least + 1)), kind, kernel, **window, ceil_mode=d.flag(), count_pads=d.flag()
    )


@family
def resize(d, b):
    rank, mode = d.choice((1, 2, 2, 3)), d.choice(["nearest", "linear", "cubic"])
    x = d.input(d.image(rank, least=4 if d.dynamic else 1))
    size = d.choice([d.ints(rank, 1, 12), [2 * n for n in x.shape[2:]]])
    coordinates = d.choice(["asymmetric" if mode == "nearest" else "half_pixel"] * 2 + ["half_pixel", "align_corners"])
    return b.resize(x, size, mode, coordinates)


@family
def grid_sample(d, b):
    rank = d.choice((2, 2, 3))
    shape = d.image(rank)
    shape = shape if rank == 2 else [sizes.substitute(size, d.examples) for size in shape]
    grid = d.input([shape[0], *d.ints(rank, 1, 9), rank], scale=d.choice((0.7, 3)))
    mode = d.choice(["linear", "nearest", "cubic"][: 5 - rank])
    return b.grid_sample(d.input(shape), grid, mode, d.choice(["zeros", "border", "reflection"]), d.flag())


@family
def fold(d, b):
    kernel = d.ints(2, 1, 3)
    window, least = draw_window(d, 2, kernel)
    x = d.input(d.image(2, least=least))
    columns = b.unfold(x, kernel, **window)
    return [columns, b.fold(b.tanh(columns), x.shape[2:], kernel, **window)]


@family
def shuffle(d, b):
    factor = d.randint(2, 3)
    x = d.input(d.image(2, factor * factor * d.choice((1, 2, 4, 8))))
    return [b.pixel_unshuffle(b.tanh(b.pixel_shuffle(x, factor)), factor), b.channel_shuffle(x, factor)]


@family
def recurrent(d, b):
    cell, direction = d.choice(["tanh", "gru", "lstm", "lstm"]), d.choice(["forward", "reverse", "both"])
    count, batch, features, hidden = (
        1 + (direction == "both"),
        d.choice((1, 1, 3)),
        d.choice(WIDTHS),
        d.choice(WIDTHS[1:7]),
    )
    rows, state = hidden * {"tanh": 1, "gru": 3, "lstm": 4}[cell], hidden - (cell == "lstm" and d.flag())
    weights = [d.weights(count, *shape) * 0.3 for shape in ((rows, features), (rows, state), (rows,), (rows,))]
    h0 = d.operand([count, batch, state]) if d.flag() else None
    c0 = d.operand([count, batch, hidden]) if cell == "lstm" and d.flag() else None
    projection = d.weights(count, state, hidden) if state != hidden else None
    return b.recurrent(
        d.input([d.free(d.randint(1, 8)), batch, features]), *weights, h0, c0, projection, cell, direction
    )

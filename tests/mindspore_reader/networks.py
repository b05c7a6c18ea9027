"""What cases.txt needs beyond one expression. Only make_fixtures.py imports this, since it needs MindSpore."""

import mindspore as ms
from mindspore import nn, ops


def add_in_place(x, y):
    z = x * 2
    z += y
    z *= x
    return z


def alias_in_place(x, y):
    z = x * 2
    alias, before = z, ops.tanh(z)
    z += y
    z += ops.sin(z)
    return alias * 3, before


def more_in_place(x, y, positive):
    z = x * 2
    z -= y
    z /= positive
    z += 1
    z -= 0.5
    z *= 3
    z /= 2
    return z


def accumulate(x):
    total = ops.zeros((3, 4))
    total += x
    total += ops.tanh(x)
    return total + ops.zeros((3, 4))


def write_to_view(x, y):
    z = x * 2
    z.view(-1).add_(y.view(-1))
    return z


def assign_slices(x, y):
    z = x * 2
    z[1:, ::2] = y[:2, :2]
    z[0] = 0.5
    return z


def branch(x, y):
    z = x * y if x.sum() > 0 else ops.relu(x) - y
    return z + 1


def nested_branches(x, y):
    if x.sum() > 0:
        if y.sum() > 0:
            return x + y, x
        x = x * 3
    return x - y, y * 2


def by_size(x):
    if x.shape[2] > 7:
        return x * 2
    return x - 1


def counted_loop(x):
    for step in range(3):
        x = ops.tanh(x) + step
    return x


def halve_until_small(x):
    while x.abs().max() > 0.2:
        x = x / 2
    return x + 1


def loop_over_rows(x):
    row, total = ms.Tensor(0), x[0] * 0
    while row < 3:
        total = ops.tanh(total) + x[row]
        row = row + 1
    return total


def loop_with_break(x):
    while x.abs().max() > 0.2:
        x = x / 2
        if x.sum() < -1:
            break
    return x


def double_plus(x, y):
    return 2 * x + y


class Gated(nn.Cell):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Dense(4, 2), nn.Dense(4, 2)

    def construct(self, x):
        return self.left(x) if x.sum() > 0 else self.right(x)


class Refine(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(4, 4)

    def construct(self, x):
        steps, total = 0, x.abs().sum()
        while total > 1:
            x = ops.tanh(self.dense(x)) if x.sum() > 0 else -x
            steps, total = steps + 1, total / 2
        return x * steps


class Counter(nn.Cell):
    def __init__(self):
        super().__init__()
        self.total = ms.Parameter(ops.zeros((3, 4)))

    def construct(self, x):
        ops.assign_add(self.total, x)
        return self.total * 2


class Cus_Conv2D(ops.PrimitiveWithInfer):
    """A user primitive with no kernel, which is enough to export."""

    @ops.prim_attr_register
    def __init__(self, out_channel, kernel_size, pad_mode="valid", pad=0, mode=1, stride=1, dilation=1, group=1):
        self.init_prim_io_names(inputs=["x", "w"], outputs=["output"])
        self.add_prim_attr("data_format", "NCHW")

    def infer_shape(self, x, w):
        if self.pad_mode == "same":
            image = [-(-size // self.stride) for size in x[2:]]
        else:
            spans = [size + 2 * self.pad - (taps - 1) * self.dilation for size, taps in zip(x[2:], w[2:])]
            image = [(span - 1) // self.stride + 1 for span in spans]
        return [x[0], self.out_channel, *image]

    def infer_dtype(self, x, w):
        return x

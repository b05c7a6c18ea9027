"""Writes in place must reach exactly the tensors that they reach in PyTorch."""

import contextlib
import itertools
import random

import pytest
import torch

from netferry.ir import sizes
from netferry.ops import evaluate
from netferry.readers.pytorch import effects, source_ops
from netferry.readers.pytorch.dispatch import Dispatcher
from tests.support.runtime import assert_close
from tests.support.torch_files import assert_matches, check, gaps, randn, read, save


def through_a_chain(x):
    y = x * 2
    sibling = y[1]
    y.transpose(0, 2)[1:, :, 1].unsqueeze(0)[..., ::2].mul_(-3)
    return y, sibling


def base_reaches_views(x):
    y = x + 1
    first, second = y.chunk(2, 2)
    flat = y.view(-1)
    y.relu_()
    second += first
    return first, second, flat


def reshapes(x):
    y = x + 1
    shared, copied = y.reshape(6, 4), y.transpose(0, 1).reshape(6, 4)
    strided = y[:, :, ::2].reshape(6, 2)
    shared[0] = 5
    copied[1] = 7
    strided[3] = -9
    return y, shared, copied, strided


def contiguous_and_to(x):
    y = x + 1
    same, copied, cast = y.contiguous(), y.mT.contiguous(), y.to(torch.float64)
    kept, forced = y.to(torch.float32), y.to(torch.float32, copy=True)
    y.neg_()
    kept[0] += 1
    return y, same, copied, cast, kept, forced


def identities_copy(x):
    y = x + 1
    others = [y.clone(), y + 0, y * 1, y.repeat(1, 1, 1), torch.cat([y]), torch.nn.functional.pad(y, (0, 0))]
    dropped = torch.nn.functional.dropout(y, training=False)
    y.zero_()
    return *others, dropped


def diagonal_and_index(x):
    y = x + 1
    y.diagonal(1, 1, 2).fill_(3)
    y[0][torch.tensor([2, 0])] = x[1, :2]
    y[1].masked_fill_(x[0] > 0, -1)
    return y


def out_and_dtypes(x):
    y, whole = x + 1, (x * 9).to(torch.int32)
    torch.mul(x[0], x[1], out=y[1])
    whole[0] = x[1] * 5
    mask = x > 0
    mask[0] &= x[1] > 0
    mask |= x < -1
    return y, whole, mask


def views_in_place(x):
    y = x + 1
    row, turned = y[0], y.detach()
    turned.transpose_(0, 2).unsqueeze_(0)
    turned[0, 1] = 4
    return y, row, turned


def constants(x):
    y = torch.zeros(3, 4)
    column = y[:, 1]
    y[1:] = x[0, 1:]
    return y, column


def expanded(x):
    y = x[0, :1] + 1
    wide = y.expand(3, 4)
    y.add_(2)
    wide[1].mul_(3)
    return y, wide + 0


def strided(x):
    y = x + 1
    return y[1].as_strided((2, 2), (1, 3)) + 0, y.mT.as_strided((3,), (2,), 1) + 0


def writes_to_input(x):
    x[0] += 1
    return x * 2


CASES = [
    through_a_chain,
    base_reaches_views,
    reshapes,
    contiguous_and_to,
    identities_copy,
    diagonal_and_index,
    out_and_dtypes,
    views_in_place,
    constants,
    expanded,
    strided,
    writes_to_input,
]


@pytest.mark.parametrize("kind", ["traced", "exported"])
@pytest.mark.parametrize("function", CASES)
def test_writes(function, kind, tmp_path):
    check(function, [randn(2, 3, 4)], kind, tmp_path)


def test_unknown_strides_are_refused_only_when_they_matter(tmp_path):
    def both_read(x):
        y = x.mT + 1
        return y.reshape(-1).relu_(), y

    def one_read(x):
        return both_read(x)[0]

    inputs = [randn(2, 3, 4)]
    assert "share memory" in str(gaps(read(save(both_read, inputs, "traced", tmp_path))))
    check(one_read, inputs, "traced", tmp_path)
    check(both_read, inputs, "exported", tmp_path)


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", randn(3, 4))

    def forward(self, x):
        self.total[1:] += x[0, 1:]
        x.relu_()
        return x + self.total


@pytest.mark.parametrize("kind", ["scripted", "exported", "functional"])
def test_state_is_reported(kind, tmp_path):
    graph = check(Counter(), [randn(2, 3, 4)], kind, tmp_path)
    assert "updates 'total'" in " ".join(graph.warnings) and "input 'x'" in " ".join(graph.notes)


def test_writes_with_dynamic_sizes(tmp_path):
    path = save(through_a_chain, [randn(2, 3, 4)], "traced", tmp_path)
    graph = read(path, (2, sizes.symbol("h", 3), sizes.symbol("w", 4)))
    assert_matches(graph, through_a_chain, [randn(2, 6, 7)])


def copy_is_changed(x):
    y = x + 1
    copy = y.transpose(1, 2).contiguous()
    copy.relu_()
    return y, copy


def original_is_changed(x):
    y = x + 1
    flat = y[:, :, :4].reshape(y.size(0), -1)
    y.neg_()
    return flat


def original_is_dropped(x):
    return (x + 1).transpose(1, 2).contiguous().relu_()


def view_at_any_size(x):
    y = x + 1
    y.reshape(-1, y.size(2)).mul_(2)
    return y


@pytest.mark.parametrize("example", [1, 6])
@pytest.mark.parametrize(
    ("function", "limited"),
    [(copy_is_changed, True), (original_is_changed, True), (original_is_dropped, False), (view_at_any_size, False)],
)
def test_sharing_that_depends_on_a_size_is_assumed_only_where_it_matters(function, limited, example, tmp_path):
    path = save(function, [randn(2, 3, 6)], "traced", tmp_path)
    graph = read(path, (sizes.symbol("n", 2), 3, sizes.symbol("w", example)))
    shapes, (n, w) = [(batch, 3, width) for batch in (1, 2) for width in (1, 4, 5, 6)], graph.symbols()
    accepted = [s for s in shapes if all(fact.met_by({n: s[0], w: s[2]}) for fact in graph.assumptions())]
    assert {(1, 3, example), (2, 3, example)} <= set(accepted) and (accepted != shapes) == limited
    for shape in accepted:
        assert_matches(graph, function, [randn(*shape)])


def _random_call(rng, x):
    axis, other = rng.randrange(x.dim()), rng.randrange(x.dim())
    return rng.choice(
        [
            ("transpose", axis, other),
            ("slice", axis, rng.randrange(x.shape[axis]), 99, rng.choice([1, 2])),
            ("select", axis, -1) if x.dim() > 1 else ("unsqueeze", 0),
            ("reshape", [-1, x.shape[axis]]),
            ("flatten", min(axis, other), max(axis, other)),
            ("unsqueeze", axis),
            ("contiguous",),
            ("detach",),
            ("clone",),
            ("add_", rng.random()),
            ("mul_", -1.5),
        ]
    )


def test_random_programs():
    refused = 0
    for seed in range(300):
        rng, d, x = random.Random(seed), Dispatcher(), randn(2, 3, 4)
        tensors, handles = [x.clone()], d.add_inputs([d.b.graph.add_input("x", "float32", x.shape)])
        for _ in range(14):
            index = rng.randrange(len(tensors))
            name, *args = _random_call(rng, tensors[index])
            tensors.append(getattr(torch.ops.aten, name)(tensors[index], *args))
            handles.append(d.call(f"aten::{name}", [handles[index], *args], {}))
        graph = d.finish(handles)
        if gaps(graph):
            refused += 1
        else:
            assert_close(evaluate(graph, [x.numpy()]), [tensor.numpy() for tensor in tensors], 1e-6)
    assert refused < 15


def test_random_programs_at_other_sizes():
    compared = 0
    for seed in range(150):
        rng, d, calls = random.Random(seed), Dispatcher(), []
        symbols = [sizes.symbol(name, rng.choice([1, 2, 3])) for name in "hw"]
        tensors = [randn(2, *map(sizes.example, symbols))]
        handles = d.add_inputs([d.b.graph.add_input("x", "float32", (2, *symbols))])
        for _ in range(10):
            index = rng.randrange(len(tensors))
            name, *args = _random_call(rng, tensors[index])
            tensors.append(getattr(torch.ops.aten, name)(tensors[index], *args))
            handles.append(d.call(f"aten::{name}", [handles[index], *args], {}))
            calls.append((name, index, args))
        graph = d.finish(handles)
        for shape in itertools.product((1, 2, 4), repeat=2) if not gaps(graph) else ():
            if all(fact.met_by(dict(zip(graph.symbols(), shape))) for fact in graph.assumptions()):
                tensors = [(x := randn(2, *shape)).clone()]
                with contextlib.suppress(RuntimeError, IndexError):  # The program does not take this shape.
                    for name, index, args in calls:
                        tensors.append(getattr(torch.ops.aten, name)(tensors[index], *args))
                if len(tensors) > len(calls) and all(tensor.numel() for tensor in tensors):
                    assert_close(evaluate(graph, [x.numpy()]), [tensor.numpy() for tensor in tensors], 1e-6)
                    compared += 1
    assert compared > 400


def test_every_op_that_returns_a_view_is_listed():
    listed = effects.VIEWS | effects.RESHAPES | effects.REINTERPRETING | effects.PASS_THROUGH | {"aten::contiguous"}
    aliasing = {
        name
        for name in source_ops()
        for schema in torch._C._jit_get_schemas_for_operator(name)
        if "Tensor(a" in str(schema).partition("(")[2].partition(",")[0] and "Tensor(a!" not in str(schema)
    }
    assert "aten::permute" in aliasing
    assert aliasing - listed == set()

"""Models as users write them, converted from two examples and run in both runtimes at other sizes."""

import runpy

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._pytree import tree_leaves

import netferry
from netferry.errors import InputError, UnsupportedError
from tests.support.runtime import assert_close
from tests.support.torch_files import Calls, randn, save


def assert_runs_like(folder, inputs, results):
    arrays, expected = [x.numpy() for x in tree_leaves(inputs)], [np.asarray(x) for x in tree_leaves(results)]
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    assert_close(session.run(None, {x.name: array for x, array in zip(session.get_inputs(), arrays)}), expected, 1e-4)
    assert_close(runpy.run_path(str(folder / "model_ncnn.py"))["run"](*arrays), expected, 1e-4)


def convert(model, first, second, folder, verify=False):
    netferry.convert(model, ["ncnn", "onnx"], first, folder, inputs2=second, verify=verify)


def padded_and_cropped(x):
    height, width = x.shape[2:]
    padded = functional.pad(x, (0, -width % 8, 0, -height % 8), value=1.0)
    return functional.avg_pool2d(padded, 3, 1, 1)[..., :height, :width] * x


def rescaled(x):
    return functional.interpolate(x, scale_factor=0.6, mode="bilinear", recompute_scale_factor=True)


def spread_mean(x):
    return functional.interpolate(x.mean((2, 3), True), x.shape[2:])


def capped(x):
    return x[..., :20] * 2, x[:, :, -12:].sum(2)


def weighted_by_position(x):
    return functional.avg_pool2d(x * torch.linspace(-1, 1, x.shape[3]), x.shape[2:])


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (padded_and_cropped, "live"),
        (rescaled, "live"),
        (rescaled, "traced"),
        (spread_mean, "traced"),
        (capped, "traced"),
        (weighted_by_position, "live"),
    ],
)
def test_unseen_sizes(function, kind, tmp_path):
    first, second = [randn(1, 2, 16, 24)], [randn(1, 2, 11, 13)]
    model = Calls(function).eval() if kind == "live" else save(function, first, kind, tmp_path)
    convert(model, first, second, tmp_path)
    for size in [(8, 8), (5, 30), (35, 16)]:
        x = randn(1, 2, *size)
        assert_runs_like(tmp_path, [x], function(x))


@pytest.mark.parametrize("factor", [0.7, 0.8])
def test_a_size_that_python_made_a_number_is_refused(factor, tmp_path):
    model = Calls(lambda x: x.sum() + torch.ones(int(x.shape[0] * factor))).eval()
    with pytest.raises(UnsupportedError, match="cannot cover both"):
        convert(model, [randn(12)], [randn(21)], tmp_path)


def test_a_trace_that_loses_a_size_is_not_used(tmp_path):
    model = Calls(lambda x: functional.max_pool1d(x, x.shape[2])).eval()
    with pytest.raises(InputError, match="fixes axis 2"):
        convert(model, [randn(1, 2, 6)], [randn(1, 2, 9)], tmp_path)


def test_a_table_indexed_by_a_scalar(tmp_path):
    def step(table, t):
        return table[t] * 2

    inputs = [randn(7, 3), torch.tensor(2)]
    convert(save(step, inputs, "traced", tmp_path), inputs, None, tmp_path)
    inputs[1] = torch.tensor(-2)
    assert_runs_like(tmp_path, inputs, step(*inputs))


class Cached(nn.Module):
    def forward(self, x, past, unused=None, gain=1.0, extras=None):
        keys = torch.cat([past[0][0], x * gain], 1)
        return {"keys": keys, "rest": past[0][1].sum(1) - extras["b"] + 2 * extras["a"]}


@pytest.mark.parametrize("by_keyword", [False, True])
def test_nested_inputs(by_keyword, tmp_path):
    def example(length, gain=3.0):
        past, extras = [(randn(1, length, 4), -randn(1, length, 4))], {"b": randn(4), "a": randn(1, 4)}
        x = randn(1, 2, 4)
        return {"extras": extras, "gain": gain, "past": past, "x": x} if by_keyword else (x, past, None, gain, extras)

    model, unseen = Cached().eval(), example(9)
    convert(model, example(3), example(5), tmp_path, verify=True)
    tensors = [x for x in tree_leaves(unseen) if isinstance(x, torch.Tensor)]
    assert_runs_like(tmp_path, tensors, model(**unseen) if by_keyword else model(*unseen))
    with pytest.raises(InputError, match="not arranged like"):
        convert(model, example(3), example(5, gain=2.0), tmp_path)


class Packed(nn.Module):
    def __init__(self, gives_cell=False):
        super().__init__()
        self.lstm, self.gives_cell = nn.LSTM(4, 3, 2, bidirectional=True), gives_cell

    def forward(self, x, lengths):
        y, (h, c) = self.lstm(nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False))
        return nn.utils.rnn.pad_packed_sequence(y, True, -2.0, x.size(1))[0], c if self.gives_cell else h


def test_packed_sequences(tmp_path):
    torch.manual_seed(0)
    first, second = [randn(2, 5, 4), torch.tensor([3, 5])], [randn(3, 6, 4), torch.tensor([3, 5, 2])]
    model, unseen = Packed().eval().requires_grad_(False), [randn(4, 7, 4), torch.tensor([1, 6, 2, 4])]
    convert(save(model, first, "traced", tmp_path), first, second, tmp_path)
    assert_runs_like(tmp_path, unseen, model(*unseen))
    with pytest.raises(UnsupportedError, match="last cell state"):
        convert(save(Packed(gives_cell=True), first, "traced", tmp_path), first, second, tmp_path)


def test_clips_of_dynamic_batch_and_length(tmp_path):
    def running(x):
        return x.mean(2).cumsum(1)

    first, clips = [randn(2, 3, 2, 4, 5)], randn(3, 5, 2, 3, 2)
    convert(save(running, first, "traced", tmp_path), first, [randn(4, 2, 2, 6, 7)], tmp_path)
    assert_runs_like(tmp_path, [clips], running(clips))

"""Convolution, grid sampling, fold, unfold and pooling with drawn attributes and shapes, in the real runtimes."""

import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.aten import Call, Input, weight
from tests.support.runtime import run_ncnn, run_onnx, run_reference

seeded = settings(
    max_examples=40, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
RUNNERS = (run_reference, run_ncnn, run_onnx)


def ints(draw, count, low, high):
    return [draw(st.integers(low, high)) for _ in range(count)]


def leading(draw, channels):
    """No batch axis, or one of size 1 or 2."""
    return [*draw(st.sampled_from([[1], [2], []])), channels]


def window(draw, count):
    """Kernel, stride and dilation, and an input size on which the window fits without padding."""
    kernel, stride, dilation = ints(draw, count, 1, 4), ints(draw, count, 1, 3), ints(draw, count, 1, 2)
    return kernel, stride, dilation, [(k - 1) * d + draw(st.integers(1, 6)) for k, d in zip(kernel, dilation)]


@seeded
@given(st.data(), st.integers(1, 3), st.sampled_from(["zeros", "reflect", "replicate", "circular"]), st.booleans())
def test_convolution(data, count, mode, has_bias):
    kernel, stride, dilation, size = window(data.draw, count)
    groups, inputs, outputs = ints(data.draw, 3, 1, 3)
    amounts = [data.draw(st.integers(0, min(n - 1, 3))) for n in size]
    padding = data.draw(st.sampled_from([amounts, "same", "valid"]))
    stride = [1] * count if padding == "same" else stride
    x = Input(*leading(data.draw, groups * inputs), *size)
    parameters = weight(groups * outputs, inputs, *kernel), weight(groups * outputs) if has_bias else None
    if mode == "zeros":
        Call(f"conv{count}d", x, *parameters, stride, padding, dilation, groups).check(*RUNNERS)
        return
    # This is how nn.Conv2d spells the other modes.
    layer = getattr(torch.nn, f"Conv{count}d")(groups, groups, kernel, stride, padding, dilation, padding_mode=mode)
    padded = Call("pad", x, list(layer._reversed_padding_repeated_twice), mode)
    Call(f"conv{count}d", padded, *parameters, stride, [0], dilation, groups).check(*RUNNERS)


@seeded
@given(st.data(), st.integers(1, 3), st.booleans())
def test_transposed_convolution(data, count, has_bias):
    kernel, stride, dilation, size = window(data.draw, count)
    groups, inputs, outputs = ints(data.draw, 3, 1, 3)
    padding = [data.draw(st.integers(0, ((k - 1) * d + n - 1) // 2)) for k, d, n in zip(kernel, dilation, size)]
    extra = [data.draw(st.integers(0, max(s, d) - 1)) for s, d in zip(stride, dilation)]
    x = Input(*leading(data.draw, groups * inputs), *size)
    parameters = weight(groups * inputs, outputs, *kernel), weight(groups * outputs) if has_bias else None
    Call(f"conv_transpose{count}d", x, *parameters, stride, padding, extra, groups, dilation).check(*RUNNERS)


@seeded
@given(st.data(), st.sampled_from([(2, 0), (2, 1), (2, 2), (3, 0), (3, 1)]), st.integers(0, 2), st.booleans())
def test_grid_sample(data, count_and_mode, padding, align_corners):
    (count, mode), batch, reach = count_and_mode, data.draw(st.integers(1, 2)), data.draw(st.sampled_from([1.2, 4.0]))
    x = Input(batch, data.draw(st.sampled_from([1, 3, 4, 8])), *ints(data.draw, count, 1, 6))
    grid = Input(batch, *ints(data.draw, count, 1, 5), count, low=-reach, high=reach, constant=data.draw(st.booleans()))
    Call("grid_sampler", x, grid, mode, padding, align_corners).check(*RUNNERS)


@seeded
@given(st.data())
def test_unfold_and_fold(data):
    kernel, stride, dilation, size = window(data.draw, 2)
    attributes = kernel, dilation, ints(data.draw, 2, 0, 3), stride
    unfold = Call("im2col", Input(*leading(data.draw, data.draw(st.integers(1, 4))), *size), *attributes)
    unfold.check(*RUNNERS)
    Call("col2im", Input(*unfold.eager()[0].shape), size, *attributes).check(*RUNNERS)


@settings(seeded, max_examples=80)
@given(st.data(), st.integers(1, 3), st.sampled_from(["max", "avg"]), st.booleans(), st.booleans())
def test_pooling(data, count, kind, ceil_mode, count_pads):
    kernel, stride, dilation, size = window(data.draw, count)
    padding = [data.draw(st.integers(0, k // 2)) for k in kernel]
    x = Input(*leading(data.draw, data.draw(st.sampled_from([1, 3, 4]))), *size, low=-3, high=1)
    options = (dilation, ceil_mode) if kind == "max" else (ceil_mode, count_pads)
    Call(f"{kind}_pool{count}d", x, kernel, stride, padding, *options).check(*RUNNERS)


@seeded
@given(st.data(), st.integers(1, 3), st.sampled_from(["max", "avg"]))
def test_adaptive_pooling(data, count, kind):
    x = Input(*leading(data.draw, data.draw(st.sampled_from([1, 3, 4]))), *ints(data.draw, count, 1, 9))
    Call(f"adaptive_{kind}_pool{count}d", x, ints(data.draw, count, 1, 6)).check(*RUNNERS)

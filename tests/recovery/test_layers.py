"""Each spelling becomes its layer with unchanged results, and each near miss does not."""

import math

import numpy as np
import pytest

from netferry.ir import sizes
from tests.support.rewriting import ops_after

SHAPE = (2, 8, 4, 6)
ROOT = math.sqrt(2 / math.pi)


def weight(*shape):
    return np.linspace(-1, 2, math.prod(shape), dtype=np.float32).reshape(shape)


def erf_gate(b, x, root=1.4142135):
    return b.add(b.erf(b.div(x, root)), 1)


def tanh_gate(b, x, cubic=0.044715):
    return b.add(b.tanh(b.mul(b.add(x, b.mul(b.pow(x, 3), cubic)), ROOT)), 1)


def fast_gelu(b, x):
    curve = b.tanh(b.mul(b.mul(x, 0.7978845608), b.add(b.mul(b.mul(x, 0.044715), x), 1)))
    return b.mul(b.mul(x, 0.5), b.add(curve, 1))


def ramp(b, x, top=6):
    return b.clip(b.add(x, 3), 0, top)


def softmax(b, x, summed=1, shifted=1):
    powers = b.exp(b.sub(x, b.reduce_max(x, [shifted], True)))
    return b.div(powers, b.unsqueeze(b.reduce_sum(powers, [summed]), summed))


def centered(b, x, axes):
    return b.sub(x, b.reduce_mean(x, axes, True))


def deviation(b, x, axes, power=2):
    return b.sqrt(b.add(b.reduce_mean(b.pow(x, power), axes, True), 0.1))


def norm(b, x, axes=(-1,), spread_axes=None):
    return b.div(centered(b, x, axes), deviation(b, centered(b, x, axes), spread_axes or axes))


def affine(b, x, *shape):
    return b.add(b.mul(x, weight(*shape)), weight(*shape) - 3)


def moment_norm(b, x):
    mean = b.reduce_mean(x, [-1], True)
    spread = b.relu(b.sub(b.reduce_mean(b.mul(x, x), [-1], True), b.mul(mean, mean)))
    return b.mul(b.sub(x, mean), b.mul(b.rsqrt(b.add(spread, 0.1)), weight(6)))


def tensorflow_norm(b, x, shift=None):
    gain = b.mul(b.reciprocal(deviation(b, centered(b, x, [-1]), [-1])), weight(6))
    return b.add(b.mul(x, gain), b.sub(weight(6), b.mul((shift or b.reduce_mean)(x, [-1], True), gain)))


def summed_norm(b, x, count):
    spread = b.div(b.reduce_sum(b.pow(centered(b, x, [-1]), 2), [-1], True), count)
    return b.mul(centered(b, x, [-1]), b.pow(b.add(spread, 0.1), -0.5))


def shuffled(b, x, parts, perm, shape):
    return b.reshape(b.transpose(b.reshape(x, parts), perm), shape)


def grouped(b, x, inner, parts=(2, 4, -1)):
    return affine(b, b.reshape(inner(b.reshape(x, parts)), x.shape), 8, 1, 1)


RECOVERED = [
    ("silu", lambda b, x: b.mul(b.sigmoid(x), x)),
    ("silu", lambda b, x: b.div(x, b.add(b.exp(b.neg(x)), 1))),
    ("sigmoid", lambda b, x: b.reciprocal(b.add(1, b.exp(b.mul(x, -1))))),
    ("mish", lambda b, x: b.mul(x, b.tanh(b.log(b.add(b.exp(x), 1))))),
    ("mish", lambda b, x: b.mul(x, b.tanh(b.where(b.gt(x, 20), x, b.softplus(x))))),
    ("gelu", lambda b, x: b.mul(b.mul(x, erf_gate(b, x)), 0.5)),
    ("gelu", lambda b, x: b.mul(b.div(x, 2), erf_gate(b, x))),
    ("gelu", lambda b, x: b.mul(x, b.add(b.mul(b.erf(b.mul(x, 0.70710678)), 0.5), 0.5))),
    ("gelu", lambda b, x: b.mul(b.mul(x, 0.5), b.sub(1, b.erf(b.mul(b.neg(x), 0.70710678))))),
    ("gelu", lambda b, x: b.add(b.mul(x, 0.5), b.mul(b.mul(x, 0.5), b.erf(b.div(x, 1.4142135))))),
    ("gelu", lambda b, x: b.mul(b.mul(x, 0.5), tanh_gate(b, x))),
    ("gelu", lambda b, x: b.mul(x, b.sigmoid(b.mul(b.add(x, b.mul(b.pow(x, 3), 0.044715)), 2 * ROOT)))),
    ("gelu", fast_gelu),
    ("cos gelu mul", lambda b, x: b.mul(b.mul(b.mul(x, erf_gate(b, x)), b.cos(x)), 0.5)),
    ("hardsigmoid", lambda b, x: b.div(ramp(b, x), 6)),
    ("hardsigmoid", lambda b, x: b.maximum(b.minimum(b.add(b.mul(x, 0.2), 0.5), 1), 0)),
    ("hardswish", lambda b, x: b.div(b.mul(x, ramp(b, x)), 6)),
    ("hardswish", lambda b, x: b.mul(x, b.div(ramp(b, x), 6))),
    ("hardswish", lambda b, x: b.mul(b.hardsigmoid(x, 0.2, 0.4), x)),
    ("softmax", softmax),
    ("sub softmax", lambda b, x: softmax(b, b.sub(x, 1))),
    ("reduce_max sub softmax", lambda b, x: softmax(b, x, 1, 2)),
    ("softmax", lambda b, x: b.reshape(b.softmax(b.flatten(x, 0, -1), 1), x.shape)),
    ("log_softmax", lambda b, x: b.sub(x, b.log(b.reduce_sum(b.exp(x), [2], True)))),
    ("layer_norm", lambda b, x: affine(b, norm(b, x), 6)),
    ("layer_norm", lambda b, x: affine(b, norm(b, x, (2, 3)), 4, 6)),
    ("layer_norm", moment_norm),
    ("layer_norm", tensorflow_norm),
    ("layer_norm", lambda b, x: summed_norm(b, x, 6)),
    ("transpose layer_norm transpose", lambda b, x: affine(b, norm(b, x, [1]), 8, 1, 1)),
    ("layer_norm mul add", lambda b, x: affine(b, norm(b, x), 4, 1)),
    ("layer_norm mul", lambda b, x: b.mul(b.add(norm(b, x), weight(6)), weight(6))),
    ("rms_norm", lambda b, x: b.mul(weight(6), b.mul(x, b.reciprocal(deviation(b, x, [-1]))))),
    ("rms_norm", lambda b, x: b.div(b.mul(x, weight(6)), deviation(b, x, [-1]))),
    ("rms_norm add", lambda b, x: affine(b, b.div(x, deviation(b, x, [-1])), 6)),
    ("group_norm", lambda b, x: affine(b, norm(b, x, (2, 3)), 8, 1, 1)),
    ("group_norm", lambda b, x: grouped(b, x, lambda y: norm(b, y))),
    ("group_norm", lambda b, x: grouped(b, x, lambda y: b.group_norm(y, np.ones(4, "f"), np.zeros(4, "f"), 4))),
    ("group_norm mul add", lambda b, x: grouped(b, x, lambda y: b.group_norm(y, weight(4), weight(4), 4))),
    ("pixel_shuffle", lambda b, x: shuffled(b, x, (2, 2, 2, 2, 4, 6), (0, 1, 4, 2, 5, 3), (2, 2, 8, 12))),
    ("pixel_unshuffle", lambda b, x: shuffled(b, x, (2, 8, 2, 2, 3, 2), (0, 1, 3, 5, 2, 4), (2, 32, 2, 3))),
    ("channel_shuffle", lambda b, x: shuffled(b, x, (2, 2, 4, 24), (0, 2, 1, 3), x.shape)),
    ("split", lambda b, x: [b.slice(x, 1, *span) for span in ((3, 4), (0, 3), (4, 8))]),
]
NEAR_MISSES = [
    ("silu", lambda b, x: b.mul(x, b.sigmoid(b.mul(x, 1.702)))),
    ("sigmoid", lambda b, x: b.reciprocal(b.add(b.exp(b.neg(x)), 2))),
    ("mish", lambda b, x: b.mul(x, b.tanh(b.softplus(b.neg(x))))),
    ("mish", lambda b, x: b.mul(x, b.tanh(b.where(b.gt(x, 2), x, b.softplus(x))))),
    ("softplus", lambda b, x: b.log(b.add(b.exp(x), 2))),
    ("gelu", lambda b, x: b.mul(b.mul(x, erf_gate(b, x, 1.414)), 0.5)),
    ("gelu", lambda b, x: b.mul(b.mul(x, erf_gate(b, x, -1.4142135)), 0.5)),
    ("gelu", lambda b, x: b.mul(b.mul(x, erf_gate(b, b.cos(x))), 0.5)),
    ("gelu", lambda b, x: b.mul(b.mul(x, 0.5), tanh_gate(b, x, 0.0447))),
    ("gelu", lambda b, x: b.add(b.mul(x, 0.4), b.mul(b.mul(x, 0.4), b.erf(b.div(x, 1.4142135))))),
    ("hardsigmoid", lambda b, x: b.div(ramp(b, x, 5), 6)),
    ("hardsigmoid", lambda b, x: b.clip(b.add(x, 0.5), -1, 1)),
    ("hardswish", lambda b, x: b.div(b.mul(b.cos(x), ramp(b, x)), 6)),
    ("softmax", lambda b, x: b.div(b.exp(x), b.reduce_sum(b.exp(x), [2, 3], True))),
    ("softmax", lambda b, x: b.div(b.exp(x), b.reshape(b.reduce_sum(b.exp(x), [1]), (1, 8, 1, 6)))),
    ("log_softmax", lambda b, x: b.sub(b.cos(x), b.log(b.reduce_sum(b.exp(x), [2], True)))),
    ("layer_norm", lambda b, x: norm(b, x, [3], [2])),
    ("layer_norm", lambda b, x: summed_norm(b, x, 5)),
    ("layer_norm", lambda b, x: tensorflow_norm(b, x, b.reduce_max)),
    ("layer_norm", lambda b, x: b.div(x, deviation(b, centered(b, x, [-1]), [-1]))),
    ("rms_norm", lambda b, x: b.div(x, deviation(b, x, [-1], 4))),
    ("rms_norm", lambda b, x: b.div(x, b.add(b.sqrt(b.reduce_mean(b.mul(x, x), [-1], True)), 0.1))),
    ("group_norm", lambda b, x: grouped(b, x, lambda y: norm(b, y), (2, 3, -1))),
    ("group_norm", lambda b, x: grouped(b, x, lambda y: norm(b, y), (4, 4, -1))),
    ("pixel_shuffle", lambda b, x: shuffled(b, x, (2, 2, 2, 2, 4, 6), (0, 1, 4, 3, 5, 2), (2, 2, 8, 12))),
    ("pixel_shuffle", lambda b, x: shuffled(b, x, (2, 1, 2, 4, 4, 6), (0, 1, 4, 2, 5, 3), (2, 1, 8, 24))),
    ("pixel_unshuffle", lambda b, x: shuffled(b, x, (2, 8, 2, 2, 2, 3), (0, 1, 3, 5, 2, 4), (2, 48, 2, 2))),
    ("channel_shuffle", lambda b, x: shuffled(b, x, (2, 2, 16, 6), (0, 2, 1, 3), x.shape)),
    ("split", lambda b, x: [b.slice(x, 1, *span) for span in ((0, 3), (4, 8))]),
]


@pytest.mark.parametrize(("ops", "spelling"), RECOVERED)
def test_recovered(ops, spelling):
    assert ops_after(spelling, SHAPE) == ops.split()


@pytest.mark.parametrize(("op", "spelling"), NEAR_MISSES)
def test_near_miss(op, spelling):
    assert op not in ops_after(spelling, SHAPE)


def test_dynamic_sizes():
    shape = (sizes.symbol("n", 2), 8, sizes.symbol("h", 4), 6)
    assert ops_after(lambda b, x: affine(b, norm(b, x), 6), shape) == ["layer_norm"]
    assert ops_after(lambda b, x: grouped(b, x, lambda y: norm(b, y), (shape[0], 4, -1)), shape) == ["group_norm"]


def test_a_norm_that_is_used_twice_keeps_its_weight_outside():
    def twice(b, x):
        y = norm(b, x)
        return [y, b.mul(y, weight(6))]

    assert ops_after(twice, SHAPE).count("layer_norm") == 1

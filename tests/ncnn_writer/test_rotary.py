"""RotaryEmbed stands for a rotary embedding, and for nothing that only looks like one."""

import runpy

import pytest
import torch

import netferry
from tests.support.runtime import assert_close


def halves(x):
    return torch.cat([-x[..., 4:], x[..., :4]], -1)


def neighbours(x):
    return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)


def twice(angles):
    return torch.cat([angles, angles], -1)


def each_twice(angles):
    return angles.repeat_interleave(2, -1)


class Rotary(torch.nn.Module):
    def __init__(self, turn, spread):
        super().__init__()
        self.turn, self.spread = turn, spread

    def forward(self, x, angles):
        return x * self.spread(angles).cos() + self.spread(angles).sin() * self.turn(x)


@pytest.mark.parametrize(
    ("turn", "spread", "leading", "fused"),
    [
        (halves, twice, (5,), True),
        (halves, twice, (3, 1), True),
        (neighbours, each_twice, (5,), True),
        (neighbours, each_twice, (1, 3, 1), True),
        (halves, each_twice, (5,), False),
        (neighbours, twice, (5,), False),
        (halves, lambda angles: torch.cat([angles, 2 * angles], -1), (5,), False),
        (halves, twice, (3, 5), False),
        (lambda x: torch.cat([-x[..., :4], x[..., 4:]], -1), twice, (5,), False),
        (lambda x: torch.cat([-x[..., 3:], x[..., :3]], -1), twice, (5,), False),
        (lambda x: torch.stack([-x[..., ::2], x[..., 1::2]], -1).flatten(-2), each_twice, (5,), False),
    ],
)
def test_it_is_one_layer_where_that_is_right(turn, spread, leading, fused, tmp_path):
    torch.manual_seed(0)
    model, inputs = Rotary(turn, spread).eval(), (torch.randn(2, 3, 5, 8), 3 * torch.randn(*leading, 4))
    netferry.convert(model, inputs=inputs, out=tmp_path, verify=False)
    assert ("RotaryEmbed" in (tmp_path / "model.ncnn.param").read_text()) == fused
    assert_close(runpy.run_path(tmp_path / "model_ncnn.py")["run"](*inputs), [model(*inputs)])

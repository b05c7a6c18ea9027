"""Telling a win from noise, on simulated times."""

import numpy as np
import pytest

from netferry.tuning import evidence


def share_accepted(gain, noise, runs=4):
    """Each load has a bias of its own, and other programs add to some runs."""
    generator = np.random.default_rng(0)

    def times(mean):
        bias = 1 + generator.normal(0, 0.005)
        return (mean * bias * (1 + generator.exponential(noise, runs))).tolist()

    return np.mean([evidence.model_wins([(times(1), times(1 - gain)) for _ in range(3)]) for _ in range(1000)])


@pytest.mark.parametrize("noise", [0.002, 0.03, 0.5])
def test_noise_is_not_taken_for_a_win(noise):
    assert share_accepted(0, noise) <= 0.01
    assert share_accepted(-0.02, noise, runs=50) <= 0.002


def test_a_real_gain_is_found():
    assert share_accepted(0.05, 0.01) > 0.9


def test_a_gain_after_only_some_loads_is_luck():
    faster, slower = ([10.0] * 50, [8.0] * 50), ([10.0] * 4, [10.1] * 4)
    assert evidence.model_wins([faster] * 3) and not evidence.model_wins([faster, faster, slower])


@pytest.mark.parametrize(
    ("new", "model_ms", "wins"),
    [([8, 8, 30], 100, True), ([8, 10, 10], 100, False), ([9.8] * 3, 100, False), ([8] * 3, 1e4, False)],
)
def test_layers_win_steadily_and_by_enough_to_matter(new, model_ms, wins):
    assert evidence.layers_win([10, 10, 11], new, model_ms) == wins

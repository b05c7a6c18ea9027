"""When times show a win that is clear of the noise. Both sides were run in turns, so their samples come in pairs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median

Samples = Sequence[float]
# Two loads of the same files differ by a per cent or two, according to where their weights come to lie.
_LAYER_GAIN, _MODEL_GAIN = 0.05, 0.015
# A layer's win must also save this share of the model's time.
LEAST_SHARE = 0.001
_CHANCE = 0.005


def may_win(old: Samples, new: Samples) -> bool:
    return min(new) < min(old)


def layers_win(old: Samples, new: Samples, model_ms: float) -> bool:
    """Other programs only ever add time, so the least counts; but it may be luck, so the median must agree."""
    return all(of(old) - of(new) > max(_LAYER_GAIN * of(old), LEAST_SHARE * model_ms) for of in (min, median))


def ratio(old: Samples, new: Samples) -> float:
    return median(after / before for before, after in zip(old, new, strict=True))


def model_wins(loads: Sequence[tuple[Samples, Samples]]) -> bool:
    """Faster after every load, by a margin overall, and in more of the pairs than chance would give."""
    old, new = ([ms for load in loads for ms in load[side]] for side in (0, 1))
    losses = sum(after >= before for before, after in zip(old, new))
    chance = sum(math.comb(len(old), count) for count in range(losses + 1)) / 2 ** len(old)
    return all(ratio(*load) < 1 for load in loads) and ratio(old, new) < 1 - _MODEL_GAIN and chance < _CHANCE


def model_holds(old: Samples, new: Samples) -> bool:
    """No slower. A busy machine can hide a loss from the pairs, so the best runs must not show one either."""
    return ratio(old, new) <= 1 and min(new) <= (1 + _MODEL_GAIN) * min(old)

"""Running a generator's script. A model is the script's path, a number that changes with it, and options for `load`."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from . import scripts

Model = tuple[str, int, dict[str, Any]]


def _loaded(model: Model) -> dict[str, Any]:
    script = scripts.loaded(*model[:2])
    script["load"](**model[2])
    return script


def generate(model: Model, inputs: np.ndarray, count: int, decoder_ids: list[int] | None) -> list[int]:
    return _loaded(model)["generate"](inputs, count, decoder_ids)


def follow(
    model: Model, source: np.ndarray | None, prompt: list[int], fed: list[int], rounded: dict[str, dict[str, float]]
) -> tuple[np.ndarray, float, list[tuple[str, dict[str, tuple[float, float]]]]]:
    """The logits after the prompt and after each further token, and the milliseconds of the quickest step.

    `rounded` has, for each ncnn net, the blobs to imitate fp16 on. What each run saw of those is returned too.
    """
    script, generator, seen = _loaded(model), np.random.default_rng(0), []

    plain = script["_Sequence"]

    class Imitating(plain):  # type: ignore[misc, valid-type]
        def _extractor(self, part: str, inputs: list[str]) -> Any:
            from . import ncnn_jobs

            extractor = super()._extractor(part, inputs)
            seen.append((part, ncnn_jobs.round_all(extractor, rounded[part], generator)))
            return extractor

    sequence, logits, times = (Imitating if rounded else plain)(source), [], []
    for tokens in (prompt, *([token] for token in fed)):
        started = time.perf_counter()
        logits.append(script["_fed"](sequence, tokens))
        times.append(time.perf_counter() - started)
    return np.stack(logits), 1000 * min(times), seen

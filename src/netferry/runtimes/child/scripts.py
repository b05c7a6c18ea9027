"""Running a script that netferry has just generated."""

from __future__ import annotations

import functools
import gc
import runpy
from typing import Any

import numpy as np

from . import noise


@functools.lru_cache(1)
def loaded(path: str, edition: int) -> dict[str, Any]:
    if edition > 1:
        gc.collect()  # An earlier script's globals hold its whole model, in a cycle.
    return runpy.run_path(path)


def run(
    path: str,
    inputs: list[np.ndarray] | dict[str, list[list[np.ndarray]]],
    edition: int = 0,
    options: dict[str, bool] | None = None,
    tables: noise.Tables | None = None,
) -> list[np.ndarray]:
    """`edition` changes when the files do. `options` are for the script's `load`."""
    script = loaded(path, edition)
    if options:
        script["load"](**options)
    keywords = {"noise": noise.drawing(tables)} if tables and "draw" in script else {}
    with noise.fed_to_torch(tables if "torch" in script else None):
        if isinstance(inputs, dict):
            return _last_of(script, inputs["calls"], keywords)
        return [np.asarray(output) for output in script.get("step", script["run"])(*inputs, **keywords)]


def _last_of(script: dict[str, Any], calls: list[list[np.ndarray]], keywords: dict[str, Any]) -> list[np.ndarray]:
    """The outputs and the state after these calls. Those that the script has just made are not repeated."""
    marks = [[(x.shape, x.tobytes()) for x in call] for call in calls]
    if script.pop("calls made", None) != marks[:-1]:
        script["reset"]()
        for call in calls[:-1]:
            script["run"](*call, **keywords)
    outputs = script["run"](*calls[-1], **keywords)
    script["calls made"] = marks
    return [np.asarray(output) for output in (*outputs, *script["state"].values())]

"""`python -m tools.bench.latency NAME TARGET ROUNDS LABEL=FOLDER...` times converted models in turns, on one thread."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tools.zoo.catalog import MODELS
from tools.zoo.examples import Arrays, load_arrays, relative_error
from tools.zoo.run_converted import load_onnx

# Small models get more rounds than were asked for, until they have run this long.
_MIN_SECONDS = 2.0


def _load_ncnn(folder: Path) -> Callable[[Arrays], Arrays]:
    """Drives the two ncnn files directly, so that no converter's script or options are timed."""
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = 1
    for option in ("vulkan_compute", "fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    if net.load_param(str(folder / "model.ncnn.param")) or net.load_model(str(folder / "model.ncnn.bin")):
        raise RuntimeError("ncnn cannot load it")
    outputs = sorted(net.output_names())

    def predict(inputs: Arrays) -> Arrays:
        extractor = net.create_extractor()
        for index, array in enumerate(inputs):
            extractor.input(f"in{index}", ncnn.Mat(array[0]).clone())  # ncnn has no axis for a batch of one
        results = [extractor.extract(name) for name in outputs]
        if any(status for status, _ in results):
            raise RuntimeError("ncnn cannot run it")
        return [np.array(mat) for _, mat in results]

    return predict


def _time_in_turns(models: dict[str, Callable[[Arrays], Arrays]], inputs: Arrays, rounds: int) -> dict[str, float]:
    samples: dict[str, list[float]] = {label: [] for label in models}
    order = list(models)
    deadline = time.perf_counter() + _MIN_SECONDS
    while order and (rounds > 0 or time.perf_counter() < deadline):
        for label in order:
            start = time.perf_counter()
            models[label](inputs)
            samples[label].append(time.perf_counter() - start)
        order.append(order.pop(0))
        rounds -= 1
    return {label: statistics.median(seconds) for label, seconds in samples.items()}


def main() -> None:
    name, target, rounds, *entries = sys.argv[1:]
    model = MODELS[name]
    inputs, expected = load_arrays(model.arrays("in")), load_arrays(model.arrays("out"))
    figures: dict[str, dict[str, Any]] = {}
    correct = {}
    for label, folder in (entry.split("=", 1) for entry in entries):
        try:
            predict = _load_ncnn(Path(folder)) if target == "ncnn" else load_onnx(Path(folder, "model.onnx"))
            # This run is also the warm-up.
            error = relative_error([a.ravel() for a in predict(inputs)], [e.ravel() for e in expected])
            if error > model.tolerance:
                raise ValueError(f"its output is off by {error:.1e}")
            correct[label], figures[label] = predict, {"error": error}
        except Exception as failure:
            figures[label] = {"failure": str(failure)}
    for label, seconds in _time_in_turns(correct, inputs, int(rounds)).items():
        figures[label]["ms"] = 1000 * seconds
    print(json.dumps(figures))


if __name__ == "__main__":
    main()

"""Timing a converted model, whole and layer by layer. This module runs in the child process."""

from __future__ import annotations

import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from netferry.verify import ncnn_files, runtimes

_WARM_UP_RUNS = 2
_PROFILED_RUNS = 5
Timings = tuple[list[float], list[dict[str, Any]]]


def _milliseconds(action: Callable[..., Any], *arguments: Any) -> float:
    began = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - began) * 1000


def _latencies(action: Callable[[], Any], runs: int) -> list[float]:
    return [_milliseconds(action) for _ in range(_WARM_UP_RUNS + runs)][_WARM_UP_RUNS:]


def _profile(samples: dict[tuple[str, str], list[float]]) -> list[dict[str, Any]]:
    return [{"layer": name, "type": kind, "ms": max(statistics.median(ms), 0)} for (name, kind), ms in samples.items()]


def ncnn(param: str, feeds: Sequence[ncnn_files.Feed], runs: int, threads: int) -> Timings:
    net, steps = ncnn_files.load(param, threads), ncnn_files.read_steps(Path(param))
    outputs = ncnn_files.output_blobs(steps)

    def infer() -> None:
        with ncnn_files.fed_extractor(net, feeds) as extractor:
            if any(extractor.extract(blob)[0] for blob in outputs):
                raise RuntimeError("ncnn cannot compute its outputs from these inputs")

    latencies, samples = _latencies(infer, runs), dict[tuple[str, str], list[float]]()
    # The wheel has no profiler. Asking for the blobs in order runs one layer each time; asking again only copies.
    for _ in range(min(runs, _PROFILED_RUNS)):
        with ncnn_files.fed_extractor(net, feeds, keep_blobs=True) as extractor:
            for step in steps:
                if step.kind not in ("Input", "Split") and step.outputs:
                    first, again = (_milliseconds(extractor.extract, step.outputs[0], 1) for _ in range(2))
                    samples.setdefault((step.name, step.kind), []).append(first - again)
    return latencies, _profile(samples)


def onnx(path: str, inputs: Sequence[np.ndarray], runs: int, threads: int) -> Timings:
    session = runtimes.onnx_session(path, threads=threads)
    feed = runtimes.onnx_feed(session, inputs)
    latencies, samples = _latencies(lambda: session.run(None, feed), runs), dict[tuple[str, str], list[float]]()
    with tempfile.TemporaryDirectory() as folder:
        session = runtimes.onnx_session(path, threads=threads, profile=os.path.join(folder, "profile"))
        _latencies(lambda: session.run(None, feed), min(runs, _PROFILED_RUNS))
        events = json.loads(Path(session.end_profiling()).read_text("utf-8", "replace"), strict=False)
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            key = event["name"].removesuffix("_kernel_time"), event["args"]["op_name"]
            samples.setdefault(key, []).append(event["dur"] / 1000)
    return latencies, _profile(samples)

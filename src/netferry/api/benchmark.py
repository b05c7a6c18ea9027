"""`netferry bench`: a converted model's latency, and where the time goes."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from netferry import runtimes
from netferry.errors import InputError, VerificationError, guarded
from netferry.ir import Value
from netferry.readers import InputSpec
from netferry.readers.pictures import Pictures
from netferry.readers.specs import example_shape, parse_specs, with_pixels
from netferry.report.answers import Benchmark, Latency, LayerTime, TypeTime
from netferry.report.stored import recorded_inputs
from netferry.runtimes.device import here
from netferry.runtimes.worker import RuntimeFailure
from netferry.verify.existing import Existing


def bench(converted: str | Path, inputs: Sequence[object] = (), runs: int = 20, threads: int = 1) -> Benchmark:
    with guarded():
        model = Existing(Path(converted))
        recorded = recorded_inputs(model)
        with closing(runtimes.runtime(model.target.runtime)(here(), own=False)) as runtime:
            runtime.load(model.contents.files, recorded.ports)
            specs = parse_specs([*recorded.completed(inputs), *recorded.state])
            given = [_with_pixels(spec, recorded.pictures) for spec in specs]
            arrays = list(map(_example, runtime.input_specs(given)))
            try:
                latencies, calls = runtime.time(arrays, runs, threads)
            except RuntimeFailure as failure:
                guess = f"netferry took the shapes {[list(x.shape) for x in arrays]}. Give yours with --input."
                remedy = "Check the --input shapes." if inputs else guess
                raise VerificationError(f"In {runtime.name}, the model {failure}\n{remedy}") from None
    by_layer, by_type = dict[tuple[str, str], list[float]](), dict[str, list[float]]()
    for name, kind, ms in calls:
        by_layer.setdefault((name, kind), []).append(ms)
    layers = [LayerTime(*layer, max(statistics.median(ms), 0)) for layer, ms in by_layer.items()]
    for layer in layers:
        by_type.setdefault(layer.type, []).append(layer.ms)
    types = sorted((TypeTime(kind, len(ms), sum(ms)) for kind, ms in by_type.items()), key=lambda item: -item.ms)
    latency = Latency(statistics.median(latencies), min(latencies), max(latencies))
    return Benchmark(runtime.name, threads, runs, [list(array.shape) for array in arrays], latency, types, layers)


def _with_pixels(spec: InputSpec, pictures: Pictures) -> InputSpec:
    if spec.picture is not None and not spec.picture.sized:
        raise InputError(f"no report gives the model's shape. Give it, as --input {spec.picture.name}:1,3,224,224.")
    return with_pixels(spec, Value(spec.dtype or "float32", spec.shape, spec.name or "in0"), pictures)


def _example(spec: InputSpec) -> np.ndarray:
    """Ones are valid as ids and as masks."""
    dtype, shape = np.dtype(np.float32) if spec.dtype is None else spec.dtype, example_shape(spec)
    if spec.array is not None:
        return spec.array.astype(dtype)
    return np.asarray(np.random.default_rng(0).random(shape) if dtype.kind == "f" else np.ones(shape), dtype)

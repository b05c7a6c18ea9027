"""Running an ONNX file in onnxruntime."""

from __future__ import annotations

import functools
import importlib.util
import json
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from . import scripts, timing

if TYPE_CHECKING:
    from onnxruntime import InferenceSession


def _session(
    model: str | bytes,
    optimize: bool = True,
    threads: int = 0,
    folder: str = "",
    timed: bool = False,
    profile: str = "",
) -> InferenceSession:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads or max(1, (os.cpu_count() or 1) // 2)
    # An arena keeps all that it ever held, which pays only when runs are timed.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = timed
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, profile
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _feed(session: InferenceSession, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
    declared = session.get_inputs()
    if len(declared) != len(inputs):
        raise ValueError(f"it takes {len(declared)} input(s), but the source takes {len(inputs)}")
    return {item.name: array for item, array in zip(declared, inputs)}


@functools.cache
def _checker() -> Callable[[str], None]:
    """onnx.checker's compiled core, where it can be loaded alone: importing the package takes most of a second."""
    with suppress(ImportError, AttributeError):
        package: Any = importlib.util.find_spec("onnx")
        core: Any = PathFinder.find_spec("onnx.onnx_cpp2py_export", package.submodule_search_locations)
        module = importlib.util.module_from_spec(core)
        core.loader.exec_module(module)
        return module.checker.check_model_path
    return importlib.import_module("onnx.checker").check_model


@functools.lru_cache(1)
def _kept_session(path: str, is_source: bool, twin: str) -> InferenceSession:
    if not is_source:
        _checker()(path)
    if twin:
        return _session(Path(twin).read_bytes(), not is_source, folder=os.path.dirname(os.path.abspath(path)))
    return _session(path, optimize=not is_source)


def run(path: str, inputs: list[np.ndarray], is_source: bool = False, twin: str = "") -> list[np.ndarray]:
    """A source is run as it is written; a converted model must pass ONNX's checker, and is run as an app runs it.

    `twin` is a copy to run in its place, which uses the same external data.
    """
    session = _kept_session(path, is_source, twin)
    results = session.run(None, _feed(session, inputs))
    return [np.asarray(item) for result in results for item in (result if isinstance(result, list) else [result])]


def run_script(script: str, path: str, inputs: Any, edition: int, twin: str) -> list[np.ndarray]:
    """The script of a model with state."""
    _check_once(path, edition)
    if twin:
        scripts.loaded(script, edition)["load"].__globals__["_session"] = _kept_session(path, False, twin)
    return scripts.run(script, inputs, edition)


@functools.lru_cache(1)
def _check_once(path: str, edition: int) -> None:
    _checker()(path)


def newest_opset() -> tuple[int, str]:
    """The newest that both ONNX's checker and the runtime take, and their releases. The runtime must be tried."""
    import onnx
    import onnxruntime

    graph = onnx.parser.parse_graph("g (float[1] x) => (float[1] y) { y = Identity(x) }")
    for opset in range(onnx.defs.onnx_opset_version(), 0, -1):
        with suppress(Exception):
            model = onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])
            _session(model.SerializeToString())
            break
    return opset, f"onnx {onnx.__version__} and onnxruntime {onnxruntime.__version__}"


def read(
    path: str, inputs: list[np.ndarray], names: list[str], more_outputs: np.ndarray, twin: str, is_source: bool
) -> dict[str, np.ndarray]:
    """`more_outputs` is a model that lists inner tensors as outputs. Protobuf merges messages that are joined."""
    model = Path(twin or path).read_bytes() + more_outputs.tobytes()
    session = _session(model, not is_source, folder=os.path.dirname(os.path.abspath(path)))
    arrays = session.run(names, _feed(session, inputs))
    return {name: x for name, x in zip(names, arrays) if isinstance(x, np.ndarray) and x.dtype.kind in "biuf"}


def time(
    path: str, inputs: list[np.ndarray], runs: int, threads: int, profiled: bool
) -> tuple[list[float], list[tuple[str, str, float]]]:
    session = _session(path, threads=threads, timed=True)
    feed = _feed(session, inputs)
    latencies = timing.latencies(lambda: session.run(None, feed), runs)
    if not profiled:
        return latencies, []
    with tempfile.TemporaryDirectory() as folder:
        session = _session(path, threads=threads, timed=True, profile=os.path.join(folder, "profile"))
        timing.latencies(lambda: session.run(None, feed), min(runs, timing.PROFILED_RUNS))
        events = json.loads(Path(session.end_profiling()).read_text("utf-8", "replace"), strict=False)
    return latencies, [
        (event["name"].removesuffix("_kernel_time"), event["args"]["op_name"], event["dur"] / 1000)
        for event in events
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time")
    ]

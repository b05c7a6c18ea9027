"""Running converted models. This module runs in the child process."""

from __future__ import annotations

import functools
import importlib.util
import os
import runpy
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import numpy as np

from netferry.verify import ncnn_files

Arrays = Sequence[np.ndarray]
Tensors = dict[str, np.ndarray]


@functools.lru_cache(1)
def _script(path: str) -> dict[str, Any]:
    return runpy.run_path(path)


def run_script(path: str, inputs: Arrays) -> list[np.ndarray]:
    """Call the `run` of a generated model_ncnn.py or model_pnnx.py."""
    return [np.asarray(output) for output in _script(path)["run"](*inputs)]


def probe_ncnn_script(path: str, inputs: Arrays, blobs: Sequence[str]) -> Tensors:
    """Inner blobs, from the extractor that the script itself has fed."""
    import ncnn

    plain, extractors = ncnn.Net, []

    class Net(plain):  # type: ignore[misc, valid-type]
        def create_extractor(self) -> Any:
            extractor = super().create_extractor()
            extractor.set_light_mode(False)
            extractors.append((self, extractor))
            return _Unclosed(extractor)

        def __exit__(self, *exception: object) -> None:
            pass

    ncnn.Net = Net
    try:
        runpy.run_path(path)["run"](*inputs)
    finally:
        ncnn.Net = plain
    found = ncnn_files.extract(extractors[-1][1], blobs)
    extractors[-1][1].clear()
    return found


class _Unclosed:
    """An extractor that keeps its blobs after a `with` block."""

    def __init__(self, extractor: Any) -> None:
        self._extractor = extractor

    def __getattr__(self, name: str) -> Any:
        return getattr(self._extractor, name)

    def __enter__(self) -> _Unclosed:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


def onnx_session(
    model: str | bytes, optimize: bool = True, threads: int = 0, folder: str = "", profile: str = ""
) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads or max(1, (os.cpu_count() or 1) // 2)
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, profile
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def onnx_feed(session: Any, inputs: Arrays) -> Tensors:
    declared = session.get_inputs()
    if len(declared) != len(inputs):
        raise ValueError(f"it takes {len(declared)} input(s), but the source takes {len(inputs)}")
    return {item.name: array for item, array in zip(declared, inputs)}


@functools.cache
def _onnx_checker() -> Callable[[str], None]:
    """onnx.checker's compiled core, where it can be loaded alone: importing the package takes most of a second."""
    with suppress(ImportError, AttributeError):
        package: Any = importlib.util.find_spec("onnx")
        core: Any = PathFinder.find_spec("onnx.onnx_cpp2py_export", package.submodule_search_locations)
        module = importlib.util.module_from_spec(core)
        core.loader.exec_module(module)
        return module.checker.check_model_path
    return importlib.import_module("onnx.checker").check_model


@functools.lru_cache(1)
def _checked_session(path: str) -> Any:
    _onnx_checker()(path)
    return onnx_session(path)


def run_onnx(path: str, inputs: Arrays) -> list[np.ndarray]:
    session = _checked_session(path)
    return session.run(None, onnx_feed(session, inputs))


def probe_onnx(path: str, inputs: Arrays, names: Sequence[str]) -> Tensors:
    """Inner tensors, from a copy of the model that lists them as outputs."""
    from netferry.formats.onnx import proto

    # Protobuf carries along the fields that this short schema lacks.
    model = proto.Model.FromString(Path(path).read_bytes())
    made = {name for node in model.graph.node for name in node.output}
    wanted = [name for name in dict.fromkeys(names) if name and name in made]
    listed = {output.name for output in model.graph.output}
    model.graph.output.extend(proto.ValueInfo(name=name) for name in wanted if name not in listed)
    session = onnx_session(model.SerializeToString(), folder=os.path.dirname(os.path.abspath(path)))
    arrays = session.run(wanted, onnx_feed(session, inputs))
    return {name: array for name, array in zip(wanted, arrays) if isinstance(array, np.ndarray)}

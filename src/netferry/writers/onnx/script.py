"""The generated Python script that runs an ONNX model with state."""

from __future__ import annotations

from netferry.ir import Graph
from netferry.writers.state import with_state

_TEMPLATE = '''"""Run this model with onnxruntime. `run(*inputs)` carries its state on, until `reset()`."""

from pathlib import Path

import numpy as np
import onnxruntime

MODEL = {model}
_DTYPES = {dtypes}
_session = None


def load(threads=None):
    """The session, made once. A number of `threads` holds for later calls, those of `run` too."""
    global _session
    if threads is not None and threads < 1:
        raise ValueError("threads must be 1 or more")
    if _session is None or threads not in (None, _session.get_session_options().intra_op_num_threads):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or 0
        path = str(Path(__file__).resolve().parent / MODEL)
        _session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return _session


def run(*inputs):
    """Takes the inputs and then the state, and gives the outputs and then the next state."""
    session, arrays = load(), list(inputs)
{to_pairs}    feeds = zip(session.get_inputs(), arrays, _DTYPES)
    results = session.run(None, {{port.name: np.asarray(array, dtype) for port, array, dtype in feeds}})
{from_pairs}    return results
'''
_TO_PAIRS = "    arrays[{0}] = np.stack([np.real(arrays[{0}]), np.imag(arrays[{0}])], -1)\n"
_FROM_PAIRS = "    results[{0}] = results[{0}][..., 0] + 1j * results[{0}][..., 1]\n"


def script(graph: Graph, file: str) -> str:
    text = _TEMPLATE.format(
        model=ascii(file),
        dtypes=[value.dtype.name for value in graph.inputs],
        to_pairs="".join(map(_TO_PAIRS.format, sorted(graph.complex_inputs))),
        from_pairs="".join(map(_FROM_PAIRS.format, sorted(graph.complex_outputs))),
    )
    return with_state(text, graph)

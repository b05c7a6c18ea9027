"""One node test through the reader, then the reference or a runtime."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from netferry import rewrite
from netferry.errors import UnsupportedError
from netferry.ir import Graph
from netferry.readers import Request, reader
from tests.support import runtime
from tools.onnx_nodes.cases import Case

# Rounding that a runtime may add, relative to the largest expected magnitude, by the size of a float in bytes.
_ROUNDING = {2: 4e-3, 4: 1e-5, 8: 1e-5}
KINDS = ("right", "close", "refused", "wrong", "broken")


def _run_simplified(graph: Graph, inputs: list[np.ndarray]) -> list[np.ndarray]:
    rewrite.simplify(graph)
    return runtime.run_reference(graph, inputs)


RUNNERS = {
    "reference": _run_simplified,
    "unsimplified": runtime.run_reference,
    "onnx": runtime.run_onnx,
    "ncnn": runtime.run_ncnn,
}


class Verdict(NamedTuple):
    """A "right" result meets the test's own tolerance, and a "close" one misses it by rounding alone.

    The detail of "refused" names the op and the reason. "broken" is any other error.
    """

    kind: str
    detail: str = ""


def judge(case: Case, target: str = "reference") -> Verdict:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder) / "model.onnx"
        path.write_bytes(case.model)
        try:
            results = RUNNERS[target](reader("onnx").read(path, Request()), case.inputs)
        except UnsupportedError as error:
            return Verdict("refused", f"{error.gaps[0].op}: {error.gaps[0].reason}")
        except Exception as error:
            if target == "ncnn" and "holds integers beyond" in str(error):
                return Verdict("refused", "an input: ncnn holds integers as floats, and `run` rejects larger ones")
            return Verdict("broken", f"{type(error).__name__}: {str(error)[:300]}")
        if len(results) != len(case.outputs):
            return Verdict("wrong", f"{len(results)} outputs, expected {len(case.outputs)}")
        verdicts = [_compared(case, np.asarray(result), wanted) for result, wanted in zip(results, case.outputs)]
    return max(verdicts, key=lambda verdict: KINDS.index(verdict.kind))


def _compared(case: Case, result: np.ndarray, wanted: np.ndarray) -> Verdict:
    if (result.dtype, result.shape) != (wanted.dtype, wanted.shape):
        return Verdict("wrong", f"{result.dtype}{list(result.shape)}, expected {wanted.dtype}{list(wanted.shape)}")
    right = close = result == wanted
    if wanted.dtype.kind == "f":
        rounding = _ROUNDING[wanted.itemsize] * float(np.abs(wanted[np.isfinite(wanted)]).max(initial=1))
        right, close = (np.isclose(result, wanted, case.rtol, atol, equal_nan=True) for atol in (case.atol, rounding))
    if np.all(right):
        return Verdict("right")
    first = np.flatnonzero(~right)[0]
    detail = f"{np.sum(~right)} of {wanted.size} differ, such as {result.flat[first]} for {wanted.flat[first]}"
    return Verdict("close" if np.all(close | right) else "wrong", detail)

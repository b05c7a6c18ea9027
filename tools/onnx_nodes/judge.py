"""One node test through the reader, then the reference or a runtime."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from netferry.errors import UnsupportedError
from netferry.readers import Request, reader
from tests.support import runtime
from tools.onnx_nodes.cases import Case

RUNNERS = {"reference": runtime.run_reference, "onnx": runtime.run_onnx, "ncnn": runtime.run_ncnn}


class Verdict(NamedTuple):
    """`kind` is "right", "refused" (with the op and the reason), "wrong", or "broken" (any other error)."""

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
            return Verdict("broken", f"{type(error).__name__}: {str(error)[:300]}")
        if len(results) != len(case.outputs):
            return Verdict("wrong", f"{len(results)} outputs, expected {len(case.outputs)}")
        problems = [_difference(case, np.asarray(result), wanted) for result, wanted in zip(results, case.outputs)]
    return Verdict("wrong", "; ".join(filter(None, problems))) if any(problems) else Verdict("right")


def _difference(case: Case, result: np.ndarray, wanted: np.ndarray) -> str:
    if (result.dtype, result.shape) != (wanted.dtype, wanted.shape):
        return f"{result.dtype}{list(result.shape)}, expected {wanted.dtype}{list(wanted.shape)}"
    if wanted.dtype.kind == "f":
        close = np.isclose(result, wanted, case.rtol, case.atol, equal_nan=True)
    else:
        close = result == wanted
    if np.all(close):
        return ""
    first = np.flatnonzero(~close)[0]
    return f"{np.sum(~close)} of {wanted.size} differ, such as {result.flat[first]} for {wanted.flat[first]}"

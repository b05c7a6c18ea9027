"""One node test through the reader, then the reference or a runtime."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

import netferry
from netferry import ops, readers, rewrite
from netferry.errors import InternalError, UnsupportedError, guarded
from netferry.readers.specs import parse_specs
from tools.conformance.judge import runner
from tools.onnx_nodes.cases import Case

# Rounding that a runtime may add, relative to the largest expected magnitude, by the size of a float in bytes.
_ROUNDING = {2: 4e-3, 4: 1e-5, 8: 1e-5}
FAULTS = ("wrong", "internal", "broken")
KINDS = ("right", "close", "refused", *FAULTS)
TARGETS = ("reference", "unsimplified", "onnx", "ncnn")


def _run(path: Path, target: str, inputs: list[np.ndarray]) -> Sequence[np.ndarray]:
    # A 0 in the first input's shape is taken for unknown, unless an example shows otherwise.
    specs = parse_specs([np.asarray(x) for x in inputs] if inputs and not np.size(inputs[0]) else None)
    if target in ("reference", "unsimplified"):
        with guarded():
            graph = readers.read(path, readers.Request(specs))
            if target == "reference":
                rewrite.simplify(graph)
            return ops.evaluate(graph, inputs)
    out = path.with_name("out")
    netferry.convert(path, target, specs, out, verify=False)
    if target == "onnx":
        onnx.checker.check_model(out / "model.onnx")
    return runner(target, out)([np.asarray(x) for x in inputs])


class Verdict(NamedTuple):
    """A "right" result meets the test's own tolerance, and a "close" one misses it by rounding alone.

    The detail of "refused" names the op and the reason. "internal" is exit code 70, and "broken" any other error.
    """

    kind: str
    detail: str = ""


def judge(case: Case, target: str = "reference") -> Verdict:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder) / "model.onnx"
        path.write_bytes(case.model)
        try:
            results = _run(path, target, case.inputs)
        except UnsupportedError as error:
            return Verdict("refused", f"{error.gaps[0].op}: {error.gaps[0].reason}" if error.gaps else str(error))
        except InternalError as error:
            return Verdict("internal", str(error))
        except Exception as error:
            if target == "ncnn" and "holds integers beyond" in str(error):
                return Verdict("refused", "an input: ncnn holds integers as floats, and `run` rejects larger ones")
            if type(error).__name__ == "EmptyTensor" and not all(x.size for x in case.outputs):
                return Verdict("refused", "an output: it is empty, which `run` rejects")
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

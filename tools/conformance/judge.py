"""Converts one sample, runs the result in the real runtime, and compares it with eager PyTorch."""

import argparse
import functools
import runpy
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from netferry.ir.pairs import as_complex, as_pairs
from tools.conformance.samples import Sample
from tools.tolerances import PROMISED, WRONG_ABOVE

TARGETS = ("reference", "onnx", "ncnn")
RIGHT, REFUSED, INTERNAL, BROKEN, WRONG = STATUSES = ("right", "refused", "internal", "broken", "wrong")
FAULTS = (INTERNAL, BROKEN, WRONG)
TOLERANCE = WRONG_ABOVE

Runner = Callable[[list[np.ndarray]], Sequence[Any]]


class Verdict(NamedTuple):
    """A right sample has a detail only if it misses the promised limit."""

    status: str
    detail: str = ""


def parse_targets(text: str) -> tuple[str, ...]:
    targets = tuple(dict.fromkeys(text.split(",")))
    if not set(targets) <= set(TARGETS):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(TARGETS)}")
    return targets


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    """Largest difference over the largest expected magnitude; inf where NaNs or infinities differ."""
    wide = np.complex128 if np.iscomplexobj(want) else np.float64
    got, want = got.astype(wide), want.astype(wide)
    finite = np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True) or not np.isfinite(got[finite]).all():
        return np.inf
    if not finite.any():
        return 0.0
    return float(np.abs(got[finite] - want[finite]).max() / max(np.abs(want[finite]).max(), 1e-6))


def difference(outputs: Sequence[Any], expected: Sequence[np.ndarray], tolerance: float = TOLERANCE) -> str:
    """The first way in which the outputs are wrong, or "". Integers and booleans must be equal."""
    if len(outputs) != len(expected):
        return f"{len(outputs)} outputs, expected {len(expected)}"
    for index, (got, want) in enumerate(zip(map(np.asarray, outputs), expected)):
        if got.shape != want.shape:
            return f"out{index} has shape {got.shape}, expected {want.shape}"
        if got.dtype != want.dtype:
            return f"out{index} has dtype {got.dtype}, expected {want.dtype}"
        if want.dtype.kind in "biu":
            if unequal := np.count_nonzero(got != want):
                return f"out{index} differs in {unequal} of {want.size} values"
        elif (error := relative_error(got, want)) > tolerance:
            return f"out{index} is off by {error:.2g}" if error < np.inf else f"out{index} differs in NaN or infinity"
    return ""


def _onnx_runner(path: Path) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # errors arrive as exceptions
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    names = [value.name for value in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, map(as_pairs, inputs), strict=True)))


def _ncnn_runner(script: Path) -> Runner:
    run = runpy.run_path(str(script))["run"]
    return lambda inputs: run(*inputs)


def runner(target: str, out: Path) -> Runner:
    """Runs the converted files in this folder, which the first run loads."""
    loaded = functools.cache(
        lambda: _onnx_runner(out / "model.onnx") if target == "onnx" else _ncnn_runner(out / "model_ncnn.py")
    )
    return lambda inputs: loaded()(inputs)


def convert(sample: Sample, target: str, folder: Path) -> Runner:
    import netferry

    path, out = sample.write_model(folder), folder / "out"
    if target == "reference":
        from netferry import errors, ops, readers

        with errors.guarded():
            graph = readers.read(path)
        return errors.guarded()(lambda inputs: ops.evaluate(graph, list(map(as_pairs, inputs))))
    # A .pt2 stores its input shapes; a trace does not.
    example = {"inputs": tuple(sample.inputs)} if sample.format == "pt" else {}
    netferry.convert(path, to=target, out=out, verify=False, **example)
    return runner(target, out)


def _one_line(error: Exception, folder: Path) -> str:
    return " ".join(str(error).replace(f"{folder}/", "").split())[:400]


def _failed(stage: str, error: Exception, folder: Path) -> Verdict:
    from netferry.errors import InternalError

    status, cause = (INTERNAL, error.__cause__ or error) if isinstance(error, InternalError) else (BROKEN, error)
    frames = traceback.extract_tb(cause.__traceback__)
    own = [frame for frame in frames if "netferry" in Path(frame.filename).parts]
    place = f" at {own[-1].filename.rpartition('netferry/')[2]}:{own[-1].lineno}" if own else ""
    return Verdict(status, f"{stage}: {type(cause).__name__}{place}: {_one_line(error, folder)}")


def not_converted(error: Exception, folder: Path) -> Verdict:
    from netferry import InputError, UnsupportedError

    if isinstance(error, (UnsupportedError, InputError)):
        return Verdict(REFUSED, _one_line(error, folder))
    return _failed("converting", error, folder)


def _like(got: Any, want: np.ndarray) -> Any:
    """Only a script gives complex arrays; the files have pairs."""
    is_pairs = want.dtype.kind == "c" and np.shape(got) == (*want.shape, 2) and got.dtype.kind == "f"
    return as_complex(got) if is_pairs else got


def judge_run(run: Runner, sample: Sample, folder: Path) -> Verdict:
    from netferry import UnsupportedError

    try:
        outputs = run([array.copy() for array in sample.inputs])
        outputs = [*map(_like, outputs, sample.outputs), *outputs[len(sample.outputs) :]]
        fault = difference(outputs, sample.outputs)
    except UnsupportedError as error:  # the reference meets unreadable ops only when it runs
        return Verdict(REFUSED, _one_line(error, folder))
    except Exception as error:
        if type(error).__name__ == "EmptyTensor" and not all(x.size for x in sample.outputs):
            return Verdict(REFUSED, _one_line(error, folder))
        return _failed("running", error, folder)
    return Verdict(WRONG, fault) if fault else Verdict(RIGHT, difference(outputs, sample.outputs, PROMISED))


def judge(sample: Sample, target: str, folder: Path) -> Verdict:
    """Judge the sample in this process, with an empty folder to work in."""
    try:
        run = convert(sample, target, folder)
    except Exception as error:
        return not_converted(error, folder)
    return judge_run(run, sample, folder)

"""The ONNX writer, and its choice of opset."""

from __future__ import annotations

from netferry.errors import InputError, UnsupportedError
from netferry.ir import Graph
from netferry.writers import Options
from netferry.writers.onnx import control, elementwise, indexing, layers, movement, spatial  # noqa: F401  (they register)
from netferry.writers.onnx.lowerer import OnnxLowerer, Target, lowers
from netferry.writers.onnx.model import Model

OLDEST_OPSET, DEFAULT_OPSET, NEWEST_OPSET = 7, 17, 28


def native_ops() -> list[str]:
    """The ops that have a lowering of their own. The others decompose."""
    return sorted(lowers)


def lower(graph: Graph, options: Options) -> Model:
    """The graph is left as it is, since each opset that is tried needs it whole."""
    asked = _checked_opset(options.opset)
    first = last = _attempt(graph, options, asked or (OLDEST_OPSET if options.opset == "min" else DEFAULT_OPSET))
    while last.gaps and last.shared.helpful_opsets:
        last = _attempt(graph, options, min(last.shared.helpful_opsets))
    if asked and first.gaps and not last.gaps:
        remedy = f"The lowest opset from {asked} up that works is {last.opset}: pass --opset {last.opset}."
        gaps = [gap._replace(remedy=remedy) for gap in first.gaps]
        raise UnsupportedError.listing(f"The model cannot be converted to ONNX opset {asked}:", gaps)
    last.raise_gaps()
    if options.opset is None and last is not first:
        ops = ", ".join(dict.fromkeys(gap.op for gap in first.gaps))
        last.shared.note(f"The ONNX opset was raised from {DEFAULT_OPSET} to {last.opset} for {ops}.")
    return Model(graph, last)


def _attempt(graph: Graph, options: Options, opset: int) -> OnnxLowerer:
    t = OnnxLowerer(graph, Target(opset, options))
    t.run_on([t.placeholder(value) for value in graph.inputs])
    return t


def _checked_opset(opset: int | str | None) -> int | None:
    if opset is None or opset == "min":
        return None
    if not str(opset).isdecimal() or not OLDEST_OPSET <= int(opset) <= NEWEST_OPSET:
        raise InputError(f"--opset is {opset}. Give a number from {OLDEST_OPSET} to {NEWEST_OPSET}, or min.")
    return int(opset)

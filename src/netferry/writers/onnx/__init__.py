"""The ONNX writer, and its choice of opset."""

from __future__ import annotations

from netferry.errors import InputError, UnsupportedError
from netferry.ir import Graph, facts
from netferry.writers import Options, Target
from netferry.writers.onnx import (  # noqa: F401  (they register)
    blocks,
    control,
    elementwise,
    indexing,
    layers,
    movement,
    quantization,
    spatial,
)
from netferry.writers.onnx.guards import add_guards
from netferry.writers.onnx.lowerer import OnnxLowerer, lowers
from netferry.writers.onnx.model import Model
from netferry.writers.onnx.steps import Shared
from netferry.writers.onnx.usage import usage

OLDEST_OPSET, DEFAULT_OPSET, NEWEST_OPSET = 7, 17, 28


def lower(graph: Graph, options: Options) -> Model:
    """The graph is left as it is, since each opset that is tried needs it whole."""
    asked = _checked_opset(options.opset)
    first = _attempt(graph, options, asked or (OLDEST_OPSET if options.opset == "min" else DEFAULT_OPSET))
    chosen = _raised(graph, options, first)
    if asked and first.gaps:
        # onnxruntime lacks a few kernels in the newest opsets, so an older one may be the remedy too.
        working = _raised(graph, options, _attempt(graph, options, OLDEST_OPSET)) if chosen.gaps else chosen
        if not working.gaps:
            remedy = f"The lowest opset that works is {working.opset}: pass --opset {working.opset}."
            gaps = [gap._replace(remedy=remedy) for gap in first.gaps]
            raise UnsupportedError.listing(f"The model cannot be converted to ONNX opset {asked}:", gaps)
    chosen.raise_gaps()
    if options.opset is None and chosen is not first:
        ops = ", ".join(dict.fromkeys(gap.op for gap in first.gaps))
        chosen.shared.note(f"The ONNX opset was raised from {DEFAULT_OPSET} to {chosen.opset} for {ops}.")
    if options.opset == "min":
        chosen.shared.note(f"The lowest ONNX opset that holds the model is {chosen.opset}.")
    return Model(graph, chosen)


def _raised(graph: Graph, options: Options, t: OnnxLowerer) -> OnnxLowerer:
    """The first attempt from this one up that leaves no gap, or the last that could have helped."""
    while t.gaps and t.shared.helpful_opsets:
        t = _attempt(graph, options, min(t.shared.helpful_opsets))
    return t


def _attempt(graph: Graph, options: Options, opset: int) -> OnnxLowerer:
    t = OnnxLowerer(graph, Shared(opset, options))
    with facts.Checkpoint(graph.symbols()):
        t.run_on([t.placeholder(value) for value in graph.inputs])
        t.assumptions = graph.assumptions()
        if not t.gaps:
            add_guards(t)
    return t


def _checked_opset(opset: int | str | None) -> int | None:
    if opset is None or opset == "min":
        return None
    if not str(opset).isdecimal() or not OLDEST_OPSET <= int(opset) <= NEWEST_OPSET:
        raise InputError(f"--opset is {opset}. Give a number from {OLDEST_OPSET} to {NEWEST_OPSET}, or min.")
    return int(opset)


TARGET = Target(
    "onnx",
    ".onnx",
    ("precision", "plan", "opset", "custom_ops", "external_data"),
    "onnx",
    lower,
    lambda: sorted(lowers),
    usage,
    integers=quantization.INTEGERS,
    shares_weights=True,
    generates=True,
)

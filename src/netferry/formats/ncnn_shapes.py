"""What a param file tells of its blobs' shapes, which it mostly does not state."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from netferry.formats.ncnn import Step, declared_shape
from netferry.formats.ncnn_layers import AUTOMATIC, NO_BATCH_AXIS

Ranks = frozenset[int]
ANY_RANK = frozenset((1, 2, 3, 4))
_WINDOWED = re.compile(r"(?:Convolution|Deconvolution|Pooling)(?:DepthWise)?([13]D)?")
_GIVE = {
    **dict.fromkeys(("Embed", "GRU", "LSTM", "RNN", "MultiHeadAttention", "Unfold", "DetectionOutput"), 2),
    **dict.fromkeys(("DeformableConv2D", "Fold", "PixelShuffle", "ROIAlign", "ROIPooling", "Reorg", "SDPA"), 3),
    "Flatten": 1,
}
_UNTOLD = ("Diag", "Einsum", "Spectrogram", "InverseSpectrogram")
# Layers that hand on an input's shape, or nearly, on its way to the first one with weights.
_KEEPING = ("Split", "BinaryOp", "Padding", "Interp", "BatchNorm", "Scale", "Squeeze", "Quantize", "Noop", "Power")


def implied_shape(steps: Sequence[Step], blob: str) -> Sequence[int | str]:
    """An input's shape as far as the first layer with weights tells it. A letter stands for any size."""
    carriers = {blob}
    for step in (step for step in steps if step.inputs and step.inputs[0] in carriers):
        get, windowed = step.number, _WINDOWED.fullmatch(step.kind)
        if step.kind in _KEEPING and not (step.kind == "Squeeze" and step.settings):
            carriers.update(step.outputs)
        elif windowed and not step.kind.startswith("Pooling") and get(6):
            axes = {"1D": "L", None: "HW", "3D": "DHW"}[windowed[1]]
            taps = get(0)
            for number in (1, 11, 21)[: len(axes)]:
                taps *= get(number, get(1))
            return [get(6) * get(7, 1) // max(taps, 1), *axes]
        elif step.kind == "Embed":
            return ["L"]
        elif step.kind == "InnerProduct":
            return [get(2) // max(get(0), 1)]
    return []


def possible_ranks(steps: Sequence[Step], known: Mapping[str, int]) -> dict[str, Ranks]:
    """For each blob, without the batch axis. `known` has the ranks of inputs."""
    ranks: dict[str, Ranks] = {}
    for step in steps:
        if step.kind == "Input" and step.outputs:
            implied = implied_shape(steps, step.outputs[0])
            # InnerProduct flattens whatever it gets.
            rank = known.get(step.outputs[0]) or len(declared_shape(step)) or len(implied) * (len(implied) > 1)
            found = frozenset([rank]) if rank else ANY_RANK
        else:
            found = _result(step, [ranks.get(blob, ANY_RANK) for blob in step.inputs] or [ANY_RANK]) & ANY_RANK
        ranks |= dict.fromkeys(step.outputs, found or ANY_RANK)
    return ranks


def _result(step: Step, operands: Sequence[Ranks]) -> Ranks:
    kind, get, params, first = step.kind, step.number, step.params(), operands[0]
    if windowed := _WINDOWED.fullmatch(kind):
        return frozenset([1 if kind.startswith("Pooling") and get(4) else {"1D": 2, None: 3, "3D": 4}[windowed[1]]])
    if kind in _GIVE:
        return frozenset([_GIVE[kind]])
    if kind in ("Reshape", "MemoryData"):
        batched = kind == "Reshape" and get(13, NO_BATCH_AXIS) != NO_BATCH_AXIS
        if isinstance(text := params.get("shape_expr"), str):
            return frozenset([max(1, _items_in(text) - batched)])
        absent = AUTOMATIC if kind == "Reshape" else 0
        return frozenset([max(1, sum(get(number, absent) != absent for number in (0, 1, 2, 11)) - batched)])
    if kind == "Gemm":
        return frozenset([3 if get(11) else 2])
    if kind == "InnerProduct":
        return frozenset({1} | (first & {2}))
    if kind in ("BinaryOp", "MatMul"):
        pairs = [(a, b) for a in first for b in operands[-1]]
        return frozenset(max(1, max(pair) - (kind == "MatMul" and 1 in pair)) for pair in pairs)
    if kind == "Interp":
        return frozenset(3 if rank == 1 else rank for rank in first)
    if kind in ("Reduction", "Squeeze", "ExpandDims", "Tile"):
        listed = params.get({"Tile": "repeats", "ExpandDims": "3"}.get(kind, "axes"))
        count = len(listed) if isinstance(listed, list) else sum(bool(get(number)) for number in (0, 1, 2, 11))
        return frozenset(_with_axes(step, rank, count, isinstance(listed, list)) for rank in first)
    return ANY_RANK if kind in _UNTOLD else first


def _with_axes(step: Step, rank: int, count: int, are_listed: bool) -> int:
    if step.kind == "Tile":
        return max(rank, count * are_listed)
    if step.kind == "Reduction":
        return rank if step.number(4) else 1 if step.number(1, 1) else max(1, rank - count)
    return rank + count if step.kind == "ExpandDims" else max(1, rank - count)


def _items_in(expression: str) -> int:
    depth, count = 0, 1
    for character in expression:
        depth += (character == "(") - (character == ")")
        count += character == "," and not depth
    return count

"""What a pair of ncnn files holds, whichever converter wrote them. Nothing is run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from netferry.errors import InputError, listed
from netferry.formats import ncnn, ncnn_shapes, ncnn_weights
from netferry.formats.ncnn import Step
from netferry.formats.ncnn_layers import NO_BATCH_AXIS, STOCK_LAYERS, Feature
from netferry.ir.mapping import MappedFile
from netferry.writers import Port, Stored, Survey
from netferry.writers.ncnn import releases

_PINS = {"fp32": Feature.FP16_STORAGE, "fp32 arithmetic": Feature.FP16_ARITHMETIC, "not on the GPU": Feature.VULKAN}


def survey(param: Path, ranks: Mapping[str, int]) -> Survey:
    """`ranks` has those of the input blobs that a report knows."""
    steps, notes = ncnn.read_steps(param), list[str]()
    custom = [kind for kind in dict.fromkeys(step.kind for step in steps) if kind not in STOCK_LAYERS]
    if custom:
        notes.append(f"The app must register the custom layer {listed(custom)}, whose needs are not known.")
    weights = _weights(param.with_suffix(".bin"), steps, bool(custom), notes)
    possible = ncnn_shapes.possible_ranks(steps, ranks)
    needs = [(step.kind, list(_needs(step, possible))) for step in steps]
    oldest = max([releases.OLDEST, *(max(own) for _, own in needs)])
    if weights and "bf16" in weights:
        oldest = max(oldest, releases.BF16_WEIGHTS)
        needs.append(("bf16 weights", [releases.BF16_WEIGHTS]))
    if (surely := max([releases.OLDEST, *(min(own) for _, own in needs)])) < oldest:
        notes.append(f"The file does not tell every blob's rank. For some, releases from {surely} on would do.")
    masks = [step.number(31) for step in steps]
    pins = Counter(next((name for name, bit in _PINS.items() if mask & bit), "") for mask in masks)
    entries = [*ncnn.input_steps(steps), *(step for step, _ in ncnn.filled_steps(steps))]
    return Survey(
        [_input(steps, step.outputs[0], step) for step in entries],
        [Port(blob, "float32", ()) for blob in ncnn.output_blobs(steps)],
        len(steps),
        dict(Counter(step.kind for step in steps).most_common()),
        None if weights is None else _precision(weights),
        weights,
        {name: pins[name] for name in _PINS if pins[name]},
        oldest,
        sorted({kind for kind, own in needs if max(own) == oldest != releases.OLDEST}),
        notes,
    )


def _input(steps: Sequence[Step], blob: str, step: Step) -> Port:
    shape = ncnn.declared_shape(step) or ncnn_shapes.implied_shape(steps, blob)
    return Port(blob, "int32" if ncnn.feeds_embedding(steps, blob) else "float32", shape)


def _needs(step: Step, possible: Mapping[str, ncnn_shapes.Ranks]) -> Iterator[int]:
    """The release for each rank that the layer's input may have."""
    params = {key: x for key, x in step.params().items() if not (key.endswith("batch_axis") and x == NO_BATCH_AXIS)}
    least = releases.PLAIN_ARRAYS if step.has_plain_array() else releases.OLDEST
    for rank in possible.get(step.inputs[0], ncnn_shapes.ANY_RANK) if step.inputs else [0]:
        yield max(least, releases.need(step.kind, params, [rank]).release)


def _weights(path: Path, steps: Sequence[Step], has_custom: bool, notes: list[str]) -> dict[str, Stored] | None:
    if not path.is_file():
        notes.append(f"{path.name} is not beside it, so the weights' precision is not known.")
        return None
    data = MappedFile(path).data if path.stat().st_size else memoryview(b"")
    try:
        layers, problem = list(ncnn_weights.arrays(steps, data)), ""
    except ncnn_weights.Truncated as layer:
        layers, problem = [], f"it ends within the weights of the layer {layer}"
    spare = len(data) - sum(array.bytes for own in layers for array in own)
    if has_custom and (problem or spare):
        notes.append("A custom layer has weights, so the others cannot be told from those.")
        return None
    if problem:
        raise InputError(f"{path} is truncated, or belongs to another model: {problem}. Copy or convert it again.")
    if spare:
        notes.append(f"{path.name} has {spare:,} bytes that no layer reads. It may belong to another model.")
    totals: dict[str, Stored] = {}
    for own in filter(None, layers):
        # A layer's biases and scales count with its main weights.
        kind = max(own, key=lambda array: (array.kind != "scales", array.count_)).kind
        before = totals.get(kind, Stored(0, 0, 0))
        count = sum(array.count_ for array in own if array.kind != "scales")
        totals[kind] = Stored(before.layers + 1, before.parameters + count, before.bytes + sum(x.bytes for x in own))
    return dict(sorted(totals.items(), key=lambda item: -item[1].parameters))


def _precision(weights: Mapping[str, Stored]) -> str:
    """The narrowest that is used. Constants and norms stay in fp32 whatever was asked for."""
    narrow = [kind for kind in weights if kind not in ("fp32", "scales")]
    return min(narrow, key=lambda kind: kind.endswith("16"), default="fp32")

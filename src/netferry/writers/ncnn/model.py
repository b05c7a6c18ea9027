"""A graph lowered to ncnn's layers, ready to be saved."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from netferry import rewrite
from netferry.errors import CUT_HINT, Decline, Gap, listed
from netferry.formats.pictures import PictureInput
from netferry.ir import Graph, Origin, Tensor, Value, sizes
from netferry.ops.unrolling import with_grown_sizes_known
from netferry.writers import Options, Port, Probe, Progress, repeats
from netferry.writers.ncnn import (  # noqa: F401  (importing a family registers its lowerings)
    arithmetic,
    arm_faults,
    batch_costs,
    batches,
    blocks,
    borders,
    channels,
    convolutions,
    files,
    int8,
    late_sizes,
    long_sums,
    matrices,
    matrix_rows,
    movement,
    net,
    pins,
    recurrent,
    reductions,
    releases,
    rotary,
    roundings,
    spatial,
    switches,
    volumes,
)
from netferry.writers.ncnn.delicate import is_wide_integer
from netferry.writers.ncnn.large_integers import LargeIntegers
from netferry.writers.ncnn.net import LARGEST_HALF, Blob, Layer, Weight
from netferry.writers.ncnn.script import Calling, script
from netferry.writers.ncnn.target import Ncnn, boundary_shape, lowers, shape_params
from netferry.writers.ncnn.views import View
from netferry.writers.plan import Plan, Planned, Precision

_OWN_WEIGHTS = "Each ncnn layer holds its own, since one that takes them as an input is several times slower."
_ONLY_THE_SCRIPT = "ncnn then rounds them. The script and the C++ header stop with an error; other callers do not."
_LATE = {
    "integer_division": "trunc_div floor_div fmod mod",
    "logic": """gt ge eq isnan isinf logical_not logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor
        cast where""",
    "noise": "random",
    "poles": "div reciprocal log sqrt atan",
    "ranking": "topk",
    "resizing": "resize",
}
for _family, _ops in _LATE.items():
    lowers.leave_to(f"{__package__}.{_family}", _ops)


def native_ops() -> list[str]:
    return sorted(name for name in {*lowers, *lowers.late} if lowers.of(name) != [late_sizes.inexpressible])


class NcnnModel:
    def __init__(self, graph: Graph, options: Options) -> None:
        if (unrolled := with_grown_sizes_known(graph)) is not graph:
            rewrite.simplify(graph := unrolled)
        if any(node.op.name == "nonzero" for node in graph):
            from netferry.rewrite import masks

            graph = masks.choosing_afterwards(graph)
        channels.fill_packs(graph)
        channels.merge_siblings(graph, options.plan)
        self._graph, self._options, self._target = graph, options, Ncnn(graph, options.ncnn_version)
        t, rows = self._target, _embedded_inputs(graph)
        t.preferred, self.taken = options.ways, t.taken
        self.inputs = [self._add_input(index, value, rows.get(value)) for index, value in enumerate(graph.inputs)]
        with late_sizes.judged_by_the_caller(t) as required:
            t.run()
            self._values = [value for node in graph for value in node.outputs]
            blobs = self._output_blobs()
            self._late = late = late_sizes.LateSizes(t, blobs, required)
        self.assumptions = graph.assumptions()
        ends = {f"out{index}": blob for index, blob in enumerate(blobs)}
        self.layers = net.finished(t.layers, t.input_blobs, ends | late.blobs, arm_faults.avoiding)
        self._deciding = late.deciding(self.layers)
        int8.requantize(self.layers)
        self.layers = matrix_rows.spare_copies(self.layers)
        if options.ways is not None:
            switches.choose_settings(self.layers, options.ways, self.taken)
        self._draws = {blob: kind for blob, kind in t.draws.items() if blob.layer in self.layers}
        self.inputs += [Port.of(blob.name, "float32", late.named(blob.shape)) for blob in (*self._draws, *late.ones)]
        self.outputs = [Port.of(name, "float32", late.named(blob.shape)) for name, blob in ends.items()]
        self.unverifiable = _missing_layers(t.custom_types)
        uses = [(x.type, x.params, [blob.rank for blob in x.inputs]) for x in self.layers]
        self.oldest, self.needing = releases.summary(uses)
        self.details: dict[str, object] = {"oldest_release": self.oldest, "needs_it_for": self.needing}
        # A table with zero points takes two layers, and counts once.
        in_levels = {tuple(x.askers) for x in self.layers if x.weights and x.weights[0].holds_levels}
        self.details["quantized_layers"] = len(in_levels)
        if inexact := sum(layer in t.rounded_again for layer in self.layers):
            self.details["rounded_again"] = inexact
        large = LargeIntegers(t.sources, graph.inputs, rows)
        self._watched = self._located(large.possible)
        self.warnings: Sequence[str] = [_large_integers(value) for value in large.likely[:1]]
        self._lasting_notes = [release_note(self.oldest, self.needing), *self._notes()]
        self.weight_scales: Mapping[str, float] = {}
        self._overflowing = set[Layer]()
        self._needed = pins.needing_fp32(t, self.layers, self._overflowing)
        self.replan(options.plan)

    def _output_blobs(self) -> list[Blob]:
        t, blobs = self._target, []
        t.origin = Origin()
        for name, value in zip(t.graph.output_names, t.graph.outputs):
            try:
                blobs.append(t.get(value, boundary_shape(value.shape)))
            except Decline as reason:
                t.gaps += [] if t.gaps else [Gap("output", name, str(reason))]
        t.raise_gaps(CUT_HINT)
        return blobs

    def replan(self, plan: Plan) -> None:
        self._plan = plan
        wanted = {x: max(plan.of(x.name, x.origin), _least_precision(x)) for x in self.layers}
        pinned = self._needed | self._deciding
        pinned |= {x for x in self.layers if wanted[x] == Precision.FP32 and x.type != "Input"}
        whole = [f"out{index}" for index, value in enumerate(self._graph.outputs) if is_wide_integer(value)]
        if pinned or whole:
            wanted |= dict.fromkeys(pins.bridged(self.layers, pinned, whole), Precision.FP32)
        self._precisions, self._written = wanted, pins.with_pins(self.layers, wanted)
        raised = [layer for layer in self.layers if wanted[layer]]
        share = raised and sum(map(pins.arithmetic, raised)) / max(1, sum(map(pins.arithmetic, self.layers)))
        kinds = dict(Counter(layer.type for layer in self._written).most_common())
        self.details |= {"layers": len(self._written), "layer_types": kinds}
        self.details |= {"pinned_layers": len(raised), "pinned_arithmetic": round(share or 0.0, 4)}
        pinning = f"{len(raised)} of {len(wanted)} layers, with {share or 0:.1%} of the arithmetic, are pinned to fp32."
        pinning += f" That takes each size from data to be {sizes.TYPICAL}." * bool(self._late.sizes)
        self.notes = self._lasting_notes + [pinning] * bool(raised)

    def planned(self) -> list[Planned]:
        return [Planned(x.name, self._precisions[x], pins.arithmetic(x)) for x in self.layers if x.type != "Input"]

    def origins(self) -> dict[str, Origin]:
        return {layer.name: layer.origin for layer in self._written}

    def _add_input(self, index: int, value: Value, rows: int | None) -> Port:
        t, shape = self._target, boundary_shape(value.shape)
        port = Port.of(f"in{index}", "float32" if rows is None else "int32", shape, rows)
        try:
            blob = t.layer("Input", [], shape, **(shape_params(shape) if sizes.is_static(shape) else {}))
        except Decline as reason:
            t.gaps.append(Gap("input", value.name, str(reason)))
            t.bind(value, t.placeholder(value))
            return port
        t.input_blobs.append(blob)
        if rows is None:
            t.bind(value, View.of(blob, value.shape))
            return port
        # Embed reads int32, and no layer converts that to float; but a table of 0, 1, 2, ... does.
        t.token_ids[value] = blob
        t.bind(value, movement.embedding(t, value, Tensor.of(np.arange(rows))).reshaped(value.shape))
        return port

    def storage_notes(self) -> list[str]:
        grown, names = repeats.repeated((x.name, w.tensor, self._width(w)) for x in self.layers for w in x.weights)
        return blocks.notes(self._target, self.layers) + ([repeats.note(grown, names, _OWN_WEIGHTS)] if grown else [])

    def _notes(self) -> list[str]:
        notes, kept = roundings.notes(self._target.rounded_in_floats) + self.storage_notes(), set(self.layers)
        held = [value for value, view in self._target.views.items() if view.blob.layer in kept]
        notes += batch_costs.notes(self._graph.inputs, self.layers)
        if self._draws:
            noise_inputs = listed([blob.name for blob in self._draws], 4)
            notes.append(f"The model draws random numbers. The script and the header feed them as {noise_inputs}.")
        if self._late.sizes:
            makers = listed([size.maker for size in self._late.sizes], 3)
            notes.append(
                f"A size comes from data, in {makers}. The script and the header read it and feed it back, "
                "and stop with an error if a tensor would be empty."
            )
        plan = self._options.plan
        used = {name for layer in self.layers for name in plan.keeping(layer.name, layer.origin)}
        for name in plan.kept:
            notes += [] if name in used else [f"No ncnn layer is named {name!r}, so --keep-fp32 changes nothing there."]
        if self._watched and not self.warnings:
            notes.append(f"Large inputs would take integers inside the model past 2^24. {_ONLY_THE_SCRIPT}")
        if any(value.dtype == np.float64 for value in held):
            notes.append("ncnn computes this model's float64 values in float32.")
        return notes

    def probes(self) -> list[Probe]:
        return self._located(self._values)

    def _located(self, values: Sequence[Value]) -> list[Probe]:
        found, kept = [], set(self.layers)
        for value in values:
            view = self._target.views.get(value)
            blob = view and view.blob
            if (
                view
                and blob
                and blob.layer in kept
                and blob in blob.layer.outputs
                and not int8.gives_levels(blob.layer)
            ):
                found.append(Probe(value, blob.layer.name, blob.name, view.factors or None, view.perm or None))
        return found

    def save(self, folder: Path, stem: str, progress: Progress | None = None) -> list[Path]:
        paths = [folder / f"{stem}{ending}" for ending in (".ncnn.param", ".ncnn.bin", "_ncnn.py")]
        self.save_net(paths[0], paths[1], progress)
        text = script(self._calling(), stem)
        if self._graph.state:
            from netferry.writers.state import with_state

            text = with_state(text, self._graph)
        paths[2].write_text(text, encoding="utf-8")
        return paths

    def save_net(self, param: Path, weights: Path, progress: Progress | None) -> None:
        # Weights are seen only as they are written, and those that overflow fp16 add pins.
        scales = files.write_weights(weights, self.layers, self._halved, progress)
        self.weight_scales = {layer.name: own[0] for layer, own in scales.items() if pins.is_heavy(layer)}
        if (overflowing := {layer for layer, own in scales.items() if max(own) > LARGEST_HALF}) != self._overflowing:
            self._overflowing, self._needed = overflowing, pins.needing_fp32(self._target, self.layers, overflowing)
            self.replan(self._plan)
        files.write_param(param, self._written)

    def header(self, stem: str, pictures: Sequence[PictureInput]) -> str:
        from netferry.writers.ncnn.header import header

        return header(self._calling(), stem, pictures)

    def _calling(self) -> Calling:
        stored = [blob.shape for blob in self._target.input_blobs]
        watched = {probe.tensor: probe.layer for probe in self._watched}
        stages = self._late.stages(self.layers, self._draws, watched)
        return Calling(self._graph, self.assumptions, self.inputs, stored, self.oldest, watched, self._draws, stages)

    def _width(self, weight: Weight) -> int:
        return 1 if weight.holds_levels else 2 if weight.tagged and self._options.precision == "fp16" else 4

    def _halved(self, layer: Layer) -> bool:
        is_kept = layer in self._deciding or self._plan.of(layer.name, layer.origin) == Precision.FP32
        return self._options.precision == "fp16" and not is_kept


def _least_precision(layer: Layer) -> Precision:
    return Precision.FP32_ARITHMETIC if arm_faults.cannot_avoid(layer) else long_sums.precision_for(layer)


def _large_integers(value: Value) -> str:
    assert value.producer is not None
    origin = value.producer.origin
    what = f"{origin.op or value.producer.op.name} at {origin}"
    return f"{what} can give integers beyond 2^24 for ordinary inputs. {_ONLY_THE_SCRIPT} ONNX holds them exactly."


def release_note(oldest: int, needing: list[str]) -> str:
    cause = f" Older ones lack what its {', '.join(needing)} layers need; --ncnn-version does without." * bool(needing)
    return f"It runs correctly on ncnn {oldest} and later.{cause}"


def _embedded_inputs(graph: Graph) -> dict[Value, int]:
    """The inputs that index a constant table, with the length of the shortest such table."""
    rows: dict[Value, int] = {}
    for node in graph:
        if node.op.name == "take" and node.attrs.axis == 0:
            table, ids = node.inputs[0].const, movement.token_source(node.inputs[1])
            if table is not None and table.size and table.dtype.kind == "f" and ids in graph.inputs:
                rows[ids] = min(rows.get(ids, table.shape[0]), table.shape[0])
    return rows


def _missing_layers(types: list[str]) -> str:
    if not types:
        return ""
    import ncnn

    missing = [type for type in dict.fromkeys(types) if ncnn.layer_to_index(type) < 0]
    return f"the custom layer {', '.join(missing)} is not part of ncnn" if missing else ""

"""`netferry inspect` and `netferry ops`: what a model holds, and what netferry can take."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from netferry import readers, rewrite, writers
from netferry.api.cutting import advise
from netferry.api.lowering import lower_all
from netferry.api.surveying import surveyed
from netferry.errors import CUT_HINT, InputError, UnsupportedError, guarded
from netferry.ir import Graph, Node, Shape, Size, sizes
from netferry.ir.graph import all_nodes
from netferry.ops import OPS, Op
from netferry.plugin import loading
from netferry.readers.source import Source
from netferry.report import Model
from netferry.report.answers import Fit, Inspection, Support, Surveyed


def inspect(
    model: str | Path,
    inputs: Sequence[object] = (),
    *,
    inputs2: Sequence[object] = (),
    outputs: Sequence[str] = (),
    plugins: Sequence[object] = (),
    trust: bool = False,
    fix: object = None,
    method: str | None = None,
    stateful: bool = False,
) -> Inspection | Surveyed:
    with guarded(), loading.loaded(plugins) as user_rules:
        if converted := surveyed(Path(model)):
            if inputs or inputs2 or outputs or fix or method or stateful:
                raise InputError(
                    "--input, --output, --fix, --method and --stateful are for a model not yet converted. Drop them."
                )
            return converted
        source = Source(model, inputs, inputs2, trust=trust, fix=fix, method=method, stateful=stateful)
        with source.evaluating():
            graph = source.read(outputs)
        described, nodes = Model.of(source, graph), list(all_nodes(graph))
        calls = {node.origin: node.origin.op or node.op.name for node in nodes}
        weights = {x.const.key: x.const for node in nodes for x in node.inputs if x and x.const and x.name}
        report = Inspection(
            described,
            dict(Counter(calls.values()).most_common()),
            list(dict.fromkeys(path for node in nodes for path, _ in node.origin.modules if path)),
            sum(tensor.size for tensor in weights.values()),
            sum(tensor.nbytes for tensor in weights.values()),
            sum(2 * (sizes.example(_multiplications(node)) or 0) for node in nodes),
            {},
        )
        rewrite.simplify(graph, user_rules)
        return report._replace(
            targets={
                name: _fit(graph.copy(), writers.target(name), source, outputs, user_rules) for name in writers.TARGETS
            }
        )


def support_table(plugins: Sequence[object] = ()) -> Support:
    with guarded(), loading.loaded(plugins):
        from netferry.ops.bindings import BOUND

        native = {target: set(writers.target(target).native_ops()) for target in writers.TARGETS}

        def route(op: Op, target: str) -> str:
            direct = op.name in native[target] or target in op.lowerings
            return "direct" if direct else "composed" if op.decompose else "no"

        return Support(
            {name: sorted({*readers.reader(name).source_ops(), *BOUND.get(name, ())}) for name in readers.FRAMEWORKS},
            {name: {t: route(OPS[name], t) for t in writers.TARGETS} for name in sorted(OPS) if name != "opaque"},
        )


def _fit(
    graph: Graph, target: writers.Target, source: Source, outputs: Sequence[str], rules: Sequence[rewrite.Rule]
) -> Fit:
    def attempt(whole: Graph, names: Sequence[str]) -> None:
        lower_all(source.shaped(whole, names), [target], writers.Options(), rules)

    try:
        lowered = writers.lower(graph, target, writers.Options()).lowered
    except UnsupportedError as refusal:
        advise(refusal, source, outputs, attempt)
        gaps = [gap._replace(remedy="") if refusal.advice and gap.remedy == CUT_HINT else gap for gap in refusal.gaps]
        return Fit(False, message=str(refusal), gaps=gaps)
    return Fit(True, lowered.details, lowered.notes)


def _multiplications(node: Node) -> Size:
    """Only matrix products and convolutions are counted, as is usual."""
    name = node.op.name
    shapes: list[Shape] = [() if value is None else value.shape for value in node.inputs]
    results = sizes.product(node.outputs[0].shape) if node.outputs else 0
    if name in ("conv", "deform_conv"):
        return results * sizes.product(shapes[1 if name == "conv" else 2][1:])
    if name == "conv_transpose":
        return sizes.product(shapes[0]) * sizes.product(shapes[1][1:])
    if name in ("linear", "matmul"):
        return results * shapes[0][-1]
    if name == "attention":
        return (sizes.product(shapes[0]) + results) * shapes[1][-2]
    if name == "recurrent":
        matrices = [shape for shape in (shapes[1], shapes[2], shapes[7]) if shape]
        return sizes.product(shapes[0][:2]) * sum(map(sizes.product, matrices))
    return 0

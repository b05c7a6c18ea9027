"""The report as one HTML page that needs no network. Its data is JSON, and its script sets only text."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from importlib import resources

from netferry import rewrite, writers
from netferry.ir import Graph, Value
from netferry.report import Delivery, Report
from netferry.report.stored import as_data
from netferry.report.text import quantized, tuned
from netferry.verify.results import Place

_LONGEST_ATTRIBUTE = 80


def page(report: Report, as_read: Graph, headers: Mapping[str, str], user_rules: Sequence[rewrite.Rule] = ()) -> str:
    graph = as_read.copy()
    rewrite.simplify(graph, user_rules)
    if any(writers.target(name).fuses for name in report.targets):
        rewrite.fuse(graph)
    usage = {name: writers.target(name).usage(_written(report, entry)) for name, entry in report.targets.items()}
    for name, header in headers.items():
        usage[name]["C++"] = header
    costs = {name: [*quantized(entry, None), *tuned(entry, None)] for name, entry in report.targets.items()}
    data = as_data(
        {"costs": costs, "report": report, "nodes": _nodes(graph), "opsRead": len(as_read), "snippets": usage}
    )
    # No "<" is left, so no name can close the script element or open a comment in it.
    payload = json.dumps(data, default=str, separators=(",", ":")).replace("<", "\\u003c")
    frame, style, script = (
        resources.files(__name__).joinpath(name).read_text(encoding="utf-8")
        for name in ("page.html", "page.css", "page.js")
    )
    return frame.replace("/*STYLE*/", style).replace("/*SCRIPT*/", script).replace("/*DATA*/", payload)


def _written(report: Report, entry: Delivery) -> writers.Written:
    sides = (entry.inputs, entry.state_inputs), (entry.outputs, entry.state_outputs)
    inputs, outputs = ([binding.ports()[1] for part in side for binding in part or ()] for side in sides)
    return writers.Written(entry.files, report.model.inputs, inputs, outputs, report.model.dynamic_sizes)


def _nodes(graph: Graph) -> list[dict[str, object]]:
    """The inputs, the ops and the outputs in order, each with the places in this list of what it reads."""
    places: dict[Value, int] = {value: index for index, value in enumerate(graph.inputs)}
    nodes = [_entry("input", value.name, [value], []) for value in graph.inputs]
    for node in graph:
        entry = _entry(node.op.name, node.origin.path, node.outputs, [places[x] for x in node.inputs if x in places])
        entry |= {
            "modules": [module for module in node.origin.modules if module[0]],
            "source": Place.of(node.origin),
            "fused": [Place.of(origin) for origin in node.fused if origin.op],
            "weights": [f"{x.name} {x.type}".strip() for x in node.inputs if x is not None and x.const is not None],
            "attrs": {k: str(v)[:_LONGEST_ATTRIBUTE] for k, v in node.attrs.items() if not isinstance(v, Graph | None)},
        }
        places.update(dict.fromkeys(node.outputs, len(nodes)))
        nodes.append(entry)
    for name, value in zip(graph.output_names, graph.outputs):
        nodes.append(_entry("output", name, [value], [places[value]] if value in places else []))
    return nodes


def _entry(op: str, name: str, values: Sequence[Value], reads: list[int]) -> dict[str, object]:
    return {"op": op, "name": name, "types": [str(value.type) for value in values], "reads": reads, "modules": []}

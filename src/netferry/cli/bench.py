"""`netferry bench`."""

from __future__ import annotations

from typing import Any

import click

from netferry.cli import display, options

_POSITIVE = click.IntRange(min=1)


@click.command("bench")
@options.converted
@options.inputs
@click.option("--runs", type=_POSITIVE, default=20, show_default=True, help="Timed runs, after warming up.")
@click.option("--threads", type=_POSITIVE, default=1, show_default=True)
@click.option("--top", type=_POSITIVE, default=10, show_default=True, help="How many of the slowest layers to list.")
@options.as_json
def command(as_json: bool, top: int, **arguments: Any) -> None:
    """Time CONVERTED (ncnn or ONNX), whole and layer by layer."""
    from netferry.api.benchmark import bench

    report = bench(**arguments)
    if as_json:
        display.show_json(report)
        return
    ms, total = report["ms"], sum(layer["ms"] for layer in report["layers"]) or 1
    display.say(f"{report['runtime']}, {report['threads']} thread(s), inputs {' '.join(map(str, report['shapes']))}")
    display.say(f"{ms['median']:.3f} ms (median of {report['runs']}; min {ms['min']:.3f}, max {ms['max']:.3f})")

    def cost(item: dict[str, Any]) -> str:
        return f"{item['ms']:9.3f} ms {item['ms'] / total:6.1%}"

    display.say("By type:")
    display.table([(cost(item), item["type"], f"x{item['count']}") for item in report["types"]])
    display.say("Slowest layers:")
    slowest = sorted(report["layers"], key=lambda layer: -layer["ms"])[:top]
    display.table([(cost(layer), layer["type"], layer["layer"]) for layer in slowest])

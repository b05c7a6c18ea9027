"""`netferry inspect`."""

from __future__ import annotations

from typing import Any

import click

from netferry.cli import display, options
from netferry.errors import without_remedies


@click.command("inspect")
@options.model
@options.inputs
@options.inputs2
@options.outputs
@options.plugins
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Show what MODEL holds, and what each target could not take."""
    from netferry.api.inspection import inspect

    report = inspect(**arguments)
    if as_json:
        display.show_json(report)
        return
    display.show_interface(report)
    at = ", ".join(f"{name}={size}" for name, size in report["dynamic_sizes"].items())
    display.say(f"{report['parameters']:,} parameters ({report['parameter_bytes'] / 2**20:,.1f} MiB)")
    display.say(f"{report['flops']:,} FLOPs in convolutions and matrix products" + (f" at {at}" if at else ""))
    display.say(f"{sum(report['ops'].values()):,} ops:")
    display.table([(count, op) for op, count in report["ops"].items()])
    gaps = [gap for fit in report["targets"].values() for gap in fit.get("gaps", ())]
    remedies = dict.fromkeys(gap["remedy"] for gap in gaps if gap["remedy"])
    for target, fit in report["targets"].items():
        if fit["converts"]:
            display.say(f"{target}: converts", "green")
        else:
            display.say(without_remedies(fit["message"], remedies), "red")
    for remedy in remedies:
        display.say(remedy)
    display.show_warnings(report)

"""`netferry inspect`."""

from __future__ import annotations

from typing import Any

import click

from netferry.cli import bars, display, options


@click.command("inspect")
@options.model
@options.trust
@options.inputs
@options.inputs2
@options.fix
@options.method
@options.stateful
@options.outputs
@options.plugins
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Show what MODEL holds, and what each target could not take. MODEL may also be an ncnn .param file."""
    from netferry.api.inspection import inspect
    from netferry.report import text
    from netferry.report.answers import Surveyed

    with bars.drawn():
        report = inspect(**arguments)
    if isinstance(report, Surveyed):
        display.show(report, as_json, text.surveyed(report))
    else:
        display.show(report, as_json, text.inspection(report), () if as_json else report.model.warnings)

"""`netferry ops`."""

from __future__ import annotations

import click

from netferry.cli import display, options


@click.command("ops")
@click.argument("word", default="")
@click.option(
    "--from",
    "framework",
    type=click.Choice(["pytorch", "paddle", "onnx", "mindspore", "pnnx"]),
    help="List the ops that are read from this framework.",
)
@options.plugins
@options.as_json
def command(word: str, framework: str | None, plugins: tuple[str, ...], as_json: bool) -> None:
    """List the supported ops, or those whose name holds WORD."""
    from netferry.api.inspection import support_table
    from netferry.report import text
    from netferry.report.answers import Support

    support, word = support_table(plugins), word.lower()
    ops = {name: routes for name, routes in support.ops.items() if word in name.lower() and not framework}
    sources = {
        source: [name for name in names if word in name.lower()]
        for source, names in support.sources.items()
        if framework in (None, source)
    }
    chosen = Support(sources, ops)
    display.show(chosen, as_json, map(text.Line, sources[framework]) if framework else text.support(chosen, bool(word)))

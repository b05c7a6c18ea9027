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

    support, word = support_table(plugins), word.lower()
    ops = {name: routes for name, routes in support["ops"].items() if word in name.lower() and not framework}
    sources = {
        source: [name for name in names if word in name.lower()]
        for source, names in support["sources"].items()
        if framework in (None, source)
    }
    if as_json:
        display.show_json({"sources": sources, "ops": ops})
    elif framework:
        display.table([[name] for name in sources[framework]], indent="")
    else:
        if ops:
            rows = [(name, *routes.values()) for name, routes in ops.items()]
            display.table([("op", *next(iter(ops.values()))), *rows], indent="")
            display.say("\nA target may decline some attributes or shapes: `netferry inspect MODEL` tries them all.\n")
        for source, names in sources.items():
            listed = (", ".join(names) or "none") if word else f"{len(names)} ops (--from {source} lists them)"
            display.say(f"Read from {source}: {listed}")

"""`netferry convert`."""

from __future__ import annotations

from typing import Any

import click

from netferry.cli import bars, display, options


def _opset(context: click.Context, parameter: click.Parameter, text: str | None) -> int | str | None:
    return int(text) if text and text.isdecimal() else text


def _custom_ops(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    pairs = [text.partition("=") for text in texts]
    if not all(op and name for op, _, name in pairs):
        raise click.BadParameter("write it as SOURCE_OP=DOMAIN::Name.")
    return {op: name for op, _, name in pairs}


def _split(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    return [name.strip() for text in texts for name in text.split(",")]


@click.command("convert")
@options.model
@click.option("--to", metavar="ncnn|onnx|pnnx[,...]", multiple=True, default=["ncnn"], help="Default: ncnn.")
@click.option("-o", "--out", metavar="DIR", type=options.PATH, help="The output folder. Default: beside the model.")
@click.option("--name", metavar="STEM", help="What the files are called. Default: as the model.")
@click.option("--weights", metavar="FILE", type=options.PATH, help="Paddle's weights. Default: beside the model.")
@click.option(
    "--task",
    type=click.Choice(["generate"], case_sensitive=False),
    help="Make a text generator of MODEL, a transformers folder.",
)
@options.trust
@options.inputs
@options.inputs2
@options.fix
@options.method
@options.stateful
@options.mean
@options.std
@options.bgr
@options.outputs
@click.option(
    "--precision",
    type=click.Choice(["fp32", "fp16", "int8", "w8", "w4"], case_sensitive=False),
    default="fp32",
    help="Default: fp32. int8 needs --calibrate; w8 and w4 are block weights, for transformers.",
)
@options.calibrate
@options.budget
@click.option("--keep-fp32", metavar="LAYER", multiple=True, help="A module or layer that stays in fp32.")
@click.option("--opset", metavar="N|min", callback=_opset, help="The ONNX opset, or the lowest that fits.")
@click.option("--external-data", metavar="NAME", default="", help="Put the ONNX weights in a file of this name.")
@options.ncnn_version
@options.plugins
@click.option(
    "--custom-op",
    "custom_ops",
    metavar="OP=DOMAIN::Name",
    multiple=True,
    callback=_custom_ops,
    help="Write a source op as one custom operator.",
)
@click.option(
    "--module-op",
    "module_ops",
    metavar="CLASS",
    multiple=True,
    callback=_split,
    help="Keep each module of this class as one operator.",
)
@click.option("--verify/--no-verify", default=True, help="Run the result and compare it with the source (the default).")
@options.against
@options.expect
@options.tolerance
@options.device
@options.device_command
@click.option("--tune", is_flag=True, help="Choose between ncnn lowerings by timing them here, or behind the command.")
@click.option("--keep", is_flag=True, help="Keep a result that fails its check, as NAME.failed.*.")
@click.option("--layer-errors", is_flag=True, help="Put every layer's error in the report, even after a pass.")
@click.option("--cpp", is_flag=True, help="Also write a C++ header that runs the ncnn model, NAME_ncnn.h.")
@click.option("--html", is_flag=True, help="Also write the report as a page, NAME.report.html.")
@options.as_json
def command(as_json: bool, **arguments: Any) -> None:
    """Convert MODEL, and check the result in its runtime."""
    from netferry.api.conversion import run
    from netferry.api.options import Options
    from netferry.report import text

    with bars.drawn():
        files, report = run(Options(**arguments))
    display.show(report, as_json, text.summary(report, files[0].parent), report.model.warnings)
    if arguments["html"] and not as_json:
        display.say(f"page: {files[-2]}")

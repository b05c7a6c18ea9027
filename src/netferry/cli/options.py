"""Arguments and options that several commands share."""

from __future__ import annotations

import click

# Paths are checked where they are used, with better advice than click's; this type only drives completion.
PATH = click.Path(readable=False)
PRECISIONS = click.Choice(["fp32", "fp16"], case_sensitive=False)

model = click.argument("model", type=PATH)
converted = click.argument("converted", type=PATH)
inputs = click.option(
    "--input",
    "inputs",
    metavar="SPEC",
    type=PATH,
    multiple=True,
    help="Once for each input: a .npy file, a picture, or [NAME:]DIMS[:DTYPE] such as 1,3,224,224 or "
    "ids:1,L=16:i64, where L is dynamic. Default: the shapes in the file.",
)
inputs2 = click.option(
    "--input2",
    "inputs2",
    metavar="SPEC",
    type=PATH,
    multiple=True,
    help="A second example; sizes that differ are dynamic.",
)
fix = click.option(
    "--fix", metavar="NAME=VALUE", multiple=True, help="Make an input a constant: a number, true, false or a .npy file."
)
method = click.option(
    "--method",
    metavar="NAME",
    help="The TorchScript method or submodule to convert. Default: forward, or the only one.",
)
stateful = click.option(
    "--stateful", is_flag=True, help="Carry the buffers that the model updates from one call of run() to the next."
)
mean = click.option("--mean", metavar="A,B,C", help="A picture becomes (pixel / 255 - mean) / std. Default: 0.")
std = click.option("--std", metavar="A,B,C", help="Default: 1.")
bgr = click.option("--bgr", is_flag=True, help="The model takes blue first.")
outputs = click.option(
    "--output", "outputs", metavar="NAME", multiple=True, help="End the model at this value or module."
)
plugins = click.option(
    "--plugin", "plugins", metavar="FILE", type=PATH, multiple=True, help="Your own ops and rewrite rules."
)
trust = click.option("--trust", is_flag=True, help="Run the code in a pickled module or a transformers folder.")
against = click.option(
    "--against",
    type=click.Choice(["reference", "framework"]),
    help="Compare with the NumPy reference, or load the file in its own framework (trusted files only).",
)
expect = click.option(
    "--expect", metavar="FILE.npy", type=PATH, multiple=True, help="Once for each output: what the --input files give."
)
tolerance = click.option(
    "--tolerance", metavar="X", type=float, help="Your own limit for the check. Default: 1e-4, or 2e-2 in fp16."
)
calibrate = click.option(
    "--calibrate",
    metavar="PATH",
    type=PATH,
    help="Real examples for quantising: a folder of pictures, .npy or .npz files.",
)
budget = click.option(
    "--budget", metavar="X", type=float, help="The relative error that quantising may add. Default: 0.1."
)
ncnn_version = click.option(
    "--ncnn-version", metavar="YYYYMMDD", help="The ncnn release that the app pins. Default: the newest."
)
device = click.option(
    "--device",
    metavar="cpu|arm|vulkan",
    multiple=True,
    help="Also check there, with ncnn's default options. `netferry devices` lists what is set up.",
)
device_command = click.option(
    "--device-command",
    metavar="CMD",
    help="Also check behind a command that starts a Python with ncnn and NumPy, such as 'ssh board python3'.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

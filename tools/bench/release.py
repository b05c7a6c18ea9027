"""Time `convert --no-verify` beside a checkout of an earlier release, on each zoo model.

Exits 1 if a model takes more than 1.15 times as long, or 100 MiB.
"""

import argparse
import statistics
import sys
from functools import partial
from pathlib import Path

from tools.bench.process import compile_netferry, in_turns
from tools.zoo.catalog import MODELS, ROOT, Model
from tools.zoo.check import convert_command
from tools.zoo.environments import ToolError, add_interpreter_options, apply_interpreter_options
from tools.zoo.export import export
from tools.zoo.options import some_of

_MOST_RATIO, _MOST_MIB = 1.15, 100


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.release", description=__doc__)
    parser.add_argument("checkout", type=Path, help="as from `git worktree add FOLDER RELEASE`")
    parser.add_argument("--models", type=some_of(list(MODELS)), default=list(MODELS), metavar="NAME,...")
    parser.add_argument("--source", choices=["pt", "pt2", "onnx"], help="default: each model's first")
    parser.add_argument("--to", choices=["ncnn", "onnx"], default="ncnn")
    parser.add_argument("--runs", type=int, default=7, help="runs of each, of which the fastest counts (default: 7)")
    add_interpreter_options(parser)
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    if not (options.checkout / "src" / "netferry").is_dir():
        parser.error(f"{options.checkout} is no checkout of netferry")
    return options


def _command(checkout: Path, model: Model, source: str, target: str, folder: Path) -> list[str]:
    return ["env", f"PYTHONPATH={checkout / 'src'}", *convert_command(model, source, target, folder), "--no-verify"]


def _compare(options: argparse.Namespace) -> bool:
    checkouts, ratios, holds = {"then": options.checkout.resolve(), "now": ROOT}, dict[str, float](), True
    for checkout in checkouts.values():
        compile_netferry(checkout)
    print("| Model | Then | Now | Ratio | Peak memory |\n| --- | --- | --- | --- | --- |")
    for model in (MODELS[name] for name in options.models):
        if (source := options.source or model.sources[0]) not in model.sources:
            continue
        if export([model], [source]):
            raise ToolError(f"could not export {model.name}")
        contenders = {name: partial(_command, path, model, source, options.to) for name, path in checkouts.items()}
        figures = in_turns(contenders, options.runs)
        if failed := [name for name in checkouts if "failure" in figures[name]]:
            print(f"| {model.name} | fails {' and '.join(failed)} | | | |")
            holds &= failed != ["now"]
            continue
        then, now = (min(seconds for seconds, _ in figures[name]["samples"]) for name in checkouts)
        ratios[model.name], mib = now / then, max(mib for _, mib in figures["now"]["samples"])
        print(f"| {model.name} | {then:.3f} s | {now:.3f} s | {now / then:.2f} | {mib:.0f} MiB |", flush=True)
        holds &= now <= _MOST_RATIO * then and mib < _MOST_MIB
    if not ratios:
        raise ToolError("no model was converted by both")
    worst = max(ratios, key=ratios.__getitem__)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios.values()):.2f}; worst {ratios[worst]:.2f}, {worst}.")
    return holds


def main() -> None:
    options = _options()
    apply_interpreter_options(options)
    try:
        sys.exit(0 if _compare(options) else 1)
    except ToolError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()

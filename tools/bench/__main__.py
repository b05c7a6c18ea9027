"""Measure netferry beside its peers. Figures go to .cache/bench/, and `report` turns them into docs/performance.md.

`prepare` only caches the exported models and the peers' files. A section with no stored figures stays as it is.
Exits 1 if a conversion by netferry fails or is wrong.
"""

import argparse
import sys
from pathlib import Path

from tools.bench import results
from tools.bench.process import compile_netferry
from tools.bench.report import tables, write_report
from tools.bench.suites import SUITES, prepare
from tools.zoo.catalog import ROOT
from tools.zoo.environments import ToolError, add_interpreter_options, apply_interpreter_options
from tools.zoo.options import some_of


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.bench", description=__doc__)
    parser.add_argument("what", nargs="?", default="all", choices=["prepare", *SUITES, "all", "report"])
    parser.add_argument("--runs", type=int, default=3, help="runs of each contender (default: 3)")
    parser.add_argument(
        "--models",
        type=some_of(results.MODELS),
        metavar="NAME,...",
        help=f"for runtime, tune and convert; default: each one's share of {', '.join(results.MODELS)}",
    )
    parser.add_argument("--docs", type=Path, default=ROOT / "docs", metavar="DIR", help="where report writes")
    add_interpreter_options(parser)
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    return options


def _run_suite(name: str, options: argparse.Namespace) -> bool:
    """Measure, store and print one suite. Returns whether all of netferry's conversions worked."""
    suite: results.Suite = {}
    worked = True
    for target, model, row in SUITES[name](options.models or results.MODELS, options.runs):
        suite.setdefault(target, {})[model] = row
        print(f"{name}: measured {model} to {target}", file=sys.stderr)
        for contender, figures in row.items():
            if "failure" in figures:
                print(f"  {contender} failed: {figures['failure']}", file=sys.stderr)
                worked = worked and contender in (results.PEER, results.EXPORTED)
    if not suite:
        print(f"{name}: it covers none of these models", file=sys.stderr)
        return options.what == "all"
    command = f"python -m tools.bench {name} --runs {options.runs}"
    results.save(name, suite, command + (f" --models {','.join(options.models)}" if options.models else ""))
    print(f"\n{tables(name, suite)}\n", flush=True)
    return worked


def main() -> None:
    options = _options()
    apply_interpreter_options(options)
    try:
        if options.what == "report":
            return write_report(options.docs)
        if options.what == "prepare":
            return prepare(options.models or results.MODELS)
        compile_netferry()
        worked = [_run_suite(name, options) for name in SUITES if options.what in (name, "all")]
    except ToolError as error:
        sys.exit(f"error: {error}")
    sys.exit(0 if all(worked) else 1)


if __name__ == "__main__":
    main()

"""python -m tools.conformance export | run | summary | table | extract"""

import argparse
from pathlib import Path

from tools.conformance import judge, results, samples, table


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tools.conformance")
    commands = parser.add_subparsers(dest="command", required=True)
    export = commands.add_parser("export", help="cache PyTorch's samples as .pt2 (needs torch; resumes)")
    run = commands.add_parser("run", help="convert the cached samples and run the results")
    summary = commands.add_parser("summary", help="print the cached results")
    commands.add_parser("table", help="write docs/pytorch-conformance.md from the cached results")
    extract = commands.add_parser("extract", help="write one sample's model, inputs and outputs to a folder")
    for command in (export, run, summary):
        command.add_argument("--only", default="", metavar="REGEX", help="entries whose name has a match")
    for command in (run, summary):
        command.add_argument("--to", type=judge.parse_targets, default=judge.TARGETS, help="reference,onnx,ncnn")
        command.add_argument("--brief", action="store_true", help="list one sample per entry and kind of fault")
    run.add_argument("--max-samples", type=int, metavar="N", help="at most N samples an entry, evenly spread")
    run.add_argument("--jobs", type=int, default=1, metavar="N")
    run.add_argument("--failed", action="store_true", help="only entries that have not passed")
    extract.add_argument("entry")
    extract.add_argument("index", type=int)
    extract.add_argument("folder", type=Path)
    return parser


def main() -> int:
    parser = _parser()
    args = parser.parse_args()
    if args.command == "export":
        from tools.conformance.export import export

        export(args.only)
    elif args.command == "table":
        if not results.load():
            parser.error("there are no results yet; use `run` first")
        print(table.write(results.load()))
    elif args.command == "extract":
        if not samples.entry_path(args.entry).exists():
            parser.error(f"no entry named {args.entry} is cached")
        cached = samples.load(samples.entry_path(args.entry))
        if not 0 <= args.index < len(cached):
            parser.error(f"{args.entry} has {len(cached)} samples, numbered from 0")
        sample = cached[args.index]
        if sample.left_out:
            parser.error(f"that sample has no model: {sample.left_out}")
        print(sample.description, sample.extract(args.folder), sep="\n")
    else:
        names = samples.cached_entries(args.only)
        if not names:
            parser.error("no cached entry matches; check --only, or use `export` first")
        if args.command == "run":
            results.run(names, args.to, args.max_samples, args.jobs, args.failed)
        entries = {name: entry for name, entry in results.load().items() if name in names}
        return int(results.print_summary(entries, args.to, args.brief) > 0)
    return 0


if __name__ == "__main__":
    raise SystemExit(main())

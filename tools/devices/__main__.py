"""python -m tools.devices [--device arm,cpu@20240102] [--only REGEX] [--seeds 0:500] [--fp32]"""

import argparse
import os
import re
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from netferry.errors import InputError
from netferry.report.text import table
from netferry.runtimes import provision
from tools.conformance.samples import ROOT
from tools.devices.cases import SUITES, cases
from tools.devices.judge import CRASHED, FAULTS, RIGHT, STATUSES, WRONG, Bench
from tools.devices.sweep import sweep

DEVICES = "arm,vulkan,cpu@20240102,cpu@20250503,cpu@20260526"


def _devices(text: str) -> list[str]:
    if not all(re.fullmatch(r"(cpu|arm|vulkan)(@[0-9]{8})?", name) for name in text.split(",")):
        raise argparse.ArgumentTypeError(f"give names such as {DEVICES}")
    return list(dict.fromkeys(text.split(",")))


def _seeds(text: str) -> range:
    return range(*map(int, text.split(":", 1)))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tools.devices")
    parser.add_argument("--device", type=_devices, default=DEVICES, help=f"default: {DEVICES}")
    parser.add_argument("--only", type=re.compile, default="", metavar="REGEX", help="such as ^op or ^graph.17$")
    parser.add_argument("--seeds", type=_seeds, default="500", metavar="[FROM:]TO", help="of the random graphs")
    parser.add_argument("--draws", type=int, default=40, metavar="N", help="cases of each family of layers")
    parser.add_argument("--fp32", action="store_true", help="turn fp16 off, so that only faulty kernels differ")
    parser.add_argument("--detour", type=int, default=0, metavar="N", help="take the Nth other way that --tune may")
    parser.add_argument("--set-up", action="store_true", help="first fetch the devices that are missing")
    parser.add_argument("--keep", type=Path, default=ROOT / ".cache/devices", metavar="DIR", help="for the failures")
    parser.add_argument("--verbose", action="store_true", help="also list refusals, warnings and near-ties")
    return parser


def main() -> int:
    parser = _parser()
    args = parser.parse_args()
    # Every case is small, so a longer silence is a hang.
    os.environ.setdefault("NETFERRY_TIMEOUT", "90")
    chosen = [(name, make) for name, make in cases(args.seeds, args.draws) if args.only.search(name)]
    if not chosen:
        parser.error("--only matches no case")
    counts: dict[tuple[str, str], Counter[str]] = {}
    with ExitStack() as stack:
        try:
            if args.set_up:
                provision.set_up([word for name in args.device for word in name.split("@")], print)
            benches = [stack.enter_context(closing(Bench(name, args.fp32))) for name in args.device]
        except InputError as error:
            parser.exit(2, f"{error}\n")
        for name, bench, (status, detail) in sweep(chosen, benches, args.keep, args.detour):
            counts.setdefault((bench.name, name.partition(".")[0]), Counter())[status] += 1
            if status in FAULTS or (args.verbose and status != RIGHT):
                print(f"{status} on {bench.name}: {name}: {detail[:300]}", flush=True)
    keys = [(device, suite) for device in args.device for suite in SUITES if (device, suite) in counts]
    rows = [(*key, *(counts[key][status] for status in STATUSES)) for key in keys]
    print("\n".join(line.text for line in table([("device", "cases", *STATUSES), *rows], indent="")))
    if "arm" in args.device and not args.fp32:
        missed = sum(counts.get(("arm", "graph"), Counter())[status] for status in (WRONG, CRASHED))
        print(f"Graphs that pass the fp16 imitation but fail on ARM: {missed}")
    faults = sum(count[status] for count in counts.values() for status in FAULTS)
    if faults:
        print(f"The files of the {faults} failure(s) are in {args.keep}.")
    return int(faults > 0)


if __name__ == "__main__":
    raise SystemExit(main())

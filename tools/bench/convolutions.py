"""Times each rule for convolutions and resizes against the same graph without it. The thresholds come from here.

A figure is the time with the rule over the time without: CPU time on one thread, the least of several runs in turns.
The cases lie on both sides of each threshold, so 1.00 mostly means that the rule keeps out.
"""

import argparse
import functools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

from netferry import writers
from netferry.ir import Graph, Value
from netferry.ops import Builder
from netferry.rewrite import convolutions as rewrites
from netferry.writers.ncnn import borders, channels, resizing, volumes
from netferry.writers.ncnn.kernels import Work
from netferry.writers.ncnn.target import lowers
from tools.bench.drivers import NcnnFiles, OnnxFile
from tools.bench.layers import layer_times, least_in_turns
from tools.bench.process import scratch_folder

Build = Callable[[Builder, Value], Value | list[Value]]
RANDOM = np.random.default_rng(0)


class Case(NamedTuple):
    """`before` is the graph to compare with, for a rewrite that netferry does not make."""

    label: str
    shape: Sequence[int]
    build: Build
    before: Build | None = None


class Rule(NamedTuple):
    name: str
    without: Callable[[], AbstractContextManager[object]]
    cases: list[Case]
    for_onnx: bool = False


def _weights(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32) / np.float32(math.sqrt(math.prod(shape[1:])))


def conv(b: Builder, x: Value, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> Value:
    weight = _weights(outputs, x.shape[1] // groups, *[kernel] * (x.rank - 2))
    return b.conv(x, weight, _weights(outputs), stride, kernel // 2, kernel // 2, groups=groups)


def _layer(shape: Sequence[int], outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> Case:
    label = f"to {outputs}, kernel {kernel}, stride {stride}, {groups} groups"
    return Case(label, shape, lambda b, x: conv(b, x, outputs, kernel, stride, groups))


def _repvgg(b: Builder, x: Value, groups: int) -> Value:
    return functools.reduce(b.add, [conv(b, x, x.shape[1], size, groups=groups) for size in (3, 1)], x)


def _dilated(b: Builder, x: Value, dilation: int) -> Value:
    return b.conv(x, _weights(256, x.shape[1], 3, 3), None, 1, dilation, dilation, dilation)


def _neck(b: Builder, x: Value, enlarged: int, outputs: int) -> Value:
    small = b.resize(conv(b, x, enlarged, stride=2), x.shape[2:], "nearest", "asymmetric")
    return conv(b, b.concat([small, x], 1), outputs)


def _bottleneck(b: Builder, x: Value, kernel: int) -> Value:
    width = x.shape[1]
    return conv(b, conv(b, b.relu(conv(b, x, width)), width, kernel, groups=width), width)


def _normalised(b: Builder, x: Value, outputs: int, groups: int = 1) -> Value:
    mean = _weights(x.shape[1], 1, 1) / 4
    return conv(b, b.mul(b.sub(x, mean), 1 + mean), outputs, 3, 2 if groups == 1 else 1, groups)


def _scaled(b: Builder, x: Value, mode: str, numerator: int, denominator: int) -> Value:
    size = [n * numerator // denominator for n in x.shape[2:]]
    return b.resize(x, size, mode, "asymmetric" if mode == "nearest" else "half_pixel", [numerator / denominator] * 2)


def _shuffle_unit(b: Builder, x: Value, folded: bool) -> list[Value]:
    """ShuffleNet V2 from one unit's branches to the next one's. Half of the shuffle can go into a weight."""
    width, parts = x.shape[1], [b.relu(x), b.abs(x)]
    if folded:
        firsts, seconds = zip(*(b.split(part, 1, [width // 2] * 2) for part in parts))
        return [b.channel_shuffle(b.concat(firsts, 1), 2), conv(b, b.concat(seconds, 1), width)]
    kept, changed = b.split(b.channel_shuffle(b.concat(parts, 1), 2), 1, [width] * 2)
    return [kept, conv(b, changed, width)]


def _unmade() -> Iterator[Case]:
    def joined(b: Builder, x: Value) -> Value:
        return conv(b, b.concat([b.relu(x), b.abs(x), x], 1), 2 * x.shape[1])

    def summed(b: Builder, x: Value) -> Value:
        return functools.reduce(b.add, [conv(b, part, 2 * x.shape[1]) for part in (b.relu(x), b.abs(x), x)])

    def sliced(b: Builder, x: Value) -> list[Value]:
        return b.split(conv(b, x, x.shape[1]), 1, [x.shape[1] // 2] * 2)

    def phases(b: Builder, x: Value) -> Value:
        return b.pixel_shuffle(conv(b, x, 4 * x.shape[1]), 2)

    def transposed(b: Builder, x: Value) -> Value:
        return b.conv_transpose(x, _weights(x.shape[1], x.shape[1], 2, 2), None, 2)

    for shape in ((58, 28, 28), (116, 14, 14), (232, 7, 7)):
        folded, whole = (functools.partial(_shuffle_unit, folded=flag) for flag in (True, False))
        yield Case("half a shuffle in the weight", shape, folded, whole)
    for shape in ((32, 80, 80), (128, 40, 40)):
        yield Case("wide siblings merged", shape, sliced, lambda b, x: [conv(b, x, x.shape[1] // 2) for _ in "ab"])
        yield Case("a sum in place of Concat", shape, summed, joined)
        yield Case("PixelShuffle for a transposed layer", shape, phases, transposed)
        yield Case("Swish as Sigmoid and a product", shape, lambda b, x: b.mul(x, b.sigmoid(x)), lambda b, x: b.silu(x))


def _lacking(op: str, *lowerings: object) -> Callable[[], AbstractContextManager[object]]:
    return lambda: mock.patch.dict(lowers, {op: [each for each in lowers[op] if each not in lowerings]})


def _patched(owner: object, name: str, stand_in: object) -> Callable[[], AbstractContextManager[object]]:
    return lambda: mock.patch.object(owner, name, stand_in)


def _each(build: Callable[..., object], *rows: tuple) -> list[Case]:
    """A row is a shape, and the further arguments."""
    return [Case(", ".join(map(str, row[1:])), row[0], lambda b, x, row=row: build(b, x, *row[1:])) for row in rows]


def _siblings(b: Builder, x: Value, outputs: int, kernel: int) -> list[Value]:
    return [conv(b, x, outputs, kernel) for _ in range(2)]


def _rules() -> Iterator[Rule]:
    rows = [((512, 799), 512, 3, 2), ((32, 8000), 32, 7), ((16, 2000), 16, 3), ((512, 8), 512, 3), ((128, 4), 128, 3)]
    rows += [((768, 49), 768, 128, 1, 16), ((256, 1000), 256, 5, 1, 256)]
    yield Rule("1-D as an image", _patched(Work, "gains_as_image", lambda _: False), [_layer(*row) for row in rows])
    rows = [((32, 8, 28, 28), 32, 3), ((3, 8, 56, 56), 32, 3, 2), ((1, 9, 56, 56), 1, 3), ((8, 9, 28, 28), 1, 3)]
    rows += [((48, 8, 28, 28), 48, 3, 1, 48)]
    yield Rule("3-D as images", _lacking("conv", volumes.volume), [_layer(*row) for row in rows])
    for name, rows in {
        "few outputs": [((32, 80, 80), outputs, kernel) for kernel in (3, 7) for outputs in (1, 3, 4)],
        "few inputs": [((1, 99, 99), 32, 3), ((3, 99, 99), 64, 3), ((4, 99, 99), 32, 3), ((3, 224, 224), 24, 3, 2)],
        "few tiles": [((256, *size), 256, 3) for size in ((1, 40), (2, 40), (4, 4), (5, 5), (7, 7))],
    }.items():
        yield Rule(name, _patched(Work, "switched_off", lambda _: 0), [_layer(*row) for row in rows])
    cases = [_layer((width, 28, 28), width, 3, 1, 32) for width in (64, 128, 256)]
    yield Rule("narrow groups", _patched(Work, "groups_to_join", lambda _: 1), cases)
    cases = _each(_bottleneck, ((58, 28, 28), 3), ((58, 28, 28), 5), ((122, 14, 14), 3), ((18, 56, 56), 3))
    yield Rule("whole packs", _patched(channels, "fill_packs", lambda _: None), cases)
    rows = [((90, 14, 14), 9), ((58, 28, 28), 5), ((30, 1000), 5), ((30, 1000), 3), ((54, 8, 28, 28), 3)]
    cases = [_layer(shape, shape[0], kernel, 1, shape[0]) for shape, kernel in rows]
    yield Rule("repeated channels", _patched(Work, "channels_to_add", lambda _: 0), cases)
    rows = [((256, 40, 40), 12, 3), ((128, 40, 40), 32, 3), ((64, 40, 40), 16, 1), ((256, 20, 20), 64, 1)]
    cases = _each(_siblings, *rows)
    yield Rule("siblings", _patched(channels, "merge_siblings", lambda *_: None), cases)
    cases = _each(_normalised, ((3, 224, 224), 16), ((3, 224, 224), 32), ((96, 40, 80), 96, 96))
    yield Rule("shifted border", _lacking("conv", borders.with_shifted_border), cases)
    unfused = _patched(rewrites, "rules", [])
    yield Rule("branches", unfused, _each(_repvgg, ((64, 56, 56), 1), ((192, 14, 14), 1), ((96, 56, 56), 96)), True)
    cases = _each(_neck, ((128, 80, 80), 128, 64), ((128, 40, 40), 256, 128), ((32, 80, 80), 32, 128))
    yield Rule("1x1 before a resize", unfused, cases, True)
    yield Rule("idle taps", unfused, _each(_dilated, ((480, 14, 14), 24), ((480, 14, 40), 24), ((256, 1, 40), 1)), True)
    cases = [Case("BGR", (3, 224, 224), lambda b, x: conv(b, b.flip(x, [1]), 16, 3, 2))]
    cases += [Case("shuffle", (116, 28, 28), lambda b, x: conv(b, b.channel_shuffle(x, 2), 116))]
    yield Rule("channel order", unfused, cases, True)
    cases = _each(_scaled, *(((32, 81, 121), *row) for row in (("linear", 1, 2), ("linear", 3, 2), ("nearest", 3, 10))))
    composed = _lacking("resize", resizing.halved, resizing.by_factors, resizing.in_whole_periods)
    yield Rule("fractional resize", composed, cases)
    yield Rule("not made", nullcontext, list(_unmade()))


def _saved(build: Build, shape: Sequence[int], target: str, folder: Path, stem: str) -> Path:
    graph = Graph()
    results = build(Builder(graph), graph.add_input("x", np.float32, (1, *shape)))
    for result in results if isinstance(results, list) else [results]:
        graph.add_output(result)
    return writers.lower(graph, writers.target(target), writers.Options()).lowered.save(folder, stem)[0]


def _times(rule: Rule, case: Case, target: str, runs: int, folder: Path) -> tuple[float, float]:
    """With the rule and without. On ncnn, the layers' own times leave out the copies into and out of the net."""
    files = [_saved(case.build, case.shape, target, folder, "with")]
    with rule.without():
        files.append(_saved(case.before or case.build, case.shape, target, folder, "without"))
    inputs = [RANDOM.standard_normal((1, *case.shape), np.float32)]
    if target == "onnx":
        first, second = least_in_turns({str(file): OnnxFile(file, inputs) for file in files}, runs).values()
        return first, second
    nets = [NcnnFiles(file, inputs) for file in files]
    first, second = np.min([[sum(x.ms for x in layer_times(net, 2)) for net in nets] for _ in range(runs)], 0)
    return first, second


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.convolutions", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="of the rules' names")
    parser.add_argument("--runs", type=int, default=7)
    options = parser.parse_args()
    with scratch_folder() as folder:
        for rule in (rule for rule in _rules() if re.search(options.only, rule.name)):
            print(rule.name)
            for case in rule.cases:
                line = f"  {'x'.join(map(str, case.shape)):<12} {case.label:<42}"
                for target in ("ncnn", "onnx")[: 1 + rule.for_onnx]:
                    changed, plain = _times(rule, case, target, options.runs, folder)
                    line += f"  {target} {changed / plain:.2f} of {plain:6.2f} ms"
                print(line, flush=True)


if __name__ == "__main__":
    main()

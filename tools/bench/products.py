"""Times each way to write a linear layer on ncnn, by the number of rows. The rules in `matrices.py` come from here.

A figure is the CPU time of one layer in a chain, on one thread, as the least of several runs in turns. The large chain
does not fit the cache, as a model's weights do not. A star marks the way that the rule takes.
"""

import argparse
from pathlib import Path

import numpy as np

from netferry import writers
from netferry.ir import Graph
from netferry.ops import Builder
from tools.bench.drivers import NcnnFiles
from tools.bench.layers import least_in_turns
from tools.bench.process import scratch_folder

# The two sides of the matrix, and the layers in the chain.
CHAINS = [(768, 3072, 6), (192, 768, 12), (64, 256, 40), (16, 32, 100)]
ROWS = [2, 3, 4, 6, 8, 12, 14, 16, 20, 24, 32, 36, 40, 49, 196]


def _chain(rows: int, depth: int, width: int, count: int) -> Graph:
    graph, random = Graph(), np.random.default_rng(0)
    b, x = Builder(graph), graph.add_input("x", np.float32, (rows, depth))
    matrix = random.standard_normal((width, depth), np.float32) / np.float32((width * depth) ** 0.25)
    for _ in range(count):
        x, matrix = b.linear(x, matrix, matrix[:, 0]), matrix.T
    graph.add_output(x)
    return graph


def _compare(rows: int, depth: int, width: int, count: int, runs: int, folder: Path) -> str:
    def lowered(ways: dict) -> writers.Lowered:
        return writers.target("ncnn").lower(_chain(rows, depth, width, count), writers.Options(ways=ways))

    taken = {fork: uses[0][1] for fork, uses in lowered({}).taken.items() if fork.op == "linear"}
    inputs, nets = [np.random.default_rng(1).standard_normal((rows, depth), np.float32)], {}
    for way in next(iter(taken)).ways:
        nets[way] = NcnnFiles(lowered(dict.fromkeys(taken, way)).save(folder, "chain")[0], inputs)
    times = least_in_turns(nets, runs)
    return "  ".join(f"{way} {1000 * ms / count:7.1f}{' *'[way in taken.values()]}" for way, ms in times.items())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.products", description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=ROWS, help="each above 1")
    parser.add_argument("--runs", type=int, default=9)
    options = parser.parse_args()
    if min(options.rows) < 2:
        parser.error("one row is always an InnerProduct")
    with scratch_folder() as folder:
        for depth, width, count in CHAINS:
            print(f"{depth} x {width}, in microseconds")
            for rows in options.rows:
                print(f"{rows:5} rows  {_compare(rows, depth, width, count, options.runs, folder)}", flush=True)


if __name__ == "__main__":
    main()

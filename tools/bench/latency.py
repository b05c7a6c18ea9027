"""The processes in which converted files run. Each prints JSON.

`judge NAME FILE` gives the error against the framework's outputs, and the memory that loading and running took.
`race NAME THREADS ROUNDS FILE...` gives each file's milliseconds.
"""

import importlib
import json
import resource
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from tools.bench.drivers import driver
from tools.bench.process import RSS_PER_MIB
from tools.zoo.catalog import MODELS, Model
from tools.zoo.examples import load_arrays, relative_error

_TURN_SECONDS = 0.05
_NAP_SECONDS, _MOST_NAPS = 0.01, 100
# A peer's wrong file may never finish.
_MOST_CPU_SECONDS = 20


def _peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / RSS_PER_MIB


def judge(model: Model, file: Path) -> dict[str, float]:
    resource.setrlimit(resource.RLIMIT_CPU, (_MOST_CPU_SECONDS, _MOST_CPU_SECONDS))
    importlib.import_module("onnxruntime" if file.suffix == ".onnx" else "ncnn")
    inputs, before = load_arrays(model.arrays("in")), _peak_mib()
    loaded = driver(file, inputs)
    # onnxruntime plans its memory from the first run.
    for _ in range(2):
        loaded.infer()
    mib, expected = _peak_mib() - before, load_arrays(model.arrays("out"))
    return {"error": relative_error([x.ravel() for x in loaded()], [x.ravel() for x in expected]), "mib": mib}


def _settle() -> None:
    """Both runtimes' idle threads spin for a while, on the cores that the next contender needs."""
    for _ in range(_MOST_NAPS):
        start = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - start < _NAP_SECONDS / 10:
            return


def _turn(infer: Callable[[], object]) -> float:
    """The median of as many runs as fit, and at least one."""
    seconds: list[float] = []
    while sum(seconds) < _TURN_SECONDS:
        start = time.perf_counter()
        infer()
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds)


def race(model: Model, threads: int, rounds: int, files: Sequence[Path]) -> list[float]:
    inputs = load_arrays(model.arrays("in"))
    contenders = [driver(file, inputs, threads) for file in files]
    samples: list[list[float]] = [[] for _ in files]
    for _ in range(1 + rounds):
        for own, contender in zip(samples, contenders):
            if threads > 1:
                _settle()
            own.append(_turn(contender.infer))
    return [statistics.median(own[1:]) for own in samples]


def main() -> None:
    job, name, *rest = sys.argv[1:]
    if job == "judge":
        print(json.dumps(judge(MODELS[name], Path(rest[0]))))
    else:
        print(json.dumps(race(MODELS[name], int(rest[0]), int(rest[1]), list(map(Path, rest[2:])))))


if __name__ == "__main__":
    main()

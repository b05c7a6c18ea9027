"""Time SmolLM2-135M in ncnn, onnxruntime, eager PyTorch and llama.cpp: python -m tools.generation.speed

Each reads a prompt of 200 tokens, and makes 32 tokens after a short one. The rounds go through all in turn, and the
best counts. llama.cpp comes from conda-forge, through micromamba. That build has no AVX, so give one for this CPU too.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import netferry
from netferry.tasks.generation import pretrained
from netferry.tasks.generation.capture import cache_in, last_logits_only, step_of
from tools.generation import llama_cpp
from tools.generation.models import folder_of, script
from tools.zoo.catalog import CACHE

PROMPT, SHORT, FAR, STEPS, THREADS = 200, 16, 1024, 32, (1, 2)
IDS = np.random.default_rng(0).integers(100, 40_000, (1, FAR))


def streaming(loaded: dict[str, Any], threads: int, length: int, steps: int) -> list[float]:
    loaded["load"](threads=threads)
    loaded["stream"].__globals__["EOS_TOKEN_ID"] = []
    moments = [time.perf_counter()]
    moments += (time.perf_counter() for _ in loaded["stream"](IDS[:, :length], steps + 1))
    return np.diff(moments).tolist()


def eager(model: Any, threads: int, length: int, steps: int) -> list[float]:
    """A bare loop, which spares PyTorch the overhead of `generate`."""
    torch.set_num_threads(threads)
    ids, cache, moments = torch.from_numpy(IDS[:, :length]), None, [time.perf_counter()]
    with torch.inference_mode(), last_logits_only(model):
        for _ in range(steps + 1):
            result = step_of(model, ids, None, cache)
            ids, cache = result.logits.argmax(-1), cache_in(result)
            moments.append(time.perf_counter())
    return np.diff(moments).tolist()


def rates(timer: Callable[[int, int, int], list[float]], threads: int) -> tuple[float, float]:
    return PROMPT / timer(threads, PROMPT, 0)[0], 1 / float(np.mean(timer(threads, SHORT, STEPS)[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--reuse", action="store_true", help="time the files of an earlier run")
    parser.add_argument("--llama-bench", type=Path, metavar="PROGRAM", help="a build of your own, to time as well")
    options, work = parser.parse_args(), CACHE / "generation"
    with pretrained.opened(folder_of("smollm2"), trust=False) as (model, _):
        timers: dict[str, Callable[[int, int, int], list[float]]] = {}
        for precision in ("fp32", "w8"):
            if not options.reuse:
                netferry.convert(model, "ncnn,onnx", out=work / precision, task="generate", precision=precision)
            for name, target in ("ncnn", "ncnn"), ("onnxruntime", "onnx"):
                timers[f"{name}, {precision}"] = partial(streaming, script(work / precision, target))
        timers["PyTorch, fp32"] = partial(eager, model)
        entrants = {name: partial(rates, timer) for name, timer in timers.items()}
        builds = {"conda-forge": None} | ({"own build": options.llama_bench.resolve()} if options.llama_bench else {})
        for (kind, file), build in itertools.product(llama_cpp.write(model, work).items(), builds):
            timer = partial(llama_cpp.rates, builds[build], file, prompt=PROMPT, steps=STEPS)
            entrants[f"llama.cpp ({build}), {kind}"] = timer
        best = {name: np.zeros((len(THREADS), 2)) for name in entrants}
        for index, threads in enumerate(THREADS):
            for name, entrant in list(entrants.items()) * options.rounds:
                best[name][index] = np.maximum(best[name][index], entrant(threads))
        print(
            "| Tokens a second | Prompt, 1 thread | Generating, 1 thread | Prompt, 2 threads | Generating, 2 threads |"
        )
        print("|---|---:|---:|---:|---:|")
        for name, found in best.items():
            print(f"| {name} | {' | '.join(f'{rate:.1f}' for rate in found.flat)} |")
        for name in ("ncnn, fp32", "ncnn, w8", "onnxruntime, fp32"):
            samples = [[np.median(timers[name](1, n, STEPS)[1:]) for n in (SHORT, FAR)] for _ in range(options.rounds)]
            near, far = 1000 * np.min(samples, 0)
            print(f"{name}: a token takes {near:.1f} ms after {SHORT}, and {far:.1f} after {FAR}: {far / near:.2f}")


if __name__ == "__main__":
    main()

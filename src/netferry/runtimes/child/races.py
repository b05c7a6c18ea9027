"""Timing forms of one ncnn model in turns, so that a slow moment falls on all alike."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from . import ncnn_jobs

if TYPE_CHECKING:
    import ncnn

    # A model, its feeds, its outputs, and a blob of each layer that computes.
    Entrant = tuple[ncnn_jobs.Model, ncnn_jobs.Feeds, list[str], list[str]]

_FINE_TICK = 2e-5
_nets: dict[tuple[object, ...], ncnn.Net] = {}


@functools.cache
def _own_clock() -> Callable[[], float]:
    """A thread's CPU time leaves out what other programs take, but some systems count it in coarse ticks."""
    readings = set[float]()
    while len(readings) < 5:
        readings.add(time.thread_time())
    return time.thread_time if np.diff(sorted(readings)).min() < _FINE_TICK else time.perf_counter


def _loaded(entrants: list[Entrant], threads: int, afresh: bool, other_precision: bool) -> list[ncnn.Net]:
    models = (model for model, *_ in entrants)
    keys = [(param, edition, fp16 != other_precision, *rest, threads) for param, edition, fp16, *rest in models]
    for key in [key for key in _nets if afresh or key not in keys]:
        del _nets[key]
    for key, entrant in zip(keys, entrants):
        if key not in _nets:
            _nets[key] = ncnn_jobs._load.__wrapped__(*key)
            # The first run fills the net's pools.
            _whole(_nets[key], entrant, time.perf_counter)
    return [_nets[key] for key in keys]


def _whole(net: ncnn.Net, entrant: Entrant, clock: Callable[[], float]) -> list[tuple[float, float]]:
    with ncnn_jobs._fed(net, entrant[1]) as extractor:
        start = clock()
        ncnn_jobs.Filler(extractor, entrant[1]).reach()
        if any(extractor.extract(blob)[0] for blob in entrant[2]):
            raise RuntimeError("ncnn cannot compute its outputs from these inputs")
        return [(clock() - start, 0)]


def _by_layer(net: ncnn.Net, entrant: Entrant, clock: Callable[[], float]) -> list[tuple[float, float]]:
    """Asking for the blobs in order runs one layer each time, and copies its result. Asking again only copies."""
    times = []
    with ncnn_jobs._fed(net, entrant[1]) as extractor:
        filler = ncnn_jobs.Filler(extractor, entrant[1])
        for blob in entrant[3]:
            filler.reach(blob)
            start = clock()
            extractor.extract(blob, 1)
            middle = clock()
            extractor.extract(blob, 1)
            times.append((middle - start, clock() - middle))
    return times


def race(
    entrants: list[Entrant],
    rounds: int,
    seconds: float,
    threads: int,
    by_layer: bool,
    afresh: bool,
    other_precision: bool,
) -> list[list[list[float]]]:
    """Milliseconds by entrant, round and layer. It goes on past `rounds` until `seconds` have passed.

    Nets stay loaded for the next race, unless that starts `afresh`. `other_precision` reverses their fp16 option.
    """
    nets = _loaded(entrants, threads, afresh, other_precision)
    clock = _own_clock() if threads == 1 else time.perf_counter
    samples: list[list[list[tuple[float, float]]]] = [[] for _ in entrants]
    deadline = time.perf_counter() + seconds
    while len(samples[0]) < rounds or time.perf_counter() < deadline:
        for own, net, entrant in zip(samples, nets, entrants):
            own.append((_by_layer if by_layer else _whole)(net, entrant, clock))
    return [(1000 * np.maximum(own[..., 0] - own[..., 1].min(0), 0)).tolist() for own in map(np.array, samples)]

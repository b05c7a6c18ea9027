"""Running cases in a forked worker under limits, so that a crash or a hang costs one case. Needs Linux."""

import faulthandler
import gc
import multiprocessing
import os
import resource
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from tools.fuzz.cases import Case, Overdue, Verdict, judge

# Code that does not return to Python never sees Overdue, so the kernel ends it this much later.
_GRACE_SECONDS = 3
# A worker that waits uses no CPU time, so the clock has a limit too. It is wide, as the machine may be busy.
_CLOCK_FACTOR = 20
_LARGEST_FILE_BYTES = 1 << 28


class Limits(NamedTuple):
    memory_bytes: int = 2 << 30
    case_seconds: float = 10.0


class Outcome(NamedTuple):
    number: int
    verdict: Verdict
    cpu_seconds: float


def run(case_of: Callable[[int], Case], numbers: range, limits: Limits) -> Iterator[Outcome]:
    """Judge the cases in order, until the caller stops asking. A worker is replaced after each finding."""
    context = multiprocessing.get_context("fork")
    gc.freeze()
    with tempfile.TemporaryDirectory(prefix="fuzz-") as scratch:
        log = Path(scratch, "log")
        while numbers:
            ours, theirs = context.Pipe(duplex=False)
            worker = context.Process(target=_serve, args=(ours, theirs, case_of, numbers, limits, log), daemon=True)
            worker.start()
            theirs.close()
            try:
                while numbers:
                    outcome = _next_outcome(ours, worker, numbers[0], limits, log)
                    numbers = numbers[1:]
                    yield outcome
                    if outcome.verdict.is_finding:
                        break
            finally:
                worker.kill()
                worker.join()
                ours.close()


def _next_outcome(connection: Connection, worker: Any, number: int, limits: Limits, log: Path) -> Outcome:
    if not connection.poll(limits.case_seconds * _CLOCK_FACTOR):
        return Outcome(number, Verdict("blocked"), 0.0)
    try:
        return connection.recv()
    except EOFError:
        worker.join()
        ending = signal.Signals(-worker.exitcode).name if worker.exitcode < 0 else f"exit code {worker.exitcode}"
        return Outcome(number, Verdict(f"ended by {ending}", log.read_text(errors="replace")), 0.0)


def _serve(
    parents: Connection,
    connection: Connection,
    case_of: Callable[[int], Case],
    numbers: range,
    limits: Limits,
    log: Path,
) -> None:
    parents.close()  # so that sending fails, and this worker ends, if the parent is killed
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    faulthandler.enable(2)
    faulthandler.register(signal.SIGXCPU, 2, chain=True)
    signal.signal(signal.SIGPROF, _interrupt)
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, signal.SIG_IGN)  # the parent ends its worker
    _limit(resource.RLIMIT_CORE, 0)
    _limit(resource.RLIMIT_FSIZE, _LARGEST_FILE_BYTES)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    _limit(resource.RLIMIT_AS, mapped + limits.memory_bytes)
    for number in numbers:
        start = time.process_time()
        _limit(resource.RLIMIT_CPU, int(start + limits.case_seconds) + _GRACE_SECONDS)
        case = case_of(number)
        with tempfile.TemporaryDirectory(dir=log.parent) as folder:
            signal.setitimer(signal.ITIMER_PROF, limits.case_seconds)
            verdict = judge(case, Path(folder))
            signal.setitimer(signal.ITIMER_PROF, 0)
        connection.send(Outcome(number, verdict, time.process_time() - start))
        if verdict.is_finding:
            return


def _limit(kind: int, amount: int) -> None:
    resource.setrlimit(kind, (amount, resource.getrlimit(kind)[1]))


def _interrupt(*_: object) -> None:
    raise Overdue

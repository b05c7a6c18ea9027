"""Wall time and peak memory of whole processes.

A child's peak RSS starts from its parent's, so the process that calls these imports only the standard library.
"""

import os
import pty
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools.zoo.catalog import CACHE, ROOT
from tools.zoo.environments import ToolError, child_environment, python, run

RESULTS = CACHE / "bench"

# One contender's figures as they are stored: "seconds" and "mib" with their "samples", or else "failure".
Figures = dict[str, Any]
# Makes the command line of a contender that is to write into the given folder.
Contender = Callable[[Path], list[str]]

RSS_PER_MIB = 2**20 if sys.platform == "darwin" else 2**10


@dataclass
class Usage:
    seconds: float
    mib: float
    printed: str


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """In the cache, since the system's temporary folder may be small or in memory."""
    RESULTS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=RESULTS) as folder:
        yield Path(folder)


def compile_netferry(checkout: Path = ROOT) -> None:
    """An installed package has its bytecode; a checkout may not."""
    run([python("netferry"), "-m", "compileall", "-q", str(checkout / "src")])


def measure(command: list[str], cwd: Path, on_terminal: bool = False) -> Usage:
    """Run `command` once. The memory is the peak of its largest process."""
    environment = child_environment() | ({"TERM": "xterm"} if on_terminal else {})
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    reader, writer = pty.openpty() if on_terminal else os.pipe()
    start = time.perf_counter()
    child = subprocess.Popen(command, cwd=cwd, env=environment, stdin=subprocess.DEVNULL, stdout=writer, stderr=writer)
    os.close(writer)
    tail = b""
    with suppress(OSError):  # a terminal ends with an error rather than an empty read
        while chunk := os.read(reader, 2**16):
            tail = (tail + chunk)[-(2**16) :]
    _, status, resources = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    os.close(reader)
    child.returncode = os.waitstatus_to_exitcode(status)
    printed = tail.decode(errors="replace")
    if child.returncode:
        raise ToolError(f"exit {child.returncode}: {printed.strip()[-500:]}")
    return Usage(seconds, resources.ru_maxrss / RSS_PER_MIB, printed)


def medians(usages: list[Usage]) -> Figures:
    return {
        "seconds": statistics.median(usage.seconds for usage in usages),
        "mib": statistics.median(usage.mib for usage in usages),
        "samples": [[usage.seconds, usage.mib] for usage in usages],
    }


def in_turns(
    contenders: dict[str, Contender], runs: int, judge: Callable[[str, Path], None] | None = None
) -> dict[str, Figures]:
    """Run each contender once a round, so that a drift in the machine's speed falls on all alike.

    `judge` sees each contender's first output, and raises ToolError to disqualify it.
    """
    usages: dict[str, list[Usage]] = {name: [] for name in contenders}
    failures: dict[str, Figures] = {}
    for round_ in range(runs):
        for name, make_command in contenders.items():
            if name in failures:
                continue
            with scratch_folder() as folder:
                try:
                    usages[name].append(measure(make_command(folder), folder))
                    if judge and round_ == 0:
                        judge(name, folder)
                except ToolError as error:
                    failures[name] = {"failure": str(error)}
    return {name: failures.get(name) or medians(usages[name]) for name in contenders}

"""A runtime in a child process, where a crash or a hang cannot take the conversion with it."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from typing import IO, Any

from netferry.errors import InputError

_LOG_LINES = 3


class RuntimeFailure(Exception):
    """The runtime refused the model, crashed or hung. The message continues "The model ..."."""


class Worker:
    """Runs functions of this package, in order. It starts at once, so `preload` is imported while we convert."""

    def __init__(self, *preload: str) -> None:
        self._preload = preload
        self._start()

    def _start(self) -> None:
        path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        # Idle threads must not spin: the reference is running on the same cores.
        environment = {"OMP_WAIT_POLICY": "passive", **os.environ, "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"}
        command = [sys.executable, "-P", "-m", "netferry.verify.child", *self._preload]
        pipe = subprocess.PIPE
        self._process: Any = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment)
        self._log: deque[bytes] = deque(maxlen=_LOG_LINES)
        self._logger = _thread(_collect, self._process.stderr, self._log)
        self._pending: deque[tuple[threading.Thread, list[tuple[bool, Any]]]] = deque()

    def submit(self, function: str, *arguments: Any, queued: bool = False) -> None:
        """Start `function`, named as "module.name", and return at once. Unless `queued`, it cancels earlier calls."""
        if self._process.returncode is not None or (self._pending and not queued):
            self.close()
            self._start()
        earlier, replies = self._pending[-1][0] if self._pending else None, list[tuple[bool, Any]]()
        self._pending.append((_thread(_exchange, earlier, self._process, (function, arguments), replies), replies))

    def result(self, seconds: float) -> Any:
        """The oldest call's result."""
        exchange, replies = self._pending.popleft()
        exchange.join(seconds)
        if exchange.is_alive():
            self.close()
            raise RuntimeFailure(f"gave no answer in {seconds:.0f} s (NETFERRY_TIMEOUT sets this limit)")
        if not replies:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            self.close()
            raise RuntimeFailure(f"crashed its process ({_ending(self._process.returncode)}){self._last_words()}")
        succeeded, answer = replies[0]
        if not succeeded:
            self.close()
            raise RuntimeFailure(f"does not run: {answer}{self._last_words()}")
        return answer

    def call(self, seconds: float, function: str, *arguments: Any) -> Any:
        self.submit(function, *arguments)
        return self.result(seconds)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        for stream in (self._process.stdin, self._process.stdout):
            with suppress(OSError):
                stream.close()

    def _last_words(self) -> str:
        self._logger.join(1)
        return "".join(f"\n  {line.decode(errors='replace').strip()[:300]}" for line in list(self._log))


def patience(work_seconds: float = 0, model_bytes: int = 0) -> float:
    """How long to wait for a runtime, given what the same work took here."""
    given = os.environ.get("NETFERRY_TIMEOUT")
    if not given:
        return 180 + 50 * work_seconds + model_bytes / 5e6
    if not given.replace(".", "", 1).isdecimal():
        raise InputError(f"NETFERRY_TIMEOUT is {given!r}. Set it to a number of seconds.")
    return min(float(given), threading.TIMEOUT_MAX)


def _thread(function: Any, *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _collect(stream: IO[bytes], log: deque[bytes]) -> None:
    with stream:
        for line in stream:
            if line.strip():
                log.append(line)


def _exchange(earlier: threading.Thread | None, process: Any, request: Any, replies: list[Any]) -> None:
    if earlier is not None:
        earlier.join()
    with suppress(OSError, EOFError, ValueError, MemoryError, pickle.UnpicklingError):
        pickle.dump(request, process.stdin, pickle.HIGHEST_PROTOCOL)
        process.stdin.flush()
        replies.append(pickle.load(process.stdout))


def _ending(code: int) -> str:
    with suppress(ValueError):
        return signal.Signals(-code).name
    return f"exit code {code}"

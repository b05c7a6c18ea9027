"""The `netferry` command. Each subcommand is the `command` of a module here, imported only when it is used."""

from __future__ import annotations

import gc
import importlib
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from netferry.errors import NetferryError, guarded, is_debugging

_INTERRUPTED = 130
# Options that do not hold for another cut.
_OF_THE_OUTPUTS = ("--output", "--expect", "--against")


def main() -> NoReturn:
    """Run as a whole process. Graphs live until the end, so collecting garbage and tearing down only cost time."""
    gc.disable()
    if "--no-verify" in sys.argv:
        # Starting the BLAS threads costs more than converting would gain from them.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            # A closed stream's number would go to the next file that is opened, and what libraries print with it.
            setattr(sys, name, open(os.devnull, "r" if name == "stdin" else "w"))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    code = run(sys.argv[1:])
    if sys.gettrace() or sys.getprofile():
        sys.exit(code)
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError):
            stream.flush()
    os._exit(code)


def run(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit code."""
    try:
        with guarded(), warnings.catch_warnings():
            # Commands print their own warnings, from the report.
            warnings.simplefilter("ignore")
            return _dispatch(arguments)
    except KeyboardInterrupt:
        with suppress(OSError):
            print("Interrupted. Earlier outputs are as they were.", file=sys.stderr)
        return _INTERRUPTED
    except NetferryError as error:
        if is_debugging():
            importlib.import_module("traceback").print_exc()
        return _report(error, arguments)


def _dispatch(arguments: Sequence[str]) -> int:
    import click

    from netferry.cli.group import group

    stdout = sys.stdout
    try:
        return group.main(list(arguments), "netferry", standalone_mode=False) or 0
    except click.ClickException as error:
        with suppress(OSError):
            error.show()
        return error.exit_code
    except SystemExit:
        if sys.stdout is not stdout:  # click muffles the streams and exits if its help has no reader.
            return 0
        raise
    except click.Abort:
        raise KeyboardInterrupt from None


def _report(error: NetferryError, arguments: Sequence[str]) -> int:
    from netferry.cli.display import echo, say

    message = error.text(
        _without(arguments, _OF_THE_OUTPUTS + ("--input",) * bool(error.advice and error.advice.inputs))
    )
    say(f"Error: {message}", err=True)
    if "--json" in arguments:
        gaps = [gap._asdict() for gap in getattr(error, "gaps", ())]
        cut = {"inputs": error.advice.inputs, "outputs": error.advice.outputs} if error.advice else {}
        failure = {"error": {"exit_code": error.exit_code, "message": message, "gaps": gaps, **cut}}
        echo(importlib.import_module("json").dumps(getattr(error, "report", {}) | failure, indent=2, default=str))
    return error.exit_code


def _without(arguments: Sequence[str], options: Sequence[str]) -> list[str]:
    """A `convert` command without these options, each of which takes a value."""
    if list(arguments[:1]) != ["convert"] or "--" in arguments:
        return []
    kept, words = ["netferry"], iter(arguments)
    for word in words:
        option, has_value, _ = word.partition("=")
        if option not in options:
            kept.append(word)
        elif not has_value:
            next(words, None)
    return kept

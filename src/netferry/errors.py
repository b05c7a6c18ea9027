"""The exceptions that users see, one for each exit code, and the guard that lets no other through."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from netferry.records import NamedTuple

CUT_HINT = "To convert the part before such an op, name the values or modules to stop at with --output NAME."
_PLACES_SHOWN, _GAPS_SHOWN, _RESULTS_SHOWN = 3, 8, 16
# A screenful.
_LONGEST_LINE, _MOST_LINES, _MOST_CHARACTERS = 480, 36, 3200
_REMEDIES = {
    errno.ENOSPC: "Free some space, or write elsewhere with -o.",
    errno.EFBIG: "Raise the limit on file size, or write elsewhere with -o.",
    errno.ENOMEM: "Close other programs, or use smaller --input sizes.",
}


def is_debugging() -> bool:
    return os.environ.get("NETFERRY_DEBUG", "0") not in ("", "0")


def listed(items: Sequence[str], most: int = _PLACES_SHOWN) -> str:
    """The first few, and a count of the others."""
    if len(items) <= most or is_debugging():
        return ", ".join(items)
    return f"{', '.join(items[:most])} and {len(items) - most} more"


def _screenful(text: str) -> str:
    """A cause comes first and a remedy last, so it is the middle that goes: of a long line, and of many lines."""
    half = _LONGEST_LINE // 2 - 3
    whole = text.split("\n")
    lines = [f"{line[:half]} ... {line[-half:]}" if len(line) > _LONGEST_LINE else line for line in whole]
    if (lines == whole and len(lines) <= _MOST_LINES and len(text) <= _MOST_CHARACTERS) or is_debugging():
        return text
    start, end, room = 0, len(lines), _MOST_CHARACTERS - 100
    while start < end and start + len(lines) - end < _MOST_LINES - 1:
        from_top = start <= len(lines) - end
        if (room := room - len(lines[start if from_top else end - 1]) - 1) < 0:
            break
        start, end = start + from_top, end - (not from_top)
    hint = "NETFERRY_DEBUG=1 prints all of this."
    if start < end:
        return "\n".join([*lines[:start], f"  ... {end - start:,} more lines. {hint}", *lines[end:]])
    return "\n".join([*lines, hint])


class Advice(NamedTuple):
    """The outputs that convert a part of a refused model, a line on each result, and what the caller must then do."""

    outputs: Sequence[str]
    results: Sequence[str]
    rest: str
    # The --input options that the cut needs in place of the user's own, if any.
    inputs: Sequence[str] = ()

    def text(self, command: Sequence[str] = ()) -> str:
        """`command` is the command line to which the options are added. Without one, Python's form is shown too."""
        given = {"input": self.inputs, "output": self.outputs}
        import shlex

        options = shlex.join([*command, *(word for key in given for x in given[key] for word in (f"--{key}", x))])
        arguments = ", ".join(f"{key}s={list(items)!r}" for key, items in given.items() if items)
        ways = [options] if command else [arguments, f"or, on the command line, {options}"]
        ways, results = [f"    {way}" for way in ways], [f"  {result}" for result in self.results]
        if len(results) > _RESULTS_SHOWN:
            results[_RESULTS_SHOWN - 1 :] = [f"  and there are {len(results) - _RESULTS_SHOWN + 1} more."]
        lead = "To convert the part before that:"
        lead = "With fixed sizes, such as these, the part before its tail converts:" if self.inputs else lead
        return "\n".join([lead, *ways, "In the result,", *results, self.rest])


class NetferryError(Exception):
    """Base class of every error that netferry raises on purpose. Its text fits a screen, but for NETFERRY_DEBUG."""

    exit_code = 2
    advice: Advice | None = None

    def __str__(self) -> str:
        return self.text()

    def text(self, command: Sequence[str] = ()) -> str:
        return _screenful(super().__str__()) + (f"\n{self.advice.text(command)}" if self.advice else "")


class VerificationError(NetferryError):
    """The converted model gives other numbers than its source, or does not run. `report` has the details."""

    exit_code = 1

    def __init__(self, message: str, report: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.report = report or {}


class InputError(NetferryError):
    """An argument or a file is bad."""

    exit_code = 2


class InternalError(NetferryError):
    """A fault in netferry itself. `__cause__` is the exception that netferry did not expect."""

    exit_code = 70


class Gap(NamedTuple):
    """One place in a model that cannot be converted."""

    op: str
    where: str
    reason: str
    remedy: str = ""

    @property
    def has_skeleton(self) -> bool:
        """Whether the remedy is a plugin to complete, which fills half a screen."""
        return "\n" in self.remedy


class UnsupportedError(NetferryError):
    """The model holds ops that cannot be read, or that the target cannot run."""

    exit_code = 3

    def __init__(self, message: str, gaps: Sequence[Gap] = ()) -> None:
        super().__init__(message)
        self.gaps = tuple(gaps)
        # The origin of each node that could not be lowered, those that only follow from a gap among them.
        self.failed: Sequence[object] = ()

    def __reduce__(self) -> tuple[object, ...]:
        """An origin may hold on to its file, so `failed` stays behind."""
        return type(self), self.args, vars(self) | {"failed": ()}

    def text(self, command: Sequence[str] = ()) -> str:
        """A skeleton stays last."""
        text, skeleton = super().text(command), next((gap.remedy for gap in self.gaps if gap.has_skeleton), "")
        is_before_advice = self.advice is not None and skeleton != "" and skeleton in text
        return f"{without_remedies(text, [skeleton])}\n{skeleton}" if is_before_advice else text

    def advise(self, advice: Advice) -> None:
        self.advice, self.args = advice, (without_remedies(self.args[0], [CUT_HINT]),)

    @classmethod
    def listing(cls, headline: str, gaps: Sequence[Gap]) -> UnsupportedError:
        """One message for all gaps, with repeats of an op and reason on one line."""
        places: dict[tuple[str, str], dict[str, None]] = {}
        for gap in gaps:
            places.setdefault((gap.op, gap.reason), {})[gap.where or "the top level"] = None
        lines = [f"  {op} at {listed(list(found))}: {reason}" for (op, reason), found in places.items()]
        if len(lines) > _GAPS_SHOWN + 1 and not is_debugging():
            others = listed(list(dict.fromkeys(op for op, _ in list(places)[_GAPS_SHOWN:])), 20)
            lines[_GAPS_SHOWN:] = [f"  Also {others}. --json or NETFERRY_DEBUG=1 gives each place and reason."]
        return cls("\n".join([headline, *lines, *remedies_of(gaps)]), gaps)


def remedies_of(gaps: Sequence[Gap]) -> list[str]:
    """Each once, and of the skeletons only the first. That comes last, where it is easy to copy."""
    remedies = list(dict.fromkeys(gap.remedy for gap in gaps if gap.remedy))
    skeletons = list(dict.fromkeys(gap.remedy for gap in gaps if gap.has_skeleton and not is_debugging()))
    more = ["NETFERRY_DEBUG=1 prints a plugin to complete for each unknown op, and not just one."] * bool(skeletons[1:])
    return [*(remedy for remedy in remedies if remedy not in skeletons), *more, *skeletons[:1]]


def without_remedies(message: str, remedies: Iterable[str]) -> str:
    """For showing several targets' gaps with each remedy once, since a plugin's skeleton is long."""
    for remedy in sorted(remedies, key=len, reverse=True):
        message = message.replace(f"\n{remedy}", "")
    return message


class Decline(Exception):
    """An importer, rule, lowering or decomposition does not apply here; the message says why.

    This never reaches users as it is: the caller tries something else, or reports it as a gap.
    """


class WorkingOn:
    """Tells the guard which op was being worked on, should the block fail. The innermost block counts."""

    __slots__ = ("_op", "_where")

    def __init__(self, op: str, where: object) -> None:
        self._op, self._where = op, where

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            vars(error).setdefault("netferry_place", self)

    def __str__(self) -> str:
        return f"{self._op} at {self._where}"


@contextmanager
def guarded() -> Iterator[None]:
    """Every entry point runs in this. A bad file raises InputError where that is seen, so the rest is our fault."""
    try:
        yield
    except NetferryError:
        raise
    except Decline as reason:
        raise UnsupportedError(f"The model cannot be converted: {reason}.") from reason
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        remedy = _REMEDIES.get(error.errno or 0, "Check the path and its permissions.")
        raise InputError(f"{place}{error.strerror or error}. {remedy}") from error
    except MemoryError as error:
        raise InputError("there is not enough memory. Use smaller --input sizes, or --no-verify.") from error
    except Exception as error:
        work = vars(error).get("netferry_place")
        raise InternalError(
            f"netferry itself failed{f' on {work}' if work else ''} ({type(error).__name__}: {str(error)[:200]}). "
            "Please report this, with what NETFERRY_DEBUG=1 prints."
        ) from error

"""The exceptions that users see, one for each exit code."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

_PLACES_SHOWN = 4


class NetferryError(Exception):
    """Base class of every error that netferry raises on purpose."""

    exit_code = 2


class VerificationError(NetferryError):
    """The converted model gives other numbers than its source, or does not run. `report` has the details."""

    exit_code = 1

    def __init__(self, message: str, report: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.report = report or {}


class InputError(NetferryError):
    """An argument or a file is bad."""

    exit_code = 2


class Gap(NamedTuple):
    """One place in a model that cannot be converted."""

    op: str
    where: str
    reason: str
    remedy: str = ""


class UnsupportedError(NetferryError):
    """The model holds ops that cannot be read, or that the target cannot run."""

    exit_code = 3

    def __init__(self, message: str, gaps: Sequence[Gap] = ()) -> None:
        super().__init__(message)
        self.gaps = tuple(gaps)

    @classmethod
    def listing(cls, headline: str, gaps: Sequence[Gap]) -> UnsupportedError:
        """One message for all gaps, with repeats of an op and reason on one line."""
        places: dict[tuple[str, str], dict[str, None]] = {}
        for gap in gaps:
            places.setdefault((gap.op, gap.reason), {})[gap.where or "the top level"] = None
        lines = [headline]
        for (op, reason), found in places.items():
            more = f" and {len(found) - _PLACES_SHOWN} more" if len(found) > _PLACES_SHOWN else ""
            lines.append(f"  {op} at {', '.join(list(found)[:_PLACES_SHOWN])}{more}: {reason}")
        lines += dict.fromkeys(gap.remedy for gap in gaps if gap.remedy)
        return cls("\n".join(lines), gaps)


def without_remedies(message: str, remedies: Iterable[str]) -> str:
    """For showing several targets' gaps with each remedy once, since a plugin's skeleton is long."""
    for remedy in sorted(remedies, key=len, reverse=True):
        message = message.replace(f"\n{remedy}", "")
    return message


class Decline(Exception):
    """An importer, rule, lowering or decomposition does not apply here; the message says why.

    This never reaches users as it is: the caller tries something else, or reports it as a gap.
    """

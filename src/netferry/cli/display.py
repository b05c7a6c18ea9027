"""What the commands print."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

_BAR_FROM_BYTES = 128 << 20
_ASSUMPTIONS_SHOWN = 4


def printable(text: str) -> str:
    """Names come from the model, so they must not reach the terminal as control codes."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def say(text: str = "", color: str | None = None, err: bool = False) -> None:
    click.echo(click.style(printable(text), fg=color) if color else printable(text), err=err)


def table(rows: Sequence[Sequence[Any]], indent: str = "  ") -> None:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        say(indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())


def type_text(item: dict[str, Any]) -> str:
    return f"{item['dtype']}[{', '.join(map(str, item['shape']))}]"


def show_json(report: dict[str, Any]) -> None:
    from netferry.api.report import as_json

    click.echo(as_json(report), nl=False)


def show_interface(report: dict[str, Any]) -> None:
    say(f"{report['source']['name']} ({report['source']['framework']})")
    table([(role, item["name"], type_text(item)) for role in ("input", "output") for item in report[role + "s"]])
    if report["assumptions"]:
        shown, others = report["assumptions"][:_ASSUMPTIONS_SHOWN], len(report["assumptions"]) - _ASSUMPTIONS_SHOWN
        say(f"  assumes {'; '.join(shown)}" + (f"; and {others} more, which --json lists" if others > 0 else ""))
    for note in report["notes"]:
        say(f"  note: {note}")


def show_report(report: dict[str, Any], as_json: bool, folder: Path) -> None:
    if as_json:
        show_json(report)
    else:
        show_interface(report)
        for target, entry in report["targets"].items():
            say(f"{target}: {', '.join(str(folder / name) for name in entry['files'])}")
            for note in entry.get("notes", ()):
                say(f"  note: {note}")
            passed = entry["check"]["status"] == "passed"
            for line in entry["check"].get("message", "Not verified.").splitlines():
                say(f"  {line}", "green" if passed else "yellow")
    show_warnings(report)


def show_warnings(report: dict[str, Any]) -> None:
    for warning in report["warnings"]:
        say(f"Warning: {warning}", "yellow", err=True)


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    """A callback that draws a bar on a terminal, once the weights turn out to be large."""
    with ExitStack() as stack:
        bars: list[Any] = []

        def advance(done: int, total: int) -> None:
            if total < _BAR_FROM_BYTES:
                return
            if not bars:
                from rich.console import Console
                from rich.progress import DownloadColumn, Progress

                columns = (*Progress.get_default_columns(), DownloadColumn())
                bars.append(stack.enter_context(Progress(*columns, console=Console(stderr=True), transient=True)))
                bars[0].add_task("Writing weights", total=total)
            bars[0].update(bars[0].task_ids[0], completed=done, total=total)

        yield advance if sys.stderr.isatty() else None

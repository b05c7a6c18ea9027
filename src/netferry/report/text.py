"""Reports as lines for a terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from netferry.errors import listed, remedies_of, without_remedies
from netferry.ir import wording
from netferry.records import NamedTuple
from netferry.report import Delivery, Model, Report

if TYPE_CHECKING:
    from netferry.report.answers import Benchmark, Inspection, Support, Surveyed

_ASSUMPTIONS_SHOWN, _NAMES_SHOWN, _STATE_SHOWN = 4, 3, 8


class Line(NamedTuple):
    text: str
    color: str | None = None


def table(rows: Sequence[Sequence[object]], indent: str = "  ") -> Iterator[Line]:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        yield Line(indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())


def _interface(model: Model) -> Iterator[Line]:
    yield Line(f"{model.source.name} ({model.source.framework})")
    ports = [(role, port) for role, ports in (("input", model.inputs), ("output", model.outputs)) for port in ports]
    yield from table([(role, x.name, f"{x.dtype}[{', '.join(map(str, x.shape))}]") for role, x in ports])
    state = model.state or ()
    yield from table([("state", x.name, f"{x.dtype}{x.shape}", f"initially {x.initial}") for x in state[:_STATE_SHOWN]])
    if state[_STATE_SHOWN:]:
        yield Line(f"  and {len(state) - _STATE_SHOWN} more parts of the state, which --json lists")
    if model.dynamic_sizes:
        yield Line(f"  example sizes: {', '.join(f'{name}={size}' for name, size in model.dynamic_sizes.items())}")
    yield from (Line(f"  {name} is fixed: {value}") for name, value in (model.fixed or {}).items())
    for x in model.pictures or ():
        mean, std = (",".join(f"{number:.4g}" for number in numbers) for numbers in (x.mean, x.std))
        pixels = "pixels as they are" if x.scale == 1 else f"(pixel / 255 - {mean}) / {std}"
        yield Line(f"  {x.input} takes pictures: {x.channels}, {x.size[0]} high and {x.size[1]} wide, {pixels}")
    formulas = [text for text in model.conditions or () if wording.is_formula(text)]
    yield from (Line(f"  {text}") for text in model.conditions or () if text not in formulas)
    if formulas:
        shown, others = formulas[:_ASSUMPTIONS_SHOWN], len(formulas) - _ASSUMPTIONS_SHOWN
        yield Line(f"  assumes {'; '.join(shown)}" + (f"; and {others} more, which --json lists" if others > 0 else ""))
    if model.metadata:
        yield Line(f"  metadata, which the report holds: {listed([key[:40] for key in model.metadata], 8)}")
    yield from (Line(f"  note: {note}") for note in model.notes)


def summary(report: Report, folder: Path) -> Iterator[Line]:
    yield from _interface(report.model)
    for target, entry in report.targets.items():
        yield Line(f"{target}: {', '.join(str(folder / name) for name in entry.files)}")
        yield from (Line(f"  note: {note}") for note in entry.notes or ())
        for line in (entry.check.message or "Not verified.").splitlines():
            yield Line(f"  {line}", "green" if entry.check.status == "passed" else "yellow")
        yield from (Line(f"  {line}") for line in (*quantized(entry), *tuned(entry)))
        for device in entry.check.devices or ():
            yield Line(f"  {device.message}", "green" if device.status == "passed" else "yellow")


def quantized(entry: Delivery, most_names: int | None = _NAMES_SHOWN) -> Iterator[str]:
    if (done := entry.quantization) is None:
        return
    yield (
        f"{entry.precision}: {done.layers} of {done.layers + len(done.floats)} layers, "
        f"with {done.arithmetic:.0%} of the arithmetic and {done.weights:.0%} of the weights."
    )
    if done.examples and done.figures:
        calibrating, count, skipped, generated = done.examples
        budget = "" if done.budget is None else f" (budget {done.budget:g})"
        where = f"{count} {'generated' if generated else 'held-back' if calibrating else 'given'} example(s)"
        where += ", before the model's final selection" * bool(done.before_selection)
        where += f"; {calibrating} others calibrated it" * bool(calibrating)
        where += f"; {skipped} stray file(s) were skipped" * bool(skipped)
        yield f"  accuracy  {done.measure} {done.error:.3g}{budget} against fp32, on {where}"
        own, floats, ms, float_ms = done.figures
        yield f"  size      {own / 2**20:.2f} MiB, {own / floats:.2f} of fp32's {floats / 2**20:.2f}"
        yield f"  time      {ms:.2f} ms, {ms / float_ms:.2f} of fp32's {float_ms:.2f}, on one thread here"
    for reason in dict.fromkeys(layer.reason for layer in done.floats):
        names = [layer.layer for layer in done.floats if layer.reason == reason]
        shown = names[:most_names]
        yield f"  in float  {', '.join(shown)}{f' and {len(names) - len(shown)} more' * (shown != names)}: {reason}"


def tuned(entry: Delivery, most_names: int | None = _NAMES_SHOWN) -> Iterator[str]:
    if (done := entry.tuning) is None:
        return
    yield f"Tuned on {done.device}. {done.message}"
    changed: dict[str, list[str]] = {}
    for x in done.choices:
        if x.chosen != x.untuned:
            changed.setdefault(f"{x.op} as {x.chosen}, not {x.untuned}", []).extend(x.modules)
    yield from (f"  {change}: {listed(names, most_names or len(names))}" for change, names in changed.items())


def inspection(report: Inspection) -> Iterator[Line]:
    yield from _interface(report.model)
    at = ", ".join(f"{name}={size}" for name, size in report.model.dynamic_sizes.items())
    yield Line(f"{report.parameters:,} parameters ({report.parameter_bytes / 2**20:,.1f} MiB)")
    yield Line(f"{report.flops:,} FLOPs in convolutions and matrix products" + (f" at {at}" if at else ""))
    yield Line(f"{sum(report.ops.values()):,} ops:")
    yield from table([(count, op) for op, count in report.ops.items()])
    remedies = remedies_of([gap for fit in report.targets.values() for gap in fit.gaps or ()])
    for target, fit in report.targets.items():
        yield (
            Line(without_remedies(fit.message, remedies_of(fit.gaps or ())), "red")
            if fit.message
            else Line(f"{target}: converts", "green")
        )
    yield from map(Line, remedies)


def surveyed(report: Surveyed) -> Iterator[Line]:
    found, names = report.survey, report.source_names
    yield Line(f"{report.source.name} ({report.source.framework})")
    yield from table(
        [
            (
                role,
                port.name,
                port.dtype + (f"[{', '.join(map(str, port.shape))}]" if port.shape else ", shape not stored"),
                f"the source's {names[port.name]}" if port.name in names else "",
            )
            for role, ports in (("input", found.inputs), ("output", found.outputs))
            for port in ports
        ]
    )
    yield from (Line(f"  note: {note}") for note in found.notes)
    yield Line(f"{found.layers:,} layers:")
    yield from table([(count, kind) for kind, count in found.layer_types.items()])
    if found.weights is not None:
        yield Line(f"Precision: {found.precision}")
        yield from table(
            [
                (kind, f"{x.layers:,} layer(s)", f"{x.parameters:,} parameters", f"{x.bytes / 2**20:,.1f} MiB")
                for kind, x in found.weights.items()
            ]
        )
    yield Line(f"Pinned layers: {', '.join(f'{count} {level}' for level, count in found.pins.items()) or 'none'}")
    cause = f" Older ones lack what it needs for: {', '.join(found.needs_it_for)}." * bool(found.needs_it_for)
    yield Line(f"Runs correctly on {report.source.framework} {found.oldest_release} and later.{cause}", "green")


def benchmark(report: Benchmark, top: int) -> Iterator[Line]:
    ms, total = report.ms, sum(layer.ms for layer in report.layers) or 1
    yield Line(f"{report.runtime}, {report.threads} thread(s), inputs {' '.join(map(str, report.shapes))}")
    yield Line(f"{ms.median:.3f} ms (median of {report.runs}; min {ms.min:.3f}, max {ms.max:.3f})")

    def cost(ms: float) -> str:
        return f"{ms:9.3f} ms {ms / total:6.1%}"

    yield Line("By type:")
    yield from table([(cost(item.ms), item.type, f"x{item.count_}") for item in report.types])
    yield Line("Slowest layers:")
    yield from table([(cost(x.ms), x.type, x.layer) for x in sorted(report.layers, key=lambda x: -x.ms)[:top]])


def support(report: Support, listed: bool) -> Iterator[Line]:
    """With `listed`, each framework's ops are named, and not just counted."""
    if report.ops:
        rows = [(name, *routes.values()) for name, routes in report.ops.items()]
        yield from table([("op", *next(iter(report.ops.values()))), *rows], indent="")
        yield Line("\nA target may decline some attributes or shapes: `netferry inspect MODEL` tries them all.\n")
    for source, names in report.sources.items():
        shown = (", ".join(names) or "none") if listed else f"{len(names)} ops (--from {source} lists them)"
        yield Line(f"Read from {source}: {shown}")

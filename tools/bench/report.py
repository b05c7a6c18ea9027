"""Turns stored figures into the performance page and its charts."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tools.bench import results
from tools.bench.chart import Panel, chart
from tools.bench.process import Figures
from tools.bench.results import (
    CNNS,
    HEADLINE,
    NODE_COUNTS,
    PADDLE,
    PEER,
    UNVERIFIED,
    VERIFIED,
    Rows,
    Suite,
    ratio,
)
from tools.bench.running_tables import RUNTIME, TUNE, runtime_panels, runtime_tables, tune_tables
from tools.bench.tables import number, summary, table, times
from tools.zoo.catalog import MODELS
from tools.zoo.environments import ToolError

_UNITS = {"seconds": "s", "mib": "MiB"}
_TARGET_NAMES = {"ncnn": "ncnn", "onnx": "ONNX"}

_INTRODUCTION = """\
# Performance

How fast the converted model runs, and what converting it costs. All models are fp32, and all figures are from x86: an
emulator cannot show ARM's speed. Times are medians, and contenders run in turns. netferry runs with `--no-verify`
unless a figure says that it is verifying.

| Command | What it does |
| --- | --- |
| `make bench` | Measures everything again, and rewrites this page |
| `python -m tools.bench prepare` | Caches the exported models and the peers' files |
| `python -m tools.bench PART`, then `report` | Measures one section, and rewrites it |
| `python -m tools.bench.layers NAME` | Profiles a zoo model by layer, beside onnxruntime |
| `python -m tools.bench.products`, `.convolutions` | Time the choices behind [the rules](ncnn.md#choosing-layers) |
| `python -m tools.bench.release FOLDER` | Times converting beside a checkout of an earlier release |"""


def _with_shapes(names: Sequence[str]) -> str:
    return ", ".join(f"{name} ({'x'.join(map(str, MODELS[name].shape))})" for name in names)


_CONVERT = f"""\
Each figure is for a whole process, start-up included. Memory is the peak resident size of the largest process. pnnx
runs as its native binary with `fp16=0`; its time includes the PNNX files, which it always writes. The Paddle models
have a dynamic height and width. The speed-up differs between machines, and is largest on the models with many
weights: netferry's time changes little with them.

- Headline models: {_with_shapes(HEADLINE)}.
- CNNs: {_with_shapes(CNNS)}."""

_SCALE = """\
A traced chain of residual blocks, ten operators each. The last column first subtracts the time for 10 nodes."""

_LARGE = f"""\
A `.pt2` file with {results.LARGE_GIB} GiB of weights in linear layers, converted once on a terminal."""


def _cell(figures: Figures, *keys: str) -> str:
    return "failed" if "failure" in figures else ", ".join(f"{number(figures[key])} {_UNITS[key]}" for key in keys)


def _gains(rows: Rows, names: Iterable[str], contender: str, key: str) -> dict[str, float]:
    """The peer's figure over the contender's, for those of these models that have both."""
    return {name: gain for name in names if (gain := ratio(rows.get(name, {}), PEER, contender, key))}


def _convert_summary(suite: Suite) -> str:
    groups = (("Headline models", "ncnn", HEADLINE), ("CNNs", "ncnn", CNNS), ("Paddle models", "onnx", PADDLE))
    measures = (
        ("time", UNVERIFIED, "seconds"),
        ("time, verifying", VERIFIED, "seconds"),
        ("memory", UNVERIFIED, "mib"),
    )
    return summary(
        "The peer's figure over netferry's",
        {
            f"{group}: {measure}": _gains(suite.get(target, {}), names, contender, key)
            for group, target, names in groups
            for measure, contender, key in measures
        },
    )


def _convert_tables(suite: Suite) -> list[str]:
    routes = {"ncnn": ("`.pt` to ncnn", "pnnx"), "onnx": ("Paddle to ONNX", "paddle2onnx")}
    return [_convert_summary(suite)] + [
        table(
            [*routes[target], "netferry", "Speed-up", "netferry, verifying", "Speed-up"],
            (
                [
                    name,
                    _cell(row[PEER], "seconds", "mib"),
                    _cell(row[UNVERIFIED], "seconds", "mib"),
                    times(ratio(row, PEER, UNVERIFIED, "seconds")),
                    _cell(row[VERIFIED], "seconds", "mib"),
                    times(ratio(row, PEER, VERIFIED, "seconds")),
                ]
                for name, row in rows.items()
            ),
        )
        for target, rows in suite.items()
    ]


def _scale_tables(suite: Suite) -> list[str]:
    def cells(row: dict[str, Figures]) -> list[str]:
        start, small, big = (row[str(nodes)].get("seconds", 0.0) for nodes in NODE_COUNTS)
        growth = (big / small, (big - start) / (small - start)) if big and small > start > 0 else (None, None)
        return [*(_cell(figures, "seconds", "mib") for figures in row.values()), *map(times, growth)]

    header = ["Target", *(f"{nodes:,} nodes" for nodes in NODE_COUNTS), "Growth", "Growth without start-up"]
    return [table(header, ([_TARGET_NAMES[target], *cells(rows["deep"])] for target, rows in suite.items()))]


def _large_tables(suite: Suite) -> list[str]:
    def cells(figures: Figures) -> list[str]:
        return [_cell(figures, "seconds"), _cell(figures, "mib"), "yes" if figures.get("progress_bar") else "no"]

    lines = ([_TARGET_NAMES[target], *cells(rows["large"][UNVERIFIED])] for target, rows in suite.items())
    return [table(["Target", "Time", "Peak memory", "Progress bar"], lines)]


def _convert_panels(suite: Suite) -> list[Panel]:
    rows: Rows = suite.get("ncnn", {})
    return [
        Panel(
            title,
            _UNITS[key],
            {name: {"netferry": rows[name][UNVERIFIED][key], "pnnx": rows[name][PEER][key]} for name in models},
        )
        for title, key in (("Conversion time", "seconds"), ("Peak memory", "mib"))
        if (models := _gains(rows, HEADLINE, UNVERIFIED, key))
    ]


class _Section(NamedTuple):
    title: str
    text: str
    tables: Callable[[Suite], list[str]]
    panels: Callable[[Suite], list[Panel]] = lambda suite: []


_SECTIONS = {
    "runtime": _Section("The converted model", RUNTIME, runtime_tables, runtime_panels),
    "tune": _Section("Tuning", TUNE, tune_tables),
    "convert": _Section("Converting", _CONVERT, _convert_tables, _convert_panels),
    "scale": _Section("Many nodes", _SCALE, _scale_tables),
    "large": _Section("Large weights", _LARGE, _large_tables),
}


def tables(name: str, suite: Suite) -> str:
    """One suite's figures, as Markdown."""
    return "\n\n".join(_SECTIONS[name].tables(suite))


def _written_section(name: str, record: dict[str, Any], folder: Path) -> str:
    """What follows the heading. Its chart is written too."""
    section, suite = _SECTIONS[name], record["figures"]
    parts = section.tables(suite)
    if panels := section.panels(suite):
        (folder / "images").mkdir(exist_ok=True)
        (folder / f"images/{name}.svg").write_text(chart(panels))
        parts.insert(1, f"![{', '.join(panel.title for panel in panels)}: a bar for each contender](images/{name}.svg)")
    setting = [f"Command: `{record['command']}`", f"Hardware: {record['hardware']}"]
    setting.append(f"Software: {', '.join(record['software'])}")
    return "\n\n".join([section.text, *parts, "\n".join(f"- {line}" for line in setting)])


def write_report(folder: Path) -> None:
    """A section with no stored figures stays as the page has it."""
    records = {name: record for name in _SECTIONS if (record := results.load(name))}
    if not records:
        raise ToolError("there are no figures yet; run `python -m tools.bench all` first")
    folder.mkdir(parents=True, exist_ok=True)
    page = folder / "performance.md"
    earlier = page.read_text().split("\n## ")[1:] if page.exists() else []
    sections = dict.fromkeys((section.title for section in _SECTIONS.values()), "")
    sections |= {title: text.strip() for title, _, text in (part.partition("\n") for part in earlier)}
    sections |= {_SECTIONS[name].title: _written_section(name, record, folder) for name, record in records.items()}
    parts = [_INTRODUCTION, *(f"## {title}\n\n{text}" for title, text in sections.items() if text)]
    page.write_text("\n\n".join(parts) + "\n")
    print(f"Wrote {page}")

"""The page's sections on converted models."""

from collections.abc import Callable, Iterable

from tools.bench.chart import Panel
from tools.bench.process import Figures
from tools.bench.results import EXPORTED, FIXED, MAIN, OURS, OURS_ONNX, PEER, THREADS, TUNED, Rows, Suite, ratio
from tools.bench.tables import number, summary, table, times
from tools.zoo.catalog import MODELS

Row = dict[str, Figures]
_THREAD_NAMES = {1: "one thread", 2: "two threads"}

RUNTIME = """\
One inference from Python, which includes the copies that ncnn's binding makes of inputs and outputs. A file is timed
only if its output matches the framework's. Otherwise it is "wrong", or it "fails": it cannot be made or loaded,
or does not finish in 20 s.

- netferry converts the `.pt2` file, without `--tune`; pnnx converts the traced one, with `fp16=0`.
- onnxruntime runs netferry's ONNX file and the framework's own export, from `torch.onnx.export` or paddle2onnx. ncnn is
  compared with whichever is faster.
- A `_dynamic` model and PP-OCR's detector and recogniser have dynamic sizes. `minilm_batch` comes from an ONNX file
  with a dynamic batch. Each runs at the size that the last table gives.
- The means leave out PP-OCR and `minilm_batch`. On a shared machine they move by up to 6% from run to run, and one
  model's ratio by much more.
- Memory is how far loading the files and running them twice on one thread raises a process's peak resident size."""

TUNE = """\
[`--tune`](tuning.md) on the same models. Files that it changed are checked against the framework and timed anew beside
the untuned ones; elsewhere the files are the same. The time is that of the whole conversion."""


def _in_onnxruntime(row: Row, key: str) -> float | None:
    return min((row[label][key] for label in (OURS_ONNX, EXPORTED) if key in row[label]), default=None)


def _over_onnxruntime(row: Row, key: str) -> float | None:
    theirs = _in_onnxruntime(row, key)
    return row[OURS][key] / theirs if theirs and key in row[OURS] else None


def _ratios(rows: Rows, of: Callable[[Row], float | None]) -> dict[str, float]:
    return {name: value for name in MAIN if name in rows and (value := of(rows[name]))}


def _cells(row: Row, labels: Iterable[str], key: str) -> list[str]:
    def cell(figures: Figures) -> str:
        failure = "wrong" if figures.get("wrong") else "fails" if "failure" in figures else "-"
        return number(figures[key]) if key in figures else failure

    return [cell(row.get(label, {})) for label in labels]


def _groups(rows: Rows, threads: int) -> dict[str, dict[str, float]]:
    """One model can carry a mean, so the gain over pnnx is also given without the model that gains most."""
    key, on = f"ms{threads}", _THREAD_NAMES[threads]
    pnnx = _ratios(rows, lambda row: ratio(row, PEER, OURS, key))
    best = max(pnnx, key=pnnx.__getitem__, default="")
    return {
        f"ncnn over onnxruntime, {on}": _ratios(rows, lambda row: _over_onnxruntime(row, key)),
        f"pnnx over netferry, {on}": pnnx,
        f"The same without {best}, {on}": {name: gain for name, gain in pnnx.items() if name != best},
        f"The export over netferry's ONNX, {on}": _ratios(rows, lambda row: ratio(row, EXPORTED, OURS_ONNX, key)),
    }


def runtime_tables(suite: Suite) -> list[str]:
    rows, labels = suite["ncnn"], (OURS, PEER, OURS_ONNX, EXPORTED)
    columns = ["ncnn: netferry", "ncnn: pnnx", "onnxruntime: netferry", "onnxruntime: export"]
    groups = {label: group for threads in THREADS for label, group in _groups(rows, threads).items()}
    groups["Memory, ncnn over onnxruntime"] = _ratios(rows, lambda row: _over_onnxruntime(row, "mib"))
    parts = [summary("Ratio of times", groups)]
    for name, row in rows.items():
        if FIXED in row:
            costs = (f"{times(ratio(row, OURS, FIXED, f'ms{n}'))} on {_THREAD_NAMES[n]}" for n in THREADS)
            parts.append(f"On ncnn, the time of `{name}` over that with a fixed batch is {' and '.join(costs)}.")
    for threads in THREADS:
        key = f"ms{threads}"
        lines = (
            [name, *_cells(row, labels, key), times(_over_onnxruntime(row, key)), times(ratio(row, PEER, OURS, key))]
            for name, row in rows.items()
        )
        header = [f"ms on {_THREAD_NAMES[threads]}", *columns, "ncnn over onnxruntime", "pnnx over netferry"]
        parts.append(table(header, lines))
    lines = ([name, "x".join(map(str, MODELS[name].shape)), *_cells(row, labels, "mib")] for name, row in rows.items())
    return [*parts, table(["Memory in MiB", "Input", *columns], lines)]


def tune_tables(suite: Suite) -> list[str]:
    def gain(row: Row, threads: int) -> float | None:
        return 1.0 if row[TUNED].get("changes") == [] else ratio(row, OURS, TUNED, f"ms{threads}")

    def cells(row: Row) -> list[str]:
        if any("failure" in figures for figures in row.values()):
            return ["fails", "-", "-", "-"]
        changes = ", ".join(row[TUNED]["changes"]) or "nothing"
        return [*(times(gain(row, threads)) for threads in THREADS), changes, f"{number(row[TUNED]['seconds'])} s"]

    rows = suite["ncnn"]
    groups = {f"On {_THREAD_NAMES[n]}": {name: x for name, row in rows.items() if (x := gain(row, n))} for n in THREADS}
    header = ["Model", *(f"Speed-up on {_THREAD_NAMES[n]}" for n in THREADS), "What changed", "Time"]
    return [summary("Untuned over tuned", groups), table(header, ([name, *cells(row)] for name, row in rows.items()))]


def runtime_panels(suite: Suite) -> list[Panel]:
    def bars(row: Row, key: str) -> dict[str, float]:
        found = {"netferry": row[OURS].get(key), "pnnx": row.get(PEER, {}).get(key)}
        return {name: value for name, value in (found | {"onnxruntime": _in_onnxruntime(row, key)}).items() if value}

    measures = [(f"Latency on {_THREAD_NAMES[n]}", "ms", f"ms{n}") for n in THREADS] + [("Memory", "MiB", "mib")]
    return [
        Panel(title, unit, {name: bars(row, key) for name, row in suite["ncnn"].items()})
        for title, unit, key in measures
    ]

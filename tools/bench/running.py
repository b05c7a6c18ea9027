"""The two measurements of converted models: beside the peers, and tuned beside untuned."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tools.bench import peers
from tools.bench.process import Figures, measure, scratch_folder
from tools.bench.results import EXPORTED, FIXED, OURS, OURS_ONNX, PEER, RUN, THREADS, TUNED, Measured
from tools.zoo.catalog import MODELS, Model
from tools.zoo.check import convert_command
from tools.zoo.environments import ToolError, python, run
from tools.zoo.export import require_exported

# One inference is far shorter than one conversion, and noisier.
_ROUNDS_PER_RUN = 3
_BATCH = "minilm_batch"


def _source(model: Model) -> str:
    """A dynamic batch mostly arrives in an ONNX file."""
    return "paddle" if model.paddle_file else "onnx" if model.name in (_BATCH, MODELS[_BATCH].network) else "pt2"


def _models(names: Sequence[str]) -> list[Model]:
    models = [MODELS[name] for name in RUN if name in names]
    for model in models + [MODELS[model.network] for model in models if model.name == _BATCH]:
        require_exported([model], ("pt", _source(model)))
    return models


def _peer_files(model: Model) -> dict[str, Path | None]:
    pnnx = {PEER: peers.pnnx_files(model)} if "pt" in model.sources else {}
    return pnnx | {EXPORTED: peers.exported_onnx(model)}


def prepare(names: Sequence[str]) -> None:
    for model in _models(names):
        _peer_files(model)


def _child(*arguments: object) -> Any:
    return json.loads(run([python("netferry"), "-m", "tools.bench.latency", *map(str, arguments)]).splitlines()[-1])


def _judged(model: Model, file: Path | None) -> Figures:
    if file is None or not file.exists():
        return {"failure": "it was not converted"}
    try:
        figures: Figures = _child("judge", model.name, file)
    except ToolError as error:
        return {"failure": f"it does not run: {str(error).splitlines()[-1]}"}
    if not figures["error"] <= model.tolerance:
        return {"failure": f"its output is off by {figures['error']:.1e}", "wrong": True}
    return figures


def _raced(model: Model, files: Mapping[str, Path | None], runs: int) -> dict[str, Figures]:
    """Only files that are right are timed."""
    row = {label: _judged(model, file) for label, file in files.items()}
    right = [label for label in row if "failure" not in row[label]]
    for threads in THREADS if right else ():
        try:
            times = _child("race", model.name, threads, runs * _ROUNDS_PER_RUN, *(files[label] for label in right))
        except ToolError as error:
            return row | {label: {"failure": f"the timing crashed with {error}"} for label in right}
        for label, ms in zip(right, times):
            row[label][f"ms{threads}"] = ms
    return row


def _convert(model: Model, targets: str, folder: Path, *flags: str) -> Figures:
    """Its time, or else its failure."""
    command = [*convert_command(model, _source(model), targets, folder), "--no-verify", *flags]
    try:
        return {"seconds": measure(command, folder.parent).seconds}
    except ToolError as error:
        return {"failure": str(error)}


def runtime(names: Sequence[str], runs: int) -> Measured:
    """Latency and memory on ncnn and onnxruntime, of netferry's files and the peers'."""
    for model in _models(names):
        with scratch_folder() as folder:
            outcome = _convert(model, "ncnn,onnx", folder / "own")
            files = {OURS: folder / "own/model.ncnn.param", OURS_ONNX: folder / "own/model.onnx", **_peer_files(model)}
            if model.name == _BATCH:
                _convert(MODELS[model.network], "ncnn", folder / "fixed")
                files[FIXED] = folder / "fixed/model.ncnn.param"
            row = _raced(model, files, runs)
        yield "ncnn", model.name, row | ({OURS: outcome} if "failure" in outcome else {})


def tune(names: Sequence[str], runs: int) -> Measured:
    """What --tune gains, timed anew: its own figures are those that it chose by."""
    for model in _models(names):
        with scratch_folder() as folder:
            row = {
                OURS: _convert(model, "ncnn", folder / OURS),
                TUNED: _convert(model, "ncnn", folder / TUNED, "--tune"),
            }
            if not any("failure" in figures for figures in row.values()):
                tuning = json.loads((folder / TUNED / "model.report.json").read_text())["targets"]["ncnn"]["tuning"]
                changed = [choice for choice in tuning["choices"] if choice["chosen"] != choice["untuned"]]
                row[TUNED]["changes"] = sorted({f"{choice['op']} as {choice['chosen']}" for choice in changed})
                if tuning["status"] == "faster":
                    raced = _raced(model, {label: folder / label / "model.ncnn.param" for label in row}, runs)
                    row = {label: row[label] | raced[label] for label in row}
        yield "ncnn", model.name, row

"""The four measurements. Each yields (target, model, figures by contender) as it goes."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from tools.bench.process import RESULTS, Contender, Figures, in_turns, measure, medians, scratch_folder
from tools.bench.results import CONVERTED, HEADLINE, LARGE_GIB, NODE_COUNTS, OURS, PEER, TARGETS, UNVERIFIED, VERIFIED
from tools.zoo.catalog import MODELS, Model
from tools.zoo.check import convert_command, converted_errors, netferry_command
from tools.zoo.environments import ToolError, python, run
from tools.zoo.export import export, pnnx_command

Measured = Iterator[tuple[str, str, dict[str, Figures]]]

# One inference is far shorter than one conversion, and noisier.
_INFERENCES_PER_RUN = 3
# The two kernels of a ten-node block hold 160 floats.
_DEEP_BYTES_PER_NODE = 64


def _exported(names: Sequence[str], sources: Sequence[str]) -> list[Model]:
    models = [MODELS[name] for name in names]
    if failed := export(models, sources):
        raise ToolError(f"could not export {', '.join(failed)}")
    return models


def _unverified(contender: Contender) -> Contender:
    return lambda folder: [*contender(folder), "--no-verify"]


def _warm_page_cache(*paths: Path) -> None:
    for path in paths:
        with path.open("rb") as file:
            while file.read(2**20):
                pass


def _paddle2onnx_command(model: Model, folder: Path) -> list[str]:
    script = str(Path(python("paddle")).with_name("paddle2onnx"))
    files = ["-m", str(model.folder), "-mf", model.file("paddle").name, "-pf", "model.pdiparams"]
    return [script, *files, "-s", str(folder / "model.onnx")]


def _judge(model: Model, target: str, contender: str, folder: Path) -> None:
    """A time counts only if the model is right. pnnx's models are judged where their latency is measured."""
    if contender == VERIFIED or (contender, target) == (PEER, "ncnn"):
        return
    error = max(converted_errors(model, target, folder).values())
    if error > model.tolerance:
        raise ToolError(f"its output is off by {error:.1e}")


def convert(names: Sequence[str], runs: int) -> Measured:
    """Traced PyTorch to ncnn beside pnnx, and Paddle to ONNX beside paddle2onnx."""
    warmed = set()
    for model in _exported([name for name in CONVERTED if name in names], ("pt", "paddle")):
        source, target = ("paddle", "onnx") if model.paddle_file else ("pt", "ncnn")
        ours = partial(convert_command, model, source, target)
        peer = partial(_paddle2onnx_command if model.paddle_file else pnnx_command, model)
        contenders: dict[str, Contender] = {PEER: peer, UNVERIFIED: _unverified(ours), VERIFIED: ours}
        _warm_page_cache(model.file(source), *model.folder.glob("*.pdiparams"))
        if source not in warmed:
            in_turns(contenders, 1)  # untimed: brings each program's own files into memory
            warmed.add(source)
        yield target, model.name, in_turns(contenders, runs, partial(_judge, model, target))


def _latencies(model: Model, target: str, runs: int) -> dict[str, Figures]:
    source, peer_folder = ("pt", model.file("pnnx").parent) if target == "ncnn" else ("pt2", model.folder)
    entries, failures = [f"{PEER}={peer_folder}"], {}
    with scratch_folder() as folder:
        try:
            run([*convert_command(model, source, target, folder), "--no-verify"])
            entries.append(f"{OURS}={folder}")
        except ToolError as error:
            failures[OURS] = {"failure": str(error)}
        timer = [python("netferry"), "-m", "tools.bench.latency", model.name, target, str(runs * _INFERENCES_PER_RUN)]
        try:
            return json.loads(run([*timer, *entries]).splitlines()[-1]) | failures
        except ToolError as error:
            return {name: {"failure": f"the runtime crashed with {error}"} for name in (PEER, OURS)}


def runtime(names: Sequence[str], runs: int) -> Measured:
    """Latency of the converted models: beside pnnx's on ncnn, and beside torch.onnx.export's on onnxruntime."""
    models = _exported([name for name in HEADLINE if name in names], ("pt", "pt2", "onnx", "pnnx"))
    for target in TARGETS:
        for model in models:
            yield target, model.name, _latencies(model, target, runs)


def _generate(kind: str, size: int, path: Path) -> Path:
    if not path.exists():
        with scratch_folder() as folder:
            run([python("torch"), "-m", "tools.bench.generate", kind, str(size), str(folder / path.name)])
            (folder / path.name).replace(path)
    return path


def _require_weights(folder: Path, size: int) -> None:
    """The synthetic models are not run, so at least see that their weights were written."""
    written = sum(file.stat().st_size for file in folder.rglob("*"))
    if written < size:
        raise ToolError(f"it wrote {written} bytes, but the weights take {size}")


def scale(names: Sequence[str], runs: int) -> Measured:
    """Conversion time against the number of nodes."""
    paths = {str(nodes): _generate("deep", nodes, RESULTS / f"deep_{nodes}.pt") for nodes in NODE_COUNTS}

    def judge(nodes: str, folder: Path) -> None:
        _require_weights(folder, int(nodes) * _DEEP_BYTES_PER_NODE)

    for target in TARGETS:
        contenders = {nodes: _unverified(partial(netferry_command, path, target)) for nodes, path in paths.items()}
        yield target, "deep", in_turns(contenders, runs, judge)


def _convert_large(path: Path, target: str) -> Figures:
    with scratch_folder() as folder:
        try:
            usage = measure([*netferry_command(path, target, folder), "--no-verify"], folder, on_terminal=True)
            _require_weights(folder, LARGE_GIB * 2**30)
        except ToolError as error:
            return {"failure": str(error)}
    return medians([usage]) | {"progress_bar": bool(re.search("[━█]", usage.printed))}


def large(names: Sequence[str], runs: int) -> Measured:
    """Peak memory on a model far larger than the converter should hold. One run: memory hardly varies."""
    with scratch_folder() as folder:
        path = _generate("large", LARGE_GIB, folder / "model.pt2")
        for target in TARGETS:
            yield target, "large", {UNVERIFIED: _convert_large(path, target)}


SUITES = {"convert": convert, "runtime": runtime, "scale": scale, "large": large}

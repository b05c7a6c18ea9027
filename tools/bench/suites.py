"""The measurements of converting, and the list of all."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tools.bench import running
from tools.bench.peers import paddle2onnx_command
from tools.bench.process import RESULTS, Contender, Figures, in_turns, measure, medians, scratch_folder
from tools.bench.results import CONVERTED, LARGE_GIB, NODE_COUNTS, PEER, TARGETS, UNVERIFIED, VERIFIED, Measured
from tools.zoo.catalog import MODELS, Model
from tools.zoo.check import convert_command, converted_errors, netferry_command
from tools.zoo.environments import ToolError, python, run
from tools.zoo.export import pnnx_command, require_exported

# The two kernels of a ten-node block hold 160 floats.
_DEEP_BYTES_PER_NODE = 64


def _exported(names: Sequence[str]) -> list[Model]:
    models = [MODELS[name] for name in CONVERTED if name in names]
    require_exported(models, ("pt", "paddle"))
    return models


def _unverified(contender: Contender) -> Contender:
    return lambda folder: [*contender(folder), "--no-verify"]


def _warm_page_cache(*paths: Path) -> None:
    for path in paths:
        with path.open("rb") as file:
            while file.read(2**20):
                pass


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
    for model in _exported(names):
        source, target = ("paddle", "onnx") if model.paddle_file else ("pt", "ncnn")
        ours = partial(convert_command, model, source, target)
        peer = partial(paddle2onnx_command if model.paddle_file else pnnx_command, model)
        contenders: dict[str, Contender] = {PEER: peer, UNVERIFIED: _unverified(ours), VERIFIED: ours}
        _warm_page_cache(model.file(source), *model.folder.glob("*.pdiparams"))
        if source not in warmed:
            in_turns(contenders, 1)  # untimed: brings each program's own files into memory
            warmed.add(source)
        yield target, model.name, in_turns(contenders, runs, partial(_judge, model, target))


def _generate(kind: str, size: int, path: Path) -> Path:
    if not path.exists():
        with scratch_folder() as folder:
            run([python("torch"), "-m", "tools.bench.generate", kind, str(size), str(folder / path.name)])
            (folder / path.name).replace(path)
    return path


def _deep_models() -> dict[str, Path]:
    return {str(nodes): _generate("deep", nodes, RESULTS / f"deep_{nodes}.pt") for nodes in NODE_COUNTS}


def _require_weights(folder: Path, size: int) -> None:
    """The synthetic models are not run, so at least see that their weights were written."""
    written = sum(file.stat().st_size for file in folder.rglob("*"))
    if written < size:
        raise ToolError(f"it wrote {written} bytes, but the weights take {size}")


def scale(names: Sequence[str], runs: int) -> Measured:
    """Conversion time against the number of nodes."""
    paths = _deep_models()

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


def prepare(names: Sequence[str]) -> None:
    """Cache all that does not depend on netferry, but for the large model. Each suite does so itself if it must."""
    _exported(names)
    running.prepare(names)
    _deep_models()


SUITES = {"runtime": running.runtime, "tune": running.tune, "convert": convert, "scale": scale, "large": large}

"""Fills the cache: decides what is missing and has each framework's environment make it."""

import subprocess
import sys
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

from tools.zoo.catalog import ROOT, Model
from tools.zoo.environments import ToolError, child_environment, pnnx_binary, python, run


def is_cached(model: Model, source: str) -> bool:
    return bool(model.arrays("out")) and (source == "live" or model.file(source).exists())


def pnnx_command(model: Model, folder: Path) -> list[str]:
    """The command that has pnnx convert `model`, to be run in `folder`. pnnx writes beside its input."""
    (folder / "model.pt").symlink_to(model.file("pt"))
    dtypes = ["i64" if b"'<i8'" in _npy_header(path) else "" for path in model.arrays("in")]
    shapes = [
        f"{option}={','.join(str(list(shape)).replace(' ', '') + dtype for dtype in dtypes)}"
        for option, shape in (("inputshape", model.shape), ("inputshape2", model.alt_shape))
        if shape
    ]
    return [pnnx_binary(), "model.pt", *shapes, "fp16=0"]


def _npy_header(path: Path) -> bytes:
    """Without NumPy, whose memory the benchmark would count against every process that this one starts."""
    with path.open("rb") as file:
        return file.read(128)


def cache_pnnx(model: Model) -> None:
    destination = model.file("pnnx").parent
    destination.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=model.folder) as scratch:
        run(pnnx_command(model, Path(scratch)), cwd=Path(scratch))
        # The file that marks the folder as complete goes last.
        for path in sorted(Path(scratch).iterdir(), key=lambda path: path.name == model.file("pnnx").name):
            if not path.is_symlink():
                path.replace(destination / path.name)
    print(f"{model.name}: wrote pnnx/")


def run_exporter(framework: str, jobs: list[str]) -> None:
    # Its exit code is not needed: the caller looks at which files exist afterwards.
    if jobs:
        command = [python(framework), "-m", f"tools.zoo.{framework}_export", *jobs]
        subprocess.run(command, cwd=ROOT, env=child_environment())


def export(models: Sequence[Model], sources: Collection[str]) -> list[str]:
    """Cache those of `sources` that each model has. Returns `name:source` for each that could not be made."""

    def missing(model: Model) -> list[str]:
        wanted = {*sources, "pt"} if "pnnx" in sources and "pnnx" in model.sources else sources
        return [source for source in model.sources if source in wanted and not is_cached(model, source)]

    torch_jobs = {m.name: [s for s in missing(m) if s != "pnnx"] for m in models if not m.paddle_file}
    run_exporter("torch", [f"{name}:{','.join(todo)}" for name, todo in torch_jobs.items() if todo])
    run_exporter("paddle", [model.name for model in models if "paddle" in missing(model)])
    for model in models:
        if "pnnx" in missing(model) and is_cached(model, "pt"):
            try:
                cache_pnnx(model)
            except ToolError as error:
                print(f"{model.name}: pnnx failed with {error}", file=sys.stderr)
    return [f"{model.name}:{source}" for model in models for source in missing(model)]


def require_exported(models: Sequence[Model], sources: Collection[str]) -> None:
    if failed := export(models, sources):
        raise ToolError(f"could not export {', '.join(failed)}")

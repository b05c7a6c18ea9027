"""The peers' files for a zoo model. They do not depend on netferry, so they are made once and cached."""

import sys
from collections.abc import Callable
from pathlib import Path

from tools.bench.process import scratch_folder
from tools.zoo.catalog import Model
from tools.zoo.environments import ToolError, python, run
from tools.zoo.export import cache_pnnx, run_exporter


def paddle2onnx_command(model: Model, folder: Path) -> list[str]:
    script = str(Path(python("paddle")).with_name("paddle2onnx"))
    files = ["-m", str(model.folder), "-mf", model.file("paddle").name, "-pf", "model.pdiparams"]
    return [script, *files, "-s", str(folder / "model.onnx")]


def _cached(path: Path, make: Callable[[], object]) -> Path | None:
    """None if the peer cannot make the file. That is remembered too; delete the .failed file to try again."""
    failed = path.with_suffix(".failed")
    if not path.exists() and not failed.exists():
        try:
            make()
        except ToolError as error:
            print(f"{path}: {error}", file=sys.stderr)
        if not path.exists():
            failed.touch()
    return path if path.exists() else None


def pnnx_files(model: Model) -> Path | None:
    return _cached(model.file("pnnx").with_name("model.ncnn.param"), lambda: cache_pnnx(model))


def exported_onnx(model: Model) -> Path | None:
    """From `torch.onnx.export` or paddle2onnx."""
    path = model.folder / "model.onnx"

    def from_paddle() -> None:
        with scratch_folder() as folder:
            run(paddle2onnx_command(model, folder), folder)
            (folder / path.name).replace(path)

    return _cached(path, from_paddle if model.paddle_file else lambda: run_exporter("torch", [f"{model.name}:onnx"]))

"""Runs in the PyTorch environment: `python -m tools.zoo.torch_export NAME:SOURCE,... ...` fills the cache."""

import sys
import tempfile
import time
import traceback
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.export._patches import register_lstm_while_loop_decomposition
from torch.utils import _pytree

from tools.zoo.catalog import MODELS, Model
from tools.zoo.examples import Arrays, load_arrays, relative_error, save_examples
from tools.zoo.torch_models import build, make_inputs


def example_tensors(model: Model) -> tuple[torch.Tensor, ...]:
    """PyTorch fixes any size that is 1 in the example, so a dynamic batch is exported from the second one."""
    stem = "alt_in" if any(model.shape[axis] == 1 for axis in model.dynamic_axes) else "in"
    return tuple(map(torch.from_numpy, load_arrays(model.arrays(stem))))


def _run(module: nn.Module, inputs: Arrays) -> list[np.ndarray]:
    return [tensor.numpy() for tensor in _pytree.tree_leaves(module(*map(torch.from_numpy, inputs)))]


def _require_dynamic(exported: nn.Module, model: Model) -> None:
    """Exporters can bake sizes in silently, and no converter could then match at another size."""
    error = relative_error(_run(exported, load_arrays(model.arrays("new_in"))), load_arrays(model.arrays("new_out")))
    if error > model.tolerance:
        raise ValueError(f"PyTorch's own export is off by {error:.1e} at {model.new_shape}")


def _save_pt(module: nn.Module, model: Model, path: Path) -> None:
    traced = torch.jit.trace(module, example_tensors(model), check_trace=False)
    if model.new_shape:
        _require_dynamic(traced, model)
    traced.save(str(path))


def _dynamic_shapes(model: Model) -> list[dict[int, Any]] | None:
    axes = dict.fromkeys(model.dynamic_axes, torch.export.Dim.DYNAMIC)
    return [axes] * len(model.arrays("in")) if axes else None


def _save_pt2(module: nn.Module, model: Model, path: Path) -> None:
    # By default PyTorch infers an LSTM's output shape by unrolling it, which fixes the length.
    with register_lstm_while_loop_decomposition() if model.dynamic_axes else nullcontext():
        program = torch.export.export(module, example_tensors(model), dynamic_shapes=_dynamic_shapes(model))
    if model.new_shape:
        _require_dynamic(program.module(), model)
    torch.export.save(program, path)


def _save_onnx(module: nn.Module, model: Model, path: Path) -> None:
    inputs, shapes = example_tensors(model), _dynamic_shapes(model)
    torch.onnx.export(module, inputs, path, dynamic_shapes=shapes, external_data=False, verbose=False)


_SAVERS = {"pt": _save_pt, "pt2": _save_pt2, "onnx": _save_onnx}


@torch.no_grad()
def _export(model: Model, sources: list[str]) -> None:
    module = build(model)
    model.folder.mkdir(parents=True, exist_ok=True)
    if model.arrays("out"):
        # Also leaves caches that depend on the input size, such as YOLO's anchors, as a first export found them.
        error = relative_error(_run(module, load_arrays(model.arrays("in"))), load_arrays(model.arrays("out")))
        if error > model.tolerance / 10:
            raise ValueError(f"the model no longer gives its cached outputs; delete {model.folder}")
    else:
        save_examples(model, partial(make_inputs, model), partial(_run, module))
    for source in sources:
        start = time.perf_counter()
        try:
            with tempfile.TemporaryDirectory(dir=model.folder) as scratch:
                path = Path(scratch, model.file(source).name)
                _SAVERS[source](module, model, path)
                path.replace(model.file(source))
            print(f"{model.name}: wrote {path.name} in {time.perf_counter() - start:.0f} s")
        except Exception:
            print(f"{model.name}: cannot export {source}\n{traceback.format_exc(-4)}", file=sys.stderr)


def main() -> None:
    for job in sys.argv[1:]:
        name, _, sources = job.partition(":")
        try:
            _export(MODELS[name], [source for source in sources.split(",") if source in _SAVERS])
        except Exception:
            print(f"{name}: cannot build\n{traceback.format_exc(-4)}", file=sys.stderr)


if __name__ == "__main__":
    main()

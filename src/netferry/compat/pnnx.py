"""`export` and `convert` with the arguments, file names and defaults of pnnx's Python package."""

from __future__ import annotations

import os
import runpy
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from netferry.api.report import Result
from netferry.api.source import Source
from netferry.api.specs import as_sequence
from netferry.compat._delivery import deliver
from netferry.errors import InputError, VerificationError

__all__ = ["convert", "export"]

PathLike = str | os.PathLike[str]
_ENDINGS = {
    "pnnxparam": ".pnnx.param",
    "pnnxbin": ".pnnx.bin",
    "pnnxpy": "_pnnx.py",
    "pnnxonnx": ".pnnx.onnx",
    "ncnnparam": ".ncnn.param",
    "ncnnbin": ".ncnn.bin",
    "ncnnpy": "_ncnn.py",
}


def export(
    model: Any,
    ptpath: PathLike,
    inputs: Any = None,
    inputs2: Any = None,
    input_shapes: Any = None,
    input_types: Any = None,
    input_shapes2: Any = None,
    input_types2: Any = None,
    device: str | None = None,
    customop: Any = None,
    moduleop: Any = None,
    optlevel: int | None = None,
    pnnxparam: PathLike | None = None,
    pnnxbin: PathLike | None = None,
    pnnxpy: PathLike | None = None,
    pnnxonnx: PathLike | None = None,
    ncnnparam: PathLike | None = None,
    ncnnbin: PathLike | None = None,
    ncnnpy: PathLike | None = None,
    check_trace: bool = True,
    fp16: bool = True,
) -> Any:
    """Convert a module to PNNX, ONNX and ncnn files named after `ptpath`, and return the PNNX module.

    The results are compared with eager PyTorch whatever `check_trace` is; that applies to the trace saved as `ptpath`.
    """
    paths = dict(zip(_ENDINGS, (pnnxparam, pnnxbin, pnnxpy, pnnxonnx, ncnnparam, ncnnbin, ncnnpy)))
    examples = _examples(inputs, input_shapes, input_types), _examples(inputs2, input_shapes2, input_types2)
    result = _run(model, Path(ptpath), *examples, paths, device, customop, moduleop, optlevel, fp16)
    _save_trace(model, Path(ptpath), examples[0], check_trace)
    return _module_of(result)


def convert(
    ptpath: PathLike,
    inputs: Any = None,
    inputs2: Any = None,
    input_shapes: Any = None,
    input_types: Any = None,
    input_shapes2: Any = None,
    input_types2: Any = None,
    device: str | None = None,
    customop: Any = None,
    moduleop: Any = None,
    optlevel: int | None = None,
    pnnxparam: PathLike | None = None,
    pnnxbin: PathLike | None = None,
    pnnxpy: PathLike | None = None,
    pnnxonnx: PathLike | None = None,
    ncnnparam: PathLike | None = None,
    ncnnbin: PathLike | None = None,
    ncnnpy: PathLike | None = None,
    fp16: bool = True,
) -> Any:
    """Convert a model file to PNNX, ONNX and ncnn files beside it. Returns the PNNX module, or None without PyTorch."""
    paths = dict(zip(_ENDINGS, (pnnxparam, pnnxbin, pnnxpy, pnnxonnx, ncnnparam, ncnnbin, ncnnpy)))
    examples = _examples(inputs, input_shapes, input_types), _examples(inputs2, input_shapes2, input_types2)
    return _module_of(_run(ptpath, Path(ptpath), *examples, paths, device, customop, moduleop, optlevel, fp16))


def _run(
    model: Any,
    named_after: Path,
    inputs: Sequence[Any],
    inputs2: Sequence[Any],
    paths: Mapping[str, PathLike | None],
    device: str | None,
    customop: Any,
    moduleop: Any,
    optlevel: int | None,
    fp16: bool,
) -> Result:
    if customop:
        raise InputError(
            "customop loads a compiled library, and netferry runs no such code. "
            "Describe the op in a Python file, and use `netferry convert --plugin FILE`."
        )
    if device not in (None, "cpu", "gpu") or optlevel not in (None, 0, 1, 2):
        raise InputError(f"device is {device!r} and optlevel is {optlevel!r}. Use cpu or gpu, and 0, 1 or 2.")
    notices = []
    if device == "gpu":
        notices.append("device=gpu has no effect: converting does not run the model, and the check runs on the CPU.")
    if optlevel in (0, 1):
        notices.append(
            f"optlevel={optlevel} is not honoured for the ncnn and ONNX files, which are always optimised. "
            "The PNNX files keep the layers and weights unfused."
        )
    classes = [name for item in as_sequence(moduleop) for name in item.split(",") if name]
    if classes:
        from netferry.rewrite.modules import uncalled_classes

        source = Source(model, inputs, inputs2)
        with source.evaluating():
            unused = uncalled_classes(source.read(), classes)
        notices += [f"moduleop {name} has no effect: the model does not call that class." for name in unused]
        classes = [name for name in classes if name not in unused]
    # As in pnnx, so that the scripts can be imported.
    stem = named_after.stem.replace("-", "_")
    destinations = {
        ending: Path(paths.get(key) or named_after.parent / (stem + ending)) for key, ending in _ENDINGS.items()
    }
    destinations[".onnx"] = destinations.pop(".pnnx.onnx")
    destinations[".report.json"] = destinations[".ncnn.param"].parent / f"{stem}.report.json"
    sources = [Path(model)] if isinstance(model, (str, os.PathLike)) else []
    settings = {"inputs": inputs, "inputs2": inputs2, "module_ops": classes, "precision": "fp16" if fp16 else "fp32"}
    try:
        return deliver(model, destinations, notices, sources, to=("pnnx", "onnx", "ncnn"), **settings)
    except VerificationError as error:
        advice = "The options named above belong to `netferry convert`." + " To keep fp32 here, pass fp16=0." * bool(
            fp16
        )
        raise VerificationError(f"{error}\n{advice}", error.report) from None


def _examples(tensors: Any, shapes: Any, types: Any) -> list[Any]:
    """Real tensors win over shapes, which then only have to agree with them."""
    shapes = [shapes] if shapes and isinstance(shapes[0], int) else as_sequence(shapes)
    types, tensors = as_sequence(types), as_sequence(tensors)
    if types and len(types) != len(shapes or tensors):
        raise InputError(f"{len(types)} input types were given for {len(shapes or tensors)} inputs. Give one for each.")
    if tensors and shapes and [list(tensor.shape) for tensor in tensors] != [list(shape) for shape in shapes]:
        raise InputError("the input shapes differ from those of the example inputs. Give only one of the two.")
    return tensors or [f"{list(shape)}{kind}" for shape, kind in zip(shapes, types or [""] * len(shapes))]


def _save_trace(model: Any, path: Path, examples: Sequence[Any], check_trace: bool) -> None:
    import torch

    try:
        with Source(model, examples).evaluating(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.jit.trace(model, tuple(examples), check_trace=check_trace, strict=False).save(str(path))
    except Exception as error:  # the conversion does not need it, and the newest PyTorch cannot trace
        reason = str(error).partition("\n")[0]
        warnings.warn(f"{path} was not written ({reason}). torch.export.save keeps a model instead.", stacklevel=3)


def _module_of(result: Result) -> Any:
    try:
        script = runpy.run_path(str(result.files[list(_ENDINGS).index("pnnxpy")]))
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        return None
    return script["Model"]().eval()

"""Exporting a live module, so that it is read by the same code as a .pt2 file."""

from __future__ import annotations

import contextlib
import io
import warnings
from typing import Any

import numpy as np
import torch

from netferry.errors import InputError
from netferry.ir import Sym, sizes
from netferry.readers.request import InputSpec, Request


def saved(module: Any, request: Request) -> memoryview:
    """The bytes of the module as a .pt2 file, or as a .pt file if it is TorchScript already."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if isinstance(module, getattr(torch.jit, "ScriptModule", ())):
            torch.jit.save(module, buffer)
        else:
            is_exported = isinstance(module, torch.export.ExportedProgram)
            torch.export.save(module if is_exported else _exported(module, request), buffer)
    return buffer.getbuffer().toreadonly()


def _exported(module: Any, request: Request) -> Any:
    device = next((weight.device for weight in module.parameters()), "cpu")
    examples = tuple(_example(spec).to(device) for spec in request.inputs)
    dynamic = torch.export.ShapesCollection()
    for example, spec in zip(examples, request.inputs):
        dynamic[example] = {axis: torch.export.Dim.AUTO for axis, n in enumerate(spec.shape) if isinstance(n, Sym)}
    is_dynamic = not all(sizes.is_static(spec.shape) for spec in request.inputs)
    # Only registered containers can be saved, so the results leave as a flat tuple.
    hook = module.register_forward_hook(lambda module, args, results: tuple(_tensors_in(results)))
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            for decomposition in _recurrent_decompositions() if is_dynamic else ():
                stack.enter_context(decomposition())
            return torch.export.export(module, examples, dynamic_shapes=dynamic if is_dynamic else None, strict=False)
    except Exception as error:
        lines = "\n".join(str(error).strip().splitlines()[:6])
        raise InputError(
            f"torch.export cannot capture {type(module).__name__}: {type(error).__name__}: {lines}\n"
            "Check that the inputs suit the module. Python code that branches on tensor values needs torch.cond."
        ) from error
    finally:
        hook.remove()


def _example(spec: InputSpec) -> Any:
    """Export takes a size of 1 for a constant, so a dynamic axis is repeated to 2."""
    shape: Any = [sizes.example(size) for size in spec.shape]
    array = np.zeros(shape, spec.dtype or np.float32) if spec.array is None else spec.array
    for axis, size in enumerate(spec.shape):
        if isinstance(size, Sym) and array.shape[axis] == 1:
            array = array.repeat(2, axis)
    return torch.from_numpy(np.array(array, order="C"))


def _recurrent_decompositions() -> list[Any]:
    """Without these, export unrolls a recurrent layer to find its shapes, which fixes the length."""
    try:
        from torch.export import _patches
    except ImportError:
        return []
    names = [f"register_{kind}_while_loop_decomposition" for kind in ("lstm", "gru")]
    return [getattr(_patches, name) for name in names if hasattr(_patches, name)]


def _tensors_in(item: Any) -> list[Any]:
    if isinstance(item, (torch.Tensor, torch.SymInt, int, float)):
        return [item]
    if hasattr(item, "values") and callable(item.values):
        item = list(item.values())
    elif hasattr(item, "__dataclass_fields__"):
        item = [getattr(item, name) for name in item.__dataclass_fields__]
    return [tensor for part in item for tensor in _tensors_in(part)] if isinstance(item, (list, tuple)) else []

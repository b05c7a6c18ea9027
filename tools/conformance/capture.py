"""Turns a PyTorch module and its inputs into a Sample."""

import gc
import io
import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from tools.conformance.samples import Sample

_WIDER = {torch.bfloat16: torch.float32, torch.complex32: torch.complex64}  # NumPy lacks these


def prepare_bulk_export() -> None:
    """Set this process up for exporting thousands of tiny models."""
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    torch.export.export(torch.nn.ReLU(), (torch.ones(1),))  # pulls in the lazy imports
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


def to_numpy(value: Any) -> np.ndarray:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value, np.float32 if isinstance(value, float) else None)
    return value.to(_WIDER.get(value.dtype, value.dtype)).numpy(force=True).copy()


def run_eager(module: torch.nn.Module, inputs: Sequence[torch.Tensor]) -> list[np.ndarray]:
    """The flattened outputs. The module gets copies, since it may write to its inputs."""
    with torch.no_grad():
        outputs = module(*(tensor.clone() for tensor in inputs))
    return [to_numpy(leaf) for leaf in pytree.tree_leaves(outputs) if leaf is not None]


def export_into(sample: Sample, module: torch.nn.Module, inputs: Sequence[torch.Tensor]) -> None:
    program = torch.export.export(module, tuple(tensor.clone() for tensor in inputs))
    buffer = io.BytesIO()
    torch.export.save(program, buffer)
    sample.model, sample.format = buffer.getvalue(), "pt2"
    graphs = [part.graph for part in program.graph_module.modules() if isinstance(part, torch.fx.GraphModule)]
    targets = {node.target for graph in graphs for node in graph.nodes}
    sample.schemas = sorted(str(target._schema) for target in targets if isinstance(target, torch._ops.OpOverload))


def trace_into(sample: Sample, module: torch.nn.Module, inputs: Sequence[torch.Tensor]) -> None:
    with torch.no_grad():
        traced = torch.jit.trace(module, tuple(tensor.clone() for tensor in inputs), check_trace=False)
    buffer = io.BytesIO()
    torch.jit.save(traced, buffer)
    sample.model, sample.format = buffer.getvalue(), "pt"


def randomise_weights(module: torch.nn.Module) -> None:
    """Replace weights that start as all ones or all zeros, which would hide a converter that drops them."""
    with torch.no_grad():
        for name, tensor in (*module.named_parameters(), *module.named_buffers()):
            if tensor.is_floating_point() and tensor.numel() and tensor.min() == tensor.max():
                if name.endswith(("running_var", "weight")):
                    tensor.uniform_(0.5, 1.5)
                else:
                    tensor.uniform_(-0.5, 0.5)

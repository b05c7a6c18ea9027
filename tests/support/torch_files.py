"""Saving a PyTorch module in each format, and checking what is read back against eager PyTorch."""

import copy
import warnings

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from netferry import readers
from netferry.ops import evaluate
from tests.support.runtime import assert_close


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def randn(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape)))


def cloned(inputs):
    return tree_map_only(torch.Tensor, torch.clone, tuple(inputs))


def save(model, inputs, kind, folder, **options):
    """`kind` is traced, scripted, frozen, exported or functional. The model may be a plain function."""
    path = folder / ("model.pt2" if kind in ("exported", "functional") else "model.pt")
    is_module = isinstance(model, torch.nn.Module)
    module = copy.deepcopy(model).eval() if is_module else Calls(model).eval()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        if kind == "traced":
            torch.jit.trace(module, cloned(inputs), check_trace=False, strict=False).save(path)
        elif kind == "scripted":
            torch.jit.script(module if is_module else model).save(str(path))
        elif kind == "frozen":
            torch.jit.freeze(torch.jit.script(module)).save(path)
        else:
            program = torch.export.export(module, cloned(inputs), **options)
            torch.export.save(program.run_decompositions({}) if kind == "functional" else program, path)
    return path


def read(path, *shapes):
    return readers.read(path, readers.Request([readers.InputSpec(tuple(shape)) for shape in shapes]))


def request_for(inputs):
    arrays = [x.numpy() for x in tree_leaves(inputs)]
    return readers.Request([readers.InputSpec(x.shape, x.dtype, array=x) for x in arrays])


def assert_matches(graph, model, inputs):
    with torch.no_grad():
        eager = copy.deepcopy(model).eval() if isinstance(model, torch.nn.Module) else model
        expected = [np.asarray(x) for x in tree_leaves(eager(*cloned(inputs))) if x is not None]
    assert_close(evaluate(graph, [x.numpy() for x in tree_leaves(inputs)]), expected, 1e-5)


def check(model, inputs, kind, folder, **options):
    path = save(model, inputs, kind, folder, **options)
    graph = readers.read(path, request_for(inputs) if kind in ("scripted", "frozen") else None)
    assert_matches(graph, model, inputs)
    return graph


def gaps(graph):
    return {(node.origin.op, node.origin.path): node.attrs.reason for node in graph if node.op.name == "opaque"}

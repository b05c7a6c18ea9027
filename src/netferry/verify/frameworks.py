"""Running a source model in its own framework. A file is only ever loaded this way in the child process."""

from __future__ import annotations

import functools
import itertools
import os
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from netferry.verify.runtimes import onnx_feed, onnx_session

Arrays = Sequence[np.ndarray]


def run_module(module: Any, inputs: Arrays) -> list[np.ndarray]:
    """A PyTorch module's outputs, flattened in order."""
    import torch

    with torch.no_grad():
        return flattened(module(*_torch_inputs(module, inputs)))


def _torch_inputs(module: Any, inputs: Arrays) -> list[Any]:
    import torch

    weight = next(itertools.chain(module.parameters(), module.buffers()), torch.zeros(()))
    # The copy keeps a module that writes to its input from changing the example.
    tensors = [torch.from_numpy(np.array(array)).to(weight.device) for array in inputs]
    return [x.bfloat16() if weight.dtype == torch.bfloat16 and x.is_floating_point() else x for x in tensors]


def flattened(result: Any) -> list[np.ndarray]:
    import torch
    from torch.utils._pytree import tree_leaves

    leaves = [torch.as_tensor(leaf) for leaf in tree_leaves(result) if isinstance(leaf, (torch.Tensor, int, float))]
    return [np.array((x.float() if x.dtype == torch.bfloat16 else x).detach().cpu().numpy()) for x in leaves]


def pytorch(path: str, inputs: Arrays) -> list[np.ndarray]:
    import torch
    from torch.utils._pytree import tree_unflatten

    with zipfile.ZipFile(path) as archive:
        scripted = any(name.endswith("constants.pkl") for name in archive.namelist())
    with open(path, "rb") as file:
        if scripted and not hasattr(torch.jit, "load"):
            raise RuntimeError(f"PyTorch {torch.__version__} cannot load TorchScript")
        if scripted:
            return run_module(torch.jit.load(file, map_location="cpu").eval(), inputs)
        program = torch.export.load(file)
    module = program.module()
    tensors = iter(_torch_inputs(module, inputs))
    given = [spec.arg for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
    leaves = [argument.value if hasattr(argument, "value") else next(tensors) for argument in given]
    arguments, keywords = tree_unflatten(leaves, program.call_spec.in_spec)
    with torch.no_grad():
        return flattened(module(*arguments, **keywords))


def paddle(path: str, inputs: Arrays) -> list[np.ndarray]:
    from paddle import inference

    weights = os.path.splitext(path)[0] + ".pdiparams"
    config = inference.Config(path, weights if os.path.exists(weights) else "")
    config.disable_gpu()
    config.disable_glog_info()
    config.disable_mkldnn()
    config.switch_ir_optim(False)
    predictor = inference.create_predictor(config)
    for name, array in zip(predictor.get_input_names(), inputs, strict=True):
        predictor.get_input_handle(name).copy_from_cpu(np.array(array))
    predictor.run()
    return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]


def mindspore(path: str, inputs: Arrays) -> list[np.ndarray]:
    import mindspore as ms

    def leaves(result: Any) -> list[Any]:
        return [leaf for part in result for leaf in leaves(part)] if isinstance(result, (list, tuple)) else [result]

    ms.set_context(mode=ms.GRAPH_MODE)
    return [leaf.asnumpy() for leaf in leaves(ms.nn.GraphCell(ms.load(path))(*map(ms.Tensor, inputs)))]


@functools.lru_cache(1)
def _plain_session(path: str) -> Any:
    return onnx_session(path, optimize=False)


def onnx(path: str, inputs: Arrays) -> list[np.ndarray]:
    session = _plain_session(path)
    results = session.run(None, onnx_feed(session, inputs))
    return [np.asarray(item) for result in results for item in (result if isinstance(result, list) else [result])]

"""Running a source model in its own framework. A file is only ever loaded this way in the child process."""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
import os
import zipfile
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import engines, noise

if TYPE_CHECKING:
    import torch

    Arrays = Sequence[np.ndarray]
    # Readies a call: undoes what earlier ones did to the module, and makes its arguments from a tensor for each input.
    Arrange = Callable[[Sequence[torch.Tensor]], tuple[Sequence[object], dict[str, object]]]


def run_module(module: torch.nn.Module, inputs: Arrays, arrange: Arrange | None = None) -> list[np.ndarray]:
    """The outputs of a PyTorch module or exported program, flattened in order."""
    import torch
    from torch.utils._pytree import tree_unflatten

    arguments, keywords = _torch_inputs(module, inputs), dict[str, object]()
    if arrange is not None:
        arguments, keywords = arrange(arguments)
    if isinstance(module, torch.export.ExportedProgram):
        tensors = iter(arguments)
        given = [spec.arg for spec in module.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
        leaves = [argument.value if hasattr(argument, "value") else next(tensors) for argument in given]
        arguments, keywords = tree_unflatten(leaves, module.call_spec.in_spec)
        module = module.module()
    with torch.no_grad():
        return _flattened(module(*arguments, **keywords))


def run_stream(
    module: torch.nn.Module, calls: Sequence[Arrays], names: Sequence[str], arranges: Sequence[Arrange | None]
) -> list[list[np.ndarray]]:
    """After each call, the outputs and what the module holds under these names."""
    return [
        [*run_module(module, inputs, arrange), *(_flattened(_held(module, name))[0] for name in names)]
        for inputs, arrange in zip(calls, arranges)
    ]


def _held(owner: Any, path: str) -> object:
    import torch

    if isinstance(owner, torch.export.ExportedProgram):
        return {**owner.constants, **owner.state_dict}[path]
    owner = getattr(owner, "netferry_inner", owner)
    while path:
        if isinstance(owner, Mapping):
            # A key may hold dots of its own.
            key = max((key for key in owner if f"{path}.".startswith(f"{key}.")), key=lambda key: len(str(key)))
            owner, path = owner[key], path[len(str(key)) + 1 :]
        else:
            step, _, path = path.partition(".")
            owner = getattr(owner, step) if hasattr(owner, step) else owner[int(step)]
    return owner


def module_rankings(
    module: torch.nn.Module, inputs: Arrays, arrange: Arrange | None = None
) -> tuple[list[np.ndarray], list[tuple[np.ndarray, np.ndarray]]]:
    """The outputs, and the operand and the indices of each top-k and sort on the way to them."""
    outputs, calls = module_calls(module, inputs, arrange, ("topk", "sort"))
    return outputs, [(scores, indices) for scores, _, indices in calls]


def module_calls(
    module: torch.nn.Module, inputs: Arrays, arrange: Arrange | None, ops: Sequence[str]
) -> tuple[list[np.ndarray], list[list[np.ndarray]]]:
    """The outputs, and the first operand and the results of each call of these ATen ops."""
    from torch.utils._python_dispatch import TorchDispatchMode

    calls = []

    class Listening(TorchDispatchMode):
        def __torch_dispatch__(self, function: Any, types: object, args: Any = (), kwargs: Any = None) -> object:
            result = function(*args, **kwargs or {})
            if function.overloadpacket.__name__ in ops:
                calls.append([x.clone() for x in (args[0], *(result if isinstance(result, tuple) else [result]))])
            return result

    with Listening():
        outputs = run_module(module, inputs, arrange)
    return outputs, list(map(_flattened, calls))


def module_results(module: torch.nn.Module, inputs: Arrays, arrange: Arrange | None = None) -> dict[str, np.ndarray]:
    """By path, the result of each submodule that is called once and gives one tensor."""
    calls: dict[str, list[list[np.ndarray]]] = {}

    def record(path: str, part: object, arguments: object, result: object) -> None:
        calls.setdefault(path, []).append(_flattened(result))

    with contextlib.ExitStack() as hooks:
        for path, part in module.named_modules() if hasattr(module, "named_modules") else ():
            with contextlib.suppress(RuntimeError):  # TorchScript takes no hooks.
                hooks.enter_context(part.register_forward_hook(functools.partial(record, path)))
        run_module(module, inputs, arrange)
    return {path: results[0][0] for path, results in calls.items() if len(results) == len(results[0]) == 1}


def _torch_inputs(module: torch.nn.Module, inputs: Arrays) -> Sequence[torch.Tensor]:
    import torch

    weight = next(itertools.chain(module.parameters(), module.buffers()), torch.zeros(()))
    # The copy keeps a module that writes to its input from changing the example.
    return [torch.from_numpy(np.array(array)).to(weight.device) for array in inputs]


def _flattened(result: Any) -> list[np.ndarray]:
    import torch

    if isinstance(result, (torch.Tensor, int, float)):
        tensor = torch.as_tensor(result).detach().cpu().resolve_conj().resolve_neg()
        return [np.array((tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy())]
    if callable(getattr(result, "values", None)):
        result = list(result.values())
    elif hasattr(result, "__dataclass_fields__"):
        result = [getattr(result, name) for name in result.__dataclass_fields__]
    return [array for part in result for array in _flattened(part)] if isinstance(result, (list, tuple)) else []


def with_flat_inputs(module: torch.nn.Module, call: Any) -> torch.nn.Module:
    """A TorchScript module's method, as a module that takes one tensor for each input. With no `call`, the module."""
    import torch

    def filled(item: Any, tensors: Sequence[torch.Tensor]) -> object:
        match item:
            case {"tensor": position}:
                return tensors[position]
            case {"number": position}:
                return tensors[position].item()
            case {"dict": pairs}:
                return {key: filled(part, tensors) for key, part in pairs}
            case {"list": parts} | {"tuple": parts}:
                return (list if "list" in item else tuple)(filled(part, tensors) for part in parts)
        return item

    class Method(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.netferry_inner = module

        def forward(self, *tensors: torch.Tensor) -> object:
            # Hooks run only if the module itself is called.
            steps = f"netferry_inner.{call['method']}".removesuffix(".forward").split(".")
            method: Any = functools.reduce(getattr, steps, self)
            given = {name: filled(item, tensors) for name, item in call["arguments"].items()}
            return method(*[given.pop(name) for name in list(given)[: call["positional"]]], **given)

    return module if call is None else Method()


def pytorch(path: str, inputs: Arrays, tables: noise.Tables | None = None, call: object = None) -> list[np.ndarray]:
    module = _loaded(path, call)
    with noise.fed_to_torch(tables), engines.exact_in_torch(_mentions(path, b"ops.quantized.")):
        return run_module(module, inputs)


def pytorch_stream(
    path: str, calls: Sequence[Arrays], names: Sequence[str], tables: noise.Tables | None, call: object
) -> list[list[np.ndarray]]:
    module = _loaded(path, call)
    with noise.fed_to_torch(tables), engines.exact_in_torch(_mentions(path, b"ops.quantized.")):
        return run_stream(module, calls, names, [None] * len(calls))


def _mentions(path: str, text: bytes) -> bool:
    """Whether the code in a PyTorch file does."""
    with zipfile.ZipFile(path) as archive:
        return any(text in archive.read(name) for name in archive.namelist() if name.endswith((".py", ".json")))


def _loaded(path: str, call: object) -> torch.nn.Module:
    import torch

    with zipfile.ZipFile(path) as archive:
        scripted = any(name.endswith("constants.pkl") for name in archive.namelist())
    if _mentions(path, b"ops.torchvision."):
        importlib.import_module("torchvision")
    if scripted and not hasattr(torch.jit, "load"):
        raise RuntimeError(f"PyTorch {torch.__version__} cannot load TorchScript")
    with open(path, "rb") as file:
        module = torch.jit.load(file, map_location="cpu").eval() if scripted else torch.export.load(file)
    return with_flat_inputs(module, call)


def paddle(path: str, inputs: Arrays) -> list[np.ndarray]:
    from paddle import inference, to_tensor

    weights = os.path.splitext(path)[0] + ".pdiparams"
    config = inference.Config(path, weights if os.path.exists(weights) else "")
    config.disable_gpu()
    config.disable_glog_info()
    config.disable_mkldnn()
    config.switch_ir_optim(False)
    predictor = inference.create_predictor(config)
    # Unlike the predictor's handles, tensors may be complex.
    return [y.numpy() for y in predictor.run([to_tensor(np.array(x)) for x in inputs])]


def mindspore(path: str, inputs: Arrays) -> list[np.ndarray]:
    import mindspore as ms

    def leaves(result: object) -> list[ms.Tensor]:
        return [leaf for part in result for leaf in leaves(part)] if isinstance(result, (list, tuple)) else [result]

    ms.set_context(mode=ms.GRAPH_MODE)
    return [leaf.asnumpy() for leaf in leaves(ms.nn.GraphCell(ms.load(path))(*map(ms.Tensor, inputs)))]

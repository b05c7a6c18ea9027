"""Keeping PyTorch's quantised layers exact. Without VNNI, its x86 engines saturate on inputs of all 8 bits."""

from __future__ import annotations

import contextlib
import copy
import functools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

_PACKED = ("LinearPackedParamsBase", "Conv2dPackedParamsBase", "Conv3dPackedParamsBase")
_HIGHEST_SAFE_LEVEL = 127


def exact_in_torch(is_quantized: bool = True) -> contextlib.AbstractContextManager[object]:
    """Within it, a call that could saturate on this CPU goes to PyTorch's QNNPACK engine, which widens its levels."""
    if not is_quantized or not _saturates():
        return contextlib.nullcontext()
    from torch.utils._python_dispatch import TorchDispatchMode

    class Rerouting(TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> object:
            if func.namespace == "quantized" and _may_saturate(func, args):
                # A layer that QNNPACK lacks stays where it is. Weights are packed for the engine as they are copied.
                with contextlib.suppress(RuntimeError), _engine("qnnpack"):
                    return func(*(copy.deepcopy(x) if _is_packed(x) else x for x in args), **kwargs or {})
            return func(*args, **kwargs or {})

    return Rerouting()


@contextlib.contextmanager
def _engine(name: str) -> Iterator[None]:
    import torch

    settings = torch.backends.quantized
    before, settings.engine = settings.engine, name
    try:
        yield
    finally:
        settings.engine = before


@functools.cache
def _saturates() -> bool:
    """Whether it does on the largest levels, and there is an engine to turn to."""
    import torch

    if not {"fbgemm", "qnnpack"} <= set(torch.backends.quantized.supported_engines):
        return False
    ones = torch.ones(4, 4)
    with _engine("fbgemm"), warnings.catch_warnings(action="ignore"):
        weight = torch.ops.quantized.linear_prepack(torch.quantize_per_tensor(ones, 1 / 127, 0, torch.qint8))
        return bool(torch.ops.quantized.linear_dynamic(ones, weight).min() < 3.9)


def _is_packed(item: Any) -> bool:
    import torch

    return isinstance(item, torch.ScriptObject) and item._type().name() in _PACKED


def _may_saturate(func: Any, args: Sequence[Any]) -> bool:
    import torch

    if not any(map(_is_packed, args)) or not isinstance(x := args[0], torch.Tensor) or not x.numel():
        return False
    if x.is_quantized:
        return bool(x.int_repr().max() > _HIGHEST_SAFE_LEVEL)
    given = dict(zip((argument.name for argument in func._schema.arguments), args))
    return not given.get("reduce_range") and "fp16" not in func.name()

"""What a live module holds, so that running it can be undone."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

# A forward seldom writes to a parameter, so large models do not pay for a second copy of theirs.
_COPIED_PARAMETER_BYTES = 64 << 20
# Of a module's own bookkeeping only these are state. The rest is hooks, which the conversion adds and removes itself.
REGISTRIES = ("_parameters", "_buffers", "_modules")
BOOKKEEPING = vars(torch.nn.Module()).keys() - {*REGISTRIES, "training"}
PLAIN = (bool, int, float, str, type(None))
Container = dict[Any, object] | list[object] | set[object] | deque[object]
QUANTIZED_LAYERS = "torch.ao.nn.quantized", "torch.ao.nn.intrinsic.quantized"


class State:
    """The contents of every container and object that the module reaches, and with `data` of its tensors too."""

    def __init__(self, module: object, data: bool = True) -> None:
        self._containers: list[tuple[str, Container, Container]] = []
        self._undo: list[Callable[[], object]] = []
        tensors = list(self._walk(module))
        budget = _COPIED_PARAMETER_BYTES
        for item in sorted(tensors, key=lambda item: item.nbytes) if data else ():
            is_parameter = isinstance(item, torch.nn.Parameter)
            budget -= item.nbytes * is_parameter
            self._undo.append(_keeper(item, copied=budget >= 0 or not is_parameter))

    def restore(self) -> None:
        for _, container, saved in self._containers:
            if _differences(container, saved):
                container.clear()
                refill: Callable[[Any], None] = (
                    container.update if isinstance(container, (dict, set)) else container.extend
                )
                refill(saved)
        for undo in self._undo:
            undo()

    def changed(self) -> list[str]:
        """The paths of the attributes that were assigned since, or whose containers were edited."""
        paths = []
        for path, container, saved in self._containers:
            keys = _differences(container, saved) if path else []
            paths += [f"{path}{key}" if path.endswith(".") else path for key in keys]
        return list(dict.fromkeys(paths))

    def _walk(self, module: object) -> Iterator[torch.Tensor | np.ndarray]:
        pending: list[tuple[str, Any]] = [("self", module)]
        # Holding the items keeps their ids from being used again.
        seen: dict[int, object] = {}
        while pending:
            path, item = pending.pop()
            if type(item) in PLAIN or id(item) in seen:
                continue
            seen[id(item)] = item
            if type(item) is np.ndarray or (type(item) in (torch.Tensor, torch.nn.Parameter) and _is_dense(item)):
                yield item
            elif _is_script(item):
                pending += [("", part) for part in self._script_attributes(item._c)]
            elif isinstance(item, torch.export.ExportedProgram):
                pending += [("", item.state_dict), ("", item.constants)]
            elif isinstance(item, (dict, list, set, deque, tuple)):
                parts = list(item.values() if isinstance(item, dict) else item)
                if not isinstance(item, tuple):
                    self._containers.append((path, item, dict(item) if isinstance(item, dict) else parts))
                pending += [(path, part) for part in parts]
            elif holds_state(item):
                pending += self._attributes(path, item)

    def _attributes(self, path: str, owner: object) -> Iterator[tuple[str, object]]:
        # PyTorch's own layers assign only what they derive from their weights, which is not worth a word.
        prefix, is_quiet = f"{path}.", not path or type(owner).__module__.startswith("torch.")
        self._containers.append(("" if is_quiet else prefix, vars(owner), dict(vars(owner))))
        for name, part in vars(owner).items():
            if name in REGISTRIES and isinstance(part, dict):
                self._containers.append(("" if is_quiet else prefix, part, dict(part)))
                yield from ((f"{prefix}{key}", member) for key, member in part.items())
            elif name not in BOOKKEEPING:
                yield "" if is_quiet else f"{prefix}{name}", part

    def _script_attributes(self, module: Any) -> Iterator[object]:
        """TorchScript keeps them in C++, and hands out copies of its lists."""
        for name, value in torch._C._jit_debug_module_iterators(module)["named_attributes"]:
            if isinstance(value, torch._C.ScriptModule):
                yield from self._script_attributes(value)
            elif isinstance(value, (torch.Tensor, list, tuple, dict, *PLAIN)):
                self._undo.append(lambda name=name, value=value: module.setattr(name, value))  # type: ignore[misc]
                yield value


def holds_state(item: object) -> bool:
    """Modules and the user's own objects do. Loggers, locks, classes and the like are shared with the program."""
    if isinstance(item, torch.nn.Module):
        # A lazy module changes its class at the first call, which cannot be undone.
        return not isinstance(item, torch.nn.modules.lazy.LazyModuleMixin)
    package = str(type(item).__module__).partition(".")[0]
    is_foreign = package == "torch" or (package in sys.stdlib_module_names and package != "types")
    return not is_foreign and not isinstance(item, (type, torch.Tensor)) and hasattr(item, "__dict__")


def _is_script(item: object) -> bool:
    return isinstance(item, getattr(torch.jit, "ScriptModule", ()))


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_meta or tensor.is_nested or tensor.is_quantized)


def _differences(container: Container, saved: Container) -> list[object]:
    """The keys or positions that hold something else now."""
    now, old = (part if isinstance(part, dict) else dict(enumerate(part)) for part in (container, saved))
    return [key for key in {**now, **old} if key not in now or key not in old or not _same(now[key], old[key])]


def _same(new: object, old: object) -> bool:
    return new is old or (type(new) is type(old) and type(new) in PLAIN and new == old)


def _keeper(item: torch.Tensor | np.ndarray, copied: bool) -> Callable[[], object]:
    """Going through `data` leaves autograd's version counter alone."""
    if isinstance(item, np.ndarray):
        array = item.copy()
        return lambda: np.copyto(item, array) if item.flags.writeable else None
    memory = item.data
    saved = memory.clone() if copied else None

    def undo() -> None:
        with torch.inference_mode(memory.is_inference()):
            if not item.is_set_to(memory):
                item.data = memory
            # NaN never equals itself, and a broadcast tensor cannot have been written to.
            if saved is not None and 0 not in memory.stride() and not torch.equal(memory, saved):
                memory.copy_(saved)

    return undo

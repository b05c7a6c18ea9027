"""The state of a live module, in whatever attributes it keeps that.

Export records writes to buffers, and little else. So a few real calls show what changes, and for the capture that
is moved in and out of buffers of our own, around each call.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import _pytree as pytree

from netferry.errors import InputError, listed
from netferry.readers.pytorch.carrier import FIXED_FORM, refusal
from netferry.readers.pytorch.state import BOOKKEEPING, PLAIN, REGISTRIES, State, holds_state
from netferry.readers.request import Request

_CALLS, _ROUNDING = 4, 1e-5
_OWN = "netferry_state_"
_LARGEST_COMPARED_PARAMETER = 1 << 16
_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64}
# Calls the module on the inputs of this number, and gives the tensors that it returns.
Call = Callable[[int], list[object]]


class _Leaf(NamedTuple):
    """`mark` is equal for as long as nothing is written to the item."""

    item: object
    mark: object


class _Attribute(NamedTuple):
    """An attribute at one moment: how its containers nest, and by name what they hold."""

    owner: object
    name: str
    outline: Any
    leaves: dict[str, _Leaf]

    def holder(self) -> dict[str, object]:
        own = vars(self.owner)
        return next((own[kind] for kind in REGISTRIES if self.name in own.get(kind, ())), own)


Moment = dict[str, _Attribute]


def keeps_changing(module: torch.nn.Module, request: Request, call: Call) -> list[str]:
    """The attributes that a second call gives other values. The rest of what a module assigns is mostly a cache."""
    try:
        moments = _watched(module, request, call, 2)[0]
    except InputError:
        return []
    changes = _changes(*moments[1:]).items()
    return [name for name, (old, new) in changes if not _is_equal_tensor(old, new)]


def _is_equal_tensor(old: Any, new: object) -> bool:
    is_alike = isinstance(old, torch.Tensor) and old is not new and _form(old) == _form(new)
    return is_alike and old.layout == torch.strided and torch.equal(old, new)


@contextlib.contextmanager
def in_buffers(module: torch.nn.Module, request: Request, call: Call) -> Iterator[dict[str, str]]:
    """Within the block, the module keeps its state in new buffers. Gives the state's names, by theirs."""
    moments, expected = _watched(module, request, call, _CALLS)
    initial, outer = _initial(moments), request.reset
    carried = [x for x in moments[-1].values() if not initial.keys().isdisjoint(x.leaves)]
    buffers = {name: f"{_OWN}{index}" for index, name in enumerate(initial)}
    try:
        for name, buffer in buffers.items():
            module.register_buffer(buffer, initial[name])
        with _moving(module, carried, buffers):
            request.reset = State(module).restore
            if not (repeats := _repeats(module, request, call, expected)):
                _set_flags(moments, initial)
                request.reset = State(module).restore
            if not repeats and not _repeats(module, request, call, expected):
                others = (name for pair in itertools.pairwise(moments) for name in _changes(*pair))
                name = next(name for name in (*(x for x in others if x not in initial), *initial, "self"))
                problem = "the module acts otherwise if each call starts from a copy of its tensors alone"
                raise refusal(name, problem, f"{FIXED_FORM} Let no other attribute share its memory.")
            yield {buffer: name for name, buffer in buffers.items()}
    except InputError as error:
        leaves = {name: leaf.item for x in carried for name, leaf in x.leaves.items()}
        if numbers := [repr(name) for name in initial if not torch.is_tensor(leaves[name])]:
            raise InputError(f"{error.args[0]}\nWith --stateful, a tensor stands for {listed(numbers)}.") from error
        raise
    finally:
        request.reset = outer
        outer()
        for buffer in buffers.values():
            module._buffers.pop(buffer, None)


def _set_flags(moments: Sequence[Moment], state: Container[str]) -> None:
    """Keep what the first call set to say that it has run."""
    for name, (_, new) in _changes(*moments[:2]).items():
        if name in moments[1] and name not in state and isinstance(new, PLAIN):
            vars(moments[1][name].owner)[moments[1][name].name] = new


def _watched(
    module: torch.nn.Module, request: Request, call: Call, count: int
) -> tuple[list[Moment], list[list[object]]]:
    """The attributes before the first call and after each, and the calls' results."""
    moments, results = [_moment(module)], []
    try:
        with _seeded():
            for number in range(count):
                results.append(call(number))
                moments.append(_moment(module))
    except Exception as error:
        raise InputError(
            f"the module fails in call {len(moments)} on the example inputs: {str(error).rstrip('.')}. "
            "Pass real inputs, and make no size dynamic that the state has too."
        ) from error
    finally:
        request.reset()
    return moments, results


@contextlib.contextmanager
def _seeded() -> Iterator[None]:
    with torch.no_grad(), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        yield


def _repeats(module: torch.nn.Module, request: Request, call: Call, expected: Sequence[object]) -> bool:
    """Whether the calls give the same results when only the new buffers last from one to the next."""
    try:
        with _seeded():
            for number, wanted in enumerate(expected):
                results = call(number)
                kept = {name: x.clone() for name, x in module.named_buffers(recurse=False) if name.startswith(_OWN)}
                request.reset()
                for name, tensor in kept.items():
                    module.get_buffer(name).copy_(tensor)
                limits: Any = {"rtol": _ROUNDING, "atol": _ROUNDING, "equal_nan": True, "check_dtype": False}
                torch.testing.assert_close(results, wanted, **limits)
    except Exception:
        return False
    finally:
        request.reset()
    return True


def _moment(module: torch.nn.Module) -> Moment:
    found: Moment = {}
    pending, seen = [("", module)], {id(module)}
    for prefix, owner in pending:
        own = {name: x for name, x in vars(owner).items() if name not in BOOKKEEPING and name not in REGISTRIES}
        for name, item in itertools.chain(*(vars(owner).get(kind, {}).items() for kind in REGISTRIES), own.items()):
            # PyTorch's own layers assign only what they derive from their weights.
            if name.startswith("_flat_weight") and isinstance(owner, torch.nn.RNNBase):
                continue
            places, outline = pytree.tree_flatten_with_path(item)
            leaves = {".".join([prefix + name, *map(_key, keys)]): part for keys, part in places}
            found[prefix + name] = _Attribute(owner, name, outline, {x: _leaf(part) for x, part in leaves.items()})
            for path, part in leaves.items():
                if id(part) not in seen and not isinstance(part, np.ndarray) and holds_state(part):
                    seen.add(id(part))
                    pending.append((f"{path}.", part))
    return found


def _key(entry: Any) -> str:
    return str(next(getattr(entry, field) for field in ("idx", "key", "name") if hasattr(entry, field)))


def _leaf(item: object) -> _Leaf:
    if isinstance(item, torch.nn.Parameter) and item.numel() > _LARGEST_COMPARED_PARAMETER:
        return _Leaf(item, (item.data_ptr(), 0 if item.is_inference() else item._version))
    if isinstance(item, torch.Tensor) and item.layout == torch.strided and not item.is_quantized:
        # A write through `data` leaves the version alone.
        copy = item.detach().clone(memory_format=torch.contiguous_format)
        data = hash(copy.reshape(-1).resolve_conj().view(torch.uint8).cpu().numpy().tobytes())
        return _Leaf(copy, (_Same(item), 0 if item.is_inference() else item._version, data))
    if isinstance(item, np.ndarray):
        return _Leaf(item, hash(item.tobytes()))
    return _Leaf(item, repr(item) if isinstance(item, (*PLAIN, torch.Size, torch.dtype, torch.device)) else _Same(item))


class _Same:
    """Equal for the same object, which it keeps from being freed."""

    def __init__(self, item: object) -> None:
        self.item = item

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.item is self.item


def _changes(before: Moment, after: Moment) -> dict[str, tuple[object, object]]:
    """By name, what was held and what is. None stands for nothing."""
    old, new = ({name: leaf for x in moment.values() for name, leaf in x.leaves.items()} for moment in (before, after))
    absent = _Leaf(None, repr(None))
    pairs = {name: (old.get(name, absent), new.get(name, absent)) for name in {**new, **old}}
    return {name: (x.item, y.item) for name, (x, y) in pairs.items() if x.mark != y.mark}


def _form(item: object) -> str:
    if isinstance(item, torch.Tensor):
        return f"{str(item.dtype).removeprefix('torch.')}{list(item.shape)}"
    return "nothing" if item is None else f"a Python {type(item).__name__}"


def _initial(moments: Sequence[Moment]) -> dict[str, torch.Tensor]:
    """What the first call creates starts as zeros, and what it widens is broadcast. `_repeats` tests that."""
    first, *later = itertools.starmap(_changes, itertools.pairwise(moments))
    start = {name: leaf.item for x in moments[0].values() for name, leaf in x.leaves.items()}
    found = {name: new for name, (old, new) in first.items() if torch.is_tensor(old) and _form(old) == _form(new)}
    for name, (old, new) in (pair for changes in later for pair in changes.items()):
        if _form(old) != _form(new):
            raise refusal(name, f"it is {_form(old)} after one call, and {_form(new)} after the next", FIXED_FORM)
        if not isinstance(new, (torch.Tensor, *_NUMBERS)):
            raise refusal(name, f"it is {_form(new)}", FIXED_FORM)
        found[name] = new
    initial = {}
    for name, like in found.items():
        tensor = torch.zeros_like(_tensor(like), memory_format=torch.contiguous_format)
        with contextlib.suppress(RuntimeError):
            if isinstance(start.get(name), (torch.Tensor, *_NUMBERS)):
                tensor.copy_(_tensor(start[name]))
        initial[name] = tensor
    return initial


def _tensor(item: Any) -> torch.Tensor:
    return item.detach() if isinstance(item, torch.Tensor) else torch.tensor(item, dtype=_NUMBERS.get(type(item)))


class _Exportable(torch.overrides.TorchFunctionMode):
    """Respells the updates that export loses or fails on: through `data`, and at an index that is a tensor."""

    def __torch_function__(self, function: Any, types: object, args: Any = (), kwargs: Any = None) -> object:
        if function == torch.Tensor.data.__get__:
            return args[0].detach()
        if function == torch.Tensor.data.__set__:
            args[0].copy_(args[1])
        elif function is torch.Tensor.__setitem__ and (indices := _scalar_indices(*args[:2])):
            value = args[2] if torch.is_tensor(args[2]) else args[0].new_full((), args[2])
            while value.dim() >= args[0].dim() and len(value) == 1:
                value = value[0]
            torch.ops.aten.index_put_(args[0], indices, value.to(args[0].dtype))
        else:
            return function(*args, **kwargs or {})
        return None


def _scalar_indices(tensor: torch.Tensor, key: object) -> list[torch.Tensor | None]:
    """An index for each leading axis, if the key takes whole axes but for one 0-d tensor. Else nothing."""
    indices: list[torch.Tensor | None] = []
    for part in (parts := key if isinstance(key, tuple) else (key,)):
        if isinstance(part, torch.Tensor) and part.dim() == 0 and part.dtype in (torch.int32, torch.int64):
            indices.append(part)
        elif part is ...:
            indices += [None] * (tensor.dim() - len(parts) + 1)
        elif isinstance(part, slice) and part.start is part.stop is part.step is None:
            indices.append(None)
        else:
            return []
    return indices if sum(index is not None for index in indices) == 1 else []


@contextlib.contextmanager
def _moving(module: torch.nn.Module, carried: Sequence[_Attribute], buffers: dict[str, str]) -> Iterator[None]:
    """During a call the attributes are plain ones, so that export makes nothing of assignments to them."""
    saved: list[tuple[dict[str, object], dict[str, object]]] = []

    mode = contextlib.ExitStack()

    def enter(*_: object) -> None:
        mode.enter_context(_Exportable())
        for x in carried:
            holder = x.holder()
            saved.extend((part, dict(part)) for part in (holder, vars(x.owner)))
            own = pytree.tree_leaves(holder.pop(x.name, None))
            own = own if len(own) == len(x.leaves) else [leaf.item for leaf in x.leaves.values()]
            parts = [getattr(module, buffers[n]).clone() if n in buffers else part for n, part in zip(x.leaves, own)]
            vars(x.owner)[x.name] = pytree.tree_unflatten(parts, x.outline)

    def leave(module: torch.nn.Module, args: object, results: object) -> None:
        mode.close()
        try:
            for x in carried if results is not None else ():
                for name, part in zip(x.leaves, pytree.tree_leaves(x.holder()[x.name]), strict=True):
                    if name in buffers:
                        getattr(module, buffers[name]).copy_(part if torch.is_tensor(part) else _tensor(part))
        finally:
            while saved:
                part, contents = saved.pop()
                part.clear()
                part.update(contents)

    with module.register_forward_pre_hook(enter, prepend=True), module.register_forward_hook(leave, always_call=True):
        yield

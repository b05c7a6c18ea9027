"""PyTorch's pickles, read through an allow-list. Each name that a pickle may use stands for a builder of plain data."""

from __future__ import annotations

import io
import pickle
import struct
from collections.abc import Callable
from typing import Any, ClassVar

from netferry.errors import InputError
from netferry.formats.archive import Archive
from netferry.readers.pytorch.python_ops import Device
from netferry.readers.pytorch.views import Layout
from netferry.readers.pytorch.weights import Stored

_REAL_STORAGES = ("Byte", "Char", "Short", "Int", "Long", "Half", "Float", "Double")
_STORAGES = (*_REAL_STORAGES, "ComplexHalf", "ComplexFloat", "ComplexDouble", "Bool")
_SCALAR_TYPES: dict[str, int | None] = {
    **{f"{name}Storage": code for code, name in enumerate(_STORAGES)},
    **dict.fromkeys(["QInt8Storage", "QUInt8Storage", "QInt32Storage", "per_tensor_affine", "per_channel_affine"]),
    "BFloat16Storage": 15,
}


class Instance:
    """An object of a class that the file's own code defines. Each such class gets an empty subclass of this."""

    class_name = ""

    def __init__(self, value: Any = None) -> None:
        """A pickle calls the class only for a member of an enum."""
        self.state: Any = {"value": value}

    def __setstate__(self, state: Any) -> None:
        self.state = state


def load(archive: Archive, entry: str, storages: str = "") -> Any:
    """The pickle's content. Its tensors' data lies in entries whose names start with `storages`."""
    content = archive.read(entry)
    try:
        try:
            return _Unpickler(content, archive, entry, storages).load()
        except TypeError:
            return _EnumUnpickler(content, archive, entry, storages).load()
    except (pickle.UnpicklingError, EOFError, MemoryError, struct.error):
        raise archive.damaged(f"{entry} is not a valid pickle") from None


def _tensor(storage: tuple[Archive, str, Any], offset: int, shape: Any, strides: Any, *rest: Any) -> Stored:
    archive, entry, scalar_type = storage
    # The last argument flags a lazy negation or conjugation.
    is_plain = not (len(rest) > 2 and rest[2])
    return Stored(archive, entry, scalar_type if is_plain else None, Layout(tuple(shape), tuple(strides), offset))


def _first(item: Any, *_: Any) -> Any:
    return item


_BUILDERS: dict[tuple[str, str], Callable[..., Any]] = {
    ("torch._utils", "_rebuild_tensor"): _tensor,
    ("torch._utils", "_rebuild_tensor_v2"): _tensor,
    ("torch._utils", "_rebuild_qtensor"): _tensor,
    ("torch._utils", "_rebuild_parameter"): _first,
    ("torch", "device"): lambda *_: Device("cpu"),
    ("torch", "Size"): list,
    ("collections", "OrderedDict"): dict,
    ("builtins", "complex"): complex,
    ("torch.jit._pickle", "restore_type_tag"): _first,
    **{("torch.jit._pickle", f"build_{kind}list"): _first for kind in ("int", "double", "bool", "tensor")},
}


class _AllowList:
    def __init__(self, content: bytes, archive: Archive, entry: str, storages: str) -> None:
        super().__init__(io.BytesIO(content))  # type: ignore[call-arg]
        self._archive, self._entry, self._storages = archive, entry, storages

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "__torch__":
            return type("Instance", (Instance,), {"class_name": f"{module}.{name}", "__slots__": ()})
        if module == "torch" and name in _SCALAR_TYPES:
            return _SCALAR_TYPES[name]
        if (module, name) in _BUILDERS:
            # A new function each time, because a pickle can set attributes on what it is given.
            return lambda *args: _BUILDERS[module, name](*args)
        raise InputError(
            f"{self._entry} in {self._archive.label} refers to {module}.{name}, which is not plain tensor data. "
            "netferry runs no code from a model file: export the model again with ordinary tensors only."
        )

    def persistent_load(self, identity: Any) -> tuple[Archive, str, Any]:
        _, scalar_type, key, *_ = identity
        return self._archive, f"{self._storages}{key}", scalar_type


class _Unpickler(_AllowList, pickle.Unpickler):
    pass


class _EnumUnpickler(_AllowList, pickle._Unpickler):
    """PyTorch calls an enum's class with a bare value instead of a tuple. Only the slower unpickler can allow that."""

    stack: list[Any]

    def _reduce(self) -> None:
        args = self.stack.pop()
        self.stack[-1] = self.stack[-1](*args) if isinstance(args, tuple) else self.stack[-1](args)

    dispatch: ClassVar[Any] = {**pickle._Unpickler.dispatch, pickle.REDUCE[0]: _reduce}

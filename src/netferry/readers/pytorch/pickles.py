"""PyTorch's pickles, read through an allow-list. Each name that a pickle may use stands for a builder of plain data."""

from __future__ import annotations

import functools
import io
import pickle
import struct
from collections.abc import Callable
from operator import index
from typing import Any, ClassVar

from netferry import limits
from netferry.errors import InputError
from netferry.formats.archive import Archive
from netferry.readers.pytorch.python_ops import Device
from netferry.readers.pytorch.views import Layout
from netferry.readers.pytorch.weights import Stored

_REAL_STORAGES = ("Byte", "Char", "Short", "Int", "Long", "Half", "Float", "Double")
_STORAGES = (*_REAL_STORAGES, "ComplexHalf", "ComplexFloat", "ComplexDouble", "Bool")
_SCALAR_TYPES: dict[str, int | None] = {
    **{f"{name}Storage": code for code, name in enumerate(_STORAGES)},
    **{"QInt8Storage": 12, "QUInt8Storage": 13, "QInt32Storage": 14},
    **dict.fromkeys(["QUInt4x2Storage", "per_tensor_affine", "per_channel_affine", "per_channel_affine_float_qparams"]),
    "BFloat16Storage": 15,
}
_MALFORMED = (
    pickle.PickleError,
    EOFError,
    struct.error,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    OverflowError,
)


class Instance:
    """An object of a class that the file's own code defines."""

    __slots__ = ("class_name", "state")

    def __init__(self, class_name: str, value: object = None) -> None:
        """A pickle gives a value only for a member of an enum."""
        self.class_name = class_name
        self.state: object = {"value": value}


def load(archive: Archive, entry: str, storages: str = "") -> object:
    """The pickle's content. Its tensors' data lies in entries whose names start with `storages`."""
    try:
        return _Unpickler(archive, entry, storages).content()
    except _MALFORMED:
        raise archive.damaged(f"{entry} is not a valid pickle") from None


def _tensor(
    storage: tuple[Archive, str, int | None], offset: int, shape: list[int], strides: list[int], *rest: object
) -> Stored:
    archive, entry, scalar_type = storage
    if type(archive) is not Archive:
        raise TypeError("not a storage")
    # The last argument flags a lazy negation or conjugation.
    is_plain = not (len(rest) > 2 and rest[2])
    layout = Layout(tuple(map(index, shape)), tuple(map(index, strides)), index(offset))
    return Stored(archive, entry, scalar_type if is_plain else None, layout)


def _quantized(
    storage: tuple[Archive, str, int | None],
    offset: int,
    shape: list[int],
    strides: list[int],
    quantizer: object,
    *_: object,
) -> Stored:
    levels = _tensor(storage, offset, shape, strides)
    match quantizer:
        case [_, float(scale), int(zero)]:
            return levels._replace(quantizer=(scale, zero, 0))
        case [_, Stored() as scales, Stored() as zeros, int(axis)]:
            return levels._replace(quantizer=(scales, zeros, axis))
    return levels._replace(scalar_type=None)


def _first(item: object, *_: object) -> object:
    return item


_BUILDERS: dict[tuple[str, str], Callable[..., object]] = {
    ("torch._utils", "_rebuild_tensor"): _tensor,
    ("torch._utils", "_rebuild_tensor_v2"): _tensor,
    ("torch._utils", "_rebuild_qtensor"): _quantized,
    ("torch._utils", "_rebuild_parameter"): _first,
    ("torch", "device"): lambda *_: Device("cpu"),
    ("torch", "Size"): list,
    ("collections", "OrderedDict"): lambda: {},
    ("builtins", "complex"): complex,
    ("torch.jit._pickle", "restore_type_tag"): _first,
    **{("torch.jit._pickle", f"build_{kind}list"): _first for kind in ("int", "double", "bool", "tensor")},
}


_DATA_OPCODES = """PROTO MARK NONE NEWTRUE NEWFALSE BININT BININT1 BININT2 LONG1 BINFLOAT
    BINUNICODE SHORT_BINUNICODE EMPTY_TUPLE TUPLE TUPLE1 TUPLE2 TUPLE3 EMPTY_LIST APPEND APPENDS EMPTY_DICT BINPUT
    LONG_BINPUT MEMOIZE BINPERSID GLOBAL STACK_GLOBAL"""
_CONTAINERS = (list, tuple, dict)


class _Unpickler(pickle._Unpickler):
    """Python's own unpickler, with only the instructions that PyTorch writes.

    The one in C allocates whatever a memo index or a length asks for, and overflows its stack hashing a deep tuple.
    """

    stack: list[Any]
    read: Callable[[int], bytes]
    pop_mark: Callable[[], list[object]]

    def __init__(self, archive: Archive, entry: str, storages: str) -> None:
        self._data = archive.read(entry)
        super().__init__(file := io.BytesIO(self._data))
        self.read, self.readline, self.stack, self.metastack = file.read, file.readline, [], list[object]()
        self.append = self.stack.append
        self._archive, self._entry, self._storages = archive, entry, storages
        self._shares_containers = False

    def content(self) -> object:
        """As `load`, which takes twice as long by reading each byte through its frames."""
        read, dispatch = self.read, self.dispatch
        while (code := read(1)) != pickle.STOP:
            dispatch[code[0]](self)
        root = self.stack.pop()
        if self._shares_containers:
            _check_unshared_size(root, len(self._data) + limits.NODES)
        return root

    def find_class(self, module: str, name: str) -> object:
        if module.partition(".")[0] == "__torch__":
            return functools.partial(Instance, f"{module}.{name}")
        if module == "torch" and name in _SCALAR_TYPES:
            return _SCALAR_TYPES[name]
        if (module, name) in _BUILDERS:
            return _BUILDERS[module, name]
        raise InputError(
            f"{self._entry} in {self._archive.label} refers to {module}.{name}, which is not plain tensor data. "
            "netferry runs no code from a model file: export the model again with ordinary tensors only."
        )

    def persistent_load(self, identity: Any) -> tuple[Archive, str, int | None]:
        _, scalar_type, key, *_ = identity
        return self._archive, self._storages + key, scalar_type and index(scalar_type)

    def _call(self) -> None:
        """PyTorch calls an enum's class with a bare value instead of a tuple."""
        args = self.stack.pop()
        self.stack[-1] = self.stack[-1](*args) if type(args) is tuple else self.stack[-1](args)

    def _build(self) -> None:
        state = self.stack.pop()
        if type(self.stack[-1]) is Instance:
            self.stack[-1].state = state
        # The state of a state_dict is only the versions of its modules.
        elif type(self.stack[-1]) is not dict:
            raise TypeError("only objects have a state")

    def _set(self, items: list[object]) -> None:
        if tuple in map(type, items[::2]):
            raise TypeError("TorchScript has no such keys")
        self.stack[-1].update(zip(items[::2], items[1::2], strict=True))

    def _get(self, width: int) -> None:
        item = self.memo[int.from_bytes(self.read(width), "little")]  # type: ignore[attr-defined]
        if type(item) in _CONTAINERS:
            self._shares_containers = True
        self.stack.append(item)

    dispatch: ClassVar[dict[int, Callable[..., Any]]] = {
        **{code: pickle._Unpickler.dispatch[code] for name in _DATA_OPCODES.split() for code in getattr(pickle, name)},
        pickle.FRAME[0]: lambda self: self.read(8),
        pickle.REDUCE[0]: _call,
        pickle.NEWOBJ[0]: _call,
        pickle.BUILD[0]: _build,
        pickle.SETITEM[0]: lambda self: self._set([self.stack.pop(-2), self.stack.pop()]),
        pickle.SETITEMS[0]: lambda self: self._set(self.pop_mark()),
        pickle.BINGET[0]: lambda self: self._get(1),
        pickle.LONG_BINGET[0]: lambda self: self._get(4),
    }


def _check_unshared_size(root: object, most: int) -> None:
    """Readers walk a list each time they meet it, and a few lists that each hold the last twice stand for billions."""
    pending, seen = [root], set()
    for item in pending:
        if isinstance(item, _CONTAINERS) and type(item) in _CONTAINERS:
            pending += item.values() if isinstance(item, dict) else item
            limits.check("the number of items in a pickle", len(pending), most)
        elif type(item) is Instance and item not in seen:
            seen.add(item)
            pending.append(item.state)

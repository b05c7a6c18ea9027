"""The table of importers, and the builder that they get."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from netferry.errors import Decline
from netferry.ir import Size, Sym, Value
from netferry.ir.ratio import Ratio
from netferry.ops import Builder, known
from netferry.readers.mindspore.model_file import Stored

Importer = TypeVar("Importer", bound=Callable[..., Any])
# Primitive -> function(b, ...). Its parameters take the primitive's inputs in order, then its attributes by name, so
# one importer serves the classic and the function form. Parameters have MindSpore's names for that reason.
IMPORTERS: dict[str, Callable[..., Any]] = {}
# Primitive that writes to its first input -> the one that computes what it writes.
IN_PLACE = {
    "InplaceAddExt": "AddExt",
    "InplaceAddsExt": "AddScalar",
    "InplaceSubExt": "SubExt",
    "InplaceSubScalar": "SubScalar",
    "InplaceMul": "Mul",
    "InplaceMuls": "Muls",
    "InplaceDiv": "Div",
    "InplaceDivs": "Divs",
    "InplaceReLU": "ReLU",
}
TRAINING = "it is in training mode; call net.set_train(False) before exporting"
# Function primitives give these as numbers, and classic ones as words.
_CHANNELS_FIRST = (0, 14, "NCHW", "NCDHW")
_PAD_MODES = {0: "pad", 1: "same", 2: "valid", "calculated": "pad", "pad": "pad", "same": "same", "valid": "valid"}


def imports(names: str) -> Callable[[Importer], Importer]:
    def add(function: Importer) -> Importer:
        IMPORTERS.update(dict.fromkeys(names.split(), function))
        return function

    return add


def apply(b: Reading, function: Callable[..., Any], arguments: Sequence[Any], settings: Mapping[str, Any]) -> Any:
    code = function.__code__
    names = code.co_varnames[1 : code.co_argcount]
    named = {name: settings[name] for name in names[len(arguments) :] if name in settings}
    required = names[len(arguments) : len(names) - len(function.__defaults__ or ())]
    if len(arguments) > len(names) or not named.keys() >= set(required):
        raise Decline(f"it has {len(arguments)} inputs, and netferry knows only the form ({', '.join(names)})")
    if named.keys().isdisjoint(("format", "data_format")) and "format" in settings and "format" not in names:
        channels_first(settings["format"])
    return function(b, *arguments, **named)


class Reading(Builder):
    """`stored` is the type that the file gives to the result of the primitive being read."""

    stored: Any = None

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the (first) result. MindSpore has already applied its promotion rules and dtype arguments."""
        first = self.stored[0] if isinstance(self.stored, list) and self.stored else self.stored
        if not isinstance(first, Stored):
            raise Decline("the file does not store a bool, integer or float type for its result")
        return first.dtype

    def typed(self, x: Any, dtype: Any = None) -> Value:
        """A tensor or a number, as a tensor of this dtype or the result's."""
        dtype = self.dtype if dtype is None else dtype
        return self.cast(x, dtype) if isinstance(x, Value) else self.const(x, dtype)

    def dims(self, items: Any) -> list[Size]:
        """Sizes from a number, a tensor, or a sequence of either."""
        if isinstance(items, Value):
            return self.as_sizes(items)
        return [size for item in items for size in self.dims(item)] if isinstance(items, tuple) else [items]

    def dim(self, item: Any) -> Size:
        return self.dims(item)[0]

    def axes(self, axes: Any, x: Value) -> list[int]:
        """No axes means all of them."""
        chosen = [] if axes is None else ints(axes)
        return [self.axis(axis, x.rank) for axis in chosen] if chosen and x.rank else list(range(x.rank))


def number(item: Any) -> Any:
    """A setting that has to be known before the model runs."""
    value = item.scalar() if isinstance(item, Value) else item
    if value is None or isinstance(value, (Sym, Ratio)):
        raise Decline("one of its settings is computed as the model runs, and it has to be a constant")
    return value


def ints(items: Any) -> list[int]:
    if isinstance(items, Value) and (elements := known(items)) is not None:
        items = tuple(elements.flat)
    return [number(item) for item in (items if isinstance(items, tuple) else [items])]


def spatial(items: Any, x: Value) -> list[int]:
    """One number for each spatial axis. Classic primitives also list the batch and the channels."""
    given, count = ints(items), x.rank - 2
    return given * count if len(given) == 1 else given[-count:]


def choice(value: Any, options: Mapping[Any, Any], what: str) -> Any:
    key = value.lower() if isinstance(value, str) else value
    if key not in options:
        raise Decline(f"its {what} is {value!r}")
    return options[key]


def pad_kind(pad_mode: Any) -> str:
    return choice(pad_mode, _PAD_MODES, "pad_mode")


def channels_first(data_format: Any) -> None:
    if data_format not in _CHANNELS_FIRST:
        raise Decline(f"its data format is {'NHWC' if data_format == 1 else data_format}; export it with NCHW")

"""The table of importers, and the matching of a call's arguments to one of them.

An importer's signature is the operator's schema. Its annotations tell overloads apart, since TorchScript names none.
"""

from __future__ import annotations

import functools
import keyword
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from netferry.errors import Decline
from netferry.ir import Sym, Value
from netferry.ir.ratio import Ratio
from netferry.ops import Builder, known
from netferry.ops.attributes import Invalid
from netferry.readers.aten.operands import Complex
from netferry.readers.aten.prepacked import Clamped, Prepacked
from netferry.readers.common.misfits import items_of, shown
from netferry.readers.common.table import Function, Importer, Table

# No two of these groups have an operator in common.
_COMMON = (
    "activations arithmetic convolution normalization pooling reductions shapes",
    *("products", "joining", "attention", "resizing", "creation", "indexing", "packed recurrent", "scans"),
)
_RARE = """algebra complex_numbers distances fourier losses mathematics mobile noise pooling_variants
    quantization quantized_decomposed quantized_layers rearranging scattering sorting special
    transformer vision"""
# Where and how a tensor is stored does not change its numbers.
IGNORED = frozenset(("layout", "device", "pin_memory", "memory_format", "non_blocking", "generator", "requires_grad"))
_NO = object()
_NUMBERS = (int, float, bool, Sym, Ratio)
_KINDS: dict[str, tuple[type, ...]] = {
    "Value": (Value,),
    "Matrices": (Value,),
    "Complex": (Complex,),
    "Prepacked": (Prepacked,),
    "Clamped": (Clamped,),
    "Operand": (Value, *_NUMBERS),
    "Scalar": _NUMBERS,
    "Size": (int, Sym),
    "int": (int,),
    "float": (float, int, bool),
    "complex": (complex,),
    "bool": (bool,),
    "str": (str,),
    "None": (type(None),),
}
_LISTS = {"Ints": "int", "Sizes": "Size", "Floats": "float", "Values": "Value", "Indices": "Value | None"}


def parameter_for(argument: str) -> str:
    return argument + "_" if keyword.iskeyword(argument) else argument


class Overload(Importer):
    """With `lifts`, a 0-d first operand passes through the importer as a vector."""

    lifts = False

    def match(
        self, b: Builder, args: Sequence[object], kwargs: Mapping[str, object], loose: bool
    ) -> dict[str, object] | None:
        parameters = self.parameters
        given = dict(zip(self.positional, args))
        kwargs = {parameter_for(name): item for name, item in kwargs.items()}
        if len(args) > len(given) or not given.keys().isdisjoint(kwargs):
            return None
        given.update({name: item for name, item in kwargs.items() if name in parameters or name not in IGNORED})
        if not given.keys() <= parameters.keys() or any(name not in given for name in self.required):
            return None
        for name, item in given.items():
            given[name] = _accepted(b, item, parameters[name], loose)
            if given[name] is _NO:
                return None
        return given

    def run(self, b: Builder, given: dict[str, object]) -> object:
        first = given[self.positional[0]] if self.lifts else None
        if not isinstance(first, Value) or first.rank:
            return self(b, **given)
        result = self(b, **{**given, self.positional[0]: b.reshape(first, [1])})
        return b.reshape(result, ()) if isinstance(result, Value) else [b.reshape(part, ()) for part in result]


@functools.cache
def _exact_types(annotation: str) -> frozenset[type]:
    return frozenset(kind for name in annotation.split(" | ") for kind in _KINDS.get(name, ()))


def _accepted(b: Builder, item: object, annotation: str, loose: bool) -> object:
    """The argument as the annotation asks for it. A loose match also turns tensors into numbers, and back."""
    types = _exact_types(annotation)
    if annotation == "object" or type(item) in types:
        return item
    kind = annotation.partition(" | ")[0]
    inner = _LISTS.get(kind) or (kind[9:-1] if kind.startswith("Sequence[") else None)
    if inner is not None:
        if not isinstance(item, (list, tuple)) and kind not in ("Ints", "Sizes"):
            return _NO
        items = [_accepted(b, part, inner, loose) for part in items_of(item)]
        return _NO if any(part is _NO for part in items) else items
    if not loose:
        return _NO
    if type(item) is Value and int in types and all(size == 1 for size in item.shape):
        if (elements := known(item)) is not None:
            return _accepted(b, elements.item(), annotation, loose)
        return b.as_sizes(item)[0] if kind == "Size" and item.dtype.kind in "iu" else _NO
    if Value in types and type(item) in _NUMBERS:
        return b.const(item)
    if isinstance(item, int) and item in (0, 1) and types & {int, bool}:
        return int(item) if int in types else bool(item)
    return _NO


IMPORTERS = Table(f"{__package__}.importers", (*_COMMON, _RARE))
_FALLBACKS: dict[str, Callable[..., object]] = {}


def register(names: str, function: Callable[..., object], *bound: object, lifts: bool = False) -> None:
    """Add an overload under these space-separated names."""
    overload = Overload(function, *bound)
    overload.lifts = lifts
    IMPORTERS.add(names if "::" in names else " ".join(["aten::" + name for name in names.split()]), overload)


def register_fallback(names: Sequence[str], function: Callable[..., object]) -> None:
    """`function(b, name, args, kwargs)` takes the calls with complex arguments that match no overload."""
    _FALLBACKS.update({"aten::" + name: function for name in names})


def imports(names: str, *bound: object, lifts: bool = False) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        register(names, function, *bound, lifts=lifts)
        return function

    return decorate


def names() -> list[str]:
    return IMPORTERS.names()


def knows(name: str) -> bool:
    return name in IMPORTERS


def call(b: Builder, name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
    """Add the nodes of one pure operator, such as "aten::add", and return its results."""
    if not knows(name):
        raise Decline("netferry has no importer for this operator")
    found = _overload(b, name, args, kwargs)
    if found is None:
        # A rare family may have another overload.
        names()
        found = _overload(b, name, args, kwargs)
    if found is None and name in _FALLBACKS and _holds_complex([*args, *kwargs.values()]):
        return _FALLBACKS[name](b, name, args, kwargs)
    if found is None:
        raise Decline(_unsupported(args, kwargs))
    try:
        return found[0].run(b, found[1])
    except Invalid as error:
        raise Decline(f"{_unsupported(args, kwargs)} ({error})") from error


def _overload(
    b: Builder, name: str, args: Sequence[object], kwargs: Mapping[str, object]
) -> tuple[Overload, dict[str, object]] | None:
    for loose in (False, True):
        for importer in IMPORTERS.overloads[name]:
            if isinstance(importer, Overload) and (given := importer.match(b, args, kwargs, loose)) is not None:
                return importer, given
    return None


def _holds_complex(item: object) -> bool:
    return any(map(_holds_complex, item)) if isinstance(item, (list, tuple)) else isinstance(item, (Complex, complex))


def _unsupported(args: Sequence[object], kwargs: Mapping[str, object]) -> str:
    listed = [*map(shown, args), *(f"{name}={shown(item)}" for name, item in kwargs.items())]
    return f"it is not supported with the arguments ({', '.join(listed)})"

"""The table of importers. An importer's signature is its op's schema: operands, attributes, defaults and types."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from netferry.ops.attributes import Invalid

Function = TypeVar("Function", bound=Callable[..., object])
Lambdas: TypeAlias = Mapping[str, Callable[..., object]]
_VARIADIC, _VARIADIC_KEYWORDS = 0x04, 0x08


class Importer:
    """`function(b, *bound, ...)`, where `bound` comes from the table, and the rest from the model.

    `unused` lists the attributes that cannot change the result of inference. The signature is read from the code
    object when first needed, since `inspect` is slow to import.
    """

    def __init__(self, function: Callable[..., object], *bound: object, unused: str = "") -> None:
        self.function, self.bound, self.unused = function, bound, unused.split()

    @functools.cached_property
    def positional(self) -> tuple[str, ...]:
        code = self.function.__code__
        return code.co_varnames[1 + len(self.bound) : code.co_argcount]

    @functools.cached_property
    def parameters(self) -> dict[str, str]:
        """Those that can be given by name, with their annotations as they are spelled."""
        code, annotations = self.function.__code__, self.function.__annotations__
        names = code.co_varnames[1 + len(self.bound) : code.co_argcount + code.co_kwonlyargcount]
        return {name: annotations.get(name, "object") for name in names}

    @functools.cached_property
    def defaults(self) -> dict[str, object]:
        trailing = zip(reversed(self.positional), reversed(self.function.__defaults__ or ()))
        return {**dict(trailing), **(self.function.__kwdefaults__ or {})}

    @functools.cached_property
    def required(self) -> tuple[str, ...]:
        return tuple(name for name in self.parameters if name not in self.defaults)

    @property
    def rest(self) -> str | None:
        """The name of its `*parameter`."""
        code = self.function.__code__
        return code.co_varnames[code.co_argcount + code.co_kwonlyargcount] if code.co_flags & _VARIADIC else None

    @property
    def takes_any_keyword(self) -> bool:
        return bool(self.function.__code__.co_flags & _VARIADIC_KEYWORDS)

    def __call__(self, b: object, /, *args: object, **kwargs: object) -> Any:
        """Run it. If it fails and its arguments do not fit its signature, that is the file's fault: `Invalid`."""
        try:
            return self.function(b, *self.bound, *args, **kwargs)
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            if problem := self._misfit(args, kwargs, error):
                raise Invalid(problem) from error
            raise

    def _misfit(self, args: Sequence[object], kwargs: Mapping[str, object], error: Exception) -> str | None:
        from netferry.readers.common import misfits

        given, surplus = dict(zip(self.positional, args)), args[len(self.positional) :]
        if surplus and not self.rest:
            return f"it has {len(surplus)} operand(s) too many"
        for name in kwargs:
            if name in given or not (name in self.parameters or self.takes_any_keyword):
                return f"its {name} is {'given twice' if name in given else 'not one of its parameters'}"
        given.update(kwargs)
        if missing := [name for name in self.required if name not in given]:
            return f"its {missing[0]} is missing"
        pairs = [*given.items(), *((self.rest or "", item) for item in surplus)]
        if problem := misfits.wrong_type(self.function, pairs):
            return problem
        if isinstance(error, ZeroDivisionError):
            return misfits.zero_divisor(given)
        return misfits.wrong_axis(given) if isinstance(error, IndexError) else None


@functools.cache
def _import_all(package: str, families: str) -> None:
    for family in families.split():
        importlib.import_module(f"{package}.{family}")


class Table(dict[str, Importer]):
    """Importers by the source's name for the op. `overloads` has all that were added under a name, in order.

    `groups` name the modules of `package` that fill it. They are imported in order, and only until an op is found.
    """

    def __init__(self, package: str = "", groups: Sequence[str] = ()) -> None:
        super().__init__()
        self.overloads: dict[str, list[Importer]] = {}
        self.package, self.groups, self._found = package, groups, set[object]()

    def __contains__(self, name: object) -> bool:
        for group in () if name in self._found else self.groups:
            _import_all(self.package, group)
            if super().__contains__(name):
                self._found.add(name)
                break
        return super().__contains__(name)

    def __missing__(self, name: str) -> Importer:
        if name not in self:
            raise KeyError(name)
        return self[name]

    def names(self) -> list[str]:
        for group in self.groups:
            _import_all(self.package, group)
        return sorted(self)

    def add(self, names: str, importer: Importer) -> None:
        """`names` are separated by spaces."""
        for name in names.split():
            self[name] = importer
            self.overloads.setdefault(name, []).append(importer)

    def imports(self, names: str, *bound: object, unused: str = "") -> Callable[[Function], Function]:
        """The decorator that adds an importer, and leaves the function as it is."""

        def add(function: Function) -> Function:
            self.add(names, Importer(function, *bound, unused=unused))
            return function

        return add

    def one_liners(self, importers: Lambdas, usual: str, **others: str) -> None:
        """Add lambdas, which cannot spell their parameters' types. `others` names those not of the `usual` type."""
        types = {name: kind for kind, names in others.items() for name in names.split()}
        for names, function in importers.items():
            function.__annotations__ = {name: types.get(name, usual) for name in function.__code__.co_varnames[1:]}
            self.add(names, Importer(function))

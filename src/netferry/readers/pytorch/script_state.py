"""What a TorchScript program starts from: its modules, their attributes and its constants, each read on first use."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from netferry.formats.archive import Archive
from netferry.readers.pytorch import pickles
from netferry.readers.pytorch.dispatch import Dispatcher
from netferry.readers.pytorch.script_code import Class, Code, Function
from netferry.readers.pytorch.script_objects import Object
from netferry.readers.pytorch.weights import Stored, Weights

MISSING: Any = object()
# The ScalarTypes int64, float64 and bool, in which a trace stores Python's numbers
_NUMBER_TYPES = (4, 7, 11)


class State:
    def __init__(self, archive: Archive, d: Dispatcher, run: Callable[[Function, list[Any]], Any]) -> None:
        self.code = Code(archive)
        self._archive, self._d, self._run, self._weights = archive, d, run, Weights(d)
        self._constants = pickles.load(archive, "constants.pkl", "constants/")
        self._read_constants: dict[int, Any] = {}
        self._objects: dict[pickles.Instance, Any] = {}

    def root(self) -> Object:
        return self._revived(pickles.load(self._archive, "data.pkl", "data/"), "")

    def constant(self, name: str) -> Any:
        index = int(name.removeprefix("c"))
        if index not in self._read_constants:
            stored = self._constants[index]
            item = self._read_constants[index] = self._revived(stored, "")
            if isinstance(stored, Stored) and not stored.layout.shape and stored.scalar_type in _NUMBER_TYPES:
                item.number = item.cell.value.scalar()
        return self._read_constants[index]

    def attribute(self, owner: Object, name: str) -> Any:
        if name not in owner.attributes:
            if name in owner.stored:
                owner.attributes[name] = self._revived(owner.stored[name], f"{owner.path}.{name}".lstrip("."))
            else:
                return MISSING
        return owner.attributes[name]

    def declared(self, definition: Class, name: str) -> ast.expr | None:
        """What a class's header assigns to a name: a constant, a member of an enum or a list of hooks."""
        for statement in definition.declarations() if name in definition.text else ():
            match statement:
                case ast.AnnAssign(ast.Name(target), _, value) | ast.Assign([ast.Name(target)], value):
                    if target == name:
                        return value
        return None

    def _revived(self, item: Any, path: str) -> Any:
        if isinstance(item, Stored):
            return self._weights.handle(item, path)
        if isinstance(item, pickles.Instance):
            if item not in self._objects:
                self._objects[item] = self._object(item, path)
            return self._objects[item]
        if type(item) in (list, tuple):
            return type(item)(self._revived(part, f"{path}.{index}" if path else "") for index, part in enumerate(item))
        if isinstance(item, dict):
            return {key: self._revived(part, f"{path}.{key}" if path else "") for key, part in item.items()}
        return item

    def _object(self, item: pickles.Instance, path: str) -> Any:
        definition = self.code.find(item.class_name)
        if not isinstance(definition, Class):
            # A class that is implemented in C++, such as packed quantised weights: only unknown ops take it.
            return Object(None, path)
        if definition.base == "Enum":
            return self._revived(item.state["value"], "")
        restore = self.code.method(definition, "__setstate__")
        if restore is None:
            return Object(definition, path, item.state)
        result = Object(definition, path)
        self._run(restore, [result, self._revived(item.state, path)])
        return result

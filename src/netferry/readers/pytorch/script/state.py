"""What a TorchScript program starts from: its modules, their attributes and its constants, each read on first use."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import Any

from netferry.formats.archive import Archive
from netferry.ir import Graph, Value
from netferry.readers.aten.prepacked import restored
from netferry.readers.pytorch import pickles
from netferry.readers.pytorch.aliasing import Handle
from netferry.readers.pytorch.carrier import Carrier, Findings
from netferry.readers.pytorch.faults import ProgramError, expected
from netferry.readers.pytorch.script.carrying import Parts
from netferry.readers.pytorch.script.code import Class, Code, Function
from netferry.readers.pytorch.script.journal import MISSING, Journal
from netferry.readers.pytorch.script.objects import Object
from netferry.readers.pytorch.weights import Stored, Weights

# The ScalarTypes int64, float64 and bool, in which a trace stores Python's numbers
_NUMBER_TYPES = (4, 7, 11)


class State:
    def __init__(
        self, archive: Archive, journal: Journal, run: Callable[[Function, list[object]], object], findings: Findings
    ) -> None:
        self.code = Code(archive)
        self._archive, self._journal, self._run, self._weights = archive, journal, run, Weights(journal.d)
        self._constants = expected(pickles.load(archive, "constants.pkl", "constants/"), (tuple, list), "constants")
        self._read_constants: dict[int, object] = {}
        self._constant_tensors: dict[int, tuple[Handle, object]] = {}
        self._objects: dict[pickles.Instance, object] = {}
        self._carrier = Carrier(journal.d, findings)
        # The attributes that have been read: each with its path, and how its containers nested at the start.
        self._entered: list[tuple[Object, str, str, object]] = []

    def root(self) -> Object:
        return expected(self._revived(pickles.load(self._archive, "data.pkl", "data/"), ""), Object, "a module")

    def constant(self, name: str) -> object:
        index = int(name[1:]) if name[1:].isdecimal() and len(name) < 12 else -1
        if not 0 <= index < len(self._constants):
            raise ProgramError(f"there is no constant {name}")
        if index not in self._read_constants:
            stored = self._constants[index]
            with self._journal.suspended():
                item = self._read_constants[index] = self._revived(stored, "")
            if isinstance(stored, Stored) and not stored.layout.shape and stored.scalar_type in _NUMBER_TYPES:
                assert isinstance(item, Handle) and isinstance(item.cell.value, Value)
                item.number = item.cell.value.scalar()
            elif isinstance(item, Handle):
                self._constant_tensors[index] = item, item.cell.value
        return self._read_constants[index]

    def constants_read(self) -> list[object]:
        return list(self._read_constants.values())

    def attribute(self, owner: Object, name: str) -> object:
        if name not in owner.attributes:
            if name in owner.stored:
                with self._journal.suspended():
                    self._enter(owner, name, self._revived(owner.stored[name], f"{owner.path}.{name}".lstrip(".")))
            else:
                return MISSING
        return owner.attributes[name]

    def _enter(self, owner: Object, name: str, item: object) -> None:
        path, outline = f"{owner.path}.{name}".lstrip("."), None
        if isinstance(item, (list, tuple, dict)):
            outline, items = parts = Parts.of(item)
            owner.attributes[name] = parts.holding(map(self._carrier.enter, _paths(path, outline), items))
        else:
            owner.attributes[name] = self._carrier.enter(path, item)
        self._entered.append((owner, name, path, outline))

    def finish(self, results: object) -> Graph:
        assigned: dict[str, object] = {}
        for owner, name, path, outline in self._entered:
            item = owner.attributes.get(name)
            if outline is None and not isinstance(item, (list, tuple, dict)):
                assigned[path] = item
            elif (parts := Parts.of(item)).outline == outline:
                assigned.update(zip(_paths(path, outline), parts.items))
            elif self._journal.d.lost is None:
                self._carrier.cannot_carry(path, "a call changes how many items it holds")
        for index, (item, content) in self._constant_tensors.items():
            if item.cell.value is not content:
                remedy = "Make it a buffer, with register_buffer, and save the model again."
                self._carrier.cannot_carry(f"CONSTANTS.c{index}", "the file holds it as a constant", remedy)
        return self._carrier.finish(results, assigned)

    def declared(self, definition: Class, name: str) -> ast.expr | None:
        """What a class's header assigns to a name: a constant, a member of an enum or a list of hooks."""
        for statement in definition.declarations() if name in definition.text else ():
            match statement:
                case ast.AnnAssign(ast.Name(target), _, value) | ast.Assign([ast.Name(target)], value):
                    if target == name:
                        return value
        return None

    def _revived(self, item: object, path: str) -> object:
        if isinstance(item, Stored):
            return self._weights.handle(item, path)
        if isinstance(item, pickles.Instance):
            if item not in self._objects:
                self._objects[item] = self._object(item, path)
            return self._objects[item]
        if type(item) is list or type(item) is tuple:
            return type(item)(self._revived(part, f"{path}.{index}" if path else "") for index, part in enumerate(item))
        if isinstance(item, dict):
            return {key: self._revived(part, f"{path}.{key}" if path else "") for key, part in item.items()}
        return item

    def _values(self, item: object) -> object:
        if isinstance(item, (list, tuple)):
            return list(map(self._values, item))
        return item.cell.value if isinstance(item, Handle) else item

    def _object(self, item: pickles.Instance, path: str) -> object:
        definition = self.code.find(item.class_name)
        if not isinstance(definition, Class):
            # A class that is implemented in C++. Unless it holds prepacked weights, only unknown ops take it.
            return restored(item.class_name, self._values(self._revived(item.state, path))) or Object(None, path)
        if definition.base == "Enum":
            return self._revived(expected(item.state, dict, "a member of an enum").get("value"), "")
        restore = self.code.method(definition, "__setstate__")
        if restore is None:
            return Object(definition, path, expected(item.state or {}, dict, "attributes"))
        result = Object(definition, path)
        self._run(restore, [result, self._revived(item.state, path)])
        for name, part in list(result.attributes.items()):
            self._enter(result, name, part)
        return result


def _paths(path: str, outline: Any) -> Iterator[str]:
    """The name of each item of `Parts`."""
    if outline is None:
        yield path
        return
    kind, keys, inner = outline
    for key, part in zip(keys if kind is dict else range(len(inner)), inner):
        yield from _paths(f"{path}.{key}", part)

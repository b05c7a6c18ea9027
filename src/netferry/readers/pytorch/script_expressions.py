"""Evaluating TorchScript's expressions. Python values are computed; tensor ops become nodes."""

from __future__ import annotations

import ast
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from netferry.errors import Decline, InputError
from netferry.formats.archive import Archive
from netferry.ir import Origin
from netferry.readers.pytorch import python_ops, script_objects
from netferry.readers.pytorch.aliasing import Handle, is_unknown
from netferry.readers.pytorch.dispatch import Dispatcher, leaves
from netferry.readers.pytorch.script_code import Class, Function
from netferry.readers.pytorch.script_objects import QUERIES, Name, Object
from netferry.readers.pytorch.script_state import MISSING, State

_LITERALS = {"inf": math.inf, "nan": math.nan, "infj": complex(0, math.inf), "nanj": complex(0, math.nan)}
_BUILTIN_OPS = {"int": "aten::Int", "float": "aten::Float", "bool": "aten::Bool", "str": "aten::str"}
_IMPLICIT = {"int": "aten::Int", "float": "aten::Float", "number": "aten::ScalarImplicit"}
# Files of an earlier version may rely on rules that PyTorch changed by release 1.7.
_NUMPY_RULES_VERSION = 5
_NEWEST_VERSION = 10
_SIGNS: dict[type, Callable[..., Any]] = {ast.Add: operator.add, ast.Sub: operator.sub}


class Raised(Exception):
    """The program raises an exception on the path that is being followed."""


class Frame:
    __slots__ = ("function", "modules", "variables")

    def __init__(self, function: Function, variables: dict[str, Any], modules: tuple[tuple[str, str], ...]) -> None:
        self.function, self.variables, self.modules = function, variables, modules


class Evaluator:
    frame: Frame

    def __init__(self, archive: Archive) -> None:
        self.d = Dispatcher()
        self.state = State(archive, self.d, self.run)
        entry = next((name for name in ("version", ".data/version") if name in archive), None)
        self._version = int(archive.read(entry)) if entry else _NUMPY_RULES_VERSION
        if self._version > _NEWEST_VERSION:
            raise InputError(
                f"{archive.label} has TorchScript version {self._version}, which is too new: netferry reads up to "
                f"{_NEWEST_VERSION}. Upgrade netferry, or export the model with torch.export."
            )
        self._handlers: dict[type, Callable[[Any], Any]] = {
            ast.Constant: operator.attrgetter("value"),
            ast.Name: self._name,
            ast.Attribute: self._dotted,
            ast.Call: self._call,
            ast.List: self._items,
            ast.Tuple: lambda node: tuple(self._items(node)),
            ast.Dict: lambda node: dict(zip(map(self.evaluate, node.keys), map(self.evaluate, node.values))),
            ast.Subscript: self._subscript,
            ast.UnaryOp: self._unary,
            ast.BinOp: lambda node: _SIGNS[type(node.op)](
                *(complex(self.evaluate(x)) for x in (node.left, node.right))
            ),
            ast.IfExp: self._conditional,
            ast.BoolOp: self._logical,
        }

    def run(self, function: Function, args: list[Any], kwargs: dict[str, Any] | None = None) -> Any:
        raise NotImplementedError

    def evaluate(self, node: ast.expr) -> Any:
        return self._handlers[type(node)](node)

    def locate(self, op: str, node: ast.expr | ast.stmt) -> None:
        location = functools.partial(self.state.code.location, self.frame.function, node)
        self.d.b.origin = Origin(op, self.frame.modules, location)

    def decided(self, condition: Any, node: ast.expr | ast.stmt, what: str) -> bool | None:
        """The truth of a condition. If it is unknown, so is the rest of the program's path."""
        if not isinstance(condition, Handle):
            return bool(condition)
        self.lose(condition, node, what, "its condition depends on the values in a tensor")
        return None

    def lose(self, cause: Any, node: ast.expr | ast.stmt, what: str, reason: str) -> Handle:
        self.locate(what, node)
        remedy = "Export such a model with torch.export, using torch.cond or torch.while_loop for that part."
        return self.d.lose(cause, reason, remedy)

    def member(self, owner: Any, name: str) -> Any:
        if type(owner) is Object:
            item = self.state.attribute(owner, name)
            if item is not MISSING:
                return item
            if owner.definition and (declared := self.state.declared(owner.definition, name)):
                return self.evaluate(declared)
        elif type(owner) is Name:
            return self._qualified(owner.text, name)
        elif isinstance(owner, python_ops.Record):
            return owner[owner.fields.index(name)]
        elif is_unknown(owner) or (name == "value" and isinstance(owner, (int, float, str))):
            return owner
        if self.d.lost is not None:
            return self.d.new(self.d.lost)
        raise AttributeError(f"no attribute {name!r}")

    def call_method(self, owner: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if is_unknown(owner):
            return owner
        if isinstance(owner, Object) and owner.definition is None:
            self.d.b.origin = Origin(f"prim::CallMethod {name}", self.frame.modules)
            return self.d.lose(None, "it calls a class that is implemented in C++")
        method = self.state.code.method(owner.definition, name)
        if method is None:
            raise AttributeError(f"{owner.definition.name} has no method {name!r}")
        return self.run(method, [owner, *args], kwargs)

    def operate(self, name: str, args: list[Any], kwargs: dict[str, Any], node: ast.expr | ast.stmt) -> Any:
        d = self.d
        self.locate(name, node)
        try:
            if name in QUERIES and type(args[0]) is Handle and not kwargs:
                return script_objects.query(d, name, args)
            if name == "prim::NumToTensor":
                return args[0] if type(args[0]) is Handle else d.new(d.b.const(args[0]))
            if name in ("aten::tensor", "aten::as_tensor"):
                return script_objects.tensor_from(d, args[0], kwargs.get("dtype"))
            if name == "prim::RaiseException":
                raise Raised(args[0])
            if name == "aten::wait":
                return args[0]
            if self._version < _NUMPY_RULES_VERSION:
                kwargs = script_objects.upgraded(d, self._version, name, args, kwargs)
            return d.call(name, args, kwargs)
        except Decline as reason:
            return d.gap(str(reason), [])

    def _name(self, node: ast.Name) -> Any:
        item = self.frame.variables.get(node.id, MISSING)
        if item is not MISSING:
            return item
        return _LITERALS.get(node.id) or Name(node.id)

    def _dotted(self, node: ast.Attribute) -> Any:
        return self.member(self.evaluate(node.value), node.attr)

    def _qualified(self, prefix: str, name: str) -> Any:
        if prefix == "CONSTANTS":
            return self.state.constant(name)
        if prefix.startswith("__torch__.") and not name.startswith("__"):
            owner = self.state.code.find(prefix)
            if isinstance(owner, Class) and owner.base == "Enum" and (member := self.state.declared(owner, name)):
                return self.evaluate(member)
        return Name(f"{prefix}.{name}")

    def _items(self, node: ast.List | ast.Tuple) -> list[Any]:
        return [item.value if type(item) is ast.Constant else self.evaluate(item) for item in node.elts]

    def _subscript(self, node: ast.Subscript) -> Any:
        items = self.evaluate(node.value)
        if is_unknown(items):
            return items
        return self.operate("aten::__getitem__", [items, self.evaluate(node.slice)], {}, node)

    def _unary(self, node: ast.UnaryOp) -> Any:
        operand = self.evaluate(node.operand)
        if isinstance(node.op, ast.USub):
            return -operand
        return self.operate("aten::__not__", [operand], {}, node)

    def _conditional(self, node: ast.IfExp) -> Any:
        taken = self.decided(self.evaluate(node.test), node, "prim::If")
        return self.d.new(self.d.lost) if taken is None else self.evaluate(node.body if taken else node.orelse)

    def _logical(self, node: ast.BoolOp) -> Any:
        stops_at = isinstance(node.op, ast.Or)
        for operand in node.values[:-1]:
            taken = self.decided(self.evaluate(operand), node, "prim::If")
            if taken is None or taken == stops_at:
                return self.d.new(self.d.lost) if taken is None else taken
        return self.evaluate(node.values[-1])

    def _call(self, node: ast.Call) -> Any:
        callee: Any = node.func
        if type(callee) is ast.Name:
            if callee.id in ("annotate", "unchecked_cast", "uninitialized", "isinstance"):
                return self._typed_call(callee.id, node)
            return self._call_named(self._name(callee).text, *self._arguments(node), node)
        # The printer never names a variable "torch", and most calls are of this form.
        if type(callee.value) is ast.Name and callee.value.id == "torch":
            return self.operate(f"aten::{callee.attr}", *self._arguments(node), node)
        owner = self.evaluate(callee.value)
        if type(owner) is Name:
            return self._call_named(f"{owner.text}.{callee.attr}", *self._arguments(node), node)
        if type(owner) is Handle and callee.attr == "tolist":
            return self.operate("prim::tolist", [owner], {}, node)
        return self.call_method(owner, callee.attr, *self._arguments(node))

    def _arguments(self, node: ast.Call) -> tuple[list[Any], dict[str, Any]]:
        args = [item.value if type(item) is ast.Constant else self.evaluate(item) for item in node.args]
        return args, {str(item.arg): self.evaluate(item.value) for item in node.keywords} if node.keywords else {}

    def _typed_call(self, name: str, node: ast.Call) -> Any:
        """The calls that have a type among their arguments."""
        if name == "uninitialized":
            return None
        if name != "isinstance":
            item, wanted = self.evaluate(node.args[1]), getattr(node.args[0], "id", "")
            # This is also how the printer writes the implicit conversion of a tensor to a number.
            converts = name == "annotate" and type(item) is Handle and wanted in _IMPLICIT
            return self.operate(_IMPLICIT[wanted], [item], {}, node) if converts else item
        item = self.evaluate(node.args[0])
        try:
            return item if is_unknown(item) else script_objects.is_instance(item, node.args[1])
        except Decline as reason:
            self.locate("prim::isinstance", node)
            return self.d.gap(str(reason), [])

    def _call_named(self, name: str, args: list[Any], kwargs: dict[str, Any], node: ast.Call) -> Any:
        if name.startswith("ops."):
            return self.operate("::".join(name.split(".")[1:3]), args, kwargs, node)
        if name in _BUILTIN_OPS:
            return self.operate(_BUILTIN_OPS[name], args, kwargs, node)
        if name == "getattr":
            return self.member(*args)
        if name == "print":
            return None
        if name == "fork":
            return args[0]()
        if name.endswith(".__new__"):
            definition = self.state.code.find(args[0].text)
            return Object(definition if isinstance(definition, Class) else None)
        definition = self.state.code.find(name)
        if isinstance(definition, Function):
            return self.run(definition, args, kwargs)
        if isinstance(definition, Class) and definition.base == "NamedTuple":
            record = python_ops.Record(args)
            record.fields = [ast.unparse(x.target) for x in definition.declarations() if isinstance(x, ast.AnnAssign)]
            return record
        cause = next((item for item in leaves(args) if isinstance(item, Handle)), None)
        return self.lose(cause, node, name, "it calls code that the file does not hold")

"""Evaluating TorchScript's expressions. Python values are computed; tensor ops become nodes."""

from __future__ import annotations

import ast
import functools
import math
import operator
from collections.abc import Callable
from typing import NoReturn

from netferry.errors import Decline, InputError
from netferry.formats.archive import Archive
from netferry.ir import Origin, Sym
from netferry.readers.common.guard import attempt
from netferry.readers.pytorch import python_ops
from netferry.readers.pytorch.aliasing import Handle, is_unknown
from netferry.readers.pytorch.carrier import Findings
from netferry.readers.pytorch.dispatch import Dispatcher, leaves
from netferry.readers.pytorch.faults import ProgramError, expected
from netferry.readers.pytorch.script import objects
from netferry.readers.pytorch.script.code import Class, Function
from netferry.readers.pytorch.script.growing import GrowingLists
from netferry.readers.pytorch.script.journal import MISSING, Journal
from netferry.readers.pytorch.script.objects import QUERIES, UNINITIALIZED, Name, Object
from netferry.readers.pytorch.script.state import State

_LITERALS = {"inf": math.inf, "nan": math.nan, "infj": complex(0, math.inf), "nanj": complex(0, math.nan)}
_BUILTIN_OPS = {"int": "aten::Int", "float": "aten::Float", "bool": "aten::Bool", "str": "aten::str"}
_IMPLICIT = {"int": "aten::Int", "float": "aten::Float", "number": "aten::ScalarImplicit"}
# Files of an earlier version may rely on rules that PyTorch changed by release 1.7.
_NUMPY_RULES_VERSION = 5
_NEWEST_VERSION = 10


class Raised(Exception):
    """The program raises an exception on the path that is being followed."""


def _foreign(node: ast.AST) -> NoReturn:
    raise ProgramError(f"TorchScript's printer writes no such {type(node).__name__} expression")


class Frame:
    __slots__ = ("function", "modules", "variables")

    def __init__(self, function: Function, variables: dict[str, object], modules: tuple[tuple[str, str], ...]) -> None:
        self.function, self.variables, self.modules = function, variables, modules


class Evaluator:
    frame: Frame

    def __init__(self, archive: Archive, findings: Findings) -> None:
        self.d = Dispatcher()
        self.journal, self.lists = Journal(self.d), GrowingLists(self.d)
        self.state = State(archive, self.journal, self.run, findings)
        # Shown each op and its first arguments, while a dict among the inputs has keys that are not known yet.
        self.before_op: Callable[[str, list[object]], None] | None = None
        entry = next((name for name in ("version", ".data/version") if name in archive), None)
        digits = archive.read(entry).strip()[:9] if entry else b"%d" % _NUMPY_RULES_VERSION
        if not digits.isdigit():
            raise archive.damaged("its version is not a number")
        self._version = int(digits)
        if self._version > _NEWEST_VERSION:
            raise InputError(
                f"{archive.label} has TorchScript version {self._version}, which is too new: netferry reads up to "
                f"{_NEWEST_VERSION}. Upgrade netferry, or export the model with torch.export."
            )
        self._handlers: dict[type, Callable[..., object]] = {
            ast.Constant: operator.attrgetter("value"),
            ast.Name: self._name,
            ast.Attribute: self._dotted,
            ast.Call: self._call,
            ast.List: self._items,
            ast.Tuple: lambda node: tuple(self._items(node)),
            ast.Dict: self._dict,
            ast.Subscript: self._subscript,
            ast.UnaryOp: self._unary,
            ast.BinOp: self._complex,
            ast.IfExp: self._conditional,
            ast.BoolOp: self._logical,
        }

    def run(self, function: Function, args: list[object], kwargs: dict[str, object] | None = None) -> object:
        raise NotImplementedError

    def evaluate(self, node: ast.expr) -> object:
        return self._handlers.get(type(node), _foreign)(node)

    def locate(self, op: str, node: ast.expr | ast.stmt) -> None:
        location = functools.partial(self.state.code.location, self.frame.function, node)
        self.d.b.origin = Origin(op, self.frame.modules, location)

    def condition(self, node: ast.expr) -> object:
        """A bool, or a handle if only running the model can tell."""
        item = self.evaluate(node)
        return item is not UNINITIALIZED and expected(item, (int, Handle), "a condition")

    def decided(self, condition: object, node: ast.expr | ast.stmt, what: str) -> bool | None:
        """The truth of a condition. If it is unknown, so is the rest of the program's path."""
        if not isinstance(condition, Handle):
            return bool(condition)
        self.lose(condition, node, what, "its condition depends on the values in a tensor")
        return None

    def lose(self, cause: object, node: ast.expr | ast.stmt, what: str, reason: str) -> Handle:
        self.locate(what, node)
        return self.d.lose(cause, reason)

    def unknown(self) -> Handle:
        """A result on a path that is lost."""
        assert self.d.lost is not None
        return self.d.new(self.d.lost)

    def member(self, owner: object, name: str) -> object:
        if type(owner) is Object:
            item = self.state.attribute(owner, name)
            if item is not MISSING:
                return item
            if owner.definition and (declared := self.state.declared(owner.definition, name)):
                return self.evaluate(declared)
        elif type(owner) is Name:
            return self._qualified(owner.text, name)
        elif isinstance(owner, python_ops.Record) and name in owner.fields[: len(owner)]:
            return owner[owner.fields.index(name)]
        elif is_unknown(owner) or (name == "value" and isinstance(owner, (int, float, str))):
            return owner
        if self.d.lost is not None:
            return self.d.new(self.d.lost)
        raise ProgramError(f"no attribute {name!r}")

    def call_method(self, owner: object, name: str, args: list[object], kwargs: dict[str, object]) -> object:
        if is_unknown(owner):
            return owner
        owner = expected(owner, Object, f"an object with the method {name!r}")
        if owner.definition is None:
            self.d.b.origin = Origin(f"prim::CallMethod {name}", self.frame.modules)
            return self.d.lose(None, "it calls a class that is implemented in C++")
        method = self.state.code.method(owner.definition, name)
        if method is None:
            raise ProgramError(f"{owner.definition.name} has no method {name!r}")
        return self.run(method, [owner, *args], kwargs)

    def operate(self, name: str, args: list[object], kwargs: dict[str, object], node: ast.expr | ast.stmt) -> object:
        self.locate(name, node)
        return attempt(
            self.d.b, lambda: self._operated(name, args, kwargs, node), lambda reason: self.d.gap(reason, [])
        )

    def _operated(self, name: str, args: list[object], kwargs: dict[str, object], node: ast.AST) -> object:
        d, first = self.d, args[0] if args else None
        if self.before_op:
            self.before_op(name, args)
        if isinstance(first, list) and self.lists.concern(name, first):
            try:
                return self.lists.operate(name, first, args[1:], kwargs)
            except Decline as reason:
                return d.lose(None, str(reason))
        if name == "aten::Bool" and isinstance(first, Sym):
            name, args = "aten::ne", [first, 0]
        if name == "aten::unbind" and type(first) is Handle:
            axis = expected(args[1] if args[1:] else kwargs.get("dim", 0), int, "an axis")
            if isinstance(length := d.call("aten::size", [first, axis], {}), Sym) and self._is_counted(node):
                return self.lists.rows_of(first, axis, length)
        if name in QUERIES and type(first) is Handle and not kwargs:
            return objects.query(d, name, first, args[1:])
        if name == "prim::NumToTensor":
            return first if type(first) is Handle else d.new(d.tensor(first))
        if name in ("aten::tensor", "aten::as_tensor"):
            return objects.tensor_from(d, first, kwargs.get("dtype"))
        if name == "prim::RaiseException":
            raise Raised(first)
        if name == "aten::wait":
            return first
        if self._version < _NUMPY_RULES_VERSION:
            kwargs = objects.upgraded(d, self._version, name, args, kwargs)
        return d.call(name, args, kwargs)

    def _is_counted(self, call: ast.AST) -> bool:
        """Whether the function asks for the length of the list that this call gives. A trace never does."""
        names, counted = set[str](), set[str]()
        for node in ast.walk(self.frame.function.tree):
            match node:
                case ast.Assign([ast.Name(name)], value) if value is call:
                    names.add(name)
                case ast.Call(ast.Attribute(attr="len"), [ast.Name(name)]):
                    counted.add(name)
        return bool(names & counted)

    def _name(self, node: ast.Name) -> object:
        item = self.frame.variables.get(node.id, MISSING)
        if item is not MISSING:
            return item
        return _LITERALS.get(node.id) or Name(node.id)

    def _dotted(self, node: ast.Attribute) -> object:
        return self.member(self.evaluate(node.value), node.attr)

    def _qualified(self, prefix: str, name: str) -> object:
        if prefix == "CONSTANTS":
            return self.state.constant(name)
        if prefix.startswith("__torch__.") and not name.startswith("__"):
            owner = self.state.code.find(prefix)
            if isinstance(owner, Class) and owner.base == "Enum" and (member := self.state.declared(owner, name)):
                return self.evaluate(member)
        return Name(f"{prefix}.{name}")

    def _items(self, node: ast.List | ast.Tuple) -> list[object]:
        return [item.value if type(item) is ast.Constant else self.evaluate(item) for item in node.elts]

    def _dict(self, node: ast.Dict) -> object:
        pairs = [(self.evaluate(key or _foreign(node)), self.evaluate(x)) for key, x in zip(node.keys, node.values)]
        return python_ops.apply("aten::dict", pairs)

    def _complex(self, node: ast.BinOp) -> object:
        """The printer uses operators only to write complex numbers."""
        x, y = (expected(self.evaluate(part), (int, float, complex), "a number") for part in (node.left, node.right))
        name = {ast.Add: "aten::add", ast.Sub: "aten::sub"}.get(type(node.op)) or _foreign(node)
        return complex(python_ops.apply(name, x, y))

    def _subscript(self, node: ast.Subscript) -> object:
        items = self.evaluate(node.value)
        if is_unknown(items):
            return items
        return self.operate("aten::__getitem__", [items, self.evaluate(node.slice)], {}, node)

    def _unary(self, node: ast.UnaryOp) -> object:
        operand = self.evaluate(node.operand)
        if isinstance(node.op, ast.USub):
            return python_ops.apply("aten::neg", operand)
        return self.operate("aten::__not__", [operand], {}, node)

    def _conditional(self, node: ast.IfExp) -> object:
        taken = self.decided(self.condition(node.test), node, "prim::If")
        return self.unknown() if taken is None else self.evaluate(node.body if taken else node.orelse)

    def _logical(self, node: ast.BoolOp) -> object:
        stops_at = isinstance(node.op, ast.Or)
        for operand in node.values[:-1]:
            taken = self.decided(self.condition(operand), node, "prim::If")
            if taken is None or taken == stops_at:
                return self.unknown() if taken is None else taken
        return self.evaluate(node.values[-1])

    def _call(self, node: ast.Call) -> object:
        callee = node.func
        if type(callee) is ast.Name:
            if callee.id in ("annotate", "unchecked_cast", "uninitialized", "isinstance"):
                return self._typed_call(callee.id, node)
            return self._call_named(expected(self._name(callee), Name, "a function").text, *self._arguments(node), node)
        if type(callee) is not ast.Attribute:
            _foreign(node)
        # The printer never names a variable "torch", and most calls are of this form.
        if type(callee.value) is ast.Name and callee.value.id == "torch":
            return self.operate(f"aten::{callee.attr}", *self._arguments(node), node)
        owner = self.evaluate(callee.value)
        if type(owner) is Name:
            return self._call_named(f"{owner.text}.{callee.attr}", *self._arguments(node), node)
        if type(owner) is Handle and callee.attr == "tolist":
            return self.operate("prim::tolist", [owner], {}, node)
        return self.call_method(owner, callee.attr, *self._arguments(node))

    def _arguments(self, node: ast.Call) -> tuple[list[object], dict[str, object]]:
        args = [item.value if type(item) is ast.Constant else self.evaluate(item) for item in node.args]
        return args, {str(item.arg): self.evaluate(item.value) for item in node.keywords} if node.keywords else {}

    def _typed_call(self, name: str, node: ast.Call) -> object:
        """The calls that have a type among their arguments."""
        if name == "uninitialized":
            return UNINITIALIZED
        if len(node.args) != 2:
            _foreign(node)
        if name != "isinstance":
            item, wanted = self.evaluate(node.args[1]), getattr(node.args[0], "id", "")
            # This is also how the printer writes the implicit conversion of a tensor to a number.
            converts = name == "annotate" and type(item) is Handle and wanted in _IMPLICIT
            return self.operate(_IMPLICIT[wanted], [item], {}, node) if converts else item
        item = self.evaluate(node.args[0])
        try:
            return item if is_unknown(item) else objects.is_instance(item, node.args[1])
        except Decline as reason:
            self.locate("prim::isinstance", node)
            return self.d.gap(str(reason), [])

    def _call_named(self, name: str, args: list[object], kwargs: dict[str, object], node: ast.Call) -> object:
        if name.startswith("ops."):
            return self.operate("::".join(name.split(".")[1:3]), args, kwargs, node)
        if name in _BUILTIN_OPS:
            return self.operate(_BUILTIN_OPS[name], args, kwargs, node)
        if name == "getattr" and len(args) == 2:
            return self.member(args[0], expected(args[1], str, "an attribute's name"))
        if name == "print":
            return None
        if name == "fork" and args:
            return expected(args[0], functools.partial, "a function to fork")()
        if name.endswith(".__new__") and args:
            definition = self.state.code.find(expected(args[0], Name, "a class").text)
            return Object(definition if isinstance(definition, Class) else None)
        definition = self.state.code.find(name)
        if isinstance(definition, Function):
            return self.run(definition, args, kwargs)
        if isinstance(definition, Class) and definition.base == "NamedTuple":
            record = python_ops.Record(args)
            record.fields = list(definition.fields())
            return record
        cause = next((item for item in leaves(args) if isinstance(item, Handle)), None)
        return self.lose(cause, node, name, "it calls code that the file does not hold")

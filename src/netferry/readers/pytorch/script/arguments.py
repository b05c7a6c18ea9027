"""Which method to run, and where the inputs go among its arguments, which may be dicts, lists and tuples."""

from __future__ import annotations

import ast
from collections.abc import Iterator

import numpy as np

from netferry.errors import InputError
from netferry.formats.archive import Archive
from netferry.ir import Value, facts
from netferry.readers import aten
from netferry.readers.pytorch import pickles, python_ops
from netferry.readers.pytorch.aliasing import Handle
from netferry.readers.pytorch.faults import expected
from netferry.readers.pytorch.script.code import Class, Function
from netferry.readers.pytorch.script.expressions import Evaluator
from netferry.readers.pytorch.script.frozen import FrozenLengths
from netferry.readers.pytorch.script.objects import Object
from netferry.readers.pytorch.weights import Stored
from netferry.readers.request import Declared, Request
from netferry.records import NamedTuple

_NUMBERS = {"int": np.int64, "float": np.float32, "bool": np.bool_}
_METHODS_SHOWN = 12
_DEFAULT = object()
_NAME_THEM = "Name each input after its key, as in --input KEY:1,3,224,224 or --input KEY:FILE.npy."
_ONE_EACH = "Give --input once for each, in that order or named after its key, as in --input KEY:FILE.npy."


class Entry(NamedTuple):
    """`path` leads from the file's module to the method."""

    owner: Object
    function: Function
    path: str


def entry(e: Evaluator, label: str, wanted: str | None) -> Entry:
    """`wanted` is a method, a submodule, or a submodule's method, as in `decoder.step`."""
    owner, steps = e.state.root(), wanted.strip().split(".") if wanted else []
    while steps and isinstance(inner := e.state.attribute(owner, steps[0]), Object) and inner.definition:
        owner, steps = inner, steps[1:]
    names = owner.definition.method_names() if owner.definition else []
    public = [name for name in names if not name.startswith("_")]
    name = ".".join(steps) or (public[0] if len(public) == 1 and "forward" not in public else "forward")
    function = e.state.code.method(owner.definition, name) if owner.definition else None
    if function is not None:
        return Entry(owner, function, f"{owner.path}.{name}".lstrip("."))
    parts = [part for part, item in owner.stored.items() if isinstance(item, pickles.Instance)]
    choices = [f"{owner.path}.{other}".lstrip(".") for other in public or parts][:_METHODS_SHOWN]
    remedy = f"Give --method {' or --method '.join(choices)}." if choices else "Export a module that has one."
    raise InputError(f"{owner.path or 'the module'} in {label} has no method {name!r}. {remedy}")


class _Keyless(NamedTuple):
    """A dict of tensors. A scripted file does not store its keys, so they are learned as the code asks for them."""

    name: str
    known: dict[object, object]
    spare: list[Declared]


class Arguments:
    """`values` has the method's arguments, with the graph's inputs in their places."""

    def __init__(self, e: Evaluator, archive: Archive, called: Entry, request: Request) -> None:
        self._e, self._parameters = e, called.function.tree.args.args[1:]
        examples = _traced_examples(archive).get(called.path)
        if isinstance(examples, (list, tuple)) and len(examples) == len(self._parameters):
            self._plan = [_from_example(p.arg, example) for p, example in zip(self._parameters, examples)]
        else:
            self._plan = _Planner(e, called, request).plan()
        declared = list(_declared_in(self._plan))
        inputs = request.add_inputs(e.d.b.graph, declared, binding=False)
        self._positions = {id(item): position for position, item in enumerate(declared)}
        self._handles = list(zip(e.d.add_inputs(inputs), inputs))
        e.d.onlooker = FrozenLengths(inputs, [item.shape or () for item in declared], e.d.b.graph.warnings).inspect
        self._dicts: list[tuple[dict[object, object], _Keyless]] = []
        self._unclaimed: list[Declared] = []
        signature = called.function.tree.args
        defaults = dict(zip(reversed(signature.args), reversed(signature.defaults)))
        self.values = [
            e.evaluate(defaults[parameter]) if item is _DEFAULT else self._filled(item)
            for parameter, item in zip(self._parameters, self._plan)
        ]
        e.before_op = self._supply if self._dicts else None

    def _filled(self, item: object) -> object:
        if isinstance(item, Declared):
            handle, value = self._handles[self._positions[id(item)]]
            return value.scalar() if _is_number(item) and value.const is not None else handle
        if isinstance(item, _Keyless):
            self._dicts.append(({key: self._filled(part) for key, part in item.known.items()}, item))
            self._unclaimed += item.spare
            return self._dicts[-1][0]
        if isinstance(item, dict):
            return {key: self._filled(part) for key, part in item.items()}
        if not isinstance(item, (list, tuple)):
            return item
        parts = type(item)(map(self._filled, item))
        if isinstance(item, python_ops.Record) and isinstance(parts, python_ops.Record):
            parts.fields = item.fields
        return parts

    def _supply(self, op: str, args: list[object]) -> None:
        """Give the next unnamed input to a key that the code asks for."""
        for items, plan in self._dicts:
            operands = args[:2] if op == "aten::update" else args[:1]
            if not any(x is items for x in operands) or op in ("aten::_set_item", "aten::__is__", "aten::__isnot__"):
                continue
            key = args[1] if args[1:] and isinstance(args[1], (str, int)) else None
            if key is not None and key in items:
                continue
            if op != "aten::__getitem__" or key is None:
                if self._unclaimed:
                    raise InputError(f"the file does not say which keys {plan.name!r} has. {_NAME_THEM}")
                continue
            if key not in plan.known:
                if not self._unclaimed:
                    keys = ", ".join(map(str, [*plan.known, key]))
                    raise InputError(
                        f"the model reads these keys of {plan.name!r}, and perhaps more: {keys}. {_ONE_EACH}"
                    )
                plan.known[key] = claimed = self._unclaimed.pop(0)
                handle, value = self._handles[self._positions[id(claimed)]]
                self._rename(handle, value, f"{plan.name}_{key}")
            items[key] = self._filled(plan.known[key])
            # The keys that the code has added come after those that it was given.
            for added in [other for other in items if other not in plan.known]:
                items[added] = items.pop(added)

    def _rename(self, handle: Handle, value: Value, name: str) -> None:
        value.name = name
        self._e.d.external[handle.cell] = f"input {name!r}"

    def require_all_claimed(self) -> None:
        if self._unclaimed and self._e.d.lost is None:
            plan = self._dicts[0][1]
            keys = ", ".join(map(str, plan.known)) or "none"
            raise InputError(
                f"there are more inputs than keys of {plan.name!r} that the model reads ({keys}). {_ONE_EACH}"
            )

    def outline(self) -> dict[str, object]:
        """The arguments by name, as JSON for the check to fill with inputs, and how many precede the first default."""

        def outlined(item: object) -> object:
            if isinstance(item, Declared):
                return {"number" if _is_number(item) else "tensor": self._positions[id(item)]}
            item = item.known if isinstance(item, _Keyless) else item
            if isinstance(item, dict):
                return {"dict": [[key, outlined(part)] for key, part in item.items()]}
            if isinstance(item, (list, tuple)):
                return {"list" if isinstance(item, list) else "tuple": list(map(outlined, item))}
            return item if isinstance(item, (int, float, str)) else None

        given = {p.arg: outlined(item) for p, item in zip(self._parameters, self._plan) if item is not _DEFAULT}
        return {"arguments": given, "positional": [*(item is _DEFAULT for item in self._plan), True].index(True)}


def _is_number(item: Declared) -> bool:
    return any(item.dtype is kind for kind in _NUMBERS.values())


def _traced_examples(archive: Archive) -> dict[str, object]:
    if "traced_inputs.pkl" not in archive:
        return {}
    return expected(pickles.load(archive, "traced_inputs.pkl", "traced_inputs/"), dict, "examples")


def _from_example(name: str, example: object) -> object:
    if isinstance(example, Stored):
        dtype = aten.DTYPES.get(-1 if example.scalar_type is None else example.scalar_type)
        if dtype is None:
            raise InputError(f"input {name!r} has an unusual dtype. Export a model with float32 or complex64 inputs.")
        return Declared(name, dtype, facts.fixed_shape(example.layout.shape))
    if isinstance(example, dict):
        return {key: _from_example(f"{name}_{key}", part) for key, part in example.items()}
    if isinstance(example, (list, tuple)):
        return type(example)(_from_example(f"{name}_{index}", part) for index, part in enumerate(example))
    return example


class _Planner:
    """Required tensors take inputs first. Spare ones go to a list or a dict, or else to the optional ones in order."""

    def __init__(self, e: Evaluator, called: Entry, request: Request) -> None:
        self._code, self._called, self._request = e.state.code, called, request
        # The inputs that no required argument needs, and the number placed so far.
        self._spare = self._placed = 0

    def plan(self) -> list[object]:
        self._whole()
        self._spare, self._placed = len(self._request.inputs) - self._placed, 0
        return self._whole()

    def _whole(self) -> list[object]:
        signature, plan = self._called.function.tree.args, list[object]()
        optional = signature.args[len(signature.args) - len(signature.defaults) :]
        for parameter in signature.args[1:]:
            name, annotation = parameter.arg, parameter.annotation or ast.Name("Tensor")
            if parameter not in optional or name in self._request.fixed:
                plan.append(self._planned(name, annotation))
            else:
                given = self._if_spare(name, annotation)
                plan.append(_DEFAULT if given is None else given)
        return plan

    def _if_spare(self, name: str, annotation: ast.expr) -> object:
        if isinstance(annotation, ast.Subscript) and ast.unparse(annotation.value) == "Optional":
            annotation = annotation.slice
        if self._spare <= 0 or "Tensor" not in ast.unparse(annotation):
            return None
        self._spare -= self._least(annotation)
        return self._planned(name, annotation)

    def _least(self, annotation: ast.expr) -> int:
        """The number of inputs that a value of this type needs."""
        before, self._spare = (self._spare, self._placed), 0
        self._planned("", annotation)
        count, (self._spare, self._placed) = self._placed - before[1], before
        return count

    def _planned(self, name: str, annotation: ast.expr) -> object:
        match annotation:
            case ast.Subscript(ast.Name("Optional"), inner):
                return self._planned(name, inner) if name in self._request.fixed else self._if_spare(name, inner)
            case ast.Subscript(ast.Name("Tuple"), inner):
                kinds = inner.elts if isinstance(inner, ast.Tuple) else [inner]
                return tuple(self._planned(f"{name}_{index}", kind) for index, kind in enumerate(kinds))
            case ast.Subscript(ast.Name("List"), inner) if each := self._least(inner):
                more = max(self._spare, 0) // each
                self._spare -= more * each
                return [self._planned(f"{name}_{index}", inner) for index in range(1 + more)]
            case ast.Subscript(ast.Name("Dict"), ast.Tuple([ast.Name("str" | "int" as keys), ast.Name("Tensor")])):
                return self._dict(name, keys == "int")
            case ast.Name(kind) if kind == "Tensor" or kind in _NUMBERS:
                self._placed += name not in self._request.fixed
                return Declared(name) if kind == "Tensor" else Declared(name, _NUMBERS[kind], ())
            case ast.Attribute() if isinstance(named := self._code.find(ast.unparse(annotation)), Class):
                if named.base == "NamedTuple":
                    fields = named.fields()
                    record = python_ops.Record(self._planned(f"{name}_{field}", kind) for field, kind in fields.items())
                    record.fields = list(fields)
                    return record
        raise InputError(
            f"the argument {name!r} of {self._called.path} has the type {ast.unparse(annotation)}, which --input "
            "cannot give. Give it a default value, or trace the model with an example."
        )

    def _dict(self, name: str, has_int_keys: bool) -> _Keyless:
        """It takes the next inputs that are called NAME_KEY. If there are none, it takes all the spare ones."""
        prefix, given = f"{name}_", [spec.name for spec in self._request.inputs[self._placed :]]
        count = 1 + max(self._spare, 0)
        count = next((at for at, own in enumerate(given[:count]) if not own.startswith(prefix)), count) or count
        self._spare, self._placed = self._spare - (count - 1), self._placed + count
        named = [own.removeprefix(prefix) for own in given[:count] if own]
        unnamed = [Declared(f"{prefix}{index}") for index in range(count)]
        named, unnamed = (named, []) if len(set(named)) == count else ([], unnamed)
        keys = named + [own.removeprefix(prefix) for own in self._request.fixed if own.startswith(prefix)]
        known: dict[object, object] = {
            int(key) if has_int_keys and key.isdecimal() else key: Declared(prefix + key) for key in keys
        }
        return _Keyless(name, known, unnamed)


def _declared_in(plan: object) -> Iterator[Declared]:
    if isinstance(plan, Declared):
        yield plan
    elif isinstance(plan, (list, tuple, dict)):
        for part in plan.values() if isinstance(plan, dict) else plan:
            yield from _declared_in(part)

"""Reading one call of a primitive: importing it, checking it against the stored type, and tracking what it writes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netferry.errors import Decline, Gap
from netferry.ir import Graph, Origin, Tensor, Type, Value, sizes
from netferry.ops import known
from netferry.ops.bindings import bound_op, import_bound, plugin_skeleton
from netferry.readers.mindspore.importing import IMPORTERS, IN_PLACE, TRAINING, Reading, apply
from netferry.readers.mindspore.model_file import ORDER, Stored, Unreadable, damaged

# Besides those named ...View, these may return their input's own memory.
_VIEWS = {"Reshape", "Flatten", "FlattenExt", "ExpandDims", "Squeeze", "Transpose", "BroadcastTo", "Contiguous"}
_VIEWS |= {"StridedSlice", "Slice", "Split", "Unstack", "ViewAs"}
# What MindSpore adds to the attributes of users' primitives, for its own use.
_BOOKKEEPING = {"input_names", "output_names", "primitive_target", "func_name", "func_type", "uniq_name", "imply_path"}
_BOOKKEEPING |= {"fn_id", "inputs_num", "multi_output", "single_scalar_output", "fake_output"}
_OVERWRITTEN = Unreadable("it reads a tensor that was changed in place through a view; write that step without `+=`")


class Cell:
    """The memory of one tensor. `body` made it, and is None if it is read-only. `group` has its views too."""

    __slots__ = ("body", "group", "value")

    def __init__(self, value: Any, body: Graph | None, group: list[Cell] | None = None) -> None:
        self.value, self.body = value, body
        self.group: list[Cell] = [] if group is None else group
        self.group.append(self)


def in_cells(item: Any, body: Graph, group: list[Cell] | None = None) -> Any:
    if type(item) in (list, tuple):
        return tuple([in_cells(part, body, group) for part in item])
    return Cell(item, body, group) if isinstance(item, Value) else item


def contents(item: Any) -> Any:
    """What importers take: values, numbers and tuples of them."""
    if type(item) is tuple:
        return tuple([contents(part) for part in item])
    value = item.value if isinstance(item, Cell) else item
    if isinstance(value, Unreadable):
        raise Decline(value.reason)
    return value


def leaves(item: Any) -> list[Any]:
    return [leaf for part in item for leaf in leaves(part)] if type(item) in (list, tuple) else [item]


def read_primitive(b: Reading, name: str, inputs: Sequence[Any], settings: Mapping[str, Any], gaps: list[Gap]) -> Any:
    """The primitive's result. One that cannot be read gives a stand-in, and goes in `gaps` if it has side effects."""
    arguments = [item for item in inputs if item is not ORDER]
    remedy = ""
    try:
        op = bound_op("mindspore", name)
        if op is not None:
            named = {key: item.array() if isinstance(item, Tensor) else item for key, item in settings.items()}
            results = import_bound(b, op, contents(tuple(arguments)), named)
            return in_cells(_checked(b, results if isinstance(b.stored, list) else results[0], b.stored), b.graph)
        importer = IMPORTERS.get(IN_PLACE.get(name, name))
        if importer is None and name.startswith("Dropout"):
            raise Decline(TRAINING)
        if importer is None:
            remedy = _skeleton(b, name, arguments, settings)
            raise Decline("netferry does not know this primitive")
        try:
            result = _checked(b, apply(b, importer, contents(tuple(arguments)), settings), b.stored)
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError):
            raise damaged(f"{name} at {b.origin} has inputs or attributes that it cannot take") from None
        if name in IN_PLACE:
            return _written(b, arguments[0], result)
        is_view = (name in _VIEWS or name.endswith("View")) and isinstance(arguments[0], Cell)
        return in_cells(result, b.graph, arguments[0].group if is_view else None)
    except Decline as reason:
        if name in IN_PLACE or name.startswith(("Assign", "Inplace")):
            gaps.append(Gap(name, str(b.origin), str(reason) if name in IN_PLACE else "it changes a tensor in place"))
            return arguments[0] if arguments else None
        if len(arguments) < len(inputs):
            gaps.append(Gap(name, str(b.origin), str(reason), remedy))
        return _stand_in(b, arguments, str(reason), remedy)


def _written(b: Reading, target: Any, value: Value) -> Cell:
    if not isinstance(target, Cell) or any(cell.body is not b.graph for cell in target.group):
        raise Decline("it changes a weight, or a tensor from outside its branch or loop")
    for cell in target.group:
        cell.value = value if cell is target else _OVERWRITTEN
    return target


def _checked(b: Reading, result: Any, stored: Any) -> Any:
    """The result, if it has the type that MindSpore worked out. Indices take the width that the file gives them."""
    if isinstance(stored, list):
        parts = list(result) if type(result) in (list, tuple) else [result]
        if len(parts) > len(stored) and all(isinstance(part, Value) for part in parts):
            # A sequence whose length MindSpore could not work out is stored without its items.
            return parts
        parts += [Unreadable(f"it uses a secondary result of {b.origin.op}")] * (len(stored) - len(parts))
        return [_checked(b, part, kind) for part, kind in zip(parts, stored)] + parts[len(stored) :]
    if not isinstance(result, Value) or not isinstance(stored, Stored):
        return result
    if result.dtype.kind == stored.dtype.kind == "i":
        result = b.cast(result, stored.dtype)
    shape = (None,) * result.rank if stored.shape is None else stored.shape
    fits = all(size is None or sizes.example(own) in (None, size) for own, size in zip(result.shape, shape))
    if result.dtype != stored.dtype or result.rank != len(shape) or not fits:
        dims = ", ".join("?" if size is None else str(size) for size in shape)
        raise Decline(f"its result comes out as {result.type}, but the file stores {stored.dtype}[{dims}]")
    return result


def _tensors(arguments: Sequence[Any]) -> list[Value]:
    return [item.value for item in leaves(arguments) if isinstance(item, Cell) and isinstance(item.value, Value)]


def _skeleton(b: Reading, name: str, arguments: Sequence[Any], settings: Mapping[str, Any]) -> str:
    trailing = {f"arg{index}": item for index, item in enumerate(arguments) if not _tensors([item])}
    own = {key: value for key, value in settings.items() if key not in _BOOKKEEPING}
    return plugin_skeleton("mindspore", name, len(_tensors(arguments)), len(leaves(b.stored)), trailing | own)


def _stand_in(b: Reading, arguments: Sequence[Any], reason: str, remedy: str) -> Any:
    def kind(stored: Any) -> Type:
        if not isinstance(stored, Stored) or stored.shape is None:
            return Type(np.dtype(np.float32), ())
        return Type(stored.dtype, tuple(sizes.symbol("size", low=0) if n is None else n for n in stored.shape))

    kinds = b.stored if isinstance(b.stored, list) else [b.stored]
    results = b.opaque(_tensors(arguments), [kind(stored) for stored in kinds], reason, remedy)
    return in_cells(results if isinstance(b.stored, list) else results[0], b.graph)


def index_of(item: Any) -> int:
    value = contents(item)
    elements = known(value) if isinstance(value, Value) else np.array(value, object)
    if elements is None or elements.size != 1 or type(elements.item()) is not int:
        raise Decline("it indexes a list with a number that is computed as the model runs")
    return elements.item()


def origin_of(name: str, scope: str, settings: Mapping[str, Any]) -> Origin:
    """A scope reads "Default/block-Block/conv-Conv2d/Conv2D-op0"."""
    modules, path = [], ""
    for part in scope.split("/")[1:-1]:
        attribute, _, cell_class = part.rpartition("-")
        if attribute:
            path = f"{path}.{attribute}" if path else attribute
            modules.append((path, cell_class))
    return Origin(name, modules, settings=settings)

"""The values of a TorchScript program that are not tensors or Python's own, and what it may ask about a tensor."""

from __future__ import annotations

import ast
from collections.abc import Callable

from netferry.errors import Decline
from netferry.ir import Size, Sym, Value, facts
from netferry.ir.ratio import Ratio, floored_product
from netferry.ops import known
from netferry.readers import aten
from netferry.readers.aten.grids import LEVEL_DTYPES, grid_of
from netferry.readers.common.table import Importer
from netferry.readers.pytorch import python_ops
from netferry.readers.pytorch.aliasing import Handle, Unknown, parts_of
from netferry.readers.pytorch.dispatch import NUMBERS, Dispatcher, leaves
from netferry.readers.pytorch.faults import ProgramError, expected
from netferry.readers.pytorch.script.code import Class
from netferry.readers.pytorch.views import Layout
from netferry.records import NamedTuple

# What a variable holds on a path that never reads it, such as the result before an early return.
UNINITIALIZED = object()
_FLOAT = 6
_TRUE_DIVISION_VERSION = 4
_SPECIAL_KINDS = ("cuda", "nested", "sparse", "sparse_csr", "mkldnn", "meta", "mps", "xpu")
_COMPLEX_OF = {5: 8, 6: 9, 7: 10}
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "Tensor": (Handle,),
    "int": (int, Sym),
    "float": (float, Ratio),
    "number": (int, Sym, float, Ratio),
    "bool": (bool,),
    "str": (str,),
    "NoneType": (type(None),),
    "Device": (python_ops.Device,),
    "list": (list,),
    "tuple": (tuple, python_ops.Record),
    "dict": (dict,),
}


class Object:
    """A module, or an instance of another scripted class. `stored` holds the attributes not yet read."""

    __slots__ = ("attributes", "definition", "path", "stored")

    def __init__(self, definition: Class | None, path: str = "", stored: dict[str, object] | None = None) -> None:
        self.definition, self.path, self.stored = definition, path, stored or {}
        self.attributes: dict[str, object] = {}


class Name(NamedTuple):
    """A dotted name that does not stand for a value, such as an op, a function or a class."""

    text: str


def is_instance(item: object, annotation: ast.expr) -> bool:
    match annotation:
        case ast.Tuple(options):
            return any(is_instance(item, option) for option in options)
        case ast.Subscript(ast.Name("Optional"), inner):
            return item is None or is_instance(item, inner)
        case ast.Subscript(ast.Name("Union"), inner):
            return is_instance(item, inner)
        case ast.Subscript(ast.Name("List"), inner):
            return isinstance(item, list) and all(is_instance(part, inner) for part in item)
        case ast.Subscript(ast.Name("Tuple"), inner):
            kinds = inner.elts if isinstance(inner, ast.Tuple) else [inner]
            return isinstance(item, tuple) and len(item) == len(kinds) and all(map(is_instance, item, kinds))
        case ast.Subscript(ast.Name("Dict"), ast.Tuple([key, value])):
            return isinstance(item, dict) and all(
                is_instance(k, key) and is_instance(v, value) for k, v in item.items()
            )
        case ast.Name(name) if name in _PYTHON_TYPES:
            return type(item) in _PYTHON_TYPES[name]
        case ast.Attribute(attr=name) if isinstance(item, Object) and item.definition:
            return item.definition.name == name
    raise Decline(f"the test for the type {ast.unparse(annotation)} is not supported")


def upgraded(
    d: Dispatcher, version: int, name: str, args: list[object], kwargs: dict[str, object]
) -> dict[str, object]:
    """The keywords that keep an old file's meaning: `div` truncated integers, and `full` always gave floats."""
    if name == "aten::full" and kwargs.get("dtype") is None:
        return {**kwargs, "dtype": _FLOAT}
    if name in ("aten::div", "aten::div_") and version < _TRUE_DIVISION_VERSION and args and type(args[0]) is Handle:
        values = [d.tensor(item) for item in args[:2]]
        if "rounding_mode" not in kwargs and all(isinstance(x, Value) and x.dtype.kind != "f" for x in values):
            return {**kwargs, "rounding_mode": "trunc"}
    return kwargs


def tensor_from(d: Dispatcher, data: object, dtype: object = None) -> object:
    """`torch.tensor` and `torch.as_tensor`. Numbers that are known only at run time come as 0-d tensors."""
    if isinstance(data, (list, tuple)) and any(isinstance(item, Handle) for item in leaves(data)):
        data = d.call("aten::stack", [[tensor_from(d, item) for item in data], 0], {})
    elif not isinstance(data, Handle):
        _shape_of(data)
        data = d.new(d.b.const(data, aten.DTYPES.get(dtype) if isinstance(dtype, int) else None))
    return data if dtype is None else d.call("aten::to", [data, dtype], {})


def _shape_of(data: object) -> tuple[int, ...]:
    if not isinstance(data, (list, tuple)):
        expected(data, (*NUMBERS, complex), "a number")
        return ()
    shapes = set(map(_shape_of, data))
    if len(shapes) > 1:
        raise ProgramError("the rows of a tensor differ in length")
    return (len(data), *next(iter(shapes), ()))


def query(d: Dispatcher, name: str, x: Handle, args: list[object]) -> object:
    """Answer one of `QUERIES`."""
    value = d.read(x.cell)
    return d.new(value) if isinstance(value, Unknown) else Importer(QUERIES[name])(d, x, *args)


def _scalar_type(d: Dispatcher, x: Handle) -> int:
    value = d.read(x.cell)
    dtype = parts_of(value)[0].dtype
    dtypes = LEVEL_DTYPES if x.cell.quantized else aten.DTYPES
    dtype = grid_of(d.b, parts_of(value)[0])[1].dtype if x.cell.quantized else dtype
    code = min(code for code, other in dtypes.items() if other == dtype)
    return _COMPLEX_OF[code] if isinstance(value, aten.Complex) else code


def _layout(d: Dispatcher, x: Handle) -> Layout:
    layout = d.layout(x.cell)
    if layout is None or any(isinstance(size, Sym) for size in parts_of(d.read(x.cell))[0].shape):
        raise Decline("it asks for the strides of a tensor, which are not known")
    return layout


def _strides(d: Dispatcher, x: Handle, dim: int | None = None) -> object:
    strides = _layout(d, x).strides
    return list(strides) if dim is None else strides[d.b.axis(dim, len(strides))]


def _is_contiguous(d: Dispatcher, x: Handle) -> bool:
    layout = d.layout(x.cell)
    if layout is None:
        raise Decline("it asks for the strides of a tensor, which are not known")
    return layout.is_contiguous


def _scaled_size(value: Value) -> Size | None:
    """A traced int(size * 0.6), which is tensor arithmetic with a factor that no Ratio holds."""
    while (node := value.made_by("floor", "trunc", "cast")) and value.dtype.itemsize >= 4:
        if node.op.name == "cast" and value.dtype.kind == "f":
            break
        value = node.inputs[0]
    node = value.made_by("mul")
    for x, y in (node.inputs, node.inputs[::-1]) if node and value.dtype.kind == "f" else ():
        elements, factor = known(x), y.scalar()
        if elements is not None and isinstance(size := elements.item(), Sym) and factor is not None and factor > 0:
            return floored_product(size, factor, value.dtype) if facts.holds(size, ">=", 0) else None
    return None


def _number(conversion: str) -> Callable[[Dispatcher, Handle], object]:
    """A one-element tensor as a Python number. One that needs running becomes a size, or stays a 0-d tensor."""

    def convert(d: Dispatcher, x: Handle) -> object:
        value = d.read(x.cell)
        if not isinstance(value, Value):
            raise Decline("it turns a complex tensor into a number")
        if any(isinstance(size, int) and size != 1 for size in value.shape):
            raise ProgramError(f"a tensor of shape {list(value.shape)} is not a number")
        if (elements := known(value)) is not None:
            return python_ops.apply(conversion, elements.item())
        if conversion == "aten::Int" and (size := _scaled_size(value)) is not None:
            return size
        value = d.b.reshape(value, ())
        if conversion == "aten::Int" or (conversion == "aten::ScalarImplicit" and value.dtype.kind in "iu"):
            return d.b.as_sizes(d.b.cast(value, "int64"))[0]
        if conversion == "aten::Bool":
            return d.new(d.b.cast(value, bool))
        return d.new(value if value.dtype.kind == "f" else d.b.cast(value, "float32"))

    return convert


def _to_list(d: Dispatcher, x: Handle, *_: object) -> object:
    if not d.call("aten::dim", [x], {}):
        return _number("aten::ScalarImplicit")(d, x)
    return [_to_list(d, row) for row in expected(d.call("aten::unbind", [x, 0], {}), list, "rows")]


def _false(d: Dispatcher, x: Handle) -> bool:
    return False


QUERIES: dict[str, Callable[..., object]] = {
    **{f"prim::is_{kind}": _false for kind in _SPECIAL_KINDS},
    **{f"aten::{name}": _number(f"aten::{name}") for name in ("Int", "Float", "Bool", "ScalarImplicit")},
    "aten::IntImplicit": _number("aten::Int"),
    "aten::FloatImplicit": _number("aten::Float"),
    "aten::item": _number("aten::ScalarImplicit"),
    "aten::len": lambda d, x: d.call("aten::size", [x, 0], {}),
    "aten::list": lambda d, x: d.call("aten::unbind", [x, 0], {}),
    "aten::stride": _strides,
    "aten::is_contiguous": _is_contiguous,
    "aten::storage_offset": lambda d, x: _layout(d, x).offset,
    "aten::get_device": lambda d, x: -1,
    "prim::shape": lambda d, x: d.call("aten::size", [x], {}),
    "prim::dtype": _scalar_type,
    "prim::device": lambda d, x: python_ops.Device("cpu"),
    "prim::layout": lambda d, x: 0,
    "prim::is_quantized": lambda d, x: x.cell.quantized,
    "prim::is_cpu": lambda d, x: True,
    "prim::requires_grad": _false,
    "prim::data": lambda d, x: d.call("aten::detach", [x], {}),
    "prim::abs": lambda d, x: d.call("aten::abs", [x], {}),
    "prim::tolist": _to_list,
}

"""How an op is declared, and the registry of declarations."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from netferry.ir import Attrs, Shape, Size, Sym, Value, facts, sizes
from netferry.ir.graph import Traits
from netferry.ops.attributes import REQUIRED, Attribute, Invalid, expect


class Op(Traits):
    """Subclass this, and decorate the class with `register`.

    An input or output name ending in "?" is optional (None when absent); a last one starting with "*" stands for any
    number. Each method takes the attributes `a`, then the inputs. Define `infer` and `reference`, or `decompose`, or
    all three: what is missing is derived from the decomposition.
    """

    name: str = ""
    inputs: Sequence[str] = ("x",)
    outputs: Sequence[str] = ("y",)
    attrs: Mapping[str, Attribute] = {}
    # The first input whose dtype a Python number among the inputs takes.
    typed_from = 0
    # Each element of the result depends only on the operands' elements in its place.
    elementwise = False
    # For plugins: framework ("pytorch", "paddle", "onnx", "mindspore", "pnnx") -> the op's name there.
    sources: Mapping[str, str] = {}
    # For plugins: target ("ncnn", "onnx", "pnnx") -> lowering.
    lowerings: Mapping[str, Callable[..., object]] = {}

    # (a, *values) -> Type or list of Type. It checks with `expect`, and may add derived attributes to `a`.
    infer: Any = None
    # (a, *arrays) -> array or list of arrays. Sizes in `a` are ints by then.
    reference: Any = None
    # (b, a, *values) -> Value or list of Value, built from simpler ops. It may raise Decline.
    decompose: Any = None
    # (a, *tensors) -> Tensor or list of Tensor, lazily. Without it, constants fold through `reference`.
    fold: Any = None
    # (a, *object arrays of sizes) -> object array. With it, shape arithmetic folds to symbolic sizes.
    fold_sizes: Any = None
    # (a, *values) -> bool: whether the result is the first input.
    is_identity: Any = None

    @property
    def gives_one(self) -> bool:
        """Whether a builder returns the result itself, and not a list."""
        return len(self.outputs) == 1 and self.outputs[0][0] != "*"

    def checked_attrs(self, given: Mapping[str, object], rank: int) -> Attrs:
        attrs = Attrs()
        for name, kind in self.attrs.items():
            value = given.get(name, kind.default)
            if value is REQUIRED:
                raise Invalid(f"attribute {name} is missing, expected {kind.describe(rank)}")
            try:
                attrs[name] = None if value is None and kind.default is None else kind.convert(value, rank)
            except (TypeError, ValueError):
                raise Invalid(f"attribute {name} is {value!r}, expected {kind.describe(rank)}") from None
        return attrs


OPS: dict[str, Op] = {}
OpClass = TypeVar("OpClass", bound=type[Op])


def register(declaration: OpClass) -> OpClass:
    add(declaration())
    return declaration


def add(op: Op) -> None:
    if op.name in OPS:
        raise ValueError(f"an op named {op.name!r} is already declared")
    OPS[op.name] = op


def as_list(result: Any) -> list[Any]:
    """One result or several, as a list. A Type is a tuple too, hence the exact test."""
    return list(result) if type(result) in (list, tuple) else [result]


def broadcast(*shapes: Shape) -> Shape:
    """NumPy's broadcasting. A dynamic size that meets another size is taken to behave as in the example."""
    result = max(shapes, key=len)
    for shape in shapes:
        if shape and shape != result:
            aligned = (1,) * (len(result) - len(shape)) + shape
            merged = [_broadcast_size(left, right) for left, right in zip(result, aligned)]
            expect(None not in merged, "the shapes", " and ".join(str(list(s)) for s in shapes), "them to broadcast")
            result = tuple(merged)  # type: ignore[arg-type]
    return result


def _broadcast_size(left: Size, right: Size) -> Size | None:
    if left == right or right == 1:
        return left
    if left == 1:
        return right
    if sizes.example(left - right) is None:
        # A target that chooses its layers beforehand cannot stretch a size that turns out to be 1.
        facts.defer(left, "==", right)
        return (
            right if not isinstance(right, Sym) else left if not isinstance(left, Sym) else sizes.maximum(left, right)
        )
    if sizes.example(left) == sizes.example(right) and facts.same(left, right):
        return min(left, right, key=lambda size: (isinstance(size, Sym), len(str(size))))
    if sizes.example(left) == 1 and facts.same(left, 1):
        return right
    if sizes.example(right) == 1 and facts.same(right, 1):
        return left
    facts.missed(left, "==", right)
    return None


def expect_dtypes(kinds: str, *values: Value | None) -> None:
    """Check that the values have one dtype, of these NumPy kinds ("b", "i", "u", "f")."""
    present = [value.dtype for value in values if value is not None]
    if present.count(present[0]) != len(present):
        raise Invalid(f"the dtypes are {', '.join(map(str, present))}, expected one dtype for all")
    if present[0].kind not in kinds:
        names = {"b": "bool", "i": "signed integer", "u": "unsigned integer", "f": "float"}
        raise Invalid(f"the dtype is {present[0]}, expected {' or '.join(names[kind] for kind in kinds)}")


def expect_shape(what: str, value: Value | None, shape: Sequence[Size]) -> None:
    if value is not None and not facts.same_shape(value.shape, tuple(shape)):
        raise Invalid(f"the shape of {what} is {list(value.shape)}, expected {list(shape)}")


def with_size(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])

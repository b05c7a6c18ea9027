"""What the user asked of a reader, and how that meets the inputs that a file declares."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from netferry import limits
from netferry.errors import InputError
from netferry.ir import Graph, Shape, Size, Sym, Type, Value, facts, pairs, sizes
from netferry.ir.sizes import Symbol
from netferry.ops import Builder
from netferry.readers.pictures import Picture, layout_of
from netferry.records import NamedTuple

Arrange: TypeAlias = Callable[[Sequence[Any]], tuple[Sequence[object], Mapping[str, object]]]
Fixed: TypeAlias = bool | int | float | np.ndarray
NO_METHODS = "--method is for TorchScript models, and this is none. Drop it."


class InputSpec(NamedTuple):
    """One --input. Each dynamic size is a bare symbol with an example."""

    shape: Shape
    dtype: np.dtype | None = None
    name: str = ""
    array: np.ndarray | None = None
    picture: Picture | None = None
    # Whether the other fields describe the pairs of a complex input, as the graph has it.
    is_paired: bool = False

    def paired(self) -> InputSpec:
        if self.dtype is None or self.dtype.kind != "c":
            return self
        dtype, shape = pairs.pair_type(Type(self.dtype, self.shape))
        return InputSpec(
            shape, dtype, self.name, None if self.array is None else pairs.as_pairs(self.array), None, True
        )

    def unpaired(self) -> InputSpec:
        """As the user gave it."""
        if not self.is_paired:
            return self
        dtype, shape = pairs.complex_type(Type(np.dtype(self.dtype), self.shape))
        return InputSpec(shape, dtype, self.name, None if self.array is None else pairs.as_complex(self.array))

    @property
    def follows_model(self) -> bool:
        """Whether it is a picture that came without a shape."""
        return self.picture is not None and not self.picture.sized

    def text(self) -> str:
        """Its shape and dtype as --input takes them."""
        return (",".join(map(str, self.shape)) or "[]") + ("" if self.dtype in (None, np.float32) else f":{self.dtype}")


class Declared(NamedTuple):
    """An input as a file declares it. A dynamic size is None, a name or (name, example); no shape is unknown."""

    name: str
    dtype: DTypeLike | None = None
    shape: Sequence[int | str | tuple[str, int] | None] | None = None


class Pinned(NamedTuple):
    """An input that --fix made a constant: its place among those that the file declares, and what fills its shape."""

    position: int
    array: np.ndarray
    # A dynamic size is that of another input, as (input, axis).
    shape: Sequence[int | tuple[int, int]]

    def beside(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        shape = [size if isinstance(size, int) else inputs[size[0]].shape[size[1]] for size in self.shape]
        return np.array(np.broadcast_to(self.array, shape))


class MissingShape(InputError):
    """`example` is a SPEC for each input that the model is known to take."""

    def __init__(self, item: Declared, declared: Sequence[Declared], example: Sequence[str] = ()) -> None:
        import shlex

        self.item, self.declared = item, declared
        options = " ".join(f"--input {shlex.quote(spec)}" for spec in example or map(_template, declared))
        rest = "or the same with your own sizes" if example else "with the sizes in place of DIMS, parted by commas"
        super().__init__(f"the file does not store the shape of input {item.name!r}. Give {options}, {rest}.")

    def __reduce__(self) -> tuple[object, ...]:
        return InputError, self.args


def _template(item: Declared) -> str:
    is_fixed = item.shape is not None and all(isinstance(size, int) for size in item.shape)
    dims = (",".join(map(str, item.shape or ())) or "[]") if is_fixed else "DIMS"
    return (
        f"{item.name}:" * item.name.isidentifier() + dims + ("" if item.dtype is None else f":{np.dtype(item.dtype)}")
    )


class Request:
    """`outputs` names the values or modules to stop at. They are found by `Value.name` and by origin.

    `arrange` makes a live module's positional and keyword arguments from one tensor for each input. `reset` undoes
    what running that module did to it. `fixed` has the inputs that are to be constants, by name.
    """

    def __init__(
        self,
        inputs: Sequence[InputSpec] = (),
        outputs: Sequence[str] = (),
        arrange: Arrange | None = None,
        reset: Callable[[], None] = lambda: None,
        fixed: Mapping[str, Fixed] = {},
        method: str | None = None,
        stateful: bool = False,
    ) -> None:
        self.stateful = stateful
        # The TorchScript method to read; and, set by that reader, how PyTorch is to call it with the inputs.
        self.method = method
        self.call: Mapping[str, object] | None = None
        self.inputs: Sequence[InputSpec] = [spec.unpaired() for spec in inputs]
        self.outputs, self.arrange, self.reset = outputs, arrange, reset
        # Set by the reader of a live module if it could capture only a twin that stops at the outputs.
        self.part: object = None
        self.fixed, self.pinned = fixed, list[Pinned]()
        # By the file's names: the examples to take for dynamic sizes that have none, and the symbols of those sizes.
        self.guesses: Mapping[str, int] = {}
        self.guessed: dict[str, Symbol] = {}

    def add_inputs(self, graph: Graph, declared: Sequence[Declared], binding: bool = True) -> list[Value]:
        """Give the graph its inputs, and return a value for each declared one: a constant if it is fixed.

        `binding` is false where stored shapes are only an example, as in a trace.
        """
        for name in sorted(self.fixed.keys() - {item.name for item in declared}):
            raise unknown_fixed(name, [item.name for item in declared])
        symbols: dict[str, Size] = {}
        for item in declared:
            if isinstance(array := self.fixed.get(item.name), np.ndarray) and array.ndim:
                symbols |= {_name(own): size for own, size in zip(item.shape or (), array.shape) if _name(own)}
        self._add_open_inputs(graph, [item for item in declared if item.name not in self.fixed], binding, symbols)
        values, b, self.pinned = list(graph.inputs), Builder(graph), []
        axes = {size: (index, axis) for index, value in enumerate(values) for axis, size in enumerate(value.shape)}
        for position, item in enumerate(declared):
            if item.name in self.fixed:
                array, shape = _fixed_array(item, self.fixed[item.name], binding, symbols)
                self.pinned.append(Pinned(position, array, [n if isinstance(n, int) else axes[n] for n in shape]))
                values.insert(position, b.expand(b.const(array), shape))
        return values

    def _add_open_inputs(
        self, graph: Graph, declared: Sequence[Declared], binding: bool, symbols: dict[str, Size]
    ) -> None:
        if self.inputs and len(self.inputs) != len(declared):
            names = ", ".join(item.name for item in declared)
            raise InputError(
                f"the model takes {len(declared)} input(s) ({names}){' besides those of --fix' * bool(self.fixed)}, "
                f"but {len(self.inputs)} were given. Give --input once for each, in that order."
            )
        # A picture follows the sizes that the other inputs were given.
        for item, spec in zip(declared, self.inputs):
            symbols |= {_name(own): size for own, size in zip(item.shape or (), spec.shape) if _name(own)}
        for index, item in enumerate(declared):
            spec = self._spec_for(index, declared) if self.inputs else InputSpec(())
            if spec.picture is not None and not spec.picture.sized:
                item = _for_picture(item, spec.picture, graph)
            if self.inputs and not spec.follows_model:
                dtype, shape = _dtype(item, spec, binding), _checked_shape(item, spec, binding)
            elif item.shape is None:
                raise MissingShape(item, declared)
            else:
                dtype = np.dtype(np.float32 if item.dtype is None else item.dtype)
                shape = tuple(self._own_size(item, index, axis, symbols) for axis in range(len(item.shape)))
            limits.check("an input's rank", len(shape), limits.RANK)
            examples = [max(sizes.example(size) or 1, 1) for size in shape]
            limits.check(
                "an input's size in bytes", facts.fixed(sizes.product(examples)) * dtype.itemsize, limits.TENSOR_BYTES
            )
            if dtype.kind == "c":
                graph.complex_inputs.add(index)
                dtype, shape = pairs.pair_type(Type(dtype, shape))
            graph.add_input(item.name, dtype, shape)

    def _own_size(self, item: Declared, index: int, axis: int, symbols: dict[str, Size]) -> Size:
        assert item.shape is not None
        size, rank = item.shape[axis], len(item.shape)
        if isinstance(size, int):
            if size < 0:
                raise InputError(f"input {item.name!r} declares the size {size}. The file is damaged: export it again.")
            return size
        # Without an example, pick sizes that common models accept. A batch of 1 would hide broadcasting.
        guess = 2 if axis == 0 and rank > 1 else 224 if rank == 4 else 32
        name, example = size if isinstance(size, tuple) else (size or f"in{index}_{axis}", 0)
        if name not in symbols:
            example = example if isinstance(size, tuple) else self.guesses.get(name, guess)
            symbols[name] = sizes.symbol(name, example)
            while [str(other) for other in symbols.values()].count(str(symbols[name])) > 1:
                symbols[name] = sizes.symbol(f"{symbols[name]}_", example)
            if not isinstance(size, tuple):
                self.guessed[name] = sizes.symbols_in([symbols[name]])[0]
        return symbols[name]

    def _spec_for(self, index: int, declared: Sequence[Declared]) -> InputSpec:
        spec, names = self.inputs[index], [item.name for item in declared]
        if spec.name and spec.name != names[index] and spec.name in names:
            raise InputError(
                f"--input {spec.name} is out of order. Give the inputs in the model's order: {', '.join(names)}."
            )
        return spec


def unknown_fixed(name: str, inputs: Sequence[str]) -> InputError:
    return InputError(f"--fix {name} names no input of the model. Its inputs are {', '.join(inputs) or 'none'}.")


def _fixed_array(item: Declared, given: Fixed, binding: bool, symbols: Mapping[str, Size]) -> tuple[np.ndarray, Shape]:
    """The value in the input's dtype, and the input's shape. One number fills that."""
    array = np.asarray(given)
    dtype = np.dtype(item.dtype or (np.float32 if isinstance(given, float) else array.dtype))
    if "c" in (dtype.kind, array.dtype.kind):
        raise InputError(f"--fix {item.name} cannot be complex. Give it with --input.")
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
    if not np.array_equal(*((np.isfinite(cast), np.isfinite(array)) if dtype.kind == "f" else (cast, array))):
        raise InputError(f"input {item.name!r} has dtype {dtype}, which cannot hold its --fix. Give another value.")
    if array.ndim or item.shape is None:
        try:
            return cast, _checked_shape(item, InputSpec(array.shape), binding)
        except InputError as error:
            raise InputError(str(error).replace("--input", "--fix")) from None
    shape = tuple(size if isinstance(size, int) else symbols.get(_name(size), -1) for size in item.shape)
    if any(isinstance(size, int) and size < 0 for size in shape):
        raise InputError(f"no other input tells the shape of {item.name!r}. Give --fix {item.name}=FILE.npy.")
    limits.check_tensor(shape, dtype.itemsize)
    return cast, shape


def _name(size: int | str | tuple[str, int] | None) -> str:
    return size[0] if isinstance(size, tuple) else size if isinstance(size, str) else ""


def _for_picture(item: Declared, picture: Picture, graph: Graph) -> Declared:
    """What the file leaves open is as the picture has it: the whole shape, or the channels."""
    if item.shape is None:
        graph.notes.append(picture.own_shape_note)
        return item._replace(shape=picture.own_shape())
    if len(item.shape) == 4 and not layout_of(item.shape) and not isinstance(item.shape[1], int):
        return item._replace(shape=[item.shape[0], 3, *item.shape[2:]])
    return item


def _family(dtype: np.dtype) -> str:
    return dtype.kind if dtype.kind in "fc" else "whole"


def _dtype(item: Declared, spec: InputSpec, binding: bool) -> np.dtype:
    if item.dtype is None or (
        spec.dtype is not None and not binding and spec.dtype.kind == np.dtype(item.dtype).kind not in "fc"
    ):
        return np.dtype(np.float32) if spec.dtype is None else spec.dtype
    if spec.dtype is not None and _family(spec.dtype) != _family(np.dtype(item.dtype)):
        raise InputError(
            f"input {item.name!r} has dtype {np.dtype(item.dtype)}, but --input gives {spec.dtype}. Change the --input."
        )
    return np.dtype(item.dtype)


def _checked_shape(item: Declared, spec: InputSpec, binding: bool) -> Shape:
    if item.shape is None:
        return spec.shape
    own = [size if isinstance(size, int) else "?" for size in item.shape]
    fixed = [(mine, given) for mine, given in zip(item.shape, spec.shape) if binding and isinstance(mine, int)]
    if len(own) != len(spec.shape) or any(mine != sizes.example(given) for mine, given in fixed):
        raise InputError(
            f"input {item.name!r} has shape [{', '.join(map(str, own))}] (rank {len(own)}), but --input gives "
            f"{[sizes.example(size) for size in spec.shape]}. Change the --input, or export the model for that shape."
        )
    for mine, given in fixed:
        if isinstance(given, Sym):
            raise InputError(
                f"the file fixes an axis of input {item.name!r} at {mine}, so {given} cannot be dynamic. "
                "Export the model with that axis dynamic, or give a fixed size."
            )
    return spec.shape

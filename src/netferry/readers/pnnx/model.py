"""Reading a model's operators: weights from the .bin, bodies, and stand-ins for what cannot be read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from netferry import limits
from netferry.errors import Gap, InputError, UnsupportedError
from netferry.formats import downloads, pnnx
from netferry.formats.archive import Archive
from netferry.formats.pnnx import Operator, Shaped
from netferry.ir import Graph, Origin, Sym, Tensor, Type, Value, sizes
from netferry.ops import Builder
from netferry.ops.bindings import plugin_skeleton
from netferry.readers.pnnx import modules
from netferry.readers.pnnx.interpreter import ATTRIBUTE, Interpreter, arguments, flattened


class Store:
    """The .bin beside a param file. It is opened when first needed, since a model may have no weights."""

    def __init__(self, param: Path) -> None:
        stem = param.stem.lower()
        wanted = {f"{stem}.bin", f"{stem}.pnnx.bin"}
        self.path = param.with_suffix(".bin")
        if not self.path.exists():
            self.path = next((path for path in param.parent.iterdir() if path.name.lower() in wanted), self.path)
        self._archive: Archive | None = None
        self.bodies_read = 0

    @property
    def archive(self) -> Archive:
        if self._archive is None:
            if not self.path.is_file():
                raise InputError(f"the weights file {self.path} is missing. Put it beside the .param file.")
            with self.path.open("rb") as file:
                downloads.check_weights(self.path, file.peek())
            self._archive = Archive(self.path)
        return self._archive

    def has(self, entry: str) -> bool:
        return self.path.is_file() and entry in self.archive

    def tensor(self, entry: str, shaped: Shaped) -> Tensor:
        remedy = "Use the .pnnx.bin that was written with this .param file, or rename the entry with its operator."
        if entry not in self.archive:
            raise InputError(f"{self.path} lacks the weight {entry}. {remedy}")
        data, dtype = self.archive.view(entry), pnnx.DTYPES[shaped.suffix]
        expected = math.prod(shaped.shape) * (2 if dtype == "bfloat16" else np.dtype(dtype).itemsize)
        if len(data) != expected:
            raise InputError(
                f"{entry} in {self.path} has {len(data):,} bytes, but {shaped} needs {expected:,}. {remedy}"
            )
        return Tensor.over(data, dtype, shaped.shape, self.archive.file)


def dtype_of(suffix: str) -> np.dtype | None:
    name = pnnx.DTYPES.get(suffix)
    return None if name is None else np.dtype("float32" if name == "bfloat16" else name)


class ModelReader(Interpreter):
    """`prefix` starts the names of the entries, and `within` lists the enclosing kept modules."""

    def __init__(
        self, graph: Graph, source: str, store: Store, prefix: str = "", within: Sequence[tuple[str, str]] = ()
    ) -> None:
        super().__init__(Builder(graph), source)
        self.store, self.prefix, self.within = store, prefix, within
        self.operators: Sequence[Operator] = ()

    def fill(self, operators: Sequence[Operator], inputs: Sequence[Any]) -> None:
        self.operators = operators
        for name, item in self.run(operators, inputs):
            if isinstance(item, str):
                raise InputError(f"an output of {self.source} is the word {item[:60]!r}. Make it a tensor.")
            self.b.graph.add_output(item if isinstance(item, Value) else self.b.const(item), name)

    def weights(self, operator: Operator) -> dict[str, Value]:
        result, owner = {}, self.prefix + operator.name
        for key, shaped in operator.weights.items():
            if not isinstance(shaped, Shaped) or not all(isinstance(size, int) for size in shaped.shape):
                raise ValueError(f"@{key} needs a fixed shape, such as (16,3,3,3)f32")
            if shaped.suffix not in pnnx.DTYPES:
                raise UnsupportedError(
                    f"the weight {owner}.{key} has the dtype {shaped.suffix}, which is not supported."
                )
            name = f"{owner}.{key}"
            if operator.type == ATTRIBUTE:
                learned = operator.params.get("requires_grad", not operator.name.startswith("pnnx_fold"))
                name = owner if learned else ""
            result[key] = self.b.const(self.store.tensor(f"{owner}.{key}", shaped), name=name)
        return result

    def apply(self, operator: Operator, operands: list[Any]) -> Any:
        b, type, path = self.b, operator.type, self.prefix + operator.name
        kept = not self.plugin_op(type) and not type.startswith(("pnnx.", "nn.", "F.", "Tensor."))
        kept = kept and self.store.has(pnnx.body_entry(path))
        label = type.removeprefix("module.") if kept or type.startswith("nn.") else ""
        b.origin = Origin(type, [*self.within, (path, label)], f"{self.source}:{operator.line}", operator.params)
        if kept:
            body, captures = self._body(path, operands)
            return b.call(captures, body, label)
        if type == "netferry.If":
            split = 1 + operator.params["then_inputs"]
            then_body, then_captures = self._body(f"{path}.then_body", operands[1:split])
            else_body, else_captures = self._body(f"{path}.else_body", operands[split:])
            return b.if_(operands[0], then_captures + else_captures, then_body, else_body)
        if type == "netferry.Loop":
            return self._loop(path, *arguments(operator, operands))
        return super().apply(operator, operands)

    def _loop(self, path: str, operands: list[Any], named: dict[str, Any]) -> list[Value]:
        carried, body = operands[: named["carried"]], Graph()
        body.add_input("iteration", np.int64, ())
        lines = [line for line in self._lines(f"{path}.body") if line.type == "pnnx.Input"]
        for first, line in zip(carried, lines[1:]):
            varying = line.params.get("varying", ())
            shape = [sizes.symbol("size", low=0) if axis in varying else size for axis, size in enumerate(first.shape)]
            body.add_input(line.name, first.dtype, shape)
        _, captures = self._body(f"{path}.body", [*body.inputs, *operands[len(carried) :]], body)
        return self.b.loop(named["trips"], named["condition"], carried + captures, body, len(carried))

    def _lines(self, path: str) -> list[Operator]:
        entry = pnnx.body_entry(path)
        operators = pnnx.parse(self.store.archive.read(entry).decode(errors="replace"), entry)
        self.store.bodies_read += len(operators)
        limits.check("the number of operators in bodies", self.store.bodies_read, limits.NODES)
        return operators

    def _body(self, path: str, operands: Sequence[Any], body: Graph | None = None) -> tuple[Graph, list[Value]]:
        limits.check("the nesting of bodies", len(self.within), limits.NESTING)
        body = body or Graph()
        inputs = [body.constant(x.const, x.name) if isinstance(x, Value) and x.const else x for x in operands]
        reader = ModelReader(body, pnnx.body_entry(path), self.store, f"{path}.", self.b.origin.modules)
        reader.fill(self._lines(path), inputs)
        return body, body.capture()

    def declined(self, operator: Operator, operands: Sequence[Any], reason: str) -> Any:
        values = [item for item in flattened(operands) if isinstance(item, Value)]
        weights = list(operator.weights)
        remedy = plugin_skeleton("pnnx", operator.type, len(values), len(operator.outputs), operator.params, weights)
        if operator.weights:
            remedy = f"If {operator.type} is a module kept by pnnx's moduleop, run pnnx again without that.\n{remedy}"
        types = [_declared_type(operator.shapes.get(name), values) for name in operator.outputs]
        if None not in types:
            return self.b.opaque(values, types, reason, remedy)
        # Without shapes the rest cannot be read, but unknown types can still be listed.
        gaps = [Gap(operator.type, operator.name, reason, remedy)]
        gaps += [
            Gap(other.type, other.name, "netferry does not know this operator")
            for other in self.operators
            if other is not operator and not self._knows(other)
        ]
        raise UnsupportedError.listing(f"{self.source} cannot be read:", gaps)

    def _knows(self, operator: Operator) -> bool:
        own = operator.type.startswith(("pnnx.", "netferry.")) or self.plugin_op(operator.type)
        return bool(own) or modules.knows(operator.type) or self.store.has(pnnx.body_entry(self.prefix + operator.name))


def _declared_type(shaped: Shaped | None, operands: Sequence[Value]) -> Type | None:
    """A dynamic size is guessed to be that of the first operand, which is enough to find the other gaps."""
    dtype = shaped and dtype_of(shaped.suffix)
    if shaped is None or dtype is None or any(isinstance(size, int) and size < 0 for size in shaped.shape):
        return None
    like = operands[0].shape if operands and operands[0].rank == len(shaped.shape) else (None,) * len(shaped.shape)
    shape = [
        size if isinstance(size, int) else guess if isinstance(guess, Sym) else sizes.symbol("size")
        for size, guess in zip(shaped.shape, like)
    ]
    return Type(dtype, tuple(shape))

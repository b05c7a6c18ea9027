"""Reading the model that the user names, be it a file or a live module."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from netferry import readers
from netferry.errors import InputError, UnsupportedError
from netferry.formats.pictures import PictureInput
from netferry.ir import Graph, Size, Value, pairs, sizes, wording
from netferry.ir.mapping import MappedFile
from netferry.ir.sizes import Symbol
from netferry.ops.quantization import landmarks
from netferry.readers import shaping
from netferry.readers.fixing import parse_fixed
from netferry.readers.pictures import Pictures, layout_of, takes_pixels
from netferry.readers.request import NO_METHODS, Arrange, Pinned
from netferry.readers.specs import example_shape, parse_specs, with_differing_sizes_dynamic, with_pixels, with_shapes

if TYPE_CHECKING:
    from netferry.readers.pytorch.ultralytics import Export

# torch.export patches PyTorch for the whole process, and swaps the weights of the module that it is given.
_LIVE = threading.RLock()


class Source:
    """A model and its example inputs. A live module has no `path`; a file has a `module` only if `trust` loaded it."""

    def __init__(
        self,
        model: object,
        inputs: object = None,
        inputs2: object = None,
        weights: str | os.PathLike[str] | None = None,
        pictures: Pictures | None = None,
        trust: bool = False,
        fix: object = None,
        method: str | None = None,
        stateful: bool = False,
    ) -> None:
        self.stateful = stateful
        # `call` says how PyTorch is to call the method of a TorchScript model.
        self.method = method
        self.call: Mapping[str, object] | None = None
        self.fixed, self._pinned = parse_fixed(fix), list[Pinned]()
        self.path: Path | None = None
        self.module: Any = None
        self.warnings: list[str] = []
        self.notes: list[str] = []
        self._export: Export | None = None
        self.is_cut = False
        self.pictures = pictures or Pictures()
        # Whether the model is known to take pictures, even where no --input is one.
        self.takes_pictures = self.pictures != Pictures()
        # Of a live module: its graph as read, or else the twin that stops at the outputs, if only that could be read.
        self._whole: Graph | None = None
        self._part: object = None
        if isinstance(model, (str, os.PathLike)):
            self.framework, self.path = readers.detect(Path(model))
        elif any(kind.__module__.startswith("torch.") for kind in type(model).__mro__) and callable(model):
            self.framework, self.module = "pytorch", model
            with _LIVE:
                dtypes = {str(weight.dtype) for weight in getattr(model, "parameters", list)()}
            if "torch.bfloat16" in dtypes:
                raise InputError("the module has bfloat16 weights, which no target computes in. Pass module.float().")
        else:
            raise InputError(
                f"the model is a {type(model).__name__}. Give the path of a model file, or a torch.nn.Module."
            )
        if weights is not None and self.framework != "paddle":
            raise InputError(f"--weights is for Paddle models, and this one is {self.framework}'s. Drop it.")
        if stateful and self.framework != "pytorch":
            raise InputError(
                f"--stateful is for PyTorch models, and this one is {self.framework}'s, whose state is among its "
                "inputs and outputs. Drop it."
            )
        self._reader_options = {} if weights is None else {"params": Path(weights)}
        if self.module is not None or (trust and self.framework == "pytorch"):
            inputs, inputs2 = self._unwrap(inputs, inputs2)
        self._may_be_scripted = self.framework == "pytorch" and (self.module is None or _stores_shapes(self.module))
        if method is not None and not self._may_be_scripted:
            raise InputError(NO_METHODS)
        self._nested: Arrange | None = None
        self._reset: Callable[[], None] = lambda: None
        # Those of the fixed inputs that the reader meets: a number that a live module is called with leaves no trace.
        self._fixed_inputs = self.fixed
        if self.module is not None and not _stores_shapes(self.module):
            inputs, inputs2 = self._flatten(inputs, inputs2)
        first, second = parse_specs(inputs), parse_specs(inputs2)
        self.examples = [specs for specs in (first, second) if specs]
        if self.module is not None and not _stores_shapes(self.module):
            self.examples = [[self._for_capture(spec) for spec in specs] for specs in self.examples]
        if second and not first:
            raise InputError("--input2 is a second example, so it needs a first. Give --input too.")
        if self.module is not None and not self.examples and not _stores_shapes(self.module):
            if self.path is not None:
                raise InputError(f"{self.path} stores no input shapes. Give --input once for each input.")
            raise InputError("a live module needs example inputs. Pass inputs=(x,).")

    def _flatten(self, inputs: object, inputs2: object) -> tuple[object, object]:
        """The tensors among a live module's arguments."""
        from netferry.readers.nesting import Nesting, is_nested, with_fixed_arguments

        if is_nested(inputs):
            nesting = Nesting(inputs)
            inputs, inputs2 = nesting.tensors, None if inputs2 is None else nesting.tensors_of(inputs2)
            self._nested = nesting.arguments
        if self.fixed:
            self._nested = with_fixed_arguments(self.module, self._nested, self.fixed)
            self._fixed_inputs = {name: x for name, x in self.fixed.items() if isinstance(x, np.ndarray)}
        return inputs, inputs2

    def _for_capture(self, spec: readers.InputSpec) -> readers.InputSpec:
        """A live module stores no shape, and runs on its examples."""
        if spec.picture is None:
            return spec
        if not spec.picture.sized:
            self.notes.append(spec.picture.own_shape_note)
            spec = spec._replace(shape=spec.picture.own_shape(), picture=spec.picture._replace(sized=True))
        return with_pixels(spec, Value(spec.dtype or "float32", spec.shape, spec.name or "x"), self.pictures)

    def picture_inputs(self, graph: Graph) -> list[PictureInput]:
        """The inputs that are known to take pictures, and how."""
        given = [value for spec, value in zip(next(iter(self.examples), ()), graph.inputs) if spec.picture]
        if self.takes_pictures and not given:
            given = [value for value in graph.own_inputs if takes_pixels(value.dtype) and layout_of(value.shape)]
            given = [value for value in given if value.rank == max(other.rank for other in given)]
            if not given:
                raise InputError(
                    "--mean, --std and --bgr are for pictures, but no input has 1 or 3 channels. Drop them."
                )
        return list(map(self.pictures.for_input, given))

    def _unwrap(self, inputs: object, inputs2: object) -> tuple[object, object]:
        """Take the network out of a checkpoint or a `YOLO` object. Returns the examples, which may be its own."""
        from netferry.readers.pytorch import checkpoints, ultralytics

        with _LIVE:
            if self.path is not None and (pickled := checkpoints.pickled_module(self.path)):
                by_ultralytics = ultralytics.wrote(pickled)
                self.module = ultralytics.load(pickled) if by_ultralytics else checkpoints.load(pickled, self.notes)
            if not ultralytics.is_model(self.module):
                return inputs, inputs2
            first, second = parse_specs(inputs), parse_specs(inputs2)
            specs = with_differing_sizes_dynamic(first, second) if first and second else first
            self._export = export = ultralytics.export(self.module, specs, self.notes)
        self.module = export.module
        self.takes_pictures |= layout_of(export.shape) == "NCHW"
        first = first or ([] if second else [readers.InputSpec(export.shape)])
        return [export.example(spec, self.notes) for spec in first], [export.example(x, self.notes) for x in second]

    def place(self, targets: Sequence[str], out: Path | None) -> tuple[Path, str]:
        """The folder for the converted files, and their stem."""
        if self._export:
            return self._export.place(targets, out, self.notes)
        return out or (self.path.parent if self.path else Path()), self.stem

    def companions(self, targets: Sequence[str]) -> dict[str, str]:
        """By name, the text files that the source's own library needs beside the converted ones."""
        return self._export.files(targets) if self._export else {}

    @property
    def stem(self) -> str:
        if self.path is None:
            return "model"
        stem = self.path.stem
        return stem[:-5] if self.framework == "pnnx" and stem.lower().endswith(".pnnx") else stem

    @property
    def runnable(self) -> Any:
        """The live module, as far as it was read."""
        return self.module if self._part is None else self._part

    def arrange(self, tensors: Sequence[Any]) -> tuple[Sequence[object], dict[str, object]]:
        """Ready a call of the live module: give it back the state that it came with, and make its arguments."""
        self._reset()
        return self.arguments(tensors)

    def arguments(self, tensors: Sequence[Any]) -> tuple[Sequence[object], dict[str, object]]:
        args, kwargs = self._nested(tensors) if self._nested else (tensors, {})
        return args, dict(kwargs)

    def with_fixed(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The inputs as the source's own framework takes them."""
        arrays = list(inputs)
        for pin in () if self._nested else self._pinned:
            arrays.insert(pin.position, pin.beside(inputs))
        return arrays

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Hold a live module in eval mode, then put it back as it was. One thread at a time gets to do so."""
        if self.module is None:
            yield
            return
        from netferry.readers.pytorch.state import QUANTIZED_LAYERS, State

        with _LIVE, ExitStack() as undo:
            parts = self.module.modules() if hasattr(self.module, "modules") else []
            training = [part for part in parts if getattr(part, "training", False)]
            # PyTorch leaves each layer that it has quantised in training mode.
            quantized = [part for part in training if type(part).__module__.startswith(QUANTIZED_LAYERS)]
            if set(training).difference(*(part.modules() for part in quantized)):
                self.warnings.append(
                    "The module is in training mode. It is converted as in eval mode, and left as it was."
                )
            for part in training:
                part.training = False
                undo.callback(setattr, part, "training", True)
            undo.callback(setattr, self, "_reset", self._reset)
            self._reset = undo.callback(State(self.module).restore)
            yield

    def read(
        self, outputs: Sequence[str] = (), custom_ops: Mapping[str, str] = {}, module_ops: Sequence[str] = ()
    ) -> Graph:
        """The graph as read, with the user's cuts and outlines but no rewrite."""
        graph = self._read_for_examples(outputs)
        if self._export:
            graph.metadata = {key: str(item) for key, item in self._export.metadata.items()}
        self.examples = [
            [
                with_pixels(spec, value, self.pictures)
                for spec, value in zip(with_shapes(specs, graph.inputs), graph.inputs)
            ]
            + specs[len(graph.inputs) :]
            for specs in self.examples
        ]
        # Wrong --mean or --std are to show before the work, not in the report.
        self.picture_inputs(graph)
        if self._part is not None:
            return self.shaped(graph, (), custom_ops, module_ops)
        self._whole = graph.copy() if self.module is not None else None
        return self.shaped(graph, outputs, custom_ops, module_ops)

    def whole(self, specs: Sequence[readers.InputSpec] = ()) -> Graph | None:
        """The graph with no cut and no outline, perhaps for other inputs. A live module is not captured again."""
        if self.path is None or self.module is not None:
            return None if specs else self._whole
        return self._read_for(specs, ()) if specs else self._read_for_examples(())

    def shaped(
        self, graph: Graph, outputs: Sequence[str], custom_ops: Mapping[str, str] = {}, module_ops: Sequence[str] = ()
    ) -> Graph:
        if outputs:
            shaping.cut(graph, outputs)
            self.is_cut = True
        if not graph.outputs:
            raise InputError("the model has no tensor outputs. Export it again with its results returned.")
        if self.stateful:
            from netferry.readers.state import drop_idle

            drop_idle(graph)
        if custom_ops:
            from netferry.rewrite.outlining import outline_source_ops

            outline_source_ops(graph, custom_ops)
        if module_ops:
            from netferry.rewrite.modules import outline_modules

            outline_modules(graph, module_ops)
        # The check finds these in the converted model by their names, which rewrites pass on.
        for number, value in enumerate(landmarks(graph)):
            value.name = value.name or f"quantized_{number}"
        self.require_examples_covered(graph)
        graph, replaced = shaping.with_equal_sizes_merged(graph)
        self._explain(graph, replaced)
        self.warnings += graph.warnings
        graph.notes += self.notes + [pairs.NOTE] * bool(graph.complex_inputs or graph.complex_outputs)
        return shaping.with_known_extremes_resolved(graph)

    def _read_for_examples(self, outputs: Sequence[str]) -> Graph:
        """One example may be a special case, as a size that needs no padding is. Then the other one leads."""
        if not self.examples[1:]:
            return self._read_for(self.examples[0] if self.examples else [], outputs)
        first, second = self.examples
        graph = self._read_for(with_differing_sizes_dynamic(first, second), outputs)
        if self._uncovered(graph) and all(sizes.is_static(spec.shape) for spec in (*first, *second)):
            with suppress(InputError):
                other = self._read_for(with_differing_sizes_dynamic(second, first), outputs)
                return graph if self._uncovered(other) else other
        return graph

    def _read_for(self, specs: Sequence[readers.InputSpec], outputs: Sequence[str]) -> Graph:
        graph = self._read_once(specs, outputs)
        if graph.squeezed:
            from netferry.readers.squeezes import accept_single_rows

            part, pinned = self._part, self._pinned
            accept_single_rows(graph, outputs if part is None else (), lambda fixed: self._read_once(fixed, outputs))
            self._part, self._pinned = part, pinned
        return graph

    def _read_once(self, specs: Sequence[readers.InputSpec], outputs: Sequence[str]) -> Graph:
        request = readers.Request(
            specs, outputs, self._nested, self._reset, self._fixed_inputs, self.method, self.stateful
        )
        if self.path is None or self.module is not None:
            graph = readers.reader("pytorch").read_module(self.module, request)
            self._part = request.part
        else:
            graph = readers.read_as(self.framework, self.path, request, **self._reader_options)
        self._pinned, self.call = request.pinned, request.call if self._may_be_scripted else None
        return graph

    def require_examples_covered(self, graph: Graph) -> None:
        """Reading and lowering settle open questions by one example; the other must get the same answers."""
        if broken := self._uncovered(graph):
            raise UnsupportedError(
                f"One conversion cannot cover both --input and --input2: it holds only where {broken[0]}. "
                "Choose examples that both meet this, or convert once for each shape."
            )

    def _uncovered(self, graph: Graph) -> list[str]:
        broken = []
        for specs in self.examples if self.examples[1:] else ():
            values: dict[Symbol, int] = {}
            for value, spec in zip(graph.inputs, with_shapes(specs, graph.inputs)):
                for size, given in zip(value.shape, example_shape(spec)):
                    symbol = sizes.as_symbol(size)
                    if (size if symbol is None else values.setdefault(symbol, given)) != given:
                        broken.append(f"{value.name} has shape {list(value.shape)}")
            words = wording.in_words(assumptions := graph.assumptions(), "is")
            broken += [words.get(fact, str(fact)) for fact in assumptions if not fact.met_by(values)]
        return broken

    def _explain(self, graph: Graph, replaced: Mapping[Symbol, Size]) -> None:
        for old, new in replaced.items():
            if isinstance(new, int):
                self.warnings.append(f"The size {old} is not dynamic: this conversion holds only where it is {new}.")
            else:
                graph.notes.append(f"The size {old} must equal {new}, which stands for both.")


def weight_files(graph: Graph) -> set[MappedFile]:
    """The files that the graph's weights lie in."""
    pending = [x.const for node in (*graph, graph.end) for x in node.inputs if x is not None and x.const is not None]
    tensors = set(pending)
    while pending:
        sources = set(pending.pop().sources) - tensors
        tensors |= sources
        pending += sources
    return {tensor.file for tensor in tensors if tensor.file is not None}


def _stores_shapes(module: object) -> bool:
    return any(kind.__name__ in ("ExportedProgram", "ScriptModule") for kind in type(module).__mro__)

"""What a converted model is compared with, and on which inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from netferry.errors import InputError, UnsupportedError
from netferry.ir import Graph, Value, sizes
from netferry.ir.graph import substituted
from netferry.ir.pairs import as_complex, as_pairs
from netferry.ir.sizes import Symbol
from netferry.ops import evaluate
from netferry.ops.noise import fixed_noise, is_noisy
from netferry.readers.source import Source
from netferry.readers.specs import example_shape, load_array
from netferry.readers.squeezes import with_kept_axes
from netferry.runtimes.child import engines, frameworks, noise
from netferry.runtimes.sources import framework_for
from netferry.runtimes.worker import RuntimeFailure
from netferry.verify import comparison, examples, phases, rankings, steps
from netferry.verify.examples import Example
from netferry.verify.parts import Parts
from netferry.verify.steps import Spread
from netferry.verify.sweep import Condition, Sweep

DESCRIPTIONS = {
    "reference": "the NumPy reference on the graph as read",
    "fp32": "the same files in fp32",
    "eager": "eager PyTorch",
    "expect": "the --expect files",
    "onnx": "onnxruntime on the source",
    "pytorch": "PyTorch on the source",
    "paddle": "Paddle on the source",
    "mindspore": "MindSpore on the source",
}
_REAL, _FIRST_EXTRA_SEED = "real", 10


class Trial:
    """An example, the outputs it should give, and who says so (a key of DESCRIPTIONS).

    `truth` can ask that judge again.
    """

    def __init__(self, example: Example, expected: list[np.ndarray], judge: str, truth: Truth | None = None) -> None:
        self.example, self.expected, self.judge, self._truth = example, expected, judge, truth
        self._parts: Parts | None = None
        # Other answers that passed, by the runtime that gave them.
        self.excused: dict[object, list[np.ndarray]] = {}
        self._spread: Spread | None = None
        self._follows: dict[float, bool | None] = {}
        self._continues: dict[float, bool | None] = {}

    def follows(self, graph: Graph, tolerance: float, strict: bool) -> bool | None:
        """Whether the judge computes what the graph does, given its own rankings. None if it does not show those."""
        if self.judge in ("reference", "fp32") or any(x for limit, x in self._follows.items() if limit <= tolerance):
            return True
        if tolerance not in self._follows:
            run = self._truth and self._truth.ranked(graph, self)
            outcome = run and rankings.judged(graph, self.example, run, tolerance, strict, lenient=True, trusted=True)
            self._follows[tolerance] = outcome.passes if outcome else None
        return self._follows[tolerance]

    def continues(self, graph: Graph, decisive: set[Value], tolerance: float) -> bool | None:
        """Whether the judge computes what the graph does, given its own such values. None if it shows none."""
        if self.judge in ("reference", "fp32"):
            return True
        if tolerance not in self._continues:
            self._continues[tolerance] = None
            if shown := self._truth and self._truth.shown(graph, self, decisive):
                outputs, _ = phases.continued(graph, self.example, shown, tolerance)
                self._continues[tolerance] = comparison.all_agree(self.expected, outputs, tolerance)
        return self._continues[tolerance]

    def spread(self, graph: Graph) -> Spread:
        self._spread = self._spread or Spread(graph, self.example, self.expected)
        return self._spread

    def parts(self, graph: Graph) -> Parts:
        """Kept, since a repair judges a trial many times."""
        self._parts = self._parts or Parts(graph, self.example, self.expected)
        return self._parts


class Truth:
    def __init__(self, source: Source, against: str | None, expect: Sequence[object]) -> None:
        if against not in (None, "reference", "framework"):
            raise InputError(f"--against {against} is unknown. Use reference or framework.")
        if expect and not (source.examples and all(x.picture or x.array is not None for x in source.examples[0])):
            raise InputError("--expect needs the inputs that gave those outputs. Give each as --input FILE.npy.")
        self.source, self.expect, self.insists = (
            source,
            [as_pairs(load_array(x)) for x in expect],
            against == "framework",
        )
        self.judge, self.framework = "reference", None
        if source.module is not None and against != "reference":
            self.judge = "eager"
        elif source.path is not None and against != "reference":
            self.framework = framework_for(source.framework, source.path, self.insists)
            self.judge = source.framework if self.framework else "reference"
        # The user's arrays by position, the first example's before the second's; and the style that last worked.
        self._real: dict[int, np.ndarray] = {}
        self._style, self.tries_larger_values = examples.STYLES[0], True

    @property
    def _module(self) -> Any:
        return frameworks.with_flat_inputs(self.source.runnable, self.source.call)

    def close(self) -> None:
        if self.framework is not None:
            self.framework.close()

    def trials(
        self, graph: Graph, start: Callable[[Example], None], conditions: Sequence[Condition] = ()
    ) -> Iterator[Trial]:
        """Each example with its outputs. `start` is called first, so that the runtimes work meanwhile."""
        if self.source.is_cut and self.judge != "reference":
            if self.insists:
                raise InputError("a framework cannot stop at --output. Drop --against framework, or use --expect.")
            self.judge = "reference"
        seen = []
        for specs in self.source.examples[::-1]:
            self._real |= {i: spec.array for i, spec in enumerate(specs[: len(graph.inputs)]) if spec.array is not None}
        for index, specs in enumerate(self.source.examples or [[]]):
            values = {symbol: symbol.example or 1 for symbol in graph.symbols()}
            values |= examples.sizes_of(graph, [example_shape(spec) for spec in specs])
            seen.append(values)
            trial = self._first_usable(graph, values, [spec.array for spec in specs], index, start)
            yield trial
        for values in examples.unseen_sizes(graph, seen, conditions):
            try:
                trial = self._first_usable(graph, values, [], len(seen), start)
            except InputError:
                continue
            seen.append(values)
            yield Trial(trial.example._replace(kind="unseen shape"), trial.expected, trial.judge, self)
            break
        has_unseen = len(seen) > max(len(self.source.examples), 1)
        for extra in self._extras(graph, Sweep(graph, seen, conditions), trial.judge):
            # Only now, since a runtime that is stopped in an example that the source refuses has to start anew.
            start(extra.example)
            has_unseen |= extra.example.kind == "unseen shape"
            yield extra
        if graph.symbols() and not has_unseen:
            self.source.warnings.append("No other shape was found that the source accepts, so none was checked.")

    def _extras(self, graph: Graph, sweep: Sweep, judge: str) -> Iterator[Trial]:
        """Further sizes, and larger values. What the source refuses, or answers with NaN, is outside its domain."""
        if judge == "expect":
            return
        plan = [("unseen shape", values) for values in sweep.sizes()]
        plan += [("larger values", sweep.base)] if self.tries_larger_values and sweep.affords_larger_values else []
        for number, (kind, values) in enumerate(plan):
            inputs: list[np.ndarray] | None = self._inputs(graph, values, self._style, _FIRST_EXTRA_SEED + number)
            if inputs and kind == "larger values":
                inputs = examples.with_larger_values(graph, inputs)
            if not inputs:
                continue
            example = Example(kind, inputs, values, extra=True)
            try:
                outputs = self._outputs(graph, example, judge)
            except (InputError, UnsupportedError, RuntimeFailure):
                continue
            floats = [x for x in outputs if x.dtype.kind == "f"]
            if not any((np.isnan(x) if kind == "unseen shape" else ~np.isfinite(x)).any() for x in floats):
                yield Trial(example, outputs, judge, self)

    def _inputs(self, graph: Graph, values: dict[Symbol, int], style: str, seed: int) -> list[np.ndarray]:
        """In the style _REAL, each input that the user gave an example of is made from that."""
        inputs = examples.generate(graph, values, examples.STYLES[0] if style == _REAL else style, seed)
        for position, real in self._real.items() if style == _REAL else ():
            made = examples.resized(graph, position, real, values)
            inputs[position] = inputs[position] if made is None else made
        return inputs

    def more_inputs(self, graph: Graph, values: dict[Symbol, int], seed: int) -> list[np.ndarray]:
        """In the style that last worked. The user's own floats are shifted along their last axis, to differ."""
        inputs, real = self._inputs(graph, values, self._style, seed), self._real if self._style == _REAL else {}
        return [
            np.roll(x, seed, -1) if i in real and examples.is_signal(graph.inputs[i], x) and x.ndim else x
            for i, x in enumerate(inputs)
        ]

    def stream(self, graph: Graph, calls: Sequence[Example]) -> list[list[np.ndarray]]:
        """The framework's outputs and state after each call, from its initial state."""
        inputs, names = [self._for_source(graph, call) for call in calls], list(graph.state)
        if self.framework is not None:
            return self.framework.stream(inputs, names, is_noisy(graph), self.source.call)
        arranges = [self.source.arrange, *[self.source.arguments] * len(calls)]
        try:
            with _repeatable(graph):
                return frameworks.run_stream(self._module, inputs, names, arranges)
        except Exception as error:
            raise RuntimeFailure(f"does not run: {error}") from error

    def inner_values(self, graph: Graph, trial: Trial) -> dict[Value, np.ndarray]:
        """What the source's own framework holds for the graph's values, as far as it shows them."""
        if graph.state:
            return {}
        found, arrays, inputs = {}, {}, self._for_source(graph, trial.example)
        if trial.judge == "eager":
            with _repeatable(graph):
                arrays = frameworks.module_results(self._module, inputs, self.source.arrange)
            found = {path: node.outputs[0] for node in graph if node.outputs for path, _ in node.origin.modules}
        elif self.framework is not None and trial.judge == self.source.framework:
            found = {value.name: value for node in graph for value in node.outputs}
            arrays = self.framework.read(inputs, list(found))
        return {
            value: arrays[name]
            for name, value in found.items()
            if name in arrays and _fits(arrays[name], value, trial.example)
        }

    def shown(self, graph: Graph, trial: Trial, values: set[Value]) -> dict[Value, list[np.ndarray]]:
        """The arrays of another run of the source that may be these values."""
        inputs = self._for_source(graph, trial.example)
        if trial.judge == "eager" and not graph.state:
            try:
                with _repeatable(graph):
                    calls = frameworks.module_calls(self._module, inputs, self.source.arrange, phases.WATCHED)[1]
            except Exception:  # Not every module runs while it is watched.
                return {}
            return {value: [operand for operand, *_ in calls] for value in values}
        if self.framework is None or trial.judge != self.source.framework:
            return {}
        arrays = self.framework.read(inputs, [value.name for value in values])
        return {value: [arrays[value.name]] for value in values if value.name in arrays}

    def ranked(self, graph: Graph, trial: Trial) -> rankings.Ranked | None:
        """Another run of the source, with its rankings. To be watched, a framework may choose other kernels."""
        example = trial.example
        if trial.judge == "eager":
            try:
                with engines.exact_in_torch(steps.applies(graph)):
                    run = frameworks.module_rankings(self._module, example.inputs, self.source.arrange)
            except Exception:  # Not every module runs while it is watched.
                return None
            return rankings.in_calls(graph, example, *run)
        if self.framework is None or trial.judge != self.source.framework:
            return None
        names = {x.name: x for node in rankings.nodes_of(graph) for x in rankings.ends(node) if x.name}
        arrays = self.framework.read(example.inputs, list(dict.fromkeys([*names, *graph.output_names])))
        inner = {value: arrays[name] for name, value in names.items() if name in arrays}
        outputs = [arrays.get(name, x) for name, x in zip(graph.output_names, trial.expected)]
        return rankings.Ranked(outputs, rankings.seen_in(graph, example, inner))

    def _first_usable(
        self,
        graph: Graph,
        values: dict[Symbol, int],
        given: list[np.ndarray | None],
        index: int,
        start: Callable[[Example], None],
    ) -> Trial:
        """Noise can leave a model's domain, as in a logarithm or a lookup, so tamer inputs are tried after it."""
        real = len(given) == len(graph.inputs) and all(array is not None for array in given)
        outcomes: list[Trial | InputError] = []
        for style in [_REAL] if real else [_REAL] * bool(self._real) + list(examples.STYLES):
            inputs = (
                [array for array in given if array is not None] if real else self._inputs(graph, values, style, index)
            )
            for position, array in enumerate(given):
                if array is not None:
                    inputs[position] = np.asarray(array, graph.inputs[position].dtype)
            example = Example("given" if real else "generated", inputs, values)
            start(example)
            try:
                trial = self._expected(graph, example) if self.expect and index == 0 else self._run(graph, example)
            except InputError as error:
                outcomes.append(error)
                continue
            if real or not any(map(_says_nothing, trial.expected, graph.outputs)):
                self._style = style
                return trial
            outcomes.append(trial)
        best = next((outcome for outcome in outcomes if isinstance(outcome, Trial)), outcomes[0])
        if isinstance(best, InputError):
            raise best
        start(best.example)
        return best

    def _expected(self, graph: Graph, example: Example) -> Trial:
        if len(self.expect) != len(graph.outputs):
            raise InputError(
                f"the model has {len(graph.outputs)} output(s), but {len(self.expect)} were given. "
                "Give --expect once for each, in order."
            )
        arrays = []
        for name, value, array in zip(graph.output_names, graph.outputs, _in_shapes_of(graph, example, self.expect)):
            shape = [sizes.substitute(size, example.sizes) for size in value.shape]
            if not _fits(array, value, example):
                raise InputError(
                    f"output {name!r} has shape {shape}, but its --expect has {list(array.shape)}. "
                    "Check the order of the files, and that they belong to these inputs."
                )
            with np.errstate(all="ignore"):
                cast = array.astype(value.dtype)
            arrays.append(cast if value.dtype.kind == "f" or np.array_equal(cast, array) else array)
        return Trial(example, arrays, "expect")

    def _for_source(self, graph: Graph, example: Example) -> list[np.ndarray]:
        inputs = [as_complex(x) if index in graph.complex_inputs else x for index, x in enumerate(example.inputs)]
        return self.source.with_fixed(inputs)

    def _outputs(self, graph: Graph, example: Example, judge: str) -> list[np.ndarray]:
        return _in_shapes_of(graph, example, list(map(as_pairs, self._computed(graph, example, judge))))

    def _computed(self, graph: Graph, example: Example, judge: str) -> list[np.ndarray]:
        inputs = self._for_source(graph, example)
        if judge == "eager":
            try:
                with _repeatable(graph):
                    return frameworks.run_module(self._module, inputs, self.source.arrange)
            except Exception as error:
                raise InputError(f"the module fails on the example inputs: {error}. Pass real inputs.") from error
        if judge == "reference" or self.framework is None:
            return _reference(graph, example)
        return self.framework.run(inputs, is_noisy(graph), self.source.call)

    def _run(self, graph: Graph, example: Example) -> Trial:
        try:
            return Trial(example, self._outputs(graph, example, self.judge), self.judge, self)
        except RuntimeFailure as failure:
            assert self.framework is not None
            problem = f"In {self.framework.name}, the source {failure}"
        if self.insists:
            raise InputError(f"{problem}\nGive a real example with --input FILE.npy, or drop --against framework.")
        trial = Trial(example, _reference(graph, example), "reference")
        self.source.warnings.append(f"{problem}\nThe NumPy reference was used instead.")
        return trial


def _fits(array: np.ndarray, value: Value, example: Example) -> bool:
    """Any size fits one that comes from data."""
    shape = substituted(value.shape, example.sizes)
    return len(shape) == array.ndim and all(n == m for n, m in zip(shape, array.shape) if isinstance(n, int))


def _says_nothing(output: np.ndarray, value: Value) -> bool:
    """Whether it has NaN, or the inputs' values left it empty."""
    if not output.size:
        return any(sizes.example(size) is None for size in value.shape)
    return output.dtype.kind == "f" and bool(np.isnan(output).any())


@contextmanager
def _repeatable(graph: Graph) -> Iterator[None]:
    """Within it, PyTorch gives the same answer on each run and on each CPU."""
    with noise.fed_to_torch(fixed_noise() if is_noisy(graph) else None), engines.exact_in_torch(steps.applies(graph)):
        yield


def _in_shapes_of(graph: Graph, example: Example, outputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    return with_kept_axes(graph, outputs, [substituted(value.shape, example.sizes) for value in graph.outputs])


def _reference(graph: Graph, example: Example) -> list[np.ndarray]:
    try:
        return evaluate(graph, example.inputs)
    except UnsupportedError as error:
        remedy = "Check it with --expect FILE.npy or --against framework instead."
        raise UnsupportedError(f"{error}\n{remedy}", error.gaps) from None

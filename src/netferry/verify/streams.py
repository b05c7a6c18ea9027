"""The trials of a model with state: first calls, as for any model, and then the later calls of one stream.

A trial's inputs end with the state that the source had before that call, and its outputs with the state after it. So
what explains a difference in any other model does here too. A script is given the calls alone, and keeps its own state.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from netferry.errors import InputError, UnsupportedError
from netferry.ir import Graph, Tensor, pairs
from netferry.ops import evaluate
from netferry.runtimes.runtime import Streamed
from netferry.runtimes.worker import RuntimeFailure
from netferry.verify.examples import Example
from netferry.verify.sweep import Condition
from netferry.verify.truth import Trial, Truth

CALLS = 8
_FIRST_SEED = 200


def trials(
    truth: Truth, graph: Graph, start: Callable[[Example], None], conditions: Sequence[Condition]
) -> Iterator[Trial]:
    """As `Truth.trials`."""
    first_call, initial, seen = _first_call(graph), list(graph.state.values()), list[Trial]()

    def opening(example: Example) -> Example:
        return example._replace(inputs=Streamed([*example.inputs, *initial], [example.inputs]))

    for trial in truth.trials(first_call, lambda example: start(opening(example)), conditions):
        seen += [] if trial.example.extra else [trial]
        (results,), _ = _results(truth, graph, [trial.example], trial.judge)
        yield Trial(opening(trial.example), [*trial.expected, *results[len(trial.expected) :]], trial.judge)
    # The sizes change within the stream, where they may.
    calls = [seen[0].example]
    for number in range(1, CALLS):
        values = seen[number % len(seen)].example.sizes
        inputs = truth.more_inputs(first_call, values, _FIRST_SEED + number)
        calls.append(Example("later call", inputs, values))
    stream, judge = _results(truth, graph, calls, seen[-1].judge)
    for number, example in enumerate(calls[1:], 1):
        state = stream[number - 1][len(first_call.outputs) :]
        inputs = Streamed([*example.inputs, *state], [call.inputs for call in calls[: number + 1]])
        start(example := example._replace(inputs=inputs))
        yield Trial(example, stream[number], judge)


def _first_call(graph: Graph) -> Graph:
    """The model as it is without --stateful."""
    twin, count = graph.copy(), len(graph.own_inputs)
    for value, initial in zip(twin.inputs[count:], graph.state.values()):
        value.replace_with(twin.constant(Tensor.of(initial)))
    outputs = list(zip(twin.own_outputs, twin.output_names))
    twin.clear_outputs()
    for value, name in outputs:
        twin.add_output(value, name)
    twin.inputs, twin.state, twin.complex_outputs = twin.inputs[:count], {}, graph.complex_outputs
    return twin


def _results(truth: Truth, graph: Graph, calls: Sequence[Example], judge: str) -> tuple[list[list[np.ndarray]], str]:
    """The outputs and the state after each call, and who says so."""
    judge = truth.judge if judge == "expect" else judge
    if judge != "reference":
        try:
            return [_typed(graph, results) for results in truth.stream(graph, calls)], judge
        except RuntimeFailure as failure:
            message = f"In a stream of {len(calls)} call(s), the source {failure}"
            raise InputError(f"{message}\nGive a real example with --input FILE.npy.") from None
    state, stream = list(graph.state.values()), []
    for call in calls:
        try:
            stream.append(evaluate(graph, [*call.inputs, *state]))
        except UnsupportedError as error:
            raise UnsupportedError(f"{error}\nCheck it with --against framework instead.", error.gaps) from None
        state = stream[-1][len(graph.own_outputs) :]
    return stream, judge


def _typed(graph: Graph, results: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The source may hold a part of the state as a Python number."""
    arrays, count = list(map(pairs.as_pairs, results)), len(results) - len(graph.state)
    return arrays[:count] + [x.astype(like.dtype) for x, like in zip(arrays[count:], graph.state.values())]

"""Leaving out the part of a model's state that no output ever depends on."""

from __future__ import annotations

from netferry import rewrite
from netferry.errors import InputError
from netferry.ir import Graph

_NO_STATE = (
    "--stateful found no state: the model updates nothing that its outputs depend on. Drop it. If the module does "
    "`self.name = ...`, a trace has lost that, and so has torch.export, except for the outermost module's buffers. "
    "Then use copy_(), or convert the module itself or its torch.jit.script."
)


def drop_idle(graph: Graph) -> None:
    """Such as a count of calls, or what only the layers after a cut read."""
    needed = set[str]()
    while True:
        _keep_updates(trial := graph.copy(), needed)
        read = {name for name, value in zip(graph.state, trial.inputs[len(graph.own_inputs) :]) if value.uses}
        if read <= needed:
            break
        needed |= read
    if not needed:
        raise InputError(_NO_STATE)
    own = graph.own_inputs
    _keep_updates(graph, needed)
    graph.inputs = own + [value for name, value in zip(graph.state, graph.inputs[len(own) :]) if name in needed]
    graph.state = {name: initial for name, initial in graph.state.items() if name in needed}


def _keep_updates(graph: Graph, names: set[str]) -> None:
    is_kept = [True] * len(graph.own_outputs) + [name in names for name in graph.state]
    outputs, paired = list(zip(graph.outputs, graph.output_names, is_kept)), graph.complex_outputs
    graph.clear_outputs()
    for value, name, kept in outputs:
        if kept:
            graph.add_output(value, name)
    graph.complex_outputs = paired
    rewrite.prune(graph)

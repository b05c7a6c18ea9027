"""What is done to a graph between reading and simplifying: cutting it short, and merging sizes that must be equal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from netferry import rewrite
from netferry.errors import InputError
from netferry.ir import Graph, Size, Value, facts, sizes
from netferry.ir.graph import sizes_in
from netferry.ir.sizes import Symbol


def cut(graph: Graph, outputs: Sequence[str]) -> None:
    """Make the named values, or the results of the named modules, the only outputs."""
    results = chosen(graph, outputs) + list(zip(graph.outputs, graph.output_names))[len(graph.own_outputs) :]
    graph.clear_outputs()
    for value, name in results:
        graph.add_output(value, name)
    rewrite.prune(graph)


def chosen(graph: Graph, outputs: Sequence[str]) -> list[tuple[Value, str]]:
    """The values that --output means, each with its name as an output."""
    named, results = names(graph), []
    for name in outputs:
        values = [named[name]] if name in named else module_results(graph, name)
        if not values:
            raise _unknown_output(name, [*named, *(path for node in graph for path, _ in node.origin.modules)])
        results += [(value, name if len(values) == 1 else f"{name}.{index}") for index, value in enumerate(values)]
    return results


def names(graph: Graph) -> dict[str, Value]:
    """The result of a call that has no name in the file is called MODULE/OP, then MODULE/OP_1, and so on."""
    ends = dict(zip(graph.output_names, graph.outputs))
    named = ends | {value.name: value for node in graph for value in node.outputs if value.name} | ends
    has_name, counts = set(named.values()), Counter[str]()
    modules = {path for node in graph for path, _ in node.origin.modules}
    for node in graph:
        for value in node.outputs:
            if value not in has_name and any(user.origin is not node.origin for user in value.users):
                name = stem = f"{node.origin.path}/{node.origin.op.rpartition('::')[2] or node.op.name}".lstrip("/")
                while name in named or name in modules:
                    counts[stem] += 1
                    name = f"{stem}_{counts[stem]}"
                named[name] = value
    return named


def module_results(graph: Graph, path: str) -> list[Value]:
    inside = dict.fromkeys(node for node in graph if any(path == own for own, _ in node.origin.modules))
    leaving = [value for node in inside for value in node.outputs if any(user not in inside for user in value.users)]
    if graph.state:
        # What only becomes the next state is no result.
        needed = set(graph.own_outputs)
        for node in reversed(list(graph)):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
        leaving = [value for value in leaving if value in needed] or leaving
    return [value for value in leaving if not value.made_by("sizes")]


def _unknown_output(name: str, known: Sequence[str]) -> InputError:
    import difflib

    choices = list(dict.fromkeys(filter(None, known)))
    near = difflib.get_close_matches(name, choices, 3) or choices[-3:]
    return InputError(f"--output {name} names no value and no module of the model. Try {' or '.join(near)}.")


def with_equal_sizes_merged(graph: Graph) -> tuple[Graph, dict[Symbol, Size]]:
    """Replace each input size that reading found equal to another, or to a number. Also gives the replacements."""
    replaced: dict[Symbol, Size] = {}
    assumptions = graph.assumptions()
    for assumption in assumptions:
        difference = sizes.substitute(assumption.left - assumption.right, replaced)
        solution = _solution(difference) if assumption.relation == "==" else {}
        replaced = {old: sizes.substitute(new, solution) for old, new in replaced.items()} | solution
    if not replaced:
        return graph, replaced
    for old, new in replaced.items():
        if (heir := sizes.as_symbol(new)) is not None:
            heir.narrow(old.low, old.high)
    _assume_anew(graph, assumptions, replaced)
    return graph.copy(replaced), replaced


def with_known_extremes_resolved(graph: Graph) -> Graph:
    """A table cut to a length is min(L, 512) long, until adding it to the input shows that L <= 512."""
    assumptions = graph.assumptions()
    if not assumptions:
        return graph
    used = {*sizes_in(graph), *(size for node in graph for value in node.outputs for size in value.shape)}
    picks = facts.picks(sizes.extremes_in(used))
    if not picks:
        return graph
    _assume_anew(graph, assumptions, picks)
    return graph.copy(picks)


def _assume_anew(graph: Graph, assumptions: Sequence[facts.Assumption], replaced: sizes.Replacements) -> None:
    for symbol in graph.symbols():
        symbol.assumptions.clear()
    for left, relation, right in assumptions:
        facts.decide(sizes.substitute(left, replaced), relation, sizes.substitute(right, replaced))


def _solution(difference: Size) -> dict[Symbol, Size]:
    """The newest symbol's value, if `difference == 0` makes it a number or another symbol."""
    symbols = sizes.symbols_in([difference])
    factor = sizes.terms_of(difference).get((symbols[-1],)) if symbols else None
    if not factor:
        return {}
    value = sizes.exact_quotient(sizes.from_terms({(symbols[-1],): factor}) - difference, factor)
    return {symbols[-1]: value} if value is not None and (isinstance(value, int) or sizes.as_symbol(value)) else {}

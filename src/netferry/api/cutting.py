"""Adding to a refusal the --output options that convert the part before the gaps. They are tried first."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from netferry.errors import Advice, Decline, InputError, UnsupportedError
from netferry.ir import Graph, Value, sizes
from netferry.progress import stage
from netferry.readers import InputSpec, shaping, tails
from netferry.readers.source import Source
from netferry.readers.specs import example_shape

# A rewrite may hide a gap behind another, and a part may fail where the whole got no further.
_ATTEMPTS = 4
# Cuts a graph at these names, and lowers it.
Attempt = Callable[[Graph, Sequence[str]], object]


def advise(refusal: UnsupportedError, source: Source, outputs: Sequence[str], attempt: Attempt) -> None:
    """`outputs` is the user's own cut. The refusal stays as it is if no shorter model converts."""
    with suppress(Decline, InputError, UnsupportedError), stage("Looking for a part that converts"):
        if not refusal.failed or (whole := source.whole()) is None:
            return
        advice = _advice(refusal, whole, outputs, attempt)
        # Some ops convert only at a fixed size.
        if advice is None and (specs := _fixed(source, whole)) and (fixed := source.whole(specs)):
            advice = _advice(refusal, fixed, outputs, attempt)
            advice = advice and advice._replace(inputs=[spec.text() for spec in specs])
        if advice:
            refusal.advise(advice)


def _fixed(source: Source, graph: Graph) -> list[InputSpec]:
    """The example's shapes, if some size is dynamic and new --input options would lose nothing else."""
    given = [spec for specs in source.examples for spec in specs]
    if not graph.symbols() or source.examples[1:] or any(spec.array is not None for spec in given):
        return []
    shapes = [example_shape(InputSpec(x.shape)) for x in graph.inputs]
    # A batch of 2 is only the reader's guess.
    is_guess = [not given and x.rank > 1 and not isinstance(x.shape[0], int) for x in graph.inputs]
    return [InputSpec((1, *n[1:]) if guess else n, x.dtype) for x, n, guess in zip(graph.own_inputs, shapes, is_guess)]


def _advice(refusal: UnsupportedError, whole: Graph, outputs: Sequence[str], attempt: Attempt) -> Advice | None:
    wanted = [value for value, _ in shaping.chosen(whole, outputs)] if outputs else whole.own_outputs
    names = {value: name for name, value in reversed(shaping.names(whole).items()) if name.isprintable()}
    failed, cut, options = set[object](), None, outputs
    for _ in range(_ATTEMPTS):
        try:
            attempt(whole.copy(), options)
            break
        except UnsupportedError as again:
            failed.update(again.failed)
        if (cut := tails.cut_before(whole, wanted, failed, names)) is None:
            return None
        options = _options(whole, cut.values, names)
    else:
        return None
    if cut is None:
        return None
    trained = {call for call in (*(node.origin for node in whole), *whole.unread) if tails.is_trained(call)}
    unknown, left = [gap.op for gap in refusal.gaps if gap.has_skeleton], len(trained.intersection(cut.rest))
    # A cut before every trained layer is no help. Where a plugin is the remedy, nor is one before most of them.
    if trained and (left == len(trained) or (unknown and 2 * left > len(trained))):
        return None
    results = [f"{name} is {value.type}{_maker(value)}" for value, name in shaping.chosen(whole, options)]
    return Advice(options, results, tails.left_to_the_caller(cut.rest, unknown, cut.tables))


def _options(graph: Graph, values: Sequence[Value], names: Mapping[Value, str]) -> list[str]:
    """A module's name says more than a value's, so it is used where all its results are wanted, reshaped or not."""
    options, taken, covered = list[str](), shaping.names(graph), set[Value]()
    # The model's own outputs keep their names.
    forms = {form: value for value in values if value not in graph.outputs for form in _forms(value)}
    for value in values:
        if value in covered:
            continue
        option, results = names[value], [value]
        makers = [form.producer for form in forms if forms[form] is value and form.producer]
        for path in dict.fromkeys(path for node in makers for path, _ in node.origin.modules):
            own = shaping.module_results(graph, path) if path and path.isprintable() and path not in taken else []
            meant = [forms[x] for x in own if x in forms]
            if value in meant and len(set(meant)) == len(own) and covered.isdisjoint(meant):
                option, results = path, meant
                break
        options.append(option)
        covered.update(results)
    return options


def _forms(value: Value) -> Iterator[Value]:
    """The value, and the earlier ones that hold the same elements in the same order."""
    yield value
    node = value.made_by("reshape", "slice")
    if node and sizes.product(node.inputs[0].shape) == sizes.product(value.shape):
        yield from _forms(node.inputs[0])


def _maker(value: Value) -> str:
    """The call that computed the numbers, which says more than one that reshaped them."""
    node = value.producer
    while node and node.op.moves_only and len(node.inputs) == 1 and node.inputs[0].producer:
        node = node.inputs[0].producer
    if node is None:
        return ""
    return f", from {node.origin.op or node.op.name}" + f" at {node.origin.location}" * bool(node.origin.location)

"""TorchScript files (.pt), traced or scripted: running one method on the inputs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from netferry.errors import InputError
from netferry.formats.archive import Archive
from netferry.ir import Graph, sizes
from netferry.readers.pytorch.carrier import Findings
from netferry.readers.pytorch.faults import ProgramError, expected
from netferry.readers.pytorch.script.arguments import Arguments, Entry, entry
from netferry.readers.pytorch.script.code import Class
from netferry.readers.pytorch.script.expressions import Raised
from netferry.readers.pytorch.script.paths import Rejected, Route, all_paths
from netferry.readers.pytorch.script.statements import Interpreter
from netferry.readers.request import Declared, InputSpec, MissingShape, Request


def read_script(archive: Archive, request: Request, findings: Findings) -> Graph:
    try:
        return _read(archive, request, findings)
    except MissingShape as missing:
        raise MissingShape(
            missing.item, missing.declared, _accepted(archive, missing.declared, request.method)
        ) from None


def _accepted(archive: Archive, declared: Sequence[Declared], method: str | None) -> list[str]:
    """A SPEC for each input, from the first guess with which the model can be read."""
    from netferry.readers.pytorch.script.hints import candidates

    for guess in candidates(archive):
        specs = [guess if item.shape is None else InputSpec((), np.dtype(item.dtype)) for item in declared]
        with suppress(InputError, ProgramError):
            ops = [node.op for node in _read(archive, Request(specs, method=method), Findings(False))]
            # A layer that cannot take this rank is a gap, and so may a later op be, whatever the input.
            first = next((op for op in ops if op.weighted or op.name == "opaque"), None)
            if first is None or first.weighted:
                return [spec.text() for spec in specs]
    return []


def _read(archive: Archive, request: Request, findings: Findings) -> Graph:
    symbols = sizes.symbols_in(size for spec in request.inputs for size in spec.shape)
    return all_paths(lambda route: _read_route(archive, request, route, findings), symbols)


def _read_route(archive: Archive, request: Request, route: Route, findings: Findings) -> Graph:
    interpreter = Interpreter(archive, route, findings)
    try:
        called = entry(interpreter, archive.label, request.method)
        arguments = Arguments(interpreter, archive, called, request)
        if called.owner.stored.get("training") is True:
            interpreter.d.b.graph.notes.append("The module was saved in training mode; call eval() before exporting.")
        results = _called_with_hooks(interpreter, called, arguments.values)
        arguments.require_all_claimed()
        request.call = {"method": called.path, **arguments.outline()}
    except Raised as error:
        message = f"the model rejects these inputs at {interpreter.d.b.origin}: {str(error)[:500]}\nChange the --input."
        raise (InputError(message) if route.refusal else Rejected(InputError(message))) from None
    except ProgramError as error:
        # Code that handles the results of an unknown op may fail on them; the gap is the thing to report.
        if not interpreter.d.give_up():
            if not interpreter.d.b.origin.op:
                raise
            raise InputError(
                f"the model's code fails on these inputs near {interpreter.d.b.origin.op} at {interpreter.d.b.origin} "
                f"({str(error)[:200]}). Check the --input, or export the model again."
            ) from error
        results = None
    return interpreter.state.finish(results)


def _called_with_hooks(interpreter: Interpreter, called: Entry, args: list[object]) -> object:
    """The code calls the hooks of inner modules, but leaves those of the outermost to its caller."""
    owner = called.owner

    def hooks(kind: str) -> list[str]:
        assert isinstance(owner.definition, Class)
        is_forward = called.path.rpartition(".")[2] == "forward"
        names = interpreter.state.declared(owner.definition, kind) if is_forward else None
        return [] if names is None else list(map(str, expected(interpreter.evaluate(names), list, "hooks")))

    for name in hooks("__forward_pre_hooks__"):
        changed = interpreter.call_method(owner, name, [tuple(args)], {})
        args = args if changed is None else list(changed) if isinstance(changed, tuple) else [changed]
    results = interpreter.run(called.function, [owner, *args])
    for name in hooks("__forward_hooks__"):
        changed = interpreter.call_method(owner, name, [tuple(args), results], {})
        results = results if changed is None else changed
    return results

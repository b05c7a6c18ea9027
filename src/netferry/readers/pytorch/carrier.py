"""What a program leaves changed for its next call. With --stateful, that goes in and out of the graph.

Only a reading shows what changes, so the program is read again with that as inputs, until nothing more is found.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from netferry.errors import UnsupportedError, listed
from netferry.ir import Graph, Origin, Value, facts, sizes
from netferry.ir.sizes import Symbol
from netferry.readers import aten
from netferry.readers.common.operands import from_pairs
from netferry.readers.pytorch.aliasing import Cell, Content, Handle, Unknown, parts_of
from netferry.readers.pytorch.dispatch import NUMBERS, Dispatcher
from netferry.records import NamedTuple

FIRST_CALL = "The converted model gives the outputs of the first call. --stateful carries state from call to call."
FIXED_FORM = "Start it as a tensor of its final shape and dtype, such as zeros, and keep it so."
_NAMES_SHOWN = 5


def refusal(name: str, problem: str, remedy: str) -> UnsupportedError:
    return UnsupportedError(f"--stateful cannot carry {name!r}: {problem}. {remedy}")


def warning(names: Sequence[str]) -> str:
    return f"The model updates {listed(list(map(repr, names)), _NAMES_SHOWN)}. {FIRST_CALL}"


class Findings:
    """What the readings of one program have found. `names` has the user's names for those in the file."""

    def __init__(self, stateful: bool, names: Mapping[str, str] = {}) -> None:
        self.stateful, self.names = stateful, names
        self.initial: dict[str, np.ndarray] = {}
        # Those that are given another tensor, and so need not keep sharing the one that they start with.
        self.rebound: set[str] = set()
        # The parts that the first call gives their shape, and that call's graph, with the names of its last outputs.
        self.primed: list[str] = []
        self.first: tuple[Graph, list[str]] | None = None
        # Beside those, the numbers that it sets, such as a flag that it has run. They count as set from the start.
        self.steady: dict[str, object] = {}

    def settled(self, read: Callable[[], Graph], symbols: Sequence[Symbol]) -> Graph:
        while True:
            start, known = facts.Checkpoint(symbols), (len(self.initial), len(self.rebound))
            graph = read()
            if known == (len(self.initial), len(self.rebound)):
                break
            start.restore()
        if self.first and not any(node.op.name == "opaque" for node in graph):
            from netferry.readers.pytorch import priming

            if not priming.repeats(*self.first, graph):
                raise refusal(self.primed[0], "the first call creates it, and acts otherwise than on zeros", FIXED_FORM)
        return graph


class _Slot(NamedTuple):
    """What the file stores under a name, what the program gets for it, and that tensor's elements at the start."""

    stored: object
    given: object
    content: Content | None
    # The first tensor that the file stores in the same memory.
    memory: Cell | None


class Carrier:
    """For one reading. All that the file stores passes through `enter`, before the program sees it."""

    def __init__(self, d: Dispatcher, findings: Findings) -> None:
        self._d, self._findings, self._state = d, findings, dict(findings.initial)
        self._inputs = {name: Value(x.dtype, x.shape, name) for name, x in self._state.items()}
        self._slots: dict[str, _Slot] = {}
        self._stand_ins: dict[Handle, Handle] = {}
        self._updated: list[str] = []

    def enter(self, path: str, stored: object) -> object:
        if path in self._findings.names.values():
            return stored  # The program uses the tensor that has taken this name over.
        name = self._findings.names.get(path, path)
        given = self._stand_in(name, stored) if name in self._inputs else self._findings.steady.get(name, stored)
        content = given.cell.value if isinstance(given, Handle) else None
        memory = stored.cell.lineage()[-1] if isinstance(stored, Handle) else None
        self._slots[name] = _Slot(stored, given, content, memory)
        return given

    def _stand_in(self, name: str, stored: object) -> object:
        d, value = self._d, self._inputs[name]
        if not isinstance(stored, Handle):
            return d.new(value)
        if name in self._findings.rebound or stored not in self._stand_ins:
            handle = d.new(from_pairs(d.b, value) if isinstance(stored.cell.value, aten.Complex) else value)
            handle.cell.ordered, handle.cell.stored_layout = stored.cell.ordered, stored.cell.stored_layout
            if name in self._findings.rebound:
                return handle
            self._stand_ins[stored] = handle
        return self._stand_ins[stored]

    def cannot_carry(self, name: str, problem: str, remedy: str = FIXED_FORM) -> None:
        if self._findings.stateful:
            raise refusal(name, problem, remedy)
        self._updated.append(name)

    def finish(self, results: object, assigned: Mapping[str, object]) -> Graph:
        """`assigned` has what the names hold now, where that may be another object than they were given."""
        d, assigned = self._d, {self._findings.names.get(path, path): item for path, item in assigned.items()}
        ends = {name: assigned.get(name, slot.given) for name, slot in self._slots.items()}
        for name, end in ends.items():
            self._look_at(name, end)
        if self._updated:
            d.b.graph.warnings.append(warning(self._updated))
        if self._state and self._state.keys() == self._findings.initial.keys():
            self._require_apart(ends)
        if self._findings.primed and not self._state:
            return self._first_call(results, ends)
        finals = [self._final(name, ends[name]) if name in ends else x for name, x in self._inputs.items()]
        d.b.graph.inputs += self._inputs.values()
        graph = d.finish(results, {f"{name}.next": x for name, x in zip(self._inputs, finals)})
        graph.state = self._state
        return graph

    def _first_call(self, results: object, ends: Mapping[str, object]) -> Graph:
        d, findings = self._d, self._findings
        for name in [name for name in findings.initial if isinstance(ends.get(name), (int, float))]:
            findings.steady[name] = ends[name]
            del findings.initial[name]
        graph = d.finish(results, {name: self._paired(ends[name]) for name in findings.initial})
        findings.first = graph, list(findings.initial)
        return graph

    def warn_of_lost_assignments(self, graph: Graph, buffers: Sequence[str]) -> None:
        """Export drops `self.buffer = x` in a submodule, but leaves `x` behind, unused."""
        unused = {(node.origin.path, x.type) for node in graph for x in node.outputs if not x.uses}
        for name in buffers:
            if not isinstance(value := self._slots[name].content, Value) or not value.uses or name in self._state:
                continue
            if (name.rpartition(".")[0], value.type) in unused:
                graph.warnings.append(
                    f"The file records no update of {name!r}, but computes a value of its shape for nothing. If the "
                    "module assigns to it, export has lost that: use copy_(), or convert the module itself."
                )

    def _is_written(self, name: str) -> bool:
        _, given, content, _ = self._slots[name]
        return isinstance(given, Handle) and given.cell.value is not content

    def _look_at(self, name: str, end: object) -> None:
        given = self._slots[name].given
        is_rebound = end is not given and not (type(end) is type(given) and end == given)
        if not is_rebound and not self._is_written(name):
            return
        if not self._findings.stateful:
            self._updated.append(name)
            return
        if not isinstance(end, (Handle, *NUMBERS)):
            raise refusal(name, "it is given something other than a tensor or a number", FIXED_FORM)
        if name not in self._findings.initial:
            self._findings.initial[name] = self._start(name, end)
        if is_rebound:
            self._findings.rebound.add(name)

    def _start(self, name: str, end: object) -> np.ndarray:
        stored = self._slots[name].stored
        initial = None if stored is None else self._stored_array(name, stored)
        value = self._paired(end) if isinstance(stored, Handle) or stored is None else None
        is_other = isinstance(value, Value) and (initial is None or (initial.dtype, initial.shape) != value.type)
        if isinstance(value, Value) and is_other and sizes.is_static(value.shape) and not self._state:
            from netferry.readers.pytorch import priming

            self._findings.primed.append(name)
            return priming.widened(initial, value.type)
        if initial is None:
            raise refusal(name, "it starts as None", FIXED_FORM)
        return initial

    def _stored_array(self, name: str, stored: object) -> np.ndarray:
        if isinstance(stored, (int, float)):
            return np.array(stored, np.int64 if type(stored) is int else None)
        content = self._slots[name].content
        parts = [] if content is None else [x.const.array() for x in parts_of(content) if x.const is not None]
        if not parts or (isinstance(stored, Handle) and stored.cell.quantized):
            raise refusal(name, "it does not start as a plain tensor or a number", FIXED_FORM)
        return np.stack(parts, -1) if parts[1:] else np.array(parts[0])

    def _require_apart(self, ends: Mapping[str, object]) -> None:
        """Each part of the state is an array of its own, so a write to one cannot reach another."""
        lasts = {name: self._d.family(end.cell)[0] for name, end in ends.items() if isinstance(end, Handle)}
        for name in filter(self._is_written, self._slots):
            own = self._slots[name]
            for other, slot in self._slots.items():
                is_shared = slot.memory is own.memory or (name in lasts and lasts.get(other) is lasts[name])
                if is_shared and slot.given is not own.given:
                    problem = f"it is written in place, and may share memory with {other!r}"
                    raise refusal(name, problem, "Give each a clone() of its own.")

    def _final(self, name: str, end: object) -> Content:
        d, start = self._d, self._inputs[name]
        d.b.origin = Origin(f"the state {name!r}")
        if isinstance(value := self._paired(end), Unknown):
            return value
        if isinstance(self._slots[name].stored, (int, float)):
            value = d.b.cast(value, start.dtype)
        if value.dtype != start.dtype or not facts.same_shape(value.shape, start.shape):
            raise refusal(name, f"it is {start.type} before a call, and {value.type} after it", FIXED_FORM)
        return d.b.reshape(value, start.shape)

    def _paired(self, item: object) -> Value | Unknown:
        value = self._d.tensor(item)
        return self._d.b.stack(parts_of(value), -1) if isinstance(value, aten.Complex) else value

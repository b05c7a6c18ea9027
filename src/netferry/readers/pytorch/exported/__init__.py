"""Exported programs (.pt2): the archive, its weights and the graph's signature."""

from __future__ import annotations

import json

import numpy as np

from netferry.errors import Decline, InputError
from netferry.formats.archive import Archive
from netferry.ir import Graph
from netferry.readers.pytorch.carrier import Carrier, Findings
from netferry.readers.pytorch.dispatch import Dispatcher
from netferry.readers.pytorch.exported import schema
from netferry.readers.pytorch.exported.graph import GraphReader
from netferry.readers.pytorch.exported.types import SCALAR_TYPES, Json, tensor_meta
from netferry.readers.pytorch.faults import ProgramError, expected, paired
from netferry.readers.pytorch.views import Layout
from netferry.readers.pytorch.weights import Stored, Weights
from netferry.readers.request import Declared, Request

# PyTorch 2.3 wrote the oldest.
_OLDEST_SCHEMA, _NEWEST_SCHEMA = 5, 8
_STRIDED = 7
_WEIGHT_KINDS = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}
_SINGLE_FILE_PROGRAM = "serialized_exported_program.json"


def read_exported(archive: Archive, request: Request, findings: Findings) -> Graph:
    model, program = _program(archive)
    names = {kind: f"data/{kind}/{model}_{kind}_config.json" for kind in ("weights", "constants")}
    configs = {kind: _document(archive, name) for kind, name in names.items() if name in archive}
    try:
        return _read(archive, program, _stored_tensors(archive, model, configs), request, findings)
    except (LookupError, TypeError, ValueError, AttributeError):
        # Checking takes time, so it waits for a failure. If the file is sound, the fault is netferry's.
        _check(program, schema.PROGRAM)
        _check(list(configs.values()), [schema.WEIGHTS])
        raise


def _document(archive: Archive, entry: str) -> Json:
    text = archive.read(entry)
    try:
        return json.loads(text)
    except ValueError as error:
        raise archive.damaged(f"{entry} is not valid JSON ({error})") from None


def _check(document: object, form: object) -> None:
    for problem in schema.problems(document, form):
        raise ProgramError(problem)


def _read(archive: Archive, program: Json, stored: dict[str, object], request: Request, findings: Findings) -> Graph:
    graph, signature = program["graph_module"]["graph"], program["graph_module"]["signature"]
    d = Dispatcher()
    reader, weights, carrier = GraphReader(d), Weights(d), Carrier(d, findings)
    specs = [pair for spec in signature["input_specs"] for pair in spec.items()]
    try:
        given = _user_inputs(reader, program, [spec["arg"] for kind, spec in specs if kind == "user_input"], request)
    except Decline as reason:
        raise archive.damaged(str(reason)) from None
    operands: list[object] = []
    for kind, spec in specs:
        if kind in _WEIGHT_KINDS:
            name = spec[_WEIGHT_KINDS[kind]]
            if not isinstance(tensor := stored.get(name), Stored):
                raise archive.damaged(f"it lacks the data of the tensor {name!r}")
            operands.append(carrier.enter(name, weights.handle(tensor, name)))
        else:
            operands.append(given.pop(0) if kind == "user_input" else None)
    results = list(paired(reader.run(graph, operands), signature["output_specs"], "output specs"))
    assigned = {}
    for result, spec in results:
        for kind, details in spec.items():
            if kind == "user_input_mutation":
                d.note_write(f"input {details['user_input_name']!r}")
            elif kind in ("parameter_mutation", "buffer_mutation"):
                assigned[details[kind.replace("_mutation", "_name")]] = result
    read = carrier.finish([result for result, spec in results if "user_output" in spec], assigned)
    if read.state and not findings.names:
        buffers = [spec[_WEIGHT_KINDS[kind]] for kind, spec in specs if kind in ("buffer", "tensor_constant")]
        carrier.warn_of_lost_assignments(read, buffers)
    return read


def _program(archive: Archive) -> tuple[str, Json]:
    entries = [name for name in archive if name.startswith("models/") and name.endswith(".json")]
    entries = [_SINGLE_FILE_PROGRAM] if _SINGLE_FILE_PROGRAM in archive else entries
    if len(entries) != 1 and "models/model.json" not in entries:
        raise InputError(
            f"{archive.label} holds {len(entries)} exported programs, and netferry needs exactly one. "
            "Save the program with torch.export.save; a package compiled by AOTInductor cannot be read."
        )
    entry = entries[0] if len(entries) == 1 else "models/model.json"
    program = _document(archive, entry)
    # The first schemas were numbered with one integer.
    if isinstance(program, dict) and isinstance(program.get("schema_version"), int):
        program["schema_version"] = {"major": program["schema_version"], "minor": 0}
    _check(program, schema.VERSION)
    major = program["schema_version"]["major"]
    if major > _NEWEST_SCHEMA:
        raise InputError(
            f"{archive.label} has export schema {major}, which is too new: netferry reads up to {_NEWEST_SCHEMA}. "
            "Upgrade netferry."
        )
    if major < _OLDEST_SCHEMA:
        raise InputError(
            f"{archive.label} was saved by PyTorch 2.2 or earlier, whose export format (schema {major}) is too old to "
            "read. Export the model again with PyTorch 2.3 or later, or save it with torch.jit.trace in any version."
        )
    return entry.removeprefix("models/").removesuffix(".json"), program


def _stored_tensors(archive: Archive, model: str, configs: dict[str, Json]) -> dict[str, object]:
    found: dict[str, object] = {}
    for kind, older in (("weights", "serialized_state_dict.pt"), ("constants", "serialized_constants.pt")):
        if kind in configs:
            for name, payload in configs[kind]["config"].items():
                found[name] = _payload(archive, f"data/{kind}/{payload['path_name']}", payload)
        # Before PyTorch 2.9 the tensors were in archives of their own, as torch.save writes them.
        for entry in (f"data/{kind}/{model}.pt", older):
            if kind not in configs and entry in archive and len(archive.view(entry)):
                found.update(_saved_object(archive, entry))
    return found


def _payload(archive: Archive, entry: str, payload: Json) -> Stored:
    meta = payload["tensor_meta"]
    if payload["use_pickle"] or meta is None or meta["layout"] != _STRIDED:
        return Stored(archive, entry, None, Layout((), ()))
    shape, strides = (tuple([_fixed(size) for size in meta[key]]) for key in ("sizes", "strides"))
    layout = Layout(shape, strides, _fixed(meta["storage_offset"]))
    return Stored(archive, entry, SCALAR_TYPES.get(meta["dtype"]), layout)


def _fixed(size: Json) -> int:
    return expected(size.get("as_int"), int, "a weight's size")


def _saved_object(archive: Archive, entry: str) -> dict[str, object]:
    from netferry.readers.pytorch import pickles

    inner = Archive(archive.view(entry), f"{entry} in {archive.label}")
    inner.file = archive.file
    inner.enter(next(iter(inner), "").partition("/")[0] + "/")
    return expected(pickles.load(inner, "data.pkl", "data/"), dict, "tensors by name")


def _user_inputs(reader: GraphReader, program: Json, arguments: list[Json], request: Request) -> list[object]:
    """A handle or a size for each argument that varies, and None for those that export made constants."""
    d, types, graph = reader.dispatcher, reader.types, program["graph_module"]["graph"]
    declared, metas = {}, []
    for index, argument in enumerate(arguments):
        if "as_tensor" in argument:
            metas.append(tensor_meta(graph, argument["as_tensor"]["name"]))
            declared[index] = types.declared(argument["as_tensor"]["name"], metas[-1])
        elif "as_name" in argument.get("as_sym_int", ()):
            metas.append({"sizes": []})
            declared[index] = Declared(argument["as_sym_int"]["as_name"], np.int64, ())
    values = request.add_inputs(d.b.graph, list(declared.values()))
    types.bind_inputs(values, metas)
    types.require_ranges(program["range_constraints"])
    for guard in types.require_guards(program.get("guards_code", ()), values, types.crops(graph)):
        if ".size()" in guard:
            d.b.graph.notes.append(f"Export assumed {guard[:200]}, which the converted model does not check.")
    handles = dict(zip(declared, d.add_inputs(values)))
    fixed = {index: x.scalar() for index, x in zip(declared, values) if x.const and "as_sym_int" in arguments[index]}
    return [fixed.get(index, handles.get(index)) for index in range(len(arguments))]

"""Exported programs (.pt2): the archive, its weights and the graph's signature."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from netferry.errors import Decline, InputError
from netferry.formats.archive import Archive
from netferry.ir import Graph
from netferry.readers.pytorch.dispatch import Dispatcher
from netferry.readers.pytorch.exported_graph import GraphReader
from netferry.readers.pytorch.exported_types import SCALAR_TYPES, Json
from netferry.readers.pytorch.views import Layout
from netferry.readers.pytorch.weights import Stored, Weights
from netferry.readers.request import Declared, Request

_SCHEMA_MAJOR = 8
_STRIDED = 7
_WEIGHT_KINDS = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}
_SINGLE_FILE_PROGRAM = "serialized_exported_program.json"


def read_exported(archive: Archive, request: Request) -> Graph:
    model, program = _program(archive)
    graph, signature = program["graph_module"]["graph"], program["graph_module"]["signature"]
    d = Dispatcher()
    reader, weights, stored = GraphReader(d), Weights(d), _stored_tensors(archive, model)
    specs = [next(iter(spec.items())) for spec in signature["input_specs"]]
    try:
        given = _user_inputs(reader, program, [spec["arg"] for kind, spec in specs if kind == "user_input"], request)
    except Decline as reason:
        raise archive.damaged(str(reason)) from None
    operands: list[Any] = []
    for kind, spec in specs:
        if kind in _WEIGHT_KINDS:
            name = spec[_WEIGHT_KINDS[kind]]
            if not isinstance(stored.get(name), Stored):
                raise archive.damaged(f"it lacks the data of the tensor {name!r}")
            operands.append(weights.handle(stored[name], name))
        else:
            operands.append(given.pop(0) if kind == "user_input" else None)
    results = list(zip(reader.run(graph, operands), signature["output_specs"], strict=True))
    for _, spec in results:
        for kind, details in spec.items():
            if kind.endswith("_mutation"):
                target = next(value for key, value in details.items() if key != "arg")
                d.note_write(f"{'input' if kind == 'user_input_mutation' else 'buffer'} {target!r}")
    return d.finish([result for result, spec in results if "user_output" in spec])


def _program(archive: Archive) -> tuple[str, Json]:
    entries = [name for name in archive if name.startswith("models/") and name.endswith(".json")]
    entries = [_SINGLE_FILE_PROGRAM] if _SINGLE_FILE_PROGRAM in archive else entries
    if len(entries) != 1 and "models/model.json" not in entries:
        raise InputError(
            f"{archive.label} holds {len(entries)} exported programs, and netferry needs exactly one. "
            "Save the program with torch.export.save; a package compiled by AOTInductor cannot be read."
        )
    entry = entries[0] if len(entries) == 1 else "models/model.json"
    program = json.loads(archive.read(entry))
    version = program["schema_version"]
    if version["major"] != _SCHEMA_MAJOR:
        remedy = "Upgrade netferry" if version["major"] > _SCHEMA_MAJOR else "Export it again with a newer PyTorch"
        raise InputError(
            f"{archive.label} has export schema {version['major']}.{version['minor']}, and netferry reads "
            f"{_SCHEMA_MAJOR}.x. {remedy}."
        )
    return entry.removeprefix("models/").removesuffix(".json"), program


def _stored_tensors(archive: Archive, model: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for kind, older in (("weights", "serialized_state_dict.pt"), ("constants", "serialized_constants.pt")):
        config = f"data/{kind}/{model}_{kind}_config.json"
        if config in archive:
            for name, payload in json.loads(archive.read(config))["config"].items():
                found[name] = _payload(archive, f"data/{kind}/{payload['path_name']}", payload)
        # Before PyTorch 2.9 the tensors were in archives of their own, as torch.save writes them.
        for entry in (f"data/{kind}/{model}.pt", older):
            if config not in archive and entry in archive and len(archive.view(entry)):
                found.update(_saved_object(archive, entry))
    return found


def _payload(archive: Archive, entry: str, payload: Json) -> Stored:
    meta = payload["tensor_meta"]
    if payload["use_pickle"] or meta["layout"] != _STRIDED:
        return Stored(archive, entry, None, Layout((), ()))
    shape, strides = (tuple([size["as_int"] for size in meta[key]]) for key in ("sizes", "strides"))
    layout = Layout(shape, strides, meta["storage_offset"]["as_int"])
    return Stored(archive, entry, SCALAR_TYPES.get(meta["dtype"]), layout)


def _saved_object(archive: Archive, entry: str) -> Any:
    from netferry.readers.pytorch import pickles

    inner = Archive(archive.view(entry), f"{entry} in {archive.label}")
    inner.file = archive.file
    inner.enter(next(iter(inner), "").partition("/")[0] + "/")
    return pickles.load(inner, "data.pkl", "data/")


def _user_inputs(reader: GraphReader, program: Json, arguments: list[Json], request: Request) -> list[Any]:
    """A handle or a size for each argument that varies, and None for those that export made constants."""
    d, types, graph = reader.dispatcher, reader.types, program["graph_module"]["graph"]
    declared, metas = {}, []
    for index, argument in enumerate(arguments):
        if "as_tensor" in argument:
            metas.append(graph["tensor_values"][argument["as_tensor"]["name"]])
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
    return [handles.get(index) for index in range(len(arguments))]

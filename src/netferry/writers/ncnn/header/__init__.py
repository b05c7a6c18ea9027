"""The generated C++ header that runs a converted model. Its `run` takes the steps of the script's, in their order."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from string import Template

from netferry.formats.pictures import PictureInput
from netferry.ir import Graph, Shape, Value, facts, sizes, wording
from netferry.writers.ncnn.header.spelling import element_type, expression, identifiers
from netferry.writers.ncnn.header.state import initialiser
from netferry.writers.ncnn.script import Calling
from netferry.writers.usage import cpp_string

_USAGE = """//     {0}::Model model;
//     {0}::Inputs inputs;
//     {0}::Outputs outputs;
//     {0}::Error error = model.load("the folder with the .param and .bin files");
//     {1}
//     if (!error) error = model.run(inputs, outputs);"""
_FILL = "// Fill each input's shape and data."
_FILL_WITH_PIXELS = "if (!error) error = from_pixels({0}::Pixels(bytes, width, height, {0}::Order::rgb), inputs.{1});"
_NOISE = {
    "seeding": "    // Start the noise anew, between runs. The same seed gives the same noise, in the script too.\n"
    "    void seed(uint64_t number) {\n        seed_ = number;\n        drawn_ = 0;\n    }\n\n",
    "sequence": "\n    uint64_t seed_ = 0;\n    mutable std::atomic<uint64_t> drawn_{0};",
}


def header(calling: Calling, stem: str, pictures: Sequence[PictureInput]) -> str:
    graph, name = calling.graph, namespace(stem)
    sides = {
        "in": list(zip((value.name for value in graph.inputs), graph.inputs)),
        "out": list(zip(graph.output_names, graph.outputs)),
    }
    count = {"in": len(graph.own_inputs), "out": len(graph.own_outputs)}
    members = {side: identifiers((own for own, _ in ports[: count[side]]), side) for side, ports in sides.items()}
    parameters = [
        f"{'const ' * (side == 'in')}Tensor<{element_type(value.dtype)}>& {side}{index}"
        for side, ports in sides.items()
        for index, (_, value) in enumerate(ports)
    ]
    paired = {"in": graph.complex_inputs, "out": graph.complex_outputs}
    member_of = dict(zip((own for own, _ in sides["in"]), members["in"]))
    parts = {
        "param": cpp_string(f"{stem}.ncnn.param"),
        "bin": cpp_string(f"{stem}.ncnn.bin"),
        **{f"{side}puts": _members(members[side], ports, paired[side]) for side, ports in sides.items()},
        "pixels": filled("pixels.h.in", preparations="\n".join(map(_preparation, pictures))) if pictures else "",
        **{part: text * bool(calling.draws) for part, text in (_NOISE | {"noise": filled("noise.h.in")}).items()},
        "opening": _opening(graph, members, ", ".join(parameters)),
        "late": filled("late.h.in") * bool(calling.late_sizes),
        "body": "\n".join(" " * 8 + line for line in _steps(calling)),
    }
    fill = _FILL_WITH_PIXELS.format(name, member_of[pictures[0].input]) if pictures else _FILL
    usage, includes = _USAGE.format(name, fill), "#include <atomic>\n" * bool(calling.draws)
    text = whole(name, calling.oldest, usage, filled("model.h.in", **parts), includes)
    return text if graph.own_inputs else text.replace("(const Inputs& inputs,", "(const Inputs&,")


def namespace(stem: str) -> str:
    return identifiers([f"{stem if stem.isascii() else 'model'}_ncnn"], "model_")[0]


def whole(name: str, oldest: int, usage: str, model: str, includes: str) -> str:
    """A header around the C++ of its `model`."""
    parts = {"name": name, "oldest": str(oldest), "usage": usage, "model": model, "includes": includes}
    edition = f"v{zlib.crc32(filled('common.h.in', **parts, edition='', guard='').encode()):08x}"
    return filled("common.h.in", **parts, edition=edition, guard=f"NETFERRY_{edition.upper()}_H")


def _opening(graph: Graph, members: Mapping[str, Sequence[str]], parameters: str) -> str:
    """The ways to call the model, up to the first line of the one that runs the files."""
    state = identifiers(graph.state, "state", ["State"])
    holders = {"inputs": members["in"], "current": state, "outputs": members["out"], "next": state}
    arguments = ", ".join(f"{holder}.{member}" for holder, own in holders.items() for member in own)
    if not state:
        return filled("run.h.in", arguments=arguments, parameters=parameters)
    ports = zip(graph.state, graph.inputs[len(graph.own_inputs) :])
    declared = "\n".join("    " + line for line in map(_member, state, ports))
    initial = "\n".join(map(initialiser, state, graph.state.values()))
    return filled("state.h.in", arguments=arguments, parameters=parameters, members=declared, initial=initial)


def filled(file: str, package: str = __name__, /, **parts: str) -> str:
    return Template(resources.files(package).joinpath(file).read_text(encoding="utf-8")).substitute(parts)


def _members(members: Sequence[str], ports: Sequence[tuple[str, Value]], paired: set[int]) -> str:
    remark = "; complex, as (real, imaginary) along the last axis"
    return "\n".join(line + remark * (index in paired) for index, line in enumerate(map(_member, members, ports)))


def _member(member: str, port: tuple[str, Value]) -> str:
    name, value = port
    source = f", called {cpp_string(name)} in the source" * (name != member)
    return f"    Tensor<{element_type(value.dtype)}> {member};  // {value.type}{source}"


def _preparation(how: PictureInput) -> str:
    flags = ", ".join(str(flag).lower() for flag in ("N" in how.layout, how.layout.endswith("C")))
    mean, std = (", ".join(map(repr, [*numbers, *numbers, *numbers][:3])) for numbers in (how.mean, how.std))
    size, numbers = f"{how.size[1]}, {how.size[0]}", f"{how.scale!r}, {{{mean}}}, {{{std}}}"
    return f"    {{{size}, Order::{how.channels}, {flags}, {numbers}}},  // {cpp_string(how.input)}"


def _steps(calling: Calling) -> Iterator[str]:
    graph = calling.graph
    symbols = {symbol: symbol.name for symbol in graph.symbols()} | calling.late_sizes
    taken = [f"{side}{index}" for side in ("in", "out") for index in range(len(graph.inputs) + len(graph.outputs))]
    names = dict(zip(symbols, identifiers(symbols.values(), "n", taken)))

    def text(shape: Shape) -> str:
        return "{" + ", ".join(expression(size, names) for size in shape) + "}"

    def spelled(fact: facts.Assumption) -> str:
        return f"{expression(fact.left, names)} {fact.relation} {expression(fact.right, names)}"

    def step(function: str, *arguments: str) -> str:
        return f"if (Error error = detail::{function}({', '.join(arguments)})) return error;"

    unread = dict(names)
    for index, value in enumerate(graph.inputs):
        yield step("filled", cpp_string(value.name), f"in{index}", str(value.rank), cpp_string(str(list(value.shape))))
        for axis, size in enumerate(value.shape):
            if (own := sizes.as_symbol(size)) in unread:
                yield f"const int64_t {unread.pop(own)} = in{index}.shape[{axis}];"
    for fact, complaint in wording.complaints(calling.assumptions).items():
        yield step("require", spelled(fact), cpp_string(complaint))
    yield "ncnn::Extractor extractor = net_.create_extractor();"
    for index, (value, port, stored) in enumerate(zip(graph.inputs, calling.inputs, calling.stored)):
        shapes = [text(value.shape), text(stored), *([] if port.rows is None else [str(port.rows)])]
        yield step("feed", "extractor", f'"in{index}"', cpp_string(value.name), f"in{index}", *shapes)
    for stage in calling.stages:
        if late := stage.size:
            yield f"int64_t {names[late.symbol]} = 0;"
            yield step("read_size", "extractor", f'"{late.blob}"', cpp_string(late.maker), names[late.symbol])
            yield from (step("not_empty", expression(n, names), cpp_string(late.maker)) for n in stage.lengths)
            for condition in map(spelled, stage.conditions):
                yield step("require", condition, cpp_string(late.complaint(condition)))
        for entry in stage.ones:
            yield step("feed_ones", "extractor", f'"{entry.name}"', text(entry.shape))
        for entry, distribution in stage.draws.items():
            normal = str(distribution == "normal").lower()
            yield step("draw", "extractor", f'"{entry.name}"', normal, text(entry.shape), "seed_", "drawn_")
        for blob, layer in stage.watched.items():
            yield step("watch", "extractor", cpp_string(blob), cpp_string(layer))
    for index, (name, value) in enumerate(zip(graph.output_names, graph.outputs)):
        yield step("fetch", "extractor", f'"out{index}"', cpp_string(name), text(value.shape), f"out{index}")

"""A generator's C++ header. It takes the steps of the script, from the same tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from netferry.writers.generating import PIECE, Decoding
from netferry.writers.ncnn.generator.tables import Call
from netferry.writers.ncnn.header import filled, namespace, whole
from netferry.writers.usage import cpp_string

_USAGE = """//     {0}::Model model;
//     {0}::Tokens tokens;
//     {0}::Error error = model.load("the folder with the .param and .bin files");
//     if (!error) error = model.generate(inputs, 64, tokens);"""
_ALLOCATING = "            if (call.part == {}) extractor.set_kvcache_allocator(&allocator_);"
_TYPES = {bool: "bool", int: "int", float: "double"}
_NESTED = ("start", "bad_words_ids")


def header(
    stem: str,
    oldest: int,
    decoding: Decoding,
    files: Mapping[str, Sequence[str]],
    calls: tuple[Sequence[Call], Sequence[Call]],
    caches: Mapping[str, Sequence[int]],
) -> str:
    parts, name = list(files), namespace(stem)
    encoding, stepping = ([(parts.index(call.part), call.inputs, call.outputs) for call in own] for own in calls)
    model = filled(
        "generator.h.in",
        __package__,
        input="Tensor<float>" if decoding.source_shape and not decoding.source_vocabulary else "Tokens",
        rules="\n".join(f"    {_type(*item)} {item[0]} = {_braced(item[1])};" for item in decoding._asdict().items()),
        files=_lines([f"Names{_braced(pair)}" for pair in files.values()]),
        encoding=_lines([f"{{{part}, Names{_braced(x)}, Names{_braced(y)}}}" for part, x, y in encoding]),
        stepping=_lines([f"{{{part}, Names{_braced(x)}, Names{_braced(y)}}}" for part, x, y in stepping]),
        caches=_lines([f"{{{cpp_string(cache)}, Shape{_braced(shape)}}}" for cache, shape in caches.items()]),
        allocating="" if all(caches.values()) else _ALLOCATING.format(parts.index("decoder")),
        piece=str(PIECE),
        parts=str(len(parts)),
    )
    return whole(name, oldest, _USAGE.format(name), model, includes="#include <map>\n#include <set>\n")


def _type(name: str, value: object) -> str:
    return _TYPES.get(type(value), "std::vector<Tokens>" if name in _NESTED else "Tokens")


def _braced(value: object) -> str:
    if isinstance(value, str):
        return cpp_string(value)
    if isinstance(value, Sequence):
        return "{" + ", ".join("Tokens" * isinstance(item, list) + _braced(item) for item in value) + "}"
    return repr(value).lower()


def _lines(items: Sequence[str]) -> str:
    return "{" + "".join(f"\n        {item}," for item in items) + "\n    }"

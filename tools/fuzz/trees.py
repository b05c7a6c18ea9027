"""Mutating one place in a JSON document or a protobuf message. `donor` is another file of the same kind."""

import functools
import json
import struct
from random import Random
from typing import Any

from google.protobuf.message import DecodeError

from netferry.formats import protobuf
from tools.fuzz import texts, values

_NESTED = "<nested>"
# Where these hold no structure, mutating them teaches little.
_DULL_KEYS = ("metadata", "OA")


def json_document(rng: Random, data: bytes, donor: bytes) -> bytes:
    try:
        root = [json.loads(data)]
        slots = _json_slots(root, skipped=_DULL_KEYS if rng.random() < 0.85 else ())
        holder, key, role = rng.choice(slots)
        old, draw = holder[key], rng.random()
        if draw < 0.3:
            peers = _json_peers(rng.choice([data, donor])).get(role)
            holder[key] = rng.choice(peers or [None])
        elif draw < 0.45 and isinstance(holder, list) and holder is not root:
            values.rearrange(rng, holder, key, [])
        elif draw < 0.38 and isinstance(holder, dict):
            del holder[key]
        elif draw > 0.99:
            holder[key], count = _NESTED, values.depth(rng)
            return json.dumps(root[0]).replace(f'"{_NESTED}"', "[" * count + json.dumps(old) + "]" * count).encode()
        elif draw > 0.88:
            holder[key] = rng.choice([None, True, 0, -1, 1.5, "", "x", [], {}, [old], [[]], 10**30])
        else:
            holder, key, _ = rng.choice([slot for slot in slots if isinstance(slot[0][slot[1]], (int, float, str))])
            holder[key] = _scalar(rng, holder[key])
        return json.dumps(root[0]).encode()
    except (ValueError, IndexError, RecursionError):  # an earlier mutation left no document
        return values.raw(rng, data, donor)


def _scalar(rng: Random, old: Any) -> Any:
    if isinstance(old, bool):
        return not old
    if isinstance(old, str):
        # Sizes and stack traces are small languages inside strings.
        return texts.tokens(rng, old, old) if "(" in old else values.text(rng, old)
    return values.real(rng) if isinstance(old, float) else values.integer(rng, old)


def _json_slots(root: list[Any], skipped: tuple[str, ...] = ()) -> list[tuple[Any, Any, str]]:
    """(container, key, the nearest name above) of each value."""
    slots: list[tuple[Any, Any, str]] = [(root, 0, "")]
    for holder, key, role in slots:
        item = holder[key]
        if isinstance(item, dict):
            slots += [(item, name, name) for name in item if name not in skipped]
        elif isinstance(item, list):
            slots += [(item, index, f"{role}[]") for index in range(len(item))]
    return slots


@functools.lru_cache(256)
def _json_peers(data: bytes) -> dict[str, list[Any]]:
    peers: dict[str, list[Any]] = {}
    for holder, key, role in _json_slots([json.loads(data)]):
        peers.setdefault(role, []).append(holder[key])
    return peers


# A field is (number, wire type, content). A path is the numbers of the fields that lead to one.
Field = tuple[int, int, bytes]


def message(rng: Random, data: bytes, donor: bytes) -> bytes:
    """Needs no schema: content that parses as a message is taken for one."""
    places = _places(data)
    if not places:
        return values.raw(rng, data, donor)
    # Choosing the path first gives rare fields as many turns as common ones.
    path = rng.choice(rng.choice([list(places), [path for path, found in places.items() for _ in found]]))
    peers = [field for _, field in _places(rng.choice([data, donor])).get(path, [])]
    return _edited(rng, data, rng.choice(places[path])[0], peers)


def _edited(rng: Random, data: bytes, indices: tuple[int, ...], peers: list[Field]) -> bytes:
    fields, at = _fields(data), indices[0]
    number, wire, content = fields[at]
    draw = rng.random()
    if indices[1:]:
        content = _edited(rng, content, indices[1:], peers)
    elif draw < 0.25 and peers:
        number, wire, content = rng.choice(peers)
    elif draw < 0.42 or (draw < 0.9 and wire == 2 and _fields(content)):
        values.rearrange(rng, fields, at, peers)
        return b"".join(map(_encoded, fields))
    elif draw > 0.995:
        for _ in range(values.depth(rng)):
            number, wire, content = number, 2, _encoded((number, wire, content))
    elif draw > 0.96:
        number = rng.randint(1, 25)
    else:
        content = _content(rng, wire, content)
    fields[at] = number, wire, content
    return b"".join(map(_encoded, fields))


def _content(rng: Random, wire: int, content: bytes) -> bytes:
    if wire == 0:
        return protobuf.varint(values.integer(rng, content[0] & 0x7F) % (1 << 64))
    if wire in (1, 5):
        return struct.pack("<d", values.real(rng)) if wire == 1 else struct.pack("<f", min(values.real(rng), 3e38))
    if _is_text(content) and rng.random() < 0.85:
        return values.text(rng, content.decode()).encode()
    if len(content) < 16 and rng.random() < 0.5:  # perhaps packed numbers
        at = rng.randrange(len(content) + 1)
        return content[:at] + _content(rng, 0, content[at:] or b"\0") + content[at + 1 :]
    return values.raw(rng, content, content)


def _is_text(content: bytes) -> bool:
    return content.isascii() and content.decode().isprintable()


def _fields(data: bytes) -> list[Field]:
    try:
        found = [(n, wire, data[start:end]) for n, wire, start, end in protobuf.fields(memoryview(data), 0, len(data))]
    except (DecodeError, IndexError):
        return []
    return found if not _is_text(data) and all(0 < number < 100 for number, _, _ in found) else []


def _encoded(field: Field) -> bytes:
    number, wire, content = field
    return (protobuf.field_header(number, len(content)) if wire == 2 else protobuf.varint(number << 3 | wire)) + content


@functools.lru_cache(256)
def _places(data: bytes) -> dict[tuple[int, ...], list[tuple[tuple[int, ...], Field]]]:
    """For each path, the fields at it and the indices that lead to them."""
    places: dict[tuple[int, ...], list[tuple[tuple[int, ...], Field]]] = {}
    pending: list[tuple[tuple[int, ...], tuple[int, ...], bytes]] = [((), (), data)]
    for path, indices, content in pending:
        for index, field in enumerate(_fields(content)):
            places.setdefault((*path, field[0]), []).append(((*indices, index), field))
            if field[1] == 2 and len(path) < 20:
                pending.append(((*path, field[0]), (*indices, index), field[2]))
    return places

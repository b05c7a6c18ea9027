"""Mutating zip archives: their own records, their list of members, and the pickles, code and JSON inside."""

import functools
import io
import pickle
import pickletools
import re
import struct
import zipfile
from random import Random

from tools.fuzz import texts, trees, values

# By the ending of a member's name, how often it is chosen, shared among all members with that ending.
_WEIGHTS = {".py": 12, "models/model.json": 14, ".json": 3, "data.pkl": 4, ".pkl": 1, ".debug_pkl": 1, "": 2}
_OPCODES = [
    b"N",
    b")",
    b"]",
    b"}",
    b"(",
    b"t",
    b"a",
    b"e",
    b"u",
    b"b",
    b"R",
    b"Q",
    b"0",
    b"2",
    b"\x81",
    b"\x85",
    b"\x88",
]
_GLOBALS = [b"cos\ngetcwd\n", b"cbuiltins\nlen\n", b"ctorch\nSize\n", b"cbuiltins\ncomplex\n", b"c__torch__\nAbsent\n"]


def archive(rng: Random, data: bytes, donor: bytes) -> bytes:
    members, others = dict(members_of(data)), members_of(donor)
    draw = rng.random()
    if draw < 0.06 or not members:
        return _record(rng, data)
    groups: dict[str, list[str]] = {}
    for name in members:
        groups.setdefault(_ending(name), []).append(name)
    [ending] = rng.choices(list(groups), [_WEIGHTS[ending] for ending in groups])
    [name] = rng.choices(groups[ending], [min(len(members[name]), 5000) + 50 for name in groups[ending]])
    other = rng.choice([content for key, content in others.items() if _ending(key) == ending] or [members[name]])
    if draw < 0.08:
        del members[name]
    elif draw < 0.09:
        members[values.text(rng, name)] = members.pop(name)
    elif draw < 0.1:
        members[name] = other
    else:
        members[name] = (values.raw if draw < 0.14 else _INSIDE[ending])(rng, members[name], other)
    return zipped(members, zipfile.ZIP_DEFLATED if rng.random() < 0.1 else zipfile.ZIP_STORED)


@functools.lru_cache(512)
def members_of(data: bytes) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as file:
            return {name: file.read(name) for name in file.namelist()}
    except Exception:  # zipfile has no one error for what an earlier mutation did
        return {}


def zipped(members: dict[str, bytes], method: int = zipfile.ZIP_STORED) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        for name, content in members.items():
            file.writestr(zipfile.ZipInfo(name or "x"), content, method)
    return buffer.getvalue()


def _ending(name: str) -> str:
    return next(ending for ending in _WEIGHTS if name.endswith(ending))


def _record(rng: Random, data: bytes) -> bytes:
    starts = [found.start() for found in re.finditer(rb"PK(\x01\x02|\x03\x04|\x05\x06|\x06\x06|\x06\x07)", data)]
    if not starts or rng.random() < 0.2:
        return values.raw(rng, data, data)
    start = rng.choice(rng.choice([starts, starts[-3:]]))
    return values.with_number(rng, data, start + rng.randrange(4, 50, 2), rng.choice([2, 4, 4, 8]))


def _opcodes(data: bytes) -> list[tuple[bytes, object]]:
    """Each instruction's bytes and its argument."""
    try:
        found = list(pickletools.genops(data))
    except ValueError:
        return []
    ends = [at for _, _, at in found[1:]] + [len(data)]
    return [(data[at:end], argument) for (_, argument, at), end in zip(found, ends)]


def _pickled(rng: Random, data: bytes, donor: bytes) -> bytes:
    found = _opcodes(data)
    if not found:
        return values.raw(rng, data, donor)
    pieces, at, draw = [piece for piece, _ in found], rng.randrange(len(found)), rng.random()
    piece, argument = found[at]
    if draw < 0.2 or argument is None:
        values.rearrange(rng, pieces, at, rng.choice([_OPCODES, _GLOBALS, [piece for piece, _ in _opcodes(donor)]]))
    elif draw < 0.24:
        # Nest the top of the stack, or pair it with itself again and again.
        pieces.insert(at, rng.choice([b"\x85", b"2\x86"]) * values.depth(rng))
    elif draw < 0.45:
        pieces[at] = rng.choice([other for other in pieces if other[0] == piece[0]])
    elif piece[:1] in b"qrhj":  # the memo
        pieces[at] = (b"r" if piece[:1] in b"qr" else b"j") + struct.pack("<I", values.integer(rng, 9) % (1 << 32))
    elif isinstance(argument, int):
        pieces[at] = _literal(values.integer(rng, argument))
    elif isinstance(argument, float):
        pieces[at] = _literal(values.real(rng))
    else:
        pieces[at] = _literal(texts.tokens(rng, str(argument), str(argument)))
    return b"".join(pieces)


def _literal(value: object) -> bytes:
    return pickletools.optimize(pickle.dumps(value, 2))[2:-1]


_INSIDE = {
    ".py": texts.code,
    "models/model.json": trees.json_document,
    ".json": trees.json_document,
    "data.pkl": _pickled,
    ".pkl": _pickled,
    ".debug_pkl": _pickled,
    "": values.raw,
}

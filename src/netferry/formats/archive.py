"""Reading zip archives in place. Stored entries stay mapped; deflated ones are inflated within the limits.

`zipfile` would copy each entry, and takes seconds over the tens of thousands of entries of a deep TorchScript file.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from netferry import limits
from netferry.errors import InputError
from netferry.ir.mapping import MappedFile

_END = struct.Struct("<4s8xII2x")
_END64_LOCATOR = struct.Struct("<4s4xQ4x")
_END64 = struct.Struct("<4s36xQQ")
_ENTRY = struct.Struct("<4s4xHH4xIIIHHH8xI")
_LOCAL = struct.Struct("<4s22xHH")
_LONGEST_COMMENT = 0xFFFF
_IN_EXTRA_FIELD = 0xFFFFFFFF
_STORED, _DEFLATED = 0, 8
# Entries this near each other count as one read of the file.
_NEAR = 1 << 18
# Zeros shrink a thousandfold, so the limit on the ratio applies only past this size.
_ALWAYS_INFLATED_BYTES = 1 << 28


class Archive:
    """The files of a zip archive, by name. Pass `file` to `Tensor.over` together with what `view` gives."""

    def __init__(self, source: Path | memoryview, label: str = "") -> None:
        self.label = label or str(source)
        self.file: MappedFile | None = None
        if isinstance(source, Path):
            self.file = MappedFile(source)
            source = self.file.data
        self._data = source
        self._inflated: dict[str, memoryview] = {}
        self._inflated_bytes = self._last_offset = 0
        try:
            self._entries = dict(self._directory())
        except (struct.error, OverflowError):
            raise self.damaged("its zip directory is incomplete") from None

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def enter(self, folder: str) -> None:
        """Keep only the names that start with `folder`, and drop that prefix."""
        self._entries = {name[len(folder) :]: e for name, e in self._entries.items() if name.startswith(folder)}
        self._inflated.clear()

    def view(self, name: str) -> memoryview:
        """An entry's bytes. A stored entry is not read, and so its checksum is not tested."""
        if name not in self._inflated:
            content = self._content(name)
            if isinstance(content, memoryview):
                return content
            self._inflated[name] = memoryview(content)
        return self._inflated[name]

    def read(self, name: str) -> bytes:
        """A copy of an entry that is parsed in memory, such as text, tested against its checksum."""
        if name in self._entries:
            limits.check(f"the size of {name} in {self.label}", self._entries[name][3], limits.TEXT_BYTES)
        content = self._content(name)
        return content if isinstance(content, bytes) else self._checked(name, bytes(content))

    def damaged(self, problem: str) -> InputError:
        return InputError(f"{self.label} is truncated or damaged: {problem}. Copy or export it again.")

    def _content(self, name: str) -> memoryview | bytes:
        if name not in self._entries:
            raise self.damaged(f"it lacks the entry {name}")
        method, _, packed, size, offset = self._entries[name]
        if offset + _LOCAL.size > len(self._data):
            raise self.damaged(f"the entry {name} lies outside the file")
        if self.file is not None and abs(offset - self._last_offset) > _NEAR:
            self.file.count_read()
            self._last_offset = offset
        signature, name_length, extra_length = _LOCAL.unpack_from(self._data, offset)
        start = offset + _LOCAL.size + name_length + extra_length
        content = self._data[start : start + packed]
        if signature != b"PK\3\4" or len(content) != packed:
            raise self.damaged(f"the entry {name} is not where the directory says")
        if method == _STORED:
            return content
        if method != _DEFLATED:
            raise InputError(f"{self.label} is encrypted or compressed unusually. Zip it again with plain deflate.")
        self._inflated_bytes += size
        most = min(limits.DECOMPRESSED_BYTES, max(_ALWAYS_INFLATED_BYTES, limits.COMPRESSION_RATIO * len(self._data)))
        limits.check(f"the inflated size of {self.label}", self._inflated_bytes, most)
        try:
            inflated = zlib.decompressobj(-zlib.MAX_WBITS).decompress(content, size + 1)
        except zlib.error:
            raise self.damaged(f"the entry {name} does not inflate") from None
        return self._checked(name, inflated)

    def _checked(self, name: str, content: bytes) -> bytes:
        _, checksum, _, size, _ = self._entries[name]
        # PyTorch can be told to leave checksums at zero.
        if len(content) != size or (checksum and zlib.crc32(content) != checksum):
            raise self.damaged(f"the entry {name} fails its checksum")
        return content

    def _directory(self) -> Iterator[tuple[str, tuple[int, int, int, int, int]]]:
        """Each file's name, with its method, checksum, packed size, size and offset."""
        directory, at = self._directory_bytes(), 0
        while at < len(directory):
            signature, flags, method, checksum, packed, size, name_length, extra_length, comment_length, offset = (
                _ENTRY.unpack_from(directory, at)
            )
            if signature != b"PK\1\2":
                raise self.damaged("its zip directory is garbled")
            extra = at + _ENTRY.size + name_length
            name = directory[at + _ENTRY.size : extra].decode(errors="replace").replace("\\", "/")
            if _IN_EXTRA_FIELD in (size, packed, offset):
                size, packed, offset = _widened(directory[extra : extra + extra_length], [size, packed, offset])
            at = extra + extra_length + comment_length
            if not name.endswith("/"):
                yield name, (-1 if flags & 1 else method, checksum, packed, size, offset)

    def _directory_bytes(self) -> bytes:
        tail = bytes(self._data[-(_LONGEST_COMMENT + _END.size + _END64_LOCATOR.size) :])
        end = tail.rfind(b"PK\5\6")
        if end < 0:
            raise self.damaged("its zip directory is missing")
        _, length, start = _END.unpack_from(tail, end)
        if end >= _END64_LOCATOR.size:
            signature, place = _END64_LOCATOR.unpack_from(tail, end - _END64_LOCATOR.size)
            if signature == b"PK\6\7":
                _, length, start = _END64.unpack_from(self._data, place)
        if start + length > len(self._data):
            raise self.damaged("its zip directory lies outside the file")
        return bytes(self._data[start : start + length])


def _widened(extra: bytes, fields: list[int]) -> list[int]:
    """Replace the fields that overflowed 32 bits by their values in the zip64 record."""
    at = 0
    while (header := struct.unpack_from("<HH", extra, at))[0] != 1:
        at += 4 + header[1]
    wide = iter(struct.unpack_from(f"<{fields.count(_IN_EXTRA_FIELD)}Q", extra, at + 4))
    return [next(wide) if field == _IN_EXTRA_FIELD else field for field in fields]

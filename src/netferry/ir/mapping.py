"""Large files: sources in memory, without reading them, and outputs whose space is taken at once."""

from __future__ import annotations

import gc
import mmap
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from netferry.errors import InputError

# The system may map 2 MiB around each byte that is read, so small reads all over a file add up.
_LARGEST_PAGE, _READS_BETWEEN_RELEASES = 2 << 20, 16
_MAPPED: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


class MappedFile:
    """A file mapped read-only, whose pages can be handed back to the system."""

    def __init__(self, path: Path) -> None:
        self.path, self._reads = path, 0
        with path.open("rb") as file:
            self._stamp = os.fstat(file.fileno())
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if self._stamp.st_size else None
        self.data = memoryview(b"" if self._map is None else self._map)
        _MAPPED.update([self._map] if self._map is not None else [])

    def release(self) -> None:
        self._reads = 0
        if self._map is not None and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)

    def count_read(self) -> None:
        self._reads += 1
        if self._reads > _READS_BETWEEN_RELEASES and len(self.data) > _READS_BETWEEN_RELEASES * _LARGEST_PAGE:
            self.release()

    def require_unchanged(self) -> None:
        """Touching a page past the end of a file kills the process, so its length is asked before each read."""
        if self._map is not None and self._map.size() != len(self._map):
            raise self._changed()

    def require_untouched(self) -> None:
        """A file that was saved again at the same length gave a mix of old and new. One that was replaced did not."""
        self.require_unchanged()
        now = self.path.stat() if self.path.exists() else self._stamp
        if os.path.samestat(now, self._stamp) and now.st_mtime_ns != self._stamp.st_mtime_ns:
            raise self._changed()

    def _changed(self) -> InputError:
        return InputError(f"{self.path} changed while it was being converted. Convert it again, or convert a copy.")


@contextmanager
def reserved(path: Path, size: int) -> Iterator[BinaryIO]:
    """A new file of about this size. Allocating it in one piece saves a quarter of the time of writing on ext4."""
    with path.open("wb", buffering=1 << 16) as file:
        with suppress(AttributeError, OSError):
            os.posix_fallocate(file.fileno(), 0, size)
        yield file
        file.truncate()


def unmap_unused() -> None:
    """A graph is a cycle, so its files stay mapped until it is collected. Until then, Windows locks them."""
    if _MAPPED:
        gc.collect()

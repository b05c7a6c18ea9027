"""Turning whatever goes wrong into one of netferry's own errors."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from netferry.errors import Decline, InputError, UnsupportedError

_REMEDIES = {
    errno.ENOSPC: "Free some space, or write elsewhere with -o.",
    errno.EFBIG: "Raise the limit on file size, or write elsewhere with -o.",
    errno.ENOMEM: "Close other programs, or use smaller --input sizes.",
}


@contextmanager
def own_errors() -> Iterator[None]:
    try:
        yield
    except Decline as reason:
        raise UnsupportedError(f"The model cannot be converted: {reason}.") from reason
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        remedy = _REMEDIES.get(error.errno or 0, "Check the path and its permissions.")
        raise InputError(f"{place}{error.strerror or error}. {remedy}") from error
    except MemoryError as error:
        raise InputError("there is not enough memory. Use smaller --input sizes, or --no-verify.") from error
    except RecursionError as error:
        raise InputError("the model is nested too deeply to read. The file may be damaged: export it again.") from error

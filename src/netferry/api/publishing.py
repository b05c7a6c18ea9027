"""Writing beside the destination, then renaming into place, so that a failure leaves earlier outputs as they were."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from netferry.errors import InputError

_PREFIX, _CLAIM = ".netferry-", ".claim"
_ABANDONED_AFTER_SECONDS = 24 * 3600


class Staging:
    """A hidden `folder` inside `out`, on the same file system. Leaving the block removes whatever was not published."""

    def __init__(self, out: Path, protected: Sequence[Path] = ()) -> None:
        self.out, self.protected = out, list(protected)
        self.folder = out / f"{_PREFIX}{os.urandom(6).hex()}"
        self._created: list[Path] = []
        self._claim: BinaryIO | None = None

    def __enter__(self) -> Staging:
        try:
            self._created = [folder for folder in (self.out, *self.out.parents) if not folder.exists()]
            self.folder.mkdir(parents=True)
        except OSError as error:
            self.__exit__()
            cause = "it is a file" if os.path.isfile(self.out) else error.strerror
            raise InputError(
                f"the output folder {self.out} cannot be written: {cause}. Choose another with -o."
            ) from None
        with suppress(OSError, ImportError):
            self._claim = _claimed(self.folder)
        for folder in self.out.glob(_PREFIX + "[0-9a-f]" * 12):
            if folder != self.folder and _is_abandoned(folder):
                _remove(folder)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._claim:
            self._claim.close()
        _remove(self.folder)
        for folder in self._created:
            with suppress(OSError):
                folder.rmdir()

    def check_destination(self, name: str) -> None:
        path = self.out / name
        if path.is_dir():
            raise InputError(f"{path} is a folder, so that file cannot be written. Move it, or use another -o.")
        if path.exists() and any(path.samefile(source) for source in self.protected):
            raise InputError(f"the output {path} would overwrite the source. Write to another folder with -o.")

    def write(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text, encoding="utf-8")
        return self.folder / name

    def publish(self, files: Sequence[Path]) -> list[Path]:
        """Move all the files into `out`, or none."""
        for file in files:
            self.check_destination(file.name)
        backups = {file: file.with_name(f"earlier{index}") for index, file in enumerate(files)}
        try:
            for file in files:
                _set_aside(self.out / file.name, backups[file])
            for file in files:
                os.replace(file, self.out / file.name)
        except BaseException:
            for file in files:
                with suppress(OSError):
                    if os.path.lexists(backups[file]):
                        os.replace(backups[file], self.out / file.name)
                    elif not file.exists():
                        (self.out / file.name).unlink()
            raise
        return [self.out / file.name for file in files]


def _lock(path: Path) -> BinaryIO:
    """Raises OSError if another holds it. The system lets go when a process ends, however it ends."""
    with ExitStack() as closing:
        file = closing.enter_context(path.open("ab"))
        if sys.platform == "win32":
            import msvcrt

            file.seek(0)
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        closing.pop_all()
        return file


def _claimed(folder: Path) -> BinaryIO:
    """The byte says that the lock was taken, so that nobody takes a folder that is just being made for abandoned."""
    file = _lock(folder / _CLAIM)
    file.write(b"1")
    file.flush()
    return file


def _is_abandoned(folder: Path) -> bool:
    """Without a claim, as on a file system that has no locks, only age can tell."""
    claim = folder / _CLAIM
    try:
        if claim.exists() and claim.stat().st_size:
            _lock(claim).close()
            return True
        return time.time() - folder.stat().st_mtime > _ABANDONED_AFTER_SECONDS
    except (OSError, ImportError):
        return False


def _set_aside(path: Path, backup: Path) -> None:
    if os.path.lexists(path):
        try:
            os.link(path, backup)
        except OSError:  # a file system without hard links
            os.replace(path, backup)


def _remove(folder: Path) -> None:
    with suppress(OSError):
        for path in folder.iterdir():
            if path.is_dir() and not path.is_symlink():
                _remove(path)
            else:
                path.unlink()
        folder.rmdir()

"""Write a file whole or not at all."""

import errno
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

from simstudy.errors import InputError

PARTIAL_PREFIX = ".partial-"
# Windows replaces no file that is open, as it is for a moment in a reader or a virus scanner.
_WAITS = (0.01, 0.05, 0.2, 0.5)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

# The files that are about to be written as parts of a larger result. One that is in use is added to
# its set, for the result to report when the rest is written.
pending: WeakValueDictionary[Path, set[Path]] = WeakValueDictionary()


class FileInUseError(PermissionError):
    """Files cannot be replaced, most likely since another program has them open."""

    @classmethod
    def of(cls, paths: list[Path], then: str = "try again") -> "FileInUseError":
        it = "it" if len(paths) == 1 else "them"
        return cls(
            f"Cannot replace {', '.join(map(str, paths))}. Close {it} in Excel or any other "
            f"program, check that you may change {it}, and {then}."
        )


class NoRoomError(OSError):
    """A file cannot be written, since the disk or the user's quota is full."""

    def __str__(self) -> str:
        return f"Cannot write {self.filename}: {self.strerror}. Make room, and try again."


def refuse_if_dangling(path: Path) -> None:
    """Raise if it or a folder above it is a link to nothing, such as an unmounted disk."""
    if path.exists():
        return
    for each in (path, *path.parents):
        if each.is_symlink() and not each.exists():
            raise InputError(
                f"{each} is a link to {each.readlink()}, which is not there. Put that back, or "
                "delete the link to do without what it held."
            )


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` on success.

    A `durable` file is on the disk before it gets its name, so it also survives a power cut.
    """
    refuse_if_dangling(path.parent)
    partial = path.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(6)}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        if durable:
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
        in_use = pending.pop(path, None)
        if not _replace(partial, path):
            if in_use is None:
                raise FileInUseError.of([path])
            in_use.add(path)
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise NoRoomError(error.errno, os.strerror(error.errno), str(path)) from error
        raise
    finally:
        with suppress(FileNotFoundError, NotADirectoryError):
            partial.unlink()


def _replace(new: Path, old: Path) -> bool:
    for seconds in (0, *_WAITS):
        time.sleep(seconds)
        try:
            new.replace(old)
        except PermissionError:
            if not old.is_file():
                raise
        else:
            return True
    return False

"""Write a file whole or not at all."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakValueDictionary

PARTIAL_PREFIX = ".partial-"
# Windows replaces no file that is open, as it is for a moment in a reader or a virus scanner.
_WAITS = (0.01, 0.05, 0.2, 0.5)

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


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` on success.

    A `durable` file is on the disk before it gets its name, so it also survives a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(6)}{path.suffix}")
    try:
        yield partial
        if durable:
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
        in_use = pending.pop(path, None)
        if not _replace(partial, path):
            if in_use is None:
                raise FileInUseError.of([path])
            in_use.add(path)
    finally:
        partial.unlink(missing_ok=True)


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

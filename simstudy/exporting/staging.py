"""Make an export's files out of sight, and then put them all in place of the earlier ones."""

import os
import platform
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from simstudy.atomic import PARTIAL_PREFIX, FileInUseError
from simstudy.design.digest import digest
from simstudy.scratch import remove_folder, scratch_folder

INDEX = "index.csv"


@contextmanager
def staging(out: Path) -> Iterator[Path]:
    """A hidden folder in `out`, and so on its disk. If no export comes of it, nothing is left."""
    new_folders = [path for path in (out, *out.parents) if not path.exists()]
    # With its machine and process in its name, a later export can tell that it was abandoned.
    prefix = f"{PARTIAL_PREFIX}{digest(platform.node())}-"
    try:
        out.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(out, prefix)
        with scratch_folder(f"{prefix}{os.getpid()}-", out) as scratch:
            yield scratch
    finally:
        for path in new_folders:
            with suppress(OSError):  # It holds the export.
                path.rmdir()


def _remove_abandoned(out: Path, prefix: str) -> None:
    for path in out.glob(f"{prefix}*"):
        pid = path.name.removeprefix(prefix).partition("-")[0]
        if pid.isdecimal() and not psutil.pid_exists(int(pid)):
            remove_folder(path)


def swap(scratch: Path, new: Sequence[str], out: Path, old: Iterable[str]) -> None:
    """Move the old files out and the new ones in; or, if that cannot be finished, undo it.

    The index is the first to go and the last to come. So if the process is killed on the way, the
    folder does not look finished, and nor does it hold data of both exports.
    """
    aside = scratch / "replaced"
    aside.mkdir()
    moves = [(out / name, aside / name) for name in _index_first({*old, *new})]
    moves += [(scratch / name, out / name) for name in reversed(_index_first(new))]
    begun = []
    try:
        for source, target in moves:
            if source.is_file():
                begun.append((source, target))
                source.replace(target)
    except BaseException as error:  # A second Ctrl-C does not wait.
        for earlier, later in reversed(begun):
            if not earlier.exists():
                later.replace(earlier)
        if isinstance(error, PermissionError):
            raise FileInUseError.of([out / source.name]) from error
        raise


def _index_first(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (name != INDEX, name))

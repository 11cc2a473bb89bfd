"""Read a store on a file system that may fail for a moment, while other runs write to it."""

import os
import time
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

from simstudy.atomic import refuse_if_dangling
from simstudy.design.digest import file_digest

T = TypeVar("T")

PAUSES = (0.0, 0.0, 0.1, 0.2, 0.5, 1.0, 2.0)


def patiently(read: Callable[[], T], folder: Path) -> T:
    """Try again after a network's hiccup, or after another run has joined its small segments."""
    for pause in PAUSES:
        try:
            return read()
        except OSError:
            time.sleep(pause)
    try:
        return read()
    except OSError as error:
        raise OSError(
            f"Cannot read {error.filename or folder}: {error.strerror or error}. Nothing is lost. "
            "Try again when the file can be read."
        ) from error


def files_in(folder: Path, pattern: str) -> list[Path]:
    """The files in a folder, if there is one. `glob` would take an unreadable one for empty."""
    refuse_if_dangling(folder)
    try:
        with os.scandir(folder) as found:
            entries = [entry for entry in found if fnmatchcase(entry.name, pattern)]
    except (FileNotFoundError, NotADirectoryError):
        return []
    for entry in entries:
        if entry.is_symlink():
            refuse_if_dangling(Path(entry))
    return sorted(folder / entry.name for entry in entries)


def is_intact(segment: Path) -> bool:
    """A segment's name ends with the digest of its bytes. Nothing else shows it to be damaged."""
    return segment.stem.rpartition("-")[2] == file_digest(segment)

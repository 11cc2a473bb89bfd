"""End the command quickly, where that loses nothing.

As it exits, Python collects the objects of pandas, SciPy and matplotlib, which takes a third of a
second. The system would free their memory at once. All that the collection adds is to finalise
objects, such as a file that a study has left open, so it is skipped if there are none of those.
"""

import atexit
import gc
import io
from types import GeneratorType
from typing import Any

# What these finalise is memory, a connection or a process's handle.
_KINDS_WITH_NOTHING_TO_SAVE = (GeneratorType, io.BytesIO, io.StringIO)
_PACKAGES_WITH_NOTHING_TO_SAVE = {"llvmlite", "multiprocessing", "numba", "socket", "subprocess"}


def hasten_exit() -> None:
    atexit.register(_skip_needless_collection)


def _skip_needless_collection() -> None:
    objects = gc.get_objects()
    finalised = set(filter(_may_save, set(map(type, objects))))
    if all(_is_settled(each) for each in objects if type(each) in finalised):
        gc.freeze()


def _may_save(kind: type) -> bool:
    if not hasattr(kind, "__del__") or kind in _KINDS_WITH_NOTHING_TO_SAVE:
        return False
    return kind.__module__.partition(".")[0] not in _PACKAGES_WITH_NOTHING_TO_SAVE


def _is_settled(value: Any) -> bool:
    """Whether it is closed, only read, or a standard stream, which Python flushes anyway."""
    try:
        return bool(value.closed or not value.writable() or value.fileno() <= 2)
    except Exception:  # It is no file, and may have anything left to do.
        return False

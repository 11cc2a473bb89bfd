"""End a script quickly, where that loses nothing.

As it exits, Python collects the objects of pandas, SciPy and matplotlib, which takes a third of a
second. The system would free their memory at once. All that the collection adds is to finalise
objects, such as a file that the script has left open, so it is skipped if there are none of those.
"""

import atexit
import gc
import io
from functools import cache
from socket import socket
from subprocess import Popen
from types import GeneratorType
from typing import Any

_WITH_NOTHING_TO_SAVE = {GeneratorType, Popen, socket, io.BytesIO, io.StringIO}


@cache
def hasten_exit() -> None:
    atexit.register(_skip_needless_collection)


def _skip_needless_collection() -> None:
    objects = gc.get_objects()
    finalised = {kind for kind in set(map(type, objects)) if hasattr(kind, "__del__")}
    finalised -= _WITH_NOTHING_TO_SAVE
    if all(_is_settled(each) for each in objects if type(each) in finalised):
        gc.freeze()


def _is_settled(value: Any) -> bool:
    """Whether it is closed, only read, or a standard stream, which Python flushes anyway."""
    try:
        return bool(value.closed or not value.writable() or value.fileno() <= 2)
    except Exception:  # It is no file, and may have anything left to do.
        return False

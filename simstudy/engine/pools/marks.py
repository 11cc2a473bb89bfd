"""How a sandbox and its child talk: marks in shared memory, and pickles through pipes."""

import mmap
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from simstudy.engine.worker.calls import MARKS

# After the marks of its calls comes the child's id. On Windows that is not the id of the process
# that was started, where a virtual environment's python.exe starts another.
PID = len(MARKS)
MARKS_BYTES = 8 * (PID + 1)


def map_marks(file: IO[bytes]) -> Any:
    return memoryview(mmap.mmap(file.fileno(), MARKS_BYTES)).cast("q")


def relay(pipe: IO[bytes], deliver: Callable[[Any], None], at_end: Callable[[], None]) -> None:
    """Pass on each message from a pipe, until it closes."""
    with pipe, suppress(OSError, EOFError, pickle.UnpicklingError):
        while True:
            deliver(pickle.load(pipe))
    at_end()

"""Compute something on another core, in a fork of this process."""

import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn, TypeVar

T = TypeVar("T")


@contextmanager
def in_background(job: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Start a job that has no side effects, and give a function that waits for its result.

    If the fork fails or warns, that function does the job itself. So errors and warnings come
    from this process, just as they would with no fork.
    """
    if not _can_fork():
        yield job
        return
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as pipe:
        child = _fork(job, reading, writing)

        def result() -> T:
            with suppress(EOFError, pickle.UnpicklingError):
                value: T = pickle.load(pipe)
                return value
            return job()

        try:
            yield result
        finally:
            if child is not None:
                with suppress(ProcessLookupError, ChildProcessError):
                    os.kill(child, signal.SIGKILL)
                    os.waitpid(child, 0)


def _can_fork() -> bool:
    # A fork lacks the other threads, such as a notebook's, and so could wait for their locks.
    if sys.platform != "linux" or threading.active_count() > 1:
        return False
    return len(os.sched_getaffinity(0)) > 1


def _fork(job: Callable[[], object], reading: int, writing: int) -> int | None:
    try:
        # Python warns of BLAS's and Arrow's idle threads, but both libraries prepare for a fork.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            child = os.fork()
        if child == 0:
            _answer(job, reading, writing)
        return child
    except OSError:
        return None
    finally:
        os.close(writing)


def _answer(job: Callable[[], object], reading: int, writing: int) -> NoReturn:
    try:
        # With no reader but the parent, a write fails if that has died, and does not wait for ever.
        os.close(reading)
        with warnings.catch_warnings(record=True) as warned:
            value = job()
        if not warned:
            with os.fdopen(writing, "wb") as pipe:
                pickle.dump(value, pipe)
    finally:
        os._exit(0)  # Exit handlers and unwritten buffers are the parent's.

"""Keep what happens to a worker's process from reaching its results."""

import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import perf_counter, process_time

_TICK_SECONDS = 0.1
SHORTEST_PAUSE = 0.5
# Looking at the process takes two system calls, which is too much after a call as quick as this.
QUICK_CALL_SECONDS = 50e-6


class Home:
    """The process and the folder that every call starts in.

    Attributes
    ----------
    is_ever_left
        Whether a call has been heard or found to leave either. Even quick calls are then looked at.
    """

    def __init__(self) -> None:
        self.is_ever_left = False
        self.settle()

    def settle(self) -> None:
        """Make the present process and folder home."""
        self._pid, self._folder = os.getpid(), os.getcwd()  # noqa: PTH109

    def note_leaving(self) -> None:
        self.is_ever_left = True

    def restore(self, result: object) -> None:
        """After a call that returned or raised `result`: undo `os.chdir`, and end an `os.fork`."""
        if os.getpid() != self._pid:
            _exit_with(result)
        try:
            if os.getcwd() == self._folder:  # noqa: PTH109  (Path.cwd is ten times slower.)
                return
        except OSError:  # It was left in a temporary folder, which is gone.
            pass
        self.note_leaving()
        os.chdir(self._folder)


def _exit_with(result: object) -> None:
    """End a fork as Python ends a script. It would otherwise go on as a second worker."""
    status = 0
    with suppress(Exception):
        if isinstance(result, SystemExit):
            status = result.code if isinstance(result.code, int) else int(result.code is not None)
        elif isinstance(result, BaseException):
            status = 1
            traceback.print_exception(result)
        sys.stdout.flush()
    os._exit(status)


class Pauses:
    """The times for which this process did not run at all: Ctrl-Z, a suspended job, or sleep.

    A thread looks at the clock several times a second. It cannot while a compiled call holds the
    interpreter, but then the process has used the CPU meanwhile.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pauses: list[tuple[float, float]] = []  # When each ended, and its length.
        self._looked = perf_counter(), process_time()

    @contextmanager
    def watching(self) -> Iterator[None]:
        def watch() -> None:
            while not finished.wait(_TICK_SECONDS):
                self._look()

        self._pauses, self._looked = [], (perf_counter(), process_time())
        finished, thread = threading.Event(), threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()

    def since(self, moment: float) -> float:
        """The seconds of pause since a reading of `perf_counter`."""
        self._look()
        return sum(min(length, end - moment) for end, length in self._pauses if end > moment)

    def _look(self) -> None:
        with self._lock:
            now, used = perf_counter(), process_time()
            idle = (now - self._looked[0]) - (used - self._looked[1])
            if idle > SHORTEST_PAUSE:
                self._pauses.append((now, idle - _TICK_SECONDS))
            self._looked = now, used

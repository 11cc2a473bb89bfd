"""Stop cleanly on Ctrl-C, SIGTERM or a hang-up, and go on if the terminal merely closes."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from simstudy.console import reader_may_leave

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")


class Interrupts:
    """A context in which each of these signals raises KeyboardInterrupt.

    The run then stores what it has and stops its workers, which by default SIGTERM would not allow.
    """

    def __init__(self) -> None:
        self._received = False
        self._deferring = False
        self._earlier_handlers: dict[int, Any] = {}
        self._pid = os.getpid()
        self._streams = ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is not threading.main_thread():
            return self  # Only the main thread may set handlers.
        self._streams.enter_context(reader_may_leave())
        for name in _NAMES:
            number = getattr(signal, name, None)  # SIGBREAK is Windows' own, and it has no SIGHUP.
            # A signal that the user's program handles or ignores, as under nohup, is left to it.
            if number and signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                self._earlier_handlers[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, handler)
        self._streams.close()

    def check(self) -> None:
        """Raise again, since a bare `except:` in the user's code may have swallowed it."""
        if self._received:
            raise KeyboardInterrupt

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Finish something that cannot be left half done, such as starting a cluster."""
        self._deferring = True
        try:
            yield
        finally:
            self._deferring = False
            self.check()

    def _handle(self, number: int, _: object) -> None:
        if os.getpid() != self._pid:  # A function's fork, such as a pool's worker, just ends.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        is_first = not self._received
        self._received = True
        if is_first and not self._deferring:
            raise KeyboardInterrupt
        # A batch system may repeat its signal while we tidy up, and must not cut that short.
        # But someone who presses Ctrl-C again means it.
        if not is_first and number == signal.SIGINT:
            raise KeyboardInterrupt

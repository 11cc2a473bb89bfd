"""Stop cleanly on Ctrl-C, SIGTERM or a closed terminal."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")


class Interrupts:
    """Raises KeyboardInterrupt for each of these signals, unless the program handles it."""

    def __init__(self) -> None:
        self._received = False
        self._deferring = False
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in filter(None, (getattr(signal, name, None) for name in _NAMES)):
                if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                    self._before[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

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
        again, self._received = self._received, True
        # A batch system may repeat its signal while we tidy up. A second Ctrl-C is meant.
        if number == signal.SIGINT if again else not self._deferring:
            raise KeyboardInterrupt

"""Stop cleanly on Ctrl-C, SIGTERM or a hang-up, whatever code the signal lands in.

That code may swallow the KeyboardInterrupt, as a bare `except:` does, or turn it into another
error, as an import or a compiler does. So the signal is remembered, too.
"""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from simstudy.console import say
from simstudy.errors import UnfinishedError

# SIGBREAK is Windows' own, and it has no SIGHUP.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]


@dataclass
class _Handler:
    received: bool = False
    deferring: bool = False
    announced: bool = False
    pid: int = field(default_factory=os.getpid)

    def __call__(self, number: int, _: object) -> None:
        if os.getpid() != self.pid:  # A function's fork, such as a pool's worker, just ends.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        is_first, self.received = not self.received, True
        if is_first and not self.deferring:
            raise KeyboardInterrupt
        # A batch system may repeat its signal while we tidy up, and must not cut that short.
        # But someone who presses Ctrl-C again means it.
        if not is_first and number == signal.SIGINT:
            raise KeyboardInterrupt


def _installed() -> _Handler | None:
    handlers = map(signal.getsignal, _SIGNALS)
    return next((each for each in handlers if isinstance(each, _Handler)), None)


def check() -> None:
    """Raise KeyboardInterrupt again, if a signal has come."""
    if (handler := _installed()) and handler.received:
        raise KeyboardInterrupt


@contextmanager
def handled() -> Iterator[None]:
    """Within this, each of the signals ends in KeyboardInterrupt. It may be nested.

    A run can then store what it has and stop its workers, which by default SIGTERM would not allow.
    """
    with _installing(), recognised():
        yield


@contextmanager
def announced(advice: str = "") -> Iterator[None]:
    """As `handled`, and say that the work was stopped. Of nested ones, the innermost speaks."""
    with _installing() as handler:
        try:
            with recognised():
                yield
        except KeyboardInterrupt:
            if not handler.announced:
                say(f"Stopped. {advice}".strip())
                handler.announced = True
            raise


@contextmanager
def recognised() -> Iterator[None]:
    """If a signal has come, leave by KeyboardInterrupt, whatever became of the first one."""
    try:
        yield
    except (UnfinishedError, OSError):
        raise  # These may say that work could not be stored, which the user must hear.
    except Exception:
        check()
        raise
    check()


@contextmanager
def deferred() -> Iterator[None]:
    """Finish something that cannot be left half done, such as an import or a cluster's start.

    A signal that comes meanwhile is raised at the end of the outermost. One that came before is
    not raised again, so that tidying up after it hides no other error.
    """
    with _installing() as handler:
        was_deferring, had_come = handler.deferring, handler.received
        handler.deferring = True
        try:
            yield
        finally:
            handler.deferring = was_deferring
            if handler.received and not (had_come or was_deferring):
                raise KeyboardInterrupt


@contextmanager
def blocked(number: int) -> Iterator[None]:
    """Keep a signal from this thread for now, and from what it starts until that asks for it."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, [number])
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def _installing() -> Iterator[_Handler]:
    if threading.current_thread() is not threading.main_thread():
        yield _Handler()  # Only the main thread may set handlers, and only it is interrupted.
        return
    handler = _installed() or _Handler()
    with ExitStack() as undoing:
        for number in _SIGNALS:
            # A signal that the user's program handles or ignores, as under nohup, is left to it.
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                undoing.callback(signal.signal, number, signal.getsignal(number))
                signal.signal(number, handler)
        yield handler

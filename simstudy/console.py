"""Print whatever the terminal is like: closed, or unable to show a character."""

import codecs
import os
import select
import stat
import sys
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

_SPELLED_OUT = "simstudy.spelled_out"  # The name of a codec's error handler.
_IN_ASCII = {
    "─": "-", "—": "-", "\N{EN DASH}": "-", "\N{MINUS SIGN}": "-", "≤": "<=", "≥": ">=", "≠": "!=",
    "≈": "~", "±": "+/-", "\N{MULTIPLICATION SIGN}": "x", "∞": "inf", "√": "sqrt", "²": "^2",
    "…": "...", "“": '"', "”": '"', "†": "+", "‡": "++", "§": "#", "¶": "##",
}  # fmt: skip


def printable(text: str) -> str:
    """Text that standard output can hold. A pipe on Windows has no rules and no Greek, for one."""
    return _fitted(text, sys.stdout)


def _fitted(text: str, stream: TextIO | None) -> str:
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, _SPELLED_OUT).decode(encoding)


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(map(_in_ascii, error.object[error.start : error.end])), error.end


def _in_ascii(character: str) -> str:
    if character in _IN_ASCII:
        return _IN_ASCII[character]
    match unicodedata.name(character, "").replace("LAMDA", "LAMBDA").split():
        case ["GREEK", "SMALL", "LETTER", letter]:
            return letter.lower()
        case ["GREEK", "CAPITAL", "LETTER", letter]:
            return letter.title()
    return character.encode("ascii", "backslashreplace").decode()


codecs.register_error(_SPELLED_OUT, _spell_out)


@contextmanager
def reader_may_leave() -> Iterator[None]:
    """Within this, what is printed to a closed terminal or a closed pipe is dropped.

    Characters that a stream cannot hold are spelled out.
    """
    streams: list[Any] = [each and _Forgiving(each) for each in (sys.stdout, sys.stderr)]
    with redirect_stdout(streams[0]), redirect_stderr(streams[1]):
        try:
            yield
        finally:
            for stream in filter(None, streams):
                stream.flush()


def say(message: str) -> None:
    """Print a line on standard error, if that can be done."""
    if sys.stderr is not None:
        with suppress(OSError):
            print(message, file=_Forgiving(sys.stderr), flush=True)


def drop_unread_output() -> None:
    """Where the reader has left, write to nowhere, as programs that are started from now on do."""
    if sys.platform == "win32":
        return
    poll = select.poll()
    for descriptor in (1, 2):
        poll.register(descriptor, select.POLLOUT)
    for descriptor, events in poll.poll(0):
        if events & (select.POLLHUP | select.POLLERR):
            _write_to_nowhere(descriptor)


class _Forgiving:
    """Stands for a stream, and goes on when nobody reads that any more."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._attempt(self._stream.write, text)
        except UnicodeEncodeError:
            self.write(_fitted(text, self._stream))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            action(*arguments)
        except OSError:
            if stat.S_ISREG(os.fstat(self._stream.fileno()).st_mode):
                raise  # A file that lacks part of what was printed must not pass for whole.
            _write_to_nowhere(self._stream.fileno())
            drop_unread_output()


def _write_to_nowhere(descriptor: int) -> None:
    with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), descriptor)

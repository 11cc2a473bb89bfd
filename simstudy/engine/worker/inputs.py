"""Observe which files a study's functions read, and which they write."""

import os
import re
import shlex
import shutil
import stat
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any, NamedTuple

from simstudy.design.digest import file_digest
from simstudy.design.fingerprint.reach import OUR_FOLDER
from simstudy.design.folder import StudyFolder

# For each audit event that starts a program, the place of the command among its arguments.
_COMMANDS = {"subprocess.Popen": 1, "os.system": 0, "os.posix_spawn": 1, "os.exec": 1}
_OPENINGS = {"open", "sqlite3.connect", "ctypes.dlopen"}
_MOVES = {"os.chdir", "os.fork", "os.forkpty"}
_EVENTS = {*_COMMANDS, *_OPENINGS, *_MOVES}
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/", "/lib", "/bin/", "/sbin/", "/run/")
_LIBRARY_FOLDERS = {"site-packages", "dist-packages", "__pycache__"}
_MOST_NAMES = 1000
_CLOCK_TICK_NS = 20_000_000  # A file's times lag behind the clock.

_listeners: dict[int, Callable[[str, tuple[Any, ...]], None] | None] = {}


class _Stamp(NamedTuple):
    size: int
    modified: int
    changed: int


class FileWatcher:
    """Tells a call's inputs from the files that the study makes itself, such as logs and scratch.

    Parameters
    ----------
    sources
        The study's own modules, which its fingerprints cover.
    in_call
        Whether one of the study's functions is running.
    on_move
        Called when such a function changes the current folder, or forks.

    Attributes
    ----------
    opened
        What the present call has read or named so far, as it was then.
    written
        The names of the files that the study has written.
    """

    def __init__(
        self,
        folder: StudyFolder,
        sources: Collection[str],
        in_call: Callable[[], bool],
        on_move: Callable[[], None] = lambda: None,
    ) -> None:
        self.opened: dict[str, _Stamp | None] = {}
        self.written: set[str] = set()
        self._news: list[str] = []
        self._appended: set[str] = set()
        self._n_rewrites: Counter[str] = Counter()
        self._read_back: set[str] = set()
        self._ran_a_program = False
        self._folder, self._in_call, self._on_move = folder, in_call, on_move
        self._sources = {Path(each).resolve() for each in sources}
        self._names: dict[str, str | None] = {}
        self._digests: dict[str, tuple[_Stamp, str]] = {}
        self._began = self._since = time.time_ns()

    @contextmanager
    def listening(self) -> Iterator[None]:
        _install_hook()
        self._since = max(self._began, time.time_ns() - _CLOCK_TICK_NS)
        thread = threading.get_ident()
        outer, _listeners[thread] = _listeners.get(thread), self._hear
        try:
            yield
        finally:
            _listeners[thread] = outer

    def collect(self) -> Iterator[tuple[str, str]]:
        """After a call: the name and digest of each of its inputs."""
        opened, self.opened = self.opened, {}
        for name, before in opened.items():
            path = self._folder.locate(name)
            now = _stamp(path)
            if before is None and now is None:
                continue
            # A program that the study started, or a compiled library, writes without our hearing.
            if before is None or now != before or self._is_new(name, before):
                self._note_written(name)
            elif name not in self.written:
                with suppress(OSError):
                    if name not in self._digests or self._digests[name][0] != before:
                        self._digests[name] = before, file_digest(path)
                    yield name, self._digests[name][1]

    def newly_written(self) -> set[str]:
        """The files written since the last time of asking, less scratch that is gone again."""
        news, self._news = set(self._news), []
        gone = {name for name in news if _stamp(self._folder.locate(name)) is None}
        if len(self._names) > _MOST_NAMES:  # Each call may have a temporary file of its own.
            self._names.clear()
            self.written -= gone
        return news - gone

    def read_back(self) -> dict[str, int]:
        """The study's own files that it has read since last asked, with how often each was made."""
        names, self._read_back = self._read_back, set()
        found = {name: self._n_rewrites[name] for name in names if name in self._n_rewrites}
        if len(self._n_rewrites) > _MOST_NAMES:
            self._n_rewrites.clear()
        return found

    def _note_written(self, name: str) -> None:
        self.written.add(name)
        self._news.append(name)

    def _is_new(self, name: str, stamp: _Stamp) -> bool:
        return name not in self._digests and self._since <= stamp.modified <= time.time_ns()

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._in_call():
            return
        if event in _MOVES:
            self._on_move()
        elif event in _COMMANDS:
            folder = arguments[2] if event == "subprocess.Popen" and arguments[2] else ""
            self._ran_a_program = True
            for word in _words(arguments[_COMMANDS[event]]):
                self._note(Path(os.fsdecode(folder), word), None)
        elif isinstance(arguments[0], str | bytes | os.PathLike) and not _is_showing_source():
            path = Path(os.fsdecode(arguments[0]))
            if path.suffix == ".pyc":
                with suppress(ValueError):
                    path = Path(source_from_cache(str(path)))
            self._note(path, arguments[2] if event == "open" else None)

    def _note(self, path: Path, flags: int | None) -> None:
        """Note a file that is opened with those flags; or with None, one that is merely named."""
        whole = str(path.absolute())
        if whole not in self._names:
            self._names[whole] = self._folder.name_of(path) if self._matters(path) else None
        if (name := self._names[whole]) is None:
            return
        if flags is not None and _is_for_writing(flags):
            if name not in self.written:
                self._note_written(name)
            if flags & os.O_TRUNC:
                self._n_rewrites[name] += 1
            elif flags & os.O_APPEND:
                self._appended.add(name)
        elif name in self.written:
            self._read_back.add(name)
            if flags is not None and self._ran_a_program and name not in self._appended:
                self._n_rewrites[name] += 1  # Most likely it is that program's output.
                self._ran_a_program = False
        else:
            self.opened.setdefault(name, _stamp(path))

    def _matters(self, path: Path) -> bool:
        """Whether a file is the user's, and not part of the system, a library or their caches."""
        try:
            whole = path.resolve()
        except (OSError, ValueError, RuntimeError):  # Text that is no path.
            return False
        if whole in self._sources or _LIBRARY_FOLDERS.intersection(whole.parts):
            return False
        home = os.path.expanduser("~")  # noqa: PTH111  (Path.home raises where there is none.)
        foreign = [sys.prefix, sys.base_prefix, OUR_FOLDER, f"{home}/Library"]
        hidden = (f"{home}{os.sep}.", *_SYSTEM_FOLDERS)
        around = [each for each in foreign if whole.is_relative_to(each)]
        if self._folder.inside(path) is not None:  # It may hold an environment, or lie in one.
            return all(self._folder.path.is_relative_to(each) for each in around)
        return not around and not str(whole).startswith(hidden)


@cache
def _install_hook() -> None:
    """Once for all, as an audit hook cannot be removed."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and (listener := _listeners.get(threading.get_ident())):
            listener(event, arguments)

    sys.addaudithook(hook)


def _stamp(path: Path) -> _Stamp | None:
    try:
        found = path.stat()
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(found.st_mode):
        return None
    return _Stamp(found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def _is_for_writing(flags: int) -> bool:
    # Opened for both, as by np.memmap, a file is an input until it changes.
    return bool(flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL))


def _is_showing_source() -> bool:
    """Whether a file is being opened for a traceback or by `inspect`."""
    opener = sys._getframe(3)  # Above the listener and the hook.
    return opener.f_globals.get("__name__") in ("tokenize", "linecache")


def _words(command: Any) -> set[str]:
    """All in a command that could name a file, as in `sh -c "Rscript --file=fit.R <data"`."""
    given = [command] if isinstance(command, str | bytes | os.PathLike) else command
    words = [os.fsdecode(each) for each in given if isinstance(each, str | bytes | os.PathLike)]
    for text in words.copy():
        with suppress(ValueError):
            words += shlex.split(text)
        words += re.split(r"""[\s=<>|;&(),'"]+""", text)
    program = shutil.which(words[0]) if words else None
    return {each for each in [*words, program] if each}

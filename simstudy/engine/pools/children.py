"""Start the child processes of sandboxes.

Importing SciPy takes most of a second. So on Linux one process, the template, imports the study's
libraries and loads it, and each child is forked from that. The template never runs the user's
script or any of the study's functions, so a fork of it is as clean as a new process.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, NamedTuple

import psutil

from simstudy import interrupts
from simstudy.engine.pools.families import Family
from simstudy.engine.pools.processes import kill_with_descendants, search_path, worker_environment
from simstudy.errors import UnfinishedError

_SERVER = "simstudy.engine.pools.serving"
# Or each pool that a function left open would be reported as a leak, as it is tidied up.
_QUIET_TRACKERS = "ignore:resource_tracker"
# Variables that threadpoolctl and scikit-learn set as they are imported, in a template too.
_SET_BY_LIBRARIES = {"KMP_DUPLICATE_LIB_OK": "True", "KMP_INIT_AT_FORK": "FALSE"}


class ChildProcess(NamedTuple):
    """A child that reads tasks from `requests`, and writes outcomes to `replies`.

    Attributes
    ----------
    wait
        Waits for it to end, and returns its exit status; negative for a signal.
    """

    process: psutil.Process
    requests: IO[bytes]
    replies: IO[bytes]
    wait: Callable[[], int]


class Starter:
    """Starts processes that do not outlive it, and passes on what they print.

    They print to a pipe, so that neither they nor their programs fail when the terminal is closed.
    """

    def __init__(self) -> None:
        self._family = Family()
        printed, self._printing = os.pipe()
        self._lock = threading.Lock()
        self._closed = False
        self._copier = threading.Thread(target=_copy_to_stderr, args=[printed], daemon=True)
        self._copier.start()

    def start(self, arguments: list[str], **options: object) -> psutil.Popen:
        with self._lock:
            if self._closed:
                raise UnfinishedError("The run was stopped.")
            command = [sys.executable, "-P", "-m", _SERVER, *arguments]
            environment = _environment() | self._family.environment()
            with interrupts.blocked(signal.SIGINT):  # Until it has started, and ignores Ctrl-C.
                return psutil.Popen(command, env=environment, stderr=self._printing, **options)

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
        self._family.close()
        os.close(self._printing)
        self._copier.join(timeout=2)


def _copy_to_stderr(pipe: int) -> None:
    while chunk := os.read(pipe, 1 << 16):
        with suppress(OSError):
            while chunk:
                chunk = chunk[os.write(2, chunk) :]
    os.close(pipe)


class Template:
    """The process that children are forked from. It begins at once to import the `modules`."""

    def __init__(self, modules: Iterable[str] = ()) -> None:
        self.surroundings, self.starter = _surroundings(), Starter()
        self._socket, theirs = socket.socketpair()
        with theirs:
            arguments = ["template", str(theirs.fileno()), *modules]
            self._process = self.starter.start(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        self._connection = Connection(os.dup(self._socket.fileno()))
        self._lock = threading.Lock()
        self._can_fork: bool | None = None

    def fork(self, packed: bytes) -> ChildProcess | None:
        """None if it has died, or if a library has started threads, which a fork would lack."""
        with self._lock, suppress(OSError, EOFError, psutil.Error):
            if self._can_fork is None:
                self._can_fork = False
                self._connection.send_bytes(packed)
                self._can_fork = self._connection.recv()
            if self._can_fork:
                return self._fork()
        return None

    def close(self) -> None:
        kill_with_descendants(self._process)
        self._process.wait()
        with self._lock:
            self._connection.close()
            self._socket.close()
        self.starter.close()

    def _fork(self) -> ChildProcess:
        (their_requests, requests), (replies, their_replies) = os.pipe(), os.pipe()
        ends = os.fdopen(requests, "wb"), os.fdopen(replies, "rb")
        try:
            self._connection.send(None)
            socket.send_fds(self._socket, [b"."], [their_requests, their_replies])
        finally:
            os.close(their_requests)
            os.close(their_replies)
        pid = self._connection.recv()
        return ChildProcess(psutil.Process(pid), *ends, wait=lambda: self._wait(pid))

    def _wait(self, pid: int) -> int:
        with self._lock, suppress(OSError, EOFError):
            self._connection.send(pid)
            return int(self._connection.recv())
        return -signal.SIGKILL  # The template is dead, so nobody knows.


class Launcher:
    """Starts children for one program, which is `packed`. A template pays if they are `many`."""

    def __init__(self, packed: bytes, *, many: bool = True) -> None:
        self._packed = packed
        self._template = (_early_template() or _new_template()) if many else None
        self._starter = Starter() if self._template is None else self._template.starter

    def start(self) -> ChildProcess:
        if self._template is not None and (child := self._template.fork(self._packed)):
            return child
        process = self._starter.start(["child"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        with suppress(OSError):  # If it is dead, its silence will say so.
            pickle.dump(self._packed, process.stdin)
            process.stdin.flush()
        return ChildProcess(process, process.stdin, process.stdout, lambda: int(process.wait()))

    def close(self) -> None:
        if self._template is not None:
            self._template.close()
        self._starter.close()


_early: list[Template] = []


def import_early(modules: Iterable[str]) -> None:
    """Let another core import a study's libraries for the workers, while this process does too."""
    if template := _new_template(modules):
        _early.append(template)


def discard_early() -> None:
    while _early:
        _early.pop().close()


def _early_template() -> Template | None:
    # The study's file may have set a variable that a library reads as it is imported.
    if _early and _early[-1].surroundings == _surroundings():
        return _early.pop()
    discard_early()
    return None


def _new_template(modules: Iterable[str] = ()) -> Template | None:
    return Template(modules) if sys.platform == "linux" else None


def _surroundings() -> tuple[dict[str, str], Path]:
    return _SET_BY_LIBRARIES | _environment(), Path.cwd()


def _environment() -> dict[str, str]:
    filters = ",".join(filter(None, [os.getenv("PYTHONWARNINGS"), _QUIET_TRACKERS]))
    ours = {"PYTHONPATH": search_path(), "PYTHONWARNINGS": filters}
    return os.environ | worker_environment() | ours

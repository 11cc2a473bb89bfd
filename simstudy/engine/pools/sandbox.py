"""Run tasks in a child process, so that a crash or a hang is pinned on the very call at fault.

The child notes each call in shared memory before making it. This module is also its program.
"""

import mmap
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import psutil

from simstudy.engine.pools.processes import follow_parent, worker_environment
from simstudy.engine.pools.shipping import unpack
from simstudy.engine.worker.calls import BLOCK, CALL, IDLE, MARKS, ONCE, PIECE
from simstudy.engine.worker.evaluate import Evaluator
from simstudy.engine.worker.tasks import Outcome, Task
from simstudy.errors import InputError, UnfinishedError
from simstudy.store.rows import Note

_MARKS_BYTES = 8 * len(MARKS)
_POLL_SECONDS = 0.05
_MOST_UNEXPLAINED_DEATHS = 3


class _LostError(Exception):
    """The child died, or was killed for taking too long."""

    def __init__(self, marks: list[int], note: Note) -> None:
        self.marks, self.note = marks, note


class Sandbox:
    """A child process that is started on demand, and again whenever it dies."""

    def __init__(self, packed: bytes, timeout: float | None) -> None:
        self._packed = packed
        self._timeout = timeout
        self._child: _Child | None = None
        self._closed = False
        self._unexplained = 0
        self.peak_memory = 0

    def run(self, task: Task) -> Outcome:
        try:
            return self._attempt(task)
        except _LostError as lost:
            if lost.marks[CALL] == IDLE:
                return Outcome(left=task.pieces, crashed=True)
            return self._isolate(task, lost)

    def close(self) -> None:
        self._closed = True
        if self._child is not None:
            self._child.kill()

    def _isolate(self, task: Task, lost: _LostError) -> Outcome:
        """Finish the block in which the child was lost, and hand back the rest of the task."""
        left = task.pieces.copy()
        piece, block = left.pop(lost.marks[PIECE]), lost.marks[BLOCK]
        alone = piece.between(block, min(block + 1, piece.stop))
        suspect = None
        while True:
            call = lost.marks[CALL]
            # One death proves nothing: the process may have been killed from outside.
            if call != IDLE and (lost.note.error == "Timeout" or call == suspect):
                alone = alone._replace(doomed=(*alone.doomed, (call, lost.note)))
                if lost.marks[ONCE]:
                    piece = piece._replace(doomed=(*piece.doomed, (call, lost.note)))
            suspect = call
            try:
                outcome = self._attempt(task._replace(pieces=[alone]))
                break
            except _LostError as again:
                lost = again
        around = [piece.between(piece.start, block), piece.between(alone.stop, piece.stop)]
        outcome.left += left + [each for each in around if each.n_blocks]
        outcome.crashed = True
        return outcome

    def _attempt(self, task: Task) -> Outcome:
        if self._child is None:
            self._child = _Child(self._packed)
        if self._closed:
            self._child.kill()
            raise UnfinishedError("The run was stopped.")
        try:
            reply = self._child.ask(task, self._timeout)
            self.peak_memory = max(self.peak_memory, self._child.peak_memory)
        except _LostError as lost:
            self._child = None
            self._unexplained += lost.marks[CALL] == IDLE
            if self._unexplained >= _MOST_UNEXPLAINED_DEATHS:
                raise UnfinishedError(
                    f"A worker keeps dying outside the study's functions. {lost.note.message} "
                    "Run with --workers 0 to see why."
                ) from None
            raise
        self._unexplained = 0
        if isinstance(reply, InputError):
            raise reply
        return reply


class _Child:
    def __init__(self, packed: bytes) -> None:
        handle, name = tempfile.mkstemp(prefix="simstudy-")
        self._path = Path(name)
        with os.fdopen(handle, "r+b") as file:
            file.truncate(_MARKS_BYTES)
            self._marks = _map_marks(file)
        self._marks[CALL] = IDLE
        self.peak_memory = 0
        search_path = os.pathsep.join(str(Path(each).absolute()) for each in sys.path)
        self._process = psutil.Popen(
            [sys.executable, "-P", "-m", __name__, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | worker_environment() | {"PYTHONPATH": search_path},
        )
        self._replies: queue.Queue[Any] = queue.Queue()
        threading.Thread(
            target=_relay, args=(self._process.stdout, self._replies.put), daemon=True
        ).start()
        self._send(packed)

    def ask(self, task: Task, timeout: float | None) -> Outcome | InputError:
        self._send(task)
        seen, since = self._marks.tolist(), time.monotonic()
        while True:
            with suppress(psutil.Error):
                self.peak_memory = max(self.peak_memory, self._process.memory_info().rss)
            try:
                reply: Outcome | InputError | None = self._replies.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                if (now := self._marks.tolist()) != seen or now[CALL] == IDLE:
                    seen, since = now, time.monotonic()
                elif timeout is not None and time.monotonic() - since > timeout:
                    self.kill()
                    message = f"It was stopped after running for {timeout:g} seconds."
                    raise _LostError(seen, Note("Timeout", message, "")) from None
                if self._process.poll() is None:
                    continue
                reply = None
            if reply is None:
                self.kill()
                raise _LostError(self._marks.tolist(), Note("Crash", self._cause_of_death(), ""))
            return reply

    def kill(self) -> None:
        with suppress(psutil.Error):
            for process in [self._process, *self._process.children(recursive=True)]:
                process.kill()
        self._process.wait()
        with suppress(OSError):
            self._process.stdin.close()
        with suppress(OSError):
            self._path.unlink()

    def _send(self, message: object) -> None:
        # If the child is dead, its silence will say so.
        with suppress(OSError, ValueError):
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()

    def _cause_of_death(self) -> str:
        code = int(self._process.returncode or 0)
        if code >= 0:
            return f"Its process ended with exit status {code}."
        return f"Its process was ended by signal {-code} ({signal.strsignal(-code)})."


def _map_marks(file: IO[bytes]) -> Any:
    return memoryview(mmap.mmap(file.fileno(), _MARKS_BYTES)).cast("q")


def _relay(pipe: IO[bytes], deliver: Any, at_end: Any = None) -> None:
    """Pass on each message from a pipe, and None when it closes."""
    with pipe, suppress(EOFError, pickle.UnpicklingError):
        while True:
            deliver(pickle.load(pipe))
    (at_end or deliver)(None)


def _serve(marks_path: Path) -> None:
    follow_parent()
    with marks_path.open("r+b") as file:
        marks = _map_marks(file)
    with suppress(OSError):
        marks_path.unlink()
    # The pipes are ours: the study's own printing goes to standard error.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    inbox: queue.Queue[Any] = queue.Queue()
    threading.Thread(
        target=_relay, args=(requests, inbox.put, lambda _: os._exit(0)), daemon=True
    ).start()
    packed, evaluator = inbox.get(), None
    while True:
        task = inbox.get()
        reply: Outcome | InputError
        try:
            evaluator = evaluator or Evaluator(unpack(packed), marks)
            reply = evaluator.run(task)
        except InputError as error:
            reply = error
        sys.stdout.flush()
        pickle.dump(reply, replies, protocol=5)
        replies.flush()


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))

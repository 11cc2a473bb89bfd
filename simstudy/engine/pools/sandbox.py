"""Run tasks in a child process, so that a crash or a hang is pinned on the very call at fault.

The child notes each call in shared memory before making it.
"""

import math
import os
import pickle
import queue
import signal
import sys
import tempfile
import threading
import time
from array import array
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from simstudy.engine.pools.children import Launcher
from simstudy.engine.pools.families import kill_labelled, new_label
from simstudy.engine.pools.marks import MARKS_BYTES, PID, map_marks, relay
from simstudy.engine.pools.processes import UNSEEN, kill_with_descendants
from simstudy.engine.worker.calls import BLOCK, CALL, IDLE, ONCE, PIECE
from simstudy.engine.worker.tasks import Outcome, Task
from simstudy.errors import InputError, UnfinishedError
from simstudy.store.rows import Note

_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.05, 1.0
_MOST_UNEXPLAINED_DEATHS = 3
# A child that stays suspended for this long, while the run is not, is replaced.
_LONGEST_STOP_SECONDS = 60.0


class _LostError(Exception):
    """The child died, or was killed for taking too long."""

    def __init__(self, marks: list[int], note: Note) -> None:
        self.marks, self.note = marks, note


class Sandbox:
    """A child process that is started on demand, and again whenever it dies.

    The file of its marks is made in `folder`, or else among the system's temporary files.
    """

    def __init__(
        self, launcher: Launcher, timeout: float | None, folder: str | None = None
    ) -> None:
        self._launcher, self._folder = launcher, folder
        self._timeout = timeout
        self._child: _Child | None = None
        self._closed = False
        self._unexplained = 0
        self.peak_memory = 0

    def run(self, task: Task) -> Outcome:
        began = time.monotonic()
        try:
            return self._attempt(task)
        except _LostError as lost:
            if lost.marks[CALL] == IDLE:
                return Outcome(left=task.pieces, crashed=True)
            outcome = self._isolate(task, lost)
        # The child knows nothing of the time that went into the calls that were lost.
        outcome.seconds = time.monotonic() - began
        outcome.costs = [c._replace(seconds=outcome.seconds / c.n_units) for c in outcome.costs]
        return outcome

    def refuse_tasks(self) -> None:
        self._closed = True

    def close(self) -> None:
        self.refuse_tasks()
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
                alone = alone._replace(known_failures=(*alone.known_failures, (call, lost.note)))
                if lost.marks[ONCE]:
                    piece = piece._replace(
                        known_failures=(*piece.known_failures, (call, lost.note))
                    )
            suspect = call
            try:
                outcome = self._attempt(task._replace(pieces=[alone], seconds=math.inf))
                break
            except _LostError as again:
                lost = again
        around = [piece.between(piece.start, block), piece.between(alone.stop, piece.stop)]
        outcome.left += left + [each for each in around if each.n_blocks]
        outcome.crashed = True
        return outcome

    def _attempt(self, task: Task) -> Outcome:
        if self._child is None and not self._closed:
            self._child = _Child(self._launcher, self._folder)
        if self._child is None or self._closed:  # It may have been closed while the child started.
            self.close()
            raise UnfinishedError("The run was stopped.")
        try:
            reply = self._child.ask(task, self._timeout)
            self.peak_memory = max(self.peak_memory, self._child.peak_memory)
        except _LostError as lost:
            kill_labelled(self._child.label)  # Its programs would go on until the run's end.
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
    """One life of a sandbox's process."""

    def __init__(self, launcher: Launcher, folder: str | None) -> None:
        self._child = launcher.start()  # First, as a run that has been stopped refuses this.
        handle, name = tempfile.mkstemp(prefix="simstudy-", dir=folder)
        self._path = Path(name)
        with os.fdopen(handle, "r+b") as file:
            file.truncate(MARKS_BYTES)
            self._marks = map_marks(file)
        self._marks[CALL] = IDLE
        self.peak_memory = 0
        self.label = new_label()
        self._process = self._worker = self._child.process
        self._send((name, self.label))
        self._status: int | None = None
        self._ending = threading.Lock()
        self._replies: queue.Queue[Any] = queue.Queue()
        arguments = self._child.replies, self._replies.put, partial(self._replies.put, None)
        threading.Thread(target=relay, args=arguments, daemon=True).start()

    def ask(self, task: Task, timeout: float | None) -> Outcome | InputError:
        self._send(task)
        began, seen = time.monotonic(), self._marks.tolist()
        running = stopped = 0.0  # The seconds that the present call has spent so.
        while True:
            # Looking costs a little, and one process may hold hundreds of sandboxes.
            patience = min(_FIRST_POLL_SECONDS + time.monotonic() - began, _LAST_POLL_SECONDS)
            if timeout is not None:
                patience = min(patience, max(timeout / 20, _FIRST_POLL_SECONDS))
            self._measure()
            asked = time.monotonic()
            try:
                reply: Outcome | InputError | None = self._replies.get(timeout=patience)
            except queue.Empty:
                # A wait that took far longer than it should was suspended, or the machine slept.
                waited = min(time.monotonic() - asked, 2 * patience)
                state = self._state()
                stopped = stopped + waited if state == psutil.STATUS_STOPPED else 0.0
                if (now := self._marks.tolist()) != seen or now[CALL] == IDLE:
                    seen, running = now, 0.0
                elif not stopped:
                    running += waited
                if timeout is not None and running > timeout:
                    self.kill()
                    message = f"It was stopped after running for {timeout:g} seconds."
                    raise _LostError(seen, Note("Timeout", message, "")) from None
                if state != psutil.STATUS_ZOMBIE and stopped < _LONGEST_STOP_SECONDS:
                    continue
                reply = None
            if reply is None:
                self.kill()
                raise _LostError(self._marks.tolist(), Note("Crash", self._cause_of_death(), ""))
            return reply

    def kill(self) -> None:
        with self._ending:
            if self._status is not None:
                return
            if self._state() != psutil.STATUS_ZOMBIE:
                kill_with_descendants(self._process)
            self._status = self._child.wait()
        with suppress(OSError):
            self._child.requests.close()
        self._marks = array("q", self._marks.tolist())  # Windows deletes no file that is mapped.
        with suppress(OSError):
            self._path.unlink()

    def _measure(self) -> None:
        with suppress(*UNSEEN):
            if self._marks[PID] not in (0, self._worker.pid):
                self._worker = psutil.Process(self._marks[PID])
            self.peak_memory = max(self.peak_memory, self._worker.memory_info().rss)

    def _state(self) -> str:
        with suppress(psutil.Error):
            return str(self._process.status())
        return str(psutil.STATUS_ZOMBIE)

    def _send(self, message: object) -> None:
        # If the child is dead, its silence will say so.
        with suppress(OSError, ValueError):
            pickle.dump(message, self._child.requests)
            self._child.requests.flush()

    def _cause_of_death(self) -> str:
        code = self._status or 0
        if sys.platform == "win32" and code & 0xC000_0000:  # Such as an access violation.
            return f"Its process ended with the exception 0x{code & 0xFFFF_FFFF:X}."
        if code >= 0:
            return f"Its process ended with exit status {code}."
        return f"Its process was ended by signal {-code} ({signal.strsignal(-code)})."

"""End every process that a run has given rise to, however the run ends.

Parentage does not find them all: a program whose parent has died is nobody's child. So a family of
processes has a label, which is the name of a variable that its members inherit. A small process,
the guard, waits for the family's owner to die, and then ends all that bear the label.
"""

import os
import secrets
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from weakref import WeakSet

import psutil

from simstudy.engine.pools.processes import (
    UNSEEN,
    die_with_parent,
    kill_with_descendants,
    runs,
    search_path,
)

# It imports nothing, not even `site`, until the pipe from its owner closes.
_GUARD = (
    "import sys; sys.stdin.read(); import site; site.main(); "
    f"import {__name__} as families; families.kill_labelled(sys.argv[1])"
)
_guarded: WeakSet["Family"] = WeakSet()
_adopting: set[int] = set()  # Threads.


def new_label() -> str:
    return f"SIMSTUDY_FAMILY_{secrets.token_hex(8).upper()}"


def kill_labelled(label: str, spare: Callable[[psutil.Process], bool] = lambda _: False) -> None:
    """Kill the processes that bear a label, with their descendants and any that start meanwhile."""
    seen = {os.getpid()}
    while members := list(_bearing(label, set(psutil.pids()) - seen)):
        for member in members:
            seen.add(member.pid)
            if not spare(member):
                kill_with_descendants(member)


def _bearing(label: str, pids: set[int]) -> Iterator[psutil.Process]:
    for pid in sorted(pids):
        with suppress(*UNSEEN):
            if label in (process := psutil.Process(pid)).environ():
                yield process


class Family:
    """Processes that end when it is closed, or when this process dies."""

    def __init__(self) -> None:
        self._label = new_label()
        self._guard: subprocess.Popen[bytes] | None = None
        self._has_adopted = False

    def environment(self) -> dict[str, str]:
        """The variables that make a new process a member, with all that it starts."""
        self._start_guard()
        return {self._label: "1"}

    @contextmanager
    def adopting(self) -> Iterator[None]:
        """Within this, the programs that this process starts are members."""
        self._has_adopted = True
        os.environ.update(self.environment())
        _adopting.add(threading.get_ident())
        try:
            yield
        finally:
            _adopting.discard(threading.get_ident())
            os.environ.pop(self._label, None)

    def close(self) -> None:
        if self._guard is None:
            return
        # This process goes on, and would hang on a pool whose workers it had lost. Python ends
        # those as it exits.
        kill_labelled(self._label, lambda each: self._has_adopted and _serves_python(each))
        with self._guard as guard:
            guard.kill()
        self._guard = None

    def _start_guard(self) -> None:
        if self._guard is not None:
            return
        self._guard = subprocess.Popen(
            [sys.executable, "-P", "-S", "-c", _GUARD, self._label],
            env=os.environ | {"PYTHONPATH": search_path()},
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            # A signal for the whole job must not reach it.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        _guarded.add(self)

    def _disown(self) -> None:
        """In a fork, whose copy of the pipe would keep the guard waiting."""
        if self._guard is not None and self._guard.stdin is not None:
            self._guard.stdin.close()


def _serves_python(process: psutil.Process) -> bool:
    return runs(process, "multiprocessing.", "loky.backend.")


def _in_a_fork() -> None:
    for family in _guarded:
        family._disown()
    if threading.get_ident() in _adopting:
        die_with_parent()  # Its label is unseen: others see only the variables that it began with.
    _adopting.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_in_a_fork)

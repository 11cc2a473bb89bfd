"""Make the user's own process compute what a new one would."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from simstudy.design.cells import Design
from simstudy.design.fingerprint.reach import Reach, is_installed, is_numerics
from simstudy.engine.reuse.comparing import differences
from simstudy.engine.reuse.rechecking import Computer
from simstudy.engine.schedule.backlog import spread
from simstudy.engine.worker.tasks import Job, Piece, Task

_SAMPLE_SIZE, _SAMPLE_SECONDS = 50, 1.0
# The fingerprint that each of the user's Numba functions had when it was last compiled here.
_compiled_as: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


@contextmanager
def as_a_new_process(design: Design) -> Iterator[None]:
    """Drop what older code or constants left in caches, as they do in a notebook.

    Afterwards, forget the user's modules that a function imported as it ran, so that the next run
    reads their files again.
    """
    survey = design.survey()
    for function in survey.caches:
        function.cache_clear()
    for function in filter(can_recompile, survey.compiled):
        # Numba freezes the globals that a function reads, in memory and in its cache on disk.
        if _compiled_as.get(function) != (fingerprint := Reach().fingerprint(function)):
            function.recompile()
            _compiled_as[function] = fingerprint
    before = set(sys.modules)
    try:
        yield
    finally:
        for name in sys.modules.keys() - before:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__") or ""
            if file.endswith(".py") and not is_installed(name) and not is_numerics(name):
                del sys.modules[name]


def differs_from_a_worker(
    design: Design, jobs: Sequence[Job], computer: Computer, can_send: Callable[[], bool]
) -> str | None:
    """The name of a method whose first replications come out otherwise here than in a new process.

    Only a study that gives cause is tried: each process puts a set of strings in an order of its
    own, and some of what Numba has compiled cannot be compiled anew.
    """
    survey = design.survey()
    if not (survey.uses_sets or not all(map(can_recompile, survey.compiled))) or not can_send():
        return None
    pieces = [Piece(0, (jobs[k],), 0, 1) for k in spread(jobs)[:_SAMPLE_SIZE]]
    pieces += [piece.between(block, block + 1) for block in (1, 2) for piece in pieces[:8]]
    task = Task(pieces, _SAMPLE_SECONDS)
    # The worker goes first, as it survives a crash.
    theirs = computer.execute_afresh(task)
    if theirs.crashed:
        return None
    for piece, here, there in zip(pieces, computer.execute(task).rows, theirs.rows, strict=False):
        if changed := differences(here.outputs, there.outputs).keys():
            (again,) = computer.execute(Task([piece], 0)).rows
            if changed - differences(here.outputs, again.outputs).keys():
                return here.cell.method
    return None


def can_recompile(function: Any) -> bool:
    return hasattr(function, "recompile")

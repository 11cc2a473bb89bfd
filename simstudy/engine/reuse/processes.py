"""Find out whether the user's own process gives the numbers that a worker does."""

from collections.abc import Callable, Sequence

from simstudy.design.cells import Job
from simstudy.design.program import Program
from simstudy.engine.reuse.comparing import differences
from simstudy.engine.schedule.backlog import spread
from simstudy.engine.schedule.dispatch import Dispatcher
from simstudy.engine.worker.fresh import can_recompile
from simstudy.engine.worker.tasks import Piece, Task

_SAMPLE_SIZE, _SAMPLE_SECONDS = 50, 1.0


def differs_from_a_worker(
    program: Program, jobs: Sequence[Job], dispatcher: Dispatcher, can_send: Callable[[], bool]
) -> str | None:
    """The name of a method whose first replications come out otherwise here than in a new process.

    Only a study that gives cause is tried: each process puts a set of strings in an order of its
    own, and some of what Numba has compiled cannot be compiled anew.
    """
    survey = program.survey()
    if not (survey.uses_sets or not all(map(can_recompile, survey.compiled))) or not can_send():
        return None
    pieces = [Piece(0, (jobs[k],), 0, 1) for k in spread(jobs)[:_SAMPLE_SIZE]]
    pieces += [piece.between(block, block + 1) for block in (1, 2) for piece in pieces[:8]]
    task = Task(pieces, _SAMPLE_SECONDS)
    # The worker goes first, as it survives a crash.
    theirs = dispatcher.execute_afresh(task)
    if theirs.crashed:
        return None
    for piece, here, there in zip(pieces, dispatcher.execute(task).rows, theirs.rows, strict=False):
        if changed := differences(here.outputs, there.outputs).keys():
            (again,) = dispatcher.execute(Task([piece], 0)).rows
            if changed - differences(here.outputs, again.outputs).keys():
                return here.cell.method
    return None

"""Keep the workers busy with a backlog, whichever kind of pool they are in."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing

from simstudy import interrupts
from simstudy.engine.pools.local import Pool
from simstudy.engine.pools.workers import Workers
from simstudy.engine.schedule.backlog import Backlog
from simstudy.engine.schedule.missing import Need
from simstudy.engine.schedule.pilot import Pilot
from simstudy.engine.schedule.progress import Progress
from simstudy.engine.worker.tasks import Outcome, Piece, Task
from simstudy.errors import UnfinishedError

# A task is long enough that the client keeps up with all the workers, and short enough that
# little is lost with it.
_USUAL_TASK, _TASK_PER_WORKER, _LONGEST_TASK = 1.0, 0.02, 7.0
_MOST_SHRINKING = 20
_PATIENCE_SECONDS = 0.2
RESUME = "Finished work is stored: run the same command again to go on."


class OutOfTimeError(UnfinishedError):
    """The run reached its `max_time`."""


class Dispatcher:
    """Hands out tasks, and waits for them.

    Parameters
    ----------
    on_outcome
        Called with every outcome, before anything else sees it.

    Attributes
    ----------
    deadline
        On the monotonic clock. Waiting past it raises OutOfTimeError.
    idle_work
        Things to do, in turn, while the workers compute.
    while_waiting
        Each is called several times a second.
    """

    def __init__(
        self,
        title: str,
        workers: Workers,
        on_outcome: Callable[[Outcome], None],
        while_waiting: Callable[[], None],
    ) -> None:
        self.deadline = math.inf
        self.idle_work: list[Callable[[], object]] = []
        self._title, self._workers = title, workers
        self._on_outcome, self.while_waiting = on_outcome, [while_waiting]

    def work_through(
        self, backlog: Backlog, pilot: Pilot | None = None, *, purpose: str = ""
    ) -> Generator[tuple[Task, Outcome], None, None]:
        """Each task's outcome as it comes, until nothing is left. A pilot chooses the first."""
        workers, began = self._workers, math.nan
        title = f"{self._title} ({purpose})" if purpose else self._title
        with closing(Progress(title)) as progress:
            while backlog or workers.in_flight:
                piloting = pilot is not None and not pilot.passed
                seconds_left = backlog.seconds_left()
                if backlog and workers.should_move(
                    seconds_left, time.monotonic() - began, piloting
                ):
                    with interrupts.deferred():
                        workers.move_to_cluster()
                self._fill(workers.pool, backlog, seconds_left, pilot if piloting else None)
                # Until the pilot has passed, the slowest method may not have been timed.
                forecast = math.nan if piloting else backlog.forecast()
                progress.show(backlog.done / backlog.total, forecast, workers.pool.n_workers)
                for task, outcome in workers.collect(self._meanwhile()):
                    began = time.monotonic() if math.isnan(began) else began
                    self._receive(outcome)
                    backlog.settle(outcome)
                    yield task, outcome
                interrupts.check()

    def execute(self, task: Task) -> Outcome:
        """Run one task on this machine, and wait for it."""
        return self._execute_in(self._workers.local, task)

    def execute_afresh(self, task: Task) -> Outcome:
        """The same, in a process that remembers nothing of the others."""
        return self._execute_in(self._workers.spare, task)

    def forget(self) -> None:
        """Make the next task that is run afresh the first in its process."""
        self._workers.close_spare()

    def share_out(self, pieces: list[Piece]) -> Iterator[Outcome]:
        """Run pieces on all the workers. They are numbered from 0, each as a family of its own."""
        backlog = Backlog(Need([piece], piece.n_units) for piece in pieces)
        return (outcome for _, outcome in self.work_through(backlog, purpose="replaying"))

    def _fill(self, pool: Pool, backlog: Backlog, seconds_left: float, pilot: Pilot | None) -> None:
        seconds = task_seconds(pool.n_workers, seconds_left)
        # A second task waits at each worker, so that none idles while its result travels. But near
        # the end, or behind a block of unknown length, it could wait while another worker is free.
        longest = max(seconds, float(backlog.costs()[0].max(initial=0)))
        depth = 2 if seconds_left > 3 * longest * pool.n_workers and pool.can_queue else 1
        while backlog and pool.in_flight < depth * pool.n_workers:
            task = pilot.next_task(pool.n_workers) if pilot else None
            if task is None:
                limit = min(2 * seconds, _LONGEST_TASK + 0.5)
                task = Task(backlog.take(seconds, pool.n_workers), limit)
            pool.submit(task)

    def _execute_in(self, pool: Pool, task: Task) -> Outcome:
        pool.submit(task)
        while not (finished := pool.collect(self._meanwhile())):
            interrupts.check()
        _, outcome = finished[0]
        self._receive(outcome)
        return outcome

    def _receive(self, outcome: Outcome) -> None:
        interrupts.check()
        self._on_outcome(outcome)

    def _meanwhile(self) -> float:
        """See to what is due while workers are busy, and return how long to wait for them."""
        for duty in self.while_waiting:
            duty()
        if time.monotonic() > self.deadline:
            raise OutOfTimeError(f"Stopped at the time limit. {RESUME}")
        if self.idle_work:
            self.idle_work.pop(0)()
        return 0 if self.idle_work else _PATIENCE_SECONDS


def task_seconds(n_workers: int, seconds_left: float) -> float:
    usual = min(max(_USUAL_TASK, _TASK_PER_WORKER * n_workers), _LONGEST_TASK)
    # Towards the end tasks shrink, so that all workers finish together.
    last = seconds_left / (4 * max(n_workers, 1))
    return max(last, usual / _MOST_SHRINKING) if last < usual else usual

"""Pools that need no cluster: this process, and sandboxes on this machine."""

import queue
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import cache, partial
from typing import Protocol, TypeVar

from simstudy.console import drop_unread_output
from simstudy.design.program import Program
from simstudy.engine.pools.children import Launcher
from simstudy.engine.pools.families import Family
from simstudy.engine.pools.nested import sharing_the_study
from simstudy.engine.pools.sandbox import Sandbox
from simstudy.engine.pools.shipping import pack
from simstudy.engine.worker.evaluate import Evaluator
from simstudy.engine.worker.fresh import as_a_new_process
from simstudy.engine.worker.tasks import Outcome, Task

T = TypeVar("T")


class Pool(Protocol):
    """A place to run tasks."""

    @property
    def n_workers(self) -> int:
        """How many tasks can run at this moment."""

    @property
    def in_flight(self) -> int:
        """How many tasks have been submitted, and not yet collected."""

    @property
    def can_queue(self) -> bool:
        """Whether a worker gains from having its next task before it has finished one."""

    def submit(self, task: Task) -> None: ...

    def collect(self, patience: float) -> list[tuple[Task, Outcome]]:
        """The tasks that have finished; after that many seconds, possibly none."""


class ThisProcess:
    """A pool that runs each task in the calling thread, where a debugger or a profiler sees it."""

    n_workers, can_queue, peak_memory = 1, False, 0

    def __init__(self, program: Program) -> None:
        self._fresh = ExitStack()
        self._fresh.enter_context(as_a_new_process(program))
        self._family = self._fresh.enter_context(closing(Family()))
        self._packed = cache(partial(pack, program))
        self._evaluator = Evaluator(program)
        self._tasks: list[Task] = []

    @property
    def in_flight(self) -> int:
        return len(self._tasks)

    def submit(self, task: Task) -> None:
        self._tasks.append(task)

    def collect(self, patience: float) -> list[tuple[Task, Outcome]]:
        tasks, self._tasks = self._tasks, []
        drop_unread_output()
        with self._family.adopting(), sharing_the_study(self._packed):
            return [(task, self._evaluator.run(task)) for task in tasks]

    def close(self) -> None:
        self._fresh.close()


class Sandboxes:
    """A pool of child processes. Each is started when a task first finds the others busy."""

    can_queue = True

    def __init__(self, launcher: Launcher, count: int, timeout: float | None) -> None:
        self.n_workers, self.in_flight = count, 0
        self._all = [Sandbox(launcher, timeout) for _ in range(count)]
        self._idle = self._all.copy()  # The one that was used last is the warmest, and goes next.
        self._threads = ThreadPoolExecutor(count)
        self._done: queue.Queue[Future[tuple[Task, Outcome]]] = queue.Queue()

    @property
    def peak_memory(self) -> int:
        return max(sandbox.peak_memory for sandbox in self._all)

    def submit(self, task: Task) -> None:
        self.in_flight += 1
        self._threads.submit(self._run, task).add_done_callback(self._done.put)

    def collect(self, patience: float) -> list[tuple[Task, Outcome]]:
        done = drain(self._done, patience)
        self.in_flight -= len(done)
        return [future.result() for future in done]

    def close(self) -> None:
        for sandbox in self._all:
            sandbox.close()
        self._threads.shutdown(cancel_futures=True)

    def _run(self, task: Task) -> tuple[Task, Outcome]:
        sandbox = self._idle.pop()
        try:
            return task, sandbox.run(task)
        finally:
            self._idle.append(sandbox)


def drain(source: queue.Queue[T], patience: float) -> list[T]:
    """All that is in a queue, after waiting up to that many seconds for the first."""
    found = []
    with suppress(queue.Empty):
        found.append(source.get(timeout=patience))
        while True:
            found.append(source.get_nowait())
    return found

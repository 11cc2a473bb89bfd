"""Places to run tasks. Those here need no cluster; `dask_pool` has the other."""

import queue
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Protocol

from simstudy.design.cells import Design
from simstudy.engine.pools.sandbox import Sandbox
from simstudy.engine.reuse.fresh import as_a_new_process
from simstudy.engine.worker.evaluate import Evaluator
from simstudy.engine.worker.tasks import Outcome, Task

PATIENCE_SECONDS = 0.2


class Pool(Protocol):
    @property
    def n_workers(self) -> int:
        """How many tasks can run at this moment."""

    @property
    def capacity(self) -> int:
        """How many tasks to keep in flight."""

    def submit(self, task: Task) -> None: ...

    def collect(self, patience: float) -> list[Outcome]:
        """The outcomes of finished tasks; after that many seconds, possibly none."""


def execute(
    pool: Pool, task: Task, meanwhile: Callable[[], float] = lambda: PATIENCE_SECONDS
) -> Outcome:
    """Run one task on an idle pool. `meanwhile` returns how soon it wants to be called again."""
    pool.submit(task)
    while not (outcomes := pool.collect(meanwhile())):
        pass
    return outcomes[0]


class ThisProcess:
    """Runs each task in the calling thread, where a debugger or a profiler can see it."""

    n_workers = capacity = 1

    def __init__(self, design: Design) -> None:
        self._fresh = ExitStack()
        self._fresh.enter_context(as_a_new_process(design))
        self._evaluator = Evaluator(design)
        self._tasks: list[Task] = []

    def submit(self, task: Task) -> None:
        self._tasks.append(task)

    def collect(self, patience: float) -> list[Outcome]:
        return [self._evaluator.run(self._tasks.pop())]

    def close(self) -> None:
        self._fresh.close()


class ChildProcess:
    """Runs tasks in one sandbox."""

    n_workers = 1
    capacity = 2

    def __init__(self, packed: bytes, timeout: float | None) -> None:
        self._sandbox = Sandbox(packed, timeout)
        self._thread = ThreadPoolExecutor(1)
        self._done: queue.Queue[Future[Outcome]] = queue.Queue()

    @property
    def peak_memory(self) -> int:
        return self._sandbox.peak_memory

    def submit(self, task: Task) -> None:
        self._thread.submit(self._sandbox.run, task).add_done_callback(self._done.put)

    def collect(self, patience: float) -> list[Outcome]:
        try:
            return [self._done.get(timeout=patience).result()]
        except queue.Empty:
            return []

    def close(self) -> None:
        self._sandbox.close()
        self._thread.shutdown(cancel_futures=True)

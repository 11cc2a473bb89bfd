"""Run tasks on a Dask cluster."""

from __future__ import annotations

import asyncio
import pickle
import queue
import secrets
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from distributed import Future, KilledWorker

from simstudy.engine.pools.local import drain
from simstudy.engine.pools.shipping import Shipment
from simstudy.engine.worker.tasks import Outcome, Task
from simstudy.errors import InputError, UnfinishedError
from simstudy.version import VERSION

_CENSUS_SECONDS = 1.0
# A program this small goes with each task, which costs Dask less than to track who holds it.
# A worker loads it just once all the same.
_SMALL_PROGRAM_BYTES = 30_000


class DaskPool:
    """A pool of Dask workers, which may come and go.

    Parameters
    ----------
    tend
        Called about once a second, for a cluster that needs care.
    """

    can_queue = True

    def __init__(
        self, client: Any, shipment: Shipment, tend: Callable[[], None] | None = None
    ) -> None:
        self._client = client
        self._tend = tend
        self._token = secrets.token_hex(8)
        self._program_bytes = pickle.dumps(shipment)
        self._program = self._send_program()
        self._entry = _entry_point()
        self._threads: dict[str, int] = {}  # By each worker's address.
        self._flying: dict[Future[Any], str | None] = {}  # With the worker that it was meant for.
        self._load: Counter[str | None] = Counter()
        self._done: queue.Queue[tuple[Future[Any], Task, Any]] = queue.Queue()
        self._counted = -_CENSUS_SECONDS
        self._take_census()

    @property
    def n_workers(self) -> int:
        return sum(self._threads.values())

    @property
    def in_flight(self) -> int:
        return len(self._flying)

    def submit(self, task: Task) -> None:
        # Left to itself, Dask queues tasks on the few workers that already hold a large program.
        worker = min(self._threads, key=lambda at: self._load[at] / self._threads[at], default=None)
        future = self._client.submit(
            self._entry,
            VERSION,
            "run",
            self._token,
            self._program,
            pickle.dumps(task),
            key=f"simstudy-{secrets.token_hex(8)}",
            workers=worker and [worker],
            allow_other_workers=worker is not None,
        )
        self._flying[future] = worker
        self._load[worker] += 1
        self._client.loop.add_callback(self._fetch, future, task)

    def collect(self, patience: float) -> list[tuple[Task, Outcome]]:
        self._take_census()
        finished = []
        for future, task, reply in drain(self._done, patience):
            self._load[self._flying.pop(future)] -= 1
            if isinstance(reply, Exception):
                raise reply
            if isinstance(reply, str):
                raise InputError(reply)
            if reply is None:  # Its worker is gone.
                if getattr(self._program, "status", None) in ("error", "cancelled"):
                    self._program = self._send_program()
                self.submit(task)
            else:
                finished.append((task, pickle.loads(reply)))
        return finished

    def release(self) -> None:
        """Leave nothing of this run on a cluster that goes on."""
        with suppress(Exception):
            futures = [*self._flying, self._program]
            self._client.cancel([each for each in futures if isinstance(each, Future)])
            self._client.run(self._entry, VERSION, "release", self._token, on_error="ignore")

    def _send_program(self) -> Any:
        if len(self._program_bytes) < _SMALL_PROGRAM_BYTES:
            return self._program_bytes
        # As a task, it reaches workers that join later, and outlives those that die.
        key = f"simstudy-study-{secrets.token_hex(8)}"
        return self._client.submit(bytes, self._program_bytes, key=key)

    async def _fetch(self, future: Future[Any], task: Task) -> None:
        """Deliver a task's reply as soon as it is there: a dead worker takes its results along."""
        try:
            reply = await future
        except (KilledWorker, CancelledError, asyncio.CancelledError):
            reply = None
        except Exception as error:
            reply = error
        self._done.put((future, task, reply))

    def _take_census(self) -> None:
        if time.monotonic() - self._counted < (_CENSUS_SECONDS if self.n_workers else 0):
            return
        self._counted = time.monotonic()
        try:
            if self._client.status != "running":
                raise OSError(f"the client is {self._client.status}")
            self._threads = self._client.nthreads()
        except OSError as error:
            raise UnfinishedError(
                f"The connection to Dask's scheduler is lost: {error}."
            ) from error
        # Dask would not give a task that was meant for a lost worker to one that joins later.
        lost = [each for each, at in self._flying.items() if at and at not in self._threads]
        if lost:
            self._client.cancel(lost)  # `collect` then submits them again.
        if self._tend is not None:
            self._tend()


def _entry_point() -> Callable[..., Any]:
    # Being local, this is sent whole, so it can report on a worker that has no simstudy.
    def simstudy_task(version: str, function: str, *arguments: Any) -> Any:
        import importlib
        import platform

        try:
            found = importlib.import_module("simstudy.version").VERSION
            if found != version:
                raise ImportError(f"it has version {found}")
            remote = importlib.import_module("simstudy.engine.pools.remote")
        except ImportError as error:
            return (
                f"The worker on {platform.node()} cannot use simstudy {version}: {error}. "
                "Install the same packages for the workers as where the run is started."
            )
        return getattr(remote, function)(*arguments)

    return simstudy_task

"""Run tasks on a Dask cluster."""

from __future__ import annotations

import asyncio
import itertools
import pickle
import queue
import secrets
import time
from collections import Counter
from collections.abc import Callable, Container
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, NamedTuple

from distributed import Future, KilledWorker

from simstudy.console import say
from simstudy.engine.pools.local import drain
from simstudy.engine.pools.roll_call import RollCall
from simstudy.engine.pools.shipping import Shipment
from simstudy.engine.worker.tasks import Outcome, Task
from simstudy.errors import InputError, UnfinishedError
from simstudy.version import VERSION

_RELEASE_SECONDS = 5.0
# A program this small goes with each task, which costs Dask less than to track who holds it.
# A worker loads it just once all the same.
_SMALL_PROGRAM_BYTES = 30_000


class _Copy(NamedTuple):
    """One sending of a task: the task's number, and the worker that it was meant for."""

    number: int
    worker: str | None


class DaskPool:
    """A pool of Dask workers, which may come, go or fall silent.

    The tasks of a silent worker are sent to others too. Whichever copy answers first counts.

    Parameters
    ----------
    tend
        For a cluster that needs care. It is called every second or so with the names of the
        workers that answer.
    """

    can_queue = True

    def __init__(
        self, client: Any, shipment: Shipment, tend: Callable[[list[str]], None] | None = None
    ) -> None:
        self._client = client
        self._tend = tend
        self._token = secrets.token_hex(8)
        self._entry = _entry_point()
        self._workers = RollCall()
        self._numbers = itertools.count()
        self._unanswered: dict[int, Task] = {}
        self._flying: dict[Future[Any], _Copy] = {}
        self._load: Counter[str | None] = Counter()
        self._done: queue.Queue[tuple[Future[Any], Any]] = queue.Queue()
        self._program_bytes = pickle.dumps(shipment)
        self._program = self._send_program()
        self._next_census = 0.0
        self._take_census()

    @property
    def n_workers(self) -> int:
        return sum(self._workers.threads.values())

    @property
    def in_flight(self) -> int:
        return len(self._unanswered)

    def submit(self, task: Task) -> None:
        number = next(self._numbers)
        self._unanswered[number] = task
        self._send(number)

    def collect(self, patience: float) -> list[tuple[Task, Outcome]]:
        self._take_census()
        finished, any_is_lost = [], False
        for future, reply in drain(self._done, patience):
            number, worker = self._flying.pop(future)
            self._load[worker] -= 1
            if number not in self._unanswered:  # Another copy has answered.
                continue
            if isinstance(reply, Exception):
                raise reply
            if isinstance(reply, str):
                raise InputError(reply)
            if reply is None:
                any_is_lost = True
            else:
                finished.append((self._unanswered.pop(number), pickle.loads(reply)))
        if any_is_lost:
            self._send_again()
        return finished

    def release(self) -> None:
        """Leave nothing of this run on a cluster that goes on."""

        async def tell_workers() -> None:
            await self._client.run(self._entry, VERSION, "release", self._token, on_error="ignore")

        with suppress(Exception):
            futures = [*self._flying, self._program]
            self._client.cancel([each for each in futures if isinstance(each, Future)])
            # A suspended worker gets the message when it wakes, and is not waited for.
            self._client.sync(tell_workers, callback_timeout=_RELEASE_SECONDS)

    def _send(self, number: int) -> None:
        if getattr(self._program, "status", None) in ("error", "cancelled"):
            self._program = self._send_program()
        task = pickle.dumps(self._unanswered[number])
        worker = self._least_busy()
        future = self._call(worker, self._entry, VERSION, "run", self._token, self._program, task)
        self._flying[future] = _Copy(number, worker)
        self._load[worker] += 1
        self._client.loop.add_callback(self._fetch, future)

    def _send_again(self, stuck: Container[object] = ()) -> None:
        """Send each task that has no copy under way, other than those with the `stuck` keys."""
        under_way = {
            copy.number for future, copy in self._flying.items() if future.key not in stuck
        }
        for number in sorted(self._unanswered.keys() - under_way):
            self._send(number)

    def _send_program(self) -> Any:
        if len(self._program_bytes) < _SMALL_PROGRAM_BYTES:
            return self._program_bytes
        # As a task, it reaches workers that join later, and outlives those that die.
        return self._call(self._least_busy(), bytes, self._program_bytes)

    def _least_busy(self) -> str | None:
        # Left to itself, Dask queues tasks on the few workers that already hold a large program.
        threads = self._workers.threads
        return min(threads, key=lambda at: self._load[at] / threads[at], default=None)

    def _call(self, worker: str | None, function: Callable[..., Any], *arguments: Any) -> Any:
        self._check_connection()
        return self._client.submit(
            function,
            *arguments,
            key=f"simstudy-{secrets.token_hex(8)}",
            workers=worker and [worker],
            allow_other_workers=worker is not None,
        )

    async def _fetch(self, future: Future[Any]) -> None:
        """Deliver a task's reply as soon as it is there: a dead worker takes its results along.

        The reply is None if the task was lost with its worker, or with a connection.
        """
        try:
            reply = await future
        except (KilledWorker, CancelledError, asyncio.CancelledError):
            reply = None
        except Exception as error:
            is_lost = isinstance(error, OSError) and future.status != "error"
            reply = None if is_lost else error
        self._done.put((future, reply))

    def _check_connection(self) -> None:
        # After a laptop's sleep the client connects again by itself, and closes if it cannot.
        if self._client.status not in ("running", "connecting"):
            raise UnfinishedError(
                f"The connection to Dask's scheduler is lost: the client is {self._client.status}."
            )

    def _take_census(self) -> None:
        if self.n_workers and time.monotonic() < self._next_census:
            return
        self._next_census = time.monotonic() + self._workers.interval
        self._check_connection()
        if self._client.status == "running":
            with suppress(OSError):  # The client's status will tell if it is more than a moment.
                self._count_workers()
        if self._tend is not None:
            self._tend(self._workers.names)

    def _count_workers(self) -> None:
        workers, were_silent = self._workers, self._workers.silent
        workers.update(self._client.scheduler_info(n_workers=-1).get("workers", {}))
        if newly := workers.silent - were_silent:
            say(
                f"{len(newly)} worker(s) have stopped answering, as when a job is suspended. "
                "Their tasks go to others."
            )
        # Dask would not give a task that was meant for a lost worker to one that joins later.
        lost = [each for each, (_, at) in self._flying.items() if at and at not in workers]
        if lost:
            self._client.cancel(lost)  # `collect` then sends them again.
        if workers.silent and workers.threads:
            self._work_around(list(workers.silent))

    def _work_around(self, silent: list[str]) -> None:
        # Dask moves tasks between workers, so only it knows where they are.
        processing = self._client.processing()
        awaited = {future.key for future in self._flying}
        if isinstance(self._program, Future):
            holders = self._client.who_has([self._program])[self._program.key]
            if any(processing.get(at) for at in self._workers.threads.keys() - set(holders)):
                awaited.add(self._program.key)
        program = getattr(self._program, "key", None)
        for address, held in self._client.has_what(silent).items():
            if awaited.intersection(held) or program in processing.get(address, ()):
                _disconnect(self._client, address)
        self._send_again({key for address in silent for key in processing.get(address, ())})


def _disconnect(client: Any, address: str) -> None:
    """Drop a worker from its cluster. Nothing else frees those who are fetching data from it.

    The client's own methods for this need the worker or its nanny to answer.
    """
    client.sync(client.scheduler.unregister, address=address, stimulus_id="simstudy-silent-worker")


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

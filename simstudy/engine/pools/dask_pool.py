"""Run tasks on a Dask cluster."""

from __future__ import annotations

import asyncio
import pickle
import queue
import secrets
import time
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from distributed import Future, KilledWorker

from simstudy.engine.worker.tasks import Outcome, Task
from simstudy.errors import InputError, UnfinishedError
from simstudy.version import VERSION

_CENSUS_SECONDS = 1.0


class DaskPool:
    """
    Parameters
    ----------
    tend
        Called about once a second, for a cluster that needs care.
    foreign
        Whether others started the workers. Those may run tasks in threads, which would share the
        global generators, or order a set in their own way. So each task gets a sandbox.
    """

    def __init__(
        self,
        client: Any,
        packed: bytes,
        versions: Mapping[str, str],
        timeout: float | None,
        tend: Callable[[], None] | None = None,
        *,
        foreign: bool = False,
    ) -> None:
        self.n_workers = 0
        self._client = client
        self._tend = tend
        self._token = secrets.token_hex(8)
        self._program_bytes = pickle.dumps((packed, versions, timeout))
        self._program = self._send_program()
        self._entry = _entry_point()
        self._guard_all = foreign or timeout is not None
        self._flying: set[Future[Any]] = set()
        self._done: queue.Queue[tuple[Future[Any], Task, Any]] = queue.Queue()
        self._counted = -_CENSUS_SECONDS
        self._take_census()

    @property
    def capacity(self) -> int:
        # A second task waits at each worker, so that none idles while its result travels.
        return 2 * self.n_workers

    def submit(self, task: Task, *, guarded: bool = False) -> None:
        future = self._client.submit(
            self._entry,
            VERSION,
            "run",
            self._token,
            self._program,
            pickle.dumps(task),
            guarded or self._guard_all,
            key=f"simstudy-{secrets.token_hex(8)}",
        )
        self._flying.add(future)
        self._client.loop.add_callback(self._fetch, future, task)

    def collect(self, patience: float) -> list[Outcome]:
        self._take_census()
        done = []
        with suppress(queue.Empty):
            done.append(self._done.get(timeout=patience))
            while True:
                done.append(self._done.get_nowait())
        outcomes = []
        for future, task, reply in done:
            self._flying.remove(future)
            if isinstance(reply, Exception):
                raise reply
            if isinstance(reply, str):
                raise InputError(reply)
            if reply is None:
                # Dask blames every task that a dead worker held. A sandbox will tell which it was.
                if self._program.status in ("error", "cancelled"):
                    self._program = self._send_program()
                self.submit(task, guarded=True)
            else:
                outcomes.append(outcome := pickle.loads(reply))
                self._guard_all |= outcome.crashed
        return outcomes

    def release(self) -> None:
        """Leave nothing of this run on a cluster that goes on."""
        with suppress(Exception):
            self._client.cancel([*self._flying, self._program])
            self._client.run(self._entry, VERSION, "release", self._token, on_error="ignore")

    def _send_program(self) -> Any:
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
            workers = self._client.nthreads()
        except OSError as error:
            raise UnfinishedError(
                f"The connection to Dask's scheduler is lost: {error}."
            ) from error
        self.n_workers = sum(workers.values())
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

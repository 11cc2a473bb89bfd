"""Start a private Dask cluster on this machine, or connect to one that exists."""

import asyncio
import logging
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

import dask.config
import psutil
from dask.utils import parse_timedelta
from distributed import Client, LocalCluster, Status

from simstudy import interrupts
from simstudy.engine.pools.processes import kill_with_descendants, worker_environment
from simstudy.errors import InputError
from simstudy.scratch import scratch_folder

LOOPBACK = "127.0.0.1:0"
# TLS does not cover Dask's HTTP ports, so they stay on loopback and serve nothing.
SCHEDULER_OPTIONS = {"dashboard": False, "dashboard_address": LOOPBACK, "allowed_failures": 0}
SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    # Dask's self-monitoring is for its dashboard, and would take a few percent of each core.
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    # The pool finds silent workers itself; roll_call.py says why.
    "distributed.scheduler.worker-ttl": None,
    "distributed.admin.large-graph-warning-threshold": "10GB",
}


@contextmanager
def local_cluster(n_workers: int) -> Iterator[Client]:
    """Worker processes on loopback, which accept only this run's temporary credentials."""
    settings = SETTINGS | {"distributed.nanny.pre-spawn-environ": worker_environment()}
    with (
        scratch_folder() as scratch,
        dask.config.set(settings, temporary_directory=str(scratch)),
        _spawning_safely(),
        quiet(),
        _start_workers(n_workers, scratch) as cluster,
    ):
        try:
            with Client(cluster, set_as_default=False) as client:
                yield client
        finally:
            _kill_workers(cluster)
            cluster.sync(_close_nannies, cluster)


def _start_workers(n_workers: int, scratch: Path) -> LocalCluster:
    if sys.platform != "win32":
        resource_tracker.ensure_running()  # Its start would undo the block.
    with interrupts.blocked(signal.SIGINT):  # Until each has started, and ignores Ctrl-C.
        return LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            host="127.0.0.1",
            security=True,
            scheduler_kwargs=SCHEDULER_OPTIONS,
            worker_dashboard_address=None,
            memory_limit=0,  # Dask would pause a worker over its share, and wait for ever.
            local_directory=str(scratch),
            preload=["simstudy.engine.pools.processes"],
            silence_logs=logging.CRITICAL,
        )


class Replacer:
    """Dask gives up for good on a local worker that loses its connection, or is slow to restart."""

    def __init__(self, cluster: Any) -> None:
        self._cluster = cluster
        self._last_seen: dict[Any, float] = {}

    def tend(self, _answering: list[str]) -> None:
        cluster, now = self._cluster, time.monotonic()
        patience = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))
        for name, nanny in list(cluster.workers.items()):
            if name in cluster.scheduler.aliases or nanny not in self._last_seen:
                self._last_seen[nanny] = now
            elif now - self._last_seen[nanny] > patience:  # The cluster does not always notice.
                _kill(nanny)
                cluster.workers.pop(name, None)
                cluster.loop.add_callback(_close, [nanny])
        if len(cluster.workers) < len(cluster.worker_spec):
            cluster.scale(len(cluster.worker_spec))


@contextmanager
def existing_cluster(scheduler: str) -> Iterator[Client]:
    """A client for a scheduler's address or file."""
    if Path(scheduler).is_file():
        where: dict[str, Any] = {"scheduler_file": scheduler}
    elif ":" in scheduler:
        where = {"address": scheduler}
    else:
        raise InputError(f'--scheduler "{scheduler}" is neither a file nor HOST:PORT.')
    try:
        client = Client(**where, set_as_default=False, timeout=15)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"Cannot connect to the Dask scheduler at {scheduler}: {error}. "
            "Check that it is running, and that Dask's TLS settings here match its own."
        ) from error
    with client:
        yield client


@contextmanager
def quiet() -> Iterator[None]:
    """Silence Dask's log: lost workers are ordinary here, and the run reports what matters."""
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


@contextmanager
def _spawning_safely() -> Iterator[None]:
    """Keep workers from running the user's script again, and their environment out of ours."""
    main = vars(sys.modules["__main__"])
    hidden: dict[str, Any] = {
        name: main.pop(name) for name in ("__file__", "__spec__") if name in main
    }
    main["__spec__"] = None
    environment = dict(os.environ)
    try:
        yield
    finally:
        main.update(hidden)
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)


def _kill_workers(cluster: LocalCluster) -> None:
    """Workers hold nothing worth saving, and a busy one would take seconds to close politely."""
    for nanny in list(cluster.workers.values()):
        _kill(nanny)


def _kill(nanny: Any) -> None:
    if nanny.status not in (Status.closing, Status.closed):
        nanny.close_gracefully()  # So that it starts no other.
    if nanny.pid is not None:
        with suppress(psutil.Error):
            kill_with_descendants(psutil.Process(nanny.pid))


async def _close_nannies(cluster: LocalCluster) -> None:
    """Left to the cluster, this takes a call to the scheduler, whose failure would end the run."""
    nannies = list(cluster.workers.values())
    cluster.worker_spec.clear()
    cluster.workers.clear()
    await _close(nannies)


async def _close(nannies: list[Any]) -> None:
    await asyncio.gather(*(nanny.close() for nanny in nannies), return_exceptions=True)

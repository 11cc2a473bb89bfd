"""What a Dask worker does with a task: it hands it to a sandbox.

The study never runs in the worker's own process. Dask's threads draw from Python's global
generator, other tasks may share NumPy's, and a crash would be blamed on every task that it held.
"""

import importlib
import pickle
import platform
import threading
from collections.abc import Mapping
from contextlib import suppress

from distributed import get_worker

from simstudy.design.fingerprint.libraries import library_versions
from simstudy.engine.pools.children import Launcher
from simstudy.engine.pools.open_files import PER_LOCAL_WORKER, make_room
from simstudy.engine.pools.sandbox import Sandbox
from simstudy.engine.pools.shipping import Shipment
from simstudy.engine.pools.tls import isolate_connections
from simstudy.errors import InputError, UnfinishedError


class _Loaded:
    """What this process holds for one run: a sandbox for each of its threads."""

    def __init__(self, shipment: Shipment) -> None:
        isolate_connections()
        _check_versions(shipment.versions)
        worker = get_worker()
        make_room(worker.state.nthreads, PER_LOCAL_WORKER)
        is_alone = worker.state.nthreads == 1 and worker.nanny is not None
        self._launcher = Launcher(shipment.packed, many=not is_alone)
        self._timeout = shipment.timeout
        # A worker is killed with no time to tidy up, and then its own folder is removed for it.
        self._folder = worker.local_directory
        self._sandboxes: dict[int, Sandbox] = {}

    def sandbox(self) -> Sandbox:
        if (thread := threading.get_ident()) not in self._sandboxes:
            self._sandboxes[thread] = Sandbox(self._launcher, self._timeout, self._folder)
        return self._sandboxes[thread]

    def close(self) -> None:
        for sandbox in self._sandboxes.values():
            sandbox.refuse_tasks()
        self._launcher.close()  # This ends all its forks at once, which is quicker than one by one.
        for sandbox in self._sandboxes.values():
            sandbox.close()


_runs: dict[str, _Loaded] = {}  # By the token that names a run.
_released: set[str] = set()
_loading = threading.Lock()


def run(token: str, shipment: bytes, task: bytes) -> bytes:
    """Run a task, and return its pickled outcome."""
    with _loading:
        if token in _released:  # The worker was suspended, and its run has ended meanwhile.
            raise UnfinishedError("The run was stopped.")
        if token not in _runs:
            _runs[token] = _Loaded(pickle.loads(shipment))
        sandbox = _runs[token].sandbox()
    return pickle.dumps(sandbox.run(pickle.loads(task)), protocol=5)


def release(token: str) -> None:
    """Forget a run, on a cluster that outlives it."""
    with _loading:
        _released.add(token)
        loaded = _runs.pop(token, None)
    if loaded is not None:
        loaded.close()


def _check_versions(wanted: Mapping[str, str]) -> None:
    """Another release of a library may draw other numbers from the same seed."""
    for name, version in wanted.items():
        if name not in library_versions([name]):  # It may be known only by its `__version__`.
            with suppress(ImportError):
                importlib.import_module(name)
        found = library_versions([name]).get(name, "none")
        if found.split(".")[:2] != version.split(".")[:2]:
            has = f"no {name}" if found == "none" else f"{name} {found}"
            raise InputError(
                f"The worker on {platform.node()} has {has}, but this run uses {name} {version}. "
                "Install the same packages for the workers as where the run is started."
            )

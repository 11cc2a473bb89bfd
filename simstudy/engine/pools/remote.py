"""What a Dask worker does with a task."""

import importlib
import os
import pickle
import platform
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

from distributed import get_worker

from simstudy.design.fingerprint.libraries import library_versions
from simstudy.engine.pools.children import Launcher
from simstudy.engine.pools.sandbox import Sandbox
from simstudy.engine.pools.shipping import Shipment, unpack
from simstudy.engine.worker.evaluate import Evaluator
from simstudy.errors import InputError


class _Loaded:
    """What this process holds for one run."""

    def __init__(self, shipment: Shipment) -> None:
        _check_versions(shipment.versions)
        self._shipment = shipment
        self._launcher: Launcher | None = None
        self._sandboxes: dict[int, Sandbox] = {}

    def runner(self, *, guarded: bool) -> Sandbox | Evaluator:
        """For the calling thread."""
        if not guarded and self._is_like_our_own():
            return self._evaluator
        if (thread := threading.get_ident()) not in self._sandboxes:
            self._launcher = self._launcher or Launcher(self._shipment.packed)
            self._sandboxes[thread] = Sandbox(self._launcher, self._shipment.timeout)
        return self._sandboxes[thread]

    def close(self) -> None:
        for sandbox in self._sandboxes.values():
            sandbox.close()
        if self._launcher is not None:
            self._launcher.close()

    def _is_like_our_own(self) -> bool:
        """Threads would share the global generators, and another hash seed reorders sets."""
        worker = get_worker()
        is_alone = worker.state.nthreads == 1 and worker.nanny is not None
        return is_alone and self._shipment.hash_seed in (None, os.getenv("PYTHONHASHSEED"))

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(unpack(self._shipment.packed))


_runs: dict[str, _Loaded] = {}  # By the token that names a run.
_loading = threading.Lock()


def run(token: str, shipment: bytes, task: bytes, guarded: bool) -> bytes:
    """Run a task; if `guarded`, in a sandbox. Returns its pickled outcome."""
    with _loading:
        if token not in _runs:
            _runs[token] = _Loaded(pickle.loads(shipment))
        runner = _runs[token].runner(guarded=guarded)
    return pickle.dumps(runner.run(pickle.loads(task)), protocol=5)


def release(token: str) -> None:
    """Forget a run, on a cluster that outlives it."""
    if (loaded := _runs.pop(token, None)) is not None:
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

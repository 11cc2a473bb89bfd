"""What a Dask worker does with a task."""

import importlib
import pickle
import platform
import threading
from collections.abc import Mapping
from contextlib import suppress

from simstudy.design.fingerprint.libraries import library_versions
from simstudy.engine.pools.sandbox import Sandbox
from simstudy.engine.pools.shipping import unpack
from simstudy.engine.worker.evaluate import Evaluator
from simstudy.errors import InputError

# What each thread has loaded for each run, which is named by a token.
_evaluators: dict[tuple[str, int], Evaluator] = {}
_sandboxes: dict[tuple[str, int], Sandbox] = {}


def run(token: str, program: bytes, task: bytes, guarded: bool) -> bytes:
    """Run a task; if `guarded`, in a sandbox. Returns its pickled outcome."""
    key = token, threading.get_ident()
    if key not in (_sandboxes if guarded else _evaluators):
        packed, versions, timeout = pickle.loads(program)
        _check_versions(versions)
        if guarded:
            _sandboxes[key] = Sandbox(packed, timeout)
        else:
            _evaluators[key] = Evaluator(unpack(packed))
    runner = _sandboxes[key] if guarded else _evaluators[key]
    return pickle.dumps(runner.run(pickle.loads(task)), protocol=5)


def release(token: str) -> None:
    """Forget a run, on a cluster that outlives it."""
    for key in [*_evaluators, *_sandboxes]:
        if key[0] == token:
            _evaluators.pop(key, None)
            if (sandbox := _sandboxes.pop(key, None)) is not None:
                sandbox.close()


def _check_versions(wanted: Mapping[str, str]) -> None:
    """Another release of a library may draw other numbers from the same seed."""
    for name, version in wanted.items():
        with suppress(ImportError, ValueError):
            importlib.import_module(name)
        found = library_versions([name]).get(name, "none")
        if found.split(".")[:2] != version.split(".")[:2]:
            has = f"no {name}" if found == "none" else f"{name} {found}"
            raise InputError(
                f"The worker on {platform.node()} has {has}, but this run uses {name} {version}. "
                "Install the same packages for the workers as where the run is started."
            )

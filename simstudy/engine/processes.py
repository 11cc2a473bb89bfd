"""How the processes that simstudy starts are set up. Dask workers preload this module."""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1


def worker_environment() -> dict[str, str]:
    """One thread to a worker, and the same order of a set's members in each."""
    libraries = ["OMP", "MKL", "OPENBLAS", "NUMBA", "NUMEXPR"]
    threads = [*(f"{name}_NUM_THREADS" for name in libraries), "VECLIB_MAXIMUM_THREADS"]
    return dict.fromkeys(threads, "1") | {"PYTHONHASHSEED": os.getenv("PYTHONHASHSEED") or "1"}


def follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end when it does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        # Elsewhere a thread notices, but only once the running call lets go of the interpreter.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def dask_setup(server: object) -> None:
    follow_parent()

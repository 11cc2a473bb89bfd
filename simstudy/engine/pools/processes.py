"""How the processes that simstudy starts are set up. Dask workers preload this module."""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1


def worker_environment() -> dict[str, str]:
    libraries = ["OMP", "MKL", "OPENBLAS", "NUMBA", "NUMEXPR"]
    threads = [*(f"{name}_NUM_THREADS" for name in libraries), "VECLIB_MAXIMUM_THREADS"]
    given = os.getenv("PYTHONHASHSEED", "")
    return dict.fromkeys(threads, "1") | {
        # So that a set's members come in the same order in every worker.
        "PYTHONHASHSEED": given if given.isdigit() else "1",
        # So that each replication's arrays reuse the last one's memory, with no page faults.
        "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
        "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    }


def follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end when it does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        # Elsewhere a thread notices, but only once the running call lets go of the interpreter.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def dask_setup(server: object) -> None:
    follow_parent()

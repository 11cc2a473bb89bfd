"""How the processes that simstudy starts are set up. Dask workers preload this module."""

import ctypes
import os
import signal
import sys
from contextlib import suppress

import psutil

_PR_SET_PDEATHSIG = 1
# What batch systems say that they gave a job, whether or not they enforce it.
_ALLOCATIONS = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "NCPUS", "NSLOTS", "LSB_DJOB_NUMPROC")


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


def available_cpus() -> int:
    """The CPUs that this process may use, by affinity, container limits and the batch system."""
    from dask.system import cpu_count

    given = [int(os.environ[name]) for name in _ALLOCATIONS if os.getenv(name, "").isdigit()]
    return max(1, min([cpu_count(), *given[:1]]))


def kill_with_descendants(process: psutil.Process) -> None:
    with suppress(psutil.Error):
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error):
                each.kill()


def follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end when it does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        # Elsewhere a thread notices, but only once the running call lets go of the interpreter.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def dask_setup(server: object) -> None:
    follow_parent()

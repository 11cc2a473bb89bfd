"""How the processes that simstudy starts are set up. Dask workers preload this module."""

import ctypes
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from simstudy import addresses

# What psutil raises for a process that has ended, or that the system will not show.
UNSEEN = (psutil.Error, OSError)
# Python's trackers of semaphores and shared memory, and a family's guard. They have work to do once
# the others are dead, and then end by themselves.
_TIDYING_UP = ("resource_tracker import main", ".kill_labelled(")
_PR_SET_PDEATHSIG = 1
# What batch systems say that they gave a job, whether or not they enforce it.
_ALLOCATIONS = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "NCPUS",
    "PBS_NUM_PPN",
    "NSLOTS",
    "LSB_DJOB_NUMPROC",
)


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
        addresses.VARIABLE: "",  # It may hold a secret.
    }


def available_cpus() -> int:
    """The CPUs that this process may use, by affinity, container limits and the batch system."""
    from dask.system import cpu_count

    given = [int(os.environ[name]) for name in _ALLOCATIONS if os.getenv(name, "").isdigit()]
    return max(1, min([cpu_count(), *given[:1]]))


def search_path() -> str:
    """As PYTHONPATH, it lets another process import what this one can."""
    return os.pathsep.join(str(Path(each).absolute()) for each in sys.path)


def kill_with_descendants(process: psutil.Process) -> None:
    """Kill them all, but for this process, which may be the first."""
    descendants = []
    with suppress(*UNSEEN):
        descendants = process.children(recursive=True)
    for each in [process, *descendants]:
        if each.pid != os.getpid() and not runs(each, *_TIDYING_UP):
            with suppress(*UNSEEN):
                each.kill()


def runs(process: psutil.Process, *texts: str) -> bool:
    """Whether any of the texts is part of its command."""
    with suppress(*UNSEEN):
        return any(text in word for word in process.cmdline() for text in texts)
    return False


def ignore_ctrl_c() -> None:
    """It reaches every process of a job, and is the run's to act on."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def dask_setup(server: object) -> None:
    ignore_ctrl_c()
    die_with_parent()

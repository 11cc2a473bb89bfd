"""Make room for the pipes and sockets of many workers. The usual limit is 1,024; 256 on macOS."""

import sys
from contextlib import suppress

from simstudy.errors import InputError

# What a process holds open for each worker: one that it started, or one that only connects to it.
PER_LOCAL_WORKER, PER_REMOTE_WORKER = 14, 6
_FOR_ALL_ELSE = 100


def files_needed(n_workers: int, per_worker: int) -> int:
    return _FOR_ALL_ELSE + n_workers * per_worker


def make_room(n_workers: int, per_worker: int) -> int:
    """Raise this process's limit as need be, and return how many of the workers it allows."""
    if sys.platform == "win32":
        return n_workers
    import resource

    needed = files_needed(n_workers, per_worker)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # Twice the need leaves room for the user's own files. macOS refuses some values below `hard`.
    for limit in (2 * needed, needed, hard):
        if soft == resource.RLIM_INFINITY or soft >= limit:
            break
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            soft = limit
            break
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return n_workers
    return max(1, (soft - _FOR_ALL_ELSE) // per_worker)


def require_room(n_workers: int, per_worker: int) -> None:
    if (allowed := make_room(n_workers, per_worker)) < n_workers:
        raise InputError(
            f"{n_workers:,} workers need {files_needed(n_workers, per_worker):,} open files, but "
            f"this machine's limit (`ulimit -Hn`) is enough for only {allowed:,}. Ask for no "
            "more than that, have the limit raised, or split the run into shards."
        )

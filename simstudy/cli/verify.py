"""`simstudy verify`."""

from pathlib import Path

from simstudy.errors import UnfinishedError

_DIFFERS = 1


def verify(
    folder: Path,
    /,
    *,
    sample: int | None = None,
    study: str | None = None,
    workers: int | None = None,
) -> int:
    """Recompute a sample of a run's replications, its summary and its tables, and compare.

    It runs the study's code, so use it only on a study that you trust. It writes nothing. The exit
    status is 0 if all agree, 1 if any differs, and 3 if the check could not be completed.

    Parameters
    ----------
    folder
        A run's folder.
    sample
        How many replications to recompute. By default about 1,000, and one at least of each
        method in each condition.
    study
        The study's file, if it has moved.
    workers
        Local Dask workers; 0 runs in this process. By default, every CPU is used.
    """
    from simstudy.publishing import verifying

    found = verifying.verify(folder, sample, study=study, workers=workers)
    print(found)
    if found.verdict == "incomplete":
        raise UnfinishedError
    return 0 if found.passed else _DIFFERS

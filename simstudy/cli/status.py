"""`simstudy status`."""

from pathlib import Path


def status(folder: Path, /) -> None:
    """Show a run's progress and failures, even while it runs.

    Parameters
    ----------
    folder
        A run's folder.
    """
    from simstudy.results import open

    print(open(folder))

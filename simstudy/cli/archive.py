"""`simstudy archive`."""

from pathlib import Path


def archive(folder: Path, file: Path, /, *, data: bool = False, study: str | None = None) -> None:
    """Pack a run with all that another person needs to verify it, or to run it again.

    It loads the study's code, to see which modules and files that needs.

    Parameters
    ----------
    folder
        A run's folder.
    file
        The .zip to write. It must not exist yet.
    data
        Include the data files that the study reads. Without this they are only listed.
    study
        The study's file, if it has moved.
    """
    from simstudy.publishing import archiving

    print(archiving.archive(folder, file, data=data, study=study))

"""`simstudy report`."""

from pathlib import Path


def report(folder: Path, /, *, study: str | None = None) -> None:
    """Write a run's summary, tables, figures and report again.

    Parameters
    ----------
    folder
        A run's folder.
    study
        A study's file, whose measures, tables and figures are used in place of the stored ones.
    """
    from simstudy.loading import load
    from simstudy.results import open

    results = open(folder, load(study) if study else None)
    for problem in results.report():
        print(f"Left out: {problem}")
    print(f"{results}\nSee {folder / 'report.html'}")

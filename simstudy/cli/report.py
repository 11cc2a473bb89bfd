"""`simstudy report`."""

from pathlib import Path


def report(folder: Path, /, *, study: str | None = None) -> None:
    """Write a run's summary, tables, figures and report again.

    For a SimDesign study it may run the script that the folder names, so use it only on
    a folder that you trust.

    Parameters
    ----------
    folder
        A run's folder.
    study
        A study's file, whose measures, tables and figures are used in place of the stored ones.
    """
    from simstudy.loading import load
    from simstudy.r.consent import running_the_folders_script
    from simstudy.results import open

    results = open(folder, load(study) if study else None)
    with running_the_folders_script():
        problems = results.report()
    for problem in problems:
        print(f"Left out: {problem}")
    print(f"{results}\nSee {folder / 'report.html'}")

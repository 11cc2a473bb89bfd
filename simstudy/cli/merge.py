"""`simstudy merge`."""

from pathlib import Path

from simstudy.errors import UnfinishedError
from simstudy.words import first_few

_MOST_LISTED = 50


def merge(*folders: Path, out: Path, study: str | None = None) -> None:
    """Join shards or other runs of one study, write the outputs, and say what is missing.

    For a SimDesign study it may run the script that the folders name, so use it only on
    folders that you trust.

    Parameters
    ----------
    folders
        The runs' folders. They are left as they are.
    out
        The folder for the whole; it may be one of them.
    study
        The study's file, needed only for custom measures.
    """
    import simstudy
    from simstudy.r.consent import running_the_folders_script

    with running_the_folders_script():
        results = simstudy.merge(folders, out, study=simstudy.load(study) if study else None)
    print(f"{results}\nSee {out / 'report.html'}", *results.remarks, sep="\n")
    if not results.finished:
        shards = results.missing_shards
        which = f"Unfinished shards: {first_few(shards, _MOST_LISTED)}. " if shards else ""
        raise UnfinishedError(f"{which}`simstudy run FILE --out {out}` computes what is missing.")

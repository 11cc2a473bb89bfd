"""`simstudy merge`."""

from pathlib import Path

from simstudy.errors import UnfinishedError


def merge(*folders: Path, out: Path, study: str | None = None) -> None:
    """Join shards or other runs of one study, write the outputs, and say what is missing.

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

    results = simstudy.merge(folders, out, study=simstudy.load(study) if study else None)
    print(f"{results}\nSee {out / 'report.html'}")
    if not results.finished:
        shards = results.missing_shards
        which = f"Unfinished shards: {', '.join(shards)}. " if shards else ""
        raise UnfinishedError(f"{which}`simstudy run FILE --out {out}` computes what is missing.")

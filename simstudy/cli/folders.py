"""The commands that take a run's folder."""

from pathlib import Path

from simstudy.errors import InputError, UnfinishedError


def status(folder: Path, /) -> None:
    """Show a run's progress and failures, even while it runs.

    Parameters
    ----------
    folder
        A run's folder.
    """
    from simstudy.results import open

    print(open(folder))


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
    from simstudy.results import open
    from simstudy.store import merge as merging
    from simstudy.store.provenance import missing_shards
    from simstudy.store.store import Store

    if not folders:
        raise InputError("Name the folders to merge, as in: simstudy merge shard-* --out whole")
    for path in merging.merge(folders, out):
        print(f"{path} is damaged, and was left out.")
    try:
        report(out, study=study)
    except InputError as error:
        raise UnfinishedError(f"The folders are merged. {error}") from error
    if not open(out).finished:
        shards = missing_shards(Store(out).scan().records)
        which = f"Unfinished shards: {', '.join(shards)}. " if shards else ""
        raise UnfinishedError(f"{which}`simstudy run FILE --out {out}` computes what is missing.")


def clean(folder: Path, /, *, dry_run: bool = False) -> None:
    """Delete stored results that newer code has replaced. Undoing an edit then recomputes.

    Parameters
    ----------
    folder
        A run's folder.
    dry_run
        Only say what would go.
    """
    from simstudy.store.clean import find_obsolete
    from simstudy.store.store import Store

    paths, rows = find_obsolete(Store(folder))
    megabytes = sum(path.stat().st_size for path in paths) / 1e6
    for path in () if dry_run else paths:
        path.unlink(missing_ok=True)
    for method, count in rows.items():
        print(f"{method}: {count:,} replaced results")
    print(
        f"{'Would delete' if dry_run else 'Deleted'} {len(paths):,} file(s), {megabytes:,.1f} MB."
    )

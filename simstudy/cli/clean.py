"""`simstudy clean`."""

from pathlib import Path


def clean(folder: Path, /, *, dry_run: bool = False) -> None:
    """Delete stored results that newer code has replaced. Undoing an edit then recomputes.

    Parameters
    ----------
    folder
        A run's folder.
    dry_run
        Only say what would go.
    """
    import simstudy

    cleaning = simstudy.clean(folder, dry_run=dry_run)
    for method, count in cleaning.replaced.items():
        print(f"{method}: {count:,} replaced results")
    verb = "Would delete" if dry_run else "Deleted"
    print(f"{verb} {len(cleaning.files):,} file(s), {cleaning.nbytes / 1e6:,.1f} MB.")

"""`simstudy export`."""

from pathlib import Path
from typing import Literal

from simstudy.errors import InputError


def export(
    source: str,
    step: str,
    /,
    *,
    out: Path,
    format: Literal["csv", "parquet", "stata"] = "csv",
    conditions: str | None = None,
    replications: str | None = None,
    seed: int | None = None,
    study: str | None = None,
) -> None:
    """Write the data sets that a step generates, with an index. No method is run.

    Parameters
    ----------
    source
        A run's folder; or a study's file, as for `simstudy run`.
    step
        The name of the function that makes the data.
    out
        The folder for the files and index.csv.
    format
        Of the data files.
    conditions
        Such as "n=10,20 model=probit". By default, all.
    replications
        How many; or which, numbered from 0, as in 100-199 or 3,17. By default, all.
    seed
        For a study's file. By default its own, or that of its results.
    study
        The study's file, if it has moved since the run.
    """
    from simstudy.loading import load
    from simstudy.store.store import Store

    folder, file = None, source
    if Path(source).is_dir():
        folder = Path(source)
        file = study or Store(folder).read_manifest().file or ""
        if not study and not Path(file).is_file():
            cause = f"The study's file is no longer at {file}" if file else "The run had no file"
            raise InputError(f"{cause}. Give it with --study, or use study.export(...) in Python.")
    load(file).export(
        step,
        out,
        format=format,
        conditions=conditions,
        replications=replications,
        seed=seed,
        results=folder,
    )

"""Merge and tidy the folders that runs leave."""

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from simstudy.errors import InputError, UnfinishedError
from simstudy.options import Folder
from simstudy.results import Results, open
from simstudy.store.clean import find_obsolete
from simstudy.store.merge import merge_stores
from simstudy.store.store import Store


class Cleaning(NamedTuple):
    """What `clean` deleted, or would delete.

    Attributes
    ----------
    replaced
        How many results of each method those files held.
    """

    files: list[Path]
    nbytes: int
    replaced: Mapping[str, int]


def merge(folders: Iterable[Folder], out: Folder, *, study: Any = None) -> Results:
    """Join shards or other runs of one study in `out`, and write the outputs there.

    The folders are left as they are; `out` may be one of them. If anything is missing, the results
    are not `finished`. A `study` is needed only for custom measures.
    """
    paths = [Path(folders)] if isinstance(folders, str | os.PathLike) else list(map(Path, folders))
    if not paths:
        raise InputError("Name the folders to merge, as in: simstudy merge shard-* --out whole")
    for path in merge_stores(paths, Path(out)):
        warnings.warn(f"{path} is damaged, and was left out.", stacklevel=2)
    if files := Store(Path(out)).scan().files_in_conflict():
        warnings.warn(
            f"The runs read different versions of {', '.join(files)}. Only the results of the "
            "latest are shown.",
            stacklevel=2,
        )
    try:
        results = open(out, study)
        problems = results.report()
    except InputError as error:
        raise UnfinishedError(f"The folders are merged. {error}") from error
    for problem in problems:
        warnings.warn(f"Left out: {problem}", stacklevel=2)
    return results


def clean(folder: Folder, *, dry_run: bool = False) -> Cleaning:
    """Delete stored results that newer code has replaced. Undoing an edit then recomputes."""
    files, replaced = find_obsolete(Store(Path(folder)))
    cleaning = Cleaning(files, sum(path.stat().st_size for path in files), dict(replaced))
    if not dry_run:
        for path in files:
            path.unlink(missing_ok=True)
    return cleaning

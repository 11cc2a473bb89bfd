"""Which draws to export: those of a run, or those that a run of the study would make."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from simstudy.arrays import IntArray
from simstudy.design.spellings import History
from simstudy.errors import InputError
from simstudy.options import Folder
from simstudy.solving.asked import is_of_a_search, read_question
from simstudy.store.store import Store


class Source(NamedTuple):
    """Which draws to export.

    Attributes
    ----------
    counts
        Each condition's replications, unless others are chosen or a `store` has its own.
    store
        That of a run whose very data are wanted.
    """

    seed: int
    history: History
    counts: IntArray
    store: Store | None


def find_source(
    results: Folder | None,
    seed: int | None,
    usual_out: Path,
    usual_seed: int | None,
    counts: IntArray,
) -> Source:
    """The run in `results`; or else the study as it is now, which follows any run with its seed."""
    if results is not None:
        return _of_a_run(Path(results), seed, counts)
    store = Store(usual_out)
    stored = store.read_manifest() if store.manifest_path.exists() else None
    seeds = [seed, usual_seed, None if stored is None else stored.seed]
    if (seed := next((each for each in seeds if each is not None), None)) is None:
        raise InputError(
            "The study has no seed, and has not been run. Give --seed, and the same to its run."
        )
    if stored is not None and stored.seed == seed:
        most = np.full(len(counts), stored.replications.max())
        counts = stored.replications if len(stored) == len(counts) else most
    return Source(seed, store.scan().history(seed), counts, None)


def _of_a_run(folder: Path, seed: int | None, counts: IntArray) -> Source:
    store = Store(folder)
    stored = store.read_manifest()
    if (asked := read_question(store)) is not None and is_of_a_search(stored, asked):
        raise InputError(
            f'{folder} holds a search for "{asked.setting}", and no run to export from. Give the '
            f'study the values of "{asked.setting}" that you want, and export from its file with '
            f"--seed {stored.seed}. That gives the data that the search had at those values."
        )
    if seed not in (None, stored.seed):
        raise InputError(f"The run in {folder} had the seed {stored.seed}. Leave out --seed.")
    return Source(stored.seed, store.scan().history(stored.seed), counts, store)

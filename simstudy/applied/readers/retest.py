"""A second administration, matched with the first person by person."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from simstudy.applied.readers.cells import as_list, key, listing
from simstudy.applied.readers.options import Reading
from simstudy.applied.readers.people import read_people
from simstudy.applied.readers.reader import TableSource
from simstudy.applied.readers.responses import Responses, item_columns, score_answers
from simstudy.applied.readers.sheet import Sheet
from simstudy.arrays import FloatArray
from simstudy.errors import InputError

_MOST_ANSWERS = 11  # a column with more values, all different, is no item


@dataclass(frozen=True, eq=False)
class RetestScores:
    """The second answers of the first administration's people, in their order and coding."""

    source: str
    item_scores: FloatArray  # (person, item), NaN where there is no answer
    notes: tuple[str, ...]


def read_retest(source: TableSource, first: Responses, reading: Reading) -> RetestScores:
    """People are matched by id, or else by row."""
    same = replace(reading, items=first.items, id=first.id, reverse=(), sheet=None, weights=None)
    if reading.weights is not None:  # the first file's hold for both
        same = replace(same, ignore=[reading.weights, *as_list(reading.ignore)])
    people = read_people(source, same, name="the retest")
    later = score_answers(people, item_columns(people, same), same)
    if first.id is None:
        if later.id is not None:
            raise InputError(
                f"{later.source} has a row for each answer, so it cannot be matched by row. "
                "Name the column that identifies people in both files with --id."
            )
        _check_same_rows(first.sheet, later.sheet)
    scores = later.item_scores()
    for name, total in first.reversed_from.items():
        scores[:, first.items.index(name)] = total - scores[:, first.items.index(name)]
    scale = np.concatenate(first.scores)
    if (outside := ((scores < scale.min()) | (scores > scale.max())).any(axis=0)).any():
        raise InputError(
            f"{later.source}: {listing(np.array(later.items)[outside])} have answers outside those "
            f"of {first.source}. Code both files alike, and name missing codes with --missing."
        )
    rows = pd.Index(later.persons).get_indexer(first.persons)
    matched = np.where(rows[:, None] >= 0, scores[rows], np.nan)
    notes = list(people.notes)
    if strangers := len(scores) - int((~np.isnan(matched)).any(axis=1).sum()):
        notes.append(f"Rows of the retest with no match or no answers: {strangers:,}.")
    return RetestScores(later.source, matched, tuple(notes))


def _check_same_rows(first: Sheet, second: Sheet) -> None:
    """With no --id people are matched by row, so nothing may suggest another order."""
    advice = "Name the column that identifies people with --id."
    if first.positions[-1] != second.positions[-1]:
        raise InputError(
            f"{first.source} has {first.positions[-1]} rows and {second.source} has "
            f"{second.positions[-1]}, so they cannot be matched by row. {advice}"
        )
    for column in first.columns:
        identifies = len(set(column.labels)) == len(column.codes) > _MOST_ANSWERS
        if identifies and column.name in second:
            ours, theirs = column.texts().tolist(), second[column.name].texts().tolist()
            if ours != theirs and len(set(map(key, ours)) & set(map(key, theirs))) > len(ours) / 2:
                raise InputError(f"{column.place} is in another order in the retest. {advice}")

"""A table with a row for each answer, turned into one with a row for each person."""

import numpy as np

from simstudy.errors import InputError
from simstudy.files.cells import listing
from simstudy.files.sheet import Column, Sheet

_ANSWER_NAMES = ("score", "response", "answer", "choice")
_MOST_CELLS = 10**9  # people x items


def is_long(sheet: Sheet) -> bool:
    return "item" in sheet


def widen(sheet: Sheet, id: str) -> Sheet:
    """The column `id` and one column for each item. Messages still give the long table's rows."""
    person, item = sheet[id], sheet["item"]
    answer = sheet[next((name for name in _ANSWER_NAMES if name in sheet), "score")]
    for column in (person, item):
        column.refuse(column.blank, ". Every row needs a person and an item.")
    (persons, who), (items, what) = person.levels(), item.levels()
    if len(persons) * len(items) > _MOST_CELLS:
        raise InputError(
            f"{sheet.source} has {len(persons):,} people and {len(items):,} items, and their "
            f"product may be {_MOST_CELLS:,} at most. Split the people among several files."
        )

    everyone = np.arange(len(persons))
    columns = [Column(sheet.source, person.name, persons, everyone, everyone + 1)]
    labels = (*answer.labels, "")
    by_item = np.split(np.argsort(what, kind="stable"), np.cumsum(np.bincount(what))[:-1])
    for name, own in zip(items, by_item, strict=True):
        rows = np.zeros(len(persons), dtype=np.int32)
        rows[who[own]] = sheet.rows[own]
        if np.count_nonzero(rows) < len(own):
            twice = np.bincount(who[own]).argmax()
            raise InputError(
                f'{sheet.source}: person "{persons[twice]}" has item "{name}" in rows '
                f"{listing(sheet.rows[own[who[own] == twice]])}. Keep one of them."
            )
        used, given = np.unique(answer.codes[own], return_inverse=True)
        codes = np.full(len(persons), len(used), dtype=np.min_scalar_type(len(used)))
        codes[who[own]] = given
        kept = [*used, -1] if len(own) < len(persons) else used
        columns.append(Column(sheet.source, name, tuple(labels[i] for i in kept), codes, rows))
    return Sheet(sheet.source, tuple(columns))

"""A table with a row for each answer, turned into one with a row for each person."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from simstudy.applied.readers.cells import NameList, key, listing
from simstudy.applied.readers.sheet import Sheet, SheetColumn
from simstudy.arrays import IntArray
from simstudy.errors import InputError

# The last of each are what pandas' melt and tidyr's pivot_longer write.
_ITEM_NAMES = ("item", "item_id", "itemid", "item id", "item_name", "question", "variable", "name")
_SCORE_NAMES = ("score",)
_ANSWER_NAMES = ("response", "answer", "choice", "resp", "value")
_MOST_CELLS = 10**9  # people x items


def long_columns(
    sheet: Sheet, stated: NameList | None, person: SheetColumn | None, has_choices: bool
) -> tuple[SheetColumn, SheetColumn] | None:
    """The column of items and the column of answers, or None if a row is a person."""
    if stated is not None:
        if len(columns := sheet.select(stated)) != 2:
            raise InputError(
                "--long takes two columns: that of the items, and that of the answers."
            )
        return columns[0], columns[1]
    items = [sheet[name] for name in _ITEM_NAMES if name in sheet]
    names = _ANSWER_NAMES + _SCORE_NAMES if has_choices else _SCORE_NAMES + _ANSWER_NAMES
    answers = [sheet[name] for name in names if name in sheet]
    if "item" in sheet and not answers:
        raise InputError(
            f'{sheet.source} has a column "item", but no column "score". If it has a row for each '
            "answer, name the column of answers, as in --long item correct. If not, rename it."
        )
    # A wide table may have a "name" and a "score" too, but its names and people do not recur.
    if "item" in sheet or (items and answers and person and _recurs(person) and _recurs(items[0])):
        return items[0], answers[0]
    return None


def _recurs(column: SheetColumn) -> bool:
    return len(column.labels) < 0.75 * len(column.codes)


def widen(
    sheet: Sheet,
    person: SheetColumn,
    item: SheetColumn,
    answer: SheetColumn,
    personal: Sequence[SheetColumn],
) -> Sheet:
    """The columns `person` and `personal`, and one for each item.

    Messages still give the long table's rows.
    """
    for column in (person, item):
        column.refuse(column.blank, ". Every row needs a person and an item.")
    (persons, who), (items, what) = person.ids(), item.levels()
    if len(persons) * len(items) > _MOST_CELLS:
        raise InputError(
            f"{sheet.source} has {len(persons):,} people and {len(items):,} items, and their "
            f"product may be {_MOST_CELLS:,} at most. Split the people among several files."
        )

    everyone = np.arange(len(persons))
    columns = [SheetColumn(sheet.source, person.name, persons, everyone, everyone + 1)]
    columns += [_for_each_person(column, persons, who) for column in personal]
    labels = (*answer.labels, "")
    by_item = np.split(np.argsort(what, kind="stable"), np.cumsum(np.bincount(what))[:-1])
    for position in _natural_order(items):
        name, own = items[position], by_item[position]
        rows = np.zeros(len(persons), dtype=np.int32)
        rows[who[own]] = sheet.rows[own]
        if np.count_nonzero(rows) < len(own):
            twice = np.bincount(who[own]).argmax()
            raise InputError(
                f'{sheet.source}: person "{persons[twice]}" has item "{name}" in rows '
                f"{listing(sheet.rows[own[who[own] == twice]])}. Keep one of them, or one occasion."
            )
        used, given = np.unique(answer.codes[own], return_inverse=True)
        codes = np.full(len(persons), len(used), dtype=np.min_scalar_type(len(used)))
        codes[who[own]] = given
        kept = [*used, -1] if len(own) < len(persons) else used
        columns.append(SheetColumn(sheet.source, name, tuple(labels[i] for i in kept), codes, rows))

    note = (
        f'{Path(sheet.source).name} has a row for each answer: of "{person.name}", '
        f'to "{item.name}", in "{answer.name}".'
    )
    if unused := [c.name for c in sheet.columns if c not in (person, item, answer, *personal)]:
        note += f" Not used: {listing(unused)}."
    return Sheet(sheet.source, tuple(columns), (*sheet.notes, note))


def _for_each_person(column: SheetColumn, persons: Sequence[str], who: IntArray) -> SheetColumn:
    """A column such as the group, which a person's rows must agree on, where they are filled."""
    names, levels = column.levels()
    filled = np.flatnonzero(levels >= 0)
    own, rows = np.full(len(persons), -1), np.zeros(len(persons), dtype=int)
    rows[who] = column.rows
    own[who[filled]], rows[who[filled]] = levels[filled], column.rows[filled]
    if len(differing := filled[own[who[filled]] != levels[filled]]):
        row, person = differing[0], who[differing[0]]
        raise InputError(
            f'{column.place}: person "{persons[person]}" has "{names[levels[row]]}" in row '
            f'{column.rows[row]} and "{names[own[person]]}" in row {rows[person]}. Give each '
            "person one value, and an id of their own."
        )
    used, codes = np.unique(own, return_inverse=True)
    return replace(column, labels=tuple((*names, "")[i] for i in used), codes=codes, rows=rows)


def _natural_order(items: Sequence[str]) -> list[int]:
    """With q2 before q10 however the rows are sorted, so that a range q1:q9 means those nine."""
    stems: dict[str, int] = {}

    def place(position: int) -> tuple[int, list[int]]:
        stem = re.split(r"\d", key(items[position]))[0]
        numbers = [int(digits) for digits in re.findall(r"\d{1,18}", items[position])]
        return stems.setdefault(stem, len(stems)), numbers

    return sorted(range(len(items)), key=place)

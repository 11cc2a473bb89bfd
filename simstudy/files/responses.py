"""People's answers to items, from a sheet with a row for each person."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.arrays import FloatArray, IntArray
from simstudy.errors import InputError
from simstudy.files.cells import Names, key, listing
from simstudy.files.columns import find_items, observed_scores, refuse_stray_codes
from simstudy.files.options import AS_FOUND, Reading
from simstudy.files.reader import Source, read_sheet
from simstudy.files.sheet import Column, Sheet
from simstudy.irt.items import LARGEST_SCORE, MISSING, MOST_CATEGORIES, Items


@dataclass(frozen=True, eq=False)
class Responses:
    """Answers as categories from 0, with the score that each category has in the user's coding."""

    source: str
    items: tuple[str, ...]
    categories: NDArray[np.int8]  # (person, item), MISSING where there is no answer
    scores: tuple[IntArray, ...]  # for each item; after reversing
    persons: NDArray[Any]  # the ids, or else 1, 2, ...
    group_names: tuple[str, ...]  # empty without groups
    groups: IntArray  # each person's index into `group_names`, or 0
    weights: IntArray | None  # how many people each row stands for, from 1; None for one each
    reversed_from: dict[str, int]  # for a reversed item, what its answers were subtracted from
    notes: tuple[str, ...]  # what was assumed, left out or recoded
    sheet: Sheet  # every column, with a row for each of `persons`

    def item_scores(self) -> FloatArray:
        """The answers (person, item) in the user's coding, NaN where there is none."""
        columns = zip(self.scores, self.categories.T, strict=True)
        return np.array([np.append(scores, np.nan)[answers] for scores, answers in columns]).T


def read_responses(
    source: "Source | Sheet",
    reading: Reading = AS_FOUND,
    *,
    group: str | None = None,
    bank: Items | None = None,
    categories: Sequence[int] | None = None,
    name: str = "the data",
) -> Responses:
    """Read a table with a row for each person and a column for each item.

    Parameters
    ----------
    group
        The column of groups. People with no group are left out.
    bank
        Items whose names and category scores the answers must follow. Without one, an item's
        categories are the scores that occur.
    categories
        The scores that the user declares every item to have, whether they occur or not.
    """
    sheet = source if isinstance(source, Sheet) else read_sheet(source, name=name)
    items, id, missing, reverse = reading.items, reading.id, reading.missing, reading.reverse
    persons = sheet.positions if id is None else _ids(sheet[id])
    codes = split_codes(missing)
    notes = list(sheet.notes)
    if reading.weights is not None:
        counted = _counts(sheet[reading.weights]) > 0
        sheet, persons = sheet.take(counted), persons[counted]
    group_names: tuple[str, ...] = ()
    groups: IntArray = np.zeros(len(persons), dtype=int)
    if group is not None:
        group_names, groups = _groups(sheet[group].without(codes))
        if not (grouped := groups >= 0).all():
            notes.append(f'Left out for having no "{sheet[group].name}": {(~grouped).sum()} rows.')
            sheet, persons, groups = sheet.take(grouped), persons[grouped], groups[grouped]

    reserved = [sheet[each] for each in (id, group, reading.weights) if each is not None]
    offered = sheet.columns if items is None else sheet.select(items)
    columns = [column.without(codes) for column in offered if column not in reserved]
    if items is None:
        columns, left_out = find_items(columns) if bank is None else _in_bank(sheet, columns, bank)
        notes += left_out
    if not columns:
        raise InputError(f"{sheet.source}: no items were chosen. Name some with --items.")

    if bank is None and categories is not None:
        names, scores = [column.name for column in columns], _as_declared(columns, categories)
    elif bank is None:
        names, scores = [column.name for column in columns], _scores_in_use(columns)
    else:
        names, scores = _scores_in_bank(columns, bank)
    ranges = [(own[0], own[-1]) for own in scores if len(own)]
    reversed_from = {}
    for position in _positions(sheet.select(reverse), columns):
        if len(own := scores[position]):
            total = own[0] + own[-1] if bank is not None else sum(_scale_of(own, ranges))
            columns[position] = _reversed(columns[position], total)
            scores[position] = own if bank is not None else total - own[::-1]
            reversed_from[names[position]] = int(total)
            notes.append(f"{names[position]} is reversed: its score is {total} minus the answer.")

    by_item = np.empty((len(columns), len(persons)), dtype=np.int8)
    for answers, column, own in zip(by_item, columns, scores, strict=True):
        of_label = _categories_of_labels(column, own)
        if np.array_equal(of_label, np.arange(len(of_label))):
            answers[:] = column.codes  # the usual case, and ten times quicker than a look-up
        else:
            of_label.take(column.codes, out=answers, mode="clip")
    return Responses(
        source=sheet.source,
        items=tuple(names),
        categories=np.ascontiguousarray(by_item.T),
        scores=tuple(scores),
        persons=persons,
        group_names=group_names,
        groups=groups,
        weights=None if reading.weights is None else _counts(sheet[reading.weights]),
        reversed_from=reversed_from,
        notes=tuple(notes),
        sheet=sheet,
    )


def split_codes(missing: Names | float) -> list[str]:
    codes = [missing] if isinstance(missing, str) or not isinstance(missing, Iterable) else missing
    return [part for code in codes for part in str(code).split(",")]


def _counts(column: Column) -> IntArray:
    values = column.values
    column.refuse(
        ~((values >= 0) & (values < np.inf) & (values == np.round(values))),
        ", but --weights takes numbers of people: whole numbers from 0.",
    )
    return values.astype(np.int64)[column.codes]


def _ids(column: Column) -> NDArray[Any]:
    column.refuse(np.array(column.labels, dtype=object) == "", ". Give everyone an id.")
    if len(set(column.labels)) < len(column.codes):
        ids = column.texts()
        repeated = Counter(ids).most_common(1)[0][0]
        raise InputError(
            f'{column.place}: "{repeated}" stands in rows {listing(column.rows[ids == repeated])}. '
            "Give each person one row, and an id of their own."
        )
    return column.texts()


def _groups(column: Column) -> tuple[tuple[str, ...], IntArray]:
    codes = (re.sub(r"^(-?\d+)[.,]0+$", r"\1", label) for label in column.labels)
    names, groups = column.relabel(column.meanings.get(code, code) for code in codes).levels()
    if not names:
        raise InputError(f"{column.place} is empty. Name a column that holds each person's group.")
    return names, groups


def _in_bank(sheet: Sheet, columns: list[Column], bank: Items) -> tuple[list[Column], list[str]]:
    known = set(map(key, bank.names))
    found = [column for column in columns if key(column.name) in known]
    if not found:
        raise InputError(
            f"{sheet.source} has no column named as an item of the parameters "
            f"({listing(bank.names, 4)}). Give the items the same names in both."
        )
    others = [column.name for column in columns if key(column.name) not in known]
    return found, [f"Not among the parameters, so left out: {listing(others)}."] if others else []


def _scores_in_use(columns: Sequence[Column]) -> list[IntArray]:
    scores = [observed_scores(column) for column in columns]
    refuse_stray_codes(columns, scores)
    for column, own in zip(columns, scores, strict=True):
        if len(own) > MOST_CATEGORIES or np.abs(own).max(initial=0) > LARGEST_SCORE:
            raise InputError(
                f"{column.place} holds {len(own)} different values from {own[0]:g} to {own[-1]:g}. "
                f"An item has at most {MOST_CATEGORIES}, within ±{LARGEST_SCORE}. "
                "Choose the items with --items."
            )
    return [own.astype(int) for own in scores]


def _as_declared(columns: Sequence[Column], categories: Sequence[int]) -> list[IntArray]:
    scores = np.unique(categories)
    for column in columns:
        observed_scores(column)
        column.refuse(
            ~column.blank & ~np.isin(column.values, scores),
            f", but the categories are {listing(scores)}.\n"
            'If {} means "no answer", add --missing {}.',
        )
    return [scores] * len(columns)


def _scores_in_bank(columns: Sequence[Column], bank: Items) -> tuple[list[str], list[IntArray]]:
    positions = {key(name): position for position, name in enumerate(bank.names)}
    names, scores = [], []
    for column in columns:
        if (position := positions.get(key(column.name))) is None:
            raise InputError(f"{column.place} has no item parameters. Add them, or leave it out.")
        own = bank.scores[position, : bank.n_categories[position]]
        observed_scores(column)
        column.refuse(
            ~column.blank & ~np.isin(column.values, own),
            f", but the item's parameters are for the scores {listing(own)}.\n"
            'If {} means "no answer", add --missing {}. If the answers are coded another way, '
            "state that in the parameters' columns score0, score1, ...",
        )
        names.append(bank.names[position])
        scores.append(own)
    return names, scores


def _positions(chosen: Sequence[Column], items: Sequence[Column]) -> list[int]:
    names = [column.name for column in items]
    for column in chosen:
        if column.name not in names:
            raise InputError(f"{column.place} is not among the items. Take it out of --reverse.")
    return [names.index(column.name) for column in chosen]


def _scale_of(scores: IntArray, ranges: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """The ends of an item's answer scale, which its answers need not reach.

    They are the test's, unless the item is one of several that have a clearly shorter scale.
    """
    own = scores[0], scores[-1]
    whole = min(low for low, _ in ranges), max(high for _, high in ranges)
    shorter = (whole[1] - whole[0]) - (own[1] - own[0]) > 1
    return own if shorter and ranges.count(own) > 2 else whole


def _reversed(column: Column, total: int) -> Column:
    return column.relabel(map(str, total - column.values))


def _categories_of_labels(column: Column, scores: IntArray) -> NDArray[np.int8]:
    category = {float(score): index for index, score in enumerate(scores)}
    column.refuse(
        ~column.blank & ~np.isin(column.values, scores),
        " once reversed, which is none of the item's scores. Take it out of --reverse.",
    )
    return np.array([category.get(value, MISSING) for value in column.values], dtype=np.int8)

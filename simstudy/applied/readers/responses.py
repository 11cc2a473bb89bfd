"""People's answers to items, as categories and scores."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.applied.readers.categories import NONE_DECLARED, DeclaredScales
from simstudy.applied.readers.cells import as_typed, choose, key, listing, split_codes
from simstudy.applied.readers.columns import (
    find_items,
    observed_scores,
    refuse_stray_codes,
    refuse_words,
)
from simstudy.applied.readers.options import AS_FOUND, Reading
from simstudy.applied.readers.people import People, read_people
from simstudy.applied.readers.reader import TableSource
from simstudy.applied.readers.sheet import Sheet, SheetColumn
from simstudy.arrays import FloatArray, IntArray
from simstudy.errors import InputError
from simstudy.irt.items import LARGEST_SCORE, MISSING, MOST_CATEGORIES, Items

_BLOCK = 30_000  # people
_MANY_AT_THE_TOP = 10  # people. With fewer, an item's answers may just have thinned out


@dataclass(frozen=True, eq=False)
class Responses:
    """Answers as categories from 0, with the score that each category has in the user's coding."""

    source: str
    items: tuple[str, ...]
    categories: NDArray[np.int8]  # (person, item), MISSING where there is no answer
    scores: tuple[IntArray, ...]  # for each item; after reversing
    id: str | None  # the column that names people
    persons: NDArray[Any]  # the ids, or else 1, 2, ...
    group_names: tuple[str, ...]  # empty without groups
    groups: IntArray  # each person's index into `group_names`, or 0
    weights: IntArray | None  # how many people each row stands for, from 1; None for one each
    reversed_from: dict[str, int]  # for a reversed item, what its answers were subtracted from
    notes: tuple[str, ...]  # what was assumed, left out or recoded
    sheet: Sheet  # every column and every person, also those who were left out

    def item_scores(self) -> FloatArray:
        """The answers (person, item) in the user's coding, NaN where there is none."""
        columns = zip(self.scores, self.categories.T, strict=True)
        return np.array([np.append(scores, np.nan)[answers] for scores, answers in columns]).T


def read_responses(
    source: TableSource,
    reading: Reading = AS_FOUND,
    *,
    group: str | None = None,
    bank: Items | None = None,
    declared: DeclaredScales = NONE_DECLARED,
) -> Responses:
    """Read a table with a row for each person, or for each answer.

    Parameters
    ----------
    group
        The column of groups. People with no group are left out.
    bank
        Items whose names and category scores the answers must follow. Without one, an item's
        categories are the scores that occur.
    declared
        The scores that the user declares the items to have, whether they occur or not.
    """
    people = read_people(source, reading, group=group, known_items=bank.names if bank else ())
    return responses_of(people, reading, bank, declared)


def responses_of(
    people: People, reading: Reading, bank: Items | None, declared: DeclaredScales
) -> Responses:
    """`read_responses`, for a table that has been read."""
    if bank is None:  # or else --ignore may be meant for the bank
        choose(people.column_names, reading.ignore, f"{people.sheet.source} has no column")
    columns = item_columns(people, reading)
    notes: list[str] = []
    if reading.items is None:
        columns, notes = find_items(columns) if bank is None else in_bank(people, columns, bank)
    return score_answers(people, columns, reading, notes, bank, declared)


def item_columns(people: People, reading: Reading) -> list[SheetColumn]:
    """The columns that may be items, with words scored and missing codes made blank."""
    codes, scores = split_codes(reading.missing), reading.label_scores
    return [column.scored(scores).without(codes) for column in people.offered]


def score_answers(
    people: People,
    columns: Sequence[SheetColumn],
    reading: Reading,
    notes: Sequence[str] = (),
    bank: Items | None = None,
    declared: DeclaredScales = NONE_DECLARED,
) -> Responses:
    """The answers in `columns`, checked, and reversed where `reading` says so."""
    sheet, columns, notes = people.sheet, list(columns), [*people.notes, *notes]
    if not columns:
        raise InputError(f"{sheet.source}: no items were chosen. Name some with --items.")
    refuse_words(columns)
    if bank is None:
        names = [column.name for column in columns]
        declared.check_names(sheet.source, [*names, *sheet.names])
        scores = _scores_without_bank(columns, declared)
    else:
        names, scores = _scores_in_bank(columns, bank)
    reversed_from, as_given = {}, list(scores)
    for position in _positions(sheet.select(reading.reverse), columns):
        if len(own := scores[position]):
            if bank is None and declared.of_item(names[position]) is None:
                total = sum(_scale_of(own, as_given, reading))
                _refuse_a_shorter_scale(columns[position], own, total, as_given, people)
            else:
                total = own[0] + own[-1]
            columns[position] = _reversed(columns[position], total)
            scores[position] = own if bank is not None else total - own[::-1]
            reversed_from[names[position]] = int(total)
            notes.append(f"{names[position]} is reversed: its score is {total} minus the answer.")

    return Responses(
        source=sheet.source,
        items=tuple(names),
        categories=_categories(columns, scores),
        scores=tuple(scores),
        id=people.id,
        persons=people.persons,
        group_names=people.group_names,
        groups=people.groups,
        weights=people.weights,
        reversed_from=reversed_from,
        notes=tuple(notes),
        sheet=people.whole_sheet,
    )


def in_bank(
    people: People, columns: list[SheetColumn], bank: Items
) -> tuple[list[SheetColumn], list[str]]:
    """The columns that the bank names, and a note on the others."""
    known = set(map(key, bank.names))
    found = [column for column in columns if key(column.name) in known]
    if not found:
        raise InputError(
            f"{people.sheet.source} has no column named as an item of the parameters "
            f"({listing(bank.names, 4)}). Give the items the same names in both."
        )
    others = [column.name for column in columns if key(column.name) not in known]
    return found, [f"Not among the parameters, so left out: {listing(others)}."] if others else []


def _scores_in_use(columns: Sequence[SheetColumn]) -> list[IntArray]:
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


def _scores_without_bank(
    columns: Sequence[SheetColumn], declared: DeclaredScales
) -> list[IntArray]:
    undeclared = [column for column in columns if declared.of_item(column.name) is None]
    in_use = iter(_scores_in_use(undeclared) if undeclared else [])
    scores = []
    for column in columns:
        if (own := declared.of_item(column.name)) is None:
            own = next(in_use)
        else:
            observed_scores(column)
            column.refuse(
                ~column.blank & ~np.isin(column.values, own),
                f", but the categories are {listing(own)}.\n"
                'If {} means "no answer", add --missing {}.',
            )
        scores.append(own)
    return scores


def _scores_in_bank(
    columns: Sequence[SheetColumn], bank: Items
) -> tuple[list[str], list[IntArray]]:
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


def _positions(chosen: Sequence[SheetColumn], items: Sequence[SheetColumn]) -> list[int]:
    names = [column.name for column in items]
    for column in chosen:
        if column.name not in names:
            raise InputError(f"{column.place} is not among the items. Take it out of --reverse.")
    return [names.index(column.name) for column in chosen]


def _scale_of(own: IntArray, scores: Sequence[IntArray], reading: Reading) -> tuple[int, int]:
    """The ends of an item's answer scale, which its answers need not reach.

    They are the test's, unless the item is one of several that have a clearly shorter scale.
    """
    ranges = [(each[0], each[-1]) for each in scores if len(each)]
    if labelled := reading.label_scores.values():  # they give the scale's ends, chosen or not
        ranges.append((min(labelled), max(labelled)))
    ends = own[0], own[-1]
    whole = min(low for low, _ in ranges), max(high for _, high in ranges)
    shorter = (whole[1] - whole[0]) - (ends[1] - ends[0]) > 1
    return ends if shorter and ranges.count(ends) > 2 else whole


def _refuse_a_shorter_scale(
    column: SheetColumn, own: IntArray, total: int, scores: Sequence[IntArray], people: People
) -> None:
    """Refuse to reverse on the others' scale an item whose answers stop short of it abruptly."""
    top = max(each.max(initial=own[-1]) for each in scores)
    at_own_top = (column.values == own[-1])[column.codes]
    n_at_own_top = at_own_top.sum() if people.weights is None else people.weights @ at_own_top
    if own[-1] < top and own[0] + own[-1] != total and n_at_own_top >= _MANY_AT_THE_TOP:
        shorter, same = (
            as_typed([f"{column.name}={','.join(map(str, scale))}"])
            for scale in (own, range(total - top, top + 1))
        )
        raise InputError(
            f"{column.place}: its answers stop at {own[-1]} and other items' at {top}, so "
            "--reverse cannot tell its scale. Reverse it in the file, or give fit or consistency "
            f"--categories {shorter} if its scale is shorter, and --categories {same} if not."
        )


def _reversed(column: SheetColumn, total: int) -> SheetColumn:
    return column.relabel(map(str, total - column.values))


def _categories(columns: Sequence[SheetColumn], scores: Sequence[IntArray]) -> NDArray[np.int8]:
    """The answers (person, item), turned from columns to rows in blocks, to spare memory."""
    tables = [_categories_of_labels(*pair) for pair in zip(columns, scores, strict=True)]
    categories = np.empty((len(columns[0].codes), len(columns)), dtype=np.int8)

    def fill(start: int) -> None:
        block = slice(start, start + _BLOCK)
        by_item = np.empty(categories[block].shape[::-1], dtype=np.int8)
        for answers, column, of_label in zip(by_item, columns, tables, strict=True):
            if of_label.tolist() == list(range(len(of_label))):
                answers[:] = column.codes[block]  # the usual case, ten times quicker than a look-up
            else:
                of_label.take(column.codes[block], out=answers, mode="clip")
        categories[block] = by_item.T

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(fill, range(0, len(categories), _BLOCK)))
    return categories


def _categories_of_labels(column: SheetColumn, scores: IntArray) -> NDArray[np.int8]:
    category = {float(score): index for index, score in enumerate(scores)}
    column.refuse(
        ~column.blank & ~np.isin(column.values, scores),
        " once reversed, which is none of the item's scores. Take it out of --reverse.",
    )
    return np.array([category.get(value, MISSING) for value in column.values], dtype=np.int8)

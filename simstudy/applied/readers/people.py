"""Who is in a table of responses: their ids, their groups, and how many each row stands for."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.applied.readers.cells import NameList, as_typed, key, listing, split_codes
from simstudy.applied.readers.columns import USUAL_CATEGORIES, spaced
from simstudy.applied.readers.counts import read_counts, refuse_unnamed_counts
from simstudy.applied.readers.long_format import long_columns, widen
from simstudy.applied.readers.options import Reading
from simstudy.applied.readers.reader import TableSource, read_sheet
from simstudy.applied.readers.sheet import Sheet, SheetColumn
from simstudy.arrays import IntArray
from simstudy.errors import InputError

_WHO = (
    "person|participant|subject|subj|respondent|student|pupil|patient|examinee|candidate|child"
    "|client|user|record|response|case"
)
_PERSON_ID = re.compile(rf"(({_WHO}|p|s)[\W_]?)?id|({_WHO})[\W_]?(no|nr|number|code)|mrn")
_PERSON = re.compile(rf"{_WHO}|studyid|e-?mail.*|.+[\W_]id")  # an id only if it has many values
_NO_PERSON = re.compile(
    r"response|(site|school|class(room)?|teacher|clinic|cent(er|re)|cluster|group|household|family"
    r"|country|district|rater|interviewer|therapist|form|booklet|test|item|question)[\W_]id"
)


@dataclass(frozen=True, eq=False)
class People:
    """A table of responses with a row for each person, whose answers are still to be scored."""

    sheet: Sheet
    whole_sheet: Sheet  # also with those who have no group, or a weight of 0
    offered: Sequence[SheetColumn]  # those that --items names, or else all that may be items
    versus: Sequence[SheetColumn]  # a second screener's items, which are not among those offered
    id: str | None
    persons: NDArray[Any]
    group_names: tuple[str, ...]
    groups: IntArray
    weights: IntArray | None
    column_names: list[str]  # with those of a long table
    notes: tuple[str, ...]


def read_people(
    source: TableSource,
    reading: Reading,
    *,
    group: str | None = None,
    keeps_ungrouped: bool = False,
    diagnosis: str | None = None,
    versus: NameList = (),
    known_items: Collection[str] = (),
    finds_id: bool = False,
    has_choices: bool = False,
    name: str = "the data",
) -> People:
    """Read a table with a row for each person, or for each answer.

    Parameters
    ----------
    group, keeps_ungrouped
        The column of groups. People with no group are left out, or else kept with the group -1.
    diagnosis, versus
        A column about each person, and a second screener's items. Neither is offered as an item.
    known_items
        The items that another file names.
    finds_id
        Whether a column "person" or "id", or a DataFrame's index, names people with no --id.
    has_choices
        Whether the answers are to be scored with a key.
    name
        What messages call a DataFrame.
    """
    table = read_sheet(source, name=name, encoding=reading.encoding, sheet=reading.sheet)
    _refuse_fixed_width(table)
    personal = [each for each in (group, reading.weights, diagnosis) if each is not None]
    sheet, id = _with_person_rows(table, reading, personal, has_choices)
    notes = list(sheet.notes)

    chosen = [] if reading.items is None else sheet.select(reading.items)
    known = set(map(key, known_items))
    ignored = _ignored(sheet, reading, known, notes)
    if id is None and finds_id:
        index = getattr(getattr(source, "index", None), "name", None)  # a DataFrame's
        usual = [each for each in ("person", "id", index) if each is not None and each in sheet]
        if id := next((each for each in usual if sheet[each].name not in ignored), None):
            notes.append(f'People are named by the column "{sheet[id].name}".')
    set_aside = {sheet[each].name for each in (id, *personal, *ignored) if each is not None}
    second = [column.name for column in sheet.select(versus) if column.name not in set_aside]
    if both := [column.name for column in chosen if column.name in second]:
        raise InputError(
            f"{sheet.source}: --items and --versus both name {listing(both)}. Give each screener "
            "items of its own."
        )
    set_aside.update(second)
    others = [
        column
        for column in sheet.columns
        if column.name not in set_aside and column not in chosen and key(column.name) not in known
    ]
    if id is None:
        _refuse_repeated_people(others)
    if reading.weights is None:
        refuse_unnamed_counts(sheet, others)
    persons = sheet.positions if id is None else _ids(sheet[id])

    kept = np.ones(len(persons), dtype=bool)
    weights = None if reading.weights is None else read_counts(sheet[reading.weights])
    if weights is not None:
        kept &= weights > 0
        notes.append(f"{kept.sum():,} rows stand for {weights.sum():,} people.")
        if n_empty := (~kept).sum():
            notes.append(f"Left out for having a weight of 0: {n_empty:,} rows.")
    group_names: tuple[str, ...] = ()
    groups = np.zeros(len(persons), dtype=int)
    if group is not None:
        column = sheet[group].without(split_codes(reading.missing))
        group_names, groups[kept] = _groups(column.take(kept))
        if not keeps_ungrouped and (n_ungrouped := (groups < 0).sum()):
            notes.append(f'Left out for having no "{column.name}": {n_ungrouped} rows.')
            kept &= groups >= 0

    whole_sheet, sheet = sheet, sheet.take(kept)
    offered = sheet.names if reading.items is None else [column.name for column in chosen]
    return People(
        sheet=sheet,
        whole_sheet=whole_sheet,
        offered=[sheet[each] for each in offered if each not in set_aside],
        versus=[sheet[each] for each in second],
        id=id,
        persons=persons[kept],
        group_names=group_names,
        groups=groups[kept],
        weights=None if weights is None else weights[kept],
        column_names=[*table.names, *sheet.names],
        notes=tuple(notes),
    )


def _with_person_rows(
    sheet: Sheet, reading: Reading, personal: Sequence[str], has_choices: bool
) -> tuple[Sheet, str | None]:
    """The sheet, widened if it is long; and the column of ids, which a long one must have."""
    if reading.id is not None:
        ids = [sheet[reading.id]]
    else:
        ids = [column for column in sheet.columns if _may_name_people(column)]
        # In a long table a person's id recurs, and one that does not is the answer's own.
        ids = [column for column in ids if len(column.labels) < len(column.codes)] or ids
        ids.sort(key=lambda c: (key(c.name) != "person", not _PERSON_ID.fullmatch(spaced(c.name))))
    long = long_columns(sheet, reading.long, ids[0] if ids else None, has_choices)
    if long is None:
        return sheet, reading.id
    if not (ids := [column for column in ids if column not in long]):
        raise InputError(
            f'{sheet.source} has a row for each answer, but no column "person". '
            "Name the column of people with --id."
        )
    return widen(sheet, ids[0], *long, [sheet[each] for each in personal]), ids[0].name


def _ignored(sheet: Sheet, reading: Reading, known: Collection[str], notes: list[str]) -> list[str]:
    """The columns that --ignore names. An item called d1 does not go with a bank's column d1."""
    names = [column.name for column in sheet.matching(reading.ignore)]
    if items := [name for name in names if key(name) in known]:
        notes.append(f"Kept in spite of --ignore, as another file names them: {listing(items)}.")
    if ignored := [name for name in names if name not in items]:
        notes.append(f"Ignored: {listing(ignored)}.")
    return ignored


def _may_name_people(column: SheetColumn) -> bool:
    name = spaced(column.name)
    named = _PERSON_ID.fullmatch(name) or _PERSON.fullmatch(name)
    return bool(named) and not _NO_PERSON.fullmatch(name)


def _refuse_repeated_people(columns: Sequence[SheetColumn]) -> None:
    """Refuse an id that repeats, although no --id has named its column."""
    ids = [column for column in columns if _PERSON_ID.fullmatch(spaced(column.name))]
    if not ids:
        ids = [c for c in columns if _may_name_people(c) and len(c.labels) > USUAL_CATEGORIES]
        if any(len(column.labels) == len(column.codes) for column in ids):
            return  # that one names people, so the others name what they belong to
    for column in ids:
        if len(set(column.labels)) < len(column.codes):
            otherwise = f" If it does not name people, add --ignore {as_typed([column.name])}"
            _refuse_repeats(column.take(~column.blank[column.codes]), otherwise)


def _refuse_repeats(column: SheetColumn, otherwise: str = "") -> None:
    if (n_ids := len(set(column.labels))) < len(column.codes):
        ids = column.texts()
        repeated = Counter(ids).most_common(1)[0][0]
        raise InputError(
            f'{column.place}: "{repeated}" stands in rows {listing(column.rows[ids == repeated])}, '
            f"and the {len(ids):,} rows hold {n_ids:,} ids. Give each person an id of their own, "
            "and one row: of several occasions, keep one. If there is a row for each answer, name "
            f"the columns of items and of answers with --long.{otherwise}"
        )


def _ids(column: SheetColumn) -> NDArray[Any]:
    column.refuse_formula_errors()
    column.refuse(np.array(column.labels, dtype=object) == "", ". Give everyone an id.")
    _refuse_repeats(column)
    return column.texts()


def _groups(column: SheetColumn) -> tuple[tuple[str, ...], IntArray]:
    codes = (re.sub(r"^(-?\d+)[.,]0+$", r"\1", label) for label in column.labels)
    names, groups = column.relabel(column.meanings.get(code, code) for code in codes).levels()
    if not names:
        raise InputError(f"{column.place} is empty. Name a column that holds each person's group.")
    return names, groups


def _refuse_fixed_width(sheet: Sheet) -> None:
    """Refuse a table whose answers stand side by side in one cell, as in 0110101."""
    if sum(len(column.labels) <= USUAL_CATEGORIES for column in sheet.columns) > 2:
        return
    for column in sheet.columns:
        strings = column.labels[:100]
        # Ids and times can look the same, but they end in more kinds of character.
        ends = "".join(text[-5:] for text in strings)
        is_answers = re.fullmatch(r"[0-9A-E.]+", ends) and len(set(ends)) < 8
        if len(strings) > 15 and len(ends) == 5 * len(strings) and is_answers:
            raise InputError(
                f'{sheet.source} seems to be fixed-width: "{strings[0][:40]}" has no separator '
                "between the answers. Give each answer a column of its own, under a header row. "
                "A spreadsheet's Text to Columns does that, as do read_fwf in pandas and in R."
            )

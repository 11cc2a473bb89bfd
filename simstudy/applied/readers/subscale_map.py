"""Which items make up each subscale, and which choices are right."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from simstudy.applied.readers.cells import as_typed, key, listing, to_number
from simstudy.applied.readers.options import Reading
from simstudy.applied.readers.reader import TableSource, read_sheet
from simstudy.applied.readers.sheet import Sheet, SheetColumn
from simstudy.errors import InputError

Listing: TypeAlias = "TableSource | Mapping[Any, Any]"

# Columns that would change the scores, and that nothing here obeys.
_ABOUT_SCORING = re.compile(r"weights?|points|marks|(subscale|key)[ ._]?\d+|alt.*key")
_ABOUT_REVERSING = re.compile(r"(is_)?revers.*|direction|keying")
_FORMS = ("form", "version", "booklet")
_SEVERAL = re.compile(r"\s*[,;/|+&]\s*| or | and ")


@dataclass(frozen=True)
class SubscaleMap:
    """Items go by `cells.key` of their names."""

    source: str
    items: dict[str, str]  # every item in the map, and how it is spelt there
    subscales: dict[str, set[str]]
    max_scores: dict[str, float]  # where the map states them
    notes: tuple[str, ...]


@dataclass(frozen=True)
class AnswerKey:
    source: str
    items: dict[str, str]
    right: dict[str, set[str | float]]  # for the items that have a key
    notes: tuple[str, ...]

    def is_right(self, column: SheetColumn) -> list[bool]:
        """For each of the column's labels."""
        column.refuse_formula_errors()
        given, right = [choice(label) for label in column.labels], self.right[key(column.name)]
        singles = {each for each in given if not _parts(each)[1:]}
        for text in right.difference(given):
            if _parts(text)[1:] and set(_parts(text)) & singles and singles == set(given):
                raise InputError(
                    f'{self.source}: the key of "{column.name}" is "{text}", but everyone gave '
                    "one choice. Give the item a row for each right choice."
                )
        return [each in right for each in given]


NO_KEY = AnswerKey("", {}, {}, ())


def read_subscale_map(source: Listing, reading: Reading) -> SubscaleMap:
    """Read the columns item and subscale, and max_score if it is there.

    An item has a row for each of its subscales. A mapping gives each subscale's list of items, or
    each item's subscale.
    """
    if isinstance(source, Mapping):
        pairs = [
            pair
            for name, value in source.items()
            for pair in ([(item, name) for item in value] if _is_list(value) else [(name, value)])
        ]
        source = _frame(pairs, "subscale")
    sheet = _read(source, reading, "subscale", "the subscale map")
    items = _item_names(sheet["item"])
    names, levels = sheet["subscale"].levels()
    if not names:
        raise InputError(f"{sheet['subscale'].place} is empty. Name each item's subscale.")
    known = set(map(key, names))
    lists = [_SEVERAL.split(key(label)) for label in sheet["subscale"].labels]
    sheet["subscale"].refuse(
        np.array([len(parts) > 1 and known.issuperset(parts) for parts in lists]),
        ", which names several subscales. Give the item a row for each.",
    )
    keys = np.array([key(item) for item in items], dtype=object)
    limits = sheet["max_score"].numbers() if "max_score" in sheet else np.full(len(keys), np.nan)
    return SubscaleMap(
        sheet.source,
        dict(zip(keys, items, strict=True)),
        {name: set(keys[levels == level]) for level, name in enumerate(names)},
        {item: limit for item, limit in zip(keys, limits, strict=True) if not np.isnan(limit)},
        sheet.notes,
    )


def read_answer_key(source: Listing, reading: Reading) -> AnswerKey:
    """Read the columns item and key. An item has a row for each right choice.

    An item with a blank key is taken to be scored already.
    """
    if isinstance(source, Mapping):
        pairs = [
            (item, right)
            for item, value in source.items()
            for right in (value if _is_list(value) else [value])
        ]
        source = _frame(pairs, "key")
    sheet = _read(source, reading, "key", "the key")
    items, keys = _item_names(sheet["item"]), sheet["key"]
    keys.refuse_formula_errors()
    right: dict[str, set[str | float]] = {}
    for item, text, blank in zip(items, keys.texts(), keys.blank[keys.codes], strict=True):
        if not blank:
            right.setdefault(key(item), set()).add(choice(text))
    if not right:
        raise InputError(f"{keys.place} is empty. Give each item's right choice.")
    spellings, notes = {key(item): item for item in items}, sheet.notes
    if several := [spellings[item] for item, choices in right.items() if len(choices) > 1]:
        for form in sheet.matching(_FORMS):
            if len(form.levels()[0]) > 1 and form not in sheet.matching(reading.ignore):
                raise InputError(
                    f'{sheet.source}: "{several[0]}" has several keys, which may be for different '
                    f"forms. Give each form's items their own names, or add --ignore {form.name}"
                )
        notes += (f"Items with several right choices: {listing(several)}.",)
    return AnswerKey(sheet.source, spellings, right, notes)


def _read(source: TableSource, reading: Reading, second: str, name: str) -> Sheet:
    """A table with the columns item and `second`, and none that asks for other scoring."""
    sheet = read_sheet(source, expected=["item", second], name=name, encoding=reading.encoding)
    ignored = sheet.matching(reading.ignore)
    for column in sheet.columns:
        if column in ignored or column.blank.all() or (column.values == 1).all():
            continue
        otherwise = (
            f"or if it is not meant for this analysis, add --ignore {as_typed([column.name])}"
        )
        if _ABOUT_SCORING.fullmatch(key(column.name)):
            raise InputError(
                f"{column.place} would not be used. Items are not weighted, and an item has a row "
                f"for each subscale or right choice. Rewrite it so, {otherwise}"
            )
        if _ABOUT_REVERSING.fullmatch(key(column.name)) and not reading.reverse:
            raise InputError(f"{column.place} reverses nothing. Use --reverse, {otherwise}")
    return sheet


def _parts(answer: str | float) -> list[str | float]:
    """The choices in an answer such as "a, c" or "ac"."""
    if not isinstance(answer, str):
        return [answer]
    parts = list(answer) if re.fullmatch("[a-e]{2,4}", answer) else _SEVERAL.split(answer)
    return [choice(part) for part in parts]


def choice(text: str) -> str | float:
    """The form in which answers are compared: "b" is "B", and "2.0" is "2"."""
    number = to_number(text)
    return (key(text) or text) if np.isnan(number) else number


def _item_names(column: SheetColumn) -> list[str]:
    column.refuse(np.array(column.labels, dtype=object) == "", ". Name an item in every row.")
    return list(column.texts())


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _frame(pairs: list[tuple[Any, Any]], second: str) -> Any:
    import pandas as pd

    return pd.DataFrame(pairs, columns=["item", second], dtype=object)

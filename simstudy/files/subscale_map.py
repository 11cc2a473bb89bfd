"""Which items make up each subscale, and which choices are right."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from simstudy.errors import InputError
from simstudy.files.cells import key, to_number
from simstudy.files.reader import Source, read_sheet
from simstudy.files.sheet import Column

Listing: TypeAlias = "Source | Mapping[Any, Any]"


@dataclass(frozen=True)
class SubscaleMap:
    """Items go by `cells.key` of their names."""

    source: str
    items: dict[str, str]  # every item in the map, and how it is spelt there
    subscales: dict[str, set[str]]
    max_scores: dict[str, float]  # where the map states them


@dataclass(frozen=True)
class AnswerKey:
    source: str
    items: dict[str, str]
    right: dict[str, set[str | float]]  # for the items that have a key

    def is_right(self, column: Column) -> list[bool]:
        """For each of the column's labels."""
        return [choice(label) in self.right[key(column.name)] for label in column.labels]


def read_subscale_map(source: Listing) -> SubscaleMap:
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
    sheet = read_sheet(source, expected=["item", "subscale"], name="the subscale map")
    items = _item_names(sheet["item"])
    names, levels = sheet["subscale"].levels()
    if not names:
        raise InputError(f"{sheet['subscale'].place} is empty. Name each item's subscale.")
    keys = np.array([key(item) for item in items], dtype=object)
    limits = sheet["max_score"].numbers() if "max_score" in sheet else np.full(len(keys), np.nan)
    return SubscaleMap(
        sheet.source,
        dict(zip(keys, items, strict=True)),
        {name: set(keys[levels == level]) for level, name in enumerate(names)},
        {item: limit for item, limit in zip(keys, limits, strict=True) if not np.isnan(limit)},
    )


def read_answer_key(source: Listing) -> AnswerKey:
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
    sheet = read_sheet(source, expected=["item", "key"], name="the key")
    items, keys = _item_names(sheet["item"]), sheet["key"]
    right: dict[str, set[str | float]] = {}
    for item, text, blank in zip(items, keys.texts(), keys.blank[keys.codes], strict=True):
        if not blank:
            right.setdefault(key(item), set()).add(choice(text))
    if not right:
        raise InputError(f"{keys.place} is empty. Give each item's right choice.")
    return AnswerKey(sheet.source, {key(item): item for item in items}, right)


def choice(text: str) -> str | float:
    """The form in which answers are compared: "b" is "B", and "2.0" is "2"."""
    number = to_number(text)
    return (key(text) or text) if np.isnan(number) else number


def _item_names(column: Column) -> list[str]:
    column.refuse(np.array(column.labels, dtype=object) == "", ". Name an item in every row.")
    return list(column.texts())


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _frame(pairs: list[tuple[Any, Any]], second: str) -> Any:
    import pandas as pd

    return pd.DataFrame(pairs, columns=["item", second], dtype=object)

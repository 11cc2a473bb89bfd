"""A column that says how many people each row stands for."""

import re
from collections.abc import Sequence

import numpy as np

from simstudy.applied.readers.cells import as_typed, key
from simstudy.applied.readers.columns import USUAL_CATEGORIES, may_be_counts
from simstudy.applied.readers.sheet import Sheet, SheetColumn
from simstudy.arrays import IntArray
from simstudy.errors import InputError

_COUNT_NAMES = re.compile(r"freq(uency|uencies|s)?|counts?|n|f?weights?|wt|w")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]000")
_LARGEST_COUNT = 10**9
_ROWS_COMPARED = 5000


def read_counts(column: SheetColumn) -> IntArray:
    column.refuse_formula_errors()
    values = column.values
    column.refuse(
        ~((values >= 0) & (values <= _LARGEST_COUNT) & (values == np.round(values))),
        f", but --weights takes numbers of people: whole numbers from 0 to {_LARGEST_COUNT:,}. "
        "Sampling weights would give wrong standard errors.",
    )
    if any(label.isdigit() for label in column.labels):  # so these are no decimals
        column.refuse(
            np.array([bool(_THOUSANDS.fullmatch(label)) for label in column.labels]),
            ", written as if in thousands. Save the counts with no separator between the digits.",
        )
    if not values.any():
        raise InputError(f"{column.place} holds only zeros, so there are no people.")
    return values.astype(np.int64)[column.codes]


def refuse_unnamed_counts(sheet: Sheet, columns: Sequence[SheetColumn]) -> None:
    """Refuse a table of answer patterns, if one of `columns` seems to hold their counts."""
    candidates = [column for column in columns if may_be_counts(column) and _are_counts(column)]
    few_valued = [column for column in sheet.columns if len(column.labels) <= USUAL_CATEGORIES]
    named = [column for column in candidates if _COUNT_NAMES.fullmatch(key(column.name))]
    for column in named or sorted(candidates, key=lambda each: each.values.max())[-1:]:
        answers = [each for each in few_valued if each is not column]
        if answers and _counts_patterns(column, answers, is_named=bool(named)):
            name = as_typed([column.name])
            raise InputError(
                f"{column.place} looks like counts of people. If it is, add --weights {name}. "
                f"If not, add --ignore {name}, or if it is an item, name it in --items."
            )


def _are_counts(column: SheetColumn) -> bool:
    values = column.values
    return bool((values >= 0).all() and (values == np.round(values)).all() and values.max() > 1)


def _counts_patterns(column: SheetColumn, answers: Sequence[SheetColumn], is_named: bool) -> bool:
    """People would share patterns of answers. A table of counts lists each pattern once."""
    patterns = np.array([each.codes[:_ROWS_COMPARED] for each in answers], dtype=np.uint8)
    n_rows = patterns.shape[1]
    each_once = len({pattern.tobytes() for pattern in patterns.T}) == n_rows
    chance_alike = np.prod([np.square(np.bincount(codes) / n_rows).sum() for codes in patterns])
    if each_once and chance_alike * n_rows * (n_rows - 1) / 2 > 12:  # pairs expected to be alike
        return True
    if not is_named:
        return False
    # Body weights are never 1, and an item called "frequency" stays on the items' scale.
    is_weight = "w" in key(column.name)
    beyond_answers = column.values.max() > max(np.nan_to_num(c.values).max() for c in answers)
    return (each_once or beyond_answers) and not (is_weight and column.values.min() > 1)

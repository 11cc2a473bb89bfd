"""A table as a file format delivers it, and where in a file's rows the table starts."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from simstudy.applied.readers.cells import key, tidy, to_number
from simstudy.arrays import IntArray
from simstudy.errors import InputError

HEAD_ROWS = 50
"""The header is among this many rows."""

RawColumn: TypeAlias = tuple[object, Sequence[object], IntArray]
"""A column's name, its distinct cells, and each row's index into them."""


class RawTable(NamedTuple):
    columns: list[RawColumn]
    rows: IntArray
    notes: tuple[str, ...] = ()
    value_labels: Mapping[object, Mapping[float, str]] = {}


def encode(name: object, cells: Iterable[object]) -> RawColumn:
    distinct: dict[object, int] = {}
    codes = np.array([distinct.setdefault(cell, len(distinct)) for cell in cells], dtype=int)
    return name, list(distinct), narrow(codes, len(distinct))


def narrow(codes: IntArray, n_labels: int) -> IntArray:
    return codes.astype(np.min_scalar_type(n_labels))


def has_names(row: Sequence[object], expected: Sequence[str]) -> bool:
    return bool(expected) and set(map(key, expected)) <= set(map(key, row))


def find_header(path: Path, head: Sequence[Sequence[object]], expected: Sequence[str]) -> int:
    """The first row with the expected names, or else the first that is about as full as any."""
    counts = [sum(bool(tidy(cell)) for cell in row) for row in head]
    widest = max(counts, default=0)
    if not widest:
        raise InputError(f"{path} is empty. Check that it was saved whole.")
    named = [index for index, row in enumerate(head) if has_names(row, expected)]
    full = [
        index
        for index, count in enumerate(counts)
        # R and pandas leave the column of row names without a name.
        if count > widest * 2 / 3 or (0 < count == widest - 1 and not tidy(head[index][0]))
    ]
    index = (named or full)[0]
    if _is_data(head[index], head[index + 1 :]):
        raise InputError(
            f"{path}, row {index + 1}: the table starts with data. "
            "Add a first row that names the columns."
        )
    return index


def _is_data(row: Sequence[object], below: Sequence[Sequence[object]]) -> bool:
    """Items may be named by numbers, but not by ones that repeat or that are their own answers."""
    cells = {at: tidy(cell) for at, cell in enumerate(row) if tidy(cell)}
    numeric = {at: text for at, text in cells.items() if not np.isnan(to_number(text))}
    if len(numeric) <= len(cells) / 2:
        return False
    steps = np.diff([to_number(text) for text in numeric.values()])
    recur = [
        any(at < len(other) and tidy(other[at]) == text for other in below)
        for at, text in numeric.items()
    ]
    mostly_recur = sum(recur) > len(recur) / 2
    return len(set(numeric.values())) < len(numeric) or (mostly_recur and bool((steps < 0).any()))

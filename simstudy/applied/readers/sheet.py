"""A user's table, whatever it came from.

A column is kept as its distinct texts and an index into them. An item has a handful of distinct
answers however many people took it, so every check and conversion costs next to nothing.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simstudy.applied.readers.cells import (
    FORMULA_ERRORS,
    NameList,
    choose,
    is_blank,
    key,
    tidy,
    to_number,
)
from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.errors import InputError, suggest


@dataclass(frozen=True, eq=False)
class SheetColumn:
    """One column. Row i holds `labels[codes[i]]`; every label occurs, and two may be equal."""

    source: str
    name: str
    labels: tuple[str, ...]
    codes: IntArray
    rows: IntArray  # as the user's spreadsheet numbers them
    meanings: Mapping[str, str] = field(default_factory=dict)  # SPSS's and Stata's value labels

    @property
    def place(self) -> str:
        """The start of a message about this column."""
        return f'{self.source}, column "{self.name}"'

    @property
    def is_unnamed(self) -> bool:
        """Whether it has no name, as row names have none, or the one that pandas then gives it."""
        return bool(re.fullmatch(r"unnamed:? \d+", key(self.name)))

    @cached_property
    def blank(self) -> BoolArray:
        """For each label, whether it says that there is no value."""
        return np.array([is_blank(label) for label in self.labels], dtype=bool)

    @cached_property
    def values(self) -> FloatArray:
        """For each label, its number, or NaN."""
        return np.array([to_number(label) for label in self.labels], dtype=float)

    def texts(self) -> NDArray[np.object_]:
        """Each row's text."""
        return np.array(self.labels, dtype=object)[self.codes]

    def numbers(self) -> FloatArray:
        """Each row's number, or NaN for a blank. Anything else is refused."""
        self.refuse_formula_errors()
        self.refuse(np.isnan(self.values) & ~self.blank, ", which is not a number. Correct it.")
        return self.values[self.codes]

    def levels(self) -> tuple[tuple[str, ...], IntArray]:
        """The distinct names in order of appearance, and each row's index (-1 for a blank).

        Spellings that differ only in letter case or spaces are one name, spelt the commonest way.
        """
        self.refuse_formula_errors()
        counts = np.bincount(self.codes, minlength=len(self.labels))
        first_row = np.unique(self.codes, return_index=True)[1]
        spellings: dict[str, list[int]] = {}
        for label in np.argsort(first_row).tolist():
            if not self.blank[label]:
                spellings.setdefault(key(self.labels[label]), []).append(label)
        index = np.full(len(self.labels), -1)
        for level, labels in enumerate(spellings.values()):
            index[labels] = level
        names = (self.labels[max(each, key=counts.__getitem__)] for each in spellings.values())
        return tuple(names), index[self.codes]

    def ids(self) -> tuple[tuple[str, ...], IntArray]:
        """The distinct texts in order of appearance, and each row's index. Letter case counts."""
        self.refuse_formula_errors()
        in_order = np.argsort(np.unique(self.codes, return_index=True)[1]).tolist()
        distinct: dict[str, int] = {}
        index = np.empty(len(self.labels), dtype=int)
        index[in_order] = [distinct.setdefault(self.labels[at], len(distinct)) for at in in_order]
        return tuple(distinct), index[self.codes]

    def relabel(self, labels: Iterable[str]) -> "SheetColumn":
        """The column with each label replaced, as when choices are scored with a key."""
        return replace(self, labels=tuple(labels))

    def without(self, missing: Sequence[object]) -> "SheetColumn":
        """The column with the user's codes for "no answer" made blank."""
        if not missing:
            return self
        words = {key(code) for code in missing}
        coded = np.isin(self.values, [to_number(word) for word in words])
        return self.relabel(
            "" if is_code or key(label) in words else label
            for label, is_code in zip(self.labels, coded, strict=True)
        )

    def scored(self, scores: Mapping[str, int]) -> "SheetColumn":
        """The column with words replaced by their scores, which go by `cells.key`."""
        if not scores:
            return self
        return self.relabel(str(scores.get(key(label), label)) for label in self.labels)

    def take(self, keep: BoolArray) -> "SheetColumn":
        """The column with only some rows."""
        codes = self.codes[keep]
        used = np.bincount(codes, minlength=len(self.labels)) > 0
        renumbered = (np.cumsum(used) - 1).astype(codes.dtype)
        labels = tuple(label for label, kept in zip(self.labels, used, strict=True) if kept)
        return replace(self, labels=labels, codes=renumbered[codes], rows=self.rows[keep])

    def refuse_formula_errors(self) -> None:
        if not FORMULA_ERRORS.isdisjoint(self.labels):
            failed = np.array([label in FORMULA_ERRORS for label in self.labels])
            self.refuse(failed, ", the mark of a formula that failed. Mend it in the spreadsheet.")

    def refuse(self, wrong: BoolArray, reason: str) -> None:
        """Raise for the first label that is marked `wrong`, if any, saying where it stands.

        The message runs on with `reason`, in which "{}" stands for the label.
        """
        if not wrong.any():
            return
        label = int(self.codes[wrong[self.codes].argmax()])
        rows, text = self.rows[self.codes == label], self.labels[label][:60]
        who = f"row {rows[0]} holds"
        if len(rows) > 1:
            who = f"{len(rows)} rows (the first is row {rows[0]}) hold"
        what = "nothing" if not text else f'"{text}"' if np.isnan(self.values[label]) else text
        at_an_end = len(rows) == 1 and len(self.rows) > 2 and rows[0] in self.rows[[0, -1]]
        hint = " If the row holds units or totals, delete it." if at_an_end else ""
        raise InputError(f"{self.place}: {who} {what}{reason.replace('{}', text)}{hint}")


@dataclass(frozen=True, eq=False)
class Sheet:
    """Named columns of equal length, found by name in any letter case."""

    source: str
    columns: tuple[SheetColumn, ...]
    notes: tuple[str, ...] = ()  # on how the file was read
    _kept: IntArray | None = None

    def __post_init__(self) -> None:
        for name, count in Counter(key(column.name) for column in self.columns).items():
            if count > 1:
                raise InputError(
                    f'{self.source}: {count} columns are named "{name}". Give each its own name, '
                    "in a single header row."
                )

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def rows(self) -> IntArray:
        """Each row's number, as the user's spreadsheet shows it."""
        return self.columns[0].rows

    @property
    def positions(self) -> IntArray:
        """Each row's place among the data, from 1. Rows that were left out still count."""
        return np.arange(1, len(self.rows) + 1) if self._kept is None else self._kept

    @cached_property
    def _by_key(self) -> dict[str, SheetColumn]:
        return {key(column.name): column for column in self.columns}

    def __contains__(self, name: object) -> bool:
        return key(name) in self._by_key

    def __getitem__(self, name: object) -> SheetColumn:
        if name in self:
            return self._by_key[key(name)]
        raise InputError(f'{self.source} has no column "{name}". {suggest(tidy(name), self.names)}')

    def select(self, patterns: NameList) -> list[SheetColumn]:
        """Columns by name, range or wildcard, as `choose` takes them."""
        return [self[name] for name in choose(self.names, patterns, f"{self.source} has no column")]

    def matching(self, patterns: NameList) -> list[SheetColumn]:
        """As `select`, but a pattern may match nothing, since it may be meant for another file."""
        return [self[name] for name in choose(self.names, patterns, None)]

    def new_column(self, name: str, values: ArrayLike) -> SheetColumn:
        """A column of computed values: one for all rows, or one for each. NaN is a blank."""
        distinct, codes = np.unique(np.broadcast_to(values, self.rows.shape), return_inverse=True)
        return SheetColumn(self.source, name, tuple(map(tidy, distinct.tolist())), codes, self.rows)

    def take(self, keep: BoolArray) -> "Sheet":
        """The sheet with only some rows."""
        if keep.all():
            return self
        columns = tuple(column.take(keep) for column in self.columns)
        return replace(self, columns=columns, _kept=self.positions[keep])

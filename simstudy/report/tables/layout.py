"""A table as laid-out text, which every format is written from."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

GAP = "—"
COLUMN_GAP = 2  # in characters
LONGEST_LINE = 36  # on paper, longer text wraps


class Heading(NamedTuple):
    text: str
    start: int
    width: int


@dataclass(frozen=True)
class TableLayout:
    """A table's texts and their arrangement, from which every format is written.

    Attributes
    ----------
    headings
        For each column, its headings from the top down. Neighbours that agree are spanned.
    rows
        The text of each cell. The first `n_stub` columns label the row.
    numeric
        For each column, whether it holds numbers, which are aligned right.
    marks
        A note's symbol, by row and column.
    """

    headings: Sequence[tuple[str, ...]]
    rows: Sequence[Sequence[str]]
    n_stub: int
    numeric: Sequence[bool]
    marks: Mapping[tuple[int, int], str] = field(default_factory=dict)
    caption: str = ""
    notes: Sequence[str] = ()

    @property
    def note(self) -> str:
        return " ".join(self.notes)

    def header(self) -> list[list[Heading]]:
        """The rows of the header. A column with few headings has them at the bottom."""
        depth = max(map(len, self.headings), default=0)
        paths = [("",) * (depth - len(path)) + path for path in self.headings]
        header = []
        for level in range(1, depth + 1):
            keys = [path[:level] if level < depth else (i, *path) for i, path in enumerate(paths)]
            row, start = [], 0
            for key, run in groupby(keys):
                row.append(Heading(str(key[-1]), start, width := len(list(run))))
                start += width
            header.append(row)
        return header

    def body(self, *, typeset: bool = False) -> Iterator[tuple[bool, list[tuple[str, str]]]]:
        """For each row: whether it opens a group, and each cell's text and mark.

        An outer label is not repeated. `typeset` turns the hyphens of numbers into minus signs.
        """
        previous: Sequence[str] = ()
        for index, row in enumerate(self.rows):
            texts, repeated = list(row), 0
            while previous and repeated < self.n_stub - 1 and row[repeated] == previous[repeated]:
                texts[repeated] = ""
                repeated += 1
            if typeset:
                texts = list(map(with_minus, texts))
            cells = [(text, self.marks.get((index, i), "")) for i, text in enumerate(texts)]
            yield bool(previous) and repeated < self.n_stub - 1, cells
            previous = row

    def mark_widths(self) -> list[int]:
        widths = [0] * len(self.headings)
        for (_, column), mark in self.marks.items():
            widths[column] = max(widths[column], len(mark))
        return widths

    def widths(self, measure: Callable[[str], int]) -> list[int]:
        """Each column's width by `measure`, widened where a heading above it needs the room."""
        widths = [
            max(map(measure, {row[column] for row in self.rows}), default=0) + mark_width
            for column, mark_width in enumerate(self.mark_widths())
        ]
        for headings in reversed(self.header()):
            for text, start, width in headings:
                for extra in range(measure(text) - spanned(widths[start : start + width])):
                    widths[start + extra % width] += 1
        return widths

    def parts(self, most: int, measure: Callable[[str], int]) -> list["TableLayout"]:
        """The table cut into parts that are narrow enough, each with the stub."""
        widths = [width + COLUMN_GAP for width in self.widths(measure)]
        room = most + COLUMN_GAP - sum(widths[: self.n_stub])

        def blocks(columns: list[int], depth: int) -> Iterator[list[int]]:
            """Columns under one heading stay together if they can."""
            if len(columns) <= 1 or sum(widths[i] for i in columns) <= room:
                yield columns
            elif depth > max(len(self.headings[i]) for i in columns):
                yield from ([i] for i in columns)
            else:
                for _, run in groupby(columns, lambda i: self.headings[i][:depth]):
                    yield from blocks(list(run), depth + 1)

        groups: list[list[int]] = []
        for block in blocks(list(range(self.n_stub, len(widths))), 1):
            if groups and sum(widths[i] for i in groups[-1] + block) <= room:
                groups[-1] += block
            else:
                groups.append(block)
        if len(groups) == 1:
            return [self]
        return [
            self._with_columns([*range(self.n_stub), *group], number, len(groups))
            for number, group in enumerate(groups, start=1)
        ]

    def _with_columns(self, columns: list[int], number: int, n_parts: int) -> "TableLayout":
        moved = {old: new for new, old in enumerate(columns)}
        return replace(
            self,
            headings=[self.headings[i] for i in columns],
            rows=[[row[i] for i in columns] for row in self.rows],
            numeric=[self.numeric[i] for i in columns],
            marks={(row, moved[i]): mark for (row, i), mark in self.marks.items() if i in moved},
            caption=self.caption if number == 1 else "",
            notes=self.notes if number == n_parts else (),
        )


def with_minus(text: str) -> str:
    """Text with a true minus sign, not a hyphen, before each negative number."""
    return re.sub(r"(?<![^\s(\[])-(?=\.?\d|∞)", "\N{MINUS SIGN}", text) if "-" in text else text


def spanned(widths: Sequence[int]) -> int:
    """The width across neighbouring columns."""
    return sum(widths) + COLUMN_GAP * (len(widths) - 1)


def printed_width(text: str) -> int:
    """Roughly how many digits wide a text is in a proportional font."""
    narrow, wide = sum(map(text.count, " .,:;()[]il")), sum(map(text.count, "-<=>%—mw"))
    capitals = sum(map(str.isupper, text))
    return min(math.ceil(len(text) - 0.4 * narrow + 0.5 * (wide + capitals)), LONGEST_LINE)


def one_line(text: str) -> str:
    """Text without line breaks or control characters, which no format can show in a cell."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]+", " ", text)

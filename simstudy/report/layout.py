"""A table as laid-out text, which every format is written from."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

GAP = "—"
COLUMN_GAP = 2  # in characters


class Heading(NamedTuple):
    text: str
    start: int
    width: int


@dataclass(frozen=True)
class Layout:
    """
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
                texts = [_HYPHEN.sub("\N{MINUS SIGN}", text) for text in texts]
            cells = [(text, self.marks.get((index, i), "")) for i, text in enumerate(texts)]
            yield bool(previous) and repeated < self.n_stub - 1, cells
            previous = row

    def widths(self) -> list[int]:
        """Each column's width in characters."""
        widths = [len(path[-1]) for path in self.headings]
        for row in self.rows:
            widths = [max(width, len(text)) for width, text in zip(widths, row, strict=True)]
        return widths

    def width(self) -> int:
        return sum(self.widths()) + COLUMN_GAP * (len(self.headings) - 1)

    def parts(self, most_characters: int) -> list["Layout"]:
        """The table cut into parts that are narrow enough, each with the stub."""
        widths = [width + COLUMN_GAP for width in self.widths()]
        room = most_characters + COLUMN_GAP - sum(widths[: self.n_stub])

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
        return [
            self._with_columns([*range(self.n_stub), *group], number, len(groups))
            for number, group in enumerate(groups, start=1)
        ]

    def _with_columns(self, columns: list[int], number: int, n_parts: int) -> "Layout":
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


_HYPHEN = re.compile(r"(?<![^\s(\[])-(?=\.?\d|∞)")


def one_line(text: str) -> str:
    """Text without line breaks or control characters, which no format can show in a cell."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]+", " ", text)

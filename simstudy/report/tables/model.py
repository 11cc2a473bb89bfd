"""The one table model, which writes every format."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.atomic import replacing
from simstudy.console import printable
from simstudy.errors import InputError
from simstudy.report.csvfile import write_csv
from simstudy.report.numbers import NumberFormat, is_number, label_text
from simstudy.report.tables.latex import to_latex
from simstudy.report.tables.layout import GAP, TableLayout, one_line
from simstudy.report.tables.markup import TABLE_CSS, to_html, to_markdown, to_text

SUFFIXES = (".tex", ".docx", ".html", ".md", ".csv", ".txt")


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """A finished table. Print it, show it in a notebook, or `save` it.

    Attributes
    ----------
    frame
        The same rows with unrounded numbers, a column for each. This is what a CSV file holds.
    """

    layout: TableLayout
    frame: pd.DataFrame

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        *,
        caption: str = "",
        notes: str | Sequence[str] = (),
        digits: int | Mapping[Any, int] | None = None,
        apa: bool = False,
        marks: Mapping[tuple[int, Any], str] | None = None,
        missing: str = GAP,
    ) -> "Table":
        """A table of any DataFrame.

        A named index labels the rows, and columns with several levels get spanning headings.

        Parameters
        ----------
        digits
            Decimals for all the floats, or by column (its name, or its lowest heading).
        apa
            Drop the zero before the point in columns where no value exceeds 1.
        marks
            A symbol by (row position, column name). Explain it in `notes`.
        """
        stub = frame.index.to_frame(index=False) if any(frame.index.names) else pd.DataFrame()
        headings: list[tuple[str, ...]] = [
            (label_text(n),) for n in frame.index.names if stub.shape[1]
        ]
        values = [stub.iloc[:, i] for i in range(stub.shape[1])]
        texts = [[label_text(label) for label in column] for column in values]
        for position, name in enumerate(frame.columns):
            path = name if isinstance(name, tuple) else (name,)
            headings.append(tuple(filter(None, map(label_text, path))) or ("",))
            values.append(column := frame.iloc[:, position].reset_index(drop=True))
            decimals = (
                digits.get(name, digits.get(path[-1])) if isinstance(digits, Mapping) else digits
            )
            texts.append(_texts(column, decimals, apa, missing))
        offset = stub.shape[1]
        layout = TableLayout(
            headings,
            list(zip(*texts, strict=True)),
            n_stub=offset or min(1, len(headings)),
            numeric=[_holds_numbers(column) for column in values],
            marks={
                (row, offset + list(frame.columns).index(name)): mark
                for (row, name), mark in (marks or {}).items()
            },
            caption=caption,
            notes=[notes] if isinstance(notes, str) else notes,
        )
        data = pd.DataFrame(dict(enumerate(values)))
        return cls(layout, data.set_axis([", ".join(path) for path in headings], axis=1))

    def __post_init__(self) -> None:
        def clean(texts: Iterable[str]) -> tuple[str, ...]:
            return tuple(text if text.isprintable() else one_line(text) for text in texts)

        layout = replace(
            self.layout,
            headings=[clean(path) for path in self.layout.headings],
            rows=[clean(row) for row in self.layout.rows],
            caption=one_line(self.layout.caption),
            notes=clean(filter(None, self.layout.notes)),
        )
        object.__setattr__(self, "layout", layout)

    def save(self, path: Path | str) -> None:
        """Write .tex, .docx, .html, .md, .csv or .txt, by the suffix."""
        path = Path(path)
        if (suffix := path.suffix.lower()) not in SUFFIXES:
            raise InputError(f"{path}: a table's file must end in one of {', '.join(SUFFIXES)}.")
        if suffix == ".csv":
            write_csv(self.frame, path)
            return
        with replacing(path) as partial:
            if suffix == ".docx":
                from simstudy.report.tables.word import write_word

                write_word(self.layout, partial)
                return
            if suffix == ".tex":
                text = self.to_latex(label=path.stem)
            elif suffix == ".html":
                text = f'<!doctype html>\n<meta charset="utf-8">\n{self.to_html()}'
            else:
                text = self.to_markdown() if suffix == ".md" else self.to_text(10_000) + "\n"
            partial.write_text(text, encoding="utf-8", newline="\n")

    def to_latex(self, label: str = "") -> str:
        """With a caption, the table can be cited as tab:`label`."""
        return to_latex(self.layout, label)

    def to_markdown(self) -> str:
        return to_markdown(self.layout)

    def to_html(self) -> str:
        return f"<style>\n{TABLE_CSS}</style>\n{to_html(self.layout)}"

    def to_text(self, width: int | None = None) -> str:
        """Cut into parts if it is wider than `width`, which defaults to the terminal's."""
        return to_text(self.layout, width or shutil.get_terminal_size((160, 24)).columns)

    def __repr__(self) -> str:
        # What the output cannot hold is spelled out first, so that the columns stay in line.
        layout = replace(
            self.layout,
            headings=[tuple(map(printable, path)) for path in self.layout.headings],
            rows=[tuple(map(printable, row)) for row in self.layout.rows],
        )
        return printable(replace(self, layout=layout).to_text())

    def _repr_html_(self) -> str:
        return self.to_html()


def _texts(column: pd.Series, decimals: int | None, apa: bool, missing: str) -> list[str]:
    values = column.astype(object).where(column.notna(), None).tolist()
    number = NumberFormat.fitting(list(filter(is_number, values)), decimals=decimals, apa=apa)

    def text(value: Any) -> str:
        if isinstance(value, bool | np.bool_):
            return "yes" if value else "no"
        if isinstance(value, int | np.integer):
            return str(value)
        return missing if value is None else number(value) if is_number(value) else str(value)

    return [text(value) for value in values]


def _holds_numbers(column: pd.Series) -> bool:
    """Whether most cells are numbers, or text that starts as one, such as ".85 [.83, .87]"."""
    if column.dtype.kind in "iuf":
        return True
    texts = column.dropna().astype(str)
    return bool(texts[texts != ""].str.match(r"[-+<>\u2212(\[ ]*\.?\d[^A-Za-z]*$").mean() >= 0.5)

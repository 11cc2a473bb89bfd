"""From a summary and a declaration to a table."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from simstudy.design.grid import apart
from simstudy.report.numbers import NumberFormat, is_number, label_text, percent
from simstudy.report.specs import TableSpec
from simstudy.report.tables.layout import GAP, TableLayout
from simstudy.report.tables.model import Table
from simstudy.report.view import Key, View, is_exact, select
from simstudy.summary.tidy import dimension_names, measure_names
from simstudy.summary.variation import REMAINDER, UNEXPLAINED, variation

_MOST_CELLS, _MOST_COLUMNS = 1_000_000, 1_000
_COMFORTABLE_COLUMNS = 6
_SMALL_SHARE, _MOST_SOURCES = 0.001, 15
_MARKS = "†‡§¶"
_FIELD = re.compile(r"\{([^{}]+)\}")
_BRACKETED_FIELD = re.compile(r"\s*[(\[]\{([^{}]+)\}[)\]]")


class _Entry(NamedTuple):
    """One measure's result in a cell of the table."""

    value: float
    mcse: float
    n: int
    exact: bool


_Entries = dict[str, _Entry]  # all in one cell, by measure


def make_table(summary: xr.Dataset, spec: TableSpec) -> Table:
    """Lay out the measures. A dimension with no place is given one, and is never averaged."""
    if spec.frame:
        names = [tuple(name) if isinstance(name, list) else name for name in spec.frame["columns"]]
        frame = pd.DataFrame(spec.frame["data"], columns=names, dtype=object)
        return Table.from_frame(
            frame,
            caption=spec.caption,
            notes=spec.notes,
            digits=spec.digits,
            apa=spec.apa,
            missing="",
        )
    view = View(summary, spec)
    measures = view.labels("measure")
    pattern = _shared_pattern(spec, measures)
    rows, columns = _arrange(view, measures_share_cells=bool(pattern))
    (row_ids, row_keys), (column_ids, column_keys) = view.groups(rows), view.groups(columns)
    if len(column_keys) > _MOST_COLUMNS or len(row_keys) * len(column_keys) > _MOST_CELLS:
        spec.refuse(
            f"it would have {len(row_keys):,} rows and {len(column_keys):,} columns; the most is "
            f"{_MOST_COLUMNS:,} columns and {_MOST_CELLS:,} cells. Use select, or summary.csv."
        )
    cells: dict[tuple[int, int], _Entries] = defaultdict(dict)
    numbers = [view.cells[name].tolist() for name in ("value", "mcse", "n_replications")]
    results = map(_Entry, *numbers, is_exact(view.cells).tolist())
    places = zip(row_ids.tolist(), column_ids.tolist(), strict=True)
    for place, measure, result in zip(places, view.cells["measure"].tolist(), results, strict=True):
        cells[place][measure] = result

    writer = _CellWriter(view, spec, pattern)
    texts = {place: writer.text(cell) for place, cell in cells.items()}
    body = [
        [view.text(name, code) for name, code in zip(rows, key, strict=True)]
        + [texts.get((row, column), GAP) for column in range(len(column_keys))]
        for row, key in enumerate(row_keys)
    ]
    marks = {
        (row, len(rows) + column): mark
        for (row, column), cell in cells.items()
        if (mark := writer.marks(cell))
    }
    notes = [*spec.notes, *writer.notes(any_marks=bool(marks)), *view.notes()]
    if any(GAP in text for row in body for text in row[len(rows) :]):
        notes.append(f"{GAP} marks a cell that is excluded, does not apply or has no result.")
    layout = TableLayout(
        headings=[(view.title(name),) for name in rows]
        + [_headings(view, columns, key) or (writer.legend(),) for key in column_keys],
        rows=body,
        n_stub=len(rows),
        numeric=[not view.is_plain(n) and all(map(is_number, view.labels(n))) for n in rows]
        + [True] * len(column_keys),
        marks=marks,
        caption=view.caption(default=listed([view.title(name) for name in measures])),
        notes=notes,
    )
    return Table(layout, _frame(view, spec, cells, (rows, row_keys), (columns, column_keys)))


def variation_table(
    summary: xr.Dataset, measures: str | Sequence[str], order: int = 3, **options: Any
) -> Table:
    """The percent of each measure's variation that is due to each factor and interaction."""
    spec = TableSpec.parse("variation", {"measures": measures, **options})
    spec.check({name: dimension_names(summary, [name]) for name in measure_names(summary)}, ())
    summary = select(summary, spec)
    shares = {name: variation(summary, name, order) for name in spec.measures}
    frame = pd.DataFrame({name: each.set_index("source")["share"] for name, each in shares.items()})
    largest = frame.astype(float).max(axis=1).round(12)
    frame = frame.loc[largest.sort_values(ascending=False, kind="stable").index]
    small = (largest[frame.index] < _SMALL_SHARE) | (np.arange(len(frame)) >= _MOST_SOURCES)
    last = [name for name in (REMAINDER, UNEXPLAINED) if name in frame.index]
    small &= ~frame.index.isin(last)
    if small.sum() > 1:
        rest = frame[small].sum(min_count=1).to_frame(f"{small.sum()} smaller sources").T
        frame = pd.concat([frame[~small], rest])
    frame = frame.loc[[*frame.index.drop(last), *last]]
    frame.index = [
        "".join(spec.labels.get(word, word) for word in re.split("( × | or )", source))
        for source in frame.index
    ]
    noise = {
        name: percent(min(each.attrs["noise"], 1)) for name, each in shares.items() if len(each)
    }
    notes = [*spec.notes, "Shares of the sum of squares between cells (η²)."]
    notes += dict.fromkeys(note for each in shares.values() for note in each.attrs["notes"])
    if noise:
        parts = [
            f"{share} ({spec.labels.get(name, name)})" if len(shares) > 1 else share
            for name, share in noise.items()
        ]
        notes.append(f"Monte Carlo error alone would give, in all, {listed(parts)}.")
    return Table.from_frame(
        100 * frame.rename_axis(apart("source", spec.measures)).rename(columns=dict(spec.labels)),
        caption=spec.caption or "Percent of the variation that is due to each source",
        notes=notes,
        digits=1 if spec.digits is None else spec.digits,
    )


def listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _own_pattern(measure: str, *, with_mcse: bool) -> str:
    return f"{{{measure}}} ({{{measure}_mcse}})" if with_mcse else f"{{{measure}}}"


def _shared_pattern(spec: TableSpec, measures: list[str]) -> str:
    """Two measures share a cell when the rows and columns are given and leave them no place."""
    no_place = spec.rows and spec.columns and "measure" not in spec.placed
    if spec.cell or not no_place or len(measures) != 2:
        return spec.cell
    first, second = (_own_pattern(name, with_mcse=bool(spec.mcse)) for name in measures)
    return f"{first} [{second}]"


def _arrange(view: View, *, measures_share_cells: bool) -> tuple[list[str], list[str]]:
    rows, columns = view.place("rows"), view.place("columns")
    free = [name for name in view.unplaced() if name != "measure" or not measures_share_cells]
    if columns:
        across = [name for name in free if name == "measure" and rows]
    else:
        across = []
        candidates = sorted(
            free, key=lambda name: (name != "measure", name != "method", -free.index(name))
        )
        for name in candidates:
            leaves_rows = rows or len(across) + 1 < len(free) or name in ("measure", "method")
            if leaves_rows and len(view.groups([*across, name])[1]) <= _COMFORTABLE_COLUMNS:
                across.append(name)
        across.sort(key=lambda name: (name != "measure", free.index(name)))
    return [name for name in free if name not in across] + rows, across + columns


def _headings(view: View, columns: list[str], key: Key) -> tuple[str, ...]:
    """A column's headings. The numbers at the bottom get their factor's name above them."""
    if not columns:
        return ()
    *outer, (last, code) = zip(columns, key, strict=True)
    headings = [view.named([name], (code,)) for name, code in outer]
    if not view.is_plain(last):
        headings.append(view.title(last))
    return (*headings, view.text(last, code))


class _CellWriter:
    """The text and marks of a cell, and the notes that explain them."""

    def __init__(self, view: View, spec: TableSpec, pattern: str) -> None:
        self._view, self._spec, self._pattern = view, spec, pattern
        self._formats, self._mcse_formats, self._largest_mcse = {}, {}, {}
        for measure, cells in view.cells.groupby("measure", observed=True):
            digits = spec.digits.get(measure) if isinstance(spec.digits, Mapping) else spec.digits
            fit = partial(NumberFormat.fitting, cells["value"], cells["mcse"], apa=spec.apa)
            self._formats[measure] = number = fit(decimals=digits)
            # The digits given for the values may be too few for the SEs to be more than zeros.
            vanish = cells["mcse"].max() < 0.5 * 10.0**-number.decimals
            self._mcse_formats[measure] = fit() if vanish and digits is not None else number
            if (largest := cells["mcse"][~is_exact(cells)].max()) >= 0:
                self._largest_mcse[measure] = largest
        self._symbols = {
            measure: _MARKS[i % len(_MARKS)] * (i // len(_MARKS) + 1)
            for i, measure in enumerate(spec.criteria)
        }

    def text(self, cell: _Entries) -> str:
        fields = {}
        for measure, result in cell.items():
            fields[f"{measure}_n"] = str(result.n)
            if not math.isnan(result.value):
                fields[measure] = self._formats[measure](result.value)
            if not math.isnan(result.mcse) and not result.exact:
                fields[f"{measure}_mcse"] = self._mcse_formats[measure](result.mcse)
        if not fields.keys() & cell.keys():
            return GAP
        if (met := _verdict(self._spec, cell)) is not None:
            fields[self._spec.verdict] = "yes" if met else "no"
        pattern = _without_empty_brackets(self._pattern_for(next(iter(cell))), tuple(fields))
        return _FIELD.sub(lambda found: fields.get(found[1], GAP), pattern).strip()

    def marks(self, cell: _Entries) -> str:
        return "".join(self._symbols[measure] for measure in _broken(self._spec, cell))

    def legend(self) -> str:
        """What a cell holds: "bias [empirical_sd]"."""
        words = {self._spec.verdict: "criteria met"}
        for measure in self._spec.measures:
            words |= {f"{measure}_mcse": "Monte Carlo SE", f"{measure}_n": "replications"}
        words |= {measure: self._view.title(measure) for measure in self._spec.measures}
        pattern = self._pattern or f"{{{next(iter(self._formats))}}}"
        return _FIELD.sub(lambda found: words[found[1]], pattern)

    def notes(self, *, any_marks: bool) -> list[str]:
        notes = [f"Each cell: {self.legend()}."] if self._pattern else []
        hidden = []
        for measure, mcse in self._largest_mcse.items():
            if f"{{{measure}_mcse}}" not in self._pattern_for(measure):
                bound, title = self._formats[measure].upper_bound(mcse), self._view.title(measure)
                hidden.append(f"{bound} ({title})" if len(self._formats) > 1 else bound)
        if hidden:
            notes.append(f"Monte Carlo SEs are at most {listed(hidden)}.")
        elif self._largest_mcse and not self._pattern:
            notes.append("Monte Carlo SEs are in parentheses.")
        for measure, limits in self._spec.criteria.items():
            sides = {"min": "below", "max": "above"}
            broken = [f"{sides[end]} {label_text(limits[end])}" for end in sides if end in limits]
            text = " or ".join(broken)
            if not self._formats.get(measure, NumberFormat(0)).leading_zero:
                text = re.sub(r"\b0\.", ".", text)
            title = self._view.title(measure)
            notes.append(
                f"{self._symbols[measure]}\N{NO-BREAK SPACE}{title} {text}."
                if any_marks
                else f"{title}: no cell is {text}."
            )
        return notes

    def _pattern_for(self, measure: str) -> str:
        return self._pattern or _own_pattern(measure, with_mcse=self._spec.mcse is not False)


@lru_cache
def _without_empty_brackets(pattern: str, fields: tuple[str, ...]) -> str:
    return _BRACKETED_FIELD.sub(lambda found: found[0] if found[1] in fields else "", pattern)


def _broken(spec: TableSpec, cell: _Entries) -> list[str]:
    return [
        measure
        for measure, limits in spec.criteria.items()
        if measure in cell
        and (
            cell[measure].value < limits.get("min", -math.inf)
            or cell[measure].value > limits.get("max", math.inf)
        )
    ]


def _verdict(spec: TableSpec, cell: _Entries) -> bool | None:
    """Whether every criterion is met; None if a missing value leaves that open."""
    if _broken(spec, cell):
        return False
    known = all(name in cell and not math.isnan(cell[name].value) for name in spec.criteria)
    return True if known and spec.criteria else None


def _frame(
    view: View,
    spec: TableSpec,
    cells: Mapping[tuple[int, int], _Entries],
    rows: tuple[list[str], list[Key]],
    columns: tuple[list[str], list[Key]],
) -> pd.DataFrame:
    """The table's rows, with a column for each unrounded number."""
    n_rows, codes = len(rows[1]), np.array(rows[1])
    data: dict[str, Any] = {
        name: pd.Categorical.from_codes(codes[:, i], view.cells[name].cat.categories)
        for i, name in enumerate(rows[0])
    }
    labels = {name: view.labels(name) for name in columns[0]}
    prefixes = [
        "".join(
            f"{name}={label_text(labels[name][code])}, "
            for name, code in zip(columns[0], key, strict=True)
            if name != "measure" and code >= 0
        )
        for key in columns[1]
    ]
    numbers: dict[str, list[Any]] = defaultdict(lambda: [None] * n_rows)
    for row, column in sorted(cells, key=lambda place: place[::-1]):
        for measure, result in (cell := cells[row, column]).items():
            name = prefixes[column] + ("value" if "measure" in rows[0] else measure)
            for suffix, number in zip(("", "_mcse", "_n"), result, strict=False):
                numbers[apart(name + suffix, data)][row] = number
        if (met := _verdict(spec, cell)) is not None:
            numbers[apart(prefixes[column] + spec.verdict, data)][row] = met
    return pd.DataFrame(data | numbers)

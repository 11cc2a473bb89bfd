"""From a summary and a declaration to a table."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from simstudy.design.grid import apart
from simstudy.report.choosing import select
from simstudy.report.numbers import is_number, label_text, percent
from simstudy.report.specs import TableSpec
from simstudy.report.tables.cells import CellWriter, Entries, Entry, own_pattern, verdict
from simstudy.report.tables.layout import GAP, TableLayout
from simstudy.report.tables.model import Table
from simstudy.report.view import Key, View, is_exact
from simstudy.summary.tidy import dimension_names, factor_names, measure_names
from simstudy.summary.variation import REMAINDER, UNEXPLAINED, variation
from simstudy.words import joined

_MOST_CELLS, _MOST_COLUMNS = 1_000_000, 1_000
_COMFORTABLE_COLUMNS = 6
_SMALL_SHARE, _MOST_SOURCES = 0.001, 15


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
    if spec.formula:
        from simstudy.report.metamodel.table import metamodel_table

        return metamodel_table(summary, spec)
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
    cells: dict[tuple[int, int], Entries] = defaultdict(dict)
    numbers = [view.cells[name].tolist() for name in ("value", "mcse", "n_replications")]
    results = map(Entry, *numbers, is_exact(view.cells).tolist())
    places = zip(row_ids.tolist(), column_ids.tolist(), strict=True)
    for place, measure, result in zip(places, view.cells["measure"].tolist(), results, strict=True):
        cells[place][measure] = result

    writer = CellWriter(view, spec, pattern)
    view.rename("measure", {view.title(name): writer.title(name) for name in measures})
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
        caption=view.caption(default=joined([writer.title(name) for name in measures])),
        notes=notes,
    )
    sides = (rows, row_keys), (columns, column_keys)
    return Table(layout, _frame(view, spec, cells, writer.factors, *sides))


def variation_table(
    summary: xr.Dataset, measures: str | Sequence[str], order: int = 3, **options: Any
) -> Table:
    """The percent of each measure's variation that is due to each factor and interaction."""
    spec = TableSpec.parse("variation", {"measures": measures, **options})
    if spec.formula:
        spec.refuse("shares of variation take measures, not a formula.")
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
        notes.append(f"Monte Carlo error alone would give, in all, {joined(parts)}.")
    return Table.from_frame(
        100 * frame.rename_axis(apart("source", spec.measures)).rename(columns=dict(spec.labels)),
        caption=spec.caption or "Percent of the variation that is due to each source",
        notes=notes,
        digits=1 if spec.digits is None else spec.digits,
    )


def _shared_pattern(spec: TableSpec, measures: list[str]) -> str:
    """Two measures share a cell when the rows and columns are given and leave them no place."""
    no_place = spec.rows and spec.columns and "measure" not in spec.placed
    if spec.cell or not no_place or len(measures) != 2:
        return spec.cell
    first, second = (own_pattern(name, with_mcse=bool(spec.mcse)) for name in measures)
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
            fits = len(view.groups([*across, name])[1]) <= _COMFORTABLE_COLUMNS
            if leaves_rows and fits and not _leaves_gaps(view, name):
                across.append(name)
        across.sort(key=lambda name: (name != "measure", free.index(name)))
    return [name for name in free if name not in across] + rows, across + columns


def _leaves_gaps(view: View, name: str) -> bool:
    """Whether the other factors decide this one, as in a sample or a fraction."""
    factors = [each for each in view.varying if each in factor_names(view.selected)]
    if name not in factors or len(factors) < 2 or "condition" not in view.selected.dims:
        return False
    rest = [each for each in factors if each != name]
    return len(view.groups(rest)[1]) == len(view.groups(factors)[1])


def _headings(view: View, columns: list[str], key: Key) -> tuple[str, ...]:
    """A column's headings. The numbers at the bottom get their factor's name above them."""
    if not columns:
        return ()
    *outer, (last, code) = zip(columns, key, strict=True)
    headings = [view.named([name], (code,)) for name, code in outer]
    if not view.is_plain(last):
        headings.append(view.title(last))
    return (*headings, view.text(last, code))


def _frame(
    view: View,
    spec: TableSpec,
    cells: Mapping[tuple[int, int], Entries],
    factors: Mapping[str, int],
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
            for suffix, number in zip(
                ("", "_mcse", "_n"), result.times(factors[measure]), strict=False
            ):
                numbers[apart(name + suffix, data)][row] = number
        if (met := verdict(spec, cell)) is not None:
            numbers[apart(prefixes[column] + spec.verdict, data)][row] = met
    return pd.DataFrame(data | numbers)

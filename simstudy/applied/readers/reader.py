"""The one reader: CSV, TSV, workbooks, SPSS and Stata files and DataFrames, into a Sheet."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from simstudy.applied.readers.cells import key, tidy, tidy_all
from simstudy.applied.readers.raw_table import RawColumn, RawTable, narrow
from simstudy.applied.readers.sheet import Sheet, SheetColumn
from simstudy.applied.readers.text import read_text
from simstudy.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

TableSource: TypeAlias = "str | PathLike[str] | pd.DataFrame"

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_STATISTICS_FILES = {".sav": "read_sav", ".zsav": "read_sav", ".dta": "read_dta"}
_QUALTRICS_TITLES = {"responseid": "response id", "startdate": "start date"}


def read_sheet(
    source: TableSource,
    *,
    expected: Sequence[str] = (),
    name: str = "the data",
    row_names: bool = False,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Sheet:
    """Read a table as people save it, skipping titles above the header and empty rows.

    Parameters
    ----------
    source
        A file, or a DataFrame. A named index counts as a column.
    expected
        Names of columns, which help to tell the header from the lines above it.
    name
        What messages call a DataFrame.
    row_names
        Whether a DataFrame's index counts as a column even with no name, if it holds text.
    encoding, sheet
        That of a text file which is not Unicode, and the one to read in a workbook.
    """
    path = Path(source) if isinstance(source, str | PathLike) else None
    name = name if path is None else str(source)
    if sheet is not None and (path is None or path.suffix.lower() not in _WORKBOOKS):
        raise InputError(f"--sheet names a sheet, but {name} is no workbook. Omit it.")
    try:
        if path is None:
            table = _from_frame(source, row_names)
        else:
            table = _from_file(path, expected, encoding, sheet)
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror or error}.") from None
    return _without_qualtrics_headers(_assemble(name, table))


def _from_file(
    path: Path, expected: Sequence[str], encoding: str | None, sheet: str | None
) -> RawTable:
    path.stat()
    if path.suffix.lower() in _WORKBOOKS:
        from simstudy.applied.readers.workbook import read_workbook

        return read_workbook(path, expected, sheet)
    if path.suffix.lower() in _STATISTICS_FILES:
        return _from_statistics_file(path)
    return read_text(path, expected, encoding)


def _assemble(source: str, table: RawTable) -> Sheet:
    columns = []
    filled = np.zeros(len(table.rows), dtype=bool)
    for position, (name, cells, codes) in enumerate(table.columns, start=1):
        labels = tidy_all(cells)
        if not tidy(name) and not any(labels):
            continue
        meanings = {tidy(v): tidy(text) for v, text in table.value_labels.get(name, {}).items()}
        title = tidy(name) or f"unnamed {position}"
        columns.append(SheetColumn(source, title, labels, codes, table.rows, meanings))
        if not filled.all():
            filled |= np.array([bool(label) for label in labels], dtype=bool)[codes]
    if not filled.any():
        raise InputError(f"{source} has no rows of data. Check that it was saved whole.")
    return Sheet(source, tuple(columns), table.notes).take(filled)


def _without_qualtrics_headers(sheet: Sheet) -> Sheet:
    """Under the names, Qualtrics writes each question's text, and then in a CSV file its id."""
    first, n_headers = sheet.columns[0], 0
    for name, title in _QUALTRICS_TITLES.items():
        if name in sheet and key(sheet[name].labels[sheet[name].codes[0]]) == title:
            n_headers = 1
    for row, code in enumerate(first.codes[:2], start=1):
        if first.labels[code].startswith('{"ImportId"'):
            n_headers = row
    if not n_headers:
        return sheet
    if n_headers == len(sheet.rows):
        raise InputError(f"{sheet.source} has no rows of data. Check that it was saved whole.")
    skipped = " and ".join(f"row {row}" for row in sheet.rows[:n_headers])
    data = sheet.take(np.arange(len(sheet.rows)) >= n_headers)
    note = f"Skipped as the rest of Qualtrics' header: {skipped}."
    return replace(data, notes=(*sheet.notes, note), _kept=data.positions - n_headers)


def _from_statistics_file(path: Path) -> RawTable:
    try:
        import pyreadstat
    except ImportError:
        raise InputError(
            f"{path}: reading SPSS and Stata files needs one more package: pip install pyreadstat"
        ) from None
    try:
        frame, meta = getattr(pyreadstat, _STATISTICS_FILES[path.suffix.lower()])(str(path))
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise InputError(f"{path} cannot be read ({error}). Save it again.") from None
    return _from_frame(frame)._replace(value_labels=meta.variable_value_labels)


def _from_frame(frame: "pd.DataFrame", row_names: bool = False) -> RawTable:
    import pandas as pd

    frame = pd.DataFrame(frame)
    named_index = [name for name in frame.index.names if name is not None and name not in frame]
    series = [(name, frame.index.get_level_values(name)) for name in named_index]
    if row_names and frame.index.names == [None] and frame.index.inferred_type == "string":
        series = [("", frame.index)]
    columns: list[RawColumn] = []
    for name, cells in [*series, *frame.items()]:
        codes, distinct = pd.factorize(cells)
        blank = [""] if (codes < 0).any() else []
        labels = [*blank, *distinct.tolist()]
        columns.append((name, labels, narrow(codes + len(blank), len(labels))))
    return RawTable(columns, np.arange(1, len(frame) + 1))

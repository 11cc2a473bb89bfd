"""Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from simstudy.applied.readers.cells import key, listing
from simstudy.applied.readers.raw_table import HEAD_ROWS, RawTable, encode, find_header, has_names
from simstudy.errors import InputError, suggest

# In an .xlsx: a formula that is followed by no value. One whose value is the empty text has a t=.
_NOT_COMPUTED = re.compile(
    rb'<c r="([A-Z]+)(\d+)"(?: s="\d+")?><f[ >][^<]*</f>(?:<v ?/>|<v></v>)?</c>'
)


def read_workbook(path: Path, expected: Sequence[str], wanted: str | None) -> RawTable:
    """The sheet named `wanted`, or else the one with the data. A hidden sheet is never read."""
    has_merges = path.suffix.lower() != ".ods"  # calamine cannot see those of an .ods
    try:
        with CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            sheets = [
                book.get_sheet_by_name(each.name, load_merged_cells=has_merges)
                for each in book.sheets_metadata
                if each.visible == SheetVisibleEnum.Visible and each.typ == SheetTypeEnum.WorkSheet
            ]
    except CalamineError as error:
        raise InputError(f"{path} is not a workbook ({error}). Save it again.") from None
    sheets = [sheet for sheet in sheets if sheet.height]
    if not sheets:
        raise InputError(f"{path} is empty, or its data are in a hidden sheet. If so, unhide it.")
    sheet = _with_data(path, sheets, expected) if wanted is None else _named(path, sheets, wanted)

    grid = _cells(sheet)
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        _refuse_uncomputed_formulas(path, grid)
    index = find_header(path, grid[:HEAD_ROWS], expected)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merges else ():
        # A cell that is merged down several rows, such as a subscale's name, holds for them all.
        if top > index:
            for row in grid[top + 1 : bottom + 1]:
                row[left : left + 1] = grid[top][left : left + 1]
    columns = [encode(name, cells) for name, *cells in zip_longest(*grid[index:])]
    notes = (f'Of the sheets in {path.name}, "{sheet.name}" was read.',) if names[1:] else ()
    return RawTable(columns, np.arange(index + 2, len(grid) + 1), notes)


def _cells(sheet: CalamineSheet, n_rows: int | None = None) -> list[list[Any]]:
    """The rows, with a formula's error as the text that the spreadsheet shows."""
    grid = sheet.to_python(skip_empty_area=False, nrows=n_rows, preserve_errors=True)
    return [[cell.value if isinstance(cell, CellError) else cell for cell in row] for row in grid]


def _refuse_uncomputed_formulas(path: Path, grid: list[list[Any]]) -> None:
    """A program that writes formulas does not compute them, and calamine then sees blanks."""
    with zipfile.ZipFile(path) as book:
        parts = [name for name in book.namelist() if name.startswith("xl/worksheets/sheet")]
        places = [place for part in parts for place in _NOT_COMPUTED.findall(book.read(part))]
    for letters, number in places:
        row = int(number) - 1
        column = sum((code - 64) * 26**power for power, code in enumerate(letters[::-1])) - 1
        if row < len(grid) and grid[row][column : column + 1] == [""]:
            raise InputError(
                f"{path}, cell {(letters + number).decode()}: its formula has never been computed. "
                "Open the file in a spreadsheet program, and save it again."
            )


def _named(path: Path, sheets: list[CalamineSheet], wanted: str) -> CalamineSheet:
    for sheet in sheets:
        if key(sheet.name) == key(wanted):
            return sheet
    hint = suggest(wanted, [sheet.name for sheet in sheets])
    raise InputError(f'{path} has no visible sheet "{wanted}" with data in it. {hint}')


def _with_data(path: Path, sheets: list[CalamineSheet], expected: Sequence[str]) -> CalamineSheet:
    """The largest with the expected names, which passes over cover sheets and codebooks."""
    heads = {sheet.name: _cells(sheet, HEAD_ROWS) for sheet in sheets}
    named = [each for each in sheets if any(has_names(row, expected) for row in heads[each.name])]
    largest = max(named or sheets, key=lambda sheet: sheet.height * sheet.width)
    head = heads[largest.name]
    header = set(map(key, head[find_header(path, head, expected)])) - {""}
    alike = [
        sheet.name
        for sheet in named or sheets
        if any(len(header & set(map(key, row))) > len(header) / 2 for row in heads[sheet.name])
    ]
    if len(alike) > 1:
        raise InputError(
            f"{path} has several sheets with the same columns: {listing(alike)}. Save the one to "
            "read as a file of its own. For the responses, you can name it with --sheet instead."
        )
    return largest

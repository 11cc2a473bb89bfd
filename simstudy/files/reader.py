"""The one reader: CSV, TSV, workbooks, SPSS and Stata files and DataFrames, into a Sheet."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, zip_longest
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.csv

from simstudy.arrays import IntArray
from simstudy.errors import InputError
from simstudy.files.cells import key, tidy, to_number
from simstudy.files.sheet import Column, Sheet

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "str | PathLike[str] | pd.DataFrame"

_ENCODINGS = [
    "ascii",
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "cp1252",
    "cp1251",
    "cp932",
    "cp949",
    "gb18030",
]
_SEPARATORS = ",;\t|"
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_STATISTICS_FILES = {".sav": "read_sav", ".zsav": "read_sav", ".dta": "read_dta"}
_HEAD_ROWS = 50  # the header is among these
_BLOCK_BYTES = 1 << 20

# A column as a format delivers it: its name, its distinct cells, and each row's index into them.
_Raw: TypeAlias = tuple[object, Sequence[object], IntArray]


class _Table(NamedTuple):
    columns: list[_Raw]
    rows: IntArray
    value_labels: Mapping[object, Mapping[float, str]] = {}


def read_sheet(
    source: Source,
    *,
    expected: Sequence[str] = (),
    name: str = "the data",
    row_names: bool = False,
    encoding: str | None = None,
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
    """
    if isinstance(source, str | PathLike):
        name = str(source)
        try:
            table = _read_file(Path(source), expected)
        except OSError as error:
            raise InputError(f"{name} cannot be read: {error.strerror or error}.") from None
    else:
        table = _from_frame(source, row_names)
    return _assemble(name, table)


def _read_file(path: Path, expected: Sequence[str]) -> _Table:
    path.stat()
    if path.suffix.lower() in _WORKBOOKS:
        return _from_workbook(path, expected)
    if path.suffix.lower() in _STATISTICS_FILES:
        return _from_statistics_file(path)
    return _from_text(path, expected)


def _assemble(source: str, table: _Table) -> Sheet:
    columns = []
    filled = np.zeros(len(table.rows), dtype=bool)
    for position, (name, cells, codes) in enumerate(table.columns, start=1):
        labels = tuple(map(tidy, cells))
        if not tidy(name) and not any(labels):
            continue
        meanings = {tidy(v): tidy(text) for v, text in table.value_labels.get(name, {}).items()}
        title = tidy(name) or f"unnamed {position}"
        columns.append(Column(source, title, labels, codes, table.rows, meanings))
        if not filled.all():
            filled |= np.array([bool(label) for label in labels], dtype=bool)[codes]
    if not filled.any():
        raise InputError(f"{source} has no rows of data. Check that it was saved whole.")
    return Sheet(source, tuple(columns)).take(filled)


def _find_header(path: Path, head: Sequence[Sequence[object]], expected: Sequence[str]) -> int:
    """The first row with the expected names, or else the first that is about as full as any."""
    filled = [[key(cell) for cell in row if tidy(cell)] for row in head]
    widest = max(map(len, filled), default=0)
    if not widest:
        raise InputError(f"{path} is empty. Check that it was saved whole.")
    named = [i for i, row in enumerate(filled) if expected and set(map(key, expected)) <= set(row)]
    full = [
        i
        for i, row in enumerate(filled)
        # R and pandas leave the column of row names without a name.
        if len(row) > widest * 2 / 3 or (row and len(row) == widest - 1 and not tidy(head[i][0]))
    ]
    index = (named or full)[0]
    numbers = np.array([to_number(cell) for cell in filled[index]])
    numbers = numbers[~np.isnan(numbers)]
    if len(numbers) > len(filled[index]) / 2 and len(set(numbers)) < len(numbers):
        raise InputError(
            f"{path}, row {index + 1}: the table starts with data. "
            "Add a first row that names the columns."
        )
    return index


def _from_text(path: Path, expected: Sequence[str]) -> _Table:
    # With a space in it, a blank line is skipped by number, and not taken for a row of blanks.
    content = re.sub(rb"\n(?=\r?\n)", b"\n ", _as_utf8(path))
    lines = content[:_BLOCK_BYTES].splitlines(keepends=True)[: 4 * _HEAD_ROWS]
    heads = {separator: _split(lines, separator) for separator in _SEPARATORS}
    separator = max(heads, key=lambda each: _regularity([row for row, _ in heads[each]]))
    index = _find_header(path, [row for row, _ in heads[separator]], expected)
    names, n_lines = heads[separator][index]
    start = sum(map(len, lines[:n_lines]))
    table, rows = _parse(path, content, start, separator, len(names), first_row=index + 2)
    with ThreadPoolExecutor(min(pa.cpu_count(), 4)) as threads:
        return _Table(list(threads.map(_encode_arrow, names, table.columns)), rows)


def _as_utf8(path: Path) -> bytes:
    raw = path.read_bytes()
    found = chardet.detect(raw, max_bytes=len(raw) + 1, include_encodings=_ENCODINGS)["encoding"]
    if found is None:
        raise InputError(f'{path} is not readable text. Save it as "CSV UTF-8" or as .xlsx.')
    return raw if found == "ascii" else raw.decode(found, "replace").encode()


def _encode_arrow(name: str, chunks: Any) -> _Raw:
    cells = chunks.combine_chunks()
    lengths = np.diff(np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1))
    if not len(cells) or lengths.max() != 1:
        encoded = cells.dictionary_encode()
        distinct = encoded.dictionary.to_pylist()
        return name, distinct, _narrow(encoded.indices.to_numpy(), len(distinct))
    # Most answers are one character long. Their bytes need no hashing, which halves the time.
    characters = np.frombuffer(cells.buffers()[2], np.uint8, lengths.sum())
    if len(characters) < len(cells):
        characters, filled = np.zeros(len(cells), np.uint8), characters
        characters[lengths > 0] = filled
    content = characters.tobytes()
    present = bytes(
        byte for byte in range(characters.min(), characters.max() + 1) if byte in content
    )
    codes = content.translate(bytes.maketrans(present, bytes(range(len(present)))))
    return name, list(present.decode()), np.frombuffer(codes, np.uint8)


def _split(lines: list[bytes], separator: str) -> list[tuple[list[str], int]]:
    """The first rows, each with the number of lines up to its end."""
    texts = (line.decode("utf-8", "ignore") for line in lines)
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True)
    try:
        return [(row, reader.line_num) for row in islice(reader, _HEAD_ROWS)]
    except csv.Error:
        return []


def _regularity(rows: list[list[str]]) -> tuple[int, int]:
    """How well a separator fits: it splits the most rows, into equally many cells."""
    widths = [len(row) for row in rows if len(row) > 1]
    return max(((widths.count(width), width) for width in widths), default=(0, 0))


def _parse(
    path: Path,
    content: bytes,
    start: int,
    separator: str,
    width: int,
    first_row: int,
    threads: bool = True,
) -> tuple[Any, IntArray]:
    """The rows under the header as an Arrow table, and their numbers."""
    body, ragged = pa.py_buffer(content)[start:], []

    def skip(row: Any) -> str:
        ragged.append(row)
        return "skip"

    names = [str(position) for position in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body if body.size else b"\n"),
            pyarrow.csv.ReadOptions(
                use_threads=threads, block_size=_BLOCK_BYTES, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=content.find(b'"', start) >= 0,  # allowing them costs a pass
                ignore_empty_lines=False,
                invalid_row_handler=skip,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
            ),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"{path} is not a table ({error}). Look for a stray quote.") from None
    if ragged and threads:  # only a single thread knows the numbers of the rows that it skips
        del table
        return _parse(path, content, start, separator, width, first_row, threads=False)
    for row in ragged:
        if tidy(row.text).strip(f"{separator} `"):
            raise InputError(
                f"{path}, row {first_row + row.number - 1}: the header has {width} cells, and this "
                f'row has {row.actual_columns} ("{tidy(row.text)[:40]}"). Correct or delete it. '
                f'A cell that holds "{separator}" must stand in quotes.'
            )
    rows = first_row + np.arange(table.num_rows + len(ragged))
    return table, np.delete(rows, [row.number - 1 for row in ragged])


def _from_workbook(path: Path, expected: Sequence[str]) -> _Table:
    """The workbook's largest sheet, which passes over cover sheets and codebooks."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = [
                book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names
            ]
            grid = max(sheets, key=lambda s: s.height * s.width).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(f"{path} is not a workbook ({error}). Save it again.") from None
    index = _find_header(path, grid[:_HEAD_ROWS], expected)
    columns = [_encode(name, cells) for name, *cells in zip_longest(*grid[index:])]
    return _Table(columns, np.arange(index + 2, len(grid) + 1))


def _from_statistics_file(path: Path) -> _Table:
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


def _from_frame(frame: "pd.DataFrame", row_names: bool = False) -> _Table:
    import pandas as pd

    frame = pd.DataFrame(frame)
    named_index = [name for name in frame.index.names if name is not None and name not in frame]
    series = [(name, frame.index.get_level_values(name)) for name in named_index]
    if row_names and frame.index.names == [None] and frame.index.inferred_type == "string":
        series = [("", frame.index)]
    columns: list[_Raw] = []
    for name, cells in [*series, *frame.items()]:
        codes, distinct = pd.factorize(cells)
        blank = [""] if (codes < 0).any() else []
        labels = [*blank, *distinct.tolist()]
        columns.append((name, labels, _narrow(codes + len(blank), len(labels))))
    return _Table(columns, np.arange(1, len(frame) + 1))


def _encode(name: object, cells: Iterable[object]) -> _Raw:
    distinct: dict[object, int] = {}
    codes = np.array([distinct.setdefault(cell, len(distinct)) for cell in cells], dtype=int)
    return name, list(distinct), _narrow(codes, len(distinct))


def _narrow(codes: IntArray, n_labels: int) -> IntArray:
    return codes.astype(np.min_scalar_type(n_labels))

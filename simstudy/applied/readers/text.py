"""Tables saved as text: separated by commas, semicolons, tabs, bars or spaces."""

import codecs
import csv
import math
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.csv

from simstudy.applied.readers.cells import tidy, to_number
from simstudy.applied.readers.raw_table import HEAD_ROWS, RawColumn, RawTable, find_header, narrow
from simstudy.arrays import IntArray
from simstudy.errors import InputError

# These can be told apart. Code pages cannot, by the few words in a table, so only one is on offer.
_UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
_USUAL_CODE_PAGE = "cp1252"
_SEPARATORS = ",;\t|"
_BLOCK_BYTES = 1 << 20

_Head: TypeAlias = list[tuple[list[str], int]]  # the first rows, each with its last line's number


def read_text(path: Path, expected: Sequence[str], encoding: str | None) -> RawTable:
    """`encoding` is that of the file if it is not Unicode."""
    content, notes = _as_utf8(path, encoding)
    separator = _find_separator(_first_lines(content))
    if separator == " " and _is_aligned(_first_lines(content)):
        content = re.sub(rb"(?<![^\r\n]) | (?![^\r\n])", b"", re.sub(rb"  +", b" ", content))
    # With a space in it, a blank line is skipped by number, and not taken for a row of blanks.
    content = re.sub(rb"\n(?=\r?\n)", b"\n ", content)
    lines = _first_lines(content)
    head = _split(lines, separator)
    head_rows = [row for row, _ in head]
    if head and _has_row_names(head_rows, lines):
        index, names = 0, ["", *head_rows[0]]
    else:
        index = find_header(path, head_rows, expected)
        names, below = head_rows[index], [row for row in head_rows[index + 1 :] if any(row)]
        if below and all(row[len(names) :] == [""] for row in below):
            names = [*names, ""]  # every row but the header ends in a separator
    start = sum(map(len, lines[: head[index][1]]))
    table, rows = _parse(path, content, start, separator, len(names), first_row=index + 2)
    with ThreadPoolExecutor(min(pa.cpu_count(), 4)) as threads:
        return RawTable(list(threads.map(_encode_arrow, names, table.columns)), rows, notes)


def _as_utf8(path: Path, encoding: str | None) -> tuple[bytes, tuple[str, ...]]:
    """The content, and a note if it was not UTF-8."""
    raw, code_page = path.read_bytes(), encoding or _USUAL_CODE_PAGE
    try:
        found = chardet.detect(
            raw,
            max_bytes=len(raw) + 1,
            include_encodings=[*_UNICODE, code_page],
            no_match_encoding=code_page,
            compat_names=False,
        )["encoding"]
    except ValueError:
        raise InputError(f'There is no --encoding "{encoding}". Give one such as cp1251.') from None
    if found is None:
        raise InputError(f'{path} is not readable text. Save it as "CSV UTF-8" or as .xlsx.')
    try:
        content = raw if found == "ascii" else raw.decode(found).encode()
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not in {found}. Name its encoding, as in --encoding cp932, or save it as "
            '"CSV UTF-8".'
        ) from None
    note = f"{path.name} is not UTF-8, and was read as {codecs.lookup(found).name}."
    if found == _USUAL_CODE_PAGE and encoding is None:
        note += " If its letters look wrong, give --encoding."
    return content, () if found in ("ascii", "utf-8", "utf-8-sig") else (note,)


def _first_lines(content: bytes) -> list[bytes]:
    return content[:_BLOCK_BYTES].splitlines(keepends=True)[: 4 * HEAD_ROWS]


def _split(lines: list[bytes], separator: str) -> _Head:
    texts = (line.decode("utf-8", "ignore") for line in lines)
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=separator != " ")
    try:
        return [(row, reader.line_num) for row in islice(reader, HEAD_ROWS)]
    except csv.Error:
        return []


def _find_separator(lines: list[bytes]) -> str:
    """The one that splits the most rows into equally many cells. A space must split more."""
    rows = {each: [row for row, _ in _split(lines, each)] for each in _SEPARATORS}
    fits = {each: _regularity(split) for each, split in rows.items()}
    best = max(fits, key=fits.__getitem__)
    spaced = [[cell for cell in row if cell] for row, _ in _split(lines, " ")]
    plain = [row for row in spaced if not any(map(_holds_a_separator, row))]
    return " " if _regularity(plain)[0] > fits[best][0] else best


def _holds_a_separator(cell: str) -> bool:
    return any(each in cell for each in _SEPARATORS) and math.isnan(to_number(cell))


def _regularity(rows: list[list[str]]) -> tuple[int, int]:
    """How many rows have the commonest number of cells, and that number."""
    widths = [len(row) for row in rows if len(row) > 1]
    return max(((widths.count(width), width) for width in widths), default=(0, 0))


def _is_aligned(lines: list[bytes]) -> bool:
    """Whether two spaces in a row are padding, and do not stand around a blank cell."""
    rows = [row for row, _ in _split(lines, " ") if any(row)]
    return len({len(row) for row in rows}) > 1 or "" in rows[0][1:]


def _has_row_names(rows: list[list[str]], lines: list[bytes]) -> bool:
    """R's write.table starts each row with a name, in quotes or counting up, under no heading."""
    header, below = rows[0], [row for row in rows[1:] if any(row)]
    if {len(row) for row in below} != {len(header) + 1} or not any(row[-1] for row in below):
        return False
    names = [row[0] for row in below]
    counting = names == [str(number) for number in range(1, len(names) + 1)]
    quoted = all(line.startswith(b'"') for line in lines[:2])
    is_second_header = all(math.isnan(to_number(cell)) for cell in below[0])  # under a title
    return len(set(names)) == len(names) and (counting or quoted) and not is_second_header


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


def _encode_arrow(name: str, chunks: Any) -> RawColumn:
    cells = chunks.combine_chunks()
    lengths = np.diff(np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1))
    if not len(cells) or lengths.max() != 1:
        encoded = cells.dictionary_encode()
        distinct = encoded.dictionary.to_pylist()
        return name, distinct, narrow(encoded.indices.to_numpy(), len(distinct))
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

"""The one CSV writer."""

import codecs
import csv
import io
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from simstudy.atomic import replacing
from simstudy.report.numbers import label_text

_SAMPLE = 100_000
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+\-]?(\d+\.?\d*|\.\d+)([eE][+\-]?\d+)?$"


def write_csv(frame: pd.DataFrame, path: Path | str) -> None:
    """Write the columns of a frame, whole or not at all. Missing values are blank.

    Text that a spreadsheet would run as a formula gets an apostrophe in front.
    """
    header = _as_text(pa.array([str(name) for name in frame.columns], pa.string()))
    columns = [_column(frame.iloc[:, position]) for position in range(frame.shape[1])]
    texts = [
        column.dictionary if pa.types.is_dictionary(column.type) else column for column in columns
    ]
    texts = [text for text in texts if _is_text(text)]
    first_line = io.StringIO()
    csv.writer(first_line, lineterminator="\n").writerow(header.to_pylist())
    quoted = any(_holds(text, r'[",\r\n]') for text in texts)
    options = pyarrow.csv.WriteOptions(
        include_header=False, batch_size=16_384, quoting_style="needed" if quoted else "none"
    )
    with replacing(Path(path)) as partial, partial.open("wb") as file:
        # Excel takes a file for UTF-8 only when it is marked; plain ASCII needs no mark.
        if any(_holds(text, r"[^\x00-\x7f]") for text in (header, *texts)):
            file.write(codecs.BOM_UTF8)
        file.write(first_line.getvalue().encode("utf-8"))
        pyarrow.csv.write_csv(
            pa.table(columns, [str(i) for i in range(len(columns))]), file, options
        )


def _column(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        labels = _column(column.cat.categories.to_series()).cast(pa.string())
        return pa.DictionaryArray.from_arrays(codes, labels, mask=codes < 0)
    try:
        values = pa.array(column, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # numbers and text in one column
        values = pa.array(column.map(label_text, na_action="ignore"), from_pandas=True)
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    long_floats = pa.types.is_floating(values.type) and len(values) > _SAMPLE
    if long_floats and pc.count_distinct(values[:_SAMPLE]).as_py() < _SAMPLE / 4:
        # Formatting a float is slow, so a column that repeats itself formats each value once.
        encoded = values.dictionary_encode()
        return pa.DictionaryArray.from_arrays(encoded.indices, encoded.dictionary.cast(pa.string()))
    return _as_text(values) if _is_text(values) else values


def _as_text(texts: pa.Array) -> pa.Array:
    if not _holds(texts, _FORMULA):
        return texts
    risky = pc.and_not(
        pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _NUMBER)
    )
    return pc.if_else(risky, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)


def _is_text(values: pa.Array) -> bool:
    return bool(pa.types.is_string(values.type) or pa.types.is_large_string(values.type))


def _holds(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())

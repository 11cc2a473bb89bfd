"""Cases from a DataFrame, or from a table in a file."""

import io
import math
import os
import re
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from simstudy.arrays import BoolArray
from simstudy.design.settings import Label
from simstudy.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from simstudy.applied.readers.sheet import SheetColumn

CaseSource: TypeAlias = "Sequence[Mapping[str, Any]] | pd.DataFrame | str | os.PathLike[str]"

_TRUTH = {"true": True, "false": False}
_DECIMAL_COMMA = re.compile(r"-?(0,\d+|\d+,(\d{1,2}|\d{4,}))")
_NEEDS_A_VALUE = ". Every case needs a value in each column."


def list_cases(given: "CaseSource | None", folder: Path) -> Sequence[Mapping[str, Any]] | None:
    """A mapping for each case. A relative path counts from the study's folder, if it is there."""
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        if (folder / path).exists() or not path.exists():
            path = folder / path
        return _from_parquet(path) if path.suffix.lower() == ".parquet" else _from_file(path)
    if "pandas" in sys.modules and isinstance(given, sys.modules["pandas"].DataFrame):
        return _from_frame(given)
    return None if given is None else list(given)


def _from_frame(frame: "pd.DataFrame") -> list[dict[str, Any]]:
    if named := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(named)
    if frame.columns.has_duplicates:
        name = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f'The cases have two columns "{name}". Give each its own name.')
    for name, blank in frame.isna().items():
        if blank.any():
            raise InputError(f'Case {blank.argmax() + 1} has nothing for "{name}"{_NEEDS_A_VALUE}')
    # The shortest text of a float32 is what was meant: 0.1, and not 0.10000000149.
    narrow = frame.select_dtypes(["float16", "float32"]).columns
    frame = frame.astype(dict.fromkeys(narrow, str)).astype(dict.fromkeys(narrow, float))
    return list(frame.to_dict("records"))


def _from_parquet(path: Path) -> list[dict[str, Any]]:
    import pandas as pd

    try:
        frame = pd.read_parquet(io.BytesIO(path.read_bytes()))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    except ValueError:
        raise InputError(f"{path} is no whole Parquet file. Save it again.") from None
    return _from_frame(frame)


def _from_file(path: Path) -> list[dict[str, Any]]:
    from simstudy.applied.readers.reader import read_sheet

    sheet = read_sheet(path)
    first, *others = sheet.columns
    columns = others if first.is_unnamed and others else sheet.columns  # R's and pandas' row names.
    texts = (text for column in columns for text in column.labels)
    decimal_commas = any(map(_DECIMAL_COMMA.fullmatch, texts))
    values = {column.name: _levels(column, decimal_commas) for column in columns}
    return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]


def _levels(column: "SheetColumn", decimal_commas: bool) -> list[Label]:
    """Each row's level. A column's numbers are whole numbers if all of them are."""
    if column.meanings:
        column = column.relabel(column.meanings.get(text, text) for text in column.labels)
    _check_cells(column, decimal_commas)
    numbers = list(map(_as_typed, column.values.tolist()))
    are_whole = all(math.isnan(each) or each.is_integer() for each in numbers)
    levels = [_level(*pair, are_whole) for pair in zip(column.labels, numbers, strict=True)]
    return [levels[code] for code in column.codes]


def _as_typed(number: float) -> float:
    """Stata keeps 0.1 as a float32, which is read as 0.10000000149."""
    short = float(f"{number:.6g}")
    is_narrow = abs(number) < 1e6 and math.isclose(float(np.float32(short)), number, rel_tol=1e-11)
    return short if is_narrow else number


def _check_cells(column: "SheetColumn", decimal_commas: bool) -> None:
    """Refuse a cell that would reach the study's functions as something else than was meant."""

    def matching(pattern: str) -> BoolArray:
        return np.array([bool(re.fullmatch(pattern, text)) for text in column.labels])

    column.refuse_formula_errors()
    # To a reader of data, "null" is no value. Among conditions it is the null hypothesis.
    column.refuse(column.blank & ~matching("(?i)null"), _NEEDS_A_VALUE)

    separators = r"[. ']" if decimal_commas else r"[, ']"
    in_thousands = matching(rf"-?[1-9]\d{{0,2}}({separators}\d{{3}})+")
    if matching(r"-?\d{2,}").any():  # Beside 500, 1.000 is hardly a decimal.
        in_thousands |= matching(r"-?[1-9]\d{0,2}[.,]\d\d0")
    column.refuse(in_thousands, ", which may or may not be in thousands. Remove the separators.")

    is_text = np.isnan(column.values)
    is_spoilt = matching(r"-?[\d.,]+ ?%") | (is_text & matching(r".*\d.*") & ~is_text.all())
    column.refuse(is_spoilt, ". Save it as a plain number, such as -0.05.")

    if matching("[TF]").all():  # As text, "F" would count as true.
        column.refuse(
            is_text, ", which may be a truth value. Write TRUE or FALSE, or a longer name."
        )

    spellings = Counter(text.casefold() for text in set(column.labels))
    is_respelt = is_text & [spellings[text.casefold()] > 1 for text in column.labels]
    column.refuse(is_respelt, ", which other rows have in other letter case. Spell them alike.")


def _level(text: str, number: float, is_whole: bool) -> Label:
    if text.lower() in _TRUTH:
        return _TRUTH[text.lower()]
    if math.isnan(number):
        return text
    if is_whole:
        return int(text if text.isascii() and text.isdigit() else number)
    return number

"""Cases from a DataFrame, or from a table in a file."""

import math
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from simstudy.design.settings import Label
from simstudy.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from simstudy.applied.readers.sheet import SheetColumn

CaseSource: TypeAlias = "Sequence[Mapping[str, Any]] | pd.DataFrame | str | os.PathLike[str]"

_TRUTH = {"true": True, "false": False}
_NEEDS_A_VALUE = ". Every case needs a value in each column."


def list_cases(given: "CaseSource | None", folder: Path) -> Sequence[Mapping[str, Any]] | None:
    """A mapping for each case. A relative path counts from the study's folder, if it is there."""
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        return _from_file(path if path.exists() and not (folder / path).exists() else folder / path)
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


def _from_file(path: Path) -> list[dict[str, Any]]:
    from simstudy.applied.readers.reader import read_sheet

    sheet = read_sheet(path)
    first, *others = sheet.columns
    columns = others if first.is_unnamed and others else sheet.columns  # R's and pandas' row names.
    texts = [text for column in columns for text in column.labels]
    values = {column.name: _levels(column, texts) for column in columns}
    return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]


def _levels(column: "SheetColumn", all_texts: Sequence[str]) -> list[Label]:
    """Each row's level. A column's numbers are whole numbers if all of them are."""
    import numpy as np

    if column.meanings:
        column = column.relabel(column.meanings.get(text, text) for text in column.labels)
    column.refuse_formula_errors()
    # To a reader of data, "null" is no value. Among conditions it is the null hypothesis.
    is_null = np.char.lower(column.labels) == "null"
    column.refuse(column.blank & ~is_null, _NEEDS_A_VALUE)
    column.refuse(
        np.array([_may_be_thousands(text, all_texts) for text in column.labels]),
        ", which may or may not be in thousands. Save the numbers without separators.",
    )
    column.refuse(
        np.array([bool(re.fullmatch(r"-?[\d.,]+ ?%", text)) for text in column.labels]),
        ". Save it as a plain number, such as 0.05.",
    )
    numbers = column.values.tolist()
    are_whole = all(math.isnan(each) or each.is_integer() for each in numbers)
    levels = [_level(*pair, are_whole) for pair in zip(column.labels, numbers, strict=True)]
    return [levels[code] for code in column.codes]


def _level(text: str, number: float, is_whole: bool) -> Label:
    if text.lower() in _TRUTH:
        return _TRUTH[text.lower()]
    if math.isnan(number):
        return text
    if is_whole:
        return int(text if text.isascii() and text.isdigit() else number)
    return number


def _may_be_thousands(text: str, all_texts: Sequence[str]) -> bool:
    """Such as 1,500 where no other cell has a decimal comma, or 1.500 where one has."""
    found = re.fullmatch(r"-?[1-9]\d{0,2}(([,. '])\d{3})+", text)
    if found is None:
        return False
    if found[2] not in ",." or text.count(found[2]) > 1:
        return True
    decimal_comma = re.compile(r"-?(0,\d+|\d+,(\d{1,2}|\d{4,}))")
    has_decimal_commas = any(map(decimal_comma.fullmatch, all_texts))
    return has_decimal_commas == (found[2] == ".")

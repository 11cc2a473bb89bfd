"""Columns of labels in a table of replications that was made elsewhere."""

from typing import Any

import pandas as pd

from simstudy.errors import InputError
from simstudy.store.labels import LabelParser
from simstudy.summary.labels import Vocabulary


def has_labels(column: pd.Series) -> bool:
    """Whether it holds labels or sets of them. Words among measurements are a slip."""
    if pd.api.types.is_numeric_dtype(column):
        return False
    texts = column.dropna().astype(str)
    is_word = pd.to_numeric(texts, errors="coerce").isna()
    if pd.api.types.infer_dtype(column) == "boolean" or not is_word.any():
        return False
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    has_decimals = texts.str.fullmatch(r"\s*-?\d*[.,]\d+([eE][-+]?\d+)?\s*").any()
    return bool(is_word.mean() > 0.5 and not has_decimals)


def with_codes(
    frame: pd.DataFrame, column: str, truth: Any, vocabulary: Vocabulary
) -> tuple[pd.DataFrame, float | str | None]:
    """The frame with codes in place of a column's labels; and likewise the truth.

    That is the name of a column, a label that occurs, or a set of labels.
    """
    parser = LabelParser()
    is_column = isinstance(truth, str) and truth in frame
    frame = frame.copy(deep=False)
    for name in {column, truth} if is_column else {column}:
        try:
            labels = parser.array(frame[name].tolist(), 1)
        except TypeError as error:
            raise InputError(f'summarise: column "{name}" must hold labels: {error}') from None
        frame[name] = vocabulary.encode(labels)
    if truth is None or is_column:
        return frame, truth
    try:
        code = vocabulary.code(parser.one(truth))
    except TypeError as error:
        raise InputError(f"summarise: truth must be a column or a label: {error}") from None
    # Any other text is taken for a column's name, and reported as mistyped.
    is_mistyped = isinstance(truth, str) and not (frame[column] == code).any()
    return frame, truth if is_mistyped else code

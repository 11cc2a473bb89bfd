"""Columns of labels in a table of replications that was made elsewhere."""

from typing import Any

import numpy as np
import pandas as pd

from simstudy.arrays import IntArray
from simstudy.errors import InputError
from simstudy.store.labels import LabelParser
from simstudy.summary.labels import Vocabulary


def has_labels(column: pd.Series) -> bool:
    """Whether it holds labels or sets of them. Words among measurements are a slip."""
    if pd.api.types.is_numeric_dtype(column):
        return False
    if pd.api.types.infer_dtype(column) == "boolean":
        return False
    counts = column.dropna().astype(str).value_counts(sort=False)
    texts = counts.index.to_series()
    n_words = counts[pd.to_numeric(texts, errors="coerce").isna()].sum()
    if isinstance(column.dtype, pd.CategoricalDtype):
        return bool(n_words)
    has_decimals = texts.str.fullmatch(r"\s*-?\d*[.,]\d+([eE][-+]?\d+)?\s*").any()
    return bool(n_words > counts.sum() / 2 and not has_decimals)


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
        places, values = _distinct(frame[name])
        try:
            labels = parser.array(values, 1)
        except TypeError as error:
            raise InputError(f'summarise: column "{name}" must hold labels: {error}') from None
        frame[name] = vocabulary.encode(labels)[places]
    if truth is None or is_column:
        return frame, truth
    try:
        code = vocabulary.code(parser.one(truth))
    except TypeError as error:
        raise InputError(f"summarise: truth must be a column or a label: {error}") from None
    # Any other text is taken for a column's name, and reported as mistyped.
    is_mistyped = isinstance(truth, str) and not (frame[column] == code).any()
    return frame, truth if is_mistyped else code


def _distinct(column: pd.Series) -> tuple[IntArray, list[Any]]:
    """Which of some values each row has. Lists and sets cannot be hashed, so each is its own."""
    if pd.api.types.infer_dtype(column) not in ("string", "categorical"):
        return np.arange(len(column)), column.tolist()
    places, values = pd.factorize(column, use_na_sentinel=False)
    return places, values.tolist()

"""Line up the rows of a table of replications that was made elsewhere, as measures need them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.arrays import FloatArray, IntArray
from simstudy.errors import InputError

_MOST_CELLS = 10_000_000


class FrameCells:
    """Each row's condition, method and replication.

    Parameters
    ----------
    only_method
        The name of the method, if no column tells it.

    Attributes
    ----------
    levels
        The labels of each factor, and last those of "method".
    present
        The flat positions in the grid of the conditions that have rows. Arrays hold only these.
    has_rows
        Over (condition, method, 1, 1).
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        factors: Sequence[str],
        method: str | None,
        replication: str | None,
        *,
        only_method: str,
    ) -> None:
        coded = {name: _codes(frame[name], sort=True) for name in factors}
        if method is None:
            coded["method"] = np.zeros(len(frame), int), np.array([only_method])
        else:
            coded["method"] = _codes(frame[method], sort=False)
        self.levels = {name: labels for name, (_, labels) in coded.items()}
        self.methods = self.levels["method"].tolist()
        self._grid = tuple(map(len, self.levels.values()))
        if math.prod(self._grid) > _MOST_CELLS:
            raise InputError(
                f"summarise: by={factors} makes over {_MOST_CELLS:,} cells. Name only the factors."
            )
        cell = np.ravel_multi_index([codes for codes, _ in coded.values()], self._grid)
        condition, self.present = pd.factorize(cell // len(self.methods), sort=True)
        if replication is None:
            position = pd.Series(cell).groupby(cell).cumcount().to_numpy()
        else:
            position = _dense_ranks(_codes(frame[replication], sort=True)[0], condition)
        self._shape = len(self.present), len(self.methods), 1, position.max() + 1
        column, _ = coded["method"]
        self._places = np.ravel_multi_index((condition, column, 0, position), self._shape)

        is_filled = np.zeros(self._shape, bool)
        is_filled.ravel()[self._places] = True
        if np.count_nonzero(is_filled) < len(frame):
            repeated = frame[replication].iloc[pd.Index(self._places).duplicated().argmax()]
            raise InputError(
                f"summarise: {replication} {repeated} occurs twice for one method and condition. "
                "Name every factor in by=, and the methods in method=."
            )
        self.has_rows = np.asarray(is_filled.any(axis=-1, keepdims=True))

    def spread(self, column: pd.Series) -> FloatArray:
        """A column as an array shaped (condition, method, 1, replication)."""
        try:
            numbers = column.to_numpy(dtype=float, na_value=np.nan)
        except (TypeError, ValueError) as error:
            problem = f'column "{column.name}" must hold numbers: {error}'
            raise InputError(f"summarise: {problem}") from None
        values = np.full(self._shape, np.nan)
        values.ravel()[self._places] = numbers
        return values

    def on_grid(self, values: Any, blank: float) -> Any:
        """Spread the first axis, of the conditions that have rows, over the factors."""
        full = np.full((*self._grid, *values.shape[2:]), blank)
        full.reshape(-1, *values.shape[1:])[self.present] = values
        return full


def _codes(column: pd.Series, *, sort: bool) -> tuple[IntArray, Any]:
    codes, labels = pd.factorize(column, sort=sort)
    if (codes < 0).any():
        raise InputError(
            f'summarise: column "{column.name}" is blank in {(codes < 0).sum()} rows. '
            "Give those rows a label, or drop them."
        )
    return codes, np.asarray(labels)


def _dense_ranks(numbers: IntArray, groups: IntArray) -> IntArray:
    """The place of each number, from 0, among the distinct numbers of its group."""
    width = numbers.max() + 1
    overall, pairs = pd.factorize(groups * width + numbers, sort=True)
    firsts = np.searchsorted(pairs, np.arange(groups.max() + 1) * width)
    return np.asarray(overall - firsts[groups])

"""A summary as a long table, with a row for each cell that exists."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from simstudy.arrays import BoolArray, IntArray
from simstudy.errors import InputError, suggest

NUMBERS = {"value": "", "mcse": "_mcse", "n_replications": "_n"}


def measure_names(summary: xr.Dataset) -> list[str]:
    names = [str(name) for name in summary.data_vars]
    return [name for name in names if f"{name}_mcse" in names and f"{name}_n" in names]


def factor_names(summary: xr.Dataset) -> list[str]:
    return list(json.loads(summary.attrs.get("factors", "[]")))


def dimension_names(summary: xr.Dataset, measures: Sequence[str]) -> list[str]:
    """What the measures vary over: the factors, their outputs' dimensions, and "method"."""
    for measure in measures:
        if measure not in (known := measure_names(summary)):
            raise InputError(f'There is no measure "{measure}". {suggest(measure, known)}')
    factors = [name for name in factor_names(summary) if name in summary.coords]
    own = dict.fromkeys(str(dim) for measure in measures for dim in summary[measure].dims)
    outputs = [dim for dim in own if dim not in (*factors, "condition", "method")]
    return factors + outputs + (["method"] if "method" in summary.coords else [])


def tidy(summary: xr.Dataset, measures: Sequence[str] | None = None) -> pd.DataFrame:
    """A categorical column for each dimension, then measure, value, mcse and n_replications.

    A dimension is blank for a measure that lacks it. The index is a cell's position in its
    measure's flattened array.
    """
    measures = measure_names(summary) if measures is None else list(measures)
    dimensions = dimension_names(summary, measures)
    positions = {measure: np.flatnonzero(_exists(summary, measure)) for measure in measures}
    columns: dict[str, Any] = {}
    for name in dimensions:
        coordinate = summary[name]
        codes, labels = levels(coordinate)
        codes = codes.astype(np.min_scalar_type(-len(labels) - 1))
        parts = [
            _codes_at(summary[measure], coordinate, codes, cells)
            for measure, cells in positions.items()
        ]
        columns[name] = pd.Categorical.from_codes(_join(parts, codes.dtype), labels)
    counts = [len(cells) for cells in positions.values()]
    columns["measure"] = pd.Categorical(measures, measures).repeat(counts)
    for column, suffix in NUMBERS.items():
        parts = [
            summary[measure + suffix].to_numpy().reshape(-1)[cells]
            for measure, cells in positions.items()
        ]
        columns[column] = _join(parts, int if suffix == "_n" else float)
    return pd.DataFrame(columns, index=_join(list(positions.values()), int), copy=False)


def levels(coordinate: xr.DataArray) -> tuple[IntArray, pd.Index]:
    """A coordinate's distinct labels, and which of them each position has."""
    labels = np.atleast_1d(coordinate.to_numpy())
    in_cases = coordinate.dims == ("condition",)
    if listed := coordinate.attrs.get("levels"):
        rank = {label: k for k, label in enumerate(json.loads(listed))}
        order = pd.Index(sorted(pd.unique(labels), key=lambda label: rank.get(label, len(rank))))
        return order.get_indexer(labels), order
    codes, distinct = pd.factorize(labels, sort=in_cases and labels.dtype.kind in "biuf")
    return codes, pd.Index(distinct)


def _exists(summary: xr.Dataset, measure: str) -> BoolArray:
    """Cells with a result, and those where a method that the measure covers always failed."""
    used = summary[f"{measure}_n"].variable > 0
    if "n_failed" in summary.data_vars and (failed := summary["n_failed"].variable).any():
        factors = [dim for dim in failed.dims if dim != "method"]
        all_failed = (failed > 0) & (failed >= summary["n_done"].variable)
        used = used | (all_failed & used.any(factors))
    return used.transpose(*summary[measure].dims).to_numpy()


def _codes_at(
    measure: xr.DataArray, coordinate: xr.DataArray, codes: IntArray, cells: IntArray
) -> IntArray:
    if not coordinate.dims:  # one level was selected
        return np.zeros(len(cells), codes.dtype)
    if coordinate.dims[0] not in measure.dims:
        return np.full(len(cells), -1, codes.dtype)
    along = [-1 if dim == coordinate.dims[0] else 1 for dim in measure.dims]
    return np.broadcast_to(codes.reshape(along), measure.shape).reshape(-1)[cells]


def _join(parts: list[Any], dtype: Any) -> Any:
    return np.concatenate([np.empty(0, dtype), *parts], dtype=dtype, casting="unsafe")

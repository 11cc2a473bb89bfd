"""The standard measures for replications that were made elsewhere."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from simstudy import measures
from simstudy.analysis.measure import Measure, evaluate
from simstudy.arrays import FloatArray, IntArray
from simstudy.errors import InputError, suggest

_RESERVED = ("method", "measure", "value", "mcse", "n_replications")
_MOST_CELLS = 10_000_000


def summarise(
    frame: pd.DataFrame,
    *,
    estimate: str = "estimate",
    se: str | None = None,
    truth: float | str | None = None,
    method: str | None = None,
    by: str | Sequence[str] = (),
    replication: str | None = None,
    reference: Any = None,
    level: float = 0.95,
    common: bool = False,
    normal: bool = False,
) -> xr.Dataset:
    """Every standard measure that the given columns allow, over `by` and "method".

    Parameters
    ----------
    frame
        One row for each replication of each method. A row counts if it has an estimate and,
        when `se` is given, an SE.
    truth
        A number, or the name of a column.
    replication
        The column that pairs the methods. `reference` and `common` need it.
    reference
        The method that the others are compared with.
    common
        Use only the replications in which every method has a result.
    normal
        Assume normal estimates in the Monte Carlo SEs that rest on a variance, as rsimsum does.
    """
    factors = [by] if isinstance(by, str) else list(by)
    numbers = {"estimate": estimate, "se": se, "truth": truth if isinstance(truth, str) else None}
    if replication is None and (common or reference is not None):
        if "replication" not in frame:
            raise InputError(
                "summarise: to pair the methods, name the column that numbers the data sets "
                "with replication=."
            )
        replication = "replication"
    _check_columns(frame, factors, [*numbers.values(), method, replication])

    coded = {name: _codes(frame[name], sort=True) for name in factors}
    coded["method"] = (
        (np.zeros(len(frame), int), np.array([estimate]))
        if method is None
        else _codes(frame[method], sort=False)
    )
    shape = tuple(len(labels) for _, labels in coded.values())
    if np.prod(shape, dtype=float) > _MOST_CELLS:
        raise InputError(
            f"summarise: by={factors} makes over {_MOST_CELLS:,} cells. Name only the factors."
        )
    cell = np.ravel_multi_index([codes for codes, _ in coded.values()], shape)
    present, condition = np.unique(cell // shape[-1], return_inverse=True)
    place = (condition, coded["method"][0], _positions(frame, replication, cell, condition))

    arrays = {role: _spread(frame[name], place) for role, name in numbers.items() if name}
    unused = np.any([np.isnan(values) for values in arrays.values()], axis=0)
    if common:  # a method with no rows in a condition does not apply there
        applies = np.zeros((*unused.shape[:2], 1, 1), bool)
        applies[place[:2]] = True
        unused |= (unused & applies).any(axis=1, keepdims=True)
    arrays = {role: np.where(unused, np.nan, values) for role, values in arrays.items()}
    if not isinstance(truth, str | None):
        arrays["truth"] = np.asarray(truth, dtype=float)
    if reference is not None:
        methods = coded["method"][1].tolist()
        if reference not in methods:
            raise InputError(
                f'summarise: no method is called "{reference}". {suggest(str(reference), methods)}'
            )
        arrays["reference"] = arrays["estimate"][:, [methods.index(reference)]]

    variables = {}
    for name, measure in _standard_set(set(arrays), level, normal).items():
        for suffix, part in zip(("", "_mcse", "_n"), evaluate(measure, arrays), strict=True):
            full = np.full(shape, 0 if suffix == "_n" else np.nan)
            full.reshape(-1, shape[-1])[present] = part
            variables[name + suffix] = xr.Variable(list(coded), full)
        if measure.target is not None:
            variables[name].attrs["target"] = measure.target
    coords = {name: labels for name, (_, labels) in coded.items()}
    return xr.Dataset(variables, coords, attrs={"factors": json.dumps(factors)})


def _standard_set(roles: set[str], level: float, normal: bool) -> dict[str, Measure]:
    needs: list[tuple[set[str], Measure]] = [
        (set(), measures.mean()),
        (set(), measures.median()),
        ({"truth"}, measures.bias()),
        ({"truth"}, measures.relative_bias()),
        (set(), measures.empirical_sd(normal=normal)),
        ({"truth"}, measures.mse()),
        ({"truth"}, measures.rmse()),
        ({"reference"}, measures.relative_precision(reference="", normal=normal)),
        ({"reference"}, measures.difference(reference="")),
        ({"se"}, measures.model_se()),
        ({"se"}, measures.relative_error(normal=normal)),
        ({"se", "truth"}, measures.coverage(level=level)),
        ({"se"}, measures.bias_eliminated_coverage(level=level)),
        ({"se"}, measures.interval_width(level=level)),
        ({"se"}, measures.power(level=level)),
    ]
    names = {"quantile": "median", "power": "rejection_rate"}
    return {names.get(each.kind, each.kind): each for needed, each in needs if needed <= roles}


def _check_columns(frame: pd.DataFrame, factors: list[str], others: list[str | None]) -> None:
    for name in (*factors, *others):
        if name is not None and name not in frame:
            raise InputError(f'summarise: there is no column "{name}". {suggest(name, frame)}')
    for name in factors:
        if name in _RESERVED:
            remedy = "Give it as method=" if name == "method" else "Rename the column"
            raise InputError(f'summarise: a factor cannot be called "{name}". {remedy}.')
    if frame.empty:
        raise InputError("summarise: the frame has no rows.")


def _codes(column: pd.Series, *, sort: bool) -> tuple[IntArray, Any]:
    codes, labels = pd.factorize(column, sort=sort)
    if (codes < 0).any():
        raise InputError(
            f'summarise: column "{column.name}" is blank in {(codes < 0).sum()} rows. '
            "Give those rows a label, or drop them."
        )
    return codes, np.asarray(labels)


def _positions(
    frame: pd.DataFrame, replication: str | None, cell: IntArray, condition: IntArray
) -> IntArray:
    """Each row's place along the replications of its condition."""
    if replication is None:
        return np.asarray(pd.Series(cell).groupby(cell).cumcount())
    number, _ = _codes(frame[replication], sort=True)
    if (repeated := pd.DataFrame({"cell": cell, "number": number}).duplicated()).any():
        raise InputError(
            f"summarise: {replication} {frame[replication].iloc[repeated.argmax()]} occurs twice "
            "for one method and condition. Name every factor in by=, and the methods in method=."
        )
    return np.asarray(pd.Series(number).groupby(condition).rank(method="dense") - 1, dtype=int)


def _spread(column: pd.Series, place: tuple[IntArray, IntArray, IntArray]) -> FloatArray:
    """A column as an array shaped (condition, method, 1, replication)."""
    try:
        numbers = column.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f'summarise: column "{column.name}" must hold numbers: {error}') from None
    values = np.full([index.max() + 1 for index in place], np.nan)
    values[place] = numbers
    return values[:, :, None, :]

"""The standard measures for replications that were made elsewhere."""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from simstudy import measures
from simstudy.arrays import FloatArray
from simstudy.errors import InputError, real_number, suggest
from simstudy.report.sources import FrameSource, carrying
from simstudy.summary.evaluation import evaluate
from simstudy.summary.frame_cells import FrameCells
from simstudy.summary.keywords import guarded
from simstudy.summary.kinds import PROPORTIONS, RELATIVE_PRECISION
from simstudy.summary.labels import Shares, Vocabulary
from simstudy.summary.measure import Measure
from simstudy.summary.remarks import Remarks, method_remarks
from simstudy.summary.selection import Recorded, Selection, select
from simstudy.summary.text_columns import has_labels, with_codes
from simstudy.summary.tidy import NUMBERS


def summarise(
    frame: pd.DataFrame,
    *,
    estimate: str = "estimate",
    se: str | None = None,
    df: str | None = None,
    lower: str | None = None,
    upper: str | None = None,
    p: str | None = None,
    truth: Any = None,
    method: str | None = None,
    by: str | Sequence[str] = (),
    replication: str | None = None,
    reference: Any = None,
    level: float = 0.95,
    common: bool = False,
    normal: bool = False,
) -> xr.Dataset:
    """Every standard measure that the given columns allow, over `by` and "method".

    The result remembers the replications, so `simstudy.report.figure` can draw those too.

    Parameters
    ----------
    frame
        One row for each replication of each method. In a method that has SEs, an estimate counts
        only with its SE.
    estimate
        The column of estimates; or of labels or sets of labels, which get `proportions`.
    df
        The column of degrees of freedom, for t intervals. A method with none has normal ones.
    lower, upper
        The columns of recorded confidence limits, which replace the intervals made from `se`.
    p
        The column of p-values, for the rejection rate at an alpha of 1 - `level`.
    truth
        A number, or the name of a column. For labels, also a label or a set of them.
    replication
        The column that pairs the methods. `reference` and `common` need it.
    reference
        The method that the others are compared with.
    common
        Use only the replications in which every method has a result.
    normal
        Follow rsimsum: assume normal estimates in the Monte Carlo SEs that rest on a variance, and
        take the two variances of relative precision from each method's own rows, paired or not.
    """
    factors = [by] if isinstance(by, str) else list(by)
    columns = _name_columns(frame, estimate=estimate, se=se, df=df, lower=lower, upper=upper, p=p)
    vocabulary = Vocabulary()
    if list(columns) == ["estimate"] and estimate in frame and has_labels(frame[estimate]):
        frame, truth = with_codes(frame, estimate, truth, vocabulary)
        standard = _label_set(estimate, truth=truth, reference=reference)
    else:
        standard = _standard_set(columns, level, normal, truth=truth, reference=reference)
    if replication is None and (common or reference is not None):
        if "replication" not in frame:
            raise InputError(
                "summarise: to pair the methods, name the column that numbers the data sets "
                "with replication=."
            )
        replication = "replication"
    truth_column = truth if isinstance(truth, str) else None
    _check_columns(frame, [*factors, *columns.values(), truth_column, method, replication])
    _check_factors(factors, standard)

    cells = FrameCells(frame, factors, method, replication, only_method=estimate)
    if reference is not None and reference not in cells.methods:
        hint = suggest(str(reference), cells.methods)
        raise InputError(f'summarise: no method is called "{reference}". {hint}')

    arrays = {name: cells.spread(frame[name]) for name in columns.values()}
    if "estimate" in columns and se is not None:
        arrays[estimate], arrays[se] = _together(arrays[estimate], arrays[se])
    truths = None
    if truth_column is not None:
        truths = cells.spread(frame[truth_column])
    elif truth is not None:
        truths = np.asarray(real_number("summarise: truth", truth))

    variables, sources, coords = {}, {}, dict(cells.levels)
    for name, measure in standard.items():
        measure = replace(measure, common=common)
        recorded = _by_method(measure, cells, arrays, truths)
        shares, dims = None, list(cells.levels)
        if measure.kind is PROPORTIONS:
            shares = Shares(measure, vocabulary, [arrays[estimate]])
            dims, coords["label"] = [*dims, "label"], np.array(shares.labels)
        result, attrs = _measure(measure, recorded, shares)
        for suffix, part in zip(NUMBERS.values(), result, strict=True):
            blank = 0 if suffix == "_n" else np.nan
            variables[name + suffix] = xr.Variable(dims, cells.on_grid(part, blank))
        variables[name].attrs = attrs
        if shares is None:
            sources[name] = FrameSource(
                measure,
                xr.DataArray(variables[name], cells.levels),
                cells.present,
                partial(_selections, measure, recorded),
                is_paired=replication is not None,
            )
    summary = guarded(xr.Dataset(variables, coords, attrs={"factors": json.dumps(factors)}))
    gaps = {name: name for name in standard if not summary[f"{name}_n"].any(factors).all()}
    for remark in method_remarks(summary, gaps, {}):
        warnings.warn(f"summarise: {remark}", stacklevel=2)
    return carrying(summary, sources)


def _name_columns(frame: pd.DataFrame, **given: str | None) -> dict[str, str]:
    """The columns that were given, by role."""
    columns = {role: name for role, name in given.items() if name is not None}
    for role, name in columns.items():
        if not isinstance(name, str):
            raise InputError(f"summarise: {role}= is the name of a column, not {name!r}.")
    if ("lower" in columns) != ("upper" in columns):
        raise InputError(
            "summarise: an interval needs both lower= and upper=. Use a column of infinite "
            "limits for an open end."
        )
    if "df" in columns and not columns.keys() & {"se", "lower"}:
        raise InputError("summarise: df= makes t intervals from the SEs. Name those with se=.")
    # Limits and p-values can be measured without an estimate.
    absent = columns.get("estimate") == "estimate" and "estimate" not in frame
    if absent and columns.keys() & {"lower", "p"}:
        del columns["estimate"]
    return columns


def _standard_set(
    columns: Mapping[str, str], level: float, normal: bool, *, truth: Any, reference: Any
) -> dict[str, Measure]:
    """The measures for which there are the columns, and a truth or a reference if needed."""
    estimate, se = columns.get("estimate", ""), columns.get("se", "")
    interval: dict[str, Any] = {role: columns.get(role) for role in ("df", "lower", "upper")}
    interval |= {"estimate": estimate, "se": se, "level": level}
    every = {
        "mean": measures.mean(estimate),
        "median": measures.median(estimate),
        "bias": measures.bias(estimate),
        "relative_bias": measures.relative_bias(estimate),
        "empirical_sd": measures.empirical_sd(estimate, normal=normal),
        "mse": measures.mse(estimate),
        "rmse": measures.rmse(estimate),
    }
    if reference is not None:
        every["relative_precision"] = measures.relative_precision(
            estimate, reference=reference, normal=normal
        )
        every["difference"] = measures.difference(estimate, reference=reference)
    every |= {
        "model_se": measures.model_se(se),
        "relative_error": measures.relative_error(estimate, se, normal=normal),
        "coverage": measures.coverage(**interval),
        "bias_eliminated_coverage": measures.bias_eliminated_coverage(**interval),
        "interval_width": measures.interval_width(**interval),
        "rejection_rate": measures.power(**interval),
    }
    if "p" in columns:  # Rounded, as 1 - 0.9 is just under 0.1.
        every["rejection_rate"] = measures.rejection_rate(columns["p"], round(1 - level, 12))
    return {
        name: each
        for name, each in every.items()
        if all(each.outputs.values()) and (truth is not None or not each.needs_truth)
    }


def _label_set(column: str, *, truth: Any, reference: Any) -> dict[str, Measure]:
    """The measures of a column of labels."""
    every = {"proportions": measures.proportions(column)}
    if truth is not None:
        every["accuracy"] = measures.accuracy(column)
    if reference is not None:
        compared = every.get("accuracy", every["proportions"])
        every["difference"] = measures.difference(compared, reference=reference)
    return every


def _check_columns(frame: pd.DataFrame, names: list[str | None]) -> None:
    for name in names:
        if name is not None and name not in frame:
            raise InputError(f'summarise: there is no column "{name}". {suggest(name, frame)}')
    if frame.empty:
        raise InputError("summarise: the frame has no rows.")


def _check_factors(factors: list[str], standard: Mapping[str, Measure]) -> None:
    taken = {"method", "measure", *NUMBERS}  # the columns of the summary as a table
    taken |= {name + suffix for name in standard for suffix in NUMBERS.values()}
    taken |= {each.label_dim for each in standard.values() if each.label_dim}
    for name in factors:
        if name in taken:
            remedy = "Give it as method=" if name == "method" else "Rename the column"
            raise InputError(f'summarise: a factor cannot be called "{name}". {remedy}.')


def _together(estimates: FloatArray, ses: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Blank an estimate or an SE that lacks the other, except in a method that has no SEs."""
    no_se = np.isnan(ses)
    blank = np.isnan(estimates) | (no_se & ~no_se.all(axis=(0, 2, 3), keepdims=True))
    return np.where(blank, np.nan, estimates), np.where(blank, np.nan, ses)


def _by_method(
    measure: Measure, cells: FrameCells, arrays: Mapping[str, FloatArray], truths: FloatArray | None
) -> dict[Any, Recorded]:
    recorded = {}
    for column, method in enumerate(cells.methods):
        outputs = {role: arrays[name][:, column] for role, name in measure.outputs.items()}
        given = {} if truths is None else {"truth": truths[:, column] if truths.ndim else truths}
        # A method applies where it has rows, unless it never has what the measure reads.
        able = not any(np.isnan(outputs[role]).all() for role in measure.required)
        recorded[method] = Recorded(outputs, given, applies=cells.has_rows[:, column] & able)
    return recorded


def _measure(
    measure: Measure, recorded: Mapping[Any, Recorded], shares: Shares | None
) -> tuple[list[Any], dict[str, Any]]:
    """The value, SE and count over (condition, method), and the attributes of the variable."""
    remarks, estimates = Remarks(measure), []
    for method, selection in _selections(measure, recorded):
        remarks.saw(method, recorded[method].outputs, normal=selection.normal)
        arrays = selection.arrays
        estimate = evaluate(measure, arrays) if shares is None else shares.evaluate(arrays)
        estimates.append((estimate.value, estimate.mcse, estimate.n))
    attrs = remarks.attrs()
    if measure.target is not None:
        attrs["target"] = measure.target
    if measure.kind.is_rate:
        attrs["rate"] = 1
    return [np.stack(parts, axis=1) for parts in zip(*estimates, strict=True)], attrs


def _selections(
    measure: Measure, recorded: Mapping[Any, Recorded]
) -> Iterator[tuple[Any, Selection]]:
    as_rsimsum = measure.kind is RELATIVE_PRECISION and measure.options["normal"]
    return select(measure, list(recorded), recorded, pair=not as_rsimsum)

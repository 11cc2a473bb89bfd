"""Fit a formula to the cells of a view."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from simstudy.arrays import FloatArray, IntArray
from simstudy.errors import InputError
from simstudy.report.covariance import error_parts, most_parts
from simstudy.report.designs import is_rate
from simstudy.report.metamodel.formula import Formula
from simstudy.report.metamodel.regression import (
    Fit,
    independent_columns,
    regress,
    smoothed_variances,
    sums_by,
)
from simstudy.report.numbers import is_number, label_text
from simstudy.report.sources import StoredSource
from simstudy.report.view import View
from simstudy.summary.tidy import factor_names

_SHARED = 1.3  # How much more the sum of errors varies than if they were independent.
# Each scale's function, and its slope.
_SCALES: dict[str, tuple[Any, Any]] = {
    "log": (np.log, lambda v: 1 / v),
    "log2": (np.log2, lambda v: 1 / (v * math.log(2))),
    "log10": (np.log10, lambda v: 1 / (v * math.log(10))),
    "sqrt": (np.sqrt, lambda v: 0.5 / np.sqrt(v)),
    "logit": (special.logit, lambda v: 1 / (v * (1 - v))),
    "probit": (special.ndtri, lambda v: math.sqrt(math.tau) * np.exp(special.ndtri(v) ** 2 / 2)),
}


class Model(NamedTuple):
    """One fit, with a place for each of the formula's terms.

    Attributes
    ----------
    aliases
        For each term, the terms that its coefficient also holds, as in "+ c:d".
    dropped
        Each term that has no coefficient, with the terms that hold it.
    """

    fit: Fit
    aliases: list[str]
    dropped: dict[str, list[str]]
    n_cells: int


class Cells:
    """A view's cells as a regression needs them. A term means the same in each of their fits."""

    def __init__(self, view: View, formula: Formula, source: StoredSource | None) -> None:
        self._view, self._source = view, source
        columns = {name: _column(view, name) for name in formula.variables}
        self.terms, self._x = formula.matrix(pd.DataFrame(columns, range(len(view.cells))))
        for cell, term in np.argwhere(~np.isfinite(self._x))[:1]:
            raise InputError(
                f"{self.terms[term]} has no finite value at {self._named(cell)}. Change the term, "
                "treat the factor as categories with C(), or leave that level out with select."
            )
        variable, positions = view.selected[formula.measure], view.cells.index.to_numpy()
        self._n = view.cells["n_replications"].to_numpy()
        is_difference = source is not None and source.measure.is_difference
        self._is_rate = is_rate(view.selected, formula.measure) and not is_difference
        self._values, self._mcse = self._on_scale(formula)
        self._errors, self._error_df = np.zeros((len(positions), 0)), np.inf
        if source is not None:
            self._numbers = source.numbers(variable)[positions]
            self._errors = error_parts(source, variable, positions, self._mcse)
            self._error_df = self._errors.shape[1] - 1

    def fit(self, rows: IntArray) -> Model:
        view, mcse, n = self._view, self._mcse[rows], self._n[rows]
        kept, multiples = independent_columns(self._x[rows])
        numbers = np.full((3, len(self.terms)), np.nan)
        if not kept:
            return Model(Fit._make([*numbers, np.nan]), [""] * len(self.terms), {}, len(rows))
        x = self._x[rows][:, kept]
        conditions: IntArray = np.arange(len(rows))
        if self._source is not None:
            conditions = self._source.distinct_conditions(self._numbers[rows])
        factors = [*factor_names(view.selected), "method"]
        elements = view.groups([name for name in view.varying if name not in factors])[0][rows]
        places = _ids(conditions, elements)
        units = _ids(places, view.codes("method")[rows])
        # A rate's variance follows from its mean. Any other may depend on all the dimensions.
        predictors = [x, *(() if self._is_rate else self._main_effects(rows))]
        noisy = mcse > 0
        nested = [conditions, *self._sharing_data(rows, conditions)]
        groupings = [nested]
        if places.max() > conditions.max():
            groupings.append([_ids(groups, elements) for groups in nested])
        fit = regress(
            x,
            self._values[rows],
            _with_unseen_errors(self._errors[rows], mcse, units),
            smoothed_variances(mcse, n, np.column_stack(predictors)),
            units=units,
            groupings=groupings,
            error_df=min(self._error_df, np.median(n[noisy]) - 1) if noisy.any() else np.inf,
        )
        numbers[:, kept] = fit[:3]
        if np.isnan(mcse).any() and np.isnan(fit.lack_of_fit):
            numbers[1:] = np.nan  # Neither replications nor residuals show the error.
        aliases = [""] * len(self.terms)
        dropped: dict[str, list[str]] = {}
        for term, row in zip(kept, multiples, strict=True):
            others = [k for k in np.flatnonzero(row) if k != term]
            aliases[term] = " ".join(_signed(row[k], self.terms[k]) for k in others)
            for k in others:
                dropped.setdefault(self.terms[k], []).append(self.terms[term])
        return Model(Fit._make([*numbers, fit.lack_of_fit]), aliases, dropped, len(rows))

    def _sharing_data(self, rows: IntArray, conditions: IntArray) -> Iterator[IntArray]:
        """For each factor whose levels' errors go together, groups that hold all its levels."""
        view = self._view
        firsts = rows[np.unique(conditions, return_index=True)[1]]
        factors = [name for name in factor_names(view.selected) if name in view.varying]
        errors = self._errors[firsts]
        for factor in factors:
            groups: IntArray = np.zeros(len(firsts), np.intp)
            for other in factors:
                if other != factor:
                    groups = _ids(groups, view.codes(other)[firsts])
            if 1 < groups.max() + 1 < len(firsts):
                together = np.square(sums_by(errors, groups)).sum()
                if together > _SHARED * np.square(errors).sum():
                    yield groups[conditions]

    def _on_scale(self, formula: Formula) -> tuple[FloatArray, FloatArray]:
        values, mcse = (self._view.cells[name].to_numpy() for name in ("value", "mcse"))
        if self._is_rate:
            # A rate of 0 or 1 has an SE of 0, but is not certain. This is Laplace's rule.
            share = 1 / (self._n + 2)
            extreme = (mcse == 0) & (self._n > 1) & np.isin(values, (0, 1))
            mcse = np.where(extreme, np.sqrt(share * (1 - share) / self._n), mcse)
        if not formula.scale:
            return values, mcse
        function, slope = _SCALES[formula.scale]
        with np.errstate(all="ignore"):
            scaled, slopes = function(values), slope(values)
        if len(outside := np.flatnonzero(~np.isfinite(scaled * slopes))):
            raise InputError(
                f"{formula.measure} is {values[outside[0]]:g} at {self._named(outside[0])}, so it "
                f"cannot be on a {formula.scale} scale. Model the measure itself."
            )
        return scaled, mcse * slopes

    def _main_effects(self, rows: IntArray) -> list[FloatArray]:
        """A few columns for each dimension: its levels if they are few, or a curve in its rank."""
        columns = []
        for name in self._view.varying:
            levels, codes = np.unique(self._view.codes(name)[rows], return_inverse=True)
            labels = self._view.labels(name)
            if len(levels) > 2 and all(map(is_number, labels)):
                ranks = np.argsort(np.argsort([labels[k] for k in levels]))[codes] / len(levels)
                columns += [ranks, ranks**2]
            elif len(levels) <= 20:
                columns += [1.0 * (codes == k) for k in range(1, len(levels))]
        return columns

    def _named(self, cell: int) -> str:
        names = self._view.varying or ["method"]
        return self._view.named(names, tuple(self._view.codes(name)[cell] for name in names))


def _column(view: View, name: str) -> object:
    """Numbers as they are, and any other levels as categories in the design's order."""
    labels, codes = view.labels(name), view.codes(name)
    if all(map(is_number, labels)):
        return np.array(labels, float)[codes]
    return pd.Categorical.from_codes(codes, pd.Index([label_text(label) for label in labels]))


def _ids(first: IntArray, second: IntArray) -> IntArray:
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]


def _with_unseen_errors(errors: FloatArray, mcse: FloatArray, units: IntArray) -> FloatArray:
    """Give an independent error to each cell that has an SE, but no replications that show it."""
    if not len(unseen := np.flatnonzero((mcse > 0) & ~errors.any(axis=1))):
        return errors
    distinct, ids = np.unique(units[unseen], return_inverse=True)
    own = np.zeros((len(errors), min(len(distinct), most_parts(len(errors)))))
    # Where there are too many for a part each, random signs cancel what they have in common.
    signs = np.random.default_rng(0).choice([-1, 1], len(distinct))
    own[unseen, ids % own.shape[1]] = signs[ids] * mcse[unseen]
    return np.hstack([errors, own])


def _signed(multiple: float, term: str) -> str:
    size = f"{abs(multiple):.4g}"
    return f"{'+' if multiple > 0 else '-'} {term if size == '1' else f'{size} × {term}'}"

"""From a summary and a formula to a table of coefficients."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from simstudy.arrays import FloatArray, IntArray
from simstudy.design.grid import apart
from simstudy.errors import InputError
from simstudy.report.covariance import error_parts
from simstudy.report.designs import aliases_of, is_rate
from simstudy.report.metamodel.formula import Formula
from simstudy.report.metamodel.regression import (
    Fit,
    independent_columns,
    regress,
    smoothed_variances,
)
from simstudy.report.numbers import NumberFormat, is_number, label_text
from simstudy.report.sources import StoredSource, source_of
from simstudy.report.specs import TableSpec
from simstudy.report.tables.layout import GAP, TableLayout
from simstudy.report.tables.model import Table
from simstudy.report.view import Key, View
from simstudy.summary.tidy import factor_names

_MOST_CELLS, _MOST_FITS = 300_000, 2000
_MOST_NAMED = 12  # aliases, in a note
_MARK = "†"
# Each scale's function, and its slope.
_SCALES: dict[str, tuple[Any, Any]] = {
    "log": (np.log, lambda v: 1 / v),
    "log2": (np.log2, lambda v: 1 / (v * math.log(2))),
    "log10": (np.log10, lambda v: 1 / (v * math.log(10))),
    "sqrt": (np.sqrt, lambda v: 0.5 / np.sqrt(v)),
    "logit": (special.logit, lambda v: 1 / (v * (1 - v))),
    "probit": (special.ndtri, lambda v: math.sqrt(math.tau) * np.exp(special.ndtri(v) ** 2 / 2)),
}


class _Model(NamedTuple):
    """One fit, with a place for each of the formula's terms.

    Attributes
    ----------
    aliases
        For each term, the terms that its coefficient also holds, as in "+ c:d".
    dropped
        Each term that has no coefficient, with the last of the terms that hold it.
    """

    fit: Fit
    aliases: list[str]
    dropped: dict[str, str]
    n_cells: int


def metamodel_table(summary: xr.Dataset, spec: TableSpec) -> Table:
    """Each method and each element of an output has its own fit, unless the formula names it."""
    formula = Formula.parse(spec.formula)
    whole = View(summary, replace(spec, average=()))
    if not isinstance(source := source_of(summary, formula.measure), StoredSource):
        spec.refuse("it needs a run's replications. Use results.metamodel.")
    if not source.knows_errors:
        spec.refuse(
            f"the custom measure {formula.measure} needs the study's code. Pass study= to "
            "simstudy.open, or --study to `simstudy report`."
        )
    view = whole.only(np.isfinite(whole.cells["value"].to_numpy()))
    if not 0 < len(view.cells) <= _MOST_CELLS:
        spec.refuse(
            f"{formula.measure} has {len(view.cells):,} values, but a metamodel takes from 1 to "
            f"{_MOST_CELLS:,}. Use select."
        )
    pooled = {*factor_names(summary), *formula.variables, *spec.average} - {*spec.by, *spec.split}
    by = [name for name in view.varying if name not in pooled]
    ids, keys = view.groups(by)
    if len(keys) > _MOST_FITS:
        spec.refuse(
            f"{' and '.join(by)} would need {len(keys):,} fits; the most is {_MOST_FITS:,}. Use "
            "select or average, or put one in the formula."
        )
    try:
        cells = _Cells(view, formula, source)
    except InputError as error:
        spec.refuse(str(error))
    models = [cells.fit(np.flatnonzero(ids == k)) for k in range(len(keys))]

    notes = [*spec.notes, *_notes(view, spec, by, cells.terms, models)]
    if n_blank := len(whole.cells) - len(view.cells):
        notes.append(f"Cells with no finite value are left out: {n_blank:,}.")
    if chains := aliases_of(summary):
        notes.append(f"In this fraction, {_some(chains)}.")
    layout = _layout(view, spec, dict(zip(keys, models, strict=True)), by, cells.terms)
    caption = view.caption(default=f"Metamodel: {formula.text}")
    layout = replace(layout, caption=caption, notes=[*notes, *whole.notes()])
    return Table(layout, _frame(view, by, keys, cells.terms, models))


class _Cells:
    """A view's cells as a regression needs them. A term means the same in each of their fits."""

    def __init__(self, view: View, formula: Formula, source: StoredSource) -> None:
        self._view, self._source = view, source
        columns = {name: _column(view, name) for name in formula.variables}
        self.terms, self._x = formula.matrix(pd.DataFrame(columns, range(len(view.cells))))
        for cell, term in np.argwhere(~np.isfinite(self._x))[:1]:
            raise InputError(
                f"{self.terms[term]} has no finite value at {self._named(cell)}. Change the term, "
                "treat the factor as categories with C(), or leave that level out with select."
            )
        variable, positions = view.selected[formula.measure], view.cells.index.to_numpy()
        self._numbers = source.numbers(variable)[positions]
        self._n = view.cells["n_replications"].to_numpy()
        self._is_rate = is_rate(view.selected, formula.measure) and not source.measure.is_difference
        self._values, self._mcse = self._on_scale(formula)
        self._errors = error_parts(source, variable, positions, self._mcse)

    def fit(self, rows: IntArray) -> _Model:
        view, mcse, n = self._view, self._mcse[rows], self._n[rows]
        kept, multiples = independent_columns(self._x[rows])
        numbers = np.full((3, len(self.terms)), np.nan)
        if not kept:
            return _Model(Fit._make([*numbers, np.nan]), [""] * len(self.terms), {}, len(rows))
        x = self._x[rows][:, kept]
        conditions = self._source.distinct_conditions(self._numbers[rows])
        factors = [*factor_names(view.selected), "method"]
        elements = view.groups([name for name in view.varying if name not in factors])[0][rows]
        places = _ids(conditions, elements)
        units = _ids(places, view.codes("method")[rows])
        # A rate's variance follows from its mean. Any other may depend on all the dimensions.
        predictors = [x, *(() if self._is_rate else self._main_effects(rows))]
        fit = regress(
            x,
            self._values[rows],
            _with_unseen_errors(self._errors[rows], mcse, units),
            smoothed_variances(mcse, n, np.column_stack(predictors)),
            units=units,
            groupings=[conditions] if places.max() == conditions.max() else [conditions, places],
            error_df=min(self._errors.shape[1], np.median(n)) - 1 if (mcse > 0).any() else np.inf,
        )
        numbers[:, kept] = fit[:3]
        if np.isnan(mcse).any() and np.isnan(fit.lack_of_fit):
            numbers[1:] = np.nan  # Neither replications nor residuals show the error.
        aliases = [""] * len(self.terms)
        dropped: dict[str, str] = {}
        for term, row in zip(kept, multiples, strict=True):
            others = [k for k in np.flatnonzero(row) if k != term]
            aliases[term] = " ".join(_signed(row[k], self.terms[k]) for k in others)
            dropped |= {self.terms[k]: self.terms[term] for k in others}
        return _Model(Fit._make([*numbers, fit.lack_of_fit]), aliases, dropped, len(rows))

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
    """Give a cell with an SE, but with replications that are all alike, an independent error."""
    if (unseen := (mcse > 0) & ~errors.any(axis=1)).any():
        distinct, ids = np.unique(units[unseen], return_inverse=True)
        signs = np.random.default_rng(0).choice([-1, 1], (len(distinct), errors.shape[1]))
        errors[unseen] = signs[ids] * mcse[unseen, None] / math.sqrt(errors.shape[1])
    return errors


def _signed(multiple: float, term: str) -> str:
    size = f"{abs(multiple):.4g}"
    return f"{'+' if multiple > 0 else '-'} {term if size == '1' else f'{size} × {term}'}"


def _some(texts: list[str]) -> str:
    more = [f"and {len(texts) - _MOST_NAMED:,} more"] if len(texts) > _MOST_NAMED else []
    return "; ".join([*texts[:_MOST_NAMED], *more])


def _notes(
    view: View, spec: TableSpec, by: list[str], terms: list[str], models: list[_Model]
) -> list[str]:
    notes = [
        "SEs are in parentheses, and allow for Monte Carlo error and for lack of fit, which is "
        "how far the true values lie from the model."
    ]
    if pooled := [view.title(name) for name in spec.average if name in view.varying]:
        notes.append(f"One model is fitted across {' and '.join(pooled)}.")
    if by:
        notes.append(f"Each {' and '.join(map(view.title, by))} has its own fit.")
    if any("center(" in term for term in terms):
        notes.append("center() subtracts the mean over the cells.")
    if any(np.isnan(model.fit.estimate).any() for model in models):
        notes.append(f"{GAP} marks a term that the cells cannot tell from those above it.")
    pairs = [f"{term} in {holder}" for model in models for term, holder in model.dropped.items()]
    if pairs:
        notes.append(
            f"{_MARK}\N{NO-BREAK SPACE}Includes the effect of such a term: "
            f"{_some(list(dict.fromkeys(pairs)))}. The CSV file has the exact sums."
        )
    return notes


def _layout(
    view: View, spec: TableSpec, models: dict[Key, _Model], by: list[str], terms: list[str]
) -> TableLayout:
    """A row for each term, and a column for each method."""
    outer = [name for name in by if name != "method"]  # "method" is the last dimension
    blocks = list(dict.fromkeys(key[: len(outer)] for key in models))
    columns = sorted({key[len(outer) :] for key in models})
    digits = spec.digits if isinstance(spec.digits, int | None) else spec.digits[spec.measures[0]]
    rows: list[list[str]] = []
    marks = {}
    for block in blocks:
        stub = [view.text(name, code) for name, code in zip(outer, block, strict=True)]
        own = [models.get(block + column) for column in columns]
        for k, term in enumerate(terms):
            pairs = [(m.fit.estimate[k], m.fit.se[k]) if m else (np.nan, np.nan) for m in own]
            number = NumberFormat.fitting(*np.transpose(pairs), decimals=digits, apa=spec.apa)
            for column, model in enumerate(own, start=len(outer) + 1):
                if model and model.aliases[k]:
                    marks[len(rows), column] = _MARK
            rows.append([*stub, view.title(term), *(_text(number, *pair) for pair in pairs)])
        spreads = [model.fit.lack_of_fit if model else np.nan for model in own]
        number = NumberFormat.fitting(spreads, np.divide(spreads, 10), apa=spec.apa)
        rows.append([*stub, "Lack of fit (SD)", *(_text(number, each) for each in spreads)])
        rows.append([*stub, "Cells", *(str(model.n_cells) if model else GAP for model in own)])
    headings = [*map(view.title, outer), "Term"]
    headings += [view.text("method", key[0]) if key else "Estimate" for key in columns]
    return TableLayout(
        [(heading,) for heading in headings],
        rows,
        n_stub=len(outer) + 1,
        numeric=[False] * (len(outer) + 1) + [True] * len(columns),
        marks=marks,
    )


def _text(number: NumberFormat, value: float, se: float = np.nan) -> str:
    if math.isnan(value):
        return GAP
    return number(value) if math.isnan(se) else f"{number(value)} ({number(se)})"


def _frame(
    view: View, by: list[str], keys: list[Key], terms: list[str], models: list[_Model]
) -> pd.DataFrame:
    estimate, se, df = (np.concatenate([model.fit[k] for model in models]) for k in range(3))
    margin = special.stdtrit(df, 0.975) * se
    numbers = {
        "term": terms * len(models),
        "estimate": estimate,
        "se": se,
        "df": df,
        "low": estimate - margin,
        "high": estimate + margin,
        "aliases": [text for model in models for text in model.aliases],
        "lack_of_fit": np.repeat([model.fit.lack_of_fit for model in models], len(terms)),
        "n_cells": np.repeat([model.n_cells for model in models], len(terms)),
    }
    levels = {
        apart(name, numbers): [view.labels(name)[key[k]] for key in keys for _ in terms]
        for k, name in enumerate(by)
    }
    return pd.DataFrame(levels | numbers)

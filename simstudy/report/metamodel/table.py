"""From a summary and a formula to a table of coefficients."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from simstudy.design.grid import apart
from simstudy.errors import InputError
from simstudy.report.designs import aliases_of
from simstudy.report.metamodel.fitting import Cells, Model
from simstudy.report.metamodel.formula import Formula
from simstudy.report.numbers import NumberFormat
from simstudy.report.sources import StoredSource, is_independent, source_of
from simstudy.report.specs import TableSpec
from simstudy.report.tables.layout import GAP, TableLayout
from simstudy.report.tables.model import Table
from simstudy.report.view import Key, View
from simstudy.summary.tidy import factor_names
from simstudy.words import joined

_MOST_CELLS, _MOST_FITS = 300_000, 2000
_MOST_NAMED = 12  # aliases, in a note
_MARK = "†"


def metamodel_table(summary: xr.Dataset, spec: TableSpec) -> Table:
    """Each method and each element of an output has its own fit, unless the formula names it."""
    formula = Formula.parse(spec.formula)
    whole = View(summary, replace(spec, average=()))
    source = _source(summary, spec, formula.measure)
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
        cells = Cells(view, formula, source)
    except InputError as error:
        spec.refuse(str(error))
    models = [cells.fit(np.flatnonzero(ids == k)) for k in range(len(keys))]

    notes = [*spec.notes, *_notes(view, spec, by, cells.terms, models)]
    if n_blank := len(whole.cells) - len(view.cells):
        notes.append(f"Cells with no finite value are left out: {n_blank:,}.")
    if view.cells["mcse"].isna().any():
        notes.append("A cell with one replication has no SE, so its error counts as lack of fit.")
    if chains := aliases_of(summary):
        notes.append(f"In this fraction, {_some(chains)}.")
    layout = _layout(view, spec, dict(zip(keys, models, strict=True)), by, cells.terms)
    caption = view.caption(default=f"Metamodel: {formula.text}")
    layout = replace(layout, caption=caption, notes=[*notes, *whole.notes()])
    return Table(layout, _frame(view, by, keys, cells.terms, models))


def _source(summary: xr.Dataset, spec: TableSpec, measure: str) -> StoredSource | None:
    """What shows how the cells' errors go together; None if they are known to be independent."""
    if is_independent(summary, measure):
        return None
    if not isinstance(source := source_of(summary, measure), StoredSource):
        spec.refuse("it needs a run's replications. Use results.metamodel.")
    if not source.knows_errors:
        spec.refuse(
            f"the custom measure {measure} needs the study's code. Pass study= to simstudy.open, "
            "or --study to `simstudy report`."
        )
    return source


def _some(texts: list[str]) -> str:
    more = [f"and {len(texts) - _MOST_NAMED:,} more"] if len(texts) > _MOST_NAMED else []
    return "; ".join([*texts[:_MOST_NAMED], *more])


def _notes(
    view: View, spec: TableSpec, by: list[str], terms: list[str], models: list[Model]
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
    pairs = [
        f"{term} in {joined(holders)}"
        for model in models
        for term, holders in model.dropped.items()
    ]
    if pairs:
        notes.append(
            f"{_MARK}\N{NO-BREAK SPACE}Includes the effect of such a term: "
            f"{_some(list(dict.fromkeys(pairs)))}. The CSV file has the exact sums."
        )
    return notes


def _layout(
    view: View, spec: TableSpec, models: dict[Key, Model], by: list[str], terms: list[str]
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
            estimates, ses = np.transpose(pairs)
            # The most precise method sets a row's decimals, so that no SE is rounded to 0.
            finest = np.sort(ses[ses > 0])[:1]
            number = NumberFormat.fitting(estimates, finest, decimals=digits, apa=spec.apa)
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
    view: View, by: list[str], keys: list[Key], terms: list[str], models: list[Model]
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

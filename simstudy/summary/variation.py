"""How much of a measure's variation across the design is due to each factor and interaction.

Dimensions that are fully crossed with all the rest split the variation exactly, as in a balanced
analysis of variance. Each part is then shared out over the other, "tangled", dimensions by
`attribution`. A complete grid has none of those.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np
import pandas as pd
import xarray as xr

from simstudy.arrays import FloatArray, IntArray
from simstudy.summary.attribution import attribute
from simstudy.summary.terms import Dimension, Term, Terms
from simstudy.summary.tidy import dimension_names, tidy
from simstudy.words import first_few

# What the listed terms leave: in a sampled design that is not only interactions.
REMAINDER, UNEXPLAINED = "higher-order interactions", "unexplained"
_NEGLIGIBLE = 1e-10  # as a share of the total sum of squares
_MOST_NAMED = 6  # in a note


def variation(summary: xr.Dataset, measure: str, order: int = 3) -> pd.DataFrame:
    """Each term's share of the sum of squares between cells (eta squared), largest first.

    Interactions of up to `order` dimensions are listed. `attrs["noise"]` is the share that Monte
    Carlo error alone would be expected to produce, and `attrs["notes"]` says what the design
    cannot tell.
    """
    cells = tidy(summary, [measure])
    cells = cells[np.isfinite(cells["value"])]
    shares: dict[str, float] = {}
    notes: list[str] = []
    noise = np.nan
    if cells["value"].max() > cells["value"].min():
        values = (cells["value"] - cells["value"].mean()).to_numpy()
        total = np.square(values).sum()
        noise = float(np.nansum(np.square(cells["mcse"])) * (1 - 1 / len(cells)) / total)
        every = {name: _dimension(cells[name]) for name in dimension_names(summary, [measure])}
        varying = {name: each for name, each in every.items() if each.size > 1}
        shares, notes = _shares(values / np.sqrt(total), varying, order)
    last = (REMAINDER, UNEXPLAINED)
    ranked = sorted(shares.items(), key=lambda item: (item[0] in last, -round(item[1], 12)))
    frame = pd.DataFrame(ranked, columns=["source", "share"])
    frame.attrs = {"noise": noise, "notes": notes}
    return frame


def _shares(
    values: FloatArray, dimensions: Mapping[str, Dimension], order: int
) -> tuple[dict[str, float], list[str]]:
    crossed, table, tangled = _tabulate(values, dimensions)
    # Two-way interactions are fitted even if they are not listed, or main effects would get them.
    terms = Terms(tangled, len(table), order=max(order, 2))

    def title(term: Term, within: Term = ()) -> str:
        names = [
            " × ".join(n for n in dimensions if n in each + within) for each in terms.names(term)
        ]
        return " or ".join(names)

    shares = {}
    for within, effects, n_free in _effects(table, crossed, order):
        means = effects.mean(axis=0)
        if within:
            shares[title((), within)] = len(effects) * float(np.square(means).sum())
        if tangled and len(within) < order:
            for term, share in attribute(terms, effects - means, n_free).items():
                if len(terms.names(term)[0]) + len(within) <= order:
                    name = title(term, within)
                    shares[name] = shares.get(name, 0.0) + share
    left = max(1 - sum(shares.values()), 0.0)
    if terms.sampled or terms.omitted:
        shares[UNEXPLAINED] = left
    elif left > _NEGLIGIBLE or (len(dimensions) > order and not tangled):
        shares[REMAINDER] = left
    return shares, _notes(terms)


def _notes(terms: Terms) -> list[str]:
    notes = []
    if terms.sampled:
        notes.append(
            "The conditions are scattered, so a source gets what it explains beyond chance."
        )
    if terms.curves:
        notes.append(f"Fitted as a curve: {_listed([(name,) for name in terms.curves])}.")
    if terms.overlap:
        notes.append("Where sources overlap, what they share goes to the one that explains more.")
    if any(len(terms.names(term)) > 1 for term in terms.columns):
        notes.append('The design cannot tell apart the sources that are joined by "or".')
    if terms.confounded:
        notes.append(
            f"Any effect of {_listed(terms.confounded)} is counted, wholly or partly, in other "
            "sources."
        )
    if terms.omitted:
        notes.append(f"The design is too large for a fit of {_listed(terms.omitted)}.")
    return notes


def _listed(terms: list[Term]) -> str:
    return first_few(map(" × ".join, terms), _MOST_NAMED)


def _dimension(column: pd.Series) -> Dimension:
    codes, present = pd.factorize(column.cat.codes)
    levels = column.cat.categories[present]
    numeric = levels.dtype.kind in "iuf" and np.isfinite(levels).all()
    return Dimension(codes, len(levels), levels.to_numpy(float) if numeric else None)


def _tabulate(
    values: FloatArray, dimensions: Mapping[str, Dimension]
) -> tuple[list[str], FloatArray, dict[str, Dimension]]:
    """The crossed dimensions; the values over (row, those); and each row's other dimensions."""

    def rows_of(names: list[str]) -> IntArray:
        rows = np.zeros(len(values), np.intp)
        for name in names:
            rows = pd.factorize(rows * dimensions[name].size + dimensions[name].codes)[0]
        return rows

    def is_crossed(name: str) -> bool:
        others = rows_of([other for other in dimensions if other != name])
        return bool((others.max() + 1) * dimensions[name].size == len(values))

    complete = len(values) == math.prod(each.size for each in dimensions.values())
    crossed = [name for name in dimensions if complete or is_crossed(name)]
    rest = [name for name in dimensions if name not in crossed]
    rows = rows_of(rest)
    table = np.empty((rows.max() + 1, *(dimensions[name].size for name in crossed)))
    table[(rows, *(dimensions[name].codes for name in crossed))] = values
    cell = np.empty(len(table), np.intp)  # any one of each row
    cell[rows] = np.arange(len(rows))
    tangled = {n: dimensions[n]._replace(codes=dimensions[n].codes[cell]) for n in rest}
    return crossed, table, tangled


def _effects(
    table: FloatArray, crossed: list[str], order: int
) -> Iterator[tuple[Term, FloatArray, int]]:
    """For each term of the crossed dimensions, its effects in each row and degrees of freedom.

    The effects are scaled so that their sum of squares is the term's own.
    """
    axes = range(1, table.ndim)
    for size in range(order + 1):
        for kept in combinations(axes, size):
            effects = table.mean(axis=tuple(set(axes) - set(kept)))
            for axis in range(1, effects.ndim):
                effects = effects - effects.mean(axis=axis, keepdims=True)
            scaled = effects.reshape(len(table), -1) * np.sqrt(table.size / effects.size)
            n_free = math.prod(table.shape[axis] - 1 for axis in kept)
            yield tuple(crossed[axis - 1] for axis in kept), scaled, n_free

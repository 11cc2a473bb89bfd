"""Tables and figures for a study that declares none, of bounded size whatever its grid."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import xarray as xr

from simstudy.report.specs import FigureSpec, TableSpec
from simstudy.summary.tidy import dimension_names, levels, measure_names

_TABLE_CELLS, _FIGURE_CELLS = 800, 600
_MOST_TABLES, _MOST_FIGURES = 24, 3
_MEASURES_IN_A_FIGURE, _MOST_PANELS, _MOST_LINES = 4, 9, 8


def default_tables(summary: xr.Dataset) -> Iterator[tuple[xr.Dataset, TableSpec]]:
    """A table for each measure, with the part of the summary that it is made from."""
    for measure in _with_results(summary)[:_MOST_TABLES]:
        part, notes = _thinned(summary, measure, _TABLE_CELLS)
        yield part, TableSpec(name=measure, measures=(measure,), notes=notes)


def default_figures(summary: xr.Dataset) -> Iterator[tuple[xr.Dataset, FigureSpec]]:
    """A few figures, each of several measures that vary over the same dimensions."""
    alike = defaultdict(list)
    for measure in _with_results(summary):
        if summary[measure].size > 1:
            alike[summary[measure].dims].append(measure)
    groups = [
        measures[start : start + _MEASURES_IN_A_FIGURE]
        for start in range(0, len(summary.data_vars), _MEASURES_IN_A_FIGURE)
        for measures in alike.values()
    ]
    for measures in list(filter(None, groups))[:_MOST_FIGURES]:
        part, notes = _thinned(summary, measures[0], _FIGURE_CELLS, most_methods=_MOST_LINES)
        sizes = {name: len(levels(part[name])[1]) for name in dimension_names(part, measures)}
        n_methods = sizes.pop("method", 1)
        others = sorted(size for size in sizes.values() if size > 1)
        # One dimension goes along the axis, and one (the methods, if there are several) in lines.
        panelled = others[:-1] if n_methods > 1 else others[1:-1]
        fits = math.prod(panelled) * len(measures) <= _MOST_PANELS and (
            n_methods > 1 or len(others) < 2 or others[0] <= _MOST_LINES
        )
        sparse = "condition" in part.dims and len(others) > 1
        kind = "lines" if fits and not sparse else "nested_loop"
        name = f"{measures[0]}_and_others" if len(measures) > 1 else measures[0]
        yield part, FigureSpec(name=name, kind=kind, measure=tuple(measures), notes=notes)


def _with_results(summary: xr.Dataset) -> list[str]:
    return [name for name in measure_names(summary) if summary[f"{name}_n"].to_numpy().any()]


def _thinned(
    summary: xr.Dataset, measure: str, most_cells: int, most_methods: int = 100
) -> tuple[xr.Dataset, tuple[str, ...]]:
    """Evenly spaced levels of the longest dimensions, and a note if any are left out."""
    used = summary[f"{measure}_n"].variable > 0
    present = {
        str(dim): np.flatnonzero(used.any([other for other in used.dims if other != dim]))
        for dim in used.dims
    }
    counts = {dim: len(positions) for dim, positions in present.items()}
    if "method" in counts:
        counts["method"] = min(counts["method"], most_methods)
    while math.prod(counts.values()) > most_cells:
        longest = max((dim for dim in counts if dim != "method"), key=counts.__getitem__)
        counts[longest] = counts[longest] * 3 // 4
    cut = {dim: count for dim, count in counts.items() if count < len(present[dim])}
    if not cut:
        return summary, ()
    spaced = {
        dim: np.linspace(0, len(present[dim]) - 1, n).round().astype(int) for dim, n in cut.items()
    }
    shown = ", ".join(
        f"{count:,} of {len(present[dim]):,} levels of {dim}" for dim, count in cut.items()
    )
    part = summary.isel({dim: present[dim][positions] for dim, positions in spaced.items()})
    return part, (f"This shows {shown}; summary.csv holds every cell.",)

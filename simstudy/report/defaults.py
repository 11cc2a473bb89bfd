"""Tables and figures for a study that declares none, of bounded size whatever its grid."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import xarray as xr

from simstudy.report.designs import is_rate, is_scattered, sampled_factors
from simstudy.report.metamodel.formula import quoted
from simstudy.report.notes import by_method
from simstudy.report.numbers import is_number
from simstudy.report.specs import FigureSpec, TableSpec
from simstudy.report.view import View
from simstudy.summary.tidy import dimension_names, factor_names, levels, measure_names

_TABLE_CELLS, _FIGURE_CELLS = 800, 600
_MOST_TABLES, _MOST_FIGURES = 24, 3
_MEASURES_IN_A_FIGURE, _MOST_PANELS, _MOST_LINES = 4, 9, 8
_MOST_SCATTERS, _MOST_FACTORS, _MOST_ELEMENTS = 6, 24, 6
_SCATTER_CELLS, _METAMODEL_CELLS = 6000, 50_000
_MOST_COEFFICIENTS, _CONDITIONS_FOR_EACH = 22, 5
_MOST_CATEGORIES = 8
_WIDEST_RANGE = 100  # on a plain scale, as a ratio


def default_tables(summary: xr.Dataset) -> Iterator[tuple[xr.Dataset, TableSpec]]:
    """A table for each measure, with the part of the summary that it is made from."""
    for measure in _with_results(summary)[:_MOST_TABLES]:
        if sampled_factors(summary):
            if np.isfinite(summary[measure]).any():
                yield _metamodel(summary, measure)
        else:
            part, notes = _thinned(summary, measure, _TABLE_CELLS)
            yield part, TableSpec(name=measure, measures=(measure,), notes=notes)


def default_figures(summary: xr.Dataset) -> Iterator[tuple[xr.Dataset, FigureSpec]]:
    """A few figures, each of several measures that vary over the same dimensions."""
    if is_scattered(summary):
        yield from (_scatter(summary, name) for name in _with_results(summary)[:_MOST_SCATTERS])
        return
    alike = defaultdict(list)
    for measure in _with_results(summary):
        if summary[measure].size > 1:
            # Shares of different labels have one dimension, but different parts of it.
            used = summary[f"{measure}_n"].variable > 0
            elements = used.any(set(used.dims) - set(_output_dims(summary, measure)))
            alike[used.dims, elements.to_numpy().tobytes()].append(measure)
    groups = [
        measures[start : start + _MEASURES_IN_A_FIGURE]
        for start in range(0, len(summary.data_vars), _MEASURES_IN_A_FIGURE)
        for measures in alike.values()
    ]
    for measures in list(filter(None, groups))[:_MOST_FIGURES]:
        part, notes = _thinned(summary, measures[0], _FIGURE_CELLS, most_methods=_MOST_LINES)
        x = _axis_of_lines(part, measures)
        name = f"{measures[0]}_and_others" if len(measures) > 1 else measures[0]
        kind = "nested_loop" if x is None else "lines"
        spec = FigureSpec(name=name, kind=kind, measure=tuple(measures), x=x or (), notes=notes)
        yield part, replace(spec, log=tuple(m for m in measures if _needs_log_scale(part, m)))


def _needs_log_scale(summary: xr.Dataset, measure: str) -> bool:
    """Whether the methods' values lie orders of magnitude apart, as their times may."""
    values = by_method(summary, measure)
    means = [own[np.isfinite(own)].mean() for own in values if np.isfinite(own).any()]
    if is_rate(summary, measure) or not means or (values <= 0).any():
        return False
    return bool(max(means) > _WIDEST_RANGE * min(means))


def _axis_of_lines(summary: xr.Dataset, measures: list[str]) -> tuple[str, ...] | None:
    """The `x` at which lines need few panels: () for their own choice, and None if none does."""
    view = View(summary, FigureSpec(name="lines", measure=tuple(measures)))
    sizes = {name: len(view.labels(name)) for name in view.varying if name != "measure"}
    n_methods = sizes.pop("method", 1)
    if "condition" in summary.dims and len(sizes.keys() & factor_names(summary)) > 1:
        return None

    def fits(x: str) -> bool:
        others = sorted(size for name, size in sizes.items() if name != x)
        # The methods go in lines, or if there is just one, the shortest other dimension does.
        n_lines = others.pop(0) if n_methods == 1 and others else 1
        return math.prod(others) * len(measures) <= _MOST_PANELS and n_lines <= _MOST_LINES

    if fits(max(sizes, key=view.suits_an_axis, default="")):
        return ()
    longest = max(sizes, key=sizes.__getitem__)
    return (longest,) if fits(longest) else None


def _scatter(summary: xr.Dataset, measure: str) -> tuple[xr.Dataset, FigureSpec]:
    """A panel for each factor, and a row of those for each of a few elements of an output."""
    factors = [name for name in factor_names(summary) if len(levels(summary[name])[1]) > 1]
    part, notes = _thinned(summary, measure, _SCATTER_CELLS, _MOST_LINES, most_elements=4)
    if len(factors) > _MOST_FACTORS:
        notes += (f"This shows the first {_MOST_FACTORS} of {len(factors)} factors.",)
    return part, FigureSpec(
        name=measure,
        kind="scatter",
        measure=(measure,),
        x=tuple(factors[:_MOST_FACTORS]),
        rows=tuple(_output_dims(summary, measure)),
        log=("y",) if _needs_log_scale(part, measure) else (),
        notes=notes,
    )


def _metamodel(summary: xr.Dataset, measure: str) -> tuple[xr.Dataset, TableSpec]:
    """Each factor's effect, and if there are conditions enough, each pair's interaction."""
    part, notes = _thinned(summary, measure, _METAMODEL_CELLS, most_elements=_MOST_ELEMENTS)
    scales, sizes = sampled_factors(summary), {}
    for name in factor_names(part):
        labels = levels(part[name])[1].tolist()
        if len(labels) < 2 or "`" in name:
            continue
        has_range = scales.get(name, "listed") != "listed" or len(labels) > _MOST_CATEGORIES
        if has_range and all(is_number(label) and math.isfinite(label) for label in labels):
            # Centred, so that an effect is that at the middle of the other factors.
            term = f"log({quoted(name)})" if scales.get(name) == "log" else quoted(name)
            sizes[f"center({term})"] = 1
        else:
            term = f"C({quoted(name)})" if all(map(is_number, labels)) else quoted(name)
            sizes[term] = len(labels) - 1
    terms = " + ".join(sizes) or "1"
    n_pairs = sum(a * b for a, b in itertools.combinations(sizes.values(), 2))
    room = min(_MOST_COEFFICIENTS, part.sizes["condition"] / _CONDITIONS_FOR_EACH)
    if n_pairs and 1 + sum(sizes.values()) + n_pairs <= room:
        terms = f"({terms})**2"
    formula = f"{quoted(measure)} ~ {terms}"
    return part, TableSpec(name=measure, measures=(measure,), formula=formula, notes=notes)


def _output_dims(summary: xr.Dataset, measure: str) -> list[str]:
    others = {*factor_names(summary), "method"}
    return [name for name in dimension_names(summary, [measure]) if name not in others]


def _with_results(summary: xr.Dataset) -> list[str]:
    return [name for name in measure_names(summary) if summary[f"{name}_n"].to_numpy().any()]


def _thinned(
    summary: xr.Dataset,
    measure: str,
    most_cells: int,
    most_methods: int = 100,
    most_elements: float = math.inf,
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
    outputs = _output_dims(summary, measure)
    while math.prod(counts[dim] for dim in outputs) > most_elements:
        counts[max(outputs, key=counts.__getitem__)] -= 1
    while math.prod(counts.values()) > most_cells:
        longest = max((dim for dim in counts if dim != "method"), key=counts.__getitem__)
        counts[longest] = counts[longest] * 3 // 4
    cut = {dim: count for dim, count in counts.items() if count < len(present[dim])}
    if not cut:
        return summary, ()
    spaced = {
        dim: np.linspace(0, len(present[dim]) - 1, n).round().astype(int) for dim, n in cut.items()
    }
    if "condition" in cut and sampled_factors(summary):
        # Evenly spaced points of a Sobol sequence are not evenly spread, but its first ones are.
        spaced["condition"] = np.arange(cut["condition"])
    shown = ", ".join(
        f"{count:,} of {len(present[dim]):,} levels of {dim}" for dim, count in cut.items()
    )
    part = summary.isel({dim: present[dim][positions] for dim, positions in spaced.items()})
    return part, (f"This shows {shown}; summary.csv holds every cell.",)

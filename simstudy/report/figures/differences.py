"""Turn a figure of each method's value into one of its difference from a reference method."""

from dataclasses import replace

import numpy as np
import xarray as xr

from simstudy.arrays import FloatArray
from simstudy.report.choosing import method_position
from simstudy.report.covariance import error_parts
from simstudy.report.figures.summary_plots import check_size
from simstudy.report.notes import progress_notes
from simstudy.report.sources import Source, source_of
from simstudy.report.specs import FigureSpec
from simstudy.report.view import View


def from_reference(summary: xr.Dataset, spec: FigureSpec) -> tuple[xr.Dataset, FigureSpec, str]:
    """The summary and the declaration of the differences, and what a reader must know."""
    every_method = replace(spec, select={k: v for k, v in spec.select.items() if k != "method"})
    summary = View(summary, every_method).selected
    at = method_position(summary, spec, spec.reference)
    reference = str(summary["method"].to_numpy()[at])
    title = spec.levels.get("method", {}).get(reference, reference)
    is_other = xr.Variable("method", np.arange(summary.sizes["method"]) != at)
    summary = _where_planned(summary, spec, at)
    differences, note = {}, "Monte Carlo errors are those of paired differences."
    for name in spec.measure:
        values, n = summary[name].variable, summary[f"{name}_n"].variable
        if not n.isel(method=at).any():
            spec.refuse(f'{name} has no value for the reference, "{reference}". Choose another.')
        check_size(spec, int((n > 0).sum()))
        source, mcse = source_of(summary, name), np.full(values.shape, np.nan)
        if spec.intervals and source and source.is_paired and source.knows_errors:
            mcse = _paired_mcse(summary, name, source, at)
        else:
            note = "Intervals need the paired replications." if spec.intervals else ""
        differences[name] = values - values.isel(method=at)
        differences[f"{name}_mcse"] = xr.Variable(values.dims, mcse)
        differences[f"{name}_n"] = n * is_other
        differences[name].attrs = values.attrs
    labels = {name: f"{spec.labels.get(name, name)} less {title}'s" for name in spec.measure}
    spec = replace(spec, labels={**spec.labels, **labels}, target=spec.target or 0.0)
    if "n_failed" in summary:  # The view will not tell of the reference, which has no cells in it.
        counts = summary[["n_failed", "n_done"]].isel({"method": [at]})
        counts = counts.assign(n_planned=counts["n_done"])
        counted = any("counts_failures" in summary[name].attrs for name in spec.measure)
        failures = progress_notes(counts, {reference: title}, counted=counted)
        note = " ".join([note, *failures]).strip()
    return summary.assign(differences), spec, note


def _where_planned(summary: xr.Dataset, spec: FigureSpec, reference: int) -> xr.Dataset:
    """Without the conditions that the reference does not apply to, so lines pass over them."""
    if "n_planned" not in summary:
        return summary
    applies = summary["n_planned"].variable.isel(method=reference) > 0
    counts = ["n_planned", "n_done", "n_failed", *(f"{name}_n" for name in spec.measure)]
    return summary.assign({name: summary[name].variable * applies for name in counts})


def _paired_mcse(summary: xr.Dataset, name: str, source: Source, reference: int) -> FloatArray:
    """The SE of each cell's value less the reference's, from how their errors go together."""
    values, mcse = summary[name], summary[f"{name}_mcse"].to_numpy()
    cells = np.flatnonzero(np.isfinite(mcse))
    paired = np.full(values.shape, np.nan)
    if not len(cells):
        return paired
    parts = error_parts(source, values, cells, mcse.ravel()[cells])
    rows = np.full(values.shape, -1)
    rows.flat[cells] = np.arange(len(cells))
    theirs = np.broadcast_to(rows.take([reference], values.get_axis_num("method")), rows.shape)
    both = (rows >= 0) & (theirs >= 0)
    paired[both] = np.linalg.norm(parts[rows[both]] - parts[theirs[both]], axis=1)
    return paired

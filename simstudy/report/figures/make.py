"""From a summary and a declaration to a figure."""

import math
from collections.abc import Mapping

import xarray as xr

from simstudy.report.figures import comparisons, replication_plots, summary_plots
from simstudy.report.figures.differences import from_reference
from simstudy.report.figures.scatter import scatter
from simstudy.report.figures.style import Figure, styled
from simstudy.report.sources import needed_source
from simstudy.report.specs import FigureSpec
from simstudy.report.view import View
from simstudy.summary.measure import Measure
from simstudy.words import joined

_OF_THE_SUMMARY = {
    "lines": summary_plots.lines,
    "scatter": scatter,
    "nested_loop": summary_plots.nested_loop,
    "heatmap": summary_plots.heatmap,
    "versus": comparisons.versus,
}
_OF_REPLICATIONS = {
    "zipper": replication_plots.zipper,
    "distribution": replication_plots.distribution,
    "paired": comparisons.paired,
    "bland_altman": comparisons.bland_altman,
}
_SHOWING_THE_REFERENCE = ("versus", "paired", "bland_altman")


def make_figure(
    summary: xr.Dataset, spec: FigureSpec, measures: Mapping[str, Measure] | None = None
) -> Figure:
    """Draw a figure. Its `caption` says what is shown, and what the reader must know.

    Parameters
    ----------
    measures
        The definitions, which tell where a target is.
    """
    measures, compared = measures or {}, ""
    if pairs := spec.kind in _SHOWING_THE_REFERENCE:
        spec = comparisons.with_reference(summary, spec)
    elif spec.reference != "":
        summary, spec, compared = from_reference(summary, spec)
    view = View(summary, spec, blanks=spec.kind == "lines" and not spec.average + spec.largest)
    targets = {
        name: measures[name].target if name in measures else summary[name].attrs.get("target")
        for name in spec.measure
    }
    if spec.target is not None:
        targets = dict.fromkeys(targets, spec.target)
    hidden = ""
    if (logged := list(filter(spec.is_logged, spec.measure))) and spec.kind != "distribution":
        values = view.cells["value"][view.cells["measure"].isin(logged)]
        if not values.between(0, math.inf, inclusive="neither").any():
            spec.refuse("no value is above 0, so none can be on a log scale.")
        if (values <= 0).any():
            hidden = "Values of 0 or less are not drawn."
    with styled():
        if spec.kind in _OF_THE_SUMMARY:
            figure, reading = _OF_THE_SUMMARY[spec.kind](view, spec, targets)
        else:
            source = needed_source(summary, spec.measure[0], spec, paired=pairs)
            if source.holds_labels:
                spec.refuse(
                    f'{spec.measure[0]} reads labels, which only "lines" and the like show.'
                )
            figure, reading = _OF_REPLICATIONS[spec.kind](view, spec, source)
    caption = view.caption(default=joined([view.title(name) for name in spec.measure]))
    sentences = [caption.rstrip(".") + ".", *spec.notes, reading, compared, hidden, *view.notes()]
    figure.caption = " ".join(filter(None, sentences))
    return figure

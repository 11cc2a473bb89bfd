"""From a summary and a declaration to a figure."""

import math
from collections.abc import Callable, Mapping

import xarray as xr

from simstudy.report.figures import replication_plots, summary_plots
from simstudy.report.figures.style import Figure, styled
from simstudy.report.specs import FigureSpec
from simstudy.report.tables.make import listed
from simstudy.report.view import View
from simstudy.summary.measure import Measure
from simstudy.summary.used import UsedValues


def make_figure(
    summary: xr.Dataset,
    spec: FigureSpec,
    replications: Callable[[Measure], UsedValues] | None = None,
    measures: Mapping[str, Measure] | None = None,
) -> Figure:
    """Draw a figure. Its `caption` says what is shown, and what the reader must know.

    Parameters
    ----------
    replications
        Gives the values that a measure used, for the kinds "zipper" and "distribution".
    measures
        The definitions, which tell those kinds what to read, and the others where a target is.
    """
    measures = measures or {}
    view = View(summary, spec)
    targets = {
        name: measures[name].target if name in measures else summary[name].attrs.get("target")
        for name in spec.measure
    }
    if spec.target is not None:
        targets = dict.fromkeys(targets, spec.target)
    hidden = ""
    if "y" in spec.log and spec.kind != "distribution":
        values = view.cells["value"][view.cells["measure"].isin(spec.measure)]
        if not values.between(0, math.inf, inclusive="neither").any():
            spec.refuse("no value is above 0, so none can be on a log scale.")
        if (values <= 0).any():
            hidden = "Values of 0 or less are not drawn."
    with styled():
        if draw := getattr(summary_plots, spec.kind, None):
            figure, reading = draw(view, spec, targets)
        elif replications is None or spec.measure[0] not in measures:
            spec.refuse(f"a {spec.kind} figure needs the replications, which only a run has.")
        else:
            draw = getattr(replication_plots, spec.kind)
            figure, reading = draw(view, spec, replications(measures[spec.measure[0]]))
    caption = view.caption(default=listed([view.title(name) for name in spec.measure]))
    sentences = [caption.rstrip(".") + ".", *spec.notes, reading, hidden, *view.notes()]
    figure.caption = " ".join(filter(None, sentences))
    return figure  # type: ignore[no-any-return]

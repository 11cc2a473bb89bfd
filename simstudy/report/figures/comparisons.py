"""Each method against a reference: over the conditions, and over single replications."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from simstudy.arrays import FloatArray, IntArray
from simstudy.proportions import Z_95
from simstudy.report.choosing import method_position
from simstudy.report.figures.panels import ROUND_STEPS, Panels, plain_log_ticks
from simstudy.report.figures.replication_plots import read_cells, shown_output
from simstudy.report.figures.scatter import Points, dots
from simstudy.report.figures.style import COLOURS, GREY
from simstudy.report.figures.summary_plots import Drawn, Targets, arrange, values_and_margins
from simstudy.report.sources import Source
from simstudy.report.specs import FigureSpec
from simstudy.report.view import View, is_exact

_MOST_POINTS = 5000  # drawn in one panel; more could not be told apart


def with_reference(summary: xr.Dataset, spec: FigureSpec) -> FigureSpec:
    """The declaration with a reference, by default the first method, that `select` keeps."""
    if "method" in (*spec.largest, *spec.average):
        spec.refuse("it compares the methods, so they cannot be combined by largest or average.")
    reference = spec.reference
    if reference == "":
        reference = View(summary, spec).labels("method")[0]
    reference = summary["method"].to_numpy().tolist()[method_position(summary, spec, reference)]
    chosen = dict(spec.select)
    if (methods := chosen.get("method")) is not None:
        chosen["method"] = [reference, *(methods if isinstance(methods, list) else [methods])]
    log = ("y",) if "x" in spec.log else spec.log  # One scale serves both axes.
    return replace(spec, reference=reference, select=chosen, log=log)


def versus(view: View, spec: FigureSpec, targets: Targets) -> Drawn:
    """A point for each condition, at the reference's value and at another method's."""
    others, own, theirs = _pairs(view, spec)
    free = others.unplaced()
    rows = [name for name in free if name == "measure"] + others.place("rows")
    columns = [name for name in free if name == "method"] + others.place("columns")
    if not columns and rows == ["measure"]:
        rows, columns = columns, rows
    panels = Panels(others, spec, rows, columns, square=True)
    points = Points(others, spec, others.place("by"), panels)
    values, margins, _ = values_and_margins(view, spec)
    x, y = values[theirs], values[own]
    for axes, in_panel, measure, _ in panels:
        for line in points.series:
            cells = in_panel & line.cells & np.isfinite(x) & np.isfinite(y)
            points.draw(axes, line, cells, x, y)
            points.draw_bars(axes.vlines, line, x[cells], y[cells], margins[own][cells])
            points.draw_bars(axes.hlines, line, y[cells], x[cells], margins[theirs][cells])
        if (target := targets[measure]) is not None and not spec.is_logged(measure):
            axes.axvline(target, color=GREY, linewidth=0.6, zorder=0.5)
    panels.value_axis(targets)
    _equal_axes(panels, spec)
    title = view.title(spec.measure[0]) if len(spec.measure) == 1 else ""
    panels.label(*_titles(view, others, theirs, title, keep_measures="measure" in rows))
    reading = "Each point is a condition; on the diagonal, the two methods have the same value."
    return panels.figure, f"{reading} {points.note(spec, margins[own])}".strip()


def paired(view: View, spec: FigureSpec, source: Source) -> Drawn:
    """A point for each replication, at the reference's output and at another method's."""
    pairs = _Replications(view, spec, source, square=True)
    for axes, own, theirs in pairs:
        _draw_some(axes, theirs, own)
    _equal_axes(pairs.panels, spec)
    pairs.panels.label(*pairs.titles)
    reading = "Each point is a replication; on the diagonal, the two methods agree."
    return pairs.panels.figure, reading + pairs.note


def bland_altman(view: View, spec: FigureSpec, source: Source) -> Drawn:
    """Each replication's difference between two methods, against their mean."""
    pairs = _Replications(view, spec, source, square=False)
    for axes, own, theirs in pairs:
        _draw_some(axes, (own + theirs) / 2, differences := own - theirs)
        axes.locator_params("x", nbins=4)
        if len(differences) > 1:
            mean, margin = differences.mean(), Z_95 * differences.std(ddof=1)
            axes.axhline(mean, color=COLOURS[1], linewidth=0.9)
            for limit in (mean - margin, mean + margin):
                axes.axhline(limit, color=COLOURS[1], linewidth=0.7, linestyle=(0, (4, 2)))
    pairs.panels.value_axis({spec.measure[0]: spec.target or 0.0})
    pairs.panels.label(
        f"{pairs.output}, mean of the two methods", f"{pairs.titles[1]}, less {pairs.reference}"
    )
    reading = "Each point is a replication. Lines are the mean difference, and ± 1.96 SDs."
    return pairs.panels.figure, reading + pairs.note


class _Replications:
    """A panel for each cell, with the replications that it and the reference's cell both used."""

    def __init__(self, view: View, spec: FigureSpec, source: Source, *, square: bool) -> None:
        if (exact := is_exact(view.cells).to_numpy()).any():
            spec.refuse(
                f'"{_method(view, int(exact.argmax()))}" draws nothing, so it has no replications '
                "to pair. Leave it out with select."
            )
        others, self._own, self._theirs = _pairs(view, spec)
        places = arrange(others, spec)
        self.panels = Panels(others, spec, places["rows"], places["columns"], square=square)
        self._cells, self._on_reading = read_cells(view, spec, source)
        self.note = self._on_reading
        self.output, self._values, _ = shown_output(view, spec, source.measure, self._cells)
        self.titles = _titles(view, others, self._theirs, self.output)
        self.reference = _method(view, self._theirs[0])

    def __iter__(self) -> Iterator[tuple[Axes, FloatArray, FloatArray]]:
        for axes, in_panel, *_ in self.panels:
            pair = self._own[in_panel.argmax()], self._theirs[in_panel.argmax()]
            first, second = (self._cells[cell].positions for cell in pair)
            _, *common = np.intersect1d(first, second, assume_unique=True, return_indices=True)
            own, theirs = (self._values[cell][at] for cell, at in zip(pair, common, strict=True))
            finite = np.isfinite(own) & np.isfinite(theirs)
            if finite.sum() > _MOST_POINTS:
                self.note = f"{self._on_reading} A panel draws its first {_MOST_POINTS:,}."
            yield axes, own[finite], theirs[finite]


def _pairs(view: View, spec: FigureSpec) -> tuple[View, IntArray, IntArray]:
    """A view of the cells with a counterpart in the reference; and where both are in `view`."""
    ids, keys = view.groups([name for name in view.dimensions if name != "method"])
    is_reference = (view.cells["method"] == spec.reference).to_numpy()
    references = np.full(len(keys), -1)
    references[ids[is_reference]] = np.flatnonzero(is_reference)
    if not (own := ~is_reference & (references[ids] >= 0)).any():
        spec.refuse(
            f'no other method has a result where the reference, "{spec.reference}", has one. '
            "Choose another reference, or other cells."
        )
    return view.only(own), np.flatnonzero(own), references[ids[own]]


def _method(view: View, cell: int) -> str:
    return view.text("method", view.codes("method")[cell])


def _titles(
    view: View, others: View, theirs: IntArray, shown: str, *, keep_measures: bool = False
) -> tuple[str, str | None]:
    """For the reference's axis, and for the other. Panels have titles where the methods vary."""
    x = ": ".join(filter(None, [shown, _method(view, theirs[0])]))
    if keep_measures:
        return x, None
    has_titles = "method" in (*others.varying, *others.spec.rows, *others.spec.columns)
    return x, ": ".join(filter(None, [shown, "" if has_titles else _method(others, 0)]))


def _draw_some(axes: Axes, x: FloatArray, y: FloatArray) -> None:
    x, y = x[:_MOST_POINTS], y[:_MOST_POINTS]
    dots(axes, x, y, max(len(x), 1), color=COLOURS[0])


def _equal_axes(panels: Panels, spec: FigureSpec) -> None:
    """Give both axes of each panel one scale, and draw the diagonal."""
    for axes, _, measure, _ in panels:
        if spec.is_logged(measure):
            axes.set_xscale("log", nonpositive="mask")
            plain_log_ticks(axes.xaxis)
        else:
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(MaxNLocator(4, steps=ROUND_STEPS, min_n_ticks=3))
    for axes, *_ in panels:
        ends = (*axes.get_xlim(), *axes.get_ylim())
        limits = spec.limits or (min(ends), max(ends))
        axes.set(xlim=limits, ylim=limits)
        axes.plot(limits, limits, color="black", linewidth=0.6, zorder=0.5)

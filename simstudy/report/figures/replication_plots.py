"""Figures of single replications: zipper plots and distributions."""

from typing import NamedTuple

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from simstudy.arrays import FloatArray, IntArray
from simstudy.proportions import Z_95
from simstudy.report.figures.panels import Panels, series
from simstudy.report.figures.style import COLOURS, GREY
from simstudy.report.figures.summary_plots import Drawn, arrange, tick_texts
from simstudy.report.sources import Source
from simstudy.report.specs import FigureSpec
from simstudy.report.view import View
from simstudy.summary import kinds
from simstudy.summary.formulas import interval, widths
from simstudy.summary.measure import SECONDS, Measure

_MOST_CELLS = 600
_MOST_VALUES = 5_000_000  # read for one figure
_MOST_INTERVALS = 500  # drawn in one panel; more could not be told apart
_FAR = 1000  # stands in for an open end, as a multiple of the other intervals' range
_COVERS, _MISSES = "#8FBBD9", COLOURS[1]


class Used(NamedTuple):
    """The values that one cell's measure used, in the order of the replications.

    Attributes
    ----------
    weights
        Each value's share of its replication: under 1 where several are pooled.
    positions
        A number for each value's replication and pooled element, which pairs it with others.
    """

    arrays: dict[str, FloatArray]
    weights: FloatArray
    positions: IntArray


class Output(NamedTuple):
    """What is drawn of each cell's replications."""

    title: str
    values: list[FloatArray]
    estimates_truth: bool = False


def zipper(view: View, spec: FigureSpec, source: Source) -> Drawn:
    """Every interval, ranked by how nearly it misses (Morris, White and Crowther, 2019)."""
    measure = source.measure
    if measure.kind is not kinds.COVERAGE or measure.is_difference:
        spec.refuse(f'a zipper plot shows a coverage measure, and "{spec.measure[0]}" is not one.')
    places = arrange(view, spec)
    panels = Panels(view, spec, places["rows"], places["columns"])
    cells, note = read_cells(view, spec, source)
    reach = [0.0]
    for axes, in_panel, *_ in panels:
        arrays, weights, _ = cells[cell := int(in_panel.argmax())]
        with np.errstate(all="ignore"):
            limits = np.array(interval(arrays, measure.options))
            defined = ~np.isnan(limits).any(axis=0)  # An infinite estimate and SE give none.
            lower, upper = (limits - arrays["truth"])[:, defined]
            nearness = np.nan_to_num(np.abs(lower + upper) / (upper - lower), nan=0)
        misses = (lower > 0) | (upper < 0)
        ranked = np.lexsort((nearness, misses))
        ranks, heights = _centiles(weights[defined][ranked])
        drawn = ranked[ranks]
        finite = np.concatenate([[0], lower[np.isfinite(lower)], upper[np.isfinite(upper)]])
        reach += np.quantile(finite, [0.005, 0.995]).tolist()  # a few wild ones run off the panel
        ends = np.clip([lower[drawn], upper[drawn]], -_FAR * np.ptp(finite), _FAR * np.ptp(finite))
        colours = np.where(misses[drawn], _MISSES, _COVERS).tolist()
        axes.hlines(heights, ends[0], ends[1], colors=colours, linewidth=0.6)
        axes.axvline(0, color="black", linewidth=0.6)
        value, mcse = view.cells[["value", "mcse"]].iloc[cell]
        for limit in (value - Z_95 * mcse, value + Z_95 * mcse):
            axes.axhline(100 * limit, color="black", linewidth=0.5, linestyle=(0, (4, 2)))
        nominal = 100 * measure.options["level"]
        axes.set_yticks([0, 50, nominal] if nominal > 60 else [0, nominal, 100])
        axes.set_ylim(*spec.limits or (0, 100))
        axes.locator_params("x", nbins=4)
    margin = 0.1 * np.ptp(reach) or 1.0
    axes.set_xlim(min(reach) - margin, max(reach) + margin)
    panels.label("Interval, less the true value", "Centile of |error| / width")
    handles = [Line2D([], [], color=colour, linewidth=2) for colour in (_COVERS, _MISSES)]
    panels.legend(handles, ["covers", "misses"])
    return panels.figure, f"Dashed lines are a 95% Monte Carlo interval for the coverage.{note}"


def _centiles(weights: FloatArray) -> tuple[IntArray, FloatArray]:
    """Which of some ranked intervals to draw, and how high. Each counts as in the coverage."""
    heights = 100 * (np.cumsum(weights) - weights / 2) / weights.sum()
    ranks = np.arange(len(weights))
    if len(weights) > _MOST_INTERVALS:
        even = np.linspace(heights[0], heights[-1], _MOST_INTERVALS)
        ranks = np.interp(even, heights, ranks).round().astype(int)
    return ranks, heights[ranks]


def distribution(view: View, spec: FigureSpec, source: Source) -> Drawn:
    """Violins of the output behind a measure, less the truth where the measure has one."""
    places = arrange(view, spec, x=1, by=1)
    panels = Panels(view, spec, places["rows"], places["columns"])
    cells, note = read_cells(view, spec, source)
    title, outputs, as_errors = shown_output(view, spec, source.measure, cells)
    x_ids, x_keys = view.groups(places["x"])
    drawn = series(view, spec, places["by"])
    width, is_logged = 0.8 / len(drawn), spec.is_logged(spec.measure[0])
    for axes, in_panel, *_ in panels:
        for number, (_, in_series, colour, _, _) in enumerate(drawn):
            for cell in np.flatnonzero(in_panel & in_series):
                values = outputs[cell] - (cells[cell].arrays["truth"] if as_errors else 0)
                values = values[np.isfinite(values) & ((values > 0) | (not is_logged))]
                if not len(values):
                    continue
                x = x_ids[cell] + (number - (len(drawn) - 1) / 2) * width
                y, density = _density(np.log(values) if is_logged else values)
                y, half = np.exp(y) if is_logged else y, 0.47 * width * density
                axes.fill_betweenx(y, x - half, x + half, color=colour, alpha=0.45, linewidth=0)
                low, q1, median, q3, high = np.quantile(values, [0, 0.25, 0.5, 0.75, 1])
                axes.vlines([x, x], [low, q1], [high, q3], color=colour, linewidth=[0.5, 2.5])
                axes.plot(x, median, "o", markersize=2.5, color="white", mec=GREY, mew=0.5)
    panels.name_ticks(range(len(x_keys)), tick_texts(view, places["x"]))
    next(iter(panels)).axes.set_xlim(-0.55, len(x_keys) - 0.45)
    panels.value_axis({spec.measure[0]: 0 if as_errors and spec.target is None else spec.target})
    shown = f"{title}, less the true value" if as_errors else title
    panels.label(", ".join(map(view.title, places["x"])), shown)
    handles = [Patch(color=line.colour, alpha=0.6, linewidth=0) for line in drawn]
    panels.legend(handles, [line.label for line in drawn])
    return (
        panels.figure,
        f"Shapes are densities, with the quartiles, the median and the range.{note}",
    )


def _density(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """A smoothed histogram whose peak is 1. Its bins are finest where the values are."""
    q1, q3 = np.quantile(values, [0.25, 0.75])
    bandwidth = 0.9 * ((q3 - q1) / 1.34 or values.std()) * len(values) ** -0.2
    if not bandwidth > 0:
        return values[:1], np.zeros(1)
    y = np.unique(
        [np.linspace(values.min(), values.max(), 60), np.quantile(values, np.linspace(0, 1, 60))]
    )
    centres = np.quantile(values, (np.arange(n := min(len(values), 1000)) + 0.5) / n)
    density = np.exp(-0.5 * np.square((y[:, None] - centres) / bandwidth)).sum(axis=1)
    return y, density / density.max()


def shown_output(view: View, spec: FigureSpec, measure: Measure, cells: list[Used]) -> Output:
    """The output behind a measure, or the widths of its intervals."""
    if measure.kind is kinds.INTERVAL_WIDTH and not measure.is_difference:
        return Output("Interval width", [widths(each.arrays, measure.options) for each in cells])
    role = "estimate" if "estimate" in cells[0].arrays else next(iter(measure.outputs))
    name = measure.outputs.get(role, spec.measure[0])
    if measure.kind is not kinds.CUSTOM and name == measure.outputs.get("lower"):
        spec.refuse(f'"{spec.measure[0]}" has no estimate to show. Use a zipper plot.')
    if measure.kind in (kinds.RANK, kinds.FAILURE_RATE) or name == SECONDS:
        name = spec.measure[0]  # These are no outputs of the user's.
    has_truth = "truth" in cells[0].arrays and measure.uses_truth and measure.kind.reads_estimates
    return Output(view.title(name), [each.arrays[role] for each in cells], has_truth)


def read_cells(view: View, spec: FigureSpec, source: Source) -> tuple[list[Used], str]:
    """For each cell of the view, the values that its measure used; and a note."""
    if len(view.cells) > _MOST_CELLS:
        spec.refuse(
            f"it would show {len(view.cells):,} cells; the most is {_MOST_CELLS}. Use select."
        )
    numbers = source.numbers(view.selected[spec.measure[0]])[view.cells.index]
    most, note, cells = _MOST_VALUES // len(numbers), "", {}
    for block in source.blocks(numbers):
        for k, (place, used) in enumerate(zip(block.places.tolist(), block.used, strict=True)):
            if len(positions := np.flatnonzero(used.T)) > most:
                note = f" The first {most:,} values of each cell are used."
            replications, elements = np.divmod(positions[:most], len(used))
            arrays = {role: each[k, elements, replications] for role, each in block.arrays.items()}
            cells[place] = Used(arrays, 1 / used.sum(axis=0)[replications], positions[:most])
    return [cells[place] for place in range(len(numbers))], note

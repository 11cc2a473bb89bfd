"""A point for each condition, against each factor in turn."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from simstudy.arrays import BoolArray, FloatArray
from simstudy.report.designs import sampled_factors
from simstudy.report.figures.panels import Panels, Series, plain_log_ticks, series
from simstudy.report.figures.style import COLOURS
from simstudy.report.figures.summary_plots import (
    Drawn,
    Targets,
    check_size,
    interval_note,
    values_and_margins,
    x_axis,
)
from simstudy.report.numbers import is_number
from simstudy.report.specs import FigureSpec
from simstudy.report.view import View

_MOST_BARS = 100  # in a panel; more would hide the points
_MOST_DRAWN_AS_SHAPES = 2000  # in a PDF; more become an image
_MOST_BINS, _FEWEST_IN_A_BIN = 8, 8
_GOLDEN = (5**0.5 - 1) / 2  # whose multiples spread out evenly
_OUTLINED = [withStroke(linewidth=2.6, foreground="white")]


class Points:
    """Draws a view's cells as points: a series for each of `by`'s levels, or a scale of colours."""

    def __init__(self, view: View, spec: FigureSpec, by: list[str], panels: Panels) -> None:
        check_size(spec, len(view.cells))
        self._view, self._by, self._scale = view, by, None
        if is_graded(view, by):
            self._levels = np.array(view.labels(by[0]), float)[view.codes(by[0])]
            norm = LogNorm if sampled_factors(view.selected).get(by[0]) == "log" else Normalize
            self._scale = ScalarMappable(norm(self._levels.min(), self._levels.max()), "viridis")
        self.series = series(view, spec, [] if self._scale else by)
        self._crowd = max(int(panel.cells.sum()) for panel in panels)
        self._has_bars = self._crowd <= _MOST_BARS
        self._explain_colours(panels)

    def _explain_colours(self, panels: Panels) -> None:
        if self._scale is None:
            handles = [Line2D([], [], c=s.colour, marker=s.marker, ls="") for s in self.series]
            panels.legend(handles, [each.label for each in self.series])
            return
        bar = panels.figure.colorbar(self._scale, ax=[p.axes for p in panels], aspect=30, pad=0.02)
        if isinstance(self._scale.norm, LogNorm):
            plain_log_ticks(bar.ax.yaxis)
        bar.set_label(self._view.title(self._by[0]))
        bar.outline.set_linewidth(0)

    def draw(
        self, axes: Axes, line: Series, cells: BoolArray, x: FloatArray, y: FloatArray
    ) -> None:
        colour: Any = self._scale.to_rgba(self._levels[cells]) if self._scale else line.colour
        dots(axes, x[cells], y[cells], self._crowd, color=colour, marker=line.marker)

    def draw_bars(
        self, draw: Any, line: Series, at: FloatArray, values: FloatArray, margins: FloatArray
    ) -> None:
        """`draw` is an axes' `vlines` or `hlines`."""
        if self._has_bars and (margins > 0).any():
            colour = "#999999" if self._scale else line.colour
            draw(
                at, values - margins, values + margins, color=colour, lw=0.6, alpha=0.6, zorder=0.9
            )

    def note(self, spec: FigureSpec, margins: FloatArray) -> str:
        """What the bars are; or if there are too many points for bars, how long they would be."""
        if self._has_bars:
            return interval_note(self._view, spec, "Bars", margins)
        typical = self._view.cells.groupby("measure", observed=True)["mcse"].median().dropna()
        texts = [
            f"{mcse:.2g}" + (f" ({self._view.title(str(name))})" if len(spec.measure) > 1 else "")
            for name, mcse in typical.items()
        ]
        return f"The median Monte Carlo SE is {', '.join(texts)}." if typical.any() else ""


def scatter(view: View, spec: FigureSpec, targets: Targets) -> Drawn:
    """A panel for each of `x`, which is by default every dimension that has no other place."""
    free = view.unplaced()
    rows = [name for name in free if name == "measure"] + view.place("rows")
    by, columns = view.place("by"), view.place("columns")
    names = view.place("x") or [name for name in free if name not in ("method", "measure")]
    if "method" in free:  # They take the colours, unless a scale has those.
        panelled = rows if len(names) > 1 else columns
        (panelled if is_graded(view, by) else by).insert(0, "method")
    panels = Panels(view, spec, rows, columns, parts=max(len(names), 1))
    points = Points(view, spec, by, panels)
    values, margins, _ = values_and_margins(view, spec)
    n_series, has_means = len(points.series), False
    slot = 0.8 / n_series  # the room for a series at a level that is no number
    spread = 0.7 * slot * (np.arange(len(values)) * _GOLDEN % 1 - 0.5)
    for part, along in enumerate([[name] for name in names] or [[]]):
        ids, keys = view.groups(along)
        levels, numeric = x_axis(view, spec, panels, along, len(keys), part)
        for axes, in_panel, *_ in (panel for panel in panels if panel.part == part):
            for number, line in enumerate(points.series):
                cells = in_panel & line.cells & np.isfinite(values)
                centres = levels[ids] + (0 if numeric else (number - (n_series - 1) / 2) * slot)
                x = centres if numeric or cells.sum() <= len(keys) else centres + spread
                points.draw(axes, line, cells, x, values)
                points.draw_bars(axes.vlines, line, x[cells], values[cells], margins[cells])
                if cells.sum() < 2 * _FEWEST_IN_A_BIN:
                    continue
                has_means = True
                colour = line.colour if n_series > 1 else "black"
                style: dict[str, Any] = {"color": colour, "lw": 1.4, "path_effects": _OUTLINED}
                at, means = _binned(centres[cells], values[cells], merge=numeric)
                if numeric:
                    axes.plot(at, means, linestyle=line.dashes, **style)
                else:
                    axes.hlines(means, at - 0.45 * slot, at + 0.45 * slot, **style)
    panels.value_axis(targets)
    panels.label("")
    panels.label_parts([view.title(name) for name in names] or [""])
    reading = "Lines show the means of neighbouring points." if has_means else ""
    return panels.figure, f"{reading} {points.note(spec, margins)}".strip()


def is_graded(view: View, by: list[str]) -> bool:
    """Whether `by` is one number with too many levels for a colour each."""
    labels = view.labels(by[0]) if len(by) == 1 else []
    return len(labels) > len(COLOURS) and all(is_number(x) and np.isfinite(x) for x in labels)


def dots(axes: Axes, x: FloatArray, y: FloatArray, crowd: int, **style: Any) -> None:
    """Points that are smaller and fainter the more a panel has."""
    size, alpha = np.clip(150 / crowd**0.5, 2, 14), np.clip(12 / crowd**0.5, 0.25, 0.9)
    as_image = crowd > _MOST_DRAWN_AS_SHAPES
    axes.scatter(x, y, size, alpha=alpha, linewidths=0, rasterized=as_image, **style)


def _binned(x: FloatArray, y: FloatArray, *, merge: bool) -> tuple[FloatArray, FloatArray]:
    """The mean y at each x; or with `merge`, in a few bins of about equal counts."""
    _, bins, counts = np.unique(x, return_inverse=True, return_counts=True)
    if merge and len(counts) > 2 * _MOST_BINS:
        n_bins = min(_MOST_BINS, len(x) // _FEWEST_IN_A_BIN)
        before = np.cumsum(counts) - counts
        _, bins, counts = np.unique(
            (before * n_bins // len(x))[bins], return_inverse=True, return_counts=True
        )
    return np.bincount(bins, x) / counts, np.bincount(bins, y) / counts

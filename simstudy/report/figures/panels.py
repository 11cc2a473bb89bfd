"""A grid of panels with shared axes, titles and one legend."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from simstudy.arrays import BoolArray, IntArray
from simstudy.report.designs import is_scattered
from simstudy.report.figures.style import COLOURS, DASHES, GREY, MARKERS, PAGE_WIDTH, new_figure
from simstudy.report.specs import FigureSpec
from simstudy.report.tables.layout import one_line, with_minus
from simstudy.report.view import View

MOST_PANELS, MOST_SERIES = 100, 30
ROUND_STEPS = (1, 2, 5, 10)
_WRAP_AFTER = 4
_MARGINS = 0.9  # inches around the panels, for labels and the legend
CHARACTER = 0.066  # inches across, on average


class Panel(NamedTuple):
    axes: Axes
    cells: BoolArray  # which of the view's cells it shows
    measure: str
    part: int  # which of the panels that show these cells it is


class Series(NamedTuple):
    label: str
    cells: BoolArray
    colour: Any
    marker: str
    dashes: Any


class Panels:
    """One panel for each combination of `rows` and `columns`. Columns alone wrap into rows."""

    def __init__(
        self,
        view: View,
        spec: FigureSpec,
        rows: Sequence[str],
        columns: Sequence[str],
        *,
        height: float = 0,
        footer: float = 0,
        parts: int = 1,
        square: bool = False,
    ) -> None:
        """Lay out empty panels.

        Parameters
        ----------
        height
            The least for a panel, in inches.
        footer
            Adds an empty row that high.
        parts
            Repeats each column this many times, each with a horizontal axis of its own.
        square
            Makes panels about as high as they are wide, and both axes the measure's.
        """
        self._square = square
        self._view, self._spec, self._rows, self._columns = view, spec, rows, columns
        (row_ids, row_keys), (column_ids, column_keys) = view.groups(rows), view.groups(columns)
        n_rows, n_columns = len(row_keys), len(column_keys) * parts
        if n_rows * n_columns > MOST_PANELS:
            kind = "scatter" if is_scattered(view.selected) else "nested_loop"
            spec.refuse(
                f"{' and '.join([*rows, *columns])} would make {n_rows * n_columns:,} panels; the "
                f'most is {MOST_PANELS}. Use select or split, or the kind "{kind}".'
            )
        self._wrapped = not rows and n_columns > _WRAP_AFTER
        if self._wrapped:
            n_rows = min(math.ceil(n_columns / _WRAP_AFTER), math.ceil(math.sqrt(n_columns)))
            n_columns = math.ceil(n_columns / n_rows)

        width = 4.5 if n_columns == 1 and not footer else max(PAGE_WIDTH, 1.1 * n_columns)
        height = max(height, 2.4 if n_rows == 1 and n_columns < 3 else 1.7 if n_rows < 4 else 1.4)
        if square:
            width = min(width, _MARGINS + 2.6 * n_columns)
            height = (width - _MARGINS) / n_columns
        width, total = spec.size or (width, _MARGINS + n_rows * height + footer)
        self.figure = new_figure(width, total)
        self.panel_width = max(width - _MARGINS, 0.5) / n_columns
        self._panel_height = (total - _MARGINS - footer) / n_rows
        heights = [height] * n_rows + ([footer] if footer else [])
        grid = self.figure.add_gridspec(len(heights), n_columns, height_ratios=heights)
        self._grid: dict[tuple[int, int], Panel] = {}
        for row, column, part in np.ndindex(len(row_keys), len(column_keys), parts):
            if (cells := (row_ids == row) & (column_ids == column)).any():
                at = divmod(row * n_columns + column * parts + part, n_columns)
                self._add(at[0], at[1], grid[at], cells, part)
        self.footer = self.figure.add_subplot(grid[-1, :]) if footer else None
        self._add_titles()

    def __iter__(self) -> Iterator[Panel]:
        return iter(self._grid.values())

    def _add(self, row: int, column: int, place: Any, cells: BoolArray, part: int) -> None:
        """A part's panels share their horizontal axis, and a measure's their vertical one."""
        measure, *others = self._spec.measure
        one_each = others and "measure" in (*self._rows, *self._columns)
        if one_each:
            measure = self._view.cells["measure"].iloc[cells.argmax()]
        alike = [panel.axes for panel in self if self._spec.share_y and panel.measure == measure]
        in_line = alike if self._square else [panel.axes for panel in self if panel.part == part]
        shared = {"sharex": in_line, "sharey": alike}
        axes = self.figure.add_subplot(place, **{k: v[0] for k, v in shared.items() if v})
        if (left := self._grid.get((row, column - 1))) and left.axes in alike:
            axes.tick_params(labelleft=False)
        if (upper := self._grid.get((row - 1, column))) and upper.axes in in_line:
            upper.axes.tick_params(labelbottom=False)
        self._grid[row, column] = Panel(axes, cells, measure, part)

    def _add_titles(self) -> None:
        """Columns are named at the top, and rows at the right."""

        def title(names: Sequence[str], panel: Panel, inches: float) -> str:
            key = tuple(self._view.codes(name)[panel.cells.argmax()] for name in names)
            return wrap(self._view.named(names, key, "\n"), inches)

        rows = [name for name in self._rows if name != "measure"]  # that is the axis's label
        for (row, column), panel in self._grid.items():
            if self._wrapped or not any(r < row and c == column for r, c in self._grid):
                panel.axes.set_title(title(self._columns, panel, self.panel_width))
            if rows and not any(r == row and c > column for r, c in self._grid):
                panel.axes.annotate(
                    title(rows, panel, self._panel_height),
                    (1, 0.5),
                    xycoords="axes fraction",
                    xytext=(4, 0),
                    textcoords="offset points",
                    rotation=-90,
                    ha="left",
                    va="center",
                    multialignment="center",
                )

    def label(self, x: str, y: str | None = None) -> None:
        """Name each axis once. With no `y`, the vertical one is named after the measures."""
        n_rows, n_columns = (len(set(places)) for places in zip(*self._grid, strict=True))
        width, height = self.figure.get_size_inches()
        if y is None and "measure" in self._rows:
            for (row, column), panel in self._grid.items():
                if not any(r == row and c < column for r, c in self._grid):
                    panel.axes.set_ylabel(wrap(self._view.title(panel.measure), self._panel_height))
        elif y is not None or "measure" not in self._columns:
            y = wrap(
                ", ".join(map(self._view.title, self._spec.measure)) if y is None else y,
                height - 0.5,
            )
            (next(iter(self)).axes.set_ylabel if n_rows == 1 else self.figure.supylabel)(y)
        if x:
            (list(self)[-1].axes.set_xlabel if n_columns == 1 else self.figure.supxlabel)(
                wrap(x, width)
            )

    def value_axis(self, targets: Mapping[str, float | None]) -> None:
        """Scale the vertical axes for the measures, and draw the lines they should be near."""
        n_bins = 6 if self._panel_height > 1.5 else 5
        for axes, _, measure, _ in self:
            if is_logged := self._spec.is_logged(measure):
                axes.set_yscale("log", nonpositive="mask")
                plain_log_ticks(axes.yaxis)
            else:
                axes.yaxis.set_major_locator(MaxNLocator(n_bins, steps=ROUND_STEPS, min_n_ticks=3))
            if (target := targets[measure]) is not None and (target > 0 or not is_logged):
                axes.axhline(target, color=GREY, linewidth=0.6, zorder=0.5)
            if self._spec.limits:
                axes.set_ylim(*self._spec.limits)

    def legend(self, handles: Sequence[Artist], labels: Sequence[str]) -> None:
        if not labels or labels == [""]:
            return
        width = self.figure.get_figwidth()
        labels = [wrap(label, width - 1) for label in labels]
        widest = 0.6 + CHARACTER * max(len(line) for text in labels for line in text.split("\n"))
        n_rows = math.ceil(len(labels) / max(int(width / widest), 1))
        legend = self.figure.legend(
            handles,
            ["-"] * len(labels),  # matplotlib would drop a label that starts with an underscore
            loc="outside upper center",
            ncols=math.ceil(len(labels) / n_rows),
            handlelength=2.6,
            columnspacing=1.4,
        )
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)
        self._grow(0.17 * (n_rows - 1))

    def label_parts(self, labels: Sequence[str]) -> None:
        """Name each part's horizontal axis, wherever its ticks are labelled."""
        for (row, column), panel in self._grid.items():
            lower = self._grid.get((row + 1, column))
            if lower is None or lower.part != panel.part:
                panel.axes.set_xlabel(wrap(labels[panel.part], self.panel_width))

    def name_ticks(self, places: Any, texts: Sequence[str], part: int = 0) -> None:
        """Label places on the horizontal axes, turning or thinning labels that would collide."""
        step = math.ceil(len(texts) * 0.15 / self.panel_width)
        places, texts = places[::step], texts[::step]
        room = self.panel_width / len(texts)
        turn: dict[str, Any] = {}
        if (max(map(len, texts)) + 1) * CHARACTER > room:
            texts = [wrap(text, 1.5, lines=max(int(room / 0.14), 1)) for text in texts]
            longest = max(len(line) for text in texts for line in text.split("\n"))
            turn = {"rotation": 90, "multialignment": "right"}
            if longest <= 10:
                turn = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
            self._grow(0.8 * CHARACTER * longest)
        for panel in self:
            if panel.part == part:
                panel.axes.set_xticks(places, texts, **turn)

    def _grow(self, inches: float) -> None:
        if not self._spec.size:
            self.figure.set_figheight(self.figure.get_figheight() + inches)


def series(view: View, spec: FigureSpec, by: Sequence[str]) -> list[Series]:
    """The first of `by` sets colour and marker. Dashes follow the rest, or else the first too."""
    ids, keys = view.groups(by)
    if len(keys) > MOST_SERIES:
        spec.refuse(
            f"{' and '.join(by)} would make {len(keys):,} lines in a panel; the most is "
            f"{MOST_SERIES}. Use select, or move one to rows or columns."
        )
    (firsts, first_keys), (rests, _) = view.groups(by[:1]), view.groups(by[1:])
    colours: Any = COLOURS
    if len(first_keys) > len(COLOURS):
        colours = colormaps["viridis"](np.linspace(0, 0.9, len(first_keys)))
    found = []
    for index, key in enumerate(keys):
        first, rest = _first(firsts, ids, index), _first(rests, ids, index)
        dashes = DASHES[(rest if len(by) > 1 else first) % len(DASHES)]
        marker = MARKERS[first % len(MARKERS)]
        found.append(Series(view.named(by, key), ids == index, colours[first], marker, dashes))
    return found


def plain_log_ticks(axis: Axis) -> None:
    axis.set_major_locator(_LogTicks())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())


class _LogTicks(LogLocator):
    """Powers of ten, with round numbers between them where the range is short."""

    def tick_values(self, vmin: float, vmax: float) -> Any:
        if vmin > 0 and vmax / vmin < 4:
            return MaxNLocator(4, steps=ROUND_STEPS).tick_values(vmin, vmax)
        self.set_params(subs=self._multiples(vmax / vmin) if vmin > 0 else (1,))
        return super().tick_values(vmin, vmax)

    def _multiples(self, ratio: float) -> tuple[int, ...]:
        if ratio >= 200:
            return (1,)
        # Along a narrow panel, the labels 100 and 200 would touch.
        room = self.axis.get_tick_space() if isinstance(self.axis, XAxis) else math.inf
        return (1, 2, 5) if room >= 3 * math.log10(ratio) or ratio < 10 else (1, 3)


def wrap(text: str, inches: float, lines: int = 4) -> str:
    width = max(int(inches / CHARACTER), 12)
    paragraphs = [with_minus(one_line(line)) for line in text.split("\n")]
    return "\n".join(textwrap.fill(p, width, max_lines=lines, placeholder="…") for p in paragraphs)


def _first(values: IntArray, ids: IntArray, index: int) -> int:
    return int(values[np.argmax(ids == index)])

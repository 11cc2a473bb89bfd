"""Figures of the summary: lines, nested loops and heat maps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.proportions import Z_95
from simstudy.report.designs import sampled_factors
from simstudy.report.figures.panels import (
    CHARACTER,
    ROUND_STEPS,
    Panels,
    plain_log_ticks,
    series,
    wrap,
)
from simstudy.report.figures.style import GREY, Figure
from simstudy.report.numbers import NumberFormat, is_number
from simstudy.report.specs import FigureSpec
from simstudy.report.tables.layout import with_minus
from simstudy.report.view import View, is_exact

Targets = Mapping[str, float | None]
Drawn = tuple[Figure, str]  # and a sentence on how to read it

_MOST_MARKED_POINTS = 16
_MOST_CELLS = 200_000


def lines(view: View, spec: FigureSpec, targets: Targets) -> Drawn:
    places = arrange(view, spec, x=1, by=1)
    panels = Panels(view, spec, places["rows"], places["columns"])
    x_ids, x_keys = view.groups(places["x"])
    x, numeric = x_axis(view, spec, panels, places["x"], len(x_keys))
    values, margins, shown = values_and_margins(view, spec)
    line_ids, _ = view.groups([*places["rows"], *places["columns"], *places["by"]])
    marked = np.bincount(line_ids[shown]).max(initial=0) <= _MOST_MARKED_POINTS or not numeric
    handles, drawn = [], series(view, spec, places["by"])
    for number, line in enumerate(drawn):
        style: dict[str, Any] = {
            "color": line.colour,
            "marker": line.marker if marked else "",
            "linestyle": line.dashes if numeric else "none",
        }
        handles.append(Line2D([], [], **style))
        for axes, in_panel, *_ in panels:
            if not (cells := in_panel & line.cells & shown).any():
                continue
            # A line joins its own cells. One of them that has no value makes a gap.
            own = x_ids[cells][np.argsort(x[x_ids[cells]])]
            at = x[own] + (0 if numeric else _dodge(number, len(drawn)))
            y, margin = (_laid_out(v, x_ids, cells, len(x))[own] for v in (values, margins))
            axes.plot(at, y, **style)
            if not marked and (alone := _isolated(y)).any():
                axes.plot(at[alone], y[alone], ".", color=line.colour)
            if not (margin > 0).any():
                continue
            if marked and not (spec.band and numeric):
                axes.vlines(at, y - margin, y + margin, color=line.colour, linewidth=0.8)
            else:
                axes.fill_between(at, y - margin, y + margin, color=line.colour, alpha=0.22, lw=0)
    panels.value_axis(targets)
    panels.label(", ".join(map(view.title, places["x"])))
    panels.legend(handles, [line.label for line in drawn])
    shape = "Bars" if marked and not (spec.band and numeric) else "Bands"
    return panels.figure, interval_note(view, spec, shape, margins)


def nested_loop(view: View, spec: FigureSpec, targets: Targets) -> Drawn:
    """Every condition along one axis, with the factors' levels as steps beneath it."""
    free = view.unplaced()
    by = view.place("by") or [name for name in free if name == "method"]
    rows = [name for name in free if name == "measure"] + view.place("rows")
    loops = [name for name in free if name not in (*by, *rows)] + view.place("x")
    ids, keys = view.groups(loops)
    check_size(spec, len(keys))
    panels = Panels(view, spec, rows, [], footer=max(0.34 * len(loops), 0.01))
    edges = np.arange(len(keys) + 1)
    values, margins, _ = values_and_margins(view, spec)
    handles, drawn = [], series(view, spec, by)
    for line in drawn:
        style = {"color": line.colour, "linestyle": line.dashes, "linewidth": 1.0}
        handles.append(Line2D([], [], **style))
        for axes, in_panel, *_ in panels:
            cells = in_panel & line.cells
            y, margin = (_laid_out(v, ids, cells, len(keys)).repeat(2) for v in (values, margins))
            x = edges.repeat(2)[1:-1]
            axes.plot(x, y, **style)
            if (margin > 0).any():
                axes.fill_between(x, y - margin, y + margin, color=line.colour, alpha=0.2, lw=0)
    panels.value_axis(targets)
    panels.label("")
    panels.legend(handles, [line.label for line in drawn])
    for axes, *_ in panels:
        axes.set(xlim=(0, len(keys)), xticks=[])

    key = panels.footer
    assert key is not None
    key.set(xlim=(0, len(keys)), ylim=(-max(len(loops), 1), 0))
    key.set_axis_off()
    for depth, (name, codes) in enumerate(zip(loops, np.array(keys).T, strict=True)):
        texts = [view.text(name, code) for code in range(len(view.labels(name)))]
        listing = ", ".join(texts if len(texts) <= 12 else [*texts[:3], "…", texts[-1]])
        label = wrap(f"{view.title(name)}: {listing}", panels.panel_width * 1.1).split("\n")
        first_line = f"{label[0]} …" if len(label) > 1 else label[0]
        key.text(0, -depth - 0.42, first_line, fontsize=7.5, in_layout=False)
        steps = -depth - 0.95 + 0.4 * codes / max(len(texts) - 1, 1)
        key.plot(edges.repeat(2)[1:-1], steps.repeat(2), color=GREY, linewidth=0.7)
    reading = "The grey steps rise through each factor's levels in the order listed."
    return panels.figure, f"{reading} {interval_note(view, spec, 'Bands', margins)}".strip()


def heatmap(view: View, spec: FigureSpec, targets: Targets) -> Drawn:
    places = arrange(view, spec, x=1, y=1)
    (x_ids, x_keys), (y_ids, y_keys) = view.groups(places["x"]), view.groups(places["y"])
    check_size(spec, len(x_keys) * len(y_keys))
    height = min(0.2 * len(y_keys), 4.0)
    panels = Panels(view, spec, places["rows"], places["columns"], height=height)
    panels.panel_width *= 0.85  # the colour bar takes the rest
    values = view.cells["value"].to_numpy()
    finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    low, high = spec.limits or (finite.min(), finite.max())
    if (target := targets[spec.measure[0]]) is not None and not spec.limits:
        reach = np.abs(finite - target).max() or 1.0
        low, high = target - reach, target + reach
    diverging = target is not None and np.isclose(target, (low + high) / 2)
    colours = colormaps["RdBu_r" if diverging else "viridis"].with_extremes(bad="#bbbbbb")
    scale = Normalize(low, high)
    number = NumberFormat.fitting(values, view.cells["mcse"])
    longest = max(len(number(finite.min())), len(number(finite.max())))
    fits = len(x_keys) * (longest + 1) * 0.055 <= panels.panel_width
    written = fits and len(y_keys) <= 20 and len(values) <= 600
    step = -(-len(y_keys) // 25)
    # Words read downwards, and numbers rise.
    origin: Any = "upper" if all(map(view.is_plain, places["y"][:1])) else "lower"
    for axes, cells, *_ in panels:
        grid = np.full((len(y_keys), len(x_keys)), np.nan)
        grid[y_ids[cells], x_ids[cells]] = values[cells]
        image = axes.imshow(
            grid, colours, scale, aspect="auto", interpolation="none", origin=origin
        )
        axes.set_yticks(range(0, len(y_keys), step), tick_texts(view, places["y"])[::step])
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
        for row, column in np.argwhere(~np.isnan(grid)) if written else ():
            dark = np.dot(colours(scale(grid[row, column]))[:3], (0.3, 0.59, 0.11)) < 0.5
            text = with_minus(number(grid[row, column]))
            ink = "white" if dark else "black"
            axes.text(column, row, text, ha="center", va="center", size=6.5, c=ink, in_layout=False)
    panels.name_ticks(range(len(x_keys)), tick_texts(view, places["x"]))
    panels.label(*(", ".join(map(view.title, places[axis])) for axis in "xy"))
    bar = panels.figure.colorbar(image, ax=[panel.axes for panel in panels], aspect=30, pad=0.02)
    if diverging and not spec.limits and np.ptp(finite):
        bar.ax.set_ylim(min(finite.min(), (low + high) / 2), max(finite.max(), (low + high) / 2))
    bar.set_label(view.title(spec.measure[0]))
    bar.outline.set_linewidth(0)
    complete = len(values) == len(x_keys) * len(y_keys) * len(list(panels))
    has_gaps = not complete or np.isnan(values).any()
    return panels.figure, "Grey cells have no result." if has_gaps else ""


def arrange(view: View, spec: FigureSpec, **wanted: int) -> dict[str, list[str]]:
    """Give every varying dimension a place: first in `wanted`, if it is empty, then in panels."""
    places = {place: view.place(place) for place in (*wanted, "rows", "columns")}
    free = [name for name in view.unplaced() if not (name == "measure" and spec.band)]
    if "measure" in free:
        free.remove("measure")
        places["columns" if places["rows"] and not places["columns"] else "rows"].insert(
            0, "measure"
        )

    for place in wanted:
        if not places[place] and free:
            name = max(free, key=view.suits_an_axis)
            if place == "by":
                name = min(free, key=lambda name: (name != "method", len(view.labels(name))))
            places[place] = [name]
            free.remove(name)
    for name in sorted(free, key=lambda name: -len(view.labels(name))):
        rows, columns = (len(view.groups(places[side])[1]) for side in ("rows", "columns"))
        places["rows" if columns > rows or columns >= 4 else "columns"].append(name)
    return places


def tick_texts(view: View, names: list[str]) -> list[str]:
    return [with_minus(", ".join(map(view.text, names, key))) for key in view.groups(names)[1]]


def x_axis(
    view: View, spec: FigureSpec, panels: Panels, names: list[str], n_levels: int, part: int = 0
) -> tuple[FloatArray, bool]:
    """Where each level goes, and whether that is on a scale of numbers."""
    labels = view.labels(names[0]) if len(names) == 1 else []
    texts = tick_texts(view, names)
    axes = next(panel.axes for panel in panels if panel.part == part)  # the others share this axis
    if len(labels) != n_levels or not all(is_number(x) and np.isfinite(x) for x in labels):
        panels.name_ticks(range(n_levels), texts, part)
        axes.set_xlim(-0.5, n_levels - 0.5)
        return np.arange(n_levels, dtype=float), False
    x = np.array(labels, dtype=float)
    if (log := "x" in spec.log) and x.min() <= 0:
        spec.refuse(f"{names[0]} has the level {x.min():g}, so it cannot be on a log scale.")
    needed = (max(map(len, texts)) + 0.5) * CHARACTER / panels.panel_width

    def has_room(places: FloatArray) -> bool:
        return n_levels <= 11 and bool((np.diff(np.sort(places)) >= needed * np.ptp(places)).all())

    if not spec.x and x.min() > 0 and x.max() >= 10 * x.min():  # sample sizes, most often
        log |= has_room(np.log(x)) and not has_room(x)
    log |= sampled_factors(view.selected).get(names[0]) == "log"
    if log:
        axes.set_xscale("log")
        plain_log_ticks(axes.xaxis)
    if has_room(np.log(x) if log else x):
        axes.set_xticks(x, texts)
    elif not log:
        n_bins, whole = int(np.clip(1 / needed, 3, 6)), bool((x % 1 == 0).all())
        axes.xaxis.set_major_locator(MaxNLocator(n_bins, steps=ROUND_STEPS, integer=whole))
    return x, True


def values_and_margins(view: View, spec: FigureSpec) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Each cell's value and the half-width around it; and which cells are not the band's own."""
    values = view.cells["value"].to_numpy()
    if not spec.band:
        margins = Z_95 * view.cells["mcse"].to_numpy() * spec.intervals
        return values, margins, np.ones(len(values), bool)
    ids, keys = view.groups(view.dimensions[:-1])
    widths = _laid_out(values, ids, (view.cells["measure"] == spec.band).to_numpy(), len(keys))
    shown = (view.cells["measure"] == spec.measure[0]).to_numpy()
    return values, spec.band_width * widths[ids], shown


def interval_note(view: View, spec: FigureSpec, shape: str, margins: FloatArray) -> str:
    if not (margins[~is_exact(view.cells)] > 0).any():
        return ""
    if spec.band:
        return f"{shape} are ± {spec.band_width:g} × {view.title(spec.band)}."
    return f"{shape} are 95% Monte Carlo intervals."


def _laid_out(values: FloatArray, ids: IntArray, cells: BoolArray, size: int) -> FloatArray:
    """The chosen cells' values at their places, with NaN (a gap in a line) elsewhere."""
    laid_out = np.full(size, np.nan)
    laid_out[ids[cells]] = values[cells]
    return np.where(np.isfinite(laid_out), laid_out, np.nan)


def _isolated(y: FloatArray) -> BoolArray:
    """Points between two gaps, which a line alone would not show."""
    missing = np.pad(np.isnan(y), 1, constant_values=True)
    return np.asarray(~missing[1:-1] & missing[:-2] & missing[2:])


def _dodge(number: int, count: int) -> float:
    return (number - (count - 1) / 2) * min(0.15, 0.7 / count)


def check_size(spec: FigureSpec, n_cells: int) -> None:
    if n_cells > _MOST_CELLS:
        spec.refuse(f"it would show {n_cells:,} cells; the most is {_MOST_CELLS:,}. Use select.")

"""The figure of a solution: each curve, with the points that were tried."""

import math
import textwrap
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from scipy.interpolate import PchipInterpolator
from scipy.optimize import isotonic_regression

from simstudy.report.figures.style import (
    COLOURS,
    GREY,
    MARKERS,
    PAGE_WIDTH,
    Figure,
    new_figure,
    styled,
)
from simstudy.report.numbers import label_text
from simstudy.solving.answer import NOT_MONOTONE, SOLVED
from simstudy.solving.question import Question
from simstudy.solving.rounds import Row

_MOST_PANELS, _COLUMNS = 12, 3
_POINTS_ON_A_CURVE, _GROUPS = 120, 9


def draw_curves(question: Question, rows: list[Row]) -> Figure:
    """A panel for each other condition, and a colour for each method."""
    panels: dict[str, list[Row]] = {}
    for row in rows:
        levels = question.labels(row.condition) | row.element
        title = ", ".join(f"{name} = {label_text(label)}" for name, label in levels.items())
        panels.setdefault(title, []).append(row)
    # With too many, those shown are spread over all.
    shown = list(panels.items())[:: math.ceil(len(panels) / _MOST_PANELS)]
    methods = list(dict.fromkeys(row.method for row in rows))
    n_columns = 2 if len(shown) == 4 else min(len(shown), _COLUMNS)
    n_rows = math.ceil(len(shown) / n_columns)

    with styled():
        height = 3.2 if len(shown) == 1 else 0.7 + 1.9 * n_rows
        figure = new_figure(PAGE_WIDTH if n_columns > 1 else 4.5, height)
        are_rates = all(row.points.is_rate for row in rows)
        grid = figure.subplots(n_rows, n_columns, squeeze=False, sharey=are_rates).ravel()
        handles = {}
        for axes, (title, own) in zip(grid, shown, strict=False):
            _prepare(axes, question, _wrapped(title, 72 // n_columns))
            for row in own:
                handles[row.method] = _draw_row(axes, question, row, methods.index(row.method))
        for axes in grid[len(shown) :]:
            axes.remove()
        figure.supxlabel(question.setting)
        figure.supylabel(question.measure)
        if len(methods) > 1:
            figure.legend(handles.values(), handles, loc="outside upper center", ncols=4)
    figure.caption = (
        "Each point is a value that was tried, with 1.96 Monte Carlo SEs each side. The dashed "
        "line is the target, and an upright line is a crossing, in its 95% interval. The line "
        "through the points is a guide for the eye."
    )
    if len(shown) < len(panels):
        figure.caption += f" It shows {len(shown)} of {len(panels):,} conditions."
    return figure


def _wrapped(title: str, width: int) -> str:
    """Without a break between a factor and its level."""
    return textwrap.fill(title.replace(" = ", "\0=\0"), width).replace("\0", " ")


def _prepare(axes: Axes, question: Question, title: str) -> None:
    axes.set_title(title)
    axes.axhline(question.target, color=GREY, linewidth=0.7, linestyle=(0, (4, 2)))
    ratio = question.axis.high / question.axis.low if question.axis.is_logarithmic else 1
    if ratio >= 8:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 3) if ratio < 300 else (1,)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_locator(ticker.NullLocator())


def _draw_row(axes: Axes, question: Question, row: Row, number: int) -> Any:
    colour, marker = COLOURS[number % len(COLOURS)], MARKERS[number % len(MARKERS)]
    points = row.points.usable
    status = row.answer and row.answer.status
    if status == NOT_MONOTONE:  # Smoothing would hide the turns.
        axes.plot(points.setting, points.value, color=colour, linewidth=0.6)
    elif len(points) > 1:
        axes.plot(*_smoothed(question, row), color=colour, linewidth=1)
    if row.answer is not None and status == SOLVED:
        axes.axvspan(row.answer.low, row.answer.high, color=colour, alpha=0.2, linewidth=0)
        axes.axvline(row.answer.crossing, color=colour, linewidth=0.6)
    margins = 1.96 * points.mcse
    bars = points.setting, points.value - margins, points.value + margins
    axes.vlines(*bars, color=colour, linewidth=0.5, alpha=0.35)
    sizes = 5 + 25 * np.sqrt(points.count / points.count.max(initial=1))
    return axes.scatter(
        points.setting, points.value, sizes, colour, marker=marker, alpha=0.55, linewidths=0
    )


def _smoothed(question: Question, row: Row) -> tuple[Any, Any]:
    """A guide for the eye, through the means of neighbouring points and any crossing."""
    axis, points = question.axis, row.points.usable
    places = axis.place(points.setting)
    centre = np.average(places, weights=points.n)
    groups = np.round((places - centre) / np.ptp(places) * _GROUPS)
    starts = np.flatnonzero(np.diff(groups, prepend=-np.inf))
    weights = np.add.reduceat(points.n, starts)
    at, heights = (
        np.add.reduceat(each * points.n, starts) / weights for each in (places, points.value)
    )
    if row.answer is not None and row.answer.status == SOLVED:
        heights = isotonic_regression(heights, weights=weights, increasing=row.answer.sign > 0).x
        # The crossing is known better than any mean, so those that contradict it give way.
        crossing = axis.place(np.array(row.answer.crossing))
        agree = row.answer.sign * (at - crossing) * (heights - question.target) > 0
        agree &= np.abs(at - crossing) > np.ptp(places) / _GROUPS / 4
        at, heights = np.append(at[agree], crossing), np.append(heights[agree], question.target)
        at, heights = np.sort(at), heights[np.argsort(at)]
    if len(at) < 2:
        return [], []
    along = np.linspace(at[0], at[-1], _POINTS_ON_A_CURVE)
    return axis.value(along), PchipInterpolator(at, heights)(along)

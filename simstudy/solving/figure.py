"""The figure of a solution: the points that were tried, and the curve around each crossing."""

import math
import textwrap
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from simstudy.arrays import FloatArray
from simstudy.proportions import Z_95, wilson_interval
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
from simstudy.solving.axis import Axis
from simstudy.solving.curve import Curve
from simstudy.solving.points import Points
from simstudy.solving.question import Question
from simstudy.solving.rounds import Row

_MOST_PANELS, _COLUMNS = 12, 3
_POINTS_ON_A_CURVE = 120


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
        "Each point is a value that was tried, with its 95% Monte Carlo interval. The dashed line "
        "is the target, and an upright line is a crossing, in its 95% interval."
    )
    if any(row.answer and row.answer.curve for _, own in shown for row in own):
        figure.caption += " The curve that gave a crossing is drawn only near it."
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
    points, answer = row.points.usable, row.answer
    if answer and answer.status == NOT_MONOTONE and answer.is_precise:  # The turns are no noise.
        axes.plot(points.setting, points.value, color=colour, linewidth=0.6)
    if answer and answer.curve:
        axes.plot(*_near_crossing(answer.curve, question.axis, points), color=colour, linewidth=1)
    if answer and answer.status == SOLVED:
        axes.axvspan(answer.low, answer.high, color=colour, alpha=0.2, linewidth=0)
        axes.axvline(answer.crossing, color=colour, linewidth=0.6)
    axes.vlines(points.setting, *_limits(points), color=colour, linewidth=0.5, alpha=0.35)
    sizes = 5 + 25 * np.sqrt(points.count / points.count.max(initial=1))
    return axes.scatter(
        points.setting, points.value, sizes, colour, marker=marker, alpha=0.55, linewidths=0
    )


def _limits(points: Points) -> tuple[FloatArray, FloatArray]:
    """A rate's stay between 0 and 1, and keep a width at either."""
    if points.is_rate:
        return wilson_interval(points.value, points.n)
    return points.value - Z_95 * points.mcse, points.value + Z_95 * points.mcse


def _near_crossing(curve: Curve, axis: Axis, points: Points) -> tuple[FloatArray, FloatArray]:
    """The search puts its replications there. Further out, a line would only follow the noise."""
    first, last = axis.place(points.setting[[0, -1]])
    start, stop = np.clip(curve.centre + curve.reach * np.array([-0.5, 0.5]), first, last)
    places = np.linspace(start, stop, _POINTS_ON_A_CURVE)
    return axis.value(places), curve.measure_at(places, points.is_rate)

"""The figure of a fitted distribution of ability."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from simstudy.applied.calibration.tables import Populations, distribution_frame
from simstudy.applied.readers.parameters import EVERYONE
from simstudy.irt.shape import NORMAL
from simstudy.report.figures.style import COLOURS, DASHES, GREY, Figure, new_figure, styled

_LEGEND_WIDTH = 85  # characters that fit across a figure of the page's width
_KEY_WIDTH = 8  # the same for an entry's line and the gaps beside it


@styled()
def distribution(groups: Populations) -> Figure:
    figure = new_figure(height=2.9)
    add_legend(figure, draw_densities(figure.subplots(), groups))
    return figure


def draw_densities(axes: Axes, groups: Populations) -> list[tuple[Any, str]]:
    """Each group's density, over a grey normal one if it is the only group. Returns the legend."""
    entries = []
    for index, (name, own) in enumerate(distribution_frame(groups).groupby("group", sort=False)):
        (line,) = axes.plot(own["theta"], own["density"], **group_style(index))
        entries.append((line, "Model" if name == EVERYONE else name))
    first = next(iter(groups.values()))
    if len(groups) == 1 and not first.shape.is_normal:
        z = np.linspace(-4, 4, 161)
        density = NORMAL.weights(z) / (first.sd * (z[1] - z[0]))
        (line,) = axes.plot(first.theta(z), density, color=GREY, linewidth=0.7, zorder=1)
        entries.append((line, "Normal, for comparison"))
    axes.set(xlabel="Trait (θ)", ylabel="Density", ylim=(0, None))
    return entries


def group_style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": DASHES[index % len(DASHES)]}


def add_legend(figure: Figure, entries: list[tuple[Any, str]]) -> None:
    """One legend under all the panels, in as many columns as fit. The figure grows to hold it."""
    width, height = figure.get_size_inches()
    room = int(_LEGEND_WIDTH * width / 6.5)
    handles = [handle for handle, _ in entries]
    labels = [text if len(text) <= room else text[: room - 1] + "…" for _, text in entries]

    def needs(n_rows: int) -> int:
        columns = [labels[start : start + n_rows] for start in range(0, len(labels), n_rows)]
        return sum(max(map(len, column)) + _KEY_WIDTH for column in columns)

    n_rows = next((n for n in range(1, len(labels)) if needs(n) <= room), len(labels))
    figure.set_size_inches(width, height + 0.17 * (n_rows - 1))
    n_columns = -(-len(labels) // n_rows)
    figure.legend(handles, labels, loc="outside lower center", ncols=n_columns, columnspacing=1.2)

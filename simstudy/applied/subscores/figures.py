"""The CPI paper's Figures 1 to 3, for any data."""

from collections.abc import Mapping
from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, StrMethodFormatter

from simstudy.applied.subscores.profiles import PersonProfile
from simstudy.report.figures.style import COLOURS, DASHES, GREY, MARKERS, Figure, new_figure, styled
from simstudy.subscores import FLAGS

_QUINTILES = {1: "Bottom quintile", 3: "Middle quintile", 5: "Top quintile"}
_MOST_FLAGS = 4  # this many or more share one bar
_MARKS = {"L": ("v", COLOURS[1]), "NS": ("o", GREY), "H": ("^", COLOURS[0])}


@styled()
def length_figure(
    curves: Mapping[str, pd.DataFrame], level: float | None, subscales: pd.DataFrame | None = None
) -> Figure:
    """Null percent NS against subscale length, with the real subscales as named points.

    With a `level`, a line marks its nominal rate.
    """
    figure = new_figure(width=5.6, height=3.4)
    axes = figure.subplots()
    if level is not None:
        nominal = 100 * (1 - 2 * level)
        axes.axhline(nominal, color=GREY, linewidth=0.8, linestyle=DASHES[2], label="Nominal rate")
    for (label, curve), marker in zip(curves.items(), MARKERS, strict=False):
        error = 1.96 * curve["null_percent_ns_mcse"]
        axes.errorbar(curve["n_items"], curve["null_percent_ns"], error, marker=marker, label=label)
    if subscales is not None:
        real = subscales.dropna(subset=["percent_ns"])
        style = {"color": COLOURS[1], "marker": "D", "s": 14, "zorder": 3}
        axes.scatter(real["n_items"], real["percent_ns"], label="Subscales", **style)  # type: ignore[arg-type]
        for row in real.itertuples() if len(real) <= 12 else ():
            place = (row.n_items, row.percent_ns)
            name = _short(row.subscale, 18)
            axes.annotate(name, place, (4, -2.5), textcoords="offset points", size=7)
    axes.set(xscale="log", xlabel="Items in the subscale", ylabel="Not significant (%)")
    low, high = axes.get_xlim()
    ticks = np.outer(10 ** np.arange(5), [1, 2, 5]).ravel()
    axes.set_xticks(ticks[(ticks >= low) & (ticks <= high)])
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.xaxis.set_minor_locator(NullLocator())
    figure.legend(loc="outside upper center", ncols=3 if len(curves) == 1 else 2)
    return figure


@styled()
def ability_figure(tests: Mapping[str, pd.DataFrame]) -> Figure:
    """How many flags people get, real and null, with a row of panels for each test."""
    figure = new_figure(height=0.6 + 1.9 * len(tests))
    panels = figure.subplots(len(tests), len(_QUINTILES), sharex=True, sharey=True, squeeze=False)
    most = min(_MOST_FLAGS, max(frame["n_flags"].max() for frame in tests.values()))
    for row, (name, frame) in zip(panels, tests.items(), strict=True):
        shown = {"percent": ("Subscales", COLOURS[0]), "null_percent": ("Random sets", "#bbbbbb")}
        shown = {column: look for column, look in shown.items() if frame[column].notna().any()}
        for axes, (quintile, title) in zip(row, _QUINTILES.items(), strict=True):
            own = frame[frame["quintile"] == quintile]
            shares = own.groupby(own["n_flags"].clip(upper=most)).sum(min_count=1)
            for place, (column, (label, colour)) in enumerate(shown.items()):
                x = shares.index + 0.44 * (place - (len(shown) - 1) / 2)
                bars = axes.bar(x, shares[column], 0.44, color=colour, label=label)
                texts = [_rounded(share) for share in shares[column]]
                axes.bar_label(bars, texts, size=6, padding=1)
            axes.set_title(f"{name}: {title.lower()}" if name else title)
        row[0].set(ylabel="People (%)", ylim=(0, 110), yticks=range(0, 101, 20))
    last = f"{most}+" if most == _MOST_FLAGS else str(most)
    panels[-1, 0].set_xticks(range(most + 1), [*map(str, range(most)), last])
    panels[-1, 1].set_xlabel("Number of subscales flagged L or H")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


@styled()
def profile_figure(profiles: Mapping[str, PersonProfile]) -> Figure:
    """Each person's traditional profile beside their flags."""
    heights = [0.75 + 0.23 * len(profile.areas) for profile in profiles.values()]
    figure = new_figure(height=min(30, 0.2 + sum(heights)))
    panels = figure.subplots(len(profiles), 2, sharey="row", squeeze=False, height_ratios=heights)
    for (bands, flags), (name, profile) in zip(panels, profiles.items(), strict=True):
        _draw_bands(bands, profile)
        _draw_flags(flags, profile)
        bands.set_title(f"{name}: traditional profile")
        flags.set_title(f"{name}: CPI profile")
    panels[-1, 0].set_xlabel("Points earned (%)")
    return figure


def _draw_bands(axes: Axes, profile: PersonProfile) -> None:
    areas, rows = profile.areas, range(len(profile.areas))
    low, high = 100 * np.array([area.band for area in areas]).T
    axes.barh(rows, high - low, 0.5, low, color="#8fbbd9")
    axes.plot([100 * area.share for area in areas], rows, "|", color="black", markersize=7)
    axes.axvline(100 * profile.overall_share, color="black", linewidth=0.8, linestyle=DASHES[2])
    axes.set_yticks(rows, [_short(area.name, 28) for area in areas])
    axes.set(xlim=(0, 100), ylim=(len(areas) - 0.4, -0.6))


def _draw_flags(axes: Axes, profile: PersonProfile) -> None:
    for place, flag in enumerate(FLAGS):
        rows = [row for row, area in enumerate(profile.areas) if area.flag == flag]
        marker, colour = _MARKS[flag]
        axes.plot([place] * len(rows), rows, marker, color=colour, markersize=6)
    axes.vlines([0.5, 1.5], -0.6, len(profile.areas), color="#dddddd", linewidth=0.6)
    axes.set_xticks(range(len(FLAGS)), [fill(text, 12) for text in profile.headings.values()])
    axes.set_xlim(-0.5, 2.5)
    axes.tick_params(length=0)
    axes.spines["left"].set_visible(False)


def _rounded(percent: float) -> str:
    return "" if not percent > 0 else "<1" if percent < 0.5 else f"{percent:.0f}"


def _short(name: str, width: int) -> str:
    return name if len(name) <= width else name[: width - 1] + "…"

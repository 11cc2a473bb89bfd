"""The figures of a consistency analysis."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from simstudy.applied.calibration.figures import add_legend, draw_densities, group_style
from simstudy.applied.calibration.tables import where
from simstudy.applied.consistency.model import IGNORED
from simstudy.applied.consistency.results import ConsistencyResults
from simstudy.applied.consistency.tables import class_names
from simstudy.arrays import FloatArray
from simstudy.consistency import Population, analytic_classes, conditional_consistency
from simstudy.consistency.estimators import classify
from simstudy.irt import ability_at_score, score_distribution
from simstudy.report.figures.style import COLOURS, DASHES, GREY, Figure, new_figure, styled

_MOST_ROC_GROUPS = 8  # more would not fit a page
_ROC_LINES = {
    "consistency": "Consistency",
    "diagnosis_sensitivity": "Sensitivity",
    "diagnosis_specificity": "Specificity",
    "diagnosis_youden": "Youden's index",
}


@styled()
def figure1(analysis: ConsistencyResults) -> Figure:
    """The summed scores of people with one value of the trait: the mean, and that at a cut."""
    group = next(iter(analysis.model.groups.values()))
    items, cuts = group.items, analysis.cuts
    at_cuts = ability_at_score(items, cuts)
    abilities = {"the mean": group.mean}
    if np.isfinite(at_cuts).any():
        abilities["at the cut"] = at_cuts[np.isfinite(at_cuts)][0]
    distributions = score_distribution(items, list(abilities.values()))
    scores, classes = items.possible_scores, classify(items.possible_scores, cuts)
    visible = np.append(scores[distributions.max(axis=0) > 1e-4], cuts)
    figure = new_figure(height=2.7)
    panels = figure.subplots(1, len(abilities), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (name, theta), shares in zip(panels, abilities.items(), distributions, strict=True):
        for k, label in enumerate(class_names(cuts)):
            among = classes == k
            text = f"{label}: {shares[among].sum():.0%}"
            axes.bar(scores[among], shares[among], 0.85, color=_colour(k), label=text)
        for cut in np.ceil(cuts):
            axes.axvline(cut - 0.5, color=GREY, linewidth=0.7, linestyle=DASHES[1])
        axes.set(title=f"θ = {theta:z.2f} ({name})", xlabel="Summed score")
        axes.legend(loc="upper right", frameon=True, edgecolor="none", handlelength=1)
    panels[0].set(ylabel="Probability", xlim=(visible.min() - 1, visible.max() + 1))
    panels[0].set_ylim(0, distributions.max() * (1.15 + 0.08 * len(cuts)))
    panels[0].xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


@styled()
def figure2(analysis: ConsistencyResults) -> Figure:
    """Consistency along the trait: with one set of items, and then with each group's own."""
    model, cuts = analysis.model, analysis.cuts
    ends = analysis.ability_ranges[["theta_low", "theta_high"]].to_numpy(dtype=float).ravel()
    ends = np.append(ends[np.abs(ends) < 4], analysis.conditional["theta"])
    theta = np.linspace(ends.min() - 0.25, ends.max() + 0.25, 400)
    reference = next(iter(model.groups))
    n_panels = (IGNORED in model.populations) + (len(model.groups) > 1)
    figure = new_figure(*(6.5, 3.1) if n_panels > 1 else (4.8, 3.2))
    panels = figure.subplots(1, n_panels, sharey=True, squeeze=False)[0]
    entries: list[tuple[Any, str]] = []
    if IGNORED in model.populations:
        common = model.populations[IGNORED][reference]
        colour = GREY if n_panels > 1 else COLOURS[0]  # the colours are then the groups'
        rows = where(analysis.conditional, group=reference, dif=IGNORED)
        exact, drawn = (where(rows, estimator=name) for name in ("analytic", "simulation"))
        entries.append((_curve(panels[0], common, theta, cuts, color=colour), "Analytic"))
        (dots,) = panels[0].plot(drawn["theta"], drawn["consistency"], ".", color="black")
        entries.append((dots, "Simulation"))
        if exact["consistency_low"].notna().any():
            band = exact["theta"], exact["consistency_low"], exact["consistency_high"]
            area = panels[0].fill_between(*band, color=colour, alpha=0.2, linewidth=0)
            entries.append((area, "95% interval"))
        if n_panels > 1:
            panels[0].set_title("DIF ignored")
            behind = _curve(panels[1], common, theta, cuts, color="#CCCCCC", linewidth=3.5)
            entries.append((behind, "DIF ignored"))
    if len(model.groups) > 1:
        for k, (name, group) in enumerate(model.groups.items()):
            entries.append((_curve(panels[-1], group, theta, cuts, **group_style(k)), name))
        panels[-1].set_title("DIF accounted for")
    for axes in panels:
        axes.axhline(analysis.level, color=GREY, linewidth=0.7, linestyle=DASHES[2])
        axes.set_xlabel("Trait (θ)")
    panels[0].set_ylabel("Conditional consistency")
    add_legend(figure, entries)
    return figure


@styled()
def every_cut(analysis: ConsistencyResults) -> Figure:
    """What each possible single cut would give."""
    titles = {"consistency": "Consistency", "accuracy": "Accuracy", "kappa": "Kappa"}
    rows = where(analysis.every_cut, dif=analysis.model.best)
    figure = new_figure(height=2.6)
    panels = figure.subplots(1, len(titles), sharex=True)
    for axes, (index, title) in zip(panels, titles.items(), strict=True):
        entries = [
            (axes.plot(own["cut"], own[index], **group_style(k))[0], name)
            for k, (name, own) in enumerate(rows.groupby("group", sort=False))
        ]
        for cut in analysis.cuts:
            axes.axvline(cut, color=GREY, linewidth=0.7, linestyle=DASHES[2])
        axes.set(title=title, xlabel="Cut (at or above)")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    if len(entries) > 1:
        add_legend(figure, entries)
    return figure


@styled()
def roc(analysis: ConsistencyResults) -> Figure:
    """Each cut against the diagnosis, with its consistency: a row of panels for each group."""
    shown = [
        (name, where(analysis.every_cut, dif=analysis.model.best, group=name))
        for name in analysis.groups_with_roc[:_MOST_ROC_GROUPS]
    ]
    figure = new_figure(height=0.4 + 2.7 * len(shown))
    panels = figure.subplots(len(shown), 2, squeeze=False)
    scale = Normalize(min(own["consistency"].min() for _, own in shown), 1)
    for (of_errors, of_cuts), (name, own) in zip(panels, shown, strict=True):
        points = np.c_[1 - own["diagnosis_specificity"], own["diagnosis_sensitivity"]]
        of_errors.plot([0, 1], [0, 1], color=GREY, linewidth=0.7, linestyle=DASHES[2])
        of_errors.plot(*np.vstack([[1, 1], points, [0, 0]]).T, color=GREY, linewidth=0.7, zorder=1)
        dots = of_errors.scatter(*points.T, 16, own["consistency"], norm=scale, zorder=2)
        figure.colorbar(dots, ax=of_errors).ax.set_title("Consistency", fontsize="small", pad=9)
        for cut in np.ceil(analysis.cuts):
            point = points[(own["cut"] == cut).argmax()]
            of_errors.plot(*point, "o", color="black", markersize=8, fillstyle="none")
            of_errors.annotate(f"{cut:g}", point, (7, -11), textcoords="offset points")
            of_cuts.axvline(cut, color=GREY, linewidth=0.7, linestyle=DASHES[2])
        of_errors.set(xlabel="1 - specificity", ylabel="Sensitivity")
        entries = [
            (of_cuts.plot(own["cut"], own[column], **group_style(k))[0], label)
            for k, (column, label) in enumerate(_ROC_LINES.items())
        ]
        of_cuts.set(xlabel="Cut (at or above)", ylim=(-0.03, 1.03))
        of_cuts.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        if len(analysis.model.groups) > 1:
            of_errors.set_title(str(name), loc="left")
    add_legend(figure, entries)
    return figure


@styled()
def distribution(analysis: ConsistencyResults) -> Figure:
    """The trait as the model has it, and the summed scores that follow, beside those observed."""
    groups, cuts = analysis.model.groups, analysis.cuts
    figure = new_figure(height=2.9)
    of_trait, of_scores = figure.subplots(1, 2)
    entries = draw_densities(of_trait, groups)
    # Those with a summed score stand for the rest only if they are nearly everyone.
    seen = analysis.observed
    are_typical = seen is not None and seen["n_complete"].sum() >= 0.9 * seen["n"].sum()
    scores = analysis.scores if are_typical else None
    for k, name in enumerate(groups):
        expected = where(analysis.by_score, dif=analysis.model.best, group=name)
        of_scores.plot(expected["score"], expected["share"], **group_style(k))
        if scores is not None:
            people = where(scores, group=name)
            counts = people.assign(n=people.get("weight", 1)).groupby("summed_score")["n"].sum()
            of_scores.plot(counts.index, counts / counts.sum(), ".", color=_colour(k))
    if scores is not None:
        entries.append((Line2D([], [], marker=".", linestyle="", color=GREY), "Observed"))
    true_cuts = next(iter(groups.values())).true_cuts(cuts)
    for axes, marks in ((of_trait, true_cuts), (of_scores, np.ceil(cuts) - 0.5)):
        for mark in marks[np.isfinite(marks)]:
            axes.axvline(mark, color=GREY, linewidth=0.7, linestyle=DASHES[2])
    of_scores.set(xlabel="Summed score", ylabel="Share of people", ylim=(0, None))
    of_scores.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    add_legend(figure, entries)
    return figure


def _curve(
    axes: Axes, group: Population, theta: FloatArray, cuts: FloatArray, **style: Any
) -> Line2D:
    curve = conditional_consistency(analytic_classes(group.items, theta, cuts))
    return axes.plot(theta, curve, **style)[0]


def _colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]

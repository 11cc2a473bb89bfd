"""A consistency analysis in words and tables, for the terminal and for report.html."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from simstudy.applied.calibration_report import (
    describe_items,
    fit_table,
    groups_table,
    items_table,
    p_value,
    remarks,
    wrapped,
)
from simstudy.applied.calibration_tables import where
from simstudy.applied.screener_model import ACCOUNTED, IGNORED
from simstudy.arrays import FloatArray
from simstudy.files.cells import listing
from simstudy.files.parameters import EVERYONE
from simstudy.report.model import Table
from simstudy.report.numbers import NumberFormat, percent
from simstudy.report.page import Page

if TYPE_CHECKING:
    from simstudy.applied.screener import ConsistencyAnalysis as Analysis

_INDICES = {
    "consistency": "Consistency",
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "kappa": "Kappa",
    "positive_rate": "Screened positive",
}
_DIF = {IGNORED: "DIF ignored", ACCOUNTED: "DIF accounted for"}
_CHANGES = {"consistency": "consistency", "positive_rate": "the share screened positive"}
_number = NumberFormat(3, leading_zero=False)
_MEANINGS = (
    "Consistency: the chance that someone who has not changed gets the same result on two "
    "administrations.",
    "Accuracy: the chance that a result matches the person's true class, the one that holds their "
    "average score over many administrations. It is not agreement with a diagnosis.",
    "Sensitivity and specificity: accuracy among those truly at or above the cut, and truly below.",
    "Kappa: consistency beyond what chance would give, from 0 (none) to 1 (perfect).",
)


def summary(analysis: "Analysis") -> str:
    parts = [
        wrapped(_introduction(analysis)),
        str(_indices_table(analysis, [analysis.model.best])),
        "\n".join(wrapped(finding, "  ") for finding in _findings(analysis)),
        remarks(analysis.warnings, analysis.notes),
    ]
    return "\n\n".join(filter(None, parts))


def page(analysis: "Analysis", images: Mapping[str, bytes]) -> Page:
    report = Page(f"How consistent is the screening? {Path(analysis.sources[0]).name}")
    report.paragraph(_introduction(analysis))
    report.heading("In brief")
    report.bullets([*_headlines(analysis), *_findings(analysis)])
    for warning in analysis.warnings:
        report.warning(warning)

    report.heading("Consistency and accuracy")
    report.paragraph(
        "Nobody gives quite the same answers every time. Someone far from the cut gets the same "
        "result all the same; someone near it can fall on either side. θ stands for the trait that "
        "the items measure."
    )
    whose = f" in group {next(iter(analysis.model.groups))}" * (len(analysis.model.groups) > 1)
    report.figure(
        images["figure1"],
        f"Figure 1. The scores that one person{whose} could get, at a given level of the trait.",
    )
    report.table(_indices_table(analysis, [analysis.model.best]))
    report.bullets(_MEANINGS)

    report.heading("Whom to screen again")
    report.figure(
        images["figure2"],
        "Figure 2. The chance of the same result twice, along the trait. Where the curve is under "
        f"the dotted line ({percent(analysis.level)}), a single result is in doubt.",
    )
    report.table(_by_score_table(analysis))
    if len(analysis.model.groups) > 1:
        _add_groups(report, analysis)

    report.heading("Other cuts")
    report.paragraph(
        "A cut that almost nobody reaches is consistent for that reason alone, so compare cuts by "
        "kappa too. The right cut also depends on the cost of a missed case and of a false alarm."
    )
    report.figure(images["every_cut"], "Each possible single cut; yours is dotted.")
    if analysis.observed is not None:
        report.heading("Observed scores")
        report.table(_observed_table(analysis.observed))
    if analysis.retest is not None:
        report.table(_retest_table(analysis.retest))

    report.heading("Technical details")
    report.paragraph(
        "The methods are those of Gonzalez, Georgeson, Pelham and Fouladi (2021). They assume that "
        "the items measure one normally distributed trait."
    )
    report.bullets(analysis.notes)
    report.table(_estimators_table(analysis))
    if analysis.fit is not None:
        report.table(fit_table(analysis.fit))
    report.table(groups_table(analysis.model.groups))
    report.table(items_table(analysis.items))
    return report


def class_names(cuts: FloatArray) -> list[str]:
    bounds = np.ceil(cuts).astype(int).tolist()
    middle = [_runs(range(low, high)) for low, high in pairwise(bounds)]
    return [f"under {bounds[0]}", *middle, f"{bounds[-1]} or more"]


def _add_groups(report: Page, analysis: "Analysis") -> None:
    report.heading("Does it work alike for each group?")
    report.paragraph(
        "An item has differential item functioning (DIF) when people at the same level of the "
        "trait answer it differently according to their group. The gap between the results with "
        "DIF ignored and accounted for is what such bias does to the screening."
    )
    if len(analysis.model.populations) > 1:
        report.table(_indices_table(analysis, [IGNORED, ACCOUNTED]))
    if analysis.dif is not None and len(analysis.dif):
        labels = {"chi2": "χ²", "p_adjusted": "Adjusted p", "flagged": "DIF"}
        tests = analysis.dif.set_index("item")
        tests[["p", "p_adjusted"]] = tests[["p", "p_adjusted"]].map(p_value)
        report.table(
            Table.from_frame(
                tests.rename_axis("Item").rename(columns=labels),
                caption="Likelihood-ratio tests of DIF",
                notes="An item has DIF when its Benjamini-Hochberg adjusted p is under .05.",
                digits=2,
            )
        )
    assert analysis.differences is not None
    rows = where(analysis.differences, dif=analysis.model.best, index="consistency")
    rows = rows[(rows["weighting"] == "population") | (rows["estimator"] == "simulation")]
    sources = {"parameters": "the item parameters", "monte_carlo": "simulation noise alone"}
    frame = pd.DataFrame(
        {
            "Group": rows["group"],
            "Interval carries": rows["uncertainty"].map(sources),
            "Difference": [
                _with_interval(*row) for row in rows[["difference", "low", "high"]].values
            ],
        }
    )
    report.table(
        Table.from_frame(
            frame.set_index(["Group", "Interval carries"]),
            caption=f"Consistency, less that of group {rows['reference'].iloc[0]}",
            notes="The second is the paper's Monte Carlo interval, on its weighted 41 points. It "
            "narrows with more draws, whatever the sample size, so judge by the first.",
        )
    )


def _introduction(analysis: "Analysis") -> str:
    n = 0 if analysis.scores is None else len(analysis.scores)
    people = {0: "", 1: "1 person, "}.get(n, f"{n:,} people, ")
    names = class_names(analysis.cuts)
    rule = (
        f"A score of {names[1]} is positive"
        if len(names) == 2
        else f"Classes: {listing(names, 20)}"
    )
    return f"{people}{describe_items(analysis.model.groups)}. {rule}."


def _whole_population(analysis: "Analysis") -> pd.DataFrame:
    rows = where(analysis.marginal, estimator="analytic", weighting="population")
    return rows.set_index(["dif", "group"])


def _for(analysis: "Analysis", group: object) -> str:
    return f" in group {group}" if len(analysis.model.groups) > 1 else ""


def _headlines(analysis: "Analysis") -> Iterator[str]:
    for group, row in _whole_population(analysis).loc[analysis.model.best].iterrows():
        interval = ""
        if pd.notna(row["consistency_low"]):
            low, high = (percent(row[f"consistency_{end}"]) for end in ("low", "high"))
            interval = f" (95% interval {low} to {high})"
        yield (
            f"Screened twice, {percent(row['consistency'])} of people{_for(analysis, group)} "
            f"would get the same result both times{interval}."
        )


def _findings(analysis: "Analysis") -> Iterator[str]:
    best, level = analysis.model.best, percent(analysis.level)
    for group in analysis.model.groups:
        doubtful = where(analysis.by_score, dif=best, group=group, rescreen=True)
        ranges = where(analysis.ability_ranges, dif=best, group=group)
        spans = [_span(low, high) for low, high in ranges[["theta_low", "theta_high"]].values]
        advice = f"No score{_for(analysis, group)} is confirmed less than {level} of the time."
        if len(doubtful):
            advice = (
                f"Screen again{_for(analysis, group)} at scores of {_runs(doubtful['score'])} "
                f"({percent(min(doubtful['share'].sum(), 1))} of people): a retest confirms these "
                f"less than {level} of the time."
            )
        yield advice + (f" Consistency is under {level} for θ {' and '.join(spans)}." * bool(spans))
    yield from _group_findings(analysis)
    if analysis.observed is not None and pd.notna((row := analysis.observed.iloc[-1])["alpha"]):
        whose = "" if row["group"] == EVERYONE else _for(analysis, row["group"])
        yield f"Coefficient alpha{whose} is {_estimate(row, 'alpha')}."
    if analysis.retest is not None and (row := analysis.retest.iloc[-1])["n"]:
        whose = "" if row["group"] == EVERYONE else _for(analysis, row["group"])
        yield (
            f"On the retest of {row['n']:,} people{whose}, consistency was "
            f"{_estimate(row, 'consistency')} and the correlation {_estimate(row, 'correlation')}."
        )


def _group_findings(analysis: "Analysis") -> Iterator[str]:
    if analysis.dif is not None:
        flagged = analysis.dif.loc[analysis.dif["flagged"], "item"]
        yield (
            f"Items that work differently by group (DIF), of {len(analysis.dif)} tested: "
            f"{listing(flagged, 20) or 'none'}."
        )
    if len(analysis.model.populations) > 1 and (analysis.dif is None or len(flagged)):
        rows = _whole_population(analysis)
        for group in analysis.model.groups:
            before, after = (rows.loc[dif, group] for dif in (IGNORED, ACCOUNTED))
            changes = [
                f"{words} from {percent(before[index])} to {percent(after[index])}"
                for index, words in _CHANGES.items()
                if pd.notna(after[index])
            ]
            yield f"Accounting for DIF{_for(analysis, group)} takes {', and '.join(changes)}."
    if analysis.differences is not None:
        wanted = {"dif": analysis.model.best, "weighting": "population", "index": "consistency"}
        for _, row in where(analysis.differences, **wanted).iterrows():
            verdict = ": the data show no clear difference" * (row["low"] <= 0 <= row["high"])
            yield (
                f"Consistency in group {row['group']} less that in group {row['reference']} is "
                f"{_with_interval(row['difference'], row['low'], row['high'])}{verdict}."
            )


def _indices_table(analysis: "Analysis", treatments: list[str]) -> Table:
    rows = _whole_population(analysis)
    compared = len(treatments) > 1
    columns = {
        (group, _DIF[dif]) if compared else group: {
            label: _number(row[index]) if compared else _estimate(row, index)
            for index, label in _INDICES.items()
            if pd.notna(row[index])
        }
        for group in analysis.model.groups
        for dif in treatments
        for row in [rows.loc[dif, group]]
    }
    notes = ["Brackets hold 95% intervals, which carry the uncertainty of the item parameters."]
    return Table.from_frame(
        pd.DataFrame(columns).rename_axis("Index"),
        caption="The effect of DIF" if compared else "Over the whole population",
        notes=notes if analysis.model.calibrations and not compared else (),
    )


def _by_score_table(analysis: "Analysis") -> Table:
    rows = where(analysis.by_score, dif=analysis.model.best)
    near = [*rows.loc[rows["rescreen"], "score"], *np.ceil(analysis.cuts)]
    rows = rows[rows["score"].map(lambda score: np.abs(np.subtract(near, score)).min() <= 2)]
    cells = rows.assign(
        Result=np.array(class_names(analysis.cuts))[rows["class"]],
        text=rows["same_class"].map(_whole_percent)
        + np.where(rows["rescreen"], ": screen again", ""),
    ).rename(columns={"score": "Score"})
    wide = cells.pivot(index=["Score", "Result"], columns="group", values="text")
    wide = wide.reindex(columns=list(analysis.model.groups))
    if wide.shape[1] == 1:
        wide.columns = ["Same result on a retest"]
    return Table.from_frame(
        wide.reset_index("Result"), caption="The chance that a retest gives the same result"
    )


def _estimators_table(analysis: "Analysis") -> Table:
    frame = analysis.marginal.replace({"dif": _DIF}).rename(columns=str.capitalize)
    stub = ["Group", *["Dif"] * (len(analysis.model.groups) > 1), "Estimator"]
    wide = frame.pivot_table("Consistency", stub, "Weighting", sort=False)
    labels = {"population": "Population", "density": "MCCd", "uniform": "MCCp"}
    return Table.from_frame(
        wide.rename(columns=labels).rename_axis(index={"Dif": "Model"}),
        caption="Marginal consistency by each estimator",
        notes="Population is the integral over the whole group. MCCd and MCCp are the paper's "
        "weighted and unweighted means over 41 points from θ = -2 to 2.",
        digits=3,
        apa=True,
    )


def _observed_table(observed: pd.DataFrame) -> Table:
    labels = {"n": "People", "n_complete": "With all answers", "mean": "Mean", "sd": "SD"}
    frame = observed.set_index("group").rename_axis("Group")
    shown = frame[list(labels)].rename(columns=labels)
    shown["Coefficient alpha"] = [_estimate(row, "alpha") for _, row in frame.iterrows()]
    return Table.from_frame(shown, caption="Summed scores", digits=2)


def _retest_table(retest: pd.DataFrame) -> Table:
    frame = retest.set_index("group").rename_axis("Group")
    shown = pd.DataFrame({"People": frame["n"]})
    for name in ("consistency", "correlation"):
        shown[name.capitalize()] = [_estimate(row, name) for _, row in frame.iterrows()]
    return Table.from_frame(
        shown.assign(**{"Kappa": frame["kappa"], "Mean change": frame["mean_change"]}),
        caption="Two administrations",
        notes="Of people who answered every item both times, with 95% intervals. Remembered "
        "answers raise these values, and real change lowers them.",
        digits=3,
        apa=True,
    )


def _estimate(row: pd.Series, name: str) -> str:
    return _with_interval(row[name], row[f"{name}_low"], row[f"{name}_high"])


def _with_interval(value: float, low: float, high: float) -> str:
    if np.isnan(value):
        return "unknown"
    return _number(value) + ("" if np.isnan(low) else f" [{_number(low)}, {_number(high)}]")


def _whole_percent(share: float) -> str:
    return "over 99%" if share > 0.99 else f"{share:.0%}"


def _span(low: float, high: float) -> str:
    if np.isinf(low):
        return "throughout" if np.isinf(high) else f"below {high:z.2f}"
    return f"above {low:z.2f}" if np.isinf(high) else f"from {low:z.2f} to {high:z.2f}"


def _runs(numbers: "pd.Series | range") -> str:
    """As in "3 to 7, 12"."""
    values = np.array(numbers)
    runs = np.split(values, np.flatnonzero(np.diff(values) > 1) + 1)
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)

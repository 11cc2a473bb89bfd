"""A consistency analysis in words, for the terminal and for report.html."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from simstudy.applied.calibration.report import (
    describe_items,
    fit_table,
    groups_table,
    is_flexible,
    items_table,
    remarks,
    wrapped,
)
from simstudy.applied.calibration.tables import where
from simstudy.applied.consistency import criteria_report, groups_report
from simstudy.applied.consistency.observed import whose
from simstudy.applied.consistency.results import ConsistencyResults
from simstudy.applied.consistency.tables import (
    administrations_table,
    by_score_table,
    class_names,
    doubtful_scores,
    estimate_text,
    estimators_table,
    in_runs,
    in_spans,
    indices_table,
    observed_table,
    retest_table,
    srmsr_table,
    whole_population,
)
from simstudy.applied.readers.cells import listing
from simstudy.report.numbers import percent
from simstudy.report.page import Page

_MEANINGS = (
    "Consistency: the chance that someone who has not changed gets the same result on two "
    "administrations.",
    "Accuracy: the chance that a result matches the person's true class, the one that holds their "
    "average score over many administrations. It is not agreement with a diagnosis.",
    "Sensitivity and specificity: accuracy among those truly at or above the cut, and truly below.",
    "Kappa: consistency beyond what chance would give, from 0 (none) to 1 (perfect).",
)
_WITH_GROUPS = (
    "With groups, the true class is the one that a member of the reference group would have at the "
    "same level of the trait. So a biased item shows as missed cases or false alarms."
)


def summary(analysis: ConsistencyResults) -> str:
    parts = [
        remarks("Warning", analysis.warnings),
        wrapped(_introduction(analysis)),
        wrapped(_headline(analysis)),
        str(indices_table(analysis)),
        "\n".join(wrapped(finding, "  ") for finding in _findings(analysis)),
        remarks("Note", [*(analysis.checks.remarks if analysis.checks else ()), *analysis.notes]),
    ]
    return "\n\n".join(filter(None, parts))


def page(analysis: ConsistencyResults, images: Mapping[str, bytes]) -> Page:
    report = Page(f"How consistent is the screening? {Path(analysis.source).name}")
    for warning in analysis.warnings:
        report.warning(warning)
    report.paragraph(_introduction(analysis))
    report.heading("In brief")
    report.paragraph(_headline(analysis))
    report.table(indices_table(analysis))
    report.bullets(list(_findings(analysis)))

    report.heading("Consistency and accuracy")
    report.paragraph(
        "Nobody gives quite the same answers every time. Someone far from the cut gets the same "
        "result all the same; someone near it can fall on either side. θ stands for the trait that "
        "the items measure."
    )
    report.bullets([*_MEANINGS, _WITH_GROUPS] if len(analysis.model.groups) > 1 else _MEANINGS)
    among = _for(analysis, next(iter(analysis.model.groups)))
    report.figure(
        images["figure1"],
        f"Figure 1. The scores that one person{among} could get, at a given level of the trait.",
    )

    report.heading("Whom to screen again")
    report.bullets([_advice(analysis, group) for group in analysis.model.groups])
    report.figure(
        images["figure2"],
        "Figure 2. The chance of the same result twice, along the trait. Where the curve is under "
        f"the dotted line ({percent(analysis.level)}), a single result is in doubt.",
    )
    report.table(by_score_table(analysis))
    if len(analysis.model.groups) > 1:
        groups_report.add_to(report, analysis)

    report.heading("Other cuts")
    report.paragraph(
        "A cut that almost nobody reaches is consistent for that reason alone, so compare cuts by "
        "kappa too. The right cut also depends on the cost of a missed case and of a false alarm."
    )
    report.figure(images["every_cut"], "Each possible single cut; yours is dotted.")
    if analysis.diagnosis is not None:
        criteria_report.add_diagnosis(report, analysis, images.get("roc"))
    if analysis.agreement is not None:
        criteria_report.add_agreement(report, analysis.agreement)
    report.heading("The trait and the scores")
    report.figure(
        images["distribution"],
        "The distribution of the trait in the model, and the summed scores that follow from it. "
        "The cut is dotted.",
    )
    if analysis.observed is not None:
        report.table(observed_table(analysis.observed))
    if analysis.retest is not None:
        report.table(retest_table(analysis.retest))
        report.table(administrations_table(analysis.retest))

    report.heading("Technical details")
    report.paragraph(
        "The methods are those of Gonzalez, Georgeson, Pelham and Fouladi (2021). They assume that "
        "the items measure one trait, and have nothing else in common."
    )
    report.bullets(analysis.notes)
    report.table(estimators_table(analysis))
    if analysis.fit is not None:
        report.table(fit_table(analysis.fit))
        if len(analysis.model.groups) > 1:
            report.table(srmsr_table(analysis.fit, analysis.model.groups))
    if analysis.checks is not None:
        analysis.checks.add_to(report)
    report.table(groups_table(analysis.model.groups))
    report.table(items_table(analysis.items))
    return report


def _introduction(analysis: ConsistencyResults) -> str:
    people = ""
    if (scores := analysis.scores) is not None:
        n = scores["weight"].sum() if "weight" in scores else len(scores)
        people = "1 person, " if n == 1 else f"{n:,} people, "
    names = class_names(analysis.cuts)
    rule = (
        f"A score of {names[1]} is positive"
        if len(names) == 2
        else f"Classes: {listing(names, 20)}"
    )
    return f"{people}{describe_items(analysis.model.groups)}. {rule}."


def _for(analysis: ConsistencyResults, group: object) -> str:
    return whose(group) if len(analysis.model.groups) > 1 else ""


def _headline(analysis: ConsistencyResults) -> str:
    rows = whole_population(analysis).loc[analysis.model.best].sort_values("consistency")
    if len(rows) > 1:
        least, most = (
            f"{percent(row['consistency'])} (group {group})"
            for group, row in rows.iloc[[0, -1]].iterrows()
        )
        return (
            f"Screened twice, between {least} and {most} of people would get the same result both "
            "times."
        )
    row, interval = rows.iloc[0], ""
    if pd.notna(row["consistency_low"]):
        low, high = (percent(row[f"consistency_{end}"]) for end in ("low", "high"))
        interval = f" (95% interval {low} to {high})"
    return (
        f"Screened twice, {percent(row['consistency'])} of people would get the same result both "
        f"times{interval}."
    )


def _advice(analysis: ConsistencyResults, group: str) -> str:
    level, doubtful = percent(analysis.level), doubtful_scores(analysis, group)
    advice = f"No score{_for(analysis, group)} is confirmed less than {level} of the time."
    if len(doubtful):
        advice = (
            f"Screen again{_for(analysis, group)} at scores of {in_runs(doubtful['score'])} "
            f"({percent(min(doubtful['share'].sum(), 1))} of people): a retest confirms these "
            f"less than {level} of the time."
        )
    if len(ranges := where(analysis.ability_ranges, dif=analysis.model.best, group=group)):
        advice += f" Consistency is under {level} for θ {in_spans(ranges)}."
    return advice


def _findings(analysis: ConsistencyResults) -> Iterator[str]:
    """What the table of indices leaves unsaid."""
    if is_flexible(analysis.model.groups):
        yield "These results use a flexible distribution of the trait, in place of a normal one."
    yield from groups_report.findings(analysis)
    if analysis.observed is not None and pd.notna((row := analysis.observed.iloc[-1])["alpha"]):
        among = ""
        if row["n_complete"] < row["n"]:
            among = f", among the {row['n_complete']:,} who answered every item"
        alpha = estimate_text(row, "alpha")
        yield f"Coefficient alpha{_for(analysis, row['group'])} is {alpha}{among}."
    if analysis.retest is not None and (row := analysis.retest.iloc[-1])["n"]:
        yield (
            f"On the retest of {row['n']:,} people{_for(analysis, row['group'])}, consistency was "
            f"{estimate_text(row, 'consistency')} and the correlation "
            f"{estimate_text(row, 'correlation')}."
        )
    yield from criteria_report.findings(analysis)

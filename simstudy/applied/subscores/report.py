"""report.html for a subscore analysis, and the figures in it."""

from collections.abc import Mapping

import numpy as np

from simstudy.applied.readers.cells import listing
from simstudy.applied.subscores import figures
from simstudy.applied.subscores.profiles import OWN_RESULT
from simstudy.applied.subscores.results import SubscoreResults
from simstudy.applied.subscores.tables import summary_table
from simstudy.report.figures.style import Figure
from simstudy.report.page import Page
from simstudy.report.tables.model import Table


def draw_figures(analysis: SubscoreResults) -> dict[str, Figure]:
    """Those of the paper's Figures 1 to 3 that the results give ground for."""
    drawn = {}
    if len(analysis.by_length):
        curves = {"Random sets of items": analysis.by_length}
        # People really differ from a standard, so no rate of flags is nominal against one.
        level = analysis.level if analysis.yardstick == OWN_RESULT else None
        drawn["ns_by_length"] = figures.length_figure(curves, level, analysis.subscales)
    if analysis.by_ability["percent"].notna().any():
        drawn["flags_by_ability"] = figures.ability_figure({"": analysis.by_ability})
    if analysis.examples:
        drawn["profiles"] = figures.profile_figure(analysis.examples)
    return drawn


def page(analysis: SubscoreResults, images: Mapping[str, bytes]) -> Page:
    report = Page("Subscore report")
    if analysis.misfit:
        report.warning(analysis.misfit)
    report.facts(analysis.facts)
    report.heading("Findings")
    report.bullets(_findings(analysis))
    if analysis.notes:
        report.subheading("Notes on the data")
        report.bullets(analysis.notes)
    _added_value(report, analysis)
    _length(report, analysis, images)
    _ability(report, images)
    _profiles(report, analysis, images)
    _fit(report, analysis)
    return report


def _findings(analysis: SubscoreResults) -> list[str]:
    table = analysis.subscales
    weights = table["n_persons"] / table["n_persons"].sum()
    real, null = (100 - (table[name] * weights).sum() for name in ("percent_ns", "null_percent_ns"))
    than = "expected" if analysis.yardstick == OWN_RESULT else f"{analysis.yardstick.than} score"
    findings = [f"{real:.1f}% of all subscores are flagged as lower or higher than {than}."]
    if len(analysis.by_length):
        findings[0] += f" With random sets of items in place of the subscales, {null:.1f}% are."
    if len(names := _distinct(analysis)):
        findings.append(
            "Flagged more often than one ability would allow, so measuring something of their own: "
            f"{listing(names, 20)}."
        )
    for verdict, words in {
        "clear": "Worth reporting as scores (a value-added ratio of 1.1 or more)",
        "slight": "Of slight added value (a ratio above 1, but under 1.1)",
        "none": "Better estimated from the total than from the subscore (a ratio of 1 or less)",
    }.items():
        if len(names := table["subscale"][table["added_value"] == verdict]):
            findings.append(f"{words}: {listing(names, 20)}.")
    for side, flag in (("low", "L"), ("high", "H")):
        possible = table[f"percent_{side}_possible"]
        for whom, chosen in {
            "anyone": possible == 0,
            "most people": possible.between(0, 50, inclusive="neither"),
        }.items():
            if len(names := table["subscale"][chosen]):
                findings.append(f"Too short for {whom} ever to get {flag}: {listing(names, 20)}.")
    return findings


def _distinct(analysis: SubscoreResults) -> list[str]:
    """The subscales flagged clearly more often than the level, which no rule exceeds by chance."""
    if analysis.misfit or analysis.yardstick != OWN_RESULT:
        return []
    table, alpha = analysis.subscales, 2 * analysis.level
    se = np.sqrt(alpha * (1 - alpha) / table["n_persons"])
    return list(table["subscale"][1 - table["percent_ns"] / 100 > alpha + 2 * se])


def _added_value(report: Page, analysis: SubscoreResults) -> None:
    report.heading("Added value and flag rates")
    report.paragraph(
        "A subscore is flagged L or H when a score so low or so high is unlikely under the rule "
        "above, and is NS otherwise (Feinberg & von Davier, 2020). The null shows how often random "
        "sets of as many items are flagged. A subscale can exceed it a little merely by having "
        "flatter slopes than the rest."
    )
    report.table(analysis.table())
    report.paragraph(
        "PRMSE is the share of the variance of the true subscore that an estimate accounts for "
        "(Haberman, 2008). The value-added ratio divides the subscore's PRMSE by the total's. "
        "The last column shows what a weighted sum of the two would achieve."
    )
    names = {"prmse_s": "From the subscore", "prmse_x": "From the total", "prmse_sx": "From both"}
    prmse = analysis.subscales.set_index("subscale")[list(names)].rename(columns=names)
    prmse = prmse.rename_axis("Subscale")
    report.table(Table.from_frame(prmse, caption="PRMSE of the true subscore", digits=3))
    if analysis.forms["form"].nunique() > 1:
        report.paragraph(
            "The tables above pool the variances within forms. A form is a set of items that "
            "people took, numbered in the order of its first appearance in the data."
        )
        report.table(summary_table(analysis.forms.set_index(["form", "subscale"]), "Each form"))


def _length(report: Page, analysis: SubscoreResults, images: Mapping[str, bytes]) -> None:
    report.heading("Subscale length")
    report.paragraph(
        "On a short subscale even a perfect score may be too likely to earn an H, or a zero too "
        "likely to earn an L. For those people NS says nothing. flags.csv marks each case. A "
        "subscale that can flag nobody, or fewer than --min-flaggable, is not reported to "
        "examinees."
    )
    names = {
        "percent_low_possible": "L is possible (%)",
        "percent_high_possible": "H is possible (%)",
        "percent_flaggable": "Either, if judged (%)",
    }
    possible = analysis.subscales.set_index("subscale")[list(names)].rename(columns=names)
    caption = "People for whom each flag is possible"
    report.table(Table.from_frame(possible.rename_axis("Subscale"), caption=caption, digits=1))
    if "ns_by_length" in images:
        report.figure(
            images["ns_by_length"],
            "Percent NS against subscale length, with 95% Monte Carlo intervals. A subscale "
            "below the curve is flagged more often than random sets of as many items.",
        )


def _fit(report: Page, analysis: SubscoreResults) -> None:
    report.heading("Fit of the people")
    report.paragraph(
        "A real strength raises a subscore and leaves the easier items the likelier to be right. "
        "Luck, carelessness or knowing some items beforehand does not. So each person's answers "
        "are compared with those of people who have the same subscores."
    )
    report.bullets([analysis.odd_patterns.finding])
    report.heading("Fit of the items")
    analysis.checks.add_to(report)


def _ability(report: Page, images: Mapping[str, bytes]) -> None:
    if "flags_by_ability" in images:
        report.heading("Flags by ability")
        report.figure(
            images["flags_by_ability"],
            "How many of a person's subscales are flagged, in the lowest, middle and highest fifth "
            "of ability. People of equal ability stay in one fifth.",
        )


def _profiles(report: Page, analysis: SubscoreResults, images: Mapping[str, bytes]) -> None:
    if profiles := analysis.examples:
        report.heading("Profiles")
        report.figure(
            images["profiles"],
            "The traditional profile shows the share of points, with a band of one standard error "
            "each way and the whole test as a dotted line. The CPI profile marks only what chance "
            "and the difficulty of the items do not explain.",
        )
        report.paragraph(
            "The option --profiles writes such a page for any examinee, in plain words:"
        )
        report.bullets(f"{name}: “{' '.join(own.sentences)}”" for name, own in profiles.items())

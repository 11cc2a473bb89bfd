"""report.html for a subscore analysis, and the figures in it."""

from pathlib import Path

import numpy as np

from simstudy.applied.readers.cells import listing
from simstudy.applied.subscores import figures
from simstudy.applied.subscores.profiles import Profile
from simstudy.applied.subscores.results import SubscoreAnalysis
from simstudy.applied.subscores.tables import summary_table
from simstudy.report.figures.style import save_figure
from simstudy.report.page import Page
from simstudy.report.tables.model import Table


def write_report(analysis: SubscoreAnalysis, folder: Path) -> None:
    page = Page("Subscore report")
    if analysis.misfit:
        page.warning(analysis.misfit)
    page.facts(analysis.facts)
    page.heading("Findings")
    page.bullets(_findings(analysis))
    if analysis.notes:
        page.subheading("Notes on the data")
        page.bullets(analysis.notes)
    _added_value(page, analysis)
    _length(page, analysis, folder / "figures")
    _ability(page, analysis, folder / "figures")
    _profiles(page, analysis, folder / "figures")
    page.save(folder / "report.html")


def example_profiles(analysis: SubscoreAnalysis) -> dict[str, Profile]:
    """Someone with both a strength and a weakness, and someone with no flag, of middling ability.

    They go unnamed, since a report travels further than the data do.
    """
    flags, n_subscales = analysis.flags, len(analysis.subscales)
    low, high, taken = (
        marked.to_numpy().reshape(-1, n_subscales).any(axis=1)
        for marked in (flags["flag"] == "L", flags["flag"] == "H", flags["n_items"] > 0)
    )
    ability = flags["ability"][::n_subscales].clip(-1e6, 1e6)
    distance = (ability - ability.median()).abs().fillna(1e9).to_numpy()
    kinds = [low & high if (low & high).any() else low | high, taken & ~low & ~high]
    people = [np.where(kind, distance, np.inf).argmin() for kind in kinds if kind.any()]
    return {f"Examinee {n}": analysis.profile_at(int(at)) for n, at in enumerate(people, start=1)}


def _findings(analysis: SubscoreAnalysis) -> list[str]:
    table = analysis.subscales
    weights = table["n_persons"] / table["n_persons"].sum()
    real, null = (100 - (table[name] * weights).sum() for name in ("percent_ns", "null_percent_ns"))
    findings = [f"{real:.1f}% of all subscores are flagged as lower or higher than expected."]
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
        if len(names := table["subscale"][table[f"percent_{side}_possible"] < 50]):
            findings.append(f"Too short for most people ever to get {flag}: {listing(names, 20)}.")
    return findings


def _distinct(analysis: SubscoreAnalysis) -> list[str]:
    """The subscales flagged clearly more often than the level, which no rule exceeds by chance."""
    if analysis.misfit or analysis.against_standard:
        return []
    table, alpha = analysis.subscales, 2 * analysis.level
    se = np.sqrt(alpha * (1 - alpha) / table["n_persons"])
    return list(table["subscale"][1 - table["percent_ns"] / 100 > alpha + 2 * se])


def _added_value(page: Page, analysis: SubscoreAnalysis) -> None:
    page.heading("Added value and flag rates")
    page.paragraph(
        "A subscore is flagged L or H when a score so low or so high is unlikely under the rule "
        "above, and is NS otherwise (Feinberg & von Davier, 2020). The null shows how often random "
        "sets of as many items are flagged. A subscale can exceed it a little merely by having "
        "flatter slopes than the rest."
    )
    page.table(analysis.table())
    page.paragraph(
        "PRMSE is the share of the variance of the true subscore that an estimate accounts for "
        "(Haberman, 2008). The value-added ratio divides the subscore's PRMSE by the total's. "
        "The last column shows what a weighted sum of the two would achieve."
    )
    names = {"prmse_s": "From the subscore", "prmse_x": "From the total", "prmse_sx": "From both"}
    prmse = analysis.subscales.set_index("subscale")[list(names)].rename(columns=names)
    prmse = prmse.rename_axis("Subscale")
    page.table(Table.from_frame(prmse, caption="PRMSE of the true subscore", digits=3))
    if analysis.forms["form"].nunique() > 1:
        page.paragraph(
            "The tables above pool the variances within forms. A form is a set of items that "
            "people took, numbered in the order of its first appearance in the data."
        )
        page.table(summary_table(analysis.forms.set_index(["form", "subscale"]), "Each form"))


def _length(page: Page, analysis: SubscoreAnalysis, folder: Path) -> None:
    page.heading("Subscale length")
    page.paragraph(
        "On a short subscale even a perfect score may be too likely to earn an H, or a zero too "
        "likely to earn an L. For those people NS says nothing. flags.csv marks each case."
    )
    names = {
        "percent_low_possible": "L is possible (%)",
        "percent_high_possible": "H is possible (%)",
    }
    possible = analysis.subscales.set_index("subscale")[list(names)].rename(columns=names)
    caption = "People for whom each flag is possible"
    page.table(Table.from_frame(possible.rename_axis("Subscale"), caption=caption, digits=1))
    if len(analysis.by_length):
        curves = {"Random sets of items": analysis.by_length}
        figure = figures.length_figure(curves, analysis.level, analysis.subscales)
        page.figure(
            save_figure(figure, folder / "ns_by_length"),
            "Percent NS against subscale length, with 95% Monte Carlo intervals. A subscale "
            "below the line is flagged more often than random sets of as many items.",
        )
    else:
        for suffix in (".pdf", ".png"):  # from an earlier run, which had a null
            (folder / f"ns_by_length{suffix}").unlink(missing_ok=True)


def _ability(page: Page, analysis: SubscoreAnalysis, folder: Path) -> None:
    if analysis.by_ability["percent"].notna().any():
        page.heading("Flags by ability")
        page.figure(
            save_figure(
                figures.ability_figure({"": analysis.by_ability}), folder / "flags_by_ability"
            ),
            "How many of a person's subscales are flagged, in the lowest, middle and highest fifth "
            "of ability. People of equal ability stay in one fifth.",
        )


def _profiles(page: Page, analysis: SubscoreAnalysis, folder: Path) -> None:
    if profiles := example_profiles(analysis):
        page.heading("Profiles")
        page.figure(
            save_figure(figures.profile_figure(profiles), folder / "profiles"),
            "The traditional profile shows the share of points, with a band of one standard error "
            "each way and the whole test as a dotted line. The CPI profile marks only what chance "
            "and the difficulty of the items do not explain.",
        )
        page.paragraph("The option --profiles writes such a page for any examinee, in plain words:")
        page.bullets(f"{name}: “{' '.join(own.sentences)}”" for name, own in profiles.items())

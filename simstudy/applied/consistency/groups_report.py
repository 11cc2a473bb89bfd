"""What the summary and the report say of groups, and of what DIF does to the screening."""

from collections.abc import Iterator

import pandas as pd

from simstudy.applied.calibration.tables import where
from simstudy.applied.consistency.estimates import PRACTICAL_CHANGE
from simstudy.applied.consistency.model import ACCOUNTED, IGNORED
from simstudy.applied.consistency.results import ConsistencyResults
from simstudy.applied.consistency.tables import (
    INDICES,
    dif_table,
    difference_text,
    differences_table,
    in_spans,
    linkings_table,
    number,
)
from simstudy.applied.readers.cells import listing
from simstudy.report.numbers import percent
from simstudy.report.page import Page
from simstudy.report.tables.model import Table

_MOST_NAMED = 5


def findings(analysis: ConsistencyResults) -> Iterator[str]:
    if analysis.dif is not None:
        yield _on_items(analysis.dif)
    if analysis.linkings is not None and analysis.linkings["linking"].nunique() > 1:
        yield _on_linkings(analysis.linkings)


def _on_items(dif: pd.DataFrame) -> str:
    flagged = dif[dif["flagged"]].sort_values("effect_size", ascending=False, kind="stable")
    if flagged.empty:
        return f"Items that work differently by group (DIF): none of {len(dif)} tested."
    named = [f"{row.item} ({row.effect_size:.2f})" for row in flagged.itertuples()]
    return (
        f"Items that work differently by group (DIF): {len(named)} of {len(dif)} tested. By effect "
        f"size in SDs: {listing(named, _MOST_NAMED)}."
    )


def _on_linkings(linkings: pd.DataFrame) -> str:
    by_group = linkings.groupby("group")[["consistency", "sensitivity", "specificity"]]
    spans = (by_group.max() - by_group.min()).max().dropna()
    moves = ", ".join(f"{index} by up to {number(span)}" for index, span in spans.items())
    return f"Other anchors would move a group's {moves}: see linkings.csv."


def add_to(report: Page, analysis: ConsistencyResults) -> None:
    report.heading("Does it work alike for each group?")
    report.paragraph(
        "An item has differential item functioning (DIF) when people at the same level of the "
        "trait answer it differently according to their group. The gap between the results with "
        "DIF ignored and accounted for is what such bias does to the screening."
    )
    if analysis.linkings is not None:
        report.table(linkings_table(analysis.linkings))
    effect, ranges = analysis.dif_effect, analysis.dif_ranges
    if analysis.model.has_dif and effect is not None and ranges is not None:
        report.table(_effect_table(effect))
        report.table(_ranges_table(analysis, ranges))
    elif effect is not None:
        report.paragraph("No item was found to have DIF, so the two sets of results are the same.")
    if analysis.dif is not None and len(analysis.dif):
        report.table(dif_table(analysis.dif))
    if analysis.differences is not None:
        report.table(differences_table(where(analysis.differences, dif=analysis.model.best)))


def _effect_table(effect: pd.DataFrame) -> Table:
    rows = where(effect, weighting="population").dropna(subset="difference")
    frame = pd.DataFrame(
        {
            "Group": rows["group"],
            "Index": rows["index"].map(INDICES),
            "DIF ignored": rows[IGNORED].map(number),
            "DIF accounted for": rows[ACCOUNTED].map(number),
            "Difference": rows.apply(difference_text, axis=1),
        }
    )
    notes = ["Brackets hold 95% intervals, which allow for DIF that the tests may have missed."]
    return Table.from_frame(
        frame.set_index(["Group", "Index"]),
        caption="The effect of DIF",
        notes=notes if rows["low"].notna().any() else (),
    )


def _ranges_table(analysis: ConsistencyResults, ranges: pd.DataFrame) -> Table:
    headings = {"changed": "DIF changes a result's chance", "in_doubt": "A result is in doubt"}
    spans = {
        heading: {
            group: in_spans(where(ranges, group=group, criterion=criterion)) or "nowhere"
            for group in analysis.model.groups
        }
        for criterion, heading in headings.items()
    }
    return Table.from_frame(
        pd.DataFrame(spans).rename_axis("Group"),
        caption="The levels of the trait (θ) at which DIF can matter",
        notes=[
            "Outside the first range DIF makes no practical difference: it changes neither "
            f"consistency nor the chance of any result by more than {number(PRACTICAL_CHANGE)}.",
            "The second is the paper's cautious range. Outside it a result is repeated at least "
            f"{percent(analysis.level)} of the time, whether DIF is ignored or accounted for.",
        ],
    )

"""Item fit and local dependence, as `fit`, `consistency` and `subscores` all report them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from simstudy.applied.calibration.sample import Respondents
from simstudy.applied.calibration.tables import Populations
from simstudy.irt.calibration import Calibration
from simstudy.irt.categories import nearest_known
from simstudy.irt.item_fit import GAP_THAT_MATTERS, ItemFit, fit_to, item_fit
from simstudy.irt.residuals import EXCESS_THAT_MATTERS
from simstudy.irt.takers import Takers
from simstudy.report.page import Page

_MOST_NAMED = 5
_ENOUGH_USED = 0.5  # of the answers
_MOST_PAIRS = 20_000  # in the table: every pair of 200 items


@dataclass(frozen=True, eq=False)
class ItemChecks:
    """The tables item_fit.csv and item_pairs.csv, and what a report says of them."""

    item_fit: pd.DataFrame
    item_pairs: pd.DataFrame
    findings: tuple[str, ...]
    """A sentence on the items that matter, and one on the pairs. Data that fit have neither."""
    notes: tuple[str, ...]
    """What could not be checked, and why."""
    is_partial: bool
    """Whether S-X2 left out so many answers that it may have missed an item."""

    @property
    def remarks(self) -> tuple[str, ...]:
        """For a summary, whose silence would otherwise mean that every item was found to fit."""
        return (*self.findings, *self.notes) if self.is_partial else self.findings

    @classmethod
    def of_calibration(cls, calibration: Calibration) -> Self:
        return cls.of(item_fit(calibration))

    @classmethod
    def of_bank(cls, sample: Respondents, populations: Populations) -> Self:
        """For items that were calibrated on other people."""
        groups = []
        for name, group in populations.items():
            answers = nearest_known(group.items, sample.answers(name, group.items))
            if not np.isnan(answers).all():
                patterns, counts = (
                    group.items.categories(answers),
                    sample.counts[sample.labels == name],
                )
                takers = Takers.of(group.items, patterns, counts, group.mean, group.sd, group.shape)
                groups.append(takers.with_own_distribution())
        names = [name for group in populations.values() for name in group.items.names]
        return cls.of(fit_to(groups, dict.fromkeys(names, 0)))

    @classmethod
    def of(cls, fit: ItemFit, *notes: str) -> Self:
        names, pairs = np.array(fit.names, dtype=object), fit.pairs
        items = pd.DataFrame(
            {
                "item": names,
                "s_x2": fit.s_x2,
                "df": pd.array(fit.df, dtype="Int64"),
                "p": fit.p,
                "infit": fit.infit,
                "outfit": fit.outfit,
                "gap": fit.gap,
                "n": fit.n,
                "flagged": fit.matters,
            }
        )
        listed = np.flatnonzero((np.arange(len(pairs.q3)) < _MOST_PAIRS) | pairs.matters)
        by_pair = pd.DataFrame(
            {
                "item_1": names[pairs.first[listed]],
                "item_2": names[pairs.second[listed]],
                "q3": pairs.q3[listed],
                "excess": pairs.excess[listed],
                "n": pairs.n[listed],
                "flagged": pairs.matters[listed],
            }
        )
        findings = filter(None, [_on_items(items), _on_pairs(by_pair)])
        return cls(
            items, by_pair, tuple(findings), (*notes, *fit.notes), fit.share_used < _ENOUGH_USED
        )

    def add_to(self, report: Page) -> None:
        """Write the findings under the report's current heading."""
        said = list(self.findings)
        if self.item_fit["p"].notna().any() and not self.item_fit["flagged"].any():
            said.insert(0, "No item clearly misfits by enough to matter.")
        if len(self.item_pairs) and not self.item_pairs["flagged"].any():
            said.append("No two items clearly have much more in common than the model allows.")
        report.bullets([*said, *self.notes])
        report.paragraph(
            "An item is named if, among people of like ability, its answers typically "
            f"differ from the model's by {100 * GAP_THAT_MATTERS:.0f} percentage points or more, "
            "and S-X2 rules out chance. Q3 is the correlation of two items' residuals, and a pair "
            f"is named if it is {EXCESS_THAT_MATTERS} or more above the mean. item_fit.csv and "
            "item_pairs.csv have the values, with infit and outfit."
        )


def _on_items(items: pd.DataFrame) -> str:
    worst = items[items["flagged"]].sort_values("gap", ascending=False, kind="stable")
    if worst.empty:
        return ""
    gaps = zip(worst["item"], worst["gap"], strict=True)
    named = _first_few([f"{item} ({100 * gap:.0f})" for item, gap in gaps], ", ", "item_fit.csv")
    return f"Items that misfit, with the model's typical error in percentage points: {named}."


def _on_pairs(pairs: pd.DataFrame) -> str:
    worst = pairs[pairs["flagged"]]
    if worst.empty:
        return ""
    rows = zip(worst["item_1"], worst["item_2"], worst["q3"], strict=True)
    texts = [f"{one} and {other} ({q3:.2f})" for one, other, q3 in rows]
    named = _first_few(texts, "; ", "item_pairs.csv")
    return f"Items with more in common than the model allows, with their Q3: {named}."


def _first_few(texts: list[str], separator: str, file: str) -> str:
    if len(texts) > _MOST_NAMED:
        texts = [*texts[:_MOST_NAMED], f"and {len(texts) - _MOST_NAMED:,} more in {file}"]
    return separator.join(texts)

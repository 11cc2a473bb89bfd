"""What the summary and the report say of a diagnosis, and of a second screener."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from simstudy.applied.calibration.tables import where
from simstudy.applied.consistency.agreement import MODEL, OBSERVED, ONE_TRAIT
from simstudy.applied.consistency.observed import whose
from simstudy.applied.consistency.results import ConsistencyResults
from simstudy.applied.consistency.tables import estimate_text, number
from simstudy.applied.readers.parameters import EVERYONE
from simstudy.report.page import Page
from simstudy.report.tables.model import Table

_AGAINST_DIAGNOSIS = {
    "diagnosis_sensitivity": "Sensitivity",
    "diagnosis_specificity": "Specificity",
    "diagnosis_ppv": "PPV",
    "diagnosis_npv": "NPV",
}
_IN_WORDS = {
    "diagnosis_sensitivity": "sensitivity",
    "diagnosis_specificity": "specificity",
    "diagnosis_ppv": "positive predictive value",
    "diagnosis_npv": "negative predictive value",
}
_AGREEMENT = {
    "agreement": "Same result",
    "versus_given_first": "Second flags, if first does",
    "first_given_versus": "First flags, if second does",
    "kappa": "Kappa",
}
_SOURCES = {OBSERVED: "Observed", MODEL: "Model", ONE_TRAIT: "If one trait"}


def findings(analysis: ConsistencyResults) -> Iterator[str]:
    if analysis.diagnosis is not None:
        overall = analysis.diagnosis.set_index("group")
        for group in analysis.model.groups:
            yield _on_diagnosis(analysis, group, overall.loc[group])
    if analysis.agreement is not None:
        rows = analysis.agreement
        if (rows["group"] == EVERYONE).any():
            rows = where(rows, group=EVERYONE)
        for _, row in rows.drop_duplicates(["group", "cut", "versus_cut"]).iterrows():
            yield _on_agreement(row)


def _on_diagnosis(analysis: ConsistencyResults, group: str, overall: pd.Series) -> str:
    curve, best = _curve(analysis, group)
    cuts = np.ceil(analysis.cuts).astype(int).tolist()
    said = [f"a cut of {cut} has {_at_cut(row)}" for cut, row in curve.loc[cuts].iterrows()]
    text = f"Against the diagnosis{whose(group)}, {'; '.join(said)}."
    if best is None:
        return f"{text} These diagnoses give no ROC curve, and so no best cut."
    if overall["auc_low"] <= 0.5:
        area = estimate_text(overall, "auc")
        text += f" No cut clearly does better than chance: the area under the curve is {area}."
    elif best not in cuts:
        consistency = number(curve.loc[best, "consistency"])
        text += f" In this sample their sum is highest at {best}, with consistency {consistency}."
    return text


def _at_cut(row: pd.Series) -> str:
    """Sensitivity and specificity; or if the diagnoses do not give both, whatever they do give."""
    known = [name for name in _IN_WORDS if pd.notna(row[name])]
    if pd.notna(row["diagnosis_youden"]):
        known = known[:2]
    said = [f"{_IN_WORDS[name]} {estimate_text(row, name)}" for name in known]
    return " and ".join(said) or "no index that can be estimated"


def _on_agreement(row: pd.Series) -> str:
    start = f"At cuts of {_cuts(row)}{whose(row['group'])}, the two screeners"
    if row["estimator"] == OBSERVED:
        start += f" agreed on {estimate_text(row, 'agreement')} of {row['n']:,} people."
    else:
        start += f" would agree on {number(row['agreement'])} of people."
    return (
        f"{start} The second flags {estimate_text(row, 'versus_given_first')} of those whom the "
        f"first does, and the first {estimate_text(row, 'first_given_versus')} of those whom the "
        "second does."
    )


def _cuts(row: pd.Series) -> str:
    return f"{np.ceil(row['cut']):.0f} and {np.ceil(row['versus_cut']):.0f}"


def _curve(analysis: ConsistencyResults, group: str) -> tuple[pd.DataFrame, int | None]:
    """A group's indices by cut, and the cut with the highest Youden's index."""
    assert analysis.diagnosis is not None
    curve = where(analysis.every_cut, group=group, dif=analysis.model.best).set_index("cut")
    best = where(analysis.diagnosis, group=group)["best_cut"].iloc[0]
    return curve, None if pd.isna(best) else int(best)


def add_diagnosis(report: Page, analysis: ConsistencyResults, roc: bytes | None) -> None:
    assert analysis.diagnosis is not None
    report.heading("Against the diagnosis")
    caption = "Your cut"
    notes = [
        "PPV is the share of those flagged who have the condition, and NPV the share of the rest "
        "who do not. Both depend on how common it is in this sample."
    ]
    if roc is not None:
        report.paragraph(
            "A good cut is both accurate and consistent. Here sensitivity is the share of people "
            "with the condition who are flagged, and specificity the share of the others who are "
            "not. Youden's index is their sum, less 1."
        )
        report.figure(roc, "The ROC curve, with a point for each cut; and the same along the cuts.")
        caption += ", and the one with the highest Youden's index"
        notes += [
            "The best cut was chosen on these people, so it will do a little worse on others.",
            _on_areas(analysis.diagnosis),
        ]
    for group in analysis.model.groups:
        if group not in analysis.groups_with_roc:
            report.paragraph(
                f"Cuts cannot be compared{whose(group)}. That takes diagnoses of both high and low "
                "scorers, and of people with and without the condition."
            )
    rows = {}
    for group in analysis.model.groups:
        curve, best = _curve(analysis, group)
        kinds = {int(np.ceil(cut)): "yours" for cut in analysis.cuts}
        if best is not None:
            kinds[best] = "yours, best" if best in kinds else "best"
        for cut, kind in sorted(kinds.items()):
            row = curve.loc[cut]
            cells = {label: estimate_text(row, name) for name, label in _AGAINST_DIAGNOSIS.items()}
            rows[group, f"{cut} ({kind})"] = cells | {"Consistency": number(row["consistency"])}
    frame = _with_stub(rows, ["Group", "Cut"])
    report.table(Table.from_frame(frame, caption=caption, notes=notes))


def _on_areas(diagnosis: pd.DataFrame) -> str:
    overall = " over all groups" if len(diagnosis) > 1 else ""
    known = diagnosis.dropna(subset="auc")
    areas = [
        f"{estimate_text(row, 'auc')}{whose(row['group']) or overall} ({row['n_cases']:,} cases "
        f"among {row['n']:,} people)"
        for _, row in known.iterrows()
    ]
    text = f"The area under the curve is {'; '.join(areas)}."
    if known["reweighted"].any():
        text += " It has no interval where the people with a diagnosis stand for others."
    return text


def add_agreement(report: Page, agreement: pd.DataFrame) -> None:
    report.heading("Against the second screener")
    report.paragraph(
        "Two screeners disagree partly by chance, as two administrations of one would, and partly "
        "because they measure different things. The model gives each its own trait. The rows for "
        "one trait show how far they would agree if chance were the only cause."
    )
    rows = {
        (row["group"], _cuts(row), _SOURCES[row["estimator"]]): {
            label: estimate_text(row, name) for name, label in _AGREEMENT.items()
        }
        for _, row in agreement.iterrows()
    }
    fitted = where(agreement, estimator=MODEL).drop_duplicates("group")
    notes = [
        f"The two traits correlate {estimate_text(row, 'correlation')}{whose(row['group'])}."
        for _, row in fitted.iterrows()
    ]
    frame = _with_stub(rows, ["Group", "Cuts", "Source"])
    report.table(Table.from_frame(frame, caption="Agreement of the two screeners", notes=notes))


def _with_stub(rows: dict[Any, dict[str, str]], stub: list[str]) -> pd.DataFrame:
    """The rows as a frame, with no column of groups if there are none."""
    frame = pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(list(rows), names=stub))
    return frame.droplevel(0) if set(frame.index.unique(0)) == {EVERYONE} else frame

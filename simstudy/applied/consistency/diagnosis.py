"""Every cut, judged against a diagnosis."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from simstudy.applied.calibration.sample import Respondents
from simstudy.applied.calibration.tables import Populations
from simstudy.applied.consistency.observed import by_group, whose, with_limits
from simstudy.applied.readers.diagnosis import Diagnosis
from simstudy.arrays import FloatArray, IntArray
from simstudy.consistency.diagnosis import area_under_curve, diagnostic_indices
from simstudy.consistency.observed import are_typical
from simstudy.errors import InputError


class AgainstDiagnosis(NamedTuple):
    by_cut: pd.DataFrame
    """A row for each group and cut, with everyone together as a group if they took one test."""
    by_group: pd.DataFrame
    warnings: list[str]
    notes: list[str]


def against_diagnosis(
    sample: Respondents, diagnosis: Diagnosis, groups: Populations, eap: FloatArray
) -> AgainstDiagnosis:
    """Among the people who answered every item. `eap` shows whether they are typical."""
    curves, rows, warnings, notes = [], [], [], [diagnosis.note]
    possible = {name: group.items.possible_scores[1:] for name, group in groups.items()}
    for name, members, (answers,) in by_group(groups, sample):
        scores = answers.sum(axis=1)
        scored = ~np.isnan(scores)
        took = ~np.isnan(answers).all(axis=1)
        if scored.any() and not are_typical(eap[members], scored, sample.counts[members] * took):
            warnings.append(
                f"The people{whose(name)} who answered every item are unlike the rest, so the "
                "results against the diagnosis hold only for people like them. If items were "
                "skipped after low answers, write the lowest score in those blanks."
            )
        scores, states = scores[scored], diagnosis.values[members][scored]
        counts, known = sample.counts[members][scored], ~np.isnan(states)
        by_score = bool(known.any()) and not are_typical(scores, known, counts)
        cuts = possible.get(name, np.unique(np.concatenate(list(possible.values()))))
        curve = _curve(scores, states, cuts, counts, by_score)
        curves.append(curve.assign(group=name))
        area = area_under_curve(scores, states, counts, by_score)
        youden = curve.set_index("cut")["diagnosis_youden"].dropna()
        rows.append(
            {"group": name, "n": counts @ known, "n_cases": counts @ (states == 1)}
            | with_limits("auc", area)
            | {"best_cut": youden.idxmax() if len(youden) else np.nan, "reweighted": by_score}
        )
        # A reweighted area has no limits, but the people who were diagnosed show the direction.
        counted = area_under_curve(scores, states, counts)
        if counted.high < 0.5 or counted.value == 0:
            warnings.append(
                f"People with the condition score lower than the others{whose(name)}. Check which "
                "value of the diagnosis marks it, and name that one, as in --diagnosis dx=0"
            )
        if by_score:
            notes.append(_selection_note(name, scores[known], has_curve=bool(len(youden))))
    summary = pd.DataFrame(rows).astype({"best_cut": "Int64"})
    if not summary["n"].any():
        raise InputError(
            f"{sample.responses.source}: nobody has both a diagnosis and an answer to every item. "
            "Choose fewer --items, or omit --diagnosis."
        )
    if n_left_out := sample.counts.sum() - summary["n"][: len(groups)].sum():
        notes.append(f"People with no diagnosis or no summed score: {n_left_out:,}.")
    return AgainstDiagnosis(pd.concat(curves, ignore_index=True), summary, warnings, notes)


def _curve(
    scores: FloatArray, states: FloatArray, cuts: IntArray, counts: IntArray, by_score: bool
) -> pd.DataFrame:
    rows = []
    at_cuts = diagnostic_indices(scores, states, cuts, counts, by_score)
    for cut, indices in zip(cuts, at_cuts, strict=True):
        row: dict[str, Any] = {"cut": cut}
        for index, estimate in indices._asdict().items():
            row |= with_limits(f"diagnosis_{index}", estimate)
        youden = indices.sensitivity.value + indices.specificity.value - 1
        rows.append(row | {"diagnosis_youden": youden})
    return pd.DataFrame(rows)


def _selection_note(group: str, scores: FloatArray, has_curve: bool) -> str:
    start = f"Whether someone{whose(group)} has a diagnosis recorded depends on their score."
    if has_curve:
        return f"{start} So those who have one stand for everyone who scored as they did."
    return (
        f"{start} Those who have one scored {scores.min():g} to {scores.max():g}, which gives no "
        "sensitivity or specificity. If a blank means no condition, write 0 in its place."
    )

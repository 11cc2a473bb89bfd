"""How well summed scores tell who has a diagnosis.

`scores` are summed scores, and `diagnosis` is 1, 0, or NaN where it is not known. People with no
score are left out. So are those with no diagnosis, unless `by_score` says that who was diagnosed
depended on the score. Those diagnosed then stand for all who scored as they did (Begg & Greenes,
1983).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from simstudy.arrays import FloatArray
from simstudy.consistency.intervals import IntervalEstimate, probability_interval
from simstudy.consistency.observed import UNKNOWN, complete_rows, rate

_MOST_UNSEEN = 0.05  # of the people, whose scores lie beyond those of everyone diagnosed


class DiagnosticIndices(NamedTuple):
    """Of one cut against the diagnosis, each with its 95% limits."""

    sensitivity: IntervalEstimate
    specificity: IntervalEstimate
    accuracy: IntervalEstimate
    ppv: IntervalEstimate
    npv: IntervalEstimate


class _Tally(NamedTuple):
    """The diagnosed people at each score, and how many each of them stands for."""

    scores: FloatArray
    cases: FloatArray
    others: FloatArray
    weights: FloatArray
    unseen: FloatArray
    """The scores that nobody stands for, if they are too common to overlook."""


def diagnostic_indices(
    scores: ArrayLike,
    diagnosis: ArrayLike,
    cuts: ArrayLike,
    counts: ArrayLike = 1,
    by_score: bool = False,
) -> list[DiagnosticIndices]:
    """The indices of each cut, taken alone. One that the data cannot give is NaN."""
    tally = _tally(scores, diagnosis, counts, by_score)
    at_cut = _reweighted if by_score else _counted
    return [at_cut(tally, cut) for cut in np.ravel(cuts)]


def area_under_curve(
    scores: ArrayLike, diagnosis: ArrayLike, counts: ArrayLike = 1, by_score: bool = False
) -> IntervalEstimate:
    """The chance that a case outscores someone else, a tie counting half.

    The limits are DeLong's, on the logit scale. There are none `by_score`: a few low-scoring
    cases then weigh most, and limits from a sample that happens to lack them are far too narrow.
    """
    tally = _tally(scores, diagnosis, counts, by_score)
    cases, others = tally.cases * tally.weights, tally.others * tally.weights
    if not cases.any() or not others.any() or len(tally.unseen):
        return UNKNOWN
    outscores = (others.cumsum() - others / 2) / others.sum()
    is_outscored = 1 - (cases.cumsum() - cases / 2) / cases.sum()
    area = float(np.average(outscores, weights=cases))
    if by_score or min(cases.sum(), others.sum()) < 2 or area in (0, 1):
        return IntervalEstimate(area, np.nan, np.nan)
    variance = sum(
        np.average((placement - area) ** 2, weights=people) / (people.sum() - 1)
        for placement, people in ((outscores, cases), (is_outscored, others))
    )
    low, high = probability_interval(area, np.sqrt(variance))
    return IntervalEstimate(area, float(low), float(high))


def _tally(scores: ArrayLike, diagnosis: ArrayLike, counts: ArrayLike, by_score: bool) -> _Tally:
    pairs = np.column_stack([scores, diagnosis]).astype(float)
    known, people = complete_rows(pairs, counts)
    seen, at = np.unique(known[:, 0], return_inverse=True)
    cases = np.bincount(at, people * known[:, 1]).astype(float)
    diagnosed = np.bincount(at, people).astype(float)
    weights, unseen = np.ones(len(seen)), np.empty(0)
    if by_score and len(seen):
        scored, everyone = complete_rows(pairs[:, :1], counts)
        totals = scored[:, 0]
        nearest = np.searchsorted((seen[1:] + seen[:-1]) / 2, totals)
        beyond = (totals < seen[0]) | (totals > seen[-1])
        if everyone @ beyond > _MOST_UNSEEN * everyone.sum():
            unseen, everyone = np.unique(totals[beyond]), everyone * ~beyond
        weights = np.bincount(nearest, everyone) / diagnosed
    return _Tally(seen, cases, diagnosed - cases, weights, unseen)


def _counted(tally: _Tally, cut: float) -> DiagnosticIndices:
    flagged = tally.scores >= cut
    found, missed = tally.cases[flagged].sum(), tally.cases[~flagged].sum()
    alarms, cleared = tally.others[flagged].sum(), tally.others[~flagged].sum()

    def share(right: float, wrong: float) -> IntervalEstimate:
        return rate(right / max(right + wrong, 1), right + wrong)

    return DiagnosticIndices(
        sensitivity=share(found, missed),
        specificity=share(cleared, alarms),
        accuracy=share(found + cleared, missed + alarms),
        ppv=share(found, alarms),
        npv=share(cleared, missed),
    )


def _reweighted(tally: _Tally, cut: float) -> DiagnosticIndices:
    """Everything follows from the two predictive values, and rises with each.

    So their limits, taken together, give cautious limits for the rest.
    """

    def predictive(right: FloatArray, side: np.ndarray) -> tuple[float, FloatArray]:
        diagnosed, weights = (tally.cases + tally.others)[side], tally.weights[side]
        if not (n := diagnosed @ weights):
            return 0.0, np.full(3, np.nan)
        effective_n = n**2 / (diagnosed @ weights**2)  # Kish's
        return n, np.array(rate(min(right[side] @ weights / n, 1), effective_n))

    n_flagged, ppv = predictive(tally.cases, tally.scores >= cut)
    n_cleared, npv = predictive(tally.others, tally.scores < cut)
    found, alarms = np.nan_to_num([n_flagged * ppv, n_flagged * (1 - ppv)])
    cleared, missed = np.nan_to_num([n_cleared * npv, n_cleared * (1 - npv)])
    with np.errstate(invalid="ignore"):
        overall = [
            found / (found + missed),
            cleared / (cleared + alarms),
            (found + cleared) / (n_flagged + n_cleared),
        ]
    rows = np.array([*overall, ppv, npv])
    above, below = (tally.unseen >= cut).any(), (tally.unseen < cut).any()
    rows[np.array([above or below] * 3 + [above, below])] = np.nan
    return DiagnosticIndices(*(IntervalEstimate(*row) for row in rows.tolist()))

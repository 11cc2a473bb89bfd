"""What the responses show with no model: reliability, and agreement with a retest."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from simstudy.applied.calibration.sample import Respondents
from simstudy.applied.calibration.tables import Populations, Scales
from simstudy.applied.consistency.people import certain_classes
from simstudy.applied.readers.parameters import EVERYONE
from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.consistency.intervals import IntervalEstimate
from simstudy.consistency.observed import coefficient_alpha, retest_agreement, summed_scores
from simstudy.errors import InputError
from simstudy.proportions import wilson_interval

_MOST_UNCLASSIFIED = 0.05  # of the people. With more, only the limits of a rate are known
_FEWEST_COMPLETE = 50  # people, unless they are most of the sample


def observed_frame(
    sample: Respondents, groups: Populations, scales: Scales, cuts: FloatArray
) -> pd.DataFrame:
    """The positive rate of everyone, and the summed scores of those who answered every item."""
    rates = {name: group.indices(cuts[0]).positive_rate for name, group in groups.items()}
    known = certain_classes(sample, groups, scales, cuts[:1])
    rows = []
    for name, members, (answers,) in _by_group(groups, sample):
        counts = sample.counts[members]
        sums = summed_scores(answers, counts)
        row = (
            {"group": name, "n": counts.sum(), "n_complete": sums.n}
            | {"mean": sums.mean, "sd": sums.sd}
            | _columns("positive_rate", _positive_rate(known[members], counts))
            | {"model_positive_rate": rates.get(name, np.nan)}
            | _columns("alpha", coefficient_alpha(answers, counts))
        )
        if sums.n < min(_FEWEST_COMPLETE, counts.sum() / 2):
            row |= dict.fromkeys(["mean", "sd", "alpha", "alpha_low", "alpha_high"], np.nan)
        rows.append(row)
    frame = pd.DataFrame(rows)
    if len(frame) > len(groups) and (sizes := frame["n"][:-1]).any():
        frame.loc[len(groups), "model_positive_rate"] = np.average([*rates.values()], weights=sizes)
    return frame


def _positive_rate(classes: FloatArray, counts: IntArray) -> IntervalEstimate:
    """Its interval holds whichever way the unclassified would go, as blanks are seldom random."""
    if not (n := counts.sum()):
        return IntervalEstimate(np.nan, np.nan, np.nan)
    positive, unclassified = counts @ (classes > 0) / n, counts @ np.isnan(classes) / n
    low, high = wilson_interval([positive, min(positive + unclassified, 1)], n)
    rate = positive / (1 - unclassified) if unclassified <= _MOST_UNCLASSIFIED else np.nan
    return IntervalEstimate(rate, low[0], high[1])


def retest_frame(
    first: Respondents, second: Respondents, groups: Populations, cuts: FloatArray
) -> pd.DataFrame:
    rows = []
    for name, members, (before, after) in _by_group(groups, first, second):
        counts = first.counts[members]
        found = retest_agreement(before.sum(axis=1), after.sum(axis=1), cuts, counts)
        rows.append(
            {"group": name, "n": found.n}
            | _columns("consistency", found.consistency)
            | _columns("correlation", found.correlation)
            | {"kappa": found.kappa, "mean_change": found.mean_change}
        )
    if not any(row["n"] for row in rows):
        raise InputError(
            f"Nobody answered every item in both {first.responses.source} and the retest. "
            "Check that they hold the same people, under the same ids."
        )
    return pd.DataFrame(rows)


def _by_group(
    groups: Populations, *samples: Respondents
) -> Iterator[tuple[str, BoolArray, list[FloatArray]]]:
    """Each group's members and answers; and everyone's, if the groups took the same items."""
    for name, group in groups.items():
        members = samples[0].labels == name
        yield name, members, [sample.answers(name, group.items) for sample in samples]
    if len(groups) > 1 and len({group.items.names for group in groups.values()}) == 1:
        yield EVERYONE, np.ones_like(members), [sample.item_scores for sample in samples]


def _columns(name: str, estimate: IntervalEstimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}

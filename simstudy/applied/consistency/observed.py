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
from simstudy.consistency.observed import (
    MeanDifference,
    SummedScores,
    coefficient_alpha,
    mean_change,
    mean_difference,
    retest_agreement,
    summed_scores,
)
from simstudy.errors import InputError
from simstudy.proportions import wilson_interval

_MOST_UNCLASSIFIED = 0.05  # of the people. With more, only the limits of a rate are known
FEWEST_COMPLETE = 50  # people, unless they are most of the sample


def observed_frame(
    sample: Respondents, groups: Populations, scales: Scales, cuts: FloatArray
) -> pd.DataFrame:
    """The positive rate of everyone, and the summed scores of those who answered every item."""
    rates = {name: group.indices(cuts[0]).positive_rate for name, group in groups.items()}
    known = certain_classes(sample, groups, scales, cuts[:1])
    rows, means = [], {}
    for name, members, (answers,) in by_group(groups, sample):
        counts = sample.counts[members]
        sums = summed_scores(answers, counts)
        row = (
            {"group": name, "n": counts.sum(), "n_complete": sums.n}
            | {"mean": sums.mean, "sd": sums.sd}
            | with_limits("positive_rate", _positive_rate(known[members], counts))
            | {"model_positive_rate": rates.get(name, np.nan)}
            | with_limits("alpha", coefficient_alpha(answers, counts))
        )
        if sums.n < min(FEWEST_COMPLETE, counts.sum() / 2):
            row |= dict.fromkeys(["mean", "sd", "alpha", "alpha_low", "alpha_high"], np.nan)
        elif name in groups:
            means[name] = sums
        rows.append(row)
    frame = _with_group_tests(pd.DataFrame(rows), groups, means, "mean_difference")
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
    """The two administrations compared, among the people who answered every item both times."""
    rows, later = [], {}
    for name, members, (before, after) in by_group(groups, first, second):
        counts = first.counts[members] * ~np.isnan(before + after).any(axis=1)
        found = retest_agreement(before.sum(axis=1), after.sum(axis=1), cuts, counts)
        changes, later[name] = summed_scores(after - before, counts), summed_scores(after, counts)
        row = (
            {"group": name, "n": found.n}
            | with_limits("consistency", found.consistency)
            | with_limits("correlation", found.correlation)
            | {"kappa": found.kappa}
            | _test_columns("mean_change", mean_change(changes))
            | {"sd_change": changes.sd}
        )
        for time, answers in (("first", before), ("second", after)):
            sums = summed_scores(answers, counts)
            row |= {f"mean_{time}": sums.mean, f"sd_{time}": sums.sd}
            row |= with_limits(f"alpha_{time}", coefficient_alpha(answers, counts))
        rows.append(row)
    if not any(row["n"] for row in rows):
        raise InputError(
            f"Nobody answered every item in both {first.responses.source} and the retest. "
            "Check that they hold the same people, under the same ids."
        )
    return _with_group_tests(pd.DataFrame(rows), groups, later, "mean_difference_second")


def _with_group_tests(
    frame: pd.DataFrame, groups: Populations, means: dict[str, SummedScores], column: str
) -> pd.DataFrame:
    """With each group's mean score less the reference group's, where both took the same items."""
    reference, *others = groups
    tests = {
        name: _test_columns(column, mean_difference(means[name], means[reference]))
        for name in others
        if {name, reference} <= means.keys()
        and groups[name].items.names == groups[reference].items.names
    }
    return frame.join(pd.DataFrame.from_dict(tests, orient="index"), on="group") if tests else frame


def _test_columns(name: str, test: MeanDifference) -> dict[str, float]:
    statistics = {f"{name}_t": test.t, f"{name}_df": test.df, f"{name}_p": test.p}
    return with_limits(name, test.difference) | statistics


def by_group(
    groups: Populations, *samples: Respondents
) -> Iterator[tuple[str, BoolArray, list[FloatArray]]]:
    """Each group's members and answers; and everyone's, if the groups took the same items."""
    for name, group in groups.items():
        members = samples[0].labels == name
        yield name, members, [sample.answers(name, group.items) for sample in samples]
    if len(groups) > 1 and len({group.items.names for group in groups.values()}) == 1:
        yield EVERYONE, np.ones_like(members), [sample.item_scores for sample in samples]


def whose(group: object) -> str:
    """The words that name a group in a sentence, or nothing for everyone."""
    return "" if group == EVERYONE else f" in group {group}"


def with_limits(name: str, estimate: IntervalEstimate) -> dict[str, float]:
    """An estimate as three columns."""
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}

"""What the responses show with no model: reliability, and agreement with a retest."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from simstudy.applied.calibration.sample import Respondents
from simstudy.applied.calibration.tables import Populations
from simstudy.applied.readers.parameters import EVERYONE
from simstudy.arrays import FloatArray, IntArray
from simstudy.consistency.intervals import IntervalEstimate
from simstudy.consistency.observed import coefficient_alpha, retest_agreement, summed_scores
from simstudy.errors import InputError


def observed_frame(sample: Respondents, groups: Populations, cuts: FloatArray) -> pd.DataFrame:
    """The summed scores of those who answered every item, and coefficient alpha."""
    rates = {name: group.indices(cuts[0]).positive_rate for name, group in groups.items()}
    rows = []
    for name, counts, (answers,) in _by_group(groups, sample):
        sums = summed_scores(answers, cuts[0], counts)
        rows.append(
            {"group": name, "n": counts.sum(), "n_complete": sums.n}
            | {"mean": sums.mean, "sd": sums.sd}
            | _columns("positive_rate", sums.positive_rate)
            | {"model_positive_rate": rates.get(name, np.nan)}
            | _columns("alpha", coefficient_alpha(answers, counts))
        )
    frame = pd.DataFrame(rows)
    if len(frame) > len(groups) and (sizes := frame["n_complete"][:-1]).any():
        frame.loc[len(groups), "model_positive_rate"] = np.average([*rates.values()], weights=sizes)
    return frame


def retest_frame(
    first: Respondents, second: Respondents, groups: Populations, cuts: FloatArray
) -> pd.DataFrame:
    rows = []
    for name, counts, (before, after) in _by_group(groups, first, second):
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
) -> Iterator[tuple[str, IntArray, list[FloatArray]]]:
    """Each group's counts and answers; and everyone's, if the groups took the same items."""
    for name, group in groups.items():
        counts = samples[0].counts[samples[0].labels == name]
        yield name, counts, [sample.answers(name, group.items) for sample in samples]
    if len(groups) > 1 and len({group.items.names for group in groups.values()}) == 1:
        yield EVERYONE, samples[0].counts, [sample.item_scores for sample in samples]


def _columns(name: str, estimate: IntervalEstimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}

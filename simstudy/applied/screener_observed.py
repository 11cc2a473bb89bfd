"""What the responses show with no model: reliability, and agreement with a retest."""

from collections.abc import Iterator

import pandas as pd

from simstudy.applied.calibration_sample import Sample
from simstudy.applied.calibration_tables import Populations
from simstudy.arrays import FloatArray
from simstudy.consistency.intervals import Estimate
from simstudy.consistency.observed import coefficient_alpha, retest_agreement
from simstudy.errors import InputError
from simstudy.files.parameters import EVERYONE


def observed_frame(sample: Sample, groups: Populations, cuts: FloatArray) -> pd.DataFrame:
    """The summed scores of those who answered every item, and coefficient alpha."""
    rows = []
    for name, (answers,) in _by_group(groups, sample):
        sums = pd.Series(answers.sum(axis=1)).dropna()
        row = {"group": name, "n": len(answers), "n_complete": len(sums)}
        row |= {"mean": sums.mean(), "sd": sums.std(), "positive_rate": (sums >= cuts[0]).mean()}
        rows.append(row | _columns("alpha", coefficient_alpha(answers)))
    return pd.DataFrame(rows)


def retest_frame(
    first: Sample, second: Sample, groups: Populations, cuts: FloatArray
) -> pd.DataFrame:
    rows = []
    for name, (before, after) in _by_group(groups, first, second):
        found = retest_agreement(before.sum(axis=1), after.sum(axis=1), cuts)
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


def _by_group(groups: Populations, *samples: Sample) -> Iterator[tuple[str, list[FloatArray]]]:
    """Each group's answers to its items; and everyone's, if the groups took the same items."""
    for name, group in groups.items():
        yield name, [sample.answers(name, group.items) for sample in samples]
    if len(groups) > 1 and len({group.items.names for group in groups.values()}) == 1:
        yield EVERYONE, [sample.item_scores for sample in samples]


def _columns(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}

"""What the responses show with no model: reliability, and agreement with a retest."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from simstudy.applied.calibration_sample import Sample
from simstudy.applied.calibration_tables import Populations
from simstudy.arrays import FloatArray
from simstudy.consistency.intervals import Estimate
from simstudy.consistency.observed import coefficient_alpha, retest_agreement
from simstudy.errors import InputError
from simstudy.files.cells import Names, key, listing
from simstudy.files.parameters import EVERYONE
from simstudy.files.responses import read_responses
from simstudy.files.sheet import Sheet

_MOST_ANSWERS = 11  # a column with more values, all different, is no item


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


def read_retest(
    sheet: Sheet, first_sheet: Sheet, first: Sample, id: str | None, missing: Names | float
) -> Sample:
    """The second administration, recoded as the first was and in the order of its people."""
    if id is None:
        _check_same_rows(first_sheet, sheet)
    earlier = first.responses
    later = read_responses(sheet, items=earlier.items, id=id, missing=missing)
    scores = later.item_scores()
    for name, total in earlier.reversed_from.items():
        scores[:, earlier.items.index(name)] = total - scores[:, earlier.items.index(name)]
    scale = np.concatenate(earlier.scores)
    if (outside := ((scores < scale.min()) | (scores > scale.max())).any(axis=0)).any():
        raise InputError(
            f"{sheet.source}: {listing(np.array(later.items)[outside])} have answers outside those "
            f"of {earlier.source}. Code both files alike, and name missing codes with --missing."
        )
    rows = pd.Index(later.persons).get_indexer(earlier.persons)
    return Sample(earlier, np.where(rows[:, None] >= 0, scores[rows], np.nan))


def _check_same_rows(first: Sheet, second: Sheet) -> None:
    """With no --id people are matched by row, so nothing may suggest another order."""
    advice = "Name the column that identifies people with --id."
    if first.positions[-1] != second.positions[-1]:
        raise InputError(
            f"{first.source} has {first.positions[-1]} rows and {second.source} has "
            f"{second.positions[-1]}, so they cannot be matched by row. {advice}"
        )
    for column in first.columns:
        identifies = len(set(column.labels)) == len(column.codes) > _MOST_ANSWERS
        if identifies and column.name in second:
            ours, theirs = (list(map(key, c.texts())) for c in (column, second[column.name]))
            if ours != theirs and len(set(ours) & set(theirs)) > len(ours) / 2:
                raise InputError(f"{column.place} is in another order in the retest. {advice}")


def _by_group(groups: Populations, *samples: Sample) -> Iterator[tuple[str, list[FloatArray]]]:
    """Each group's answers to its items; and everyone's, if the groups took the same items."""
    for name, group in groups.items():
        yield name, [sample.answers(name, group.items) for sample in samples]
    if len(groups) > 1 and len({group.items.names for group in groups.values()}) == 1:
        yield EVERYONE, [sample.item_scores for sample in samples]


def _columns(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}

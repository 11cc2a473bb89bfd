"""Items with their own slopes, by marginal maximum likelihood, for tests that are not Rasch."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from simstudy.arrays import BoolArray, IntArray
from simstudy.errors import InputError
from simstudy.irt import MISSING, Items
from simstudy.irt.calibration import Calibration, fit_invariant
from simstudy.irt.calibration.sample import Sample
from simstudy.irt.forms import NO_ITEM, Forms, Points, tally

MOST_TAKERS = 20_000
"""Of each item, in a calibration. A difficulty's SE is then about .02."""
_NEVER = 50.0  # SDs by which a score that nobody got lies out of reach
_MOST_TO_REFIT = 50  # items. On longer tests the usual correction of JML is as good


@dataclass(frozen=True)
class CalibrationRows:
    """The rows that a calibration uses."""

    points: Points
    weights: IntArray | None
    names: Sequence[str]

    @classmethod
    def sampled(
        cls,
        points: Points,
        forms: Forms,
        weights: IntArray | None,
        names: Sequence[str],
        most_takers: int = MOST_TAKERS,
    ) -> Self:
        """Everyone, or about `most_takers` of each item at random, and someone with each score."""
        # A person's chance is set by the item on their form that the fewest people took.
        taken = forms.items != NO_ITEM
        sizes = np.repeat(np.bincount(forms.of_person), forms.lengths)
        takers = np.bincount(forms.items[taken], sizes, points.shape[1])
        fewest = np.where(taken, takers[forms.items], np.inf).min(axis=1)
        chance = (most_takers / fewest)[forms.of_person]
        if chance.min() >= 1:
            return cls(points, weights, names)
        kept = np.random.default_rng(0).random(len(points)) < chance
        # Bring back one person for each score that the sample lost.
        n_scores = int(points.max()) + 1
        lost = (tally(points, n_scores)[1] > 0) & (tally(points[kept], n_scores)[1] == 0)
        for score, item in np.argwhere(lost):
            kept[(points[:, item] == score).argmax()] = True
        return cls(points[kept], None if weights is None else weights[kept], names)

    @property
    def n_scores(self) -> IntArray:
        """How many different scores each item shows."""
        return np.asarray((tally(self.points, int(self.points.max()) + 1)[1] > 0).sum(axis=0))

    def calibrate(self, models: np.ndarray, items: BoolArray) -> Calibration:
        """Some of the items, which must vary. `models` has one for every item."""
        points = self.points[:, items]
        scores = np.where(points == MISSING, np.float32("nan"), points)
        names = np.array(self.names)[items].tolist()
        return fit_invariant(
            Sample.of(scores, models[items].tolist(), names, None, None, self.weights)
        )


def fit_marginal(responses: CalibrationRows, models: np.ndarray) -> tuple[Items, Calibration]:
    """Every item, and the calibration of those that vary. The others' one score is made certain."""
    varies = responses.n_scores > 1
    if varies.sum() < 3:
        raise InputError('Slopes need three items whose scores vary. Choose the model "rasch".')
    calibration = responses.calibrate(models, varies)
    score = responses.points.max(axis=0).clip(0)[:, None]
    certain = Items(
        "2pl",
        b=np.where(score > 0, -_NEVER, _NEVER),
        scores=np.hstack([0 * score, score.clip(1)]),
        names=responses.names,
    )
    return with_items(certain, calibration.items), calibration


def without_jml_bias(items: Items, points: Points, forms: Forms, weights: IntArray | None) -> Items:
    """JML spreads difficulties too far, and in a large sample a test of fit would find just that.

    They are drawn in by (J - 1) / J, or on a short test fitted again by marginal ML.
    """
    length = max(2, np.average(forms.lengths[forms.of_person], weights=weights))
    b = items.b * (length - 1) / length
    if len(items) <= _MOST_TO_REFIT:
        rows = CalibrationRows.sampled(points, forms, weights, items.names)
        complete = rows.n_scores == items.n_categories  # marginal ML has no step to an unseen score
        with suppress(InputError):
            if complete.sum() > 2:
                refitted = rows.calibrate(items.models, complete).items.b
                steps = np.s_[complete, : refitted.shape[1]]
                b[steps] = refitted + np.nanmedian(b[steps] - refitted)
    return items.replace(b=b)


def with_items(items: Items, others: Items) -> Items:
    """`items`, with `others` in place of those of the same name."""
    sources = {name: (own, at) for own in (items, others) for at, name in enumerate(own.names)}
    rows = [sources[name] for name in items.names]
    return Items(
        [own.models[at] for own, at in rows],
        a=[own.a[at] for own, at in rows],
        b=[own.b[at] for own, at in rows],
        c=[own.c[at] for own, at in rows],
        scores=[own.scores[at] for own, at in rows],
        names=items.names,
    )

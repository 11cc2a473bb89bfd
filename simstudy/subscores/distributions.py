"""Score distributions of many item sets, on many forms, at many abilities."""

import numpy as np
from numpy.typing import NDArray

from simstudy.arrays import FloatArray, IntArray
from simstudy.irt import Items, convolve_items
from simstudy.irt._kernels.exponential import exp
from simstudy.irt._kernels.jit import jit
from simstudy.irt.forms import NO_ITEM, group_by

ItemSets = NDArray[np.int32]
"""Several sets of each form's items, with shape (set, form, place), filled out with NO_ITEM."""

# The log of the largest factor by which a probability is tilted. Tails keep their relative accuracy
# down to this much above the smallest float: about 1e-220.
_MOST_TILT = 200.0


class ItemPool:
    """Items whose scores start at 0, of which nobody takes more than `longest`."""

    def __init__(self, items: Items, longest: int) -> None:
        self.items = items
        self.tops: IntArray = np.append(items.scores.max(axis=1), 0)  # NO_ITEM picks the 0
        self._is_plain = scores_are_categories(items)
        self.rasch_slope = 0.0  # for each point of score; 0 outside the Rasch family
        self.anchor_step = 0.0
        if items.is_rasch_family:
            self.rasch_slope = items.a[0] / (items.scores[0, 1] - items.scores[0, 0])
            most_points = self.tops.max() * max(1, longest)
            self.anchor_step = 2 * _MOST_TILT / (self.rasch_slope * most_points)

    def probabilities(self, theta: FloatArray) -> FloatArray:
        """With shape (score, item, ability), and a last item that always scores 0."""
        table = np.zeros((self.tops.max() + 1, len(self.tops), len(theta)))
        table[0, NO_ITEM] = 1
        by_category = self.items.probabilities(theta).T
        if self._is_plain:
            table[: len(by_category), :-1] = by_category
        else:
            for scores, probability in zip(self.items.scores.T, by_category, strict=True):
                table[scores, np.arange(len(scores))] += probability
        return table


class ScoreTable:
    """Gives any item set's distribution for some rows, each a form and an ability.

    In the Rasch family P(s | theta + d) is proportional to P(s | theta) exp(d s). So the recursion
    runs only at a few abilities, the anchors, and each row tilts the result of its nearest one.
    With other items each ability is its own anchor.
    """

    def __init__(self, pool: ItemPool, form: IntArray, theta: FloatArray) -> None:
        # `abilities` are those at which the recursion runs, and `column` is each row's.
        if pool.anchor_step:
            nearest = np.rint(theta / pool.anchor_step).astype(np.intp)
            first, column = group_by(nearest - nearest.min())
            abilities: FloatArray = pool.anchor_step * nearest[first].astype(float)
        else:
            abilities, first, column = np.unique(theta, return_index=True, return_inverse=True)
        self.anchor = column
        if form.any():  # each form needs anchors of its own
            first, self.anchor = group_by(form, column)
        self._form, self._column = form[first], column[first]
        self._tilt = pool.rasch_slope * (theta - abilities[column])
        self._table, self._tops = pool.probabilities(abilities), pool.tops

    def at_anchors(self, sets: ItemSets) -> FloatArray:
        """P(summed score), with shape (set, anchor, score). Row i has the anchor `anchor[i]`."""
        return convolve_sets(self._table, self._tops, sets, self._form, self._column)

    def weights(self, sets: ItemSets) -> FloatArray:
        """Proportional to P(summed score), with shape (set, row, score)."""
        return _tilted(self.at_anchors(sets), self.anchor, self._tilt)


def convolve_sets(
    table: FloatArray, tops: IntArray, sets: ItemSets, form: IntArray, column: IntArray
) -> FloatArray:
    """The recursion for rows that are each a form and a column of an `ItemPool`'s table.

    The result has shape (set, row, score).
    """
    picked, scores = _gather(table, tops, sets, form, column)
    return convolve_items(picked.T, scores).reshape(len(sets), len(form), -1)


def scores_are_categories(items: Items) -> bool:
    category = np.minimum(np.arange(items.scores.shape[1]), items.n_categories[:, None] - 1)
    return np.array_equal(items.scores, category)


@jit
def _tilted(at_anchors: FloatArray, anchor: IntArray, tilt: FloatArray) -> FloatArray:
    """For each set and row, its anchor's P(s) times exp(tilt s)."""
    n_sets, _, n_scores = at_anchors.shape
    weights, factors = np.empty((n_sets, len(anchor), n_scores)), np.empty(n_scores)
    for row in range(len(anchor)):
        for score in range(n_scores):
            factors[score] = exp(tilt[row] * score)
        for which in range(n_sets):
            own, tilted = at_anchors[which, anchor[row]], weights[which, row]
            for score in range(n_scores):
                tilted[score] = own[score] * factors[score]
    return weights


@jit
def _gather(
    table: FloatArray, tops: IntArray, sets: ItemSets, form: IntArray, column: IntArray
) -> tuple[FloatArray, IntArray]:
    """The probabilities (score, place, set x anchor) and scores (place, score) to convolve."""
    n_sets, n_forms, n_places = sets.shape
    picked = np.empty((len(table), n_places, n_sets * len(form)))
    scores = np.empty((n_places, len(table)), dtype=np.int64)
    for place in range(n_places):
        top = 0  # the highest score of any item in this place
        for which in range(n_sets):
            for own in range(n_forms):
                top = max(top, tops[sets[which, own, place]])
        for score in range(len(table)):
            scores[place, score] = min(score, top)
            for which in range(n_sets):
                row = picked[score, place, which * len(form) :]
                for anchor in range(len(form)):
                    item = sets[which, np.uint64(form[anchor]), place]
                    row[anchor] = table[score, item, np.uint64(column[anchor])]
    return picked, scores

"""Score distributions of many item sets, on many forms, at many abilities."""

import numpy as np

from simstudy.arrays import FloatArray, IntArray
from simstudy.irt import convolve_items
from simstudy.irt.forms import NO_ITEM, group_by
from simstudy.irt.jit import jit
from simstudy.subscores.sitting import ItemSets, Sitting, scores_are_categories

# The log of the largest factor by which a probability is tilted. Tails keep their relative accuracy
# down to this much above the smallest float: about 1e-220.
_MOST_TILT = 200.0


class ScoreTable:
    """Gives any item set's distribution for some rows, each a form and an ability.

    In the Rasch family P(s | theta + d) is proportional to P(s | theta) exp(d s). So the recursion
    runs only at a few abilities, the anchors, and each row tilts the result of its nearest one.
    With other items each ability is its own anchor.
    """

    def __init__(self, sitting: Sitting, form: IntArray, theta: FloatArray) -> None:
        items, slope = sitting.items, sitting.rasch_slope
        if slope:
            step = (
                2 * _MOST_TILT / (slope * sitting.tops.max() * max(1, sitting.forms.items.shape[1]))
            )
            nearest = np.rint(theta / step).astype(np.intp)
            first, column = group_by(nearest - nearest.min())
            abilities = step * nearest[first]
        else:
            abilities, column = np.unique(theta, return_inverse=True)
        self._tilt = slope * (theta - abilities[column])
        first, self.anchor = group_by(form, column)
        self._form, self._column = form[first], column[first]
        self._tops = np.append(sitting.tops, 0)

        # Shape (score, item, ability). The extra item, which NO_ITEM picks, always scores 0.
        self._table = np.zeros((self._tops.max() + 1, len(items) + 1, len(abilities)))
        self._table[0, NO_ITEM] = 1
        probabilities = items.probabilities(abilities).T
        if scores_are_categories(items):
            self._table[: len(probabilities), :-1] = probabilities
        else:
            for scores, probability in zip(items.scores.T, probabilities, strict=True):
                self._table[scores, np.arange(len(items))] += probability

    def at_anchors(self, sets: ItemSets) -> FloatArray:
        """P(summed score), with shape (set, anchor, score). Row i has the anchor `anchor[i]`."""
        picked, scores = _gather(self._table, self._tops, sets, self._form, self._column)
        return convolve_items(picked.T, scores).reshape(len(sets), len(self._form), -1)

    def weights(self, sets: ItemSets) -> FloatArray:
        """Proportional to P(summed score), with shape (set, row, score)."""
        weights = self.at_anchors(sets).take(self.anchor, axis=1)
        if self._tilt.any():
            weights *= np.exp(self._tilt[:, None] * np.arange(weights.shape[2]))
        return weights


class NodeTable:
    """The same for every form at every node of a quadrature."""

    def __init__(self, sitting: Sitting, nodes: FloatArray) -> None:
        self._sitting, self._shape = sitting, (len(sitting.forms), len(nodes))
        form, node = np.divmod(np.arange(len(sitting.forms) * len(nodes)), len(nodes))
        self._table = ScoreTable(sitting, form, nodes[node])

    def distribution(self, sets: ItemSets) -> FloatArray:
        """P(summed score), with shape (set, form, node, score)."""
        weights = self._table.weights(sets)
        weights *= 1 / (weights @ np.ones(weights.shape[2]))[:, :, None]
        return weights.reshape(len(sets), *self._shape, -1)

    def total_likelihood(self) -> FloatArray:
        """P(total | ability) with shape (score group, node), scaled so that each row peaks at 1."""
        forms, first = self._sitting.forms, self._sitting.score_groups[0]
        totals = self.distribution(forms.items[None])[0]
        likelihood = totals[forms.of_person[first], :, self._sitting.totals[first]] + 1e-300
        return np.asarray(likelihood / likelihood.max(axis=1, keepdims=True))


@jit
def _gather(
    table: FloatArray, tops: IntArray, sets: ItemSets, form: IntArray, column: IntArray
) -> tuple[FloatArray, IntArray]:
    """The probabilities (score, place, set x anchor) and scores (place, score) to convolve."""
    n_sets, n_forms, n_places = sets.shape
    picked = np.empty((len(table), n_places, n_sets * len(form)))
    scores = np.empty((n_places, len(table)), dtype=np.int64)
    for place in range(n_places):
        top = 0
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

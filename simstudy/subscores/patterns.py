"""Whether a person's answers are odd, given their score on every subscale.

The statistic is the log-likelihood of the pattern, as in lz (Drasgow, Levine & Williams, 1985).
But lz takes a real strength for misfit. So here each subscale's pattern is compared only with
others that have the same subscore (docs/methods.md).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.irt._kernels.jit import jit
from simstudy.irt.forms import NO_ITEM, Forms, Points, group_by, tally
from simstudy.irt.likelihood import log_table, sum_over_items
from simstudy.subscores.distributions import convolve_sets
from simstudy.subscores.sitting import Sitting

LEVEL = 0.01
_LOGITS = np.linspace(-7, 7, 57)  # from the middle item, at which a pattern may be judged
_STEP = 0.01
_TILTS = _STEP * np.arange(-2, 3)
# Differences that give the first three derivatives at 0 from a function's values at the tilts.
_DERIVATIVES = np.array([[1, -8, 0, 8, -1], [-1, 16, -30, 16, -1], [-6, 12, 0, -12, 6]]) / (
    12 * _STEP ** np.arange(1, 4)[:, None]
)
_LEAST_VARIANCE = 1e-6  # under which all patterns with this score are as likely as each other
_BLOCK_PEOPLE, _BLOCK_PLACES = 2**15, 2**19


@dataclass(frozen=True)
class PersonFit:
    """Standard normal scores, low where the answers are odd, and NaN where they cannot be."""

    by_subscale: NDArray[np.float32]
    """With shape (subscale, person)."""
    overall: NDArray[np.float32]

    def odd_overall(self, level: float = LEVEL) -> BoolArray:
        """The people whose answers to the whole test are odd."""
        return np.asarray(self.overall < special.ndtri(level))

    def odd(self, level: float = LEVEL) -> BoolArray:
        """Where the subscale's answers or the whole test's are odd, each at half the level."""
        return np.asarray(np.fmin(self.by_subscale, self.overall) < special.ndtri(level / 2))


def person_fit(sitting: Sitting, membership: BoolArray) -> PersonFit:
    """Everyone's fit within each subscale, and within all of them together."""
    # A part is the items that are in the same subscales. A strength in any subscale, even one that
    # overlaps others, changes only the parts' scores.
    parts, part_of = np.unique(membership, axis=1, return_inverse=True)
    wholes = np.vstack([parts, np.ones(parts.shape[1], dtype=bool)])
    items = sitting.items
    nodes = np.nanmedian(items.b) + _LOGITS / np.median(np.abs(items.a))
    table = sitting.pool.probabilities(nodes)
    members = [np.flatnonzero(part_of.ravel() == part) for part in range(parts.shape[1])]
    models = [
        _Part(table[:, [*own, NO_ITEM]], sitting.pool.tops[[*own, NO_ITEM]]) for own in members
    ]

    z = np.empty((len(wholes), len(sitting)), dtype=np.float32)
    for people in _blocks(sitting):
        points = sitting.points[people]
        sums = np.zeros((3, len(wholes), len(people)))
        for own, model, within in zip(members, models, wholes.T, strict=True):
            cumulants = model.cumulants(points.take(own, axis=1))
            for whole in np.flatnonzero(within):
                sums[:, whole] += cumulants
        z[:, people] = _normal_score(*sums)
    return PersonFit(z[:-1], z[-1])


class _Part:
    """Some items' probabilities, laid out (score, item, node) as `ItemPool` gives them."""

    def __init__(self, table: FloatArray, tops: IntArray) -> None:
        self.tops, self.n_nodes = tops, table.shape[2]
        self.logs = np.ascontiguousarray(log_table(table).T)
        self.tilted = (table[..., None] ** (1 + _TILTS)).reshape(*table.shape[:2], -1)
        expected = np.tensordot(np.arange(len(table)), table[:, :-1], 1)
        self.expected = np.tile(expected, (len(table), 1, 1))

    def cumulants(self, points: Points) -> FloatArray:
        """The log-likelihood less its mean, its variance and its third cumulant, given the score.

        With each probability raised to 1 + t, the recursion gives E[exp(t log-likelihood)] over
        the patterns with each score. The log of that has the cumulants as its derivatives.
        """
        forms, score = Forms.find(points), tally(points, 0)[0]
        if not forms.items.size:
            return np.zeros((3, len(points)))
        first, group = group_by(forms.of_person, score)
        form, score = forms.of_person[first], score[first]
        # A pattern is judged at the ability that expects its score. With Rasch items any would do.
        node = np.abs(sum_over_items(points[first], self.expected) - score[:, None]).argmin(axis=1)
        once, row = group_by(form, node)
        columns = (node[once, None] * len(_TILTS) + np.arange(len(_TILTS))).ravel()
        sums = convolve_sets(
            self.tilted, self.tops, forms.items[None], form[once].repeat(len(_TILTS)), columns
        ).reshape(len(once), len(_TILTS), -1)[row, :, score]
        known = sums.min(axis=1) > 0
        by_group = _DERIVATIVES @ np.log(np.where(known[:, None], sums, 1)).T
        found = by_group.take(group, axis=1)
        found[0] = (_log_likelihoods(points, self.logs, node[group]) - found[0]) * known[group]
        return np.asarray(found)


def _normal_score(excess: FloatArray, variance: FloatArray, third: FloatArray) -> FloatArray:
    """Wilson and Hilferty's cube root, which takes out the long tail of unlikely patterns."""
    sd = np.sqrt(np.where(variance > _LEAST_VARIANCE, variance, np.nan))
    skew = np.minimum(third / (sd * variance), -0.01)
    return np.asarray(6 / skew * (np.cbrt(1 + skew * excess / sd / 2) - 1) + skew / 6)


def _blocks(sitting: Sitting) -> list[IntArray]:
    """The people in order of form, in blocks that bound the memory."""
    forms = sitting.forms
    order = np.argsort(forms.of_person, kind="stable")
    places = np.minimum(np.bincount(forms.of_person), len(_LOGITS)) * forms.items.shape[1]
    block = np.cumsum(places)[forms.of_person[order]] // _BLOCK_PLACES
    block += np.arange(len(order)) // _BLOCK_PEOPLE
    return np.split(order, np.flatnonzero(np.diff(block)) + 1)


@jit
def _log_likelihoods(points: Points, logs: FloatArray, node: IntArray) -> FloatArray:
    """Each person's at their own node. `logs` is laid out (node, item, score)."""
    sums = np.empty(len(points))
    for person in range(len(points)):
        own, total = logs[node[person]], 0.0
        for item in range(points.shape[1]):
            if points[person, item] >= 0:
                total += own[item, np.uint8(points[person, item])]
        sums[person] = total
    return sums

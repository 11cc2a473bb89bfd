"""Blanks that a rule made: a skip rule, a routing test, a rule for stopping, an adaptive test.

Which items such people took gives away their other answers, so these would misfit by design.
Without the items that the rule governs, the rest is a test like any other.
"""

import numpy as np

from simstudy.arrays import BoolArray, FloatArray
from simstudy.irt.curves import TINY
from simstudy.irt.items import MISSING
from simstudy.irt.residuals import sums_by_pair
from simstudy.irt.takers import Takers

# What a rule does, in SDs between those who answered an item and those who did not. Weaker people's
# habit of leaving more blanks does less, and so does an item's place in a booklet.
_ROUTED_IN_ABILITY = 1.0
_ROUTED_IN_AN_ITEM = 0.6
_NARROWED = 0.8  # the takers' SD of ability over everyone's, as on the middle one of three routes
# In SDs between an item's takers and everyone.
_NEGLIGIBLE_IN_ABILITY = 0.1
_NEGLIGIBLE_IN_AN_ITEM = 0.015
_BEYOND_CHANCE = 5.0  # standard errors, since every pair of items is tested
_FEWEST = 5  # people on each side of a comparison
# Where rules are seen to govern this share of the items, the test is adaptive. Then they also
# govern, if too subtly to be seen, any item that was not given to nearly all.
_ADAPTIVE, _NEARLY_ALL = 0.25, 0.8


def selected_by_rule(group: Takers) -> tuple[BoolArray, BoolArray]:
    """The rows and the items to leave out, so that no rule's blanks remain.

    A rule that very few people met costs those people. Any other costs the items it governs.
    """
    blank = group.patterns == MISSING
    if not blank.any():
        return np.zeros(len(blank), dtype=bool), np.zeros(len(group.items), dtype=bool)
    shift = _shift_in_other_answers(group)
    items = _follow_ability(group, ~blank) | (shift > _NEGLIGIBLE_IN_AN_ITEM)
    if not items.any():
        return blank[:, shift > 0].any(axis=1), items
    items |= shift > 0
    if items.mean() > _ADAPTIVE:
        items |= group.n_answers < _NEARLY_ALL * group.counts.sum()
    return np.zeros(len(blank), dtype=bool), items


def _follow_ability(group: Takers, answered: BoolArray) -> BoolArray:
    """Which items went to people of one range of ability."""
    mean, variance = group.posterior_moments
    centred = mean - np.average(mean, weights=group.counts)
    squares = centred**2 + variance
    spread = np.average(squares, weights=group.counts)
    terms = np.array([np.ones(len(mean)), centred / np.sqrt(spread), squares / spread])
    n, total, total_of_squares = np.einsum("tp,pj->tj", terms * group.counts, answered)
    n = np.maximum(n, 1)
    shift = np.abs(total / n)
    sd = np.sqrt(np.maximum(total_of_squares / n - shift**2, 0))
    share_blank = 1 - n / group.counts.sum()
    chance = _BEYOND_CHANCE / np.sqrt(n) * np.sqrt(np.maximum(share_blank, 0))
    least_shift = np.maximum(_ROUTED_IN_ABILITY * share_blank, _NEGLIGIBLE_IN_ABILITY)
    is_shifted = shift > np.maximum(least_shift, chance)
    is_narrowed = sd < np.minimum(_NARROWED, 1 - chance / np.sqrt(2))
    return np.asarray(is_shifted | is_narrowed)


def _shift_in_other_answers(group: Takers) -> FloatArray:
    """For each item, how far its takers are from everyone in the answer that decides who takes it.

    That is in SDs of the answer's residuals, and is 0 if no answer decides.
    """
    n_items = len(group.items)
    examined, sums = sums_by_pair([group], [np.arange(n_items)], n_items)
    # Laid out (sum, deciding item, governed item).
    takers = sums[..., :3].transpose(2, 0, 1)
    everyone = takers.diagonal(axis1=1, axis2=2)[..., None]
    deciding, governed = np.nonzero(np.minimum(takers[0], everyone[0] - takers[0]) >= _FEWEST)
    takers, everyone = takers[:, deciding, governed], everyone[:, deciding, 0]

    _, mean, variance = _moments(everyone)
    n, means, variances = _moments(np.stack([takers, everyone - takers], axis=1))
    # A few surprising answers widen their own side's variance, and so do not pass for a rule.
    se = np.sqrt((np.maximum(variances, variance) / n).sum(axis=0))
    sd = np.sqrt(variance)
    decides = np.abs(means[0] - means[1]) > np.maximum(_ROUTED_IN_AN_ITEM * sd, _BEYOND_CHANCE * se)
    shift = np.zeros(n_items)
    np.maximum.at(shift, examined[governed[decides]], (np.abs(means[0] - mean) / sd)[decides])
    return shift


def _moments(sums: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The number, mean and variance of some values, from the sums of their powers 0, 1 and 2."""
    n, total, squares = sums
    return n, total / n, np.maximum(squares / n - (total / n) ** 2, TINY)

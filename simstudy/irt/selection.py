"""Whether the people who answered one set of items can stand for their whole group.

After a routing test or a skip rule they cannot: taken alone, their answers misfit by design.
"""

from dataclasses import replace

import numpy as np

from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.irt.curves import TINY
from simstudy.irt.takers import Takers

_NEGLIGIBLE_IN_ABILITY = 0.1  # SDs, or as a share of the SD
_NEGLIGIBLE_IN_AN_ITEM = 0.015  # SDs of its residuals
# The same SDs between these people and the item's other takers. An item's place in a booklet moves
# it by less, and a rule that acts on its answer by more.
_BY_RULE = 0.6
_BEYOND_CHANCE = 3.5  # standard errors


def are_selected(group: Takers, members: BoolArray, taken: IntArray) -> bool:
    """Whether these rows differ from all in ability, or in a `taken` item given ability."""
    if members.all():
        return False
    return _differ_in_ability(group, members) or _differ_in_an_item(group, members, taken)


def _differ_in_ability(group: Takers, members: BoolArray) -> bool:
    mean, variance = group.posterior_moments
    centre = np.average(mean, weights=group.counts)
    squares = (mean - centre) ** 2 + variance
    spread = np.average(squares, weights=group.counts)
    shifts = np.array([(mean - centre) / np.sqrt(spread), (squares / spread - 1) / 2])
    counts = group.counts[members]
    shift = np.average(shifts[:, members], weights=counts, axis=1)
    se = np.sqrt(np.average(shifts**2, weights=group.counts, axis=1) / counts.sum())
    return bool((np.abs(shift) > np.maximum(_NEGLIGIBLE_IN_ABILITY, _BEYOND_CHANCE * se)).any())


def _differ_in_an_item(group: Takers, members: BoolArray, taken: IntArray) -> bool:
    items, patterns = group.items[taken], group.patterns[members][:, taken]
    form = replace(group, items=items, patterns=patterns, counts=group.counts[members])
    expected = items.at_least(group.nodes).sum(axis=2).T
    n, total, _ = _residual_sums(form.expected_counts, expected)
    n_all, total_of_all, squares = _residual_sums(group.expected_counts[:, taken], expected)
    shift = (total / n - total_of_all / n_all) / np.sqrt(squares / n_all + TINY)
    se = np.sqrt(np.maximum(1 / n - 1 / n_all, 0))
    limits = [_BEYOND_CHANCE * se, _BY_RULE * (1 - n / n_all)]
    return bool((np.abs(shift) > np.max(limits, axis=0, initial=_NEGLIGIBLE_IN_AN_ITEM)).any())


def _residual_sums(counts: FloatArray, expected: FloatArray) -> FloatArray:
    """For each item, the sums of 1, the residual and its square, over people's posteriors."""
    residuals = np.arange(len(counts))[:, None, None] - expected
    return np.array([(counts * residuals**power).sum(axis=(0, 2)) for power in range(3)])

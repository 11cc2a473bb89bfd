"""Three answers to what a person's subscore should be, if the test measures one ability."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.errors import InputError
from simstudy.irt._kernels.jit import jit
from simstudy.irt.forms import NO_ITEM, listed, sum_over
from simstudy.subscores.distributions import ItemSets, ScoreTable
from simstudy.subscores.prior import Prior
from simstudy.subscores.sitting import Sitting


class Expectation(NamedTuple):
    """`weights(sets)` is proportional to P(subscore), with shape (set, group of people, score).

    People who are not `judged`, as with a zero or perfect total, are never flagged.
    """

    group: IntArray
    judged: BoolArray
    weights: Callable[[ItemSets], FloatArray]


Rule = Callable[[Sitting], Expectation]


def point_rule(sitting: Sitting, standard: float | None = None) -> Expectation:
    """The paper's rule: the distribution at the person's ML ability, or at a fixed `standard`."""
    if standard is None:
        _, group, table = sitting.at_own_ability
        return Expectation(group, np.isfinite(sitting.abilities), table.weights)
    forms = sitting.forms
    table = ScoreTable(sitting.pool, np.arange(len(forms)), np.full(len(forms), standard))
    return Expectation(forms.of_person, np.full(len(sitting), True), table.weights)


def posterior_rule(sitting: Sitting, prior: Prior) -> Expectation:
    """The distribution averaged over the posterior of ability, given the total score."""
    forms, totals = sitting.forms, sitting.totals
    first, group = sitting.score_groups
    table = prior.table_for(sitting)
    posterior = table.likelihood * prior.density(table.nodes)
    starts = np.searchsorted(forms.of_person[first], np.arange(len(forms) + 1))

    def weights(sets: ItemSets) -> FloatArray:
        at_nodes = table.distribution(sets)
        mixed = np.empty((len(sets), len(first), at_nodes.shape[-1]))
        for form, (start, end) in enumerate(pairwise(starts)):
            np.matmul(posterior[start:end], at_nodes[:, form], out=mixed[:, start:end])
        return mixed

    perfect = sum_over(forms.items, sitting.pool.tops)[forms.of_person]
    return Expectation(group, (totals > 0) & (totals < perfect), weights)


def exact_rule(sitting: Sitting) -> Expectation:
    """The distribution given the total r, which under the Rasch model is free of ability.

    P(s | r) is proportional to f(s) g(r - s), where f and g are the score distributions of the
    subscale and of the other items, both at any one ability.
    """
    items, forms = sitting.items, sitting.forms
    if not sitting.pool.rasch_slope:
        raise InputError(
            "The exact rule needs Rasch or partial credit items with one common slope, because "
            "only then does the total hold all that is known of ability. Use the point rule or "
            "the posterior rule with these items."
        )
    # Far from a total's own ML ability, f g would underflow.
    first, group, table = sitting.at_own_ability
    judged, total = np.isfinite(sitting.abilities), sitting.totals[first]
    each_form = np.arange(len(forms))[:, None]

    def weights(sets: ItemSets) -> FloatArray:
        # For each set and form, mark the items outside the set.
        other = np.ones((len(sets), len(forms), len(items) + 1), dtype=bool)
        other[np.arange(len(sets))[:, None, None], each_form, sets] = False
        other[..., NO_ITEM] = False
        other_sets = listed(forms.items, other[:, each_form, forms.items])
        f, g = table.at_anchors(sets), table.at_anchors(other_sets)
        return _given_total(f, g, table.anchor, total)

    return Expectation(group, judged, weights)


@jit
def _given_total(f: FloatArray, g: FloatArray, anchor: IntArray, total: IntArray) -> FloatArray:
    """f(s) g(r - s) for each row's total r, with shape (set, row, s)."""
    joint = np.zeros((len(f), len(total), f.shape[2]))
    for which in range(len(f)):
        for row in range(len(total)):
            own, rest, r = f[which, anchor[row]], g[which, anchor[row]], total[row]
            for s in range(max(0, r + 1 - len(rest)), min(r + 1, len(own))):
                joint[which, row, np.uint64(s)] = own[np.uint64(s)] * rest[np.uint64(r - s)]
    return joint

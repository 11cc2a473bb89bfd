"""Indices built on an answer less its expectation: infit, outfit, Yen's (1984) Q3, and lz.

Answers are categories from 0. `places` gives each group's items their positions among all items.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.irt.items import MISSING, Items
from simstudy.irt.likelihood import log_table
from simstudy.irt.takers import Takers

EXCESS_THAT_MATTERS = 0.2  # of a Q3 over the mean of all pairs
_LEVEL = 0.05  # over all pairs
_FEWEST_FOR_A_PAIR = 20
_MOST_ITEMS = 3000  # whose pairs are examined: those that the most people took
_BLOCK = 1024  # people
_LEAST_VARIANCE = 1e-9  # under which an answer is certain, and says nothing about fit


class ItemPairs(NamedTuple):
    """A value for each pair of items that enough people took, the highest Q3 first."""

    first: IntArray
    second: IntArray
    n: IntArray
    q3: FloatArray
    excess: FloatArray
    """Over the mean Q3, which is negative because ability is estimated from the same answers."""
    matters: BoolArray
    """Whether the dependence is both large and beyond doubt."""


def mean_squares(
    groups: Sequence[Takers], places: Sequence[IntArray], n_items: int
) -> tuple[FloatArray, FloatArray]:
    """Infit and outfit. Over each person's posterior, both average 1 on a test of any length."""
    sums = np.zeros((4, n_items))
    for group, place in zip(groups, places, strict=True):
        if group.abilities is None:
            theta, counts = group.nodes, group.expected_counts
            sums[:, place] += _square_sums(group.items, theta, counts)
            continue
        for rows, taken, theta in _blocks(group):
            items, answers = group.items[taken], group.patterns[rows][:, taken]
            given = np.arange(items.scores.shape[1])[:, None, None] == answers.T
            sums[:, place[taken]] += _square_sums(items, theta, given * group.counts[rows])
    squares, variance, standardised, n = sums
    unknown = n < 0.5
    n[unknown] = variance[unknown] = np.nan
    return squares / variance, standardised / n


def _square_sums(items: Items, theta: FloatArray, counts: FloatArray) -> FloatArray:
    """Each item's sums for `mean_squares`, from people laid out (category, item, ability)."""
    table = items.probabilities(theta).T
    categories = np.arange(len(table), dtype=float)
    squared = (categories[:, None, None] - np.tensordot(categories, table, 1)) ** 2
    variance = (table * squared).sum(axis=0)
    uncertain = variance > _LEAST_VARIANCE
    people, squares = counts.sum(axis=0) * uncertain, (counts * squared).sum(axis=0) * uncertain
    terms = [squares, people * variance, squares / np.maximum(variance, _LEAST_VARIANCE), people]
    return np.array([term.sum(axis=1) for term in terms])


def sums_by_pair(
    groups: Sequence[Takers], places: Sequence[IntArray], n_items: int
) -> tuple[IntArray, FloatArray]:
    """The items that are examined, and their `_pair_sums`, laid out (item, item, sum)."""
    takers = np.zeros(n_items)
    for group, place in zip(groups, places, strict=True):
        takers[place] += group.n_answers
    chosen = np.sort(np.argsort(-takers, kind="stable")[:_MOST_ITEMS])
    chosen = chosen[takers[chosen] >= _FEWEST_FOR_A_PAIR]
    slot = np.full(n_items, -1)
    slot[chosen] = range(len(chosen))

    sums = np.zeros((len(chosen), len(chosen), 5))
    for group, place in zip(groups, places, strict=True):
        for rows, taken, theta in _blocks(group):
            taken = taken[slot[place[taken]] >= 0]
            if len(taken) > 1:
                answers, at = group.patterns[rows][:, taken], slot[place[taken]]
                expected = group.items[taken].at_least(theta).sum(axis=2)
                sums[at[:, None], at] += _pair_sums(answers, expected, group.counts[rows])
    return chosen, sums


def q3(groups: Sequence[Takers], places: Sequence[IntArray], n_items: int) -> ItemPairs:
    """The correlation of two items' residuals, among the people who took both."""
    chosen, sums = sums_by_pair(groups, places, n_items)
    first, second = np.nonzero(np.triu(sums[..., 0] >= _FEWEST_FOR_A_PAIR, 1))
    n, sum_1, squares_1, products, squared_products = sums[first, second].T
    sum_2, squares_2 = sums[second, first, 1:3].T
    covariance = products - sum_1 * sum_2 / n
    variances = np.array([squares_1 - sum_1**2 / n, squares_2 - sum_2**2 / n])
    varies = np.flatnonzero((variances > n * _LEAST_VARIANCE).all(axis=0))
    values = covariance[varies] / np.sqrt(variances[:, varies].prod(axis=0))
    order = np.argsort(-values, kind="stable")
    kept, values = varies[order], values[order]
    excess = values - values.sum() / max(len(values), 1)
    # A few people who endorse two rare items give a high Q3, and this standard error knows it.
    p = special.ndtr(-covariance[kept] / np.sqrt(squared_products[kept]))
    matters = (excess >= EXCESS_THAT_MATTERS) & (p * len(p) < _LEVEL)
    sizes = n[kept].round().astype(np.int64)
    return ItemPairs(chosen[first[kept]], chosen[second[kept]], sizes, values, excess, matters)


def _pair_sums(answers: IntArray, expected: FloatArray, counts: FloatArray) -> FloatArray:
    """Over the people who took items i and j, the sums of 1, ri, ri², ri rj and (ri rj)²."""
    taken = answers != MISSING
    residuals = np.where(taken, answers - expected, 0)
    powers = [taken.astype(float), residuals, residuals**2]
    weighted = [power.T * counts for power in powers]
    took = powers[0][:, :1] if taken.all() else powers[0]
    sums = [left @ took for left in weighted] + [weighted[1] @ powers[1], weighted[2] @ powers[2]]
    return np.stack(np.broadcast_arrays(*sums), axis=2)


def lz(items: Items, responses: ArrayLike, theta: ArrayLike) -> FloatArray:
    """Each person's standardised log-likelihood at their ability (Drasgow et al., 1985).

    It assumes one ability, so a real strength lowers it. `subscores.person_fit` allows for those.
    """
    categories, table = items.categories(responses), items.probabilities(theta)
    logs, taken = log_table(table), categories != MISSING
    logs -= (table * logs).sum(axis=2, keepdims=True)
    own = np.take_along_axis(logs, categories[..., None], axis=2)[..., 0]
    variance = (table * logs**2).sum(axis=2).sum(axis=1, where=taken)
    with np.errstate(invalid="ignore"):
        return np.asarray(own.sum(axis=1, where=taken) / np.sqrt(variance))


def _blocks(group: Takers) -> Iterator[tuple[IntArray, IntArray, FloatArray]]:
    """Some rows with finite abilities, the items that any of them took, and those abilities."""
    theta = group.posterior_moments[0] if group.abilities is None else group.abilities
    form = group.forms.of_person
    # A form that many took has blocks of its own, which hold no blanks. The rest share theirs.
    kind = np.where(np.bincount(form)[form] >= _BLOCK // 8, form, -1)
    for own in np.unique(kind):
        members = np.flatnonzero((kind == own) & np.isfinite(theta))
        for start in range(0, len(members), _BLOCK):
            rows = members[start : start + _BLOCK]
            yield rows, np.flatnonzero((group.patterns[rows] != MISSING).any(axis=0)), theta[rows]

"""Calibrated items, and the people who took them."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from simstudy.arrays import FloatArray, IntArray
from simstudy.irt import MISSING, Items
from simstudy.irt._kernels.jit import jit, jit_in_any_order
from simstudy.irt.abilities import Abilities, abilities_from_categories
from simstudy.irt.forms import NO_ITEM, Forms, Points, group_by, tally
from simstudy.irt.jml import fit_jml
from simstudy.irt.takers import Takers
from simstudy.subscores.distributions import ItemPool, ItemSets, ScoreTable, scores_are_categories

# What one block of people may hold: item probabilities, and items on its forms.
_BLOCK_PROBABILITIES = 2**21
_BLOCK_ITEMS = 2**16
# With more people, abilities are rounded to this step, which moves a tail of .025 by under .0001.
_MOST_ABILITIES, _FINEST_STEP = 50_000, 2e-4


@dataclass(frozen=True)
class Sitting:
    """One administration of a test: its items, the points that people scored, and their abilities.

    Every item's scores start at 0 here. An ability that is not finite cannot be judged.
    """

    items: Items
    points: Points
    forms: Forms
    totals: IntArray
    abilities: FloatArray
    weights: IntArray | None = None
    """How many people each row stands for, if not one."""

    @classmethod
    def calibrated(cls, points: ArrayLike) -> Self:
        """With items and abilities from Rasch JML."""
        points = np.asarray(points, dtype=np.int8)
        forms = Forms.find(points)
        fit = fit_jml(points, forms)
        return cls(fit.items, points, forms, tally(points, 0)[0], fit.abilities)

    @classmethod
    def from_bank(cls, items: Items, points: ArrayLike, weights: IntArray | None = None) -> Self:
        """With each person's ML ability, given the items."""
        points = np.ascontiguousarray(points, dtype=np.int8)
        forms, totals = Forms.find(points), tally(points, 0)[0]
        if items.is_rasch_family:
            first, group = group_by(forms.of_person, totals)
            abilities = _ml_abilities(items, points[first]).theta[group]
        elif len(points) > _MOST_ABILITIES and _has_weighted_score(items):
            abilities = _abilities_by_weighted_score(items, points, forms)
        else:
            abilities = _ml_abilities(items, points).theta
        sitting = cls(items, points, forms, totals, abilities, weights)
        return sitting.rounded(_FINEST_STEP) if len(points) > _MOST_ABILITIES else sitting

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def counts(self) -> IntArray:
        """The people in each row."""
        return np.ones(len(self), dtype=np.int64) if self.weights is None else self.weights

    @property
    def n_people(self) -> int:
        return int(self.counts.sum())

    @property
    def form_sizes(self) -> IntArray:
        return np.bincount(self.forms.of_person, self.weights).astype(np.int64)

    def rounded(self, logits: float) -> Self:
        """With abilities in steps, so that people share work as they do in the Rasch family."""
        if self.pool.rasch_slope:
            return self
        # A power of two, so that rounding again changes nothing.
        step = 2.0 ** np.floor(np.log2(logits / np.median(np.abs(self.items.a))))
        return replace(self, abilities=step * np.rint(self.abilities / step))

    def one_each(self, people: IntArray) -> Self:
        """One person from each of these rows, as `sample` lists them."""
        return replace(self.of(people), weights=None)

    def of(self, people: IntArray) -> Self:
        return type(self)(
            self.items,
            self.points[people],
            self.forms.of(people),
            self.totals[people],
            self.abilities[people],
            None if self.weights is None else self.weights[people],
        )

    def blocks(self) -> Iterator[tuple[IntArray | slice, Self]]:
        """The people in blocks that bound the memory, with those who share their work together."""
        most_groups = max(64, _BLOCK_PROBABILITIES // self.items.scores.size)
        most_forms = max(1, _BLOCK_ITEMS // max(1, self.forms.items.shape[1]))
        if len(self) <= most_groups and len(self.forms) <= most_forms:
            yield slice(None), self
            return
        form = self.forms.of_person
        # Groups are numbered in order of form, so a new block starts when either limit is met.
        group = group_by(form, self.abilities)[1]
        block = group // most_groups + form // most_forms
        order = np.argsort(block, kind="stable")
        for people in np.split(order, np.flatnonzero(np.diff(block[order])) + 1):
            yield people, self.of(people)

    def sample(self, most_people: int, most_forms: int) -> IntArray:
        """Everyone if the limits allow, else people at even steps through the order of ability.

        A row is listed once for each person taken from it.
        """
        size = min(self.n_people, most_people if len(self.forms) <= most_forms else most_forms)
        ranks = (np.arange(size) + 0.5) * self.n_people / size
        order = self._by_ability
        return np.sort(order[np.searchsorted(np.cumsum(self.counts[order]), ranks, side="right")])

    @cached_property
    def _by_ability(self) -> IntArray:
        return np.argsort(self.abilities, kind="stable")

    def takers(self) -> Takers:
        """The people as item fit needs them. By custom, Rasch items go by ML abilities."""
        finite = self.abilities[np.isfinite(self.abilities)]
        mean = np.median(finite) if finite.size else np.nanmedian(self.items.b)
        sd = 1.5 / np.median(np.abs(self.items.a))  # only to place the nodes
        categories = _categories(self.items, self.points)
        takers = Takers.of(self.items, categories, self.counts, float(mean), sd)
        if self.pool.rasch_slope:
            answered = self.forms.lengths[self.forms.of_person] > 0
            takers = replace(takers, abilities=self.abilities[answered])
        return takers.with_own_distribution()

    def subscores(self, sets: ItemSets) -> IntArray:
        """Each person's points on each set of items, with shape (set, person)."""
        if len(self.forms) == 1 and self.points.flags.f_contiguous:  # as simulated responses are
            return _subscores_by_item(self.points.T, sets)
        return _subscores(self.points, self.forms.of_person, sets)

    @cached_property
    def score_groups(self) -> tuple[IntArray, IntArray]:
        """One person for each form and total, and each person's place among those."""
        return group_by(self.forms.of_person, self.totals)

    @cached_property
    def pool(self) -> ItemPool:
        return ItemPool(self.items, self.forms.items.shape[1])

    @cached_property
    def at_own_ability(self) -> tuple[IntArray, IntArray, ScoreTable]:
        """One person for each form and ability, everyone's place among those, and their table."""
        first, group = self.score_groups
        if not np.array_equal(self.abilities[first][group], self.abilities):
            first, group = group_by(self.forms.of_person, self.abilities)
        theta = np.where(np.isfinite(self.abilities[first]), self.abilities[first], 0.0)
        return first, group, ScoreTable(self.pool, self.forms.of_person[first], theta)


def _categories(items: Items, points: Points) -> Points:
    if scores_are_categories(items):
        return points
    return items.categories(np.where(points == MISSING, np.float32("nan"), points))


def _ml_abilities(items: Items, points: Points) -> Abilities:
    parts = np.array_split(_categories(items, points), 1 + len(points) // _MOST_ABILITIES)
    with ThreadPoolExecutor(2) as threads:
        found = threads.map(lambda part: abilities_from_categories(items, part, "ml"), parts)
    return Abilities(*np.hstack(list(found)))


def _has_weighted_score(items: Items) -> bool:
    """Whether the sum of slope times category holds all that the responses say about ability."""
    adjacent = items.is_partial_credit | (items.n_categories == 2)
    return bool(adjacent.all() and not items.c.any())


def _abilities_by_weighted_score(items: Items, points: Points, forms: Forms) -> FloatArray:
    """One person is estimated for all whose weighted scores nearly agree on a form.

    The rest follow by one Newton step, since ability rises by SE² for each unit of that score.
    """
    scores = _weighted_scores(_categories(items, points), items.a)
    width = np.abs(items.a).min() / 200  # so a perfect or zero score is in a group of its own
    first, group = group_by(forms.of_person, np.rint(scores / width))
    theta, se = _ml_abilities(items, points[first])
    rise = np.where(np.isfinite(theta), se**2, 0)
    return np.asarray(theta[group] + rise[group] * (scores - scores[first][group]))


@jit_in_any_order
def _weighted_scores(categories: Points, slopes: FloatArray) -> FloatArray:
    scores = np.empty(len(categories))
    for person in range(len(categories)):
        total = 0.0
        for item in range(len(slopes)):
            total += slopes[item] * max(categories[person, item], 0)
        scores[person] = total
    return scores


@jit
def _subscores(points: Points, form: IntArray, sets: ItemSets) -> IntArray:
    sums = np.empty((len(sets), len(points)), dtype=np.int64)
    for which in range(len(sets)):
        n = 0
        for person in range(len(points)):
            own = form[person]
            if person == 0 or own != form[person - 1]:
                n = 0
                while n < sets.shape[2] and sets[which, own, n] != NO_ITEM:
                    n += 1
            total = 0
            for place in range(n):
                total += points[person, np.uint32(sets[which, own, place])]
            sums[which, person] = total
    return sums


@jit
def _subscores_by_item(by_item: Points, sets: ItemSets) -> IntArray:
    """`_subscores` for one form, from points that are laid out (item, person)."""
    sums = np.zeros((len(sets), by_item.shape[1]), dtype=np.int32)
    for which in range(len(sets)):
        for item in sets[which, 0]:
            if item != NO_ITEM:
                for person in range(by_item.shape[1]):
                    sums[which, person] += by_item[item, person]
    return sums.astype(np.int64)

"""Observed against fitted moments: category proportions, and mean products of pairs of items."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.irt.calibration import Calibration
from simstudy.irt.calibration.layout import ParameterLayout
from simstudy.irt.calibration.marginal import Tables, tabulate
from simstudy.irt.likelihood import blocks

MOST_MOMENTS = 8200
"""Their covariance is a square matrix of this side: half a gigabyte, reached at about 125 items."""
FEWEST_COMPLETE = 50
_NEGLIGIBLE_GAP = 0.1  # SDs


class Residuals(NamedTuple):
    """Observed less fitted moments, summed over people."""

    values: FloatArray
    covariance: FloatArray
    derivatives: FloatArray
    """Of the fitted moments, laid out (moment, parameter)."""

    @property
    def df(self) -> int:
        return len(self.values) - len(self.derivatives.T)

    def whitened(self, *more: FloatArray) -> FloatArray:
        """The derivatives, any `more` columns, and last the values, in units of sampling error."""
        root = linalg.cholesky(self.covariance.T, overwrite_a=True, check_finite=False)
        system = np.column_stack([self.derivatives, *more, self.values])
        return np.asarray(linalg.solve_triangular(root, system, trans="T", check_finite=False))


class Moments:
    """The moments of one group's members who answered all of its items."""

    def __init__(self, layout: ParameterLayout, tables: Tables, group: int) -> None:
        self.layout, self.tables = layout, tables
        self.columns = np.flatnonzero(layout.used[group] & ~layout.constant)
        self.group_column = len(layout.columns) + group
        members = layout.sample.group == group
        patterns = layout.patterns[np.ix_(members, self.columns)]
        complete = (patterns >= 0).all(axis=1)
        self.has_blanks = not complete.all()
        self.patterns = patterns[complete]
        self.frequency = layout.sample.frequency[members][complete]
        self.n = float(self.frequency.sum())

        self.weights = tables.probabilities[0, self.group_column]
        self.item, step = np.nonzero(layout.tally[self.columns, 1:])
        self.category = step + 1
        self.left, self.right = np.triu_indices(len(self.columns), 1)
        self.size = len(self.item) + len(self.left)
        self.table = tables.probabilities[:, self.columns]
        self.values = np.arange(len(self.table), dtype=float)
        self.mean = np.tensordot(self.values, self.table, 1)
        self.variance = np.tensordot(self.values**2, self.table, 1) - self.mean**2

    @property
    def keys(self) -> IntArray:
        """A number for each moment that is the same in every group.

        With J items, the pair of items i and j has i J + j. A category has a negative number.
        """
        items, n_items = self.layout.item[self.columns], len(self.layout.sample.names)
        pairs = items[self.left] * n_items + items[self.right]
        return np.asarray(np.r_[items[self.item] - self.category * n_items, pairs])

    @cached_property
    def observed(self) -> tuple[FloatArray, FloatArray]:
        """Proportions laid out (category, item), and the mean products of all pairs."""
        proportions = np.zeros(self.table.shape[:2])
        products = np.zeros((len(self.columns),) * 2)
        for block in blocks(*self.patterns.shape):
            answers, share = self.patterns[block].astype(float), self.frequency[block] / self.n
            products += answers.T * share @ answers
            proportions += [share @ (answers == value) for value in self.values]
        return proportions, products

    @property
    def is_selected(self) -> bool:
        """Whether leaving out those with blanks has moved the mean total, as skipping rules do."""
        if not (self.n and self.has_blanks):
            return False
        gap = (self.values @ self.observed[0]).sum() - (self.mean @ self.weights).sum()
        sd = np.sqrt(self.item_covariances()[1].sum())
        return bool(abs(gap) > sd * max(_NEGLIGIBLE_GAP, 3 / np.sqrt(self.n)))

    def item_covariances(self) -> FloatArray:
        """The observed matrix and the fitted one."""
        proportions, products = self.observed
        fitted = self.mean * self.weights @ self.mean.T + np.diag(self.variance @ self.weights)
        means = np.stack([self.values @ proportions, self.mean @ self.weights])
        return np.asarray(np.stack([products, fitted]) - means[:, :, None] * means[:, None])

    def residuals(self) -> Residuals:
        """With derivatives in all the layout's values, flattened."""
        given = np.vstack(
            [self.table[self.category, self.item], self.mean[self.left] * self.mean[self.right]]
        )
        proportions, products = self.observed
        observed = np.r_[proportions[self.category, self.item], products[self.left, self.right]]
        parts = observed - given @ self.weights, self._covariance(given), self._derivatives(given)
        for part in parts:
            part *= self.n
        return Residuals(*parts)

    def _involving(self, item: int) -> tuple[IntArray, IntArray, FloatArray]:
        """The rows of an item's moments, its categories among them, and its partners' means."""
        own = np.flatnonzero(self.item == item)
        pairs = np.flatnonzero((self.left == item) | (self.right == item))
        partners = self.mean[self.left[pairs] + self.right[pairs] - item]
        return np.r_[own, len(self.item) + pairs], self.category[own], partners

    def _derivatives(self, given: FloatArray) -> FloatArray:
        scores = self.tables.scores
        derivatives = np.zeros((self.size, scores.shape[2], len(scores)))
        derivatives[:, self.group_column] = given * self.weights @ scores[:, 0, self.group_column].T
        for item, column in enumerate(self.columns):
            rows, categories, partners = self._involving(item)
            change = scores[:, :, column] * self.table[:, item] * self.weights
            derivatives[rows, column] = np.vstack(
                [change[:, categories].sum(axis=2).T, partners @ (self.values @ change).T]
            )
        return derivatives.reshape(self.size, -1)

    def _covariance(self, given: FloatArray) -> FloatArray:
        """Between abilities, plus within: there, two moments covary only through a shared item."""
        centred = (given - (given @ self.weights)[:, None]) * np.sqrt(self.weights)
        covariance: FloatArray = centred @ centred.T.copy()
        for item in range(len(self.columns)):
            rows, categories, partners = self._involving(item)
            p = self.table[categories, item]
            own = np.diag(p @ self.weights) - p * self.weights @ p.T
            cross = p * (categories[:, None] - self.mean[item]) * self.weights @ partners.T
            shared = partners * (self.variance[item] * self.weights) @ partners.T
            covariance[np.ix_(rows, rows)] += np.block([[own, cross], [cross.T, shared]])
        pairs = np.arange(len(self.item), self.size)
        both = self.variance * self.weights @ self.variance.T
        covariance[pairs, pairs] += both[self.left, self.right]
        return covariance


def group_moments(calibration: Calibration) -> list[Moments]:
    """Those of every group, or of none if the people with no blanks are too few or untypical."""
    layout, optimum = calibration.layout, calibration.optimum
    tables = tabulate(layout, optimum.values, optimum.nodes)
    groups = [Moments(layout, tables, group) for group in range(len(layout.used))]
    enough = sum(group.n for group in groups) >= min(calibration.n_persons, FEWEST_COMPLETE)
    return groups if enough and not any(group.is_selected for group in groups) else []


def allowed_for(layout: ParameterLayout) -> BoolArray:
    """The values that cost a degree of freedom. These moments hardly move with a shape's."""
    return layout.free & ~layout.is_height


def pooled_keys(groups: Sequence[Moments]) -> IntArray:
    return np.unique(np.concatenate([group.keys for group in groups]))


def pooled_residuals(groups: Sequence[Moments]) -> Residuals:
    """The groups' residuals added up, in the order of `pooled_keys`.

    The parameters are those of a single group: each moves its counterparts in all groups at once.
    """
    layout, keys = groups[0].layout, pooled_keys(groups)
    n_items, n_slots = len(layout.sample.names), layout.free.shape[1]
    values, covariance = np.zeros(len(keys)), np.zeros((len(keys),) * 2)
    derivatives = np.zeros((len(keys), n_items + 1, n_slots))
    free = np.zeros(derivatives.shape[1:], dtype=bool)
    free[n_items] = allowed_for(layout)[len(layout.columns)]
    for group in groups:
        own, rows = group.residuals(), np.searchsorted(keys, group.keys)
        items, columns = layout.item[group.columns], [*group.columns, group.group_column]
        values[rows] += own.values
        covariance[np.ix_(rows, rows)] += own.covariance
        by_column = own.derivatives.reshape(len(rows), -1, n_slots)[:, columns]
        derivatives[np.ix_(rows, np.append(items, n_items))] += by_column
        free[items] |= layout.free[group.columns]
    return Residuals(values, covariance, derivatives[:, free])

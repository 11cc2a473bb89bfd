"""S-X2: each item's answers among people with the same summed score, against the model's.

The statistic is Orlando and Thissen's (2000), as Kang and Chen (2008) extend it to more categories.
Scores here are sums of categories from 0. A table is laid out (summed score, category).
"""

from typing import NamedTuple

import numpy as np

from simstudy.arrays import FloatArray
from simstudy.irt._kernels.jit import jit
from simstudy.irt.curves import TINY
from simstudy.irt.items import Items
from simstudy.irt.likelihood import Patterns
from simstudy.irt.recursion import convolve_items

_LEAST_EXPECTED = 1.0
_BATCH = 12  # items that share one recursion over all the others


class ScoreFit(NamedTuple):
    """A value for each item. Those of several samples add up."""

    x2: FloatArray
    df: FloatArray
    """Before any is taken off for estimated parameters."""
    squared_gap: FloatArray
    """Observed less expected P(category >= k), squared and less what chance gives.

    It is averaged over k, and summed over people.
    """
    n: FloatArray


def score_fit(
    items: Items, patterns: Patterns, counts: FloatArray, nodes: FloatArray, weights: FloatArray
) -> ScoreFit:
    """For people who answered all of `items`, and whose abilities have `weights` on `nodes`."""
    chances = chances_given_score(items, nodes, weights)
    first_cell = patterns.sum(axis=1, dtype=np.intp) * chances.shape[2]
    tallies = [np.bincount(first_cell + own, counts, chances[0].size) for own in patterns.T]
    observed = np.array(tallies, dtype=float).reshape(chances.shape)
    cells = np.stack([observed, chances * observed.sum(axis=2, keepdims=True)], axis=3)
    x2, df = np.zeros((2, len(items)))
    for item, n in enumerate(items.n_categories.tolist()):
        # The lowest and the highest score leave an item no choice.
        x2[item], df[item] = _merged_x2(cells[item, 1:-1, :n].copy())
    gaps = _squared_gaps(observed, chances) / (items.n_categories - 1)
    return ScoreFit(x2, df, gaps, np.full(len(items), counts.sum()))


def chances_given_score(items: Items, nodes: FloatArray, weights: FloatArray) -> FloatArray:
    """P(category | summed score), laid out (item, score, category).

    It needs each item's rest score at each ability. That is the score on the rest of the item's
    batch plus the score outside the batch, so a long test takes few long recursions.
    """
    table = items.probabilities(nodes)
    width = table.shape[2]
    categories = np.minimum(np.arange(width), items.n_categories[:, None] - 1)
    n_scores = categories[:, -1].sum() + 1
    joint = np.zeros((len(items), width, n_scores + width))
    for start in range(0, len(items), _BATCH):
        batch = np.arange(start, min(start + _BATCH, len(items)))
        outside = convolve_items(np.delete(table, batch, 1), np.delete(categories, batch, 0))
        # A copy of the batch for each of its items, in which that item always scores 0.
        copies = np.repeat(table[None, :, batch], len(batch), axis=0)
        copies[batch - start, :, batch - start] = np.eye(width)[0]
        inside = convolve_items(copies.reshape(-1, len(batch), width), categories[batch])
        inside = inside.reshape(len(batch), len(nodes), -1)
        answering = table[:, batch].transpose(1, 2, 0) * weights
        by_rest = np.zeros((len(batch), width, n_scores))
        for score in range(inside.shape[2]):
            both = (answering * inside[:, None, :, score]).reshape(-1, len(nodes)) @ outside
            by_rest[..., score : score + outside.shape[1]] += both.reshape(len(batch), width, -1)
        for category in range(width):
            joint[batch, category, category : category + n_scores] = by_rest[:, category]
    joint = joint[..., :n_scores].transpose(0, 2, 1)
    return np.asarray(joint / np.maximum(joint.sum(axis=2, keepdims=True), TINY))


def _squared_gaps(observed: FloatArray, chances: FloatArray) -> FloatArray:
    n = observed.sum(axis=2, keepdims=True)
    below = np.cumsum(chances, axis=2)
    excess = (np.cumsum(observed, axis=2) - n * below) ** 2 - n * below * (1 - below)
    return np.asarray((excess / np.maximum(n, 1)).sum(axis=(1, 2)))


@jit
def _merged_x2(cells: FloatArray) -> tuple[float, int]:
    """Pearson's X2 and its df. `cells` is one item's observed and expected table, on a last axis.

    Scores are merged first, and then the categories within each score.
    """
    n_rows = _merge_sparse_scores(cells)
    x2, df = 0.0, 0
    for row in range(n_rows):
        own, n = cells[row], cells.shape[1]
        while n > 1:
            rarest = 0
            for at in range(n):
                if own[at, 1] < own[rarest, 1]:
                    rarest = at
            if own[rarest, 1] >= _LEAST_EXPECTED:
                break
            down = rarest == n - 1 or (rarest > 0 and own[rarest - 1, 1] <= own[rarest + 1, 1])
            n = _join(own, n, rarest - down)
        if n > 1:
            for at in range(n):
                x2 += (own[at, 0] - own[at, 1]) ** 2 / own[at, 1]
            df += n - 1
    return x2, df


@jit
def _merge_sparse_scores(cells: FloatArray) -> int:
    """Merge rows in place, and return how many are left."""
    n_scores, n_categories, _ = cells.shape
    rows = cells.reshape(n_scores, 2 * n_categories)
    # A score too near an end to allow every category joins the nearest one that allows them all.
    # A lone person joins the next score, or at the top the one below.
    reach, n = n_categories - 2, 0
    for score in range(n_scores):
        is_new = score == 0 or (reach < score < n_scores - reach and _size(cells[n - 1]) > 1)
        n += is_new
        for place in range(2 * n_categories):
            rows[n - 1, place] = rows[score, place] + (0.0 if is_new else rows[n - 1, place])
    if n > 1 and _size(cells[n - 1]) <= 1:
        n = _join(rows, n, n - 2)
    # A row that cannot be split into two sides that expect enough joins its smaller neighbour.
    at = 0
    while at < n and n > 1:
        if _can_split(cells[at]):
            at += 1
        else:
            down = at == n - 1 or (at > 0 and _size(cells[at - 1]) <= _size(cells[at + 1]))
            n = _join(rows, n, at - down)
    return n


@jit
def _size(row: FloatArray) -> float:
    people = 0.0
    for category in range(len(row)):
        people += row[category, 0]
    return people


@jit
def _can_split(row: FloatArray) -> bool:
    below, people = 0.0, _size(row)
    for category in range(len(row)):
        below += row[category, 1]
        if _LEAST_EXPECTED <= below <= people - _LEAST_EXPECTED:
            return True
    return False


@jit
def _join(rows: FloatArray, n: int, first: int) -> int:
    """Make one row of `first` and the next, among the `n` in use. Return how many are left."""
    for place in range(rows.shape[1]):
        rows[first, place] += rows[first + 1, place]
        for row in range(first + 1, n - 1):
            rows[row, place] = rows[row + 1, place]
    return n - 1

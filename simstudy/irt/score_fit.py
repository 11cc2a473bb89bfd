"""S-X2: each item's answers among people with the same summed score, against the model's.

The statistic is Orlando and Thissen's (2000), as Kang and Chen (2008) extend it to more categories.
Scores here are sums of categories from 0. A table is laid out (summed score, category).
"""

import operator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from simstudy.arrays import FloatArray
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
    expected = chances * observed.sum(axis=2, keepdims=True)
    x2, df = np.zeros((2, len(items)))
    for item, n in enumerate(items.n_categories.tolist()):
        # The lowest and the highest score leave an item no choice.
        x2[item], df[item] = _merged_x2(observed[item, 1:-1, :n], expected[item, 1:-1, :n])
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


def _merged_x2(observed: FloatArray, expected: FloatArray) -> tuple[float, int]:
    """Pearson's X2 and its df, from one item's tables. Categories merge within each score."""
    starts = _score_groups(observed.sum(axis=1), expected)
    x2, df = 0.0, 0
    tables = (np.add.reduceat(table, starts).tolist() for table in (observed, expected))
    for found, due in zip(*tables, strict=True):
        while len(due) > 1 and min(due) < _LEAST_EXPECTED:
            at = due.index(min(due))
            into = _smaller_neighbour(due, at)
            for counts in (found, due):
                counts[into] += counts[at]
                del counts[at]
        if len(due) > 1:
            x2 += sum((o - e) ** 2 / e for o, e in zip(found, due, strict=True))
            df += len(due) - 1
    return x2, df


def _score_groups(sizes: FloatArray, expected: FloatArray) -> list[int]:
    """The first of each run of scores that are taken together."""
    # A score too near an end to allow every category joins the nearest one that allows them all.
    reach = expected.shape[1] - 2
    edges = [0, *range(reach + 1, len(sizes) - reach), len(sizes)]
    people = [0.0, *np.cumsum(sizes).tolist()]
    # A lone person joins the next score, or at the top the one below.
    kept = [0]
    for edge in edges[1:]:
        if people[edge] - people[kept[-1]] > 1:
            kept.append(edge)
    edges = [*(kept[:-1] or [0]), len(sizes)]
    # A run that cannot be split into two sides that expect enough joins its smaller neighbour.
    below = np.vstack([0 * expected[0], expected.cumsum(axis=0)]).cumsum(axis=1).tolist()
    at = 0
    while at < len(edges) - 1 and len(edges) > 2:
        *sides, total = map(operator.sub, below[edges[at + 1]], below[edges[at]])
        if any(_LEAST_EXPECTED <= side <= total - _LEAST_EXPECTED for side in sides):
            at += 1
        else:
            runs = [people[end] - people[start] for start, end in pairwise(edges)]
            del edges[max(at, _smaller_neighbour(runs, at))]
    return edges[:-1]


def _smaller_neighbour(sizes: list[float], at: int) -> int:
    if at == len(sizes) - 1 or (at > 0 and sizes[at - 1] <= sizes[at + 1]):
        return at - 1
    return at + 1

"""S-X2: each item's answers among people of like ability, against the model's.

For people who answered every item, the statistic is Orlando and Thissen's (2000), as Kang and Chen
(2008) extend it to more categories: it groups them by their sum of categories, counted from 0.
People with blanks have no score in common, and are grouped by what their other answers say of their
ability. A table is laid out (item, score or band of ability, category).
"""

from typing import NamedTuple

import numpy as np

from simstudy.arrays import FloatArray, IntArray
from simstudy.irt._kernels.jit import jit
from simstudy.irt._kernels.vectors import dot
from simstudy.irt.curves import TINY
from simstudy.irt.items import MISSING, Items
from simstudy.irt.likelihood import Patterns
from simstudy.irt.recursion import convolve_items
from simstudy.irt.takers import Takers

_LEAST_EXPECTED = 1.0
_BAND_EDGES = np.linspace(-2, 2, 11)  # in SDs of the EAP abilities
_LEAST_CHANCE = 1e-60  # to divide by: far above the floor under a posterior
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


def fit_by_score(group: Takers) -> ScoreFit:
    """For people who answered every item."""
    chances = chances_given_score(group.items, group.nodes, group.weights)
    observed = np.zeros(chances.shape)
    _tally_by_score(group.patterns, group.counts, observed)
    expected = chances * observed.sum(axis=2, keepdims=True)
    return _compare(observed, expected, group.items.n_categories, by_score=True)


def fit_by_other_answers(group: Takers) -> ScoreFit:
    """For people who answered any of the items."""
    return _compare(*tables_given_other_answers(group), group.items.n_categories, by_score=False)


def tables_given_other_answers(group: Takers) -> tuple[FloatArray, FloatArray]:
    """The observed and expected tables, by band of the EAP ability from a person's other answers.

    Each person adds their own P(category | other answers) to the expected table.
    """
    eap = group.posterior_moments[0]
    mean = np.average(eap, weights=group.counts)
    edges = mean + _BAND_EDGES * np.sqrt(np.average((eap - mean) ** 2, weights=group.counts))
    table = np.ascontiguousarray(group.items.probabilities(group.nodes).transpose(1, 2, 0))
    reciprocals = 1 / np.maximum(table, _LEAST_CHANCE)
    observed, expected = np.zeros((2, len(table), len(edges) + 1, table.shape[1]))
    for block, posteriors in group.posteriors():
        people = np.ascontiguousarray(group.patterns[block]), group.counts[block], posteriors
        _tally_by_band(*people, table, reciprocals, group.nodes, edges, observed, expected)
    return observed, expected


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


@jit
def _tally_by_score(patterns: Patterns, counts: FloatArray, observed: FloatArray) -> None:
    n_people, n_items = patterns.shape
    for person in range(n_people):
        score = 0
        for item in range(n_items):
            score += patterns[person, item]
        for item in range(n_items):
            observed[item, score, patterns[person, item]] += counts[person]


@jit
def _tally_by_band(
    patterns: Patterns,
    counts: FloatArray,
    posteriors: FloatArray,
    table: FloatArray,
    reciprocals: FloatArray,
    nodes: FloatArray,
    edges: FloatArray,
    observed: FloatArray,
    expected: FloatArray,
) -> None:
    """`table` holds the probabilities, laid out (item, category, node)."""
    n_items, n_categories, n_nodes = table.shape
    others, chances = np.empty(n_nodes), np.empty(n_categories)
    for person in range(len(patterns)):
        for item in range(n_items):
            answer = patterns[person, item]
            if answer == MISSING:
                continue
            # Dividing this answer out of the posterior leaves the posterior given the others.
            for node in range(n_nodes):
                others[node] = posteriors[person, node] * reciprocals[item, answer, node]
            total = 0.0
            for category in range(n_categories):
                chances[category] = dot(others, table[item, category])
                total += chances[category]
            ability, band = dot(others, nodes) / total, 0
            for edge in edges:
                band += ability > edge
            observed[item, band, answer] += counts[person]
            for category in range(n_categories):
                expected[item, band, category] += counts[person] * chances[category] / total


def _compare(
    observed: FloatArray, expected: FloatArray, n_categories: IntArray, by_score: bool
) -> ScoreFit:
    cells = np.stack([observed, expected], axis=3)
    if by_score:
        cells = cells[:, 1:-1]  # the lowest and the highest score leave an item no choice
    x2, df = np.zeros((2, len(cells)))
    for item, n in enumerate(n_categories.tolist()):
        x2[item], df[item] = _merged_x2(cells[item, :, :n].copy(), n - 2 if by_score else 0)
    gaps = _squared_gaps(observed, expected) / (n_categories - 1)
    return ScoreFit(x2, df, gaps, observed.sum(axis=(1, 2)))


def _squared_gaps(observed: FloatArray, expected: FloatArray) -> FloatArray:
    seen, due = np.cumsum(observed, axis=2), np.cumsum(expected, axis=2)
    n = seen[..., -1:]
    excess = (seen - due) ** 2 - due * (1 - due / np.maximum(n, TINY))
    return np.asarray((excess / np.maximum(n, 1)).sum(axis=(1, 2)))


@jit
def _merged_x2(cells: FloatArray, reach: int) -> tuple[float, int]:
    """Pearson's X2 and its df. `cells` is one item's observed and expected table, on a last axis.

    Rows are merged first, and then the categories within each row. The `reach` rows at each end
    are scores that do not allow every category.
    """
    n_rows = _merge_sparse_scores(cells, reach)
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
def _merge_sparse_scores(cells: FloatArray, reach: int) -> int:
    """Merge rows in place, and return how many are left."""
    n_scores, n_categories, _ = cells.shape
    rows = cells.reshape(n_scores, 2 * n_categories)
    # A score too near an end to allow every category joins the nearest one that allows them all.
    # A lone person joins the next score, or at the top the one below.
    n = 0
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

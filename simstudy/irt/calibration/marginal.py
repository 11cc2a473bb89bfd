"""The marginal likelihood of a layout's values, with its first and second derivatives."""

from typing import NamedTuple

import numpy as np

from simstudy.arrays import BoolArray, FloatArray
from simstudy.irt import curves
from simstudy.irt._kernels.jit import jit
from simstudy.irt._kernels.vectors import dot
from simstudy.irt.calibration.graded import fill_graded
from simstudy.irt.calibration.layout import ParameterLayout, Part
from simstudy.irt.likelihood import (
    add_counts,
    blocks,
    e_step,
    log_table,
    posterior,
    sum_over_items,
    zero_table,
)


class Tables(NamedTuple):
    """Every column's curves on a grid of abilities, and their slopes in its values."""

    probabilities: FloatArray
    """Laid out (category, column, node)."""
    scores: FloatArray
    """d log probability / d value, laid out (slot, category, column, node)."""


class Point(NamedTuple):
    """The E-step at some values. The objective is the log-likelihood less the penalty."""

    values: FloatArray
    log_likelihood: float
    objective: float
    gradient: FloatArray
    counts: FloatArray
    scores: FloatArray


def tabulate(layout: ParameterLayout, values: FloatArray, nodes: FloatArray) -> Tables:
    a, d, c, mean, sd = layout.split(values)
    n_items, n_steps = d.shape
    probabilities = np.zeros((n_steps + 1, len(values), len(nodes)))
    scores = np.zeros((values.shape[1], *probabilities.shape))

    if layout.credit.any() or layout.guesses.any():
        logits = a[:, None] * nodes + np.ascontiguousarray(d.T)[..., None]
        table = curves.probabilities(logits, c[:, None], layout.credit)
        by_step = curves.log_derivatives(logits, c[:, None], layout.credit, table)
        probabilities[:, :n_items] = table
        scores[1 : 1 + n_steps, :, :n_items] = by_step
        scores[0, :, :n_items] = by_step.sum(axis=0) * nodes
    else:
        fill_graded(values[:n_items], np.ascontiguousarray(nodes), probabilities, scores)
    if layout.guesses.any():
        scores[layout.guessing_slot, 0, :n_items] = -c[:, None]
        if_right = c[:, None] * table[0] / np.maximum(table[1], curves.TINY)
        scores[layout.guessing_slot, 1, :n_items] = if_right

    for group, shape in enumerate(layout.shapes(values)):
        z = (nodes - mean[group]) / sd[group]
        weights, slope, by_height = shape.with_derivatives(z)
        probabilities[0, n_items + group] = weights
        score = scores[: 2 + len(by_height), 0, n_items + group]
        score[0], score[1], score[2:] = -slope * z, -slope / sd[group], by_height
        score -= (score @ weights)[:, None]  # since the weights are scaled to sum to 1
    return Tables(probabilities, scores)


def evaluate(layout: ParameterLayout, values: FloatArray, nodes: FloatArray) -> Point:
    probabilities, scores = tabulate(layout, values, nodes)
    counts, log_likelihood = e_step(
        layout.patterns, log_table(probabilities), layout.sample.frequency
    )
    excess, precision = layout.penalty(values)
    objective = log_likelihood - float((precision * excess**2).sum()) / 2
    gradient = _gradient(layout.free, scores, counts) - precision * excess * layout.free
    return Point(values, log_likelihood, objective, gradient, counts, scores)


def complete_information(layout: ParameterLayout, point: Point, part: Part) -> FloatArray:
    """Roughly the information if abilities were known, with shape (column, slot, slot)."""
    columns, slots = part
    n_columns, n_slots = point.values[part].shape
    rooted = np.multiply(
        point.scores[slots, :, columns].transpose(2, 0, 1, 3),
        np.sqrt(point.counts[:, columns]).transpose(1, 0, 2)[:, None],
        order="C",
    ).reshape(n_columns, n_slots, -1)
    information: FloatArray = rooted @ rooted.transpose(0, 2, 1)
    information[:, range(n_slots), range(n_slots)] += layout.penalty(point.values)[1][part]
    return information


def observed_information(
    layout: ParameterLayout, values: FloatArray, nodes: FloatArray
) -> FloatArray:
    """Minus the objective's second derivatives in the values, flattened (Louis, 1982).

    Only the rows and columns of free values have a meaning.
    """
    n_columns, n_slots = values.shape
    counts = evaluate(layout, values, nodes).counts
    information = _score_covariance(layout, tabulate(layout, values, nodes))
    information *= -1
    # With the counts held still the columns are independent, so one nudge serves them all.
    with np.errstate(invalid="ignore"):
        gaps = -np.diff(layout.split(values)[1][~layout.credit])
    size = 1e-4 * np.nanmin(gaps, initial=1.0)
    every, precision = np.arange(n_columns), layout.penalty(values)[1]
    for slot, nudge in enumerate(size * np.eye(n_slots)):
        below, above = (
            _gradient(layout.free, tabulate(layout, values + sign * nudge, nodes).scores, counts)
            for sign in (-1, 1)
        )
        information[every, slot, every] += (below - above) / (2 * size)
        information[every, slot, every, slot] += precision[:, slot]
    matrix = information.reshape(values.size, values.size)
    return np.asarray((matrix + matrix.T) / 2)


def pattern_slopes(
    layout: ParameterLayout, values: FloatArray, nodes: FloatArray, directions: FloatArray
) -> FloatArray:
    """The slope of each pattern's log-likelihood along directions, laid out (pattern, direction).

    `directions` is laid out (direction, column, slot).
    """
    probabilities, scores = tabulate(layout, values, nodes)
    logs = log_table(probabilities)
    along = np.einsum("skjq,njs->nkjq", scores, directions, order="C")
    slopes = np.empty((len(layout.patterns), len(directions)))
    for block in blocks(len(layout.patterns), len(nodes)):
        patterns = layout.patterns[block]
        weights = posterior(patterns, logs)[0]
        for index, table in enumerate(along):
            slopes[block, index] = np.vecdot(weights, sum_over_items(patterns, table))
    return slopes


@jit
def _gradient(free: BoolArray, scores: FloatArray, counts: FloatArray) -> FloatArray:
    """The slope of the expected log-likelihood in each free value, and 0 in the others."""
    gradient = np.zeros(free.shape)
    for column in range(free.shape[0]):
        for slot in range(free.shape[1]):
            if free[column, slot]:
                for k in range(len(counts)):
                    gradient[column, slot] += dot(scores[slot, k, column], counts[k, column])
    return gradient


def _score_covariance(layout: ParameterLayout, tables: Tables) -> FloatArray:
    """The posterior covariance of each person's score vector, summed over people.

    Products of scores need only the expected counts of pairs of responses, and those are an E-step
    over the people who gave one of the two.
    """
    n_slots, n_categories, n_columns, n_nodes = tables.scores.shape
    logs = log_table(tables.probabilities)
    covariance = np.zeros((n_columns, n_slots, n_columns, n_slots))
    both_free = np.ix_(layout.free.ravel(), layout.free.ravel())
    # A flexible shape needs many slots, which the items leave empty. So take each column's slots
    # only as far as its last free one, and pair it with the columns up to itself: groups come last.
    last_free = np.where(layout.free, np.arange(n_slots), 0).max(axis=1)
    reach = 1 + np.maximum.accumulate(last_free)
    # Few enough people to stay in the cache, yet enough to outweigh the work done on the tables.
    size = min(max(2048, 8 * n_columns * n_slots), 8192)
    for start in range(0, len(layout.patterns), size):
        patterns = layout.patterns[start : start + size]
        frequency = layout.sample.frequency[start : start + size]
        weights = posterior(patterns, logs, frequency)[0]
        means = []  # of the free values' scores, for each person
        for column, answers in enumerate(patterns.T.copy()):
            slots, up_to = slice(reach[column]), slice(column + 1)
            mean = np.zeros((len(patterns), n_slots))
            for category in range(answers.max() + 1):
                people = np.flatnonzero(answers == category)
                theirs, score = weights[people], tables.scores[slots, category, column]
                mean[people, slots] = theirs @ score.T
                pairs = zero_table((n_categories, column + 1, n_nodes))
                add_counts(np.ascontiguousarray(patterns[people, up_to]), theirs, pairs)
                others = np.einsum("skjq,kjq->jsq", tables.scores[slots, :, up_to], pairs)
                products = others.reshape(-1, n_nodes) @ score.T
                products = products.reshape(column + 1, len(score), len(score))
                covariance[up_to, slots, column, slots] += products
                covariance[column, slots, :column, slots] += products[:-1].transpose(2, 0, 1)
            means.append(mean[:, layout.free[column]])
        flat = np.hstack(means) / np.sqrt(frequency)[:, None]
        covariance.reshape(layout.free.size, -1)[both_free] -= flat.T @ flat
    return covariance

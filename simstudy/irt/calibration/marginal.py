"""The marginal likelihood of a layout's values, with its first and second derivatives."""

from typing import NamedTuple

import numpy as np

from simstudy.arrays import FloatArray
from simstudy.irt import curves
from simstudy.irt.calibration.layout import ParameterLayout, Part
from simstudy.irt.likelihood import (
    add_counts,
    blocks,
    log_table,
    posterior,
    sum_over_items,
    zero_table,
)


class Tables(NamedTuple):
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
    arguments = a[:, None] * nodes + np.ascontiguousarray(d.T)[..., None], c[:, None], layout.credit
    probabilities = np.zeros((n_steps + 1, len(values), len(nodes)))
    scores = np.zeros((values.shape[1], *probabilities.shape))

    probabilities[:, :n_items] = table = curves.probabilities(*arguments)
    scores[1 : 1 + n_steps, :, :n_items] = by_step = curves.log_derivatives(*arguments, table)
    scores[0, :, :n_items] = by_step.sum(axis=0) * nodes
    if layout.guesses.any():
        scores[layout.guessing_slot, 0, :n_items] = -c[:, None]
        if_right = c[:, None] * table[0] / np.maximum(table[1], curves.TINY)
        scores[layout.guessing_slot, 1, :n_items] = if_right

    for group, shape in enumerate(layout.shapes(values)):
        z = (nodes - mean[group]) / sd[group]
        weights, slope, by_height = shape.with_derivatives(z)
        probabilities[0, n_items + group] = weights
        score = np.vstack([-slope * z, -slope / sd[group], by_height])
        scores[: len(score), 0, n_items + group] = score - (weights * score).sum(axis=1)[:, None]
    return Tables(probabilities, scores)


def evaluate(layout: ParameterLayout, values: FloatArray, nodes: FloatArray) -> Point:
    probabilities, scores = tabulate(layout, values, nodes)
    logs, counts = log_table(probabilities), zero_table(probabilities.shape)
    log_likelihood = 0.0
    for block in blocks(len(layout.patterns), len(nodes)):
        patterns, frequency = layout.patterns[block], layout.sample.frequency[block]
        weights, log_marginal = posterior(patterns, logs, frequency)
        add_counts(patterns, weights, counts)
        log_likelihood += float(frequency @ log_marginal)
    excess, precision = layout.penalty(values)
    objective = log_likelihood - float((precision * excess**2).sum()) / 2
    gradient = (_gradient(layout, scores, counts) - precision * excess) * layout.free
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
        below, above = (tabulate(layout, values + sign * nudge, nodes).scores for sign in (-1, 1))
        information[every, slot, every] += _gradient(layout, below - above, counts) / (2 * size)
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
    logs, along = (
        log_table(probabilities),
        np.einsum("skjq,njs->nkjq", scores, directions, order="C"),
    )
    slopes = np.empty((len(layout.patterns), len(directions)))
    for block in blocks(len(layout.patterns), len(nodes)):
        patterns = layout.patterns[block]
        weights = posterior(patterns, logs)[0]
        for index, table in enumerate(along):
            slopes[block, index] = np.vecdot(weights, sum_over_items(patterns, table))
    return slopes


def _gradient(layout: ParameterLayout, scores: FloatArray, counts: FloatArray) -> FloatArray:
    gradient = np.zeros(layout.free.shape)
    for columns, slots in layout.parts:
        own = scores[slots, :, columns], counts[:, columns]
        gradient[columns, slots] = np.einsum("skjq,kjq->js", *own)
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
    # Few enough people to stay in the cache, yet enough to outweigh the work done on the tables.
    size = min(max(2048, 8 * n_columns * n_slots), 8192)
    for start in range(0, len(layout.patterns), size):
        patterns = layout.patterns[start : start + size]
        frequency = layout.sample.frequency[start : start + size]
        weights = posterior(patterns, logs, frequency)[0]
        means = np.zeros((n_columns, len(patterns), n_slots))
        for column, answers in enumerate(patterns.T.copy()):
            for category in range(answers.max() + 1):
                people = np.flatnonzero(answers == category)
                theirs, score = weights[people], tables.scores[:, category, column]
                means[column, people] = theirs @ score.T
                pairs = zero_table((n_categories, n_columns - column, n_nodes))
                add_counts(np.ascontiguousarray(patterns[people, column:]), theirs, pairs)
                others = np.einsum("skjq,kjq->jsq", tables.scores[:, :, column:], pairs)
                products = (others.reshape(-1, n_nodes) @ score.T).reshape(-1, n_slots, n_slots)
                covariance[column:, :, column] += products
                covariance[column, :, column + 1 :] += products[1:].transpose(2, 0, 1)
        flat = means.transpose(1, 0, 2)[:, layout.free] / np.sqrt(frequency)[:, None]
        covariance.reshape(layout.free.size, -1)[both_free] -= flat.T @ flat
    return covariance

"""The fast paths, against the plain ways that they stand in for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from simstudy.irt import Items, curves, simulate_responses
from simstudy.irt._kernels.exponential import exp
from simstudy.irt.calibration.graded import fill_graded
from simstudy.irt.forms import tally
from simstudy.irt.likelihood import add_counts, posterior, sum_over_items


def test_the_exponential_is_numpys():
    x = np.concatenate([np.linspace(-700, 700, 4001), np.linspace(-1, 1, 2001)])
    assert_allclose([exp(each) for each in x], np.exp(x), rtol=1e-15)
    assert (exp(0.0), exp(-np.inf), exp(np.inf)) == (1, exp(-700.0), exp(700.0))
    assert np.isnan(exp(np.nan))


@pytest.mark.parametrize("n_nodes", [1, 7, 16, 37])
def test_the_likelihood_takes_any_number_of_nodes(n_nodes):
    rng = np.random.default_rng(1)
    patterns, logs = rng.integers(-1, 3, (20, 5), np.int8), -rng.random((3, 5, n_nodes))
    chosen = patterns[:, :, None] == np.arange(3)
    sums = np.einsum("pjk,kjq->pq", chosen, logs)
    assert_allclose(sum_over_items(patterns, logs), sums)
    weights, log_totals = posterior(patterns, logs, 2.0)
    assert_allclose(weights, 2 * np.exp(sums - log_totals[:, None]))
    assert_allclose(weights.sum(axis=1), 2)
    add_counts(patterns, weights, counts := np.zeros(logs.shape))
    assert_allclose(counts, np.einsum("pjk,pq->kjq", chosen, weights))


@pytest.mark.parametrize("order", "CF")
def test_tallies_are_the_same_in_either_layout(order):
    points = np.random.default_rng(1).integers(-1, 4, (300, 41)).astype(np.int8, order=order)
    totals, counts = tally(points, 4)
    assert_array_equal(totals, points.clip(0).sum(axis=1))
    assert_array_equal(counts, [(points == score).sum(axis=0) for score in range(4)])


def test_binary_items_draw_as_they_do_beside_a_polytomous_one():
    rng = np.random.default_rng(1)
    a, b, c = rng.normal(size=9), rng.normal(size=9), np.append(rng.random(8) / 3, 0)
    theta = np.append(rng.normal(size=900), [-np.inf, np.inf])
    binary = Items("3pl", a=a, b=b, c=c)
    mixed = Items(["3pl"] * 8 + ["grm"], a=[*a[:8], 1], b=[*b[:8, None], [0, 1]], c=c)
    fast, plain = (simulate_responses(np.random.default_rng(2), x, theta) for x in (binary, mixed))
    assert_array_equal(fast[:, :8], plain[:, :8])


def test_a_calibrations_graded_tables_are_those_of_the_curves():
    values = np.array([[1.5, 2, 0, -1], [-0.7, 0.3, -np.inf, -np.inf], [9, 1, 1 - 1e-3, -np.inf]])
    nodes, neither = np.linspace(-8, 8, 21), np.zeros(3, dtype=bool)
    probabilities, scores = np.zeros((4, 3, 21)), np.zeros((4, 4, 3, 21))
    fill_graded(values, nodes, probabilities, scores)

    arguments = values[:, :1] * nodes + values.T[1:, :, None], np.zeros((3, 1)), neither
    table = curves.probabilities(*arguments)
    by_step = curves.log_derivatives(*arguments, table)
    expected = np.concatenate([by_step.sum(axis=0, keepdims=True) * nodes, by_step])
    assert_allclose(probabilities, table, rtol=1e-10)
    assert_allclose(scores[:, table > 0], expected[:, table > 0], rtol=1e-10, atol=1e-10)

"""The estimators and indices, against enumeration and adaptive quadrature."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

from simstudy import InputError
from simstudy.consistency import (
    Population,
    analytic_classes,
    checked_cuts,
    conditional_consistency,
    rule_classes,
    simulated_classes,
)
from simstudy.consistency.decisions import (
    at_every_cut,
    consistency_by_score,
    inconsistent_abilities,
)
from simstudy.irt import Items, simulate_responses

ITEMS = Items(
    ["3pl", "grm", "gpcm", "2pl"],
    a=[1.4, 2.5, 0.9, 1.8],
    b=[[0.2], [-1, 0.1, 1.2], [0.6, -0.3], [0.9]],
    c=[0.2, 0, 0, 0],
    scores=[[0, 1], [1, 2, 3, 5], [-1, 0, 1], [0, 2]],
)
PEOPLE = Population(ITEMS, mean=0.4, sd=1.3)
THETA = np.linspace(-2, 2, 5)


def enumerated(theta, classify, n_classes=2):
    probabilities, shares = ITEMS.probabilities(theta), np.zeros((np.size(theta), n_classes))
    for pattern in product(*map(range, ITEMS.n_categories)):
        chosen = np.arange(len(ITEMS)), pattern
        shares[:, int(classify(ITEMS.scores[chosen]))] += probabilities[:, *chosen].prod(axis=1)
    return shares


def test_both_estimators_match_enumeration_with_several_cuts():
    expected = enumerated(THETA, lambda scores: np.digitize(scores.sum(), [3, 6]), 3)
    np.testing.assert_allclose(analytic_classes(ITEMS, THETA, [5.5, 3]), expected, atol=1e-14)
    drawn = simulated_classes(np.random.default_rng(1), ITEMS, THETA, [5.5, 3], 999, repeats=200)
    np.testing.assert_allclose(drawn.mean(axis=0), expected, atol=4 * 0.5 / np.sqrt(999 * 200))


def test_any_rule_can_be_simulated():
    def rule(scores):
        return (scores[..., 1] >= 3) & (scores[..., 3] > 0)

    drawn = rule_classes(np.random.default_rng(1), ITEMS, THETA, rule, 40_000)
    np.testing.assert_allclose(drawn, enumerated(THETA, rule), atol=4 * 0.5 / 200)
    with pytest.raises(InputError, match="compare that with its cut"):
        rule_classes(np.random.default_rng(1), ITEMS, THETA, lambda x: x.sum(axis=1), 10)


def test_marginal_indices_are_the_whole_integrals():
    boundary = optimize.brentq(lambda theta: ITEMS.expected_score(theta)[0] - 5, -5, 5)

    def average(of, low=-12, high=12):
        def integrand(theta):
            return of(analytic_classes(ITEMS, theta, 5)[0, 1]) * stats.norm.pdf(theta, 0.4, 1.3)

        return integrate.quad(integrand, low, high, epsabs=1e-11)[0]

    agree, rate = average(lambda p: p**2 + (1 - p) ** 2), average(lambda p: p)
    hits, rejections = average(lambda p: p, low=boundary), average(lambda p: 1 - p, high=boundary)
    truly, chance = stats.norm.sf(boundary, 0.4, 1.3), rate**2 + (1 - rate) ** 2
    kappa = (agree - chance) / (1 - chance)
    expected = (agree, hits + rejections, hits / truly, rejections / (1 - truly), kappa, rate)
    np.testing.assert_allclose(PEOPLE.indices(5), expected, atol=1e-8)
    np.testing.assert_allclose(at_every_cut(PEOPLE)[5], expected, atol=1e-8)


def test_the_integral_resolves_the_narrow_dip_of_a_long_test():
    items = Items("2pl", a=2.5, b=np.linspace(-0.5, 0.5, 215))
    theta = np.linspace(-7, 7, 4001)
    curve = conditional_consistency(analytic_classes(items, theta, 100))
    expected = np.trapezoid(curve * stats.norm.pdf(theta), theta)
    assert Population(items).indices(100).consistency == pytest.approx(expected, abs=1e-8)


def test_consistency_by_score_matches_a_simulated_retest():
    rng = np.random.default_rng(2)
    theta = rng.normal(0.4, 1.3, 400_000)
    first, second = (simulate_responses(rng, ITEMS, theta).sum(axis=1) for _ in range(2))
    same = (first >= 5) == (second >= 5)
    found = consistency_by_score(PEOPLE, np.array([5.0]))
    np.testing.assert_allclose(
        found.same_class, [same[first == s].mean() for s in found.score], atol=0.01
    )
    assert found.share @ found.same_class == pytest.approx(PEOPLE.indices(5).consistency)


def test_the_range_to_screen_again_has_a_closed_form_for_one_item():
    p = (1 + np.sqrt(2 * 0.9 - 1)) / 2
    reach = np.log(p / (1 - p)) / 2
    found = inconsistent_abilities(Population(Items("2pl", a=2, b=[1])), np.array([1.0]), 0.9)
    np.testing.assert_allclose(found, [(1 - reach, 1 + reach)])
    guessed = Population(Items("3pl", a=2, b=[1], c=0.4))
    assert inconsistent_abilities(guessed, np.array([1.0]), 0.9)[0][0] == -np.inf


@given(st.lists(st.tuples(st.floats(0.1, 40), st.floats(-9, 9), st.integers(1, 6)), min_size=1))
def test_extreme_items_still_give_probabilities(parameters):
    slopes, steps = zip(*((a, b + np.arange(k)) for a, b, k in parameters), strict=True)
    items = Items("grm", a=slopes, b=steps)
    classes = analytic_classes(items, np.linspace(-30, 30, 61), 1)
    np.testing.assert_allclose(classes.sum(axis=1), 1)
    assert (conditional_consistency(classes) <= 1).all()
    assert 0.5 <= Population(items).indices(1).consistency <= 1


@pytest.mark.parametrize(
    ("cuts", "message"),
    [(10, "No score can reach a cut of 10.* from 1 to 9"), (0, "Every score"), ([2.2, 3], "Drop")],
)
def test_a_cut_that_leaves_a_class_empty_is_refused(cuts, message):
    with pytest.raises(InputError, match=message):
        checked_cuts(ITEMS, cuts)

import math
from fractions import Fraction
from functools import partial
from itertools import product

import numpy as np
import pytest
from scipy import optimize, stats

from simstudy import InputError
from simstudy.irt import MISSING, Items, simulate_responses
from simstudy.subscores import (
    Prior,
    Sitting,
    compare,
    exact_rule,
    fit_prior,
    point_rule,
    posterior_rule,
)
from simstudy.subscores import sitting as sitting_module

PARTIAL_CREDIT = Items("rasch", b=[[-1], [0.3], [-0.5, 0.9], [1.2], [0.4, -0.2, 1], [0], [-2]])
MIXED = Items(
    ["2pl", "3pl", "grm", "rasch", "gpcm", "2pl", "3pl"],
    a=[1.3, 0.9, 1.7, 1, 0.6, 2, 1.1],
    b=[[-1], [0.3], [-0.5, 0.9], [1.2], [0.4, -0.2], [0], [-2]],
    c=[0, 0.2, 0, 0, 0, 0, 0.1],
    scores=[[0, 1], [0, 1], [0, 1, 2], [0, 2], [0, 1, 3], [0, 1], [0, 1]],
)
MEMBERSHIP = np.array([[1, 1, 1, 0, 0, 0, 0], [0, 0, 1, 1, 1, 1, 0], [1, 0, 0, 0, 0, 0, 0]], bool)


def sit(items, n_persons=25, blanks=0.0, mean=0.0, sd=1.0):
    rng = np.random.default_rng(4)
    points = simulate_responses(rng, items, rng.normal(mean, sd, n_persons))
    return Sitting.from_bank(items, np.where(rng.random(points.shape) < blanks, MISSING, points))


def patterns(items, taken, theta):
    """Every pattern's scores (pattern, item) and probability (ability, pattern)."""
    item = np.flatnonzero(taken)
    categories = np.array(list(product(*map(range, items.n_categories[item]))))
    return items.scores[item, categories], items.probabilities(theta)[:, item, categories].prod(2)


def assert_matches_enumeration(sitting, rule, weigh):
    found, n_judged = compare(sitting, MEMBERSHIP, rule), 0
    for person, own in enumerate(sitting.points):
        taken = own != MISSING
        if not np.isfinite(sitting.abilities[person]):
            continue
        n_judged += 1
        scores, weights = weigh(taken, own[taken].sum(), sitting.abilities[person])
        weights = weights / weights.sum()
        for subscale, member in enumerate(MEMBERSHIP):
            sums, score = scores[:, member[taken]].sum(axis=1), own[taken & member].sum()
            lowest, highest = sums[weights > 0].min(), sums[weights > 0].max()
            expected = {
                "n_items": (taken & member).sum(),
                "score": score,
                "expected": weights @ sums,
                "p_low": weights[sums <= score].sum(),
                "p_high": weights[sums >= score].sum(),
                "least_p_low": weights[sums == lowest].sum(),
                "least_p_high": weights[sums == highest].sum(),
            }
            own_values = {name: getattr(found, name)[subscale, person] for name in expected}
            assert own_values == pytest.approx(expected, abs=weigh.tolerance)
    assert n_judged > 15


@pytest.mark.parametrize("blanks", [0, 0.2])
@pytest.mark.parametrize("items", [PARTIAL_CREDIT, MIXED])
@pytest.mark.parametrize("standard", [None, 0.7])
def test_point_rule_equals_enumeration(items, blanks, standard):
    def weigh(taken, total, ability):
        scores, probability = patterns(items, taken, [standard or ability])
        return scores, probability[0]

    weigh.tolerance = 1e-12
    rule = partial(point_rule, standard=standard)
    assert_matches_enumeration(sit(items, blanks=blanks), rule, weigh)


@pytest.mark.parametrize("blanks", [0, 0.2])
def test_exact_rule_equals_enumeration_at_any_ability(blanks):
    def weigh(taken, total, ability):
        scores, probability = patterns(PARTIAL_CREDIT, taken, [-1.234])
        return scores, probability[0] * (scores.sum(axis=1) == total)

    weigh.tolerance = 1e-12
    assert_matches_enumeration(sit(PARTIAL_CREDIT, blanks=blanks), exact_rule, weigh)


@pytest.mark.parametrize(
    ("items", "blanks", "prior"),
    [(PARTIAL_CREDIT, 0, Prior(0.3, 1.4)), (MIXED, 0.2, Prior(0, 1)), (MIXED, 0, Prior(-2, 0.1))],
)
def test_posterior_rule_equals_direct_quadrature(items, blanks, prior):
    z, weights = np.polynomial.hermite_e.hermegauss(100)

    def weigh(taken, total, ability):
        scores, probability = patterns(items, taken, prior.mean + prior.sd * z)
        posterior = weights * probability[:, scores.sum(axis=1) == total].sum(axis=1)
        return scores, posterior @ probability

    weigh.tolerance = 1e-6
    rule = partial(posterior_rule, prior=prior)
    assert_matches_enumeration(sit(items, blanks=blanks), rule, weigh)


def test_posterior_rule_is_accurate_on_a_long_test():
    points = np.zeros((1, 600), np.int8)
    points[0, :140] = points[0, 300:480] = 1
    sitting = Sitting.from_bank(Items("rasch", b=np.zeros(600)), points)
    found = compare(sitting, np.arange(600)[None] < 300, partial(posterior_rule, prior=Prior(0, 1)))
    theta = np.linspace(-2, 2, 4001)
    p = stats.logistic.cdf(theta)
    posterior = stats.norm.pdf(theta) * stats.binom.pmf(320, 600, p)
    expected = posterior @ stats.binom.cdf(140, 300, p) / posterior.sum()
    assert found.p_low[0, 0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("level", [0.005, 0.025, 0.05, 0.2])
def test_exact_rule_never_exceeds_its_level(level):
    scores, probability = patterns(PARTIAL_CREDIT, np.full(7, True), [0.0])
    flags = compare(Sitting.from_bank(PARTIAL_CREDIT, scores), MEMBERSHIP, exact_rule).flags(level)
    at_total = probability * (scores.sum(axis=1) == np.arange(11)[:, None])
    for flag in (0, 2):
        rates = (flags == flag) @ at_total.T / at_total.sum(axis=1)
        assert 0 < rates.max() < level


@pytest.mark.parametrize(("score", "total"), [(5, 1000), (400, 700), (3, 4), (420, 1910)])
def test_tails_keep_their_digits_on_2000_items(score, total):
    points = np.zeros((1, 2000), np.int8)
    points[0, :score] = points[0, 500 : 500 + total - score] = 1
    sitting = Sitting.from_bank(Items("rasch", b=np.zeros(2000)), points)
    membership = np.arange(2000)[None] < 500
    point, exact = (compare(sitting, membership, rule) for rule in (point_rule, exact_rule))
    binomial = stats.binom(500, total / 2000)
    ways = [math.comb(500, s) * math.comb(1500, total - s) for s in range(min(total, 500) + 1)]
    tails = [float(Fraction(sum(part), sum(ways))) for part in (ways[: score + 1], ways[score:])]
    assert [exact.p_low.item(), exact.p_high.item()] == pytest.approx(tails, rel=1e-9, abs=0)
    tails = [binomial.cdf(score), binomial.sf(score - 1)]
    assert [point.p_low.item(), point.p_high.item()] == pytest.approx(tails, rel=1e-5, abs=0)


@pytest.mark.parametrize("rule", [point_rule, partial(posterior_rule, prior=Prior(0, 0.1))])
def test_zero_and_perfect_totals_are_ns_even_with_guessing(rule):
    items = Items("3pl", b=np.zeros(60), c=0.25)
    found = compare(Sitting.from_bank(items, [[0] * 60, [1] * 60]), np.arange(60)[None] < 30, rule)
    assert found.p_low.tolist() == found.p_high.tolist() == found.least_p_low.tolist() == [[1, 1]]
    assert found.flags(0.025).tolist() == [[1, 1]]


def test_exact_rule_refuses_items_outside_the_rasch_family():
    with pytest.raises(InputError, match="needs Rasch"):
        compare(sit(MIXED), MEMBERSHIP, exact_rule)


@pytest.mark.parametrize(
    "rule", [point_rule, exact_rule, partial(posterior_rule, prior=Prior(0, 1))]
)
def test_blocks_of_people_change_nothing(rule, monkeypatch):
    sitting = sit(PARTIAL_CREDIT, 400, blanks=0.3)
    whole = compare(sitting, MEMBERSHIP, rule)
    monkeypatch.setattr(sitting_module, "_BLOCK_PROBABILITIES", 1)
    monkeypatch.setattr(sitting_module, "_BLOCK_ITEMS", 100)
    assert len(list(sitting.blocks())) > 8
    for name, values in vars(compare(sitting, MEMBERSHIP, rule)).items():
        np.testing.assert_allclose(values, getattr(whole, name), atol=1e-6)


@pytest.mark.parametrize(("mean", "sd"), [(0.5, 1.0), (-1.0, 3.0), (0.0, 0.4)])
def test_fitted_prior_maximises_the_likelihood_of_the_totals(mean, sd):
    sitting = sit(MIXED, 3000, mean=mean, sd=sd)
    theta = np.linspace(-25, 25, 1001)
    scores, probability = patterns(MIXED, np.full(7, True), theta)
    by_total = probability @ (scores.sum(axis=1)[:, None] == np.arange(12))
    counts = np.bincount(sitting.totals, minlength=12)

    def minus_log_likelihood(x):
        return -counts @ np.log(stats.norm.pdf(theta, *x) @ by_total)

    best = optimize.minimize(minus_log_likelihood, [mean, sd], method="Nelder-Mead").x
    prior = fit_prior(sitting)
    assert (prior.mean, prior.sd) == pytest.approx(best, abs=1e-3)
    fitted, stated = (
        compare(sitting, MEMBERSHIP, partial(posterior_rule, prior=own)).p_low
        for own in (prior, Prior(prior.mean, prior.sd))
    )
    np.testing.assert_allclose(fitted, stated, atol=1e-5)

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

from simstudy import InputError
from simstudy.irt import (
    Items,
    ability_at_score,
    estimate_abilities,
    information,
    normal_quadrature,
    simulate_responses,
    summed_score_eap,
)


def log_likelihood(items, row, theta):
    categories = items.categories(row)[0]
    taken = np.flatnonzero(categories >= 0)
    return np.log(items.probabilities(theta)[:, taken, categories[taken]]).sum(axis=1)


def all_patterns(items):
    choices = [row[:count] for row, count in zip(items.scores, items.n_categories, strict=True)]
    return np.array(list(itertools.product(*choices)))


def test_agrees_with_mirt(fit_case):
    answers, responses = fit_case
    columns = {key: [item.get(key, 0) for item in answers["items"]] for key in "abc"}
    items, sd = Items(answers["model"], **columns), answers["latent_variance"] ** 0.5
    for method in ("ML", "WLE", "MAP", "EAP"):
        theta, se = estimate_abilities(items, responses, method.lower(), sd=sd)
        for person in answers["persons"]:
            row = person["row"] - 1
            if method == "ML" and person["ML_status"] != "finite":
                assert theta[row] == float(person["ML_status"])
            for ours, key in [(theta, method), (se, f"{method}_se")]:
                if person.get(key) is not None:
                    assert ours[row] == pytest.approx(person[key], abs=5e-4)
    expected = [[row["EAP"], row["sd"]] for row in answers["eap_for_summed_score"]]
    assert_allclose(np.transpose(summed_score_eap(items, sd=sd)), expected, atol=5e-4)


@pytest.mark.parametrize("method", ["ml", "map"])
def test_modes_are_the_global_maximum(mixed, method):
    patterns = all_patterns(mixed)
    grid = np.linspace(-12, 12, 1201)
    precision = 0.25 if method == "map" else 0
    estimates = estimate_abilities(mixed, patterns, method, mean=1, sd=2)
    for row, theta, se in zip(patterns, *estimates, strict=True):
        at = np.r_[np.clip(theta, -40, 40) + np.array([-1e-3, 0, 1e-3]), grid]
        height = log_likelihood(mixed, row, at) - precision * (at - 1) ** 2 / 2
        assert height[1] >= height.max() - 1e-12
        if np.isfinite(theta):
            assert (height[2] - height[0]) / 2e-3 == pytest.approx(0, abs=1e-5)
            assert -np.diff(height[:3], 2)[0] / 1e-6 == pytest.approx(se**-2, rel=1e-4)


def test_wle_and_ml_of_equal_rasch_items_have_closed_forms():
    items, right = Items("rasch", b=np.full(9, 0.4)), np.arange(10)
    responses = (np.arange(9) < right[:, None]).astype(int)
    wle = estimate_abilities(items, responses, "wle")
    assert_allclose(wle.theta, 0.4 + np.log((right + 0.5) / (9.5 - right)), atol=1e-7)
    assert_allclose(wle.se, information(items, wle.theta) ** -0.5, rtol=1e-7)
    with np.errstate(divide="ignore"):
        ml = 0.4 + np.log(right / (9 - right))
    assert_allclose(estimate_abilities(items, responses).theta, ml, atol=1e-9)
    assert_allclose(ability_at_score(items, right), ml, atol=1e-9)


def test_wle_solves_warms_equation_for_every_model(mixed):
    patterns = all_patterns(mixed)
    for row, theta in zip(patterns, estimate_abilities(mixed, patterns, "wle").theta, strict=True):
        at = theta + np.array([-1e-3, 0, 1e-3])
        below, p, above = mixed.probabilities(at)
        first, second = (above - below)[p > 0] / 2e-3, (above - 2 * p + below)[p > 0] / 1e-6
        warm = (first * second / p[p > 0]).sum() / (2 * (first**2 / p[p > 0]).sum())
        slope = np.diff(log_likelihood(mixed, row, at[::2]))[0] / 2e-3
        assert slope + warm == pytest.approx(0, abs=2e-5)


@pytest.mark.parametrize("slope", [0.3, 3, 15])
def test_eap_is_the_integral_on_long_and_steep_tests(slope):
    rng = np.random.default_rng(1)
    items = Items("2pl", a=slope, b=rng.normal(1, 2, size=215))
    responses = np.vstack([simulate_responses(rng, items, [-1, 2]), np.ones(215), np.zeros(215)])
    grid = np.linspace(-12, 12, 6001)
    for row, eap in zip(responses, estimate_abilities(items, responses, "eap").theta, strict=True):
        height = log_likelihood(items, row, grid) - grid**2 / 2
        assert eap == pytest.approx(np.average(grid, weights=np.exp(height - height.max())), 1e-5)


def test_summed_score_eap_equals_pattern_eap_for_rasch_items():
    items = Items("rasch", b=[[-1], [0.5, 0], [2]], scores=[1, 2, 3])
    patterns = all_patterns(items)
    by_score = np.array(summed_score_eap(items, 0.5, 1.5))[:, patterns.sum(axis=1) - 3]
    assert_allclose(estimate_abilities(items, patterns, "eap", mean=0.5, sd=1.5), by_score)


@pytest.mark.parametrize("method", ["ml", "wle", "map", "eap"])
def test_an_item_not_taken_is_left_out(mixed, method):
    responses = all_patterns(mixed).astype(float)
    responses[:, 3] = np.nan
    kept = [0, 1, 2, 4, 5]
    without = estimate_abilities(mixed[kept], responses[:, kept], method)
    assert_allclose(estimate_abilities(mixed, responses, method), without, atol=1e-5)


def test_an_empty_row_has_the_prior_or_nothing(mixed):
    empty = np.full((1, 6), np.nan)
    for method in ("ml", "wle"):
        assert np.isnan(estimate_abilities(mixed, empty, method)).all()
    for method in ("map", "eap"):
        assert_allclose(estimate_abilities(mixed, empty, method, mean=1, sd=2), [[1], [2]], 1e-6)


def test_ml_far_out_among_flat_and_steep_items():
    items = Items("2pl", a=[0.02, 0.05, 30, 30], b=[-80, -40, 0, 0.1])
    responses = [[1, 0, 0, 0], [1, 1, 1, 0], [np.nan, np.nan, 1, 1]]
    far, near, perfect = estimate_abilities(items, responses).theta
    for theta, row in [(far, responses[0]), (near, responses[1])]:
        root = optimize.brentq(
            lambda at, row=row: items.a @ (row - items.at_least(at)[0, :, 0]), -500, 500
        )
        assert theta == pytest.approx(root, abs=1e-7)
    assert perfect == np.inf


def test_ability_at_score_inverts_the_expected_score(mixed):
    theta = np.linspace(-4, 4, 17)
    assert_allclose(ability_at_score(mixed, mixed.expected_score(theta)), theta, atol=1e-8)
    assert ability_at_score(mixed, [0.3, 14]).tolist() == [-np.inf, np.inf]  # guessing gives 0.4


def test_quadrature_integrates_a_steep_curve():
    items = Items("2pl", a=12, b=[0.37])
    theta, weights = normal_quadrature(items, 0.2, 1.3)
    exact, _ = integrate.quad(
        lambda at: items.expected_score(at)[0] ** 2 * stats.norm.pdf(at, 0.2, 1.3), -12, 12
    )
    assert weights @ items.expected_score(theta) ** 2 == pytest.approx(exact, abs=1e-8)


def test_mistakes_are_named(mixed):
    with pytest.raises(InputError, match='Did you mean "wle"'):
        estimate_abilities(mixed, all_patterns(mixed), "wl")
    with pytest.raises(InputError, match="SD above 0"):
        estimate_abilities(mixed, all_patterns(mixed), "map", sd=0)

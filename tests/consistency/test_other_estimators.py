"""Rudner's, Livingston and Lewis's and the nonparametric estimator; and the mean over a sample."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from simstudy import InputError
from simstudy.applied.readers.parameters import read_parameters
from simstudy.consistency import (
    Population,
    analytic_classes,
    conditional_consistency,
    density_weights,
    livingston_lewis,
    marginal_indices,
    nonparametric,
    rudner_classes,
)
from simstudy.consistency.classical import _beta_with
from simstudy.consistency.decisions import abilities_changed, abilities_in_doubt
from simstudy.irt import Items, simulate_responses

ITEMS = Items("grm", a=[1.2, 2, 1.6, 2.4], b=np.add.outer([-0.5, 0, 0.3, 0.6], [0, 1]))


def answers(n, seed=0):
    rng = np.random.default_rng(seed)
    return simulate_responses(rng, ITEMS, rng.normal(size=n)).astype(float)


def from_r(reference, name):
    return json.loads((reference / "irt" / f"{name}.json").read_text(encoding="utf-8"))


def test_rudner_matches_cacirt(reference):
    checked = 0
    for path in (reference / "irt").glob("lee_*.csv"):
        items = read_parameters(path).only_group.items
        for case in from_r(reference, path.stem).get("rudner", []):
            theta = np.linspace(case["grid"]["lo"], case["grid"]["hi"], case["grid"]["n"])
            classes = rudner_classes(items, theta, case["theta_cuts"])
            true_class = np.searchsorted(case["theta_cuts"], theta, side="right")
            found = marginal_indices(classes, true_class, density_weights(theta))
            expected = case["consistency_weighted"], case["accuracy_weighted"]
            assert_allclose(found[:2], expected, atol=1e-6)
            curve = conditional_consistency(classes)
            assert_allclose(curve, case["conditional_consistency"], atol=1e-6)
            checked += 1
    assert checked >= 6


def test_rudner_over_a_population_is_the_integral():
    items = Items("2pl", a=[1, 2, 1.5, 1], b=[-1, 0, 0, 1])  # a score of 2 is expected at 0

    def same(theta):
        p = 1 / (1 + np.exp(-items.a * (theta - items.b[:, 0])))
        above = stats.norm.cdf(theta * np.sqrt(items.a**2 @ (p * (1 - p))))
        return (above**2 + (1 - above) ** 2) * stats.norm.pdf(theta, 0.3, 1.2)

    found = Population(items, 0.3, 1.2).rudner_indices(2).consistency
    assert found == pytest.approx(integrate.quad(same, -10, 10)[0], abs=1e-7)
    with pytest.raises(InputError, match="expected score of 4"):
        Population(items).rudner_indices(4)


def test_the_mean_over_a_sample_counts_each_person():
    theta = np.random.default_rng(1).normal(size=5000)
    counts = np.arange(5000) % 3
    curve = conditional_consistency(analytic_classes(ITEMS, theta, [3, 5]))
    found = Population(ITEMS).sample_indices([3, 5], theta, counts).consistency
    assert found == pytest.approx(np.average(curve, weights=counts))


def test_classical_estimators_match_betafunctions_and_cacirt(reference):
    sat12 = pd.read_csv(reference / "irt" / "resp_sat12.csv")
    anxiety = pd.read_csv(reference / "irt" / "resp_anxiety.csv").loc[:, "R1":]
    for name, data, ends in [("sat12", sat12, (0, 32)), ("anxiety", anxiety, (29, 145))]:
        saved = from_r(reference, f"more_{name}")
        same, right = (saved["livingston_lewis"][part] for part in ("consistency", "accuracy"))
        found = livingston_lewis(data, saved["cut"], ends)
        assert_allclose(found[:2], [same["p"], right["Accuracy"]], atol=0.002)
        # That package rounds the cut, and calls a score below it positive.
        assert_allclose(
            found[2:5], [right["Specificity"], right["Sensitivity"], same["Kappa"]], atol=0.01
        )
    saved = from_r(reference, "more_sat12")["nonparametric"]
    found = nonparametric(sat12, 18)
    assert_allclose(found[:2], [saved["Consistency"], saved["Accuracy"]], atol=1e-4)


@pytest.mark.parametrize("cuts", [[12], [8, 13]])
@pytest.mark.parametrize("ends", [(0, 1), (0.25, 0.9)])
def test_livingston_lewis_recovers_a_retest_of_a_beta_binomial_test(ends, cuts):
    rng = np.random.default_rng(2)
    true = ends[0] + np.ptp(ends) * rng.beta(1.5, 2.5, 100_000)
    first = rng.random((len(true), 20)) < true[:, None]
    totals = first.sum(axis=1), rng.binomial(20, true), 20 * true
    one, other, truth = (np.digitize(each, cuts) for each in totals)
    found = livingston_lewis(first + 1, np.add(cuts, 20), (20, 40))
    assert_allclose(found[:2], [np.mean(one == other), np.mean(one == truth)], atol=0.005)


@pytest.mark.parametrize("shapes", [(2, 5), (4, 1.5)])
def test_a_beta_is_recovered_from_four_moments(shapes):
    beta = stats.beta(*shapes, loc=0.1, scale=0.7)
    moments = np.array([beta.moment(order) for order in range(1, 5)])
    assert_allclose(_beta_with(moments), [*shapes, 0.1, 0.8], rtol=1e-6)


def test_nonparametric_with_many_people_redraws_each_answer_from_those_with_the_same_score():
    patterns, counts = np.unique(answers(4000), axis=0, return_counts=True)
    patterns[:, 0] = np.where(patterns[:, 0] == 2, 3, patterns[:, 0])  # a gap in the codes
    totals, expected = patterns.sum(axis=1), 0.0
    for total in np.unique(totals):
        rows, people = patterns[totals == total], counts[totals == total]
        shares = [pd.Series(people / people.sum()).groupby(item).sum() for item in rows.T]
        above = sum(
            np.prod([own[score] for own, score in zip(shares, pattern, strict=True)])
            for pattern in itertools.product(*(own.index for own in shares))
            if sum(pattern) >= 4
        )
        expected += people.sum() / counts.sum() * (above**2 + (1 - above) ** 2)
    assert nonparametric(patterns, 4, counts * 10**6).consistency == pytest.approx(expected)


@pytest.mark.parametrize(
    "estimate", [nonparametric, lambda x, cut, counts=1: livingston_lewis(x, cut, (0, 8), counts)]
)
def test_counts_and_blanks(estimate):
    data = answers(300)
    patterns, counts = np.unique(data, axis=0, return_counts=True)
    assert_allclose(estimate(patterns, 4, counts), estimate(np.vstack([data, [1, np.nan] * 2]), 4))
    with pytest.raises(InputError, match="do not differ"):
        estimate(np.ones((60, 4)), 4)
    with pytest.raises(InputError, match="No score can reach"):
        estimate(data, 9)


@pytest.mark.parametrize("shift", [0.0, 0.3, 4.0])
def test_the_ranges_in_which_dif_matters_agree_with_a_fine_grid(shift):
    biased, theta = ITEMS.replace(b=ITEMS.b - shift), np.linspace(-7, 7, 2801)
    p, q = (analytic_classes(items, theta, 4)[:, 1] for items in (ITEMS, biased))

    def same(one, other):
        return one * other + (1 - one) * (1 - other)

    changed = (abs(p - q) > 0.05) | (abs(same(p, p) - same(q, q)) > 0.05)
    in_doubt = np.min([same(p, p), same(q, q), same(p, q)], axis=0) < 0.9
    arguments = Population(ITEMS), Population(biased), np.array([4.0])
    for ranges, expected in [
        (abilities_changed(*arguments, 0.05), changed),
        (abilities_in_doubt(*arguments, 0.9), in_doubt),
    ]:
        inside = np.zeros(len(theta), dtype=bool)
        for low, high in ranges:
            inside |= (theta > low) & (theta < high)
        assert (inside == expected).all()
    assert changed.any() == (shift > 0)

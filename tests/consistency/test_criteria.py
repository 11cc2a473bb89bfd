"""A screener against a second one, and against a diagnosis."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from simstudy.consistency import (
    Population,
    TwoTraits,
    agreement_indices,
    area_under_curve,
    diagnostic_indices,
    trait_correlation,
)
from simstudy.consistency.observed import mean_change, mean_difference, summed_scores
from simstudy.irt import Items, Shape, simulate_responses

FIRST = Items("grm", a=2.0, b=np.add.outer(np.linspace(-0.5, 1, 6), [0, 1]))
SECOND = Items("2pl", a=1.8, b=np.linspace(-1, 1, 7))


def both(rng, n, correlation):
    theta = rng.normal(size=n)
    other = rng.normal(correlation * theta, np.sqrt(1 - correlation**2))
    return simulate_responses(rng, FIRST, theta), simulate_responses(rng, SECOND, 0.5 + 1.3 * other)


@pytest.mark.parametrize("correlation", [-0.4, 0.7, 0.999, 1])
def test_joint_classes_match_people_who_take_both(correlation):
    first, second = both(np.random.default_rng(0), 200_000, correlation)
    cells = 2 * np.digitize(first.sum(axis=1), [3, 7]) + (second.sum(axis=1) >= 5)
    traits = TwoTraits.joined(Population(FIRST), Population(SECOND, 0.5, 1.3), correlation)
    table = traits.classes([3, 7], 5)
    assert_allclose(table.ravel(), np.bincount(cells) / len(cells), atol=0.003)


def test_a_screener_agrees_with_its_twin_as_often_as_it_is_consistent():
    skewed = Population(FIRST, shape=Shape((0, 0, 0, 2, 1, -1, -2, 0, 2, 1, 0)))
    table = TwoTraits.joined(skewed, skewed, 1).classes(5, 5)
    found, own = agreement_indices(table), skewed.indices(5)
    assert_allclose(
        [found.agreement, found.kappa, found.positive_rate],
        [own.consistency, own.kappa, own.positive_rate],
        atol=5e-4,
    )


@pytest.mark.parametrize("correlation", [0.7, 1])
def test_the_gap_to_one_trait_is_the_true_one_though_the_margins_were_misstated(correlation):
    rng = np.random.default_rng(6)
    stated = Population(FIRST, 0.3), Population(SECOND, 0.2, 1.3)
    fitted = TwoTraits.joined(*stated, correlation).fitted_to(*both(rng, 4000, correlation))
    model, one_trait = fitted.classes(5, 5), fitted.as_one_trait().classes(5, 5)
    for axis in (0, 1):
        assert_allclose(one_trait.sum(axis), model.sum(axis))

    def counted(correlation):
        first, second = both(np.random.default_rng(7), 100_000, correlation)
        return np.mean((first.sum(axis=1) >= 5) == (second.sum(axis=1) >= 5))

    gap = one_trait.trace() - model.trace()
    assert gap == pytest.approx(counted(1) - counted(correlation), abs=0.01)


def test_agreement_of_a_table_worked_by_hand():
    found = agreement_indices([[50, 20], [10, 20]])
    assert_allclose(found, [0.7, 20 / 30, 20 / 40, 0.3, 0.4, (0.7 - 0.54) / 0.46])


def test_the_correlations_interval_covers_it():
    rng, groups = np.random.default_rng(1), (Population(FIRST), Population(SECOND, 0.5, 1.3))
    found = np.array([trait_correlation(*groups, *both(rng, 120, 0.7)) for _ in range(60)])
    assert found[:, 0].mean() == pytest.approx(0.7, abs=0.02)
    assert np.mean((found[:, 1] < 0.7) & (found[:, 2] > 0.7)) >= 0.88
    assert np.mean(found[:, 2] - found[:, 1]) == pytest.approx(3.92 * found[:, 0].std(), rel=0.25)


def diagnosed(rng, n):
    theta = rng.normal(size=n)
    scores = simulate_responses(rng, FIRST, theta).sum(axis=1)
    return scores, (rng.normal(theta, 0.6) > 0.8).astype(float)


def test_indices_against_a_diagnosis_match_counting():
    scores, ill = diagnosed(np.random.default_rng(2), 300)
    (found,) = diagnostic_indices([*scores, np.nan, 3], [*ill, 1, np.nan], 6)
    right = (scores >= 6) == ill
    among = [ill == 1, ill == 0, ill >= 0, scores >= 6, scores < 6]
    for estimate, people in zip(found, among, strict=True):
        test = stats.binomtest(int(right[people].sum()), int(people.sum()))
        assert_allclose(estimate, [test.statistic, *test.proportion_ci(method="wilson")])
    u = stats.mannwhitneyu(scores[ill == 1], scores[ill == 0]).statistic
    assert area_under_curve(scores, ill).value == pytest.approx(u / ill.sum() / (1 - ill).sum())


def test_the_areas_interval_covers_it():
    rng = np.random.default_rng(3)
    scores, ill = diagnosed(rng, 200_000)
    truth = area_under_curve(scores, ill).value
    samples = zip(scores.reshape(1000, -1), ill.reshape(1000, -1), strict=True)
    covered = [low < truth < high for _, low, high in (area_under_curve(*s) for s in samples)]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)


def test_diagnosing_mostly_high_scorers_does_not_inflate_sensitivity():
    rng = np.random.default_rng(4)
    scores, ill = diagnosed(rng, 200_000)
    (truth,) = np.array(diagnostic_indices(scores, ill, 6))[..., 0]
    some = np.where((scores >= 6) | (rng.random(len(ill)) < 0.2), ill, np.nan)
    assert diagnostic_indices(scores, some, 6)[0].sensitivity.value > truth[0] + 0.1
    samples = zip(scores.reshape(200, -1), some.reshape(200, -1), strict=True)
    found = np.array([diagnostic_indices(*s, 6, by_score=True)[0] for s in samples])
    assert_allclose(found[..., 0].mean(axis=0), truth, atol=0.01)
    assert np.mean((found[..., 1] < truth) & (truth < found[..., 2]), axis=0).min() > 0.92

    (only_high,) = diagnostic_indices(scores, np.where(scores >= 6, ill, np.nan), 6, by_score=True)
    assert_allclose(np.array(only_high)[:, 0], [np.nan, np.nan, np.nan, truth[3], np.nan])


def test_t_tests_match_scipy():
    first, second = np.random.default_rng(5).normal([[0], [0.3]], [[1], [2]], (2, 40))
    paired = mean_change(summed_scores((second - first)[:, None]))
    welch = mean_difference(summed_scores(second[:25, None]), summed_scores(first[:, None]))
    for ours, theirs in [
        (paired, stats.ttest_rel(second, first)),
        (welch, stats.ttest_ind(second[:25], first, equal_var=False)),
    ]:
        assert_allclose(ours[1:], [theirs.statistic, theirs.df, theirs.pvalue])
        assert_allclose(ours.difference[1:], theirs.confidence_interval())

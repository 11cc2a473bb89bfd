import numpy as np
import pytest
from scipy import stats

from simstudy.consistency.keying import keying_statistics
from simstudy.consistency.observed import coefficient_alpha, retest_agreement


def parallel_items(n, k):
    rng = np.random.default_rng(3)
    return rng.normal(size=(n, 1)) + rng.normal(size=(n, k))


def test_alpha_of_two_equally_varying_items_is_spearman_brown():
    scores = stats.zscore(parallel_items(80, 2))
    r = np.corrcoef(scores.T)[0, 1]
    with_a_gap = np.vstack([scores, [np.nan, 5]])
    assert coefficient_alpha(with_a_gap).value == pytest.approx(2 * r / (1 + r))


def test_alphas_interval_covers_the_true_value():
    samples = parallel_items(30_000, 4).reshape(1000, 30, 4)
    covered = [low < 0.8 < high for _, low, high in map(coefficient_alpha, samples)]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)


def test_retest_intervals_match_scipy():
    first, second = parallel_items(90, 2).T
    found = retest_agreement(np.append(first, np.nan), np.append(second, 1), np.array([0.5]))
    agreed = stats.binomtest(int(((first >= 0.5) == (second >= 0.5)).sum()), 90)
    assert found.consistency == pytest.approx(
        (agreed.statistic, *agreed.proportion_ci(method="wilson"))
    )
    r = stats.pearsonr(first, second)
    assert found.correlation == pytest.approx((r.statistic, *r.confidence_interval()))


def test_reversed_items_are_found_even_when_they_cancel_the_others():
    signs = np.array([1, -1, 1, -1, 1, -1, 1])
    assert (keying_statistics(parallel_items(200, 7) * signs) * signs > 3).all()

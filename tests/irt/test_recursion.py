import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

from simstudy.irt import Items, convolve_items, score_distribution


def enumerate_scores(probabilities, scores):
    lowest = scores.min(axis=1).sum()
    distribution = np.zeros((len(probabilities), scores.max(axis=1).sum() - lowest + 1))
    every = np.arange(len(scores))
    for pattern in itertools.product(range(scores.shape[1]), repeat=len(scores)):
        chance = probabilities[:, every, pattern].prod(axis=1)
        distribution[:, scores[every, pattern].sum() - lowest] += chance
    return distribution


def test_mixed_items_equal_enumeration(mixed):
    theta = np.linspace(-8, 8, 1001)
    expected = enumerate_scores(mixed.probabilities(theta), mixed.scores)
    assert_allclose(score_distribution(mixed, theta), expected, rtol=1e-12)


@given(st.integers(0, 2**32), st.integers(1, 40), st.integers(1, 4), st.integers(2, 5))
def test_any_table_equals_enumeration(seed, n_abilities, n_items, n_categories):
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet(np.ones(n_categories), (n_abilities, n_items))
    scores = rng.integers(-5, 6, (n_items, n_categories))
    expected = enumerate_scores(probabilities, scores)
    assert_allclose(convolve_items(probabilities, scores), expected, rtol=1e-12)


def test_table_a1_of_the_consistency_paper():
    items = Items("grm", a=[1, 1.5, 2, 0.8], b=[[-1, 1], [0, 2], [-2, 0], [1, 3]], scores=[1, 2, 3])
    p = items.probabilities(1.0)[0]
    f = dict(enumerate(p[0], start=1))
    for item in (1, 2, 3):
        f = {
            x: sum(f.get(x - k, 0) * p[item, k - 1] for k in (1, 2, 3))
            for x in range(item + 1, 3 * item + 4)
        }
        assert items[: item + 1].possible_scores.tolist() == list(f)
        assert_allclose(score_distribution(items[: item + 1], 1.0)[0], list(f.values()))
    assert list(f) == list(range(4, 13))


def test_tails_of_2000_items_keep_their_relative_accuracy():
    theta = np.array([-3.0, 0.0, 3.0])
    expected = stats.binom.logpmf(np.arange(2001), 2000, expit(theta)[:, None])
    distribution = score_distribution(Items("rasch", b=np.zeros(2000)), theta)
    shown = expected > np.log(1e-290)
    assert_allclose(np.log(distribution[shown]), expected[shown], atol=1e-10, rtol=0)


def test_no_items_and_no_abilities(mixed):
    assert score_distribution(mixed[[]], [0, 1]).tolist() == [[1], [1]]
    assert score_distribution(mixed, []).shape == (0, 15)

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

from simstudy import InputError
from simstudy.irt import MISSING, Items


def test_each_model_follows_its_formula(mixed):
    theta = 0.7
    graded = -np.diff([1, *expit(2.2 * (theta - np.array([-1, 0.2, 1.5]))), 0])
    right = [expit(0.4), expit(-0.7 * 1.7), 0.2 + 0.8 * expit(1.8 * -0.1)]
    expected = [
        *([1 - p, p, 0, 0] for p in right),
        graded,
        [*softmax(np.cumsum([0, 0.9 * 0.1, 0.9 * 1.1])), 0],
        [*softmax(np.cumsum([0, 1.2, 0.2])), 0],
    ]
    assert_allclose(mixed.probabilities(theta)[0], expected)
    assert_allclose(mixed.expected_score(theta), (expected * mixed.scores).sum())
    for item in range(6):
        alone = mixed[item]
        tail = 1 - np.cumsum(expected[item])[: alone.n_categories[0] - 1]
        assert_allclose(alone.at_least(theta)[0, 0], tail)


@pytest.mark.filterwarnings("error")
def test_small_probabilities_keep_their_digits(mixed):
    assert_allclose(mixed.probabilities([-1e4, -50, 50, 1e4]).sum(axis=2), 1)
    middle = Items("grm", b=[[0, 1]]).probabilities([-100, 100])[:, 0, 1]
    assert_allclose(middle, [np.exp(-100) - np.exp(-101), np.exp(-99) - np.exp(-100)], rtol=1e-12)


def test_information_is_the_variance_of_the_score_function(mixed):
    below, p, above = mixed.probabilities([0.3 - 1e-5, 0.3, 0.3 + 1e-5])
    expected = (((above - below) / 2e-5) ** 2 / np.where(p > 0, p, 1)).sum(axis=1)
    assert_allclose(mixed.information(0.3)[0], expected, rtol=1e-7)


def test_loadings_become_slopes():
    items = Items.from_loadings([0.6, -0.8], [-0.6, 1.2])
    assert_allclose(items.a, [1.7 * 0.75, -1.7 * 4 / 3])
    assert_allclose(items.b, [[-1, 2], [0.75, -1.5]])


def test_subsets(mixed):
    assert mixed[["item2", "item1"]] == mixed[[1, 0]] != mixed[:2]
    assert mixed[mixed.n_categories == 2].b.shape == (3, 1)
    assert mixed["item4"].possible_scores.tolist() == list(range(1, 8))
    with pytest.raises(InputError, match='Did you mean "item4"'):
        mixed["Item4"]


def test_items_cannot_be_changed_even_after_a_copy(mixed):
    for items in (mixed, mixed[1:], copy.deepcopy(mixed), pickle.loads(pickle.dumps(mixed))):
        with pytest.raises(ValueError, match="read-only"):
            items.a[0] = 2
    assert pickle.loads(pickle.dumps(mixed)) == mixed == mixed.replace()
    slopes = np.ones(2)
    items = Items("2pl", a=slopes, b=[0, 1])
    slopes[0] = 5
    assert items.a[0] == 1


def test_rasch_family():
    assert Items("rasch", b=[[0], [1, -1]], scores=[1, 2, 3]).is_rasch_family
    assert Items("2pl", a=1.3, b=[0, 1]).is_rasch_family
    assert not Items("2pl", a=[1, 2], b=[0, 1]).is_rasch_family
    assert not Items("grm", b=[[0, 1]]).is_rasch_family
    assert not Items("rasch", b=[[0, 1]], scores=[1, 2, 4]).is_rasch_family


def test_responses_become_categories(mixed):
    assert mixed.categories([[1, 1, 2, 4, -1, np.nan]]).tolist() == [[1, 0, 1, 2, 0, MISSING]]
    with pytest.raises(InputError, match=r'"item4": row 2 holds 3, but its scores are 1, 2, 4, 7'):
        mixed.categories([[1, 1, 2, 4, -1, 0], [1, 1, 2, 3, -1, 0]])


@pytest.mark.parametrize(
    ("loadings", "thresholds", "message"),
    [
        ([0.3, 1.2], [0], "1.2 cannot be converted.*between -1 and 1"),
        ([0.3, 0], [0], "other than 0"),
        ([0.3], [0.5, -0.5], "0.5, -0.5 are not in rising order"),
        ([0.3], [], "one list for all items"),
        ([], [0], "no items"),
        (["high"], [0], "numbers only"),
    ],
)
def test_bad_factor_models_are_explained(loadings, thresholds, message):
    with pytest.raises(InputError, match=message):
        Items.from_loadings(loadings, thresholds)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        ("gmr", {"b": [0]}, 'Did you mean "grm"'),
        ("grm", {"b": [[0, 1], [1, 0]]}, '"item2": its thresholds are out of order'),
        ("grm", {"b": [[0, np.nan, 1]]}, "no gap"),
        ("2pl", {"b": [0, np.nan]}, '"item2": a value of b is missing'),
        ("2pl", {"b": [[0, 1]]}, "a binary model has one b"),
        ("2pl", {"b": [0], "a": 0}, "slope"),
        ("2pl", {"b": [0], "a": [1, 2]}, "a has 2 values for 1 items"),
        ("2pl", {"b": [0], "c": 0.2}, 'only a "3pl"'),
        ("3pl", {"b": [0], "c": 1}, "under 1"),
        ("2pl", {"b": [0], "scores": [0, 0.5]}, "whole number"),
        ("2pl", {"b": [0], "scores": [0, 1, 2]}, "each category"),
        ("2pl", {"b": [0, 1], "names": ["x", "x"]}, 'Two items are named "x"'),
        ("2pl", {"b": np.zeros((2, 2, 2))}, "b must"),
    ],
)
def test_bad_items_are_explained(model, arguments, message):
    with pytest.raises(InputError, match=message):
        Items(model, **arguments)

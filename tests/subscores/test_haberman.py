import numpy as np
import pandas as pd
import pytest

from simstudy.irt import MISSING
from simstudy.subscores import haberman

MEMBERSHIP = np.repeat(np.eye(2, dtype=bool), [4, 6], axis=1)


def parallel_items(correlation, error):
    """The covariances of items that are their subscale's true score plus independent error."""
    true = np.array([[1, correlation], [correlation, 1]])
    return MEMBERSHIP.T @ true @ MEMBERSHIP + error * np.eye(10)


def test_one_dimension_has_the_closed_form():
    found = haberman.value_added(haberman.moments(parallel_items(1, 3), MEMBERSHIP))
    assert found.reliability == pytest.approx([4 / 7, 6 / 9])
    assert found.true_correlation == pytest.approx([1, 1])
    assert found.prmse_x == pytest.approx([10 / 13] * 2)
    assert found.prmse_sx == pytest.approx([10 / 13] * 2)
    assert found.value_added_ratio == pytest.approx([4 / 7 * 1.3, 6 / 9 * 1.3])


def test_each_prmse_is_the_r_squared_of_its_regression():
    covariance = parallel_items(0.5, 2)
    found = haberman.value_added(haberman.moments(covariance, MEMBERSHIP))
    predictors = np.array([MEMBERSHIP[0], np.ones(10)])
    with_true = predictors @ np.repeat([1, 0.5], [4, 6])
    between = predictors @ covariance @ predictors.T
    assert [found.prmse_s[0], found.prmse_x[0]] == pytest.approx(with_true**2 / between.diagonal())
    assert found.prmse_sx[0] == pytest.approx(with_true @ np.linalg.solve(between, with_true))


def test_one_item_has_no_reliability_and_the_whole_test_adds_nothing():
    membership = np.array([np.arange(10) == 0, np.full(10, True)])
    found = haberman.value_added(haberman.moments(parallel_items(0.5, 2), membership))
    assert np.isnan([found.reliability[0], found.value_added_ratio[0], found.prmse_sx[0]]).all()
    assert found.value_added_ratio[1] == pytest.approx(1)
    assert found.prmse_sx[1] == pytest.approx(found.total_reliability[1])


def test_pooling_weights_forms_and_skips_those_without_the_subscale():
    first = haberman.moments(parallel_items(1, 3), MEMBERSHIP)
    second = haberman.moments(parallel_items(1, 1), MEMBERSHIP & [[True], [False]])
    assert haberman.pool([first, second], [31, 11]).error == pytest.approx([(36 + 4) / 4, 18])


@pytest.mark.parametrize("lowest", [0, MISSING])
def test_covariances_are_those_of_pandas(lowest):
    points = np.random.default_rng(1).integers(lowest, 120, size=(3000, 5)).astype(np.int8)
    expected = pd.DataFrame(points).where(points != MISSING).cov().to_numpy()
    assert haberman.item_covariance(points) == pytest.approx(expected, rel=1e-10)

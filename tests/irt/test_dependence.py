import numpy as np
import pytest

from simstudy.irt import Items, normal_quadrature, score_distribution, simulate_responses
from simstudy.irt.calibration import calibrate
from simstudy.irt.dependence import local_dependence

ITEMS = Items("grm", a=1.8, b=np.linspace(0, 1, 9)[:, None] + [-0.8, 0, 0.8])


def sit(rng, theta, testlets=(), variance=0.5):
    """Each sitting draws the testlets' effects anew."""
    abilities = np.tile(theta[:, None], 9)
    for testlet in testlets:
        abilities[:, testlet] += variance**0.5 * rng.normal(size=(len(theta), 1))
    return simulate_responses(rng, ITEMS, abilities, np.arange(9))


@pytest.mark.parametrize("n_groups", [1, 3])
@pytest.mark.parametrize("testlets", [[[0, 1, 2], [3, 4, 5], [6, 7, 8]], [[1, 3, 5]]])
def test_testlets_are_named_and_the_error_variance_is_that_of_a_retest(testlets, n_groups):
    rng = np.random.default_rng(1)
    theta = rng.normal(size=10_000)
    first, second = sit(rng, theta, testlets), sit(rng, theta, testlets)
    calibration = calibrate(first, "grm", groups=np.arange(10_000) % n_groups)
    found = local_dependence(calibration)
    assert found.testlets == tuple(tuple(ITEMS.names[j] for j in own) for own in testlets)
    assert found.matters and ", ".join(found.testlets[0]) in found.warning

    nodes, weights = normal_quadrature(calibration.items)
    chances, scores = score_distribution(calibration.items, nodes), ITEMS.possible_scores
    modelled = weights @ (chances @ scores**2 - (chances @ scores) ** 2)
    true = np.var(first.sum(axis=1) - second.sum(axis=1)) / 2
    assert found.error_ratio == pytest.approx(true / modelled, rel=0.07)


@pytest.mark.parametrize("skewed", [False, True])
def test_independent_items_raise_no_alarm(skewed):
    rng, found = np.random.default_rng(1), []
    for _ in range(60):
        theta = (rng.gamma(2, size=500) - 2) / 2**0.5 if skewed else rng.normal(size=500)
        found.append(local_dependence(calibrate(sit(rng, theta), "grm")))
    assert np.mean([bool(each.testlets) for each in found]) <= 0.1
    assert np.mean([bool(each.warning) for each in found]) <= 0.05


def test_three_items_cannot_show_dependence():
    rng = np.random.default_rng(1)
    found = local_dependence(calibrate(sit(rng, rng.normal(size=500))[:, :3], "grm"))
    assert np.isnan(found.error_ratio) and not found.warning

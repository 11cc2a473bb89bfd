import itertools

import numpy as np
import pytest
from scipy import special, stats

from simstudy.irt import MISSING, Items, simulate_responses
from simstudy.irt.residuals import lz
from simstudy.subscores import Sitting, compare, person_fit, point_rule


def test_scores_agree_with_a_list_of_every_pattern():
    items = Items("rasch", b=[[-1.2], [0.4, -0.3], [0.1], [1.5], [-0.6], [0.2, 1.0], [0.9], [-2]])
    # Item 3 is in both subscales and item 7 in neither, so each is a part of its own.
    membership = np.array([[1, 1, 1, 1, 0, 0, 0, 0], [0, 0, 0, 1, 1, 1, 1, 0]], dtype=bool)
    rng = np.random.default_rng(1)
    points = simulate_responses(rng, items, rng.normal(size=150)).astype(np.int8)
    points[rng.random(points.shape) < 0.15] = MISSING
    logs = np.log(items.probabilities(0.7)[0] + 1e-300)

    def cumulants(answers, part):
        taken = [item for item in part if answers[item] != MISSING]
        patterns = itertools.product(*(range(items.n_categories[item]) for item in taken))
        alike = [list(each) for each in patterns if sum(each) == answers[taken].sum()]
        values = np.array([logs[taken, each].sum() for each in alike])
        chances = special.softmax(values)
        mean = chances @ values
        moments = [chances @ (values - mean) ** power for power in (2, 3)]
        return np.array([logs[taken, answers[taken]].sum() - mean, *moments])

    def z(excess, variance, third):
        if variance < 1e-6:
            return np.nan
        shape = 4 / min(third / variance**1.5, -0.01) ** 2  # of a gamma with that skewness
        root = np.cbrt(1 - excess / np.sqrt(variance * shape))
        return -(root - 1 + 1 / (9 * shape)) * 3 * np.sqrt(shape)

    sums = [[cumulants(row, part) for part in ([0, 1, 2], [4, 5, 6])] for row in points]
    expected = np.array([[z(*first), z(*second), z(*first + second)] for first, second in sums])
    fit = person_fit(Sitting.from_bank(items, points), membership)
    found = np.vstack([fit.by_subscale, fit.overall]).T
    assert found == pytest.approx(expected, abs=2e-3, nan_ok=True)
    assert 0 < np.isnan(found).mean() < 0.5


def sit(model, strength=0.0, n=8000, length=25):
    rng = np.random.default_rng(2)
    b = rng.normal(size=(4 * length, 1)) + ([-0.9, 0, 0.9] if model == "grm" else 0)
    a = 1 if model == "rasch" else rng.lognormal(0.2, 0.3, len(b))
    items = Items(model, a=a, b=b, c=0.2 * (model == "3pl"))
    membership = np.repeat(np.eye(4, dtype=bool), length, axis=1)
    theta = rng.normal(size=(n, 1)) + np.array([strength, 0, 0, 0])
    return items, simulate_responses(rng, items, theta, membership.argmax(axis=0)), membership


@pytest.mark.parametrize("strength", [0, 2.5])
@pytest.mark.parametrize("model", ["rasch", "2pl", "3pl", "grm"])
def test_false_alarms_stay_near_the_level_however_strong_a_subscale(model, strength):
    items, points, membership = sit(model, strength)
    fit = person_fit(Sitting.from_bank(items, points), membership)
    most = 0.013 if model == "rasch" else 0.02
    assert 0.004 < fit.odd().mean() < most
    assert 0.004 < fit.odd_overall().mean() < most + 0.005
    if model == "rasch":
        assert stats.kstest(fit.overall, "norm", nan_policy="omit").statistic < 0.02


def test_knowing_the_hard_items_is_told_from_a_real_strength():
    items, points, membership = sit("rasch", length=40)
    points = points.copy()
    points[:, np.argsort(items.b[:40, 0])[20:]] = 1
    rates = []
    for own in (points, sit("rasch", 3, length=40)[1]):
        sitting = Sitting.from_bank(items, own)
        high = compare(sitting, membership, point_rule).flags(0.025)[0] == 2
        assert high.mean() > 0.6
        rates.append(person_fit(sitting, membership).odd()[0, high].mean())
    assert rates[0] > 0.7
    assert rates[1] < 0.015
    by_lz = lz(items, own[high], sitting.abilities[high]) < special.ndtri(0.01)
    assert by_lz.mean() > 3 * rates[1]


def test_blocks_change_nothing(monkeypatch):
    items, points, membership = sit("2pl", n=300, length=6)
    points = np.where(np.random.default_rng(3).random(points.shape) < 0.1, MISSING, points)
    points[:5, :6] = points[5] = MISSING
    sitting = Sitting.from_bank(items, points)
    whole = person_fit(sitting, membership)
    monkeypatch.setattr("simstudy.subscores.patterns._BLOCK_PLACES", 50)
    assert person_fit(sitting, membership).overall == pytest.approx(
        whole.overall, abs=1e-4, nan_ok=True
    )
    assert np.isnan(whole.by_subscale[0, :6]).all()

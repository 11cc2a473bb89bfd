from itertools import combinations

import numpy as np
import pytest

from simstudy.irt import MISSING, Items, simulate_responses
from simstudy.subscores import Sitting, compare, percentages, point_rule
from simstudy.subscores.flags import NOT_TAKEN
from simstudy.subscores.permutation import null_flags, null_flags_by_length

LEVEL = 0.2


@pytest.fixture(scope="module")
def sitting():
    """Half take eight items, and half only the last five."""
    rng, items = np.random.default_rng(5), Items("rasch", b=np.linspace(-1, 1, 8))
    points = simulate_responses(rng, items, rng.normal(size=200))
    points[100:, :3] = MISSING
    return Sitting.from_bank(items, points)


def over_every_set(sitting, people, items, size):
    sets = np.array([np.isin(np.arange(8), chosen) for chosen in combinations(items, size)])
    flags = compare(sitting.of(people), sets, point_rule).flags(LEVEL)
    return percentages(flags).mean(axis=1)


def assert_within_error(flags, expected):
    rates = percentages(flags)
    assert (np.abs(rates.mean(axis=1) - expected) < 4 * rates.std(axis=1) / len(flags) ** 0.5).all()


def test_null_is_the_mean_over_every_set_of_that_size_from_the_persons_form(sitting):
    membership = np.arange(8)[None] < 5
    flags = null_flags(np.random.default_rng(1), sitting, membership, point_rule, LEVEL, 1000)[:, 0]
    assert_within_error(flags[:, :100], over_every_set(sitting, np.arange(100), range(8), 5))
    assert_within_error(
        flags[:, 100:], over_every_set(sitting, np.arange(100, 200), range(3, 8), 2)
    )


def test_subscales_keep_their_overlap(sitting):
    twice = np.tile(np.arange(8) > 4, (2, 1))
    flags = null_flags(np.random.default_rng(1), sitting, twice, point_rule, LEVEL, 20)
    assert (flags[:, 0] == flags[:, 1]).all()
    assert (flags[0] != flags[1]).any()


def test_a_length_counts_only_those_who_took_so_many_items(sitting):
    flags = null_flags_by_length(np.random.default_rng(1), sitting, [3, 6], point_rule, LEVEL, 500)
    assert (flags[:, 1, 100:] == NOT_TAKEN).all()
    assert_within_error(flags[:, 0, :100], over_every_set(sitting, np.arange(100), range(8), 3))

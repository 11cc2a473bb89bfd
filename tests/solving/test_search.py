"""The search alone, on curves whose crossing is known."""

from collections import Counter

import numpy as np
import pytest
from scipy import special

from simstudy.solving.axis import Axis
from simstudy.solving.grain import grain
from tests.solving.known import (
    MEDIANS,
    SMOOTH,
    TOOTHED,
    flags,
    search,
    simulate,
    simulate_medians,
    simulate_teeth,
    t_test,
)


def hump(height):
    return lambda n: height * np.exp(-(np.log(n / 100) ** 2) / 3)


def squares(rng, mean, count):
    draws = mean * rng.chisquare(1, count)
    return draws.sum(), np.square(draws).sum()


def test_intervals_cover_and_the_error_is_near_its_bound():
    names = (
        "t-test, effect 0.2",
        "a crossing at 6",
        "near the upper end",
        "an effect size",
        "skewed",
    )
    coverages, ratios, _ = np.transpose([simulate(*SMOOTH[name], times=200) for name in names])
    assert coverages.min() > 0.9  # Each has an SE of .015.
    assert 0.93 < coverages.mean() < 0.97
    assert ratios.mean() < 1.25


def test_no_interval_misses_a_crossing_of_an_exact_test():
    tests = [test for name, test in TOOTHED.items() if "0.44" not in name]  # That one is slow.
    refused, missed, _ = np.transpose([simulate_teeth(test, 5) for test in tests])
    assert (refused[:5] == 1).all()  # Each of the binomial tests crosses several times.
    assert missed.mean() < 0.05


def test_large_teeth_are_found_from_rejections_alone():
    test = TOOTHED["binomial, 0.01 against 0.03"]  # Its last dip comes 13% after it first crosses.
    assert simulate_teeth(test, 30, sees_p_values=False)[0] > 0.9


def test_only_outputs_that_repeat_and_move_have_a_grain():
    values = np.array([0.1, 0.1, 0.1, 0.3, 0.4, np.nan])
    assert grain(values, np.array([0.2])) == 0.3  # 3 of the 10 pairs
    assert grain(values, np.array([0.1])) == 0
    assert grain(np.array([0, 1, 1]), np.array([1])) is None


def test_an_interval_holds_the_whole_stretch_where_a_median_is_at_the_target():
    assert np.mean([simulate_medians(*each, times=5)[0] for each in MEDIANS.values()]) >= 0.9


def test_intervals_cover_for_a_skewed_measure_that_is_no_rate():
    assert simulate(lambda n: 1 / n, Axis(5, 1000, 1), 0.01, 150, draw=squares)[0] > 0.9


def percentages(rng, percent, count):
    hits = rng.binomial(count, percent / 100)
    return 100 * hits, 100**2 * hits


def z_test(n):
    return special.ndtr(0.5 * np.sqrt(n) - 1.96)


def test_intervals_cover_for_a_measure_that_levels_off():
    target = 97
    problem = (lambda n: 100 * z_test(n)), Axis(5, 500, 1)
    truth = (2 * (1.96 + special.ndtri(target / 100))) ** 2
    assert coverage_of(truth, *problem, target, draw=percentages) > 0.91


def test_a_wide_range_from_zero_costs_no_coverage_or_precision():
    assert coverage_of(31.396, z_test, Axis(0, 10_000, 1), 0.8) > 0.91


def coverage_of(truth, *problem, **options):
    rng = np.random.default_rng(4)
    answers = [search(*problem, rng, tolerance=0.04, **options)[0] for _ in range(150)]
    assert np.median([each.high - each.low for each in answers]) < 0.08 * truth
    return np.mean([each.low <= truth <= each.high for each in answers])


@pytest.mark.parametrize(
    ("curve", "status"), [(lambda n: 1 / n, "above range"), (lambda n: 0.01, "not monotone")]
)
def test_only_a_trend_puts_a_crossing_on_one_side_of_the_range(curve, status):
    rng = np.random.default_rng(5)
    answers = [search(curve, Axis(100, 130, 1), 0.001, rng, draw=squares)[0] for _ in range(40)]
    assert Counter(answer.status for answer in answers)[status] >= 38


@pytest.mark.parametrize(
    ("lacking", "status"),
    [
        (range(37), ""),
        (range(25, 999), ""),
        (range(12, 60), ""),
        (range(27, 37), ""),
        (range(26), "solved"),
        (range(38, 999), "solved"),
        (range(1, 999, 2), "solved"),
    ],
)
def test_a_crossing_is_placed_only_where_the_measure_has_values(lacking, status):
    def draw(rng, n, count):
        return (np.nan, np.nan) if n in lacking else flags(rng, z_test(n), count)

    rng = np.random.default_rng(6)
    found = [search(int, Axis(4, 500, 1), 0.8, rng, draw=draw, tolerance=0.05) for _ in range(20)]
    assert Counter(answer.status for answer, _ in found)[status] >= 19
    assert np.median([counts.total() for _, counts in found]) < 20_000


@pytest.mark.parametrize(
    "curve", [lambda x: min(0.85, x / 100), lambda x: 0.5 if x < 80 else 0.9], ids=["kink", "jump"]
)
def test_intervals_cover_where_no_smooth_curve_fits(curve):
    assert simulate(curve, Axis(5.0, 1000.0), 0.8, 60)[0] > 0.9


@pytest.mark.parametrize(
    ("curve", "axis", "target", "status"),
    [
        (t_test(0.5), Axis(10, 60, 1), 0.8, "above range"),
        (t_test(0.5), Axis(68, 1000, 1), 0.8, "below range"),
        (t_test(0.5), Axis(500, 1000, 1), 0.8, "below range"),
        (t_test(0.0), Axis(10, 1000, 1), 0.8, "above range"),
        (lambda n: np.exp(-n / 60), Axis(3, 30, 1), 0.3, "above range"),
        (
            hump(0.95),
            Axis(5, 2000, 1),
            0.8,
            "not monotone",
        ),
        (
            hump(0.6),
            Axis(5, 2000, 1),
            0.8,
            "not monotone",
        ),
        (lambda n: 0.05, Axis(10, 1000, 1), 0.05, "not monotone"),
    ],
)
def test_what_has_no_solution_is_never_solved(curve, axis, target, status):
    rng = np.random.default_rng(2)
    answers = [search(curve, axis, target, rng)[0] for _ in range(40)]
    assert Counter(answer.status for answer in answers)[status] >= 38
    assert all(np.isnan(answer.crossing) for answer in answers)


def test_the_tolerance_is_met_or_the_limit_is_owned_up_to():
    rng = np.random.default_rng(3)
    answer, _ = search(t_test(0.5), Axis(10, 1000, 1), 0.8, rng, tolerance=0.01)
    assert answer.is_precise
    assert 0.008 < (answer.high - answer.low) / 2 / answer.crossing <= 0.01
    answer, counts = search(t_test(0.5), Axis(10, 1000, 1), 0.8, rng, most=3000)
    assert (answer.status, answer.is_precise) == ("solved", False)
    assert counts.total() <= 3000

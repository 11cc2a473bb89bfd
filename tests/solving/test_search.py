"""The search alone, on curves whose crossing is known."""

from collections import Counter
from functools import cache

import numpy as np
import pytest
from scipy import optimize, special, stats

from simstudy.solving.axis import Axis
from simstudy.solving.points import Points
from simstudy.solving.search import Search


def t_test(effect):
    @cache
    def power(n):
        df, shift = 2 * n - 2, effect * np.sqrt(n / 2)
        critical = stats.t.isf(0.025, df)
        tails = stats.nct.sf(critical, df, shift) + stats.nct.sf(critical, df, -shift)
        return float(np.clip(np.nan_to_num(tails, nan=1), 0, 1))

    return power


def hump(height):
    return lambda n: height * np.exp(-(np.log(n / 100) ** 2) / 3)


def flags(rng, rate, count):
    hits = rng.binomial(count, rate)
    return hits, hits


def squares(rng, mean, count):
    draws = mean * rng.chisquare(1, count)
    return draws.sum(), np.square(draws).sum()


def search(curve, axis, target, rng, *, draw=flags, tolerance=0.02, most=10**6):
    """The answer, and the replications at each value."""
    steps = Search(axis, target, tolerance, most).run()
    more, counts, sums = next(steps), Counter(), {}
    while True:
        counts.update(more)
        for value, count in more.items():
            sums[value] = sums.get(value, 0) + np.array(draw(rng, curve(value), count))
        values = sorted(counts)
        n = np.array([counts[each] for each in values])
        mean, square = np.array([sums[each] for each in values]).T / n
        mcse = np.sqrt(np.maximum(square - mean**2, 0) / (n - 1))
        try:
            more = steps.send(Points.of(values, n, mean, mcse, n, target))
        except StopIteration as end:
            return end.value, counts


def simulate(curve, axis, target, times, **options):
    """Coverage, and the mean squared error over its bound for a rate."""
    rng = np.random.default_rng(1)
    truth = optimize.brentq(lambda x: curve(x) - target, axis.low, axis.high)
    slope = (curve(truth * 1.001) - curve(truth * 0.999)) / (0.002 * truth)
    covers, ratios = [], []
    for _ in range(times):
        answer, counts = search(curve, axis, target, rng, **options)
        bound = target * (1 - target) / counts.total() / slope**2
        covers.append(answer.low <= truth <= answer.high)
        ratios.append((answer.crossing - truth) ** 2 / bound)
    return np.mean(covers), np.mean(ratios)


# scripts/solve_accuracy.py runs these many more times.
RATES = {
    "t-test, effect 0.2": (t_test(0.2), Axis(10, 1000, 1), 0.8),
    "t-test, effect 0.5": (t_test(0.5), Axis(10, 1000, 1), 0.8),
    "t-test, effect 0.8": (t_test(0.8), Axis(10, 1000, 1), 0.8),
    "a crossing at 6": (t_test(1.8), Axis(2, 100, 1), 0.8),
    "near the upper end": (t_test(0.5), Axis(10, 66, 1), 0.8),
    "near the lower end": (t_test(0.5), Axis(60, 5000, 1), 0.8),
    "95% power": (t_test(0.5), Axis(10, 1000, 1), 0.95),
    "skewed": (lambda n: 1 - np.exp(-((n / 100) ** 0.6)), Axis(5, 5000, 1), 0.8),
    "falling": (lambda n: np.exp(-n / 60), Axis(3, 500, 1), 0.3),
    "an effect size": (lambda d: special.ndtr(4 * d - 1.96), Axis(0.0, 2.0), 0.8),
}


def test_intervals_cover_and_the_error_is_near_its_bound():
    found = {name: simulate(*problem, times=200) for name, problem in RATES.items()}
    assert min(coverage for coverage, _ in found.values()) > 0.9  # Each has an SE of .015.
    coverage, ratio = np.mean(list(found.values()), axis=0)
    assert 0.93 < coverage < 0.97
    assert ratio < 1.25


def test_intervals_cover_for_a_skewed_measure_that_is_no_rate():
    assert simulate(lambda n: 1 / n, Axis(5, 1000, 1), 0.01, 150, draw=squares)[0] > 0.9


def percentages(rng, percent, count):
    hits = rng.binomial(count, percent / 100)
    return 100 * hits, 100**2 * hits


def z_test(n):
    return special.ndtr(0.5 * np.sqrt(n) - 1.96)


@pytest.mark.parametrize("target", [90, 97])
def test_intervals_cover_for_a_measure_that_levels_off(target):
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

"""Curves that are known exactly, and searches of them with no runner.

scripts/solve_accuracy.py runs these many more times than the tests do.
"""

from collections import Counter
from functools import cache

import numpy as np
from scipy import optimize, special, stats

from simstudy.solving.axis import Axis
from simstudy.solving.points import Points
from simstudy.solving.search import Search
from simstudy.summary.quantiles import quantile


def t_test(effect):
    @cache
    def power(n):
        df, shift = 2 * n - 2, effect * np.sqrt(n / 2)
        critical = stats.t.isf(0.025, df)
        tails = stats.nct.sf(critical, df, shift) + stats.nct.sf(critical, df, -shift)
        return float(np.clip(np.nan_to_num(tails, nan=1), 0, 1))

    return power


SMOOTH = {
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


class ExactTest:
    """A one-sided test of counts. `outcomes` gives the p-value and the chance of each, for an n."""

    def __init__(self, outcomes, alpha, axis):
        self.outcomes, self.alpha, self.axis = outcomes, alpha, axis
        self.power, self.grain = cache(self.power), cache(self.grain)

    def power(self, n):
        p, chances = self.outcomes(int(n))
        return min(chances[p <= self.alpha].sum(), 1)

    def grain(self, n, _=None):
        """Taken as if no two outcomes had the same p-value, which understates it."""
        return np.square(self.outcomes(int(n))[1]).sum()

    def crossings(self, target):
        """The first n that meets the target, and the one from which all do."""
        met = next(n for n in range(self.axis.low, self.axis.high) if self.power(n) >= target)
        short = [n for n in range(met - 1, int(1.4 * met)) if self.power(n) < target]
        return met, max(short) + 1


def binomial(null, true, axis):
    def outcomes(n):
        counts = np.arange(n + 1)
        return stats.binom.sf(counts - 1, n, null), stats.binom.pmf(counts, n, true)

    return ExactTest(outcomes, 0.05, axis)


def fisher(control, treated, axis):
    @cache
    def outcomes(n):
        counts = np.arange(n + 1)
        ways = (
            special.gammaln(n + 1) - special.gammaln(counts + 1) - special.gammaln(n - counts + 1)
        )
        tables = np.exp(ways[:, None] + ways - ways.max())
        # The tables with the same total and as many treated successes, or more.
        tails = tables.copy()
        for k in range(1, n + 1):
            tails[k, :-1] += tails[k - 1, 1:]
        totals = counts[:, None] + counts
        p = tails / np.bincount(totals.ravel(), tables.ravel())[totals]
        return p, np.outer(*(stats.binom.pmf(counts, n, rate) for rate in (control, treated)))

    return ExactTest(outcomes, 0.025, axis)


TOOTHED = {
    "binomial, 0.5 against 0.75": binomial(0.5, 0.75, Axis(5, 200, 1)),
    "binomial, 0.2 against 0.35": binomial(0.2, 0.35, Axis(10, 500, 1)),
    "binomial, 0.5 against 0.6": binomial(0.5, 0.6, Axis(10, 1000, 1)),
    "binomial, 0.01 against 0.03": binomial(0.01, 0.03, Axis(10, 2000, 1)),
    "binomial, 0.3 against 0.34": binomial(0.3, 0.34, Axis(50, 5000, 1)),
    "Fisher, 0.3 against 0.7": fisher(0.3, 0.7, Axis(5, 200, 1)),
    "Fisher, 0.1 against 0.3": fisher(0.1, 0.3, Axis(10, 300, 1)),
    "Fisher, 0.4 against 0.6": fisher(0.4, 0.6, Axis(10, 400, 1)),
    "Fisher, 0.44 against 0.56": fisher(0.44, 0.56, Axis(10, 500, 1)),
}


def no_grain(*_):
    return 0.0


def flags(rng, rate, count):
    hits = rng.binomial(count, rate)
    return hits, hits


def search(curve, axis, target, rng, *, draw=flags, tolerance=0.02, most=10**6, grain=no_grain):
    """The answer, and the replications at each value."""
    steps = Search(axis, target, tolerance, most).run(grain)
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
    """Coverage, the mean squared error over its bound for a rate, and the mean replications."""
    rng = np.random.default_rng(1)
    truth = optimize.brentq(lambda x: curve(x) - target, axis.low, axis.high)
    slope = (curve(truth * 1.001) - curve(truth * 0.999)) / (0.002 * truth)
    found = []
    for _ in range(times):
        answer, counts = search(curve, axis, target, rng, **options)
        bound = target * (1 - target) / counts.total() / slope**2
        ratio = (answer.crossing - truth) ** 2 / bound
        found.append([answer.low <= truth <= answer.high, ratio, counts.total()])
    return np.mean(found, axis=0)


def simulate_teeth(test, times, *, sees_p_values=True):
    """The shares that are "not monotone" and that miss a crossing, and the mean replications."""
    rng, (first, last) = np.random.default_rng(1), test.crossings(0.8)
    grain = test.grain if sees_p_values else no_grain
    found = []
    for _ in range(times):
        answer, counts = search(test.power, test.axis, 0.8, rng, grain=grain)
        is_refused = answer.status == "not monotone"
        covers = answer.low <= first and last - 1 <= answer.high
        found.append([is_refused, not (is_refused or covers), counts.total()])
    return np.mean(found, axis=0)


# The mean of a Poisson count for each unit of the setting, the range, and the target median.
MEDIANS = {
    "5, from 47 to 56": (0.1, Axis(5, 500, 1), 5),
    "3, from 134 to 183": (0.02, Axis(5, 5000, 1), 3),
    "20, from 196.7 to 206.7": (0.1, Axis(5.0, 500.0), 20),
    "50, at 100 and 101": (0.5, Axis(5, 500, 1), 50),
}


def search_a_median(rate, axis, target, rng):
    steps = Search(axis, target, 0.02, 10**6).run(no_grain)
    more, draws, medians = next(steps), {}, {}
    while True:
        for value, count in more.items():
            draws[value] = np.append(draws.get(value, []), rng.poisson(rate * value, count))
            medians[value] = quantile({"estimate": draws[value][None, None]}, {"q": 0.5})[:3]
        values = sorted(draws)
        median, mcse, n = map(np.concatenate, zip(*map(medians.get, values), strict=True))
        try:
            more = steps.send(Points.of(values, n, median, mcse, n, target))
        except StopIteration as end:
            return end.value, n.sum()


def simulate_medians(rate, axis, target, times):
    """The share of intervals that hold the whole stretch, and the mean replications."""
    rng = np.random.default_rng(1)
    first, last = special.gammaincinv([target, target + 1], 0.5) / rate
    if axis.unit:
        first, last = np.ceil(first), np.floor(last)
    found = [search_a_median(rate, axis, target, rng) for _ in range(times)]
    return np.mean([[each.low <= first and last <= each.high, n] for each, n in found], axis=0)

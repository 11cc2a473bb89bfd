"""Likelihood-ratio tests of items against a set of anchors, and the search for that set.

Anchors are the items held equal in all groups, which put the groups on one scale. A biased anchor
shifts that scale, so that fair items look biased the other way.
"""

from collections.abc import Hashable
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from simstudy.arrays import BoolArray, FloatArray
from simstudy.irt.calibration import Calibration
from simstudy.irt.calibration.marginal import tabulate
from simstudy.irt.likelihood import e_step, log_table

_MOST_SCANS = 10  # a search settles in two or three
_FULL_VOTE = 3.0  # in chi-square
_PLAINLY_BIASED = 1e-4  # an item with a smaller p on both of two scales favours neither


Effect = tuple[Hashable, float, float, float]
"""A group; its signed and unsigned difference from the reference; and the latter in SDs."""


class LikelihoodRatio(NamedTuple):
    """Of two models that differ in whether one item is held equal. It keeps neither in memory."""

    chi2: float
    df: int
    effect: Effect
    runaways: tuple[str, ...]

    @classmethod
    def of(cls, item: int, equal: Calibration, free: Calibration) -> Self:
        return cls(
            max(2 * (free.log_likelihood - equal.log_likelihood), 0.0),
            free.n_parameters - equal.n_parameters,
            _effect(free, item),
            (*equal.runaways, *free.runaways),
        )

    @property
    def p(self) -> float:
        return float(special.chdtrc(self.df, self.chi2))


class Scan(NamedTuple):
    """The items' tests against one set of anchors. An anchor is tested against the others."""

    model: Calibration
    tests: dict[int, LikelihoodRatio]
    p_adjusted: FloatArray
    """For every item, and NaN for one that was not tested."""
    flagged: BoolArray


class Models:
    """The models of one sample, by the anchors that they hold equal."""

    def __init__(self, invariant: Calibration, alpha: float) -> None:
        self.invariant, self.alpha = invariant, alpha
        self.sample = invariant.layout.sample
        self.shared: BoolArray = self.sample.took.sum(axis=0) > 1
        """The items that several groups took. No other can be an anchor, or be tested."""
        self._thinned: dict[bytes, tuple[BoolArray, Calibration]] = {}

    def fit(self, anchors: BoolArray, near: Calibration | None = None) -> Calibration:
        """The model with these anchors, started from a similar one."""
        freed = self.shared & ~anchors
        if not freed.any():
            return self.invariant
        if near is not None and np.array_equal(near.layout.freed, freed):
            return near
        return (near or self.invariant).freeing(freed)

    def links(self, anchors: BoolArray) -> bool:
        return not self.sample.unlinked_groups(anchors)

    def scan(self, anchors: BoolArray, items: BoolArray, model: Calibration) -> Scan:
        """Test each of `items` but one that alone links the groups. `model` has these anchors."""
        tests = {}
        for item in np.flatnonzero(items).tolist():
            if self.links(others := _toggled(anchors, item)):
                other = self.fit(others, model)
                equal, free = (model, other) if anchors[item] else (other, model)
                tests[item] = LikelihoodRatio.of(item, equal, free)
        adjusted = np.full(len(anchors), np.nan)
        adjusted[list(tests)] = benjamini_hochberg(np.array([test.p for test in tests.values()]))
        return Scan(model, tests, adjusted, adjusted < self.alpha)

    def unflagged(self, scan: Scan) -> BoolArray:
        """The items that passed, and the least biased of the rest where groups need a link."""
        anchors = self.shared & ~scan.flagged
        for item in sorted(
            scan.tests, key=lambda item: scan.tests[item].chi2 / scan.tests[item].df
        ):
            unlinked = self.sample.unlinked_groups(anchors)
            if len(self.sample.unlinked_groups(_toggled(anchors, item))) < len(unlinked):
                anchors[item] = True
        return anchors

    def thin(self, anchors: BoolArray) -> tuple[BoolArray, Calibration]:
        """Free the worst anchor, again and again, until those that remain agree."""
        if (key := anchors.tobytes()) not in self._thinned:
            self._thinned[key] = self._thin(anchors)
        return self._thinned[key]

    def _thin(self, anchors: BoolArray) -> tuple[BoolArray, Calibration]:
        model = self.fit(anchors)
        while True:
            misfit, held = _misfit_by_group(model), np.flatnonzero(anchors).tolist()
            spare = [item for item in held if self.links(_toggled(anchors, item))]
            if not spare:
                return anchors, model
            worst = max(spare, key=misfit.__getitem__)
            fewer = _toggled(anchors, worst)
            freer = self.fit(fewer, model)
            # Benjamini and Hochberg's level, were this the last item to be flagged.
            level = self.alpha * (self.shared & ~fewer).sum() / self.shared.sum()
            if LikelihoodRatio.of(worst, model, freer).p >= level:
                return anchors, model
            anchors, model = fewer, freer

    def settle(self, anchors: BoolArray, model: Calibration) -> Scan:
        """Test every item against the anchors, then against those that pass, until none moves."""
        tried = set()
        for _ in range(_MOST_SCANS):
            tried.add(anchors.tobytes())
            scan = self.scan(anchors, self.shared, model)
            anchors = self.unflagged(scan)
            if anchors.tobytes() in tried:
                break
            model = self.fit(anchors, model)
        return scan

    def purify(self) -> Scan:
        """The tests against the largest set of items found to agree with each other."""
        scan = self.settle(*self.thin(self.shared))
        n_flagged = scan.flagged.sum()
        if n_flagged < 2 or 5 * n_flagged <= self.shared.sum() or not self.links(scan.flagged):
            return scan
        # Steep biased items can outweigh a majority of fair ones, which are then the ones flagged.
        rival = self.settle(*self.thin(scan.flagged))
        return rival if _votes_for(rival, scan) > 0 else scan


def _votes_for(rival: Scan, scan: Scan) -> float:
    """By how much the items fit the rival's scale better, with no item counting for much.

    Counting flags would overlook a weak item, which passes on either scale but still leans one way.
    Comparing likelihoods would let a few steep items decide.
    """
    votes = 0.0
    for item in sorted(scan.tests.keys() & rival.tests.keys()):
        ours, theirs = scan.tests[item], rival.tests[item]
        ceiling = special.chdtri(ours.df, _PLAINLY_BIASED)
        gain = min(ours.chi2, ceiling) - min(theirs.chi2, ceiling)
        votes += np.clip(gain, -_FULL_VOTE, _FULL_VOTE)
    return votes


def benjamini_hochberg(p: FloatArray) -> FloatArray:
    """Adjusted p-values, which control the false discovery rate."""
    falling = np.argsort(p)[::-1]
    adjusted = np.empty(len(p))
    adjusted[falling] = np.minimum.accumulate(p[falling] * len(p) / np.arange(len(p), 0, -1))
    return adjusted


def _toggled(anchors: BoolArray, item: int) -> BoolArray:
    changed = anchors.copy()
    changed[item] = not anchors[item]
    return changed


def _effect(model: Calibration, item: int) -> Effect:
    """Differences in expected item score over each group's own abilities (Meade, 2010)."""
    layout, sample = model.layout, model.layout.sample
    table = tabulate(layout, model.optimum.values, model.optimum.nodes).probabilities
    codes, groups = sample.codes[item], np.flatnonzero(sample.took[:, item])
    curves = []
    for column in np.flatnonzero(layout.item == item):
        scores = codes[layout.columns[column].categories]
        curves.append(scores @ table[: len(scores), column])
    differences = np.array(curves) - curves[0]
    abilities = table[0, len(layout.columns) + groups]
    signed = (differences * abilities).sum(axis=1)
    unsigned = (np.abs(differences) * abilities).sum(axis=1)
    tally = sample.tallies[:, item, : len(codes)].sum(axis=0)
    sd = np.sqrt(np.cov(codes, aweights=tally, bias=True))
    most = 1 + unsigned[1:].argmax()
    label = sample.labels[groups[most]]
    return label, float(signed[most]), float(unsigned[most]), float(unsigned[most] / sd)


def _misfit_by_group(model: Calibration) -> FloatArray:
    """For each item, roughly the normal deviate of its test: a ranking that needs no further fit.

    It is the score statistic as if abilities were known, with the E-step's counts for each group.
    """
    layout, sample = model.layout, model.layout.sample
    probabilities, scores = tabulate(layout, model.optimum.values, model.optimum.nodes)
    logs, scores = log_table(probabilities), scores * layout.free.T[:, None, :, None]
    chi2 = np.zeros(len(layout.free))
    for group in range(len(sample.labels)):
        members = sample.group == group
        counts, _ = e_step(layout.patterns[members], logs, sample.frequency[members])
        gradient = np.einsum("skjq,kjq->js", scores, counts)
        expected = probabilities * counts.sum(axis=0)
        information = np.einsum("skjq,tkjq->jst", scores * expected, scores)
        inverse = np.linalg.pinv(information, hermitian=True)
        chi2 += np.einsum("js,jst,jt->j", gradient, inverse, gradient)
    n_columns = len(layout.columns)
    df = np.maximum(layout.free[:n_columns].sum(axis=1) * (layout.used.sum(axis=0) - 1), 1)
    misfit = np.zeros(len(sample.names))
    misfit[layout.item] = np.sqrt(2 * np.abs(chi2[:n_columns])) - np.sqrt(2 * df - 1)
    return misfit

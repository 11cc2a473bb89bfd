"""Compare subscores with what a rule expects, and flag the unlikely ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.irt._kernels.jit import jit
from simstudy.irt.forms import listed
from simstudy.subscores.distributions import ItemSets
from simstudy.subscores.rules import Expectation, Rule
from simstudy.subscores.sitting import Sitting

FLAGS = ("L", "NS", "H")
"""Lower than expected, not significantly different, higher than expected."""
LOW, NS, HIGH, NOT_TAKEN = 0, 1, 2, -1


@dataclass(frozen=True)
class Comparison:
    """Arrays of shape (subtotal, person). For someone who is not judged, every tail is 1."""

    n_items: IntArray
    score: IntArray
    expected: FloatArray
    p_low: FloatArray
    p_high: FloatArray
    least_p_low: FloatArray
    """P(S <= s) at the lowest subscore that can occur. Unless it is under the level, no L can."""
    least_p_high: FloatArray

    def flags(self, level: float) -> NDArray[np.int8]:
        return flags_from(self.p_low, self.p_high, level, self.n_items > 0)

    def percent_flaggable(self, level: float, weights: IntArray | None = None) -> FloatArray:
        """For each subtotal, the percent of those judged on it whom some score would have flagged.

        It is NaN where nobody was judged, as when every total is zero or perfect.
        """
        flaggable = (self.least_p_low < level) | (self.least_p_high < level)
        judged = count_people(self.least_p_low < 1, weights)
        with np.errstate(invalid="ignore"):
            return np.asarray(100 * (count_people(flaggable, weights) / judged))


def flags_from(
    p_low: FloatArray, p_high: FloatArray, level: float, taken: BoolArray | None = None
) -> NDArray[np.int8]:
    """Positions in FLAGS, with each tail tested at `level`."""
    flags = NS + (p_high < level).view(np.int8) - (p_low < level).view(np.int8)
    if taken is not None:
        flags[~taken] = NOT_TAKEN
    return flags


def count_people(marked: BoolArray, weights: IntArray | None) -> IntArray:
    """Along the last axis, whose rows may stand for several people."""
    return np.asarray(marked.sum(axis=-1, dtype=np.int32) if weights is None else marked @ weights)


def percentages(flags: NDArray[np.int8], weights: IntArray | None = None) -> FloatArray:
    """Percent L, NS and H along a new first axis, of the people (the last axis) with a flag."""
    if weights is None:
        counts = _count_flags(flags.reshape(math.prod(flags.shape[:-1]), flags.shape[-1]))
        counts = counts.reshape(len(FLAGS), *flags.shape[:-1])
    else:
        counts = np.array([count_people(flags == flag, weights) for flag in (LOW, NS, HIGH)])
    with np.errstate(invalid="ignore"):
        return np.asarray(100 * counts / counts.sum(axis=0))


def compare(sitting: Sitting, membership: BoolArray, rule: Rule) -> Comparison:
    """Judge every person on every subtotal. `membership` has shape (subtotal, item)."""
    return compare_rules(sitting, membership, [rule])[0]


def compare_rules(
    sitting: Sitting, membership: BoolArray, rules: Sequence[Rule]
) -> list[Comparison]:
    """The same by each of several rules, which share the scoring."""
    shape = len(membership), len(sitting)
    n_items, score = np.empty((2, *shape), dtype=np.int32)
    values = np.empty((len(rules), 5, *shape))
    for people, block in sitting.blocks():
        expectations, forms = [rule(block) for rule in rules], block.forms
        for some in batches(len(membership), block):
            held = forms.holds(membership[some])
            sets = listed(forms.items, held)
            n_items[some, people] = held.sum(axis=2).take(forms.of_person, axis=1)
            score[some, people] = own = block.subscores(sets)
            for found, expectation in zip(values, expectations, strict=True):
                found[:, some, people] = judge(expectation, sets, own)
    return [Comparison(n_items, score, *found) for found in values]


def batches(n_sets: int, sitting: Sitting) -> list[slice]:
    """Small jobs go several at a time. Large ones would waste work on padding the shorter sets."""
    n_rows = len(sitting.score_groups[0]) if sitting.pool.rasch_slope else len(sitting)
    size = 8 if len(sitting.forms) * n_rows < 500 else 1
    return [slice(start, start + size) for start in range(0, n_sets, size)]


def judge(expectation: Expectation, sets: ItemSets, score: IntArray) -> FloatArray:
    """The arrays of a Comparison from `expected` on, for the subscores on these sets of items."""
    group, judged, weights = expectation
    return _look_up(np.ascontiguousarray(weights(sets)), group, judged, score)


def tail_probabilities(distribution: FloatArray) -> tuple[FloatArray, FloatArray]:
    """P(S <= s) and P(S >= s) at every score s of one distribution."""
    score = np.arange(len(distribution))
    weights = np.array([[distribution]], dtype=float)
    found = _look_up(weights, np.zeros_like(score), np.full(len(score), True), score[None])
    return found[1, 0], found[2, 0]


@jit
def _count_flags(flags: NDArray[np.int8]) -> IntArray:
    """How often each row holds each of FLAGS, with shape (flag, row)."""
    counts = np.empty((len(FLAGS), len(flags)), dtype=np.int64)
    for flag in range(len(FLAGS)):
        for row in range(len(flags)):
            count = np.int32(0)
            for person in range(flags.shape[1]):
                count = np.int32(count + (flags[row, person] == np.int8(flag)))
            counts[flag, row] = count
    return counts


@jit
def _look_up(
    weights: FloatArray, group: IntArray, judged: BoolArray, score: IntArray
) -> FloatArray:
    """Sum each group's weights into tails once, and read off the tails at each person's score."""
    n_sets, n_groups, width = weights.shape
    at_most, at_least = np.empty((n_groups, width)), np.empty((n_groups, width))
    total, mean = np.empty(n_groups), np.empty(n_groups)
    p_lowest, p_highest = np.empty(n_groups), np.empty(n_groups)
    found = np.empty((5, n_sets, len(group)))
    for which in range(n_sets):
        for row in range(n_groups):
            # Find the lowest and the highest score that can occur.
            own, lowest, highest = weights[which, row], 0, width - 1
            while highest > 0 and own[highest] == 0:
                at_most[row, highest], at_least[row, highest] = np.inf, 0.0
                highest -= 1
            while lowest < highest and own[lowest] == 0:
                lowest += 1
            # Each tail is summed from its own end: 1 minus the other would lose a small one.
            below = above = moment = 0.0
            for up in range(highest + 1):
                s, from_top = np.uint64(up), np.uint64(highest - up)  # unsigned is quicker
                below += own[s]
                above += own[from_top]
                moment += up * own[s]
                at_most[row, s], at_least[row, from_top] = below, above
            total[row], mean[row] = below, moment / below
            p_lowest[row], p_highest[row] = own[lowest] / below, own[highest] / below

        for person in range(len(group)):
            row, own_score = group[person], score[which, person]
            expected, low, high, least_low, least_high = float(own_score), 1.0, 1.0, 1.0, 1.0
            if judged[person]:
                low = min(at_most[row, own_score] / total[row], 1.0)
                high = min(at_least[row, own_score] / total[row], 1.0)
                expected, least_low, least_high = mean[row], p_lowest[row], p_highest[row]
            found[0, which, person] = expected
            found[1, which, person], found[2, which, person] = low, high
            found[3, which, person], found[4, which, person] = least_low, least_high
    return found

"""Joint maximum likelihood for the Rasch and partial credit models, with no bias correction.

P(X = k) is proportional to exp(k theta + eta_k). People with the same form and total share an
ability, so an iteration costs (score groups x items), however many people there are.

Each iteration moves every ability to its ML value, and then moves each eta by the log of its
observed count over its expected count. At the solution the two counts agree.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.errors import InputError
from simstudy.irt._kernels.jit import jit, jit_in_any_order
from simstudy.irt.anderson import fixed_point
from simstudy.irt.forms import NO_ITEM, Forms, ItemLists, Points, group_by, sum_over, tally
from simstudy.irt.items import MISSING, Items

_TOLERANCE = 3e-7  # on log counts, with one form
_MOST_NEWTON_STEPS = 100
_NEVER = 50.0  # logits by which a score that nobody got lies out of reach
_WIDEST_GAP = 14.0  # logits between neighbouring steps, past which they are drifting apart for ever


@dataclass(frozen=True)
class RaschFit:
    """Difficulties with a mean of 0, and each person's ML ability on that scale.

    The lowest and highest possible totals have abilities of -inf and inf, and play no part in the
    calibration. An item on which all the others have one score is not `estimated`: its parameters
    make that score certain.
    """

    items: Items
    abilities: FloatArray
    estimated: BoolArray


class _ScoreGroups(NamedTuple):
    """People with the same form and total, in order of form."""

    form: IntArray
    total: FloatArray
    size: FloatArray


def fit_jml(
    points: Points,
    forms: Forms | None = None,
    names: Sequence[str] | None = None,
    weights: IntArray | None = None,
) -> RaschFit:
    """Calibrate binary and polytomous items together, on one or several linked forms.

    `weights` says how many people each row stands for.
    """
    forms = Forms.find(points) if forms is None else forms
    totals, counts = _count_scores(points, max(2, int(points.max()) + 1), weights)
    n_steps = np.maximum(_score_range(counts)[1], 1)
    abilities, counts = _set_extremes_aside(points, weights, forms, totals, counts)
    kept = np.flatnonzero(np.isfinite(abilities))
    if not kept.size:
        raise InputError(
            "These responses are too few to calibrate the items: no two people differ in both "
            "directions. Supply the item parameters, or add more people."
        )
    lowest, highest = _score_range(counts)
    estimated = highest > lowest

    first, group = group_by(forms.of_person[kept], totals[kept])
    if len(forms) > 1:
        _check_linked(points[kept[first]] > MISSING, estimated, names)
    groups = _ScoreGroups(
        form=forms.of_person[kept[first]],
        total=totals[kept[first]].astype(float),
        size=np.bincount(group, None if weights is None else weights[kept]).astype(float),
    )
    theta = _starting_abilities(forms, groups, lowest, highest)
    eta = _maximise(counts, forms.items, groups, theta)

    # The likelihood leaves the origin open. Put it at the mean difficulty.
    steps, difficulty = _steps(eta, counts, lowest, highest)
    centre = difficulty[estimated].mean()
    steps[np.arange(len(steps))[:, None] >= n_steps] = np.nan
    abilities[kept] = theta[group] - centre
    return RaschFit(Items("rasch", b=steps.T - centre, names=names), abilities, estimated)


def _count_scores(
    points: Points, n_scores: int, weights: IntArray | None
) -> tuple[IntArray, IntArray]:
    """`tally`, for rows that may stand for several people."""
    totals, counts = tally(points, n_scores)
    if weights is not None:
        counts = np.array([np.einsum("p,pj->j", weights, points == k) for k in range(n_scores)])
    return totals, counts


def _score_range(counts: IntArray) -> tuple[IntArray, IntArray]:
    """The lowest and highest score that anyone got on each item; 0 where nobody took it."""
    seen = counts > 0
    return seen.argmax(axis=0), (seen * np.arange(len(seen))[:, None]).max(axis=0)


def _set_extremes_aside(
    points: Points, weights: IntArray | None, forms: Forms, totals: IntArray, counts: IntArray
) -> tuple[FloatArray, IntArray]:
    """Abilities that are 0 unless the total is extreme, and the counts without those people.

    Setting people aside can leave a score unused, which makes further totals extreme.
    """
    abilities = np.zeros(len(points))
    while True:
        floor, ceiling = (
            sum_over(forms.items, end.astype(np.int8))[forms.of_person]
            for end in _score_range(counts)
        )
        extreme = (abilities == 0) & ((totals <= floor) | (totals >= ceiling))
        if not extreme.any():
            return abilities, counts
        abilities[extreme] = np.where(totals <= floor, -np.inf, np.inf)[extreme]
        abilities[extreme & (floor == ceiling)] = np.nan  # nothing on their form varies
        theirs = None if weights is None else weights[extreme]
        counts = counts - _count_scores(points[extreme], len(counts), theirs)[1]


def _check_linked(taken: BoolArray, estimated: BoolArray, names: Sequence[str] | None) -> None:
    """Refuse items that no chain of common items puts on one scale."""
    linked = np.arange(len(estimated)) == estimated.argmax()
    while True:  # spread from one item, through the people who took a linked one
        takers = (taken & linked).any(axis=1)
        reached = estimated & taken[takers].any(axis=0)
        if not (reached & ~linked).any():
            break
        linked = reached
    if (apart := estimated & ~linked).any():
        one, other = (names[j] if names else j + 1 for j in (linked.argmax(), apart.argmax()))
        raise InputError(
            f'No common items link the forms that hold items "{one}" and "{other}", so they '
            "cannot be put on one scale. Analyse those forms separately, or supply the item "
            "parameters."
        )


def _starting_abilities(
    forms: Forms, groups: _ScoreGroups, lowest: IntArray, highest: IntArray
) -> FloatArray:
    """The logit of each total's place in its form's range, flattened for items with many steps."""
    floor = sum_over(forms.items, lowest)[groups.form]
    ceiling = sum_over(forms.items, highest)[groups.form]
    logit = np.log((groups.total - floor) / (ceiling - groups.total))
    span = highest - lowest
    return np.asarray(logit * span.sum() / (span @ span))


def _maximise(
    counts: IntArray, items: ItemLists, groups: _ScoreGroups, theta: FloatArray
) -> FloatArray:
    """The eta at which expected counts equal the observed ones. `theta` is updated in place."""
    seen = counts > 0
    observed = np.log(counts[seen])
    exp_eta = np.zeros(counts.shape)  # 0 for a score that nobody got

    def shortfall(eta: FloatArray) -> FloatArray:
        exp_eta[seen] = np.exp(eta)
        expected = _update_abilities(exp_eta, items, *groups, theta)
        return np.asarray(observed - np.log(expected[seen]))

    # Along a chain of forms, a small shortfall can hide an error many times as large.
    tolerance = max(_TOLERANCE / len(items) ** 2, 1e-9)
    eta = np.zeros(counts.shape)
    eta[seen] = fixed_point(shortfall, observed, tolerance)

    # With no finite solution the shortfall vanishes all the same, as the steps fall into two sets
    # that drift apart.
    neighbours = np.sort((eta[:-1] - eta[1:])[seen[:-1] & seen[1:]])
    if np.isnan(eta).any() or np.diff(neighbours).max(initial=0) > _WIDEST_GAP:
        raise InputError(
            "Joint maximum likelihood has no finite solution for these responses: some items are "
            "easier than the rest for every single person. Supply the item parameters, or add "
            "more people."
        )
    return eta


def _steps(
    eta: FloatArray, counts: IntArray, lowest: IntArray, highest: IntArray
) -> tuple[FloatArray, FloatArray]:
    """The step difficulties, with shape (step, item), and each item's mean step."""
    item, score = np.arange(eta.shape[1]), np.arange(len(eta))[:, None]
    difficulty = (eta[lowest, item] - eta[highest, item]) / np.maximum(highest - lowest, 1)

    # A score that nobody got has no eta. Give it one far below the line through the item's lowest
    # and highest, and the further the more it lies outside them. An item that nobody took scores 0.
    distance = np.maximum(1, np.maximum(lowest - score, score - highest))
    distance[0, ~counts.any(axis=0)] = 0
    on_the_line = eta[lowest, item] - difficulty * (score - lowest)
    complete = np.where(counts > 0, eta, on_the_line - _NEVER * distance)
    return -np.diff(complete, axis=0), difficulty


@jit_in_any_order
def _moments(
    exp_eta: FloatArray, n_items: int, odds: float, scale: FloatArray, item_means: FloatArray
) -> tuple[float, float]:
    """The mean and variance of the total on the first `n_items`, where exp(theta) is `odds`.

    It fills in each item's mean, and the `scale` for which P(X = k) = scale exp_eta[k] odds^k.
    """
    # Sum the terms exp(k theta + eta_k) in `scale`, and the same times k in `item_means`.
    power = odds
    for item in range(n_items):
        term = exp_eta[1, item] * odds
        scale[item], item_means[item] = exp_eta[0, item] + term, term
    for k in range(2, len(exp_eta)):
        power *= odds
        for item in range(n_items):
            term = exp_eta[k, item] * power
            scale[item] += term
            item_means[item] += k * term

    mean = variance = 0.0
    for item in range(n_items):
        scale[item] = 1 / scale[item]
        item_means[item] *= scale[item]
        mean += item_means[item]
        variance += item_means[item] * (1 - item_means[item])
    # Var X = E X (1 - E X) + E X (X - 1), and the last is 0 for binary items.
    power = odds
    for k in range(2, len(exp_eta)):
        power *= odds
        for item in range(n_items):
            variance += k * (k - 1) * exp_eta[k, item] * power * scale[item]
    return mean, variance


@jit
def _update_abilities(
    exp_eta: FloatArray,
    items: ItemLists,
    form: IntArray,
    total: FloatArray,
    size: FloatArray,
    theta: FloatArray,
) -> FloatArray:
    """Move each score group's ability to its ML value; return the expected counts there."""
    n_scores, width = len(exp_eta), items.shape[1]
    expected = np.zeros(exp_eta.shape)
    # For the items of the form at hand: their exp(eta), and their expected counts over that.
    own, shares = np.empty((n_scores, width)), np.zeros((n_scores, width))
    scale, item_means = np.empty(width), np.empty(width)
    n_items = 0
    for group in range(len(form)):
        if group == 0 or form[group] != form[group - 1]:  # a new form: put its items side by side
            n_items = 0
            while n_items < width and items[form[group], n_items] != NO_ITEM:
                for k in range(n_scores):
                    own[k, n_items] = exp_eta[k, items[form[group], n_items]]
                n_items += 1

        # Newton's method for the ability whose expected total is the group's.
        step, longest = 0.0, 1.0
        for _ in range(_MOST_NEWTON_STEPS):
            odds = np.exp(theta[group])
            mean, variance = _moments(own, n_items, odds, scale, item_means)
            newton = (total[group] - mean) / max(variance, 1e-12)
            if newton * step < 0:
                longest = abs(step) / 2  # the last step overshot
            step = max(-longest, min(longest, newton))
            theta[group] += step
            if abs(step) * n_scores < 0.2:  # near enough, since the next iteration goes on
                break

        # The last step is small, so its effect on the probabilities is taken to first order.
        power = size[group]
        for k in range(n_scores):
            for item in range(n_items):
                shares[k, item] += power * scale[item] * (1 + step * (k - item_means[item]))
            power *= odds

        if group == len(form) - 1 or form[group] != form[group + 1]:  # the form is finished
            for k in range(n_scores):
                for item in range(n_items):
                    expected[k, items[form[group], item]] += shares[k, item] * own[k, item]
                    shares[k, item] = 0.0
    return expected

"""Joint maximum likelihood for the Rasch and partial credit models, with no bias correction.

P(X = k) is proportional to exp(k theta + eta_k). People with the same form and total share an
ability, so an iteration costs (score groups x items), however many people there are.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.errors import InputError
from simstudy.irt._kernels.jit import jit, jit_in_any_order
from simstudy.irt.forms import NO_ITEM, Forms, ItemLists, Points, group_by, sum_over, tally
from simstudy.irt.items import MISSING, Items

_TOLERANCE = 3e-7  # on log counts, with one form
_MOST_ITERATIONS = 2000
_MEMORY = 12  # earlier iterations that the acceleration draws on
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
    totals, counts = _count_scores(
        np.ascontiguousarray(points), max(2, int(points.max()) + 1), weights
    )
    n_steps = np.maximum(_score_range(counts)[1], 1)
    abilities, counts = _set_extremes_aside(points, weights, forms, totals, counts)
    kept = np.flatnonzero(np.isfinite(abilities))
    if not kept.size:
        raise InputError(
            "These responses are too few to calibrate the items: no two people differ in both "
            "directions. Give the item parameters with --parameters, or add more people."
        )
    lowest, highest = _score_range(counts)
    estimated = highest > lowest

    first, group = group_by(forms.of_person[kept], totals[kept])
    form, total = forms.of_person[kept[first]], totals[kept[first]].astype(float)
    if len(forms) > 1:
        _check_linked(points[kept[first]] > MISSING, estimated, names)
    floor, ceiling = (sum_over(forms.items, end)[form] for end in (lowest, highest))
    span = highest - lowest
    theta = np.log((total - floor) / (ceiling - total)) * span.sum() / (span @ span)
    size = np.bincount(group, None if weights is None else weights[kept]).astype(float)
    eta = _maximise(counts, forms.items, form, total, size, theta)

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
        abilities[extreme & (floor == ceiling)] = np.nan
        theirs = None if weights is None else weights[extreme]
        counts = counts - _count_scores(points[extreme], len(counts), theirs)[1]


def _check_linked(taken: BoolArray, estimated: BoolArray, names: Sequence[str] | None) -> None:
    """Refuse items that no chain of common items puts on one scale."""
    linked = np.arange(len(estimated)) == estimated.argmax()
    while (wider := estimated & taken[(taken & linked).any(axis=1)].any(axis=0))[~linked].any():
        linked = wider
    if (apart := estimated & ~linked).any():
        one, other = (names[j] if names else j + 1 for j in (linked.argmax(), apart.argmax()))
        raise InputError(
            f'No common items link the forms that hold items "{one}" and "{other}", so they '
            "cannot be put on one scale. Analyse those forms separately, or give --parameters."
        )


def _maximise(
    counts: IntArray,
    items: ItemLists,
    form: IntArray,
    total: FloatArray,
    size: FloatArray,
    theta: FloatArray,
) -> FloatArray:
    """The eta at which expected counts equal the observed ones. `theta` is updated in place."""
    seen = counts > 0
    observed = np.log(counts[seen])
    weights = np.zeros(counts.shape)

    def shortfall(eta: FloatArray) -> FloatArray:
        weights[seen] = np.exp(eta)
        expected = _update_abilities(weights, items, form, total, size, theta)
        return np.asarray(observed - np.log(expected[seen]))

    eta = np.zeros(counts.shape)
    # Along a chain of forms, a small shortfall can hide an error many times as large.
    eta[seen] = _solve(shortfall, observed, max(_TOLERANCE / len(items) ** 2, 1e-9))
    neighbours = np.sort((eta[:-1] - eta[1:])[seen[:-1] & seen[1:]])
    if np.isnan(eta).any() or np.diff(neighbours).max(initial=0) > _WIDEST_GAP:
        raise InputError(
            "Joint maximum likelihood has no finite solution for these responses: some items are "
            "easier than the rest for every single person. Give the item parameters with "
            "--parameters, or add more people."
        )
    return eta


def _solve(
    step_at: Callable[[FloatArray], FloatArray], x: FloatArray, tolerance: float
) -> FloatArray:
    """The end of x <- x + step_at(x), with Anderson's acceleration; NaN if there is none.

    Plain steps would take thousands of iterations on a chain of weakly linked forms.
    """
    moves, changes = np.empty((2, _MEMORY, len(x)))
    remembered = 0
    with np.errstate(all="ignore"):
        step = step_at(x)
        for _ in range(_MOST_ITERATIONS):
            size = step @ step
            if not size > tolerance**2 * len(x):  # also true of NaN, which is passed on
                return x + step
            move = step
            if remembered:
                # Take the mix of past moves whose changes best cancel this step. The ridge keeps
                # the equations solvable when those changes are nearly parallel.
                past = changes[:remembered]
                gram = past @ past.T
                gram.flat[:: len(gram) + 1] *= 1 + 1e-10
                move = step - np.linalg.solve(gram, past @ step) @ moves[:remembered]
            move = move / max(1.0, np.abs(move).max() / 2)  # at most 2 logits at a time
            x, last = x + move, step
            step = step_at(x)
            change = step - last
            if step @ step > 4 * size or not change.any():
                remembered = 0  # the step has doubled or stalled, so the past misleads
                continue
            moves[remembered % _MEMORY], changes[remembered % _MEMORY] = move + change, change
            remembered += 1
    return np.full_like(x, np.nan)


def _steps(
    eta: FloatArray, counts: IntArray, lowest: IntArray, highest: IntArray
) -> tuple[FloatArray, FloatArray]:
    """The step difficulties, with shape (step, item), and each item's mean step."""
    item, score = np.arange(eta.shape[1]), np.arange(len(eta))[:, None]
    difficulty = (eta[lowest, item] - eta[highest, item]) / np.maximum(highest - lowest, 1)
    distance = np.maximum(1, np.maximum(lowest - score, score - highest))
    distance[0, ~counts.any(axis=0)] = 0
    unreachable = eta[lowest, item] - difficulty * (score - lowest) - _NEVER * distance
    return -np.diff(np.where(counts > 0, eta, unreachable), axis=0), difficulty


@jit_in_any_order
def _moments(z: FloatArray, first: FloatArray, second: FloatArray) -> tuple[float, float]:
    """The total's mean and variance. Leaves 1 / z in `z`, and the items' means in `first`.

    Allowing the sums in any order lets the loop vectorise.
    """
    mean = variance = 0.0
    for item in range(len(z)):
        share = 1 / z[item]
        item_mean = first[item] * share
        mean += item_mean
        variance += second[item] * share - item_mean * item_mean
        z[item], first[item] = share, item_mean
    return mean, variance


@jit
def _update_abilities(
    weights: FloatArray,
    items: ItemLists,
    form: IntArray,
    total: FloatArray,
    size: FloatArray,
    theta: FloatArray,
) -> FloatArray:
    """Move each score group's ability to its ML value; return the expected counts there."""
    n_scores, width = len(weights), items.shape[1]
    expected = np.zeros(weights.shape)
    own, shares = np.empty((n_scores, width)), np.zeros((n_scores, width))
    z, first, second = np.empty(width), np.empty(width), np.empty(width)
    n = 0
    for group in range(len(form)):
        if group == 0 or form[group] != form[group - 1]:
            n = 0
            while n < width and items[form[group], n] != NO_ITEM:
                for k in range(n_scores):
                    own[k, n] = weights[k, items[form[group], n]]
                n += 1

        step, reach = 0.0, 1.0
        for _ in range(100):
            odds = power = np.exp(theta[group])
            for j in range(n):
                term = own[1, j] * odds
                z[j], first[j], second[j] = own[0, j] + term, term, term
            for k in range(2, n_scores):
                power *= odds
                for j in range(n):
                    term = own[k, j] * power
                    z[j] += term
                    first[j] += k * term
                    second[j] += k * k * term
            mean, variance = _moments(z[:n], first, second)
            newton = (total[group] - mean) / max(variance, 1e-12)
            if newton * step < 0:
                reach = abs(step) / 2  # the last step overshot
            step = max(-reach, min(reach, newton))
            theta[group] += step
            if abs(step) * n_scores < 0.2:
                break

        # The last step is small, so its effect on the probabilities is taken to first order.
        power = size[group]
        for k in range(n_scores):
            for j in range(n):
                shares[k, j] += power * z[j] * (1 + step * (k - first[j]))
            power *= odds
        if group == len(form) - 1 or form[group] != form[group + 1]:
            for k in range(n_scores):
                for j in range(n):
                    expected[k, items[form[group], j]] += shares[k, j] * own[k, j]
                    shares[k, j] = 0.0
    return expected

"""Estimate abilities from responses, given the items.

A mode is found in two passes over tables, so that no curve is evaluated once for each person. The
first picks the highest node of a coarse grid, which finds the global maximum even for the 3PL. The
second interpolates the estimating equation between that node's neighbours, and solves it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from simstudy.arrays import FloatArray
from simstudy.errors import InputError, suggest
from simstudy.irt.curves import TINY
from simstudy.irt.items import Items
from simstudy.irt.likelihood import Patterns, blocks, log_table, posteriors_under, sum_over_items
from simstudy.irt.quadrature import normal_quadrature
from simstudy.irt.recursion import score_distribution
from simstudy.irt.shape import NORMAL, Shape

METHODS = ("ml", "wle", "map", "eap")

_N_POINTS = 16  # through which a polynomial is laid, in each panel between two nodes
_CHEBYSHEV = -np.cos(np.linspace(0, np.pi, _N_POINTS))
_TO_COEFFICIENTS = np.linalg.inv(np.vander(_CHEBYSHEV))
_NODE_MULTIPLE = 16  # the coarse grid is extended to this many nodes, which suits vector units
_SATURATED = 20.0  # logits from its threshold, past which an item's curve is flat


class Abilities(NamedTuple):
    """Estimates of ability, and their standard errors."""

    theta: FloatArray
    se: FloatArray


class _ShapedPrior(NamedTuple):
    mean: float
    sd: float
    shape: Shape

    def log_density(self, theta: FloatArray) -> FloatArray:
        return self.shape.log_density((theta - self.mean) / self.sd)

    def log_slope(self, theta: FloatArray) -> FloatArray:
        return self.shape.log_slope((theta - self.mean) / self.sd) / self.sd


_FLAT = _ShapedPrior(0.0, np.inf, NORMAL)


def estimate_abilities(
    items: Items,
    responses: ArrayLike,
    method: str = "ml",
    *,
    mean: float = 0.0,
    sd: float = 1.0,
    shape: Shape = NORMAL,
) -> Abilities:
    """Each person's ability and its standard error.

    Parameters
    ----------
    responses
        Item scores with shape (person, item), NaN where not taken.
    method
        "ml" is infinite where the likelihood has no peak, as when all answers are right. "wle" is
        Warm's (1989). Both are NaN for a person who took no item. "map" and "eap" are the mode and
        mean of the posterior under a prior with the given `mean`, `sd` and `shape`.
    """
    categories = items.categories(responses)
    return abilities_from_categories(items, categories, method, mean=mean, sd=sd, shape=shape)


def abilities_from_categories(
    items: Items,
    categories: Patterns,
    method: str = "ml",
    *,
    mean: float = 0.0,
    sd: float = 1.0,
    shape: Shape = NORMAL,
) -> Abilities:
    """`estimate_abilities` for responses that `Items.categories` has already read."""
    if method not in METHODS:
        raise InputError(f'"{method}" is no way to estimate ability. {suggest(method, METHODS)}')
    if not (np.isfinite(mean) and 0 < sd < np.inf):
        raise InputError(f"The prior has mean {mean} and SD {sd}. Give numbers, the SD above 0.")
    if (categories.max(axis=0, initial=0) >= items.n_categories).any():
        raise InputError("A response is past its item's last category. Count categories from 0.")
    prior = _ShapedPrior(mean, sd, shape)
    if method == "eap":
        return _posterior_means(items, categories, prior)
    if method != "map":
        prior = _FLAT._replace(mean=mean)
    return _modes(items, categories, method == "wle", prior)


def summed_score_eap(
    items: Items, mean: float = 0.0, sd: float = 1.0, shape: Shape = NORMAL
) -> Abilities:
    """The posterior mean and SD for each of `items.possible_scores`; NaN if no pattern gives it."""
    theta, weights = normal_quadrature(items, mean, sd, shape)
    joint = score_distribution(items, theta).T * weights
    with np.errstate(invalid="ignore"):
        return _moments(joint / joint.sum(axis=1, keepdims=True), theta)


def information(items: Items, theta: ArrayLike) -> FloatArray:
    """The test's Fisher information at each ability."""
    return np.asarray(items.information(theta).sum(axis=1))


def ability_at_score(items: Items, scores: ArrayLike) -> FloatArray:
    """The lowest ability whose expected summed score is each score; infinite where none is.

    For items of the Rasch family this is the ML ability of everyone with that score.
    """
    targets = np.atleast_1d(np.asarray(scores, dtype=float))
    grid = _coarse_grid(items, _FLAT)
    curve = np.maximum.accumulate(items.expected_score(grid))
    lowest, highest = curve[0] + 1e-9, curve[-1] - 1e-9
    theta = np.select([targets <= lowest, targets >= highest], [-np.inf, np.inf], np.nan)
    inside = (targets > lowest) & (targets < highest)
    above, panel = np.unique(np.searchsorted(curve, targets[inside]), return_inverse=True)
    nodes = _panels(grid[above - 1], grid[above])
    expected = items.expected_score(nodes.ravel()).reshape(nodes.shape)
    position, _ = _falling_root(targets[inside, None] - expected[panel])
    theta[inside] = _at(nodes[panel, 0], nodes[panel, -1], position)
    return theta


def _posterior_means(items: Items, patterns: Patterns, prior: _ShapedPrior) -> Abilities:
    nodes, weights = normal_quadrature(items, *prior)
    logs = log_table(items.probabilities(nodes).T)
    theta, se = np.empty((2, len(patterns)))
    for block, posteriors in posteriors_under(weights, patterns, logs):
        theta[block], se[block] = _moments(posteriors, nodes)
    return Abilities(theta, se)


def _moments(weights: FloatArray, nodes: FloatArray) -> Abilities:
    mean = weights @ nodes
    return Abilities(mean, np.sqrt(np.maximum(weights @ nodes**2 - mean**2, 0)))


def _modes(items: Items, patterns: Patterns, weighted: bool, prior: _ShapedPrior) -> Abilities:
    grid = _coarse_grid(items, prior)
    best, theta = _best_nodes(items, patterns, grid, weighted, prior)
    se = np.abs(theta)  # infinite or NaN with the estimate, where there is no peak
    # People with the same highest node share a panel, and so the tables on its points.
    centres = np.flatnonzero(np.bincount(best)[1:]) + 1
    if not centres.size:
        return Abilities(theta, se)
    nodes = _panels(grid[centres - 1], grid[centres + 1])
    tables = [items.log_slopes(nodes.ravel()).T]
    if weighted:
        tables += _warm(items, nodes.ravel())
    for panel, centre in enumerate(centres):
        local = [table[..., panel * _N_POINTS : (panel + 1) * _N_POINTS].copy() for table in tables]
        low, high = grid[centre - 1], grid[centre + 1]
        members = np.flatnonzero(best == centre)
        for block in blocks(len(members), _N_POINTS):
            people = members[block]
            equation, *warm = (sum_over_items(patterns[people], table) for table in local)
            equation += _warm_term(*warm) if weighted else prior.log_slope(nodes[panel])
            # The equation is the slope of what is maximised, so the mode is where it falls to 0.
            position, slope = _falling_root(equation)
            theta[people] = _at(low, high, position)
            if weighted:
                curvature = _polynomial(_TO_COEFFICIENTS @ warm[1].T, position)[0]
            else:
                curvature = -2 * slope / (high - low)
            se[people] = np.maximum(curvature, TINY) ** -0.5
    return Abilities(theta, se)


def _best_nodes(
    items: Items, patterns: Patterns, grid: FloatArray, weighted: bool, prior: _ShapedPrior
) -> tuple[np.ndarray, FloatArray]:
    """Each person's highest node. Where there is no peak: node 0, and the estimate itself."""
    logs = log_table(items.probabilities(grid).T)
    warm = _warm(items, grid) if weighted else ()
    best, theta = np.empty(len(patterns), dtype=np.intp), np.empty(len(patterns))
    for block in blocks(len(patterns), len(grid)):
        height = sum_over_items(patterns[block], logs)
        if weighted:
            term = _warm_term(*(sum_over_items(patterns[block], table) for table in warm))
            # Warm's weight is known by the slope of its log, so integrate that by trapezoids.
            height[:, 1:] += np.cumsum((term[:, 1:] + term[:, :-1]) * np.diff(grid) / 2, axis=1)
        elif np.isfinite(prior.sd):
            height += prior.log_density(grid)
        node = height.argmax(axis=1)
        # If an end of the grid is as high as the best node, the curve never comes down that way.
        level = height[np.arange(len(node)), node] - 1e-11
        falls, rises = height[:, 0] >= level, height[:, -1] >= level
        best[block] = np.where(falls | rises, 0, node)
        theta[block] = np.where(falls == rises, np.nan, np.where(rises, np.inf, -np.inf))
    return best, theta


def _warm(items: Items, theta: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Tables of each item's part in Warm's J, the sum of P' P'' / P, and in the information."""
    step = 1e-4 / items.steepness.max()
    first = items.log_slopes(theta).T
    second = (items.log_slopes(theta + step) - items.log_slopes(theta - step)).T / (2 * step)
    change = items.probabilities(theta).T * first
    j, i = (change * (second + first**2)).sum(axis=0), (change * first).sum(axis=0)
    return np.tile(j, (len(first), 1, 1)), np.tile(i, (len(first), 1, 1))


def _warm_term(j: FloatArray, i: FloatArray) -> FloatArray:
    return np.asarray(np.divide(j, 2 * i, out=np.zeros_like(j), where=i > 1e-20))


def _coarse_grid(items: Items, prior: _ShapedPrior) -> FloatArray:
    """Nodes out to where every curve is flat, closest together where the curves bend.

    A logistic curve has poles at b ± i pi / a, and the distance to the nearest pole decides how
    wide an interval a polynomial can follow. The bumps of a flexible prior count as poles too.
    """
    reach = _SATURATED / np.abs(items.a)[:, None]
    low = min(np.nanmin(items.b - reach), prior.mean - 1)
    high = max(np.nanmax(items.b + reach), prior.mean + 1)
    poles = (items.b + 1j * np.pi / items.steepness[:, None])[~np.isnan(items.b)]
    if not prior.shape.is_normal:
        bumps = prior.mean + prior.sd * prior.shape.z_at(np.arange(-5.0, 6.0))
        poles = np.append(poles, bumps + 1j * prior.sd * prior.shape.detail)
        low, high = min(low, bumps[0]), max(high, bumps[-1])
    least_step = 1e-9 * (high - low)
    grid = [low]
    while grid[-1] < high or len(grid) % _NODE_MULTIPLE:
        grid.append(grid[-1] + max(np.abs(poles - grid[-1]).min() / 4, least_step))
    return np.array(grid)


def _panels(low: FloatArray, high: FloatArray) -> FloatArray:
    return _at(low[:, None], high[:, None], _CHEBYSHEV)


def _at(low: FloatArray, high: FloatArray, position: FloatArray) -> FloatArray:
    return low + (high - low) * (position + 1) / 2


def _falling_root(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Where in [-1, 1] each row's interpolating polynomial falls through 0, and its slope there."""
    # Bracket the first fall. With none, the bracket is the first or the last pair of points.
    positive = values > 0
    positive[:, -1] = False
    positive[:, 0] |= ~positive.any(axis=1)
    left = (positive[:, :-1] & ~positive[:, 1:]).argmax(axis=1)
    low, high = _CHEBYSHEV[left], _CHEBYSHEV[left + 1]
    coefficients = _TO_COEFFICIENTS @ values.T
    position = (low + high) / 2
    for _ in range(4):  # Newton's method, from close by
        value, slope = _polynomial(coefficients, position)
        position = np.clip(position - value / np.minimum(slope, -1e-100), low, high)
    return position, slope


def _polynomial(coefficients: FloatArray, x: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Values and slopes by Horner's rule, from coefficients laid out (power, row)."""
    value, slope = np.zeros((2, len(x)))
    for coefficient in coefficients:
        slope = slope * x + value
        value = value * x + coefficient
    return value, slope

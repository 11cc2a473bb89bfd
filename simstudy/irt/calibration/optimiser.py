"""Maximise the marginal likelihood.

The method is L-BFGS whose first guess at the inverse Hessian is a step of parameter-expanded EM
(Liu, Rubin & Wu, 1998). EM gives each step its scale, and the memory learns the few directions in
which EM would crawl. SciPy's L-BFGS takes no such guess, and needs many times the iterations.

A flexible shape adds directions that the data hardly settle, such as how far down the people with
no symptoms lie. Those are too many and too flat for the memory, so once the climb has gone on for a
while, the guess is the observed curvature instead.
"""

from typing import NamedTuple

import numpy as np

from simstudy.arrays import FloatArray
from simstudy.errors import InputError
from simstudy.irt.calibration.layout import ParameterLayout
from simstudy.irt.calibration.marginal import (
    Point,
    complete_information,
    evaluate,
    observed_information,
)
from simstudy.irt.calibration.memory import Guess, StepMemory
from simstudy.irt.quadrature import NodeRange

MOST_ITERATIONS = 1000
_TOLERANCE = 1e-9  # twice the gain still expected: the values are then within 1e-4 of an SE or so
_LEAST_PROGRESS = 1e-3  # between two looks at the grid, once a value has run away
_ITERATIONS_A_GRID = 15
_ITERATIONS_A_SCALE = 10
_ITERATIONS_A_CURVATURE = 60


class ConvergenceError(InputError):
    """The data gave the likelihood no single maximum."""


class Optimum(NamedTuple):
    values: FloatArray
    nodes: FloatArray
    log_likelihood: float
    iterations: int


def maximise(
    layout: ParameterLayout, start: FloatArray, nodes: FloatArray | None = None
) -> Optimum:
    """Climb from `start`, on a grid that is renewed whenever the items outgrow it."""
    length = int((layout.sample.patterns >= 0).sum(axis=1).max())

    def needed(values: FloatArray) -> NodeRange:
        means, sds = layout.split(values)[3:]
        return NodeRange.needed(layout.items(values), means, sds, layout.shapes(values), length)

    nodes = needed(start).nodes() if nodes is None else nodes
    point = evaluate(layout, start, nodes)
    memory = StepMemory(start.size)
    earlier, newton = -np.inf, None
    for iteration in range(1, MOST_ITERATIONS + 1):
        if layout.flexible and iteration % _ITERATIONS_A_CURVATURE == 0:
            newton = _newton_step(layout, point, nodes)
            memory.clear()
        # In the long climb of a flexible shape, one EM step's scale serves several iterations.
        if newton is None and (not layout.flexible or iteration % _ITERATIONS_A_SCALE == 1):
            em = _em_step(layout, point)
        direction = memory.direction(point.gradient, newton or em)

        # Stop at the top, or where only a value that ran away is still creeping on. But first, and
        # now and then on the way, see that the grid still suits the values.
        arrived = np.vdot(direction, point.gradient) < _TOLERANCE
        if due := iteration % _ITERATIONS_A_GRID == 0:
            stalled = abs(point.objective - earlier) < _LEAST_PROGRESS
            arrived |= stalled and layout.ran_away(point.values).any()
            earlier = point.objective
        if arrived or due:
            if not (grid := needed(point.values)).is_served_by(nodes):
                nodes = grid.nodes()
                point = evaluate(layout, point.values, nodes)
                continue
            if arrived:
                return Optimum(point.values, nodes, point.log_likelihood, iteration)

        if (found := _line_search(layout, point, direction, nodes)) is None:
            # Nothing is gained that way. Fall back on plain EM, unless this was plain EM.
            if not memory and newton is None:
                break
            memory.clear()
            newton = None
            continue
        step, better = found
        memory.add(step, point.gradient - better.gradient)
        point = better
    restless = layout.describe(int(np.abs(direction).max(axis=1).argmax()))
    raise ConvergenceError(
        f"The calibration did not converge in {iteration} iterations; the parameters of {restless} "
        "were moving most. Check its responses, add people, or choose a simpler model."
    )


def _em_step(layout: ParameterLayout, point: Point) -> Guess:
    """The map from a gradient to the step that parameter-expanded EM would take."""
    free, n_items = layout.free, len(layout.columns)
    inverse = np.zeros((*free.shape, free.shape[1]))
    for columns, slots in layout.parts:
        both_free = free[columns, slots, None] & free[columns, None, slots]
        information = complete_information(layout, point, (columns, slots)) * both_free
        ridge = 1e-6 * np.eye(both_free.shape[1])
        inverse[columns, slots, slots] = np.linalg.inv(information + ridge) * both_free

    # Moving or stretching the reference group's abilities, written as changes to all else.
    a, _, _, means, _ = layout.split(point.values)
    shift, stretch = np.zeros((2, *free.shape))
    shift[:n_items, 1 : 1 + layout.n_steps], shift[n_items:, 1] = a[:, None], -1
    if not free[n_items, 0]:
        stretch[:n_items, 0], stretch[n_items:, 0], stretch[n_items:, 1] = a, -1, -means
    sd, size = np.exp(point.values[n_items, 0]), layout.sample.sizes[0]
    expansion = (np.stack([sd * shift, stretch / 2**0.5]) * free).reshape(2, -1) / size**0.5

    def apply(gradient: FloatArray) -> FloatArray:
        expanded = (expansion @ gradient.ravel() @ expansion).reshape(free.shape)
        return np.asarray((inverse @ gradient[..., None])[..., 0] + expanded)

    return apply


def _newton_step(layout: ParameterLayout, point: Point, nodes: FloatArray) -> Guess:
    """The map from a gradient to Newton's step, turned uphill where the surface curves up."""
    free = layout.free.ravel()
    information = observed_information(layout, point.values, nodes)[np.ix_(free, free)]
    curvatures, axes = np.linalg.eigh(information)
    inverse = axes / np.maximum(np.abs(curvatures), 1e-3) @ axes.T

    def apply(gradient: FloatArray) -> FloatArray:
        step = np.zeros(gradient.shape)
        step[layout.free] = inverse @ gradient[layout.free]
        return step

    return apply


def _line_search(
    layout: ParameterLayout, point: Point, direction: FloatArray, nodes: FloatArray
) -> tuple[FloatArray, Point] | None:
    """A step along the direction that gains enough, and the point that it leads to."""
    allowed = 1 + np.abs(point.values) / 2
    step = direction / max(1.0, (np.abs(direction) / allowed).max())
    rounding = 1e-14 * abs(point.objective)
    for _ in range(30):
        if layout.is_ordered(values := point.values + step):
            trial = evaluate(layout, values, nodes)
            if trial.objective - point.objective >= 1e-4 * np.vdot(step, point.gradient) - rounding:
                return step, trial
        step = step / 3
    return None

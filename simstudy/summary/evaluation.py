"""Compute a measure from arrays that are lined up by role."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from simstudy.arrays import FloatArray
from simstudy.errors import InputError
from simstudy.summary.averages import pool
from simstudy.summary.formulas import Arrays, Estimate, mean_of
from simstudy.summary.kinds import CUSTOM, PROPORTIONS
from simstudy.summary.measure import Measure
from simstudy.summary.resampling import Presentation, bootstrap

_BLOCK_SIZE = 1 << 15  # values evaluated at once, so that the temporaries stay in the cache
_PLAIN = Presentation(), Presentation()


def evaluate(
    measure: Measure, arrays: Arrays, presentations: Sequence[Presentation] = _PLAIN
) -> Estimate:
    """Compute a measure in every cell. A cell's bits do not depend on the other cells.

    Parameters
    ----------
    arrays
        By role, each broadcastable to (..., pooled element, replication), with NaN for a value
        that is not used. Beside the measure's outputs: its `given`, the reference method's under
        their `reference_role`, and the estimate of a second partner as "baseline".
    presentations
        For a custom measure: that of the method, and that of any reference.
    """
    if measure.needs_truth and "truth" not in arrays:
        raise InputError(f"{measure.kind.name} needs the true value. Give it as truth=.")
    shape = np.broadcast_shapes((1, 1, 1), *(np.shape(values) for values in arrays.values()))
    cells, n_cells, cell_size = shape[:-2], math.prod(shape[:-2]), math.prod(shape[-2:])
    # The truth often has no replications of its own, and is cheaper left that way.
    whole = {
        role: np.broadcast_to(
            values, (*cells, *np.atleast_2d(values).shape[-2:]) if role == "truth" else shape
        )
        for role, values in arrays.items()
    }
    result = Estimate.blank(n_cells)
    step = max(1, _BLOCK_SIZE // max(cell_size, 32))
    for start in range(0, n_cells if cell_size else 0, step):
        stop = min(start + step, n_cells)
        index: Any = np.unravel_index(np.arange(start, stop), cells)
        if step == 1:
            index = (*(axis[0] for axis in index), None)  # a view, as one cell may be huge
        block = {role: np.asarray(values[index], dtype=float) for role, values in whole.items()}
        with np.errstate(all="ignore"):
            estimate = _evaluate_block(measure, block, presentations)
            for column, part in zip(result, estimate, strict=True):
                column[start:stop] = part
    result.value[result.n == 0] = np.nan
    result.mcse[np.isnan(result.value)] = np.nan
    if max(np.ndim(values) for values in arrays.values()) < 3:
        cells = ()
    return Estimate._make(column.reshape(cells) for column in result)


def scores(measure: Measure, arrays: Arrays) -> FloatArray | None:
    """Numbers for each replication whose spread gives the SE; None if the measure has none.

    The arrays are shaped (cell, pooled element, replication), and the result (cell, replication).
    """
    if measure.kind in (CUSTOM, PROPORTIONS):
        return None
    return pool(_scores(measure, arrays))


def _evaluate_block(
    measure: Measure, arrays: Arrays, presentations: Sequence[Presentation]
) -> Estimate:
    if measure.kind is CUSTOM:
        if measure.function is None:
            raise InputError("A custom measure needs its function. Run the study's file again.")
        return bootstrap(measure.function, sides_of(measure, arrays), presentations)
    if not measure.is_difference:
        return measure.kind.estimate(arrays, measure.options)
    estimate = mean_of(_scores(measure, arrays))
    if (mend := measure.kind.mend_paired_mcse) is None:
        return estimate
    own, reference = sides_of(measure, arrays)
    return estimate._replace(mcse=mend(own, reference, measure.options, estimate.mcse))


def _scores(measure: Measure, arrays: Arrays) -> FloatArray:
    """For a difference, each is less the reference's, which allows for their shared data."""
    own, *reference = (
        measure.kind.scores(each, measure.options) for each in sides_of(measure, arrays)
    )
    return own - reference[0] if reference else own


def sides_of(measure: Measure, arrays: Arrays) -> list[Arrays]:
    """A method's arrays; and for a difference, the reference's in the same roles."""
    if not measure.is_difference:
        return [arrays]
    paired = {measure.reference_role(role) for role in arrays}
    own = {role: values for role, values in arrays.items() if role not in paired}
    theirs = {role: arrays.get(measure.reference_role(role), each) for role, each in own.items()}
    if "baseline" in measure.options:
        own["reference"] = theirs["reference"] = arrays["baseline"]
    return [own, theirs]

"""Standard errors of measures whose replications are not independent within a batch.

A batch is timed as a whole, and fails as a whole.
"""

import numpy as np

from simstudy.arrays import BoolArray, FloatArray
from simstudy.summary.evaluation import evaluate
from simstudy.summary.formulas import Arrays, Estimate
from simstudy.summary.measure import Measure


def by_batch(
    measure: Measure, arrays: Arrays, plain: Estimate, batches: range, where: BoolArray
) -> Estimate:
    """`plain`, but `where` with the SE that the spread between whole batches gives.

    `batches` has the first replication of each.
    """
    kept = slice(batches.start, batches.start + len(batches) * batches.step)

    def pooled(values: FloatArray) -> FloatArray:
        *cells, n_pooled, _ = values.shape
        split = values[..., kept].reshape(*cells, n_pooled, len(batches), batches.step)
        return split.swapaxes(-1, -2).reshape(*cells, n_pooled * batches.step, len(batches))

    whole = dict(zip(arrays, np.broadcast_arrays(*arrays.values()), strict=True))
    between = evaluate(measure, {role: pooled(values) for role, values in whole.items()})
    # The replications of a batch that was cut short count too.
    share = len(batches) * batches.step / whole["estimate"].shape[-1]
    mcse = np.where(where, between.mcse * np.sqrt(share), plain.mcse)
    return plain._replace(mcse=mcse, is_rate=plain.is_rate & ~where)

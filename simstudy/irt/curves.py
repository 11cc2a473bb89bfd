"""The item response functions: every probability in the package comes from here.

The exceptions are two kernels that are tested against them: `simulation._draw_binary` and
`calibration.graded.fill_graded`.

There are two families. In the graded one, P(X >= k) = c + (1 - c) logistic(z_k), which covers the
GRM and every binary model. In the partial credit one, P(X = k) is proportional to
exp(z_1 + ... + z_k). In both, z_k = a (theta - b_k). Arrays have the category or step first, and a
step that an item does not have holds z = -inf.
"""

import numpy as np

from simstudy.arrays import BoolArray, FloatArray

TINY = 1e-300
"""The floor under a probability that is to be divided by, or to have its log taken."""
# exp() of this is finite, and so is its reciprocal.
_LARGEST_LOGIT = 700.0


def graded_at_least(logits: FloatArray, guessing: FloatArray) -> FloatArray:
    """P(X >= k) for k = 1, 2, ..., written over `logits`."""
    at_least = _logistic_of_minus(np.negative(logits, out=logits))
    if guessing.any():
        at_least[0] += guessing * (1 - at_least[0])
    return at_least


def _graded(logits: FloatArray, guessing: FloatArray) -> FloatArray:
    """P(X = k), as products, since a difference of two values near 1 would lose its digits."""
    odds = np.minimum(logits, _LARGEST_LOGIT)
    np.exp(odds, out=odds)
    table = np.empty((len(logits) + 1, *logits.shape[1:]))
    below = table[:-1]
    np.divide(1.0, np.add(odds, 1, out=below), out=below)
    np.multiply(odds[-1], below[-1], out=table[-1])
    if len(logits) > 1:
        table[1:-1] *= odds[:-1] * below[:-1]
        with np.errstate(invalid="ignore"):  # NaN between two missing steps, which fmax drops
            table[1:-1] *= np.fmax(-np.expm1(logits[1:] - logits[:-1]), 0)
    if guessing.any():
        table[1] += guessing * table[0]
        table[0] *= 1 - guessing
    return table


def _partial_credit(logits: FloatArray) -> FloatArray:
    """P(X = k)."""
    weights = np.zeros((len(logits) + 1, *logits.shape[1:]))
    for step, logit in enumerate(logits):
        np.add(weights[step], logit, out=weights[step + 1])
    weights -= weights.max(axis=0)
    np.exp(weights, out=weights)
    weights /= weights.sum(axis=0)
    return weights


def tail_sums(values: FloatArray) -> FloatArray:
    """The sums over categories k and above, for k = 1, 2, ..."""
    sums = values[1:].copy()
    for step in range(len(sums) - 2, -1, -1):
        sums[step] += sums[step + 1]
    return sums


def probabilities(logits: FloatArray, guessing: FloatArray, credit: BoolArray) -> FloatArray:
    """P(X = k), laid out (category, item, ability). `credit` marks the partial credit items."""
    if credit.all():
        return _partial_credit(logits)
    table = _graded(logits, guessing)
    if credit.any():
        table[:, credit] = _partial_credit(logits[:, credit])
    return table


def log_derivatives(
    logits: FloatArray, guessing: FloatArray, credit: BoolArray, table: FloatArray
) -> FloatArray:
    """d log P(X = k) / d z_step, laid out (step, category, item, ability).

    `table` is the result of `probabilities`. Categories that an item lacks get finite values.
    """
    steps = np.arange(len(logits))
    derivatives = np.zeros((len(logits), *table.shape))
    if not credit.all():
        with np.errstate(all="ignore"):  # fmax drops what missing steps give
            gaps = np.fmax(1 / np.expm1(logits[:-1, :, :1] - logits[1:, :, :1]), 0)
        derivatives[steps, steps] = -_logistic_of_minus(-logits)
        derivatives[steps, steps + 1] = _logistic_of_minus(logits.copy())
        derivatives[steps[:-1], steps[1:]] += gaps
        derivatives[steps[1:], steps[1:]] -= gaps
        if guessing.any():
            known = -(1 - guessing) * derivatives[0, 0]
            derivatives[0, 1] *= np.where(guessing > 0, known / np.maximum(table[1], TINY), 1)
    if credit.any():
        reached = steps[:, None] < np.arange(len(table))
        derivatives[:, :, credit] = reached[..., None, None] - tail_sums(table[:, credit])[:, None]
    return derivatives


def _logistic_of_minus(values: FloatArray) -> FloatArray:
    """1 / (1 + exp(values)), in place: several times faster than SciPy's `expit`."""
    with np.errstate(over="ignore"):
        np.exp(values, out=values)
    values += 1
    return np.divide(1.0, values, out=values)

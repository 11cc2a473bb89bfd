"""The item response functions: every probability in the package comes from here.

There are two families. In the graded one, P(X >= k) = c + (1 - c) logistic(z_k), which covers the
GRM and every binary model. In the partial credit one, P(X = k) is proportional to
exp(z_1 + ... + z_k). In both, z_k = a (theta - b_k). Arrays have the category or step first, and a
step that an item does not have holds z = -inf.
"""

import numpy as np

from simstudy.arrays import FloatArray

# exp() of this is finite, and so is its reciprocal.
_LARGEST_LOGIT = 700.0


def graded_at_least(logits: FloatArray, guessing: FloatArray) -> FloatArray:
    """P(X >= k) for k = 1, 2, ..."""
    at_least = np.negative(logits)
    with np.errstate(over="ignore"):
        np.exp(at_least, out=at_least)
    at_least += 1
    np.reciprocal(at_least, out=at_least)
    if guessing.any():
        at_least[0] += guessing * (1 - at_least[0])
    return at_least


def graded(logits: FloatArray, guessing: FloatArray) -> FloatArray:
    """P(X = k), as products, since a difference of two values near 1 would lose its digits."""
    odds = np.minimum(logits, _LARGEST_LOGIT)
    np.exp(odds, out=odds)
    probabilities = np.empty((len(logits) + 1, *logits.shape[1:]))
    below = probabilities[:-1]
    np.reciprocal(np.add(odds, 1, out=below), out=below)
    probabilities[-1] = 1
    odds *= below
    probabilities[1:] *= odds
    if len(logits) > 1:
        with np.errstate(invalid="ignore"):  # NaN between two missing steps, which fmax drops
            probabilities[1:-1] *= np.fmax(-np.expm1(logits[1:] - logits[:-1]), 0)
    if guessing.any():
        probabilities[1] += guessing * probabilities[0]
        probabilities[0] *= 1 - guessing
    return probabilities


def partial_credit(logits: FloatArray) -> FloatArray:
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

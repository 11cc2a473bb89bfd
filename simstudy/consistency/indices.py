"""Consistency, accuracy and their relatives, from class probabilities."""

from typing import NamedTuple

import numpy as np

from simstudy.arrays import FloatArray, IntArray


class Indices(NamedTuple):
    """Marginal indices. Those that need a positive and a negative class are NaN with more."""

    consistency: float
    accuracy: float
    sensitivity: float
    specificity: float
    kappa: float
    positive_rate: float


def conditional_consistency(classes: FloatArray) -> FloatArray:
    """The probability that two administrations agree, at each ability (equation A5).

    `classes` has shape (..., class), and sums to 1 over the last axis.
    """
    return np.asarray(np.minimum(np.einsum("...c,...c->...", classes, classes), 1))


def conditional_accuracy(classes: FloatArray, true_class: IntArray) -> FloatArray:
    """The probability of the true class, at each ability."""
    return np.asarray(classes[np.arange(len(classes)), true_class])


def marginal_indices(classes: FloatArray, true_class: IntArray, weights: FloatArray) -> Indices:
    """Averages over ability (equation A6), with `weights` that sum to 1."""
    consistency = weights @ conditional_consistency(classes)
    by_chance = conditional_consistency(weights @ classes)
    correct = weights * conditional_accuracy(classes, true_class)
    sensitivity = specificity = positive_rate = np.nan
    if classes.shape[1] == 2:
        positive = true_class == 1
        sensitivity = ratio(correct[positive].sum(), weights[positive].sum())
        specificity = ratio(correct[~positive].sum(), weights[~positive].sum())
        positive_rate = float(weights @ classes[:, 1])
    return Indices(
        consistency=min(float(consistency), 1.0),
        accuracy=min(float(correct.sum()), 1.0),
        sensitivity=sensitivity,
        specificity=specificity,
        kappa=ratio(consistency - by_chance, 1 - by_chance),
        positive_rate=positive_rate,
    )


def ratio(part: float | FloatArray, whole: float | FloatArray) -> float:
    """NaN where there is next to nothing to divide by."""
    return float(part / whole) if whole > 1e-12 else np.nan

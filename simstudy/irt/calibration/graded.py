"""A calibration's tables for graded items with no guessing, which most tests consist of.

They hold what `curves` gives. One compiled pass is several times as fast on tables this small, and
a calibration makes them anew at every step.
"""

import math

import numpy as np

from simstudy.arrays import FloatArray
from simstudy.irt._kernels.exponential import exp
from simstudy.irt._kernels.jit import jit


@jit
def fill_graded(
    values: FloatArray, nodes: FloatArray, probabilities: FloatArray, scores: FloatArray
) -> None:
    """Fill the items' places in zeroed `Tables`. Each row of `values` holds a, d1, d2, ..."""
    n_steps, n_nodes = len(probabilities) - 1, len(nodes)
    # P(X >= k) and P(X < k), for k from 0 to one past the last category.
    at_least, below = np.empty((n_steps + 2, n_nodes)), np.empty((n_steps + 2, n_nodes))
    for item in range(len(values)):
        a, last = values[item, 0], 0
        while last < n_steps and values[item, last + 1] != -np.inf:
            last += 1
        for node in range(n_nodes):
            at_least[0, node], below[0, node] = 1.0, 0.0
            at_least[last + 1, node], below[last + 1, node] = 0.0, 1.0
        for k in range(1, last + 1):
            d = values[item, k]
            for node in range(n_nodes):
                odds = exp(a * nodes[node] + d)
                below[k, node] = 1 / (1 + odds)
                at_least[k, node] = odds * below[k, node]

        for k in range(last + 1):
            # P(X = k) = P(X >= k) P(X < k + 1) (1 - exp(-gap)), which loses no digits.
            gap = values[item, k] - values[item, k + 1] if 0 < k < last else np.inf
            share, from_gap = max(-math.expm1(-gap), 0.0), max(1 / math.expm1(gap), 0.0)
            for node in range(n_nodes):
                probabilities[k, item, node] = at_least[k, node] * below[k + 1, node] * share
            for node in range(n_nodes):
                scores[0, k, item, node] = (below[k, node] - at_least[k + 1, node]) * nodes[node]
            if k > 0:
                for node in range(n_nodes):
                    scores[k, k, item, node] = below[k, node] + from_gap
            if k < last:
                for node in range(n_nodes):
                    scores[k + 1, k, item, node] = -at_least[k + 1, node] - from_gap

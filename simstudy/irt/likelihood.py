"""The likelihood of response patterns on a grid of abilities.

A table is laid out (category, item, node). Patterns are (person, item) categories, negative
where the item was not taken.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from simstudy.arrays import FloatArray, IntArray
from simstudy.irt._kernels.exponential import exp
from simstudy.irt._kernels.jit import jit, jit_in_any_order
from simstudy.irt._kernels.lanes import WIDTH, aligned_zeros, load, store
from simstudy.irt.curves import TINY

Patterns = NDArray[np.int8]

_BLOCK = 2**16  # (person, node) values at a time: few enough to stay in the processor's cache
_NEGLIGIBLE = 1e-15  # of a person


def blocks(n_people: int, n_nodes: int) -> list[slice]:
    size = max(256, _BLOCK // n_nodes)
    return [slice(start, start + size) for start in range(0, n_people, size)]


def zero_table(shape: tuple[int, ...]) -> FloatArray:
    table: FloatArray = aligned_zeros(math.prod(shape), np.dtype(float))
    return table.reshape(shape)


def log_table(probabilities: FloatArray) -> FloatArray:
    logs = zero_table(probabilities.shape)
    return np.log(np.maximum(probabilities, TINY, out=logs), out=logs)


def sum_over_items(patterns: Patterns, table: FloatArray) -> FloatArray:
    """For each person and node, the sum of the table's entries for the responses given."""
    assert table.shape[1] == patterns.shape[1]
    sums = np.empty((len(patterns), table.shape[2]))
    _gather(np.ascontiguousarray(patterns), np.ascontiguousarray(table), sums)
    return sums


def posterior(
    patterns: Patterns, logs: FloatArray, frequency: FloatArray | float = 1.0
) -> tuple[FloatArray, FloatArray]:
    """Each pattern's likelihood over the nodes, scaled to sum to its frequency; and its log sum."""
    weights = sum_over_items(patterns, logs)
    peaks, totals = _scale_likelihoods(weights, np.full(len(weights), frequency, dtype=float))
    return weights, peaks + np.log(totals)


def posteriors_under(
    prior: FloatArray, patterns: Patterns, logs: FloatArray
) -> Iterator[tuple[slice, FloatArray]]:
    """Blocks of patterns, each with its posteriors. `prior` holds a weight for each node."""
    for block in blocks(len(patterns), len(prior)):
        joint = posterior(patterns[block], logs)[0] * prior
        yield block, joint / np.maximum(joint.sum(axis=1, keepdims=True), TINY)


def e_step(patterns: Patterns, logs: FloatArray, frequency: FloatArray) -> tuple[FloatArray, float]:
    """The table of the people expected at each node who gave each answer; and the log-likelihood.

    The prior must be in `logs`, as an item that everyone answers.
    """
    counts, log_likelihood = zero_table(logs.shape), 0.0
    for block in blocks(len(patterns), logs.shape[2]):
        weights, log_marginal = posterior(patterns[block], logs, frequency[block])
        add_counts(patterns[block], weights, counts)
        log_likelihood += float(frequency[block] @ log_marginal)
    return counts, log_likelihood


@jit
def add_counts(patterns: Patterns, weights: FloatArray, counts: FloatArray) -> None:
    """Add each person's weights over the nodes to the table's rows for the responses given."""
    n_nodes = counts.shape[2]
    in_vectors = n_nodes - n_nodes % WIDTH
    rows = np.empty(patterns.shape[1], dtype=np.int64)
    for person in range(len(patterns)):
        n_taken = _find_rows(patterns, person, n_nodes, rows)
        for node in range(0, in_vectors, WIDTH):
            for lane in range(WIDTH):
                if weights[person, node + lane] > _NEGLIGIBLE:
                    weight = load(weights, person * n_nodes + node)
                    for item in range(n_taken):
                        position = rows[item] + node
                        store(counts, position, load(counts, position) + weight)
                    break
        for node in range(in_vectors, n_nodes):
            for item in range(n_taken):
                counts.flat[rows[item] + node] += weights[person, node]


@jit
def _gather(patterns: Patterns, table: FloatArray, sums: FloatArray) -> None:
    n_nodes = table.shape[2]
    in_vectors = n_nodes - n_nodes % WIDTH
    rows = np.empty(patterns.shape[1], dtype=np.int64)
    zero = load(np.zeros(WIDTH), 0)
    for person in range(len(patterns)):
        n_taken = _find_rows(patterns, person, n_nodes, rows)
        for node in range(0, in_vectors, WIDTH):
            total = zero
            for item in range(n_taken):
                total = total + load(table, rows[item] + node)
            store(sums, person * n_nodes + node, total)
        for node in range(in_vectors, n_nodes):
            sums[person, node] = 0.0
            for item in range(n_taken):
                sums[person, node] += table.flat[rows[item] + node]


@jit
def _find_rows(patterns: Patterns, person: int, n_nodes: int, rows: IntArray) -> int:
    """List where in a table the person's responses start, and return how many there are."""
    n_items = patterns.shape[1]
    n_taken = 0
    for item in range(n_items):
        category = patterns[person, item]
        rows[np.uint64(n_taken)] = (category * n_items + item) * n_nodes
        n_taken += category >= 0
    return n_taken


@jit_in_any_order
def _scale_likelihoods(logs: FloatArray, frequency: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Turn each row of logs into weights that sum to its frequency.

    It returns each row's peak, and the sum of exp(row - peak).
    """
    n_people, n_nodes = logs.shape
    peaks, totals = np.empty(n_people), np.empty(n_people)
    for person in range(n_people):
        peaks[person] = _subtract_peak(logs[person])
    flat = logs.reshape(-1)  # one long loop keeps the vector units busier than many short ones
    for position in range(len(flat)):
        flat[position] = exp(flat[position])
    for person in range(n_people):
        total = 0.0
        for node in range(n_nodes):
            total += logs[person, node]
        scale = frequency[person] / total
        for node in range(n_nodes):
            logs[person, node] *= scale
        totals[person] = total
    return peaks, totals


@partial(jit, fastmath={"nnan", "nsz"})  # a maximum vectorises only if it can ignore NaN and -0
def _subtract_peak(logs: FloatArray) -> float:
    peak = -np.inf
    for node in range(len(logs)):
        peak = logs[node] if logs[node] > peak else peak
    for node in range(len(logs)):
        logs[node] = max(logs[node] - peak, -200.0)  # underflow is slow
    return peak

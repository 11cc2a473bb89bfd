"""Draw item responses.

Each response takes one uniform 32-bit word, and reaches category k when that word is below
2^32 P(X >= k). The words come from SFC64 generators, seeded from the caller's generator and
advanced side by side so that the processor's vector units do the work.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simstudy.arrays import FloatArray, IntArray
from simstudy.errors import InputError
from simstudy.irt._kernels.exponential import exp
from simstudy.irt._kernels.jit import jit
from simstudy.irt._kernels.lanes import add_where_below, loader, store
from simstudy.irt.items import Items

_N_GENERATORS = 16  # this defines the draws: stored results depend on it
_WORDS = 2 * _N_GENERATORS  # from one step of them all, since 64 bits make two words
_load = loader(_N_GENERATORS)
# Probabilities computed at a time: few enough to stay in the processor's cache. Words are dealt
# block by block, so this defines the draws too.
_BLOCK = 2**15


def simulate_responses(
    rng: np.random.Generator, items: Items, theta: ArrayLike, dimension: ArrayLike | None = None
) -> NDArray[np.int16]:
    """Item scores with shape (person, item).

    `theta` has one ability for each person. Or it has shape (person, dimension), and `dimension`
    gives the column that each item measures.
    """
    abilities = _abilities(theta, ndim=1 if dimension is None else 2)
    columns = None if dimension is None else _columns(dimension, len(items), abilities.shape[1])
    state, gains = _seed(rng), _gains(items)
    responses = np.empty((len(items), len(abilities)), dtype=np.int16)
    responses[:] = items.scores[:, :1].astype(np.int16)
    size = max(64, _BLOCK // max(1, items.b.size))
    if items.b.shape[1] == 1:
        by_dimension = np.ascontiguousarray(np.atleast_2d(abilities.T))
        measured = np.zeros(len(items), np.intp) if columns is None else columns.astype(np.intp)
        parameters = np.column_stack([items.a, items.b, items.c])
        _draw_binary(state, by_dimension, measured, parameters, gains, responses, size)
        return responses.T
    for start in range(0, len(abilities), size):
        block = abilities[start : start + size]
        if columns is not None:
            block = np.ascontiguousarray(block.T).take(columns, axis=0).T
        at_least = items.at_least(block)
        _draw_responses(state, np.ascontiguousarray(at_least.T), gains, responses, start)
    return responses.T


def simulate_scores(
    rng: np.random.Generator, items: Items, theta: ArrayLike, size: int | tuple[int, ...]
) -> IntArray:
    """Summed scores of `size` people at each ability, with shape (ability, *size).

    Every item response is drawn, as in `simulate_responses`, but only the sums are kept.
    """
    abilities = _abilities(theta, ndim=1)
    shape = size if isinstance(size, tuple) else (size,)
    small = np.abs(items.scores).max(axis=1).sum() < 2**15
    sums = np.empty((len(abilities), math.prod(shape)), dtype=np.int16 if small else np.int32)
    at_least = np.ascontiguousarray(items.at_least(abilities).T)
    _draw_sums(_seed(rng), at_least, _gains(items), int(items.scores[:, 0].sum()), sums)
    return sums.reshape(len(abilities), *shape)


def _abilities(theta: ArrayLike, ndim: int) -> FloatArray:
    abilities = np.atleast_1d(np.asarray(theta, dtype=float))
    if abilities.ndim != ndim or np.isnan(abilities).any():
        shape = "one ability for each person" if ndim == 1 else "a row of abilities for each person"
        raise InputError(f"theta, of shape {abilities.shape}, must hold {shape} and no NaN.")
    return abilities


def _columns(dimension: ArrayLike, n_items: int, n_dimensions: int) -> IntArray:
    columns = np.asarray(dimension)
    whole = columns.shape == (n_items,) and columns.dtype.kind in "iu"
    if not whole or ((columns < 0) | (columns >= n_dimensions)).any():
        raise InputError(
            f"dimension must give, for each of the {n_items} items, a column of theta "
            f"from 0 to {n_dimensions - 1}."
        )
    return columns


def _gains(items: Items) -> NDArray[np.int32]:
    """What reaching each category adds to the item's score."""
    return np.diff(items.scores).astype(np.int32, order="C")


def _seed(rng: np.random.Generator) -> NDArray[np.uint64]:
    """Every lane's a, b, c and counter. Random states need no warm-up rounds."""
    return rng.integers(2**64, size=(4, _N_GENERATORS), dtype=np.uint64)


@jit
def _load_generators(state: NDArray[np.uint64]) -> tuple[Any, ...]:
    n = _N_GENERATORS
    return _load(state, 0), _load(state, n), _load(state, 2 * n), _load(state, 3 * n)


@jit
def _advance(generators: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """One step of SFC64 in every lane: the output, and the new state."""
    a, b, c, counter = generators
    output = a + b + counter
    return output, (b ^ (b >> 11), c + (c << 3), ((c << 24) | (c >> 40)) + output, counter + 1)


@jit
def _words(state: NDArray[np.uint64], at_least: int) -> NDArray[np.uint32]:
    """The next words, with `state` moved on past them."""
    outputs = np.empty((at_least // _WORDS + 1) * _N_GENERATORS, dtype=np.uint64)
    generators = _load_generators(state)
    for start in range(0, len(outputs), _N_GENERATORS):
        output, generators = _advance(generators)
        store(outputs, start, output)
    for part in range(4):
        store(state, part * _N_GENERATORS, generators[part])
    return outputs.view(np.uint32)


@jit
def _limit(probability: float) -> np.uint32:
    return np.uint32(min(probability * 2.0**32, 2.0**32 - 1))


@jit
def _draw_responses(
    state: NDArray[np.uint64],
    at_least: FloatArray,
    gains: NDArray[np.int32],
    responses: NDArray[np.int16],
    first: int,
) -> None:
    n_steps, n_items, n_people = at_least.shape
    all_words = _words(state, n_items * n_people)
    for item in range(n_items):
        words = all_words[item * n_people :]
        scores = responses[item, first:]
        for step in range(n_steps):
            chances, gain = at_least[step, item], gains[item, step]
            for person in range(n_people):
                scores[person] += gain * (words[person] < _limit(chances[person]))


@jit
def _draw_binary(
    state: NDArray[np.uint64],
    abilities: FloatArray,
    dimension: IntArray,
    parameters: FloatArray,
    gains: NDArray[np.int32],
    responses: NDArray[np.int16],
    block_size: int,
) -> None:
    """The draws of `_draw_responses` for binary items, with their curves computed here for speed.

    `abilities` is laid out (dimension, person), and `parameters` holds each item's a, b and c.
    """
    n_items, n_people = responses.shape
    table = np.empty(n_items * min(block_size, n_people))  # laid out (item, person)
    for first in range(0, n_people, block_size):
        size = min(block_size, n_people - first)
        for item in range(n_items):
            a, b = parameters[item, 0], parameters[item, 1]
            theta, logits = abilities[dimension[item], first:], table[item * size :]
            for person in range(size):
                logits[person] = a * (theta[person] - b)
        for position in range(n_items * size):  # one long loop keeps the vector units busy
            table[position] = 1 / (1 + exp(-table[position]))

        all_words = _words(state, n_items * size)
        for item in range(n_items):
            known, words = table[item * size :], all_words[item * size :]
            scores, gain, c = responses[item, first:], gains[item, 0], parameters[item, 2]
            for person in range(size):
                chance = known[person] + c * (1 - known[person])
                scores[person] += gain * (words[person] < _limit(chance))


@jit
def _draw_sums(
    state: NDArray[np.uint64],
    at_least: FloatArray,
    gains: NDArray[np.int32],
    lowest: int,
    sums: IntArray,
) -> None:
    """Fill `sums`, laid out (ability, person). `_WORDS` people at a time answer every item."""
    n_steps, n_items, n_abilities = at_least.shape
    n_people = sums.shape[1]
    generators = _load_generators(state)
    limits = np.empty((n_items, n_steps), dtype=np.uint32)
    row = np.zeros((n_people // _WORDS + 1) * _N_GENERATORS, dtype=np.uint64)
    row_halves, zeros = row.view(np.int32), _load(row, 0)
    for ability in range(n_abilities):
        for item in range(n_items):
            for step in range(n_steps):
                limits[item, step] = _limit(at_least[step, item, ability])
        for start in range(0, len(row), _N_GENERATORS):
            totals = zeros
            for item in range(n_items):
                words, generators = _advance(generators)
                totals = add_where_below(totals, words, limits[item, 0], gains[item, 0])
                for step in range(1, n_steps):  # apart, so that binary items skip the loop
                    totals = add_where_below(totals, words, limits[item, step], gains[item, step])
            store(row, start, totals)
        kept = sums[ability]
        for person in range(n_people):
            kept[person] = lowest + row_halves[person]

"""Draw item responses.

Each response takes one uniform 32-bit word, and reaches category k when that word is below
2^32 P(X >= k). The words come from SFC64 generators, seeded from the caller's generator and
advanced side by side so that the processor's vector units do the work.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simstudy.arrays import FloatArray, IntArray
from simstudy.errors import InputError
from simstudy.irt.items import Items
from simstudy.irt.jit import jit
from simstudy.irt.lanes import aligned_zeros

_LANES = 256
_WORDS = 2 * _LANES  # a lane's 64 bits make two words
_BLOCK = 2**15  # probabilities computed at a time: few enough to stay in the processor's cache


def simulate_responses(
    rng: np.random.Generator, items: Items, theta: ArrayLike, dimension: ArrayLike | None = None
) -> NDArray[np.int16]:
    """Item scores with shape (person, item).

    `theta` has one ability for each person. Or it has shape (person, dimension), and `dimension`
    gives the column that each item measures.
    """
    abilities = _abilities(theta, ndim=1 if dimension is None else 2)
    state, gains = _seed(rng), _gains(items)
    responses = np.empty((len(items), len(abilities)), dtype=np.int16)
    responses[:] = items.scores[:, :1]
    size = max(64, _BLOCK // max(1, items.b.size))
    for start in range(0, len(abilities), size):
        block = abilities[start : start + size]
        at_least = items.at_least(block if dimension is None else block.T[np.asarray(dimension)].T)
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


def _gains(items: Items) -> NDArray[np.int32]:
    """What reaching each category adds to the item's score."""
    return np.diff(items.scores).astype(np.int32, order="C")


def _seed(rng: np.random.Generator) -> NDArray[np.uint64]:
    """Every lane's a, b and c, then one counter. Random states need no warm-up rounds."""
    state: NDArray[np.uint64] = aligned_zeros(3 * _LANES + 1, np.uint64)
    state[:] = rng.integers(2**64, size=len(state), dtype=np.uint64)
    return state


@jit
def _advance(state: NDArray[np.uint64], output: NDArray[np.uint64]) -> None:
    """One step of SFC64 in every lane."""
    counter = state[3 * _LANES]
    state[3 * _LANES] = counter + np.uint64(1)
    for lane in range(_LANES):
        a, b, c = state[lane], state[_LANES + lane], state[2 * _LANES + lane]
        value = a + b + counter
        state[lane] = b ^ (b >> np.uint64(11))
        state[_LANES + lane] = c + (c << np.uint64(3))
        state[2 * _LANES + lane] = ((c << np.uint64(24)) | (c >> np.uint64(40))) + value
        output[lane] = value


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
    output = np.empty((n_items * n_people // _WORDS + 1, _LANES), dtype=np.uint64)
    for row in range(len(output)):
        _advance(state, output[row])
    for item in range(n_items):
        words = output.ravel().view(np.uint32)[item * n_people :]
        scores = responses[item, first:]
        for step in range(n_steps):
            chances, gain = at_least[step, item], gains[item, step]
            for person in range(n_people):
                scores[person] += gain * (words[person] < _limit(chances[person]))


@jit
def _draw_sums(
    state: NDArray[np.uint64],
    at_least: FloatArray,
    gains: NDArray[np.int32],
    lowest: int,
    sums: IntArray,
) -> None:
    n_steps, n_items, n_abilities = at_least.shape
    output = aligned_zeros(_LANES, np.uint64)
    words = output.view(np.uint32)
    totals = aligned_zeros(_WORDS, np.int32)
    for ability in range(n_abilities):
        for start in range(0, sums.shape[1], _WORDS):
            totals.fill(lowest)
            for item in range(n_items):
                _advance(state, output)
                # Two steps a pass halve the traffic to memory; an odd step out is paired with 0.
                for step in range(0, n_steps, 2):
                    other = min(step + 1, n_steps - 1)
                    limit1, gain1 = _limit(at_least[step, item, ability]), gains[item, step]
                    limit2 = _limit(at_least[other, item, ability])
                    gain2 = gains[item, other] if other > step else np.int32(0)
                    for person in range(_WORDS):
                        word = words[person]
                        totals[person] += gain1 * (word < limit1) + gain2 * (word < limit2)
            kept = sums[ability, start : start + _WORDS]
            for person in range(len(kept)):
                kept[person] = totals[person]

"""Draw item responses.

Each response takes one uniform 32-bit word, and reaches category k when that word is below
2^32 P(X >= k). The words come from SFC64 generators, seeded from the caller's generator and
advanced side by side so that the processor's vector units do the work.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simstudy.arrays import IntArray
from simstudy.errors import InputError
from simstudy.irt.items import Items
from simstudy.irt.jit import jit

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
    state = _seed(rng)
    responses = np.empty((len(items), len(abilities)), dtype=np.int16)
    responses[:] = items.scores[:, :1]
    gains = np.diff(items.scores).astype(np.int16)
    size = max(64, _BLOCK // max(1, items.b.size))
    for start in range(0, len(abilities), size):
        block = abilities[start : start + size]
        limits = _limits(items, block if dimension is None else block.T[np.asarray(dimension)].T)
        drawn = responses[:, start : start + size]
        words = _words(state, drawn.size)[: drawn.size].reshape(drawn.shape)
        for limit, gain in zip(limits, gains.T, strict=True):
            drawn += (words < limit) * gain[:, None]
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
    limits = np.ascontiguousarray(_limits(items, abilities).T)
    gains = np.diff(items.scores).astype(np.int32, order="C")
    _draw_sums(_seed(rng), limits, gains, int(items.scores[:, 0].sum()), sums)
    return sums.reshape(len(abilities), *shape)


def _abilities(theta: ArrayLike, ndim: int) -> NDArray[np.float64]:
    abilities = np.atleast_1d(np.asarray(theta, dtype=float))
    if abilities.ndim != ndim or np.isnan(abilities).any():
        shape = "one ability for each person" if ndim == 1 else "a row of abilities for each person"
        raise InputError(f"theta, of shape {abilities.shape}, must hold {shape} and no NaN.")
    return abilities


def _limits(items: Items, theta: NDArray[np.float64]) -> NDArray[np.uint32]:
    """2^32 P(X >= k), with shape (k, item, ability)."""
    scaled = items.at_least(theta).T
    scaled *= 2.0**32
    return np.minimum(scaled, 2.0**32 - 1, out=scaled).astype(np.uint32)


def _seed(rng: np.random.Generator) -> NDArray[np.uint64]:
    """Each lane's a, b, c and counter. Random states need none of SFC64's warm-up rounds."""
    return rng.integers(2**64, size=4 * _LANES, dtype=np.uint64)


@jit
def _advance(state: NDArray[np.uint64], output: NDArray[np.uint64]) -> None:
    """One step of SFC64 in every lane."""
    for lane in range(_LANES):
        a, b, c = state[lane], state[_LANES + lane], state[2 * _LANES + lane]
        counter = state[3 * _LANES + lane]
        value = a + b + counter
        state[lane] = b ^ (b >> np.uint64(11))
        state[_LANES + lane] = c + (c << np.uint64(3))
        state[2 * _LANES + lane] = ((c << np.uint64(24)) | (c >> np.uint64(40))) + value
        state[3 * _LANES + lane] = counter + np.uint64(1)
        output[lane] = value


@jit
def _words(state: NDArray[np.uint64], at_least: int) -> NDArray[np.uint32]:
    output = np.empty(-(-at_least // _WORDS) * _LANES, dtype=np.uint64)
    for start in range(0, len(output), _LANES):
        _advance(state, output[start:])
    return output.view(np.uint32)


@jit
def _draw_sums(
    state: NDArray[np.uint64],
    limits: NDArray[np.uint32],
    gains: NDArray[np.int32],
    lowest: int,
    sums: IntArray,
) -> None:
    n_abilities, n_items, n_steps = limits.shape
    output = np.empty(_LANES, dtype=np.uint64)
    words = output.view(np.uint32)
    totals = np.empty(_WORDS, dtype=np.int32)
    for ability in range(n_abilities):
        for start in range(0, sums.shape[1], _WORDS):
            totals[:] = lowest
            for item in range(n_items):
                _advance(state, output)
                for step in range(n_steps):
                    limit, gain = limits[ability, item, step], gains[item, step]
                    for person in range(_WORDS):
                        totals[person] += gain if words[person] < limit else np.int32(0)
            kept = sums[ability, start : start + _WORDS]
            for person in range(len(kept)):
                kept[person] = totals[person]

"""Random streams that depend on the seed, a function's name, its settings and a replication."""

from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.random import PCG64DXSM, Generator
from numpy.random.bit_generator import ISpawnableSeedSequence

# Part of every fingerprint. Raise it if this module ever gives other numbers.
SCHEME = 1


class HashedSeed(ISpawnableSeedSequence):
    """A seed sequence that hashes its key once, at a third of the cost of NumPy's own."""

    def __init__(self, key: bytes) -> None:
        self.key = key
        self.n_children_spawned = 0

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        state = blake2b(self.key).digest()
        size = n_words * (8 if dtype is np.uint64 else np.dtype(dtype).itemsize)
        while len(state) < size:
            state += blake2b(state).digest()
        return np.frombuffer(state, dtype, n_words)

    def spawn(self, n_children: int) -> Any:
        first = self.n_children_spawned
        self.n_children_spawned += n_children
        return [HashedSeed(self.key + _word(k)) for k in range(first, first + n_children)]


def stream_key(seed: int, name: str, settings: str) -> bytes:
    """What all of one function's streams under one condition have in common."""
    return blake2b(f"{seed}\0{name}\0{settings}".encode(), digest_size=32).digest()


def stream(key: bytes, replication: int) -> Generator:
    return Generator(PCG64DXSM(HashedSeed(key + _word(replication))))  # type: ignore[arg-type]


def global_seed(key: bytes, replication: int) -> bytes:
    """The 64 bytes that a call seeds the global generators with. Its `rng` shares none of them."""
    return blake2b(key + _word(replication), person=b"global").digest()


def _word(number: int) -> bytes:
    # Fixed width, so that no two lists of numbers run together into the same bytes.
    return number.to_bytes(8, "little", signed=True)

"""The generators that a function can draw from without being given them.

These are the global ones of NumPy, Python and Numba, and the entropy that NumPy seeds a new
generator with when it is given no seed. Each call starts them all from its own stream.
"""

import os
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
from numpy.random import bit_generator

from simstudy.design.streams import global_seed

_SEED_BYTES = 16
_PARKED = blake2b(b"parked").digest()
_one_study_at_a_time = threading.RLock()


class Global(NamedTuple):
    """One global generator.

    Attributes
    ----------
    place
        Which part of a call's seed is its own.
    probe
        Gives a value that tells its states apart, and may draw to do so.
    """

    name: str
    place: int
    seed: Callable[[bytes], object]
    probe: Callable[[], object]
    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]

    def start(self, seed: bytes) -> None:
        self.seed(seed[self.place * _SEED_BYTES : (self.place + 1) * _SEED_BYTES])


_NUMPY = Global(
    "NumPy's global generator",
    0,
    lambda seed: np.random.seed(np.frombuffer(seed, "<u4")),  # noqa: NPY002
    np.random.random,
    partial(np.random.get_state, legacy=False),
    np.random.set_state,
)
_PYTHON = Global(
    "Python's `random`",
    1,
    lambda seed: random.seed(int.from_bytes(seed, "little")),
    random.random,
    random.getstate,
    random.setstate,
)


def _note_fork() -> None:
    global _n_forks
    _n_forks += 1


_n_forks = 0
if sys.platform != "win32":
    os.register_at_fork(before=_note_fork)


def present_globals() -> list[Global]:
    """NumPy's and Python's; and this thread's two of Numba's, once it is imported."""
    found = [_NUMPY, _PYTHON]
    if (numba := sys.modules.get("numba._helperlib")) is not None:
        states = {"np.random": numba.rnd_get_np_state_ptr(), "random": numba.rnd_get_py_state_ptr()}
        for name, state in states.items():
            seed, get, put = (
                partial(each, state)
                for each in (numba.rnd_seed, numba.rnd_get_state, numba.rnd_set_state)
            )
            found.append(Global(f"Numba's `{name}`", len(found), seed, get, get, put))
    return found


class GlobalGenerators:
    """Seeds the global generators for each call.

    That costs more than a trivial call does. So for quick calls, those that the study has never
    used can be parked in a known state instead, and looked at afterwards.

    Attributes
    ----------
    in_use
        The names of those that the study has been seen to draw from.
    salt
        Anything but the empty default gives other seeds, to see what depends on them.
    entropies
        What the present call has been given in place of the system's entropy.
    """

    def __init__(self) -> None:
        self.in_use: set[str] = set()
        self.salt = b""
        self.entropies: list[int] = []
        self._seeded = present_globals()
        self._parked: list[Global] = []
        self._parked_probes: dict[str, object] = {}
        self._call = b"", 0
        self._forks_when_parked = 0

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Take the generators over, and leave them to the user's own program as they were."""
        with _one_study_at_a_time:
            states = [(each, each.get_state()) for each in present_globals()]
            system_entropy = vars(bit_generator)["randbits"]
            vars(bit_generator)["randbits"] = self._entropy
            try:
                yield
            finally:
                vars(bit_generator)["randbits"] = system_entropy
                for each, state in states:
                    each.set_state(state)

    def start(self, key: bytes, block: int) -> None:
        """Get ready for a call, whose stream has that key."""
        self._call = key, block
        self.entropies.clear()
        if self._seeded:
            seed = global_seed(key + self.salt, block)
            for each in self._seeded:
                each.start(seed)

    def moved(self) -> dict[str, object]:
        """After a call: each generator that it drew from or seeded, with where that left it."""
        ends = {each.name: each.probe() for each in self._seeded}
        self.start(*self._call)
        return {
            each.name: ends[each.name] for each in self._seeded if each.probe() != ends[each.name]
        }

    def seed_all(self) -> None:
        self._seeded, self._parked = present_globals(), []

    def park_unused(self) -> None:
        self._forks_when_parked = _n_forks
        self._parked = [each for each in self._seeded if each.name not in self.in_use]
        self._seeded = [each for each in self._seeded if each.name in self.in_use]
        for each in self._parked:
            if each.name not in self._parked_probes:
                each.start(_PARKED)
                self._parked_probes[each.name] = each.probe()
            each.start(_PARKED)

    def unpark(self) -> bool:
        """Seed them all again. Returns whether the calls since parking left them alone."""
        used = {
            each.name for each in self._parked if each.probe() != self._parked_probes[each.name]
        }
        if _n_forks != self._forks_when_parked:  # A fork draws from its own copies, unseen.
            used = {each.name for each in self._parked}
        self.in_use |= used
        self.seed_all()
        return not used

    def _entropy(self, n_bits: int) -> int:
        key, block = self._call
        seed = global_seed(key + self.salt + b"entropy %d" % len(self.entropies), block)
        self.entropies.append(int.from_bytes(seed, "little") % (1 << n_bits))
        return self.entropies[-1]

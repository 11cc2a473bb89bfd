"""Find what a study's code keeps from one call to the next: generators, caches and the like."""

import functools
import gc
import inspect
import random
from contextlib import suppress
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence

from simstudy.design.fingerprint.contents import ATOMS, NUMPY_GLOBAL, PYTHON_GLOBAL, is_incidental
from simstudy.design.fingerprint.reach import Namespace, Reach, is_numerics
from simstudy.design.fingerprint.source import (
    assigns_globals,
    calls_with_no_arguments,
    global_paths,
    makes_sets,
    nested,
)

# Every generator of NumPy's keeps its state in the first two.
_GENERATOR_TYPES = (np.random.BitGenerator, ISpawnableSeedSequence, random.Random)
_GLOBAL_IDS = id(NUMPY_GLOBAL), id(PYTHON_GLOBAL)
_DRAWING_METHODS = {"rvs", "sample", "resample"}
_SEEDING = {"default_rng", "RandomState", "Generator", "PCG64", "SeedSequence", "Random", "seed"}
_CLOCKS = {"time", "perf_counter", "process_time", "monotonic", "default_timer", "now", "timeit"}


class Survey(Reach):
    """A walk through all that some values reach, which takes notes in place of a digest.

    Attributes
    ----------
    generators
        Each generator, with the name of the variable that leads to it.
    caches
        The functions with a `functools` cache.
    compiled
        What Numba has compiled, each after those that it calls.
    remembers
        Whether a call could leave something for the next: in a cache, a global or an object.
    reads_clock
        Whether the code looks at the time, so that an output may be a timing.
    draws_globally
        Whether the user's own code seems to ask for a draw from a global or unseeded generator.
    holds_sets, makes_sets
        Whether there is a set among the values, and whether the code makes one.
    """

    def __init__(self, packages: frozenset[str]) -> None:
        super().__init__(packages)
        self.generators: list[tuple[str, Any]] = []
        self.caches: list[Any] = []
        self.compiled: list[Any] = []
        self.remembers = self.reads_clock = self.holds_sets = self.makes_sets = False
        self.draws_globally = False
        self._variables: list[str] = []

    @property
    def uses_sets(self) -> bool:
        return self.holds_sets or self.makes_sets

    def visit(self, variable: str, value: Any) -> None:
        self._variables.append(variable)
        self.describe(value)
        self._variables.pop()

    def _global(self, namespace: Namespace, name: str, attributes: list[str]) -> str:
        self.remembers |= _can_grow(namespace[name])
        self._variables.append(name)
        label = super()._global(namespace, name, attributes)
        self._variables.pop()
        return label

    def _function(self, function: FunctionType) -> list[str]:
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # A variable that has no value yet.
                self.remembers |= _can_grow(cell.cell_contents)
                self.visit(name, cell.cell_contents)
        self.remembers |= bool(vars(function).keys() - {"__signature__", "__wrapped__"})
        return super()._function(function)

    def _code(self, code: CodeType) -> str:
        called = {path[-1].removesuffix("_ns") for path in global_paths(code)}
        self.reads_clock |= bool(called & _CLOCKS)
        self.draws_globally |= _asks_for_global_draws(code)
        self.makes_sets |= makes_sets(code)
        self.remembers |= assigns_globals(code)
        return ""

    def _inside(self, value: Any) -> list[str]:
        # As after `from numpy.random import normal`.
        self.draws_globally |= (
            inspect.isroutine(value) and id(getattr(value, "__self__", None)) in _GLOBAL_IDS
        )
        if is_incidental(value) or _is_plain_data(value):
            return []
        if is_generator(value):
            self.generators.append((self._variables[-1], value))
        self.holds_sets |= isinstance(value, set | frozenset)
        inside = super()._inside(value)
        if is_numerics(getattr(value, "__module__", None)):
            return inside
        if isinstance(value, functools._lru_cache_wrapper):
            self.caches.append(value)
            self.describe([each for each in gc.get_referents(value) if type(each) is dict])
        elif type(value).__module__.startswith("numba.") and callable(value):
            self.compiled.append(value)
        return inside


def is_generator(value: Any) -> bool:
    """Whether a value is the state of a stream of random, or quasi-random, numbers."""
    if isinstance(value, random.SystemRandom):
        return False
    return isinstance(value, _GENERATOR_TYPES) or is_qmc_engine(value)


def is_qmc_engine(value: Any) -> bool:
    return type(value).__module__ == "scipy.stats._qmc" and hasattr(value, "num_generated")


def _asks_for_global_draws(code: CodeType) -> bool:
    """Whether the code names a way to draw that needs no seed, as `np.random.normal` does."""
    names = {name for each in nested(code) for name in each.co_names}
    if names & _DRAWING_METHODS:
        return True
    if any(path[-2:-1] == ("random",) and path[-1] not in _SEEDING for path in global_paths(code)):
        return True
    return calls_with_no_arguments(code, _SEEDING)


def _is_plain_data(value: Any) -> bool:
    """Whether there is nothing to find in a value, which may be too large to walk through."""
    if type(value) in (list, tuple):
        return set(map(type, value)) <= ATOMS
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    return type(value).__module__.partition(".")[0] in ("pandas", "xarray")


def _can_grow(value: Any) -> bool:
    """Whether a variable holds something that a call could store a value in."""
    unchanging = type(value) in ATOMS or isinstance(value, tuple | frozenset | PurePath | np.ufunc)
    return not (unchanging or inspect.isfunction(value) or inspect.ismodule(value))

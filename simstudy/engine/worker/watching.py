"""Watch what one call does with random numbers."""

import copy
import gc
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.random import bit_generator
from numpy.random.bit_generator import BitGenerator, ISeedSequence

from simstudy.design.fingerprint.contents import NUMPY_GLOBAL
from simstudy.design.fingerprint.survey import is_qmc_engine
from simstudy.engine.worker.calls import Call
from simstudy.engine.worker.generators import GlobalGenerators, present_globals

_MOST_NEW_GENERATORS = 8


class Observation:
    """A `Watch` for one call, and what it saw.

    Parameters
    ----------
    shared
        The generators that the study's code holds, each with the name of its variable.
    disturb
        Whether to move the generators that are held, to see if the call depends on their states.

    Attributes
    ----------
    used_rng
        Whether the call drew from `rng`, or made a generator of it.
    globals_moved, shared_moved, copies_moved
        By name, the state in which the call left each generator that it moved: the global ones,
        those that the code holds, and those inside its own copies of its arguments.
    seeded
        The states of the generators that it made from a seed.
    unseeded
        Whether it drew from a generator that it made with no seed.
    copy_global, drew_from_copy
        Whether to put a copy of NumPy's global generator in its place inside the arguments, and
        whether the call then drew from that.
    imported
        Whether it imported a module, which may draw, and does so in the first call alone.
    """

    def __init__(
        self,
        call: Call,
        generators: GlobalGenerators,
        shared: Sequence[tuple[str, Any]],
        *,
        disturb: bool = False,
    ) -> None:
        self._call, self._generators, self._shared = call, generators, shared
        self._disturb = disturb
        self.used_rng = self.unseeded = self.imported = self.new_globals = False
        self.copy_global = self.drew_from_copy = False
        self.globals_moved: dict[str, object] = {}
        self.shared_moved: dict[str, object] = {}
        self.copies_moved: dict[str, object] = {}
        self.seeded: list[object] = []

    @property
    def drew_globally(self) -> bool:
        return bool(self.globals_moved or self.unseeded)

    @property
    def made_generator(self) -> bool:
        return bool(self.seeded or self.unseeded)

    def __call__(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        copies = [(name, each) for name, made in self._call.copies for each in made.generators]
        stream = []
        if self._call.draws:
            bits = arguments["rng"].bit_generator
            stream = [("rng", bits), ("rng", bits.seed_seq)]
        if self._disturb:
            for _, generator in [*self._shared, *copies]:
                _move(generator)
        clone = copy.deepcopy(NUMPY_GLOBAL) if self.copy_global else None
        if clone is not None:
            unused = copy.deepcopy(clone)
            arguments = copy.deepcopy(arguments, {id(NUMPY_GLOBAL): clone})
        groups = stream, self._shared, copies
        before = [[_state(generator) for _, generator in group] for group in groups]
        n_modules, n_globals = len(sys.modules), len(present_globals())

        with _noting_new_generators() as made:
            value = function(**arguments)

        rng_moved, self.shared_moved, self.copies_moved = map(_moved, groups, before)
        self.used_rng = bool(rng_moved)
        self.drew_from_copy = clone is not None and clone.random() != unused.random()
        for each in made:
            entropy = getattr(getattr(each, "seed_seq", None), "entropy", None)
            if entropy in self._generators.entropies:
                self.unseeded |= _state(each) != _state(type(each)(each.seed_seq))
            else:
                self.seeded.append(_state(each))
        self.globals_moved = self._generators.moved()
        self.imported = len(sys.modules) > n_modules
        self.new_globals = len(present_globals()) > n_globals
        return value


def _state(generator: Any) -> object:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, BitGenerator):
        return _plain(generator.state)
    return generator.num_generated if is_qmc_engine(generator) else generator.n_children_spawned


def _plain(state: Any) -> object:
    if isinstance(state, dict):
        return [_plain(each) for each in state.values()]
    return state.tobytes() if isinstance(state, np.ndarray) else state


def _move(generator: Any) -> None:
    if isinstance(generator, random.Random):
        generator.random()
    elif isinstance(generator, BitGenerator):
        generator.random_raw(1001)  # Well past any draws that a rejection sampler might swallow.
    elif is_qmc_engine(generator):
        generator.random(1)
    else:
        generator.spawn(1)


def _moved(named: Sequence[tuple[str, Any]], before: list[object]) -> dict[str, object]:
    moved: dict[str, Any] = {}
    for (name, generator), old in zip(named, before, strict=True):
        if (new := _state(generator)) != old:
            moved.setdefault(name, []).append(new)
    return moved


@contextmanager
def _noting_new_generators() -> Iterator[list[Any]]:
    """Collect the first few generators that are made, which a function seldom lets out.

    NumPy has no hook for this. But each of its generators, as it is made, asks whether its seed is
    an `ISeedSequence`, and is then the youngest of its kind among the garbage collector's objects.
    """
    made: list[Any] = []
    python_seed = random.Random.seed

    def seed(self: random.Random, a: Any = None, *rest: Any, **named: Any) -> None:
        if a is not None and len(made) < _MOST_NEW_GENERATORS:
            made.append(self)
        python_seed(self, a, *rest, **named)

    class Noting(type):
        def __instancecheck__(cls, given: object) -> bool:
            if len(made) < _MOST_NEW_GENERATORS:
                young = (each for each in reversed(gc.get_objects(0)))
                newest = next((each for each in young if BitGenerator in type(each).__mro__), None)
                made.extend([] if newest is None else [newest])
            return isinstance(given, ISeedSequence)

    vars(bit_generator)["ISeedSequence"] = Noting("ISeedSequence", (), {})
    random.Random.seed = seed  # type: ignore[method-assign]
    try:
        yield made
    finally:
        random.Random.seed = python_seed  # type: ignore[method-assign]
        vars(bit_generator)["ISeedSequence"] = ISeedSequence

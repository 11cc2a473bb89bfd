"""Refuse the ways of drawing that make replications repeat their data, or depend on their order.

Global generators need no refusal, as each call seeds them. What cannot be put right is a generator
that outlives a call, a seed that is the same in every call, and a draw in a function that is
computed only once. Each is told from its harmless relatives by calling the function again, with
the same inputs but with the generators in other states.
"""

import inspect
from collections import Counter
from collections.abc import Sequence
from time import perf_counter
from typing import NamedTuple

from simstudy.design.fingerprint.source import ignores
from simstudy.design.fingerprint.survey import Survey
from simstudy.design.program import Program
from simstudy.design.steps import Node
from simstudy.engine.worker.calls import REPEAT, Call, Caller, Result, failed, likeness
from simstudy.engine.worker.foreign_draws import ForeignDrawChecker
from simstudy.engine.worker.generators import present_globals
from simstudy.engine.worker.watching import Observation
from simstudy.errors import InputError

# A worker examines a step under this many settings, and spends little on calling it again.
_MOST_SETTINGS = 200
_FREE_SECONDS, _SHARE_OF_TIME = 1.0, 0.05


class _Attempt(NamedTuple):
    result: Result
    seen: Observation


class DrawChecker:
    """Makes calls under watch, and remembers how each step has been seen to draw.

    Attributes
    ----------
    on_trial
        The steps to examine for the first time however slow they are.
    global_steps
        The steps that have used a global generator, or one with no seed.
    seeded_steps
        The steps that are computed once, from a seed of their own, and are not declared `fixed`.
    partly_seeded_steps
        The random steps that also draw something from a seed that is the same in every call.
    as_in_format_1, copying_steps
        Whether arguments are to hold a copy of NumPy's global generator; and who drew from that.
    """

    def __init__(self, program: Program, survey: Survey, caller: Caller) -> None:
        self.on_trial: frozenset[str] = frozenset()
        self.global_steps: set[str] = set()
        self.seeded_steps: set[str] = set()
        self.partly_seeded_steps: set[str] = set()
        self.as_in_format_1 = False
        self.copying_steps: set[str] = set()
        self.foreign = ForeignDrawChecker(caller, self.seeded_steps, self.partly_seeded_steps)
        self._program, self._caller = program, caller
        self._shared, self._caches = survey.generators, survey.caches
        self._watched: set[bytes] = set()
        self._n_watched: Counter[str] = Counter()
        self._examined: set[str] = set()
        self._reseeded: set[tuple[str, str]] = set()
        # By stream key: the calls whose value is the same in every block, and if they seed it.
        self._constant: dict[bytes, bool] = {}
        self._began, self._spent = perf_counter(), 0.0

    def is_new(self, call: Call) -> bool:
        """Whether a call's first block is still to be watched."""
        name = call.node.step.name
        is_unseen = call.key not in self._watched and self._n_watched[name] < _MOST_SETTINGS
        return is_unseen or self.as_in_format_1

    def has_generators(self, calls: Sequence[Call]) -> bool:
        """Whether some calls can reach a generator that is held, and must all be watched."""
        return bool(self._shared) or any(c.generators for call in calls for _, c in call.copies)

    def invoke(self, call: Call, block: int, results: list[Result]) -> Result:
        """As `Caller.invoke`; but raises InputError if the call draws in a way that is wrong."""
        if call.bound is not None:
            return self._invoke_foreign(call, block, results)
        node, misses = call.node, self._cache_misses()
        first = self._attempt(call, block, results)
        if first.seen.new_globals or (first.seen.imported and first.seen.drew_globally):
            self._clear_caches()
            misses, first = 0, self._attempt(call, block, results)
        if not self._n_watched[node.step.name] and first.seen.made_generator and self._survey():
            first = self._attempt(call, block, results)  # It made a generator, and kept it.
        if failed(first.result):
            return first.result
        name, seen = node.step.name, first.seen
        self._caller.generators.in_use |= seen.globals_moved.keys()
        if seen.seeded:  # It may be a copy of a global one, which moves unseen.
            self._caller.generators.in_use |= {each.name for each in present_globals()}
        if seen.drew_globally:
            self.global_steps.add(name)
        if seen.drew_from_copy:
            self.copying_steps.add(name)
        if self.as_in_format_1:  # Today's way of calling it has been examined.
            return first.result
        self._check_held(call, block, results, seen)
        if not node.random and not node.step.fixed:
            self._check_once(call, first)
        elif self.is_new(call):
            if seen.drew_globally and self._cache_misses() > misses:
                self._check_caches(call, block, results, first.result)
            if node.random:
                self._check_seeding(call, block, results, first)
        if self.is_new(call):
            self._watched.add(call.key)
            self._n_watched[name] += 1
        return first.result

    def check_lineage(self, calls: Sequence[Call]) -> None:
        """Refuse a method, given with its random steps, to which no replication brings new data."""
        if all(call.key in self._constant for call in calls):
            for call in calls:
                if self._constant[call.key]:
                    raise _seeds_itself(call.node)

    def _invoke_foreign(self, call: Call, block: int, results: list[Result]) -> Result:
        self._watched.add(call.key)
        self._caller.marks[REPEAT] += 1
        result = self._caller.invoke(call, block, results)
        if not call.node.random:
            self.foreign.check_once(call, result)
        elif not failed(result) and not result[0].drew and not call.node.numbered:
            self._constant[call.key] = False
        return result

    def _check_held(self, call: Call, block: int, results: list[Result], seen: Observation) -> None:
        node = call.node
        moved = dict(seen.shared_moved)
        # A copy starts in the same state in every call. That suits what is drawn once, and an
        # estimator's own resampling; it does not suit data.
        if node.random and not (node.step.recorded and call.inputs):
            moved |= seen.copies_moved
        names = [name for name in moved if (node.step.name, name) not in self._reseeded]
        if not names:
            return
        other = self._attempt(call, block, results, disturb=True).seen
        for name in names:
            if (other.shared_moved | other.copies_moved).get(name) != moved[name]:
                raise _draws_from_held(node, name, shared=name in seen.shared_moved)
            self._reseeded.add((node.step.name, name))  # It ends the same, wherever it began.

    def _check_once(self, call: Call, first: _Attempt) -> None:
        seen, step = first.seen, call.node.step
        if seen.drew_globally:
            self._clear_caches()
            other = self._attempt(call, 0, [], disturb=True)
            ends = other.seen.globals_moved
            sources = [name for name, end in seen.globals_moved.items() if ends.get(name) != end]
            sources += ["a generator with no seed"] if seen.unseeded else []
            # A library may draw a seed that it has no use for, as scikit-learn's SVC does.
            asks_for_draws = sources and self._program.survey(step.name).draws_globally
            if asks_for_draws or likeness(other.result[0]) != likeness(first.result[0]):
                raise _lacks_rng(call.node, next(iter([*sources, *seen.globals_moved])))
            if sources:
                return
        if seen.globals_moved or seen.seeded:
            self.seeded_steps.add(step.name)

    def _check_seeding(
        self, call: Call, block: int, results: list[Result], first: _Attempt
    ) -> None:
        """Find out whether a call draws from a seed that is the same in every replication."""
        seen, node = first.seen, call.node
        if not (seen.drew_globally or seen.seeded):
            if not seen.used_rng and not node.numbered:
                self._constant[call.key] = False
            return
        is_estimator = node.step.recorded and call.inputs  # It may well have a seed of its own.
        if is_estimator or seen.unseeded or not self._can_afford(node, first.result[2]):
            return
        # With another `rng` too, as a function can copy that, or read its state, without a draw.
        other = self._attempt(call, block + 1, results, disturb=True)
        if seen.used_rng or not node.draws:
            if _same_draws(seen, other.seen) and (other.seen.globals_moved or other.seen.seeded):
                self.partly_seeded_steps.add(node.step.name)
        elif _same_draws(seen, other.seen):
            changed = likeness(other.result[0]) != likeness(first.result[0])
            if changed and self._repeats(call, block, results, first.result):
                return  # It drew before it seeded, or from a copy of a global generator.
            self._constant[call.key] = True
            if _ignores_rng(node):
                raise _seeds_itself(node)
        elif not _same_draws(seen, self._attempt(call, block, results).seen):
            raise InputError(
                f"The {node.step} seeds itself anew in each call, as from a counter or the clock. "
                "Its data then depend on the order of the calls, and two workers may draw the "
                "same. Draw from `rng`, or take the seed from it: rng.integers(2**32)."
            )

    def _check_caches(self, call: Call, block: int, results: list[Result], first: Result) -> None:
        """Fill the caches as another replication would have, and see if that matters."""
        self._clear_caches()
        self._attempt(call, block, results, disturb=True)
        warm = self._attempt(call, block, results).result
        if likeness(warm[0]) != likeness(first[0]) and self._repeats(call, block, results, warm):
            names = ", ".join(each.__name__ for each in self._caches if each.cache_info().misses)
            raise InputError(
                f"The {call.node.step} calls a cached function ({names}) that uses a global "
                "generator, so its values depend on which replication a worker computes first. "
                "Make that function a step with fixed=True."
            )

    def _repeats(self, call: Call, block: int, results: list[Result], earlier: Result) -> bool:
        return likeness(self._attempt(call, block, results).result[0]) == likeness(earlier[0])

    def _can_afford(self, node: Node, seconds: float) -> bool:
        allowance = _FREE_SECONDS + _SHARE_OF_TIME * (perf_counter() - self._began)
        is_due = node.step.name in self.on_trial - self._examined
        if self._spent + 2 * seconds > allowance and not is_due:
            return False
        self._examined.add(node.step.name)
        self._spent += 2 * seconds
        return True

    def _attempt(
        self, call: Call, block: int, results: list[Result], *, disturb: bool = False
    ) -> _Attempt:
        generators = self._caller.generators
        generators.seed_all()
        seen = Observation(call, generators, self._shared, disturb=disturb)
        seen.copy_global = self.as_in_format_1
        salt = generators.salt
        generators.salt += b"disturbed" if disturb else b""
        self._caller.marks[REPEAT] += 1
        try:
            return _Attempt(self._caller.invoke(call, block, results, seen), seen)
        finally:
            generators.salt = salt

    def _survey(self) -> bool:
        """Look again at what the code holds. Returns whether it has more generators now."""
        survey, n_before = self._program.survey(), len(self._shared)
        self._shared, self._caches = survey.generators, survey.caches
        return len(self._shared) > n_before

    def _cache_misses(self) -> int:
        return sum(each.cache_info().misses for each in self._caches)

    def _clear_caches(self) -> None:
        for each in self._caches:
            each.cache_clear()


def _same_draws(first: Observation, second: Observation) -> bool:
    # A generator that only one of them made is that of a cached function.
    same_seeds = first.seeded == second.seeded or not (first.seeded and second.seeded)
    return same_seeds and first.globals_moved == second.globals_moved


def _ignores_rng(node: Node) -> bool:
    code = getattr(inspect.unwrap(node.step.function), "__code__", None)
    return code is not None and "rng" in code.co_varnames and ignores(code, "rng")


def _lacks_rng(node: Node, source: str) -> InputError:
    fixed = "" if node.step.recorded else "declare it fixed=True, or "
    return InputError(
        f"The {node.step} draws from {source}, but has no parameter `rng`. So it is computed only "
        "once, and every replication would get the same value. Give it the parameter `rng`. If one "
        f"draw should serve all, {fixed}give the draw a seed, such as random_state=0."
    )


def _seeds_itself(node: Node) -> InputError:
    return InputError(
        f"The {node.step} seeds itself, so it draws the same numbers in every replication. Remove "
        "the seed, and draw from `rng`; a library takes it as random_state=rng. If the draws are "
        "meant to be the same, remove the parameter `rng` instead."
    )


def _draws_from_held(node: Node, name: str, *, shared: bool) -> InputError:
    if shared:
        cause = (
            f'the generator that "{name}" holds. Each worker starts it anew, so replications would '
            "repeat one another and depend on their order"
        )
    else:
        cause = (
            f'a generator inside "{name}". Each call gets a fresh copy of it, so every replication '
            "would draw the same numbers"
        )
    return InputError(
        f"The {node.step} draws from {cause}. Give the function the parameter `rng`, and draw from "
        "that. An estimator that should always resample alike can hold a seed, not a generator."
    )

"""Refuse the ways of drawing in another language that make replications repeat their data.

Such a call tells whether it drew, and which seeds it set. So only one that gives cause is repeated.
"""

from collections.abc import Sequence

from simstudy.design.foreign import Held
from simstudy.engine.worker.calls import REPEAT, Call, Caller, Result
from simstudy.errors import InputError

_MOST_SETTINGS = 200


class ForeignDrawChecker:
    """It adds to the two sets of step names that a `DrawChecker` keeps."""

    def __init__(self, caller: Caller, seeded: set[str], partly_seeded: set[str]) -> None:
        self._caller, self._seeded, self._partly_seeded = caller, seeded, partly_seeded
        self._examined: dict[str, set[bytes]] = {}

    def check_once(self, call: Call, result: Result) -> None:
        """For a step that is computed only once."""
        value, step = result[0], call.node.step
        if not isinstance(value, Held) or step.fixed or not value.drew:
            return
        if _differ(value, self._with_another_stream(call, 0, [])):
            raise InputError(
                f"The {step} draws random numbers, but has random=False. So it is computed only "
                "once, and every replication would get the same value. Remove random=False. If "
                "one draw should serve all, declare the step fixed=True."
            )
        if value.seeds:
            self._seeded.add(step.name)

    def check_block(self, calls: Sequence[Call], block: int, results: list[Result]) -> None:
        """Look for a step that sets the same seed in every replication."""
        for place, (call, (value, _, _)) in enumerate(zip(calls, results, strict=False)):
            is_estimator = call.node.step.recorded and call.inputs  # It may have a seed of its own.
            if isinstance(value, Held) and value.seeds and not is_estimator and self._is_new(call):
                self._check_seeding(calls[: place + 1], block, results)

    def _check_seeding(self, calls: Sequence[Call], block: int, results: list[Result]) -> None:
        call, value = calls[-1], results[len(calls) - 1][0]
        step = call.node.step
        if _seeds(self._invoke(call, block, results)) != set(value.seeds) - {"the clock"}:
            raise InputError(
                f"The {step} seeds itself anew in each call, as from the clock. Its data could not "
                "be made again. Remove set.seed(): R's generator is seeded for each call."
            )
        # The seed may come from its inputs, so those of the next replication are needed.
        following: list[Result] = []
        for each in calls:
            is_needed = each.node.step.name in call.node.lineage
            following.append(self._invoke(each, block + 1, following) if is_needed else results[0])
        if not _seeds(following[-1]) & set(value.seeds):
            return
        if call.draws and not _differ(value, self._with_another_stream(call, block, results)):
            raise InputError(
                f"The {step} seeds itself, so it draws the same numbers in every replication. "
                "Remove set.seed(): R's generator is seeded for each call. If the draws are meant "
                "to be the same, declare it with r.function(..., random=False)."
            )
        self._partly_seeded.add(step.name)

    def _is_new(self, call: Call) -> bool:
        keys = self._examined.setdefault(call.node.step.name, set())
        if call.key in keys or len(keys) >= _MOST_SETTINGS:
            return False
        keys.add(call.key)
        return True

    def _invoke(self, call: Call, block: int, results: list[Result]) -> Result:
        self._caller.marks[REPEAT] += 1
        return self._caller.invoke(call, block, results)

    def _with_another_stream(self, call: Call, block: int, results: list[Result]) -> Result:
        generators = self._caller.generators
        salt, generators.salt = generators.salt, generators.salt + b"disturbed"
        try:
            return self._invoke(call, block, results)
        finally:
            generators.salt = salt


def _seeds(result: Result) -> set[str]:
    return set(result[0].seeds) if isinstance(result[0], Held) else set()


def _differ(value: Held, other: Result) -> bool:
    return not isinstance(other[0], Held) or other[0].digest() != value.digest()

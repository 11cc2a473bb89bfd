"""How much to replay for each purpose, so that a check costs little beside the run."""

from collections.abc import Sequence
from itertools import islice
from statistics import median

from simstudy.design.cells import Design
from simstudy.engine.reuse.rechecking import Rechecker, Verdict
from simstudy.engine.reuse.sampling import Claim, Sampler, first_of_each, in_turn
from simstudy.engine.schedule.dispatch import Dispatcher
from simstudy.store.store import Store

# The check before every reuse, for each method: a few blocks, and more where they come cheap.
_FEW_BLOCKS, _MOST_BLOCKS, _SHARE = 3, 200, 0.05
_QUICK_SECONDS, _MOST_SECONDS = 0.5, 3.0
# One block may always take this long; and a share of the method's work, up to the second.
_AFFORDABLE_SECONDS, _LONGEST_SECONDS = 2.0, 60.0
# After an edit or an upgrade, beyond what must be replayed.
_THOROUGH_BLOCKS, _THOROUGH_SECONDS, _TROUBLED_SECONDS = 400, 3.0, 10.0


class Replays:
    """The replays of one method, for one purpose."""

    def __init__(self, design: Design, store: Store, dispatcher: Dispatcher, method: str) -> None:
        self._rechecker = Rechecker(design, store, dispatcher, method)
        self._replay, self._verdict = self._rechecker.replay, self._rechecker.verdict
        self._size = design.program.block_size(method)
        self._is_random = design.nodes[method].random

    def a_few(self, claims: Sequence[Claim], n_replications: int) -> Verdict:
        """Before any reuse, in a run that asks for that many replications."""
        costs = [claim.seconds(self._size) for claim in claims]
        n_stored = sum(claim.n_rows for claim in claims) // self._size
        n_planned = len(claims) * n_replications // self._size if self._is_random else 0
        allowance = _SHARE * median(costs) * max(n_stored, n_planned)
        longest = min(max(_AFFORDABLE_SECONDS, allowance), _LONGEST_SECONDS)
        self._verdict.too_slow = [cost for cost in costs if cost > longest]
        quick = [claim for claim, cost in zip(claims, costs, strict=True) if cost <= longest]

        samples = in_turn(Sampler(quick, self._size, _MOST_BLOCKS).successes())
        n_few = _FEW_BLOCKS if _FEW_BLOCKS * median(costs) <= longest else 1
        self._replay(islice(samples, n_few))
        seconds = min(max(_QUICK_SECONDS, allowance), _MOST_SECONDS)
        if median(costs) < seconds:
            n_in_all = min(max(len(quick), int(_SHARE * n_stored), n_few), _MOST_BLOCKS)
            self._replay(islice(samples, n_in_all - n_few), seconds=seconds)
        return self._verdict

    def after_an_upgrade(self, claims: Sequence[Claim]) -> Verdict:
        """Of rows that other versions of the libraries computed: at least one, however slow."""
        samples = in_turn(Sampler(claims, self._size, _THOROUGH_BLOCKS).successes())
        self._replay(islice(samples, 1))
        self._replay(islice(samples, _THOROUGH_BLOCKS), seconds=_THOROUGH_SECONDS)
        return self._verdict

    def one_of_each(self, claims: Sequence[Claim]) -> Verdict:
        """With every claim that differs in the verdict, not just the first."""
        sampler = Sampler(claims, self._size, None)
        self._replay(first_of_each(sampler.successes()), to_the_end=True)
        return self._verdict

    def after_an_edit(self, claims: Sequence[Claim], *, failures: bool) -> Verdict:
        """For --keep. An edit is often meant to mend just the rows that failed or warned."""
        sampler = Sampler(claims, self._size, None)
        troubled, successes = sampler.troubled(failures=failures), sampler.successes()
        self._replay(first_of_each(troubled))
        self._replay(in_turn(troubled), seconds=_TROUBLED_SECONDS)
        self._replay(first_of_each(successes))
        n_more = max(0, _THOROUGH_BLOCKS - len(claims))
        self._replay(islice(in_turn(successes), n_more), seconds=_THOROUGH_SECONDS)
        return self._verdict

"""Cut the work that is left into tasks, so that all conditions fill up together."""

import heapq
import math
from collections.abc import Iterable, Sequence

import numpy as np

from simstudy.arrays import FloatArray
from simstudy.design.cells import Job
from simstudy.engine.schedule.missing import Need
from simstudy.engine.worker.tasks import TASK_BYTES, WORTH_SPLITTING, Outcome, Piece

_MOST_PIECES = 2000
# The run goes round all the families up to this many times. A piece costs a little to run and to
# store, so there are fewer rounds where a round or a piece would be shorter than this.
_MOST_ROUNDS, _SHORTEST_ROUND, _SHORTEST_PIECE = 20, 0.5, 0.02


class Backlog:
    """The pieces still to be run, and what a unit of each family has been seen to cost.

    Parameters
    ----------
    expected
        The seconds that a unit is taken to cost until one has been seen.
    """

    def __init__(self, needs: Iterable[Need], expected: float = math.nan) -> None:
        needs = list(needs)
        self.waiting = [need.pieces[::-1] for need in needs]  # A family's next piece is its last.
        self._wanted = [need.n_units for need in needs]
        self._queued = [sum(piece.n_units for piece in need.pieces) for need in needs]
        self.units = np.array(self._queued, dtype=np.int64)  # Waiting or in flight.
        self.total = int(self.units.sum())
        self.seconds = np.full(len(needs), np.nan)
        self.nbytes = np.full(len(needs), np.nan)
        self._shared_seconds = [0.0] * len(needs)
        self._n_jobs = [
            max((len(piece.jobs) for piece in need.pieces), default=0) for need in needs
        ]
        self._timed_seconds, self._timed_units = np.zeros(len(needs)), np.zeros(len(needs))
        self._expected, self._stopped = expected, False
        lacking = [family for family, pieces in enumerate(self.waiting) if pieces]
        self.order = [lacking[k] for k in spread([self.waiting[f][-1].jobs[0] for f in lacking])]
        self._ranks = {family: rank for rank, family in enumerate(self.order)}
        # The family that has been given the smallest share of its units comes next.
        self._next = sorted(self._entry(family) for family in lacking)

    def __bool__(self) -> bool:
        """Whether any piece is waiting."""
        while self._next and not self._is_current(self._next[0]):
            heapq.heappop(self._next)
        return bool(self._next) and not self._stopped

    @property
    def done(self) -> int:
        return self.total - int(self.units.sum())

    def costs(self) -> tuple[FloatArray, FloatArray]:
        """The seconds and bytes of a unit of each family; the mean, for those not yet seen."""
        return _filled(self.seconds, self._expected), _filled(self.nbytes, 0.0)

    def seconds_left(self) -> float:
        """The work that is left, for one worker; NaN before any cost is known."""
        return float((self.units * _filled(self.seconds, self._expected)).sum())

    def forecast(self) -> float:
        """The same, for the user: from mean costs, where the last may be of one quick method."""
        with np.errstate(invalid="ignore"):
            means = self._timed_seconds / self._timed_units
        return float((self.units * _filled(means, self._expected)).sum())

    def take(
        self, seconds: float, n_workers: int, *, most_blocks: int | None = None
    ) -> list[Piece]:
        """The next pieces, for about that much work. With `most_blocks`, that many of one each."""
        times, sizes = self.costs()
        if math.isnan(times[0]):  # Nothing is known, and one block may take hours.
            return [self._cut(self._next[0][2], 1)] if self else []
        share_left = max(self.total - self.done, 1) / self.total
        all_seconds = float((self.units * times).sum()) / share_left
        n_rounds = min(max(all_seconds / n_workers / _SHORTEST_ROUND, 1), _MOST_ROUNDS)
        pieces: list[Piece] = []
        room = 1.0  # What is left of the task, by time or by size.
        while self and len(pieces) < (most_blocks or _MOST_PIECES):
            family = self._next[0][2]
            unit, n_jobs = max(float(times[family]), 1e-9), len(self.waiting[family][-1].jobs)
            share = n_jobs * max(unit / seconds, float(sizes[family]) / TASK_BYTES)  # Of a block.
            if pieces and share > room:
                break
            if n_jobs * unit > 2 * seconds:
                least = max(seconds, WORTH_SPLITTING * self._shared_seconds[family])
                return [self._cut(family, 1, n_jobs=max(1, int(least / unit)))]
            in_a_round = max(self._wanted[family] / n_rounds, _SHORTEST_PIECE / unit) / n_jobs
            count = 1 if most_blocks else max(1, min(int(room / share), math.ceil(in_a_round)))
            pieces.append(self._cut(family, count))
            room -= share * pieces[-1].n_blocks
        return pieces

    def stop(self) -> None:
        """Hand out nothing more."""
        self._stopped = True

    def settle(self, outcome: Outcome) -> None:
        """Learn a task's costs, and take back what it left."""
        for cost in outcome.costs:
            self.units[cost.family] -= cost.n_units
            self.seconds[cost.family], self.nbytes[cost.family] = cost.seconds, cost.nbytes
            self._shared_seconds[cost.family] = cost.shared_seconds
            # Several blocks time all the methods, without the compiling that a first may have had.
            if cost.n_units > self._n_jobs[cost.family]:
                self._timed_seconds[cost.family] = self._timed_units[cost.family] = 0
            self._timed_seconds[cost.family] += cost.n_units * cost.seconds
            self._timed_units[cost.family] += cost.n_units
        for piece in reversed(outcome.left):
            if piece.n_units:
                self.waiting[piece.family].append(piece)
                self._queued[piece.family] += piece.n_units
                heapq.heappush(self._next, self._entry(piece.family))

    def _cut(self, family: int, n_blocks: int, n_jobs: int | None = None) -> Piece:
        """Up to that many blocks from a family's next piece; or one block of some of its jobs."""
        piece = self.waiting[family].pop()
        # Known failures go by the places of the jobs, which must stay as they are.
        if n_jobs is not None and not piece.known_failures:
            taken, rest = piece.split_first_block(n_jobs)
        else:
            middle = min(piece.start + n_blocks, piece.stop)
            taken, rest = piece.between(piece.start, middle), [piece.between(middle, piece.stop)]
        self.waiting[family] += [each for each in reversed(rest) if each.n_units]
        self._queued[family] -= taken.n_units
        if self.waiting[family]:
            heapq.heappush(self._next, self._entry(family))
        return taken

    def _entry(self, family: int) -> tuple[float, int, int]:
        return 1 - self._queued[family] / self._wanted[family], self._ranks[family], family

    def _is_current(self, entry: tuple[float, int, int]) -> bool:
        """An entry is not removed when its family's share changes, but skipped when it comes up."""
        return bool(self.waiting[entry[2]]) and entry == self._entry(entry[2])


def _filled(costs: FloatArray, expected: float) -> FloatArray:
    known = ~np.isnan(costs)
    return np.where(known, costs, costs[known].mean() if known.any() else expected)


def spread(jobs: Sequence[Job]) -> list[int]:
    """An order for jobs in which any first few are unlike each other.

    It starts with the two ends, then shows every level of every factor, then all else at random.
    """
    shuffled = np.random.default_rng(0).permutation(len(jobs)).tolist()
    seen: set[object] = set()
    novel = []
    for number in [0, len(jobs) - 1, *shuffled[:_MOST_PIECES]] if jobs else []:
        traits = {jobs[number].cell.method, *enumerate(jobs[number].position)}
        if not traits <= seen:
            seen |= traits
            novel.append(number)
    return list(dict.fromkeys(novel + shuffled))

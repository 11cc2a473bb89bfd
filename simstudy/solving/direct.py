"""Find a crossing with no curve, where the measure may have teeth, a jump or a level stretch.

Each value around the crossing gets replications until it is clearly on one side of the target. The
interval then holds all those that are not, and so every crossing among the values that were tried.
"""

from collections import Counter
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from simstudy.arrays import BoolArray, FloatArray
from simstudy.solving.answer import ABOVE, BELOW, NOT_MONOTONE, SOLVED, Answer
from simstudy.solving.axis import Axis
from simstudy.solving.curve import first_look
from simstudy.solving.points import AMPLE, CERTAIN, CLEAR, SURE, More, Points

_BESIDE_A_STRETCH = 0.1  # of its length. That is precise enough, whatever the tolerance.
_HARD_TO_PLACE = 3000  # replications


@dataclass(frozen=True)
class Direct:
    """The last stage of such a search.

    Attributes
    ----------
    sign
        1 for a rising measure, and -1 for a falling one.
    in_steps
        Whether the measure moves in steps, as a median of counts does. While it may still take a
        step, its SE is a quarter of one, so it takes more SEs to be sure of anything.
    """

    axis: Axis
    target: float
    tolerance: float
    most: int
    sign: int
    in_steps: bool

    def run(self, tried: Points) -> Generator[More, Points, Answer]:
        comb = self.axis.comb(self._crossing(tried.usable))
        more = Counter({value: SURE for value in comb if value not in tried.setting})
        while True:
            if more and tried.count.sum() + more.total() <= self.most:
                tried = yield more
            answer, more = self._close_in(tried)
            turn = min(tried.usable.clearest_changes())
            pair = tried.usable[[turn.first, turn.second]]
            is_sure = not self.in_steps or not tried.usable.mcse.any() or pair.count.min() >= AMPLE
            if turn.z >= CERTAIN and is_sure:
                return Answer(NOT_MONOTONE)
            if turn.z >= self._clear or (more and turn.z >= self._clear - 1):
                more |= pair[pair.count <= 2 * pair.count.min()].doubled()
            if not more:
                return answer
            if tried.count.sum() + more.total() > self.most:
                last = Answer(NOT_MONOTONE) if turn.z >= self._clear else answer
                return last._replace(is_precise=False)

    @property
    def _clear(self) -> float:
        return CERTAIN if self.in_steps else CLEAR

    def _close_in(self, tried: Points) -> tuple[Answer, More]:
        """The answer so far, and what would narrow its interval if that is too wide."""
        points = tried.usable
        beyond, is_hit = self.sign * points.above(self.target), points.hits(self.target)
        not_short = np.flatnonzero(beyond > -self._clear)
        not_past = np.flatnonzero(beyond < self._clear)
        if not (len(not_short) and len(not_past)):
            return Answer(BELOW if len(not_short) else ABOVE, sign=self.sign), Counter()
        inside = slice(max(not_short[0] - 1, 0), not_past[-1] + 2)
        bracket, hits = points[inside], points.setting[is_hit].tolist()
        low, high = bracket.setting[[0, -1]].tolist()
        crossing = hits[0] if hits else float(self.axis.value(self._crossing(bracket)))
        answer = Answer(SOLVED, low, crossing, high, self.sign)

        # Nothing narrows a stretch that is at the target, so only what lies beside it counts.
        stretch = hits[-1] - hits[0] if hits else 0.0
        half_width = max(self.tolerance * self.axis.scale(crossing), _BESIDE_A_STRETCH * stretch)
        if self.axis.unit and not points.mcse.any():  # With no noise, bisection costs nothing.
            half_width = 0.0
        if high - low - stretch <= 2 * half_width:
            return answer, Counter()
        is_doubtful = (np.abs(beyond[inside]) < self._clear) & ~is_hit[inside]
        more = self._more_of(bracket[is_doubtful])
        for gap in _open_gaps(bracket, is_hit[inside]):
            middle = self.axis.between(*gap) if np.ptp(gap) > half_width / 2 else None
            if middle is not None and middle not in tried.setting:
                more[middle] = SURE
        return answer, more

    def _more_of(self, doubtful: Points) -> More:
        """Those with the fewest replications go first, since most of them are easy to place."""
        if not len(doubtful):
            return Counter()
        # One whole value that is all but at the target would take any number of replications.
        if self.axis.unit and len(doubtful) == 1 and doubtful.count[0] >= AMPLE:
            return Counter()
        return doubtful[doubtful.count <= 4 * doubtful.count.min()].doubled()

    def _crossing(self, points: Points) -> float:
        return first_look(points, self.axis, self.target, self.sign)[0]


def _open_gaps(bracket: Points, is_hit: BoolArray) -> list[FloatArray]:
    """The pairs of neighbours that may have a crossing, or the end of a stretch, between them."""
    is_close = ~is_hit & (bracket.count >= _HARD_TO_PLACE)
    is_open = is_close[:-1] | is_close[1:] | (is_hit[:-1] != is_hit[1:])
    is_open[:1] = is_open[-1:] = True
    return [bracket.setting[k : k + 2] for k in np.flatnonzero(is_open)]

"""How a search ends."""

import math
from typing import NamedTuple

from simstudy.solving.curve import Curve

SOLVED, BELOW, ABOVE, NOT_MONOTONE = "solved", "below range", "above range", "not monotone"
NO_VALUES = ""


class Answer(NamedTuple):
    """A status, with the crossing and its interval if that is "solved".

    Attributes
    ----------
    sign
        1 for a rising measure, and -1 for a falling one.
    is_precise
        False if the replications ran out before the tolerance was met, or if no trend was seen.
    curve
        The one that gave the crossing, unless that was found without one.
    """

    status: str
    low: float = math.nan
    crossing: float = math.nan
    high: float = math.nan
    sign: int = 1
    is_precise: bool = True
    curve: Curve | None = None

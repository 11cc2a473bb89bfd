"""The range of a setting, and the values in it that a search may try.

They lie on a lattice that is halved as often as needed, and that does not depend on the range. So
two methods, or a later search with a wider range, ask for the same values and share replications.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

_SURVEY_STEPS = 9  # at most, across the range
_DIGITS = 8
_COMB, _TO_A_SIDE = (
    (1 / 16, 1 / 32, 1 / 64),
    5,
)  # The spacings on a log scale, and values to each side.


@dataclass(frozen=True)
class Axis:
    """A range. A value's *place* is its logarithm if all values are positive, or else itself.

    Attributes
    ----------
    unit
        What all values are multiples of; 0 for a real setting.
    """

    low: float
    high: float
    unit: int = 0

    @property
    def is_logarithmic(self) -> bool:
        return self.low > 0

    @property
    def ends(self) -> tuple[float, float]:
        return self.place(self.low), self.place(self.high)

    @property
    def longest_bend(self) -> float:
        """The distance over which even a shallow curve is expected to bend."""
        return 2.0 if self.is_logarithmic else (self.high - self.low) / 2

    def place(self, values: Any) -> Any:
        return np.log2(values) if self.is_logarithmic else values

    def value(self, places: Any) -> Any:
        return np.exp2(places) if self.is_logarithmic else places

    def survey(self) -> list[float]:
        """The ends, and a few values between them."""
        start, stop = self.ends
        inner = self.lattice(start, stop, 2 * (stop - start) / _SURVEY_STEPS)
        return sorted({self.low, *inner, self.high})

    def lattice(self, start: float, stop: float, spacing: float) -> list[float]:
        """The values from one place to another, at most `spacing` apart if the unit allows."""
        step = 2.0 ** math.floor(math.log2(spacing))
        places = step * np.arange(math.ceil(start / step), math.floor(stop / step) + 1)
        return sorted(set(map(self._allowed, self.value(places).tolist())))

    def between(self, first: float, second: float) -> float | None:
        """A value about halfway between two; None if there is none."""
        start, stop = sorted([self.place(first), self.place(second)])
        inner = self.lattice(start, stop, (stop - start) / 4)
        inner = [each for each in inner if start < self.place(each) < stop]
        return min(inner, key=lambda each: abs(2 * self.place(each) - start - stop), default=None)

    def neighbours(self, place: float) -> list[float]:
        """The two whole values on each side of a place; none for a real setting."""
        if not self.unit:
            return []
        below = math.floor(self.value(place) / self.unit)
        return sorted({self._allowed((below + k) * self.unit) for k in (-1, 0, 1, 2)})

    def comb(self, place: float) -> list[float]:
        """Values to a fifth each side of a place: about 1% apart beside it, and 4% further out."""
        size = 1.0 if self.is_logarithmic else self.scale(place)
        values = set(self.neighbours(place))
        for spacing in (size * each for each in _COMB):
            values.update(
                self.lattice(place - _TO_A_SIDE * spacing, place + _TO_A_SIDE * spacing, spacing)
            )
        return sorted(values)

    def gap(self, place: float) -> float:
        """How far apart the whole values are around a place."""
        below = max(self.low, math.floor(self.value(place) / (self.unit or 1)) * self.unit)
        return float(self.place(below + self.unit) - self.place(below))

    def scale(self, value: float, bend: float = 0.0) -> float:
        """What a tolerance is a share of: the value; but near 0, about the curve's bend."""
        width = 0.0 if self.is_logarithmic else self.high - self.low
        return max(abs(value), min(max(bend, width / 1000), width / 10))

    def relative_half_width(
        self, low: float, centre: float, high: float, bend: float = 0.0
    ) -> float:
        """Of an interval of places."""
        return float(
            (self.value(high) - self.value(low)) / 2 / self.scale(self.value(centre), bend)
        )

    def _allowed(self, value: float) -> float:
        value = float(f"{value:.{_DIGITS}g}")  # The same on every CPU.
        if self.unit:
            value = round(value / self.unit) * self.unit
        return min(max(value, self.low), self.high)

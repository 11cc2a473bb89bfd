"""What is to be solved: read from the user's arguments, and checked against the study."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from simstudy.declarations import Declarations
from simstudy.design.grid import Grid
from simstudy.design.levels import parse_levels
from simstudy.design.settings import Setting
from simstudy.design.steps import find_defaults
from simstudy.errors import InputError, real_number, suggest, whole_number
from simstudy.solving.axis import Axis
from simstudy.summary import kinds
from simstudy.summary.measure import Measure

MOST_CONDITIONS = 2000
_LARGEST = 1e15
_TYPED_AS_A_POWER = 1000  # From here on, 1e4 is a way to write a whole number.
_ERROR_RATE = 0.1  # A rate that is to be this low is one of errors.
_ERRORS = (
    kinds.BIAS, kinds.RELATIVE_BIAS, kinds.MAE, kinds.MSE, kinds.RMSE, kinds.EMPIRICAL_SD,
    kinds.MODEL_SE, kinds.RELATIVE_ERROR, kinds.INTERVAL_WIDTH,
)  # fmt: skip


@dataclass(frozen=True)
class Question:
    """At which value of a setting does a measure meet a target?

    Attributes
    ----------
    others
        The study's conditions without the setting. Each gets an answer of its own.
    """

    setting: str
    axis: Axis
    measure: str
    target: float
    tolerance: float
    others: Grid

    @classmethod
    def of(
        cls,
        declared: Declarations,
        setting: str,
        *,
        between: Sequence[float],
        measure: str,
        target: float,
        tolerance: float,
        multiple_of: int | None,
    ) -> "Question":
        grid, measures = declared.conditions.grid_for_solving(setting), declared.measures
        defaults = find_defaults(declared.steps)
        if measure not in measures:
            raise InputError(
                f'The study has no measure "{measure}". {suggest(str(measure), measures)}'
            )
        if measures[measure].label_dim and not measures[measure].options.get("labels"):
            raise InputError(
                f'"{measure}" has a value for whatever labels turn up. Say which to solve for, '
                "with labels=[...] in its declaration."
            )
        target = real_number("The target", target)
        if measures[measure].kind.is_rate and not measures[measure].is_difference:
            real_number(f'"{measure}" is a rate, so its target', target, 0, 1)
        axis = _axis(setting, between, multiple_of, _own_values(setting, grid, defaults))
        tolerance = real_number("The tolerance, a share of the crossing,", tolerance, 0, 1)
        return cls(setting, axis, measure, target, tolerance, _without(setting, grid))

    def first_grid(self) -> Grid:
        """The other conditions, each at the low end of the range."""
        others = self.others
        factors = {**others.factors, self.setting: parse_levels(self.setting, [self.axis.low])}
        positions = np.pad(others.positions, [(0, 0), (0, 1)])
        return Grid(factors, others.constants, positions, explicit=True)

    def labels(self, condition: int) -> dict[str, Any]:
        return self.others.conditions.labels(self.others.positions[condition])

    def nearest_that_meets(self, crossing: float, sign: int, measure: Measure) -> float:
        """The whole value beside a crossing on the better side; if neither is, the larger."""
        if not self.axis.unit or math.isnan(crossing):
            return crossing
        rounded = math.floor if _better_side(measure, self.target) * sign < 0 else math.ceil
        return rounded(round(crossing / self.axis.unit, 9)) * self.axis.unit


def _better_side(measure: Measure, target: float) -> int:
    """1 if values above a target meet it, -1 if those below do, and 0 if that is not known."""
    if measure.is_difference:
        return 0
    if measure.kind in _ERRORS:
        return -int(np.sign(target))
    if measure.kind.is_rate and target >= 0.5:
        return 1
    return -1 if measure.kind.is_rate and target <= _ERROR_RATE else 0


def _own_values(setting: str, grid: Grid, defaults: Mapping[str, Setting]) -> list[Any]:
    known = [*grid.names, *defaults]
    if setting not in known:
        raise InputError(f'The study has no setting "{setting}". {suggest(str(setting), known)}')
    if (factor := grid.suppliers.get(setting)) is None:
        values = [{**defaults, **grid.constants}[setting].value]
    elif factor != setting or any(len(each.settings) > 1 for each in grid.factors[factor]):
        raise InputError(
            f'The levels of "{factor}" set several things together, so "{setting}" cannot be '
            "varied alone. Make it a factor or a constant of its own."
        )
    else:
        values = [each.settings[setting].value for each in grid.factors[factor]]
    for value in values:
        if value is not None:
            real_number(f'To be solved for, "{setting}"', value)
    return [value for value in values if value is not None]


def _axis(setting: str, between: Sequence[float], multiple_of: int | None, own: list[Any]) -> Axis:
    if isinstance(between, str) or not hasattr(between, "__len__") or len(between) != 2:
        raise InputError(f"between is {between!r}. Give the two ends of a range, such as 10, 1000.")
    low, high = sorted(real_number("Each end", end, -_LARGEST, _LARGEST) for end in between)
    if not high - low > 1e-6 * max(abs(low), abs(high)):
        raise InputError(f"The range from {low:g} to {high:g} has no width. Widen it.")
    are_whole = all(
        isinstance(end, Integral) or (end >= _TYPED_AS_A_POWER and end == int(end))
        for end in between
    )
    # A correlation between 0 and 1 is no count, as its own levels show.
    if multiple_of is None and not (are_whole and all(value == int(value) for value in own)):
        return Axis(low, high)
    unit = whole_number("multiple_of", 1 if multiple_of is None else multiple_of, 1, 10**9)
    first, last = math.ceil(low / unit) * unit, math.floor(high / unit) * unit
    if last - first < 2 * unit:
        raise InputError(
            f'From {low:g} to {high:g} there are too few whole values of "{setting}" to search. '
            f"Widen the range; or, if it takes any number, write the ends as {low} and {high}."
        )
    return Axis(first, last, unit)


def _without(setting: str, grid: Grid) -> Grid:
    factors = {name: levels for name, levels in grid.factors.items() if name != setting}
    columns = [k for k, name in enumerate(grid.factors) if name != setting]
    rows = list(dict.fromkeys(map(tuple, grid.positions[:, columns].tolist())))
    if len(rows) > MOST_CONDITIONS:
        raise InputError(
            f"There are {len(rows):,} other conditions, and each needs a search of its own. The "
            f"limit is {MOST_CONDITIONS:,}."
        )
    constants = {name: each for name, each in grid.constants.items() if name != setting}
    positions = np.array(rows, dtype=np.intp).reshape(len(rows), len(columns))
    return Grid(factors, constants, positions, grid.explicit and bool(factors))

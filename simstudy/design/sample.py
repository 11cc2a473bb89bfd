"""Conditions that fill the space of some factors evenly: a scrambled Sobol sequence.

SciPy gives the sequence. Its own scrambling draws from NumPy, which may change between versions, so
the digits are scrambled here by a hash. All else is whole or decimal arithmetic, and so a sample is
the same on every machine.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Context, Decimal, localcontext
from hashlib import blake2b
from math import isfinite
from typing import Any

import numpy as np

from simstudy.design.keys import is_number
from simstudy.design.levels import Cases, Level, list_levels, parse_level, parse_levels
from simstudy.errors import InputError, whole_number

MAX_SIZE = 1 << 17
_BITS = 30
_LEAST_STEPS, _DIGITS_ON_LOG_SCALE = 2000, 4
_NARROWEST = 1e-7  # As a share of its ends. Labels have 12 digits, and must tell levels apart.
_OTHER_ENDS = ({"min", "max"}, {"lower", "upper"}, {"start", "stop"}, {"start", "end"})
_EXAMPLE = "{ from = 30, to = 3000, log = true }"


@dataclass(frozen=True)
class Sample:
    """The distinct conditions among the first `size` points, in the order of the sequence.

    Attributes
    ----------
    scales
        For each factor "linear", "log" or "listed".
    """

    size: int
    cases: Cases
    scales: dict[str, str]

    def describe(self) -> str:
        text = f"{self.size:,} points of a scrambled Sobol sequence in {', '.join(self.scales)}"
        if (n_distinct := len(self.cases.positions)) < self.size:
            text += f"; {n_distinct:,} are distinct, and each is run once"
        return text


def draw_sample(given: Any) -> Sample:
    """From a `size`, and a range or a list of levels for each factor."""
    if not isinstance(given, Mapping) or "size" not in given or len(given) < 2:
        raise InputError(
            f"The sample needs a size and some factors, such as size = 256 and n = {_EXAMPLE}."
        )
    if isinstance(given["size"], Mapping | list):
        raise InputError(
            'In a sample, "size" is the number of conditions. Call the factor something else.'
        )
    size = whole_number("The sample's size", given["size"], 1, MAX_SIZE)
    names = [name for name in given if name != "size"]
    points = _sobol(sorted(map(str, names)), size)
    factors, columns, scales = {}, [], {}
    for name in names:
        scales[name], factors[name], column = _factor(name, given[name], points[str(name)])
        columns.append(column)
    distinct = list(dict.fromkeys(zip(*columns, strict=True)))
    return Sample(size, Cases(factors, np.array(distinct, dtype=np.intp)), scales)


def interval(factor: str, given: Mapping[str, Any]) -> tuple[float, float]:
    """The ends of a range, checked."""
    low, high = (_plain(given.get(end)) for end in ("from", "to"))
    if unknown := [key for key in given if key not in ("from", "to", "log")]:
        problem = f'has the unknown key "{unknown[0]}"'
    elif not all(type(end) in (int, float) and isfinite(end) for end in (low, high)):
        problem = "needs finite numbers for `from` and `to`"
    elif not isinstance(given.get("log", False), bool):
        problem = "needs true or false for `log`"
    elif low >= high:
        problem = "needs its smaller end in `from`, and a larger one in `to`"
    else:
        return low, high
    raise InputError(f'Factor "{factor}": the range {problem}. Write it like {_EXAMPLE}.')


def is_interval(given: Any) -> bool:
    """Whether it is a range without steps."""
    return isinstance(given, Mapping) and "by" not in given and bool({"from", "to"} & given.keys())


def _factor(name: str, given: Any, points: list[int]) -> tuple[str, tuple[Level, ...], list[int]]:
    """Its scale, its levels, and the number of the level at each point."""
    if _looks_like_ends(given):
        raise InputError(
            f'Factor "{name}": a range has `from` and `to`, as in {_EXAMPLE}. For just two levels, '
            "give a list."
        )
    if not is_interval(given):
        levels = parse_levels(name, list_levels(name, given))
        return "listed", levels, [point * len(levels) >> _BITS for point in points]
    low, high = interval(name, given)
    is_log, is_whole = given.get("log", False), type(low) is type(high) is int
    if is_log and low <= 0:
        raise InputError(f'Factor "{name}": a log scale cannot reach {low}. Begin above 0.')
    if not is_whole and high - low < _NARROWEST * max(abs(low), abs(high)):
        raise InputError(f'Factor "{name}": the range is too narrow. Sample an offset instead.')
    with localcontext(Context(prec=24)):  # Whatever the user's own context is.
        values = (_whole if is_whole else _real)(
            Decimal(str(low)), Decimal(str(high)), is_log, points
        )
    numbers = {value: k for k, value in enumerate(sorted(set(values)))}
    levels = tuple(parse_level(name, value) for value in numbers)
    return "log" if is_log else "linear", levels, [numbers[value] for value in values]


def _looks_like_ends(given: Any) -> bool:
    """A range in another notation. It would pass for two levels, with nothing in between."""
    if isinstance(given, tuple):
        return len(given) == 2 and all(is_number(_plain(each)) for each in given)
    return isinstance(given, Mapping) and any(given.keys() >= ends for ends in _OTHER_ENDS)


def _whole(low: Decimal, high: Decimal, is_log: bool, points: list[int]) -> list[float]:
    # Each number gets the stretch that rounds to it, and so the ends get no less than the others.
    half = Decimal("0.5")
    return [round(value) for value in _spread(low - half, high + half, is_log, points)]


def _real(low: Decimal, high: Decimal, is_log: bool, points: list[int]) -> list[float]:
    """Short decimals strictly between the ends, where a model often breaks down."""
    coarsest = ((high - low) / _LEAST_STEPS).adjusted()
    values = []
    for value in _spread(low, high, is_log, points):
        place = min(coarsest, value.adjusted() + 1 - _DIGITS_ON_LOG_SCALE) if is_log else coarsest
        step = Decimal(1).scaleb(place)
        rounded = value.quantize(step)
        if rounded <= low:
            rounded += step
        elif rounded >= high:
            rounded -= step
        values.append(float(rounded) + 0.0)  # Not -0.0.
    return values


def _spread(low: Decimal, high: Decimal, is_log: bool, points: list[int]) -> list[Decimal]:
    shares = [Decimal(2 * point + 1) / (2 << _BITS) for point in points]
    if is_log:
        width = (high / low).ln()
        return [low * (share * width).exp() for share in shares]
    return [low + share * (high - low) for share in shares]


def _sobol(names: list[str], size: int) -> dict[str, list[int]]:
    """For each name, its coordinate of each point, as a whole number below 2 ** _BITS."""
    from scipy.stats import qmc

    sequence = qmc.Sobol(len(names), scramble=False, bits=_BITS)
    points = sequence.random_base2((size - 1).bit_length())[:size]
    digits = (points * (1 << _BITS)).astype(np.uint64)
    return {name: _scrambled(digits[:, k], name).tolist() for k, name in enumerate(names)}


def _scrambled(points: Any, name: str) -> Any:
    """Owen's nested scrambling: the digits before a binary digit decide whether it is flipped."""
    key = np.frombuffer(blake2b(name.encode(), digest_size=8).digest(), "<u8")
    marked = points | (1 << _BITS)  # So that the digits 01 and 001 differ.
    scrambled = points.copy()
    for place in range(_BITS):
        scrambled ^= _coin(key + (marked >> (place + 1))) << place
    return scrambled


def _coin(numbers: Any) -> Any:
    """The top bit of SplitMix64's output for each number."""
    mixed = numbers * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> 27)) * np.uint64(0x94D049BB133111EB)
    return mixed >> 63


def _plain(number: Any) -> Any:
    return number.item() if isinstance(number, np.generic) else number

"""A factor's levels, from the ways in which users write them."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from math import isfinite
from typing import Any, NamedTuple

from simstudy.arrays import IntArray
from simstudy.design.settings import Label, Setting, label_of
from simstudy.errors import InputError

MAX_CONDITIONS = 1_000_000
RANGE_KEYS = ("from", "to", "by")


@dataclass(frozen=True, slots=True)
class Level:
    """One level, and the settings that it carries. The factor's own name is one of them."""

    label: Label
    settings: Mapping[str, Setting]

    @property
    def identity(self) -> str:
        return identity(self.label)


class Cases(NamedTuple):
    """Some factors, and the combinations of their levels to run.

    Attributes
    ----------
    positions
        Shape (case, factor): the number of the level that each case has.
    """

    factors: dict[str, tuple[Level, ...]]
    positions: IntArray


def identity(label: Label) -> str:
    """What two labels have in common exactly when they name one level: 1 and 1.0, but not True."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def identity_as_typed(text: str) -> str:
    """The identity of a level as it may be typed: 0.50 for 0.5, or true for True."""
    try:
        return identity(float(text))
    except ValueError:
        return text.capitalize() if text in ("true", "false") else text


def list_levels(factor: str, given: Any) -> list[Any]:
    """The levels as a list, from a list, a range, or a mapping of labels to values."""
    if isinstance(given, Mapping):
        if any(key in given for key in RANGE_KEYS):
            return _expand_range(factor, given)
        given = [{"level": label, factor: value} for label, value in given.items()]
    if isinstance(given, str | Set) or not isinstance(given, Iterable):
        raise InputError(
            f'Factor "{factor}" is {given!r}, not a list of levels. '
            "Write it as a list, or make it a constant."
        )
    levels = list(islice(given, MAX_CONDITIONS + 1))
    _check_count(factor, len(levels))
    return levels


def parse_level(factor: str, given: Any) -> Level:
    if isinstance(given, Mapping):
        if "level" not in given:
            raise InputError(
                f'Factor "{factor}": the level {dict(given)!r} carries settings but has no label. '
                'Add one, such as level = "small".'
            )
        named = given["level"]
        values = {factor: named} | {name: each for name, each in given.items() if name != "level"}
    else:
        named, values = given, {factor: given}
    if (label := label_of(named)) is None:
        raise InputError(
            f'Factor "{factor}": a level of type {type(named).__name__} has no label to show in '
            f'results. Name the levels: "{factor}": {{"first": ..., "second": ...}}.'
        )
    return Level(label, {name: Setting.of(value, label) for name, value in values.items()})


def parse_levels(factor: str, given: list[Any]) -> tuple[Level, ...]:
    levels: dict[str, Level] = {}
    for each in given:
        level = parse_level(factor, each)
        if levels.setdefault(level.identity, level) is not level:
            raise InputError(
                f'Factor "{factor}" has the level {level.label!r} twice. '
                "Remove one, or give each its own label."
            )
    return tuple(levels.values())


def _expand_range(factor: str, given: Mapping[str, Any]) -> list[Any]:
    numbers: list[Any] = [given.get("from"), given.get("to"), given.get("by", 1)]
    unknown = [key for key in given if key not in RANGE_KEYS]
    if unknown or not all(type(each) in (int, float) and isfinite(each) for each in numbers):
        cause = f'has the unknown key "{unknown[0]}"' if unknown else "needs finite numbers"
        raise InputError(
            f'Factor "{factor}": the range {cause}. Write {{ from = 5, to = 15, by = 2 }}.'
        )
    # Decimal arithmetic, so that 0.5 to 1.0 by 0.05 gives 0.65 and not 0.6500000000000001.
    first, last, step = (Decimal(str(each)) for each in numbers)
    # Steps of 1 go without saying only for a count, which 0.0 to 1.0 is not.
    whole = all(each == int(each) for each in (first, last))
    decimals = any(isinstance(each, float) for each in numbers)
    if "by" not in given and first != last and (not whole or (decimals and last - first == 1)):
        raise InputError(
            f'Factor "{factor}": the range from {first} to {last} needs a step. Add `by`, as in '
            f"{{ from = {first}, to = {last}, by = {(last - first) / 4} }}."
        )
    if step == 0 or (last - first) * step < 0:
        raise InputError(
            f'Factor "{factor}": steps of {step} never lead from {first} to {last}. Change `by`.'
        )
    count = int((last - first) / step) + 1
    _check_count(factor, count)
    kind = int if all(isinstance(each, int) for each in numbers) else float
    return [kind(first + k * step) for k in range(count)]


def _check_count(factor: str, count: int) -> None:
    if count == 0:
        raise InputError(f'Factor "{factor}" has no levels. Give it at least one.')
    if count > MAX_CONDITIONS:
        raise InputError(
            f'Factor "{factor}" has more than {MAX_CONDITIONS:,} levels, which is the limit for '
            "conditions. Use fewer levels."
        )
